//! The error function, its complement and its inverse.

use std::f64::consts::FRAC_2_SQRT_PI;

use tf2hlo_tensor::DType;

use crate::builder::Value;

/// `erf(x) / x` in f32, as a quotient of polynomials in `x^2`.
#[rustfmt::skip]
const ERF_F32: [&[f64]; 2] = [
    &[1.128379143519084, 0.18520832239976145, 0.05095569506238086, 3.4082910107109506e-3, 2.2905065861350646e-4],
    &[1.0, 0.4974692511006754, 0.11098505178285362, 0.014070470171167667, 1.0179625278914885e-3,
      2.3547966471313185e-5, -1.1791602954361697e-7],
];
/// From here on, `erf` rounds to 1 in f32.
const ERF_F32_LIMIT: f64 = 3.832506856900711;

/// `(x + 3) exp(x^2) erfc(x)` for all `x >= 0`, as polynomials in `(x - 3) / (x + 3)`. They are its
/// Chebyshev series, cut where the terms fall below the precision of the type.
#[rustfmt::skip]
const ERFC_F32: [f64; 11] = [
    1.07400691, -0.883394234, 0.590227976, -0.310471712, 0.119532301, -0.0268017216, -1.23237104e-3,
    2.9733707e-3, -5.07850579e-4, -2.10929668e-4, 6.78296356e-5,
];
#[rustfmt::skip]
const ERFC_F64: [f64; 24] = [
    1.0740069070883398, -0.8833944531698834, 0.5902283571041079, -0.3104672619005832,
    0.11952776128699893, -0.026827234624051417, -1.2124166218294855e-3, 3.034061996058138e-3,
    -5.483097427484961e-4, -2.7677781402214095e-4, 1.0756177091043848e-4, 3.039805158572681e-5,
    -1.747157222290802e-5, -4.7490282761035755e-6, 2.767748892060422e-6, 9.988170142910974e-7,
    -4.1168528099116056e-7, -2.3385368009140523e-7, 4.9957921660772474e-8, 5.11824219701207e-8,
    -3.5681656857277103e-9, -8.693774269035828e-9, 6.954942232514036e-12, 8.110687296189993e-10,
];

pub fn erf(x: Value) -> Value {
    let square = x * x;
    if x.dtype() == DType::F32 {
        let quotient = x * square.polynomial(ERF_F32[0]) / square.polynomial(ERF_F32[1]);
        return x.abs().ge(ERF_F32_LIMIT).select(x.sign(), quotient);
    }
    // Taylor's series, where 1 - erfc would cancel: (-1)^n x^(2n + 1) / (n! (2n + 1)).
    let coefficient = |n: i32| (1..=n).fold(FRAC_2_SQRT_PI, |c, k| -c / f64::from(k)) / f64::from(2 * n + 1);
    let series = x * square.polynomial(&Vec::from_iter((0..12).map(coefficient)));
    x.abs().lt(0.5).select(series, x.sign() * (1.0 - upper_tail(x)))
}

pub fn erfc(x: Value) -> Value {
    let tail = upper_tail(x);
    x.lt(0).select(2.0 - tail, tail)
}

/// `erfc(|x|)`, with one division, one exponential and no branch.
fn upper_tail(x: Value) -> Value {
    let coefficients: &[f64] = if x.dtype() == DType::F32 { &ERFC_F32 } else { &ERFC_F64 };
    let reciprocal = 1.0 / (x.abs() + 3);
    (1.0 - 6.0 * reciprocal).polynomial(coefficients) * reciprocal * (-(x * x)).exp()
}
