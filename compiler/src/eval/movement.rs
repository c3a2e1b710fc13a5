//! Ops that move elements.

use itertools::izip;
use tf2hlo_tensor::strided::{self, View};
use tf2hlo_tensor::writer::assemble;
use tf2hlo_tensor::{Tensor, TensorType};

use super::Evaluated;

pub fn iota<'c>(axis: usize, ty: &TensorType) -> Evaluated<'c> {
    let line = Tensor::from_scalars(TensorType::new(ty.dtype, [ty.dims[axis]]), 0..ty.dims[axis])?;
    Ok(View::repeating(line.dims(), [axis], ty.dims.len()).read(&line, &ty.dims)?)
}

pub fn pad<'c>(padding: &[[i64; 3]], x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (before, steps): (Vec<_>, Vec<_>) =
        padding.iter().map(|&[before, _, between]| (before, between + 1)).unzip();
    Ok(strided::pad(&x[0], &x[1], &before, &steps, &ty.dims)?)
}
/// The start of a block inside `dims`, clamped so that the block fits.
fn clamped(dims: &[i64], starts: &[Tensor], sizes: &[i64]) -> Vec<i64> {
    let starts = izip!(starts.iter().flat_map(Tensor::scalars), dims, sizes);
    starts.map(|(start, room, size)| start.to_i128().clamp(0, (room - size).into()) as i64).collect()
}

pub fn dynamic_slice<'c>(x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(strided::block(&x[0], &clamped(x[0].dims(), &x[1..], &ty.dims), &ty.dims)?)
}

pub fn dynamic_update_slice<'c>(x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    assemble(ty.clone(), |out| {
        out.push(&x[0], 0, x[0].count())?;
        out.place(&x[1], &clamped(&ty.dims, &x[2..], x[1].dims()))
    })
}
