//! Counting how often each number occurs, in all or in each row.

use super::prelude::*;
use super::segment::{Fold, fold};
use super::{ragged, sparse};

/// The numbers to count, and for a result of rank 2, its number of rows and each number's row.
type Layout = (Vec<i64>, Option<(i64, Vec<i64>)>);

/// The last two inputs are the number of bins and the weights, which may be empty. A number
/// beyond the bins is dropped.
fn count(binary: bool, layout: fn(Inputs) -> Result<Layout>) -> Result<Kernel> {
    kernel(move |inputs| {
        let ((numbers, rows), last) = (layout(inputs)?, inputs.0.len().max(2) - 1);
        let (size, weights) = (inputs.int_scalar(last - 1)?, inputs.tensor(last)?);
        let dims = rows.iter().map(|(count, _)| *count).chain([size]).collect_vec();
        let (total, length) = (TensorType::new(weights.dtype(), &*dims).count()?, [numbers.len() as i64]);
        room_for(numbers.len(), size_of::<i64>())?;
        ensure!(numbers.iter().all(|&number| number >= 0), "the numbers to count cannot be negative");
        let row = |at: usize| rows.as_ref().map_or(0, |(_, of)| of[at]);
        let bin = |(at, &number): (usize, &i64)| if number < size { row(at) * size + number } else { -1 };
        let weights = match binary || weights.count() == 0 {
            true => broadcast(&Tensor::from_scalars(TensorType::new(weights.dtype(), []), [1])?, &length)?,
            false => weights.reshape(&length)?,
        };
        let (bins, how) =
            (numbers.iter().enumerate().map(bin).collect_vec(), if binary { Fold::Max } else { Fold::Sum });
        Ok([fold(&weights, &bins, total as i64, how)?.reshape(&dims)?])
    })
}

fn dense(inputs: Inputs) -> Result<Layout> {
    let [x, _, weights] = inputs.tensors()?;
    let fits = x.dims().len() <= 2 && (weights.count() == 0 || weights.dims() == x.dims());
    ensure!(fits, "cannot count {} with the weights {}", x.ty(), weights.ty());
    room_for(x.count(), size_of::<i64>())?;
    let rows = match *x.dims() {
        [rows, width] => Some((rows, (0..rows * width).map(|at| at / width).collect())),
        _ => None,
    };
    Ok((inputs.ints(0)?, rows))
}

/// Where there are rows, a negative number is dropped too.
fn sparse(inputs: Inputs) -> Result<Layout> {
    let ((indices, _, dims), mut numbers) = (sparse::sparse(inputs, [0, 1, 2])?, inputs.ints(1)?);
    for index in indices.rows() {
        let inside = index.iter().zip(&dims).all(|(at, &size)| (0..size).contains(at));
        ensure!(inside, "the index {index:?} is outside the shape {dims:?}");
    }
    if dims.len() < 2 {
        return Ok((numbers, None));
    }
    numbers.iter_mut().filter(|number| **number < 0).for_each(|number| *number = i64::MAX);
    Ok((numbers, Some((dims[0], indices.rows().map(|index| index[0]).collect()))))
}

fn ragged(inputs: Inputs) -> Result<Layout> {
    let (splits, numbers) = (ragged::splits(inputs, 0)?, inputs.ints(1)?);
    ensure!(splits.ends_with(&[numbers.len() as i64]), "the row splits must end at {}", numbers.len());
    Ok((numbers, Some((splits.len() as i64 - 1, ragged::row_ids(&splits).collect()))))
}

pub const KERNELS: Kernels = &[
    host("Bincount", |_| count(false, |inputs| Ok((inputs.ints(0)?, None)))).takes(real_numbers),
    host("DenseBincount", |attrs| count(attrs.get("binary_output")?, dense)).takes(real_numbers),
    host("RaggedBincount", |attrs| count(attrs.get("binary_output")?, ragged)).takes(real_numbers),
    host("SparseBincount", |attrs| count(attrs.get("binary_output")?, sparse)).takes(real_numbers),
];
