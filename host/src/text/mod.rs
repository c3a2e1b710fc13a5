//! Strings, tf.Example, tables and images.

pub const FAMILIES: &[crate::Family] = &[];
