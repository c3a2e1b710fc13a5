//! Sorting, taking the first few of the sorted, and finding the best.

use tf2hlo_kernels::Routine;
use tf2hlo_tensor::{DType, TensorType};

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Elementwise::{And, Equal, Greater, Less, Or, Select};
use crate::ir::hlo::Hlo;
use crate::ir::{self, Block, Operation};
use crate::optimize::matching::uniform;

/// XLA sorts fewer elements in the time of a call.
const MIN_ELEMENTS: i64 = 1 << 9;
/// It searches shorter rows as fast as the kernel.
const MIN_SEARCHED: i64 = 128;

/// Replaces a sort or a search of keys and their places, of which only the places are used.
pub fn select<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<()> {
    let (inputs, axis, descending) = match b.view(op) {
        Hlo::Sort { inputs, axis, before } => {
            let descending =
                b.value(before.yielded()[0]).ok().and_then(|test| direction(test, &before.arguments()[..2]));
            (inputs, axis, descending)
        }
        Hlo::Reduce { inputs, initial, axes, combine } if axes.len() == 1 => {
            let descending =
                search_direction(b, &initial, combine).filter(|_| inputs[0].dims()[axes[0]] >= MIN_SEARCHED);
            (inputs, axes[0], descending)
        }
        _ => return Ok(()),
    };
    let (&[keys, places], &[best, order], Some(descending)) = (&inputs[..], &op.results()[..], descending)
    else {
        return Ok(());
    };
    let is_wanted = matches!(keys.dtype(), DType::F32 | DType::F64 | DType::I32 | DType::I64)
        && matches!(places.view(), Hlo::Iota { axis: along } if along == axis && places.dtype() == DType::I32)
        && axis + 1 == keys.rank()
        && keys.count() >= MIN_ELEMENTS
        && !best.is_used()
        && !keys.is_fixed();
    if !is_wanted {
        return Ok(());
    }
    let (order, length) = (b.value(order)?, keys.dims()[axis]);
    let wanted = Some(order).filter(|order| order.rank() == keys.rank()).and_then(first_few).unwrap_or(order);
    let (rows, code) = (keys.count() / length, Routine::Order { descending }.encode());
    let call = Hlo::Kernel { operands: vec![keys.reshape(&[rows, length])?], code };
    let found = b.op1(call, TensorType::new(DType::I32, [rows, wanted.count() / rows]))?;
    wanted.raw().replace_with(found.reshape(wanted.dims())?.raw());
    Ok(())
}

/// If the test is that the first of two keys is greater or less, whether it is the former.
fn direction<'c>(test: Value<'c>, keys: &[ir::Value<'c>]) -> Option<bool> {
    let kind = test.producer().filter(|op| op.operands() == keys)?.elementwise()?;
    matches!(kind, Greater | Less).then_some(kind == Greater)
}

/// The same for a reduction that keeps the best key and its first place, and starts from the worst.
fn search_direction<'c>(b: &'c Builder<'c>, initial: &[Value<'c>], combine: Block<'c>) -> Option<bool> {
    let &[key, place, other_key, other_place] = &combine.arguments()[..] else { return None };
    let takes = |value: Value<'c>, kind, operands: [ir::Value<'c>; 2]| {
        value.made_by::<2>(kind).is_some_and(|given| given.map(Value::raw) == operands)
    };
    let [kept_key, kept_place] = [0, 1].map(|at| b.value(combine.yielded()[at]).ok()?.made_by::<3>(Select));
    let (kept_key, kept_place) = (kept_key?, kept_place?);
    let [beats, ties] = kept_key[0].made_by(Or)?;
    let ([equal, earlier], descending) = (ties.made_by(And)?, direction(beats, &[key, other_key])?);
    let (start, worst) =
        (uniform(initial[0])?.to_f64(), if descending { initial[0].lowest() } else { initial[0].highest() });
    let is_search = kept_key.map(Value::raw) == [kept_place[0].raw(), key, other_key]
        && kept_place.map(Value::raw)[1..] == [place, other_place]
        && takes(equal, Equal, [key, other_key])
        && takes(earlier, Less, [place, other_place])
        && uniform(initial[1])?.to_f64() == 0.0
        && (start == worst.to_f64()
            || start == f64::from(f32::MAX).copysign(worst.to_f64()) && initial[0].dtype() == DType::F32);
    is_search.then_some(descending)
}

/// The only user, if that keeps the start of every row.
fn first_few(order: Value) -> Option<Value> {
    let [(user, _)] = order.raw().uses()[..] else { return None };
    let (part, last) = (order.builder().result(user)?, order.rank() - 1);
    let Hlo::Slice { starts, strides, .. } = part.view() else { return None };
    let is_start = starts.iter().all(|&start| start == 0) && strides.iter().all(|&stride| stride == 1);
    (is_start && part.count() > 0 && part.dims()[..last] == order.dims()[..last]).then_some(part)
}
