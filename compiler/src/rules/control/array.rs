//! TensorFlow 1's TensorArray: a list behind a handle, whose elements are written once.
//!
//! A second list marks which elements were written and read, so that the misuses which TensorFlow
//! rejects are errors here too. Flow values only order ops, which the block's order does already.

use tf2hlo_tensor::Shape;

use super::list::{concatenated, pieces};
use crate::legalize::{Array, ElementShape, List};
use crate::rules::prelude::*;

const WRITTEN: i32 = 1;
const READ: i32 = 2;

fn open<'c>(op: &Op<'c>) -> Result<Array<'c>> {
    let slot = op.slot(0)?;
    match op
        .load(&slot)?
        .ok_or_else(|| invalid!("the TensorArray is closed, or was made in a region that has ended"))?
    {
        Item::Array(array) => Ok(*array),
        other => Err(other.mismatch("a TensorArray")),
    }
}

fn flow<'c>(op: &Op<'c>) -> Item<'c> {
    op.b.scalar(DType::F32, 0).into()
}

fn create(op: &Op) -> Lowered {
    op.ignore(&["identical_element_shapes", "tensor_array_name"]);
    let (size, slot) = (op.size(0)?, op.fresh_slot());
    let array = Array {
        elements: List::new(
            op.b,
            Some(op.attr("dtype")?),
            Some(op.attr::<Shape>("element_shape")?.into()),
            size,
        )?,
        marks: List::new(op.b, Some(DType::I32), Some(ElementShape::new([])), size)?,
        grows: op.attr("dynamic_size")?,
        clears: op.attr("clear_after_read")?,
        accumulates: false,
    };
    op.store(slot.clone(), array);
    op.results([Item::Handle(slot), flow(op)])
}

/// Each `source` has its own array of gradients, which starts as zeros.
fn gradient(op: &Op) -> Lowered {
    open(op)?;
    op.results([Item::Handle(Array::gradient_slot(&op.slot(0)?, &op.attr::<String>("source")?)), flow(op)])
}

fn write<'c>(op: &Op<'c>, indices: Value<'c>, values: Value<'c>) -> Lowered {
    let mut array = open(op)?;
    if array.grows && !indices.is_empty() {
        let needed = indices.reduce_max(&(0..indices.rank()).collect_vec())? + 1;
        array.elements.extend_to(op, needed, None)?;
        array.marks.extend_to(op, needed, None)?;
    }
    array.elements.check_indices(op, indices)?;
    let marks = array.marks.get(indices, &ElementShape::UNKNOWN)?;
    let forbidden = if array.accumulates { READ } else { READ | WRITTEN };
    op.check((marks & forbidden).eq(0), "an element is written after it was read or written")?;
    array.marks.set(indices, marks | WRITTEN)?;
    if array.accumulates {
        array.elements.add(indices, values)
    } else {
        array.elements.set(indices, values)
    }?;
    op.store(op.slot(0)?, array);
    op.result(flow(op))
}

fn read<'c>(op: &Op<'c>, indices: Value<'c>, expected: &ElementShape<'c>) -> Result<Value<'c>> {
    let mut array = open(op)?;
    array.elements.check_indices(op, indices)?;
    let marks = array.marks.get(indices, &ElementShape::UNKNOWN)?;
    if array.clears {
        op.check((marks & READ).eq(0), "an element is read twice, and was cleared after the first read")?;
    }
    array.marks.set(indices, marks | READ)?;
    let values = array.elements.get(indices, expected)?;
    op.store(op.slot(0)?, array);
    Ok(values)
}

fn concat(op: &Op) -> Lowered {
    let (count, rest) = (open(op)?.elements.fixed_length()?, op.attr::<Shape>("element_shape_except0")?);
    let indices = op.b.iota(DType::I32, &[count], 0)?;
    let elements = match rest.dims() {
        Some(rest) if count == 0 => op.b.full(op.result_dtype(0)?, &[&[0, 0], rest].concat(), 0)?,
        Some(rest) => read(op, indices, &ElementShape::new([&[Shape::DYNAMIC], rest].concat()))?,
        None => read(op, indices, &ElementShape::UNKNOWN)?,
    };
    op.results(concatenated(elements)?)
}

fn split(op: &Op) -> Lowered {
    let (array, elements) = (open(op)?, pieces(op.input(1)?, &op.sizes(2)?)?);
    let count = elements.size(0)?;
    let fits = if array.grows { array.elements.length.le(count) } else { array.elements.length.eq(count) };
    op.check(fits, format!("the TensorArray does not have {count} elements"))?;
    write(op, op.b.iota(DType::I32, &[count], 0)?, elements)
}

pub const RULES: Rules = &[
    rule("TensorArrayCloseV3", |op| open(op).map(drop)),
    rule("TensorArrayConcatV3", concat),
    rule("TensorArrayGatherV3", |op| {
        op.result(read(op, op.input(1)?, &op.attr::<Shape>("element_shape")?.into())?)
    }),
    rule("TensorArrayGradV3", gradient),
    rule("TensorArrayReadV3", |op| op.result(read(op, op.input(1)?, &ElementShape::UNKNOWN)?)).only_reads(),
    rule("TensorArrayScatterV3", |op| write(op, op.input(1)?, op.input(2)?))
        .domains(&[("indices", Domain::Index)]),
    rule("TensorArraySizeV3", |op| op.result(open(op)?.elements.length)).only_reads(),
    rule("TensorArraySplitV3", split),
    rule("TensorArrayV3", create),
    rule("TensorArrayWriteV3", |op| write(op, op.input(1)?, op.input(2)?)),
];
