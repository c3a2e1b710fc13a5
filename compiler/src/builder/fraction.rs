//! Sizes that pass through floats, as in `int(float(height) * 1.5)` and `ceil(length / 3)`.
//!
//! Only what TensorFlow computes without rounding is followed, and one last division by a constant.
//! Its rounding is too small to reach a whole number, so the floor and the ceiling are those of the fraction.

use tf2hlo_tensor::{DType, Scalar};

use super::Size;
use super::elements::apply;
use crate::ir::hlo::Elementwise;

const MAX_DENOMINATOR: i64 = 1 << 16;

/// An element of a tensor. That of an integer or a flag has the denominator 1.
#[derive(Clone, Copy)]
pub(super) struct Fraction<'c> {
    numerator: Size<'c>,
    denominator: i64,
}

impl<'c> From<Size<'c>> for Fraction<'c> {
    fn from(numerator: Size<'c>) -> Self {
        Self { numerator, denominator: 1 }
    }
}

/// The least and the greatest numerator that a type is sure to hold.
pub(super) fn numerators(dtype: DType) -> Option<[i64; 2]> {
    let (least, most) = match dtype {
        DType::Bool => (0, 1),
        DType::F32 => (1 - (1 << 23), (1 << 23) - 1),
        DType::F64 => (1 - (1 << 52), (1 << 52) - 1),
        _ => dtype.integer_range()?,
    };
    Some([least, most].map(|end: i128| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
}

impl<'c> Fraction<'c> {
    pub fn of(number: Scalar, dtype: DType) -> Option<Self> {
        if !dtype.is_float() {
            return Some(Size::from(i64::try_from(number.to_i128()).ok()?).into());
        }
        let mut scaled =
            (0..=MAX_DENOMINATOR.ilog2()).map(|bits| (number.to_f64() * f64::from(1 << bits), 1 << bits));
        let (numerator, denominator) = scaled.find(|(scaled, _)| scaled.fract() == 0.0)?;
        Some(Self { numerator: (numerator as i64).into(), denominator }).filter(|it| it.fits(dtype))
    }

    pub fn whole(self) -> Option<Size<'c>> {
        (self.denominator == 1).then_some(self.numerator)
    }

    /// Past the ends of its type, the tensor's own arithmetic would wrap around or round.
    pub fn fits(self, dtype: DType) -> bool {
        let (Self { numerator: x, denominator }, Some([least, most])) = (self, numerators(dtype)) else {
            return false;
        };
        let is_sane = (least..=most).contains(&x.sample) && x.sample.unsigned_abs() < i64::MAX as u64;
        is_sane && denominator <= MAX_DENOMINATOR && x >= least && x <= most
    }

    /// An elementwise op whose result has this type.
    pub fn apply(kind: Elementwise, dtype: DType, operands: &[Self]) -> Option<Self> {
        use Elementwise::*;
        let is_exact = operands.iter().all(|x| x.denominator.count_ones() == 1);
        let common = operands.iter().map(|x| x.denominator).max()?;
        let scaled = |x: &Self| {
            if x.denominator == common { x.numerator } else { x.numerator * (common / x.denominator) }
        };
        let over = |numerator, denominator| Self { numerator, denominator };
        Some(match (kind, operands) {
            (Convert, &[x]) if dtype.is_float() => x,
            (Convert, &[x]) if common > 1 && x.numerator < 0 => x.numerator.div_ceil(common).into(),
            (Convert | Floor, &[x]) => (x.numerator / common).into(),
            (Ceil, &[x]) => x.numerator.div_ceil(common).into(),
            (RoundEven | RoundAway, &[x]) if common == 1 => x,
            _ if !is_exact => return None,
            (Mul, &[a, b]) => over(a.numerator * b.numerator, a.denominator * b.denominator),
            (Div, &[a, b]) if dtype.is_float() => {
                let divisor =
                    b.numerator.constant().filter(|divisor| (1..=MAX_DENOMINATOR).contains(divisor))?;
                over(a.numerator * b.denominator, a.denominator * divisor)
            }
            (Select, [flag, yes, no]) => {
                over(apply(kind, dtype, &[flag.numerator, scaled(yes), scaled(no)])?, common)
            }
            _ => {
                let result = apply(kind, dtype, &Vec::from_iter(operands.iter().map(scaled)))?;
                over(result, if kind.is_comparison() || kind == Sign { 1 } else { common })
            }
        })
    }
}
