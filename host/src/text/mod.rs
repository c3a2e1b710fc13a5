//! Strings, tf.Example, tables and images.

pub(crate) mod column;
mod edit;
mod example;
mod farmhash;
mod hash;
mod re2;
mod regex;
mod split;
mod wire;

pub const FAMILIES: &[crate::Family] = &[
    ("tf.Example", example::KERNELS),
    ("Tables", crate::table::KERNELS),
    ("Hashes", hash::KERNELS),
    ("Editing strings", edit::KERNELS),
    ("Splitting strings", split::KERNELS),
    ("Regular expressions", regex::KERNELS),
];
