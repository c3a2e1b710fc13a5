//! A value as a view of the tensor that it was sliced, transposed, reshaped or broadcast from.

use itertools::izip;

use crate::builder::Value;
use crate::ir::hlo::Hlo;

/// The most ops that are looked through.
const DEPTH: usize = 8;

/// The element at index `i` is element `offset + sum(i * strides)` of `source`, in row-major order.
pub struct Strided<'c> {
    pub source: Value<'c>,
    pub offset: i64,
    pub strides: Vec<i64>,
}

impl<'c> Strided<'c> {
    pub fn whole(source: Value<'c>) -> Self {
        let strides = (0..source.rank()).map(|axis| source.dims()[axis + 1..].iter().product()).collect();
        Self { source, offset: 0, strides }
    }

    /// `value` must have elements.
    pub fn of(value: Value<'c>) -> Self {
        Self::within(value, DEPTH)
    }

    fn within(value: Value<'c>, depth: usize) -> Self {
        Self::look_through(value, depth).unwrap_or_else(|| Self::whole(value))
    }

    fn look_through(value: Value<'c>, depth: usize) -> Option<Self> {
        let inner = |x| depth.checked_sub(1).map(|depth| Self::within(x, depth));
        let mut strides = vec![0; value.rank()];
        let view = match value.view() {
            Hlo::Transpose { operand, permutation } => {
                let view = inner(operand)?;
                strides = permutation.into_iter().map(|axis| view.strides[axis]).collect();
                view
            }
            Hlo::Slice { operand, starts, strides: steps, .. } => {
                let mut view = inner(operand)?;
                for (stride, old, start, step) in izip!(&mut strides, &view.strides, starts, steps) {
                    view.offset += start * old;
                    *stride = old * step;
                }
                view
            }
            Hlo::Broadcast { operand, axes } => {
                let view = inner(operand)?;
                for (axis, &size, &old) in izip!(axes, operand.dims(), &view.strides) {
                    strides[axis] = if size == 1 { 0 } else { old };
                }
                view
            }
            Hlo::Mask { operand, extents, .. } if !extents.iter().any(|it| it.is_filled) => {
                return inner(operand);
            }
            Hlo::Reshape(operand) => {
                let view = inner(operand)?;
                strides = reshaped(operand.dims(), &view.strides, value.dims())?;
                view
            }
            _ => return None,
        };
        Some(Self { strides, ..view })
    }
}

/// The strides of the same elements in another shape, if each new axis lies in one evenly spaced run.
pub fn reshaped(dims: &[i64], strides: &[i64], new: &[i64]) -> Option<Vec<i64>> {
    // Sizes and strides, with the innermost run last.
    let mut runs: Vec<(i64, i64)> = Vec::new();
    for (&size, &stride) in dims.iter().zip(strides).filter(|(size, _)| **size > 1) {
        match runs.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    let mut strides = vec![0; new.len()];
    for (stride, &size) in strides.iter_mut().zip(new).rev().filter(|(_, size)| **size > 1) {
        let (length, step) = runs.pop().filter(|(length, _)| length % size == 0)?;
        *stride = step;
        runs.extend((length > size).then_some((length / size, step * size)));
    }
    Some(strides)
}
