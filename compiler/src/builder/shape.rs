//! Ops that move elements without computing. Those that would change nothing emit nothing.
//!
//! A slice of a concatenation reads the parts directly, so that one element of a shape or an index
//! vector can be known at compile time though its neighbours are not.

use std::ops::Range;

use itertools::{Itertools, izip};
use tf2hlo_tensor::axes::other_axes;

use super::{Builder, Value};
use crate::error::{Result, ensure, invalid};
use crate::ir::hlo::{Hlo, Opcode};

/// An integer vector up to this long may be a shape or an index.
const SHORT_VECTOR: i64 = 32;

impl<'c> Value<'c> {
    /// Checks that `axes` are distinct axes of this value.
    pub fn check_axes(self, axes: &[usize]) -> Result<()> {
        let valid = axes.iter().all(|&axis| axis < self.rank()) && axes.iter().all_unique();
        ensure!(valid, "{axes:?} are not distinct axes of {self}");
        Ok(())
    }

    /// The axes that are not among `axes`, in order.
    pub fn other_axes(self, axes: &[usize]) -> Vec<usize> {
        other_axes(self.rank(), axes)
    }

    /// The sizes of the given axes.
    pub fn dims_at(self, axes: &[usize]) -> Result<Vec<i64>> {
        axes.iter().map(|&axis| self.dim(axis)).collect()
    }

    pub fn reshape(self, dims: &[i64]) -> Result<Self> {
        if dims == self.dims() {
            return Ok(self);
        }
        let result = self.with_dims(dims);
        ensure!(result.count()? as i64 == self.count(), "cannot reshape {self} to {dims:?}"); // (C2)
        match self.operands_of(Opcode::Reshape) {
            Some([source]) => source.reshape(dims),
            None => self.builder.op1(Hlo::Reshape(self), result),
        }
    }

    /// Inserts an axis of size 1.
    pub fn expand_dims(self, axis: usize) -> Result<Self> {
        ensure!(axis <= self.rank(), "cannot insert axis {axis} into {self}");
        self.reshape(&[&self.dims()[..axis], &[1], &self.dims()[axis..]].concat())
    }

    /// Removes an axis of size 1.
    pub fn squeeze(self, axis: usize) -> Result<Self> {
        ensure!(self.dim(axis)? == 1, "axis {axis} of {self} does not have size 1");
        self.reshape(&self.dims_at(&self.other_axes(&[axis]))?)
    }

    /// Axis `i` of the result is axis `permutation[i]` of this.
    pub fn transpose(self, permutation: &[usize]) -> Result<Self> {
        let complete = permutation.len() == self.rank() && self.check_axes(permutation).is_ok();
        ensure!(complete, "{permutation:?} is not a permutation of the axes of {self}"); // (C2)
        if permutation.is_sorted() {
            return Ok(self);
        }
        if let Hlo::Transpose { operand, permutation: first } = self.view() {
            return operand.transpose(&permutation.iter().map(|&axis| first[axis]).collect_vec());
        }
        let result = self.with_dims(self.dims_at(permutation)?);
        self.builder.op1(Hlo::Transpose { operand: self, permutation: permutation.to_vec() }, result)
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.check_axes(&[from.max(to)])?;
        let mut permutation = self.other_axes(&[from]);
        permutation.insert(to, from);
        self.transpose(&permutation)
    }

    /// Axis `i` of this becomes axis `axes[i]` of a result of shape `dims`.
    pub fn broadcast_in_dim(self, dims: &[i64], axes: &[usize]) -> Result<Self> {
        let fits = |(&size, &axis): (&i64, &usize)| dims.get(axis).is_some_and(|&to| size == 1 || size == to);
        let valid =
            axes.len() == self.rank() && axes.iter().all_unique() && self.dims().iter().zip(axes).all(fits);
        ensure!(valid, "cannot broadcast {self} to {dims:?}"); // (C2) to (C5)
        if dims == self.dims() && axes.is_sorted() {
            return Ok(self);
        }
        self.builder.op1(Hlo::Broadcast { operand: self, axes: axes.to_vec() }, self.with_dims(dims))
    }

    /// Broadcasts as NumPy does, aligning the last axes.
    pub fn broadcast_to(self, dims: &[i64]) -> Result<Self> {
        self.broadcast_in_dim(dims, &(dims.len().saturating_sub(self.rank())..dims.len()).collect_vec())
    }

    pub fn slice(self, starts: &[i64], limits: &[i64], strides: &[i64]) -> Result<Self> {
        let complete = [starts, limits, strides].iter().all(|list| list.len() == self.rank());
        let size = |(&start, &limit, &stride, &size): (&i64, &i64, &i64, &i64)| {
            let valid = 0 <= start && start <= limit && limit <= size && stride > 0; // (C3), (C4)
            valid.then(|| ((limit - start) as u64).div_ceil(stride as u64) as i64)
        };
        let dims: Option<Vec<_>> = izip!(starts, limits, strides, self.dims()).map(size).collect();
        let dims = (dims.filter(|_| complete))
            .ok_or_else(|| invalid!("cannot slice {self} from {starts:?} to {limits:?} by {strides:?}"))?;
        if dims == self.dims() {
            return Ok(self);
        }
        let (mut source, mut starts, mut limits) = (self, starts.to_vec(), limits.to_vec());
        while let Some((axis, parts)) = source.parts() {
            let wanted = starts[axis]..limits[axis];
            let overlap = |(part, offset): (Self, i64)| {
                let range = (wanted.start - offset).max(0)..(wanted.end - offset).min(part.dims()[axis]);
                (!range.is_empty()).then_some((part, range))
            };
            let short = source.dtype().is_integer() && source.count() <= SHORT_VECTOR && strides == [1];
            match &parts.into_iter().filter_map(overlap).collect_vec()[..] {
                [(part, range)] => (source, starts[axis], limits[axis]) = (*part, range.start, range.end),
                pieces @ [_, ..] if short => {
                    let pieces = pieces.iter().map(|(part, range)| part.slice_axis(0, range.clone()));
                    return self.builder.concat(&pieces.collect::<Result<Vec<_>>>()?, 0);
                }
                _ => break,
            }
        }
        if dims == source.dims() {
            return Ok(source);
        }
        // A stride past the end would overflow in XLA.
        let strides = strides.iter().zip(source.dims()).map(|(&stride, &size)| stride.min(size.max(1)));
        self.builder.op1(
            Hlo::Slice { operand: source, starts, limits, strides: strides.collect() },
            self.with_dims(dims),
        )
    }

    /// If this is a concatenation, its axis and each part with its offset on that axis.
    pub fn parts(self) -> Option<(usize, Vec<(Self, i64)>)> {
        let Hlo::Concatenate { parts, axis } = self.view() else { return None };
        let parts = parts.into_iter().scan(0, |end, part| {
            let offset = *end;
            *end += part.dims()[axis];
            Some((part, offset))
        });
        Some((axis, parts.collect()))
    }

    /// A range of one axis.
    pub fn slice_axis(self, axis: usize, range: Range<i64>) -> Result<Self> {
        self.check_axes(&[axis])?;
        let (mut starts, mut limits) = (vec![0; self.rank()], self.dims().to_vec());
        (starts[axis], limits[axis]) = (range.start, range.end);
        self.slice(&starts, &limits, &vec![1; self.rank()])
    }

    /// One position of an axis, which the result lacks.
    pub fn index_axis(self, axis: usize, index: i64) -> Result<Self> {
        self.slice_axis(axis, index..index.saturating_add(1))?.squeeze(axis)
    }

    pub fn reverse(self, axes: &[usize]) -> Result<Self> {
        self.check_axes(axes)?;
        if axes.iter().all(|&axis| self.dims()[axis] <= 1) {
            return Ok(self);
        }
        self.builder.op1(Hlo::Reverse { operand: self, axes: axes.to_vec() }, self.ty.clone())
    }

    /// Adds `[before, after, between]` copies of a scalar to each axis. Negative edges cut.
    pub fn pad(self, fill: Self, padding: &[[i64; 3]]) -> Result<Self> {
        ensure!(*fill.ty == self.with_dims([]), "cannot pad {self} with {fill}"); // (C1)
        let size = |(&[before, after, between], &size): (&[i64; 3], &i64)| {
            let gaps = between.checked_mul((size - 1).max(0)).filter(|_| between >= 0)?; // (C3)
            size.checked_add(before)?.checked_add(after)?.checked_add(gaps).filter(|&size| size >= 0)
        };
        let dims: Option<Vec<_>> = padding.iter().zip(self.dims()).map(size).collect();
        let dims = (dims.filter(|_| padding.len() == self.rank()))
            .ok_or_else(|| invalid!("cannot pad {self} by {padding:?}"))?;
        if padding.as_flattened().iter().all(|&amount| amount == 0) {
            return Ok(self);
        }
        self.builder.op1(Hlo::Pad { operand: self, fill, padding: padding.to_vec() }, self.with_dims(dims))
    }

    /// Pads one axis.
    pub fn pad_axis(self, fill: Self, axis: usize, before: i64, after: i64) -> Result<Self> {
        self.check_axes(&[axis])?;
        let mut padding = vec![[0; 3]; self.rank()];
        padding[axis] = [before, after, 0];
        self.pad(fill, &padding)
    }

    /// The same value, which XLA computes in full before anything uses it.
    pub fn barrier(self) -> Self {
        self.builder.unchecked(Hlo::Barrier(vec![self]), self.ty.clone())
    }
}

impl<'c> Builder<'c> {
    pub fn concat(&'c self, parts: &[Value<'c>], axis: usize) -> Result<Value<'c>> {
        let &first = parts.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?; // (C3)
        let (mut dims, mut length) = (first.dims().to_vec(), 0);
        first.check_axes(&[axis])?;
        for &part in parts {
            dims[axis] = part.dim(axis)?;
            ensure!(*part.ty == first.with_dims(&*dims), "cannot join {first} and {part} on axis {axis}"); // (C2)
            length += dims[axis];
        }
        dims[axis] = length;
        match parts.iter().copied().filter(|part| part.dims()[axis] > 0).collect_vec().as_slice() {
            [] => Ok(first),
            [only] => Ok(*only),
            parts => self.op1(Hlo::Concatenate { parts: parts.to_vec(), axis }, first.with_dims(dims)),
        }
    }

    /// Joins values of one shape along a new axis.
    pub fn stack(&'c self, parts: &[Value<'c>], axis: usize) -> Result<Value<'c>> {
        let parts: Vec<_> = parts.iter().map(|part| part.expand_dims(axis)).try_collect()?;
        self.concat(&parts, axis)
    }
}
