//! The windows of all pooling ops, and average pooling.

use super::window::{Layout, Sliding, expect_shape, fold, positions, shape_input};
use crate::builder::Window;
use crate::rules::prelude::*;

/// More padding than this is trimmed to the axis, whose size must then be a number.
const MAX_OPEN_PADDING: i64 = 256;

/// The pooling that an op is, or is a gradient of. Everything here has the channels last.
pub struct Pool<'c> {
    pub layout: Layout,
    /// One for each axis.
    pub windows: Vec<Sliding<'c>>,
    pub input: Vec<Size<'c>>,
    pub output: Vec<Size<'c>>,
}

impl<'c> Pool<'c> {
    /// From the shape of the pooled tensor as the op has it.
    pub fn of(op: &Op, input: &[Size<'c>]) -> Result<Self> {
        let rank = if op.is(Variant::Volume) { 5 } else { 4 };
        let layout = Layout::of(op, rank)?;
        let (sizes, strides) = match op.has_input("ksize") {
            true => (op.ints(op.input_count().saturating_sub(2))?, op.ints(op.input_count() - 1)?),
            false => (op.attr("ksize")?, op.attr("strides")?),
        };
        let (sizes, strides) = (layout.reorder("ksize", sizes)?, layout.reorder("strides", strides)?);
        let input = layout.reorder("input", input.to_vec())?;
        let windows = layout.windows(op, &input, &sizes, &strides, &vec![1; rank])?;
        // TensorFlow's kernel ignores such a stride, while its shape function does not.
        if sizes[rank - 1] == 1 && strides[rank - 1] != 1 {
            return Err(unsupported!("a stride over the channels needs a window over them"));
        }
        let overlaps = |&Sliding { shape, padding: [before, after] }: &Sliding| {
            before < shape.size && after + before.min(0) < shape.size
        };
        ensure!(windows.iter().all(overlaps), "the padding must be smaller than the window");
        let output = positions(&windows, &input)?;
        let windows =
            itertools::izip!(windows, &input, &output).map(|(w, &length, &count)| trimmed(w, length, count));
        Ok(Self { layout, windows: windows.collect(), input, output })
    }

    /// An input that has one element for each position of the window.
    pub fn pooled(&self, op: &Op<'c>, index: usize) -> Result<Value<'c>> {
        let value = self.layout.inward(op.input(index)?)?;
        expect_shape(&op.input_name(index), value, &self.output)?;
        Ok(value)
    }

    /// Divides each position by the number of elements in its window, not counting padding.
    fn divide(&self, sums: Value<'c>) -> Result<Value<'c>> {
        let (mut counts, rank) = (sums.scalar_like(1), sums.rank());
        for (axis, &Sliding { shape: window, padding }) in self.windows.iter().enumerate() {
            if window.size == 1 {
                continue;
            }
            if padding.iter().all(|amount| amount.is(0)) {
                counts = counts * window.size;
                continue;
            }
            let dims = [vec![self.output[axis]], vec![1.into(); rank - 1 - axis]].concat();
            let start = sums.builder().iota(DType::I64, &dims, 0)? * window.stride - padding[0];
            counts =
                counts * ((start + window.size).min(self.input[axis]) - start.max(0)).convert(sums.dtype());
        }
        Ok(sums / counts)
    }
}

/// The window without the padding that all of its positions cover, but for one element at each end.
/// XLA visits padding too, so a window far larger than its axis would take for ever.
fn trimmed<'c>(window: Sliding<'c>, length: Size<'c>, positions: Size<'c>) -> Sliding<'c> {
    let is_small = window.padding.iter().all(|amount| amount.bounds()[1] <= MAX_OPEN_PADDING);
    if is_small && length.constant().is_none() || positions == 0 {
        return window;
    }
    let (length, positions) = (length.pin(), positions.pin());
    let Window { size, stride, padding: [before, after], .. } = window.pin();
    let front = (before - (positions - 1) * stride - 1).max(0);
    let back = (size - before - length - 1).max(0);
    let padding = [before - front, after - back].map(Size::from);
    Sliding { shape: Window { size: size - front - back, ..window.shape }, padding }
}

fn average(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let pool = Pool::of(op, &x.sizes())?;
    let sums = fold(pool.layout.inward(x)?.widen(), &pool.windows, 0.into(), |a, b| a + b)?;
    op.result(pool.layout.outward(pool.divide(sums)?.convert(x.dtype()))?)
}

/// Each element sums its shares of the windows that cover it.
fn average_gradient(op: &Op) -> Lowered {
    let dims = shape_input(op, 0)?;
    let pool = Pool::of(op, &dims)?;
    let gradient = pool.pooled(op, 1)?;
    if gradient.is_empty() {
        return op.result(op.b.full(gradient.dtype(), &dims, 0)?);
    }
    let (padding, windows): (Vec<_>, Vec<_>) = itertools::izip!(&pool.windows, &pool.input, &pool.output)
        .map(|(&window, &length, &positions)| window.transposed(length, positions))
        .map(|Sliding { shape, padding: [before, after] }| {
            ([before, after, (shape.base_dilation - 1).into()], Window { size: shape.size, ..Window::UNIT })
        })
        .unzip();
    let shares = pool.divide(gradient.widen())?;
    let sums = shares.pad(shares.scalar_like(0), &padding)?.reduce_window(&windows, 0, |a, b| a + b)?;
    op.result(pool.layout.outward(sums.convert(gradient.dtype()))?)
}

pub const RULES: Rules = &[
    rule("AvgPool", average),
    rule("AvgPool3D", average).variant(&[Variant::Volume]),
    rule("AvgPool3DGrad", average_gradient).variant(&[Variant::Volume, Variant::Gradient]),
    rule("AvgPoolGrad", average_gradient).variant(&[Variant::Gradient]),
];
