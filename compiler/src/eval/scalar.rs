//! Elementwise ops, and regions made of them, on single elements.
//!
//! Floats are computed in f64 and rounded once. As on the device and in TensorFlow, arithmetic
//! takes subnormal f32 and f64 numbers as zero.

use std::cmp::Ordering;

use num_complex::Complex64;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, complex};
use crate::ir::hlo::Elementwise::{self, *};
use crate::ir::hlo::Hlo;
use crate::ir::{Block, Operation};

pub fn is_interpreted(kind: Elementwise) -> bool {
    general(kind).is_some()
        || on_floats(kind).is_some()
        || on_integers(kind).is_some()
        || kind.is_comparison()
}

/// The magnitude below which arithmetic takes a number of this type as zero.
pub fn least_normal(dtype: DType) -> f64 {
    match dtype {
        DType::F32 | DType::BF16 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    }
}

pub fn flush(x: f64, least_normal: f64) -> f64 {
    if x.abs() < least_normal { 0.0_f64.copysign(x) } else { x }
}

type General = fn([Scalar; 3]) -> Scalar;

/// The ops that treat all types alike, or that change the kind of type.
fn general(kind: Elementwise) -> Option<General> {
    Some(match kind {
        Convert => |[a, ..]| a,
        Select => |[a, b, c]| if a.is_nonzero() { b } else { c },
        Real => |[a, ..]| a.to_f64().into(),
        Imag => |[a, ..]| a.to_complex().im.into(),
        Complex => |[a, b, _]| Complex64::new(a.to_f64(), b.to_f64()).into(),
        IsFinite => |[a, ..]| a.to_f64().is_finite().into(),
        _ => return None,
    })
}

fn on_floats(kind: Elementwise) -> Option<fn(f64, f64) -> f64> {
    Some(match kind {
        Add => |a, b| a + b,
        Sub => |a, b| a - b,
        Mul => |a, b| a * b,
        Div => |a, b| a / b,
        Rem => |a, b| a % b,
        Pow => f64::powf,
        Atan2 => f64::atan2,
        Min => {
            |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::min_by(a, b, f64::total_cmp) }
        }
        Max => {
            |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::max_by(a, b, f64::total_cmp) }
        }
        Neg => |a, _| -a,
        Abs => |a, _| a.abs(),
        Sign => |a, _| if a == 0.0 { a } else { a.signum() },
        Exp => |a, _| a.exp(),
        Expm1 => |a, _| a.exp_m1(),
        Log => |a, _| a.ln(),
        Log1p => |a, _| a.ln_1p(),
        Sqrt => |a, _| a.sqrt(),
        Rsqrt => |a, _| a.sqrt().recip(),
        Sin => |a, _| a.sin(),
        Cos => |a, _| a.cos(),
        Tan => |a, _| a.tan(),
        Tanh => |a, _| a.tanh(),
        Logistic => |a, _| 1.0 / (1.0 + (-a).exp()),
        Floor => |a, _| a.floor(),
        Ceil => |a, _| a.ceil(),
        RoundEven => |a, _| a.round_ties_even(),
        RoundAway => |a, _| a.round(),
        Acos => |a, _| a.acos(),
        Asin => |a, _| a.asin(),
        Atan => |a, _| a.atan(),
        Cosh => |a, _| a.cosh(),
        Sinh => |a, _| a.sinh(),
        Acosh => |a, _| libm::acosh(a),
        Asinh => |a, _| libm::asinh(a),
        Atanh => |a, _| libm::atanh(a),
        Erf => |a, _| libm::erf(a),
        Erfc => |a, _| libm::erfc(a),
        Lgamma => |a, _| libm::lgamma(a),
        _ => return None,
    })
}

/// The third argument is the width in bits. The caller wraps the result.
fn on_integers(kind: Elementwise) -> Option<fn(i128, i128, u32) -> i128> {
    fn unsigned(a: i128, bits: u32) -> i128 {
        a & ((1 << bits) - 1)
    }
    fn amount(b: i128, bits: u32) -> u32 {
        unsigned(b, bits).min(bits.into()) as u32
    }
    Some(match kind {
        Add => |a, b, _| a + b,
        Sub => |a, b, _| a - b,
        Mul => |a, b, _| a.wrapping_mul(b),
        Div => |a, b, _| a.checked_div(b).unwrap_or(-1),
        Rem => |a, b, _| a.checked_rem(b).unwrap_or(a),
        Pow => |a, b, _| match u64::try_from(b) {
            Ok(b) => a
                .wrapping_pow((b >> 32) as u32)
                .wrapping_pow(1 << 16)
                .wrapping_pow(1 << 16)
                .wrapping_mul(a.wrapping_pow(b as u32)),
            Err(_) if a.abs() == 1 => a.pow((b & 1) as u32),
            Err(_) => 0,
        },
        Min => |a, b, _| a.min(b),
        Max => |a, b, _| a.max(b),
        Neg => |a, _, _| -a,
        Abs => |a, _, _| a.abs(),
        Sign => |a, _, _| a.signum(),
        And => |a, b, _| a & b,
        Or => |a, b, _| a | b,
        Xor => |a, b, _| a ^ b,
        Not => |a, _, bits| unsigned(!a, bits),
        Popcnt => |a, _, bits| unsigned(a, bits).count_ones().into(),
        ShiftLeft => |a, b, bits| a << amount(b, bits),
        ShiftRightLogical => |a, b, bits| unsigned(a, bits) >> amount(b, bits),
        ShiftRightArithmetic => |a, b, bits| (a << (128 - bits) >> (128 - bits)) >> amount(b, bits),
        _ => return None,
    })
}

fn bitcast(value: Scalar, from: DType, to: DType) -> Option<Scalar> {
    let bytes = Tensor::from_scalars(TensorType::new(from, []), [value]).ok()?.bytes().to_vec();
    Tensor::from_bytes(TensorType::new(to, []), bytes.into()).ok()?.scalars().next()
}

enum Kind {
    General(General),
    Float(fn(f64, f64) -> f64),
    Integer(fn(i128, i128, u32) -> i128),
    Complex(complex::Function),
    Compare(Elementwise),
    Constant(Scalar),
    Bitcast,
}

/// One elementwise op.
pub struct Function {
    kind: Kind,
    operand: DType,
    result: DType,
    /// Magnitudes below this count as zero.
    least_normal: f64,
}

impl Function {
    pub fn of(op: Operation<'_>) -> Evaluated<'_, Self> {
        let function = || {
            let result = op.results().first()?.ty().dtype()?;
            let operand = op.operands().first().map_or(Some(result), |value| value.ty().dtype())?;
            let kind = match op.view() {
                Hlo::Elementwise { kind, .. } | Hlo::Broadcasting { kind, .. } => {
                    return Self::new(kind, operand, result);
                }
                Hlo::Constant(value) => Kind::Constant(value.scalars().next()?),
                Hlo::Bitcast(_) => Kind::Bitcast,
                _ => return None,
            };
            Some(Self { kind, operand, result, least_normal: 0.0 })
        };
        function().ok_or(Blocked::Op(op.name()))
    }

    /// An op on two operands of one type, such as `Add`.
    pub fn arithmetic(op: Elementwise, dtype: DType) -> Evaluated<'static, Self> {
        Self::new(op, dtype, dtype).ok_or(Blocked::Op(op.text()))
    }

    fn new(op: Elementwise, operand: DType, result: DType) -> Option<Self> {
        let kind = match general(op) {
            Some(function) => Kind::General(function),
            None if op.is_comparison() => Kind::Compare(op),
            None if operand.is_float() => Kind::Float(on_floats(op)?),
            None if operand.is_complex() => {
                Kind::Complex(complex::arithmetic(op).or_else(|| complex::function(op))?)
            }
            None => Kind::Integer(on_integers(op)?),
        };
        let least_normal = if matches!(op, Neg | Abs) { 0.0 } else { least_normal(operand) };
        Some(Self { kind, operand, result, least_normal })
    }

    /// The result before it is rounded or wrapped to its type. Unused arguments are ignored.
    pub fn apply(&self, arguments: [Scalar; 3]) -> Scalar {
        let [a, b, _] = arguments;
        let flush = |x| flush(x, self.least_normal);
        match &self.kind {
            Kind::Constant(value) => *value,
            Kind::Bitcast => bitcast(a, self.operand, self.result).unwrap_or(a),
            Kind::General(function) => function(arguments),
            Kind::Float(function) => flush(function(flush(a.to_f64()), flush(b.to_f64()))).into(),
            Kind::Complex(function) => function(a.to_complex(), b.to_complex()).into(),
            Kind::Integer(function) => {
                let bits = if self.operand == DType::Bool { 1 } else { self.operand.bits() };
                function(a.to_i128(), b.to_i128(), bits).into()
            }
            Kind::Compare(comparison) => {
                let order = match a {
                    Scalar::Float(a) => flush(a).partial_cmp(&flush(b.to_f64())),
                    Scalar::Complex(_) => (a == b).then_some(Ordering::Equal),
                    _ => Some(a.to_i128().cmp(&b.to_i128())),
                };
                Scalar::Bool(comparison.holds(order))
            }
        }
    }

    /// The result in its type, for two arguments.
    pub fn combine(&self, a: Scalar, b: Scalar) -> Scalar {
        self.apply([a, b, b]).cast(self.result)
    }
}

/// A region of elementwise ops on scalars, as a list of steps over numbered registers.
pub struct Region {
    steps: Vec<(Function, [usize; 3])>,
    yielded: Vec<usize>,
}

impl Region {
    pub fn of(block: Block<'_>) -> Evaluated<'_, Self> {
        let blocked = || Blocked::Op(block.parent().map_or("region", Operation::name));
        let mut registers: FxHashMap<_, _> = block.arguments().into_iter().zip(0..).collect();
        let (mut steps, mut yielded) = (Vec::new(), Vec::new());
        for op in block.operations() {
            let operands: Option<Vec<usize>> =
                op.operands().iter().map(|v| registers.get(v).copied()).collect();
            let operands = operands.ok_or_else(blocked)?;
            match op.results()[..] {
                [result] if result.tensor_type().is_some_and(|ty| ty.dims.is_empty()) => {
                    steps.push((Function::of(op)?, [0, 1, 2].map(|i| operands.get(i).copied().unwrap_or(0))));
                    registers.insert(result, registers.len());
                }
                [] => yielded = operands,
                _ => return Err(blocked()),
            }
        }
        Ok(Self { steps, yielded })
    }

    pub fn call(&self, arguments: impl IntoIterator<Item = Scalar>) -> Vec<Scalar> {
        let mut registers = Vec::from_iter(arguments);
        for (function, operands) in &self.steps {
            registers
                .push(function.apply(operands.map(|register| registers[register])).cast(function.result));
        }
        self.yielded.iter().map(|&register| registers[register]).collect()
    }
}
