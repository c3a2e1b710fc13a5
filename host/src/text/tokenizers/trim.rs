//! Trimming the segments of each row to a total length, by taking a token from each in turn.

use std::ops::Range;

use crate::prelude::*;
use crate::text::column::{Column, element, ragged_rows, row_splits};

pub const KERNELS: Kernels =
    &[host("TFText>RoundRobinGenerateMasks", masks), host("TFText>RoundRobinTrim", trim)];

/// One of the ragged tensors.
struct Segment<'a> {
    values: &'a Tensor,
    rows: Vec<Range<usize>>,
    /// How many values each row keeps.
    kept: Vec<usize>,
}

/// The inputs are the total length, the values of each segment, and the row splits of each.
fn segments(inputs: Inputs<'_>, count: usize) -> Result<Vec<Segment<'_>>> {
    let total = inputs.int_scalar(0)?.max(0) as usize;
    let segment = |index: usize| {
        let values = inputs.tensor(1 + index)?;
        let rows = ragged_rows(inputs, 1 + count + index, values.count())?;
        Ok(Segment { values, rows, kept: Vec::new() })
    };
    let mut segments = (0..count).map(segment).collect::<Result<Vec<_>>>()?;
    let rows = segments.iter().map(|segment| segment.rows.len()).all_equal_value();
    for row in 0..rows.map_err(|_| invalid!("its segments must have one number of rows"))? {
        let lengths = segments.iter().map(|segment| segment.rows[row].len()).collect_vec();
        segments
            .iter_mut()
            .zip(shares(&lengths, total))
            .for_each(|(segment, share)| segment.kept.push(share));
    }
    Ok(segments)
}

/// How much of `total` each segment gets.
fn shares(lengths: &[usize], total: usize) -> impl Iterator<Item = usize> {
    // The segments that end within the full rounds are kept whole, and leave more to the others.
    let (mut left, mut rounds) = (total, usize::MAX);
    for (&length, open) in lengths.iter().sorted().zip((1..=lengths.len()).rev()) {
        if length > left / open {
            (rounds, left) = (left / open, left % open);
            break;
        }
        left -= length;
    }
    lengths.iter().map(move |&length| {
        let extra = usize::from(length > rounds && left > 0);
        left -= extra;
        length.min(rounds) + extra
    })
}

fn trim(attrs: &Attrs) -> Result<Kernel> {
    let count = attrs.result_count() / 2;
    let splits = attrs.result_dtype(count)?;
    kernel(move |inputs| {
        let segments = segments(inputs, count)?;
        let values = segments.iter().map(|segment| {
            let mut kept = Column::new(segment.values.dtype());
            for (row, &length) in segment.rows.iter().zip(&segment.kept) {
                row.clone().take(length).try_for_each(|index| kept.push(element(segment.values, index)))?;
            }
            kept.into_vector()
        });
        values
            .chain(segments.iter().map(|segment| row_splits(splits, &segment.kept)))
            .collect::<Result<Vec<_>>>()
    })
}

fn masks(attrs: &Attrs) -> Result<Kernel> {
    let count = attrs.result_count();
    kernel(move |inputs| {
        let mask = |segment: Segment| {
            let mut mask = Column::new(DType::Bool);
            for (row, &length) in segment.rows.iter().zip(&segment.kept) {
                mask.repeat(&[1], length)?;
                mask.repeat(&[0], row.len() - length)?;
            }
            mask.into_vector()
        };
        segments(inputs, count)?.into_iter().map(mask).collect::<Result<Vec<_>>>()
    })
}
