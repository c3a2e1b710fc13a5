//! Elementwise ops on complex numbers.

use num_complex::Complex64;

pub type Function = fn(Complex64, Complex64) -> Complex64;

pub fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add" => |a, b| a + b,
        "subtract" => |a, b| a - b,
        "multiply" => |a, b| a * b,
        "negate" => |a, _| -a,
        "abs" => |a, _| a.norm().into(),
        _ => return None,
    })
}

/// These may differ from a device's on branch cuts and at infinities, so they are never folded.
pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "divide" => |a, b| if b == Complex64::ZERO { a / 0.0 } else { a.fdiv(b) },
        "power" => |a, b| if b == Complex64::ZERO { Complex64::ONE } else { a.powc(b) },
        "sign" => |a, _| if a == Complex64::ZERO { a } else { a / a.norm() },
        "exponential" => |a, _| a.exp(),
        "exponential_minus_one" => |a, _| {
            let real = a.re.exp_m1() * a.im.cos() - 2.0 * (a.im / 2.0).sin().powi(2);
            Complex64::new(real, a.exp().im)
        },
        "log" => |a, _| a.ln(),
        "log_plus_one" => |a, _| match (a + 1.0).ln() {
            far if a.norm() > 0.5 => far,
            near => Complex64::new((2.0 * a.re + a.norm_sqr()).ln_1p() / 2.0, near.im),
        },
        "sqrt" => |a, _| a.sqrt(),
        "rsqrt" => |a, _| a.sqrt().finv(),
        "sine" => |a, _| a.sin(),
        "cosine" => |a, _| a.cos(),
        "tan" => |a, _| -Complex64::I * tanh(Complex64::I * a),
        "tanh" => |a, _| tanh(a),
        "logistic" => |a, _| ((-a).exp() + 1.0).finv(),
        _ => return None,
    })
}

/// Beyond 40 it is ±1 to the last bit, and its formula would overflow.
fn tanh(a: Complex64) -> Complex64 {
    Complex64::new(a.re.clamp(-40.0, 40.0), a.im).tanh()
}
