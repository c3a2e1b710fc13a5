//! Fractional pooling, whose windows have two neighbouring sizes in a random order.

use std::ops::Range;

use tf2hlo_tensor::{Element, TensorType, memory};

use crate::prelude::*;

/// The words of Philox 4x32-10 from this block on, in the stream that two seeds name.
fn philox([key, stream]: [u64; 2], first_block: u64) -> impl Iterator<Item = u32> {
    let halves = |x: u64| [x as u32, (x >> 32) as u32];
    (first_block..).flat_map(move |block| {
        let ([mut a, mut b], [mut c, mut d], mut key) = (halves(block), halves(stream), halves(key));
        for _ in 0..10 {
            let [first, second] = [0xd251_1f53 * u64::from(a), 0xcd9e_8d57 * u64::from(c)].map(halves);
            [a, b, c, d] = [second[1] ^ b ^ key[0], second[0], first[1] ^ d ^ key[1], first[0]];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        [a, b, c, d]
    })
}

/// Draws where the windows start on one axis after another.
struct Cutter {
    seeds: [u64; 2],
    next_block: u64,
    /// Whether the cuts are evenly spaced from one random offset.
    is_pseudo_random: bool,
}

impl Cutter {
    /// The start of each of `count` windows, and last the length.
    fn cut(&mut self, length: usize, count: usize) -> Result<Vec<i64>> {
        let (mut words, short) = (philox(self.seeds, self.next_block), length / count);
        self.next_block += if self.is_pseudo_random { 1 } else { count.div_ceil(4) as u64 };
        let mut cuts = memory::filled(0, count + 1)?;
        if self.is_pseudo_random {
            let bits = words.by_ref().take(2).fold(0, |bits, word| bits << 32 | u64::from(word));
            let (uniform, ratio) =
                ((bits % (1 << 52)) as f64 / (1_u64 << 52) as f64, length as f64 / count as f64);
            // The first and the last window must have one of the two sizes too.
            let most = ((short + 2) as f64 / ratio - 1.0)
                .min((length + 1 - short) as f64 / ratio - (count - 1) as f64);
            (1..count).for_each(|at| cuts[at] = (ratio * (at as f64 + uniform * most)).ceil() as i64 - 1);
            cuts[count] = length as i64;
        } else {
            let sizes = &mut cuts[1..];
            (0..count).for_each(|at| sizes[at] = (short + usize::from(at < length % count)) as i64);
            (0..count).zip(words).for_each(|(at, word)| sizes.swap(at, at + word as usize % (count - at)));
            (0..count).for_each(|at| cuts[at + 1] += cuts[at]);
        }
        Ok(cuts)
    }
}

/// The element types that TensorFlow pools.
trait Sample: Element + PartialOrd {
    const LOWEST: Self;
    fn plus(self, other: Self) -> Self;
    fn divided(self, count: usize) -> Self;
}

macro_rules! samples {
    ($($ty:ty: $plus:expr),*) => {$(
        impl Sample for $ty {
            const LOWEST: Self = Self::MIN;

            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            fn divided(self, count: usize) -> Self {
                self / count as Self
            }
        }
    )*};
}

samples!(f32: std::ops::Add::add, f64: std::ops::Add::add, i32: i32::wrapping_add, i64: i64::wrapping_add);

#[derive(Clone, Copy, PartialEq)]
pub enum Pooling {
    Max,
    Average,
}

fn pool<T: Sample>(
    images: &Tensor,
    [rows, columns]: &[Vec<Range<usize>>; 2],
    pooling: Pooling,
) -> Result<Tensor> {
    let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| images.dims()[axis] as usize);
    let ty = TensorType::new(T::DTYPE, [batch, rows.len(), columns.len(), channels].map(|size| size as i64));
    let first = if pooling == Pooling::Max { T::LOWEST } else { T::zeroed() };
    let (samples, mut pooled) = (images.values::<T>()?, memory::filled(first, ty.count()?)?);
    let windows = itertools::iproduct!(samples.chunks_exact(height * width * channels), rows, columns);
    for (out, (image, rows, columns)) in pooled.chunks_exact_mut(channels).zip(windows) {
        for (y, x) in rows.clone().cartesian_product(columns.clone()) {
            let pairs = out.iter_mut().zip(&image[(y * width + x) * channels..]);
            match pooling {
                Pooling::Max => {
                    pairs.for_each(|(most, &sample)| *most = if sample > *most { sample } else { *most })
                }
                Pooling::Average => pairs.for_each(|(sum, &sample)| *sum = sum.plus(sample)),
            }
        }
        if pooling == Pooling::Average {
            out.iter_mut().for_each(|sum| *sum = sum.divided((rows.len() * columns.len()).max(1)));
        }
    }
    Ok(Tensor::new(&ty.dims, &pooled)?)
}

/// Gives the pooled images, and where the rows and the columns were cut.
pub fn fractional_pool(attrs: &Attrs, pooling: Pooling) -> Result<Kernel> {
    let ratios: Vec<f32> = attrs.get("pooling_ratio")?;
    let &[1.0, down @ (1.0..), across @ (1.0..), 1.0] = &*ratios else {
        return Err(invalid!("`pooling_ratio` is {ratios:?}, expected two of at least 1 between two ones"));
    };
    let (is_pseudo_random, overlap) =
        (attrs.get("pseudo_random")?, usize::from(attrs.get::<bool>("overlapping")?));
    let new_seeds = || [fastrand::u64(..), fastrand::u64(..)];
    let seeds = match (attrs.get("deterministic")?, [attrs.get::<i64>("seed")?, attrs.get("seed2")?]) {
        (false, [0, 0]) => None,
        (false, _) => return Err(invalid!("it has a seed, but `deterministic` is not set")),
        (true, [0, 0]) => Some(new_seeds()),
        (true, given) => Some(given.map(|seed| seed as u64)),
    };
    kernel(move |inputs| {
        let images = inputs.ranked(0, 4)?;
        let sides = [(images.dims()[1] as usize, down), (images.dims()[2] as usize, across)];
        let fits = images.count() > 0 && sides.iter().all(|&(length, ratio)| length as f32 >= ratio);
        ensure!(fits, "the images {} are too small for the ratios {ratios:?}", images.ty());
        let mut cutter = Cutter { seeds: seeds.unwrap_or_else(new_seeds), next_block: 0, is_pseudo_random };
        let [rows, columns] =
            sides.map(|(length, ratio)| cutter.cut(length, (length as f32 / ratio) as usize));
        let cuts = [rows?, columns?];
        let windows = [0, 1].map(|axis| {
            let window = |pair: &[i64]| pair[0] as usize..sides[axis].0.min(pair[1] as usize + overlap);
            cuts[axis].windows(2).map(window).collect_vec()
        });
        let pooled = match images.dtype() {
            DType::F64 => pool::<f64>(images, &windows, pooling),
            DType::I32 => pool::<i32>(images, &windows, pooling),
            DType::I64 => pool::<i64>(images, &windows, pooling),
            _ => pool::<f32>(images, &windows, pooling),
        };
        let [rows, columns] = cuts.map(|cuts| Tensor::new(&[cuts.len() as i64], &cuts));
        Ok([pooled?, rows?, columns?])
    })
}
