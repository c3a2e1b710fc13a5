//! SentencePiece, as of its version 0.1.96, which TensorFlow Text has.
//!
//! The importer turns `SentencepieceOp` into a constant with the model's bytes, and that is the first
//! input of these kernels.

mod bpe;
mod model;
mod normalizer;
mod proto;
mod trie;
mod unigram;
mod vocabulary;

use model::{Model, Token};

use super::tokens::{Tokens, entry, flag, join_rows, model_input};
use crate::prelude::*;
use crate::text::column::Column;

/// The handle that they take is still a resource to the compiler where it comes through control flow.
const fn with_model(name: &'static str, prepare: Prepare) -> OpRow<Prepare> {
    host(name, prepare).takes(anything).only_reads()
}

pub const KERNELS: Kernels = &[
    with_model("SentencepieceDetokenizeOp", detokenize),
    with_model("SentencepieceIdToStringOp", id_to_string),
    with_model("SentencepieceStringToIdOp", string_to_id),
    with_model("SentencepieceTokenizeOp", tokenize),
    with_model("SentencepieceTokenizeWithOffsetsOp", tokenize),
    with_model("SentencepieceVocabSizeOp", vocabulary_size),
];

/// What stands for a space in a piece.
pub const SPACE_MARK: &[u8] = "\u{2581}".as_bytes();

/// What the inputs `add_bos`, `add_eos` and `reverse` do to each row, in this order.
struct Framing<'a> {
    first: Option<Token<'a>>,
    last: Option<Token<'a>>,
    is_reversed: bool,
}

impl<'a> Framing<'a> {
    fn read(model: &'a Model, inputs: Inputs, index: usize) -> Result<Self> {
        let marker = |index, piece| flag(inputs, index)?.then(|| model.marker(piece)).transpose();
        Ok(Self {
            first: marker(index, &model.start_piece)?,
            last: marker(index + 1, &model.end_piece)?,
            is_reversed: flag(inputs, index + 2)?,
        })
    }

    fn apply(&self, mut tokens: Vec<Token<'a>>) -> Vec<Token<'a>> {
        tokens.splice(..0, self.first.clone());
        tokens.extend(self.last.clone());
        if self.is_reversed {
            tokens.reverse();
        }
        tokens
    }
}

fn tokenize(attrs: &Attrs) -> Result<Kernel> {
    ensure!(!attrs.get::<bool>("return_nbest")?, "`return_nbest` is not supported");
    let (dtype, splits, results) = (attrs.result_dtype(0)?, attrs.result_dtype(1)?, attrs.result_count());
    ensure!(matches!(dtype, DType::I32 | DType::String), "its tokens must be int32 or strings, not {dtype}");
    let model = model_input(0, Model::read);
    kernel(move |inputs| {
        let (model, texts) = (model(inputs)?, inputs.strings(1)?);
        let framing = Framing::read(&model, inputs, 4)?;
        let samples = inputs.int_list(2)?.iter().take(texts.len()).any(|size| !matches!(size, 0 | 1));
        ensure!(!samples, "`nbest_size` must be 0 or 1, since sampling pieces at random is not supported");
        let tokens = Tokens::of_rows(texts, [dtype, DType::I64], |text, tokens| {
            let normalized = model.normalize(text)?;
            for Token { id, piece, span } in framing.apply(model.encode(&normalized)?) {
                let id = id.to_le_bytes();
                tokens.push(if dtype == DType::String { piece } else { &id }, span)?;
            }
            Ok(())
        });
        Ok(tokens?.finish(splits)?.into_iter().take(results))
    })
}

fn detokenize(_: &Attrs) -> Result<Kernel> {
    let model = model_input(0, Model::read);
    kernel(move |inputs| {
        let model = model(inputs)?;
        let (framing, vocabulary) = (Framing::read(&model, inputs, 3)?, &model.vocabulary);
        let pieces: Vec<&[u8]> = if inputs.tensor(1)?.dtype() == DType::String {
            inputs.strings(1)?.iter().map(Vec::as_slice).collect()
        } else {
            let piece = |id| entry(&vocabulary.pieces, id).map(|piece| piece.text());
            inputs.ints(1)?.into_iter().map(piece).try_collect()?
        };
        join_rows(&pieces, inputs, 2, |row| {
            // Without any pieces in the batch, TensorFlow Text does not add the markers.
            if pieces.is_empty() {
                return Ok(Vec::new());
            }
            let tokens = row.iter().map(|&piece| Token { id: vocabulary.id(piece), piece, span: 0..0 });
            model.decode(&framing.apply(tokens.collect()))
        })
    })
}

fn id_to_string(_: &Attrs) -> Result<Kernel> {
    let model = model_input(0, Model::read);
    kernel(move |inputs| {
        let (model, mut pieces) = (model(inputs)?, Column::new(DType::String));
        for id in inputs.ints(1)? {
            pieces.push(entry(&model.vocabulary.pieces, id)?.text())?;
        }
        Ok([pieces.finish(inputs.tensor(1)?.dims())?])
    })
}

fn string_to_id(_: &Attrs) -> Result<Kernel> {
    let model = model_input(0, Model::read);
    kernel(move |inputs| {
        let model = model(inputs)?;
        let ids = inputs.strings(1)?.iter().map(|piece| model.vocabulary.id(piece) as i32);
        Ok([Tensor::from_values(inputs.tensor(1)?.dims(), ids)?])
    })
}

fn vocabulary_size(_: &Attrs) -> Result<Kernel> {
    let model = model_input(0, Model::read);
    kernel(move |inputs| Ok([Tensor::new(&[], &[model(inputs)?.vocabulary.pieces.len() as i32])?]))
}
