//! Strings, tokenizers, tf.Example and tables.

mod cache;
pub(crate) mod column;
mod cross;
mod decode;
mod edit;
mod encoding;
mod example;
mod farmhash;
mod format;
mod hash;
mod join;
mod json_example;
mod normalize;
mod properties;
mod re2;
mod regex;
mod sequence;
mod split;
mod tokenizers;
mod unicode;
mod wire;

pub const FAMILIES: &[crate::Family] = &[
    ("tf.Example", example::KERNELS),
    ("tf.Example", json_example::KERNELS),
    ("tf.SequenceExample", sequence::KERNELS),
    ("Tables", crate::table::KERNELS),
    ("Hashes", hash::KERNELS),
    ("Feature crosses", cross::KERNELS),
    ("Editing strings", edit::KERNELS),
    ("Splitting strings", split::KERNELS),
    ("Joining strings", join::KERNELS),
    ("Regular expressions", regex::KERNELS),
    ("Unicode", unicode::KERNELS),
    ("Formatting", format::KERNELS),
    ("Decoding strings", decode::KERNELS),
    ("TensorFlow Text: normalizing", normalize::KERNELS),
    ("TensorFlow Text: normalizing", tokenizers::bert_normalizer::KERNELS),
    ("TensorFlow Text: splitting", tokenizers::split::KERNELS),
    ("TensorFlow Text: splitting", tokenizers::scripts::KERNELS),
    ("TensorFlow Text: WordPiece", tokenizers::wordpiece::KERNELS),
    ("TensorFlow Text: WordPiece", tokenizers::fast_wordpiece::KERNELS),
    ("TensorFlow Text: SentencePiece", tokenizers::sentencepiece::KERNELS),
    ("TensorFlow Text: SentencePiece", tokenizers::fast_sentencepiece::KERNELS),
    ("TensorFlow Text: trimming", tokenizers::trim::KERNELS),
    ("TensorFlow Text: features of tokens", tokenizers::features::KERNELS),
];
