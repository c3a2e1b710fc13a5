//! TensorFlow's data formats and padding schemes.

use tf2hlo_tensor::Scalar;

use crate::builder::{SizedType, Window};
use crate::rules::prelude::*;

/// Where an op's `data_format` puts the channels.
#[derive(Clone, Copy)]
pub struct Layout {
    rank: usize,
    pub channels: usize,
}

impl Layout {
    pub fn of(op: &Op, rank: usize) -> Result<Self> {
        ensure!(rank >= 3, "a tensor of rank {rank} has no spatial axes");
        match op.optional_attr::<String>("data_format")?.as_deref() {
            None | Some("NHWC" | "NDHWC" | "CHANNELS_LAST") => Ok(Self { rank, channels: rank - 1 }),
            Some("NCHW" | "NCDHW" | "CHANNELS_FIRST") => Ok(Self { rank, channels: 1 }),
            Some(other) => Err(unsupported!("data format {other} is not supported")),
        }
    }

    /// From the op's format to channels last.
    pub fn inward(self, x: Value) -> Result<Value> {
        ensure!(x.rank() == self.rank, "expected a tensor of rank {}, found {x}", self.rank);
        x.move_axis(self.channels, self.rank - 1)
    }

    /// From channels last to the op's format.
    pub fn outward(self, x: Value) -> Result<Value> {
        x.move_axis(self.rank - 1, self.channels)
    }

    /// Like [`Self::inward`], for a list with one entry for each axis.
    pub fn reorder<T>(self, name: &str, mut list: Vec<T>) -> Result<Vec<T>> {
        ensure!(list.len() == self.rank, "`{name}` covers {} axes, expected {}", list.len(), self.rank);
        list[self.channels..].rotate_left(1);
        Ok(list)
    }

    /// The windows that the op's padding gives on a tensor of shape `dims`, one for each axis.
    /// The arguments and the result all have the channels last.
    pub fn windows<'c>(
        self,
        op: &Op,
        dims: &[Size<'c>],
        sizes: &[i64],
        strides: &[i64],
        dilations: &[i64],
    ) -> Result<Vec<Sliding<'c>>> {
        let scheme: String = op.attr("padding")?;
        let amounts: Vec<i64> = op.optional_attr("explicit_paddings")?.unwrap_or_default();
        let explicit = match scheme.as_str() {
            "EXPLICIT" => {
                let (pairs, rest) = amounts.as_chunks();
                let pairs = self.reorder("explicit_paddings", pairs.to_vec())?;
                let valid = rest.is_empty()
                    && amounts.iter().all(|amount| (0..=i32::MAX.into()).contains(amount))
                    && [pairs[0], pairs[self.rank - 1]] == [[0, 0]; 2];
                ensure!(valid, "`explicit_paddings` {amounts:?} must be spatial and not negative");
                pairs
            }
            "SAME" | "VALID" => {
                ensure!(amounts.is_empty(), "`explicit_paddings` must be empty with padding {scheme}");
                vec![[0, 0]; self.rank]
            }
            _ => return Err(invalid!("padding {scheme} is unknown")),
        };
        // Where SAME leaves elements over, the CPU's forward kernels for volumes drop them from both
        // ends. Their gradients and all other kernels drop them from the far end.
        let crops = (self.rank, self.channels) == (5, 4)
            && !op.is(Variant::Gradient)
            && dilations.iter().all(|&dilation| dilation == 1);
        let window = |(&length, &size, &stride, &dilation, padding): (&Size<'c>, _, _, _, [i64; 2])| {
            let shape = Window { size, stride, dilation, ..Window::UNIT };
            shape.positions(0)?;
            let mut window = Sliding { shape, padding: padding.map(Size::from) };
            if scheme == "SAME" {
                // Just enough for ceil(length / stride) positions, with the odd element after.
                let needed = window.span() - 1 - (length - 1) % stride;
                let total = if crops && length > 0 { needed } else { needed.max(0) };
                let before = total.max(0) / 2 - (-total).max(0) / 2;
                // More at the end adds no position, and makes the sum a number.
                window.padding = [before, total.constant().unwrap_or(window.span() - 1) - before];
            }
            // TensorFlow gives an empty result for a window that overhangs by less than two strides.
            let (room, span) = (length + window.padding[0] + window.padding[1], window.span());
            ensure!(room - span > -2 * stride, "a window that spans {span} elements does not fit in {room}");
            Ok(window)
        };
        itertools::izip!(dims, sizes, strides, dilations, explicit).map(window).collect()
    }
}

/// A window whose padding may depend on open sizes.
#[derive(Clone, Copy)]
pub struct Sliding<'c> {
    /// The window without its padding.
    pub shape: Window,
    pub padding: [Size<'c>; 2],
}

impl<'c> Sliding<'c> {
    /// The distance that it covers.
    pub fn span(self) -> i64 {
        (self.shape.size - 1) * self.shape.dilation + 1
    }

    /// The window with its padding, if that is the same for all sizes.
    pub fn fixed(self) -> Option<Window> {
        Some(Window { padding: [self.padding[0].constant()?, self.padding[1].constant()?], ..self.shape })
    }

    pub fn pin(self) -> Window {
        Window { padding: self.padding.map(Size::pin), ..self.shape }
    }

    /// The same window, padded or cut so that its last position ends with the axis.
    pub fn flush(self, length: Size<'c>, positions: Size<'c>) -> Self {
        let ([before, _], covered) = (self.padding, (positions - 1) * self.shape.stride + self.span());
        Self { padding: [before, covered - length - before], ..self }
    }

    /// The window that, with its taps reversed, takes each of the positions back to the elements that
    /// it covered on an axis of this length.
    pub fn transposed(self, length: Size<'c>, positions: Size<'c>) -> Self {
        let padding = self.flush(length, positions).padding.map(|amount| self.span() - 1 - amount);
        Self { shape: Window { stride: 1, base_dilation: self.shape.stride, ..self.shape }, padding }
    }
}

/// The shape that the windows give on a tensor of shape `dims`.
pub fn positions<'c>(windows: &[Sliding<'c>], dims: &[Size<'c>]) -> Result<Vec<Size<'c>>> {
    let count = |(window, &length): (&Sliding<'c>, &Size<'c>)| match window.fixed() {
        Some(window) => length.positions(window),
        None => (length + window.padding[0] + window.padding[1]).positions(window.shape),
    };
    windows.iter().zip(dims).map(count).collect()
}

/// Adds to `x` the padding that depends on open sizes, and gives the windows that do the rest.
pub fn pad_open<'c>(
    x: Value<'c>,
    windows: &[Sliding<'c>],
    fill: impl Into<Scalar>,
) -> Result<(Value<'c>, Vec<Window>)> {
    let split = |window: &Sliding<'c>| match window.fixed() {
        Some(fixed) => ([Size::from(0); 3], fixed),
        None => ([window.padding[0], window.padding[1], 0.into()], window.shape),
    };
    let (padding, windows): (Vec<_>, Vec<_>) = windows.iter().map(split).unzip();
    Ok((x.pad(x.scalar_like(fill), &padding)?, windows))
}

/// Folds each position of the windows.
pub fn fold<'c>(
    x: Value<'c>,
    windows: &[Sliding<'c>],
    identity: Scalar,
    combine: fn(Value<'c>, Value<'c>) -> Value<'c>,
) -> Result<Value<'c>> {
    let (x, windows) = pad_open(x, windows, identity)?;
    x.reduce_window(&windows, identity, combine)
}

pub fn expect_shape<'c>(name: &str, value: Value<'c>, sizes: impl Sizes<'c>) -> Result<()> {
    let sizes = sizes.to_sizes();
    ensure!(value.sizes() == sizes, "{name} is {value}, expected shape {sizes:?}");
    Ok(())
}

/// The shape that an input holds.
pub fn shape_input<'c>(op: &Op<'c>, index: usize) -> Result<Vec<Size<'c>>> {
    op.input(index)?.shape::<1>()?;
    let dims = op.sizes(index)?;
    SizedType::new(DType::Bool, &dims).check()?;
    Ok(dims)
}
