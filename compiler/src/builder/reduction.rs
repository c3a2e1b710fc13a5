//! Reductions, windows and sorting.
//!
//! Their regions work on scalars, and must not use values from outside but for constants made
//! inside them. An initial value must be an identity of its reducer, as XLA may use it many times.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Scalar};

use super::region::types_of;
use super::{Builder, Size, SizedType, Value};
use crate::error::{Result, ensure};
use crate::ir::Block;
use crate::ir::hlo::{Hlo, Window};

fn window_positions<'c>(x: Value<'c>, windows: &[Window]) -> Result<Vec<Size<'c>>> {
    ensure!(windows.len() == x.rank(), "a window of rank {} does not fit {x}", windows.len());
    windows.iter().zip(x.sizes()).map(|(&window, size)| size.positions(window)).collect()
}

/// The scalar types of inputs that must all have one shape.
fn element_types<'c>(inputs: &[Value<'c>]) -> Result<Vec<SizedType<'c>>> {
    let same = inputs.iter().map(|input| input.sizes()).all_equal_value().is_ok();
    ensure!(same, "expected tensors of one shape, found ({})", inputs.iter().join(", "));
    Ok(inputs.iter().map(|input| input.with_sizes([])).collect())
}

impl<'c> Builder<'c> {
    /// A region that combines two sets of scalars, one for each input.
    pub fn reducer(
        &'c self,
        inputs: &[Value<'c>],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Block<'c>> {
        let types = element_types(inputs)?;
        self.region(&[&types[..], &types].concat(), &types, |both| {
            combine(&both[..types.len()], &both[types.len()..])
        })
    }

    fn check_initial(inputs: &[Value<'c>], initial: &[Value<'c>]) -> Result<()> {
        let fits = types_of(initial) == element_types(inputs)?;
        ensure!(fits, "cannot reduce ({}) from ({})", inputs.iter().join(", "), initial.iter().join(", "));
        Ok(())
    }

    /// Reduces several tensors of one shape together.
    pub fn reduce(
        &'c self,
        inputs: &[Value<'c>],
        initial: &[Value<'c>],
        axes: &[usize],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        Self::check_initial(inputs, initial)?;
        let combine = self.reducer(inputs, combine)?;
        inputs[0].check_axes(axes)?;
        let sizes = inputs[0].sizes_at(&inputs[0].other_axes(axes))?;
        let results = inputs.iter().map(|input| input.with_sizes(&sizes)).collect_vec();
        let axes = axes.iter().copied().sorted().collect();
        self.open_op(
            Hlo::Reduce { inputs: inputs.to_vec(), initial: initial.to_vec(), axes, combine },
            &results,
        )
    }

    /// Reduces each position of a window. Padding holds the initial values.
    pub fn reduce_window(
        &'c self,
        inputs: &[Value<'c>],
        initial: &[Value<'c>],
        windows: &[Window],
        combine: impl FnOnce(&[Value<'c>], &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        Self::check_initial(inputs, initial)?;
        let combine = self.reducer(inputs, combine)?;
        let sizes = window_positions(inputs[0], windows)?;
        let results = inputs.iter().map(|input| input.with_sizes(&sizes)).collect_vec();
        let (inputs, initial, windows) = (inputs.to_vec(), initial.to_vec(), windows.to_vec());
        self.open_op(Hlo::ReduceWindow { inputs, initial, windows, combine }, &results)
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
        let region = self.region(&pairs, &[SizedType::new(DType::Bool, [])], |pairs| {
            let (left, right): (Vec<_>, Vec<_>) =
                pairs.iter().copied().tuples().unzip::<Value, Value, _, _>();
            Ok(vec![before(&left, &right)?])
        })?;
        self.open_op(Hlo::Sort { inputs: inputs.to_vec(), axis, before: region }, &types_of(inputs))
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
        let (b, scalar) = (self.builder, self.with_sizes([]));
        let expected = self.with_sizes(window_positions(self, windows)?);
        ensure!(source.sized_type() == expected, "the windows of {self} give {expected}, not {source}"); // (C2)
        ensure!(initial.sized_type() == scalar, "the initial value is {initial}, expected {scalar}"); // (C3)
        ensure!(
            windows.iter().all(|w| w.dilation == 1 && w.base_dilation == 1),
            "the window cannot be dilated"
        );
        let flag = [SizedType::new(DType::Bool, [])];
        let keep = b.region(&[scalar.clone(), scalar], &flag, |pair| Ok(vec![keep(pair[0], pair[1])?]))?;
        let combine = b.reducer(&[self], |a, b| Ok(vec![combine(a[0], b[0])?]))?;
        let windows = windows.to_vec();
        b.op1(
            Hlo::SelectAndScatter { operand: self, source, initial, windows, keep, combine },
            self.ty.clone(),
        )
    }
}
