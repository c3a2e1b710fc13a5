//! Cutting a tensor into a grid of equal blocks, in row-major order, and joining them.

use crate::rules::prelude::*;

/// The number of blocks on each axis, and the padding after each axis.
fn grid(op: &Op, attr: &'static str, rank: usize, blocks: usize) -> Result<(Vec<i64>, Vec<i64>)> {
    let (counts, padding): (Vec<i64>, Vec<i64>) = (op.attr(attr)?, op.attr("paddings")?);
    let total =
        counts.iter().try_fold(1, |total: i64, &count| total.checked_mul(count).filter(|_| count > 0));
    let fits = counts.len() == rank && total == Some(blocks as i64);
    ensure!(fits, "`{attr}` {counts:?} does not give {blocks} blocks of rank {rank}");
    let padding = if padding.is_empty() { vec![0; rank] } else { padding };
    let fits = padding.len() == rank && padding.iter().all(|&amount| amount >= 0);
    ensure!(fits, "`paddings` {padding:?} must have {rank} elements, none negative");
    Ok((counts, padding))
}

fn split<'c>(op: &Op<'c>, x: Value<'c>) -> Lowered {
    let (counts, padding) = grid(op, "num_splits", x.rank(), op.result_count())?;
    let padded = x.pad(x.scalar_like(0), &padding.iter().map(|&after| [0, after, 0]).collect_vec())?;
    let mut blocks = vec![padded];
    for (axis, (&count, &length)) in counts.iter().zip(padded.dims()).enumerate() {
        ensure!(length % count == 0, "axis {axis} of {padded} does not split into {count} equal parts");
        let size = length / count;
        let parts = blocks.into_iter().cartesian_product(0..count);
        blocks = parts.map(|(block, i)| block.slice_axis(axis, i * size..(i + 1) * size)).try_collect()?;
    }
    op.results(blocks)
}

/// Joins the inputs from `first` on.
fn join<'c>(op: &Op<'c>, first: usize) -> Result<Value<'c>> {
    let (rank, mut blocks) = (op.input(first)?.rank(), op.input_range(first..op.input_count())?);
    let (counts, padding) = grid(op, "num_concats", rank, blocks.len())?;
    ensure!(blocks.iter().map(|block| block.ty()).all_equal(), "the blocks differ in shape");
    for (axis, &count) in counts.iter().enumerate().rev() {
        blocks = blocks.chunks(count as usize).map(|row| op.b.concat(row, axis)).try_collect()?;
    }
    let limits = blocks[0].dims().iter().zip(padding).map(|(length, after)| length - after).collect_vec();
    blocks[0].slice(&vec![0; rank], &limits, &vec![1; rank])
}

fn assign_joined(op: &Op) -> Lowered {
    let (slot, value) = (op.slot(0)?, join(op, 1)?);
    if let Some(Item::Tensor(old)) = op.load(&slot)? {
        ensure!(old.dtype() == value.dtype(), "variable `{slot}` holds {old}, and is assigned {value}");
    }
    op.store(slot, value);
    Ok(())
}

/// A sharding says where a value lives, not what it is.
fn sharding(op: &Op) -> Lowered {
    op.ignore(&["sharding", "unspecified_dims"]);
    op.result(op.input(0)?)
}

pub const RULES: Rules = &[
    ("AssignVariableXlaConcatND", assign_joined),
    ("ReadVariableXlaSplitND", |op| split(op, op.read(0)?)),
    ("XlaConcatND", |op| op.result(join(op, 0)?)),
    ("XlaReplicaId", |op| op.result(op.b.scalar(DType::I32, 0))),
    ("XlaSharding", sharding),
    ("XlaSplitND", |op| split(op, op.input(0)?)),
];
