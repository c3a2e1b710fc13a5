//! Ops that move elements: each is a copy between two strided views.

use itertools::{Itertools, izip};
use tf2hlo_tensor::{Tensor, TensorType};

use super::Evaluated;
use crate::builder::{axes_of, ints_of};
use crate::ir::Operation;

/// The element at index `i` lies at `offset + sum(i * strides)`.
#[derive(Clone)]
pub struct View {
    pub offset: i64,
    pub strides: Vec<i64>,
}

impl View {
    /// A whole row-major array.
    pub fn of(dims: &[i64]) -> Self {
        Self { offset: 0, strides: (0..dims.len()).map(|axis| dims[axis + 1..].iter().product()).collect() }
    }

    /// Starts each axis at `starts`, and moves along it by `steps`.
    fn window(mut self, starts: &[i64], steps: &[i64]) -> Self {
        for (stride, start, step) in izip!(&mut self.strides, starts, steps) {
            self.offset += start * *stride;
            *stride *= step;
        }
        self
    }

    fn from(self, starts: &[i64]) -> Self {
        self.window(starts, &vec![1; starts.len()])
    }

    pub fn select(&self, axes: &[usize]) -> Self {
        Self { offset: self.offset, strides: axes.iter().map(|&axis| self.strides[axis]).collect() }
    }

    /// Where each index of an array of these sizes lies, in row-major order.
    pub fn positions(&self, dims: &[i64]) -> Vec<i64> {
        let mut positions = vec![self.offset];
        for (&size, &stride) in dims.iter().zip(&self.strides) {
            positions =
                positions.iter().flat_map(|start| (0..size).map(move |i| start + i * stride)).collect();
        }
        positions
    }
}

/// Copies a block of the given sizes.
fn copy(out: &mut [u8], to: &View, source: &Tensor, from: &View, dims: &[i64]) {
    if dims.contains(&0) {
        return;
    }
    let (size, bytes) = (source.dtype().size(), source.bytes());
    let (&length, outer) = dims.split_last().unwrap_or((&1, &[]));
    let [to_step, from_step] = [to, from].map(|view| view.strides.last().copied().unwrap_or(1));
    // A row that is contiguous on both sides is one piece.
    let (pieces, piece) =
        if (to_step, from_step) == (1, 1) { (1, length as usize * size) } else { (length, size) };
    for (to, from) in to.positions(outer).into_iter().zip(from.positions(outer)) {
        for i in 0..pieces {
            let (to, from) = ((to + i * to_step) as usize * size, (from + i * from_step) as usize * size);
            out[to..][..piece].copy_from_slice(&bytes[from..][..piece]);
        }
    }
}

fn read<'c>(source: &Tensor, from: &View, dims: &[i64]) -> Evaluated<'c> {
    Tensor::build(TensorType::new(source.dtype(), dims), |out| {
        copy(out, &View::of(dims), source, from, dims);
        Ok(())
    })
}

fn spread<'c>(x: &Tensor, dims: &[i64], axes: &[usize]) -> Evaluated<'c> {
    let mut strides = vec![0; dims.len()];
    for (&axis, &size, stride) in izip!(axes, x.dims(), View::of(x.dims()).strides) {
        strides[axis] = if size == 1 { 0 } else { stride };
    }
    read(x, &View { offset: 0, strides }, dims)
}

/// Broadcasts as NumPy does.
pub fn broadcast<'c>(x: &Tensor, dims: &[i64]) -> Evaluated<'c> {
    if x.dims() == dims {
        Ok(x.clone())
    } else {
        spread(x, dims, &(dims.len() - x.dims().len()..dims.len()).collect_vec())
    }
}

pub fn broadcast_in_dim<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    spread(&x[0], &ty.dims, &axes_of(op, "broadcast_dimensions"))
}

pub fn iota<'c>(op: Operation<'c>, _: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let axes = axes_of(op, "iota_dimension");
    let size = ty.dims[axes[0]];
    spread(&Tensor::from_scalars(TensorType::new(ty.dtype, [size]), 0..size)?, &ty.dims, &axes)
}

pub fn bitcast<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    Ok(Tensor::from_bytes(ty.clone(), x[0].bytes().to_vec().into())?)
}

pub fn transpose<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    read(&x[0], &View::of(x[0].dims()).select(&axes_of(op, "permutation")), &ty.dims)
}

pub fn slice<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    read(
        &x[0],
        &View::of(x[0].dims()).window(&ints_of(op, "start_indices"), &ints_of(op, "strides")),
        &ty.dims,
    )
}

pub fn reverse<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (mut starts, mut steps) = (vec![0; ty.dims.len()], vec![1; ty.dims.len()]);
    for axis in axes_of(op, "dimensions") {
        (starts[axis], steps[axis]) = (ty.dims[axis] - 1, -1);
    }
    read(&x[0], &View::of(&ty.dims).window(&starts, &steps), &ty.dims)
}

pub fn pad<'c>(op: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let steps = ints_of(op, "interior_padding").iter().map(|between| between + 1).collect_vec();
    pad_to(&x[0], &x[1], &ints_of(op, "edge_padding_low"), &steps, &ty.dims)
}

/// Puts element `i` of each axis at `before + i * step`, if that is inside `dims`.
pub fn pad_to<'c>(x: &Tensor, fill: &Tensor, before: &[i64], steps: &[i64], dims: &[i64]) -> Evaluated<'c> {
    let (mut firsts, mut starts, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for (&before, &step, &size, &room) in izip!(before, steps, x.dims(), dims) {
        let reach = |position: i64| (position - before + step - 1).div_euclid(step).clamp(0, size);
        firsts.push(reach(0));
        starts.push(before + reach(0) * step);
        counts.push((reach(room) - reach(0)).max(0));
    }
    Tensor::build(TensorType::new(x.dtype(), dims), |out| {
        out.chunks_exact_mut(fill.bytes().len()).for_each(|element| element.copy_from_slice(fill.bytes()));
        copy(out, &View::of(dims).window(&starts, steps), x, &View::of(x.dims()).from(&firsts), &counts);
        Ok(())
    })
}

pub fn concatenate<'c>(op: Operation<'c>, parts: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (axis, mut to) = (axes_of(op, "dimension")[0], View::of(&ty.dims));
    Tensor::build(ty.clone(), |out| {
        for part in parts {
            copy(out, &to, part, &View::of(part.dims()), part.dims());
            to.offset += part.dims()[axis] * to.strides[axis];
        }
        Ok(())
    })
}

/// The view of a block inside `dims`, with its start clamped so that it fits.
fn clamped(dims: &[i64], starts: &[Tensor], sizes: &[i64]) -> View {
    let starts = izip!(starts.iter().flat_map(Tensor::scalars), dims, sizes);
    let starts = starts.map(|(start, room, size)| start.to_i128().clamp(0, (room - size).into()) as i64);
    View::of(dims).from(&starts.collect_vec())
}

pub fn dynamic_slice<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    read(&x[0], &clamped(x[0].dims(), &x[1..], &ty.dims), &ty.dims)
}

pub fn dynamic_update_slice<'c>(_: Operation<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let sizes = x[1].dims();
    Tensor::build(ty.clone(), |out| {
        out.copy_from_slice(x[0].bytes());
        copy(out, &clamped(&ty.dims, &x[2..], sizes), &x[1], &View::of(sizes), sizes);
        Ok(())
    })
}
