//! Parsing tf.SequenceExample: a context, which is like a tf.Example, and lists of features.

use tf2hlo_tensor::{Shape, TensorType};

use super::column::{Column, row_splits, scalar_string};
use super::example::{Feature, pad_rows, result_types};
use super::wire::{self, Reader, read_feature};
use crate::prelude::*;
use crate::tensor::prelude::booleans;

pub const KERNELS: Kernels = &[
    host("ParseSequenceExample", parse_v1),
    host("ParseSequenceExampleV2", |attrs| parse(attrs, result_types(attrs)?)),
    host("ParseSingleSequenceExample", parse_single),
];

/// The inputs of the newest op, which has ragged features too. `keys` are the sparse and dense keys of the
/// context, and then of the lists. Those among `optional` may be missing.
fn newest_inputs(
    examples: &Tensor,
    keys: &[Vec<Vec<u8>>; 4],
    optional: &[Vec<u8>],
    defaults: &[Value],
) -> Result<Vec<Value>> {
    let flags = booleans(&[keys[3].len() as i64], keys[3].iter().map(|key| optional.contains(key)))?;
    let (none, mut inputs) = (Vec::new(), vec![examples.clone().into()]);
    for keys in [&none, &keys[0], &keys[1], &none, &keys[2], &keys[3], &none] {
        inputs.push(Tensor::from_strings(&[keys.len() as i64], keys.clone())?.into());
    }
    Ok([&inputs, &[flags.into()][..], defaults].concat())
}

fn parse_v1(attrs: &Attrs) -> Result<Kernel> {
    let [a, b, c, d] =
        ["context_sparse_keys", "context_dense_keys", "feature_list_sparse_keys", "feature_list_dense_keys"]
            .map(|name| attrs.get(name));
    let keys = [a?, b?, c?, d?];
    attrs.ignore(&["Ncontext_dense"]);
    let optional: Vec<Vec<u8>> = attrs.get("feature_list_dense_missing_assumed_empty")?;
    let newest = parse(attrs, result_types(attrs)?)?;
    kernel(move |inputs| {
        let defaults = inputs.0.get(2..).unwrap_or_default();
        newest(Inputs(&newest_inputs(inputs.ranked(0, 1)?, &keys, &optional, defaults)?))
    })
}

/// Each key is an input of its own, and the dense lists come without their lengths.
fn parse_single(attrs: &Attrs) -> Result<Kernel> {
    let count = |name| attrs.get::<usize>(name).unwrap_or(0);
    let [sparse, dense, sparse_lists, dense_lists] =
        ["Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense"].map(count);
    let types = result_types(attrs)?;
    ensure!(
        [sparse, dense, sparse_lists, dense_lists].iter().all(|&n| n <= types.len()),
        "it has too few results"
    );
    let newest = parse(attrs, [&types[..], &vec![DType::I64; dense_lists]].concat())?;
    kernel(move |inputs| {
        let mut at = 2;
        let [a, b, c, d] = [sparse, dense, sparse_lists, dense_lists].map(|count| {
            at += count;
            (at - count..at).map(|index| scalar_string(inputs, index).map(Vec::from)).try_collect()
        });
        let (keys, defaults) = ([a?, b?, c?, d?], inputs.0.get(at..at + dense).unwrap_or_default());
        let mut results =
            newest(Inputs(&newest_inputs(inputs.ranked(0, 0)?, &keys, inputs.strings(1)?, defaults)?))?;
        results.truncate(types.len());
        Ok(results)
    })
}

fn fixed_shapes(attrs: &Attrs, name: &'static str) -> Result<Vec<Vec<i64>>> {
    let dims =
        |shape: &Shape| shape.static_dims().map(Vec::from).ok_or_else(|| invalid!("`{name}` has {shape}"));
    attrs.get::<Vec<Shape>>(name)?.iter().map(dims).collect()
}

fn parse(attrs: &Attrs, types: Vec<DType>) -> Result<Kernel> {
    let context_shapes = fixed_shapes(attrs, "context_dense_shapes")?;
    let step_shapes = fixed_shapes(attrs, "feature_list_dense_shapes")?;
    kernel(move |inputs| {
        let (examples, batch) = (inputs.strings(0)?, inputs.tensor(0)?.dims());
        ensure!(batch.len() <= 1, "the examples have the shape {batch:?}, expected a scalar or a vector");
        // The sparse, dense and ragged keys of the context, and then of the lists.
        let keys: Vec<_> = (2..8).map(|index| inputs.strings(index)).try_collect()?;
        let optional = inputs.tensor(8)?.scalars().map(|flag| flag.is_nonzero()).collect_vec();
        let defaults = inputs.range(9..inputs.0.len())?;
        let results: usize =
            keys.iter().zip([3, 1, 2, 3, 2, 3]).map(|(keys, parts)| keys.len() * parts).sum();
        ensure!(
            [keys[1].len(), keys[1].len(), keys[4].len(), keys[4].len(), results]
                == [context_shapes.len(), defaults.len(), step_shapes.len(), optional.len(), types.len()],
            "its keys, shapes and defaults do not match its results"
        );
        let find = |kind: usize| {
            let tag = if kind < 3 { wire::FIRST } else { wire::SECOND };
            Feature::find(examples, tag, &keys[kind].iter().map(Vec::as_slice).collect_vec(), |_| false)
        };
        let (mut out, batched) = (Results { types: &types, tensors: Vec::new() }, !batch.is_empty());
        out.add(&find(0)?, |_, feature, [_, dtype, _]| feature.sparse(dtype, batched))?;
        out.add(&find(1)?, |index, feature, _| {
            Ok([feature.fixed(batch, &context_shapes[index], defaults[index])?])
        })?;
        out.add(&find(2)?, |_, feature, [dtype, splits]| {
            let (values, lengths) = feature.ragged(dtype)?;
            Ok([values, outer_splits(splits, &lengths, batched)?])
        })?;
        out.add(&find(3)?, |_, feature, [_, dtype, _]| List::read(feature, dtype)?.sparse(batched))?;
        out.add(&find(4)?, |index, feature, [dtype, _]| {
            feature.each(|list| {
                ensure!(list.is_some() || optional[index], "it is required, but missing");
                Ok(())
            })?;
            List::read(feature, dtype)?.dense(feature.key, batch, &step_shapes[index])
        })?;
        out.add(&find(5)?, |_, feature, [dtype, splits, _]| {
            let List { values, steps } = List::read(feature, dtype)?;
            let outer = outer_splits(splits, &steps.iter().map(Vec::len).collect_vec(), batched)?;
            Ok([values, outer, row_splits(splits, &steps.concat())?])
        })?;
        Ok(out.tensors)
    })
}

/// For a single example TensorFlow returns a scalar that it never sets.
fn outer_splits(dtype: DType, lengths: &[usize], batched: bool) -> Result<Tensor> {
    if batched {
        row_splits(dtype, lengths)
    } else {
        Ok(Tensor::from_scalars(TensorType::new(dtype, []), [0])?)
    }
}

struct Results<'a> {
    types: &'a [DType],
    tensors: Vec<Tensor>,
}

impl Results<'_> {
    /// Appends the first part of every feature, then the second, and so on.
    fn add<const N: usize>(
        &mut self,
        features: &[Feature],
        parse: impl Fn(usize, &Feature, [DType; N]) -> Result<[Tensor; N]>,
    ) -> Result<()> {
        let types = &self.types[self.tensors.len()..];
        let parsed = features.iter().enumerate().map(|(index, feature)| {
            parse(index, feature, std::array::from_fn(|part| types[part * features.len() + index]))
        });
        let parsed: Vec<_> = parsed.try_collect()?;
        self.tensors.extend((0..N).flat_map(|part| parsed.iter().map(move |parts| parts[part].clone())));
        Ok(())
    }
}

/// One list of features across a batch.
struct List {
    values: Tensor,
    /// The number of values in each step of each row.
    steps: Vec<Vec<usize>>,
}

impl List {
    fn read(feature: &Feature, dtype: DType) -> Result<Self> {
        let mut values = Column::new(dtype);
        let steps = feature.each(|list| {
            let mut steps = Vec::new();
            let read = Reader(list.unwrap_or_default()).repeated(|step| {
                steps.push(step);
                Some(())
            });
            ensure!(read.is_some(), "its list of steps is malformed");
            steps.into_iter().map(|step| read_feature(step, &mut values)).collect()
        })?;
        Ok(Self { values: values.into_vector()?, steps })
    }

    fn most_steps(&self) -> usize {
        self.steps.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn sparse(self, batched: bool) -> Result<[Tensor; 3]> {
        let (first, mut indices) = (usize::from(!batched), Vec::new());
        for (steps, row) in self.steps.iter().zip(0..) {
            for (&count, step) in steps.iter().zip(0..) {
                (0..count as i64).for_each(|index| indices.extend_from_slice(&[row, step, index][first..]));
            }
        }
        let widest = self.steps.iter().flatten().copied().max().unwrap_or(0);
        let shape = &[self.steps.len(), self.most_steps(), widest].map(|size| size as i64)[first..];
        let (count, rank) = (self.values.count() as i64, shape.len() as i64);
        Ok([Tensor::new(&[count, rank], &indices)?, self.values, Tensor::new(&[rank], shape)?])
    }

    /// The values, padded with zeros, and the number of steps in each row.
    fn dense(self, key: &[u8], batch: &[i64], step: &[i64]) -> Result<[Tensor; 2]> {
        let (dtype, key) = (self.values.dtype(), key.escape_ascii());
        let stride = TensorType::new(dtype, step).count()?;
        for (row, steps) in self.steps.iter().enumerate() {
            if let Some((step, found)) = steps.iter().find_position(|&&count| count != stride) {
                return Err(invalid!(
                    "row {row}: feature `{key}`: step {step} has {found} values, expected {stride}"
                ));
            }
        }
        let lengths = self.steps.iter().map(|steps| steps.len() * stride).collect_vec();
        let padded = pad_rows(&self.values, &lengths, self.most_steps() * stride, &vec![0; dtype.size()])?;
        let counts = self.steps.iter().map(|steps| steps.len() as i64).collect_vec();
        Ok([
            padded.finish(&[batch, &[self.most_steps() as i64], step].concat())?,
            Tensor::new(batch, &counts)?,
        ])
    }
}
