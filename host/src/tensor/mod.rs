//! Ops whose sizes depend on data, and the index arithmetic and data movement around them.

mod count;
mod elementwise;
mod filter;
mod gather;
mod layout;
mod movement;
mod numbers;
mod ragged;
mod reduce;
mod resize;
mod runs;
mod segment;
mod sparse;
mod suppression;

pub const FAMILIES: &[crate::Family] = &[
    ("Shapes and data movement", layout::KERNELS),
    ("Shapes and data movement", movement::KERNELS),
    ("Shapes and data movement", gather::KERNELS),
    ("Comparisons and casts", elementwise::KERNELS),
    ("Integer and boolean arithmetic", elementwise::ARITHMETIC),
    ("Integer and boolean arithmetic", reduce::KERNELS),
    ("Masks, sets and partitions", filter::KERNELS),
    ("Segments and counts", segment::KERNELS),
    ("Segments and counts", count::KERNELS),
    ("Sparse and ragged tensors", sparse::KERNELS),
    ("Sparse and ragged tensors", ragged::KERNELS),
    ("Boxes and resizing", suppression::KERNELS),
    ("Boxes and resizing", resize::KERNELS),
];

pub(crate) mod prelude {
    pub use tf2hlo_tensor::axes::*;
    pub use tf2hlo_tensor::memory::{filled, reserved};
    pub use tf2hlo_tensor::strided::{View, broadcast, concat};
    pub use tf2hlo_tensor::{Scalar, TensorType};

    pub(crate) use super::numbers::*;
    pub(crate) use super::runs::*;
    pub(crate) use crate::prelude::*;
}
