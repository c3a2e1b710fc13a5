//! Dense tensors made from indices.

use super::bounds::{check_inside, size_input, widened};
use super::combine::{Combine, Unordered, positions, scatter_rows};
use crate::rules::prelude::*;
use crate::rules::quantize::exact::Exact;

/// An index that is out of range turns nothing on.
fn one_hot(op: &Op) -> Lowered {
    let ([indices, _, on, off], depth) = (op.inputs()?, size_input(op, 1)?);
    ensure!(on.rank() == 0 && off.rank() == 0, "the values are {on} and {off}, expected scalars");
    let axis = match op.attr::<i64>("axis")? {
        -1 => indices.rank(),
        axis => usize::try_from(axis).map_err(|_| invalid!("axis {axis} is less than -1"))?,
    };
    let indices = widened(indices, depth)?.expand_dims(axis)?;
    let mut dims = indices.sizes();
    dims[axis] = depth;
    op.result(op.b.iota(indices.dtype(), &dims, axis)?.eq(indices).select(on, off))
}

fn sparse_to_dense(op: &Op) -> Lowered {
    let ([indices, shape, values, default], dims) = (op.inputs()?, op.sizes(1)?);
    let indices = if indices.rank() < 2 { indices.reshape(&[indices.volume(), 1.into()])? } else { indices };
    let [count, depth] = indices.size_array()?;
    ensure!(shape.sizes() == [depth], "{indices} cannot index a tensor of shape {dims:?}");
    ensure!(values.rank() == 0 || values.sizes() == [count], "the values are {values}, for {count} indices");
    ensure!(default.rank() == 0, "the default is {default}, expected a scalar");
    let dense = default.broadcast_to(&dims)?;
    check_inside(op, indices, &dims)?;
    let at = positions(indices, &dims)?;
    if op.attr("validate_indices")? && count.bounds()[1] > 1 && count > 0 {
        let increasing = at.slice_axis(0, 0.into()..count - 1)?.lt(at.slice_axis(0, 1.into()..count)?);
        op.check(increasing, "the indices repeat or are out of order")?;
    }
    let (flat, values) = (dense.reshape(&[dense.volume()])?, values.broadcast_to(&[count])?);
    op.result(scatter_rows(flat, at, values, Combine::Replace)?.reshape(&dims)?)
}

/// `result[r, n]` sums the weights of the elements of row `r` that equal `n`, for `n < size`. No
/// weights mean ones. A `binary` result says only whether there is such an element.
fn count_rows<'c>(op: &Op<'c>, numbers: Value<'c>, weights: Value<'c>, binary: bool) -> Result<Value<'c>> {
    let ([rows, _], size) = (numbers.size_array()?, size_input(op, 1)?);
    op.check(numbers.ge(0), "the numbers to count must not be negative")?;
    let weights = match binary || weights.is_empty() {
        true => op.b.full(weights.dtype(), numbers.sizes(), 1)?,
        false => weights.reshape(numbers.sizes())?,
    };
    let zeros = op.b.full(weights.dtype(), &[rows, size], 0)?;
    let numbers = widened(numbers, zeros.volume())?;
    let bins = numbers.lt(size).select(op.b.iota(numbers.dtype(), numbers.sizes(), 0)? * size + numbers, -1);
    let combine = if binary { Combine::Max(Unordered::Old) } else { Combine::Add };
    scatter_rows(zeros.reshape(&[zeros.volume()])?, bins, weights, combine)?.reshape(zeros.sizes())
}

fn bincount(op: &Op, binary: bool) -> Lowered {
    let [numbers, _, weights] = op.inputs()?;
    op.result(count_rows(op, numbers.reshape(&[1.into(), numbers.volume()])?, weights, binary)?.squeeze(0)?)
}

/// Counts each row of a matrix apart.
fn dense_bincount(op: &Op) -> Lowered {
    let ([numbers, _, weights], binary) = (op.inputs()?, op.attr("binary_output")?);
    ensure!(
        weights.is_empty() || weights.sizes() == numbers.sizes(),
        "weights {weights} do not fit {numbers}"
    );
    if numbers.rank() < 2 {
        bincount(op, binary)
    } else {
        op.result(count_rows(op, numbers, weights, binary)?)
    }
}

/// The first and the last bin also count what lies outside the range. Bins are found in f64.
fn histogram(op: &Op) -> Lowered {
    let ([values, range], count) = (op.inputs()?, size_input(op, 2)?);
    ensure!(range.dims() == [2], "`value_range` is {range}, expected two numbers");
    ensure!(count > 0, "`nbins` is {count}, and must be positive");
    let (low, high) = (range.index_axis(0, 0)?, range.index_axis(0, 1)?);
    op.check(low.lt(high), "the start of `value_range` must be less than its end")?;
    let is_single = op.b.size_scalar(DType::I64, count).eq(1);
    op.check(!values.is_nan() | is_single, "the values must not be NaN")?;
    let [values, low, high] = [values.clamp(low, high), low, high].map(|x| x.convert(DType::F64));
    let bins = (values - low).over(high.over(count) - low.over(count)).min(count - 1);
    let bins = is_single.select(0, bins).convert(DType::I32);
    let zeros = op.b.full(op.result_dtype(0)?, &[count], 0)?;
    op.result(scatter_rows(zeros, bins, op.b.full(zeros.dtype(), bins.sizes(), 1)?, Combine::Add)?)
}

/// The result has a row for each axis. A negative position gives negative coordinates.
fn unravel_index<'c>(op: &Op<'c>) -> Lowered {
    let [indices, dims] = op.inputs()?;
    let [rank] = dims.size_array()?;
    ensure!(
        indices.rank() <= 1 && !indices.is_empty(),
        "`indices` is {indices}, expected one or more in a vector"
    );
    let product = |x: Value<'c>| x.reduce(&[x.rank() - 1], 1, |a, b| a * b);
    op.check(dims.gt(0), "`dims` must be positive")?;
    op.check(product(dims.convert(DType::F64))?.le(dims.highest()), "the product of `dims` overflows")?;
    op.check(indices.lt(product(dims)?), "an index is not less than the product of `dims`")?;
    let is_later = op.b.iota(DType::I32, &[rank; 2], 1)?.gt(op.b.iota(DType::I32, &[rank; 2], 0)?);
    let sizes = [vec![rank], indices.sizes()].concat();
    let column = |x: Value<'c>| x.broadcast_in_dim(&sizes, &[0]);
    op.result(indices / column(product(is_later.select(dims, 1))?)? % column(dims)?)
}

pub const RULES: Rules = &[
    rule("Bincount", |op| bincount(op, false))
        .sized_by("size")
        .domains(&[("arr", Domain::IndexBelow("size"))]),
    rule("DenseBincount", dense_bincount).sized_by("size").domains(&[("input", Domain::IndexBelow("size"))]),
    rule("HistogramFixedWidth", histogram).sized_by("nbins"),
    rule("OneHot", one_hot).expands().sized_by("depth").domains(&[("indices", Domain::IndexBelow("depth"))]),
    rule("SparseToDense", sparse_to_dense)
        .sized_by("output_shape")
        .domains(&[("sparse_indices", Domain::IndexBelow("output_shape"))]),
    rule("UnravelIndex", unravel_index).domains(&[("indices", Domain::Index)]),
];
