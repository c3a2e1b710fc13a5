//! Writing slices at indices.

use super::gather::{flat_position, ignores_bad_indices};
use super::prelude::*;
use super::segment::{Fold, fold_into};
use super::sparse::Indices;

/// Writes the rows of `updates` over those of `x` that `targets` name. A later one wins, and a negative
/// target drops its row.
fn replace_rows(x: &Tensor, updates: &Tensor, targets: &[i64]) -> Result<Tensor> {
    let width = product(&x.dims()[1..]);
    assemble(x.dtype(), x.dims(), |out| {
        out.push(x, 0, x.count())?;
        let mut kept = targets.iter().enumerate().filter(|(_, at)| **at >= 0);
        kept.try_for_each(|(from, &at)| out.put(at as usize * width, updates, from * width, width))
    })
}

/// Like [`replace_rows`], but each update is joined to the end of its string.
fn append_rows(x: &Tensor, updates: &Tensor, targets: &[i64]) -> Result<Tensor> {
    let width = product(&x.dims()[1..]);
    let mut parts = filled(Vec::new(), x.count())?;
    for (row, &at) in updates.strings().chunks(width).zip(targets).filter(|(_, at)| **at >= 0) {
        parts[at as usize * width..].iter_mut().zip(row).for_each(|(parts, part)| parts.push(&part[..]));
    }
    assemble(x.dtype(), x.dims(), |out| parts.iter().try_for_each(|parts| out.push_joined(parts)))
}

/// Combines `updates[i]` into `x[indices[i, 0], ..., indices[i, depth - 1]]`, or without `how` replaces that.
/// The indices are input `first`, and the updates the next.
fn scatter(
    x: &Tensor,
    inputs: Inputs,
    first: usize,
    how: Option<Fold>,
    lenient: bool,
) -> Result<[Tensor; 1]> {
    let (indices, updates) = (inputs.tensor(first)?, inputs.tensor(first + 1)?);
    if !x.dims().is_empty() && indices.count() == 0 && updates.count() == 0 {
        return Ok([x.clone()]);
    }
    // TensorFlow reads a vector as that many indices of depth 1.
    let (batch, depth) = match indices.dims() {
        [] => (&[][..], 0),
        batch @ [_] => (batch, 1),
        [batch @ .., depth] => (batch, *depth as usize),
    };
    let split = x.dims().split_at_checked(depth).filter(|_| depth > 0 && x.count() > 0);
    let (sizes, slice) = split.ok_or_else(|| invalid!("{} cannot index {}", indices.ty(), x.ty()))?;
    let fits = updates.dims() == [batch, slice].concat() && updates.dtype() == x.dtype();
    ensure!(fits, "the updates {} do not fit the indices {} into {}", updates.ty(), indices.ty(), x.ty());
    let target = |index| match flat_position(index, sizes) {
        Err(_) if lenient => Ok(-1),
        found => found.map(|at| at as i64),
    };
    let indices = Indices::new(product(batch), depth, inputs.ints(first)?)?;
    let targets: Vec<_> = indices.rows().map(target).try_collect()?;
    let as_rows = |x: &Tensor, outer| x.reshape(&[product(outer) as i64, product(slice) as i64]);
    let (rows, updates) = (as_rows(x, sizes)?, as_rows(updates, batch)?);
    let result = match how {
        None => replace_rows(&rows, &updates, &targets)?,
        Some(_) if x.dtype() == DType::String => append_rows(&rows, &updates, &targets)?,
        Some(how) => fold_into(&rows, &updates, &targets, how)?,
    };
    Ok([result.reshape(x.dims())?])
}

fn into_tensor(attrs: &Attrs, how: Option<Fold>) -> Result<Kernel> {
    let lenient = ignores_bad_indices(attrs)?;
    kernel(move |inputs| scatter(inputs.tensor(0)?, inputs, 1, how, lenient))
}

fn into_zeros(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, lenient) = (attrs.result_dtype(0)?, ignores_bad_indices(attrs)?);
    kernel(move |inputs| scatter(&zeros(dtype, &inputs.int_vector(2)?)?, inputs, 0, Some(Fold::Sum), lenient))
}

/// Indices wrap around, as in Python.
fn update_in_place(inputs: Inputs) -> Result<[Tensor; 1]> {
    let ([x, _, updates], indices) = (inputs.tensors()?, inputs.int_vector(1)?);
    let size = row_count(x)?.max(1);
    let fits = updates.dims() == with_axis(x.dims(), 0, &[indices.len() as i64]);
    ensure!(fits, "the updates {} do not fit {} indices into {}", updates.ty(), indices.len(), x.ty());
    Ok([replace_rows(x, updates, &indices.iter().map(|at| at.rem_euclid(size)).collect_vec())?])
}

/// An index that is out of range turns nothing on.
fn one_hot(attrs: &Attrs) -> Result<Kernel> {
    let axis: i64 = attrs.get("axis")?;
    kernel(move |inputs| {
        let (dims, depth) = (inputs.tensor(0)?.dims(), inputs.int_scalar(1)?);
        let (on, off) = (inputs.ranked(2, 0)?, inputs.ranked(3, 0)?);
        ensure!(axis >= -1, "axis {axis} is less than -1");
        let (outer, inner) = dims.split_at(axis_in(axis, dims.len() + 1)?);
        Ok([assemble(on.dtype(), &[outer, &[depth], inner].concat(), |out| {
            out.fill(off)?;
            let width = product(inner);
            for (at, index) in inputs.ints(0)?.into_iter().enumerate().filter(|(_, i)| (0..depth).contains(i))
            {
                out.put((at / width * depth as usize + index as usize) * width + at % width, on, 0, 1)?;
            }
            Ok(())
        })?])
    })
}

pub const KERNELS: Kernels = &[
    host("InplaceUpdate", |_| kernel(update_in_place)),
    host("OneHot", one_hot).takes(anything),
    host("ScatterNd", into_zeros).takes(integers_or_strings),
    host("TensorScatterAdd", |attrs| into_tensor(attrs, Some(Fold::Sum))).takes(only_integers),
    host("TensorScatterMax", |attrs| into_tensor(attrs, Some(Fold::Max))).takes(only_integers),
    host("TensorScatterMin", |attrs| into_tensor(attrs, Some(Fold::Min))).takes(only_integers),
    host("TensorScatterUpdate", |attrs| into_tensor(attrs, None)),
];
