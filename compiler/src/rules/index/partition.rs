//! Splitting rows among tensors and merging them again. The indices decide the results' sizes.

use super::bounds::check_within;
use super::combine::{Combine, scatter_rows};
use crate::rules::prelude::*;

/// `data` with the axes that `indices` has merged into one.
fn as_rows<'c>(data: Value<'c>, indices: Value<'c>) -> Result<Value<'c>> {
    let sizes = data.sizes();
    let row = sizes.strip_prefix(&indices.sizes()[..]);
    let row = row.ok_or_else(|| invalid!("the shape of {data} does not start with that of {indices}"))?;
    data.reshape(&[&[indices.volume()], row].concat())
}

/// Result `p` has the rows whose partition is `p`, in order.
fn partition(op: &Op) -> Lowered {
    let [data, partitions] = op.inputs()?;
    let (rows, numbers) = (as_rows(data, partitions)?, op.ints(1)?);
    check_within(op, partitions, op.result_count() as i64)?;
    let members = numbers.into_iter().zip(0_i64..).into_group_map();
    (0..op.result_count() as i64).try_for_each(|partition| {
        let members = members.get(&partition).map_or(&[][..], Vec::as_slice);
        op.result(rows.take(op.b.vector(DType::I64, members)?, 0)?)
    })
}

/// `result[indices[m][i]] = data[m][i]`. The last write stays, and rows that get none are zero.
fn stitch(op: &Op) -> Lowered {
    let inputs = op.all_inputs()?;
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let rows: Vec<_> =
        data.iter().zip(indices).map(|(&data, &indices)| as_rows(data, indices)).try_collect()?;
    let flat: Vec<_> = indices.iter().map(|&indices| as_rows(indices, indices)).try_collect()?;
    let (rows, indices) = (op.b.concat(&rows, 0)?, op.b.concat(&flat, 0)?);
    let largest = indices.convert(DType::I64).reduce_max(&[0])?.require("the largest index")?;
    let size = largest.values::<i64>()?[0].saturating_add(1).max(0);
    check_within(op, indices, size)?;
    if indices.known().is_some_and(|known| known.scalars().map(|index| index.to_i128()).eq(0..size.into())) {
        return op.result(rows);
    }
    // The gradient of a reduction makes a shape this way.
    if let Some((elements, places)) = rows.open_elements().zip(indices.known_sizes())
        && rows.rank() == 1
        && size <= elements.len() as i64
    {
        let last_write =
            |at: i64| places.iter().rposition(|&place| place == at).map_or(0.into(), |write| elements[write]);
        return op.result(op.b.sizes_tensor(
            rows.dtype(),
            &[size],
            &(0..size).map(last_write).collect_vec(),
        )?);
    }
    let zeros = op.b.full(rows.dtype(), &[&[size.into()], &rows.sizes()[1..]].concat(), 0)?;
    op.result(scatter_rows(zeros, indices, rows, Combine::Replace)?)
}

pub const RULES: Rules = &[
    rule("DynamicPartition", partition)
        .sized_by_elements("partitions")
        .domains(&[("partitions", Domain::Index)]),
    rule("DynamicStitch", stitch).sized_by_elements("indices"),
    rule("ParallelDynamicStitch", stitch).sized_by_elements("indices"),
];
