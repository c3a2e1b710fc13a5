//! Matrix products and convolutions.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::{Size, Value};
use crate::error::{Result, ensure};
use crate::ir::hlo::{Convolution, Dot, Hlo, Window};

impl Size<'_> {
    /// The number of positions that a window takes on an axis of this size.
    pub fn positions(self, window: Window) -> Result<Self> {
        let for_sample = window.positions(self.sample)?;
        if self.constant().is_some() {
            return Ok(for_sample.into());
        }
        let Window { size, stride, padding: [before, after], base_dilation, dilation } = window;
        let spread = if base_dilation == 1 { self } else { ((self - 1) * base_dilation + 1).max(0) };
        let room = spread + before + after - ((size - 1) * dilation + 1);
        Ok(if room < 0 { 0.into() } else { room / stride + 1 })
    }
}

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
        let fits =
            batch[0].len() == batch[1].len() && self.sizes_at(&used[0])? == other.sizes_at(&used[1])?;
        ensure!(fits, "axes {:?} of {self} do not match axes {:?} of {other}", used[0], used[1]); // (C9), (C10)
        let free = [self.sizes_at(&self.other_axes(&used[0]))?, other.sizes_at(&other.other_axes(&used[1]))?];
        let sizes = [self.sizes_at(&batch[0])?, free.concat()].concat();
        self.builder.open_op1(
            Hlo::Dot { left: self, right: other, how: how.clone(), precision: None },
            self.with_sizes(sizes),
            &[],
        )
    }

    /// The product of the last two axes, for operands with the same leading sizes.
    pub fn matmul(self, other: Self) -> Result<Self> {
        let (left, right) = (self.trailing_sizes::<2>()?.0.len(), other.trailing_sizes::<2>()?.0.len());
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
        let (batch, channels) = (self.size(0)?, self.dim(self.rank() - 1)?);
        let batch = if batch_groups == 1 { batch } else { batch.pin().into() };
        let divides = feature_groups > 0 && batch_groups > 0 && feature_groups.min(batch_groups) == 1 // (C21) to (C23)
            && inputs.checked_mul(feature_groups) == Some(channels) // (C14)
            && batch % batch_groups == 0 // (C10)
            && outputs % feature_groups.max(batch_groups) == 0; // (C15), (C16)
        ensure!(
            divides,
            "the channels of kernel {kernel} do not fit input {self} in {feature_groups} groups"
        );
        let space =
            self.sizes().into_iter().skip(1).zip(windows).map(|(size, &window)| size.positions(window));
        let sizes = [vec![batch / batch_groups], space.try_collect()?, vec![outputs.into()]].concat();
        if self.is_empty() || sizes.iter().any(|&size| size == 0) {
            return self.builder.full(self.dtype(), &sizes, 0);
        }
        self.builder.open_op1(
            Hlo::Convolution { input: self, kernel, how: how.clone(), precision: None },
            self.with_sizes(sizes),
            &[],
        )
    }
}
