//! Rounding each step as TensorFlow's kernels do, where the last bit decides something.
//!
//! XLA fuses a product with a sum, regroups constants and divides by a constant through its
//! reciprocal, and later passes here fold scales and fuse activations. Each changes only the last bit,
//! but that makes `int(x / 255 * 255)` one less than `x`. So the arithmetic that reaches such an op is
//! written with [`Value::rounded`] and [`Value::opaque_operand`], which no such rewrite matches.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::matching::{distinct_elements, floats, offsets_cancel, uniform, unshaped};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{self, *};
use crate::ir::hlo::{Hlo, Opcode};
use crate::ir::{self, Cursor, Operation};

pub fn keep<'c>(b: &'c Builder<'c>) -> Result<()> {
    let ops = b.entry().walk();
    let results = ops.iter().filter(|op| op.elementwise().is_some()).filter_map(|&op| b.result(op));
    let mut pending = results.flat_map(decided_by).map(Value::raw).collect_vec();
    let mut exact = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if value.ty().dtype().is_some_and(|dtype| dtype.is_float()) && exact.insert(value) {
            pending.extend(sources(value));
        }
    }
    if exact.is_empty() {
        return Ok(());
    }
    for op in ops {
        let Some(value) = b.result(op).filter(|value| exact.contains(&value.raw())) else { continue };
        if value.made_by(Div).is_some_and(|[_, divisor]| !replaces_nan(divisor)) {
            hide_operand(b, op, 1)?;
        }
        let goes_on = |user: Operation<'c>| match b.result(user) {
            Some(next) => exact.contains(&next.raw()) && !is_step(next) && !replaces_nan(next),
            None => true,
        };
        let uses = value.raw().uses();
        if may_round(op) && uses.iter().any(|&(user, _)| goes_on(user)) {
            b.set_cursor(Cursor::after(op));
            b.set_location(op.location());
            let rounded = value.rounded().raw();
            uses.into_iter().for_each(|(user, index)| user.set_operand(index, rounded));
        }
    }
    Ok(())
}

/// Hides the constants that XLA would simplify inexactly, wherever the result goes. Through a reciprocal,
/// the mean of equal numbers is not that number. Without its `+ 0`, a -0 does not become 0.
pub fn hide_constants<'c>(b: &'c Builder<'c>) -> Result<()> {
    let is_power_of_two = |x: Value| uniform(x).is_some_and(|c| libm::frexp(c.to_f64()).0.abs() == 0.5);
    let is_zero = |x: Value, zero: f64| uniform(x).is_some_and(|c| c.to_f64().total_cmp(&zero).is_eq());
    for op in b.entry().walk().into_iter().filter(|op| matches!(op.elementwise(), Some(Div | Add | Sub))) {
        let Hlo::Elementwise { kind, operands } = b.view(op) else { continue };
        match (kind, operands[0], operands[1]) {
            (_, x, _) if !x.dtype().is_float() => {}
            (Div, _, y) if y.is_fixed() && !is_power_of_two(y) => hide_operand(b, op, 1)?,
            (_, x, y) if x.is_fixed() == y.is_fixed() => {}
            (Add, x, _) if is_zero(x, 0.0) => hide_operand(b, op, 0)?,
            (Add, _, y) if is_zero(y, 0.0) => hide_operand(b, op, 1)?,
            (Sub, _, y) if is_zero(y, -0.0) => hide_operand(b, op, 1)?,
            _ => {}
        }
    }
    Ok(())
}

fn hide_operand<'c>(b: &'c Builder<'c>, op: Operation<'c>, index: usize) -> Result<()> {
    let operands = op.operand_array::<2>()?;
    b.build_before(op);
    op.set_operand(index, b.value(operands[1 - index])?.opaque_operand(b.value(operands[index])?).raw());
    Ok(())
}

/// The values whose rounding can change this result by much more than its own last bit.
fn decided_by(result: Value) -> Vec<Value> {
    match result.view() {
        Hlo::Elementwise { kind, operands } if is_step(result) => match operands[..] {
            [x, y] if kind.is_comparison() && (!x.dtype().is_float() || is_harmless(result, x, y)) => {
                Vec::new()
            }
            _ => operands,
        },
        Hlo::Elementwise { kind: Add | Sub, .. } if undoes_offset(result) => vec![result],
        Hlo::Elementwise { kind: Mul | Div, .. } if chains_extreme_scales(result) => vec![result],
        _ => Vec::new(),
    }
}

/// Whether the op that makes this is a step function of its operands.
fn is_step(result: Value) -> bool {
    match result.producer().and_then(Operation::elementwise) {
        Some(Floor | Ceil | RoundAway | RoundEven | Sign | Rem) => true,
        Some(Convert) => result.dtype().is_integer() || rounds_to_narrow_float(result),
        kind => kind.is_some_and(Elementwise::is_comparison),
    }
}

/// Whether this is a cast to a narrower float that is cast back, and so acts as a quantizer.
fn rounds_to_narrow_float(narrow: Value) -> bool {
    let is_wider =
        |other: ir::Value| other.ty().dtype().is_some_and(|dtype| dtype.size() > narrow.dtype().size());
    let widens =
        |(user, _): (Operation, usize)| user.elementwise() == Some(Convert) && is_wider(user.results()[0]);
    narrow.made_by(Convert).is_some_and(|[wide]| is_wider(wide.raw()))
        && narrow.raw().uses().into_iter().any(widens)
}

/// Whether a comparison tests for NaN or infinity, or only chooses between formulas that meet at the bound.
fn is_harmless<'c>(flag: Value<'c>, x: Value<'c>, bound: Value<'c>) -> bool {
    let number = |value: Value| uniform(value).map(|number| number.to_f64());
    let same =
        |a: Value<'c>, b: Value<'c>| a.raw() == b.raw() || number(a).is_some_and(|a| Some(a) == number(b));
    // The other branch of a leaky ReLU or an ELU.
    let vanishes_with_x = |other: Value<'c>| match (other.made_by::<2>(Mul), other.made_by(Sub)) {
        (Some(factors), _) => factors.iter().any(|&factor| same(factor, x)),
        (_, Some([power, one])) => {
            power.made_by(Exp).is_some_and(|[y]| same(y, x)) && number(one) == Some(1.0)
        }
        _ => false,
    };
    let meet = |own: Value<'c>, other: Value<'c>| {
        same(own, x) && (same(other, bound) || number(bound) == Some(0.0) && vanishes_with_x(other))
    };
    let is_continuous = |(user, _): (Operation<'c>, usize)| {
        let choice = flag.builder().result(user).and_then(|choice| choice.made_by(Select));
        choice.is_some_and(|[_, yes, no]| meet(yes, no) || meet(no, yes))
    };
    x.raw() == bound.raw()
        || number(bound).is_some_and(|bound| !bound.is_finite())
        || flag.raw().uses().into_iter().all(is_continuous)
}

/// Whether this is like `(x + c) - c`, which is a common way to round.
fn undoes_offset(result: Value) -> bool {
    let cancel = |[first, second]: [FixedStep; 2]| {
        let signed = |numbers: &[f64], sign: f64| numbers.iter().map(|c| c * sign).collect_vec();
        let first = signed(&first.numbers, first.signs[1] * second.signs[0]);
        let second = signed(&second.numbers, second.signs[1]);
        // XLA joins any run of scalar offsets, which may cancel only as a whole.
        [first.len(), second.len()] == [1, 1] || offsets_cancel(&first, &second)
    };
    last_two_steps(result, [Add, Sub]).is_some_and(cancel)
}

/// Whether this is like `x * 1e30 * 1e-30`, which overflows for other `x` once the constants are joined.
fn chains_extreme_scales(result: Value) -> bool {
    let is_extreme = |c: &f64| !(1e-9..=1e9).contains(&c.abs());
    last_two_steps(result, [Mul, Div])
        .is_some_and(|steps| steps.iter().any(|step| step.numbers.iter().all(is_extreme)))
}

/// An op on data and a fixed value.
struct FixedStep {
    numbers: Vec<f64>,
    /// For the data and for the fixed value, -1 if it is subtracted or divided by, and else 1.
    signs: [f64; 2],
}

/// If floats are made by two ops in a row that are each `kind` or its `inverse`, with a fixed operand.
fn last_two_steps<'c>(result: Value<'c>, [kind, inverse]: [Elementwise; 2]) -> Option<[FixedStep; 2]> {
    let split = |value: Value<'c>| {
        let ([x, y], sign) =
            value.made_by(kind).map(|both| (both, 1.0)).or_else(|| Some((value.made_by(inverse)?, -1.0)))?;
        match (x.is_fixed(), y.is_fixed()) {
            (false, true) => Some((x, y, [1.0, sign])),
            (true, false) => Some((y, x, [sign, 1.0])),
            _ => None,
        }
    };
    let step = |(_, fixed, signs)| Some(FixedStep { numbers: floats(&distinct_elements(fixed)?), signs });
    let second = Some(result).filter(|result| result.dtype().is_float()).and_then(split)?;
    Some([step(split(unshaped(second.0))?)?, step(second)?])
}

/// The values that `value` is computed or copied from. A sum of many terms has none, since its last
/// bit depends on their order anyway.
fn sources(value: ir::Value) -> Vec<ir::Value> {
    let (index, Some(op)) = (value.index(), value.producer().or_else(|| value.block().parent())) else {
        return Vec::new();
    };
    match op.view() {
        Hlo::While { initial, body, .. } => vec![initial[index], body.yielded()[index]],
        _ if value.producer().is_none() => Vec::new(),
        Hlo::Case { branches, .. } => branches.iter().map(|branch| branch.yielded()[index]).collect(),
        Hlo::Reduce { combine, .. } | Hlo::ReduceWindow { combine, .. } if combine.sole_op() == Some(Add) => {
            Vec::new()
        }
        Hlo::Dot { .. } | Hlo::Convolution { .. } | Hlo::Fft { .. } => Vec::new(),
        Hlo::Cholesky(_) | Hlo::TriangularSolve { .. } | Hlo::Kernel { .. } => Vec::new(),
        _ => op.operands(),
    }
}

fn may_round(op: Operation) -> bool {
    match op.elementwise() {
        Some(Abs | Neg | Max | Min | Select | Convert | Real | Imag) => false,
        Some(Floor | Ceil | RoundAway | RoundEven | Sign | Rem) => false,
        Some(_) => true,
        None => op.is(Opcode::Dot) || op.is(Opcode::Convolution),
    }
}

/// Whether this is a choice on `x != x`, as the values that this pass makes are.
fn replaces_nan(value: Value) -> bool {
    let test = value.made_by(Select).and_then(|[flag, _, _]| flag.made_by(NotEqual));
    test.is_some_and(|[x, y]| x.raw() == y.raw())
}
