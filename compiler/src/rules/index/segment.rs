//! Reductions over the rows that share a segment id.

use tf2hlo_tensor::Scalar;

use super::bounds::{check_within, size_input, widened, within};
use super::combine::Combine::{self, Add, Max, Min, Multiply};
use super::combine::Unordered::{Nan, New};
use super::combine::scatter_rows;
use crate::rules::prelude::*;

/// What the sum of a segment of `n` rows is divided by.
#[derive(Clone, Copy)]
enum Divisor {
    One,
    N,
    SqrtN,
}

impl Divisor {
    fn divide<'c>(self, sums: Value<'c>, ids: Value<'c>) -> Result<Value<'c>> {
        let n =
            || lengths(ids, sums.size(0)?)?.max(1).convert(sums.dtype()).broadcast_in_dim(sums.sizes(), &[0]);
        Ok(match self {
            Self::One => sums,
            Self::N => sums / n()?,
            Self::SqrtN => sums / n()?.sqrt(),
        })
    }
}

/// Folds the rows of each of `count` segments into `initial`. Ids out of range are dropped.
fn fold<'c>(
    data: Value<'c>,
    ids: Value<'c>,
    count: Size<'c>,
    initial: Scalar,
    combine: Combine,
) -> Result<Value<'c>> {
    let sizes = data.sizes();
    let row = sizes.strip_prefix(&ids.sizes()[..]);
    let row = row.ok_or_else(|| invalid!("the shape of {data} does not start with that of the ids {ids}"))?;
    scatter_rows(data.builder().full(data.dtype(), &[&[count], row].concat(), initial)?, ids, data, combine)
}

/// The number of rows in each of `count` segments.
fn lengths<'c>(ids: Value<'c>, count: Size<'c>) -> Result<Value<'c>> {
    fold(ids.builder().full(DType::I32, ids.sizes(), 1)?, ids, count, 0.into(), Add)
}

/// What an empty segment holds in the ops that are told the number of segments.
fn empty_value(data: Value, combine: Combine) -> Scalar {
    let largest = match data.dtype() {
        DType::F16 => 65504.0,
        DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    match combine {
        Min(_) if data.dtype().is_float() => largest.into(),
        Max(_) if data.dtype().is_float() => (-largest).into(),
        _ => identity(data, combine),
    }
}

fn identity(data: Value, combine: Combine) -> Scalar {
    match combine {
        Min(_) => data.highest(),
        Max(_) => data.lowest(),
        Multiply => 1.into(),
        _ => 0.into(),
    }
}

/// Rows with a negative id are left out.
fn unsorted(op: &Op, combine: Combine) -> Lowered {
    let ([data, ids], count) = (op.inputs()?, size_input(op, 2)?);
    if !data.is_empty() {
        op.check(widened(ids, count)?.lt(count), format!("a segment id is not less than {count}"))?;
    }
    op.result(fold(data, ids, count, empty_value(data, combine), combine)?)
}

/// Only XLA has these ops. It drops any id that is out of range.
fn sorted_v2(op: &Op, combine: Combine) -> Lowered {
    let [data, ids] = op.inputs()?;
    op.result(fold(data, ids, size_input(op, 2)?, empty_value(data, combine), combine)?)
}

/// Checks that ids are sorted and in range. Unless it is given, the last one decides their `count`.
fn count_sorted<'c>(op: &Op<'c>, ids: Value<'c>, count: Option<Size<'c>>) -> Result<Size<'c>> {
    let [length] = ids.size_array()?;
    if length == 0 {
        return Ok(count.unwrap_or(0.into()));
    }
    let count = match count {
        Some(count) => count,
        None => {
            let last =
                widened(ids, i64::MAX)?.index_axis(0, length - 1)?.require_sizes("the last segment id")?;
            (last[0] + 1).max(0)
        }
    };
    let in_order = ids.slice_axis(0, 0.into()..length - 1)?.le(ids.slice_axis(0, 1.into()..length)?);
    op.check(in_order, "the segment ids are not sorted")?;
    op.check(within(ids, count)?, format!("a segment id is not in [0, {count})"))?;
    Ok(count)
}

fn sorted(op: &Op, combine: Combine) -> Lowered {
    let [data, ids] = op.inputs()?;
    op.result(fold(data, ids, count_sorted(op, ids, None)?, identity(data, combine), combine)?)
}

/// An empty segment holds 0.
///
/// TensorFlow's AVX kernel skips NaN in the columns that fill whole vectors, unless a segment is one
/// row, which it copies. In the other columns a NaN replaces what came before it.
fn sorted_extreme(op: &Op, combine: Combine) -> Lowered {
    let [mut data, ids] = op.inputs()?;
    let (count, identity) = (count_sorted(op, ids, None)?, identity(data, combine));
    let (lengths, width) = (lengths(ids, count)?, data.volume() / data.size(0)?.max(1));
    let lanes = if data.dtype() == DType::F64 { 4 } else { 8 };
    if data.dtype().is_float() && width >= lanes {
        let vectorized =
            op.b.iota(DType::I64, &[width], 0)?.lt(width - width % lanes).reshape(&data.sizes()[1..])?;
        let shared = lengths.take(ids, 0)?.gt(1).broadcast_in_dim(data.sizes(), &[0])?;
        data = (data.is_nan() & vectorized & shared).select(identity, data);
    }
    let folded = fold(data, ids, count, identity, combine)?;
    op.result(lengths.gt(0).broadcast_in_dim(folded.sizes(), &[0])?.select(folded, 0))
}

fn sorted_mean(op: &Op) -> Lowered {
    let [data, ids] = op.inputs()?;
    op.result(Divisor::N.divide(fold(data, ids, count_sorted(op, ids, None)?, 0.into(), Add)?, ids)?)
}

/// Reduces the rows `data[indices]`.
fn sparse(op: &Op, divisor: Divisor) -> Lowered {
    op.ignore(&["sparse_gradient"]);
    let [data, indices, ids] = op.inputs()?;
    ensure!(indices.sizes() == ids.sizes(), "indices {indices} and segment ids {ids} differ in shape");
    let count = count_sorted(op, ids, (op.input_count() > 3).then(|| size_input(op, 3)).transpose()?)?;
    check_within(op, indices, data.size(0)?)?;
    let rows = data.take(widened(indices, 0)?, 0)?.widen();
    op.result(divisor.divide(fold(rows, ids, count, 0.into(), Add)?, ids)?.convert(data.dtype()))
}

/// Adds each segment's gradient, divided as its sum was, to the rows that the segment was made of.
fn sparse_gradient(op: &Op, divisor: Divisor) -> Lowered {
    let ([gradient, indices, ids], count) = (op.inputs()?, size_input(op, 3)?);
    ensure!(
        ids.rank() == 1 && indices.sizes() == ids.sizes(),
        "{indices} and {ids} are not vectors of one length"
    );
    check_within(op, indices, count)?;
    check_within(op, ids, gradient.size(0)?)?;
    let shares = divisor.divide(gradient.widen(), ids)?.take(widened(ids, 0)?, 0)?;
    op.result(fold(shares, indices, count, 0.into(), Add)?.convert(gradient.dtype()))
}

pub const RULES: Rules = &[
    rule("SegmentMax", |op| sorted_extreme(op, Max(New)))
        .sized_by_elements("segment_ids")
        .domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentMaxV2", |op| sorted_v2(op, Max(Nan))).domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentMean", sorted_mean)
        .sized_by_elements("segment_ids")
        .domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentMin", |op| sorted_extreme(op, Min(New)))
        .sized_by_elements("segment_ids")
        .domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentMinV2", |op| sorted_v2(op, Min(Nan))).domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentProd", |op| sorted(op, Multiply))
        .sized_by_elements("segment_ids")
        .domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentProdV2", |op| sorted_v2(op, Multiply)).domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentSum", |op| sorted(op, Add))
        .sized_by_elements("segment_ids")
        .domains(&[("segment_ids", Domain::Index)]),
    rule("SegmentSumV2", |op| sorted_v2(op, Add)).domains(&[("segment_ids", Domain::Index)]),
    rule("SparseSegmentMean", |op| sparse(op, Divisor::N))
        .sized_by_elements("segment_ids")
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentMeanGrad", |op| sparse_gradient(op, Divisor::N))
        .domains(&[("indices", Domain::IndexBelow("output_dim0")), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentMeanWithNumSegments", |op| sparse(op, Divisor::N))
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSqrtN", |op| sparse(op, Divisor::SqrtN))
        .sized_by_elements("segment_ids")
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSqrtNGrad", |op| sparse_gradient(op, Divisor::SqrtN))
        .domains(&[("indices", Domain::IndexBelow("output_dim0")), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSqrtNWithNumSegments", |op| sparse(op, Divisor::SqrtN))
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSum", |op| sparse(op, Divisor::One))
        .sized_by_elements("segment_ids")
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSumGrad", |op| sparse_gradient(op, Divisor::One))
        .domains(&[("indices", Domain::IndexBelow("output_dim0")), ("segment_ids", Domain::Index)]),
    rule("SparseSegmentSumWithNumSegments", |op| sparse(op, Divisor::One))
        .domains(&[("indices", Domain::IndexInto(0)), ("segment_ids", Domain::Index)]),
    rule("UnsortedSegmentMax", |op| unsorted(op, Max(New)))
        .sized_by("num_segments")
        .domains(&[("segment_ids", Domain::IndexBelow("num_segments"))]),
    rule("UnsortedSegmentMin", |op| unsorted(op, Min(New)))
        .sized_by("num_segments")
        .domains(&[("segment_ids", Domain::IndexBelow("num_segments"))]),
    rule("UnsortedSegmentProd", |op| unsorted(op, Multiply))
        .sized_by("num_segments")
        .domains(&[("segment_ids", Domain::IndexBelow("num_segments"))]),
    rule("UnsortedSegmentSum", |op| unsorted(op, Add))
        .sized_by("num_segments")
        .domains(&[("segment_ids", Domain::IndexBelow("num_segments"))]),
];
