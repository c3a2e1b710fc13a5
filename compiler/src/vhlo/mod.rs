//! VHLO, the versioned bytecode in which StableHLO is stored. Only this form is promised to stay readable.

pub mod bytecode;
mod codes;
mod encode;
mod ops;
pub mod read;
mod write;

pub use write::{OLDEST, of_text, write};
