//! Sets along the last axis of a dense or a sparse tensor.

use std::ops::Range;

use itertools::EitherOrBoth;

use super::gather::flat_position;
use super::prelude::*;
use super::sparse::{dense_count, matrix, sparse};

/// What the work on sets keeps for an element, at most.
const MEMBER_BYTES: usize = 96;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Dense,
    Sparse,
}

struct Sets {
    /// The shape without the last axis.
    dims: Vec<i64>,
    /// For each set that has members, its row-major position in `dims` and their range in `values`.
    runs: Vec<(usize, Range<usize>)>,
    values: Tensor,
}

impl Sets {
    /// From the inputs that start at `first`.
    fn read(inputs: Inputs, first: usize, form: Form, validate: bool) -> Result<Self> {
        let outer = |dims: &[i64]| match dims {
            [outer @ .., _] if !outer.is_empty() => dense_count(outer).map(|_| outer.to_vec()),
            _ => Err(invalid!("the sets have shape {dims:?}, expected at least two axes")),
        };
        if form == Form::Dense {
            let x = inputs.tensor(first)?;
            let dims = outer(x.dims())?;
            room_for(x.count(), MEMBER_BYTES)?;
            let width = x.dims()[dims.len()].max(1) as usize;
            let runs = (0..x.count() / width).map(|set| (set, set * width..(set + 1) * width)).collect();
            return Ok(Self { dims, runs, values: x.reshape(&[x.count() as i64])? });
        }
        let (indices, values, shape) = sparse(inputs, [first, first + 1, first + 2])?;
        let dims = outer(&shape)?;
        dense_count(&shape).and(indices.check_inside(&shape))?;
        if validate {
            indices.check_ordered()?;
        }
        room_for(indices.count, MEMBER_BYTES)?;
        let runs = indices.runs(dims.len())?.into_iter();
        let runs =
            runs.map(|(index, range)| Ok((flat_position(index, &dims)?, range))).collect::<Result<_>>()?;
        Ok(Self { dims, runs, values: values.clone() })
    }
}

/// Numbers that compare as the integers or strings do.
fn ordinals(values: &Tensor) -> Result<Vec<i64>> {
    if values.dtype() != DType::String {
        return Ok(whole_numbers(values)?.map(|value| value as i64).collect());
    }
    let strings = values.strings();
    let (order, mut ordinals) =
        ((0..strings.len()).sorted_by_key(|&at| &strings[at]), vec![0; strings.len()]);
    for (before, at) in order.tuple_windows() {
        ordinals[at] = ordinals[before] + i64::from(strings[before] != strings[at]);
    }
    Ok(ordinals)
}

/// The different members of a set in order, each as its ordinal and its position.
fn members(ordinals: &[i64], range: Range<usize>) -> impl Iterator<Item = (i64, usize)> {
    range.map(|at| (ordinals[at], at)).sorted_unstable().dedup_by(|a, b| a.0 == b.0)
}

fn size(attrs: &Attrs) -> Result<Kernel> {
    let validate = attrs.get("validate_indices")?;
    kernel(move |inputs| {
        let Sets { dims, runs, values } = Sets::read(inputs, 0, Form::Sparse, validate)?;
        let (ordinals, mut sizes) = (ordinals(&values)?, filled(0, product(&dims))?);
        runs.into_iter().for_each(|(set, range)| sizes[set] = members(&ordinals, range).count() as i32);
        Ok([Tensor::new(&dims, &sizes)?])
    })
}

/// Gives a sparse tensor with the members of each result in order.
fn operation(attrs: &Attrs, forms: [Form; 2]) -> Result<Kernel> {
    let validate = attrs.get("validate_indices")?;
    // Given whether a member is in the first set and in the second.
    let keeps: fn(bool, bool) -> bool = match &*attrs.get::<String>("set_operation")?.to_lowercase() {
        "a-b" => |_, in_b| !in_b,
        "b-a" => |in_a, _| !in_a,
        "intersection" => |in_a, in_b| in_a && in_b,
        "union" => |_, _| true,
        other => return Err(invalid!("`set_operation` cannot be {other}")),
    };
    kernel(move |inputs| {
        let a = Sets::read(inputs, 0, forms[0], validate)?;
        let mut b = Sets::read(inputs, if forms[0] == Form::Dense { 1 } else { 3 }, forms[1], validate)?;
        ensure!(a.dims == b.dims, "the sets are arranged as {:?} and as {:?}", a.dims, b.dims);
        // TensorFlow walks the dense sets once, and so never reaches a sparse one that is out of order.
        if let Some(last) =
            b.runs.windows(2).position(|pair| forms[0] == Form::Dense && pair[0].0 > pair[1].0)
        {
            b.runs.truncate(last + 1);
        }
        let (values, offset) = (concat(&[&a.values, &b.values], 0)?, a.values.count());
        let (ordinals, mut entries, mut widest) = (ordinals(&values)?, Vec::new(), 0);
        for pair in a.runs.into_iter().merge_join_by(b.runs, |a, b| a.0.cmp(&b.0)) {
            let set = pair.as_ref().into_left().0;
            let (left, right) = pair.map_any(|a| a.1, |b| b.1.start + offset..b.1.end + offset).or_default();
            let joined =
                members(&ordinals, left).merge_join_by(members(&ordinals, right), |a, b| a.0.cmp(&b.0));
            let kept = joined.filter(|member| keeps(member.has_left(), member.has_right()));
            for (place, (_, from)) in (0..).zip(kept.map(EitherOrBoth::into_left)) {
                entries.push((set as i64, place, from));
                widest = widest.max(place + 1);
            }
        }
        let strides = if entries.is_empty() { Vec::new() } else { strides(&a.dims) };
        let index = |&(set, place, _): &(i64, i64, usize)| {
            strides.iter().zip(&a.dims).map(move |(stride, size)| set / stride % size).chain([place])
        };
        Ok([
            matrix(entries.len(), a.dims.len() + 1, entries.iter().flat_map(index))?,
            take(&values, 0, &entries.iter().map(|entry| entry.2).collect_vec())?,
            vector(DType::I64, &[&a.dims[..], &[widest]].concat())?,
        ])
    })
}

pub const KERNELS: Kernels = &[
    host("DenseToDenseSetOperation", |attrs| operation(attrs, [Form::Dense; 2])),
    host("DenseToSparseSetOperation", |attrs| operation(attrs, [Form::Dense, Form::Sparse])),
    host("SetSize", size),
    host("SparseToSparseSetOperation", |attrs| operation(attrs, [Form::Sparse; 2])),
];
