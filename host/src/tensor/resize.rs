//! Resizing decoded images, each of which has a size of its own.

use super::prelude::*;

/// For each position of a resized axis, the two that it lies between, and the weight of the second.
fn taps(from: i64, to: i64, align_corners: bool, half_pixel: bool) -> Result<Vec<(usize, usize, f32)>> {
    let ends = i64::from(align_corners && to > 1);
    let (scale, half) = ((from - ends) as f32 / (to - ends) as f32, if half_pixel { 0.5 } else { 0.0 });
    let bound = |position: f32| (position as i64).clamp(0, from - 1) as usize;
    let positions = (0..bounded(to, "pixels on a side", size_of::<(usize, usize, f32)>())?)
        .map(|at| (at as f32 + half) * scale - half);
    Ok(positions.map(|at| (bound(at.floor()), bound(at.ceil()), at - at.floor())).collect())
}

fn bilinear(attrs: &Attrs) -> Result<Kernel> {
    let (align_corners, half_pixel) = (attrs.get("align_corners")?, attrs.get("half_pixel_centers")?);
    ensure!(!(align_corners && half_pixel), "`align_corners` and `half_pixel_centers` cannot both be set");
    kernel(move |inputs| {
        let (images, size) = (cast(inputs.tensor(0)?, DType::F32)?, inputs.int_vector(1)?);
        let unfit = || invalid!("cannot resize images of shape {:?} to {size:?}", images.dims());
        let (&[batch, height, width, channels], &[rows, columns]) = (images.dims(), &*size) else {
            return Err(unfit());
        };
        ensure!([height, width, channels, rows, columns].iter().all(|&size| size > 0), "{}", unfit());
        if [rows, columns] == [height, width] {
            return Ok([images]);
        }
        let dims = [batch, rows, columns, channels];
        let mut resized = filled(0.0_f32, TensorType::new(DType::F32, dims).count()?)?;
        let (ys, xs) = (
            taps(height, rows, align_corners, half_pixel)?,
            taps(width, columns, align_corners, half_pixel)?,
        );
        let (pixels, channels, line) =
            (images.values::<f32>()?, channels as usize, (width * channels) as usize);
        let mut targets = resized.chunks_mut(channels);
        let between = |a: f32, b: f32, weight: f32| a + (b - a) * weight;
        for (image, &(top, bottom, down)) in pixels.chunks(height as usize * line).cartesian_product(&ys) {
            for (&(left, right, across), target) in xs.iter().zip(&mut targets) {
                for (channel, value) in target.iter_mut().enumerate() {
                    let at = |y: usize, x: usize| image[y * line + x * channels + channel];
                    let along = |y| between(at(y, left), at(y, right), across);
                    *value = between(along(top), along(bottom), down);
                }
            }
        }
        Ok([Tensor::new(&dims, &resized)?])
    })
}

pub const KERNELS: Kernels = &[host("ResizeBilinear", bilinear)];
