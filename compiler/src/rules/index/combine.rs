//! Writing rows at indices, which every scatter, segment reduction and count comes down to.

use super::bounds::{inside, widened, within};
use crate::builder::Scatter;
use crate::rules::prelude::*;

/// Up to this many indices, comparing all pairs is the cheapest way to find those that repeat.
const MAX_PAIRWISE: i64 = 128;

/// What an update does to the element that it lands on.
#[derive(Clone, Copy, PartialEq)]
pub enum Combine {
    /// Of several updates to one place, the last stays.
    Replace,
    Add,
    Subtract,
    Multiply,
    Divide,
    Min(Unordered),
    Max(Unordered),
}

/// What a minimum or maximum gives if either side is NaN. TensorFlow's kernels differ.
#[derive(Clone, Copy, PartialEq)]
pub enum Unordered {
    Old,
    New,
    Nan,
}

impl Combine {
    fn apply<'c>(self, old: Value<'c>, new: Value<'c>) -> Value<'c> {
        let (is_bool, is_float) = (old.dtype() == DType::Bool, old.dtype().is_float());
        match self {
            Self::Replace => new,
            Self::Add if is_bool => old | new,
            Self::Subtract if is_bool => old ^ new,
            Self::Add => old + new,
            Self::Subtract => old - new,
            Self::Multiply => old * new,
            Self::Divide => old / new,
            Self::Min(Unordered::Old) if is_float => new.lt(old).select(new, old),
            Self::Max(Unordered::Old) if is_float => old.lt(new).select(new, old),
            Self::Min(Unordered::New) if is_float => old.lt(new).select(old, new),
            Self::Max(Unordered::New) if is_float => new.lt(old).select(old, new),
            Self::Min(_) => old.min(new),
            Self::Max(_) => old.max(new),
        }
    }
}

/// Combines `updates[i]` into `x[indices[i]]`, for indices of any rank. Those out of range are dropped.
pub fn scatter_rows<'c>(
    x: Value<'c>,
    indices: Value<'c>,
    updates: Value<'c>,
    combine: Combine,
) -> Result<Value<'c>> {
    let (size, count) = (x.size(0)?, indices.volume());
    let row = &x.sizes()[1..];
    let fits = updates.sized_type() == x.with_sizes([&indices.sizes(), row].concat());
    ensure!(fits, "updates {updates} do not fit indices {indices} into {x}");
    if x.is_empty() || indices.is_empty() {
        return Ok(x);
    }
    let mut indices = widened(indices, size)?.reshape(&[count])?;
    if indices.dtype() == DType::I64 && size <= i64::from(i32::MAX) {
        // A device may index with 32 bits, where a large index would wrap into range.
        indices = within(indices, size)?.select(indices, -1).convert(DType::I32);
    }
    if combine == Combine::Replace {
        indices = last_of_each(indices, size)?;
    }
    let how = Scatter {
        update_window_dims: (1..x.rank()).collect(),
        inserted_window_dims: vec![0],
        scatter_dims_to_operand_dims: vec![0],
    };
    let updates = updates.reshape(&[&[count], row].concat())?;
    x.scatter(indices.expand_dims(1)?, updates, &how, |old, new| Ok(combine.apply(old, new)))
}

/// Puts out of range each index that occurs again later, as StableHLO scatters in any order.
fn last_of_each<'c>(indices: Value<'c>, size: Size<'c>) -> Result<Value<'c>> {
    let (b, [count]) = (indices.builder(), indices.size_array()?);
    if count.is(1) || indices.known().is_some_and(|known| known.scalars().map(|i| i.to_i128()).all_unique()) {
        return Ok(indices);
    }
    let order = widened(b.iota(DType::I32, &[count], 0)?, count)?;
    let repeats = if count.bounds()[1] <= MAX_PAIRWISE {
        (indices.expand_dims(1)?.eq(indices) & order.expand_dims(1)?.lt(order)).any(&[1])?
    } else {
        let last =
            scatter_rows(b.full(order.dtype(), &[size], 0)?, indices, order, Combine::Max(Unordered::Old))?;
        last.take(indices, 0)?.ne(order)
    };
    Ok(repeats.select(-1, indices))
}

/// The row-major position of each index vector in a tensor of these sizes, or -1 if it is outside.
pub fn positions<'c>(indices: Value<'c>, sizes: &[Size<'c>]) -> Result<Value<'c>> {
    let (batch, [_]) = indices.trailing_sizes()?;
    if sizes.len() == 1 {
        return indices.squeeze(batch.len());
    }
    indices.with_sizes(sizes).check()?;
    let indices = widened(indices, sizes.iter().copied().product::<Size>())?;
    let strides = (1..=sizes.len()).map(|axis| sizes[axis..].iter().copied().product()).collect_vec();
    let strides = indices.builder().sizes_tensor(indices.dtype(), &[sizes.len() as i64], &strides)?;
    let position = (indices * strides).sum(&[batch.len()])?;
    Ok(inside(indices, sizes)?.select(position, -1))
}
