//! Reductions, windows and sorting.
//!
//! Their regions work on scalars, and must not use values from outside but for constants made
//! inside them. An initial value must be an identity of its reducer, as XLA may use it many times.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::{Builder, Value, axes_attr};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Attr, Block, Operation};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    /// Before and after. Negative amounts cut.
    pub padding: [i64; 2],
    /// The distance between the input's elements.
    pub base_dilation: i64,
    /// The distance between the window's elements.
    pub dilation: i64,
}

impl Window {
    /// A window that leaves its axis as it is.
    pub const UNIT: Self = Self { size: 1, stride: 1, padding: [0, 0], base_dilation: 1, dilation: 1 };

    /// The number of positions that the window takes on an axis of this size.
    pub fn positions(self, size: i64) -> Result<i64> {
        let Self { stride, padding: [before, after], base_dilation, dilation, .. } = self;
        let in_range =
            [self.size, stride, base_dilation, dilation].iter().all(|n| (1..=i32::MAX.into()).contains(n));
        ensure!(
            in_range,
            "window size {}, stride {stride} and dilation {dilation} must be positive",
            self.size
        );
        let spread = |count: i64, gap: i64| (i128::from(count - 1) * i128::from(gap) + 1).max(0);
        let room = spread(size, base_dilation) + i128::from(before) + i128::from(after)
            - spread(self.size, dilation);
        let positions = if room < 0 { 0 } else { room / i128::from(stride) + 1 };
        positions.try_into().map_err(|_| invalid!("padding {before} and {after} is too large"))
    }
}

pub(super) fn window_attr(windows: &[Window], field: fn(&Window) -> i64) -> Attr {
    Attr::Ints(windows.iter().map(field).collect())
}

pub(super) fn padding_attr(windows: &[Window]) -> Result<Attr> {
    let amounts = windows.iter().flat_map(|window| window.padding).collect_vec();
    Ok(Attr::Dense(Tensor::new(&[windows.len() as i64, 2], &amounts)?))
}

/// Reads back the padding of a window or a convolution.
pub fn padding_of(op: Operation) -> Vec<[i64; 2]> {
    let (amounts, axes) = match op.attr("padding") {
        Some(Attr::Dense(amounts)) => (amounts.clone(), amounts.count() / 2),
        Some(Attr::Splat(amount, dims)) => (amount, dims[0] as usize),
        _ => return Vec::new(),
    };
    let amounts = amounts.scalars().cycle().map(|amount| amount.to_i128() as i64);
    amounts.tuples::<(_, _)>().take(axes).map(Into::into).collect()
}

fn window_positions(x: Value, windows: &[Window]) -> Result<Vec<i64>> {
    ensure!(windows.len() == x.rank(), "a window of rank {} does not fit {x}", windows.len());
    windows.iter().zip(x.dims()).map(|(window, &size)| window.positions(size)).collect()
}

/// The scalar types of inputs that must all have one shape.
fn element_types(inputs: &[Value]) -> Result<Vec<TensorType>> {
    let same = inputs.iter().map(|input| input.dims()).all_equal_value().is_ok();
    ensure!(same, "expected tensors of one shape, found ({})", inputs.iter().join(", "));
    Ok(inputs.iter().map(|input| input.with_dims([])).collect())
}

impl<'c> Builder<'c> {
    /// A region that combines two sets of scalars, one for each input.
    pub(super) fn reducer(
        &'c self,
        inputs: &[Value<'c>],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Block<'c>> {
        let types = element_types(inputs)?;
        self.region(&[&types[..], &types].concat(), &types, |both| {
            combine(&both[..types.len()], &both[types.len()..])
        })
    }

    fn with_initial(inputs: &[Value<'c>], initial: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let fits = super::region::types_of(initial) == element_types(inputs)?;
        ensure!(fits, "cannot reduce ({}) from ({})", inputs.iter().join(", "), initial.iter().join(", "));
        Ok([inputs, initial].concat())
    }

    /// Reduces several tensors of one shape together.
    pub fn reduce(
        &'c self,
        inputs: &[Value<'c>],
        initial: &[Value<'c>],
        axes: &[usize],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        let (operands, region) = (Self::with_initial(inputs, initial)?, self.reducer(inputs, combine)?);
        inputs[0].check_axes(axes)?;
        let dims = inputs[0].dims_at(&inputs[0].other_axes(axes))?;
        let results = inputs.iter().map(|input| input.with_dims(&*dims)).collect_vec();
        let attrs = [("dimensions", axes_attr(&axes.iter().copied().sorted().collect_vec()))];
        self.op("stablehlo.reduce", &operands, &attrs, &[region], &results)
    }

    /// Reduces each position of a window. Padding holds the initial values.
    pub fn reduce_window(
        &'c self,
        inputs: &[Value<'c>],
        initial: &[Value<'c>],
        windows: &[Window],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        let (operands, region) = (Self::with_initial(inputs, initial)?, self.reducer(inputs, combine)?);
        let dims = window_positions(inputs[0], windows)?;
        let attrs = [
            ("window_dimensions", window_attr(windows, |w| w.size)),
            ("window_strides", window_attr(windows, |w| w.stride)),
            ("base_dilations", window_attr(windows, |w| w.base_dilation)),
            ("window_dilations", window_attr(windows, |w| w.dilation)),
            ("padding", padding_attr(windows)?),
        ];
        let results = inputs.iter().map(|input| input.with_dims(&*dims)).collect_vec();
        self.op("stablehlo.reduce_window", &operands, &attrs, &[region], &results)
    }

    /// Sorts tensors of one shape together, stably. `before` gets one scalar of each, twice.
    pub fn sort(
        &'c self,
        inputs: &[Value<'c>],
        axis: usize,
        before: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Value<'c>>,
    ) -> Result<Vec<Value<'c>>> {
        let pairs = element_types(inputs)?.into_iter().flat_map(|ty| [ty.clone(), ty]).collect_vec();
        inputs[0].check_axes(&[axis])?;
        let region = self.region(&pairs, &[TensorType::new(DType::Bool, [])], |pairs| {
            let (left, right): (Vec<_>, Vec<_>) =
                pairs.iter().copied().tuples().unzip::<Value, Value, _, _>();
            Ok(vec![before(&left, &right)?])
        })?;
        let attrs = [("dimension", Attr::Int(axis as i64)), ("is_stable", Attr::Bool(true))];
        self.op("stablehlo.sort", inputs, &attrs, &[region], &super::region::types_of(inputs))
    }
}

impl<'c> Value<'c> {
    /// The least value of the element type; minus infinity for floats.
    pub fn lowest(self) -> Scalar {
        match self.dtype().integer_range() {
            Some((least, _)) => least.into(),
            None if self.dtype() == DType::Bool => false.into(),
            None => f64::NEG_INFINITY.into(),
        }
    }

    /// The greatest value of the element type; infinity for floats.
    pub fn highest(self) -> Scalar {
        self.dtype().integer_range().map_or(f64::INFINITY.into(), |(_, most)| most.into())
    }

    /// Folds the given axes away.
    pub fn reduce(
        self,
        axes: &[usize],
        identity: impl Into<Scalar>,
        combine: impl FnOnce(Self, Self) -> Self,
    ) -> Result<Self> {
        if axes.is_empty() {
            return Ok(self);
        }
        let initial = self.scalar_like(identity);
        Ok(self.builder.reduce(&[self], &[initial], axes, |a, b| Ok(vec![combine(a[0], b[0])]))?[0])
    }

    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        self.reduce(axes, 0, |a, b| a + b)
    }

    /// The greatest element, or NaN if there is one.
    pub fn reduce_max(self, axes: &[usize]) -> Result<Self> {
        self.reduce(axes, self.lowest(), Self::max)
    }

    /// The least element, or NaN if there is one.
    pub fn reduce_min(self, axes: &[usize]) -> Result<Self> {
        self.reduce(axes, self.highest(), Self::min)
    }

    pub fn all(self, axes: &[usize]) -> Result<Self> {
        self.reduce(axes, true, |a, b| a & b)
    }

    pub fn any(self, axes: &[usize]) -> Result<Self> {
        self.reduce(axes, false, |a, b| a | b)
    }

    /// Gives a reduction over `axes` those axes back, with size 1.
    pub fn keep_dims(self, axes: &[usize]) -> Result<Self> {
        axes.iter().sorted().try_fold(self, |value, &axis| value.expand_dims(axis))
    }

    /// Folds each position of a window.
    pub fn reduce_window(
        self,
        windows: &[Window],
        identity: impl Into<Scalar>,
        combine: impl FnOnce(Self, Self) -> Self,
    ) -> Result<Self> {
        let initial = self.scalar_like(identity);
        Ok(self.builder.reduce_window(&[self], &[initial], windows, |a, b| Ok(vec![combine(a[0], b[0])]))?[0])
    }

    /// Combines each element of `source` into the element that its window selects. `keep` says
    /// whether the choice so far wins over the next element.
    pub fn select_and_scatter(
        self,
        source: Self,
        initial: Self,
        windows: &[Window],
        keep: impl FnOnce(Self, Self) -> Result<Self>,
        combine: impl FnOnce(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        let (b, scalar) = (self.builder, self.with_dims([]));
        let expected = self.with_dims(window_positions(self, windows)?);
        ensure!(*source.ty == expected, "the windows of {self} give {expected}, not {source}"); // (C2)
        ensure!(*initial.ty == scalar, "the initial value is {initial}, expected {scalar}"); // (C3)
        ensure!(
            windows.iter().all(|w| w.dilation == 1 && w.base_dilation == 1),
            "the window cannot be dilated"
        );
        let flag = [TensorType::new(DType::Bool, [])];
        let select = b.region(&[scalar.clone(), scalar], &flag, |pair| Ok(vec![keep(pair[0], pair[1])?]))?;
        let scatter = b.reducer(&[self], |a, b| Ok(vec![combine(a[0], b[0])?]))?;
        let attrs = [
            ("window_dimensions", window_attr(windows, |w| w.size)),
            ("window_strides", window_attr(windows, |w| w.stride)),
            ("padding", padding_attr(windows)?),
        ];
        let results = std::slice::from_ref(self.ty);
        Ok(b.op(
            "stablehlo.select_and_scatter",
            &[self, source, initial],
            &attrs,
            &[select, scatter],
            results,
        )?[0])
    }
}
