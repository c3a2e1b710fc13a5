//! Bessel's J, Y and K, and the Dawson, exponential, Fresnel and Spence integrals.
//!
//! All are computed in f64: near zero by a power series, and further out by an asymptotic series or by
//! the trapezoid rule on an integral against `e^(-u²)`, where that rule converges very fast.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use crate::rules::prelude::*;

const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;
/// The distance between the trapezoid rule's points, and how many it has from zero on.
const SPACING: f64 = 0.25;
const POINTS: usize = 27;

/// The coefficients that start with 1, where that of power `n` is the one before it times `ratio(n)`.
fn coefficients(count: u32, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let later = (1..count).scan(1.0, |last, n| {
        *last *= ratio(n.into());
        Some(*last)
    });
    [1.0].into_iter().chain(later).collect()
}

/// `∫ e^(-u²) f(s, u²) du / √π` over all `u`, for each element of `s`.
fn gaussian_mean<'c>(s: Value<'c>, f: impl Fn(Value<'c>, Value<'c>) -> Value<'c>) -> Result<Value<'c>> {
    let squares = (0..POINTS).map(|point| (point as f64 * SPACING).powi(2)).collect_vec();
    let weight =
        |&square: &f64| if square == 0.0 { 1.0 } else { 2.0 } * SPACING * (-square).exp() / PI.sqrt();
    let vector = |numbers: &[f64]| s.builder().vector(s.dtype(), numbers);
    let terms =
        f(s.expand_dims(s.rank())?, vector(&squares)?) * vector(&squares.iter().map(weight).collect_vec())?;
    terms.sum(&[s.rank()])
}

/// `K(z) e^z √(2z / π)` of order 0 or 1, given `1 / 2z`.
fn hankel_integral(order: u8, s: Value) -> Result<Value> {
    gaussian_mean(s, |s, square| {
        let root = (s * square + 1.0).sqrt();
        if order == 0 { 1.0 / root } else { root * (2.0 * square) }
    })
}

/// With `sign` -1, `J(x)` and `π Y(x) / 2`. With 1, `I(x)`, and `K(x)` with the sign of `(-1)^(order + 1)`.
fn bessel_series(order: u8, sign: f64, x: Value) -> [Value; 2] {
    let shift = f64::from(order);
    let plain = coefficients(22, |n| sign / (n * (n + shift)));
    let harmonic = |n: usize| (1..=n).map(|k| 1.0 / k as f64).sum::<f64>();
    let weighted =
        plain.iter().enumerate().map(|(n, c)| c * (harmonic(n) + harmonic(n + usize::from(order))) / 2.0);
    let half = x * 0.5;
    let [first, rest] = [&plain, &weighted.collect_vec()].map(|all| (half * half).polynomial(all));
    let second = (half.log() + EULER_GAMMA) * first - rest;
    if order == 0 { [first, second] } else { [first * half, second * half + sign / x] }
}

/// `J(x)` and `Y(x)`, for `x >= 0`.
fn oscillating(order: u8, x: Value) -> Result<[Value; 2]> {
    let [j, y] = bessel_series(order, -1.0, x);
    // J + iY = √(2 / πx) e^(i (x - π/4 - order π/2)) times the integral.
    let integral = hankel_integral(order, x.constant_like(0).complex(0.5 / x))?;
    let (sum, difference) = (x.sin() + x.cos(), x.sin() - x.cos());
    let wave = if order == 0 { sum.complex(difference) } else { difference.complex(-sum) };
    let (far, scale, is_near) = (wave * integral, (x * PI).rsqrt(), x.lt(5));
    Ok([is_near.select(j, far.real() * scale), is_near.select(y * FRAC_2_PI, far.imag() * scale)])
}

fn bessel_j(order: u8, x: Value) -> Result<Value> {
    let [j, _] = oscillating(order, x.abs())?;
    Ok(if order == 0 { j } else { x.lt(0).select(-j, j) })
}

fn bessel_y(order: u8, x: Value) -> Result<Value> {
    Ok(x.le(0).select(f64::NEG_INFINITY, oscillating(order, x)?[1]))
}

/// `K(x)`, or if `scaled` that times `e^x`.
fn bessel_k(order: u8, scaled: bool, x: Value) -> Result<Value> {
    let [_, series] = bessel_series(order, 1.0, x);
    let (near, far) = (
        if order == 0 { -series } else { series },
        hankel_integral(order, 0.5 / x)? * (FRAC_PI_2 / x).sqrt(),
    );
    let (near, far) = if scaled { (near * x.exp(), far) } else { (near, far * (-x).exp()) };
    Ok(x.le(0).select(f64::INFINITY, x.le(2).select(near, far)))
}

/// `e^(-x²) ∫ e^(t²) dt` from 0 to `x`.
fn dawson(x: Value) -> Value {
    let square = x * x;
    let near = x
        * (-square).exp()
        * square.polynomial(&coefficients(110, |n| (2.0 * n - 1.0) / (n * (2.0 * n + 1.0))));
    let far = (1.0 / square).polynomial(&coefficients(36, |n| n - 0.5)) * 0.5 / x;
    square.lt(36).select(near, far)
}

/// Ei, which TensorFlow leaves undefined below zero.
fn exponential_integral(x: Value) -> Value {
    let near = x.log() + EULER_GAMMA + x * x.polynomial(&coefficients(110, |n| n / ((n + 1.0) * (n + 1.0))));
    x.lt(38).select(near, x.exp() / x * (1.0 / x).polynomial(&coefficients(38, |n| n)))
}

/// `∫ cos(π t² / 2) dt` from 0 to `x`, and the same for the sine.
fn fresnel<'c>(x: Value<'c>) -> Result<[Value<'c>; 2]> {
    /// From here on, TensorFlow gives the limit.
    const LIMIT: f64 = 36974.0;
    let (size, angle) = (x.abs(), x * x * FRAC_PI_2);
    // The series of `∫ e^(i a t²) dt` from 0 to 1, by even and odd powers of `a`.
    let terms = coefficients(44, |n| (2.0 * n - 1.0) / (n * (2.0 * n + 1.0)));
    let series =
        |first: usize| (-angle * angle).polynomial(&terms[first..].iter().step_by(2).copied().collect_vec());
    let near = [series(0) * size, series(1) * angle * size];
    let damped = |s: Value<'c>, square: Value<'c>| 1.0 / (s * s * (square * square) + 1.0);
    let f = gaussian_mean(1.0 / angle, damped)? / (size * PI);
    let g = gaussian_mean(1.0 / angle, |s, square| s * square * damped(s, square))? / (size * PI);
    let far = [0.5 + f * angle.sin() - g * angle.cos(), 0.5 - f * angle.cos() - g * angle.sin()];
    Ok([0, 1].map(|part| {
        let value = size.gt(LIMIT).select(0.5, size.lt(2).select(near[part], far[part]));
        x.lt(0).select(-value, value)
    }))
}

/// The dilogarithm of `1 - x`. Its identities bring the argument of the series within a half of zero.
fn spence(x: Value) -> Value {
    const AT_ZERO: f64 = PI * PI / 6.0;
    let y = x.gt(1).select(1.0 / x, x);
    let (is_low, terms) = (y.lt(0.5), coefficients(50, |n| (n / (n + 1.0)).powi(2)));
    let w = is_low.select(y, 1.0 - y);
    let series = w * w.polynomial(&terms);
    let at_y = is_low.select(AT_ZERO - y.log() * (-y).log1p() - series, series);
    x.eq(0).select(AT_ZERO, x.gt(1).select(-at_y - 0.5 * y.log() * y.log(), at_y))
}

fn in_f64<'c>(op: &Op<'c>, formula: fn(Value<'c>) -> Result<Value<'c>>) -> Lowered {
    let x = op.input(0)?;
    ensure!(x.dtype().is_float(), "the input is {x}, expected floats");
    op.result(formula(x.convert(DType::F64))?.convert(x.dtype()))
}

pub const RULES: Rules = &[
    rule("BesselJ0", |op| in_f64(op, |x| bessel_j(0, x))),
    rule("BesselJ1", |op| in_f64(op, |x| bessel_j(1, x))),
    rule("BesselK0", |op| in_f64(op, |x| bessel_k(0, false, x))),
    rule("BesselK0e", |op| in_f64(op, |x| bessel_k(0, true, x))),
    rule("BesselK1", |op| in_f64(op, |x| bessel_k(1, false, x))),
    rule("BesselK1e", |op| in_f64(op, |x| bessel_k(1, true, x))),
    rule("BesselY0", |op| in_f64(op, |x| bessel_y(0, x))),
    rule("BesselY1", |op| in_f64(op, |x| bessel_y(1, x))),
    rule("Dawsn", |op| in_f64(op, |x| Ok(dawson(x)))),
    rule("Expint", |op| in_f64(op, |x| Ok(exponential_integral(x)))),
    rule("FresnelCos", |op| in_f64(op, |x| Ok(fresnel(x)?[0]))),
    rule("FresnelSin", |op| in_f64(op, |x| Ok(fresnel(x)?[1]))),
    rule("Spence", |op| in_f64(op, |x| Ok(spence(x)))),
];
