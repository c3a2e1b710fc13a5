//! The ops before a window that a kernel takes over: padding, a gate, joining and enlarging.

use itertools::{Itertools, izip};
use tf2hlo_kernels::{Axis, Kernel, Method};

use super::{is_used_once, made_by, splat, unshaped};
use crate::builder::{Value, Window, axes_of, ints_of};
use crate::error::Result;

const MAX_PARTS: usize = 4;

/// A value `[batch, height, width, channels]`, and how a window moves over it.
pub struct Image<'c> {
    pub value: Value<'c>,
    pub axes: [Axis; 2],
}

impl<'c> Image<'c> {
    /// If the kernels can move such windows.
    pub fn new(value: Value<'c>, windows: &[Window]) -> Option<Self> {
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
        Self { value, axes: [down?, across?] }.within_limits()
    }

    pub fn within_limits(self) -> Option<Self> {
        Kernel::decode(&Kernel::new(Method::Dense, self.axes).encode()).map(|_| self)
    }

    /// What this is a spatial padding of, and the number that it is padded with.
    pub fn unpadded(&self) -> Option<(Self, f32)> {
        let (op, [value, fill]) = made_by(self.value, "pad")?;
        let [low, high, between] =
            ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|name| ints_of(op, name));
        let is_spatial = [low[0], low[3], high[0], high[3]] == [0; 4] && between == [0; 4];
        if !is_spatial || low.iter().chain(&high).any(|&amount| amount < 0) {
            return None;
        }
        let mut axes = self.axes;
        for (axis, &length, &low) in izip!(&mut axes, &value.dims()[1..], &low[1..]) {
            (axis.length, axis.before) = (length as usize, axis.before + low as isize);
        }
        Some((Self { value, axes }.within_limits()?, splat(fill)?))
    }

    /// Takes out a factor that is the same for all pixels, as in squeeze-and-excitation.
    pub fn take_gate(&mut self) -> Result<Option<Value<'c>>> {
        let Some((_, [left, right])) = made_by(self.value, "multiply").filter(|_| is_used_once(self.value))
        else {
            return Ok(None);
        };
        let [batch, _, _, channels] = self.value.shape()?;
        for (value, factor) in [(left, right), (right, left)] {
            if let Some((op, [gate])) = made_by(factor, "broadcast_in_dim")
                && gate.dims() == [batch, 1, 1, channels]
                && axes_of(op, "broadcast_dimensions").is_sorted()
            {
                self.value = value;
                return Ok(Some(gate));
            }
        }
        Ok(None)
    }

    /// What the image is joined from, each before its pixels were repeated.
    pub fn parts(&self) -> Result<Vec<Value<'c>>> {
        let (b, whole) = (self.value.builder(), self.value);
        if !is_used_once(whole) {
            return Ok(vec![whole]);
        }
        let joined = whole.raw().producer().filter(|op| {
            op.name() == "stablehlo.concatenate"
                && ints_of(*op, "dimension") == [3]
                && op.operands().len() <= MAX_PARTS
        });
        let parts = joined.map_or(vec![whole.raw()], |op| op.operands());
        parts.into_iter().map(|part| shrunk(b.value(part)?)).collect()
    }
}

/// Undoes the repetition of rows and columns by powers of two.
fn shrunk(value: Value) -> Result<Value> {
    let Some((op, [source])) = made_by(unshaped(value), "broadcast_in_dim") else { return Ok(value) };
    let times = value.count() / source.count().max(1);
    for axis in [1, 2] {
        let mut dims = value.dims().to_vec();
        if times < 2 || times.count_ones() != 1 || dims[axis] % times != 0 {
            continue;
        }
        dims[axis] /= times;
        let with = |size| [&dims[..=axis], &[size], &dims[axis + 1..]].concat();
        if source.dims() == with(1)
            && unshaped(value).dims() == with(times)
            && axes_of(op, "broadcast_dimensions").is_sorted()
        {
            return shrunk(source.reshape(&dims)?);
        }
    }
    Ok(value)
}
