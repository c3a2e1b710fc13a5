//! The loss and its gradient, by the forward-backward algorithm. The last class is the blank.

use tf2hlo_tensor::{TensorType, memory};

use super::{Logits, NEVER, best_class, log_add};
use crate::prelude::*;
use crate::text::column::in_row;

/// The labels of each sequence, from the sparse matrix at inputs 1 and 2.
fn labels(inputs: Inputs, batch: usize) -> Result<Vec<Vec<i64>>> {
    let (matrix, indices, values) = (inputs.ranked(1, 2)?, inputs.ints(1)?, inputs.int_vector(2)?);
    let expected = [values.len() as i64, 2];
    ensure!(matrix.dims() == expected, "`labels_indices` is {}, expected shape {expected:?}", matrix.ty());
    let indices = indices.as_chunks::<2>().0;
    ensure!(indices.is_sorted_by(|a, b| a < b), "`labels_indices` are out of order, or repeat");
    let mut rows = memory::filled(Vec::new(), batch)?;
    for (&[row, column], value) in indices.iter().zip(values) {
        let labels = rows.get_mut(row as usize).filter(|_| column >= 0);
        labels
            .ok_or_else(|| invalid!("the label at [{row}, {column}] is outside a batch of {batch}"))?
            .push(value);
    }
    Ok(rows)
}

/// The states that a spelling of the labels goes through: each label, with blanks around it.
/// Labels of the blank's number or more are padding at the end.
fn states(labels: &[i64], blank: usize) -> Result<Vec<usize>> {
    let (given, padding) = labels.split_at(labels.iter().take_while(|&&label| label < blank as i64).count());
    ensure!(padding.iter().all(|&label| label >= blank as i64), "a label follows one of {blank} or more");
    ensure!(given.iter().all(|&label| label >= 0), "a label is negative");
    Ok(given.iter().flat_map(|&label| [blank, label as usize]).chain([blank]).collect())
}

/// The softmax of each step of a sequence.
fn probabilities(logits: &Logits, row: usize) -> Result<Vec<f64>> {
    // TensorFlow takes subnormal numbers for zero, which makes a loss infinite.
    let least = if logits.dtype == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let mut all = memory::reserved(logits.lengths[row] as usize * logits.classes)?;
    logits.for_each_step(row, |scores| {
        let (start, most) = (all.len(), best_class(scores).1);
        all.extend(scores.iter().map(|score| (score - most).exp()));
        let sum: f64 = all[start..].iter().sum();
        all[start..].iter_mut().for_each(|part| *part = if *part / sum < least { 0.0 } else { *part / sum });
        Ok(())
    })?;
    Ok(all)
}

/// Gives the loss of one sequence, and turns its probabilities into the gradient.
fn forward_backward(
    steps: &mut [f64],
    classes: usize,
    states: &[usize],
    merge_repeated: bool,
) -> Result<f64> {
    let (blank, count, length) = (classes - 1, states.len(), steps.len() / classes);
    // Whether a spelling can go from a state to the one that is this many further.
    let moves = |from: usize, by: usize| match by {
        0 => merge_repeated || states[from] == blank,
        1 => true,
        _ => states[from] != blank && !(merge_repeated && states[from] == states[from + 2]),
    };
    let emitted = |step: &[f64]| states.iter().map(|&class| step[class].ln()).collect_vec();

    // For each step and state, the likelihood of spelling the rest in the later steps.
    let mut rests = memory::filled(NEVER, length.saturating_mul(count))?;
    rests[length * count - 2..].fill(0.0);
    for step in (1..length).rev() {
        let (earlier, later) = rests.split_at_mut(step * count);
        let emitted = emitted(&steps[step * classes..]);
        for (from, rest) in earlier[(step - 1) * count..].iter_mut().enumerate() {
            let targets = (from..count.min(from + 3)).filter(|to| moves(from, to - from));
            *rest = targets.map(|to| later[to] + emitted[to]).fold(NEVER, log_add);
        }
    }
    // For each state, the likelihood of having reached it.
    let mut reached = emitted(steps);
    reached[2..].fill(NEVER);
    let total = reached.iter().zip(&rests).map(|(start, rest)| start + rest).fold(NEVER, log_add);
    if total == NEVER {
        return Ok(-total);
    }
    let mut through = vec![NEVER; classes];
    for (index, (step, rests)) in steps.chunks_exact_mut(classes).zip(rests.chunks_exact(count)).enumerate() {
        if index > 0 {
            for (to, emitted) in emitted(step).into_iter().enumerate().rev() {
                let sources = (to.saturating_sub(2)..=to).rev().filter(|&from| moves(from, to - from));
                reached[to] = emitted + sources.map(|from| reached[from]).fold(NEVER, log_add);
            }
        }
        through.fill(NEVER);
        for ((&class, start), rest) in states.iter().zip(&reached).zip(rests) {
            through[class] = log_add(through[class], start + rest);
        }
        // TensorFlow takes this exponential in `f32` for either type.
        step.iter_mut()
            .zip(&through)
            .for_each(|(part, through)| *part -= f64::from(((through - total) as f32).exp()));
    }
    Ok(-total)
}

pub fn loss(attrs: &Attrs) -> Result<Kernel> {
    let collapse: bool = attrs.get("preprocess_collapse_repeated")?;
    let merge_repeated: bool = attrs.get("ctc_merge_repeated")?;
    let ignore_longer: bool = attrs.get("ignore_longer_outputs_than_inputs")?;
    kernel(move |inputs| {
        let (logits, scores) = (Logits::of(inputs, 3)?, inputs.tensor(0)?);
        let (batch, classes) = (logits.batch(), logits.classes);
        let mut gradient = memory::filled(0.0, scores.count())?;
        let mut loss_of = |row: usize, mut labels: Vec<i64>| {
            let (length, needed) = (logits.lengths[row], labels.len() as i64);
            ensure!(length >= 0, "`sequence_length` is {length}");
            ensure!(needed > 0, "it has no labels");
            ensure!(ignore_longer || needed <= length, "{length} steps are too few for {needed} labels");
            if collapse {
                labels.dedup();
            }
            let states = states(&labels, classes - 1)?;
            if needed > length {
                return Ok(0.0);
            }
            ensure!(
                states.len() > 1,
                "its labels are all padding, on which TensorFlow's result is undefined"
            );
            let mut steps = probabilities(&logits, row)?;
            let loss = forward_backward(&mut steps, classes, &states, merge_repeated)?;
            let targets = gradient.chunks_exact_mut(classes).skip(row).step_by(batch);
            targets.zip(steps.chunks_exact(classes)).for_each(|(target, step)| target.copy_from_slice(step));
            Ok(loss)
        };
        let rows = labels(inputs, batch)?.into_iter().enumerate();
        let losses: Vec<f64> =
            rows.map(|(row, labels)| loss_of(row, labels).map_err(in_row(row))).try_collect()?;
        Ok([
            Tensor::from_scalars(TensorType::new(logits.dtype, [batch as i64]), losses)?,
            Tensor::from_scalars(scores.ty().clone(), gradient)?,
        ])
    })
}
