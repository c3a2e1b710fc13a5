//! Elementwise ops, with StableHLO's meaning and NumPy's broadcasting.
//!
//! A Rust number stands for a constant like the other operand: `1.0 - x * 2.0`.

use std::ops;

use tf2hlo_tensor::{DType, Scalar};

use super::{Builder, Size, SizedType, Value, broadcast_sizes, same_sizes};
use crate::error::{Result, ensure, invalid};
use crate::ir::hlo::Elementwise::{self, *};
use crate::ir::hlo::Hlo;

/// A value, or a number or size that takes its type and shape from a value beside it.
#[derive(Clone, Copy)]
pub enum Operand<'c> {
    Value(Value<'c>),
    Number(Scalar),
    Size(Size<'c>),
}

impl<'c> From<Value<'c>> for Operand<'c> {
    fn from(value: Value<'c>) -> Self {
        Self::Value(value)
    }
}

impl<'c> From<Size<'c>> for Operand<'c> {
    fn from(size: Size<'c>) -> Self {
        size.constant().map_or(Self::Size(size), Self::from)
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    fn from(number: T) -> Self {
        Self::Number(number.into())
    }
}

impl<'c> Operand<'c> {
    pub fn like(self, peer: Value<'c>) -> Value<'c> {
        match self {
            Self::Value(value) => value,
            Self::Number(number) => peer.constant_like(number),
            Self::Size(size) => {
                let scalar = peer.builder.size_scalar(peer.dtype(), size);
                peer.builder.or_fault(scalar.broadcast_to(peer.sizes()), || scalar)
            }
        }
    }
}

/// Whether an op is defined for operands of this type.
fn is_defined(kind: Elementwise, dtype: DType) -> bool {
    let inexact = dtype.is_float() || dtype.is_complex();
    match kind {
        Convert | Select | Equal | NotEqual => true,
        Add | Sub | Mul | Div | Pow | Neg => dtype != DType::Bool,
        Rem => dtype.is_integer() || dtype.is_float(),
        Min | Max | Less | LessEqual | Greater | GreaterEqual => !dtype.is_complex(),
        Abs | Sign => dtype.is_signed() || inexact,
        And | Or | Xor | Not => dtype.is_integer() || dtype == DType::Bool,
        Popcnt | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => dtype.is_integer(),
        Floor | Ceil | RoundEven | RoundAway | Atan2 | IsFinite | NextAfter | Polygamma | Zeta => {
            dtype.is_float()
        }
        Complex => matches!(dtype, DType::F32 | DType::F64),
        _ => inexact,
    }
}

impl<'c> Builder<'c> {
    /// Any elementwise op, on as many operands as it takes. Only a conversion reads `converted`.
    pub fn elementwise(&'c self, kind: Elementwise, operands: &[Value<'c>], converted: DType) -> Value<'c> {
        let (name, (condition, data)) = (kind.short_name(), operands.split_at(usize::from(kind == Select)));
        let x = data[0];
        let sizes = || {
            for flag in condition {
                ensure!(flag.dtype() == DType::Bool, "the condition is {flag}, expected bool");
            }
            ensure!(is_defined(kind, x.dtype()), "{name} is not defined for {}", x.dtype());
            for y in &data[1..] {
                ensure!(x.dtype() == y.dtype(), "the operands of {name} differ in type: {x} and {y}");
            }
            let mut others = data[1..].iter().chain(condition.iter().filter(|flag| flag.rank() > 0));
            others.try_fold(None, |wider: Option<Vec<Size>>, y| match wider {
                None if y.ty.dims == x.ty.dims && (!self.is_open() || same_sizes(&y.sizes(), &x.sizes())) => {
                    Ok(None)
                }
                _ => Ok(Some(broadcast_sizes(&wider.unwrap_or_else(|| x.sizes()), &y.sizes())?)),
            })
        };
        let dtype = match kind {
            Convert => converted,
            Abs | Real | Imag => x.dtype().real(),
            Complex if x.dtype() == DType::F64 => DType::C128,
            Complex => DType::C64,
            IsFinite | IsInf | IsNegInf | IsPosInf => DType::Bool,
            _ if kind.is_comparison() => DType::Bool,
            _ => x.dtype(),
        };
        let mut operands = operands.to_vec();
        let Some(sizes) = self.or_fault(sizes(), || None) else {
            return x.alike(Hlo::Elementwise { kind, operands }, dtype);
        };
        let result = [SizedType { dtype, sizes }];
        if !operands.iter().any(|operand| operand.has_open_size()) {
            return self.open_unchecked(Hlo::Broadcasting { kind, operands, axes: Vec::new() }, &result)[0];
        }
        // Which open sizes are repeated is decided now, by guards.
        for operand in &mut operands {
            *operand = self.or_fault(operand.broadcast_to(&result[0].sizes), || *operand);
        }
        self.open_unchecked(Hlo::Elementwise { kind, operands }, &result)[0]
    }
}

macro_rules! unary {
    ($($method:ident $kind:ident,)*) => {$(
        pub fn $method(self) -> Self {
            self.unary($kind)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $kind:ident,)*) => {$(
        pub fn $method(self, other: impl Into<Operand<'c>>) -> Self {
            self.binary($kind, other)
        }
    )*};
}

impl<'c> Value<'c> {
    unary! {
        exp Exp, expm1 Expm1, log Log, log1p Log1p, sqrt Sqrt, rsqrt Rsqrt, logistic Logistic,
        sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
        sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh,
        erf Erf, erfc Erfc, erf_inv ErfInv, lgamma Lgamma, digamma Digamma, bessel_i1e BesselI1e,
        floor Floor, ceil Ceil, round_even RoundEven, round_away RoundAway,
        sign Sign, popcnt Popcnt, is_finite IsFinite,
    }

    binary! {
        pow Pow, min Min, max Max, atan2 Atan2, next_after NextAfter, polygamma Polygamma, zeta Zeta,
        shift_left ShiftLeft, shift_right_arithmetic ShiftRightArithmetic, shift_right_logical ShiftRightLogical,
        eq Equal, ne NotEqual, lt Less, le LessEqual, gt Greater, ge GreaterEqual,
    }

    /// The magnitude, which is real for a complex number.
    pub fn abs(self) -> Self {
        if self.dtype().is_unsigned() { self } else { self.unary(Abs) }
    }

    pub fn real(self) -> Self {
        if self.dtype().is_complex() { self.unary(Real) } else { self }
    }

    pub fn imag(self) -> Self {
        match self.dtype().is_complex() {
            true => self.unary(Imag),
            false => self.constant_like(0),
        }
    }

    /// `self + i * imag`.
    pub fn complex(self, imag: impl Into<Operand<'c>>) -> Self {
        self.binary(Complex, imag)
    }

    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_inf(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Horner's rule. The coefficients start with the constant term.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&leading, lower) = coefficients.split_last().unwrap_or((&0.0, &[]));
        lower.iter().rfold(self.constant_like(leading), |sum, &coefficient| sum * self + coefficient)
    }

    pub fn clamp(self, least: impl Into<Operand<'c>>, most: impl Into<Operand<'c>>) -> Self {
        self.max(least).min(most)
    }

    /// The same float, which XLA does not merge into the arithmetic that uses it. Unlike a barrier, the
    /// `select` lets a formula stay one fused loop.
    pub fn rounded(self) -> Self {
        self.is_nan().select(f64::NAN, self)
    }

    /// `other`, but NaN where this float is. Arithmetic on the two gives the same, and XLA cannot tell
    /// that `other` is a constant.
    pub fn opaque_operand(self, other: impl Into<Operand<'c>>) -> Self {
        self.is_nan().select(self, other)
    }

    /// `yes` where this is true and `no` elsewhere. One of the two may be a number.
    pub fn select(self, yes: impl Into<Operand<'c>>, no: impl Into<Operand<'c>>) -> Self {
        let (yes, no) = match (yes.into(), no.into()) {
            (Operand::Value(yes), no) => (yes, no.like(yes)),
            (yes, Operand::Value(no)) => (yes.like(no), no),
            (yes, no) => (yes.like(self.convert(DType::I32)), no.like(self.convert(DType::I32))),
        };
        self.builder.elementwise(Select, &[self, yes, no], yes.dtype())
    }

    /// Converts each element. A complex number that becomes real loses its imaginary part.
    pub fn convert(self, dtype: DType) -> Self {
        match self.dtype() {
            from if from == dtype => self,
            _ if dtype == DType::String => {
                self.builder.or_fault(Err(invalid!("{self} cannot become a string")), || self)
            }
            _ if dtype == DType::Bool => self.ne(0),
            from if from.is_complex() && !dtype.is_complex() => self.real().convert(dtype),
            from if !from.is_complex() && dtype.is_complex() => self.convert(dtype.real()).complex(0),
            _ => self.builder.elementwise(Convert, &[self], dtype),
        }
    }

    /// f16 and bf16 as f32, in which TensorFlow's kernels compute them; other types as they are.
    pub fn widen(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.convert(DType::F32) } else { self }
    }

    /// Reinterprets the bits of integers or floats. A narrower type adds a last axis, and a wider
    /// one takes it away.
    pub fn bitcast(self, dtype: DType) -> Result<Self> {
        let is_real = |dtype: DType| dtype.is_integer() || dtype.is_float();
        ensure!(is_real(self.dtype()) && is_real(dtype), "cannot reinterpret {self} as {dtype}");
        let (from, to, mut sizes) = (self.dtype().size() as i64, dtype.size() as i64, self.sizes());
        if from > to {
            sizes.push((from / to).into());
        } else if from < to {
            ensure!(
                sizes.pop().map(Size::pin) == Some(to / from),
                "the last axis of {self} does not make one {dtype}"
            );
        }
        Ok(self.builder.open_unchecked(Hlo::Bitcast(self), &[SizedType { dtype, sizes }])[0])
    }

    fn unary(self, kind: Elementwise) -> Self {
        self.builder.elementwise(kind, &[self], self.dtype())
    }

    fn binary(self, kind: Elementwise, other: impl Into<Operand<'c>>) -> Self {
        self.builder.elementwise(kind, &[self, other.into().like(self)], self.dtype())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $kind:ident,)*) => {$(
        impl<'c, T: Into<Operand<'c>>> ops::$trait<T> for Value<'c> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary($kind, other)
            }
        }

        impl<'c> ops::$trait<Value<'c>> for f64 {
            type Output = Value<'c>;
            fn $method(self, other: Value<'c>) -> Value<'c> {
                ops::$trait::$method(other.constant_like(self), other)
            }
        }
    )*};
}

// Integer `/` and `%` round toward zero.
operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor,
}

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Not)
    }
}
