//! Control flow, and the containers that loops and their gradients use.

mod array;
mod flow;
mod list;
mod stack;

use super::Family;

pub use list::{add_lists, zeros_like_list};

pub const FAMILIES: &[Family] = &[
    ("Control flow", flow::RULES),
    ("Tensor lists", list::RULES),
    ("TensorArrays", array::RULES),
    ("Stacks", stack::RULES),
];
