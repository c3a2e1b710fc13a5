//! A kernel with its buffers, checked against each other.

use crate::pixels::{Pixels, true_sizes};
use crate::{
    Activation, Axis, Format, Kernel, Method, PANEL, dense, depthwise, gradient, interleave, narrow, pooling,
    winograd,
};

/// A row-major array.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub dims: [usize; 4],
    pub data: &'a [f32],
}

/// Some of the image's channels.
pub(crate) struct Part<'a> {
    pub data: &'a [f32],
    pub dims: [usize; 4],
    /// The image is larger than this part by two to these powers.
    pub shifts: [u32; 2],
}

impl Part<'_> {
    /// Where the channels of one of the image's pixels start.
    #[inline(always)]
    pub fn index(&self, image: usize, y: usize, x: usize) -> usize {
        let [_, height, width, channels] = self.dims;
        ((image * height + (y >> self.shifts[0])) * width + (x >> self.shifts[1])) * channels
    }
}

/// The result, which several threads write at once.
#[derive(Clone, Copy)]
pub(crate) struct Output(pub *mut f32);

// SAFETY: each task writes only its own part.
unsafe impl Sync for Output {}

/// Operands that a kernel does not have are empty.
pub(crate) struct Call<'a> {
    /// Its axes have the image's true lengths.
    pub kernel: Kernel,
    pub parts: Vec<Part<'a>>,
    /// Of all the parts.
    pub channels: usize,
    /// Whether each pixel of the result meets just the same pixel of one part.
    pub is_pointwise: bool,
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub transformed: &'a [f32],
    pub residual: &'a [f32],
    pub gate: &'a [f32],
    pub dims: [usize; 4],
    /// Those of the result that are computed.
    pub pixels: Pixels,
    pub output: Output,
}

/// Whether `data` is an array of these sizes, none of which is zero.
pub(crate) fn holds(dims: [usize; 4], data: &[f32]) -> bool {
    !data.is_empty() && dims.into_iter().try_fold(1, usize::checked_mul) == Some(data.len())
}

impl Kernel {
    /// Fills `result`, which has the sizes `dims`. Any number of threads may call at once.
    pub fn run(
        &self,
        operands: &[Operand],
        sizes: &[i32],
        dims: [usize; 4],
        result: &mut [f32],
    ) -> Result<(), String> {
        let call = self.bind(operands, sizes, dims, result).ok_or_else(|| {
            let shapes: Vec<_> = operands.iter().map(|operand| operand.dims).collect();
            format!("operands {shapes:?} and result {dims:?} do not fit {self:?}")
        })?;
        match self.method {
            _ if call.pixels.count() == 0 => {}
            Method::Dense if self.format != Format::F32 => narrow::run(&call),
            Method::Dense => dense::run(&call),
            Method::Winograd(side) if !sizes.is_empty() && !winograd::pays(side, call.pixels.sizes) => {
                dense::run(&call)
            }
            Method::Winograd(2) => winograd::run::<2, 4>(&call),
            Method::Winograd(_) => winograd::run::<4, 6>(&call),
            Method::Depthwise => depthwise::run(&call),
            Method::Max { .. } | Method::Sum => pooling::run(&call),
            Method::FilterGradient => gradient::run(&call),
            Method::Interleave => interleave::run(&call),
        }
        Ok(())
    }

    fn bind<'a>(
        &'a self,
        operands: &[Operand<'a>],
        sizes: &[i32],
        dims: [usize; 4],
        result: &'a mut [f32],
    ) -> Option<Call<'a>> {
        let whole = operands.iter().all(|operand| holds(operand.dims, operand.data));
        if !whole || !holds(dims, result) || self.parts == 0 {
            return None;
        }
        let ([batch, .., outputs], [rows, columns]) = (dims, self.axes);
        let (parts, rest) = operands.split_at_checked(self.parts)?;
        let batch =
            if self.method == Method::FilterGradient && batch == 1 { parts[0].dims[0] } else { batch };
        let part = |&Operand { dims, data }: &Operand<'a>| {
            let shift = |length: usize, size: usize| {
                Some((length / size).checked_ilog2()?).filter(|&shift| size << shift == length)
            };
            let shifts = [shift(rows.length, dims[1])?, shift(columns.length, dims[2])?];
            (dims[0] == batch).then_some(Part { data, dims, shifts })
        };
        let parts: Vec<_> = parts.iter().map(part).collect::<Option<_>>()?;
        let channels: usize = parts.iter().map(|part| part.dims[3]).sum();

        let is_wide = outputs >= PANEL && parts.iter().all(|part| part.dims[3] >= PANEL);
        let is_whole = self.parts == 1 && parts[0].shifts == [0; 2];
        let by_channel = is_wide && is_whole && channels == outputs && !self.residual && !self.gate;
        let (sizes, cuts) = match *sizes {
            [_, _, _, _, _, top, left] => (&sizes[..5], [top, left].map(|cut| cut as isize)),
            _ => (sizes, [0; 2]),
        };
        let [images, down, across, height, width] =
            true_sizes(sizes, [dims[0], rows.length, columns.length, dims[1], dims[2]])?;
        let is_pointwise = is_whole
            && self.axes == [dims[1], dims[2]].map(Axis::unit)
            && cuts == [0; 2]
            && height <= down
            && width <= across;
        let panels = outputs.div_ceil(PANEL);
        let packed = [[panels, rows.taps * columns.taps, channels, PANEL], [1, 1, panels, PANEL]].map(Some);
        let (fits, [weights, bias], transformed) = match self.method {
            Method::Dense if self.format != Format::F32 => {
                let depth = (rows.taps * columns.taps).checked_mul(channels)?;
                let fits = (!self.gate || is_pointwise) && depth <= Format::MAX_DEPTH;
                (fits, [Some([panels, 1, self.format.lines(depth), PANEL]), packed[1]], None)
            }
            Method::Dense => (!self.gate || is_pointwise, packed, None),
            Method::Winograd(side @ (2 | 4)) => {
                let is_plain =
                    self.axes.iter().all(|axis| [axis.taps, axis.stride, axis.dilation] == [3, 1, 1]);
                (
                    is_wide && is_plain && !self.gate,
                    packed,
                    Some([(side + 2).pow(2), panels, channels, PANEL]),
                )
            }
            Method::Winograd(_) => return None,
            Method::Depthwise => {
                (by_channel, [[rows.taps, columns.taps, 1, channels], [1, 1, 1, channels]].map(Some), None)
            }
            Method::FilterGradient => {
                let fits =
                    by_channel && dims[0] == 1 && self.activation == Activation::Identity && sizes.is_empty();
                (fits, [Some([batch, rows.taps, columns.taps, channels]), None], None)
            }
            Method::Interleave => {
                let fits = self.parts == rows.taps * columns.taps
                    && parts.iter().all(|part| part.dims[1..] == [rows.length, columns.length, outputs])
                    && dims[1] <= rows.length * rows.taps
                    && dims[2] <= columns.length * columns.taps;
                (fits && !self.residual && !self.gate, [None, Some([1, 1, 1, outputs])], None)
            }
            Method::Max { .. } | Method::Sum => {
                (by_channel && self.activation == Activation::Identity, [None; 2], None)
            }
        };
        let mut rest = rest.iter();
        let mut take = |wanted: Option<[usize; 4]>| match wanted {
            Some(dims) => rest.next().filter(|operand| operand.dims == dims).map(|operand| operand.data),
            None => Some(&[][..]),
        };
        let call = Call {
            kernel: Self {
                axes: [
                    Axis { length: down, before: rows.before - cuts[0], ..rows },
                    Axis { length: across, before: columns.before - cuts[1], ..columns },
                ],
                ..*self
            },
            parts,
            channels,
            is_pointwise,
            weights: take(weights)?,
            bias: take(bias)?,
            transformed: take(transformed)?,
            residual: take(self.residual.then_some(dims))?,
            gate: take(self.gate.then_some([batch, 1, 1, channels]))?,
            dims,
            pixels: Pixels::new(dims, [images, height, width]),
            output: Output(result.as_mut_ptr()),
        };
        (fits && rest.next().is_none()).then_some(call)
    }
}
