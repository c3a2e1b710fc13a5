//! Depthwise convolution. A vector holds channels, and a run of pixels shares what it loads.

use crate::PANEL;
use crate::activation::clamp;
use crate::call::Call;
use crate::simd::*;
use crate::threads::{self, piece};

/// The pixels of a run, whose sums stay in registers.
const RUN: usize = 8;

pub fn run(call: &Call) {
    let [batch, height, width] = call.pixels.sizes;
    let threads = threads::count_for((2 * batch * height * width).saturating_mul(call.weights.len()));
    let (rows, across) = (batch * height, call.kernel.axes[1]);
    let pieces = rows.min(4 * threads);
    threads::run(threads, pieces, &|task| {
        for index in piece(rows, 1, pieces, task).map(|row| call.pixels.row_place(row)) {
            // SAFETY: each task has its own rows.
            unsafe {
                match (across.taps, across.stride, across.dilation) {
                    (3, 1, 1) => vectorized!(simd => row::<_, 3, 1>(simd, call, index)),
                    (3, 2, 1) => vectorized!(simd => row::<_, 3, 2>(simd, call, index)),
                    (5, 1, 1) => vectorized!(simd => row::<_, 5, 1>(simd, call, index)),
                    (5, 2, 1) => vectorized!(simd => row::<_, 5, 2>(simd, call, index)),
                    (7, 1, 1) => vectorized!(simd => row::<_, 7, 1>(simd, call, index)),
                    _ => vectorized!(simd => row::<_, 1, 1>(simd, call, index)),
                }
            }
        }
    });
}

/// One row of the result, numbered through the whole batch. It takes `TAPS` taps of a row of the
/// window at once. With one, the stride and dilation may be any; else the stride is `STRIDE`.
///
/// # Safety
/// The row is inside the result, and is no other thread's.
#[inline(always)]
unsafe fn row<S: Simd, const TAPS: usize, const STRIDE: usize>(simd: S, call: &Call, index: usize) {
    let ([_, height, width, channels], [down, across]) = (call.dims, call.kernel.axes);
    let (image, y, part) = (index / height, index % height, &call.parts[0]);
    let (step, groups) = if TAPS == 1 { (across.stride, across.taps) } else { (1, 1) };
    let (span, bounds) = ((RUN - 1) * STRIDE + TAPS, call.kernel.activation.bounds());
    let top = (0..down.taps).find(|&tap| down.source(y, tap).is_some()).unwrap_or(0);
    let inside = (top..down.taps).take_while(|&tap| down.source(y, tap).is_some()).count();
    let first_row = part.data.as_ptr().wrapping_add(part.index(image, down.source(y, top).unwrap_or(0), 0));
    let row_step = down.dilation * part.dims[2] * channels;
    for x in (0..call.pixels.sizes[2]).step_by(RUN) {
        let count = RUN.min(call.pixels.sizes[2] - x);
        let out = unsafe { call.output.0.add((index * width + x) * channels) };
        // A bit for each of the run's columns that is inside the image.
        let present = |group| {
            let is_inside =
                |column| ((across.offset(x, group) + (column * step) as isize) as usize) < across.length;
            (0..span).fold(0_u32, |bits, column| bits | u32::from(is_inside(column)) << column)
        };
        let first_present = present(0);
        // The loop below strides across memory, which hides from the processor what comes next: the
        // next run's part of the rows that no earlier window has touched.
        let next_run = first_row.wrapping_offset(across.offset(x + RUN, TAPS - 1) * channels as isize);
        let mut ahead = next_run.wrapping_add(inside.saturating_sub(1) * row_step);
        for channel in cover(channels, S::f32s::LEN) {
            for _ in 0..RUN * STRIDE * S::f32s::LEN / PANEL {
                prefetch(ahead);
                if STRIDE > 1 {
                    prefetch(ahead.wrapping_sub(row_step));
                }
                ahead = ahead.wrapping_add(PANEL);
            }
            let mut sums = [S::f32s::splat(simd, 0.0); RUN];
            for group in 0..groups {
                let present = if group == 0 { first_present } else { present(group) };
                let mut from = first_row
                    .wrapping_offset(across.offset(x, group) * channels as isize)
                    .wrapping_add(channel);
                let mut taps =
                    call.weights.as_ptr().wrapping_add((top * across.taps + group) * channels + channel);
                for _ in 0..inside {
                    let mut weights = [sums[0]; TAPS];
                    for tap in 0..TAPS {
                        weights[tap] = unsafe { load(simd, taps.add(tap * channels)) };
                    }
                    let mut at = from;
                    macro_rules! columns {
                        ($($column:literal)*) => {$(
                            if $column < span && present & 1 << $column != 0 {
                                let value: S::f32s = unsafe { load(simd, at) };
                                for tap in 0..TAPS {
                                    let distance = ($column as usize).wrapping_sub(tap);
                                    if distance % STRIDE == 0 && distance / STRIDE < RUN {
                                        let sum = &mut sums[distance / STRIDE];
                                        *sum = value.mul_add(weights[tap], *sum);
                                    }
                                }
                            }
                            at = at.wrapping_add(step * channels);
                        )*};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                    let _ = at;
                    (from, taps) = (from.wrapping_add(row_step), taps.wrapping_add(across.taps * channels));
                }
            }
            let bias: S::f32s = unsafe { load(simd, call.bias.as_ptr().add(channel)) };
            for sum in &mut sums {
                *sum += bias;
            }
            if let Some(bounds) = bounds {
                for sum in &mut sums {
                    *sum = clamp(simd, *sum, bounds);
                }
            }
            for pixel in 0..RUN {
                if pixel < count {
                    unsafe { store(out.add(pixel * channels + channel), sums[pixel]) };
                }
            }
        }
        unsafe { call.kernel.activation.finish(out, count, channels, channels) };
    }
}
