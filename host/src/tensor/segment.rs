//! Combining the rows that share a segment id.

use std::ops::{Add, Mul};

use tf2hlo_tensor::Element;

use super::filter::rows_for;
use super::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    SqrtN,
    Prod,
    Min,
    Max,
}

/// The types that all real ones are computed in.
trait Number: Element + PartialOrd {
    fn of(count: usize) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, count: usize, root: bool) -> Self;
}

macro_rules! numbers {
    ($($ty:ty: $plus:ident $times:ident $root:ident),*) => {$(
        impl Number for $ty {
            fn of(count: usize) -> Self { count as Self }
            fn plus(self, other: Self) -> Self { self.$plus(other) }
            fn times(self, other: Self) -> Self { self.$times(other) }
            fn over(self, count: usize, root: bool) -> Self {
                self / if root { Self::of(count).$root() } else { Self::of(count) }
            }
        }
    )*};
}

numbers!(f32: add mul sqrt, f64: add mul sqrt, i64: wrapping_add wrapping_mul isqrt, u64: wrapping_add wrapping_mul isqrt);

fn fold_as<T: Number>(data: &Tensor, ids: &[i64], dims: &[i64], how: Fold) -> Result<Tensor> {
    let (wide, width) = (cast(data, T::DTYPE)?, product(&dims[1..]));
    let mut totals = filled(T::of((how == Fold::Prod).into()), TensorType::new(T::DTYPE, dims).count()?)?;
    let mut counts = filled(0, if width == 0 { 0 } else { bounded(dims[0], "segments", 0)? })?;
    for (row, &id) in wide.values::<T>()?.chunks(width.max(1)).zip(ids).filter(|(_, id)| **id >= 0) {
        let (total, count) = (&mut totals[id as usize * width..][..width], &mut counts[id as usize]);
        let pairs = total.iter_mut().zip(row);
        let is_nan = |x: T| x.partial_cmp(&x).is_none();
        match how {
            _ if *count == 0 => pairs.for_each(|(total, &x)| *total = x),
            Fold::Sum | Fold::Mean | Fold::SqrtN => pairs.for_each(|(total, &x)| *total = total.plus(x)),
            Fold::Prod => pairs.for_each(|(total, &x)| *total = total.times(x)),
            Fold::Min => {
                pairs.filter(|(total, x)| *x < *total || is_nan(**x)).for_each(|(total, &x)| *total = x)
            }
            Fold::Max => {
                pairs.filter(|(total, x)| *x > *total || is_nan(**x)).for_each(|(total, &x)| *total = x)
            }
        }
        *count += 1;
    }
    if matches!(how, Fold::Mean | Fold::SqrtN) {
        for (total, &count) in totals.chunks_mut(width.max(1)).zip(&counts).filter(|(_, count)| **count > 1) {
            total.iter_mut().for_each(|x| *x = x.over(count, how == Fold::SqrtN));
        }
    }
    cast(&Tensor::new(dims, &totals)?, data.dtype())
}

/// Combines each row of `data` into the one of `count` rows that its id names. A negative id drops
/// its row, and a segment without rows is zeros, or ones in a product.
pub fn fold(data: &Tensor, ids: &[i64], count: i64, how: Fold) -> Result<Tensor> {
    ensure!(row_count(data)? == ids.len() as i64, "there are {} segment ids for {}", ids.len(), data.ty());
    if let Some(id) = ids.iter().find(|&&id| id >= count) {
        return Err(invalid!("the segment id {id} is not in [0, {count})"));
    }
    let dims = with_axis(data.dims(), 0, &[count]);
    match data.dtype() {
        DType::F64 => fold_as::<f64>(data, ids, &dims, how),
        dtype if dtype.is_float() => fold_as::<f32>(data, ids, &dims, how),
        dtype if dtype.is_signed() => fold_as::<i64>(data, ids, &dims, how),
        dtype if dtype.is_unsigned() => fold_as::<u64>(data, ids, &dims, how),
        dtype if dtype.is_complex() && how == Fold::Sum => {
            let parts = reinterpreted(data, dtype.real(), &[data.dims(), &[2]].concat())?;
            reinterpreted(&fold(&parts, ids, count, how)?, dtype, &dims)
        }
        _ => Err(invalid!("the data is {}, expected real numbers", data.ty())),
    }
}

/// The same bytes as a type of the same total size.
fn reinterpreted(x: &Tensor, dtype: DType, dims: &[i64]) -> Result<Tensor> {
    Tensor::build(TensorType::new(dtype, dims), |bytes| {
        bytes.copy_from_slice(x.bytes());
        Ok(())
    })
}

/// Like [`fold`], but each segment starts as a row of `start`.
pub fn fold_into(start: &Tensor, data: &Tensor, ids: &[i64], how: Fold) -> Result<Tensor> {
    if start.count() == 0 && data.count() == 0 {
        return Ok(start.clone());
    }
    let count = row_count(start)?;
    room_for(count as usize + ids.len(), size_of::<i64>())?;
    fold(&concat(&[start, data], 0)?, &(0..count).chain(ids.iter().copied()).collect_vec(), count, how)
}

/// Sorted segment ids, and one more than the last.
fn sorted_ids(inputs: Inputs, index: usize) -> Result<(Vec<i64>, i64)> {
    let ids = inputs.int_vector(index)?;
    ensure!(
        ids.is_sorted() && ids.first().is_none_or(|&id| id >= 0),
        "the segment ids must be sorted and not negative"
    );
    let count = ids.last().map_or(0, |id| id.saturating_add(1));
    Ok((ids, count))
}

fn sorted(how: Fold) -> Result<Kernel> {
    kernel(move |inputs| {
        let (ids, count) = sorted_ids(inputs, 1)?;
        Ok([fold(inputs.tensor(0)?, &ids, count, how)?])
    })
}

/// Combines `data[indices]`. A fourth input is the number of segments.
fn sparse(attrs: &Attrs, how: Fold) -> Result<Kernel> {
    attrs.ignore(&["sparse_gradient"]);
    kernel(move |inputs| {
        let (data, (ids, count)) = (inputs.tensor(0)?, sorted_ids(inputs, 2)?);
        let count = if inputs.0.len() > 3 { inputs.int_scalar(3)? } else { count };
        let rows = positions(&inputs.int_vector(1)?, row_count(data)?, "indices")?;
        Ok([fold(&take(data, 0, &rows)?, &ids, count, how)?])
    })
}

/// An empty segment of a minimum or a maximum holds the far end of the integer type.
fn unsorted(how: Fold) -> Result<Kernel> {
    kernel(move |inputs| {
        let (rows, count) = (rows_for(inputs.tensor(0)?, inputs.tensor(1)?)?, inputs.int_scalar(2)?);
        // TensorFlow looks at no id if the rows are empty.
        let ids = if rows.count() == 0 { vec![-1; inputs.tensor(1)?.count()] } else { inputs.ints(1)? };
        let end = match (how, rows.dtype().integer_range()) {
            (Fold::Max, Some((end, _))) | (Fold::Min, Some((_, end))) => end,
            _ => return Ok([fold(&rows, &ids, count, how)?]),
        };
        let end = Tensor::from_scalars(TensorType::new(rows.dtype(), []), [end])?;
        Ok([fold_into(&broadcast(&end, &with_axis(rows.dims(), 0, &[count]))?, &rows, &ids, how)?])
    })
}

pub const KERNELS: Kernels = &[
    host("SegmentMax", |_| sorted(Fold::Max)).takes(real_numbers),
    host("SegmentMean", |_| sorted(Fold::Mean)).takes(real_numbers),
    host("SegmentMin", |_| sorted(Fold::Min)).takes(real_numbers),
    host("SegmentProd", |_| sorted(Fold::Prod)).takes(real_numbers),
    host("SegmentSum", |_| sorted(Fold::Sum)).takes(real_numbers),
    host("SparseSegmentMean", |attrs| sparse(attrs, Fold::Mean)).takes(real_numbers),
    host("SparseSegmentMeanWithNumSegments", |attrs| sparse(attrs, Fold::Mean)).takes(real_numbers),
    host("SparseSegmentSqrtN", |attrs| sparse(attrs, Fold::SqrtN)).takes(real_numbers),
    host("SparseSegmentSqrtNWithNumSegments", |attrs| sparse(attrs, Fold::SqrtN)).takes(real_numbers),
    host("SparseSegmentSum", |attrs| sparse(attrs, Fold::Sum)).takes(real_numbers),
    host("SparseSegmentSumWithNumSegments", |attrs| sparse(attrs, Fold::Sum)).takes(real_numbers),
    host("UnsortedSegmentMax", |_| unsorted(Fold::Max)).takes(only_integers),
    host("UnsortedSegmentMin", |_| unsorted(Fold::Min)).takes(only_integers),
    host("UnsortedSegmentProd", |_| unsorted(Fold::Prod)).takes(only_integers),
    host("UnsortedSegmentSum", |_| unsorted(Fold::Sum)).takes(real_numbers),
];
