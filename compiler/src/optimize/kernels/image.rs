//! The ops before a window that a kernel takes over: padding, a gate, joining and enlarging.

use itertools::{Itertools, izip};
use tf2hlo_kernels::{Axis, Kernel, Method};
use tf2hlo_tensor::DType;

use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::Mul;
use crate::ir::hlo::{Hlo, Window};
use crate::optimize::masks::{Length, Masked, sizes_operand};
use crate::optimize::matching::{splat, unshaped};

const MAX_PARTS: usize = 4;

/// A value `[batch, height, width, channels]`, and how a window moves over it.
pub struct Image<'c> {
    pub value: Value<'c>,
    pub axes: [Axis; 2],
    /// The true batch, height and width, and the true height and width of the result.
    pub sizes: [Length<'c>; 5],
    /// How much of the padding before each axis is left out, if that depends on the sizes.
    pub cuts: Option<[Length<'c>; 2]>,
}

impl<'c> Image<'c> {
    /// If the kernels can move such windows, whose padding holds `fill`. It takes over the value's mask.
    pub fn new(value: Value<'c>, windows: &[Window], fill: f32) -> Option<Self> {
        let [_, height, width, _] = value.shape().ok()?;
        let axis = |(window, length): (&Window, i64)| {
            let [length, taps, stride, dilation] =
                [length, window.size, window.stride, window.dilation].map(|n| n as usize);
            (window.base_dilation == 1).then_some(Axis {
                length,
                taps,
                stride,
                dilation,
                before: window.padding[0] as isize,
            })
        };
        let [down, across] = windows.iter().zip([height, width]).map(axis).collect_array()?;
        let (axes, masked) = ([down?, across?], Masked::of(value));
        let value = if masked.only_fills(&[1, 2], fill) { masked.operand } else { value };
        let [batch, height, width] = [0, 1, 2].map(|axis| masked.length(axis));
        let positions = |axis: usize, length: Length<'c>| length.positions(value.builder(), windows[axis]);
        let sizes = [batch, height, width, positions(0, height)?, positions(1, width)?];
        Self { value, axes, sizes, cuts: None }.within_limits()
    }

    pub fn is_open(&self) -> bool {
        self.sizes.iter().any(|size| size.is_open())
    }

    pub fn sizes_operand(&self) -> Result<Option<Value<'c>>> {
        sizes_operand(
            self.value.builder(),
            &self.sizes.into_iter().chain(self.cuts.into_iter().flatten()).collect_vec(),
        )
    }

    pub fn within_limits(self) -> Option<Self> {
        Kernel::decode(&Kernel::new(Method::Dense, self.axes).encode()).map(|_| self)
    }

    /// What this is a spatial padding of, and the number that it is padded with.
    pub fn unpadded(&self) -> Option<(Self, f32)> {
        let (padded, cuts) = uncut(self.value);
        let Hlo::Pad { operand: value, fill, padding } = padded.view() else { return None };
        let [[0, 0, 0], [top @ (0..), (0..), 0], [left @ (0..), (0..), 0], [0, 0, 0]] = padding[..] else {
            return None;
        };
        let (mut axes, mut sizes, masked, fill) = (self.axes, self.sizes, Masked::of(value), splat(fill)?);
        for axis in [1, 2].into_iter().filter(|&axis| padding[axis] != [0; 3] || cuts[axis - 1].is_open()) {
            let ([own, outer], b) = ([masked.length(axis), sizes[axis]], value.builder());
            sizes[axis] = match [own, outer].map(Length::is_open) {
                // A slice that moves nothing may have shortened the padded image.
                [true, true] => Length::open(
                    own.value(b).min(outer.value(b) - padding[axis][0] + cuts[axis - 1].value(b)),
                ),
                [false, false] if !cuts[axis - 1].is_open() => own,
                _ => return None,
            };
        }
        let value = Some(masked.operand).filter(|_| masked.only_fills(&[1, 2], fill))?;
        for (axis, &length, low) in izip!(&mut axes, &value.dims()[1..], [top, left]) {
            (axis.length, axis.before) = (length as usize, axis.before + low as isize);
        }
        let cuts = Some(cuts).filter(|cuts| cuts.iter().any(|cut| cut.is_open()));
        Some((Self { value, axes, sizes, cuts }.within_limits()?, fill))
    }

    /// Takes out a factor that is the same for all pixels, as in squeeze-and-excitation.
    pub fn take_gate(&mut self) -> Result<Option<Value<'c>>> {
        let Some([left, right]) = self.value.made_by(Mul).filter(|_| self.value.is_used_once()) else {
            return Ok(None);
        };
        let [batch, _, _, channels] = self.value.shape()?;
        for (value, factor) in [(left, right), (right, left)] {
            if let Hlo::Broadcast { operand: gate, axes } = factor.view()
                && gate.dims() == [batch, 1, 1, channels]
                && axes.is_sorted()
            {
                self.value = value;
                return Ok(Some(gate));
            }
        }
        Ok(None)
    }

    /// What the image is joined from, each before its pixels were repeated.
    pub fn parts(&self) -> Result<Vec<Value<'c>>> {
        match self.value.view() {
            _ if !self.value.is_used_once() => Ok(vec![self.value]),
            Hlo::Concatenate { parts, axis: 3 } if parts.len() <= MAX_PARTS => {
                parts.into_iter().map(shrunk).collect()
            }
            _ => Ok(vec![shrunk(self.value)?]),
        }
    }
}

/// What an image was cut from at run time, and its first row and column there. That is how `SAME` padding
/// with a stride follows the true sizes.
fn uncut<'c>(mut value: Value<'c>) -> (Value<'c>, [Length<'c>; 2]) {
    let mut cuts = [Length::fixed(0); 2];
    while let Hlo::DynamicSlice { operand, starts, sizes } = value.view()
        && let Ok(axis @ (1 | 2)) = (0..4).filter(|&axis| sizes[axis] < operand.dims()[axis]).exactly_one()
        && !cuts[axis - 1].is_open()
        && starts[axis].dtype() == DType::I64
    {
        let start = starts[axis].min(operand.dims()[axis] - sizes[axis]).max(0);
        (value, cuts[axis - 1]) = (operand, Length::open(start.convert(DType::I32)));
    }
    (value, cuts)
}

/// Undoes the repetition of rows and columns by powers of two.
fn shrunk(value: Value) -> Result<Value> {
    let Hlo::Broadcast { operand: source, axes } = unshaped(value).view() else { return Ok(value) };
    let times = value.count() / source.count().max(1);
    for axis in [1, 2] {
        let mut dims = value.dims().to_vec();
        if times < 2 || times.count_ones() != 1 || dims[axis] % times != 0 {
            continue;
        }
        dims[axis] /= times;
        let with = |size| [&dims[..=axis], &[size], &dims[axis + 1..]].concat();
        if source.dims() == with(1) && unshaped(value).dims() == with(times) && axes.is_sorted() {
            return shrunk(source.reshape(&dims)?);
        }
    }
    Ok(value)
}
