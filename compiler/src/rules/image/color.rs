//! Color spaces, and adjustments of hue, saturation and contrast.

use super::{components, scalar_input};
use crate::rules::prelude::*;
use crate::rules::quantize::exact::Exact;

type Color<'c> = [Value<'c>; 3];

fn color_result<'c>(op: &Op<'c>, color: Color<'c>) -> Lowered {
    op.result(op.b.concat(&color, color[0].axis(-1)?)?.convert(op.input(0)?.dtype()))
}

/// The hue in turns and the saturation, given the greatest and the least component.
fn hue_and_saturation<'c>([r, g, b]: Color<'c>, high: Value<'c>, low: Value<'c>) -> [Value<'c>; 2] {
    let range = high - low;
    let sixth = 1.0 / range * (1.0 / 6.0);
    let not_red = g.eq(high).select(sixth * (b - r) + 2.0 / 6.0, sixth * (r - g) + 4.0 / 6.0);
    let hue = range.gt(0).select(r.eq(high).select(sixth * (g - b), not_red), 0);
    [hue.lt(0).select(hue + 1.0, hue), high.gt(0).select(range / high, 0)]
}

fn rgb_to_hsv(op: &Op) -> Lowered {
    let [r, g, b] = components(op.input(0)?)?;
    let value = b.at_least(g.at_least(r));
    let [hue, saturation] = hue_and_saturation([r, g, b], value, b.at_most(g.at_most(r)));
    color_result(op, [hue, saturation, value])
}

fn hsv_to_rgb(op: &Op) -> Lowered {
    let [hue, saturation, value] = components(op.input(0)?)?;
    let distance = |sector: f64| (hue * 6.0 - sector).abs();
    let pure = [distance(3.0) - 1.0, 2.0 - distance(2.0), 2.0 - distance(4.0)];
    color_result(op, pure.map(|pure| (1.0 - saturation + saturation * pure.clamp(0, 1)) * value))
}

/// Orders three components by the sixth of the color wheel that the hue is in.
fn in_sector<'c>(sector: Value<'c>, [low, middle, high]: Color<'c>) -> Color<'c> {
    let among = |[a, b]: [i32; 2]| sector.eq(a) | sector.eq(b);
    [([0, 5], [1, 4]), ([1, 2], [0, 3]), ([3, 4], [2, 5])]
        .map(|(highest, between)| among(highest).select(high, among(between).select(middle, low)))
}

/// The images to adjust, which may have any number of batch axes, and the amount.
fn adjusted<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    let images = op.input(0)?.widen();
    images.trailing_sizes::<3>()?;
    Ok([images, scalar_input(op, 1)?.convert(images.dtype())])
}

/// Turns the hue, keeping the least and the greatest component.
fn adjust_hue(op: &Op) -> Lowered {
    let [images, delta] = adjusted(op)?;
    let [r, g, b] = components(images)?;
    let (lesser, greater) = (r.lt(g).select(r, g), r.lt(g).select(g, r));
    let (below, above) = (b.lt(lesser), b.gt(greater));
    let (low, high) = (below.select(b, lesser), above.select(b, greater));
    let middle = below.select(lesser, above.select(greater, b));
    let t = (middle - low) / (high - low);
    let greenish = below.select(2.0 - t, above.select(4.0 - t, 2.0 + t));
    let reddish = below.select(t, above.select(4.0 + t, 6.0 - t));
    let hue = (high.eq(low).select(0, r.lt(g).select(greenish, reddish)) + delta * 6.0) % 6.0;
    let hue = hue.lt(0).select(hue + 6.0, hue);
    let sector = hue.lt(5).select(hue.floor(), 5);
    color_result(op, in_sector(sector, [low, low + rise(hue) * (high - low), high]))
}

/// Where the middle component is between the others, for a hue in sixths of a turn.
fn rise(hue: Value) -> Value {
    1.0 - (hue % 2.0 - 1.0).abs()
}

fn adjust_saturation(op: &Op) -> Lowered {
    let [images, factor] = adjusted(op)?;
    let [r, g, b] = components(images)?;
    let value = r.at_least(g.at_least(b));
    let [hue, saturation] = hue_and_saturation([r, g, b], value, r.at_most(g.at_most(b)));
    let chroma = value.constant_like(0).at_least(saturation * factor).min(1) * value;
    let (hue, low) = (hue * 6.0, value - chroma);
    color_result(op, in_sector(hue.floor(), [low, chroma * rise(hue) + low, chroma + low]))
}

/// Scales each pixel's distance from the mean of its image and channel.
fn contrast<'c>(images: Value<'c>, factor: Value<'c>) -> Result<Value<'c>> {
    let (batch, [height, width, _]) = images.trailing_sizes()?;
    let axes = [batch.len(), batch.len() + 1];
    let mean = (images.sum(&axes)? / (height * width)).keep_dims(&axes)?;
    Ok((images - mean) * factor + mean)
}

fn adjust_contrast(op: &Op) -> Lowered {
    let [images, factor] = adjusted(op)?;
    op.result(contrast(images, factor)?.convert(op.input(0)?.dtype()))
}

pub const RULES: Rules = &[
    rule("AdjustContrastv2", adjust_contrast),
    rule("AdjustHue", adjust_hue),
    rule("AdjustSaturation", adjust_saturation),
    rule("HSVToRGB", hsv_to_rgb),
    rule("RGBToHSV", rgb_to_hsv),
];
