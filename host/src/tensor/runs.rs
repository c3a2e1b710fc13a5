//! Making a tensor out of runs of other tensors' elements, be they numbers or strings.

use tf2hlo_tensor::memory;
use tf2hlo_tensor::writer::{self, Writer};

use super::prelude::*;

/// The most rows or list elements that a size in an input may ask for.
const MAX_ITEMS: i64 = 1 << 27;

/// A number of things that a kernel is about to keep this many bytes for, each.
pub fn bounded(count: i64, what: &str, bytes_each: usize) -> Result<usize> {
    ensure!((0..=MAX_ITEMS).contains(&count), "the number of {what} is {count}, expected 0 to {MAX_ITEMS}");
    room_for(count as usize, bytes_each)?;
    Ok(count as usize)
}

/// Refuses work that keeps more than the free memory.
pub fn room_for(count: usize, bytes_each: usize) -> Result<()> {
    Ok(memory::check(count.saturating_mul(bytes_each))?)
}

/// `write` runs only if there are elements, so no size that it sees is zero or absurd.
pub fn assemble(
    dtype: DType,
    dims: &[i64],
    write: impl FnOnce(&mut Writer<crate::Error>) -> Result<()>,
) -> Result<Tensor> {
    writer::assemble(TensorType::new(dtype, dims), write)
}

pub fn zeros(dtype: DType, dims: &[i64]) -> Result<Tensor> {
    Ok(Tensor::zeros(TensorType::new(dtype, dims))?)
}

/// `count` positions of one axis of `x`.
pub fn narrow(x: &Tensor, axis: usize, start: i64, count: i64) -> Result<Tensor> {
    let mut view = View::of(x.dims());
    view.offset = start * view.strides[axis];
    Ok(view.read(x, &with_axis(x.dims(), axis, &[count]))?)
}

/// Each position of an axis, without that axis.
pub fn unstack(x: &Tensor, axis: usize) -> Result<Vec<Tensor>> {
    // Beside its elements, a tensor has its sizes, its alignment and a count of references.
    const OVERHEAD: usize = 384;
    let dims = with_axis(x.dims(), axis, &[]);
    let elements = product(&dims) * x.dtype().size().max(size_of_val(x.strings()) / x.count().max(1));
    let count = bounded(x.dims()[axis], "pieces", elements + OVERHEAD)?;
    (0..count as i64).map(|index| Ok(narrow(x, axis, index, 1)?.reshape(&dims)?)).collect()
}

/// The given positions of one axis of `x`, which must be in range.
pub fn take(x: &Tensor, axis: usize, positions: &[usize]) -> Result<Tensor> {
    let (length, width) = (x.dims()[axis] as usize, product(&x.dims()[axis + 1..]));
    assemble(x.dtype(), &with_axis(x.dims(), axis, &[positions.len() as i64]), |out| {
        (0..product(&x.dims()[..axis])).try_for_each(|outer| {
            out.push_each(x, positions.iter().map(|at| (outer * length + at) * width), width)
        })
    })
}
