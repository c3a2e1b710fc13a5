//! The greatest and least elements, and their places. Among equals the first wins, and NaN loses.

use tf2hlo_tensor::Scalar;

use super::{scalar_int, scalar_size};
use crate::rules::prelude::*;

/// Which end of the order comes first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Best {
    Greatest,
    Least,
}

impl Best {
    fn beats<'c>(self, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        if self == Self::Greatest { a.gt(b) } else { a.lt(b) }
    }

    /// The value of `x`'s type that beats no other.
    fn worst(self, x: Value) -> Scalar {
        if self == Self::Greatest { x.lowest() } else { x.highest() }
    }

    fn worst_finite(self, x: Value) -> Scalar {
        let largest = match x.dtype() {
            DType::F16 => 65504.0,
            DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ => return self.worst(x),
        };
        if self == Self::Greatest { -largest } else { largest }.into()
    }
}

/// A type that can count `size` things.
fn index_type(size: Size) -> DType {
    if size <= i64::from(i32::MAX) { DType::I32 } else { DType::I64 }
}

/// The index of the first best element along `axis`, or 0 if none beats `floor`.
fn find_best(x: Value, axis: usize, best: Best, floor: Scalar) -> Result<Value> {
    let (b, floor) = (x.builder(), x.scalar_like(floor));
    let keys = if x.dtype().is_float() { best.beats(x, floor).select(x, floor) } else { x };
    let places = b.iota(index_type(x.size(axis)?), x.sizes(), axis)?;
    let found = b.reduce(&[keys, places], &[floor, places.scalar_like(0)], &[axis], |one, other| {
        let wins = best.beats(one[0], other[0]) | (one[0].eq(other[0]) & one[1].lt(other[1]));
        Ok(vec![wins.select(one[0], other[0]), wins.select(one[1], other[1])])
    })?;
    Ok(found[1])
}

/// `matrix[i, columns[i, j]]`, for columns that are in range.
pub fn take_in_rows<'c>(matrix: Value<'c>, columns: Value<'c>) -> Result<Value<'c>> {
    let ([_, width], dtype) = (matrix.size_array()?, index_type(matrix.volume()));
    let rows = matrix.builder().iota(dtype, columns.sizes(), 0)?;
    matrix.reshape(&[matrix.volume()])?.take(rows * width + columns.convert(dtype), 0)
}

/// The `k` best elements along the last axis, best first, and their indices.
pub fn top_k<'c>(x: Value<'c>, k: impl Into<Size<'c>>, best: Best) -> Result<[Value<'c>; 2]> {
    let k: Size = k.into();
    let (b, (batch, [size])) = (x.builder(), x.trailing_sizes()?);
    ensure!(k >= 0 && k <= size, "k is {k}, expected 0 to {size} for {x}");
    let dims = [&batch[..], &[k]].concat();
    if k == 0 || x.is_empty() {
        return Ok([b.full(x.dtype(), &dims, 0)?, b.full(DType::I32, &dims, 0)?]);
    }
    let rows = x.reshape(&[batch.into_iter().product(), size])?;
    let indices = if k.is(1) {
        find_best(rows, 1, best, best.worst(x))?.expand_dims(1)?
    } else {
        // XLA turns a plain sort and a slice into a selection, which orders NaN and the two zeros
        // by their bits. The keys hold neither NaN nor minus zero.
        let keys = match x.dtype().is_float() {
            true => rows.is_nan().select(best.worst(x), rows.eq(0).select(0, rows)).widen(),
            false => rows,
        };
        let places = b.iota(index_type(size), rows.sizes(), 1)?;
        b.sort(&[keys, places], 1, |one, other| Ok(best.beats(one[0], other[0])))?[1]
            .slice_axis(1, 0.into()..k)?
    };
    Ok([take_in_rows(rows, indices)?.reshape(&dims)?, indices.reshape(&dims)?])
}

/// TensorFlow's search starts from the worst finite value, so the infinity beyond it ties with it.
fn arg_best(op: &Op, best: Best) -> Lowered {
    let x = op.input(0)?;
    let axis = x.axis(scalar_int(op, 1)?)?;
    ensure!(x.size(axis)? > 0, "axis {axis} of {x} is empty");
    op.result(find_best(x, axis, best, best.worst_finite(x))?.convert(op.result_dtype(0)?))
}

/// With `sorted` off, any order is right.
fn greatest_k<'c>(op: &Op<'c>, k: Size<'c>) -> Lowered {
    op.ignore(&["sorted"]);
    let (x, dtype) = (op.input(0)?, op.result_dtype(1)?);
    let ([values, indices], (_, [size])) = (top_k(x, k, Best::Greatest)?, x.trailing_sizes()?);
    let fits = |count: Size| {
        dtype.integer_range().is_some_and(|(_, most)| count <= most.min(i64::MAX.into()) as i64)
    };
    ensure!(fits(size) && fits(x.volume() / size.max(1)), "{x} is too large for indices of {dtype}");
    op.results([values, indices.convert(dtype)])
}

/// The exact answer, which meets any target for recall.
fn approx_top_k(op: &Op) -> Lowered {
    op.ignore(&["recall_target", "reduction_input_size_override"]);
    let (x, axis) = (op.input(0)?, op.attr("reduction_dimension")?);
    let best = if op.attr("is_max_k")? { Best::Greatest } else { Best::Least };
    if axis == -1 && best == Best::Greatest {
        // TensorFlow's kernel covers just this case, and always aggregates.
        op.ignore(&["aggregate_to_topk"]);
    }
    let (axis, last) = (x.axis(axis)?, x.axis(-1)?);
    let [values, indices] = top_k(x.move_axis(axis, last)?, op.attr::<i64>("k")?, best)?;
    op.results([values.move_axis(last, axis)?, indices.move_axis(last, axis)?.convert(DType::I32)])
}

/// Whether fewer than `k` classes beat the target. It is false for a target that is out of range,
/// and for a row that is not all finite.
fn in_top_k<'c>(op: &Op<'c>, k: Value<'c>) -> Lowered {
    let [predictions, targets] = op.inputs()?;
    let [rows, classes] = predictions.size_array()?;
    ensure!(targets.sizes() == [rows], "targets {targets} do not fit predictions {predictions}");
    ensure!(k.rank() == 0, "k is {k}, expected a scalar");
    let own = take_in_rows(predictions, targets.expand_dims(1)?)?;
    let better = predictions.gt(own).convert(k.dtype()).sum(&[1])?;
    op.result(better.lt(k) & targets.ge(0) & targets.lt(classes) & predictions.is_finite().all(&[1])?)
}

fn nth_element(op: &Op) -> Lowered {
    let [x, n] = op.inputs()?;
    let (_, [size]) = x.trailing_sizes()?;
    ensure!(n.rank() == 0, "n is {n}, expected a scalar");
    op.check(n.ge(0) & n.lt(size), format!("n must be at least 0 and less than {size}"))?;
    let [sorted, _] = top_k(x, size, if op.attr("reverse")? { Best::Greatest } else { Best::Least })?;
    op.result(sorted.take(n, x.axis(-1)?)?)
}

pub const RULES: Rules = &[
    rule("ApproxTopK", approx_top_k),
    rule("ArgMax", |op| arg_best(op, Best::Greatest)),
    rule("ArgMin", |op| arg_best(op, Best::Least)),
    rule("InTopK", |op| in_top_k(op, op.b.scalar(DType::I64, op.attr::<i64>("k")?)))
        .domains(&[("targets", Domain::IndexInto(-1))]),
    rule("InTopKV2", |op| in_top_k(op, op.input(2)?)).domains(&[("targets", Domain::IndexInto(-1))]),
    rule("NthElement", nth_element),
    rule("TopK", |op| greatest_k(op, op.attr::<i64>("k")?.into())),
    rule("TopKV2", |op| greatest_k(op, scalar_size(op, 1)?)).sized_by("k"),
];
