//! Hyperbolic functions, and the inverses of those and of the circular ones.
//!
//! The complex inverses follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987): the
//! sign of a zero chooses the side of a cut.

use std::f64::consts::LN_2;

use crate::builder::Value;

/// From here on, `x^2 + 1` rounds to `x^2` in every type.
const LARGE: f64 = 1e9;

/// `exp(|x|) / 2`, which is finite a little further than `exp(|x|)` is.
fn half_exp(x: Value) -> Value {
    let root = (x.abs() * 0.5).exp();
    (0.5 * root) * root
}

pub fn sinh(x: Value) -> Value {
    let (small, half) = (x.expm1(), half_exp(x));
    x.abs().lt(1).select(0.5 * (small + small / (small + 1)), x.sign() * (half - 0.25 / half))
}

pub fn cosh(x: Value) -> Value {
    let half = half_exp(x);
    half + 0.25 / half
}

/// `sqrt(1 - x^2)`, without cancelling near 1.
fn other_leg(x: Value) -> Value {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub fn asin(x: Value) -> Value {
    x.atan2(other_leg(x))
}

pub fn acos(x: Value) -> Value {
    other_leg(x).atan2(x)
}

pub fn asinh(x: Value) -> Value {
    let (size, square) = (x.abs(), x * x);
    let moderate = (size + square / (1.0 + (1.0 + square).sqrt())).log1p();
    x.sign() * size.gt(LARGE).select(size.log() + LN_2, moderate)
}

pub fn acosh(x: Value) -> Value {
    let above_one = x - 1;
    let moderate = (above_one + above_one.sqrt() * (x + 1).sqrt()).log1p();
    x.gt(LARGE).select(x.log() + LN_2, moderate)
}

pub fn atanh(x: Value) -> Value {
    0.5 * (x.log1p() - (-x).log1p())
}

pub fn complex_sinh(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    (sinh(x) * y.cos()).complex(y.eq(0).select(y, cosh(x) * y.sin()))
}

pub fn complex_cosh(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    (cosh(x) * y.cos()).complex(y.eq(0).select(y, sinh(x) * y.sin()))
}

/// The two parts of `sqrt(x + iy)`. Unlike XLA's root, it tells `y = -0` from `y = 0`.
fn sqrt<'c>(x: Value<'c>, y: Value<'c>) -> [Value<'c>; 2] {
    let larger = (0.5 * x.abs() + 0.5 * x.complex(y).abs()).sqrt();
    let smaller = y.eq(0).select(0, 0.5 * y.abs() / larger);
    let (real, imag) = (x.lt(0).select(smaller, larger), x.lt(0).select(larger, smaller));
    [real, (y.lt(0) | (1.0 / y).lt(0)).select(-imag, imag)]
}

pub fn complex_asin(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    let ([a, b], [c, d]) = (sqrt(1.0 - x, -y), sqrt(1.0 + x, y));
    x.atan2(a * c - b * d).complex(asinh(a * d - b * c))
}

pub fn complex_acos(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    let ([a, b], [c, d]) = (sqrt(1.0 - x, -y), sqrt(1.0 + x, y));
    (2.0 * a.atan2(c)).complex(asinh(b * c - a * d))
}

pub fn complex_acosh(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    let ([a, b], [c, d]) = (sqrt(x - 1, y), sqrt(x + 1, y));
    asinh(a * c + b * d).complex(2.0 * b.atan2(c))
}

pub fn complex_atanh(z: Value) -> Value {
    let (x, y) = (z.real(), z.imag());
    let gap = 1.0 - x.abs();
    let real = x.sign() * (4.0 * x.abs() / (gap * gap + y * y)).log1p() * 0.25;
    real.complex(0.5 * (2.0 * y).atan2(gap * (1.0 + x.abs()) - y * y))
}

/// `-i f(iz)`, which turns a circular function into a hyperbolic one and back.
fn rotated<'c>(z: Value<'c>, function: fn(Value<'c>) -> Value<'c>) -> Value<'c> {
    let w = function((-z.imag()).complex(z.real()));
    w.imag().complex(-w.real())
}

pub fn complex_asinh(z: Value) -> Value {
    rotated(z, complex_asin)
}

pub fn complex_atan(z: Value) -> Value {
    rotated(z, complex_atanh)
}
