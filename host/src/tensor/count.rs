//! Counting how often each number occurs, in all or in each row.

use tf2hlo_tensor::Element;

use super::prelude::*;
use super::segment::{Fold, fold};
use super::sparse::Indices;
use super::{ragged, sparse};

/// The numbers to count, and for a result of rank 2, its number of rows and each number's row.
type Layout = (Vec<i64>, Option<(i64, Vec<i64>)>);

/// Sums the weights in each of `size` bins, or with `binary` marks the bins that are used. No weights
/// mean ones, and a negative bin drops its weight.
fn tally(
    bins: impl ExactSizeIterator<Item = i64>,
    size: usize,
    weights: &Tensor,
    binary: bool,
) -> Result<Tensor> {
    if !binary && weights.count() > 0 {
        return fold(&weights.reshape(&[bins.len() as i64])?, &bins.collect_vec(), size as i64, Fold::Sum);
    }
    let dtype = weights.dtype();
    let wide = match dtype {
        DType::F32 => ones::<f32>(bins, size, binary, |count| count + 1.0),
        DType::I32 => ones::<i32>(bins, size, binary, |count| count.wrapping_add(1)),
        _ => ones::<i64>(bins, size, binary, |count| count + 1),
    };
    cast(&wide?, dtype)
}

fn ones<T: Element + Default>(
    bins: impl Iterator<Item = i64>,
    size: usize,
    binary: bool,
    next: impl Fn(T) -> T,
) -> Result<Tensor> {
    Ok(Tensor::build_values(&[size as i64], |counts| {
        for bin in bins.filter(|&bin| bin >= 0) {
            counts[bin as usize] = next(if binary { T::default() } else { counts[bin as usize] });
        }
    })?)
}

fn check_numbers(numbers: &[i64]) -> Result<()> {
    ensure!(
        numbers.iter().fold(0, |signs, number| signs | number) >= 0,
        "the numbers to count cannot be negative"
    );
    room_for(numbers.len(), size_of::<i64>())
}

/// The last two inputs are the number of bins and the weights. A number beyond the bins is dropped.
fn count(binary: bool, layout: fn(Inputs) -> Result<Layout>) -> Result<Kernel> {
    kernel(move |inputs| {
        let ((numbers, rows), last) = (layout(inputs)?, inputs.0.len().max(2) - 1);
        let (size, weights) = (inputs.int_scalar(last - 1)?, inputs.tensor(last)?);
        let dims = rows.iter().map(|(count, _)| *count).chain([size]).collect_vec();
        let total = TensorType::new(weights.dtype(), &*dims).count()?;
        check_numbers(&numbers)?;
        let row = |at: usize| rows.as_ref().map_or(0, |(_, of)| of[at]);
        let bin = |(at, number): (usize, i64)| if number < size { row(at) * size + number } else { -1 };
        let bins = numbers.into_iter().enumerate().map(bin);
        Ok([tally(bins, total, weights, binary)?.reshape(&dims)?])
    })
}

/// Gives a sparse tensor of the bins that are used. Input `values` has the numbers, and the last the weights.
fn count_to_sparse(attrs: &Attrs, values: usize, layout: fn(Inputs) -> Result<Layout>) -> Result<Kernel> {
    let (least, most) = (attrs.get::<i64>("minlength")?, attrs.get::<i64>("maxlength")?);
    let binary = attrs.get("binary_output")?;
    kernel(move |inputs| {
        let ((numbers, rows), x) = (layout(inputs)?, inputs.tensor(values)?);
        let weights = inputs.tensor(inputs.0.len() - 1)?;
        check_weights(x, weights).and(check_numbers(&numbers))?;
        let mut dims = rows.iter().map(|(count, _)| *count).collect_vec();
        ensure!(!x.dims().is_empty() && dims.iter().all(|&count| count > 0), "{} has no rows", x.ty());
        let kept = numbers.iter().positions(|&number| most < 0 || number < most).collect_vec();
        let greatest = kept.iter().map(|&at| numbers[at]).max().unwrap_or(0);
        dims.push(if most >= 0 { most } else { greatest.saturating_add(1).max(least) });
        let index = |&at: &usize| rows.iter().map(move |(_, of)| of[at]).chain([numbers[at]]);
        let (indices, places) =
            Indices::new(kept.len(), dims.len(), kept.iter().flat_map(index))?.distinct()?;
        let mut bins = filled(-1, numbers.len())?;
        kept.iter().zip(places).for_each(|(&at, place)| bins[at] = place);
        Ok([
            indices.tensor()?,
            tally(bins.into_iter(), indices.count, weights, binary)?,
            vector(DType::I64, &dims)?,
        ])
    })
}

fn check_weights(x: &Tensor, weights: &Tensor) -> Result<()> {
    let fits = weights.count() == 0 || weights.dims() == x.dims();
    ensure!(fits, "cannot count {} with the weights {}", x.ty(), weights.ty());
    Ok(())
}

fn dense(inputs: Inputs) -> Result<Layout> {
    let x = inputs.tensor(0)?;
    ensure!(x.dims().len() <= 2, "cannot count {}, which has over two axes", x.ty());
    check_weights(x, inputs.tensor(inputs.0.len() - 1)?)?;
    room_for(x.count(), size_of::<i64>())?;
    let rows = match *x.dims() {
        [rows, width] => Some((rows, (0..rows * width).map(|at| at / width).collect())),
        _ => None,
    };
    Ok((inputs.ints(0)?, rows))
}

fn sparse(inputs: Inputs) -> Result<Layout> {
    let (indices, _, dims) = sparse::sparse(inputs, [0, 1, 2])?;
    indices.check_inside(&dims)?;
    let rows = (dims.len() >= 2).then(|| (dims[0], indices.rows().map(|index| index[0]).collect()));
    Ok((inputs.ints(1)?, rows))
}

/// Where there are rows, SparseBincount drops a negative number too.
fn sparse_without_negatives(inputs: Inputs) -> Result<Layout> {
    let (mut numbers, rows) = sparse(inputs)?;
    numbers.iter_mut().filter(|number| rows.is_some() && **number < 0).for_each(|number| *number = i64::MAX);
    Ok((numbers, rows))
}

fn ragged(inputs: Inputs) -> Result<Layout> {
    let (splits, numbers) = (ragged::splits(inputs, 0)?, inputs.ints(1)?);
    ensure!(splits.ends_with(&[numbers.len() as i64]), "the row splits must end at {}", numbers.len());
    Ok((numbers, Some((splits.len() as i64 - 1, ragged::row_ids(&splits).collect()))))
}

pub const KERNELS: Kernels = &[
    host("Bincount", |_| count(false, |inputs| Ok((inputs.ints(0)?, None)))).takes(real_numbers),
    host("DenseBincount", |attrs| count(attrs.get("binary_output")?, dense)).takes(real_numbers),
    host("DenseCountSparseOutput", |attrs| count_to_sparse(attrs, 0, dense)).takes(real_numbers),
    host("RaggedBincount", |attrs| count(attrs.get("binary_output")?, ragged)).takes(real_numbers),
    host("RaggedCountSparseOutput", |attrs| count_to_sparse(attrs, 1, ragged)).takes(real_numbers),
    host("SparseBincount", |attrs| count(attrs.get("binary_output")?, sparse_without_negatives))
        .takes(real_numbers),
    host("SparseCountSparseOutput", |attrs| count_to_sparse(attrs, 1, sparse)).takes(real_numbers),
];
