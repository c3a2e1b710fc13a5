//! Joining tensors along an axis, and cutting them apart.

use std::ops::Range;

use tf2hlo_tensor::axes::axis_in;

use super::size::size_vector;
use crate::rules::prelude::*;

fn pack(op: &Op) -> Lowered {
    let axis = axis_in(op.attr("axis")?, op.input(0)?.rank() + 1)?;
    op.result(op.b.stack(&op.all_inputs()?, axis)?)
}

fn unpack(op: &Op) -> Lowered {
    let (x, count) = (op.input(0)?, op.result_count() as i64);
    let axis = x.axis(op.attr("axis")?)?;
    ensure!(x.size(axis)? == count, "axis {axis} of {x} does not have size {count}");
    (0..count).try_for_each(|index| op.result(x.index_axis(axis, index)?))
}

fn concat(op: &Op, parts: Range<usize>, axis_input: usize) -> Lowered {
    let axis = op.input(parts.start)?.axis(op.int(axis_input)?)?;
    op.result(op.b.concat(&op.input_range(parts)?, axis)?)
}

fn concat_v2(op: &Op) -> Lowered {
    let last = op.input_count().saturating_sub(1);
    concat(op, 0..last, last)
}

fn parallel_concat(op: &Op) -> Lowered {
    op.ignore(&["shape"]);
    op.result(op.b.concat(&op.all_inputs()?, 0)?)
}

fn give_pieces<'c>(op: &Op<'c>, x: Value<'c>, axis: usize, sizes: &[Size<'c>]) -> Lowered {
    let mut start = Size::from(0);
    for &size in sizes {
        op.result(x.slice_axis(axis, start..start + size)?)?;
        start = start + size;
    }
    Ok(())
}

fn split(op: &Op) -> Lowered {
    let (x, count) = (op.input(1)?, op.result_count() as i64);
    let axis = x.axis(op.int(0)?)?;
    let length = x.size(axis)?;
    ensure!(count > 0 && length % count == 0, "axis {axis} of {x} does not split into {count} equal parts");
    give_pieces(op, x, axis, &vec![length / count; count as usize])
}

fn split_v(op: &Op) -> Lowered {
    let (x, given) = (op.input(0)?, size_vector(op, 1)?);
    let axis = x.axis(op.int(2)?)?;
    give_pieces(op, x, axis, &tf2hlo_host::sizes::pieces(x.size(axis)?, &given, op.result_count())?)
}

pub const RULES: Rules = &[
    rule("Concat", |op| concat(op, 1..op.input_count(), 0)).moves("values"),
    rule("ConcatV2", concat_v2).moves("values"),
    rule("Pack", pack).moves("values"),
    rule("ParallelConcat", parallel_concat),
    rule("Split", split).moves("value"),
    rule("SplitV", split_v).moves("value").sized_by("size_splits"),
    rule("Unpack", unpack).moves("value"),
];
