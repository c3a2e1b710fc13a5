//! Reading the true sizes of a padded operand from its mask, and writing out the masks that are left.

use itertools::Itertools;
use tf2hlo_tensor::DType;

use super::matching::splat;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::Block;
use crate::ir::hlo::{Extent, Hlo, Opcode, Window};
use crate::rewrite;

pub fn write<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(
        b,
        b.entry(),
        |op| op.is(Opcode::CustomCall),
        |value| match value.view() {
            Hlo::Mask { operand, fill, extents } => operand.fill_padding(fill, &extents).map(Some),
            _ => Ok(None),
        },
    )
}

/// A true size, as an `i32` scalar times a number.
#[derive(Clone, Copy)]
pub struct Length<'c> {
    size: Option<Value<'c>>,
    times: i64,
}

impl<'c> Length<'c> {
    pub fn fixed(times: i64) -> Self {
        Self { size: None, times }
    }

    pub fn open(size: Value<'c>) -> Self {
        Self { size: Some(size), times: 1 }
    }

    pub fn times(self, factor: i64) -> Self {
        Self { times: self.times * factor, ..self }
    }

    pub fn is_open(self) -> bool {
        self.size.is_some()
    }

    /// The positions of a window on an axis of this length, or a number below 1 if there are none.
    pub fn positions(self, b: &'c Builder<'c>, window: Window) -> Option<Self> {
        let Window { size, stride, dilation, base_dilation, padding: [before, after] } = window;
        let gain = i32::try_from(before + after - (size - 1) * dilation - base_dilation + stride).ok()?;
        Some(match self.size {
            None => Self::fixed(window.positions(self.times).ok()?),
            Some(_) if (gain, stride) == (0, 1) => self.times(base_dilation),
            Some(_) => Self::open((self.times(base_dilation).value(b) + gain) / stride),
        })
    }

    pub fn is_known_outside(self, block: Block<'c>) -> bool {
        self.size.is_none_or(|size| !block.encloses(size.raw().block()))
    }

    pub fn value(self, b: &'c Builder<'c>) -> Value<'c> {
        match self.size {
            Some(size) if self.times == 1 => size,
            Some(size) => size * self.times,
            None => b.scalar(DType::I32, self.times),
        }
    }
}

impl PartialEq for Length<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.size.map(Value::raw), self.times) == (other.size.map(Value::raw), other.times)
    }
}

/// The last operand of a kernel, which it has only if a size is open.
pub fn sizes_operand<'c>(b: &'c Builder<'c>, sizes: &[Length<'c>]) -> Result<Option<Value<'c>>> {
    let stack = || b.stack(&sizes.iter().map(|size| size.value(b)).collect_vec(), 0);
    sizes.iter().any(|size| size.is_open()).then(stack).transpose()
}

/// A value with the parts of its mask. One that has no mask has no extents.
pub struct Masked<'c> {
    whole: Value<'c>,
    /// Before the mask.
    pub operand: Value<'c>,
    fill: Option<Value<'c>>,
    pub extents: Vec<Extent<Value<'c>>>,
}

impl<'c> Masked<'c> {
    pub fn of(whole: Value<'c>) -> Self {
        match whole.producer().filter(|op| op.is(Opcode::CustomCall)).map(|_| whole.view()) {
            Some(Hlo::Mask { operand, fill, extents }) => Self { whole, operand, fill: Some(fill), extents },
            _ => Self { whole, operand: whole, fill: None, extents: Vec::new() },
        }
    }

    pub fn is_open(&self) -> bool {
        !self.extents.is_empty()
    }

    /// The value without its mask, if that fills nothing.
    pub fn bare(&self) -> Value<'c> {
        if self.extents.iter().any(|it| it.is_filled) { self.whole } else { self.operand }
    }

    /// The same mask on another value, whose open axes are the same.
    pub fn put_on(&self, value: Value<'c>) -> Value<'c> {
        self.fill.map_or(value, |fill| value.mask(fill, self.extents.clone()))
    }

    /// The whole value in another type, with the mask still last.
    pub fn converted(&self, dtype: DType) -> Value<'c> {
        let operand = self.operand.convert(dtype);
        self.fill.map_or(operand, |fill| operand.mask(fill.convert(dtype), self.extents.clone()))
    }

    fn is_outermost(&self, extent: &Extent<Value>) -> bool {
        extent.stride * extent.capacity == self.whole.dims()[extent.axis]
    }

    /// How many positions of an axis hold all its true ones.
    pub fn length(&self, axis: usize) -> Length<'c> {
        match self.extents.iter().find(|it| it.axis == axis && self.is_outermost(it)) {
            Some(extent) => Length::open(extent.size).times(extent.stride),
            None => Length::fixed(self.whole.dims()[axis]),
        }
    }

    /// Whether all that the mask does is to put `fill` past the [`Self::length`] of some of these axes.
    pub fn only_fills(&self, axes: &[usize], fill: f32) -> bool {
        let is_plain = |it: &Extent<Value>| {
            axes.contains(&it.axis) && self.is_outermost(it) && self.fill.and_then(splat) == Some(fill)
        };
        self.extents.iter().filter(|it| it.is_filled).all(is_plain)
    }

    /// These axes, in this order, as the three axes of a kernel: their capacities, and true sizes that
    /// hold every true position.
    pub fn rows(&self, axes: &[usize]) -> ([i64; 3], [Length<'c>; 3]) {
        let dims = axes.iter().map(|&axis| self.whole.dims()[axis]).collect_vec();
        let (mut room, mut sizes) = (vec![dims.iter().product::<i64>()], vec![None]);
        for (at, &axis) in axes.iter().enumerate() {
            for extent in self.extents.iter().filter(|it| it.axis == axis) {
                // The extent splits the last of the axes so far.
                let (last, stride) = (room.len() - 1, extent.stride * dims[at + 1..].iter().product::<i64>());
                let span = (stride * extent.capacity).max(1);
                if room[last] == span {
                    sizes[last] = Some((extent.size, stride));
                } else if room.len() < 3 {
                    room[last] /= span;
                    sizes[last] = sizes[last].map(|(size, outer)| (size, outer / span));
                    room.push(span);
                    sizes.push(Some((extent.size, stride)));
                }
            }
        }
        let mut rows = ([1; 3], [Length::fixed(1); 3]);
        for (at, (&room, size)) in (3 - room.len()..).zip(room.iter().zip(sizes)) {
            rows.0[at] = room;
            rows.1[at] = size.map_or(Length::fixed(room), |(size, stride)| Length::open(size).times(stride));
        }
        rows
    }
}
