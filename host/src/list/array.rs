//! TensorFlow 1's TensorArrays and stacks: lists behind a handle, which ops change in place.
//!
//! Flow values only order ops, which the order of a plan does already.

use std::collections::{HashMap, HashSet};
use std::iter::empty;
use std::sync::{Mutex, MutexGuard};

use super::gradient::add;
use super::*;

pub struct Array(Mutex<Contents>);

struct Contents {
    elements: List,
    /// The elements that have been read.
    read: HashSet<i64>,
    /// A write past the end lengthens it.
    grows: bool,
    /// An element can be read only once.
    clears: bool,
    /// The first write gives all elements their shape.
    has_one_shape: bool,
    /// For an array of gradients, the elements that they belong to. Writes to such an array add up.
    forward: Option<List>,
    /// The arrays of its gradients, by their source.
    gradients: HashMap<Vec<u8>, Arc<Array>>,
}

impl Contents {
    fn new(elements: List) -> Self {
        let (read, gradients) = Default::default();
        Self { elements, read, grows: false, clears: true, has_one_shape: false, forward: None, gradients }
    }

    fn handle(self) -> Arc<Array> {
        Arc::new(Array(self.into()))
    }

    fn write(&mut self, index: i64, value: Value) -> Result<()> {
        self.elements.grow(if self.grows { index.saturating_add(1).max(0) } else { 0 })?;
        let old = self.elements.get(index)?;
        ensure!(!self.read.contains(&index), "element {index} is written after it was read");
        ensure!(old.is_none() || self.forward.is_some(), "element {index} is written twice");
        let (value, shape) = (add(old.unwrap_or(&Value::Nothing), &value)?, Shape::new(value.dims()));
        self.elements.set(index, value)?;
        if self.has_one_shape {
            self.elements.shape = shape;
        }
        Ok(())
    }

    /// An element that was never written is zeros, if its shape is known.
    fn read(&mut self, index: i64, dtype: Option<DType>) -> Result<Value> {
        let element = self.elements.get(index)?;
        let is_first = self.read.insert(index);
        ensure!(is_first || !self.clears, "element {index} is read twice, and was cleared after the first");
        let forward = self.forward.as_ref().and_then(|list| list.get(index).ok()?);
        or_zeros(element, dtype, || self.elements.element_dims(Shape::UNKNOWN, forward.into_iter()))
    }
}

fn open(inputs: Inputs<'_>) -> Result<MutexGuard<'_, Contents>> {
    match inputs.value(0)? {
        Value::Array(array) => array.0.lock().map_err(|error| invalid!("{error}")),
        _ => Err(invalid!("input 0 is not a TensorArray or a stack")),
    }
}

fn flow() -> Result<Value> {
    Ok(zeros(DType::F32, &[])?.into())
}

fn create(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["dtype", "tensor_array_name"]);
    let (shape, has_one_shape): (Shape, _) =
        (attrs.get("element_shape")?, attrs.get("identical_element_shapes")?);
    let (grows, clears) = (attrs.get("dynamic_size")?, attrs.get("clear_after_read")?);
    kernel(move |inputs| {
        let elements = List::new(shape.clone(), inputs.int_scalar(0)?)?;
        Ok([
            Value::Array(Contents { grows, clears, has_one_shape, ..Contents::new(elements) }.handle()),
            flow()?,
        ])
    })
}

fn gradient(attrs: &Attrs) -> Result<Kernel> {
    let source: Vec<u8> = attrs.get("source")?;
    kernel(move |inputs| {
        let mut array = open(inputs)?;
        let forward = array.elements.clone();
        let elements = List::new(forward.shape.clone(), forward.length as i64)?;
        array.grows = false;
        let new = || Contents { forward: Some(forward), ..Contents::new(elements) }.handle();
        Ok([Value::Array(array.gradients.entry(source.clone()).or_insert_with(new).clone()), flow()?])
    })
}

fn write_all(inputs: Inputs, indices: Vec<i64>, values: Vec<Value>) -> Result<[Value; 1]> {
    ensure!(indices.len() == values.len(), "there are {} rows for {} indices", values.len(), indices.len());
    let mut array = open(inputs)?;
    indices.into_iter().zip(values).try_for_each(|(index, value)| array.write(index, value))?;
    Ok([flow()?])
}

fn split(inputs: Inputs) -> Result<[Value; 1]> {
    let pieces = pieces_of(inputs.tensor(1)?, &inputs.int_vector(2)?)?;
    let (count, array) = (pieces.len(), open(inputs)?);
    let fits = array.elements.length == count || array.grows && array.elements.length < count;
    ensure!(fits, "the TensorArray does not have {count} elements");
    drop(array);
    write_all(inputs, (0..count as i64).collect(), pieces)
}

fn gather(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, shape): (_, Shape) = (attrs.result_dtype(0).ok(), attrs.get("element_shape")?);
    kernel(move |inputs| {
        let (mut array, indices) = (open(inputs)?, inputs.int_vector(1)?);
        array.elements.shape = merge(array.elements.shape.clone(), shape.clone())?;
        let chosen: Vec<_> = indices.into_iter().map(|index| array.read(index, dtype)).try_collect()?;
        let dims = array.elements.element_dims(Shape::UNKNOWN, chosen.iter())?;
        Ok([stacked(chosen.iter().map(Some), dtype, &dims)?])
    })
}

fn concat(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, rest): (_, Shape) = (attrs.result_dtype(0)?, attrs.get("element_shape_except0")?);
    let shape = rest.dims().map_or(Shape::UNKNOWN, |rest| Shape::new(&[&[Shape::DYNAMIC], rest].concat()));
    kernel(move |inputs| {
        let mut array = open(inputs)?;
        let indices = 0..array.elements.length as i64;
        let all: Vec<_> = indices.map(|index| array.read(index, Some(dtype))).try_collect()?;
        joined(&all.iter().map(Some).collect_vec(), dtype, shape.clone(), &[])
    })
}

fn create_stack(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["elem_type", "stack_name"]);
    kernel(|inputs| {
        let elements = List { capacity: inputs.int(0)?.try_into().ok(), ..List::new(Shape::UNKNOWN, 0)? };
        Ok([Value::Array(Contents::new(elements).handle())])
    })
}

fn push(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["swap_memory"]);
    kernel(|inputs| {
        let value = inputs.value(1)?;
        open(inputs)?.elements.push(value.clone()).map(|()| [value.clone()])
    })
}

fn close(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| open(inputs).map(|_| empty::<Value>()))
}

pub const KERNELS: Kernels = &[
    on_any("StackCloseV2", close),
    on_any("StackPopV2", |_| kernel(|inputs| open(inputs)?.elements.pop())),
    on_any("StackPushV2", push),
    on_any("StackV2", create_stack),
    on_any("TensorArrayCloseV3", close),
    on_any("TensorArrayConcatV3", concat),
    on_any("TensorArrayGatherV3", gather),
    on_any("TensorArrayGradV3", gradient),
    on_any("TensorArrayReadV3", |attrs| {
        let dtype = attrs.result_dtype(0).ok();
        kernel(move |inputs| Ok([open(inputs)?.read(inputs.int_scalar(1)?, dtype)?]))
    }),
    on_any("TensorArrayScatterV3", |_| {
        kernel(|inputs| write_all(inputs, inputs.int_vector(1)?, rows_of(inputs.value(2)?)?))
    }),
    on_any("TensorArraySizeV3", |_| {
        kernel(|inputs| Ok([integers(DType::I32, &[], &[open(inputs)?.elements.length as i64])?]))
    }),
    on_any("TensorArraySplitV3", |_| kernel(split)),
    on_any("TensorArrayV3", create),
    on_any("TensorArrayWriteV3", |_| {
        kernel(|inputs| write_all(inputs, vec![inputs.int_scalar(1)?], vec![inputs.value(2)?.clone()]))
    }),
];
