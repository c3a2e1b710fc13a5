//! The ops on tensor lists. Each gives a new list.

use std::iter::empty;

use super::*;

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

fn empty_list(inputs: Inputs) -> Result<List> {
    Ok(List { capacity: inputs.int_scalar(1)?.try_into().ok(), ..List::new(shape_at(inputs, 0)?, 0)? })
}

fn from_tensor(inputs: Inputs) -> Result<List> {
    let (x, shape) = (inputs.value(0)?, shape_at(inputs, 1)?);
    let (rows, dims) = (rows_of(x)?, x.dims());
    ensure!(shape.admits(&dims[1..]), "the rows of a tensor of shape {dims:?} do not have shape {shape}");
    List::of(shape, rows)
}

fn split(inputs: Inputs) -> Result<List> {
    List::of(shape_at(inputs, 1)?, pieces_of(inputs.tensor(0)?, &inputs.int_vector(2)?)?)
}

fn push_back(inputs: Inputs) -> Result<List> {
    let mut list = list_at(inputs)?.clone();
    list.push(inputs.value(1)?.clone()).map(|()| list)
}

fn set_item(attrs: &Attrs) -> Result<Kernel> {
    let grows: bool = attrs.get("resize_if_index_out_of_bounds")?;
    maker(attrs, move |inputs| {
        let (mut list, index) = (list_at(inputs)?.clone(), inputs.int_scalar(1)?);
        list.grow(if grows { index.saturating_add(1) } else { 0 })?;
        list.set(index, inputs.value(2)?.clone()).map(|()| list)
    })
}

/// Writes the rows of the input `first` at the indices that the next one holds.
fn scatter_into(mut list: List, inputs: Inputs, first: usize, grows: bool) -> Result<List> {
    let (rows, indices) = (rows_of(inputs.value(first)?)?, inputs.int_vector(first + 1)?);
    ensure!(rows.len() == indices.len(), "there are {} rows for {} indices", rows.len(), indices.len());
    list.grow(indices.iter().max().filter(|_| grows).map_or(0, |most| most.saturating_add(1).max(0)))?;
    indices.into_iter().zip(rows).try_for_each(|(index, row)| list.set(index, row)).map(|()| list)
}

fn scatter(inputs: Inputs) -> Result<List> {
    let length = if inputs.0.len() > 3 { inputs.int_scalar(3)? } else { -1 };
    ensure!(length >= -1, "a list cannot have {length} elements");
    scatter_into(List::new(shape_at(inputs, 2)?, length.max(0))?, inputs, 0, length == -1)
}

fn resize(inputs: Inputs) -> Result<List> {
    let (mut list, length) = (list_at(inputs)?.clone(), inputs.int_scalar(1)?);
    list.grow(length)?;
    while list.length as i64 > length {
        list.pop()?;
    }
    Ok(list)
}

fn get_item(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0).ok();
    kernel(move |inputs| {
        let list = list_at(inputs)?;
        Ok([or_zeros(list.get(inputs.int(1)?)?, dtype, || {
            let stated = shape_at(inputs, 2)?;
            (list.element_dims(stated.clone(), empty()))
                .or_else(|_| list.element_dims(stated, list.elements().flatten()))
        })?])
    })
}

fn gather(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0).ok();
    kernel(move |inputs| {
        let list = list_at(inputs)?;
        let chosen: Vec<_> = inputs.ints(1)?.into_iter().map(|index| list.get(index)).try_collect()?;
        let dims = list.element_dims(shape_at(inputs, 2)?, chosen.iter().copied().flatten())?;
        Ok([stacked(chosen.into_iter(), dtype, &dims)?])
    })
}

fn pop_back(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(1).ok();
    kernel(move |inputs| {
        let mut list = list_at(inputs)?.clone();
        let last =
            or_zeros(list.pop()?.as_ref(), dtype, || list.element_dims(shape_at(inputs, 1)?, empty()))?;
        Ok([list.into(), last])
    })
}

fn stack(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, expected) = (attrs.result_dtype(0).ok(), attrs.get::<i64>("num_elements")?);
    kernel(move |inputs| {
        let list = list_at(inputs)?;
        let length = list.length as i64;
        ensure!(expected == -1 || expected == length, "the list has {length} elements, expected {expected}");
        let dims = list.element_dims(shape_at(inputs, 1)?, list.elements().flatten())?;
        Ok([stacked(list.elements(), dtype, &dims)?])
    })
}

/// The first version has the elements' shape as an attribute, and no `leading_dims`.
fn concat(attrs: &Attrs, shape: Option<Shape>) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let (stated, given) = match &shape {
            Some(shape) => (shape.clone(), Vec::new()),
            None => (shape_at(inputs, 1)?, inputs.ints(2)?),
        };
        let list = list_at(inputs)?;
        room_for(list.length, 6 * size_of::<i64>())?;
        joined(&list.elements().collect_vec(), dtype, merge(stated, list.shape.clone())?, &given)
    })
}

fn check_first_axis(attrs: &Attrs) -> Result<()> {
    ensure!(attrs.get::<i64>("axis")? == 0, "variants are stacked only along the first axis");
    Ok(())
}

pub fn pack_variants(attrs: &Attrs) -> Result<Kernel> {
    check_first_axis(attrs)?;
    kernel(|inputs| {
        let dims = inputs.0.iter().map(Value::dims).all_equal_value();
        Ok([stacked(inputs.0.iter().map(Some), None, dims.map_err(|_| invalid!("the shapes differ"))?)?])
    })
}

pub fn unpack_variants(attrs: &Attrs) -> Result<Kernel> {
    let count = check_first_axis(attrs).map(|()| attrs.result_count() as i64)?;
    kernel(move |inputs| {
        ensure!(inputs.value(0)?.dims().first() == Some(&count), "the input does not have {count} rows");
        rows_of(inputs.value(0)?)
    })
}

/// Makes a new list of each list of input 0 and the value at its place among `others`.
fn with_each(
    inputs: Inputs,
    others: &[Value],
    change: impl Fn(&mut List, &Value) -> Result<()>,
) -> Result<[Value; 1]> {
    let lists = inputs.value(0)?;
    ensure!(variants_in(lists).len() == others.len(), "its inputs do not have the same number of rows");
    let changed = variants_in(lists).iter().zip(others).map(|(list, other)| {
        let mut list = list_at(Inputs(std::slice::from_ref(list)))?.clone();
        change(&mut list, other).map(|()| list.into())
    });
    Ok([variants(lists.dims(), changed.try_collect()?)])
}

fn push_back_batch(inputs: Inputs) -> Result<[Value; 1]> {
    ensure!(inputs.value(0)?.dims().len() == 1, "input 0 is not a vector of lists");
    with_each(inputs, &rows_of(inputs.value(1)?)?, |list, row| list.push(row.clone()))
}

fn concat_lists(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["element_dtype"]);
    kernel(|inputs| {
        ensure!(inputs.value(0)?.dims() == inputs.value(1)?.dims(), "its inputs have different shapes");
        with_each(inputs, variants_in(inputs.value(1)?), |list, other| {
            let (other, start) = (list_at(Inputs(std::slice::from_ref(other)))?, list.length as i64);
            ensure!(
                list.shape == other.shape,
                "the lists hold the shapes {} and {}",
                list.shape,
                other.shape
            );
            list.grow(start + other.length as i64)?;
            (start..)
                .zip(other.elements())
                .try_for_each(|(at, it)| list.slot(at).map(|slot| *slot = it.cloned()))
        })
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

pub const KERNELS: Kernels = &[
    on_any("EmptyTensorList", |attrs| maker(attrs, empty_list)),
    on_any("TensorListConcat", |attrs| concat(attrs, Some(attrs.get("element_shape")?))),
    on_any("TensorListConcatLists", concat_lists),
    on_any("TensorListConcatV2", |attrs| concat(attrs, None)),
    on_any("TensorListElementShape", element_shape),
    on_any("TensorListFromTensor", |attrs| maker(attrs, from_tensor)),
    on_any("TensorListGather", gather),
    on_any("TensorListGetItem", get_item),
    on_any("TensorListLength", |_| {
        kernel(|inputs| Ok([integers(DType::I32, &[], &[list_at(inputs)?.length as i64])?]))
    }),
    on_any("TensorListPopBack", pop_back),
    on_any("TensorListPushBack", |attrs| maker(attrs, push_back)),
    on_any("TensorListPushBackBatch", |_| kernel(push_back_batch)),
    on_any("TensorListReserve", |attrs| {
        maker(attrs, |inputs| List::new(shape_at(inputs, 0)?, inputs.int_scalar(1)?))
    }),
    on_any("TensorListResize", |attrs| maker(attrs, resize)),
    on_any("TensorListScatter", |attrs| maker(attrs, scatter)),
    on_any("TensorListScatterIntoExistingList", |attrs| {
        maker(attrs, |inputs| scatter_into(list_at(inputs)?.clone(), inputs, 1, true))
    }),
    on_any("TensorListScatterV2", |attrs| maker(attrs, scatter)),
    on_any("TensorListSetItem", set_item),
    on_any("TensorListSplit", |attrs| maker(attrs, split)),
    on_any("TensorListStack", stack),
];
