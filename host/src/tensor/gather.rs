//! Reading slices at indices.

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
                row.iter().try_for_each(|at| out.push(params, (outer * length + at) * width, width))?;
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

/// `result[i, q] = params[indices[i, 0], ..., indices[i, depth - 1], q]`. An ignored index reads zeros.
fn gather_nd(attrs: &Attrs) -> Result<Kernel> {
    let policy: String = attrs.get("bad_indices_policy")?;
    ensure!(
        ["", "DEFAULT", "ERROR", "IGNORE"].contains(&&*policy),
        "`bad_indices_policy` cannot be {policy}"
    );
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
                    Err(_) if policy == "IGNORE" => Ok(()),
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

pub const KERNELS: Kernels = &[
    host("Gather", gather_v1),
    host("GatherNd", gather_nd),
    host("GatherV2", gather_v2),
    host("ResourceGather", resource_gather).takes(|types| types.results.iter().all(Option::is_some)),
];
