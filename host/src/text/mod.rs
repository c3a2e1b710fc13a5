//! Strings, tf.Example and tables.

pub(crate) mod column;
mod cross;
mod decode;
mod edit;
mod example;
mod farmhash;
mod format;
mod hash;
mod join;
mod re2;
mod regex;
mod sequence;
mod split;
mod unicode;
mod wire;

pub const FAMILIES: &[crate::Family] = &[
    ("tf.Example", example::KERNELS),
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
];
