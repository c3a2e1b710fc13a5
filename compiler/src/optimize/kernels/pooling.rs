//! Maxima and sums over windows of an image, or over all of it.

use tf2hlo_kernels::{Kernel, Method, PANEL};

use super::MIN_WORK;
use super::image::Image;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::{Add, Greater, Max, Select};
use crate::ir::hlo::{Hlo, Window};
use crate::optimize::masks::Length;
use crate::optimize::matching::{is_data, splat};

pub fn select(result: Value) -> Result<()> {
    let Some((image, method, dims)) = pooling(result) else { return Ok(()) };
    let operands = Vec::from_iter([image.value].into_iter().chain(image.sizes_operand()?));
    let pooled = result.builder().call_kernel(Kernel::new(method, image.axes).encode(), &operands, &dims)?;
    result.replace_with(pooled.reshape(result.dims())?);
    Ok(())
}

fn pooling(result: Value) -> Option<(Image, Method, [i64; 4])> {
    let (x, start, windows, dims, combine) = match result.view() {
        Hlo::Reduce { inputs, initial, axes, combine } if axes == [1, 2] => {
            let [batch, height, width, channels] = inputs[0].shape().ok()?;
            let windows = [1, height, width, 1].map(|size| Window { size, ..Window::UNIT });
            (inputs[0], initial[0], windows.to_vec(), [batch, 1, 1, channels], combine)
        }
        Hlo::ReduceWindow { inputs, initial, windows, combine } => {
            (inputs[0], initial[0], windows, result.shape().ok()?, combine)
        }
        _ => return None,
    };
    let ([.., channels], start) = (dims, splat(start).filter(|_| is_data(x))?);
    let [Window::UNIT, down, across, Window::UNIT] = windows[..] else { return None };
    let mut image = Image::new(x, &[down, across], start)?;
    if result.rank() == 2 {
        image.sizes[3..].fill(Length::fixed(1));
    }
    // XLA's reductions take several times as long for an element as a product does.
    let work = dims.iter().product::<i64>().saturating_mul(down.size * across.size);
    if channels < PANEL as i64 || work < MIN_WORK / 8 {
        return None;
    }
    match combine.sole_op()? {
        Add if start == 0.0 => Some((image, Method::Sum, dims)),
        Max => {
            let image = Image { value: without_floor(image.value, start)?, ..image };
            // The kernel has one value for all padding.
            let inner = image.unpadded().filter(|_| [down.padding, across.padding] == [[0; 2]; 2]);
            let (image, fill) = inner.unwrap_or((image, start));
            Some((image, Method::Max { floor: start, fill }, dims))
        }
        _ => None,
    }
}

/// The `x` of `select(x > floor, x, floor)`, which is how max pooling skips NaN.
fn without_floor(value: Value, floor: f32) -> Option<Value> {
    let [mask, x, otherwise] = value.made_by(Select)?;
    let [left, right] = mask.made_by(Greater)?;
    (left.raw() == x.raw() && [splat(right)?, splat(otherwise)?] == [floor; 2]).then_some(x)
}
