//! Modified Bessel functions of the first kind, scaled by `exp(-|x|)`.
//!
//! Each is one Chebyshev series in `(x - 8) / (x + 8)`, which covers all `x >= 0`.

use tf2hlo_tensor::DType;

use crate::builder::Value;

/// The series of `i0e(x) sqrt(x + 8)`.
#[rustfmt::skip]
const I0E: [f64; 38] = [
    0.9501481452168764, -0.8659789539786619, 0.49486568049726637, -0.27612728856948454, 0.14192055518192762,
    -0.06478438425690407, 0.02522564280779246, -0.00783484345864378, 0.00163774882458612,
    -5.325030241043e-5, -0.00011347270594548, 4.001812449915e-5, -3.7411337349e-7, -3.98904720131e-6,
    9.1415292029e-7, 2.8346077531e-7, -1.5684903304e-7, -1.422832913e-8, 2.232656268e-8, -4.096204e-11,
    -3.1799653e-9, 1.4788371e-10, 4.8087806e-10, -2.471695e-11, -7.804428e-11, 1.33551e-12, 1.334161e-11,
    7.1894e-13, -2.31288e-12, -3.7349e-13, 3.8451e-13, 1.2321e-13, -5.556e-14, -3.344e-14, 5.08e-15,
    7.78e-15, 5.6e-16, -1.51e-15,
];

/// The series of `i1e(x) (x + 8)^(3/2) / x`.
#[rustfmt::skip]
const I1E: [f64; 38] = [
    2.999266522908967, -4.159562494925607, 2.351869616328978, -1.1357632604160202, 0.46627208862566194,
    -0.15722433995794327, 0.0398438159960508, -0.005468521796651, -0.00082408429912716, 0.0006650659500224,
    -0.00011884337352977, -2.927381469485e-5, 1.79586649231e-5, -5.7119738873e-7, -1.84820668271e-6,
    3.3973419628e-7, 1.797606533e-7, -6.105709334e-8, -1.870749334e-8, 9.42339162e-9, 2.2894939e-9,
    -1.42022573e-9, -3.4789812e-10, 2.1414219e-10, 6.389281e-11, -3.166452e-11, -1.308139e-11, 4.30424e-12,
    2.76538e-12, -4.4355e-13, -5.7028e-13, -2.43e-15, 1.0892e-13, 1.994e-14, -1.78e-14, -7.68e-15, 1.98e-15,
    2.06e-15,
];

/// Later terms are below the precision of f32.
const F32_TERMS: usize = 18;

/// The series, by Clenshaw's recurrence, over `sqrt(|x| + 8)`.
fn scaled<'c>(x: Value<'c>, series: &[f64]) -> Value<'c> {
    let terms = if x.dtype() == DType::F32 { F32_TERMS } else { series.len() };
    let (shifted, zero) = (x.abs() + 8, x.constant_like(0));
    let twice = 2.0 - 32.0 / shifted;
    let (last, before) =
        series[1..terms].iter().rfold((zero, zero), |(last, before), &c| (twice * last - before + c, last));
    (0.5 * twice * last - before + series[0]) / shifted.sqrt()
}

pub fn i1e(x: Value) -> Value {
    x.is_inf().select(0, x / (x.abs() + 8) * scaled(x, &I1E))
}

impl Value<'_> {
    /// `exp(-|x|) I0(x)` in f32 or f64. CHLO has no op for it.
    pub fn bessel_i0e(self) -> Self {
        scaled(self, &I0E)
    }
}
