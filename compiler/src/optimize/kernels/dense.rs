//! Convolutions and matrix products.

use tf2hlo_kernels::{Axis, Format, Kernel, Method, PANEL, winograd_pays};
use tf2hlo_targets::Precision;
use tf2hlo_tensor::Tensor;

use super::epilogue::Epilogue;
use super::image::Image;
use super::weights::{Cache, Weights, packed_bias};
use super::{MIN_WORK, format};
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::{Convolution, Dot, Hlo};
use crate::optimize::masks::{Masked, sizes_operand};
use crate::optimize::matching::is_data;

const LANES: i64 = PANEL as i64;
/// With fewer tiles, reading Winograd's larger weights takes the time that it saves.
const MIN_TILES: i64 = 40;
/// With open sizes there is only one side of tile, so that all capacities share their weights. The kernel
/// convolves directly where the true sizes are too small for it.
const OPEN_SIDE: usize = 4;
/// XLA runs a program on the caller's thread only if it counts under 1,000 operations, and it does not
/// count a kernel's. That saves more than a small product costs.
const FEW_ROWS: i64 = 8;

/// XLA's own code for a single row is good, and gains only from more threads.
fn is_large(rows: i64, weights: Value) -> bool {
    rows.saturating_mul(weights.count()) >= if rows == 1 { 2 * MIN_WORK } else { MIN_WORK }
}

pub fn convolution<'c>(sum: Value<'c>, cache: &mut Cache<'c>, allowed: Precision) -> Result<()> {
    let Hlo::Convolution { input: x, kernel: filter, how, .. } = sum.view() else { return Ok(()) };
    if sum.count() == 0 || filter.count() == 0 {
        return Ok(());
    }
    if how.batch_groups > 1 {
        return filter_gradient([x, filter], sum, &how);
    }
    let image = Image::new(x, &how.windows, 0.0).filter(|_| is_data(x) && filter.is_fixed());
    let Some(mut image) = image else { return Ok(()) };
    let ([batch, height, width, columns], [.., inputs, _]) = (sum.shape()?, filter.shape::<4>()?);
    let taps = filter.count() / inputs / columns;
    // Only a kernel skips padding, and all capacities should need the same form of the weights.
    let is_small = !is_large(batch * height * width, filter) || taps == 1 && columns < LANES / 2;
    if is_small && !image.is_open() && !format::is_lowered(sum, allowed) {
        return Ok(());
    }
    if let Some((inner, 0.0)) = image.unpadded() {
        image = inner;
    }
    if how.feature_groups > 1 {
        let is_depthwise = inputs == 1 && columns == how.feature_groups && columns >= LANES;
        return if is_depthwise { depthwise(image, filter, sum) } else { Ok(()) };
    }
    let is_pointwise =
        image.cuts.is_none() && image.axes == [height, width].map(|size| Axis::unit(size as usize));
    let gate = if is_pointwise { image.take_gate()? } else { None };
    let mut operands = if gate.is_some() { vec![image.value] } else { image.parts()? };
    let is_wide = columns >= LANES && operands.iter().all(|part| part.dims()[3] >= LANES);
    let is_plain = image.axes.iter().all(|axis| [axis.taps, axis.stride, axis.dilation] == [3, 1, 1]);
    let tiled = match image.is_open() {
        true => winograd_pays(OPEN_SIDE, [batch, height, width].map(|size| size as usize))
            .then_some(Method::Winograd(OPEN_SIDE)),
        false => winograd(batch, height, width),
    };
    let format = format::choose(sum, [x, filter], taps * inputs, allowed);
    // Winograd's method in f32 is as fast as bf16's instructions, which not every processor has.
    let method = tiled.filter(|_| is_wide && is_plain && format != Format::Int8).unwrap_or(Method::Dense);
    let format = if method == Method::Dense { format } else { Format::F32 };
    let weights = Weights { value: filter, taps, columns, transposed: false };
    let Some((format, packed)) = cache.get_in(format, weights, method)? else { return Ok(()) };
    let kernel = Kernel { parts: operands.len(), format, ..Kernel::new(method, image.axes) };
    let epilogue = Epilogue::after(sum, columns, true)?;
    operands.extend([packed[0], packed_bias(sum.builder(), &epilogue.bias)?].iter().chain(&packed[1..]));
    epilogue.replace(kernel, operands, gate, image.sizes_operand()?, sum.dims())
}

/// The size of tile that needs the fewest products, if any saves a third of them.
fn winograd(batch: i64, height: i64, width: i64) -> Option<Method> {
    let tiles = |side: i64| batch * ((height + side - 1) / side) * ((width + side - 1) / side);
    let products = |side: i64| tiles(side).saturating_mul((side + 2).pow(2));
    let side =
        [2, 4].into_iter().filter(|&side| tiles(side) >= MIN_TILES).min_by_key(|&side| products(side))?;
    (products(side) / 6 <= batch * height * width).then_some(Method::Winograd(side as usize))
}

fn depthwise<'c>(image: Image<'c>, filter: Value<'c>, sum: Value<'c>) -> Result<()> {
    let (b, channels) = (sum.builder(), sum.dim(3)?);
    let Some(weights) = filter.compute_weight()? else { return Ok(()) };
    // The kernel skips the padding, which only an infinite weight or NaN would notice.
    if !weights.values::<f32>()?.iter().all(|weight| weight.is_finite()) {
        return Ok(());
    }
    let epilogue = Epilogue::after(sum, channels, false)?;
    let bias = b.constant(&Tensor::new(&[1, 1, 1, channels], &epilogue.bias)?)?;
    let operands = vec![image.value, b.constant(&weights)?, bias];
    epilogue.replace(
        Kernel::new(Method::Depthwise, image.axes),
        operands,
        None,
        image.sizes_operand()?,
        sum.dims(),
    )
}

/// A depthwise convolution's filter gradient has a group for each channel of its batch axis.
fn filter_gradient<'c>([x, gradient]: [Value<'c>; 2], sum: Value<'c>, how: &Convolution) -> Result<()> {
    let &[1, height, width, channels] = sum.dims() else { return Ok(()) };
    let is_wanted = channels == how.batch_groups && channels >= LANES && is_large(height * width, gradient);
    if !is_wanted || !is_data(x) {
        return Ok(());
    }
    let Some(image) = Image::new(x.transpose(&[3, 1, 2, 0])?, &how.windows, 0.0) else { return Ok(()) };
    let code = Kernel::new(Method::FilterGradient, image.axes).encode();
    let operands = [image.value, gradient.transpose(&[2, 0, 1, 3])?];
    sum.replace_with(x.builder().call_kernel(code, &operands, sum.dims())?);
    Ok(())
}

pub fn product<'c>(sum: Value<'c>, cache: &mut Cache<'c>, allowed: Precision) -> Result<()> {
    let Hlo::Dot { left: x, right: factor, how: Dot { batch, contract }, .. } = sum.view() else {
        return Ok(());
    };
    if !batch[0].is_empty() || !is_data(x) || !factor.is_fixed() || factor.count() == 0 {
        return Ok(());
    }
    let depth: i64 = x.dims_at(&contract[0])?.iter().product();
    let (rows, columns) = (x.count() / depth, factor.count() / depth);
    let (masked, own) = (Masked::of(x), x.other_axes(&contract[0]));
    let is_wanted = masked.is_open() || is_large(rows, factor) && columns >= LANES / 2 || rows <= FEW_ROWS;
    if !(is_wanted || format::is_lowered(sum, allowed)) || rows > i32::MAX.into() {
        return Ok(());
    }
    let free = factor.other_axes(&contract[1]);
    let transposed = [&free[..], &contract[1]].concat().is_sorted();
    let value = if transposed { factor } else { factor.transpose(&[&contract[1][..], &free].concat())? };
    let (format, weights) =
        (format::choose(sum, [x, factor], depth, allowed), Weights { value, taps: 1, columns, transposed });
    let Some((format, packed)) = cache.get_in(format, weights, Method::Dense)? else { return Ok(()) };
    let left = masked.bare().transpose(&[&own[..], &contract[0]].concat())?;
    let ([batch, height, width], [images, down, across]) = masked.rows(&own);
    let sizes = sizes_operand(sum.builder(), &[images, down, across, down, across])?;
    let epilogue = Epilogue::after(sum, columns, true)?;
    let operands = vec![
        left.reshape(&[batch, height, width, depth])?,
        packed[0],
        packed_bias(sum.builder(), &epilogue.bias)?,
    ];
    let kernel = Kernel::new(Method::Dense, [height, width].map(|size| Axis::unit(size as usize)));
    epilogue.replace(Kernel { format, ..kernel }, operands, None, sizes, &[batch, height, width, columns])
}
