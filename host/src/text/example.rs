//! Parsing tf.Example.

use foldhash::HashMap;
use tf2hlo_tensor::{Shape, TensorType};

use super::column::{Column, bound, element, elements, row_splits, scalar_string, sparse_layout};
use super::wire::{self, Reader, read_feature};
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("ParseExample", parse).domains(&[("serialized", Domain::Example)]),
    host("ParseExampleV2", parse_v2).domains(&[("serialized", Domain::Example)]),
    host("ParseSingleExample", parse_single).domains(&[("serialized", Domain::Example)]),
];

fn parse(attrs: &Attrs) -> Result<Kernel> {
    let parser = Parser::new(attrs)?;
    kernel(move |inputs| {
        let (sparse, dense) = (parser.sparse_count(0), parser.shapes.len());
        ensure!(inputs.tensor(0)?.dims().len() == 1, "the examples must be a vector");
        let keys = (2..2 + sparse + dense).map(|index| scalar_string(inputs, index));
        let defaults = inputs.range(2 + sparse + dense..2 + sparse + 2 * dense)?;
        parser.parse(inputs, &keys.collect::<Result<Vec<_>>>()?, sparse, &defaults)
    })
}

fn parse_v2(attrs: &Attrs) -> Result<Kernel> {
    let parser = Parser::new(attrs)?;
    kernel(move |inputs| {
        let keys = [inputs.strings(2)?, inputs.strings(3)?, inputs.strings(4)?];
        let sparse = keys[0].len();
        let keys = keys.into_iter().flatten().map(Vec::as_slice).collect_vec();
        parser.parse(inputs, &keys, sparse, &inputs.range(5..inputs.0.len())?)
    })
}

fn parse_single(attrs: &Attrs) -> Result<Kernel> {
    let parser = Parser::new(attrs)?;
    let keys: [Vec<Vec<u8>>; 2] = [attrs.get("sparse_keys")?, attrs.get("dense_keys")?];
    kernel(move |inputs| {
        scalar_string(inputs, 0)?;
        let all = keys.iter().flatten().map(Vec::as_slice).collect_vec();
        parser.parse(inputs, &all, keys[0].len(), &inputs.range(1..inputs.0.len())?)
    })
}

/// One feature across a batch.
pub struct Feature<'a> {
    pub key: &'a [u8],
    /// What each example has under the key, still serialized.
    pub rows: Vec<Option<&'a [u8]>>,
}

impl<'a> Feature<'a> {
    /// Finds the keys in the map at field `tag` of each example. Of several entries the last one
    /// counts, unless it is empty and the key's position is one that `skips_empty`.
    pub fn find(
        examples: &'a [Vec<u8>],
        tag: u8,
        keys: &[&'a [u8]],
        skips_empty: impl Fn(usize) -> bool,
    ) -> Result<Vec<Self>> {
        let positions: HashMap<&[u8], usize> = keys.iter().copied().zip(0..).collect();
        ensure!(positions.len() == keys.len(), "it asks for a feature twice");
        bound(keys.len().saturating_mul(examples.len()).saturating_mul(size_of::<&[u8]>()))?;
        let mut features =
            keys.iter().map(|key| Self { key, rows: vec![None; examples.len()] }).collect_vec();
        for (row, example) in examples.iter().enumerate() {
            let read = Reader(example).entries(tag, |key, value| match positions.get(key) {
                Some(&position) if !(value.is_empty() && skips_empty(position)) => {
                    features[position].rows[row] = Some(value);
                }
                _ => {}
            });
            ensure!(read.is_some(), "row {row} is not a serialized tf.Example");
        }
        Ok(features)
    }

    /// Visits the rows, and adds the row and the key to an error.
    pub fn each<T>(&self, mut visit: impl FnMut(Option<&'a [u8]>) -> Result<T>) -> Result<Vec<T>> {
        let locate = |row, error| invalid!("row {row}: feature `{}`: {error}", self.key.escape_ascii());
        self.rows.iter().enumerate().map(|(row, &value)| visit(value).map_err(|e| locate(row, e))).collect()
    }

    /// All values, and how many each row has.
    pub fn ragged(&self, dtype: DType) -> Result<(Tensor, Vec<usize>)> {
        let mut values = Column::new(dtype);
        let lengths = self.each(|feature| read_feature(feature.unwrap_or_default(), &mut values))?;
        Ok((values.into_vector()?, lengths))
    }

    /// Indices, values and shape.
    pub fn sparse(&self, dtype: DType, batched: bool) -> Result<[Tensor; 3]> {
        let (values, lengths) = self.ragged(dtype)?;
        let count = values.count() as i64;
        let [indices, shape] = if batched {
            sparse_layout(&lengths)?
        } else {
            [Tensor::new(&[count, 1], &(0..count).collect_vec())?, Tensor::new(&[1], &[count])?]
        };
        Ok([indices, values, shape])
    }

    /// An empty default means that the feature is required.
    pub fn fixed(&self, batch: &[i64], dims: &[i64], default: &Tensor) -> Result<Tensor> {
        let count = TensorType::new(default.dtype(), dims).count()?;
        ensure!(
            default.count() == 0 || default.dims() == dims,
            "feature `{}` has the shape {dims:?} and the default {}",
            self.key.escape_ascii(),
            default.ty()
        );
        let mut values = Column::new(default.dtype());
        self.each(|feature| {
            let Some(feature) = feature else {
                ensure!(default.count() > 0, "it is required, but missing");
                return elements(default).try_for_each(|value| values.push(value));
            };
            let found = read_feature(feature, &mut values)?;
            ensure!(found == count, "it has {found} values, expected {count}");
            Ok(())
        })?;
        values.finish(&[batch, dims].concat())
    }

    /// Any number of blocks of the shape `block`, padded to the longest row.
    fn padded(&self, batch: &[i64], block: &[i64], padding: &Tensor) -> Result<Tensor> {
        let (key, dtype) = (self.key.escape_ascii(), padding.dtype());
        ensure!(padding.count() == 1, "feature `{key}` is padded with {}, expected one value", padding.ty());
        let stride = TensorType::new(dtype, block).count()?;
        ensure!(stride > 0, "feature `{key}` is made of empty blocks");
        let (values, lengths) = self.ragged(dtype)?;
        if let Some((row, found)) = lengths.iter().find_position(|&&length| length % stride != 0) {
            return Err(invalid!(
                "row {row}: feature `{key}`: it has {found} values, expected a multiple of {stride}"
            ));
        }
        let longest = lengths.iter().copied().max().unwrap_or(0);
        pad_rows(&values, &lengths, longest, element(padding, 0))?
            .finish(&[batch, &[(longest / stride) as i64], block].concat())
    }
}

pub fn pad_rows(values: &Tensor, lengths: &[usize], width: usize, padding: &[u8]) -> Result<Column> {
    bound(lengths.len().saturating_mul(width).saturating_mul(padding.len().max(1)))?;
    let (mut padded, mut values) = (Column::new(values.dtype()), elements(values));
    for &length in lengths {
        values.by_ref().take(length).try_for_each(|value| padded.push(value))?;
        padded.repeat(padding, width - length)?;
    }
    Ok(padded)
}

pub fn result_types(attrs: &Attrs) -> Result<Vec<DType>> {
    (0..attrs.result_count()).map(|index| attrs.result_dtype(index)).collect()
}

struct Parser {
    /// Of the dense features. A leading -1 stands for any length.
    shapes: Vec<Vec<i64>>,
    results: Vec<DType>,
}

impl Parser {
    fn new(attrs: &Attrs) -> Result<Self> {
        let shapes = attrs.get::<Vec<Shape>>("dense_shapes")?.into_iter().map(|shape| {
            let dims = shape.dims().filter(|dims| dims.iter().skip(1).all(|&size| size >= 0));
            dims.map(Vec::from).ok_or_else(|| invalid!("a dense feature cannot have the shape {shape}"))
        });
        Ok(Self { shapes: shapes.try_collect()?, results: result_types(attrs)? })
    }

    fn sparse_count(&self, ragged: usize) -> usize {
        self.results.len().saturating_sub(self.shapes.len() + 2 * ragged) / 3
    }

    /// `keys` are those of the sparse, dense and ragged features, in that order.
    fn parse(
        &self,
        inputs: Inputs,
        keys: &[&[u8]],
        sparse: usize,
        defaults: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        let (batch, dense) = (inputs.tensor(0)?.dims(), self.shapes.len());
        ensure!(batch.len() <= 1, "the examples have the shape {batch:?}, expected a scalar or a vector");
        let ragged = keys.len().saturating_sub(sparse + dense);
        ensure!(
            (keys.len(), defaults.len(), self.results.len())
                == (sparse + dense + ragged, dense, 3 * sparse + dense + 2 * ragged),
            "its keys and defaults do not match its results"
        );
        let (batched, dense_keys) = (!batch.is_empty(), sparse..sparse + dense);
        let skips_empty = |position| !batched || dense_keys.contains(&position);
        let features = Feature::find(inputs.strings(0)?, wire::FIRST, keys, skips_empty)?;

        let mut groups: [Vec<Tensor>; 6] = Default::default();
        for (feature, &dtype) in features[..sparse].iter().zip(&self.results[sparse..]) {
            groups.iter_mut().zip(feature.sparse(dtype, batched)?).for_each(|(group, part)| group.push(part));
        }
        for ((feature, shape), default) in features[sparse..].iter().zip(&self.shapes).zip(defaults) {
            groups[3].push(match shape.as_slice() {
                [Shape::DYNAMIC, block @ ..] => feature.padded(batch, block, default)?,
                dims => feature.fixed(batch, dims, default)?,
            });
        }
        let types = &self.results[3 * sparse + dense..];
        for (index, feature) in features[sparse + dense..].iter().enumerate() {
            let (values, lengths) = feature.ragged(types[index])?;
            let splits = types[ragged + index];
            groups[4].push(values);
            groups[5].push(if batched {
                row_splits(splits, &lengths)?
            } else {
                Column::new(splits).into_vector()?
            });
        }
        Ok(groups.concat())
    }
}
