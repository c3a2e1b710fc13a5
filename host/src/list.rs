//! Tensor lists, whose elements may be of any type and differ in shape.

use std::sync::Arc;

use tf2hlo_tensor::Shape;

use crate::tensor::prelude::*;

/// A changed list shares all but one chunk of this many elements with the old one.
const CHUNK: usize = 64;

#[derive(Clone)]
pub struct List {
    /// Slots past the length, and those that were never set, hold nothing.
    chunks: Vec<Arc<[Option<Tensor>; CHUNK]>>,
    length: usize,
    /// What every element's shape must fit.
    shape: Shape,
    /// The length at which pushing fails.
    capacity: Option<usize>,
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

    fn grow(&mut self, length: i64) -> Result<()> {
        self.length = self.length.max(bounded(length, "list elements", 0)?);
        if self.length > self.chunks.len() * CHUNK {
            room_for(self.length / CHUNK, size_of::<usize>())?;
            self.chunks.resize(self.length.div_ceil(CHUNK), Arc::new([const { None }; CHUNK]));
        }
        Ok(())
    }

    fn elements(&self) -> impl Iterator<Item = Option<&Tensor>> {
        self.chunks.iter().flat_map(|chunk| chunk.iter()).take(self.length).map(Option::as_ref)
    }

    fn position(&self, index: i64) -> Result<usize> {
        let length = self.length;
        ensure!((0..length as i64).contains(&index), "there is no element {index} in a list of {length}");
        Ok(index as usize)
    }

    fn slot(&mut self, index: i64) -> Result<&mut Option<Tensor>> {
        let at = self.position(index)?;
        Ok(&mut Arc::make_mut(&mut self.chunks[at / CHUNK])[at % CHUNK])
    }

    fn set(&mut self, index: i64, element: &Tensor) -> Result<()> {
        ensure!(
            self.shape.admits(element.dims()),
            "{} does not fit a list of shape {}",
            element.ty(),
            self.shape
        );
        *self.slot(index)? = Some(element.clone());
        Ok(())
    }

    /// The shape of an element, from the list's own, the one that an op states, and `others`.
    fn element_dims<'a>(&self, stated: Shape, others: impl Iterator<Item = &'a Tensor>) -> Result<Vec<i64>> {
        others
            .map(|other| Shape::new(other.dims()))
            .try_fold(merge(stated, self.shape.clone())?, merge)
            .and_then(known)
    }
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

fn list_at(inputs: Inputs<'_>) -> Result<&List> {
    match inputs.value(0)? {
        Value::List(list) => Ok(list),
        _ => Err(invalid!("input 0 is not a list")),
    }
}

/// A scalar -1 stands for an unknown rank.
fn shape_at(inputs: Inputs, index: usize) -> Result<Shape> {
    if inputs.tensor(index)?.dims().is_empty() && inputs.int(index)? == -1 {
        return Ok(Shape::UNKNOWN);
    }
    let dims = inputs.int_vector(index)?;
    ensure!(dims.iter().all(|&size| size >= -1), "{dims:?} is not a shape");
    Ok(Shape::new(&dims))
}

/// An element's type is checked where it is read.
fn maker(attrs: &Attrs, make: impl Fn(Inputs) -> Result<List> + Send + Sync + 'static) -> Result<Kernel> {
    attrs.ignore(&["element_dtype"]);
    kernel(move |inputs| Ok([make(inputs)?]))
}

fn empty(inputs: Inputs) -> Result<List> {
    Ok(List { capacity: inputs.int_scalar(1)?.try_into().ok(), ..List::new(shape_at(inputs, 0)?, 0)? })
}

fn from_tensor(inputs: Inputs) -> Result<List> {
    let x = inputs.tensor(0)?;
    let mut list = List::new(shape_at(inputs, 1)?, row_count(x)?)?;
    ensure!(list.shape.admits(&x.dims()[1..]), "the rows of {} do not have shape {}", x.ty(), list.shape);
    (0..).zip(unstack(x, 0)?).try_for_each(|(index, row)| list.set(index, &row)).map(|()| list)
}

fn push_back(inputs: Inputs) -> Result<List> {
    let mut list = list_at(inputs)?.clone();
    let end = list.length as i64;
    ensure!(list.capacity.is_none_or(|most| list.length < most), "the list is full at {end} elements");
    list.grow(end + 1)?;
    list.set(end, inputs.tensor(1)?).map(|()| list)
}

fn set_item(attrs: &Attrs) -> Result<Kernel> {
    let grows: bool = attrs.get("resize_if_index_out_of_bounds")?;
    maker(attrs, move |inputs| {
        let (mut list, index) = (list_at(inputs)?.clone(), inputs.int_scalar(1)?);
        list.grow(if grows { index.saturating_add(1) } else { 0 })?;
        list.set(index, inputs.tensor(2)?).map(|()| list)
    })
}

/// An element that was never set reads as zeros.
fn or_zeros(
    element: Option<&Tensor>,
    dtype: DType,
    dims: impl FnOnce() -> Result<Vec<i64>>,
) -> Result<Tensor> {
    let element = element.map_or_else(|| zeros(dtype, &dims()?), |element| Ok(element.clone()))?;
    ensure!(element.dtype() == dtype, "the list holds {}, expected {dtype}", element.ty());
    Ok(element)
}

fn get_item(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let list = list_at(inputs)?;
        let at = list.position(inputs.int(1)?)?;
        Ok([or_zeros(list.chunks[at / CHUNK][at % CHUNK].as_ref(), dtype, || {
            let stated = shape_at(inputs, 2)?;
            (list.element_dims(stated.clone(), std::iter::empty()))
                .or_else(|_| list.element_dims(stated, list.elements().flatten()))
        })?])
    })
}

fn pop_back(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(1)?;
    kernel(move |inputs| {
        let mut list = list_at(inputs)?.clone();
        ensure!(list.length > 0, "the list is empty");
        let last = list.slot(list.length as i64 - 1)?.take();
        list.length -= 1;
        let last =
            or_zeros(last.as_ref(), dtype, || list.element_dims(shape_at(inputs, 1)?, std::iter::empty()))?;
        Ok([Value::from(list), last.into()])
    })
}

fn stack(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, expected) = (attrs.result_dtype(0)?, attrs.get::<i64>("num_elements")?);
    kernel(move |inputs| {
        let list = list_at(inputs)?;
        let length = list.length as i64;
        ensure!(expected == -1 || expected == length, "the list has {length} elements, expected {expected}");
        let dims = list.element_dims(shape_at(inputs, 1)?, list.elements().flatten())?;
        Ok([assemble(dtype, &[&[length], &*dims].concat(), |out| {
            let mut set = list.elements().enumerate().filter_map(|(at, element)| Some((at, element?)));
            set.try_for_each(|(at, element)| out.put(at * element.count(), element, 0, element.count()))
        })?])
    })
}

/// An element that was never set is as long as `leading_dims` says, or else as all the others.
fn concat_v2(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let (list, given) = (list_at(inputs)?, inputs.ints(2)?);
        let stated = merge(shape_at(inputs, 1)?, list.shape.clone())?;
        ensure!(stated.dims() != Some(&[]), "scalars cannot be joined");
        let rows: Vec<_> = list.elements().flatten().map(row_count).try_collect()?;
        let first = stated.dims().map(|dims| dims[0]).filter(|&size| size >= 0);
        ensure!(
            first.is_none_or(|size| rows.iter().all(|&n| n == size)),
            "an element does not have shape {stated}"
        );
        let usual = first.or(rows.into_iter().all_equal_value().ok());
        let mut tails = list.elements().flatten().map(|element| Shape::new(&element.dims()[1..]));
        let tail = known(
            tails.try_fold(stated.dims().map_or(Shape::UNKNOWN, |dims| Shape::new(&dims[1..])), merge)?,
        )?;
        let length = |(at, element): (usize, Option<&Tensor>)| {
            let length = element.map(|element| element.dims()[0]).or(given.get(at).copied()).or(usual);
            length
                .filter(|&length| length >= 0)
                .ok_or_else(|| invalid!("the length of element {at} is not known"))
        };
        room_for(list.length, 4 * size_of::<i64>())?;
        let lengths: Vec<_> = list.elements().enumerate().map(length).try_collect()?;
        let total = lengths.iter().copied().fold(0, i64::saturating_add);
        let joined = assemble(dtype, &[&[total], &*tail].concat(), |out| {
            list.elements().zip(&lengths).try_for_each(|(element, &length)| match element {
                Some(element) => out.push(element, 0, element.count()),
                None => {
                    out.at += length as usize * product(&tail);
                    Ok(())
                }
            })
        })?;
        Ok([joined, vector(DType::I64, &lengths)?])
    })
}

fn element_shape(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        Ok([list_at(inputs)?
            .shape
            .dims()
            .map_or_else(|| integers(dtype, &[], &[-1]), |dims| vector(dtype, dims))?])
    })
}

/// Whether the element that goes into a list is a tensor. A list cannot hold lists.
fn takes_tensor(types: Types) -> bool {
    types.operands.last().is_some_and(Option::is_some)
}

fn gives_tensor(types: Types) -> bool {
    types.results.last().is_some_and(Option::is_some)
}

pub(crate) const KERNELS: Kernels = &[
    host("EmptyTensorList", |attrs| maker(attrs, empty)).takes(anything),
    host("TensorListConcatV2", concat_v2).takes(anything),
    host("TensorListElementShape", element_shape).takes(anything),
    host("TensorListFromTensor", |attrs| maker(attrs, from_tensor))
        .takes(|types| types.operands.iter().all(Option::is_some)),
    host("TensorListGetItem", get_item).takes(gives_tensor),
    host("TensorListLength", |_| {
        kernel(|inputs| Ok([integers(DType::I32, &[], &[list_at(inputs)?.length as i64])?]))
    })
    .takes(anything),
    host("TensorListPopBack", pop_back).takes(gives_tensor),
    host("TensorListPushBack", |attrs| maker(attrs, push_back)).takes(takes_tensor),
    host("TensorListReserve", |attrs| {
        maker(attrs, |inputs| List::new(shape_at(inputs, 0)?, inputs.int_scalar(1)?))
    })
    .takes(anything),
    host("TensorListSetItem", set_item).takes(takes_tensor),
    host("TensorListStack", stack).takes(gives_tensor),
];
