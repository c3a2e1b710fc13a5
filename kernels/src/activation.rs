//! The functions that a kernel applies to its sums. Each keeps NaN.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::simd::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    Clamp {
        low: f32,
        high: f32,
    },
    /// `x` where it is positive, and else `slope x`.
    Leaky {
        slope: f32,
    },
    /// `x sigmoid(linear x + cubic x³)`, which is also the tanh form of GELU.
    Swish {
        linear: f32,
        cubic: f32,
    },
    /// `x clamp(slope x + offset, 0, high)`.
    HardSwish {
        slope: f32,
        offset: f32,
        high: f32,
    },
    /// `x erfc(-x / √2) / 2`.
    Gelu,
}

impl Activation {
    /// The bounds of a clamp, which is cheap enough to apply to sums that are still in registers.
    pub(crate) fn bounds(self) -> Option<[f32; 2]> {
        match self {
            Self::Clamp { low, high } => Some([low, high]),
            _ => None,
        }
    }

    /// Applies any activation but a clamp to `rows` runs of `width` numbers, `stride` apart.
    ///
    /// # Safety
    /// The runs are valid, and no other thread uses them.
    pub(crate) unsafe fn finish(self, start: *mut f32, rows: usize, width: usize, stride: usize) {
        if matches!(self, Self::Identity | Self::Clamp { .. }) {
            return;
        }
        let (rows, width) = if width == stride { (1, rows * width) } else { (rows, width) };
        vectorized!(simd => for row in 0..rows {
            self.apply(simd, unsafe { std::slice::from_raw_parts_mut(start.add(row * stride), width) });
        });
    }

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        macro_rules! map {
            ($x:ident => $y:expr) => {{
                let (lines, rest) = values.as_chunks_mut::<16>();
                for line in lines {
                    let $x = Line::from_slice(simd, line);
                    $y.store_slice(line);
                }
                if !rest.is_empty() {
                    let mut last = [0.0; 16];
                    last[..rest.len()].copy_from_slice(rest);
                    let $x = Line::from_slice(simd, &last);
                    $y.store_slice(&mut last);
                    rest.copy_from_slice(&last[..rest.len()]);
                }
            }};
        }
        match self {
            Self::Identity | Self::Clamp { .. } => {}
            Self::Leaky { slope } => map!(x => x.simd_gt(0.0).select(x, x * slope)),
            Self::Swish { linear, cubic: 0.0 } => map!(x => x / (exp(x * -linear) + 1.0)),
            Self::Swish { linear, cubic } => map!(x => x / (exp(x * (x * x).mul_add(-cubic, -linear)) + 1.0)),
            Self::HardSwish { slope, offset, high } => {
                map!(x => x * clamp(simd, x.mul_add(slope, offset), [0.0, high]))
            }
            Self::Gelu => map!(x => gelu(x)),
        }
    }
}

/// On x86 a maximum or minimum is its second operand if either is NaN, and on ARM it is NaN.
#[inline(always)]
pub fn clamp<S: Simd, V: Floats<S>>(simd: S, x: V, [low, high]: [f32; 2]) -> V {
    V::splat(simd, high).min(V::splat(simd, low).max(x))
}

/// Like [`clamp`], for one number and any bounds that there are.
pub fn clamp_one(x: f32, bounds: Option<[f32; 2]>) -> f32 {
    let [low, high] = bounds.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
    let x = if low > x { low } else { x };
    if high < x { high } else { x }
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Line<S>, coefficients: [f32; N]) -> Line<S> {
    let mut sum = Line::splat(x.simd, coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

/// `2^n exp(r)` with `|r| <= ln(2) / 2`. At the ends of the range, the power is zero and infinity.
#[inline(always)]
pub fn exp<S: Simd>(x: Line<S>) -> Line<S> {
    // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    const TAYLOR: [f32; 7] = [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0];
    let x = clamp(x.simd, x, [-88.0, 89.0]);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    polynomial((rounded - ROUNDER).mul_add(-LN_2, x), TAYLOR) * Line::from_bits(rounded.to_bits() << 23)
}

/// By formula 7.1.26 of Abramowitz and Stegun, whose error in erfc is at most 1.5e-7.
#[inline(always)]
fn gelu<S: Simd>(x: Line<S>) -> Line<S> {
    const SERIES: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let t = Line::splat(x.simd, 1.0) / x.abs().mul_add(0.327_591_1 * FRAC_1_SQRT_2, 1.0);
    let tail = polynomial(t, SERIES.map(|c| c / 2.0)) * t * exp(x * x * -0.5);
    x * x.simd_lt(0.0).select(tail, -tail + 1.0)
}
