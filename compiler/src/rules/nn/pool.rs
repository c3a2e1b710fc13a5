//! The windows of all pooling ops, and average pooling.

use super::window::{Layout, expect_shape, positions, shape_input, transposed};
use crate::builder::Window;
use crate::rules::prelude::*;

/// The pooling that an op is, or is a gradient of. Everything here has the channels last.
pub struct Pool {
    pub layout: Layout,
    /// One for each axis.
    pub windows: Vec<Window>,
    pub input: Vec<i64>,
    pub output: Vec<i64>,
}

impl Pool {
    /// From the shape of the pooled tensor as the op has it.
    pub fn of(op: &Op, input: &[i64]) -> Result<Self> {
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
        let overlaps = windows.iter().all(|window| window.padding.iter().all(|&amount| amount < window.size));
        ensure!(overlaps, "the padding must be smaller than the window");
        let output = positions(&windows, &input)?;
        let windows =
            itertools::izip!(windows, &input, &output).map(|(w, &length, &count)| trimmed(w, length, count));
        Ok(Self { layout, windows: windows.collect(), input, output })
    }

    /// An input that has one element for each position of the window.
    pub fn pooled<'c>(&self, op: &Op<'c>, index: usize) -> Result<Value<'c>> {
        let value = self.layout.inward(op.input(index)?)?;
        expect_shape(&op.input_name(index), value, &self.output)?;
        Ok(value)
    }

    /// Divides each position by the number of elements in its window, not counting padding.
    fn divide<'c>(&self, sums: Value<'c>) -> Result<Value<'c>> {
        let (mut counts, rank) = (sums.scalar_like(1), sums.rank());
        for (axis, window) in self.windows.iter().enumerate().filter(|(_, window)| window.size > 1) {
            if window.padding == [0, 0] {
                counts = counts * window.size;
                continue;
            }
            let dims = [vec![self.output[axis]], vec![1; rank - 1 - axis]].concat();
            let start = sums.builder().iota(DType::I64, &dims, 0)? * window.stride - window.padding[0];
            counts =
                counts * ((start + window.size).min(self.input[axis]) - start.max(0)).convert(sums.dtype());
        }
        Ok(sums / counts)
    }
}

/// The window without the padding that all of its positions cover, but for one element at each end.
/// XLA visits padding too, so a window far larger than its axis would take for ever.
fn trimmed(window: Window, length: i64, positions: i64) -> Window {
    if positions == 0 {
        return window;
    }
    let Window { size, stride, padding: [before, after], .. } = window;
    let front = (before - (positions - 1) * stride - 1).max(0);
    let back = (size - before - length - 1).max(0);
    Window { size: size - front - back, padding: [before - front, after - back], ..window }
}

fn average(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let pool = Pool::of(op, x.dims())?;
    let sums = pool.layout.inward(x)?.widen().reduce_window(&pool.windows, 0, |a, b| a + b)?;
    op.result(pool.layout.outward(pool.divide(sums)?.convert(x.dtype()))?)
}

/// Each element sums its shares of the windows that cover it.
fn average_gradient(op: &Op) -> Lowered {
    let dims = shape_input(op, 0)?;
    let pool = Pool::of(op, &dims)?;
    let gradient = pool.pooled(op, 1)?;
    if gradient.count() == 0 {
        return op.result(op.b.full(gradient.dtype(), &dims, 0)?);
    }
    let (padding, windows): (Vec<_>, Vec<_>) = itertools::izip!(&pool.windows, &pool.input, &pool.output)
        .map(|(&window, &length, &positions)| transposed(window, length, positions))
        .map(|w| ([w.padding[0], w.padding[1], w.base_dilation - 1], Window { size: w.size, ..Window::UNIT }))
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
