//! The magnitudes of a short-time Fourier transform, computed in `f64` as TensorFlow does.

use std::f64::consts::TAU;
use std::sync::{Arc, OnceLock};

use realfft::{RealFftPlanner, RealToComplex};
use tf2hlo_tensor::{TensorType, memory};

use crate::prelude::*;

struct Transform {
    /// The periodic Hann window.
    window: Vec<f64>,
    /// Its length is the window's, rounded up to a power of two.
    fft: Arc<dyn RealToComplex<f64>>,
}

impl Transform {
    fn new(size: usize) -> Self {
        Self {
            window: (0..size).map(|at| 0.5 - 0.5 * (TAU * at as f64 / size as f64).cos()).collect(),
            fft: RealFftPlanner::new().plan_fft_forward(size.next_power_of_two()),
        }
    }
}

/// From `[samples, channels]` to `[channels, frames, frequencies]`.
pub fn spectrogram(attrs: &Attrs) -> Result<Kernel> {
    let (size, stride): (usize, usize) = (attrs.get("window_size")?, attrs.get("stride")?);
    ensure!((2..=1 << 30).contains(&size), "`window_size` is {size}, expected 2 to 2^30");
    ensure!(stride > 0, "`stride` must be positive");
    let (is_squared, bins) = (attrs.get::<bool>("magnitude_squared")?, size.next_power_of_two() / 2 + 1);
    // It waits for a sound that fills the window, so that the attribute alone takes no memory.
    let transform = OnceLock::new();
    kernel(move |inputs| {
        let audio = inputs.ranked(0, 2)?;
        let (samples, channels) = (audio.values::<f32>()?, audio.dims()[1] as usize);
        let frames = (audio.dims()[0] as usize).checked_sub(size).map_or(0, |room| room / stride + 1);
        let ty = TensorType::new(DType::F32, [channels, frames, bins].map(|size| size as i64));
        let magnitudes = Tensor::build(ty, |bytes| {
            if bytes.is_empty() {
                return Ok(());
            }
            // The window, the transform's tables and three buffers.
            memory::check(6 * bins * size_of::<[f64; 2]>())?;
            let Transform { window, fft } = transform.get_or_init(|| Transform::new(size));
            let (mut frame, mut spectrum, mut scratch) =
                (fft.make_input_vec(), fft.make_output_vec(), fft.make_scratch_vec());
            let starts = (0..channels).cartesian_product(0..frames);
            for (row, (channel, index)) in bytes.as_chunks_mut().0.chunks_exact_mut(bins).zip(starts) {
                let heard = samples[index * stride * channels + channel..].iter().step_by(channels);
                for ((slot, &sample), weight) in frame.iter_mut().zip(heard).zip(window) {
                    *slot = f64::from(sample) * weight;
                }
                frame[size..].fill(0.0);
                fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch)
                    .map_err(|error| invalid!("{error}"))?;
                for (slot, bin) in row.iter_mut().zip(&spectrum) {
                    let power = bin.norm_sqr() as f32;
                    *slot = if is_squared { power } else { power.sqrt() }.to_le_bytes();
                }
            }
            Result::<()>::Ok(())
        });
        Ok([magnitudes?])
    })
}
