//! Cutting, padding and joining tensors on the host.

use tf2hlo_tensor::{Tensor, TensorType};

use crate::{Error, Result};

/// Calls `copy(start in the whole, start in the block, length)`, in bytes, for each run of a block
/// that lies inside the whole.
fn runs(whole: &TensorType, origin: &[i64], block: &[i64], copy: &mut dyn FnMut(usize, usize, usize)) {
    let dims = &whole.dims;
    let last = (0..dims.len()).rfind(|&axis| block[axis] != dims[axis] || origin[axis] != 0).unwrap_or(0);
    let unit = dims.iter().skip(last + 1).product::<i64>() * whole.dtype.size() as i64;
    let inside = |axis: usize| (dims[axis] - origin[axis]).clamp(0, block[axis]);
    if dims.is_empty() {
        return copy(0, 0, unit as usize);
    }
    for run in 0..(0..last).map(inside).product::<i64>() * inside(last).min(1) {
        let (mut rest, mut starts, mut strides) = (run, [origin[last], 0], [dims[last], block[last]]);
        for axis in (0..last).rev() {
            let index = rest % inside(axis);
            rest /= inside(axis);
            starts = [starts[0] + (origin[axis] + index) * strides[0], starts[1] + index * strides[1]];
            strides = [strides[0] * dims[axis], strides[1] * block[axis]];
        }
        copy((starts[0] * unit) as usize, (starts[1] * unit) as usize, (inside(last) * unit) as usize);
    }
}

/// The block of these sizes at `origin`. It is zero where it lies outside the tensor.
pub fn cut(tensor: &Tensor, origin: &[i64], dims: &[i64]) -> Result<Tensor> {
    Tensor::build(TensorType::new(tensor.dtype(), dims), |block| {
        runs(tensor.ty(), origin, dims, &mut |from, to, length| {
            block[to..][..length].copy_from_slice(&tensor.bytes()[from..][..length]);
        });
        Ok(())
    })
}

/// A tensor made of blocks at their origins.
pub fn join(ty: &TensorType, blocks: impl Iterator<Item = Result<(Vec<i64>, Tensor)>>) -> Result<Tensor> {
    Tensor::build(ty.clone(), |whole| {
        for block in blocks {
            let (origin, block) = block?;
            runs(ty, &origin, block.dims(), &mut |to, from, length| {
                whole[to..][..length].copy_from_slice(&block.bytes()[from..][..length]);
            });
        }
        Ok(())
    })
}

/// Repeats the last row until there are `rows`. Zeros could fail a check that the real rows pass.
pub fn pad_rows(tensor: &Tensor, rows: i64) -> Result<Tensor> {
    let Some((&given @ 1.., rest)) = tensor.dims().split_first() else {
        return Err(Error::Input(format!("{} has no rows", tensor.ty())));
    };
    let bytes = tensor.bytes();
    let last = &bytes[bytes.len() - bytes.len() / given as usize..];
    Tensor::build(TensorType::new(tensor.dtype(), [&[rows], rest].concat()), |padded| {
        let (real, added) = padded.split_at_mut(bytes.len());
        real.copy_from_slice(bytes);
        added.chunks_exact_mut(last.len().max(1)).for_each(|row| row.copy_from_slice(last));
        Ok(())
    })
}
