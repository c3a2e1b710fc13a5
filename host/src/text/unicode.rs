//! Between encoded text and code points.

use super::column::{Column, in_row, map_strings, ragged_rows, row_splits};
use super::encoding::{Reader, Writer, characters, reader, writer};
use super::properties::script_in_tensorflow;
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("UnicodeDecode", decode),
    host("UnicodeDecodeWithOffsets", decode),
    host("UnicodeEncode", encode),
    host("UnicodeScript", scripts),
    host("UnicodeTranscode", transcode),
];

/// What becomes of a malformed character.
#[derive(Clone, Copy)]
enum Errors {
    Replace(char),
    Ignore,
    Strict,
}

impl Errors {
    fn new(attrs: &Attrs) -> Result<Self> {
        let code: i64 = attrs.get("replacement_char")?;
        let replacement = code.try_into().ok().and_then(char::from_u32);
        let replacement = replacement.ok_or_else(|| invalid!("the replacement {code} is not a character"))?;
        match attrs.get::<String>("errors")?.as_str() {
            "replace" => Ok(Self::Replace(replacement)),
            "ignore" => Ok(Self::Ignore),
            "strict" => Ok(Self::Strict),
            other => Err(invalid!("`errors` is `{other}`, expected `replace`, `ignore` or `strict`")),
        }
    }

    fn repair(self, character: Option<char>) -> Result<Option<char>> {
        match (character, self) {
            (Some(character), _) | (None, Self::Replace(character)) => Ok(Some(character)),
            (None, Self::Ignore) => Ok(None),
            (None, Self::Strict) => Err(invalid!("it has an invalid character")),
        }
    }
}

/// The encoding of the input, and the first code that is not a control to replace.
fn input_options(attrs: &Attrs) -> Result<(Reader, char)> {
    let read = reader(&attrs.get::<String>("input_encoding")?)?;
    Ok((read, if attrs.get("replace_control_characters")? { ' ' } else { '\0' }))
}

fn output_encoding(attrs: &Attrs) -> Result<Writer> {
    writer(&attrs.get::<String>("output_encoding")?)
}

/// ICU's number for the script of each code point.
fn scripts(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let codes = inputs.tensor(0)?;
        let scripts = codes.values::<i32>()?;
        Ok([Tensor::from_values(codes.dims(), scripts.iter().map(|&code| script_in_tensorflow(code)))?])
    })
}

fn decode(attrs: &Attrs) -> Result<Kernel> {
    let (errors, (read, least)) = (Errors::new(attrs)?, input_options(attrs)?);
    let (splits, results) = (attrs.result_dtype(0)?, attrs.result_count());
    // Even in strict mode, this op replaces a control character.
    let for_controls = match errors {
        Errors::Strict => {
            Errors::Replace(char::from_u32(attrs.get::<i64>("replacement_char")? as u32).unwrap_or_default())
        }
        other => other,
    };
    kernel(move |inputs| {
        let (mut codes, mut offsets, mut lengths) =
            (Column::new(DType::I32), Column::new(DType::I64), Vec::new());
        for (row, text) in inputs.strings(0)?.iter().enumerate() {
            let (before, mut offset) = (codes.len(), 0);
            for (character, length) in characters(text, read) {
                let repaired = match character {
                    Some(control) if control < least => for_controls.repair(None),
                    _ => errors.repair(character),
                };
                if let Some(character) = repaired.map_err(in_row(row))? {
                    codes.push(&u32::from(character).to_le_bytes())?;
                    offsets.push(&i64::to_le_bytes(offset))?;
                }
                offset += length as i64;
            }
            lengths.push(codes.len() - before);
        }
        Ok([row_splits(splits, &lengths)?, codes.into_vector()?, offsets.into_vector()?]
            .into_iter()
            .take(results))
    })
}

fn encode(attrs: &Attrs) -> Result<Kernel> {
    let (errors, write) = (Errors::new(attrs)?, output_encoding(attrs)?);
    kernel(move |inputs| {
        let (codes, mut texts) = (inputs.ints(0)?, Column::new(DType::String));
        ensure!(inputs.tensor(0)?.dims().len() == 1, "the code points must be a vector");
        for (row, range) in ragged_rows(inputs, 1, codes.len())?.into_iter().enumerate() {
            let mut text = Vec::new();
            for &code in &codes[range] {
                let character =
                    errors.repair(code.try_into().ok().and_then(char::from_u32)).map_err(in_row(row))?;
                character.into_iter().for_each(|character| write(character, &mut text));
            }
            texts.push(&text)?;
        }
        Ok([texts.into_vector()?])
    })
}

fn transcode(attrs: &Attrs) -> Result<Kernel> {
    let (errors, (read, least), write) =
        (Errors::new(attrs)?, input_options(attrs)?, output_encoding(attrs)?);
    kernel(move |inputs| {
        map_strings(inputs, |text| {
            let mut out = Vec::new();
            for (character, _) in characters(text, read) {
                let character = errors.repair(character.filter(|&character| character >= least))?;
                character.into_iter().for_each(|character| write(character, &mut out));
            }
            Ok(out)
        })
    })
}
