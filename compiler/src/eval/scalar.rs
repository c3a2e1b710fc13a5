//! Elementwise ops, and regions made of them, on single elements.
//!
//! Floats are computed in f64 and rounded once. As on the device and in TensorFlow, arithmetic
//! takes subnormal f32 and f64 numbers as zero.

use std::cmp::Ordering;

use num_complex::Complex64;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, complex};
use crate::ir::{Attr, Block, Operation};

/// `add` for both `stablehlo.add` and `chlo.broadcast_add`.
pub fn base_name(name: &str) -> &str {
    let name = name.split_once('.').map_or(name, |(_, name)| name);
    name.strip_prefix("broadcast_").unwrap_or(name)
}

pub fn is_elementwise(name: &str) -> bool {
    let name = base_name(name);
    general(name).is_some() || on_floats(name).is_some() || on_integers(name).is_some() || name == "compare"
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
fn general(name: &str) -> Option<General> {
    Some(match name {
        "convert" => |[a, ..]| a,
        "select" => |[a, b, c]| if a.is_nonzero() { b } else { c },
        "real" => |[a, ..]| a.to_f64().into(),
        "imag" => |[a, ..]| a.to_complex().im.into(),
        "complex" => |[a, b, _]| Complex64::new(a.to_f64(), b.to_f64()).into(),
        "is_finite" => |[a, ..]| a.to_f64().is_finite().into(),
        _ => return None,
    })
}

fn on_floats(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "add" => |a, b| a + b,
        "subtract" => |a, b| a - b,
        "multiply" => |a, b| a * b,
        "divide" => |a, b| a / b,
        "remainder" => |a, b| a % b,
        "power" => f64::powf,
        "atan2" => f64::atan2,
        "minimum" => {
            |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::min_by(a, b, f64::total_cmp) }
        }
        "maximum" => {
            |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::max_by(a, b, f64::total_cmp) }
        }
        "negate" => |a, _| -a,
        "abs" => |a, _| a.abs(),
        "sign" => |a, _| if a == 0.0 { a } else { a.signum() },
        "exponential" => |a, _| a.exp(),
        "exponential_minus_one" => |a, _| a.exp_m1(),
        "log" => |a, _| a.ln(),
        "log_plus_one" => |a, _| a.ln_1p(),
        "sqrt" => |a, _| a.sqrt(),
        "rsqrt" => |a, _| a.sqrt().recip(),
        "sine" => |a, _| a.sin(),
        "cosine" => |a, _| a.cos(),
        "tan" => |a, _| a.tan(),
        "tanh" => |a, _| a.tanh(),
        "logistic" => |a, _| 1.0 / (1.0 + (-a).exp()),
        "floor" => |a, _| a.floor(),
        "ceil" => |a, _| a.ceil(),
        "round_nearest_even" => |a, _| a.round_ties_even(),
        "round_nearest_afz" => |a, _| a.round(),
        "acos" => |a, _| a.acos(),
        "asin" => |a, _| a.asin(),
        "atan" => |a, _| a.atan(),
        "cosh" => |a, _| a.cosh(),
        "sinh" => |a, _| a.sinh(),
        "acosh" => |a, _| libm::acosh(a),
        "asinh" => |a, _| libm::asinh(a),
        "atanh" => |a, _| libm::atanh(a),
        "erf" => |a, _| libm::erf(a),
        "erfc" => |a, _| libm::erfc(a),
        "lgamma" => |a, _| libm::lgamma(a),
        _ => return None,
    })
}

/// The third argument is the width in bits. The caller wraps the result.
fn on_integers(name: &str) -> Option<fn(i128, i128, u32) -> i128> {
    fn unsigned(a: i128, bits: u32) -> i128 {
        a & ((1 << bits) - 1)
    }
    fn amount(b: i128, bits: u32) -> u32 {
        unsigned(b, bits).min(bits.into()) as u32
    }
    Some(match name {
        "add" => |a, b, _| a + b,
        "subtract" => |a, b, _| a - b,
        "multiply" => |a, b, _| a.wrapping_mul(b),
        "divide" => |a, b, _| a.checked_div(b).unwrap_or(-1),
        "remainder" => |a, b, _| a.checked_rem(b).unwrap_or(a),
        "power" => |a, b, _| match u64::try_from(b) {
            Ok(b) => a
                .wrapping_pow((b >> 32) as u32)
                .wrapping_pow(1 << 16)
                .wrapping_pow(1 << 16)
                .wrapping_mul(a.wrapping_pow(b as u32)),
            Err(_) if a.abs() == 1 => a.pow((b & 1) as u32),
            Err(_) => 0,
        },
        "minimum" => |a, b, _| a.min(b),
        "maximum" => |a, b, _| a.max(b),
        "negate" => |a, _, _| -a,
        "abs" => |a, _, _| a.abs(),
        "sign" => |a, _, _| a.signum(),
        "and" => |a, b, _| a & b,
        "or" => |a, b, _| a | b,
        "xor" => |a, b, _| a ^ b,
        "not" => |a, _, bits| unsigned(!a, bits),
        "popcnt" => |a, _, bits| unsigned(a, bits).count_ones().into(),
        "shift_left" => |a, b, bits| a << amount(b, bits),
        "shift_right_logical" => |a, b, bits| unsigned(a, bits) >> amount(b, bits),
        "shift_right_arithmetic" => |a, b, bits| (a << (128 - bits) >> (128 - bits)) >> amount(b, bits),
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
    /// The result for less, equal, greater and unordered operands.
    Compare([bool; 4]),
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
            Some(Self { kind: Self::kind(op, operand)?, ..Self::new(base_name(op.name()), operand, result) })
        };
        function().ok_or(Blocked::Op(op.name()))
    }

    /// An op on two operands of one type, such as `add`.
    pub fn arithmetic(name: &'static str, dtype: DType) -> Evaluated<'static, Self> {
        Ok(Self {
            kind: Self::numeric(name, dtype).ok_or(Blocked::Op(name))?,
            ..Self::new(name, dtype, dtype)
        })
    }

    fn new(name: &str, operand: DType, result: DType) -> Self {
        let least_normal = if matches!(name, "negate" | "abs") { 0.0 } else { least_normal(operand) };
        Self { kind: Kind::Constant(false.into()), operand, result, least_normal }
    }

    fn kind(op: Operation, operand: DType) -> Option<Kind> {
        match base_name(op.name()) {
            "constant" => Some(Kind::Constant(op.attr("value")?.as_scalar()?)),
            "bitcast_convert" => Some(Kind::Bitcast),
            "compare" => {
                let Attr::Dialect(_, direction) = op.attr("comparison_direction")? else { return None };
                let holds = |cases: [&str; 3]| cases.iter().any(|case| direction.ends_with(case));
                let cases = [["LT", "LE", "NE"], ["EQ", "LE", "GE"], ["GT", "GE", "NE"], ["NE"; 3]];
                Some(Kind::Compare(cases.map(holds)))
            }
            name => general(name).map(Kind::General).or_else(|| Self::numeric(name, operand)),
        }
    }

    fn numeric(name: &str, dtype: DType) -> Option<Kind> {
        match dtype {
            _ if dtype.is_float() => on_floats(name).map(Kind::Float),
            _ if dtype.is_complex() => {
                complex::arithmetic(name).or_else(|| complex::function(name)).map(Kind::Complex)
            }
            _ => on_integers(name).map(Kind::Integer),
        }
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
            Kind::Compare([less, equal, greater, unordered]) => {
                let order = match a {
                    Scalar::Float(a) => flush(a).partial_cmp(&flush(b.to_f64())),
                    Scalar::Complex(_) => (a == b).then_some(Ordering::Equal),
                    _ => Some(a.to_i128().cmp(&b.to_i128())),
                };
                Scalar::Bool(
                    *order.map_or(unordered, |order| [less, equal, greater][(order as i8 + 1) as usize]),
                )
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
    pub fn of(owner: Operation<'_>) -> Evaluated<'_, Self> {
        Self::at(owner, 0)
    }

    pub fn at(owner: Operation<'_>, index: usize) -> Evaluated<'_, Self> {
        let block: Block = owner.regions()[index];
        let mut registers: FxHashMap<_, _> = block.arguments().into_iter().zip(0..).collect();
        let (mut steps, mut yielded) = (Vec::new(), Vec::new());
        for op in block.operations() {
            let operands: Option<Vec<usize>> =
                op.operands().iter().map(|v| registers.get(v).copied()).collect();
            let operands = operands.ok_or(Blocked::Op(owner.name()))?;
            match op.results()[..] {
                [result] if result.tensor_type().is_some_and(|ty| ty.dims.is_empty()) => {
                    steps.push((Function::of(op)?, [0, 1, 2].map(|i| operands.get(i).copied().unwrap_or(0))));
                    registers.insert(result, registers.len());
                }
                [] => yielded = operands,
                _ => return Err(Blocked::Op(owner.name())),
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
