//! Reading and making the small integer tensors that kernels steer by.

use super::prelude::*;

/// Indices that must all be from 0 to under `size`.
pub fn positions(indices: &[i64], size: i64, name: &str) -> Result<Vec<usize>> {
    if let Some((at, index)) = indices.iter().find_position(|index| !(0..size).contains(index)) {
        return Err(invalid!("{name}[{at}] = {index} is not in [0, {size})"));
    }
    room_for(indices.len(), 2 * size_of::<usize>())?;
    Ok(indices.iter().map(|&index| index as usize).collect())
}

/// The size of the first axis.
pub fn row_count(x: &Tensor) -> Result<i64> {
    x.dims().first().copied().ok_or_else(|| invalid!("an input is {}, expected at least one axis", x.ty()))
}

/// Sizes or indices as a tensor of `dtype`, which must hold them.
pub fn integers(dtype: DType, dims: &[i64], values: &[i64]) -> Result<Tensor> {
    if dtype != DType::I32 {
        return Ok(Tensor::new(dims, values)?.convert(dtype)?);
    }
    if let Some(value) = values.iter().find(|&&value| i32::try_from(value).is_err()) {
        return Err(invalid!("{value} does not fit in i32"));
    }
    Ok(Tensor::from_values(dims, values.iter().map(|&value| value as i32))?)
}

pub fn vector(dtype: DType, values: &[i64]) -> Result<Tensor> {
    integers(dtype, &[values.len() as i64], values)
}

pub fn booleans(dims: &[i64], values: impl IntoIterator<Item = bool>) -> Result<Tensor> {
    Tensor::build(TensorType::new(DType::Bool, dims), |bytes| {
        bytes.iter_mut().zip(values).for_each(|(byte, value)| *byte = value.into());
        Ok(())
    })
}

/// The elements as TensorFlow's kernels compare them: the processor is set to take subnormal numbers
/// for zero. Half floats are widened first, and so have none.
pub fn flushed(x: &Tensor) -> impl Iterator<Item = Scalar> + Clone + '_ {
    let least = if x.dtype().real() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    x.scalars().map(move |scalar| match scalar {
        Scalar::Float(x) if x.abs() < least => Scalar::Float(0.0),
        other => other,
    })
}

/// Each element cast to `dtype`.
pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    ensure!(
        x.dtype() == dtype || ![x.dtype(), dtype].contains(&DType::String),
        "cannot cast {} to {dtype}",
        x.ty()
    );
    Ok(match dtype {
        _ if x.dtype() == dtype => x.clone(),
        DType::Bool => booleans(x.dims(), flushed(x).map(|x| x.to_f64() != 0.0))?,
        _ => x.cast(dtype)?,
    })
}

/// The elements of a tensor of integers or booleans.
pub fn whole_numbers(x: &Tensor) -> Result<impl Iterator<Item = i128> + Clone + '_> {
    ensure!(is_whole(x.dtype()), "an input is {}, expected integers or booleans", x.ty());
    Ok(x.scalars().map(Scalar::to_i128))
}

pub fn is_whole(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

pub fn only_integers(types: Types) -> bool {
    types.all(DType::is_integer)
}

pub fn integers_or_strings(types: Types) -> bool {
    types.all(|dtype| dtype.is_integer() || dtype == DType::String)
}

pub fn gives_strings(types: Types) -> bool {
    types.results == [Some(DType::String)]
}

pub fn integers_or_booleans(types: Types) -> bool {
    types.all(is_whole)
}

pub fn real_numbers(types: Types) -> bool {
    types.all(|dtype| dtype.is_integer() || dtype.is_float())
}

pub fn no_strings(types: Types) -> bool {
    types.all(|dtype| dtype != DType::String)
}
