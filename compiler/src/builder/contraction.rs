//! Matrix products and convolutions.

use itertools::{Itertools, izip};
use tf2hlo_tensor::DType;

use super::reduction::{padding_attr, padding_of, window_attr};
use super::{Value, Window, ints_of, numbers_attr, numbers_field};
use crate::error::{Result, ensure};
use crate::ir::{Attr, Operation};

/// StableHLO's `dot_general`. Each field has the left operand's axes, then the right's.
/// The result has the batch axes, the left's other axes, and the right's other axes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dot {
    pub batch: [Vec<usize>; 2],
    pub contract: [Vec<usize>; 2],
}

/// A convolution of `[batch, space..., in]` by `[space..., in / groups, out]`, which gives
/// `[batch, space..., out]`. Other layouts are transposed to this one, and XLA folds that away.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// One for each spatial axis, with the kernel's size.
    pub windows: Vec<Window>,
    pub feature_groups: i64,
    pub batch_groups: i64,
}

impl Dot {
    /// Contracts one axis of each operand.
    pub fn over(left: usize, right: usize) -> Self {
        Self { contract: [vec![left], vec![right]], ..Self::default() }
    }

    pub fn of(op: Operation) -> Self {
        let sides = |kind| {
            ["lhs", "rhs"]
                .map(|side| numbers_field(op, "dot_dimension_numbers", &format!("{side}_{kind}_dimensions")))
        };
        Self { batch: sides("batching"), contract: sides("contracting") }
    }
}

impl Convolution {
    pub fn of(op: Operation, kernel: Value) -> Self {
        let [strides, bases, dilations] =
            ["window_strides", "lhs_dilation", "rhs_dilation"].map(|name| ints_of(op, name));
        let windows = izip!(kernel.dims(), strides, padding_of(op), bases, dilations).map(
            |(&size, stride, padding, base_dilation, dilation)| Window {
                size,
                stride,
                padding,
                base_dilation,
                dilation,
            },
        );
        let groups = |name| ints_of(op, name).pop().unwrap_or(1);
        Self {
            windows: windows.collect(),
            feature_groups: groups("feature_group_count"),
            batch_groups: groups("batch_group_count"),
        }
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
        let Dot { batch, contract } = how;
        self.check_factor(other)?;
        let used = [0, 1].map(|side| [&batch[side][..], &contract[side]].concat());
        self.check_axes(&used[0])?;
        other.check_axes(&used[1])?;
        let fits = batch[0].len() == batch[1].len() && self.dims_at(&used[0])? == other.dims_at(&used[1])?;
        ensure!(fits, "axes {:?} of {self} do not match axes {:?} of {other}", used[0], used[1]); // (C9), (C10)
        let free = [self.dims_at(&self.other_axes(&used[0]))?, other.dims_at(&other.other_axes(&used[1]))?];
        let dims = [self.dims_at(&batch[0])?, free.concat()].concat();
        let lists = [
            ("lhs_batching_dimensions", &batch[0][..]),
            ("rhs_batching_dimensions", &batch[1]),
            ("lhs_contracting_dimensions", &contract[0]),
            ("rhs_contracting_dimensions", &contract[1]),
        ];
        let attrs = [("dot_dimension_numbers", numbers_attr("dot", &lists, None))];
        self.builder.op1("stablehlo.dot_general", &[self, other], &attrs, self.with_dims(dims))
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
        let space: String = (0..windows.len()).map(|axis| format!("{axis}, ")).collect();
        let layout = format!("conv<[b, {space}f]x[{space}i, o]->[b, {space}f]>");
        let attrs = [
            ("dimension_numbers", Attr::Dialect("stablehlo".into(), layout)),
            ("window_strides", window_attr(windows, |w| w.stride)),
            ("padding", padding_attr(windows)?),
            ("lhs_dilation", window_attr(windows, |w| w.base_dilation)),
            ("rhs_dilation", window_attr(windows, |w| w.dilation)),
            ("feature_group_count", Attr::Int(feature_groups)),
            ("batch_group_count", Attr::Int(batch_groups)),
        ];
        self.builder.op1("stablehlo.convolution", &[self, kernel], &attrs, self.with_dims(dims))
    }
}
