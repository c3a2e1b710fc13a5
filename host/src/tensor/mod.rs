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

use prelude::*;

pub const FAMILIES: &[crate::Family] = &[
    ("Shapes and data movement", layout::OF_ANY_VALUE),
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
    ("Tensor lists", crate::list::KERNELS),
];

/// Whether `op` has a kernel here that takes these types.
pub fn suits(op: &str, operands: &[Option<DType>], results: &[Option<DType>]) -> bool {
    let among = |kernels: Kernels| kernels.iter().any(|(name, _)| *name == op);
    let all = |test: fn(DType) -> bool| operands.iter().chain(results).all(|dtype| dtype.is_some_and(test));
    match op {
        _ if !FAMILIES.iter().any(|(_, kernels)| among(kernels)) => false,
        _ if among(layout::OF_ANY_VALUE) => true,
        "Add" | "AddV2" => all(|dtype| dtype.is_integer() || dtype == DType::String),
        _ if among(elementwise::ARITHMETIC) || among(reduce::KERNELS) => all(is_whole),
        _ if among(segment::KERNELS) || among(count::KERNELS) => {
            all(|dtype| dtype.is_integer() || dtype.is_float())
        }
        "Cast" | "OnesLike" => all(|dtype| dtype != DType::String),
        "SparseTensorDenseMatMul" => results.iter().flatten().all(|dtype| dtype.is_float()),
        // A list cannot hold lists.
        "TensorListFromTensor" => operands.iter().all(Option::is_some),
        "TensorListPushBack" | "TensorListSetItem" => operands.last().is_some_and(Option::is_some),
        "TensorListGetItem" | "TensorListPopBack" | "TensorListStack" => {
            results.last().is_some_and(Option::is_some)
        }
        _ if among(crate::list::KERNELS) => true,
        "ResourceGather" => results.iter().all(Option::is_some),
        _ => all(|_| true),
    }
}

pub(crate) mod prelude {
    pub use tf2hlo_tensor::axes::*;
    pub use tf2hlo_tensor::memory::filled;
    pub use tf2hlo_tensor::strided::{View, broadcast, concat};
    pub use tf2hlo_tensor::{Scalar, TensorType};

    pub(crate) use super::numbers::*;
    pub(crate) use super::runs::*;
    pub(crate) use crate::prelude::*;
}
