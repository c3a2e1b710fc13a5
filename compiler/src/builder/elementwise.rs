//! Elementwise ops, with StableHLO's meaning and NumPy's broadcasting.
//!
//! A Rust number stands for a constant like the other operand: `1.0 - x * 2.0`.

use std::ops;

use itertools::Itertools;
use tf2hlo_tensor::axes::broadcast_dims;
use tf2hlo_tensor::{DType, Scalar, TensorType};

use super::{Value, enum_attr};
use crate::error::{Result, ensure, invalid};
use crate::ir::Attr;

/// A value, or a number that takes its type and shape from a value beside it.
#[derive(Clone, Copy)]
pub enum Operand<'c> {
    Value(Value<'c>),
    Number(Scalar),
}

impl<'c> From<Value<'c>> for Operand<'c> {
    fn from(value: Value<'c>) -> Self {
        Self::Value(value)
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
        }
    }
}

/// The element types that an op is defined for.
type Domain = fn(DType) -> bool;
const ANY: Domain = |_| true;
const NUMBER: Domain = |dtype| dtype != DType::Bool;
const REAL: Domain = |dtype| dtype.is_integer() || dtype.is_float();
const ORDERED: Domain = |dtype| !dtype.is_complex();
const SIGNED: Domain = |dtype| dtype.is_signed() || INEXACT(dtype);
const INEXACT: Domain = |dtype| dtype.is_float() || dtype.is_complex();
const FLOAT: Domain = DType::is_float;
const INTEGER: Domain = DType::is_integer;
const BITS: Domain = |dtype| dtype.is_integer() || dtype == DType::Bool;

macro_rules! unary {
    ($($method:ident $name:literal $domain:ident,)*) => {$(
        pub fn $method(self) -> Self {
            self.unary(concat!("stablehlo.", $name), $domain, self.dtype())
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $name:literal $domain:ident,)*) => {$(
        pub fn $method(self, other: impl Into<Operand<'c>>) -> Self {
            self.binary($name, other.into().like(self), $domain, self.dtype(), &[])
        }
    )*};
}

macro_rules! compare {
    ($($method:ident $direction:literal $domain:ident,)*) => {$(
        pub fn $method(self, other: impl Into<Operand<'c>>) -> Self {
            let attrs = [("comparison_direction", enum_attr("comparison_direction", $direction))];
            self.binary("compare", other.into().like(self), $domain, DType::Bool, &attrs)
        }
    )*};
}

impl<'c> Value<'c> {
    unary! {
        exp "exponential" INEXACT,
        expm1 "exponential_minus_one" INEXACT,
        log "log" INEXACT,
        log1p "log_plus_one" INEXACT,
        sqrt "sqrt" INEXACT,
        rsqrt "rsqrt" INEXACT,
        sin "sine" INEXACT,
        cos "cosine" INEXACT,
        tan "tan" INEXACT,
        tanh "tanh" INEXACT,
        logistic "logistic" INEXACT,
        floor "floor" FLOAT,
        ceil "ceil" FLOAT,
        round_even "round_nearest_even" FLOAT,
        round_away "round_nearest_afz" FLOAT,
        sign "sign" SIGNED,
        popcnt "popcnt" INTEGER,
    }

    binary! {
        pow "power" NUMBER,
        min "minimum" ORDERED,
        max "maximum" ORDERED,
        atan2 "atan2" FLOAT,
        shift_left "shift_left" INTEGER,
        shift_right_arithmetic "shift_right_arithmetic" INTEGER,
        shift_right_logical "shift_right_logical" INTEGER,
    }

    compare! {
        eq "EQ" ANY,
        ne "NE" ANY,
        lt "LT" ORDERED,
        le "LE" ORDERED,
        gt "GT" ORDERED,
        ge "GE" ORDERED,
    }

    /// The magnitude, which is real for a complex number.
    pub fn abs(self) -> Self {
        if self.dtype().is_unsigned() {
            self
        } else {
            self.unary("stablehlo.abs", SIGNED, self.dtype().real())
        }
    }

    pub fn real(self) -> Self {
        if self.dtype().is_complex() { self.unary("stablehlo.real", ANY, self.dtype().real()) } else { self }
    }

    pub fn imag(self) -> Self {
        match self.dtype().is_complex() {
            true => self.unary("stablehlo.imag", ANY, self.dtype().real()),
            false => self.constant_like(0),
        }
    }

    /// `self + i * imag`.
    pub fn complex(self, imag: impl Into<Operand<'c>>) -> Self {
        let dtype = if self.dtype() == DType::F64 { DType::C128 } else { DType::C64 };
        self.binary(
            "complex",
            imag.into().like(self),
            |part| matches!(part, DType::F32 | DType::F64),
            dtype,
            &[],
        )
    }

    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    pub fn is_finite(self) -> Self {
        self.unary("stablehlo.is_finite", FLOAT, DType::Bool)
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

    /// A special function of floats, such as `chlo.erf`, which the CHLO pass expands.
    pub fn special(self, name: &str) -> Self {
        self.unary(name, INEXACT, self.dtype())
    }

    /// Like [`Self::special`], for a function of two operands, such as `chlo.zeta`.
    pub fn special_with(self, name: &str, other: Self) -> Self {
        let name = name.trim_start_matches("chlo.");
        let result = self.binary_type(name, other, FLOAT, self.dtype());
        let prefix = if self.dims() == other.dims() { "" } else { "broadcast_" };
        self.builder.unchecked(&format!("chlo.{prefix}{name}"), &[self, other], &[], result)
    }

    /// `yes` where this is true and `no` elsewhere. One of the two may be a number.
    pub fn select(self, yes: impl Into<Operand<'c>>, no: impl Into<Operand<'c>>) -> Self {
        let (yes, no) = match (yes.into(), no.into()) {
            (Operand::Value(yes), no) => (yes, no.like(yes)),
            (yes, Operand::Value(no)) => (yes.like(no), no),
            (yes, no) => (yes.like(self.convert(DType::I32)), no.like(self.convert(DType::I32))),
        };
        let select = || {
            ensure!(self.dtype() == DType::Bool, "the condition is {self}, expected bool");
            ensure!(yes.dtype() == no.dtype(), "the choices {yes} and {no} differ in type");
            if yes.dims() == no.dims() && (self.dims() == yes.dims() || self.rank() == 0) {
                return Ok(self.builder.unchecked("stablehlo.select", &[self, yes, no], &[], yes.ty.clone()));
            }
            let dims = broadcast_dims(self.dims(), &broadcast_dims(yes.dims(), no.dims())?)?;
            self.builder.op1("chlo.broadcast_select", &[self, yes, no], &[], yes.with_dims(dims))
        };
        self.builder.or_fault(select(), || yes)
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
            _ => self.unary("stablehlo.convert", ANY, dtype),
        }
    }

    /// f16 and bf16 as f32, in which TensorFlow's kernels compute them; other types as they are.
    pub fn widen(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.convert(DType::F32) } else { self }
    }

    /// Reinterprets the bits of integers or floats. A narrower type adds a last axis, and a wider
    /// one takes it away.
    pub fn bitcast(self, dtype: DType) -> Result<Self> {
        ensure!(REAL(self.dtype()) && REAL(dtype), "cannot reinterpret {self} as {dtype}");
        let (from, to, mut dims) = (self.dtype().size() as i64, dtype.size() as i64, self.dims().to_vec());
        if from > to {
            dims.push(from / to);
        } else if from < to {
            ensure!(dims.pop() == Some(to / from), "the last axis of {self} does not make one {dtype}");
        }
        Ok(self.builder.unchecked("stablehlo.bitcast_convert", &[self], &[], TensorType::new(dtype, dims)))
    }

    fn check_domain(self, name: &str, domain: Domain) -> Result<()> {
        let name = name.rsplit('.').next().unwrap_or(name);
        ensure!(domain(self.dtype()), "{name} is not defined for {}", self.dtype());
        Ok(())
    }

    fn unary(self, name: &str, domain: Domain, dtype: DType) -> Self {
        self.builder.or_fault(self.check_domain(name, domain), || ());
        self.builder.unchecked(name, &[self], &[], self.with_dtype(dtype))
    }

    fn binary_type(self, name: &str, other: Self, domain: Domain, dtype: DType) -> TensorType {
        let dims = || {
            self.check_domain(name, domain)?;
            ensure!(
                self.dtype() == other.dtype(),
                "the operands of {name} differ in type: {self} and {other}"
            );
            if self.dims() == other.dims() {
                Ok(self.dims().to_vec())
            } else {
                Ok(broadcast_dims(self.dims(), other.dims())?)
            }
        };
        TensorType::new(dtype, self.builder.or_fault(dims(), || self.dims().to_vec()))
    }

    fn binary(self, name: &str, other: Self, domain: Domain, dtype: DType, attrs: &[(&str, Attr)]) -> Self {
        let result = self.binary_type(name, other, domain, dtype);
        if self.dims() == other.dims() {
            return self.builder.unchecked(&format!("stablehlo.{name}"), &[self, other], attrs, result);
        }
        let attrs = attrs.iter().map(|(name, attr)| match attr {
            Attr::Dialect(_, case) => (*name, Attr::Dialect("chlo".into(), case.clone())),
            other => (*name, other.clone()),
        });
        self.builder.unchecked(
            &format!("chlo.broadcast_{name}"),
            &[self, other],
            &attrs.collect_vec(),
            result,
        )
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal $domain:ident,)*) => {$(
        impl<'c, T: Into<Operand<'c>>> ops::$trait<T> for Value<'c> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary($name, other.into().like(self), $domain, self.dtype(), &[])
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
    Add add "add" NUMBER,
    Sub sub "subtract" NUMBER,
    Mul mul "multiply" NUMBER,
    Div div "divide" NUMBER,
    Rem rem "remainder" REAL,
    BitAnd bitand "and" BITS,
    BitOr bitor "or" BITS,
    BitXor bitxor "xor" BITS,
}

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary("stablehlo.negate", NUMBER, self.dtype())
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary("stablehlo.not", BITS, self.dtype())
    }
}
