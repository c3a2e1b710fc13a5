//! The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

use std::f64::consts::{PI, TAU};

use tf2hlo_tensor::DType;

use crate::builder::Value;

/// The Bernoulli numbers B2, B4, ..., B24.
#[rustfmt::skip]
const BERNOULLI: [f64; 12] = [
    1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0,
    43867.0 / 798.0, -174611.0 / 330.0, 854513.0 / 138.0, -236364091.0 / 2730.0,
];

/// From here on, seven terms of Stirling's series are exact in f64.
const ASYMPTOTIC: i32 = 10;

/// `lgamma(2 + z) / z` for `|z| <= 1/2`, from its Chebyshev series.
#[rustfmt::skip]
const NEAR_TWO: [f64; 18] = [
    0.42278433509846713, 0.32246703342411326, -0.0673523010531956, 0.020580808427780335,
    -7.385551028937974e-3, 2.890510331036772e-3, -1.1927539009204018e-3, 5.096695153484373e-4,
    -2.2315497868931946e-4, 9.945767440096764e-5, -4.492371708374659e-5, 2.0505584372896933e-5,
    -9.456338120610123e-6, 4.3847319318293745e-6, -1.9741884532905586e-6, 9.199898075671394e-7,
    -5.812501250599261e-7, 2.7880013392491846e-7,
];

/// The sum of `B(n) / (divisor(n) x^(n - 2))` over n = 2, 4, ..., 14.
fn stirling(x: Value, divisor: fn(f64) -> f64) -> Value {
    let coefficients = BERNOULLI.iter().zip(1..=7).map(|(number, k)| number / divisor(f64::from(2 * k)));
    (1.0 / (x * x)).polynomial(&Vec::from_iter(coefficients))
}

/// `pi x`, reduced exactly to within a quarter turn of zero.
fn reduced_angle(x: Value) -> Value {
    PI * (x - x.round_even())
}

/// Reflects by `gamma(x) gamma(-x) = -pi / (x sin(pi x))`.
pub fn lgamma(x: Value) -> Value {
    let reflects = x.lt(-0.5);
    let direct = lgamma_from_minus_half(reflects.select(-x, x));
    let reflected = PI.ln() - (x * reduced_angle(x).sin()).abs().log() - direct;
    x.is_inf().select(f64::INFINITY, reflects.select(reflected, direct))
}

/// Small arguments step to `2 + z` by `gamma(x + 1) = x gamma(x)`, which keeps the roots exact.
fn lgamma_from_minus_half(x: Value) -> Value {
    let whole = x.round_even();
    let z = x - whole;
    let steps = (2..ASYMPTOTIC).fold(whole.eq(0).select(1.0 / z.abs(), 1), |product, k| {
        whole.gt(k).select(product * (z + k), product)
    });
    let small = z * z.polynomial(&NEAR_TWO) + steps.log() - whole.lt(2).select(z.log1p(), 0);
    let large = (x - 0.5) * (x.log() - 1) + (TAU.ln() - 1.0) / 2.0 + stirling(x, |n| n * (n - 1.0)) / x;
    x.lt(ASYMPTOTIC).select(small, large)
}

/// Steps up by `psi(x + 1) = psi(x) + 1 / x`, and reflects by `psi(1 - x) - psi(x) = pi cot(pi x)`.
pub fn digamma(x: Value) -> Value {
    let reflects = x.le(0);
    let start = reflects.select(1.0 - x, x);
    let far = start + ASYMPTOTIC;
    let at_far = far.log() - 0.5 / far - stirling(far, |n| n) / (far * far);
    let direct = (0..ASYMPTOTIC).rfold(at_far, |sum, k| sum - 1.0 / (start + k));
    reflects.select(x.eq(x.floor()).select(f64::NAN, direct - PI / reduced_angle(x).tan()), direct)
}

/// `(-1)^(n + 1) n! zeta(n + 1, x)`, for whole `n`.
pub fn polygamma<'c>(n: Value<'c>, x: Value<'c>) -> Value<'c> {
    let value = alternating(n + 1) * lgamma(n + 1).exp() * zeta(n + 1, x);
    (n.lt(0) | n.ne(n.floor())).select(f64::NAN, n.eq(0).select(digamma(x), value))
}

fn is_even(n: Value) -> Value {
    (n * 0.5).floor().eq(n * 0.5)
}

/// `(-1)^n`.
fn alternating(n: Value) -> Value {
    is_even(n).select(n.constant_like(1), -1)
}

/// The sum of `(q + k)^-s` over k = 0, 1, ...
pub fn zeta<'c>(s: Value<'c>, q: Value<'c>) -> Value<'c> {
    // TensorFlow's f32 kernel takes ten terms whatever `q` is, and its f64 kernel as many as needed.
    let sum = if q.dtype() == DType::F32 {
        euler_maclaurin(s, q)
    } else {
        // The terms with a negative base are the difference of two sums with positive ones.
        let fraction = q - q.floor();
        let negative = alternating(s) * (euler_maclaurin(s, 1.0 - fraction) - euler_maclaurin(s, 1.0 - q));
        let negative = s.eq(s.floor()).select(negative, f64::NAN);
        euler_maclaurin(s, q.lt(0).select(fraction, q)) + q.lt(0).select(negative, 0)
    };
    let at_pole = is_even(s).select(s.constant_like(f64::INFINITY), f64::NAN);
    let value = (q.le(0) & q.eq(q.floor())).select(at_pole, sum);
    s.eq(1).select(f64::INFINITY, s.lt(1).select(f64::NAN, value))
}

/// Ten terms of [`zeta`], and the Euler-Maclaurin formula for the rest.
fn euler_maclaurin<'c>(s: Value<'c>, q: Value<'c>) -> Value<'c> {
    let base = q + (ASYMPTOTIC - 1);
    let last = base.pow(-s);
    let head = (0..ASYMPTOTIC - 1).rfold(last, |sum, k| sum + (q + k).pow(-s));
    // Term n is B(n) / n! * s (s + 1) ... (s + n - 2) / base^(s + n - 1).
    let (mut factor, mut tail) = (last * s / (2.0 * base), last * (base / (s - 1) - 0.5));
    for (number, n) in BERNOULLI.into_iter().zip((2..).step_by(2)) {
        tail = tail + number * factor;
        factor = factor * ((s + (n - 1)) * (s + n) / (base * base * ((n + 1) * (n + 2))));
    }
    last.eq(0).select(head, head + tail)
}
