//! Zeros and sums of lists and of optional values, which the gradients of loops and branches use.

use super::*;

pub fn zeros_like(value: &Value) -> Result<Value> {
    let each = |values: &[Value]| values.iter().map(zeros_like).collect::<Result<Vec<_>>>();
    Ok(match value {
        Value::Tensor(x) => zeros(x.dtype(), x.dims())?.into(),
        Value::List(list) => {
            let mut zeroed = List::clone(list);
            for (index, element) in (0..).zip(list.elements()) {
                *zeroed.slot(index)? = element.map(zeros_like).transpose()?;
            }
            zeroed.into()
        }
        Value::Tuple(values) => Value::Tuple(each(values)?.into()),
        Value::Variants(all) => variants(&all.dims, each(&all.elements)?),
        Value::Nothing => Value::Nothing,
        _ => return Err(invalid!("a handle has no zeros")),
    })
}

pub(super) fn add(a: &Value, b: &Value) -> Result<Value> {
    let each = |a: &[Value], b: &[Value]| {
        ensure!(a.len() == b.len(), "{} values cannot be added to {}", a.len(), b.len());
        a.iter().zip(b).map(|(a, b)| add(a, b)).collect::<Result<Vec<_>>>()
    };
    Ok(match (a, b) {
        (Value::Nothing, only) | (only, Value::Nothing) => only.clone(),
        (Value::Tensor(a), Value::Tensor(b)) => add_tensors(a, b)?.into(),
        (Value::List(a), Value::List(b)) => {
            ensure!(a.length == b.length, "the lists have {} and {} elements", a.length, b.length);
            let mut sum = List { shape: merge(a.shape.clone(), b.shape.clone())?, ..List::clone(a) };
            for (index, pair) in (0..).zip(a.elements().zip(b.elements())) {
                *sum.slot(index)? = match pair {
                    (Some(a), Some(b)) => Some(add(a, b)?),
                    (a, b) => a.or(b).cloned(),
                };
            }
            sum.into()
        }
        (Value::Tuple(a), Value::Tuple(b)) => Value::Tuple(each(a, b)?.into()),
        (Value::Variants(a), Value::Variants(b)) => variants(&a.dims, each(&a.elements, &b.elements)?),
        _ => return Err(invalid!("values of different kinds cannot be added")),
    })
}

/// An `f64` sum, rounded to a narrower type, equals the sum in that type.
fn add_tensors(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(a.ty() == b.ty() && a.dtype() != DType::String, "{} and {} cannot be added", a.ty(), b.ty());
    let sums = a.scalars().zip(b.scalars()).map(|pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => Scalar::Float(a + b),
        (Scalar::Complex(a), Scalar::Complex(b)) => Scalar::Complex(a + b),
        (a, b) => Scalar::Int(a.to_i128() + b.to_i128()),
    });
    Ok(Tensor::from_scalars(a.ty().clone(), sums)?)
}

pub const KERNELS: Kernels = &[host("AddN", |_| {
    kernel(|inputs| Ok([inputs.0.iter().try_fold(Value::Nothing, |sum, term| add(&sum, term))?]))
})
.takes(|types| types.results == [None])];
