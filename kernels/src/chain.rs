//! Kernels that feed each other a few rows at a time, so that what is between them stays in the cache.
//!
//! Some rows of a kernel's result are the same kernel on some rows of its image. Each stage asks the
//! one before it for those rows, and keeps the ones that its next rows will need too.

use std::ops::Range;
use std::sync::Mutex;

use crate::call::holds;
use crate::pixels::{Pixels, true_sizes};
use crate::simd::with_scratch;
use crate::threads::{self, piece};
use crate::{Axis, Kernel, Method, Operand, PANEL};

/// Stands where a single kernel has the number of its method.
pub const TAG: i64 = 5;
/// How many numbers the rows between all the stages should hold.
const CACHED: usize = 1 << 16;

/// Each kernel, with the channels of its result. The operands are the first kernel's image, in one
/// part, and then the other operands of each kernel in turn. So are the true sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain(pub Vec<(Kernel, usize)>);

struct Stage<'a> {
    kernel: &'a Kernel,
    operands: &'a [Operand<'a>],
    image: [usize; 4],
    result: [usize; 4],
    sizes: [usize; 5],
}

/// Some rows of a stage's image.
struct Band<'a> {
    rows: Range<usize>,
    data: &'a mut [f32],
}

impl Chain {
    pub fn encode(&self) -> Vec<i64> {
        let stages =
            self.0.iter().flat_map(|(kernel, channels)| [kernel.encode(), vec![*channels as i64]].concat());
        [TAG].into_iter().chain(stages).collect()
    }

    pub fn decode(code: &[i64]) -> Option<Self> {
        let stage = |code: &[i64]| {
            let (&channels, kernel) = code.split_last()?;
            Some((Kernel::decode(kernel)?, usize::from(u16::try_from(channels).ok()?)))
        };
        code.strip_prefix(&[TAG])?.chunks(Kernel::CODE_LENGTH + 1).map(stage).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn run(
        &self,
        operands: &[Operand],
        sizes: &[i32],
        dims: [usize; 4],
        result: &mut [f32],
    ) -> Result<(), String> {
        let unfit = || format!("the operands and result {dims:?} do not fit {self:?}");
        let stages = self.stages(operands, sizes, dims).filter(|_| holds(dims, result)).ok_or_else(unfit)?;
        let ([batch, .., height, width], row) = (stages[stages.len() - 1].sizes, dims[2] * dims[3]);
        let pixels = Pixels::new(dims, [batch, height, width]);
        if pixels.count() == 0 {
            return Ok(());
        }
        let step =
            (2..=height).take_while(|&step| band_sizes(&stages, step).iter().sum::<usize>() <= CACHED).last();
        let (step, rows) = (step.unwrap_or(1), batch * height);
        let sizes = band_sizes(&stages, step);

        // Where two pieces meet, both compute the rows that their windows share.
        let threads = threads::count_for(usize::MAX).min(rows.div_ceil(2));
        let count = threads * (rows / threads / 24).clamp(1, 4);
        let (mut rest, failure) = (result, Mutex::new(Ok(())));
        let span = |rows: Range<usize>| (pixels.row_place(rows.end) - pixels.row_place(rows.start)) * row;
        let pieces: Vec<_> = (0..count)
            .map(|index| Mutex::new(rest.split_off_mut(..span(piece(rows, 1, count, index)))))
            .collect();
        threads::run(threads, count, &|index| {
            let Some(mut out) = pieces[index].lock().ok().and_then(|mut piece| piece.take()) else { return };
            with_scratch(sizes.iter().sum(), |mut scratch| {
                let band = |&size: &usize| Some(Band { rows: 0..0, data: scratch.split_off_mut(..size)? });
                let mut bands: Vec<_> = sizes.iter().filter_map(band).collect();
                let Range { mut start, end } = piece(rows, 1, count, index);
                while start < end {
                    let (image, y) = (start / height, start % height);
                    if y == 0 {
                        bands.iter_mut().for_each(|band| band.rows = 0..0);
                    }
                    let count = step.min(height - y).min(end - start);
                    let out = &mut out.split_off_mut(..span(start..start + count)).unwrap_or_default()
                        [..count * row];
                    if let Err(error) =
                        produce(&stages, &mut bands, operands[0].data, image, y..y + count, out)
                    {
                        return failure
                            .lock()
                            .into_iter()
                            .for_each(|mut failure| *failure = Err(error.clone()));
                    }
                    start += count;
                }
            });
        });
        failure.into_inner().unwrap_or_else(|_| Err(unfit()))
    }

    fn stages<'a>(
        &'a self,
        operands: &'a [Operand<'a>],
        sizes: &[i32],
        dims: [usize; 4],
    ) -> Option<Vec<Stage<'a>>> {
        if ![0, 5 * self.0.len()].contains(&sizes.len()) {
            return None;
        }
        let (first, mut rest) = operands.split_first()?;
        let (mut image, mut stages) = (first.dims, Vec::new());
        for (index, (kernel, channels)) in self.0.iter().enumerate() {
            let [height, width] = match self.0.get(index + 1) {
                Some((next, _)) => next.axes.map(|axis| axis.length),
                None => [dims[1], dims[2]],
            };
            let weights = match kernel.method {
                Method::Dense | Method::Depthwise => 2,
                Method::Max { .. } | Method::Sum => 0,
                Method::Winograd(_) | Method::FilterGradient | Method::Interleave => return None,
            };
            let operands =
                rest.split_off(..weights + usize::from(kernel.residual) + usize::from(kernel.gate))?;
            let result = [first.dims[0], height, width, *channels];
            if image[1..3] != kernel.axes.map(|axis| axis.length) || kernel.parts != 1 {
                return None;
            }
            let own = sizes.chunks(5).nth(index).unwrap_or_default();
            let sizes = true_sizes(own, [image[0], image[1], image[2], height, width])?;
            stages.push(Stage { kernel, operands, image, result, sizes });
            image = result;
        }
        (image == dims && rest.is_empty() && !stages.is_empty() && holds(first.dims, first.data))
            .then_some(stages)
    }
}

/// The room for the image of each stage but the first, when the last makes `rows` rows at a time.
fn band_sizes(stages: &[Stage], mut rows: usize) -> Vec<usize> {
    let mut sizes = Vec::new();
    for Stage { kernel, image, .. } in stages[1..].iter().rev() {
        let down = kernel.axes[0];
        rows = ((rows - 1) * down.stride + (down.taps - 1) * down.dilation + 1).min(down.length);
        sizes.insert(0, (rows * image[2] * image[3]).next_multiple_of(PANEL));
    }
    sizes
}

/// Fills `out` with some rows of the last stage's result for one image. Successive calls move down.
fn produce(
    stages: &[Stage],
    bands: &mut [Band],
    source: &[f32],
    image: usize,
    rows: Range<usize>,
    out: &mut [f32],
) -> Result<(), String> {
    let Some((stage, earlier)) = stages.split_last() else { return Ok(()) };
    let ([down, across], [_, height, width, channels]) = (stage.kernel.axes, stage.image);
    let [_, true_height, true_width, _, result_width] = stage.sizes;
    let inside = |offset: isize| offset.min(true_height as isize - 1).max(0) as usize;
    let needed = inside(down.offset(rows.start, 0))..inside(down.offset(rows.end - 1, down.taps - 1)) + 1;
    let row = width * channels;
    let data = match bands.split_last_mut() {
        None => &source[(image * height + needed.start) * row..][..needed.len() * row],
        Some((band, bands)) => {
            let kept = if band.rows.contains(&needed.start) { band.rows.end - needed.start } else { 0 };
            if kept > 0 {
                band.data.copy_within((band.rows.len() - kept) * row..band.rows.len() * row, 0);
            }
            if kept < needed.len() {
                let fresh = &mut band.data[kept * row..needed.len() * row];
                produce(earlier, bands, source, image, needed.start + kept..needed.end, fresh)?;
            }
            band.rows = needed.clone();
            &band.data[..needed.len() * row]
        }
    };
    let dims = [1, rows.len(), stage.result[2], stage.result[3]];
    let mut operands = vec![Operand { dims: [1, needed.len(), width, channels], data }];
    operands.extend(stage.operands);
    let mut last = operands.iter_mut().rev();
    let mut cut = |present: bool, start: usize, dims: [usize; 4]| {
        if present && let Some(operand) = last.next() {
            let data = operand.data.get(start..start + dims.iter().product::<usize>()).unwrap_or_default();
            *operand = Operand { dims, data };
        }
    };
    cut(stage.kernel.gate, image * channels, [1, 1, 1, channels]);
    cut(stage.kernel.residual, (image * stage.result[1] + rows.start) * dims[2] * dims[3], dims);
    let down =
        Axis { length: needed.len(), before: needed.start as isize - down.offset(rows.start, 0), ..down };
    let sizes =
        [1, needed.len().min(true_height), true_width, rows.len(), result_width].map(|size| size as i32);
    Kernel { axes: [down, across], ..*stage.kernel }.run(&operands, &sizes, dims, out)
}
