//! Tensors that a checkpoint stores, or a variable holds, in slices.

use itertools::{Itertools, izip};
use tf2hlo_tensor::Tensor;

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

/// Copies the part of `piece` that lies in `wanted` into `out`, and returns its number of elements.
pub fn copy_overlap(out: &mut [u8], wanted: &Extents, piece: &Tensor, held: &Extents) -> usize {
    let mut pairs = vec![(0, 0)];
    for (&(to_start, to_size), &(from_start, from_size)) in izip!(wanted, held) {
        let overlap = to_start.max(from_start)..(to_start + to_size).min(from_start + from_size);
        let step = |((to, from), at): ((i64, i64), i64)| {
            (to * to_size + at - to_start, from * from_size + at - from_start)
        };
        pairs = pairs.into_iter().cartesian_product(overlap).map(step).collect();
    }
    let size = piece.dtype().size();
    for &(to, from) in &pairs {
        out[to as usize * size..][..size].copy_from_slice(&piece.bytes()[from as usize * size..][..size]);
    }
    pairs.len()
}
