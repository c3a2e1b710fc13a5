//! Ops whose operands or results are shapes.

use tf2hlo_tensor::axes::axis_in;

use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// The sizes of an input of any kind. A handle and a list are scalars.
fn sizes_of<'c>(op: &Op<'c>, index: usize) -> Result<Vec<Size<'c>>> {
    match op.value_item(index)? {
        Item::Strings(strings) => Ok(strings.dims().to_sizes()),
        Item::Handle(_) | Item::List(_) => Ok(Vec::new()),
        other => Ok(other.tensor()?.sizes()),
    }
}

/// Gives sizes as result `index`, whose type must hold them.
fn give_sizes<'c>(op: &Op<'c>, index: usize, dims: &[i64], sizes: &[Size<'c>]) -> Lowered {
    let dtype = op.result_dtype(index)?;
    let most = dtype.integer_range().map(|(_, most)| most.min(i64::MAX.into()) as i64);
    let fits = |&size: &Size| most.is_some_and(|most| size <= most);
    ensure!(sizes.iter().all(fits), "{sizes:?} does not fit in {dtype}");
    op.result(op.b.sizes_tensor(dtype, dims, sizes)?)
}

fn shape(op: &Op) -> Lowered {
    (0..op.input_count()).try_for_each(|index| {
        let sizes = sizes_of(op, index)?;
        give_sizes(op, index, &[sizes.len() as i64], &sizes)
    })
}

fn size(op: &Op) -> Lowered {
    give_sizes(op, 0, &[], &[sizes_of(op, 0)?.into_iter().product()])
}

fn rank(op: &Op) -> Lowered {
    give_sizes(op, 0, &[], &[(sizes_of(op, 0)?.len() as i64).into()])
}

/// The elements of an integer vector that must be known at compile time.
pub fn int_vector(op: &Op, index: usize) -> Result<Vec<i64>> {
    let vector = op.input(index)?;
    ensure!(vector.rank() == 1, "{} is {vector}, expected a vector", op.input_name(index));
    op.ints(index)
}

/// Like [`int_vector`], for integers that may be open sizes.
pub fn size_vector<'c>(op: &Op<'c>, index: usize) -> Result<Vec<Size<'c>>> {
    let vector = op.input(index)?;
    ensure!(vector.rank() == 1, "{} is {vector}, expected a vector", op.input_name(index));
    op.sizes(index)
}

/// Like [`size_vector`], but a scalar stands for a vector of one element.
pub fn size_list<'c>(op: &Op<'c>, index: usize) -> Result<Vec<Size<'c>>> {
    if op.input(index)?.rank() == 0 { op.sizes(index) } else { size_vector(op, index) }
}

/// Like [`int_vector`], but a scalar stands for a vector of one element.
pub fn int_list(op: &Op, index: usize) -> Result<Vec<i64>> {
    Ok(size_list(op, index)?.into_iter().map(Size::pin).collect())
}

fn broadcast_args(op: &Op) -> Lowered {
    let [a, b] = op.inputs()?;
    let ([m], [n]) = (a.shape()?, b.shape()?);
    let is_open = op.b.is_open() && !(a.is_fixed() && b.is_fixed());
    if is_open
        && let Some(Ok(sizes)) = a.known_sizes().zip(b.known_sizes()).map(|(a, b)| broadcast_sizes(&a, &b))
    {
        return give_sizes(op, 0, &[m.max(n)], &sizes);
    }
    let one = a.scalar_like(1);
    let (a, b) = (a.pad_axis(one, 0, m.max(n) - m, 0)?, b.pad_axis(one, 0, m.max(n) - n, 0)?);
    op.check(a.eq(b) | a.eq(1) | b.eq(1), "the shapes do not broadcast")?;
    op.result(a.eq(1).select(b, a))
}

/// The axes on which each shape has size 1 or is missing, and none at all if the shapes are equal.
fn broadcast_gradient_args(op: &Op) -> Lowered {
    let (a, b) = (size_vector(op, 0)?, size_vector(op, 1)?);
    let rank = broadcast_sizes(&a, &b)?.len();
    let differ = a != b;
    [&a, &b].into_iter().try_for_each(|dims| {
        let padded = std::iter::repeat_n(Size::from(1), rank - dims.len()).chain(dims.iter().copied());
        let axes = padded.positions(|size| differ && size == 1).map(|axis| axis as i64).collect_vec();
        op.result(op.b.vector(op.result_dtype(0)?, &axes)?)
    })
}

/// Where each of some shapes starts in their concatenation.
fn concat_offset(op: &Op) -> Lowered {
    let first = op.input(1)?;
    let [rank] = first.shape()?;
    let axis = axis_in(op.int(0)?, rank as usize)?;
    let on_axis = op.b.iota(DType::I64, &[rank], 0)?.eq(axis as i64);
    let mut offset = first.constant_like(0);
    for shape in op.input_range(1..op.input_count())? {
        ensure!(shape.ty() == first.ty(), "the shapes {first} and {shape} differ in length");
        op.check(shape.eq(first) | on_axis, format!("the shapes may differ only on axis {axis}"))?;
        op.result(offset)?;
        offset = offset + on_axis.select(shape, 0);
    }
    Ok(())
}

pub const RULES: Rules = &[
    rule("BroadcastArgs", broadcast_args),
    rule("BroadcastGradientArgs", broadcast_gradient_args),
    rule("ConcatOffset", concat_offset),
    rule("Rank", rank).ignores_elements("input"),
    rule("Shape", shape).ignores_elements("input"),
    rule("ShapeN", shape).ignores_elements("input"),
    rule("Size", size).ignores_elements("input"),
];
