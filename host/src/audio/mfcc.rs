//! Mel-frequency cepstral coefficients: triangular filters, a logarithm, and a cosine transform.

use std::f64::consts::PI;

use tf2hlo_tensor::{TensorType, memory};

use crate::prelude::*;

/// The least energy of a band, which keeps its logarithm finite.
const FLOOR: f64 = 1e-12;
/// Models have about 40. The cosine transform is a matrix of up to this many squared.
const MAX_BANDS: usize = 4096;

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// Bands whose peaks are evenly spaced in mels between two frequencies.
struct Filterbank {
    lower: f64,
    upper: f64,
    bands: usize,
}

/// A bin of the spectrum, which lies between two peaks. The limits count as the first and last peak.
struct Share {
    bin: usize,
    /// The peak before it.
    peak: usize,
    /// The part of its magnitude that goes to that peak. The next one gets the rest.
    weight: f64,
}

impl Filterbank {
    /// There are none if the upper limit is beyond the spectrum.
    fn shares(&self, bins: usize, rate: f64) -> Option<Vec<Share>> {
        let (bin_hertz, low) = (0.5 * rate / (bins - 1) as f64, mel(self.lower));
        let spacing = (mel(self.upper) - low) / (self.bands + 1) as f64;
        let (first, last) = ((1.5 + self.lower / bin_hertz) as usize, (self.upper / bin_hertz) as usize);
        let (peak_at, mut peak) = (|peak: usize| low + spacing * peak as f64, 0);
        let share = |bin: usize| {
            let at = mel(bin as f64 * bin_hertz);
            while peak < self.bands && peak_at(peak + 1) < at {
                peak += 1;
            }
            Share { bin, peak, weight: (peak_at(peak + 1) - at) / (peak_at(peak + 1) - peak_at(peak)) }
        };
        (last < bins).then(|| (first..=last).map(share).collect())
    }
}

/// From squared magnitudes `[channels, frames, frequencies]` to `[channels, frames, coefficients]`.
pub fn mfcc(attrs: &Attrs) -> Result<Kernel> {
    let lower = f64::from(attrs.get::<f32>("lower_frequency_limit")?);
    let upper = f64::from(attrs.get::<f32>("upper_frequency_limit")?);
    ensure!(
        0.0 <= lower && lower < upper,
        "the frequency limits {lower} and {upper} must rise from 0 or more"
    );
    let (bands, count): (usize, usize) =
        (attrs.get("filterbank_channel_count")?, attrs.get("dct_coefficient_count")?);
    ensure!(bands <= MAX_BANDS, "`filterbank_channel_count` is over the limit of {MAX_BANDS}");
    ensure!((1..=bands).contains(&count), "`dct_coefficient_count` is {count}, expected 1 to {bands}");
    let (filterbank, scale) = (Filterbank { lower, upper, bands }, (2.0 / bands as f64).sqrt());
    let mut cosines = memory::reserved(count * bands)?;
    cosines.extend(
        (0..count)
            .cartesian_product(0..bands)
            .map(|(wave, band)| scale * (wave as f64 * PI / bands as f64 * (band as f64 + 0.5)).cos()),
    );
    kernel(move |inputs| {
        let (spectrogram, rate) = (inputs.ranked(0, 3)?, inputs.int_scalar(1)?);
        let (dims, powers) = (spectrogram.dims(), spectrogram.values::<f32>()?);
        let bins = dims[2] as usize;
        ensure!(rate > 0, "`sample_rate` is {rate}, and must be positive");
        ensure!(bins >= 2, "the spectrogram has {bins} frequencies, expected at least 2");
        let coefficients =
            Tensor::build(TensorType::new(DType::F32, [dims[0], dims[1], count as i64]), |bytes| {
                memory::check(bins.min(powers.len()) * size_of::<Share>())?;
                // Where the spectrum ends before the filters, TensorFlow logs an error and gives zeros.
                let Some(shares) =
                    (!bytes.is_empty()).then(|| filterbank.shares(bins, rate as f64)).flatten()
                else {
                    return Ok(());
                };
                let mut peaks = vec![0.0; bands + 2];
                for (row, frame) in
                    bytes.as_chunks_mut().0.chunks_exact_mut(count).zip(powers.chunks_exact(bins))
                {
                    peaks.fill(0.0);
                    for &Share { bin, peak, weight } in &shares {
                        let magnitude = f64::from(frame[bin]).sqrt();
                        peaks[peak] += magnitude * weight;
                        peaks[peak + 1] += magnitude - magnitude * weight;
                    }
                    let energies = &mut peaks[1..=bands];
                    energies.iter_mut().for_each(|energy| *energy = energy.clamp(FLOOR, f64::INFINITY).ln());
                    for (slot, wave) in row.iter_mut().zip(cosines.chunks_exact(bands)) {
                        let sum: f64 =
                            wave.iter().zip(&*energies).map(|(cosine, energy)| cosine * energy).sum();
                        *slot = (sum as f32).to_le_bytes();
                    }
                }
                Result::<()>::Ok(())
            });
        Ok([coefficients?])
    })
}
