//! The ops of TensorFlow Text's tokenizers. Its version 2.21 is the reference, quirks included.

pub mod bert_normalizer;
mod double_array;
pub mod fast_sentencepiece;
pub mod fast_wordpiece;
pub mod features;
mod flatbuffer;
pub mod scripts;
pub mod sentencepiece;
pub mod split;
mod tokens;
pub mod trim;
pub mod wordpiece;
