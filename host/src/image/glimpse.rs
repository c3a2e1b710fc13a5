//! A window from each image. Where it leaves the image, it has noise or zeros.

use std::f32::consts::TAU;

use tf2hlo_tensor::{TensorType, memory};

use super::truncate;
use crate::prelude::*;

#[derive(Clone, Copy)]
enum Noise {
    Zero,
    /// Between the image's least and greatest sample.
    Uniform,
    /// With each channel's mean and deviation, and within its range.
    Gaussian,
}

fn range<'a>(samples: impl Iterator<Item = &'a f32>) -> (f32, f32) {
    samples.fold((f32::INFINITY, f32::NEG_INFINITY), |(least, most), &x| (least.min(x), most.max(x)))
}

impl Noise {
    /// TensorFlow's noise has no seed either. The window starts out as zeros.
    fn fill(self, window: &mut [f32], image: &[f32], channels: usize) {
        match self {
            Self::Zero => {}
            Self::Uniform => {
                let (least, most) = range(image.iter());
                window.fill_with(|| least + fastrand::f32() * (most - least));
            }
            Self::Gaussian => (0..channels).for_each(|channel| {
                let samples = image[channel..].iter().step_by(channels);
                let ((least, most), count) = (range(samples.clone()), samples.len() as f32);
                let mean = samples.clone().sum::<f32>() / count;
                let deviation = (samples.map(|x| (x - mean).powi(2)).sum::<f32>() / count).sqrt();
                for sample in window[channel..].iter_mut().step_by(channels) {
                    let normal = (-2.0 * (1.0 - fastrand::f32()).ln()).sqrt() * (TAU * fastrand::f32()).cos();
                    *sample = (mean + normal * deviation).min(most).max(least);
                }
            }),
        }
    }
}

/// In the first version an offset is always the window's middle. In the second it is the window's
/// corner, unless it is both normalized and centered.
pub fn extract(attrs: &Attrs, is_first_version: bool) -> Result<Kernel> {
    let (normalized, centered): (bool, bool) = (attrs.get("normalized")?, attrs.get("centered")?);
    let noise = match (attrs.get::<String>("noise")?.as_str(), attrs.get("uniform_noise")?) {
        ("uniform", _) | ("", true) => Noise::Uniform,
        ("gaussian" | "", false) => Noise::Gaussian,
        ("zero", false) => Noise::Zero,
        (other, true) => return Err(invalid!("`noise` is `{other}`, but `uniform_noise` is set")),
        (other, _) => return Err(invalid!("`noise` is `{other}`, expected `uniform`, `gaussian` or `zero`")),
    };
    let is_middle = is_first_version || normalized && centered;
    let start = move |offset: f32, length: i64, window: i64| {
        let mut at = if normalized { offset * length as f32 } else { offset };
        if centered {
            at = if is_middle { at / 2.0 } else { at } + length as f32 / 2.0;
        }
        truncate(if is_middle { at - window as f32 / 2.0 } else { at }).clamp(-window, length)
    };
    kernel(move |inputs| {
        let (images, size, offsets) = (inputs.ranked(0, 4)?, inputs.int_vector(1)?, inputs.tensor(2)?);
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| images.dims()[axis]);
        let &[rows @ (0..), columns @ (0..)] = &*size else {
            return Err(invalid!("`size` is {size:?}, expected a height and a width"));
        };
        ensure!(offsets.dims() == [batch, 2], "`offsets` is {}, expected shape [{batch}, 2]", offsets.ty());
        let ty = TensorType::new(DType::F32, [batch, rows, columns, channels]);
        let mut windows = memory::filled(0.0, ty.count()?)?;
        if !windows.is_empty() {
            ensure!(images.count() > 0, "the images {} have no pixels", images.ty());
            let (samples, offsets) = (images.values::<f32>()?, offsets.values::<f32>()?);
            let at = |y: i64, x: i64, width: i64| ((y * width + x) * channels) as usize;
            let pairs = windows
                .chunks_exact_mut(at(rows, 0, columns))
                .zip(samples.chunks_exact(at(height, 0, width)));
            for ((window, image), &[y, x]) in pairs.zip(offsets.as_chunks().0) {
                let (top, left) = (start(y, height, rows), start(x, width, columns));
                if top.min(left) < 0 || top + rows > height || left + columns > width {
                    noise.fill(window, image, channels as usize);
                }
                let (first, end) = (left.max(0), width.min(left + columns));
                for y in top.max(0)..height.min(top + rows) {
                    let inside = &image[at(y, first, width)..at(y, end, width)];
                    window[at(y - top, first - left, columns)..][..inside.len()].copy_from_slice(inside);
                }
            }
        }
        Ok([Tensor::new(&ty.dims, &windows)?])
    })
}
