//! Ops that move elements.

use itertools::{Itertools, izip};
use tf2hlo_tensor::strided::{self, View};
use tf2hlo_tensor::writer::assemble;
use tf2hlo_tensor::{Tensor, TensorType};

use super::Evaluated;
use crate::builder::{axes_of, ints_of};
use crate::ir::Operation;

pub fn broadcast_in_dim<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let view = View::repeating(x[0].dims(), axes_of(op, "broadcast_dimensions"), ty.dims.len());
    Ok(view.read(&x[0], &ty.dims)?)
}

pub fn iota<'c>(op: Operation<'c>, _: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let axis = axes_of(op, "iota_dimension")[0];
    let line = Tensor::from_scalars(TensorType::new(ty.dtype, [ty.dims[axis]]), 0..ty.dims[axis])?;
    Ok(View::repeating(line.dims(), [axis], ty.dims.len()).read(&line, &ty.dims)?)
}

pub fn bitcast<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(Tensor::from_bytes(ty.clone(), x[0].bytes().to_vec().into())?)
}

pub fn transpose<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(View::of(x[0].dims()).select(&axes_of(op, "permutation")).read(&x[0], &ty.dims)?)
}

pub fn slice<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let view = View::of(x[0].dims()).starting_at(&ints_of(op, "start_indices"));
    Ok(view.stepping(&ints_of(op, "strides")).read(&x[0], &ty.dims)?)
}

pub fn reverse<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(View::of(&ty.dims).reversed(&ty.dims, &axes_of(op, "dimensions")).read(&x[0], &ty.dims)?)
}

pub fn pad<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let steps = ints_of(op, "interior_padding").iter().map(|between| between + 1).collect_vec();
    Ok(strided::pad(&x[0], &x[1], &ints_of(op, "edge_padding_low"), &steps, &ty.dims)?)
}

pub fn concatenate<'c>(op: Operation<'c>, parts: &[Tensor], _: &TensorType) -> Evaluated<'c> {
    Ok(strided::concat(&parts.iter().collect_vec(), axes_of(op, "dimension")[0])?)
}

/// The start of a block inside `dims`, clamped so that the block fits.
fn clamped(dims: &[i64], starts: &[Tensor], sizes: &[i64]) -> Vec<i64> {
    let starts = izip!(starts.iter().flat_map(Tensor::scalars), dims, sizes);
    starts.map(|(start, room, size)| start.to_i128().clamp(0, (room - size).into()) as i64).collect()
}

pub fn dynamic_slice<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(strided::block(&x[0], &clamped(x[0].dims(), &x[1..], &ty.dims), &ty.dims)?)
}

pub fn dynamic_update_slice<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    assemble(ty.clone(), |out| {
        out.push(&x[0], 0, x[0].count())?;
        out.place(&x[1], &clamped(&ty.dims, &x[2..], x[1].dims()))
    })
}
