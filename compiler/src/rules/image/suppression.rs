//! Non-maximum suppression: a loop that takes the best box left and lowers the scores of the boxes
//! that overlap it. It runs on several independent groups at once, as rows of `[groups, boxes]`.

use super::{components, scalar_input};
use crate::rules::prelude::*;
use crate::rules::quantize::exact::Exact;

/// What each group picked, in order, as `[groups, capacity]`. Index -1 marks an empty place.
struct Picks<'c> {
    indices: Value<'c>,
    scores: Value<'c>,
}

/// Picks up to `limit` boxes that score above `floor`. `suppress(scores, picked)` gives the scores
/// that are left after picking one box, `[groups, 1]`, in each group.
fn pick_greedily<'c>(
    scores: Value<'c>,
    floor: Value<'c>,
    limit: Value<'c>,
    capacity: i64,
    suppress: impl Fn(Value<'c>, Value<'c>) -> Result<Value<'c>>,
) -> Result<Picks<'c>> {
    let (b, [groups, count]) = (scores.builder(), scores.shape()?);
    let (index, place) =
        (b.iota(DType::I32, &[groups, count], 1)?, b.iota(DType::I32, &[groups, capacity], 1)?);
    let alive = |scores: Value<'c>| scores.gt(floor);
    let (no_indices, no_scores) = (place.constant_like(-1), b.full(scores.dtype(), place.dims(), 0)?);
    let state = b.while_loop(
        &[b.scalar(DType::I32, 0), scores, no_indices, no_scores],
        |state| Ok(state[0].lt(limit) & alive(state[1]).any(&[0, 1])?),
        |state| {
            let (step, left) = (state[0], state[1]);
            // TensorFlow updates a score only when it heads the queue, so a negative one, which
            // suppression raises, keeps its first place in line.
            let priority = alive(left).select(left.min(scores), f64::NEG_INFINITY);
            let best = priority.reduce_max(&[1])?.keep_dims(&[1])?;
            let picked = priority.eq(best).select(index, count).reduce_min(&[1])?.keep_dims(&[1])?;
            let score = index.eq(picked).select(left, f64::NEG_INFINITY).reduce_max(&[1])?.keep_dims(&[1])?;
            let here = place.eq(step) & alive(score);
            let left = (alive(left) & index.ne(picked)).select(suppress(left, picked)?, f64::NEG_INFINITY);
            Ok(vec![step + 1, left, here.select(picked, state[2]), here.select(score, state[3])])
        },
    )?;
    Ok(Picks { indices: state[2], scores: state[3] })
}

/// The elements at `indices`, `[groups, any]`, in each group of `x`, `[groups, count, ...]`.
fn take_in_groups<'c>(x: Value<'c>, indices: Value<'c>) -> Result<Value<'c>> {
    let (groups, count) = (x.dim(0)?, x.dim(1)?);
    let first = x.builder().iota(DType::I32, indices.dims(), 0)? * count;
    x.reshape(&[&[groups * count], &x.dims()[2..]].concat())?.take(first + indices, 0)
}

/// The intersection over union of each box, `[groups, count, 4]`, with its group's picked one.
fn overlap<'c>(boxes: Value<'c>, picked: Value<'c>) -> Result<Value<'c>> {
    let measure = |boxes: Value<'c>| -> Result<[Value<'c>; 5]> {
        let [y0, x0, y1, x1] = components(boxes.convert(DType::F32))?;
        let (top, left, bottom, right) = (y0.at_most(y1), x0.at_most(x1), y0.at_least(y1), x0.at_least(x1));
        Ok([top, left, bottom, right, (bottom - top).times(right - left)])
    };
    let [top, left, bottom, right, area] = measure(boxes)?;
    let [its_top, its_left, its_bottom, its_right, its_area] = measure(take_in_groups(boxes, picked)?)?;
    let height = (bottom.at_most(its_bottom) - top.at_least(its_top)).max(0);
    let shared = height.times((right.at_most(its_right) - left.at_least(its_left)).max(0));
    (area.le(0) | its_area.le(0)).select(0, shared / (area + its_area - shared)).squeeze(2)
}

fn check_threshold<'c>(op: &Op<'c>, threshold: Value<'c>) -> Lowered {
    op.check(threshold.ge(0) & threshold.le(1), "`iou_threshold` is not in [0, 1]")
}

/// Every version for one list of boxes. Later ones add inputs and results at the end.
fn non_max_suppression<'c>(op: &Op<'c>) -> Lowered {
    let [boxes, scores] = op.inputs()?;
    let ([count], dtype, overlaps_given) = (scores.shape()?, scores.dtype(), op.has_input("overlaps"));
    let expected = [count, if overlaps_given { count } else { 4 }];
    ensure!(boxes.dims() == expected, "{} is {boxes}, expected shape {expected:?}", op.input_name(0));
    let optional = |index: usize, default: f64| match index < op.input_count() {
        true => scalar_input(op, index).map(|given| given.convert(dtype)),
        false => Ok(scores.scalar_like(default)),
    };
    let threshold = optional(3, op.optional_attr("iou_threshold")?.unwrap_or_default())?;
    let floor = optional(4, if dtype == DType::F16 { -65504.0 } else { f32::MIN.into() })?;
    let (limit, sigma) = (scalar_input(op, 2)?, optional(5, 0.0)?);
    op.check(limit.ge(0), "`max_output_size` is negative")?;
    op.check(sigma.ge(0), "`soft_nms_sigma` is negative")?;
    if !overlaps_given {
        check_threshold(op, threshold)?;
    }

    let padded = op.optional_attr("pad_to_max_output_size")?.unwrap_or(false);
    let capacity = if padded || limit.known().is_some() { op.int(2)?.clamp(0, count) } else { count };
    let picks = pick_greedily(scores.expand_dims(0)?, floor, limit, capacity, |scores, picked| {
        let overlap = match overlaps_given {
            true => boxes.take(picked.squeeze(1)?, 1)?.reshape(&[1, count])?,
            false => overlap(boxes.expand_dims(0)?, picked)?.convert(dtype),
        };
        // An overlap of NaN neither keeps nor removes a box: its score becomes zero.
        let kept = overlap.is_nan().select(scores * 0.0, scores);
        let hard = overlap.gt(threshold).select(f64::NEG_INFINITY, kept);
        Ok(sigma.gt(0).select(scores * (-0.5 / sigma * overlap * overlap).exp(), hard))
    })?;

    let found = picks.indices.ge(0).convert(DType::I32).sum(&[0, 1])?;
    let length = match padded {
        true => op.int(2)?,
        false => found.require("the number of selected boxes")?.values::<i32>()?[0].into(),
    };
    let sized = |list: Value<'c>| list.squeeze(0)?.pad_axis(list.scalar_like(0), 0, 0, length - capacity);
    op.result(sized(picks.indices.max(0))?)?;
    match op.result_count() {
        3 => op.results([sized(picks.scores)?, found]),
        2 => op.result(found),
        _ => Ok(()),
    }
}

/// Suppresses within each class of each image, then keeps each image's best boxes.
fn combined<'c>(op: &Op<'c>) -> Lowered {
    let [boxes, scores] = op.inputs()?;
    let [batch, count, classes] = scores.shape()?;
    let fits = [1, classes].iter().any(|&sets| boxes.dims() == [batch, count, sets, 4]);
    ensure!(fits, "the boxes {boxes} do not fit the scores {scores}");
    let (per_class, mut total) = (op.int(2)?, op.int(3)?);
    ensure!(per_class > 0 && total > 0, "the sizes {per_class} and {total} must be positive");
    if op.attr("pad_per_class")? {
        total = total.min(per_class.saturating_mul(classes));
    }
    let (threshold, floor) = (scalar_input(op, 4)?, scalar_input(op, 5)?);
    check_threshold(op, threshold)?;

    let (groups, capacity) = (batch.saturating_mul(classes), per_class.min(total).min(count));
    let boxes =
        boxes.broadcast_in_dim(&[batch, classes, count, 4], &[0, 2, 1, 3])?.reshape(&[groups, count, 4])?;
    let scores = scores.move_axis(2, 1)?.reshape(&[groups, count])?;
    let picks =
        pick_greedily(scores, floor, op.b.scalar(DType::I32, capacity), capacity, |scores, picked| {
            Ok(overlap(boxes, picked)?.gt(threshold).select(f64::NEG_INFINITY, scores))
        })?;

    let by_image = [batch, classes.saturating_mul(capacity)];
    let is_picked = picks.indices.ge(0).reshape(&by_image)?;
    let found = is_picked.convert(DType::I32).sum(&[1])?.min(total);
    let priority = is_picked.select(picks.scores.reshape(&by_image)?, f64::NEG_INFINITY);
    let sorted = op.b.sort(&[priority, op.b.iota(DType::I32, &by_image, 1)?], 1, |a, b| Ok(a[0].gt(b[0])))?;
    let sized = |list: Value<'c>| list.pad_axis(list.scalar_like(0), 1, 0, total - by_image[1]);
    let (scores, places) = (sized(sorted[0])?, sized(sorted[1])?);
    let boxes = take_in_groups(boxes, picks.indices)?.reshape(&[batch, by_image[1], 4])?;
    let boxes = take_in_groups(boxes, places)?;
    let boxes = if op.attr("clip_boxes")? { boxes.clamp(0, 1) } else { boxes };
    let valid = op.b.iota(DType::I32, &[batch, total], 1)?.lt(found.expand_dims(1)?);
    let class = (places / capacity.max(1)).convert(DType::F32);
    op.results([
        valid.expand_dims(2)?.select(boxes, 0),
        valid.select(scores, 0),
        valid.select(class, 0),
        found,
    ])
}

pub const RULES: Rules = &[
    rule("CombinedNonMaxSuppression", combined),
    rule("NonMaxSuppression", non_max_suppression).sized_by_elements("boxes scores"),
    rule("NonMaxSuppressionV2", non_max_suppression).sized_by_elements("boxes scores"),
    rule("NonMaxSuppressionV3", non_max_suppression).sized_by_elements("boxes scores"),
    rule("NonMaxSuppressionV4", non_max_suppression)
        .sized_by_elements("boxes scores")
        .padded_if("pad_to_max_output_size"),
    rule("NonMaxSuppressionV5", non_max_suppression)
        .sized_by_elements("boxes scores")
        .padded_if("pad_to_max_output_size"),
    rule("NonMaxSuppressionWithOverlaps", non_max_suppression).sized_by_elements("overlaps scores"),
];
