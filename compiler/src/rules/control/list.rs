//! Tensor lists. Each op gives a new list, and XLA updates the buffer in place.

use tf2hlo_tensor::Shape;

use crate::ir::{Attr, WHOLE_BUFFER};
use crate::legalize::{ElementShape, List, Pushed};
use crate::rules::prelude::*;

fn list<'c>(op: &Op<'c>, index: usize) -> Result<List<'c>> {
    op.item(index)?.list()
}

/// An element shape: -1 for an unknown rank, or sizes of which some may be -1.
fn required_shape<'c>(op: &Op<'c>, index: usize) -> Result<ElementShape<'c>> {
    Ok(ElementShape((op.input(index)?.rank() > 0).then(|| op.sizes(index)).transpose()?))
}

/// An element shape that only declares what the elements show, and is not worth specializing on.
fn element_shape<'c>(op: &Op<'c>, index: usize) -> Result<Option<ElementShape<'c>>> {
    op.input(index)?.known_sizes().map(|_| required_shape(op, index)).transpose()
}

/// The shape that a read expects, which it needs if nothing has been written.
fn expected_shape<'c>(op: &Op<'c>, list: &List, index: usize) -> Result<ElementShape<'c>> {
    let is_known =
        list.buffer.is_some() || list.declared.as_ref().is_some_and(|shape| shape.complete().is_some());
    if is_known { Ok(element_shape(op, index)?.unwrap_or_default()) } else { required_shape(op, index) }
}

fn element_dtype(op: &Op) -> Result<Option<DType>> {
    op.optional_attr("element_dtype")
        .map_err(|_| unsupported!("a list of lists or of resources is not supported"))
}

/// The first input, for an op whose result `index` holds its elements.
fn source<'c>(op: &Op<'c>, index: usize) -> Result<List<'c>> {
    let mut list = list(op, 0)?;
    list.expect_dtype(op.result_dtype(index)?)?;
    Ok(list)
}

fn empty(op: &Op) -> Lowered {
    let limit = Some(op.size(1)?).filter(|&limit| limit >= 0);
    op.result(List { limit, ..List::new(op.b, element_dtype(op)?, required_shape(op, 0).ok(), 0.into())? })
}

fn reserve(op: &Op) -> Lowered {
    op.result(List::new(op.b, element_dtype(op)?, required_shape(op, 0).ok(), op.size(1)?)?)
}

fn from_tensor(op: &Op) -> Lowered {
    op.result(List::of_rows(op.input(0)?, element_shape(op, 1)?)?)
}

/// One element, or with a vector of indices, several.
fn get(op: &Op) -> Lowered {
    let (list, index) = (source(op, 0)?, op.input(1)?);
    list.check_indices(op, index)?;
    op.result(list.get(index, &expected_shape(op, &list, 2)?)?)
}

fn set_item(op: &Op) -> Lowered {
    let (mut list, index) = (list(op, 0)?, op.input(1)?);
    index.shape::<0>()?;
    if op.attr("resize_if_index_out_of_bounds")? {
        list.extend_to(op, index + 1, None)?;
    }
    list.check_indices(op, index)?;
    list.set(index, op.input(2)?)?;
    op.result(list)
}

/// Writes rows, lengthening the list to reach the greatest index.
fn scatter_into<'c>(
    op: &Op<'c>,
    mut list: List<'c>,
    rows: Value<'c>,
    indices: Value<'c>,
    grow: bool,
) -> Lowered {
    indices.size_array::<1>()?;
    if grow && !indices.is_empty() {
        list.extend_to(op, indices.reduce_max(&[0])? + 1, None)?;
    }
    list.check_indices(op, indices)?;
    list.set(indices, rows)?;
    op.result(list)
}

fn scatter(op: &Op) -> Lowered {
    let ([rows, indices], length) =
        (op.inputs()?, if op.input_count() > 3 { op.size(3)? } else { (-1).into() });
    ensure!(length >= -1, "a list cannot have {length} elements");
    scatter_into(
        op,
        List::new(op.b, Some(rows.dtype()), element_shape(op, 2)?, length.max(0))?,
        rows,
        indices,
        length == -1,
    )
}

fn push(op: &Op) -> Lowered {
    let mut list = list(op, 0)?;
    list.push(op, op.input(1)?)?;
    op.result(list)
}

fn pop(op: &Op) -> Lowered {
    let mut list = source(op, 1)?;
    let last = list.pop(op, &expected_shape(op, &list, 1)?)?;
    op.results([Item::from(list), last.into()])
}

fn stack(op: &Op) -> Lowered {
    let (mut list, count) = (source(op, 0)?, op.attr::<i64>("num_elements")?);
    if count >= 0 {
        op.check(
            list.length.eq(count),
            format!("the list does not have the {count} elements that were expected"),
        )?;
        list.grow_to(count.into())?;
        list.length = list.length.scalar_like(count);
    }
    let shape = expected_shape(op, &list, 1)?;
    op.result(if op.optional_attr::<Attr>(WHOLE_BUFFER)?.is_some() {
        list.storage(&shape)
    } else {
        list.stack(&shape)
    }?)
}

/// The elements joined along their first axis, and each one's size on it.
pub fn concatenated(elements: Value) -> Result<[Value; 2]> {
    let [count, rows, ref rest @ ..] = elements.sizes()[..] else {
        return Err(invalid!("scalars cannot be concatenated"));
    };
    let b = elements.builder();
    Ok([
        elements.reshape(&[&[count * rows], rest].concat())?,
        match rows.constant() {
            Some(rows) => b.full(DType::I64, [count], rows)?,
            None => b.size_scalar(DType::I64, rows).broadcast_to([count])?,
        },
    ])
}

fn concat(op: &Op) -> Lowered {
    let list = source(op, 0)?;
    let (mut shape, leading) = match op.optional_attr::<Shape>("element_shape")? {
        Some(shape) => (shape.into(), Vec::new()),
        None => (expected_shape(op, &list, 1)?, op.sizes(2)?),
    };
    // `leading_dims` gives the first size of the elements that were never written.
    let rows = if list.fixed_length()? == 0 { Some(0.into()) } else { leading.first().copied() };
    if let (None, Some(rows), Some([first, ..])) = (list.buffer, rows, shape.0.as_deref_mut())
        && *first < 0
    {
        *first = rows;
    }
    let elements = list.stack(&shape)?;
    if leading.iter().any(|size| elements.sizes().get(1) != Some(size)) {
        return Err(unsupported!("elements of different shapes are not supported"));
    }
    op.results(concatenated(elements)?)
}

/// The pieces of a tensor with these sizes on its first axis, which must all be alike.
pub fn pieces<'c>(x: Value<'c>, lengths: &[Size<'c>]) -> Result<Value<'c>> {
    let total: Size = lengths.iter().copied().sum();
    ensure!(
        lengths.iter().all(|&length| length >= 0) && total == x.size(0)?,
        "lengths {lengths:?} do not add up to the first size of {x}"
    );
    if !lengths.iter().all_equal() {
        return Err(unsupported!("elements of different shapes are not supported"));
    }
    x.reshape(
        &[&[(lengths.len() as i64).into(), lengths.first().copied().unwrap_or(0.into())], &x.sizes()[1..]]
            .concat(),
    )
}

fn split(op: &Op) -> Lowered {
    op.result(List::of_rows(pieces(op.input(0)?, &op.sizes(2)?)?, element_shape(op, 1)?)?)
}

fn resize(op: &Op) -> Lowered {
    let (mut list, length) = (list(op, 0)?, op.input(1)?.reshape(&[])?);
    op.check(length.ge(0), "the size is negative")?;
    list.extend_to(op, length, None)?;
    if let Some(buffer) = &mut list.buffer {
        *buffer = op.b.iota(DType::I32, buffer.sizes(), 0)?.lt(length).select(*buffer, 0);
    }
    op.result(List { length, ..list })
}

fn declared(op: &Op) -> Lowered {
    let shape = list(op, 0)?
        .declared
        .ok_or_else(|| unsupported!("the list's declared shape is not known until run time"))?;
    let dtype = op.result_dtype(0)?;
    op.result(shape.0.map_or(Ok(op.b.scalar(dtype, -1)), |sizes| {
        op.b.sizes_tensor(dtype, &[sizes.len() as i64], &sizes)
    })?)
}

/// Gradients of lists are summed element by element.
pub fn add_lists(op: &Op) -> Lowered {
    let mut sum = list(op, 0)?;
    for index in 1..op.input_count() {
        let mut term = list(op, index)?;
        op.check(sum.length.eq(term.length), "the lists differ in length")?;
        term.grow_to(sum.capacity)?;
        sum.grow_to(term.capacity)?;
        if let Some(buffer) = term.buffer {
            sum.buffer = Some(sum.storage_for(buffer.dtype(), &buffer.sizes()[1..])? + buffer);
        }
    }
    op.result(List { pushed: Pushed::Anything, ..sum })
}

pub fn zeros_like_list(op: &Op) -> Lowered {
    op.result(list(op, 0)?.zeros_like())
}

pub const RULES: Rules = &[
    rule("EmptyTensorList", empty).makes_list(),
    rule("TensorListConcat", concat),
    rule("TensorListConcatV2", concat),
    rule("TensorListElementShape", declared),
    rule("TensorListFromTensor", from_tensor).keeps_values("tensor"),
    rule("TensorListGather", get),
    rule("TensorListGetItem", get).keeps_values("input_handle").domains(&[("index", Domain::Index)]),
    rule("TensorListLength", |op| op.result(list(op, 0)?.length)),
    rule("TensorListPopBack", pop),
    rule("TensorListPushBack", push),
    rule("TensorListReserve", reserve).makes_list(),
    rule("TensorListResize", resize),
    rule("TensorListScatter", scatter).domains(&[("indices", Domain::IndexInto(0))]),
    rule("TensorListScatterIntoExistingList", |op| {
        scatter_into(op, list(op, 0)?, op.input(1)?, op.input(2)?, true)
    })
    .domains(&[("indices", Domain::Index)]),
    rule("TensorListScatterV2", scatter).domains(&[("indices", Domain::IndexInto(0))]),
    rule("TensorListSetItem", set_item).domains(&[("index", Domain::Index)]),
    rule("TensorListSplit", split),
    rule("TensorListStack", stack),
];
