//! Computing only the part of a tensor that a slice keeps. A classifier reads one token of its last
//! layer, and a text generator the last token's logits.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::DType;

use super::masks::Masked;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Extent, Hlo, Opcode};
use crate::ir::{self, Operation, Type};

/// A smaller tensor is not worth the change.
const MIN_ELEMENTS: i64 = 1 << 12;

/// The part `[.., kept, ..]` of a tensor that is seen as `[any, size, inner]`. A reshape does not change it.
#[derive(Clone, PartialEq)]
struct Part {
    size: i64,
    inner: i64,
    kept: Range<i64>,
}

/// What each operand of an op must give, where none stands for all of it.
type Needs = Vec<Option<Part>>;

fn after(dims: &[i64], axis: usize) -> i64 {
    dims[axis + 1..].iter().product()
}

impl Part {
    /// What a slice of a single axis of large data reads.
    fn of_slice(slice: Value) -> Option<Self> {
        let Hlo::Slice { operand: x, starts, limits, strides } = slice.view() else { return None };
        let cut =
            (0..x.rank()).filter(|&axis| limits[axis] - starts[axis] < x.dims()[axis]).exactly_one().ok()?;
        let part = Self { size: x.dims()[cut], inner: after(x.dims(), cut), kept: starts[cut]..limits[cut] };
        let is_wanted = x.dtype() == DType::F32 && x.count() >= MIN_ELEMENTS && !x.is_fixed();
        (is_wanted && strides.iter().all(|&stride| stride == 1) && !part.kept.is_empty()).then_some(part)
    }

    /// The axis that shrinks, if it is only one.
    fn axis(&self, dims: &[i64]) -> Option<usize> {
        let holds = |&axis: &usize| {
            self.inner % after(dims, axis) == 0
                && (dims[axis] * after(dims, axis)) % (self.size * self.inner) == 0
        };
        (0..dims.len()).find(holds)
    }

    fn dims(&self, whole: &[i64]) -> Vec<i64> {
        let mut dims = whole.to_vec();
        self.axis(whole)
            .inspect(|&axis| dims[axis] = whole[axis] / self.size * (self.kept.end - self.kept.start));
        dims
    }

    fn take<'c>(&self, x: Value<'c>) -> Result<Value<'c>> {
        match x.view() {
            Hlo::Constant(element) if element.dims().is_empty() => {
                x.builder().constant(&element)?.broadcast_to(&self.dims(x.dims()))
            }
            _ => {
                let seen = x.reshape(&[x.count() / self.size / self.inner, self.size, self.inner])?;
                seen.slice_axis(1, self.kept.clone())?.reshape(&self.dims(x.dims()))
            }
        }
    }

    /// The mask of `whole`, on this part of its operand.
    fn mask<'c>(&self, whole: Value<'c>, part: Value<'c>) -> Value<'c> {
        let (mut masked, length) = (Masked::of(whole), self.kept.end - self.kept.start);
        let narrow = |it: Extent<Value<'c>>| {
            let stride = it.stride * after(whole.dims(), it.axis);
            if self.axis(whole.dims()) != Some(it.axis) || self.inner % (stride * it.capacity) == 0 {
                Some(it)
            } else if stride % (self.size * self.inner) == 0 {
                Some(Extent { stride: it.stride / self.size * length, ..it })
            } else {
                let is_cut = (stride, it.capacity) == (self.inner, self.size) && length > 1;
                is_cut.then(|| Extent {
                    capacity: length,
                    size: (it.size - self.kept.start).min(length),
                    ..it
                })
            }
        };
        masked.extents = masked.extents.iter().copied().filter_map(narrow).collect();
        masked.put_on(part)
    }

    /// None if the op that makes `result` cannot compute this part alone.
    fn needs(&self, result: Value) -> Option<Needs> {
        let axis = self.axis(result.dims())?;
        // This part of the result, as a part of the operand whose axis `own` becomes `axis`.
        let on = |x: Value, own: usize| {
            let inner = self.inner / after(result.dims(), axis) * after(x.dims(), own);
            (x.count() > 0).then(|| Self { inner, ..self.clone() })
        };
        Some(match result.view() {
            Hlo::Reshape(x) => vec![Some(self.axis(x.dims()).map(|_| self.clone())?)],
            Hlo::Broadcast { operand, axes } => match axes.iter().position(|&to| to == axis) {
                Some(own) if operand.dims()[own] > 1 => vec![Some(on(operand, own)?)],
                _ => vec![None],
            },
            Hlo::Reduce { inputs, axes, .. } => {
                vec![Some(on(inputs[0], inputs[0].other_axes(&axes)[axis])?), None]
            }
            Hlo::Dot { left, how, .. } if how.batch[0].is_empty() => {
                vec![Some(on(left, *left.other_axes(&how.contract[0]).get(axis)?)?), None]
            }
            Hlo::Mask { extents, .. } if !extents.iter().any(|it| it.is_filled && it.axis == axis) => {
                vec![Some(self.clone())]
            }
            Hlo::Elementwise { operands, .. } => {
                operands.iter().map(|x| (x.rank() > 0).then(|| self.clone())).collect()
            }
            _ => return None,
        })
    }
}

/// The ops to compute in part, each with that part and its needs. An op comes after its operands.
fn plan<'c>(b: &'c Builder<'c>) -> Vec<(Operation<'c>, Part, Needs)> {
    // The one part that all the uses of a value read, if there is one. The walk meets uses first.
    let mut wanted: FxHashMap<ir::Value, Option<Part>> = FxHashMap::default();
    let mut planned = Vec::new();
    for op in b.entry().walk().into_iter().rev() {
        let mut needs = Needs::new();
        if let Some(result) = b.result(op) {
            if op.is(Opcode::Slice) {
                needs.push(Part::of_slice(result));
            } else if let Some(Some(part)) = wanted.get(&result.raw())
                && let Some(found) = part.needs(result)
            {
                planned.push((op, part.clone(), found.clone()));
                needs = found;
            }
        }
        for (index, operand) in op.operands().into_iter().enumerate() {
            let need = needs.get(index).cloned().flatten();
            let known = wanted.entry(operand).or_insert(need.clone());
            known.take_if(|known| Some(&*known) != need.as_ref());
        }
    }
    planned.reverse();
    planned
}

pub fn to_slices<'c>(b: &'c Builder<'c>) -> Result<()> {
    // The old ops keep their types and become unused, so every value stays what the plan took it for.
    let mut narrowed: FxHashMap<ir::Value, ir::Value> = FxHashMap::default();
    for (op, part, needs) in plan(b) {
        let whole = b.value(op.results()[0])?;
        b.build_before(op);
        let narrow = |(operand, need): (ir::Value<'c>, Option<Part>)| match (need, narrowed.get(&operand)) {
            (None, _) => Ok(operand),
            (Some(_), Some(&done)) => Ok(done),
            (Some(need), None) => need.take(b.value(operand)?).map(Value::raw),
        };
        let operands: Vec<_> = op.operands().into_iter().zip(needs).map(narrow).try_collect()?;
        let ty = Type::from(&whole.with_dims(part.dims(whole.dims())));
        let new = match whole.view() {
            Hlo::Mask { .. } => part.mask(whole, b.value(operands[0])?),
            _ => b.value(op.remake(&operands, &[ty], &op.regions()).results()[0])?,
        };
        narrowed.insert(whole.raw(), new.raw());
        for (slice, _) in whole.raw().uses().into_iter().filter(|(user, _)| user.is(Opcode::Slice)) {
            // The slice kept XLA from cancelling the ops around it, such as `exp` and `log`.
            b.build_before(slice);
            slice.replace_with(&[new.barrier().raw()]);
        }
    }
    Ok(())
}
