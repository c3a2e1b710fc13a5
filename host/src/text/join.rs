//! Joining strings: across tensors, along axes, by segment, and into n-grams.

use std::iter::repeat_n;

use tf2hlo_tensor::axes::{axis_in, other_axes};
use tf2hlo_tensor::strided::positions_along;
use tf2hlo_tensor::{TensorType, memory};

use super::column::{Appender, Column, bound, ragged_rows, row_splits};
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("ReduceJoin", reduce_join),
    host("StringJoin", string_join),
    host("StringNGrams", ngrams),
    host("UnsortedSegmentJoin", segment_join)
        .sized_by("num_segments")
        .domains(&[("segment_ids", Domain::IndexBelow("num_segments"))]),
];

/// The number of strings in a result of this shape.
fn string_count(dims: &[i64]) -> Result<usize> {
    let count = TensorType::new(DType::String, dims).count()?;
    bound(count * size_of::<Vec<u8>>()).map(|()| count)
}

fn string_join(attrs: &Attrs) -> Result<Kernel> {
    let separator: Vec<u8> = attrs.get("separator")?;
    kernel(move |inputs| {
        let tensors = inputs.range(0..inputs.0.len())?;
        let shapes =
            tensors.iter().map(|tensor| tensor.dims()).filter(|dims| !dims.is_empty()).dedup().collect_vec();
        ensure!(shapes.len() <= 1, "the inputs have different shapes: {shapes:?}");
        let dims = shapes.first().copied().unwrap_or_default();
        let parts: Vec<_> = (0..tensors.len()).map(|index| inputs.strings(index)).try_collect()?;
        let mut joined = Column::new(DType::String);
        for index in 0..string_count(dims)? {
            joined.join(parts.iter().map(|part| &part[index % part.len()]), &separator)?;
        }
        Ok([joined.finish(dims)?])
    })
}

fn reduce_join(attrs: &Attrs) -> Result<Kernel> {
    let (separator, keep_dims): (Vec<u8>, bool) = (attrs.get("separator")?, attrs.get("keep_dims")?);
    kernel(move |inputs| {
        let (texts, dims) = (inputs.strings(0)?, inputs.tensor(0)?.dims());
        // The first axis that is named changes fastest.
        let reduced: Vec<_> =
            inputs.ints(1)?.iter().rev().map(|&axis| axis_in(axis, dims.len())).try_collect()?;
        ensure!(reduced.iter().all_unique(), "an axis is named twice");
        let kept = other_axes(dims.len(), &reduced);
        let size = |axis| if kept.contains(&axis) { Some(dims[axis]) } else { keep_dims.then_some(1) };
        let result = (0..dims.len()).filter_map(size).collect_vec();
        let mut joined = Column::new(DType::String);
        if texts.is_empty() {
            joined.repeat(b"", string_count(&result)?)?;
        } else {
            let parts = positions_along(dims, &reduced);
            for start in positions_along(dims, &kept) {
                joined.join(parts.iter().map(|offset| &texts[(start + offset) as usize]), &separator)?;
            }
        }
        Ok([joined.finish(&result)?])
    })
}

fn segment_join(attrs: &Attrs) -> Result<Kernel> {
    let separator: Vec<u8> = attrs.get("separator")?;
    ensure!(!separator.contains(&0), "the separator has a zero byte");
    kernel(move |inputs| {
        let ([data, ids], segments) = (inputs.tensors()?, inputs.int(2)?);
        let inner = data.dims().strip_prefix(ids.dims()).filter(|_| !ids.dims().is_empty());
        let inner =
            inner.ok_or_else(|| invalid!("the ids {} do not fit the data {}", ids.ty(), data.ty()))?;
        let (dims, width) = ([&[segments], inner].concat(), string_count(inner)?);
        let (mut joined, mut appender) =
            (memory::filled(Vec::new(), string_count(&dims)?)?, Appender::default());
        for (row, id) in inputs.ints(1)?.into_iter().enumerate() {
            ensure!((0..segments).contains(&id), "segment {id} is not one of the {segments}");
            for (out, text) in
                joined[id as usize * width..].iter_mut().zip(&inputs.strings(0)?[row * width..][..width])
            {
                // So empty strings at the start of a segment leave no trace.
                if !out.is_empty() {
                    appender.append(out, &separator)?;
                }
                appender.append(out, text)?;
            }
        }
        Ok([Tensor::from_strings(&dims, joined)?])
    })
}

fn ngrams(attrs: &Attrs) -> Result<Kernel> {
    let [separator, left, right]: [Vec<u8>; 3] =
        [attrs.get("separator")?, attrs.get("left_pad")?, attrs.get("right_pad")?];
    let (widths, keep_short): (Vec<usize>, bool) =
        (attrs.get("ngram_widths")?, attrs.get("preserve_short_sequences")?);
    // A negative width pads as far as each n-gram allows.
    let padding = usize::try_from(attrs.get::<i64>("pad_width")?).ok();
    ensure!(!widths.contains(&0), "`ngram_widths` must be positive");
    widths
        .iter()
        .chain(&padding)
        .try_for_each(|width| bound(width.saturating_mul(2 * size_of::<&[u8]>())))?;
    kernel(move |inputs| {
        let (tokens, splits) = (inputs.strings(0)?, inputs.tensor(1)?);
        if tokens.is_empty() && splits.count() == 0 {
            return Ok([inputs.tensor(0)?.clone(), splits.clone()]);
        }
        let (mut values, mut lengths) = (Column::new(DType::String), Vec::new());
        for row in ragged_rows(inputs, 1, tokens.len())? {
            let (row, before) = (&tokens[row], values.len());
            let padded = |pad| repeat_n(&left, pad).chain(row).chain(repeat_n(&right, pad));
            // Empty rows are padded too, unless all rows are empty.
            for &width in widths.iter().filter(|_| !tokens.is_empty()) {
                let pad = padding.unwrap_or(width).min(width - 1);
                let count = row.len() + 2 * pad;
                let mut row = memory::reserved(count)?;
                row.extend(padded(pad));
                bound((row.len() + 1).saturating_sub(width).saturating_mul(width))?;
                row.windows(width).try_for_each(|window| values.join(window.iter(), &separator))?;
            }
            if keep_short && values.len() == before && !row.is_empty() {
                let pad = padding
                    .ok_or_else(|| invalid!("a short row needs a `pad_width` that is not negative"))?;
                values.join(padded(pad), &separator)?;
            }
            lengths.push(values.len() - before);
        }
        Ok([values.into_vector()?, row_splits(splits.dtype(), &lengths)?])
    })
}
