//! Ops that move elements without computing. Those that would change nothing emit nothing.
//!
//! A slice of a concatenation reads the parts directly, so that one element of a shape or an index
//! vector can be known at compile time though its neighbours are not.

use std::ops::Range;

use itertools::{Itertools, izip};
use tf2hlo_tensor::axes::other_axes;

use super::size::samples;
use super::symbols::any_open;
use super::{Builder, Size, Sizes, Value, same_sizes};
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

    pub fn reshape(self, sizes: impl Sizes<'c>) -> Result<Self> {
        let result = self.with_sizes(sizes);
        if same_sizes(&result.sizes, &self.sizes()) {
            return Ok(self);
        }
        result.check()?;
        let volume: Size = result.sizes.iter().copied().product();
        ensure!(volume == self.volume(), "cannot reshape {self} to {:?}", result.sizes); // (C2)
        match self.operands_of(Opcode::Reshape) {
            Some([source]) => source.reshape(&result.sizes),
            None => self.builder.open_op1(Hlo::Reshape(self), result, &[]),
        }
    }

    /// Inserts an axis of size 1.
    pub fn expand_dims(self, axis: usize) -> Result<Self> {
        ensure!(axis <= self.rank(), "cannot insert axis {axis} into {self}");
        let mut sizes = self.sizes();
        sizes.insert(axis, 1.into());
        self.reshape(&sizes)
    }

    /// Removes an axis of size 1.
    pub fn squeeze(self, axis: usize) -> Result<Self> {
        ensure!(self.size(axis)? == 1, "axis {axis} of {self} does not have size 1");
        self.reshape(&self.sizes_at(&self.other_axes(&[axis]))?)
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
        let result = self.with_sizes(self.sizes_at(permutation)?);
        self.builder.open_op1(
            Hlo::Transpose { operand: self, permutation: permutation.to_vec() },
            result,
            &[],
        )
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.check_axes(&[from.max(to)])?;
        let mut permutation = self.other_axes(&[from]);
        permutation.insert(to, from);
        self.transpose(&permutation)
    }

    /// Axis `i` of this becomes axis `axes[i]` of a result of these sizes.
    pub fn broadcast_in_dim(self, sizes: impl Sizes<'c>, axes: &[usize]) -> Result<Self> {
        let sizes = sizes.to_sizes();
        // An open size that is repeated, as it is 1 in the sample, becomes the number 1.
        let source = |(own, &axis): (Size<'c>, &usize)| {
            let &to = sizes.get(axis)?;
            let repeats = own.is(1) || own.sample != to.sample;
            if repeats && own == 1 { Some(1.into()) } else { (own == to).then_some(own) }
        };
        let own: Option<Vec<_>> = self.sizes().into_iter().zip(axes).map(source).collect();
        let own = own.filter(|_| axes.len() == self.rank() && axes.iter().all_unique()); // (C2) to (C5)
        let operand = self.reshape(&own.ok_or_else(|| invalid!("cannot broadcast {self} to {sizes:?}"))?)?;
        let is_same = |(own, to): (Size<'c>, &Size<'c>)| !own.is(1) || to.is(1);
        if sizes.len() == self.rank()
            && axes.is_sorted()
            && operand.sizes().into_iter().zip(&sizes).all(is_same)
        {
            return Ok(operand);
        }
        self.builder.open_op1(Hlo::Broadcast { operand, axes: axes.to_vec() }, self.with_sizes(sizes), &[])
    }

    /// Broadcasts as NumPy does, aligning the last axes.
    pub fn broadcast_to(self, sizes: impl Sizes<'c>) -> Result<Self> {
        let sizes = sizes.to_sizes();
        self.broadcast_in_dim(&sizes, &(sizes.len().saturating_sub(self.rank())..sizes.len()).collect_vec())
    }

    pub fn slice(self, starts: impl Sizes<'c>, limits: impl Sizes<'c>, strides: &[i64]) -> Result<Self> {
        let (mut starts, mut limits) = (starts.to_sizes(), limits.to_sizes());
        let complete = [starts.len(), limits.len(), strides.len()] == [self.rank(); 3];
        let size = |(&start, &limit, &stride, size): (&Size<'c>, &Size<'c>, &i64, Size<'c>)| {
            let valid = start >= 0 && start <= limit && limit <= size && stride > 0; // (C3), (C4)
            valid.then(|| (limit - start).div_ceil(stride))
        };
        let sizes: Option<Vec<_>> = izip!(&starts, &limits, strides, self.sizes()).map(size).collect();
        let sizes = (sizes.filter(|_| complete))
            .ok_or_else(|| invalid!("cannot slice {self} from {starts:?} to {limits:?} by {strides:?}"))?;
        if same_sizes(&sizes, &self.sizes()) {
            return Ok(self);
        }
        let mut source = self;
        while let Some((axis, parts)) = source.parts()
            && let (Some(start), Some(end)) = (starts[axis].constant(), limits[axis].constant())
        {
            let overlap = |(part, offset): (Self, i64)| {
                let range = (start - offset).max(0)..(end - offset).min(part.ty.dims[axis]);
                (!range.is_empty()).then_some((part, range))
            };
            let short = source.dtype().is_integer() && strides == [1] && source.count() <= SHORT_VECTOR;
            match &parts.into_iter().filter_map(overlap).collect_vec()[..] {
                [(part, range)] => {
                    (source, starts[axis], limits[axis]) = (*part, range.start.into(), range.end.into())
                }
                pieces @ [_, ..] if short => {
                    let pieces = pieces.iter().map(|(part, range)| part.slice_axis(0, range.clone()));
                    return self.builder.concat(&pieces.collect::<Result<Vec<_>>>()?, 0);
                }
                _ => break,
            }
        }
        if same_sizes(&sizes, &source.sizes()) {
            return Ok(source);
        }
        // A stride past the end would overflow in XLA.
        let strides =
            strides.iter().zip(source.sizes()).map(|(&stride, size)| stride.min(size.bounds()[1].max(1)));
        let (limits, strides) = (samples(&limits), strides.collect());
        let slice = Hlo::Slice { operand: source, starts: samples(&starts), limits, strides };
        self.builder.open_op1(slice, self.with_sizes(sizes), &starts)
    }

    /// If this is a concatenation on an axis of fixed size, that axis and each part with its offset.
    pub fn parts(self) -> Option<(usize, Vec<(Self, i64)>)> {
        let Hlo::Concatenate { parts, axis } = self.view() else { return None };
        let mut end = 0;
        let placed = |part: Self| {
            let offset = end;
            end += part.sizes()[axis].constant()?;
            Some((part, offset))
        };
        Some((axis, parts.into_iter().map(placed).collect::<Option<_>>()?))
    }

    /// A range of one axis.
    pub fn slice_axis(self, axis: usize, range: Range<impl Into<Size<'c>>>) -> Result<Self> {
        self.check_axes(&[axis])?;
        let (mut starts, mut limits) = (vec![Size::from(0); self.rank()], self.sizes());
        (starts[axis], limits[axis]) = (range.start.into(), range.end.into());
        self.slice(&starts, &limits, &vec![1; self.rank()])
    }

    /// One position of an axis, which the result lacks.
    pub fn index_axis(self, axis: usize, index: impl Into<Size<'c>>) -> Result<Self> {
        let index = index.into();
        self.slice_axis(axis, index..index + 1)?.squeeze(axis)
    }

    pub fn reverse(self, axes: &[usize]) -> Result<Self> {
        self.check_axes(axes)?;
        if self.sizes_at(axes)?.iter().all(|size| size.bounds()[1] <= 1) {
            return Ok(self);
        }
        Ok(self.alike(Hlo::Reverse { operand: self, axes: axes.to_vec() }, self.dtype()))
    }

    /// Adds `[before, after, between]` copies of a scalar to each axis. Negative edges cut.
    pub fn pad(self, fill: Self, padding: &[[impl Into<Size<'c>> + Copy; 3]]) -> Result<Self> {
        ensure!(fill.sized_type() == self.with_sizes([]), "cannot pad {self} with {fill}"); // (C1)
        let padding = padding.iter().map(|amounts| amounts.map(Into::into)).collect_vec();
        let size = |(&[before, after, between], size): (&[Size<'c>; 3], Size<'c>)| {
            let padded = size + before + after + between.pin() * (size - 1).max(0);
            let is_sane =
                [before, after, between].iter().all(|amount| amount.sample.unsigned_abs() < 1 << 62);
            (is_sane && between >= 0 && padded >= 0).then_some(padded) // (C3)
        };
        let sizes: Option<Vec<_>> = padding.iter().zip(self.sizes()).map(size).collect();
        let sizes = (sizes.filter(|_| padding.len() == self.rank()))
            .ok_or_else(|| invalid!("cannot pad {self} by {padding:?}"))?;
        if padding.as_flattened().iter().all(|amount| amount.is(0)) {
            return Ok(self);
        }
        let is_open = any_open(padding.as_flattened()) || self.has_open_size();
        if is_open && padding.as_flattened().iter().any(|amount| amount.bounds()[0] < 0) {
            // With open sizes, a pad only adds.
            let wider =
                self.pad(fill, &padding.iter().map(|amounts| amounts.map(|it| it.max(0))).collect_vec())?;
            let starts = padding.iter().map(|[before, ..]| (-*before).max(0)).collect_vec();
            let limits = starts.iter().zip(sizes).map(|(&start, size)| start + size).collect_vec();
            return wider.slice(&starts, &limits, &vec![1; self.rank()]);
        }
        let before = padding.iter().map(|amounts| amounts[0]).collect_vec();
        let padding = padding.iter().map(|amounts| amounts.map(|amount| amount.sample)).collect();
        self.builder.open_op1(Hlo::Pad { operand: self, fill, padding }, self.with_sizes(sizes), &before)
    }

    /// Pads one axis.
    pub fn pad_axis(
        self,
        fill: Self,
        axis: usize,
        before: impl Into<Size<'c>>,
        after: impl Into<Size<'c>>,
    ) -> Result<Self> {
        self.check_axes(&[axis])?;
        let mut padding = vec![[Size::from(0); 3]; self.rank()];
        padding[axis] = [before.into(), after.into(), 0.into()];
        self.pad(fill, &padding)
    }

    /// The same value, which XLA computes in full before anything uses it.
    pub fn barrier(self) -> Self {
        self.alike(Hlo::Barrier(vec![self]), self.dtype())
    }
}

impl<'c> Builder<'c> {
    pub fn concat(&'c self, parts: &[Value<'c>], axis: usize) -> Result<Value<'c>> {
        let &first = parts.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?; // (C3)
        let (mut sizes, mut length) = (first.sizes(), Size::from(0));
        first.check_axes(&[axis])?;
        for &part in parts {
            sizes[axis] = part.size(axis)?;
            let fits = part.sized_type() == first.with_sizes(&sizes);
            ensure!(fits, "cannot join {first} and {part} on axis {axis}"); // (C2)
            length = length + sizes[axis];
        }
        sizes[axis] = length;
        match parts.iter().copied().filter(|part| !part.sizes()[axis].is(0)).collect_vec().as_slice() {
            [] => Ok(first),
            [only] => Ok(*only),
            parts => {
                self.open_op1(Hlo::Concatenate { parts: parts.to_vec(), axis }, first.with_sizes(sizes), &[])
            }
        }
    }

    /// Joins values of one shape along a new axis.
    pub fn stack(&'c self, parts: &[Value<'c>], axis: usize) -> Result<Value<'c>> {
        let parts: Vec<_> = parts.iter().map(|part| part.expand_dims(axis)).try_collect()?;
        self.concat(&parts, axis)
    }
}
