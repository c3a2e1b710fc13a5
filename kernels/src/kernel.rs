//! What a custom call computes, and its form as a list of integers.

use crate::{Activation, Format};

/// A window that slides over an image `[batch, height, width, channels]`. A matrix product is a
/// convolution of one row of pixels with one tap.
///
/// The operands are, in order: the parts of the image; the weights and the bias, unless this is a
/// pooling; the transformed weights of [`Method::Winograd`]; the residual; and the gate.
///
/// Its true sizes are the batch, the image's height and width, and the result's height and width. What
/// lies past the image's counts as the window's own padding. Two more may follow, which are taken off
/// [`Axis::before`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel {
    pub method: Method,
    pub axes: [Axis; 2],
    /// How many operands make up the image, joined along the channels. One that is smaller than the
    /// image by a power of two has its pixels repeated.
    pub parts: usize,
    /// Whether an operand of the result's shape is added before the activation.
    pub residual: bool,
    /// Whether an operand `[batch, 1, 1, channels]` multiplies the image of a 1x1 convolution first.
    pub gate: bool,
    pub activation: Activation,
    /// Only [`Method::Dense`] has others than f32. Its weights are then from [`Format::narrow`].
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// A convolution, with weights from [`crate::Matrix::pack`] and a bias of whole panels.
    Dense,
    /// The same for 3x3 taps, in square tiles of this side: 2 or 4.
    Winograd(usize),
    /// A convolution of each channel alone, with weights `[height, width, 1, channels]`.
    Depthwise,
    /// The greatest of `floor` and the numbers in each window, where padding has the value `fill`.
    Max { floor: f32, fill: f32 },
    /// The sum of each window.
    Sum,
    /// A depthwise convolution whose weights `[batch, height, width, channels]` differ from image to
    /// image, summed over the batch. It has no bias.
    FilterGradient,
    /// No window. There is a part for each tap, with the result's channels, and pixel `(y, x)` is pixel
    /// `(y / taps, x / taps)` of the part for `(y % taps, x % taps)`. It has a bias but no weights.
    Interleave,
}

/// How the window moves along one axis. The result's size says how far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The image's size.
    pub length: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the image. A negative amount cuts.
    pub before: isize,
}

impl Axis {
    /// One tap on each element.
    pub const fn unit(length: usize) -> Self {
        Self { length, taps: 1, stride: 1, dilation: 1, before: 0 }
    }

    /// Where a tap falls at a position of the window, which may be outside the image.
    #[inline(always)]
    pub(crate) fn offset(&self, position: usize, tap: usize) -> isize {
        (position * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The element that a tap meets, unless it is padding.
    #[inline(always)]
    pub(crate) fn source(&self, position: usize, tap: usize) -> Option<usize> {
        Some(self.offset(position, tap) as usize).filter(|&index| index < self.length)
    }

    fn encode(self) -> [i64; 5] {
        [self.length as i64, self.taps as i64, self.stride as i64, self.dilation as i64, self.before as i64]
    }

    /// The limits keep all arithmetic on coordinates far from overflow.
    fn decode(code: [i64; 5]) -> Option<Self> {
        let [length, taps, stride, dilation, before] = code;
        let small = [taps, stride, dilation].iter().all(|n| (1..1 << 16).contains(n));
        let fits = small && (1..1 << 31).contains(&length) && before.unsigned_abs() < 1 << 31;
        let [length, taps, stride, dilation] = [length, taps, stride, dilation].map(|n| n as usize);
        fits.then_some(Self { length, taps, stride, dilation, before: before as isize })
    }
}

impl Kernel {
    pub(crate) const CODE_LENGTH: usize = 23;

    /// A kernel with one part and nothing fused.
    pub fn new(method: Method, axes: [Axis; 2]) -> Self {
        let (activation, format) = (Activation::Identity, Format::F32);
        Self { method, axes, parts: 1, residual: false, gate: false, activation, format }
    }

    /// Five integers each for the method, the activation and the two axes, and then the operands.
    pub fn encode(&self) -> Vec<i64> {
        let method = match self.method {
            Method::Dense => (0, [f32::from(self.format as u8), 0.0, 0.0, 0.0]),
            Method::Winograd(side) => (1, [side as f32, 0.0, 0.0, 0.0]),
            Method::Depthwise => (2, [0.0; 4]),
            Method::Max { floor, fill } => (3, [floor, fill, 0.0, 0.0]),
            Method::Sum => (4, [0.0; 4]),
            Method::FilterGradient => (6, [0.0; 4]),
            Method::Interleave => (7, [0.0; 4]),
        };
        let activation = match self.activation {
            Activation::Identity => (0, [0.0; 4]),
            Activation::Clamp { low, high } => (1, [low, high, 0.0, 0.0]),
            Activation::Leaky { slope } => (2, [slope, 0.0, 0.0, 0.0]),
            Activation::Swish { linear, cubic } => (3, [linear, cubic, 0.0, 0.0]),
            Activation::HardSwish { slope, offset, high } => (4, [slope, offset, high, 0.0]),
            Activation::Gelu => (5, [0.0; 4]),
        };
        let tagged = |(tag, numbers): (i64, [f32; 4])| {
            [tag].into_iter().chain(numbers.map(|number| number.to_bits().into()))
        };
        (tagged(method).chain(tagged(activation)))
            .chain(self.axes.into_iter().flat_map(Axis::encode))
            .chain([self.parts as i64, self.residual.into(), self.gate.into()])
            .collect()
    }

    /// Reads back [`Self::encode`], if the sizes are within the kernels' limits.
    pub fn decode(code: &[i64]) -> Option<Self> {
        let (&[method, activation, rows, columns], &[parts, residual, gate]) = code.as_chunks::<5>() else {
            return None;
        };
        let tagged = |[tag, numbers @ ..]: [i64; 5]| (tag, numbers.map(|bits| f32::from_bits(bits as u32)));
        let format = if let (0, [index, ..]) = tagged(method) {
            *Format::ALL.get(index as usize)?
        } else {
            Format::F32
        };
        let method = match tagged(method) {
            (0, _) => Method::Dense,
            (1, [side, ..]) => Method::Winograd(side as usize),
            (2, _) => Method::Depthwise,
            (3, [floor, fill, ..]) => Method::Max { floor, fill },
            (4, _) => Method::Sum,
            (6, _) => Method::FilterGradient,
            (7, _) => Method::Interleave,
            _ => return None,
        };
        let activation = match tagged(activation) {
            (0, _) => Activation::Identity,
            (1, [low, high, ..]) => Activation::Clamp { low, high },
            (2, [slope, ..]) => Activation::Leaky { slope },
            (3, [linear, cubic, ..]) => Activation::Swish { linear, cubic },
            (4, [slope, offset, high, _]) => Activation::HardSwish { slope, offset, high },
            (5, _) => Activation::Gelu,
            _ => return None,
        };
        let (axes, parts) = ([Axis::decode(rows)?, Axis::decode(columns)?], parts.try_into().ok()?);
        Some(Self { method, axes, parts, residual: residual != 0, gate: gate != 0, activation, format })
    }
}
