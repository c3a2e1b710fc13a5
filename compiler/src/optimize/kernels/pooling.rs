//! Maxima and sums over windows of an image, or over all of it.

use itertools::izip;
use tf2hlo_kernels::{Kernel, Method, PANEL};

use super::image::Image;
use super::{MIN_WORK, call, direction, is_data, made_by, splat};
use crate::builder::{Builder, Value, Window, ints_of, padding_of};
use crate::error::Result;
use crate::ir::Operation;
use crate::rewrite::{operands, result};

pub fn select<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<()> {
    let Some((image, method, dims)) = pooling(b, op) else { return Ok(()) };
    let pooled = call(b, Kernel::new(method, image.axes).encode(), &[image.value], &dims)?;
    op.replace_with(&[pooled.reshape(result(b, op)?.dims())?.raw()]);
    Ok(())
}

fn pooling<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Option<(Image<'c>, Method, [i64; 4])> {
    let [x, start] = operands(b, op).ok().filter(|&[x, _]| x.rank() == 4 && is_data(x))?;
    let ([batch, height, width, channels], start) = (x.shape().ok()?, splat(start)?);
    let (windows, dims) = if op.name() == "stablehlo.reduce" {
        let windows = [1, height, width, 1].map(|size| Window { size, ..Window::UNIT });
        (ints_of(op, "dimensions") == [1, 2]).then_some((windows.to_vec(), [batch, 1, 1, channels]))?
    } else {
        let [sizes, strides, bases, dilations] =
            ["window_dimensions", "window_strides", "base_dilations", "window_dilations"]
                .map(|name| ints_of(op, name));
        let window = |(size, stride, padding, base_dilation, dilation)| Window {
            size,
            stride,
            padding,
            base_dilation,
            dilation,
        };
        (
            izip!(sizes, strides, padding_of(op), bases, dilations).map(window).collect(),
            result(b, op).ok()?.shape().ok()?,
        )
    };
    let [Window::UNIT, down, across, Window::UNIT] = windows[..] else { return None };
    let image = Image::new(x, &[down, across])?;
    // XLA's reductions take several times as long for an element as a product does.
    let work = dims.iter().product::<i64>().saturating_mul(down.size * across.size);
    if channels < PANEL as i64 || work < MIN_WORK / 8 {
        return None;
    }
    match reducer(op)? {
        "stablehlo.add" if start == 0.0 => Some((image, Method::Sum, dims)),
        "stablehlo.maximum" => {
            let image = Image { value: without_floor(x, start)?, ..image };
            // The kernel has one value for all padding.
            let inner = image.unpadded().filter(|_| [down.padding, across.padding] == [[0; 2]; 2]);
            let (image, fill) = inner.unwrap_or((image, start));
            Some((image, Method::Max { floor: start, fill }, dims))
        }
        _ => None,
    }
}

/// The name of the one op that combines two elements.
fn reducer<'c>(op: Operation<'c>) -> Option<&'c str> {
    let body = *op.regions().first()?;
    let [combine, _] = body.operations()[..] else { return None };
    (combine.operands() == body.arguments() && combine.results() == body.yielded()).then(|| combine.name())
}

/// The `x` of `select(x > floor, x, floor)`, which is how max pooling skips NaN.
fn without_floor(value: Value, floor: f32) -> Option<Value> {
    let (_, [mask, x, otherwise]) = made_by(value, "select")?;
    let (compare, [left, right]) = made_by(mask, "compare")?;
    let is_greater = direction(compare).as_deref() == Some("GT");
    (is_greater && left.raw() == x.raw() && [splat(right)?, splat(otherwise)?] == [floor; 2]).then_some(x)
}
