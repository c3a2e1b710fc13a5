//! The maximum or the sum of each window.

use std::ops::Range;

use crate::call::Call;
use crate::simd::*;
use crate::threads::{self, piece};
use crate::{Method, PANEL};

pub fn run(call: &Call) {
    let ([.., channels], [down, across]) = (call.dims, call.kernel.axes);
    let (rows, width) = (call.pixels.rows(), call.pixels.sizes[2]);
    let threads = threads::count_for((4 * rows * width * channels).saturating_mul(down.taps * across.taps));
    // A global pooling has too few rows to share.
    let (row_pieces, channel_pieces) = (rows.min(4 * threads), threads.div_ceil(rows).min(channels / PANEL));
    threads::run(threads, row_pieces * channel_pieces, &|task| {
        let mut lanes = piece(channels - channels % PANEL, PANEL, channel_pieces, task % channel_pieces);
        if channels - lanes.end < PANEL {
            lanes.end = channels;
        }
        for index in piece(rows, 1, row_pieces, task / channel_pieces) {
            // SAFETY: each task has its own rows and channels, and at least a line of those.
            vectorized!(simd => unsafe { row(simd, call, call.pixels.row_place(index), lanes.clone()) });
        }
    });
}

/// # Safety
/// The row and the channels are inside the result, are no other thread's, and fill a line.
#[inline(always)]
unsafe fn row<S: Simd>(simd: S, call: &Call, index: usize, lanes: Range<usize>) {
    let ([_, height, width, channels], [down, across]) = (call.dims, call.kernel.axes);
    let (image, y, part) = (index / height, index % height, &call.parts[0]);
    let (is_max, [floor, fill]) = match call.kernel.method {
        Method::Max { floor, fill } => (true, [floor, fill]),
        _ => (false, [0.0; 2]),
    };
    // Each row of a window is reduced alone, which keeps long sums accurate and reads memory in order.
    let whole = lanes.len() - lanes.len() % PANEL;
    for x in 0..call.pixels.sizes[2] {
        let out = unsafe { call.output.0.add((index * width + x) * channels + lanes.start) };
        let left = (0..across.taps).find(|&tap| across.source(x, tap).is_some()).unwrap_or(0);
        let inside = (left..across.taps).take_while(|&tap| across.source(x, tap).is_some()).count();
        let is_padded =
            inside < across.taps || down.source(y, 0).and(down.source(y, down.taps - 1)).is_none();
        let start = Line::splat(simd, if is_padded && fill > floor { fill } else { floor });
        for lane in cover(lanes.len(), PANEL) {
            unsafe { store(out.add(lane), start) };
        }
        for tap in 0..down.taps {
            let Some((row, column)) = down.source(y, tap).zip(across.source(x, left)) else { continue };
            let first = part.data[part.index(image, row, column) + lanes.start..].as_ptr();
            macro_rules! reduced {
                ($lane:expr) => {{
                    let (mut total, before) = (start, unsafe { load::<S, Line<S>>(simd, out.add($lane)) });
                    for tap in 0..inside {
                        let value =
                            unsafe { load(simd, first.add(tap * across.dilation * channels + $lane)) };
                        total = combine(is_max, total, value);
                    }
                    combine(is_max, before, total)
                }};
            }
            // The last line may overlap the one before it, so it is read before that is written.
            let last = (whole < lanes.len()).then_some(lanes.len() - PANEL);
            let overlapping = match last {
                Some(lane) => reduced!(lane),
                None => start,
            };
            for lane in (0..whole).step_by(PANEL) {
                let total = reduced!(lane);
                unsafe { store(out.add(lane), total) };
            }
            if let Some(lane) = last {
                unsafe { store(out.add(lane), overlapping) };
            }
        }
    }
}

/// A maximum skips NaN, as TensorFlow's pooling does.
#[inline(always)]
fn combine<S: Simd>(is_max: bool, total: Line<S>, value: Line<S>) -> Line<S> {
    if is_max { value.simd_gt(total).select(value, total) } else { total + value }
}
