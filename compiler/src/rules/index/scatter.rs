//! Updating tensors and variables at indices.

use super::bounds::{check_inside, check_within, ignores_bad_indices};
use super::combine::Combine::{self, Add, Divide, Max, Min, Multiply, Replace, Subtract};
use super::combine::Unordered::Old;
use super::combine::{positions, scatter_rows};
use crate::rules::prelude::*;

/// Combines `updates[i]` into `x[indices[i, 0], ..., indices[i, depth - 1]]`.
fn scatter_nd<'c>(op: &Op<'c>, [x, indices, updates]: [Value<'c>; 3], combine: Combine) -> Result<Value<'c>> {
    let lenient = ignores_bad_indices(op)?;
    if x.rank() > 0 && indices.is_empty() && updates.is_empty() {
        return Ok(x);
    }
    // TensorFlow reads a vector as that many indices of depth 1.
    let indices = if indices.rank() == 1 { indices.expand_dims(1)? } else { indices };
    let ((batch, [depth]), all) = (indices.trailing_sizes()?, x.sizes());
    let split = all.split_at_checked(depth.pin() as usize).filter(|_| depth > 0);
    let (sizes, slice) = split.ok_or_else(|| invalid!("{indices} cannot index {x}"))?;
    ensure!(
        updates.sizes() == [&batch, slice].concat(),
        "updates {updates} do not fit indices {indices} into {x}"
    );
    op.check(op.b.scalar(DType::Bool, !x.is_empty()), format!("there is nothing to update in {x}"))?;
    if !lenient {
        check_inside(op, indices, sizes)?;
    }
    let rows = x.reshape(&[&[sizes.iter().copied().product()], slice].concat())?;
    scatter_rows(rows, positions(indices, sizes)?, updates, combine)?.reshape(x.sizes())
}

fn into_zeros(op: &Op) -> Lowered {
    let [indices, updates] = op.inputs()?;
    let zeros = op.b.full(updates.dtype(), &op.sizes(2)?, 0)?;
    op.result(scatter_nd(op, [zeros, indices, updates], Add)?)
}

fn tensor_nd(op: &Op, combine: Combine) -> Lowered {
    op.result(scatter_nd(op, op.inputs()?, combine)?)
}

/// Stores a variable's new value. The ops on references return the reference.
fn assign<'c>(op: &Op<'c>, value: Value<'c>) -> Lowered {
    op.write(0, value)?;
    if op.result_count() == 0 { Ok(()) } else { op.result(op.item(0)?) }
}

fn variable_nd(op: &Op, combine: Combine) -> Lowered {
    assign(op, scatter_nd(op, [op.read(0)?, op.input(1)?, op.input(2)?], combine)?)
}

/// Combines `updates[i]`, or one scalar, into row `indices[i]`.
fn variable_rows(op: &Op, combine: Combine) -> Lowered {
    let (x, indices, mut updates) = (op.read(0)?, op.input(1)?, op.input(2)?);
    if combine == Divide && (op.name() == "ResourceScatterDiv" || x.dtype().is_integer()) {
        op.check(updates.ne(0), "the updates must not contain 0")?;
    }
    check_within(op, indices, x.size(0)?)?;
    if updates.rank() == 0 {
        updates = updates.broadcast_to(&[&indices.sizes()[..], &x.sizes()[1..]].concat())?;
    }
    assign(op, scatter_rows(x, indices, updates, combine)?)
}

/// Indices wrap around, as in Python.
fn in_place(op: &Op, combine: Combine) -> Lowered {
    let [x, indices, updates] = op.inputs()?;
    let ([_], size) = (indices.size_array()?, x.size(0)?.max(1));
    op.result(scatter_rows(x, (indices.convert(DType::I64) % size + size) % size, updates, combine)?)
}

pub const RULES: Rules = &[
    rule("InplaceAdd", |op| in_place(op, Add)),
    rule("InplaceSub", |op| in_place(op, Subtract)),
    rule("InplaceUpdate", |op| in_place(op, Replace)),
    rule("ResourceScatterAdd", |op| variable_rows(op, Add)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterDiv", |op| variable_rows(op, Divide)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterMax", |op| variable_rows(op, Max(Old)))
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterMin", |op| variable_rows(op, Min(Old)))
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterMul", |op| variable_rows(op, Multiply))
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterNdAdd", |op| variable_nd(op, Add)).domains(&[("indices", Domain::IndexVectors)]),
    rule("ResourceScatterNdMax", |op| variable_nd(op, Max(Old)))
        .domains(&[("indices", Domain::IndexVectors)]),
    rule("ResourceScatterNdMin", |op| variable_nd(op, Min(Old)))
        .domains(&[("indices", Domain::IndexVectors)]),
    rule("ResourceScatterNdSub", |op| variable_nd(op, Subtract))
        .domains(&[("indices", Domain::IndexVectors)]),
    rule("ResourceScatterNdUpdate", |op| variable_nd(op, Replace))
        .domains(&[("indices", Domain::IndexVectors)]),
    rule("ResourceScatterSub", |op| variable_rows(op, Subtract))
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("ResourceScatterUpdate", |op| variable_rows(op, Replace))
        .domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterAdd", |op| variable_rows(op, Add)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterDiv", |op| variable_rows(op, Divide)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterMax", |op| variable_rows(op, Max(Old))).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterMin", |op| variable_rows(op, Min(Old))).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterMul", |op| variable_rows(op, Multiply)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterNd", into_zeros).sized_by("shape").domains(&[("indices", Domain::IndexBelow("shape"))]),
    rule("ScatterNdAdd", |op| variable_nd(op, Add)).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterNdMax", |op| variable_nd(op, Max(Old))).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterNdMin", |op| variable_nd(op, Min(Old))).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterNdNonAliasingAdd", |op| tensor_nd(op, Add)).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterNdSub", |op| variable_nd(op, Subtract)).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterNdUpdate", |op| variable_nd(op, Replace)).domains(&[("indices", Domain::IndexVectors)]),
    rule("ScatterSub", |op| variable_rows(op, Subtract)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("ScatterUpdate", |op| variable_rows(op, Replace)).domains(&[("indices", Domain::IndexInto(0))]),
    rule("TensorScatterAdd", |op| tensor_nd(op, Add)).domains(&[("indices", Domain::IndexVectors)]),
    rule("TensorScatterMax", |op| tensor_nd(op, Max(Old))).domains(&[("indices", Domain::IndexVectors)]),
    rule("TensorScatterMin", |op| tensor_nd(op, Min(Old))).domains(&[("indices", Domain::IndexVectors)]),
    rule("TensorScatterSub", |op| tensor_nd(op, Subtract)).domains(&[("indices", Domain::IndexVectors)]),
    rule("TensorScatterUpdate", |op| tensor_nd(op, Replace)).domains(&[("indices", Domain::IndexVectors)]),
];
