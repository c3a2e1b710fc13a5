//! Reading slices at indices, and finding indices in sorted rows.

use super::prelude::*;

/// `result[b, p, i, q] = params[b, p, indices[b, i], q]`, where `b` stands for `batch` axes and `p`
/// for the others before `axis`. TensorFlow looks at an index only as it copies a slice.
fn gather(inputs: Inputs, axis: i64, batch: i64) -> Result<[Tensor; 1]> {
    let [params, indices] = inputs.tensors()?;
    let (dims, rank) = (params.dims(), indices.dims().len() as i64);
    let axis = axis_in(axis, dims.len())?;
    ensure!((-rank..=rank).contains(&batch), "batch_dims {batch} is out of range for {}", indices.ty());
    let batch = if batch < 0 { batch + rank } else { batch } as usize;
    let shared = batch <= axis && indices.dims().starts_with(&dims[..batch]);
    ensure!(shared, "{} and {} do not share {batch} axes before axis {axis}", params.ty(), indices.ty());
    let own = &indices.dims()[batch..];
    Ok([assemble(params.dtype(), &with_axis(dims, axis, own), |out| {
        let (length, width, between) =
            (dims[axis] as usize, product(&dims[axis + 1..]), product(&dims[batch..axis]));
        for (index, row) in
            positions(&inputs.ints(1)?, dims[axis], "indices")?.chunks(product(own)).enumerate()
        {
            for outer in index * between..(index + 1) * between {
                out.push_each(params, row.iter().map(|at| (outer * length + at) * width), width)?;
            }
        }
        Ok(())
    })?])
}

fn gather_v1(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["validate_indices"]);
    kernel(|inputs| gather(inputs, 0, 0))
}

fn gather_v2(attrs: &Attrs) -> Result<Kernel> {
    let batch = attrs.get("batch_dims")?;
    kernel(move |inputs| gather(inputs, inputs.int(2)?, batch))
}

/// The first input is the variable's value.
fn resource_gather(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["validate_indices"]);
    let batch = attrs.get::<usize>("batch_dims")? as i64;
    kernel(move |inputs| gather(inputs, batch, batch))
}

/// Whether `bad_indices_policy` lets indices be out of range. On a CPU the default does not.
pub fn ignores_bad_indices(attrs: &Attrs) -> Result<bool> {
    match &*attrs.get::<String>("bad_indices_policy")? {
        "" | "DEFAULT" | "ERROR" => Ok(false),
        "IGNORE" => Ok(true),
        other => Err(invalid!("`bad_indices_policy` cannot be {other}")),
    }
}

/// `result[i, q] = params[indices[i, 0], ..., indices[i, depth - 1], q]`. An ignored index reads zeros.
fn gather_nd(attrs: &Attrs) -> Result<Kernel> {
    let lenient = ignores_bad_indices(attrs)?;
    kernel(move |inputs| {
        let ([params, indices], flat) = (inputs.tensors()?, inputs.ints(1)?);
        let unfit = || invalid!("{} cannot index {}", indices.ty(), params.ty());
        let (&depth, batch) =
            indices.dims().split_last().filter(|_| !params.dims().is_empty()).ok_or_else(unfit)?;
        let (sizes, slice) = params.dims().split_at_checked(depth as usize).ok_or_else(unfit)?;
        ensure!(params.count() > 0 || batch.contains(&0), "there is nothing to gather in {}", params.ty());
        let width = product(slice);
        Ok([assemble(params.dtype(), &[batch, slice].concat(), |out| {
            (0..product(batch)).try_for_each(|row| {
                let index = &flat[row * sizes.len()..][..sizes.len()];
                match flat_position(index, sizes) {
                    Ok(at) => out.put(row * width, params, at * width, width),
                    Err(_) if lenient => Ok(()),
                    Err(error) => Err(error),
                }
            })
        })?])
    })
}

/// Where an index lies among the elements of a tensor of shape `dims`.
pub fn flat_position(index: &[i64], dims: &[i64]) -> Result<usize> {
    index.iter().zip(dims).try_fold(0, |position, (&at, &size)| {
        ensure!((0..size).contains(&at), "the index {index:?} is outside the shape {dims:?}");
        Ok(position * size as usize + at as usize)
    })
}

/// The place of each value in its row of the first input. `precedes` says whether an element comes before it.
fn search(attrs: &Attrs, precedes: fn(&i128, &i128) -> bool) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let (sorted, values) = (inputs.ranked(0, 2)?, inputs.ranked(1, 2)?);
        let fits = sorted.dims()[0] == values.dims()[0];
        ensure!(fits, "{} and {} differ in their number of rows", sorted.ty(), values.ty());
        room_for(sorted.count() + values.count(), size_of::<i128>())?;
        let (elements, length) = (whole_numbers(sorted)?.collect_vec(), sorted.dims()[1] as usize);
        // It compares the elements that `std::lower_bound` does, which shows if a row is not in order.
        let place = |(at, value): (usize, i128)| {
            let row = &elements[at / values.dims()[1] as usize * length..][..length];
            let (mut start, mut end) = (0, length);
            while start < end {
                let middle = start.midpoint(end);
                (start, end) =
                    if precedes(&row[middle], &value) { (middle + 1, end) } else { (start, middle) };
            }
            start as i64
        };
        Ok([integers(dtype, values.dims(), &whole_numbers(values)?.enumerate().map(place).collect_vec())?])
    })
}

pub const KERNELS: Kernels = &[
    host("Gather", gather_v1),
    host("GatherNd", gather_nd),
    host("GatherV2", gather_v2),
    host("LowerBound", |attrs| search(attrs, i128::lt)).takes(only_integers),
    host("ResourceGather", resource_gather).takes(|types| types.results.iter().all(Option::is_some)),
    host("UpperBound", |attrs| search(attrs, i128::le)).takes(only_integers),
];
