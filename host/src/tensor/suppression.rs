//! Non-max suppression, hard and soft.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::prelude::*;

/// A box that may yet be selected. The best score comes first, then the lowest index.
#[derive(PartialEq)]
struct Candidate {
    score: f32,
    index: usize,
    /// How many of the selected boxes have already lowered its score.
    seen: usize,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Limits {
    count: usize,
    overlap: f32,
    score: f32,
    /// If positive, an overlap `o` scales a score by `exp(-o² / (2 sigma))`, and removes no box.
    sigma: f32,
    /// Each step is rounded to this type.
    dtype: DType,
}

fn rounded(x: f32, dtype: DType) -> f32 {
    if dtype == DType::F32 { x } else { Scalar::from(x).cast(dtype).to_f64() as f32 }
}

fn select(scores: &[f32], limits: &Limits, overlap: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
    let (round, soft) = (|x| rounded(x, limits.dtype), limits.sigma > 0.0);
    let scale = if soft { round(-0.5 / limits.sigma) } else { 0.0 };
    let candidates = scores.iter().enumerate().map(|(index, &score)| Candidate { score, index, seen: 0 });
    let mut queue: BinaryHeap<_> = candidates.filter(|candidate| candidate.score > limits.score).collect();
    let mut selected: Vec<Candidate> = Vec::new();
    'queue: while selected.len() < limits.count
        && let Some(mut next) = queue.pop()
    {
        let before = next.score;
        for other in selected[next.seen..].iter().rev() {
            let overlap = round(overlap(next.index, other.index));
            if !soft && overlap > limits.overlap {
                continue 'queue;
            }
            let counts = soft || overlap <= limits.overlap;
            let weight = if counts { round(round(round(scale * overlap) * overlap).exp()) } else { 0.0 };
            next.score = round(next.score * weight);
            if next.score <= limits.score {
                break;
            }
        }
        next.seen = selected.len();
        if next.score == before {
            selected.push(next);
        } else if next.score > limits.score {
            queue.push(next);
        }
    }
    selected
}

/// Intersection over union. Either pair of opposite corners gives a box.
fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    // As in C++, a NaN wins only as the first operand.
    let (min, max) = (|x: f32, y: f32| if y < x { y } else { x }, |x: f32, y: f32| if x < y { y } else { x });
    let [a, b] = [a, b].map(|[y0, x0, y1, x1]| [min(y0, y1), min(x0, x1), max(y0, y1), max(x0, x1)]);
    let [area_a, area_b] = [a, b].map(|[top, left, bottom, right]| (bottom - top) * (right - left));
    if area_a <= 0.0 || area_b <= 0.0 {
        return 0.0;
    }
    let side = |axis: usize| max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0.0);
    let shared = side(0) * side(1);
    shared / (area_a + area_b - shared)
}

/// Later versions add the inputs `iou_threshold`, `score_threshold` and `soft_nms_sigma`, and the
/// results that count and score the selection. Without `boxes`, the first input has the overlaps.
fn suppress(attrs: &Attrs, fixed_threshold: Option<f32>, boxes: bool) -> Result<Kernel> {
    let results = attrs.result_count();
    let pad = results > 1 && attrs.get::<bool>("pad_to_max_output_size")?;
    kernel(move |inputs| {
        let (places, scores) = (inputs.ranked(0, 2)?, inputs.ranked(1, 1)?);
        let (count, dtype) = (scores.count(), scores.dtype());
        let expected = [count as i64, if boxes { 4 } else { count as i64 }];
        ensure!(places.dims() == expected, "input 0 is {}, expected shape {expected:?}", places.ty());
        let scalar = |index: usize, default: f32| -> Result<f32> {
            let given = (index < inputs.0.len()).then(|| inputs.ranked(index, 0)).transpose()?;
            Ok(given.and_then(|x| x.scalars().next()).map_or(default, |x| rounded(x.to_f64() as f32, dtype)))
        };
        let most = inputs.int_scalar(2)?;
        let limits = Limits {
            count: most
                .try_into()
                .map_err(|_| invalid!("`max_output_size` is {most}, and cannot be negative"))?,
            overlap: scalar(3, fixed_threshold.unwrap_or(0.0))?,
            score: scalar(4, if dtype == DType::F16 { -65504.0 } else { f32::MIN })?,
            sigma: scalar(5, 0.0)?,
            dtype,
        };
        ensure!(!boxes || (0.0..=1.0).contains(&limits.overlap), "`iou_threshold` must be from 0 to 1");
        ensure!(limits.sigma >= 0.0, "`soft_nms_sigma` cannot be negative");
        let (places, scores) = (cast(places, DType::F32)?, cast(scores, DType::F32)?);
        let places = places.values::<f32>()?;
        let (corners, _) = places.as_chunks();
        let overlap =
            |i: usize, j: usize| if boxes { iou(corners[i], corners[j]) } else { places[i * count + j] };
        let selected = select(&scores.values()?, &limits, overlap);

        let length = if pad { limits.count } else { selected.len() };
        let column = |dtype, of: fn(&Candidate) -> f64| {
            let values = selected.iter().map(of).pad_using(length, |_| 0.0);
            Tensor::from_scalars(TensorType::new(dtype, [length as i64]), values)
        };
        let mut outputs = vec![column(DType::I32, |kept| kept.index as f64)?];
        outputs.extend((results > 2).then(|| column(dtype, |kept| kept.score.into())).transpose()?);
        outputs
            .extend((results > 1).then(|| integers(DType::I32, &[], &[selected.len() as i64])).transpose()?);
        Ok(outputs)
    })
}

pub const KERNELS: Kernels = &[
    host("NonMaxSuppression", |attrs| suppress(attrs, Some(attrs.get("iou_threshold")?), true)),
    host("NonMaxSuppressionV2", |attrs| suppress(attrs, None, true)),
    host("NonMaxSuppressionV3", |attrs| suppress(attrs, None, true)),
    host("NonMaxSuppressionV4", |attrs| suppress(attrs, None, true)),
    host("NonMaxSuppressionV5", |attrs| suppress(attrs, None, true)),
    host("NonMaxSuppressionWithOverlaps", |attrs| suppress(attrs, None, false)),
];
