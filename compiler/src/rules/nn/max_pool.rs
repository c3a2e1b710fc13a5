//! Max pooling and its gradients. TensorFlow's kernels differ from each other on NaN, minus
//! infinity and ties, and each rule follows its own.

use tf2hlo_tensor::Scalar;

use super::patches::{add_at, add_patches, patches};
use super::pool::Pool;
use super::window::{Sliding, expect_shape, fold, pad_open};
use crate::rules::prelude::*;

/// The least finite value of the element type.
pub fn least_finite(x: Value) -> Scalar {
    match x.dtype() {
        DType::F16 => (-65504.0).into(),
        DType::BF16 => f64::from(f32::from_bits(0xff7f_0000)).into(),
        DType::F32 => f64::from(f32::MIN).into(),
        DType::F64 => f64::MIN.into(),
        _ => x.lowest(),
    }
}

/// The greatest of `floor` and the numbers in each window, skipping NaN.
fn greatest<'c>(x: Value<'c>, windows: &[Sliding<'c>], floor: Scalar) -> Result<Value<'c>> {
    let numbers = if x.dtype().is_float() { x.gt(floor).select(x, floor) } else { x };
    fold(numbers, windows, floor, Value::max)
}

/// The pooling and its first input, with the channels last.
fn pool_of<'c>(op: &Op<'c>) -> Result<(Pool<'c>, Value<'c>)> {
    let x = op.input(0)?;
    let pool = Pool::of(op, &x.sizes())?;
    let x = pool.layout.inward(x)?;
    Ok((pool, x))
}

/// Over space, the kernel starts from the least finite value. Over channels, it starts from the
/// window's first element, and so keeps a NaN there.
fn max_pool(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    let y = match pool.windows[3].shape.size {
        1 => greatest(x, &pool.windows, least_finite(x))?,
        _ => at(x, argmax(x, &pool.windows)?)?,
    };
    op.result(pool.layout.outward(y)?)
}

/// The kernel starts from minus infinity, but pads with the least finite value.
fn max_pool_3d(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    let padding = pool.windows.iter().map(|w| [w.padding[0], w.padding[1], 0.into()]).collect_vec();
    let windows =
        pool.windows.iter().map(|&window| Sliding { padding: [0.into(); 2], ..window }).collect_vec();
    let padded = x.pad(x.scalar_like(least_finite(x)), &padding)?;
    op.result(pool.layout.outward(greatest(padded, &windows, x.lowest())?)?)
}

/// Each element's row-major index.
fn flat_indices(x: Value) -> Result<Value> {
    let dtype = if x.volume() <= i64::from(i32::MAX) { DType::I32 } else { DType::I64 };
    x.builder().iota(dtype, [x.volume()], 0)?.reshape(x.sizes())
}

/// The flat index of each window's maximum. The kernel starts from the first element, and a later
/// one wins only if it is greater, so a NaN wins just when it is first. XLA visits a window in any
/// order, so that is spelled as a total order.
fn argmax<'c>(x: Value<'c>, windows: &[Sliding<'c>]) -> Result<Value<'c>> {
    let indices = flat_indices(x)?;
    let initial = [x.scalar_like(x.lowest()), indices.scalar_like(indices.highest())];
    let numbers = x.is_nan().select(x.lowest(), x);
    let (numbers, rest) = pad_open(numbers, windows, x.lowest())?;
    let indices = pad_open(indices, windows, indices.highest())?.0;
    let best = x.builder().reduce_window(&[numbers, indices], &initial, &rest, |a, b| {
        let a_wins = a[0].gt(b[0]) | (a[0].eq(b[0]) & a[1].lt(b[1]));
        Ok(vec![a_wins.select(a[0], b[0]), a_wins.select(a[1], b[1])])
    })?;
    let first = indices.reduce_window(&rest, indices.highest(), Value::min)?;
    Ok(at(x, first)?.is_nan().select(first, best[1]))
}

/// The elements at flat indices.
fn at<'c>(x: Value<'c>, indices: Value<'c>) -> Result<Value<'c>> {
    x.reshape([x.volume()])?.take(indices, 0)
}

/// The number of elements in one image of a batch.
fn image_size(x: Value) -> Size {
    x.sizes().into_iter().skip(1).product::<Size>().max(1)
}

fn max_pool_with_argmax(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    ensure!(!x.is_empty(), "the input {x} is empty");
    let indices = argmax(x, &pool.windows)?;
    let y = at(x, indices)?;
    let indices = if op.attr("include_batch_in_index")? { indices } else { indices % image_size(x) };
    op.results([y, indices.convert(op.result_dtype(1)?)])
}

/// Each window's gradient goes to its first maximum, which the kernel finds anew.
fn gradient(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    pool.pooled(op, 1)?;
    let dy = pool.pooled(op, 2)?;
    let dx = add_at(&x.sizes(), argmax(x, &pool.windows)?, dy)?;
    op.result(pool.layout.outward(dx)?)
}

/// Each window's gradient goes, whole, to every element within 1e-5 of its maximum.
fn gradient_3d(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    let (y, dy) = (pool.pooled(op, 1)?, pool.pooled(op, 2)?);
    let is_maximum = (patches(x, &pool.windows, 0, 0)? - y).abs().lt(1e-5);
    op.result(pool.layout.outward(add_patches(is_maximum.select(dy, 0), &pool.windows, &x.sizes())?)?)
}

/// The gradient at each window's first element that equals the given maximum, or zero.
fn second_gradient(op: &Op) -> Lowered {
    let (pool, x) = pool_of(op)?;
    let (y, ddx) = (pool.pooled(op, 1)?, pool.layout.inward(op.input(2)?)?);
    expect_shape("`grad`", ddx, x.sizes())?;
    let indices = flat_indices(x)?;
    let none = indices.highest();
    let is_maximum = patches(x, &pool.windows, 0, 0)?.eq(y);
    let first = is_maximum.select(patches(indices, &pool.windows, none, 0)?, none).reduce_min(&[0])?;
    op.result(pool.layout.outward(first.eq(none).select(0, at(ddx, first)?))?)
}

/// `argmax` as checked indices into the whole of the flattened input.
fn argmax_input<'c>(op: &Op<'c>) -> Result<(Pool<'c>, Value<'c>, Value<'c>)> {
    let (pool, x) = pool_of(op)?;
    let argmax = pool.pooled(op, 2)?.convert(DType::I64);
    let start = op.b.iota(DType::I64, argmax.sizes(), 0)? * image_size(x);
    let indices = if op.attr("include_batch_in_index")? { argmax } else { argmax + start };
    op.check(indices.ge(start) & indices.lt(start + image_size(x)), "`argmax` is out of range")?;
    Ok((pool, x, indices))
}

fn gradient_with_argmax(op: &Op) -> Lowered {
    let (pool, x, indices) = argmax_input(op)?;
    op.result(add_at(&x.sizes(), indices, pool.pooled(op, 1)?)?)
}

fn second_gradient_with_argmax(op: &Op) -> Lowered {
    let ((_, x, indices), ddx) = (argmax_input(op)?, op.input(1)?);
    expect_shape("`grad`", ddx, x.sizes())?;
    op.result(at(ddx, indices)?)
}

pub const RULES: Rules = &[
    rule("MaxPool", max_pool),
    rule("MaxPool3D", max_pool_3d).variant(&[Variant::Volume]),
    rule("MaxPool3DGrad", gradient_3d).variant(&[Variant::Volume, Variant::Gradient]),
    rule("MaxPool3DGradGrad", second_gradient).variant(&[Variant::Volume, Variant::Gradient]),
    rule("MaxPoolGrad", gradient).variant(&[Variant::Gradient]),
    rule("MaxPoolGradGrad", second_gradient).variant(&[Variant::Gradient]),
    rule("MaxPoolGradGradV2", second_gradient).variant(&[Variant::Gradient]),
    rule("MaxPoolGradGradWithArgmax", second_gradient_with_argmax).variant(&[Variant::Gradient]),
    rule("MaxPoolGradV2", gradient).variant(&[Variant::Gradient]),
    rule("MaxPoolGradWithArgmax", gradient_with_argmax).variant(&[Variant::Gradient]),
    rule("MaxPoolV2", max_pool),
    rule("MaxPoolWithArgmax", max_pool_with_argmax),
];
