//! `ScaleAndTranslate`, which `tf.image.resize` uses to antialias and for its wider filters.

use std::f32::consts::PI;

use super::taps::{Taps, check_table, resample, transposed};
use super::{extent, size_input};
use crate::rules::prelude::*;

/// A weight for each distance from a pixel, out to a radius.
#[derive(Clone, Copy)]
struct Filter {
    radius: f32,
    weight: fn(f32) -> f32,
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        _ if x > radius => 0.0,
        ..=1e-3 => 1.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

/// One cubic up to distance 1 and another up to 2, with the highest coefficients first.
fn spline(near: [f32; 4], far: [f32; 4], x: f32) -> f32 {
    let coefficients = if x < 1.0 { near } else { far };
    if x < 2.0 { coefficients.iter().fold(0.0, |sum, coefficient| sum * x + coefficient) } else { 0.0 }
}

impl Filter {
    fn named(name: &str) -> Result<Self> {
        let (radius, weight): (f32, fn(f32) -> f32) = match name.to_lowercase().as_str() {
            "lanczos1" => (1.0, |x| lanczos(1.0, x)),
            "lanczos3" => (3.0, |x| lanczos(3.0, x)),
            "lanczos5" => (5.0, |x| lanczos(5.0, x)),
            "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
            "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
            "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
            "keyscubic" => (2.0, |x| spline([1.5, -2.5, 0.0, 1.0], [-0.5, 2.5, -4.0, 2.0], x)),
            "mitchellcubic" => (2.0, |x| {
                spline([7.0 / 6.0, -2.0, 0.0, 8.0 / 9.0], [-7.0 / 18.0, 2.0, -10.0 / 3.0, 16.0 / 9.0], x)
            }),
            _ => return Err(invalid!("`kernel_type` cannot be {name}")),
        };
        Ok(Self { radius, weight })
    }
}

/// Taps at `span` positions from `start`, as far as the axis goes. TensorFlow reads all of them,
/// even those of weight zero, and that decides how far a NaN spreads.
fn span_taps(start: i64, span: i64, size: i64, weight: impl Fn(i64) -> f32) -> Vec<(i64, f32)> {
    (start..size.min(start + span)).map(|at| (at, weight(at))).collect()
}

/// The taps of the rows (`axis` 0) or the columns (1).
fn filtered(op: &Op, axis: usize, from: i64, to: i64) -> Result<Taps> {
    let parameter = |index: usize| {
        let pair = op.constant(index)?;
        ensure!(pair.dims() == [2], "{} is {}, expected two numbers", op.input_name(index), pair.ty());
        Ok(pair.values::<f32>()?[axis])
    };
    let (scale, translation) = (parameter(2)?, parameter(3)?);
    ensure!(scale > 0.0, "`scale` is {scale}, expected positive");
    ensure!(from > 0, "the images are empty");
    let filter = Filter::named(&op.attr::<String>("kernel_type")?)?;
    let step = scale.recip();
    let stretch = if op.attr("antialias")? { step.max(1.0) } else { 1.0 };
    let reach = filter.radius * stretch;
    let span = from.min((2.0 * reach.ceil() + 1.0) as i64);
    check_table(span.saturating_mul(to.max(1)).max(from))?;
    let taps = |i: i64| {
        let center = (i as f32 + 0.5) * step - step * translation;
        if !(0.0..=from as f32).contains(&center) {
            return span_taps(0, span, from, |_| 0.0);
        }
        let ends = [(center - reach - 0.5).ceil(), (center + reach - 0.5).floor()];
        let [first, last] = ends.map(|end| (end as i64).clamp(0, from - 1));
        let weight = |at: i64| (filter.weight)(((at as f32 + 0.5 - center) * stretch.recip()).abs());
        let total: f32 = (first..=last).map(weight).sum();
        let factor = if total.abs() >= 1000.0 * f32::MIN_POSITIVE { total.recip() } else { 0.0 };
        span_taps(first, span, from, |at| if at <= last { weight(at) * factor } else { 0.0 })
    };
    Ok((0..to).map(taps).collect())
}

/// The gradient's taps: spans of one length, each from the first weight that is not zero.
fn gradient_spans(taps: &Taps, size: i64) -> Result<Taps> {
    let mut readers = transposed(taps, size);
    readers.iter_mut().for_each(|row| row.retain(|&(_, weight)| weight != 0.0));
    let span = readers.iter().filter_map(|row| Some(row.last()?.0 - row.first()?.0 + 1)).max().unwrap_or(0);
    check_table(span * size)?;
    let spread = |row: &Vec<(i64, f32)>| {
        let weight = |at: i64| row.binary_search_by_key(&at, |tap| tap.0).map_or(0.0, |found| row[found].1);
        span_taps(row.first().map_or(0, |tap| tap.0), span, taps.len() as i64, weight)
    };
    Ok(readers.iter().map(spread).collect())
}

fn scale_and_translate(op: &Op) -> Lowered {
    let mut images = op.input(0)?.convert(DType::F32);
    let (from, to) = (extent(images)?.map(Size::pin), size_input(op, 1)?.map(Size::pin));
    ensure!(images.size(3)? > 0, "the images {images} have no channels");
    for axis in 0..2 {
        images = resample(images, axis + 1, &filtered(op, axis, from[axis], to[axis])?)?;
    }
    op.result(images)
}

fn scale_and_translate_grad(op: &Op) -> Lowered {
    let [mut gradient, original] = op.inputs()?;
    let (from, to) = (extent(original)?.map(Size::pin), extent(gradient)?.map(Size::pin));
    for axis in 0..2 {
        let taps = gradient_spans(&filtered(op, axis, from[axis], to[axis])?, from[axis])?;
        gradient = resample(gradient, axis + 1, &taps)?;
    }
    op.result(gradient)
}

pub const RULES: Rules = &[
    rule("ScaleAndTranslate", scale_and_translate),
    rule("ScaleAndTranslateGrad", scale_and_translate_grad),
];
