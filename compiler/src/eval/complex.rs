//! Elementwise ops on complex numbers.

use num_complex::Complex64;

use crate::ir::hlo::Elementwise::{self, *};

pub type Function = fn(Complex64, Complex64) -> Complex64;

pub fn arithmetic(kind: Elementwise) -> Option<Function> {
    Some(match kind {
        Add => |a, b| a + b,
        Sub => |a, b| a - b,
        Mul => |a, b| a * b,
        Neg => |a, _| -a,
        Abs => |a, _| a.norm().into(),
        _ => return None,
    })
}

/// These may differ from a device's on branch cuts and at infinities, so they are never folded.
pub fn function(kind: Elementwise) -> Option<Function> {
    Some(match kind {
        Div => |a, b| if b == Complex64::ZERO { a / 0.0 } else { a.fdiv(b) },
        Pow => |a, b| if b == Complex64::ZERO { Complex64::ONE } else { a.powc(b) },
        Sign => |a, _| if a == Complex64::ZERO { a } else { a / a.norm() },
        Exp => |a, _| a.exp(),
        Expm1 => |a, _| {
            let real = a.re.exp_m1() * a.im.cos() - 2.0 * (a.im / 2.0).sin().powi(2);
            Complex64::new(real, a.exp().im)
        },
        Log => |a, _| a.ln(),
        Log1p => |a, _| match (a + 1.0).ln() {
            far if a.norm() > 0.5 => far,
            near => Complex64::new((2.0 * a.re + a.norm_sqr()).ln_1p() / 2.0, near.im),
        },
        Sqrt => |a, _| a.sqrt(),
        Rsqrt => |a, _| a.sqrt().finv(),
        Sin => |a, _| a.sin(),
        Cos => |a, _| a.cos(),
        Tan => |a, _| -Complex64::I * tanh(Complex64::I * a),
        Tanh => |a, _| tanh(a),
        Logistic => |a, _| ((-a).exp() + 1.0).finv(),
        _ => return None,
    })
}

/// Beyond 40 it is ±1 to the last bit, and its formula would overflow.
fn tanh(a: Complex64) -> Complex64 {
    Complex64::new(a.re.clamp(-40.0, 40.0), a.im).tanh()
}
