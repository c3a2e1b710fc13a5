//! Resizing decoded images, each of which has a size of its own.

use super::prelude::*;

/// For each position of a resized axis, the two that it lies between, and the weight of the second.
type Taps = Vec<(usize, usize, f32)>;

fn taps(from: i64, to: i64, align_corners: bool, half_pixel: bool) -> Result<Taps> {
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
        let (images, size) = (inputs.tensor(0)?, inputs.int_vector(1)?);
        let unfit = || invalid!("cannot resize images of shape {:?} to {size:?}", images.dims());
        let (&[batch, height, width, channels], &[rows, columns]) = (images.dims(), &*size) else {
            return Err(unfit());
        };
        ensure!([height, width, channels, rows, columns].iter().all(|&size| size > 0), "{}", unfit());
        if [rows, columns] == [height, width] {
            return Ok([cast(images, DType::F32)?]);
        }
        let dims = [batch, rows, columns, channels];
        TensorType::new(DType::F32, dims).count()?;
        let taps = [
            taps(height, rows, align_corners, half_pixel)?,
            taps(width, columns, align_corners, half_pixel)?,
        ];
        let sizes = [height, width, channels].map(|size| size as usize);
        Ok([match images.dtype() {
            DType::U8 => Tensor::build_values(&dims, |out| resize(images.bytes(), sizes, &taps, out))?,
            _ => {
                let floats = cast(images, DType::F32)?;
                let floats = floats.values::<f32>()?;
                Tensor::build_values(&dims, |out| resize(&floats, sizes, &taps, out))?
            }
        }])
    })
}

fn resize<T: Copy + Into<f32>>(
    pixels: &[T],
    [height, width, channels]: [usize; 3],
    [ys, xs]: &[Taps; 2],
    out: &mut [f32],
) {
    let (line, between) = (width * channels, |a: f32, b: f32, weight: f32| a + (b - a) * weight);
    let rows = pixels.chunks(height * line).cartesian_product(ys).zip(out.chunks_mut(xs.len() * channels));
    for ((image, &(top, bottom, down)), out) in rows {
        let (top, bottom) = (&image[top * line..][..line], &image[bottom * line..][..line]);
        let mix = |corners: [T; 4], across: f32| {
            let [a, b, c, d] = corners.map(Into::into);
            between(between(a, b, across), between(c, d, across), down)
        };
        // With a constant number of channels, a pixel is one vector.
        if channels == 3 {
            let (top, bottom) = (top.as_chunks::<3>().0, bottom.as_chunks::<3>().0);
            for (&(left, right, across), out) in xs.iter().zip(out.as_chunks_mut::<3>().0) {
                let corners = [top[left], top[right], bottom[left], bottom[right]];
                *out = std::array::from_fn(|channel| mix(corners.map(|pixel| pixel[channel]), across));
            }
            continue;
        }
        for (&(left, right, across), out) in xs.iter().zip(out.chunks_mut(channels)) {
            for (channel, out) in out.iter_mut().enumerate() {
                let (left, right) = (left * channels + channel, right * channels + channel);
                *out = mix([top[left], top[right], bottom[left], bottom[right]], across);
            }
        }
    }
}

pub const KERNELS: Kernels = &[host("ResizeBilinear", bilinear)];
