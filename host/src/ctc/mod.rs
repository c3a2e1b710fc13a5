//! Connectionist temporal classification: reading labels off a score for each class at each step.

mod beam;
mod best;
mod loss;

use std::borrow::Cow;

use tf2hlo_tensor::TensorType;
use tf2hlo_tensor::memory::{self, Budget};

use crate::prelude::*;
use crate::text::column::sparse_layout;

pub const KERNELS: Kernels = &[
    host("CTCBeamSearchDecoder", beam_search),
    host("CTCGreedyDecoder", greedy),
    host("CTCLoss", loss::loss),
];

/// The logarithm of a probability of zero.
const NEVER: f64 = f64::NEG_INFINITY;

/// `log(exp(a) + exp(b))`. TensorFlow computes the correction in `f32` for either type.
fn log_add(a: f64, b: f64) -> f64 {
    let (least, most) = if a > b { (b, a) } else { (a, b) };
    match (a == NEVER, b == NEVER) {
        (true, _) => b,
        (_, true) => a,
        _ => most + f64::from(((least - most) as f32).exp().ln_1p()),
    }
}

enum Floats<'a> {
    Single(Cow<'a, [f32]>),
    Double(Cow<'a, [f64]>),
}

/// Scores of shape `[steps, batch, classes]`, and how many steps each sequence has.
struct Logits<'a> {
    values: Floats<'a>,
    dtype: DType,
    classes: usize,
    lengths: Vec<i64>,
}

impl<'a> Logits<'a> {
    /// The scores are the first input.
    fn of(inputs: Inputs<'a>, lengths_index: usize) -> Result<Self> {
        let (logits, lengths) = (inputs.ranked(0, 3)?, inputs.int_vector(lengths_index)?);
        let (dtype, [steps, batch, classes]) = (logits.dtype(), [0, 1, 2].map(|axis| logits.dims()[axis]));
        ensure!(logits.count() > 0, "`inputs` is {}, and cannot be empty", logits.ty());
        ensure!(lengths.len() as i64 == batch, "there are {} lengths for {batch} sequences", lengths.len());
        if let Some((row, length)) = lengths.iter().find_position(|&&length| length > steps) {
            return Err(invalid!("sequence_length[{row}] is {length}, but `inputs` has {steps} steps"));
        }
        memory::check(classes as usize * size_of::<[f64; 4]>())?;
        let values = match dtype {
            DType::F32 => Floats::Single(logits.values()?),
            _ => Floats::Double(logits.values()?),
        };
        Ok(Self { values, dtype, classes: classes as usize, lengths })
    }

    fn batch(&self) -> usize {
        self.lengths.len()
    }

    /// Rounding a sum of two `f32` that was made in `f64` gives just what `f32` would.
    fn round(&self, x: f64) -> f64 {
        if self.dtype == DType::F32 { f64::from(x as f32) } else { x }
    }

    /// Visits the scores of each step of one sequence.
    fn for_each_step(&self, row: usize, mut visit: impl FnMut(&[f64]) -> Result<()>) -> Result<()> {
        let mut widened = Vec::new();
        (0..self.lengths[row].max(0) as usize).try_for_each(|step| {
            let start = (step * self.batch() + row) * self.classes;
            match &self.values {
                Floats::Double(values) => visit(&values[start..][..self.classes]),
                Floats::Single(values) => {
                    widened.clear();
                    widened.extend(values[start..][..self.classes].iter().copied().map(f64::from));
                    visit(&widened)
                }
            }
        })
    }
}

/// The first of the greatest scores, and its class.
fn best_class(scores: &[f64]) -> (usize, f64) {
    let better = |best: (usize, f64), (class, &score)| if score > best.1 { (class, score) } else { best };
    scores.iter().enumerate().fold((0, scores[0]), better)
}

/// The labels of each sequence, one after the other.
#[derive(Clone, Default)]
struct Decoded {
    labels: Vec<i64>,
    lengths: Vec<usize>,
}

impl Decoded {
    fn push(&mut self, labels: &[i64], budget: &mut Budget) -> Result<()> {
        budget.grow(&mut self.labels, labels.len())?;
        budget.grow(&mut self.lengths, 1)?;
        self.labels.extend(labels);
        self.lengths.push(labels.len());
        Ok(())
    }
}

/// The indices of each path's sparse matrix, then the values, then the shapes, and last the scores.
fn results(logits: &Logits, paths: &[Decoded], scores: Vec<f64>) -> Result<Vec<Tensor>> {
    let mut parts: [Vec<Tensor>; 3] = Default::default();
    for Decoded { labels, lengths } in paths {
        let [indices, shape] = sparse_layout(lengths)?;
        let values = Tensor::new(&[labels.len() as i64], labels)?;
        parts.iter_mut().zip([indices, values, shape]).for_each(|(part, tensor)| part.push(tensor));
    }
    let ty = TensorType::new(logits.dtype, [logits.batch() as i64, paths.len() as i64]);
    Ok(parts.into_iter().flatten().chain([Tensor::from_scalars(ty, scores)?]).collect())
}

/// The best class of each step. The score is minus the sum of their scores.
fn greedy(attrs: &Attrs) -> Result<Kernel> {
    let (merge_repeated, blank): (bool, i64) = (attrs.get("merge_repeated")?, attrs.get("blank_index")?);
    kernel(move |inputs| {
        let logits = Logits::of(inputs, 1)?;
        let classes = logits.classes as i64;
        ensure!(
            (-classes..classes).contains(&blank),
            "`blank_index` is {blank}, but there are {classes} classes"
        );
        let (mut decoded, mut scores, mut budget) =
            (Decoded::default(), memory::filled(0.0, logits.batch())?, Budget::default());
        for (row, total) in scores.iter_mut().enumerate() {
            let mut labels = memory::reserved(logits.lengths[row].max(0) as usize)?;
            logits.for_each_step(row, |scores| {
                let (class, score) = best_class(scores);
                *total = logits.round(*total - score);
                labels.push(class as i64);
                Ok(())
            })?;
            if merge_repeated {
                labels.dedup();
            }
            labels.retain(|&label| label != blank.rem_euclid(classes));
            decoded.push(&labels, &mut budget)?;
        }
        results(&logits, &[decoded], scores)
    })
}

/// The most likely labellings, each with the logarithm of its probability.
fn beam_search(attrs: &Attrs) -> Result<Kernel> {
    // Each of the `top_paths` has three results.
    let (width, count): (usize, _) = (attrs.get("beam_width")?, attrs.result_count() / 3);
    let merge_repeated: bool = attrs.get("merge_repeated")?;
    ensure!(
        (1..=width).contains(&count),
        "`top_paths` is {count}, expected 1 to the beam's width of {width}"
    );
    kernel(move |inputs| {
        let (logits, mut budget) = (Logits::of(inputs, 1)?, Budget::default());
        let (mut paths, mut scores) =
            (vec![Decoded::default(); count], memory::reserved(logits.batch() * count)?);
        for row in 0..logits.batch() {
            let mut search = beam::Search::new(&logits, width);
            logits.for_each_step(row, |scores| search.step(scores))?;
            for (decoded, (mut labels, score)) in paths.iter_mut().zip(search.best(count)?) {
                if merge_repeated {
                    labels.dedup();
                }
                decoded.push(&labels, &mut budget)?;
                scores.push(score);
            }
        }
        results(&logits, &paths, scores)
    })
}
