//! Reading slices at indices.

use super::bounds::{check_inside, check_within, ignores_bad_indices, inside, largest, widened};
use crate::builder::Gather;
use crate::rules::prelude::*;

/// `result[b, p, i, q] = params[b, p, indices[b, i], q]`, where `b` stands for `batch` axes and `p`
/// for the others before `axis`. Indices are clamped.
pub fn take_batched<'c>(
    params: Value<'c>,
    indices: Value<'c>,
    axis: usize,
    batch: usize,
) -> Result<Value<'c>> {
    let size = params.size(axis)?;
    let shared = batch <= axis && indices.sizes().starts_with(&params.sizes()[..batch]);
    ensure!(shared, "{params} and indices {indices} do not share {batch} batch axes before axis {axis}");
    let indices = widened(indices, largest(&params.sizes()))?;
    if batch == 0 {
        let only = (indices.rank() == 0).then(|| indices.known()?.scalars().next()).flatten();
        return match only.map(|index| index.to_i128() as i64) {
            Some(index) if index >= 0 && size > index => params.index_axis(axis, index),
            _ => params.take(indices, axis),
        };
    }
    let b = params.builder();
    let mut components: Vec<_> =
        (0..batch).map(|axis| b.iota(indices.dtype(), indices.sizes(), axis)).try_collect()?;
    components.push(indices);
    let indexed = (0..batch).chain([axis]).collect_vec();
    let mut slice_sizes = vec![Gather::WHOLE; params.rank()];
    indexed.iter().for_each(|&axis| slice_sizes[axis] = 1);
    let own = indices.rank() - batch;
    let how = Gather {
        offset_dims: (batch..axis).chain(axis + own..params.rank() + own - 1).collect(),
        collapsed_slice_dims: indexed.clone(),
        start_index_map: indexed,
        slice_sizes,
    };
    params.gather(b.stack(&components, indices.rank())?, &how)
}

fn gather_along(op: &Op, axis: i64, batch: i64) -> Lowered {
    let [params, indices] = op.inputs()?;
    let (axis, rank) = (params.axis(axis)?, indices.rank() as i64);
    ensure!((-rank..=rank).contains(&batch), "batch_dims {batch} is out of range for indices {indices}");
    let result = take_batched(params, indices, axis, if batch < 0 { batch + rank } else { batch } as usize)?;
    // TensorFlow looks at an index only as it copies a slice.
    if !result.is_empty() {
        check_within(op, indices, params.size(axis)?)?;
    }
    op.result(result)
}

fn resource_gather(op: &Op) -> Lowered {
    let (params, indices, batch) = (op.read(0)?, op.input(1)?, op.attr::<i64>("batch_dims")?);
    let batch = usize::try_from(batch).map_err(|_| invalid!("batch_dims {batch} is negative"))?;
    check_within(op, indices, params.size(batch)?)?;
    op.result(take_batched(params, indices, batch, batch)?)
}

/// `result[i, q] = params[indices[i, 0], ..., indices[i, depth - 1], q]`. An ignored index reads zeros.
fn gather_nd<'c>(op: &Op<'c>, params: Value<'c>) -> Lowered {
    let (indices, lenient) = (op.input(1)?, ignores_bad_indices(op)?);
    let ((batch, [depth]), all) = (indices.trailing_sizes()?, params.sizes());
    let split = all.split_at_checked(depth.pin() as usize).filter(|_| params.rank() > 0);
    let (sizes, slice) = split.ok_or_else(|| invalid!("{indices} cannot index {params}"))?;
    let possible = !params.is_empty() || batch.iter().any(|&size| size == 0);
    op.check(op.b.scalar(DType::Bool, possible), format!("there is nothing to gather in {params}"))?;
    let dims = [&batch[..], slice].concat();
    if depth == 0 {
        return op.result(params.broadcast_to(&dims)?);
    }
    let how = Gather {
        offset_dims: (batch.len()..dims.len()).collect(),
        collapsed_slice_dims: (0..sizes.len()).collect(),
        start_index_map: (0..sizes.len()).collect(),
        slice_sizes: [vec![1; sizes.len()], vec![Gather::WHOLE; slice.len()]].concat(),
    };
    let result = params.gather(widened(indices, 0)?, &how)?;
    if lenient {
        let valid = inside(indices, sizes)?.broadcast_in_dim(&dims, &(0..batch.len()).collect_vec())?;
        return op.result(valid.select(result, 0));
    }
    check_inside(op, indices, sizes)?;
    op.result(result)
}

pub const RULES: Rules = &[
    rule("Gather", |op| gather_along(op, 0, 0))
        .moves("params")
        .narrows()
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("GatherNd", |op| gather_nd(op, op.input(0)?))
        .moves("params")
        .narrows()
        .domains(&[("indices", Domain::IndexVectors)]),
    rule("GatherV2", |op| gather_along(op, op.int(2)?, op.attr("batch_dims")?))
        .moves("params")
        .narrows()
        .domains(&[("indices", Domain::IndexIntoAxis("axis"))]),
    rule("ResourceGather", resource_gather)
        .only_reads()
        .narrows()
        .domains(&[("indices", Domain::IndexIntoAxis("batch_dims"))]),
    rule("ResourceGatherNd", |op| gather_nd(op, op.read(0)?))
        .only_reads()
        .narrows()
        .domains(&[("indices", Domain::IndexVectors)]),
];
