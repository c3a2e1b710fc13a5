//! Ops whose sizes depend on data, and the index arithmetic and data movement around them.

mod count;
mod edit_distance;
mod elementwise;
mod filter;
mod gather;
mod isotonic;
mod layout;
mod movement;
mod numbers;
mod order;
mod ragged;
mod reduce;
mod reorder;
mod resize;
mod runs;
mod scatter;
mod schur;
mod segment;
mod sets;
mod sparse;
mod sparse_math;
mod sparse_serialize;
mod suppression;

pub const FAMILIES: &[crate::Family] = &[
    ("Shapes and data movement", layout::KERNELS),
    ("Shapes and data movement", movement::KERNELS),
    ("Shapes and data movement", gather::KERNELS),
    ("Shapes and data movement", reorder::KERNELS),
    ("Shapes and data movement", scatter::KERNELS),
    ("Comparisons and casts", elementwise::KERNELS),
    ("Integer and boolean arithmetic", elementwise::ARITHMETIC),
    ("Integer and boolean arithmetic", reduce::KERNELS),
    ("Masks, sets and partitions", filter::KERNELS),
    ("Masks, sets and partitions", sets::KERNELS),
    ("Segments and counts", segment::KERNELS),
    ("Segments and counts", count::KERNELS),
    ("Sparse and ragged tensors", sparse::KERNELS),
    ("Sparse and ragged tensors", ragged::KERNELS),
    ("Sparse and ragged tensors", sparse_serialize::KERNELS),
    ("Sparse arithmetic", sparse_math::KERNELS),
    ("Functions of matrices", schur::KERNELS),
    ("Sequences", edit_distance::KERNELS),
    ("Sequences", isotonic::KERNELS),
    ("Boxes and resizing", suppression::KERNELS),
    ("Boxes and resizing", resize::KERNELS),
    ("Masks, sets and partitions", order::KERNELS),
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
