//! StableHLO's collectives between replicas. In a group of one they do nothing, and emit nothing.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Tensor, TensorType};

use crate::builder::{Builder, Value};
use crate::error::{Result, ensure};
use crate::ir::Block;
use crate::ir::hlo::Hlo;

/// Each replica's number once, in rows of equal length.
pub struct Groups {
    members: Vec<i64>,
    pub size: i64,
}

impl Groups {
    pub fn all(replicas: usize) -> Self {
        Self { members: (0..replicas as i64).collect(), size: replicas as i64 }
    }

    /// From a matrix with a row for each group. An empty one means all replicas.
    pub fn new(assignment: &Tensor, replicas: usize) -> Result<Self> {
        let members = assignment.scalars().map(|id| id.to_i128() as i64).collect_vec();
        if members.is_empty() {
            return Ok(Self::all(replicas));
        }
        ensure!(assignment.dims().len() == 2, "`group_assignment` is {}, expected a matrix", assignment.ty());
        ensure!(
            members.iter().copied().sorted().eq(0..replicas as i64),
            "`group_assignment` {members:?} must name each of the {replicas} replicas once"
        );
        Ok(Self { members, size: assignment.dims()[1] })
    }

    fn rows(&self) -> Vec<Vec<i64>> {
        self.members.chunks(self.size as usize).map(<[i64]>::to_vec).collect()
    }
}

pub fn replica_id<'c>(b: &'c Builder<'c>) -> Value<'c> {
    b.unchecked(Hlo::ReplicaId, TensorType::new(DType::U32, [])).convert(DType::I32)
}

pub type Combine<'c> = fn(Value<'c>, Value<'c>) -> Value<'c>;

fn exchange<'c>(
    x: Value<'c>,
    groups: &Groups,
    dims: &[i64],
    op: impl FnOnce(Vec<Vec<i64>>) -> Result<Hlo<'c, Value<'c>>>,
) -> Result<Value<'c>> {
    if groups.size == 1 || x.count() == 0 {
        return x.reshape(dims);
    }
    x.builder().op1(op(groups.rows())?, x.with_dims(dims))
}

fn reducer<'c>(x: Value<'c>, combine: Combine<'c>) -> Result<Block<'c>> {
    x.builder().reducer(&[x], |a, b| Ok(vec![combine(a[0], b[0])]))
}

pub fn all_reduce<'c>(x: Value<'c>, groups: &Groups, combine: Combine<'c>) -> Result<Value<'c>> {
    exchange(x, groups, x.dims(), |groups| {
        Ok(Hlo::AllReduce { operand: x, groups, combine: reducer(x, combine)? })
    })
}

/// The group's values, joined on the first axis.
pub fn all_gather<'c>(x: Value<'c>, groups: &Groups) -> Result<Value<'c>> {
    let dims = [&[x.dim(0)?.saturating_mul(groups.size)], &x.dims()[1..]].concat();
    exchange(x, groups, &dims, |groups| Ok(Hlo::AllGather { operand: x, groups }))
}

/// The sizes of one of the group's equal parts of an axis.
fn part_dims(x: Value, axis: usize, groups: &Groups) -> Result<Vec<i64>> {
    let (mut dims, parts) = (x.dims().to_vec(), groups.size);
    ensure!(x.dim(axis)? % parts == 0, "axis {axis} of {x} does not split into {parts} equal parts");
    dims[axis] /= parts;
    Ok(dims)
}

/// Member `i` of a group gets part `i` of the reduction.
pub fn reduce_scatter<'c>(
    x: Value<'c>,
    axis: usize,
    groups: &Groups,
    combine: Combine<'c>,
) -> Result<Value<'c>> {
    exchange(x, groups, &part_dims(x, axis, groups)?, |groups| {
        Ok(Hlo::ReduceScatter { operand: x, axis, groups, combine: reducer(x, combine)? })
    })
}

/// Member `i` of a group gets part `i` of each member's `split` axis, and joins them on `join`.
pub fn all_to_all<'c>(x: Value<'c>, split: usize, join: usize, groups: &Groups) -> Result<Value<'c>> {
    let mut dims = part_dims(x, split, groups)?;
    let parts = x.reshape(&[&dims[..split], &[groups.size], &dims[split..]].concat())?.move_axis(split, 0)?;
    // HLO has only the form that splits and joins one axis.
    let received =
        exchange(parts, groups, parts.dims(), |groups| Ok(Hlo::AllToAll { operand: parts, groups }))?;
    dims[join] *= groups.size;
    received.move_axis(0, join)?.reshape(&dims)
}

/// Each pair sends from its first replica to its second. A replica that gets nothing has zeros.
pub fn permute<'c>(x: Value<'c>, pairs: &[i64]) -> Result<Value<'c>> {
    if pairs.is_empty() || x.count() == 0 {
        return Ok(x.constant_like(0));
    }
    let pairs = pairs.chunks_exact(2).map(<[i64]>::to_vec).collect();
    x.builder().op1(Hlo::Permute { operand: x, pairs }, x.ty().clone())
}
