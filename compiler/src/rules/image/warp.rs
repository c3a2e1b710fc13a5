//! Sampling images at coordinates that are computed at run time.
//!
//! Coordinates have rank 4, and broadcast to `[samples, height, width, 1]`.

use super::{components, extent, scalar_input, size_input};
use crate::builder::{Gather, Operand, Scatter, broadcast_sizes};
use crate::rules::prelude::*;
use crate::rules::quantize::exact::Exact;

/// Index vectors from an image's number, a row and a column, which are whole numbers.
fn indices(at: [Value; 3]) -> Result<Value> {
    let dims = at.iter().try_fold(Vec::new(), |dims, part| broadcast_sizes(&dims, &part.sizes()))?;
    let parts: Vec<_> = at.iter().map(|part| part.convert(DType::I32).broadcast_to(&dims)).try_collect()?;
    at[0].builder().concat(&parts, 3)
}

fn pixels<'c>(images: Value<'c>, at: [Value<'c>; 3]) -> Result<Value<'c>> {
    let how = Gather {
        offset_dims: vec![3],
        collapsed_slice_dims: vec![0, 1, 2],
        start_index_map: vec![0, 1, 2],
        slice_sizes: vec![1, 1, 1, Gather::WHOLE],
    };
    images.gather(indices(at)?, &how)
}

/// The shape `[samples, 1, 1, last]`.
fn leading(samples: Size, last: i64) -> [Size; 4] {
    [samples, 1.into(), 1.into(), last.into()]
}

fn within<'c>(coordinate: Value<'c>, size: Size<'c>) -> Value<'c> {
    coordinate.ge(0) & coordinate.le(size - 1)
}

fn fraction(coordinate: Value) -> Value {
    coordinate - coordinate.floor()
}

/// Where the pixels of some crops come from.
#[derive(Clone, Copy)]
struct Crops<'c> {
    image: Value<'c>,
    y: Value<'c>,
    x: Value<'c>,
    inside: Value<'c>,
    bilinear: bool,
}

impl<'c> Crops<'c> {
    /// Reads the boxes at input `index` and their images' numbers after them.
    fn new(op: &Op<'c>, index: usize, images: &[Size<'c>], size: [Size<'c>; 2]) -> Result<Self> {
        ensure!(
            images.len() == 4 && images[1] > 0 && images[2] > 0,
            "cannot crop images of shape {images:?}"
        );
        let (batch, height, width, size) = (images[0], images[1], images[2], size.map(Size::pin));
        ensure!(!size.contains(&0), "the crops are empty");
        let (boxes, image) = (op.input(index)?, op.input(index + 1)?);
        let [count] = image.size_array()?;
        let fits = boxes.size_array()? == [count, 4.into()] || count == 0 && boxes.is_empty();
        ensure!(fits, "the boxes are {boxes}, expected shape [{count}, 4]");
        op.check(image.ge(0) & image.lt(batch), format!("a box's image is not in [0, {batch})"))?;
        let [top, left, bottom, right] = components(boxes.reshape(leading(count, 4))?)?;
        let line = |axis: usize, start: Value<'c>, end: Value<'c>, last: Size<'c>| -> Result<Value<'c>> {
            let (mut dims, points) = ([1; 4], size[axis - 1]);
            dims[axis] = points;
            if points == 1 {
                return Ok((start + end).times(0.5).times(last));
            }
            // The boxes' gradient rounds in another order.
            let step = match op.name() {
                "CropAndResizeGradBoxes" => (end - start).times(last.pin() as f32 / (points - 1) as f32),
                _ => (end - start).times(last).over(points - 1),
            };
            Ok(start.times(last) + op.b.iota(DType::F32, &dims, axis)?.times(step))
        };
        let (y, x) = (line(1, top, bottom, height - 1)?, line(2, left, right, width - 1)?);
        let bilinear = match op.attr::<String>("method")?.as_str() {
            "bilinear" => true,
            "nearest" => false,
            other => return Err(invalid!("`method` cannot be {other}")),
        };
        let (image, inside) = (image.reshape(leading(count, 1))?, within(y, height) & within(x, width));
        Ok(Self { image, y, x, inside, bilinear })
    }

    fn nearest(self) -> [Value<'c>; 3] {
        [self.image, self.y.round_away(), self.x.round_away()]
    }

    /// The pixels at the top left, top right, bottom left and bottom right of each point.
    fn corners(self, images: Value<'c>) -> Result<[Value<'c>; 4]> {
        let Self { image, y, x, .. } = self;
        let read = |y, x| pixels(images, [image, y, x]).map(|found| found.convert(DType::F32));
        let (top, bottom, left, right) = (y.floor(), y.ceil(), x.floor(), x.ceil());
        Ok([read(top, left)?, read(top, right)?, read(bottom, left)?, read(bottom, right)?])
    }

    fn check_gradient(self, gradient: Value<'c>, channels: Size<'c>) -> Result<()> {
        let count = self.image.volume();
        let fits = gradient.sizes_at(&[0, 3])? == [count, channels];
        ensure!(fits, "the gradient {gradient} does not fit {count} boxes of {channels} channels");
        Ok(())
    }
}

fn crop_and_resize(op: &Op) -> Lowered {
    let [images, boxes] = op.inputs()?;
    let crops = Crops::new(op, 1, &images.sizes(), size_input(op, 3)?)?;
    op.check(boxes.is_finite(), "a box is not finite")?;
    let sampled = if crops.bilinear {
        let [top_left, top_right, bottom_left, bottom_right] = crops.corners(images)?;
        let top = top_left + (top_right - top_left) * fraction(crops.x);
        let bottom = bottom_left + (bottom_right - bottom_left) * fraction(crops.x);
        top + (bottom - top) * fraction(crops.y)
    } else {
        pixels(images, crops.nearest())?.convert(DType::F32)
    };
    op.result(crops.inside.select(sampled, op.attr::<f64>("extrapolation_value")?))
}

fn crop_grad_image(op: &Op) -> Lowered {
    let (gradient, dims, dtype) = (op.input(0)?, op.sizes(3)?, op.result_dtype(0)?);
    let crops @ Crops { image, y, x, inside, .. } = Crops::new(op, 1, &dims, extent(gradient)?)?;
    crops.check_gradient(gradient, dims[3])?;
    let shares = if crops.bilinear {
        let [rows, columns] = [y, x].map(|at| [(at.floor(), 1.0 - fraction(at)), (at.ceil(), fraction(at))]);
        let corners = rows.into_iter().cartesian_product(columns);
        corners.map(|((y, down), (x, across))| ([image, y, x], gradient * down * across)).collect()
    } else {
        vec![(crops.nearest(), gradient)]
    };
    let how = Scatter {
        update_window_dims: vec![3],
        inserted_window_dims: vec![0, 1, 2],
        scatter_dims_to_operand_dims: vec![0, 1, 2],
    };
    let mut sums = op.b.full(dtype, &dims, 0)?.widen();
    for (at, share) in shares {
        let share = inside.select(share, 0).convert(sums.dtype());
        sums = sums.scatter(indices(at)?, share, &how, |old, new| Ok(old + new))?;
    }
    op.result(sums.convert(dtype))
}

fn crop_grad_boxes(op: &Op) -> Lowered {
    let [gradient, images] = op.inputs()?;
    let crops = Crops::new(op, 2, &images.sizes(), extent(gradient)?)?;
    crops.check_gradient(gradient, images.size(3)?)?;
    ensure!(crops.bilinear, "`method` must be bilinear");
    let [top_left, top_right, bottom_left, bottom_right] = crops.corners(images)?;
    let (down, across) = (fraction(crops.y), fraction(crops.x));
    let slope_y = (1.0 - across) * (bottom_left - top_left) + across * (bottom_right - top_right);
    let slope_x = (1.0 - down) * (top_right - top_left) + down * (bottom_right - bottom_left);
    let mut edges = Vec::new();
    for (is_end, (axis, slope)) in [false, true].into_iter().cartesian_product([(1, slope_y), (2, slope_x)]) {
        // How many pixels a point moves when the box's end moves by 1.
        let (last, gaps) = ((images.dim(axis)? - 1) as f32, gradient.dim(axis)? - 1);
        let pull = match gaps {
            0 => gradient.scalar_like(last / 2.0),
            _ => op.b.iota(DType::F32, gradient.sizes(), axis)?.times(last / gaps as f32),
        };
        let pull = if is_end { pull } else { f64::from(last) - pull };
        edges.push(crops.inside.select(slope * gradient * pull, 0).sum(&[1, 2, 3])?);
    }
    op.result(op.b.stack(&edges, 1)?)
}

/// Brings a coordinate into an axis of this size, as `fill_mode` says.
fn folded<'c>(mode: &str, at: Value<'c>, size: Size<'c>) -> Result<Value<'c>> {
    let (length, last) = (size, size - 1);
    let periods = |period: Size<'c>| at.abs().over(period).floor();
    let (before, after) = match mode {
        "CONSTANT" => return Ok(at),
        "NEAREST" => (at, at),
        "REFLECT" | "WRAP" if size <= 1 => (at.constant_like(0), at.constant_like(0)),
        "WRAP" => (at + (periods(last) + 1.0).times(length), at - periods(last).times(length)),
        "REFLECT" => {
            let (period, whole) = (2 * length, periods(2 * length).times(2 * length));
            let (before, after) = (at + whole, at - whole);
            let mirrored = (Operand::from(period).like(after) - after).rounded() - 1.0;
            (
                before.lt(-length).select(before + period, -before - 1.0),
                after.ge(length).select(mirrored, after),
            )
        }
        other => return Err(invalid!("`fill_mode` cannot be {other}")),
    };
    Ok(at.lt(0).select(before, at.gt(last).select(after, at)).clamp(0, last))
}

/// The result's pixel `(x, y)` comes from `(a0 x + a1 y + a2, b0 x + b1 y + b2) / (c0 x + c1 y + 1)`.
fn projective_transform<'c>(op: &Op<'c>) -> Lowered {
    let [images, transforms] = op.inputs()?;
    let ([batch, height, width, _], [count, terms]) = (images.size_array()?, transforms.size_array()?);
    ensure!(count.is(1) || count == batch || count == 1, "there are {count} transforms for {batch} images");
    let [a0, a1, a2, b0, b1, b2, c0, c1] = components(transforms.reshape(leading(count, terms.pin()))?)?;
    let [rows, columns] = size_input(op, 2)?;
    let fill = if op.input_count() > 3 { scalar_input(op, 3)? } else { images.scalar_like(0) };
    let fill = fill.convert(images.dtype());

    let one = Size::from(1);
    let (row, column) = (
        op.b.iota(DType::F32, [one, rows, one, one], 1)?,
        op.b.iota(DType::F32, [one, one, columns, one], 2)?,
    );
    let affine = |across, down, constant| (column.times(across) + row.times(down)).rounded() + constant;
    let (depth, mode) = (affine(c0, c1, c0.scalar_like(1)), op.attr::<String>("fill_mode")?);
    let x = folded(&mode, affine(a0, a1, a2).over(depth), width)?;
    let y = folded(&mode, affine(b0, b1, b2).over(depth), height)?;

    let image = op.b.iota(DType::I32, leading(batch, 1), 0)?;
    let read = |y: Value<'c>, x: Value<'c>| -> Result<Value<'c>> {
        Ok((within(y, height) & within(x, width)).select(pixels(images, [image, y, x])?, fill))
    };
    let sampled = match op.attr::<String>("interpolation")?.as_str() {
        "NEAREST" => read(y.round_away(), x.round_away())?,
        "BILINEAR" => {
            let blend =
                |at: Value<'c>, sample: &dyn Fn(Value<'c>) -> Result<Value<'c>>| -> Result<Value<'c>> {
                    let (before, after) = (at.floor(), (at.floor() + 1.0).rounded());
                    Ok((after - at).times(sample(before)?) + (at - before).times(sample(after)?))
                };
            blend(y, &|y| blend(x, &|x| Ok(read(y, x)?.convert(DType::F32))))?.convert(images.dtype())
        }
        other => return Err(invalid!("`interpolation` cannot be {other}")),
    };
    op.result(depth.eq(0).select(fill, sampled))
}

pub const RULES: Rules = &[
    rule("CropAndResize", crop_and_resize).sized_by("crop_size"),
    rule("CropAndResizeGradBoxes", crop_grad_boxes),
    rule("CropAndResizeGradImage", crop_grad_image),
    rule("ImageProjectiveTransformV2", projective_transform),
    rule("ImageProjectiveTransformV3", projective_transform),
];
