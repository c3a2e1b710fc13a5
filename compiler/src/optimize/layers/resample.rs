//! Nearest and linear resizing of a padded image, one axis at a time. Without padding, XLA does as well.

use tf2hlo_kernels::Layer;
use tf2hlo_tensor::DType;

use super::call;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::{Add, Mul, Select, Sub};
use crate::ir::hlo::Hlo;
use crate::optimize::masks::Masked;
use crate::optimize::matching::unrepeated;

/// The kernel reads positions as f32, which holds all integers up to this.
const MAX_POSITIONS: i64 = 1 << 24;

/// Whole rows or columns of an image, at a list of positions.
struct Taken<'c> {
    image: Value<'c>,
    axis: usize,
    positions: Value<'c>,
}

impl<'c> Taken<'c> {
    fn of(value: Value<'c>) -> Option<Self> {
        let Hlo::Gather { operand: image, indices: positions, how } = value.view() else { return None };
        let (&[axis @ (1 | 2)], mut slice) = (&how.start_index_map[..], image.shape::<4>().ok()?) else {
            return None;
        };
        let length = std::mem::replace(&mut slice[axis], 1);
        let is_take = how.collapsed_slice_dims == [axis]
            && how.offset_dims == image.other_axes(&[axis])
            && how.slice_sizes == slice
            && positions.rank() == 2;
        let is_open = [image, positions].into_iter().any(|x| Masked::of(x).is_open());
        (is_take && is_open && length <= MAX_POSITIONS).then_some(Self { image, axis, positions })
    }
}

/// The parts of `before + (after - before) * share`, where the share varies only along their axis.
fn blended<'c>(value: Value<'c>) -> Option<(Value<'c>, [Taken<'c>; 2], Value<'c>)> {
    let [before, step] = value.made_by(Add)?;
    let [difference, share] = step.made_by(Mul)?;
    let [after, _] = difference.made_by(Sub).filter(|[_, x]| x.raw() == before.raw())?;
    let [first, second] = [Taken::of(before)?, Taken::of(after)?];
    let Hlo::Broadcast { operand: share, axes } = share.view() else { return None };
    let own = axes.iter().position(|&axis| axis == first.axis)?;
    let is_along = [share.dims()[own], share.count()] == [value.dims()[first.axis]; 2];
    let is_pair = first.image.raw() == second.image.raw() && first.axis == second.axis;
    (is_along && is_pair).then_some((before, [first, second], share))
}

pub fn lower<'c>(value: Value<'c>) -> Result<Option<Value<'c>>> {
    // An image that keeps its size is copied.
    let chosen = || {
        let [copies, copy, between] = value.made_by(Select)?;
        let (before, taken, share) = blended(between)?;
        let copies = unrepeated(copies);
        (copy.raw() == before.raw() && copies.count() == 1)
            .then(|| (taken, share, (!copies).convert(DType::F32)))
    };
    let plain = || blended(value).map(|(_, taken, share)| (taken, share, share.scalar_like(1)));
    let nearest =
        || Some(([Taken::of(value)?, Taken::of(value)?], value.scalar_like(0), value.scalar_like(0)));
    if value.rank() != 4 {
        return Ok(None);
    }
    let Some(([first, second], share, blends)) = chosen().or_else(plain).or_else(nearest) else {
        return Ok(None);
    };
    let ([image, before, after], axis) =
        ([first.image, first.positions, second.positions].map(Masked::of), first.axis);
    let column =
        |x: Value<'c>| x.convert(DType::F32).reshape(&[x.count()])?.broadcast_to(&[value.dims()[axis]]);
    let table = [column(before.bare())?, column(after.bare())?, column(share)?, column(blends)?];
    let sizes = [0, 1, 2].map(|own| if own == axis { before.length(0) } else { image.length(own) });
    let operands = [image.bare(), value.builder().stack(&table, 1)?];
    call(&Layer::Resample { axis }, &operands, &sizes, value.shape()?).map(Some)
}
