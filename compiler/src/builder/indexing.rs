//! Reading and writing at indices that are known only at run time.
//!
//! As in StableHLO, reads clamp their indices and scatters drop what falls outside. Where
//! TensorFlow raises an error instead, the rule adds a check.

use itertools::Itertools;

use super::Value;
use crate::error::{Result, ensure};
use crate::ir::hlo::{Gather, Hlo, Scatter};

impl<'c> Value<'c> {
    /// The batch sizes of `indices`, whose last axis holds one component for each of `axes`.
    fn index_batch(self, indices: Self, axes: &[usize]) -> Result<&'c [i64]> {
        let (batch, [components]) = indices.trailing()?;
        self.check_axes(axes)?;
        let fits = indices.dtype().is_integer() && components == axes.len() as i64;
        ensure!(fits, "{indices} cannot index axes {axes:?} of {self}");
        Ok(batch)
    }

    pub fn gather(self, indices: Self, how: &Gather) -> Result<Self> {
        let Gather { offset_dims, collapsed_slice_dims: collapsed, start_index_map, slice_sizes } = how;
        let mut dims = self.index_batch(indices, start_index_map)?.to_vec();
        self.check_axes(collapsed)?;
        let kept = self.other_axes(collapsed);
        let valid = slice_sizes.len() == self.rank()
            && collapsed.is_sorted()
            && collapsed.iter().all(|&axis| slice_sizes[axis] <= 1) // (C9)
            && kept.iter().all(|&axis| (0..=self.dims()[axis]).contains(&slice_sizes[axis])) // (C21)
            && offset_dims.len() == kept.len() // (C1)
            && offset_dims.is_sorted_by(|a, b| a < b)
            && offset_dims.iter().all(|&axis| axis < dims.len() + kept.len()); // (C5)
        ensure!(valid, "cannot gather from {self} with {how:?}");
        for (&at, axis) in offset_dims.iter().zip(kept) {
            dims.insert(at, slice_sizes[axis]);
        }
        if self.count() == 0 || dims.contains(&0) {
            return self.builder.full(self.dtype(), &dims, 0);
        }
        self.builder.op1(Hlo::Gather { operand: self, indices, how: how.clone() }, self.with_dims(dims))
    }

    /// NumPy's `take`: the axes of `indices` replace `axis`.
    pub fn take(self, indices: Self, axis: usize) -> Result<Self> {
        self.check_axes(&[axis])?;
        let mut slice_sizes = self.dims().to_vec();
        slice_sizes[axis] = 1;
        let offset_dims = (0..axis).chain(axis + indices.rank()..self.rank() + indices.rank() - 1).collect();
        let how = Gather {
            offset_dims,
            collapsed_slice_dims: vec![axis],
            start_index_map: vec![axis],
            slice_sizes,
        };
        self.gather(indices.expand_dims(indices.rank())?, &how)
    }

    /// Applies `combine(old, update)` wherever the indices point.
    pub fn scatter(
        self,
        indices: Self,
        updates: Self,
        how: &Scatter,
        combine: impl FnOnce(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        let Scatter {
            update_window_dims: window,
            inserted_window_dims: inserted,
            scatter_dims_to_operand_dims: map,
        } = how;
        let batch = self.index_batch(indices, map)?;
        self.check_axes(inserted)?;
        let (sizes, room) = (updates.dims_at(window)?, self.dims_at(&self.other_axes(inserted))?);
        let valid = updates.dtype() == self.dtype()
            && window.is_sorted_by(|a, b| a < b)
            && inserted.is_sorted()
            && updates.dims_at(&updates.other_axes(window))? == batch // (C4)
            && sizes.len() == room.len() // (C2)
            && sizes.iter().zip(&room).all(|(size, room)| size <= room);
        ensure!(valid, "updates {updates} do not fit indices {indices} into {self}");
        if self.count() == 0 || updates.count() == 0 {
            return Ok(self);
        }
        let combine = self.builder.reducer(&[self], |old, new| Ok(vec![combine(old[0], new[0])?]))?;
        self.builder
            .op1(Hlo::Scatter { operand: self, indices, updates, how: how.clone(), combine }, self.ty.clone())
    }

    fn check_block(self, starts: &[Self], sizes: &[i64]) -> Result<()> {
        let valid = starts.len() == self.rank()
            && starts.iter().all(|start| start.rank() == 0 && start.dtype().is_integer())
            && starts.iter().map(|start| start.dtype()).all_equal();
        ensure!(valid, "({}) are not start indices into {self}", starts.iter().join(", "));
        let fits =
            sizes.len() == self.rank() && sizes.iter().zip(self.dims()).all(|(size, room)| size <= room);
        ensure!(fits, "a block of shape {sizes:?} does not fit in {self}");
        Ok(())
    }

    /// A block of the given sizes, from one scalar start for each axis.
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[i64]) -> Result<Self> {
        self.check_block(starts, sizes)?;
        if sizes == self.dims() {
            return Ok(self);
        }
        self.builder.op1(
            Hlo::DynamicSlice { operand: self, starts: starts.to_vec(), sizes: sizes.to_vec() },
            self.with_dims(sizes),
        )
    }

    /// This value with a block replaced.
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Result<Self> {
        self.check_block(starts, update.dims())?;
        ensure!(update.dtype() == self.dtype(), "cannot write {update} into {self}"); // (C2)
        if update.dims() == self.dims() {
            return Ok(update);
        }
        self.builder
            .op1(Hlo::DynamicUpdateSlice { operand: self, update, starts: starts.to_vec() }, self.ty.clone())
    }
}
