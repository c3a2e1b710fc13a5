//! The error function, its complement and its inverse.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tf2hlo_tensor::DType;

use crate::builder::Value;

/// `erf(x) / x` in f32, as a quotient of polynomials in `x^2`. The coefficients are those XLA uses.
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

/// The coefficients of a numerator and of a denominator.
type Quotient = [[f64; 8]; 2];

// The three ranges of Wichura's algorithm AS 241 for the normal quantile.
#[rustfmt::skip]
const CENTER: Quotient = [
    [3.3871328727963665, 133.14166789178438, 1971.5909503065513, 13731.69376550946, 45921.95393154987,
     67265.7709270087, 33430.57558358813, 2509.0809287301227],
    [1.0, 42.31333070160091, 687.1870074920579, 5394.196021424751, 21213.794301586597, 39307.89580009271,
     28729.085735721943, 5226.495278852854],
];
#[rustfmt::skip]
const NEAR_TAIL: Quotient = [
    [1.4234371107496835, 4.630337846156546, 5.769497221460691, 3.6478483247632045, 1.2704582524523684,
     0.2417807251774506, 0.022723844989269184, 0.0007745450142783414],
    [1.0, 2.053191626637759, 1.6763848301838038, 0.6897673349851, 0.14810397642748008, 0.015198666563616457,
     0.0005475938084995345, 1.0507500716444169e-9],
];
#[rustfmt::skip]
const FAR_TAIL: Quotient = [
    [6.657904643501103, 5.463784911164114, 1.7848265399172913, 0.29656057182850487, 0.026532189526576124,
     0.0012426609473880784, 2.7115555687434876e-5, 2.0103343992922881e-7],
    [1.0, 0.599832206555888, 0.1369298809227358, 0.014875361290850615, 0.0007868691311456133,
     1.8463183175100548e-5, 1.421511758316446e-7, 2.0442631033899397e-15],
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

pub fn erf_inv(x: Value) -> Value {
    FRAC_1_SQRT_2 * quantile(0.5 * x, 0.5 * (1.0 - x.abs()))
}

impl Value<'_> {
    /// The quantile of the standard normal distribution, in f32 or f64. CHLO has no op for it, and
    /// `erf_inv` would lose the lower tail.
    pub fn ndtri(self) -> Self {
        quantile(self - 0.5, self.min(1.0 - self))
    }
}

/// The normal quantile of a probability that is given by its distances from 1/2 and from 0 or 1.
fn quantile<'c>(offset: Value<'c>, tail: Value<'c>) -> Value<'c> {
    let quotient = |x: Value<'c>, [above, below]: &Quotient| x.polynomial(above) / x.polynomial(below);
    let center = offset * quotient(0.180625 - offset * offset, &CENTER);
    let depth = (-tail.log()).sqrt();
    let outer = depth.le(5).select(quotient(depth - 1.6, &NEAR_TAIL), quotient(depth - 5, &FAR_TAIL));
    offset.abs().le(0.425).select(center, offset.sign() * tail.eq(0).select(f64::INFINITY, outer))
}
