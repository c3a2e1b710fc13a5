//! Maps from tensors to tensors. Each op gives a new map, which is a tuple of its keys and values in turn.

use super::*;

/// The entries of the map in input 0, and the position of the one whose key is input 1.
fn find(inputs: Inputs<'_>) -> Result<(&[[Value; 2]], Option<usize>)> {
    let Value::Tuple(map) = inputs.value(0)? else { return Err(invalid!("input 0 is not a map")) };
    let (entries, key) = (map.as_chunks().0, inputs.tensor(1).ok());
    Ok((entries, entries.iter().position(|[own, _]| own.tensor().ok() == key)))
}

fn existing(inputs: Inputs<'_>) -> Result<(&[[Value; 2]], usize)> {
    let ((entries, position), key) = (find(inputs)?, inputs.tensor(1)?);
    Ok((entries, position.ok_or_else(|| invalid!("the map has no key {key}"))?))
}

fn insert(inputs: Inputs) -> Result<[Value; 1]> {
    let ((entries, position), entry) =
        (find(inputs)?, [inputs.tensor(1)?.clone().into(), inputs.value(2)?.clone()]);
    let mut entries = entries.to_vec();
    match position {
        Some(position) => entries[position] = entry,
        None => entries.push(entry),
    }
    Ok([Value::Tuple(entries.concat().into())])
}

fn erase(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["value_dtype"]);
    kernel(|inputs| {
        let (entries, position) = existing(inputs)?;
        Ok([Value::Tuple([&entries[..position], &entries[position + 1..]].concat().concat().into())])
    })
}

fn lookup(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0).ok();
    kernel(move |inputs| {
        let (entries, position) = existing(inputs)?;
        Ok([or_zeros(Some(&entries[position][1]), dtype, || Ok(Vec::new()))?])
    })
}

/// They come in the order of their insertion.
fn stack_keys(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let keys = find(inputs)?.0.iter().map(|[key, _]| key);
        let types: Vec<_> = keys.clone().map(|key| key.tensor().map(Tensor::ty)).try_collect()?;
        let ty = types.into_iter().all_equal_value().ok().filter(|ty| ty.dtype == dtype);
        let ty =
            ty.ok_or_else(|| invalid!("the map is empty, or its keys are not all {dtype} of one shape"))?;
        Ok([stacked(keys.map(Some), Some(dtype), &ty.dims)?])
    })
}

pub const KERNELS: Kernels = &[
    on_any("EmptyTensorMap", |_| kernel(|_| Ok([Value::Tuple([].into())]))),
    on_any("TensorMapErase", erase),
    on_any("TensorMapHasKey", |_| kernel(|inputs| Ok([booleans(&[], [find(inputs)?.1.is_some()])?]))),
    on_any("TensorMapInsert", |_| kernel(insert)),
    on_any("TensorMapLookup", lookup),
    on_any("TensorMapSize", |_| {
        kernel(|inputs| Ok([integers(DType::I32, &[], &[find(inputs)?.0.len() as i64])?]))
    }),
    on_any("TensorMapStackKeys", stack_keys),
];
