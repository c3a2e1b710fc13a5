//! Ops on a sparse tensor whose results have a size that its entries do not decide.

use super::bounds::{check_inside, check_within};
use super::combine::{Combine, Unordered, positions, scatter_rows};
use crate::rules::prelude::*;

/// TensorFlow's kernels that pair a sparse tensor with a dense one take up to this many axes.
const MAX_PAIRED_RANK: usize = 5;

/// The first three inputs.
struct Sparse<'c> {
    indices: Value<'c>,
    values: Value<'c>,
    shape: Value<'c>,
    rank: usize,
}

impl<'c> Sparse<'c> {
    fn read(op: &Op<'c>) -> Result<Self> {
        let [indices, values, shape] = op.inputs()?;
        let [count, rank] = indices.size_array()?;
        let agree = values.sizes() == [count] && shape.sizes() == [rank];
        ensure!(agree, "the indices {indices} do not fit the values {values} and the shape {shape}");
        let [indices, shape] = [indices, shape].map(|x| x.convert(DType::I64));
        Ok(Self { indices, values, shape, rank: rank.pin() as usize })
    }

    /// Like [`Self::read`], with the dense input that follows.
    fn with_dense(op: &Op<'c>) -> Result<(Self, Value<'c>)> {
        let (sparse, dense) = (Self::read(op)?, op.input(3)?);
        let (rank, least) = (sparse.rank, dense.rank().max(1));
        let fits = (least..=MAX_PAIRED_RANK).contains(&rank);
        ensure!(fits, "the sparse tensor has rank {rank}, expected {least} to {MAX_PAIRED_RANK}");
        Ok((sparse, dense))
    }
}

fn shape_of(x: Value) -> Result<Value> {
    x.builder().sizes_tensor(DType::I64, &[x.rank() as i64], &x.sizes())
}

fn add_to_dense(op: &Op) -> Lowered {
    let (Sparse { indices, values, shape, rank }, dense) = Sparse::with_dense(op)?;
    ensure!(dense.rank() == rank, "the sparse tensor has rank {rank}, and the dense one is {dense}");
    op.check(shape.eq(shape_of(dense)?), format!("the sparse tensor does not have the shape of {dense}"))?;
    check_inside(op, indices, dense.sizes())?;
    let (flat, at) = (dense.reshape(&[dense.volume()])?, positions(indices, &dense.sizes())?);
    op.result(scatter_rows(flat, at, values, Combine::Add)?.reshape(dense.sizes())?)
}

/// The values of the sparse tensor, and the elements that the dense one has there once it is broadcast.
fn paired<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    let (Sparse { indices, values, shape, rank }, dense) = Sparse::with_dense(op)?;
    let dense = dense.reshape(&[vec![1.into(); rank - dense.rank()], dense.sizes()].concat())?;
    let own = shape_of(dense)?;
    let is_added = op.b.iota(DType::I64, &[rank as i64], 0)?.lt((rank - op.input(3)?.rank()) as i64);
    let fits = shape.eq(own) | own.eq(1) & shape.gt(0) | is_added & shape.eq(0);
    op.check(fits, format!("{} cannot be broadcast to the sparse tensor's shape", op.input(3)?))?;
    op.check(indices.ge(0) & indices.lt(shape), "an index is outside the sparse tensor's shape")?;
    if dense.is_empty() {
        return Ok([values; 2]);
    }
    let at = positions(indices.min(own - 1), &dense.sizes())?;
    Ok([values, dense.reshape(&[dense.volume()])?.take(at, 0)?])
}

fn divide(op: &Op) -> Lowered {
    let [x, y] = paired(op)?;
    op.check(y.ne(0), "the divisor is zero at an entry of the sparse tensor")?;
    op.result(x / y)
}

/// No zero that is left out takes part, and a place without entries gives zero.
fn reduce(op: &Op, combine: Combine) -> Lowered {
    let (Sparse { indices, values, rank, .. }, all) = (Sparse::read(op)?, op.sizes(2)?);
    ensure!(op.input(3)?.rank() <= 1, "`reduction_axes` is {}, expected a vector", op.input(3)?);
    ensure!(all.iter().all(|&size| size >= 0), "the shape {all:?} has a negative size");
    let axes = op.ints(3)?.into_iter().map(|axis| tf2hlo_tensor::axes::axis_in(axis, rank));
    let axes: Vec<_> = axes.try_collect()?;
    // A reduced axis has one place, which all its entries share.
    let kept = (0..rank).map(|axis| !axes.contains(&axis)).collect_vec();
    let sizes = all.iter().zip(&kept).map(|(&size, &kept)| if kept { size } else { 1.into() }).collect_vec();
    let indices = op.b.vector(DType::Bool, &kept)?.select(indices, 0);
    check_inside(op, indices, &sizes)?;
    let (at, count) = (positions(indices, &sizes)?, [sizes.iter().copied().product::<Size>()]);
    let values = values.widen();
    let zeros = op.b.full(values.dtype(), &count, 0)?;
    // A maximum starts from one of its own entries.
    let start =
        if combine == Combine::Add { zeros } else { scatter_rows(zeros, at, values, Combine::Replace)? };
    let keep_dims: bool = op.attr("keep_dims")?;
    let sizes = sizes.into_iter().zip(kept).filter(|&(_, kept)| kept || keep_dims).map(|(size, _)| size);
    let totals = scatter_rows(start, at, values, combine)?.convert(op.result_dtype(0)?);
    op.result(totals.reshape(sizes.collect_vec())?)
}

/// Each entry scales a row of `b`, which is added to a row of the result.
fn product(op: &Op) -> Lowered {
    let (Sparse { indices, mut values, rank, .. }, mut b) = (Sparse::read(op)?, op.input(3)?);
    ensure!(rank == 2 && b.rank() == 2, "cannot multiply a sparse tensor of rank {rank} and {b}");
    let (sizes, row) = (op.sizes(2)?, usize::from(op.attr::<bool>("adjoint_a")?));
    if row == 1 {
        values = values.conj();
    }
    if op.attr("adjoint_b")? {
        b = b.conj().transpose(&[1, 0])?;
    }
    let [depth, width] = b.size_array()?;
    ensure!(
        sizes[1 - row] == depth,
        "cannot multiply a sparse matrix of shape {sizes:?} and {}",
        op.input(3)?
    );
    let zeros = op.b.full(b.dtype(), &[sizes[row], width], 0)?;
    if zeros.is_empty() || b.is_empty() {
        return op.result(zeros);
    }
    let (rows, columns) = (indices.index_axis(1, row as i64)?, indices.index_axis(1, 1 - row as i64)?);
    check_within(op, rows, sizes[row])?;
    check_within(op, columns, depth)?;
    let terms = b.take(columns, 0)?.widen() * values.widen().expand_dims(1)?;
    op.result(scatter_rows(zeros.widen(), rows, terms, Combine::Add)?.convert(b.dtype()))
}

pub const RULES: Rules = &[
    rule("SparseDenseCwiseAdd", |op| paired(op).and_then(|[x, y]| op.result(x + y))),
    rule("SparseDenseCwiseDiv", divide),
    rule("SparseDenseCwiseMul", |op| paired(op).and_then(|[x, y]| op.result(x * y))),
    rule("SparseReduceMax", |op| reduce(op, Combine::Max(Unordered::Nan)))
        .sized_by_elements("input_shape reduction_axes"),
    rule("SparseReduceSum", |op| reduce(op, Combine::Add)).sized_by_elements("input_shape reduction_axes"),
    rule("SparseTensorDenseAdd", add_to_dense),
    rule("SparseTensorDenseMatMul", product).sized_by("a_shape").sized_by_elements("a_shape"),
];
