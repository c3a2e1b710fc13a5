//! TensorFlow's data formats and padding schemes.

use crate::builder::Window;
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
    pub fn windows(
        self,
        op: &Op,
        dims: &[i64],
        sizes: &[i64],
        strides: &[i64],
        dilations: &[i64],
    ) -> Result<Vec<Window>> {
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
        let window = |(&length, &size, &stride, &dilation, padding)| {
            let mut window = Window { size, stride, dilation, padding, ..Window::UNIT };
            window.positions(length)?;
            if scheme == "SAME" {
                // Just enough for ceil(length / stride) positions, with the odd element after.
                let needed = span(window) - 1 - (length - 1).rem_euclid(stride);
                let total = if crops { needed } else { needed.max(0) };
                window.padding = [total / 2, total - total / 2];
            }
            // TensorFlow gives an empty result for a window that overhangs by less than two strides.
            let room = length.saturating_add(window.padding[0] + window.padding[1]);
            ensure!(
                room - span(window) > -2 * stride,
                "a window that spans {} elements does not fit in {room}",
                span(window)
            );
            Ok(window)
        };
        itertools::izip!(dims, sizes, strides, dilations, explicit).map(window).collect()
    }
}

/// The distance that a window covers.
fn span(window: Window) -> i64 {
    (window.size - 1) * window.dilation + 1
}

/// The shape that the windows give on a tensor of shape `dims`.
pub fn positions(windows: &[Window], dims: &[i64]) -> Result<Vec<i64>> {
    windows.iter().zip(dims).map(|(window, &length)| window.positions(length)).collect()
}

/// The same window, padded or cut so that its last position ends with the axis.
pub fn flush(window: Window, length: i64, positions: i64) -> Window {
    let [before, _] = window.padding;
    Window { padding: [before, (positions - 1) * window.stride + span(window) - length - before], ..window }
}

/// The window that, with its taps reversed, takes each of the positions back to the elements that
/// it covered on an axis of this length.
pub fn transposed(window: Window, length: i64, positions: i64) -> Window {
    let padding = flush(window, length, positions).padding.map(|amount| span(window) - 1 - amount);
    Window { stride: 1, base_dilation: window.stride, padding, ..window }
}

pub fn expect_shape<'c>(name: &str, value: Value<'c>, sizes: impl Sizes<'c>) -> Result<()> {
    let sizes = sizes.to_sizes();
    ensure!(value.sizes() == sizes, "{name} is {value}, expected shape {sizes:?}");
    Ok(())
}

/// The shape that an input holds.
pub fn shape_input(op: &Op, index: usize) -> Result<Vec<i64>> {
    op.input(index)?.shape::<1>()?;
    let dims = op.ints(index)?;
    tf2hlo_tensor::TensorType::new(DType::Bool, &*dims).count()?;
    Ok(dims)
}
