//! Ragged tensors: flat values, and for each ragged axis a vector that parts them into rows.

use super::prelude::*;

/// Row splits, which must not fall from their start at 0.
pub fn splits(inputs: Inputs, index: usize) -> Result<Vec<i64>> {
    let splits = inputs.int_vector(index)?;
    ensure!(
        splits.first() == Some(&0) && splits.is_sorted(),
        "the row splits of input {index} must rise from 0"
    );
    Ok(splits)
}

/// The runs of items that a row partition makes, each as its row and its length.
fn runs(inputs: Inputs, index: usize, kind: &str) -> Result<Vec<(i64, i64)>> {
    Ok(match kind {
        "ROW_SPLITS" => (0..).zip(splits(inputs, index)?.windows(2).map(|ends| ends[1] - ends[0])).collect(),
        "VALUE_ROWIDS" => {
            inputs.ints(index)?.chunk_by(i64::eq).map(|run| (run[0], run.len() as i64)).collect()
        }
        _ => return Err(invalid!("a row partition cannot be {kind}")),
    })
}

/// Pads or cuts each axis to `shape`, where a size of -1 is that of the longest row.
fn to_tensor(attrs: &Attrs) -> Result<Kernel> {
    let kinds: Vec<String> = attrs.get("row_partition_types")?;
    let sized = kinds.first().is_some_and(|kind| kind == "FIRST_DIM_SIZE");
    ensure!(
        sized || kinds.first().is_some_and(|kind| kind == "ROW_SPLITS"),
        "the row partitions cannot be {kinds:?}"
    );
    kernel(move |inputs| {
        let [shape, values, default] = inputs.tensors()?;
        let levels = kinds.iter().enumerate().skip(sized.into()).map(|(at, kind)| runs(inputs, 3 + at, kind));
        let levels = levels.collect::<Result<Vec<_>>>()?;
        let rows = if sized { inputs.int(3)? } else { levels[0].len() as i64 };
        let (count, inner) = (row_count(values)?, &values.dims()[1..]);
        let widths = levels.iter().map(|runs| runs.iter().map(|run| run.1).max().unwrap_or(0));
        let mut dims = [rows].into_iter().chain(widths).chain(inner.iter().copied()).collect_vec();
        let wanted = inputs.int_list(0)?;
        if !(shape.dims().is_empty() && wanted == [-1]) {
            let fits = wanted.len() == dims.len() && wanted.iter().all(|&size| size >= -1);
            dims.iter_mut().zip(&wanted).filter(|(_, size)| **size >= 0).for_each(|(dim, &size)| *dim = size);
            ensure!(
                fits && dims.ends_with(inner),
                "the shape {wanted:?} does not fit the values {}",
                values.ty()
            );
        }
        let default = broadcast(default, inner)?;
        Ok([assemble(values.dtype(), &dims, |out| {
            out.fill(&default)?;
            // For each item of the current axis, its row-major position, unless it is cut off.
            let mut places =
                (0..bounded(rows, "rows")?).map(|row| (row < dims[0] as usize).then_some(row)).collect_vec();
            for (runs, &size) in levels.iter().zip(&dims[1..]) {
                let mut next = Vec::with_capacity(bounded(runs.iter().map(|run| run.1).sum(), "values")?);
                for &(row, length) in runs {
                    let place = places.get(row as usize).ok_or_else(|| invalid!("there is no row {row}"))?;
                    next.extend(
                        (0..length)
                            .map(|at| Some(place.filter(|_| at < size)? * size as usize + at as usize)),
                    );
                }
                places = next;
            }
            ensure!(
                places.len() as i64 <= count,
                "the rows hold {} values, but there are {count}",
                places.len()
            );
            let width = product(inner);
            let mut kept = places.iter().enumerate().filter_map(|(from, place)| Some((from, (*place)?)));
            kept.try_for_each(|(from, at)| out.put(at * width, values, from * width, width))
        })?])
    })
}

pub const KERNELS: Kernels = &[("RaggedTensorToTensor", to_tensor)];
