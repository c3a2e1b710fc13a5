//! Cutting a tensor into a grid of equal blocks, in row-major order, and joining them.

use crate::ir::Attr;
use crate::ir::hlo::Hlo;
use crate::mesh::sharding;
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
    op.results(cut(
        x.pad(x.scalar_like(0), &padding.iter().map(|&after| [0, after, 0]).collect_vec())?,
        &counts,
    )?)
}

fn cut<'c>(padded: Value<'c>, counts: &[i64]) -> Result<Vec<Value<'c>>> {
    let mut blocks = vec![padded];
    for (axis, (&count, &length)) in counts.iter().zip(padded.dims()).enumerate() {
        ensure!(length % count == 0, "axis {axis} of {padded} does not split into {count} equal parts");
        let size = length / count;
        let parts = blocks.into_iter().cartesian_product(0..count);
        blocks = parts.map(|(block, i)| block.slice_axis(axis, i * size..(i + 1) * size)).try_collect()?;
    }
    Ok(blocks)
}

fn assemble<'c>(mut blocks: Vec<Value<'c>>, counts: &[i64]) -> Result<Value<'c>> {
    ensure!(blocks.iter().map(|block| block.ty()).all_equal(), "the blocks differ in shape");
    for (axis, &count) in counts.iter().enumerate().rev() {
        blocks = blocks.chunks(count as usize).map(|row| row[0].builder().concat(row, axis)).try_collect()?;
    }
    Ok(blocks[0])
}

/// Joins the inputs from `first` on.
fn join<'c>(op: &Op<'c>, first: usize) -> Result<Value<'c>> {
    let (rank, blocks) = (op.input(first)?.rank(), op.input_range(first..op.input_count())?);
    let (counts, padding) = grid(op, "num_concats", rank, blocks.len())?;
    let whole = assemble(blocks, &counts)?;
    let limits = whole.dims().iter().zip(padding).map(|(length, after)| length - after).collect_vec();
    whole.slice(&vec![0; rank], &limits, &vec![1; rank])
}

fn assign_joined(op: &Op) -> Lowered {
    let (slot, value) = (op.slot(0)?, join(op, 1)?);
    if let Some(Item::Tensor(old)) = op.load(&slot)? {
        ensure!(old.dtype() == value.dtype(), "variable `{slot}` holds {old}, and is assigned {value}");
    }
    op.store(slot, value);
    Ok(())
}

/// The grid of a TPUPartitioned op, and the number of each core's block.
fn partition(op: &Op, rank: usize, cores: usize) -> Result<(Vec<i64>, Vec<usize>)> {
    let counts = match op.optional_attr::<Vec<i64>>("partition_dims")? {
        Some(counts) => counts,
        None => match op.attr::<i64>("partition_dim")? {
            -1 => Vec::new(),
            cut => (0..rank as i64).map(|axis| if axis == cut { cores as i64 } else { 1 }).collect(),
        },
    };
    if counts.is_empty() {
        return Ok((vec![1; rank], vec![0; cores]));
    }
    if let Some(Attr::Str(proto)) = op.optional_attr("_XlaSharding")? {
        let layout = sharding::parse(&proto, rank, cores)?;
        if !layout.grid.is_empty() {
            return Ok((layout.grid, layout.tiles.into_iter().flatten().collect()));
        }
    }
    let fits = counts.len() == rank && sharding::product(&counts) == Some(cores);
    ensure!(fits, "the partitions {counts:?} do not give {cores} blocks of rank {rank}");
    Ok((counts, (0..cores).collect()))
}

/// One tensor from each core's block.
fn partitioned_input(op: &Op) -> Lowered {
    let (first, given) = (op.input(0)?, op.all_inputs()?);
    if op.optional_attr("is_packed")? == Some(true) {
        let counts: Vec<i64> = op.attr("partition_dims")?;
        return if counts.is_empty() {
            op.result(first)
        } else {
            Err(unsupported!("a packed input cannot be split"))
        };
    }
    let (counts, tiles) = partition(op, first.rank(), given.len())?;
    let blocks = tiles.into_iter().zip(given).unique_by(|&(tile, _)| tile).sorted_by_key(|&(tile, _)| tile);
    op.result(assemble(blocks.map(|(_, block)| block).collect(), &counts)?)
}

fn partitioned_output(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (counts, tiles) = partition(op, x.rank(), op.result_count().max(1))?;
    let blocks = cut(x, &counts)?;
    op.results(tiles.into_iter().map(|tile| blocks[tile]))
}

/// A sharding says where a value lives, not what it is.
fn sharding(op: &Op) -> Lowered {
    op.ignore(&["sharding", "unspecified_dims"]);
    let x = op.input(0)?;
    // A constant must stay one, since another rule may need its value.
    let is_constant = matches!(x.view(), Hlo::Constant(_));
    let Some(devices) = op.partitions().filter(|_| !is_constant) else { return op.result(x) };
    let Attr::Str(proto) = op.optional_attr("_XlaSharding")?.map_or_else(|| op.attr("sharding"), Ok)? else {
        return Err(invalid!("its sharding is not a string"));
    };
    let open: Vec<_> =
        op.attr::<Vec<i64>>("unspecified_dims")?.into_iter().map(|axis| x.axis(axis)).try_collect()?;
    op.result(sharding::constrain(x, &sharding::parse(&proto, x.rank(), devices)?, &open))
}

pub const RULES: Rules = &[
    rule("AssignVariableXlaConcatND", assign_joined),
    rule("ReadVariableXlaSplitND", |op| split(op, op.read(0)?)).only_reads(),
    rule("TPUPartitionedInput", partitioned_input),
    rule("TPUPartitionedInputV2", partitioned_input),
    rule("TPUPartitionedOutput", partitioned_output),
    rule("TPUPartitionedOutputV2", partitioned_output),
    rule("XlaConcatND", |op| op.result(join(op, 0)?)),
    rule("XlaSharding", sharding),
    rule("XlaSplitND", |op| split(op, op.input(0)?)),
];
