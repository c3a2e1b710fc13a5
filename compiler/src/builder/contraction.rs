//! Matrix products and convolutions.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::Value;
use crate::error::{Result, ensure};
use crate::ir::hlo::{Convolution, Dot, Hlo};

impl<'c> Value<'c> {
    fn check_factor(self, other: Self) -> Result<()> {
        ensure!(
            self.dtype() == other.dtype() && self.dtype() != DType::Bool,
            "cannot multiply {self} by {other}"
        );
        Ok(())
    }

    pub fn dot(self, other: Self, how: &Dot) -> Result<Self> {
        let batch = &how.batch;
        self.check_factor(other)?;
        let used = [0, 1].map(|side| how.used(side));
        self.check_axes(&used[0])?;
        other.check_axes(&used[1])?;
        let fits = batch[0].len() == batch[1].len() && self.dims_at(&used[0])? == other.dims_at(&used[1])?;
        ensure!(fits, "axes {:?} of {self} do not match axes {:?} of {other}", used[0], used[1]); // (C9), (C10)
        let free = [self.dims_at(&self.other_axes(&used[0]))?, other.dims_at(&other.other_axes(&used[1]))?];
        let dims = [self.dims_at(&batch[0])?, free.concat()].concat();
        self.builder.op1(
            Hlo::Dot { left: self, right: other, how: how.clone(), precision: None },
            self.with_dims(dims),
        )
    }

    /// The product of the last two axes, for operands with the same leading sizes.
    pub fn matmul(self, other: Self) -> Result<Self> {
        let (left, right) = (self.trailing::<2>()?.0.len(), other.trailing::<2>()?.0.len());
        self.dot(
            other,
            &Dot { batch: [(0..left).collect(), (0..right).collect()], ..Dot::over(left + 1, right) },
        )
    }

    pub fn convolve(self, kernel: Self, how: &Convolution) -> Result<Self> {
        let &Convolution { ref windows, feature_groups, batch_groups } = how;
        self.check_factor(kernel)?;
        let (taps, [inputs, outputs]) = kernel.trailing()?;
        let fits = self.rank() == kernel.rank() && taps.iter().eq(windows.iter().map(|window| &window.size));
        ensure!(fits, "kernel {kernel} does not fit input {self}"); // (C1)
        let (batch, channels) = (self.dims()[0], self.dims()[self.rank() - 1]);
        let divides = feature_groups > 0 && batch_groups > 0 && feature_groups.min(batch_groups) == 1 // (C21) to (C23)
            && inputs.checked_mul(feature_groups) == Some(channels) // (C14)
            && batch % batch_groups == 0 // (C10)
            && outputs % feature_groups.max(batch_groups) == 0; // (C15), (C16)
        ensure!(
            divides,
            "the channels of kernel {kernel} do not fit input {self} in {feature_groups} groups"
        );
        let space = windows.iter().zip(&self.dims()[1..]).map(|(window, &size)| window.positions(size));
        let dims = [vec![batch / batch_groups], space.try_collect()?, vec![outputs]].concat();
        if self.count() == 0 || dims.contains(&0) {
            return self.builder.full(self.dtype(), &dims, 0);
        }
        self.builder.op1(
            Hlo::Convolution { input: self, kernel, how: how.clone(), precision: None },
            self.with_dims(dims),
        )
    }
}
