//! Whether indices are in range.

use crate::rules::prelude::*;

/// Indices in a signed type that also holds `size`.
pub fn widened<'c>(indices: Value<'c>, size: impl Into<Size<'c>>) -> Result<Value<'c>> {
    ensure!(indices.dtype().is_integer(), "the indices are {indices}, expected integers");
    let fits = indices.dtype() == DType::I32 || indices.dtype().size() < 4;
    Ok(indices.convert(if fits && size.into() <= i64::from(i32::MAX) { DType::I32 } else { DType::I64 }))
}

/// The size that can be the largest.
pub fn largest<'c>(sizes: &[Size<'c>]) -> Size<'c> {
    sizes.iter().copied().max_by_key(|size| size.bounds()[1]).unwrap_or(0.into())
}

/// `0 <= index < size`, for each index.
pub fn within<'c>(indices: Value<'c>, size: impl Into<Size<'c>>) -> Result<Value<'c>> {
    let size: Size = size.into();
    let indices = widened(indices, size)?;
    Ok(indices.ge(0) & indices.lt(size))
}

pub fn check_within<'c>(op: &Op<'c>, indices: Value<'c>, size: impl Into<Size<'c>>) -> Lowered {
    let size: Size = size.into();
    op.check(within(indices, size)?, format!("an index is not in [0, {size})"))
}

/// Whether each index vector, on the last axis, points into a tensor of these sizes.
pub fn inside<'c>(indices: Value<'c>, sizes: impl Sizes<'c>) -> Result<Value<'c>> {
    let ((batch, [_]), sizes) = (indices.trailing_sizes()?, sizes.to_sizes());
    let indices = widened(indices, largest(&sizes))?;
    let limits = indices.builder().sizes_tensor(indices.dtype(), &[sizes.len() as i64], &sizes)?;
    (indices.ge(0) & indices.lt(limits)).all(&[batch.len()])
}

pub fn check_inside<'c>(op: &Op<'c>, indices: Value<'c>, sizes: impl Sizes<'c>) -> Lowered {
    let sizes = sizes.to_sizes();
    op.check(inside(indices, &sizes)?, format!("an index is out of range for shape {sizes:?}"))
}

/// Whether `bad_indices_policy` lets indices be out of range. On a CPU the default does not.
pub fn ignores_bad_indices(op: &Op) -> Result<bool> {
    match op.optional_attr::<String>("bad_indices_policy")?.as_deref() {
        None | Some("" | "DEFAULT" | "ERROR") => Ok(false),
        Some("IGNORE") => Ok(true),
        Some(other) => Err(invalid!("`{other}` is not a bad_indices_policy")),
    }
}

/// An input that is the size of an axis of the result.
pub fn size_input<'c>(op: &Op<'c>, index: usize) -> Result<Size<'c>> {
    let (name, value) = (op.input_name(index), op.input(index)?);
    ensure!(value.rank() == 0, "{name} is {value}, expected a scalar");
    let size = op.size(index)?;
    ensure!(size >= 0, "{name} is {size}, and must not be negative");
    Ok(size)
}
