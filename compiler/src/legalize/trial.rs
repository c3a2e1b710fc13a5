//! Lowering only to learn what is refused.
//!
//! A refused op hides all that comes after it, and so does a wrong guess at an input's shape. So an
//! op that was not reached can also be tried alone, on operands of a few small shapes.

use itertools::{Itertools, iproduct};
use tf2hlo_program::Argument;
use tf2hlo_tensor::{DType, Tensor, TensorType, Tensors};

use super::{Item, Job, Lowering, Mode};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::ir::{Operation, Value};

/// The ranks that are tried, the most common first.
const RANKS: [usize; 6] = [0, 2, 4, 1, 3, 5];
const SIZES: [i64; 2] = [1, 8];
/// A larger operand decides no shape, so no rule needs its elements.
const MAX_OFFERED: usize = 64;

/// Lowers `main`, and tells how that ends and which of `ops` it got through.
pub fn whole(job: &Job, ops: &[Operation]) -> (Result<()>, Vec<bool>) {
    let b = Builder::new(job.module.context(), job.offered.clone());
    let lowering = Lowering::new(&b, job);
    let outcome = lowering.outputs().and_then(|outputs| lowering.finish(outputs)).map(drop);
    let items = lowering.items.borrow();
    let is_lowered = |op: &Operation| {
        let first = op.results().first().and_then(|result| items.get(result));
        first.is_some_and(|item| !matches!(item, Item::Failed))
    };
    (outcome, ops.iter().map(is_lowered).collect())
}

/// The op that gives an operand, if [`alone`] uses it as it is: a handle, or a constant that may be a setting.
pub fn kept<'c>(job: &Job, operand: Value<'c>) -> Option<Operation<'c>> {
    operand.producer().filter(|op| {
        let facts = job.ops.facts(op.name());
        facts.handle
            || facts.constant
                && operand.tensor_type().is_some_and(|ty| ty.dims.len() < 2 || ty.dtype.is_integer())
    })
}

/// The error of each attempt at an op alone. There are none if one succeeds, or if the op takes
/// something that cannot be made up, such as a list.
pub fn alone(job: &Job, op: Operation) -> Vec<Error> {
    let operands = op.operands();
    let made_up = operands.iter().filter(|&&operand| kept(job, operand).is_none()).collect_vec();
    let dtypes = made_up.iter().map(|operand| operand.ty().dtype().filter(|&dtype| dtype != DType::String));
    let Some(dtypes) = dtypes.collect::<Option<Vec<_>>>().filter(|_| op.regions().is_empty()) else {
        return Vec::new();
    };
    // The first operand has one rank, and all the others have another.
    let ranks = RANKS.map(|rank| (rank, rank)).into_iter().chain(iproduct!(RANKS, RANKS));
    let guesses = iproduct!(ranks, SIZES).map(|((first, others), size)| {
        let ty =
            |(index, &dtype)| TensorType::new(dtype, vec![size; if index == 0 { first } else { others }]);
        dtypes.iter().enumerate().map(ty).collect_vec()
    });
    let job = Job { mode: Mode { resized: true, ..job.mode }, checked: true, ..job.clone() };
    let attempts = guesses.unique().map(|types| attempt(&job, op, &types).err());
    attempts.collect::<Option<_>>().unwrap_or_default()
}

fn attempt(job: &Job, op: Operation, types: &[TensorType]) -> Result<()> {
    let mut offered = Tensors::new();
    for (index, ty) in types.iter().enumerate() {
        if let count @ ..=MAX_OFFERED = ty.count()? {
            offered
                .insert(index.to_string(), Tensor::from_scalars(ty.clone(), std::iter::repeat_n(1, count))?);
        }
    }
    let b = Builder::new(job.module.context(), offered);
    let (lowering, mut types) = (Lowering::new(&b, job), types.iter().enumerate());
    for operand in op.operands() {
        if let Some(source) = kept(job, operand) {
            lowering.op(source);
        } else if let Some((index, ty)) = types.next() {
            let argument = b.argument(Argument::Input { name: index.to_string() }, ty);
            lowering.items.borrow_mut().insert(operand, argument.into());
        }
    }
    lowering.apply_rule(op).map(drop)
}
