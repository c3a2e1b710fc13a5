//! Reading numbers, CSV records, raw bytes and Base64 from strings.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tf2hlo_tensor::TensorType;

use super::column::{Column, bound, element, in_row, map_strings};
use super::edit::strip;
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("DecodeBase64", decode_base64),
    host("DecodeCSV", decode_csv),
    host("DecodePaddedRaw", decode_padded_raw),
    host("DecodeRaw", decode_raw),
    host("EncodeBase64", encode_base64),
    host("StringToNumber", to_number).domains(&[("string_tensor", Domain::Numeral)]),
];

fn push_parsed(column: &mut Column, text: &[u8]) -> Result<()> {
    let (dtype, number) = (column.dtype(), str::from_utf8(strip(text)).unwrap_or_default());
    let pushed = match dtype {
        DType::String => Some(column.push(text)),
        DType::F32 => number.parse().ok().map(|x: f32| column.push(&x.to_le_bytes())),
        DType::F64 => number.parse().ok().map(|x: f64| column.push(&x.to_le_bytes())),
        DType::I32 => number.parse().ok().map(|x: i32| column.push(&x.to_le_bytes())),
        DType::I64 => number.parse().ok().map(|x: i64| column.push(&x.to_le_bytes())),
        DType::U32 => number.parse().ok().map(|x: u32| column.push(&x.to_le_bytes())),
        DType::U64 => number.parse().ok().map(|x: u64| column.push(&x.to_le_bytes())),
        _ => None,
    };
    pushed
        .ok_or_else(|| invalid!("`{}` is not a decimal {dtype}", text[..text.len().min(80)].escape_ascii()))?
}

fn to_number(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let mut numbers = Column::new(dtype);
        for (row, text) in inputs.strings(0)?.iter().enumerate() {
            push_parsed(&mut numbers, text).map_err(in_row(row))?;
        }
        Ok([numbers.finish(inputs.tensor(0)?.dims())?])
    })
}

struct Csv {
    delimiter: u8,
    quotes: bool,
    /// The columns to keep, in rising order. If there are none, all are kept.
    selected: Vec<usize>,
}

fn decode_csv(attrs: &Attrs) -> Result<Kernel> {
    let &[delimiter] = attrs.get::<Vec<u8>>("field_delim")?.as_slice() else {
        return Err(invalid!("`field_delim` must be one byte"));
    };
    let csv = Csv { delimiter, quotes: attrs.get("use_quote_delim")?, selected: attrs.get("select_cols")? };
    ensure!(csv.selected.is_sorted_by(|a, b| a < b), "`select_cols` must rise");
    let missing: Vec<u8> = attrs.get("na_value")?;
    kernel(move |inputs| {
        let defaults = inputs.range(1..inputs.0.len())?;
        ensure!(defaults.iter().all(|default| default.count() <= 1), "a column has more than one default");
        let mut columns = defaults.iter().map(|default| Column::new(default.dtype())).collect_vec();
        let mut read = |record: &[u8]| {
            let fields = csv.fields(record)?;
            ensure!(
                fields.len() == columns.len(),
                "it has {} fields, expected {}",
                fields.len(),
                columns.len()
            );
            for (index, (field, column)) in fields.iter().zip(&mut columns).enumerate() {
                if field.is_empty() || *field == missing {
                    ensure!(defaults[index].count() == 1, "field {index} is required, but missing");
                    column.push(element(defaults[index], 0))?;
                } else {
                    push_parsed(column, field).map_err(|error| invalid!("field {index}: {error}"))?;
                }
            }
            Ok(())
        };
        inputs
            .strings(0)?
            .iter()
            .enumerate()
            .try_for_each(|(row, record)| read(record).map_err(in_row(row)))?;
        let dims = inputs.tensor(0)?.dims();
        columns.into_iter().map(|column| column.finish(dims)).collect::<Result<Vec<_>>>()
    })
}

impl Csv {
    /// The selected fields. What follows the last of them is not checked.
    fn fields(&self, record: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (mut fields, mut rest, mut column) = (Vec::new(), record, 0);
        let is_wanted =
            |column, kept: usize| self.selected.is_empty() || self.selected.get(kept) == Some(&column);
        while let Some((first, after)) = rest.split_first() {
            if matches!(first, b'\n' | b'\r') {
                rest = after;
                continue;
            }
            let field;
            (field, rest) =
                if self.quotes && *first == b'"' { self.quoted(after)? } else { self.bare(rest)? };
            if is_wanted(column, fields.len()) {
                fields.push(field);
                if fields.len() == self.selected.len() {
                    return Ok(fields);
                }
            }
            column += 1;
        }
        if record.last() == Some(&self.delimiter) && is_wanted(column, fields.len()) {
            fields.push(Vec::new());
        }
        Ok(fields)
    }

    /// A field, and what follows its delimiter.
    fn bare<'a>(&self, text: &'a [u8]) -> Result<(Vec<u8>, &'a [u8])> {
        let mut parts = text.splitn(2, |&byte| byte == self.delimiter);
        let field = parts.next().unwrap_or_default();
        let needs_quotes = |&byte: &u8| matches!(byte, b'\n' | b'\r') || (self.quotes && byte == b'"');
        ensure!(!field.iter().any(needs_quotes), "a field without quotes has a quote or a line break in it");
        Ok((field.to_vec(), parts.next().unwrap_or_default()))
    }

    fn quoted<'a>(&self, mut text: &'a [u8]) -> Result<(Vec<u8>, &'a [u8])> {
        let mut field = Vec::new();
        loop {
            match text {
                [b'"'] => return Ok((field, &[])),
                [b'"', next, rest @ ..] if *next == self.delimiter => return Ok((field, rest)),
                [byte @ b'"', b'"', rest @ ..] | [byte @ (..b'"' | b'#'..), rest @ ..] => {
                    field.push(*byte);
                    text = rest;
                }
                _ => return Err(invalid!("a quoted field does not end with a quote and then a delimiter")),
            }
        }
    }
}

/// Reads `length` bytes of each string as numbers. Zeros pad a shorter one.
fn raw_numbers(inputs: Inputs, dtype: DType, length: usize, little_endian: bool) -> Result<[Tensor; 1]> {
    let (texts, size) = (inputs.strings(0)?, dtype.size());
    ensure!(length.checked_rem(size) == Some(0), "{length} bytes are not a whole number of {dtype}");
    bound(texts.len().saturating_mul(length))?;
    let ty = TensorType::new(dtype, [inputs.tensor(0)?.dims(), &[(length / size) as i64]].concat());
    let numbers = Tensor::build(ty, |bytes| -> Result<()> {
        for (out, text) in bytes.chunks_mut(length.max(1)).zip(texts) {
            let common = length.min(text.len());
            out[..common].copy_from_slice(&text[..common]);
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        } else if !little_endian {
            bytes.chunks_mut(dtype.real().size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    });
    Ok([numbers?])
}

fn decode_raw(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, little_endian) = (attrs.result_dtype(0)?, attrs.get("little_endian")?);
    kernel(move |inputs| {
        let texts = inputs.strings(0)?;
        let length = texts.first().map_or(0, Vec::len);
        if let Some((row, text)) = texts.iter().find_position(|text| text.len() != length) {
            return Err(invalid!("row {row} has {} bytes, but row 0 has {length}", text.len()));
        }
        raw_numbers(inputs, dtype, length, little_endian)
    })
}

fn decode_padded_raw(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, little_endian) = (attrs.result_dtype(0)?, attrs.get("little_endian")?);
    kernel(move |inputs| {
        let length = inputs.int(1)?;
        ensure!(length > 0, "`fixed_length` is {length}, and must be positive");
        raw_numbers(inputs, dtype, length as usize, little_endian)
    })
}

fn encode_base64(attrs: &Attrs) -> Result<Kernel> {
    let engine =
        GeneralPurpose::new(&URL_SAFE, GeneralPurposeConfig::new().with_encode_padding(attrs.get("pad")?));
    kernel(move |inputs| map_strings(inputs, |text| Ok(engine.encode(text).into_bytes())))
}

fn decode_base64(_: &Attrs) -> Result<Kernel> {
    let [padded, bare] =
        [DecodePaddingMode::RequireCanonical, DecodePaddingMode::RequireNone].map(|padding| {
            let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
            GeneralPurpose::new(&URL_SAFE, config.with_decode_padding_mode(padding))
        });
    kernel(move |inputs| {
        map_strings(inputs, |text| {
            let engine = if text.ends_with(b"=") { &padded } else { &bare };
            engine.decode(text).map_err(|error| invalid!("it is not web-safe Base64: {error}"))
        })
    })
}
