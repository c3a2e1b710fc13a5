//! The `Resize*` ops. Source coordinates are computed on the host in `f32`, step by step as in
//! TensorFlow's kernels, because their rounding decides which pixels are read.

use super::resize_open::OpenAxis;
use super::taps::{Taps, along, check_table, pick, resample, terms, transposed};
use super::{extent, size_input};
use crate::rules::prelude::*;

/// Bicubic weights are tabulated at this many steps between two pixels.
pub const CUBIC_STEPS: f32 = 1024.0;

/// How one axis of the resized image maps to the source.
#[derive(Clone, Copy)]
pub struct Axis {
    from: i64,
    to: i64,
    scale: f32,
    align_corners: bool,
    half_pixel: bool,
}

impl Axis {
    pub fn new(from: i64, to: i64, align_corners: bool, half_pixel: bool) -> Self {
        let ends = i64::from(align_corners && from > 1 && to > 1);
        Self { from, to, scale: (from - ends) as f32 / (to - ends) as f32, align_corners, half_pixel }
    }

    fn bound(self, position: i64) -> i64 {
        position.clamp(0, self.from - 1)
    }

    /// Source coordinates, in which pixel `i` spans `[i, i + 1)`.
    fn coordinates(self) -> impl Iterator<Item = f32> {
        (0..self.to).map(move |i| (i as f32 + if self.half_pixel { 0.5 } else { 0.0 }) * self.scale)
    }

    /// Source coordinates, in which pixel `i` is at `i`.
    fn centers(self) -> impl Iterator<Item = f32> {
        self.coordinates().map(move |at| if self.half_pixel { at - 0.5 } else { at })
    }

    fn nearest(self) -> Vec<i64> {
        let round = if self.align_corners { f32::round } else { f32::floor };
        self.coordinates().map(|at| self.bound(round(at) as i64)).collect()
    }

    /// The pixels before and after each position, and how far it is toward the second.
    fn neighbors(self) -> impl Iterator<Item = (i64, i64, f32)> {
        let around =
            move |at: f32| (self.bound(at.floor() as i64), self.bound(at.ceil() as i64), at - at.floor());
        self.centers().map(around)
    }

    fn linear(self) -> Taps {
        self.neighbors().map(|(before, after, t)| vec![(before, 1.0 - t), (after, t)]).collect()
    }

    /// Keys' cubic. With half-pixel centers, taps outside the image are dropped and the rest
    /// rescaled; otherwise they repeat the edge.
    fn cubic(self) -> Taps {
        let a = if self.half_pixel { -0.5 } else { -0.75 };
        let near = |x: f64| ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
        let far = |x: f64| ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a;
        let taps = |at: f32| {
            let t = f64::from(((at - at.floor()) * CUBIC_STEPS).round_ties_even() / CUBIC_STEPS);
            let weights = [far(1.0 + t), near(t), near(1.0 - t), far(2.0 - t)];
            let taps = (at.floor() as i64 - 1..).zip(weights).map(|(position, weight)| {
                let dropped = self.half_pixel && self.bound(position) != position;
                (self.bound(position), if dropped { 0.0 } else { weight as f32 })
            });
            let total: f32 = taps.clone().map(|(_, weight)| weight).sum();
            let factor = if self.half_pixel && total != 0.0 { total.recip() } else { 1.0 };
            taps.map(|(position, weight)| (position, weight * factor)).collect()
        };
        self.centers().map(taps).collect()
    }

    /// The length of each source pixel that a resized pixel covers.
    fn area(self) -> Taps {
        let taps = |i: i64| {
            let (start, end) = (i as f32 * self.scale, (i + 1) as f32 * self.scale);
            let covered = |left: f32| match left < start && left + 1.0 > end {
                true => self.scale,
                false => end.min(left + 1.0) - start.max(left),
            };
            (start.floor() as i64..end.ceil() as i64).map(|at| (self.bound(at), covered(at as f32))).collect()
        };
        (0..self.to).map(taps).collect()
    }
}

/// The rows and the columns.
fn axes<'c>(op: &Op, from: [Size<'c>; 2], to: [Size<'c>; 2]) -> Result<[OpenAxis<'c>; 2]> {
    let align_corners =
        op.optional_attr("resize_align_corners")?.map_or_else(|| op.attr("align_corners"), Ok)?;
    let half_pixel = op.optional_attr("half_pixel_centers")?.unwrap_or(false);
    ensure!(
        !(align_corners && half_pixel) || op.name() == "ResizeNearestNeighborGrad",
        "`align_corners` and `half_pixel_centers` cannot both be set"
    );
    ensure!(from.iter().chain(&to).all(|&size| size > 0), "cannot resize from {from:?} to {to:?}");
    from.into_iter().chain(to).try_for_each(check_table)?;
    Ok([0, 1].map(|i| OpenAxis { from: from[i], to: to[i], align_corners, half_pixel }))
}

fn forward<'c>(op: &Op<'c>) -> Result<(Value<'c>, [OpenAxis<'c>; 2])> {
    let images = op.input(0)?;
    ensure!(images.size(3)? > 0, "the images {images} have no channels");
    Ok((images, axes(op, extent(images)?, size_input(op, 1)?)?))
}

fn nearest<'c>(op: &Op<'c>) -> Lowered {
    let (images, [rows, columns]) = forward(op)?;
    let resized = |x, axis, map: OpenAxis<'c>| match map.fixed() {
        Some(map) => pick(x, axis, &map.nearest()),
        None => map.nearest(x, axis),
    };
    op.result(resized(resized(images, 2, columns)?, 1, rows)?)
}

fn nearest_grad(op: &Op) -> Lowered {
    let gradient = op.input(0)?;
    let (from, to) = (size_input(op, 1)?, extent(gradient)?);
    if to.iter().any(|&size| size == 0) {
        op.ignore(&["align_corners", "half_pixel_centers"]);
        return op.result(op.b.full(
            gradient.dtype(),
            [gradient.size(0)?, from[0], from[1], gradient.size(3)?],
            0,
        )?);
    }
    let mut sums = gradient.widen();
    for (axis, map) in (1..).zip(axes(op, from, to)?.map(OpenAxis::pin)) {
        let taps = map.nearest().into_iter().map(|at| vec![(at, 1.0)]).collect();
        sums = resample(sums, axis, &transposed(&taps, map.from))?;
    }
    op.result(sums.convert(gradient.dtype()))
}

/// `before + (after - before) * t`. A weighted sum would treat infinities differently. So would an
/// image that keeps its size, which the kernel copies; `change` is zero for that.
fn interpolate<'c>(x: Value<'c>, axis: usize, map: OpenAxis<'c>, change: Size<'c>) -> Result<Value<'c>> {
    let [before, after, t] = match map.fixed() {
        Some(map) => {
            let (before, after, t): (Vec<_>, Vec<_>, Vec<_>) = map.neighbors().multiunzip();
            let (before, after) = (pick(x, axis, &before)?, pick(x, axis, &after)?);
            [before, after, along(before, axis, DType::F32, &t)?]
        }
        None => map.neighbors(x, axis)?,
    };
    let between = before + (after - before) * t.convert(x.dtype());
    Ok(match change.bounds() {
        [least, _] if least > 0 => between,
        _ => x.builder().size_scalar(DType::I64, change).eq(0).select(before, between),
    })
}

/// The first input, as `dtype` and at the size that the second gives.
pub fn resize_bilinear<'c>(op: &Op<'c>, dtype: DType) -> Result<Value<'c>> {
    let (images, maps @ [rows, columns]) = forward(op)?;
    let change: Size = maps.iter().map(|map| (map.to - map.from).max(map.from - map.to)).sum();
    let images = images.convert(dtype);
    if change.is(0) {
        return Ok(images);
    }
    interpolate(interpolate(images, 2, columns, change)?, 1, rows, change)
}

fn bicubic<'c>(op: &Op<'c>) -> Lowered {
    let (images, [rows, columns]) = forward(op)?;
    let resized = |x, axis, map: OpenAxis<'c>| match map.fixed() {
        Some(map) => resample(x, axis, &map.cubic()),
        None => map.cubic(x, axis),
    };
    op.result(resized(resized(images.convert(DType::F32), 1, rows)?, 2, columns)?)
}

fn area<'c>(op: &Op<'c>) -> Lowered {
    let (images, [rows, columns]) = forward(op)?;
    let resized = |x, axis, map: OpenAxis<'c>| match map.fixed() {
        Some(map) => resample(x, axis, &map.area()),
        None => map.area(x, axis),
    };
    let sums = resized(resized(images.convert(DType::F32), 2, columns)?, 1, rows)?;
    op.result(match rows.fixed().zip(columns.fixed()) {
        Some((rows, columns)) => sums * (rows.scale * columns.scale).recip(),
        None => sums * (1.0 / (rows.scale(sums) * columns.scale(sums))),
    })
}

/// The gradient, the type of the result, and the taps that take its rows and its columns back.
fn backward<'c>(op: &Op<'c>, taps: fn(Axis) -> Taps) -> Result<(Value<'c>, DType, [Taps; 2])> {
    let [gradient, original] = op.inputs()?;
    let axes = axes(op, extent(original)?, extent(gradient)?)?.map(OpenAxis::pin);
    Ok((gradient, original.dtype(), axes.map(|map| transposed(&taps(map), map.from))))
}

fn bilinear_grad(op: &Op) -> Lowered {
    let (gradient, dtype, [rows, columns]) = backward(op, Axis::linear)?;
    if dtype == DType::F64 {
        // TensorFlow rounds each product to `f32`, and only adds in `f64`.
        return op.result(terms(terms(gradient, 1, &rows)?, 3, &columns)?.convert(dtype).sum(&[2, 4])?);
    }
    op.result(resample(resample(gradient, 1, &rows)?, 2, &columns)?.convert(dtype))
}

fn bicubic_grad(op: &Op) -> Lowered {
    let (gradient, dtype, [rows, columns]) = backward(op, Axis::cubic)?;
    op.result(resample(resample(gradient.convert(dtype), 1, &rows)?, 2, &columns)?)
}

pub const RULES: Rules = &[
    rule("ResizeArea", area).sized_by("size"),
    rule("ResizeBicubic", bicubic).sized_by("size"),
    rule("ResizeBicubicGrad", bicubic_grad),
    rule("ResizeBilinear", |op| op.result(resize_bilinear(op, DType::F32)?)).sized_by("size"),
    rule("ResizeBilinearGrad", bilinear_grad),
    rule("ResizeNearestNeighbor", nearest).sized_by("size"),
    rule("ResizeNearestNeighborGrad", nearest_grad),
];
