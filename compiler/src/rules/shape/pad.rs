//! Padding with a constant or with a reflection.

use crate::rules::prelude::*;

/// An input that says how much goes before and after each of `axes` axes.
pub fn edge_amounts(op: &Op, index: usize, axes: usize) -> Result<Vec<[i64; 2]>> {
    let (matrix, name) = (op.input(index)?, op.input_name(index));
    ensure!(matrix.dims() == [axes as i64, 2], "{name} is {matrix}, expected shape [{axes}, 2]");
    let amounts = op.ints(index)?;
    ensure!(amounts.iter().all(|&amount| amount >= 0), "{name} has a negative amount: {amounts:?}");
    Ok(amounts.as_chunks().0.to_vec())
}

fn pad<'c>(op: &Op<'c>, fill: Value<'c>) -> Lowered {
    let x = op.input(0)?;
    let padding = edge_amounts(op, 1, x.rank())?.into_iter().map(|[before, after]| [before, after, 0]);
    op.result(x.pad(fill, &padding.collect_vec())?)
}

/// How many elements at each edge a reflection leaves out.
fn mirror_offset(op: &Op) -> Result<i64> {
    match op.attr::<String>("mode")?.as_str() {
        "REFLECT" => Ok(1),
        "SYMMETRIC" => Ok(0),
        other => Err(invalid!("`mode` is {other}, expected REFLECT or SYMMETRIC")),
    }
}

fn check_mirror(axis: usize, length: i64, [before, after]: [i64; 2], offset: i64) -> Result<()> {
    let fits = before.max(after) <= length.saturating_sub(offset);
    ensure!(fits, "axis {axis}, of size {length}, is too short to mirror by {before} and {after}");
    Ok(())
}

fn mirror_pad(op: &Op) -> Lowered {
    let (mut x, offset) = (op.input(0)?, mirror_offset(op)?);
    for (axis, [before, after]) in edge_amounts(op, 1, x.rank())?.into_iter().enumerate() {
        let length = x.dim(axis)?;
        check_mirror(axis, length, [before, after], offset)?;
        let mirror = |start, size| x.slice_axis(axis, start..start + size)?.reverse(&[axis]);
        x = op.b.concat(&[mirror(offset, before)?, x, mirror(length - offset - after, after)?], axis)?;
    }
    op.result(x)
}

/// Folds each border back, and adds it to the elements that it mirrors.
fn mirror_pad_grad(op: &Op) -> Lowered {
    let (mut x, offset) = (op.input(0)?, mirror_offset(op)?);
    for (axis, [before, after]) in edge_amounts(op, 1, x.rank())?.into_iter().enumerate() {
        let length = x.dim(axis)?.saturating_sub(before).saturating_sub(after);
        ensure!(length > 0, "the paddings leave nothing of axis {axis} of {x}");
        check_mirror(axis, length, [before, after], offset)?;
        let mut sum = x.slice_axis(axis, before..before + length)?;
        for (from, size, to) in [(0, before, offset), (before + length, after, length - offset - after)] {
            if size > 0 {
                let border = x.slice_axis(axis, from..from + size)?.reverse(&[axis])?;
                // Adding -0 changes nothing, not even the sign of a zero.
                sum = sum + border.pad_axis(x.scalar_like(-0.0), axis, to, length - to - size)?;
            }
        }
        x = sum;
    }
    op.result(x)
}

pub const RULES: Rules = &[
    rule("MirrorPad", mirror_pad).moves("input").sized_by("paddings"),
    rule("MirrorPadGrad", mirror_pad_grad),
    rule("Pad", |op| pad(op, op.input(0)?.scalar_like(0))).moves("input").sized_by("paddings"),
    rule("PadV2", |op| pad(op, op.input(2)?)).moves("input").sized_by("paddings"),
];
