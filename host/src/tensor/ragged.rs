//! Ragged tensors: flat values, and for each ragged axis a vector that parts them into rows.

use super::prelude::*;
use super::reduce::range_count;
use super::sparse::{self, matrix};

/// Row splits, which must not fall from their start at 0.
pub fn splits(inputs: Inputs, index: usize) -> Result<Vec<i64>> {
    let splits = inputs.int_vector(index)?;
    ensure!(
        splits.first() == Some(&0) && splits.is_sorted(),
        "the row splits of input {index} must rise from 0"
    );
    Ok(splits)
}

/// The row of each item.
pub fn row_ids(splits: &[i64]) -> impl Iterator<Item = i64> + '_ {
    (0..).zip(splits.windows(2)).flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row))
}

/// The splits in the first `levels` inputs, each of which must end within the items of the next.
/// The values come after them.
fn nested_splits(inputs: Inputs, levels: usize) -> Result<Vec<Vec<i64>>> {
    let nested: Vec<_> = (0..levels).map(|level| splits(inputs, level)).try_collect()?;
    ensure!(levels > 0, "there are no row splits");
    for (level, splits) in nested.iter().enumerate() {
        let items = row_count(inputs.tensor(level + 1)?)? - i64::from(level + 1 < levels);
        ensure!(
            splits.last() <= Some(&items),
            "the row splits of input {level} reach past its {items} items"
        );
    }
    Ok(nested)
}

/// The splits of rows of these lengths, and their total.
fn splits_of(lengths: impl ExactSizeIterator<Item = i64>) -> Result<(Vec<i64>, usize)> {
    let (mut splits, mut total) = (reserved(lengths.len() + 1)?, 0_i64);
    splits.push(0);
    for length in lengths {
        total = total.saturating_add(length);
        splits.push(total);
    }
    Ok((splits, bounded(total, "values", 0)?))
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
            let place_bytes = size_of::<Option<usize>>();
            let mut places = (0..bounded(rows, "rows", place_bytes)?)
                .map(|row| (row < dims[0] as usize).then_some(row))
                .collect_vec();
            let place = |places: &[Option<usize>], row: i64| {
                places.get(row as usize).copied().ok_or_else(|| invalid!("there is no row {row}"))
            };
            let Some((last, outer)) = levels.split_last() else {
                ensure!(rows <= count, "the rows hold {rows} values, but there are {count}");
                return out.push(values, 0, rows.min(dims[0]) as usize * product(inner));
            };
            for (runs, &size) in outer.iter().zip(&dims[1..]) {
                let mut next =
                    Vec::with_capacity(bounded(runs.iter().map(|run| run.1).sum(), "values", place_bytes)?);
                for &(row, length) in runs {
                    let place = place(&places, row)?;
                    next.extend(
                        (0..length)
                            .map(|at| Some(place.filter(|_| at < size)? * size as usize + at as usize)),
                    );
                }
                places = next;
            }
            let held = last.iter().map(|run| run.1).sum::<i64>();
            ensure!(held <= count, "the rows hold {held} values, but there are {count}");
            let (size, width, mut from) = (dims[levels.len()] as usize, product(inner), 0);
            for &(row, length) in last {
                if let Some(place) = place(&places, row)? {
                    out.put(place * size * width, values, from * width, size.min(length as usize) * width)?;
                }
                from += length as usize;
            }
            Ok(())
        })?])
    })
}

/// One range for each element of the inputs, which are vectors of one length or scalars.
fn range(attrs: &Attrs) -> Result<Kernel> {
    let splits_type = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let given = inputs.tensors::<3>()?;
        let shapes = given.iter().map(|x| x.dims()).filter(|dims| !dims.is_empty()).dedup().collect_vec();
        let rows = match *shapes {
            [] => 1,
            [&[rows]] => rows as usize,
            _ => {
                return Err(invalid!(
                    "the inputs have the shapes {shapes:?}, expected scalars or one length"
                ));
            }
        };
        room_for(rows, 3 * size_of::<Scalar>() + 2 * size_of::<i64>())?;
        let (dtype, columns) =
            (given[0].dtype(), given.map(|x| x.scalars().cycle().take(rows).collect_vec()));
        ensure!(columns.iter().all(|column| column.len() == rows), "the inputs must be numbers");
        let [starts, limits, deltas] = &columns;
        let round = |x: f64| Scalar::Float(x).cast(dtype).to_f64();
        let length = |row: usize| match [starts[row], limits[row], deltas[row]] {
            [Scalar::Int(start), Scalar::Int(limit), Scalar::Int(delta)] => {
                Ok(range_count(start, limit, delta)?.max(0))
            }
            [start, limit, delta] => {
                let steps = round(round(limit.to_f64() - start.to_f64()) / delta.to_f64());
                ensure!(
                    delta.is_nonzero() && !steps.is_nan(),
                    "steps of {delta} do not lead from {start} to {limit}"
                );
                Ok(steps.ceil().max(0.0) as i64)
            }
        };
        let lengths: Vec<_> = (0..rows).map(length).try_collect()?;
        let (splits, total) = splits_of(lengths.iter().copied())?;
        // Floats are rounded after each step.
        let values = (0..rows).flat_map(|row| {
            let next = move |value: &Scalar| match (*value, deltas[row]) {
                (Scalar::Int(value), Scalar::Int(delta)) => Some(Scalar::Int(value + delta)),
                (value, delta) => Some(round(value.to_f64() + delta.to_f64()).into()),
            };
            std::iter::successors(Some(starts[row]), next).take(lengths[row] as usize)
        });
        Ok([
            vector(splits_type, &splits)?,
            Tensor::from_scalars(TensorType::new(dtype, [total as i64]), values)?,
        ])
    })
}

/// The inputs are the splits, the values and the indices. Each axis of the indices after the first
/// becomes a ragged one with rows of one length.
fn gather(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, results) = (attrs.result_dtype(0)?, attrs.result_count());
    kernel(move |inputs| {
        let levels = inputs.0.len().saturating_sub(2);
        let (nested, dims) = (nested_splits(inputs, levels)?, inputs.tensor(levels + 1)?.dims());
        ensure!(levels + dims.len() == results, "indices of shape {dims:?} do not fit OUTPUT_RAGGED_RANK");
        let mut items = positions(&inputs.ints(levels + 1)?, nested[0].len() as i64 - 1, "indices")?;
        let mut outputs = Vec::new();
        for axis in 1..dims.len() {
            let rows = bounded(product(&dims[..axis]) as i64, "rows", 0)?;
            outputs.push(vector(dtype, &splits_of(std::iter::repeat_n(dims[axis], rows))?.0)?);
        }
        for splits in &nested {
            let (picked, total) = splits_of(items.iter().map(|&row| splits[row + 1] - splits[row]))?;
            outputs.push(vector(dtype, &picked)?);
            let mut inner = reserved(total)?;
            inner.extend(items.iter().flat_map(|&row| splits[row] as usize..splits[row + 1] as usize));
            items = inner;
        }
        outputs.push(take(inputs.tensor(levels)?, 0, &items)?);
        // A scalar index picks one row, and so needs no splits for it.
        Ok(outputs.split_off(dims.is_empty().into()))
    })
}

fn to_sparse(inputs: Inputs) -> Result<[Tensor; 3]> {
    let levels = inputs.0.len().saturating_sub(1);
    let (nested, values) = (nested_splits(inputs, levels)?, inputs.tensor(levels)?);
    let (count, inner) = (row_count(values)?, &values.dims()[1..]);
    ensure!(nested[levels - 1].ends_with(&[count]), "the row splits must end at {count}");
    let widths =
        nested.iter().map(|splits| splits.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0));
    let dims =
        [nested[0].len() as i64 - 1].into_iter().chain(widths).chain(inner.iter().copied()).collect_vec();
    let mut flat = filled(0, values.count().saturating_mul(dims.len()))?;
    for (element, index) in flat.chunks_mut(dims.len()).enumerate() {
        let mut rest = element as i64;
        for (at, size) in index.iter_mut().rev().zip(inner.iter().rev()) {
            (*at, rest) = (rest % size, rest / size);
        }
        for (level, splits) in nested.iter().enumerate().rev() {
            let row = splits.partition_point(|&start| start <= rest) - 1;
            ensure!(row + 1 < splits.len(), "the row splits of input {level} leave out item {rest}");
            (index[level + 1], rest) = (rest - splits[row], row as i64);
        }
        index[0] = rest;
    }
    let count = values.count();
    Ok([matrix(count, dims.len(), flat)?, values.reshape(&[count as i64])?, vector(DType::I64, &dims)?])
}

/// The row ids are the indices of a sparse vector.
fn fill_empty_rows(inputs: Inputs) -> Result<[Tensor; 4]> {
    let ids = inputs.ranked(0, 1)?;
    let shape = inputs.ranked(2, 0)?.reshape(&[1])?;
    let given =
        [ids.reshape(&[ids.dims()[0], 1])?, inputs.tensor(1)?.clone(), shape, inputs.tensor(3)?.clone()];
    let [ids, values, empty, moves] = sparse::fill_empty_rows(Inputs(&given.map(Value::from)))?;
    Ok([ids.reshape(values.dims())?, values, empty, moves])
}

pub const KERNELS: Kernels = &[
    host("RaggedFillEmptyRows", |_| kernel(fill_empty_rows)),
    host("RaggedGather", gather),
    host("RaggedRange", range),
    host("RaggedTensorToSparse", |_| kernel(to_sparse)),
    host("RaggedTensorToTensor", to_tensor),
];
