//! Arithmetic on shapes: the elements of a small integer tensor as sizes.
//!
//! A flag is 0 or 1, and a comparison is written with minimum and maximum, so it needs no guard.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::fraction::{Fraction, numerators};
use super::{Size, Value};
use crate::error::{Result, ensure};
use crate::eval;
use crate::ir::hlo::{Elementwise, Hlo};

/// A longer tensor is not a shape, or a table of paddings.
const MAX_ELEMENTS: i64 = 64;
/// The most ops that are looked at for one value. Each rule's results are simplified as they are made,
/// so this bounds the ops of one rule.
const MAX_OPS: usize = 400;

type Elements<'c> = Vec<Fraction<'c>>;

impl<'c> Value<'c> {
    /// The elements of a small tensor of integers or flags, if constants and sizes decide them.
    pub fn known_sizes(self) -> Option<Vec<Size<'c>>> {
        (!self.dtype().is_float()).then(|| self.whole_numbers()).flatten()
    }

    /// Like [`Self::known_sizes`], but floats that are whole numbers count too.
    pub fn whole_numbers(self) -> Option<Vec<Size<'c>>> {
        self.elements(&mut { MAX_OPS })?.into_iter().map(Fraction::whole).collect()
    }

    /// Like [`Self::known_sizes`], but only if a symbol is among what decides them.
    pub fn open_elements(self) -> Option<Vec<Size<'c>>> {
        (self.builder.is_open() && !self.is_fixed()).then(|| self.known_sizes()).flatten()
    }

    /// Like [`Self::require`], for integers that may be open sizes.
    pub fn require_sizes(self, what: &str) -> Result<Vec<Size<'c>>> {
        self.builder.take_fault()?;
        if self.builder.is_open() && self.dtype().is_integer() {
            if let Some(sizes) = self.known_sizes() {
                return Ok(sizes);
            }
            // One element may come from an input while the others stay open.
            if let Hlo::Concatenate { parts, axis: 0 } = self.view() {
                return parts.into_iter().map(|part| part.require_sizes(what)).flatten_ok().collect();
            }
        }
        let tensor = self.require(what)?;
        ensure!(tensor.dtype().is_integer(), "{what} is {}, expected integers", tensor.ty());
        Ok(tensor.scalars().map(|scalar| (scalar.to_i128().min(i64::MAX.into()) as i64).into()).collect())
    }

    /// Like [`Self::require_sizes`], for the length of a list.
    pub fn require_length(self, what: &str) -> Result<Size<'c>> {
        Ok(self.builder.without_data(|| self.require_sizes(what))?.into_iter().sum())
    }

    /// The same value as one op, if it is arithmetic on sizes. Where no symbol is left, it is a constant.
    pub fn simplify_sizes(self) -> Result<Self> {
        let is_simple = !self.builder.is_open() || self.producer().is_some_and(|op| op.operands().is_empty());
        match (!is_simple).then(|| self.open_elements()).flatten() {
            Some(sizes) => self.builder.sizes_tensor(self.dtype(), &self.ty.dims, &sizes),
            None => Ok(self),
        }
    }

    /// Like [`Self::known`], but what sizes decide is known too, behind a guard on its value.
    pub fn decided(self) -> Option<Tensor> {
        self.known().or_else(|| {
            let sizes = self.open_elements()?;
            Tensor::from_scalars(self.ty.clone(), sizes.into_iter().map(Size::decide)).ok()
        })
    }

    fn elements(self, budget: &mut usize) -> Option<Elements<'c>> {
        numerators(self.dtype())?;
        let count =
            self.sizes().into_iter().try_fold(1_i64, |count, size| count.checked_mul(size.constant()?))?;
        *budget = budget.checked_sub(1).filter(|_| count <= MAX_ELEMENTS)?;
        if let Some(tensor) = self.known() {
            return tensor.scalars().map(|x| Fraction::of(x, self.dtype())).collect();
        }
        let op = self.producer()?;
        if let Some(details) = self.builder.details(op) {
            return op.operands().is_empty().then(|| details.into_iter().map_into().collect());
        }
        let elements = match self.view() {
            Hlo::Elementwise { kind, operands } => {
                let operands: Vec<_> = operands.iter().map(|x| x.elements(budget)).collect::<Option<_>>()?;
                apply_each(kind, self.dtype(), &operands, count)?
            }
            Hlo::Broadcasting { kind, operands, axes } if axes.is_empty() => {
                let spread = |x: &Self| Some(pick(&x.elements(budget)?, &broadcast_positions(*x, self)));
                let operands: Vec<_> = operands.iter().map(spread).collect::<Option<_>>()?;
                apply_each(kind, self.dtype(), &operands, count)?
            }
            Hlo::Reduce { inputs, initial, combine, .. } if count == 1 && inputs.len() == 1 => {
                let (kind, start) = (combine.sole_op()?, initial[0].elements(budget)?[0]);
                let all = inputs[0].elements(budget)?;
                // The order in which floats are summed is not known.
                let step = |sum, x| {
                    Fraction::apply(kind, self.dtype(), &[sum, x]).filter(|_| !self.dtype().is_float())
                };
                vec![all.into_iter().try_fold(start, step)?]
            }
            Hlo::Reshape(x) => x.elements(budget)?,
            Hlo::Barrier(all) => all[self.raw.index()].elements(budget)?,
            Hlo::Concatenate { parts, .. } => self.moved(&parts, budget)?,
            Hlo::Pad { operand, fill, .. } => self.moved(&[operand, fill], budget)?,
            Hlo::DynamicUpdateSlice { operand, update, .. } => self.moved(&[operand, update], budget)?,
            Hlo::Transpose { operand, .. }
            | Hlo::Broadcast { operand, .. }
            | Hlo::Slice { operand, .. }
            | Hlo::Reverse { operand, .. }
            | Hlo::DynamicSlice { operand, .. }
            | Hlo::Gather { operand, .. } => self.moved(&[operand], budget)?,
            _ => return None,
        };
        elements.iter().all(|x| x.fits(self.dtype())).then_some(elements)
    }

    /// The result of an op that only moves the elements of its first operands, found by running it on
    /// their positions. Any other operands must be known.
    fn moved(self, sources: &[Self], budget: &mut usize) -> Option<Elements<'c>> {
        let (op, mut all, mut operands) = (self.producer()?, Vec::new(), Vec::new());
        for source in sources {
            let (start, ty) = (all.len() as i64, TensorType::new(DType::I64, &*source.ty.dims));
            all.extend(source.elements(budget)?);
            operands.push(Tensor::from_scalars(ty, start..all.len() as i64).ok()?);
        }
        for &index in &op.operands()[sources.len()..] {
            operands.push(self.builder.typed(index).known()?);
        }
        let positions = eval::run_op(op, &operands, &TensorType::new(DType::I64, &*self.ty.dims))?;
        Some(pick(&all, &positions.values::<i64>().ok()?))
    }
}

fn pick<'c>(all: &[Fraction<'c>], positions: &[i64]) -> Elements<'c> {
    positions.iter().map(|&at| all[at as usize]).collect()
}

/// For each element of `result`, the position of the element of `x` that is broadcast to it.
fn broadcast_positions(x: Value, result: Value) -> Vec<i64> {
    let position = |mut at: i64| {
        let (mut position, mut stride) = (0, 1);
        for (own, size) in x.ty.dims.iter().rev().zip(result.ty.dims.iter().rev()) {
            (position, stride, at) = (position + at % size % own * stride, stride * own, at / size);
        }
        position
    };
    (0..result.ty.dims.iter().product()).map(position).collect()
}

/// An operand of one element stands for all.
fn apply_each<'c>(
    kind: Elementwise,
    dtype: DType,
    operands: &[Elements<'c>],
    count: i64,
) -> Option<Elements<'c>> {
    let at = |index: usize| operands.iter().map(|all| all[index % all.len()]).collect_vec();
    (0..count as usize).map(|index| Fraction::apply(kind, dtype, &at(index))).collect()
}

/// An elementwise op on whole numbers.
pub(super) fn apply<'c>(kind: Elementwise, dtype: DType, operands: &[Size<'c>]) -> Option<Size<'c>> {
    use Elementwise::*;
    let greater = |a: Size<'c>, b: Size<'c>| match b.surely_at_least(a) {
        Some(not_greater) => i64::from(!not_greater).into(),
        None => (a - b).clamp(0, 1),
    };
    let differ = |a, b| greater(a, b) + greater(b, a);
    // Rounding toward zero is rounding down only for these signs.
    let divides = |a: Size, b: Size| a.sample >= 0 && b.sample > 0 && a >= 0 && b > 0;
    let is_flag = dtype == DType::Bool;
    Some(match (kind, operands) {
        (Neg, &[a]) => -a,
        (Abs, &[a]) => a.max(-a),
        (Sign, &[a]) => a.clamp(-1, 1),
        (Not, &[a]) if is_flag => 1 - a,
        (Add, &[a, b]) => a + b,
        (Sub, &[a, b]) => a - b,
        (Div, &[a, b]) if divides(a, b) => a / b,
        (Rem, &[a, b]) if divides(a, b) => a % b,
        (Min, &[a, b]) => a.min(b),
        (Max, &[a, b]) => a.max(b),
        (And, &[a, b]) if is_flag => a.min(b),
        (Or, &[a, b]) if is_flag => a.max(b),
        (Xor, &[a, b]) if is_flag => differ(a, b),
        (Equal, &[a, b]) => 1 - differ(a, b),
        (NotEqual, &[a, b]) => differ(a, b),
        (Greater, &[a, b]) | (Less, &[b, a]) => greater(a, b),
        (LessEqual, &[a, b]) | (GreaterEqual, &[b, a]) => 1 - greater(a, b),
        (Select, &[flag, yes, no]) => match flag.constant() {
            Some(flag) => *[no, yes].get(flag as usize)?,
            None => no + flag * (yes - no),
        },
        _ => return None,
    })
}
