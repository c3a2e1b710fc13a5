//! StableHLO's ops that take sizes as operands. They are only written, for other tools to read.

use tf2hlo_tensor::TensorType;

use super::write::{Parts, rank};
use super::{DimensionNumbers, Gather, Opcode};
use crate::ir::{Attr, Cursor, Location, Operation, Value};

/// Each `shape` and each other list of sizes is a vector of integers, with one for each axis.
pub enum Dynamic<'c> {
    Iota {
        shape: Value<'c>,
        axis: usize,
    },
    Reshape {
        operand: Value<'c>,
        shape: Value<'c>,
    },
    /// `repeated` are the operand's axes of size 1 that grow. The others keep their sizes.
    Broadcast {
        operand: Value<'c>,
        shape: Value<'c>,
        axes: Vec<usize>,
        repeated: Vec<usize>,
    },
    Slice {
        operand: Value<'c>,
        starts: Value<'c>,
        limits: Value<'c>,
        strides: Value<'c>,
    },
    Pad {
        operand: Value<'c>,
        fill: Value<'c>,
        before: Value<'c>,
        after: Value<'c>,
        between: Value<'c>,
    },
    Gather {
        operand: Value<'c>,
        indices: Value<'c>,
        slice_sizes: Value<'c>,
        how: Gather,
    },
}

impl<'c> Dynamic<'c> {
    /// Makes the op, without any check.
    pub fn create(self, at: Cursor<'c>, location: Location<'c>, result: TensorType) -> Operation<'c> {
        let parts = match self {
            Self::Iota { shape, axis } => {
                Parts::new("stablehlo.dynamic_iota", [shape]).axis("iota_dimension", axis)
            }
            Self::Reshape { operand, shape } => Parts::new("stablehlo.dynamic_reshape", [operand, shape]),
            Self::Broadcast { operand, shape, axes, repeated } => {
                let kept = tf2hlo_tensor::axes::other_axes(axes.len(), &repeated);
                Parts::new(Opcode::DynamicBroadcast.text(), [operand, shape])
                    .axes("broadcast_dimensions", &axes)
                    .axes("known_expanding_dimensions", &repeated)
                    .axes("known_nonexpanding_dimensions", &kept)
            }
            Self::Slice { operand, starts, limits, strides } => {
                Parts::new("stablehlo.real_dynamic_slice", [operand, starts, limits, strides])
            }
            Self::Pad { operand, fill, before, after, between } => {
                Parts::new("stablehlo.dynamic_pad", [operand, fill, before, after, between])
            }
            Self::Gather { operand, indices, slice_sizes, how } => {
                let numbers = Attr::Numbers(DimensionNumbers::gather(how, rank(indices) - 1));
                Parts::new("stablehlo.dynamic_gather", [operand, indices, slice_sizes])
                    .attr("dimension_numbers", numbers)
            }
        };
        parts.create(at, location, &[result])
    }
}
