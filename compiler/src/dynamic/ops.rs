//! The dynamic forms of the ops that have sizes among their attributes.

use itertools::{Itertools, izip};
use tf2hlo_program::Expr;
use tf2hlo_tensor::DType;

use super::Exporter;
use crate::builder::Value;
use crate::error::{Error, Result, unsupported};
use crate::ir::hlo::{Dynamic, Hlo};
use crate::ir::{self, Operation};

fn exprs(numbers: impl IntoIterator<Item = i64>) -> Vec<Expr> {
    numbers.into_iter().map_into().collect()
}

fn all(sizes: impl Iterator<Item = Option<Expr>>) -> Result<Vec<Expr>> {
    sizes.collect::<Option<_>>().ok_or_else(|| Error::Limit("a size is too long a formula".to_owned()))
}

/// The length of `count` elements that lie `step` apart.
fn span(count: &Expr, step: i64) -> Option<Expr> {
    let last = count.minus(&1.into())?;
    let gaps = last.as_constant().map_or_else(|| last.maximum(&0.into()), |last| Some(last.max(0).into()))?;
    count.plus(&gaps.times(&(step - 1).into())?)
}

impl<'c> Exporter<'c> {
    /// What takes the place of an op's result. It is none if new types are enough.
    pub(super) fn replacement(&self, op: Operation<'c>) -> Result<Option<ir::Value<'c>>> {
        let (b, function, details) = (self.b, &self.function, self.function.details.get(&op));
        let Some(&result) = op.results().first() else { return Ok(None) };
        let is_open = |value| function.sizes.contains_key(&value);
        if details.is_none() && !is_open(result) {
            return Ok(None);
        }
        let sizes = function.sizes_of(result);
        let vector = |sizes: &[Expr]| self.vector(sizes).map(Value::raw);
        let dynamic = match (op.view(), details) {
            (Hlo::Constant(tensor), Some(elements)) => {
                let value = match &elements[..] {
                    [only] => self.values.scalar(only)?,
                    _ => self.vector(elements)?,
                };
                return Ok(Some(value.convert(tensor.dtype()).reshape(tensor.dims())?.raw()));
            }
            (Hlo::Constant(tensor), None) => {
                let operand = b.scalar(tensor.dtype(), tensor.scalars().next().unwrap_or(0.into())).raw();
                Dynamic::Broadcast { operand, shape: vector(&sizes)?, axes: Vec::new(), repeated: Vec::new() }
            }
            (Hlo::Iota { axis }, _) => Dynamic::Iota { shape: vector(&sizes)?, axis },
            (Hlo::Reshape(operand), _) => Dynamic::Reshape { operand, shape: vector(&sizes)? },
            (Hlo::Broadcast { operand, axes }, _) => {
                let grows = |(own, &axis): (Expr, &usize)| own.as_constant() == Some(1) && own != sizes[axis];
                let repeated = function.sizes_of(operand).into_iter().zip(&axes).positions(grows).collect();
                Dynamic::Broadcast { operand, shape: vector(&sizes)?, axes, repeated }
            }
            (Hlo::Slice { operand, starts, strides, .. }, _) => {
                let starts = details.cloned().unwrap_or_else(|| exprs(starts));
                let limits =
                    izip!(&starts, &sizes, &strides).map(|(at, size, &by)| at.plus(&span(size, by)?));
                let (limits, strides) = (vector(&all(limits)?)?, vector(&exprs(strides))?);
                Dynamic::Slice { operand, starts: vector(&starts)?, limits, strides }
            }
            (Hlo::DynamicSlice { operand, starts, .. }, _) => {
                let starts = self.clamped(&starts, &function.sizes_of(operand), &sizes)?;
                let (limits, strides) = (starts + self.vector(&sizes)?, vec![1.into(); sizes.len()]);
                Dynamic::Slice {
                    operand,
                    starts: starts.raw(),
                    limits: limits.raw(),
                    strides: vector(&strides)?,
                }
            }
            (Hlo::Pad { operand, fill, padding }, _) => {
                let [before, _, between] = [0, 1, 2].map(|at| exprs(padding.iter().map(|it| it[at])));
                let before = details.unwrap_or(&before);
                let after = izip!(function.sizes_of(operand), &sizes, before, &padding).map(
                    |(own, size, before, amounts)| size.minus(before)?.minus(&span(&own, amounts[2] + 1)?),
                );
                let after = all(after)?;
                if before.iter().chain(&after).all(|amount| amount.as_constant().is_some()) {
                    return Ok(None);
                }
                let (before, after, between) = (vector(before)?, vector(&after)?, vector(&between)?);
                Dynamic::Pad { operand, fill, before, after, between }
            }
            (Hlo::Gather { operand, indices, how }, Some(slice_sizes)) => {
                Dynamic::Gather { operand, indices, slice_sizes: vector(slice_sizes)?, how }
            }
            (_, None) => return Ok(None),
            (_, Some(_)) => return Err(unsupported!("`{}` has no dynamic form", op.name())),
        };
        Ok(Some(dynamic.create(b.cursor(), b.location(), self.dynamic_type(result)?).results()[0]))
    }

    /// The starts of a block as a vector, moved so that the block fits, as `dynamic_slice` does it.
    fn clamped(&self, starts: &[ir::Value<'c>], room: &[Expr], block: &[Expr]) -> Result<Value<'c>> {
        let starts: Vec<_> = starts.iter().map(|&start| self.b.value(start)).try_collect()?;
        let starts = self.b.stack(&starts, 0)?;
        let starts = if starts.dtype() == DType::U64 { starts.min(i64::MAX) } else { starts };
        let last = self.vector(&all(room.iter().zip(block).map(|(room, size)| room.minus(size)))?)?;
        Ok(starts.convert(DType::I64).min(last).max(0))
    }
}
