//! Ops that rearrange elements.

mod block;
mod diagonal;
mod fill;
mod filter;
mod join;
mod layout;
mod pad;
mod position;
mod reorder;
mod size;
mod slice;
mod space;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Shapes and sizes", size::RULES),
    ("Reshaping, transposing and broadcasting", layout::RULES),
    ("Joining and splitting", join::RULES),
    ("Slices", slice::RULES),
    ("Filled tensors and sequences", fill::RULES),
    ("Padding", pad::RULES),
    ("Reversing and rolling", reorder::RULES),
    ("Spatial blocks and data formats", space::RULES),
    ("Diagonals and bands", diagonal::RULES),
    ("Results whose size depends on data", filter::RULES),
];
