//! Feature crosses: in each row, every way to take one value from each feature.

use std::borrow::Cow;
use std::ops::Range;

use super::column::{Column, bound, element, ragged_rows, row_splits, scalar_string, sparse_layout};
use super::farmhash::fingerprint;
use super::hash::{concatenate, keyed};
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("RaggedCross", ragged_cross),
    host("SparseCross", sparse_cross),
    host("SparseCrossHashed", sparse_cross_hashed),
    host("SparseCrossV2", sparse_cross_v2),
];

/// What `SparseCross` and `RaggedCross` make of their features.
struct Crossing {
    hashed: bool,
    key: u64,
    buckets: i64,
}

impl Crossing {
    fn new(attrs: &Attrs, values: usize) -> Result<Self> {
        // TensorFlow goes by the type of the result.
        attrs.ignore(&["hashed_output", "internal_type"]);
        Ok(Self {
            hashed: attrs.result_dtype(values)? == DType::I64,
            key: attrs.get::<i64>("hash_key")? as u64,
            buckets: attrs.get("num_buckets")?,
        })
    }

    fn apply(&self, features: &[Feature]) -> Result<(Tensor, Vec<usize>)> {
        if !self.hashed {
            return joined(features, b"_X_");
        }
        hashed(features, Some(self.key), self.buckets, |feature, index| Ok(feature.plain_hash(index)))
    }
}

fn sparse_cross(attrs: &Attrs) -> Result<Kernel> {
    let crossing = Crossing::new(attrs, 1)?;
    kernel(move |inputs| sparse_result(crossing.apply(&sparse_then_dense(inputs, 0)?)?))
}

fn sparse_cross_v2(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let features = sparse_then_dense(inputs, 1)?;
        sparse_result(joined(&features, scalar_string(inputs, inputs.0.len() - 1)?)?)
    })
}

fn sparse_cross_hashed(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (features, rest) = (sparse_then_dense(inputs, 3)?, inputs.0.len() - 3);
        let strong = inputs.tensor(rest + 1)?.scalars().any(|flag| flag.is_nonzero());
        let salted = keyed(&inputs.ints(rest + 2)?)?;
        let hash = |bytes: &[u8]| if strong { salted(bytes) } else { fingerprint(bytes) };
        sparse_result(hashed(&features, None, inputs.int(rest)?, |feature, index| {
            let bytes = element(feature.values, index);
            match (feature.values.dtype(), feature.values.dims().len()) {
                (DType::String, _) => Ok(hash(bytes)),
                // TensorFlow hashes only the low half of a sparse integer.
                (_, 1) => Ok(hash(&bytes[..4])),
                _ if strong => Err(invalid!("TensorFlow has no strong hash of dense integers")),
                _ => Ok(feature.plain_hash(index)),
            }
        })?)
    })
}

fn ragged_cross(attrs: &Attrs) -> Result<Kernel> {
    let (crossing, splits) = (Crossing::new(attrs, 0)?, attrs.result_dtype(1)?);
    let order: Vec<u8> = attrs.get("input_order")?;
    let count = |kind| order.iter().filter(|&&other| other == kind).count();
    let (ragged, sparse, dense) = (count(b'R'), count(b'S'), count(b'D'));
    ensure!(ragged + sparse + dense == order.len(), "`input_order` may only have the letters R, S and D");
    kernel(move |inputs| {
        ensure!(inputs.0.len() == 2 * ragged + 3 * sparse + dense, "`input_order` does not match the inputs");
        let features = order.iter().enumerate().map(|(position, &kind)| {
            let nth = order[..position].iter().filter(|&&other| other == kind).count();
            match kind {
                b'R' => Feature::ragged(inputs, nth, ragged + nth),
                b'S' => Feature::sparse(inputs, 2 * ragged + nth, sparse),
                _ => Feature::dense(inputs, 2 * ragged + 3 * sparse + nth),
            }
        });
        let (values, lengths) = crossing.apply(&features.collect::<Result<Vec<_>>>()?)?;
        Ok([values, row_splits(splits, &lengths)?])
    })
}

/// Reads all but the last `others` inputs. Each sparse feature has two vectors, its values and its
/// shape, and every other input is a matrix.
fn sparse_then_dense(inputs: Inputs<'_>, others: usize) -> Result<Vec<Feature<'_>>> {
    let end = inputs.0.len().saturating_sub(others);
    ensure!(end > 0, "it has no features");
    let sparse = inputs.range(0..end)?.iter().filter(|tensor| tensor.dims().len() == 1).count().div_ceil(2);
    let dense = (3 * sparse..end).map(|index| Feature::dense(inputs, index));
    (0..sparse).map(|index| Feature::sparse(inputs, index, sparse)).chain(dense).collect()
}

fn sparse_result((values, lengths): (Tensor, Vec<usize>)) -> Result<[Tensor; 3]> {
    let [indices, shape] = sparse_layout(&lengths)?;
    Ok([indices, values, shape])
}

struct Feature<'a> {
    values: &'a Tensor,
    rows: Vec<Range<usize>>,
}

impl<'a> Feature<'a> {
    fn values(inputs: Inputs<'a>, index: usize, rank: usize) -> Result<&'a Tensor> {
        let values = inputs.tensor(index)?;
        ensure!(
            matches!(values.dtype(), DType::String | DType::I64) && values.dims().len() == rank,
            "input {index} is {}, expected strings or i64 of rank {rank}",
            values.ty()
        );
        Ok(values)
    }

    fn new(values: &'a Tensor, rows: i64, row: impl FnMut(usize) -> Range<usize>) -> Result<Self> {
        ensure!(rows >= 0, "a feature has {rows} rows");
        bound((rows as usize).saturating_mul(size_of::<Range<usize>>()))?;
        Ok(Self { values, rows: (0..rows as usize).map(row).collect() })
    }

    fn dense(inputs: Inputs<'a>, index: usize) -> Result<Self> {
        let values = Self::values(inputs, index, 2)?;
        let width = values.dims()[1] as usize;
        Self::new(values, values.dims()[0], |row| row * width..(row + 1) * width)
    }

    fn ragged(inputs: Inputs<'a>, index: usize, splits: usize) -> Result<Self> {
        let values = Self::values(inputs, index, 1)?;
        Ok(Self { values, rows: ragged_rows(inputs, splits, values.count())? })
    }

    /// The indices, values and shape are `stride` inputs apart.
    fn sparse(inputs: Inputs<'a>, index: usize, stride: usize) -> Result<Self> {
        let (values, shape) = (Self::values(inputs, index + stride, 1)?, inputs.ints(index + 2 * stride)?);
        ensure!(
            shape.len() == 2 && inputs.tensor(index)?.dims() == [values.count() as i64, 2],
            "input {index} does not hold the indices of a sparse matrix of {} values",
            values.count()
        );
        let rows = inputs.ints(index)?.into_iter().step_by(2).collect_vec();
        ensure!(
            rows.is_sorted() && rows.iter().all(|row| (0..shape[0]).contains(row)),
            "the indices at input {index} are out of order, or outside the {} rows",
            shape[0]
        );
        let start = |row: usize| rows.partition_point(|&other| other < row as i64);
        Self::new(values, shape[0], |row| start(row)..start(row + 1))
    }

    fn integer(&self, index: usize) -> Option<i64> {
        let bytes = element(self.values, index).try_into().ok();
        bytes.filter(|_| self.values.dtype() == DType::I64).map(i64::from_le_bytes)
    }

    fn plain_hash(&self, index: usize) -> u64 {
        self.integer(index).map_or_else(|| fingerprint(element(self.values, index)), |value| value as u64)
    }

    fn text(&self, index: usize) -> Cow<'a, [u8]> {
        self.integer(index)
            .map_or(element(self.values, index).into(), |value| value.to_string().into_bytes().into())
    }
}

/// Visits the index of one value per feature, the last changing fastest. Returns the count per row.
fn combinations(features: &[Feature], mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<Vec<usize>> {
    let batch = features.first().ok_or_else(|| invalid!("it has no features"))?.rows.len();
    let sizes = features.iter().map(|feature| feature.rows.len());
    ensure!(sizes.clone().all_equal(), "the features have different numbers of rows: {}", sizes.format(", "));
    let count =
        |row: usize| features.iter().map(|feature| feature.rows[row].len()).fold(1, usize::saturating_mul);
    bound(batch * size_of::<usize>())?;
    let lengths = (0..batch).map(count).collect_vec();
    bound(lengths.iter().copied().fold(0, usize::saturating_add).saturating_mul(3 * size_of::<i64>()))?;
    let mut chosen = vec![0; features.len()];
    for (row, &length) in lengths.iter().enumerate() {
        for mut rest in 0..length {
            for (index, feature) in chosen.iter_mut().zip(features).rev() {
                let range = &feature.rows[row];
                (*index, rest) = (range.start + rest % range.len(), rest / range.len());
            }
            visit(&chosen)?;
        }
    }
    Ok(lengths)
}

fn joined(features: &[Feature], separator: &[u8]) -> Result<(Tensor, Vec<usize>)> {
    let mut values = Column::new(DType::String);
    let lengths = combinations(features, |chosen| {
        values.join(features.iter().zip(chosen).map(|(feature, &index)| feature.text(index)), separator)
    })?;
    Ok((values.into_vector()?, lengths))
}

fn hashed(
    features: &[Feature],
    key: Option<u64>,
    buckets: i64,
    hash: impl Fn(&Feature, usize) -> Result<u64>,
) -> Result<(Tensor, Vec<usize>)> {
    let hashes = features
        .iter()
        .map(|feature| (0..feature.values.count()).map(|index| hash(feature, index)).collect());
    let hashes: Vec<Vec<u64>> = hashes.collect::<Result<_>>()?;
    let (mut values, buckets) = (Vec::new(), if buckets > 0 { buckets } else { i64::MAX } as u64);
    let lengths = combinations(features, |chosen| {
        let parts = hashes.iter().zip(chosen).map(|(hashes, &index)| hashes[index]);
        values.extend(key.into_iter().chain(parts).reduce(concatenate).map(|hash| (hash % buckets) as i64));
        Ok(())
    })?;
    Ok((Tensor::new(&[values.len() as i64], &values)?, lengths))
}
