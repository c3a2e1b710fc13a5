//! Choosing how to cut each weight over the partitions.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Argument, Layout};

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::independence;
use crate::ir::hlo::Opcode;
use crate::ir::{self, Cursor, Operation};
use crate::mesh::sharding;

/// A smaller weight is copied to each device, which costs less than exchanging its products.
const LARGE_BYTES: usize = 1 << 16;

/// The layouts of the arguments that XlaSharding annotates, and of the other large weights.
pub fn shard<'c>(
    b: &'c Builder<'c>,
    parts: usize,
    devices: usize,
) -> Result<FxHashMap<ir::Value<'c>, Layout>> {
    let mut layouts = FxHashMap::default();
    for raw in b.entry().arguments() {
        let (value, users) = (b.value(raw)?, raw.uses());
        let is_kept = matches!(b.meaning(raw), Some(Argument::Weight { .. } | Argument::State { .. }));
        if let Some(layout) = users.iter().find_map(|&(user, _)| sharding::constraint(user, devices)) {
            layouts.insert(raw, layout);
        } else if let Some(axis) = best_axis(value, &users, parts).filter(|_| is_kept && parts > 1)
            && value.ty().bytes()? >= LARGE_BYTES
        {
            layouts.insert(raw, sharding::along(axis, value.rank(), parts, 1, devices));
            for (user, index) in users {
                pin(b, user, destination(user, index, axis), parts, devices)?;
            }
        }
    }
    Ok(layouts)
}

/// The axis of an op's result that can be computed in parts from the parts of an operand.
fn destination(op: Operation, index: usize, axis: usize) -> Option<usize> {
    let rank = op.operands()[index].tensor_type()?.dims.len();
    match op.opcode() {
        Some(Opcode::Convolution) if index == 1 => Some(axis).filter(|_| axis + 1 == rank),
        _ => independence::plain_destination(op, index, axis),
    }
}

/// Best is an axis that no user reduces or indexes, then one that the parts divide, then the last.
fn best_axis(weight: Value, users: &[(Operation, usize)], parts: usize) -> Option<usize> {
    (0..weight.rank()).filter(|&axis| weight.dims()[axis] > 1).max_by_key(|&axis| {
        let survives = users.iter().all(|&(user, index)| destination(user, index, axis).is_some());
        let size = weight.dims()[axis] as usize;
        (size >= parts, survives, size.is_multiple_of(parts))
    })
}

/// Has each device compute its part of a product or a lookup. Left free, the partitioner may
/// gather the whole weight instead.
fn pin<'c>(
    b: &'c Builder<'c>,
    user: Operation<'c>,
    axis: Option<usize>,
    parts: usize,
    devices: usize,
) -> Result<()> {
    let is_heavy = matches!(user.opcode(), Some(Opcode::Dot | Opcode::Convolution | Opcode::Gather));
    let Some(axis) = axis.filter(|_| is_heavy) else { return Ok(()) };
    let result = b.value(user.results()[0])?;
    let readers = result.raw().uses().into_iter().collect_vec();
    b.set_cursor(Cursor::after(user));
    b.set_location(user.location());
    let layout = sharding::along(axis, result.rank(), parts, 1, devices);
    let open = if parts == devices { Vec::new() } else { result.other_axes(&[axis]) };
    let pinned = sharding::constrain(result, &layout, &open);
    readers.into_iter().for_each(|(reader, index)| reader.set_operand(index, pinned.raw()));
    Ok(())
}
