//! Which sizes depend on data.

use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::Port;

use crate::ir::{Block, Operation, Value};
use crate::{registry, resources};

/// An input of at most this many elements is taken for a setting, such as a size.
const MAX_SETTING: i64 = 8;

/// What the elements of a value depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Constants, weights and shapes, which are known whenever a cluster is compiled.
    Fixed,
    /// Also small inputs, which a program may be specialized on.
    Setting,
    Data,
}

pub struct Origins<'c>(FxHashMap<Value<'c>, Origin>);

impl<'c> Origins<'c> {
    pub fn of(main: Block<'c>, ports: &[&Port], state: &FxHashSet<String>) -> Self {
        let origin = |port: &&Port| {
            let count =
                port.shape.static_dims().map(|dims| dims.iter().fold(1, |a: i64, &b| a.saturating_mul(b)));
            let is_small = count.is_some_and(|count| count <= MAX_SETTING);
            if is_small || port.shape.dims().is_none() && port.dtype.is_integer() {
                Origin::Setting
            } else {
                Origin::Data
            }
        };
        let mut origins = Self(main.arguments().into_iter().zip(ports.iter().map(origin)).collect());
        origins.follow(main, state);
        origins
    }

    pub fn get(&self, value: Value<'c>) -> Origin {
        self.0.get(&value).copied().unwrap_or(Origin::Fixed)
    }

    fn follow(&mut self, block: Block<'c>, state: &FxHashSet<String>) {
        for op in block.operations() {
            let origin = match op.name() {
                "tf.Shape" | "tf.ShapeN" | "tf.Size" | "tf.Rank" | "tf.ZerosLike" | "tf.OnesLike" => continue,
                _ if is_random(op) || resources::name(op).is_some_and(|name| state.contains(&name)) => {
                    Origin::Data
                }
                _ => op.inputs().into_iter().map(|value| self.get(value)).max().unwrap_or(Origin::Fixed),
            };
            for region in op.regions() {
                self.0.extend(region.arguments().into_iter().map(|argument| (argument, origin)));
                self.follow(region, state);
            }
            self.0.extend(op.results().into_iter().map(|result| (result, origin)));
        }
    }
}

/// Whether the op draws from a stream that goes on from call to call.
pub fn is_random(op: Operation) -> bool {
    let draws = ["Random", "TruncatedNormal", "Multinomial"].iter().any(|word| op.name().contains(word));
    draws && registry::lookup(op.name()).is_some_and(|op| op.stateful)
}

/// The operands whose every element may change the size of a result.
pub fn deciding_data(op: Operation<'_>) -> impl Iterator<Item = Value<'_>> {
    let name = op.name().trim_start_matches("tf.");
    let positions = match name {
        "Where" => 0..1,
        "ListDiff" => 0..2,
        "DynamicPartition" => 1..2,
        "DynamicStitch" | "ParallelDynamicStitch" => 0..op.operands().len() / 2,
        "SparseSegmentSum" | "SparseSegmentMean" | "SparseSegmentSqrtN" => 2..3,
        _ if name.starts_with("Unique") => 0..1,
        _ if name.starts_with("Segment") && !name.ends_with("V2") => 1..2,
        _ if name.starts_with("NonMaxSuppression") => match op.attr("pad_to_max_output_size") {
            Some(crate::ir::Attr::Bool(true)) => 0..0,
            _ => 0..2,
        },
        _ => 0..0,
    };
    op.operands().into_iter().take(positions.end).skip(positions.start)
}

/// The operands that spell out the shape of a result and depend on data, with their positions.
pub fn deciding_shape<'c>(
    op: Operation<'c>,
    origins: &Origins<'c>,
) -> impl Iterator<Item = (usize, Value<'c>)> {
    let operands = op.operands();
    let is_data =
        |position: usize| operands.get(position).is_some_and(|&value| origins.get(value) == Origin::Data);
    let name = op.name().trim_start_matches("tf.");
    let positions: &[usize] = match name {
        "Fill"
        | "Empty"
        | "RandomUniform"
        | "RandomUniformInt"
        | "RandomStandardNormal"
        | "TruncatedNormal" => &[0],
        "Reshape" | "Tile" | "BroadcastTo" | "OneHot" | "TopKV2" | "SplitV" | "Bincount"
        | "DenseBincount" => &[1],
        "Pad" | "PadV2" | "MirrorPad" | "SparseToDense" => &[1],
        "Slice" | "ScatterNd" | "LinSpace" => &[2],
        "CropAndResize" => &[3],
        "Range" => &[0, 1, 2],
        // When both ends move, the size may well stay the same.
        "StridedSlice" if is_data(1) != is_data(2) => &[2],
        _ if name.starts_with("Resize") && !name.ends_with("Grad") => &[1],
        _ if name.starts_with("UnsortedSegment") => &[2],
        _ => &[],
    };
    let found: Vec<_> = positions
        .iter()
        .filter(|&&position| is_data(position))
        .map(|&position| (position, operands[position]))
        .collect();
    found.into_iter()
}
