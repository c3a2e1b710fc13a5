//! Padding with a constant or with a reflection.

use crate::rules::prelude::*;

/// An input that says how much goes before and after each of `axes` axes.
pub fn edge_amounts<'c>(op: &Op<'c>, index: usize, axes: usize) -> Result<Vec<[Size<'c>; 2]>> {
    let (matrix, name) = (op.input(index)?, op.input_name(index));
    ensure!(matrix.dims() == [axes as i64, 2], "{name} is {matrix}, expected shape [{axes}, 2]");
    let amounts = op.sizes(index)?;
    ensure!(amounts.iter().all(|&amount| amount >= 0), "{name} has a negative amount: {amounts:?}");
    Ok(amounts.as_chunks().0.to_vec())
}

fn pad<'c>(op: &Op<'c>, fill: Value<'c>) -> Lowered {
    let x = op.input(0)?;
    let padding = edge_amounts(op, 1, x.rank())?.into_iter().map(|[before, after]| [before, after, 0.into()]);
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

fn check_mirror<'c>(
    axis: usize,
    length: Size<'c>,
    [before, after]: [Size<'c>; 2],
    offset: i64,
) -> Result<()> {
    let fits = before <= length - offset && after <= length - offset;
    ensure!(fits, "axis {axis}, of size {length}, is too short to mirror by {before} and {after}");
    Ok(())
}

fn mirror_pad<'c>(op: &Op<'c>) -> Lowered {
    let (mut x, offset) = (op.input(0)?, mirror_offset(op)?);
    for (axis, [before, after]) in edge_amounts(op, 1, x.rank())?.into_iter().enumerate() {
        let length = x.size(axis)?;
        check_mirror(axis, length, [before, after], offset)?;
        let mirror = |start: Size<'c>, size| x.slice_axis(axis, start..start + size)?.reverse(&[axis]);
        x =
            op.b.concat(&[mirror(offset.into(), before)?, x, mirror(length - offset - after, after)?], axis)?;
    }
    op.result(x)
}

/// Folds each border back, and adds it to the elements that it mirrors.
fn mirror_pad_grad(op: &Op) -> Lowered {
    let (mut x, offset) = (op.input(0)?, mirror_offset(op)?);
    for (axis, [before, after]) in edge_amounts(op, 1, x.rank())?.into_iter().enumerate() {
        let length = x.size(axis)? - before - after;
        ensure!(length > 0, "the paddings leave nothing of axis {axis} of {x}");
        check_mirror(axis, length, [before, after], offset)?;
        let mut sum = x.slice_axis(axis, before..before + length)?;
        for (from, size, to) in
            [(0.into(), before, offset.into()), (before + length, after, length - offset - after)]
        {
            if !size.is(0) {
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
