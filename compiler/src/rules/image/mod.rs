//! Image ops. Images are `[batch, height, width, channels]`.

mod color;
mod resize;
mod resize_open;
mod scale;
mod suppression;
mod taps;
mod warp;

use super::Family;
use super::prelude::*;
pub use resize::resize_bilinear;

pub const FAMILIES: &[Family] = &[
    ("Resizing images", resize::RULES),
    ("Scaling images with a filter", scale::RULES),
    ("Cropping and warping images", warp::RULES),
    ("Color", color::RULES),
    ("Non-maximum suppression", suppression::RULES),
];

/// The height and width of a batch of images.
fn extent(images: Value) -> Result<[Size; 2]> {
    let [_, height, width, _] = images.size_array()?;
    Ok([height, width])
}

/// An input that holds a height and a width.
fn size_input<'c>(op: &Op<'c>, index: usize) -> Result<[Size<'c>; 2]> {
    op.input(index)?.shape::<1>()?;
    let wrong = |found: Vec<_>| invalid!("{} has {} elements, expected 2", op.input_name(index), found.len());
    let size: [Size; 2] = op.sizes(index)?.try_into().map_err(wrong)?;
    ensure!(size.iter().all(|&size| size > 0), "{} is {size:?}, expected positive", op.input_name(index));
    Ok(size)
}

fn scalar_input<'c>(op: &Op<'c>, index: usize) -> Result<Value<'c>> {
    let value = op.input(index)?;
    ensure!(value.rank() == 0, "{} is {value}, expected a scalar", op.input_name(index));
    Ok(value)
}

/// The `N` components on the last axis. Each keeps that axis, with size 1.
fn components<const N: usize>(x: Value) -> Result<[Value; N]> {
    let (leading, [count]) = x.trailing_sizes()?;
    let count = count.pin();
    ensure!(count == N as i64, "the last axis of {x} must have size {N}");
    let parts: Vec<_> = (0..count).map(|i| x.slice_axis(leading.len(), i..i + 1)).try_collect()?;
    Ok(std::array::from_fn(|i| parts[i]))
}
