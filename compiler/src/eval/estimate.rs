//! Going on past what is not known, to estimate how far a loop can count.
//!
//! An unknown term of a conjunction is taken as true, and an unknown choice of numbers takes its greatest
//! outcome. That bounds a length that only grows, in a loop that a known counter limits.

use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Blocked, Evaluated, Evaluator, Frame};
use crate::ir::Value;
use crate::ir::hlo::{Elementwise, Hlo};

impl<'c> Evaluator<'_, 'c> {
    /// A value for `value`, if an unknown operand is all that keeps it from having one.
    pub(super) fn guess(&self, value: Value<'c>, frame: &Frame<'_, 'c>) -> Evaluated<'c, Option<Tensor>> {
        let Some(op) = value.producer().filter(|_| value.tensor_type().is_some_and(|ty| ty.dims.is_empty()))
        else {
            return Ok(None);
        };
        let operands = op.operands();
        let choices = match op.view() {
            Hlo::Elementwise { kind: Elementwise::And, .. } if value.ty().dtype() == Some(DType::Bool) => {
                return Ok(match (self.attempt(operands[0], frame)?, self.attempt(operands[1], frame)?) {
                    (Some(known), None) | (None, Some(known)) => Some(known),
                    _ => None,
                });
            }
            Hlo::Elementwise { kind: Elementwise::Select, .. } => operands[1..].to_vec(),
            Hlo::Case { branches, .. } => {
                branches.into_iter().map(|branch| branch.yielded()[value.index()]).collect()
            }
            _ => return Ok(None),
        };
        let selector = self.attempt(operands[0], frame)?;
        if value.ty().dtype() == Some(DType::Bool) {
            return self.guess_flag(selector, &choices, frame);
        }
        if selector.is_some() {
            return Ok(None);
        }
        let outcomes =
            choices.into_iter().map(|choice| self.demand(choice, frame)).collect::<Evaluated<Vec<_>>>()?;
        Ok(outcomes.into_iter().max_by_key(|outcome| outcome.scalars().next().map(|scalar| scalar.to_i128())))
    }

    /// A choice between false and another flag is a conjunction, as Python's `and` becomes. Any other choice
    /// of flags stays unknown, since one such as `break` stops the loop by being true.
    fn guess_flag(
        &self,
        selector: Option<Tensor>,
        choices: &[Value<'c>],
        frame: &Frame<'_, 'c>,
    ) -> Evaluated<'c, Option<Tensor>> {
        let is_false = |x: Value| {
            x.producer().is_some_and(|op| matches!(op.view(), Hlo::Constant(flag) if flag.bytes() == [0]))
        };
        let (term, position) = match *choices {
            [term, no] if is_false(no) => (term, 0),
            [no, term] if is_false(no) => (term, 1),
            _ => return Ok(None),
        };
        // A select takes its first choice on true, and a case on zero.
        let chosen =
            selector.map(|x| usize::from(x.scalars().any(Scalar::is_nonzero) != (x.dtype() == DType::Bool)));
        if chosen.is_some_and(|chosen| chosen != position) {
            return Ok(None);
        }
        Ok(Some(
            self.attempt(term, frame)?
                .map_or_else(|| Tensor::from_scalars(TensorType::new(DType::Bool, []), [true]), Ok)?,
        ))
    }

    /// The value, or none if it is unknown. An argument of a running loop is only not carried yet.
    fn attempt(&self, value: Value<'c>, frame: &Frame<'_, 'c>) -> Evaluated<'c, Option<Tensor>> {
        if self.unknown.borrow().contains(&value) {
            return Ok(None);
        }
        let mut running = std::iter::successors(frame.inside, |(_, outer)| outer.inside);
        match self.demand(value, frame) {
            Ok(tensor) => Ok(Some(tensor)),
            Err(Blocked::Argument(argument))
                if running.any(|(block, _)| block == argument.block())
                    && !self.unknown.borrow().contains(&argument) =>
            {
                Err(Blocked::Argument(argument))
            }
            Err(_) => {
                self.unknown.borrow_mut().insert(value);
                Ok(None)
            }
        }
    }
}
