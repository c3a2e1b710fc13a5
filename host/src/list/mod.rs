//! Tensor lists, whose elements may be of any type and differ in shape, and the other values that hold
//! tensors.

mod array;
mod gradient;
mod map;
mod ops;
mod optional;
mod ragged;

use std::sync::Arc;

use tf2hlo_tensor::Shape;

use crate::tensor::prelude::*;
pub use array::Array;
pub use gradient::zeros_like;
pub use ops::{KERNELS as OPS, pack_variants, unpack_variants};

pub const FAMILIES: &[crate::Family] = &[
    ("Tensor lists", ops::KERNELS),
    ("Tensor lists", gradient::KERNELS),
    ("TensorArrays and stacks", array::KERNELS),
    ("Maps", map::KERNELS),
    ("Optional values and composite tensors", optional::KERNELS),
    ("Ragged tensors as variants", ragged::KERNELS),
];

/// A changed list shares all but one chunk of this many elements with the old one.
const CHUNK: usize = 64;

#[derive(Clone)]
pub struct List {
    /// Slots past the length, and those that were never set, hold nothing.
    chunks: Vec<Arc<[Option<Value>; CHUNK]>>,
    length: usize,
    /// What every element's shape must fit.
    shape: Shape,
    /// The length at which pushing fails.
    capacity: Option<usize>,
}

pub struct Variants {
    pub dims: Vec<i64>,
    elements: Vec<Value>,
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::List(Arc::new(list))
    }
}

impl List {
    fn new(shape: Shape, length: i64) -> Result<Self> {
        let mut list = Self { chunks: Vec::new(), length: 0, shape, capacity: None };
        list.grow(length).map(|()| list)
    }

    fn of(shape: Shape, elements: Vec<Value>) -> Result<Self> {
        let mut list = Self::new(shape, elements.len() as i64)?;
        (0..).zip(elements).try_for_each(|(index, element)| list.set(index, element)).map(|()| list)
    }

    fn grow(&mut self, length: i64) -> Result<()> {
        self.length = self.length.max(bounded(length, "list elements", 0)?);
        if self.length > self.chunks.len() * CHUNK {
            room_for(self.length / CHUNK, size_of::<usize>())?;
            self.chunks.resize(self.length.div_ceil(CHUNK), Arc::new([const { None }; CHUNK]));
        }
        Ok(())
    }

    fn elements(&self) -> impl ExactSizeIterator<Item = Option<&Value>> + Clone {
        (0..self.length).map(|at| self.chunks[at / CHUNK][at % CHUNK].as_ref())
    }

    fn position(&self, index: i64) -> Result<usize> {
        let length = self.length;
        ensure!((0..length as i64).contains(&index), "there is no element {index} in a list of {length}");
        Ok(index as usize)
    }

    fn get(&self, index: i64) -> Result<Option<&Value>> {
        let at = self.position(index)?;
        Ok(self.chunks[at / CHUNK][at % CHUNK].as_ref())
    }

    fn slot(&mut self, index: i64) -> Result<&mut Option<Value>> {
        let at = self.position(index)?;
        Ok(&mut Arc::make_mut(&mut self.chunks[at / CHUNK])[at % CHUNK])
    }

    fn set(&mut self, index: i64, element: Value) -> Result<()> {
        let (dims, shape) = (element.dims(), &self.shape);
        ensure!(shape.admits(dims), "an element of shape {dims:?} does not fit a list of shape {shape}");
        *self.slot(index)? = Some(element);
        Ok(())
    }

    fn push(&mut self, element: Value) -> Result<()> {
        let end = self.length as i64;
        ensure!(self.capacity.is_none_or(|most| self.length < most), "the list is full at {end} elements");
        self.grow(end + 1)?;
        self.set(end, element)
    }

    fn pop(&mut self) -> Result<Option<Value>> {
        ensure!(self.length > 0, "the list is empty");
        let last = self.slot(self.length as i64 - 1)?.take();
        self.length -= 1;
        Ok(last)
    }

    /// The shape of an element, from the list's own, the one that an op states, and `others`.
    fn element_dims<'a>(&self, stated: Shape, others: impl Iterator<Item = &'a Value>) -> Result<Vec<i64>> {
        others
            .map(|other| Shape::new(other.dims()))
            .try_fold(merge(stated, self.shape.clone())?, merge)
            .and_then(known)
    }
}

/// The row of an op that takes lists and handles as well as tensors.
const fn on_any(name: &'static str, prepare: Prepare) -> OpRow<Prepare> {
    host(name, prepare).takes(anything)
}

fn merge(a: Shape, b: Shape) -> Result<Shape> {
    let (Some(first), Some(second)) = (a.dims(), b.dims()) else {
        return Ok(if a.dims().is_some() { a } else { b });
    };
    let merged = first.iter().zip(second).map(|(&m, &n)| m.max(n)).collect_vec();
    ensure!(a.admits(&merged) && b.admits(&merged), "the elements' shapes {a} and {b} do not agree");
    Ok(Shape::new(&merged))
}

fn known(shape: Shape) -> Result<Vec<i64>> {
    shape
        .static_dims()
        .map(Vec::from)
        .ok_or_else(|| invalid!("the elements' shape {shape} is not fully known"))
}

/// A tensor of variants. A scalar is its one element.
fn variants(dims: &[i64], mut elements: Vec<Value>) -> Value {
    match dims {
        [] => elements.pop().unwrap_or(Value::Nothing),
        _ => Value::Variants(Arc::new(Variants { dims: dims.to_vec(), elements })),
    }
}

/// The elements of a tensor of variants.
fn variants_in(value: &Value) -> &[Value] {
    if let Value::Variants(variants) = value { &variants.elements } else { std::slice::from_ref(value) }
}

/// The rows of a tensor, be it of numbers, strings or variants.
fn rows_of(x: &Value) -> Result<Vec<Value>> {
    match x {
        Value::Variants(all) => {
            let (rest, count) = (&all.dims[1..], bounded(all.dims[0], "rows", size_of::<Value>())?);
            let row = |at: usize| all.elements[at * product(rest)..][..product(rest)].to_vec();
            Ok((0..count).map(|at| variants(rest, row(at))).collect())
        }
        _ => {
            row_count(x.tensor()?)?;
            Ok(unstack(x.tensor()?, 0)?.into_iter().map_into().collect())
        }
    }
}

/// The pieces of a tensor that have these sizes on its first axis.
fn pieces_of(x: &Tensor, lengths: &[i64]) -> Result<Vec<Value>> {
    let total =
        lengths.iter().try_fold(0_i64, |sum, &length| sum.checked_add(length).filter(|_| length >= 0));
    ensure!(total == Some(row_count(x)?), "the lengths {lengths:?} do not add up to the rows of {}", x.ty());
    let starts = lengths.iter().scan(0, |end, &length| Some(std::mem::replace(end, *end + length)));
    starts.zip(lengths).map(|(start, &length)| Ok(narrow(x, 0, start, length)?.into())).collect()
}

/// The elements, all of shape `dims`, as the rows of one tensor. One that was never set is zeros.
/// Without a `dtype`, they are variants.
fn stacked<'a>(
    elements: impl ExactSizeIterator<Item = Option<&'a Value>>,
    dtype: Option<DType>,
    dims: &[i64],
) -> Result<Value> {
    let dims = [&[elements.len() as i64], dims].concat();
    let Some(dtype) = dtype else {
        let count = dims.iter().copied().fold(1, i64::saturating_mul);
        let mut all = Vec::with_capacity(bounded(count, "variants", size_of::<Value>())?);
        for element in elements {
            match element {
                Some(element) => all.extend_from_slice(variants_in(element)),
                None => all.resize(all.len() + product(&dims[1..]), Value::Nothing),
            }
        }
        return Ok(variants(&dims, all));
    };
    let tensor = assemble(dtype, &dims, |out| {
        let mut set = elements.enumerate().filter_map(|(at, element)| Some((at, element?.tensor())));
        set.try_for_each(|(at, x)| x.and_then(|x| out.put(at * x.count(), x, 0, x.count())))
    });
    Ok(tensor?.into())
}

/// The element, once its type is checked. One that was never set reads as zeros.
fn or_zeros(
    element: Option<&Value>,
    dtype: Option<DType>,
    dims: impl FnOnce() -> Result<Vec<i64>>,
) -> Result<Value> {
    match (element, dtype) {
        (None, None) => Ok(Value::Nothing),
        (None, Some(dtype)) => Ok(zeros(dtype, &dims()?)?.into()),
        (Some(element), None) => Ok(element.clone()),
        (Some(element), Some(dtype)) => {
            let held = element.tensor()?.ty();
            ensure!(held.dtype == dtype, "the list holds {held}, expected {dtype}");
            Ok(element.clone())
        }
    }
}

/// The elements joined along their first axis, and each one's size on it. An element that was never set
/// is zeros, as long as `given` says or else as all the others.
fn joined(elements: &[Option<&Value>], dtype: DType, stated: Shape, given: &[i64]) -> Result<[Tensor; 2]> {
    ensure!(stated.dims() != Some(&[]), "scalars cannot be joined");
    let elements: Vec<_> = elements.iter().map(|it| it.map(Value::tensor).transpose()).try_collect()?;
    let rows: Vec<_> = elements.iter().flatten().map(|x| row_count(x)).try_collect()?;
    let first = stated.dims().map(|dims| dims[0]).filter(|&size| size >= 0);
    ensure!(
        first.is_none_or(|size| rows.iter().all(|&n| n == size)),
        "an element does not have shape {stated}"
    );
    let usual = first.or(rows.into_iter().all_equal_value().ok());
    let mut tails = elements.iter().flatten().map(|element| Shape::new(&element.dims()[1..]));
    let tail =
        known(tails.try_fold(stated.dims().map_or(Shape::UNKNOWN, |dims| Shape::new(&dims[1..])), merge)?)?;
    let length = |(at, element): (usize, &Option<&Tensor>)| {
        let length = element.map(|element| element.dims()[0]).or(given.get(at).copied()).or(usual);
        length
            .filter(|&length| length >= 0)
            .ok_or_else(|| invalid!("the length of element {at} is not known"))
    };
    let lengths: Vec<_> = elements.iter().enumerate().map(length).try_collect()?;
    let total = lengths.iter().copied().fold(0, i64::saturating_add);
    let whole = assemble(dtype, &[&[total], &*tail].concat(), |out| {
        elements.iter().zip(&lengths).try_for_each(|(element, &length)| match element {
            Some(element) => out.push(element, 0, element.count()),
            None => {
                out.at += length as usize * product(&tail);
                Ok(())
            }
        })
    })?;
    Ok([whole, vector(DType::I64, &lengths)?])
}
