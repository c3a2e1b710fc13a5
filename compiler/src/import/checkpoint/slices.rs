//! Tensors that a checkpoint stores, or a variable holds, in slices.

use itertools::{Itertools, izip};

use crate::import::proto;

/// A start and a length for each axis.
pub type Extents = Vec<(i64, i64)>;

/// The extents inside `dims`, where a missing length is the whole axis.
fn resolve(extents: impl Iterator<Item = Option<(i64, Option<i64>)>>, dims: &[i64]) -> Option<Extents> {
    let extents: Vec<_> = extents.collect::<Option<_>>().filter(|all: &Vec<_>| all.len() == dims.len())?;
    let inside = |((start, length), &size): ((i64, Option<i64>), &i64)| {
        let length = length.unwrap_or(size);
        (start >= 0 && length >= 0 && start.checked_add(length)? <= size).then_some((start, length))
    };
    extents.into_iter().zip(dims).map(inside).collect()
}

pub fn stored(slice: &proto::Slice, dims: &[i64]) -> Option<Extents> {
    resolve(slice.extent.iter().map(|extent| Some((extent.start, extent.length))), dims)
}

/// Parses what a restore op asks for: nothing for the whole, or as in `10 4 0,5:-`.
pub fn requested(text: &str, dims: &[i64]) -> Option<Extents> {
    let Some((shape, slice)) = text.rsplit_once(' ') else {
        return text.is_empty().then(|| dims.iter().map(|&size| (0, size)).collect());
    };
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some((start.parse().ok()?, Some(length.parse().ok()?))),
        None => (text == "-").then_some((0, None)),
    };
    resolve(slice.split(':').map(extent), dims).filter(|_| shape == dims.iter().join(" "))
}

/// The key of a slice: zero, the name, the rank and the extents, in an order-preserving code.
pub fn key(name: &str, slice: &proto::Slice) -> Vec<u8> {
    let mut key = [&[0], name.as_bytes(), &[0, 1, 1, slice.extent.len() as u8]].concat();
    for number in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // `length` bytes hold `length` marker bits, a sign bit and the number.
        let bits = 64 - (number ^ (number >> 63)).leading_zeros() as usize;
        let length = bits / 7 + 1;
        let markers = ((1_i128 << length) - 1) << (7 * length);
        key.extend(&(i128::from(number) ^ markers).to_be_bytes()[16 - length..]);
    }
    key
}

/// What two slices share, if anything.
pub fn overlap(a: &Extents, b: &Extents) -> Option<Extents> {
    let shared = |(&(a, m), &(b, n)): (&(i64, i64), &(i64, i64))| {
        let (start, end) = (a.max(b), (a + m).min(b + n));
        (start < end).then_some((start, end - start))
    };
    izip!(a, b).map(shared).collect()
}

/// Whether `parts`, which lie in `whole`, hold each of its elements once.
pub fn tile(parts: &[Extents], whole: &Extents) -> bool {
    let count = |extents: &Extents| extents.iter().map(|extent| extent.1).product::<i64>();
    parts.iter().map(count).sum::<i64>() == count(whole)
        && parts.iter().array_combinations().all(|[a, b]| overlap(a, b).is_none())
}

/// Where the slice `held` starts, counted from the start of `wanted`.
pub fn origin(held: &Extents, wanted: &Extents) -> Vec<i64> {
    izip!(held, wanted).map(|(held, wanted)| held.0 - wanted.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_that_overlap_do_not_make_up_for_a_gap() {
        let whole = vec![(0, 4), (0, 3)];
        assert!(tile(&[vec![(0, 2), (0, 3)], vec![(2, 2), (0, 3)]], &whole));
        assert!(!tile(&[vec![(0, 2), (0, 3)], vec![(1, 2), (0, 3)]], &whole));
        assert!(!tile(&[vec![(0, 2), (0, 3)]], &whole));
    }
}
