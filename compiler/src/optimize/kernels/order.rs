//! Sorting, and taking the first few of the sorted.

use tf2hlo_kernels::Routine;
use tf2hlo_tensor::{DType, TensorType};

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Operation;
use crate::ir::hlo::Elementwise::{Greater, Less};
use crate::ir::hlo::Hlo;

/// XLA sorts fewer elements in the time of a call.
const MIN_ELEMENTS: i64 = 1 << 9;

/// Replaces a sort of keys and their places, of which only the places are used.
pub fn select<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<()> {
    let Hlo::Sort { inputs, axis, before } = b.view(op) else { return Ok(()) };
    let (&[keys, places], &[sorted, order], &[test, _]) =
        (&inputs[..], &op.results()[..], &before.operations()[..])
    else {
        return Ok(());
    };
    let compares_keys = test.operands() == before.arguments()[..2] && test.results() == before.yielded();
    let is_wanted = matches!(keys.dtype(), DType::F32 | DType::F64 | DType::I32 | DType::I64)
        && matches!(places.view(), Hlo::Iota { axis: along } if along == axis && places.dtype() == DType::I32)
        && matches!(test.elementwise(), Some(Greater | Less) if compares_keys)
        && axis + 1 == keys.rank()
        && keys.count() >= MIN_ELEMENTS
        && !sorted.is_used()
        && !keys.is_fixed();
    if !is_wanted {
        return Ok(());
    }
    let order = b.value(order)?;
    let (wanted, length) = (first_few(order).unwrap_or(order), keys.dims()[axis]);
    let (rows, code) =
        (keys.count() / length, Routine::Order { descending: test.elementwise() == Some(Greater) }.encode());
    let call = Hlo::Kernel { operands: vec![keys.reshape(&[rows, length])?], code };
    let found = b.op1(call, TensorType::new(DType::I32, [rows, wanted.dims()[axis]]))?;
    wanted.raw().replace_with(found.reshape(wanted.dims())?.raw());
    Ok(())
}

/// The only user, if that keeps the start of every row.
fn first_few(order: Value) -> Option<Value> {
    let [(user, _)] = order.raw().uses()[..] else { return None };
    let (part, last) = (order.builder().result(user)?, order.rank() - 1);
    let Hlo::Slice { starts, strides, .. } = part.view() else { return None };
    let is_start = starts.iter().all(|&start| start == 0) && strides.iter().all(|&stride| stride == 1);
    (is_start && part.count() > 0 && part.dims()[..last] == order.dims()[..last]).then_some(part)
}
