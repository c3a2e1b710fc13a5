//! Reading and writing at indices that are known only at run time.
//!
//! As in StableHLO, reads clamp their indices and scatters drop what falls outside. Where
//! TensorFlow raises an error instead, the rule adds a check.

use itertools::Itertools;

use super::size::samples;
use super::{Size, Sizes, Value, same_sizes};
use crate::error::{Result, ensure};
use crate::ir::hlo::{Gather, Hlo, Scatter};

impl Gather {
    /// Among the slice sizes, all of an axis, whose size may then stay open.
    pub const WHOLE: i64 = i64::MIN;
}

impl<'c> Value<'c> {
    /// The batch sizes of `indices`, whose last axis holds one component for each of `axes`.
    fn index_batch(self, indices: Self, axes: &[usize]) -> Result<Vec<Size<'c>>> {
        let (batch, [components]) = indices.trailing_sizes()?;
        self.check_axes(axes)?;
        let fits = indices.dtype().is_integer() && components.pin() == axes.len() as i64;
        ensure!(fits, "{indices} cannot index axes {axes:?} of {self}");
        Ok(batch)
    }

    pub fn gather(self, indices: Self, how: &Gather) -> Result<Self> {
        let Gather { offset_dims, collapsed_slice_dims: collapsed, start_index_map, slice_sizes } = how;
        let (mut sizes, own) = (self.index_batch(indices, start_index_map)?, self.sizes());
        self.check_axes(collapsed)?;
        let kept = self.other_axes(collapsed);
        let slice =
            slice_sizes.iter().zip(&own).map(|(&n, &all)| if n == Gather::WHOLE { all } else { n.into() });
        let slice = slice.collect_vec();
        let valid = slice_sizes.len() == self.rank()
            && collapsed.is_sorted()
            && collapsed.iter().all(|&axis| slice[axis].pin() <= 1) // (C9)
            && kept.iter().all(|&axis| slice[axis] >= 0 && slice[axis] <= own[axis]) // (C21)
            && offset_dims.len() == kept.len() // (C1)
            && offset_dims.is_sorted_by(|a, b| a < b)
            && offset_dims.iter().all(|&axis| axis < sizes.len() + kept.len()); // (C5)
        ensure!(valid, "cannot gather slices {slice:?} from {self} with {how:?}");
        for (&at, axis) in offset_dims.iter().zip(kept) {
            sizes.insert(at, slice[axis]);
        }
        if self.is_empty() || sizes.iter().any(|&size| size == 0) {
            return self.builder.full(self.dtype(), &sizes, 0);
        }
        let how = Gather { slice_sizes: samples(&slice), ..how.clone() };
        self.builder.open_op1(Hlo::Gather { operand: self, indices, how }, self.with_sizes(sizes), &slice)
    }

    /// NumPy's `take`: the axes of `indices` replace `axis`.
    pub fn take(self, indices: Self, axis: usize) -> Result<Self> {
        self.check_axes(&[axis])?;
        let mut slice_sizes = vec![Gather::WHOLE; self.rank()];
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
        let (sizes, window_axes) = (updates.sizes_at(window)?, self.other_axes(inserted));
        // A window may be open only where it covers a whole axis, on which no index moves it.
        let fits = |(&size, &axis): (&Size<'c>, &usize)| {
            let room = self.sizes()[axis];
            !map.contains(&axis) && size.sample == room.sample && size == room || size.pin() <= room.pin()
        };
        let valid = updates.dtype() == self.dtype()
            && window.is_sorted_by(|a, b| a < b)
            && inserted.is_sorted()
            && updates.sizes_at(&updates.other_axes(window))? == batch // (C4)
            && sizes.len() == window_axes.len() // (C2)
            && sizes.iter().zip(&window_axes).all(fits);
        ensure!(valid, "updates {updates} do not fit indices {indices} into {self}");
        if self.is_empty() || updates.is_empty() {
            return Ok(self);
        }
        if map.is_empty() {
            // There is no index by which to drop the updates that are padding.
            self.builder.pin_sizes(indices.raw);
        }
        let combine = self.builder.reducer(&[self], |old, new| Ok(vec![combine(old[0], new[0])?]))?;
        let scatter = Hlo::Scatter { operand: self, indices, updates, how: how.clone(), combine };
        self.builder.open_op1(scatter, self.sized_type(), &[])
    }

    fn check_block(self, starts: &[Self], sizes: &[Size<'c>]) -> Result<()> {
        let valid = starts.len() == self.rank()
            && starts.iter().all(|start| start.rank() == 0 && start.dtype().is_integer())
            && starts.iter().map(|start| start.dtype()).all_equal();
        ensure!(valid, "({}) are not start indices into {self}", starts.iter().join(", "));
        let fits =
            sizes.len() == self.rank() && sizes.iter().zip(self.sizes()).all(|(&size, room)| size <= room);
        ensure!(fits, "a block of shape {sizes:?} does not fit in {self}");
        Ok(())
    }

    /// A block of the given sizes, from one scalar start for each axis.
    pub fn dynamic_slice(self, starts: &[Self], sizes: impl Sizes<'c>) -> Result<Self> {
        let sizes = sizes.to_sizes();
        self.check_block(starts, &sizes)?;
        if same_sizes(&sizes, &self.sizes()) {
            return Ok(self);
        }
        let slice = Hlo::DynamicSlice { operand: self, starts: starts.to_vec(), sizes: samples(&sizes) };
        self.builder.open_op1(slice, self.with_sizes(&sizes), &[])
    }

    /// This value with a block replaced.
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Result<Self> {
        self.check_block(starts, &update.sizes())?;
        ensure!(update.dtype() == self.dtype(), "cannot write {update} into {self}"); // (C2)
        if same_sizes(&update.sizes(), &self.sizes()) {
            return Ok(update);
        }
        let op = Hlo::DynamicUpdateSlice { operand: self, update, starts: starts.to_vec() };
        self.builder.open_op1(op, self.sized_type(), &[])
    }
}
