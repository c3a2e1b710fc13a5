//! Types, shapes, tensors and attributes, from their protocol buffers.

use half::{bf16, f16};
use itertools::Itertools;
use num_complex::Complex64;
use tf2hlo_tensor::proto::unpack_strings;
use tf2hlo_tensor::{DType, Scalar, Shape, Tensor, TensorType};

use super::allowance::Allowance;
use super::proto::{self, attr_value::Value};
use crate::error::{Result, invalid, unsupported};
use crate::ir::Attr;
pub use crate::proto::{element, reference};

pub fn dtype(number: i32) -> Result<DType> {
    let element = element(number);
    element.dtype().ok_or_else(|| unsupported!("tensors of {element} are not supported here"))
}

pub fn shape(shape: &proto::Shape) -> Shape {
    if shape.unknown_rank {
        Shape::UNKNOWN
    } else {
        Shape::new(&shape.dim.iter().map(|dim| dim.size).collect_vec())
    }
}

pub fn tensor_type(number: i32, shape: Option<&proto::Shape>) -> Result<TensorType> {
    let dims = shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size).collect_vec();
    let ty = TensorType::new(dtype(number)?, dims);
    ty.count()?;
    Ok(ty)
}

/// A tensor lists its elements up to the last one that differs, and that one repeats.
pub fn tensor(tensor: &proto::Tensor, allowance: &mut Allowance) -> Result<Attr> {
    let ty = tensor_type(tensor.dtype, tensor.tensor_shape.as_ref())?;
    if !tensor.tensor_content.is_empty() {
        let content = tensor.tensor_content.clone();
        return Ok(Attr::Dense(match ty.dtype {
            DType::String => unpack_strings(&content, &ty).ok_or_else(|| {
                invalid!("the {} bytes of `tensor_content` do not make a {ty}", content.len())
            })?,
            _ => Tensor::from_bytes(ty, content)?,
        }));
    }
    let listed = if ty.dtype == DType::String {
        let strings = tensor.string_val.iter().map(|string| string.to_vec()).pad_using(1, |_| Vec::new());
        Tensor::from_strings(&[strings.len() as i64], strings.collect())?
    } else {
        let scalars = scalars(tensor, ty.dtype).into_iter().pad_using(1, |_| 0.into());
        Tensor::from_scalars(TensorType::new(ty.dtype, [scalars.len() as i64]), scalars)?
    };
    Ok(match (listed.count(), ty.count()?) {
        (given, count) if given == count => Attr::Dense(listed.reshape(&ty.dims)?),
        (1, 0) => Attr::Dense(empty(ty)?),
        (1, _) => {
            allowance.splat(&listed, &ty.dims)?;
            Attr::Splat(listed.reshape(&[])?, ty.dims)
        }
        (given, count) if given < count => Attr::Dense(allowance.repeat_last(&listed, ty)?),
        (given, _) => return Err(invalid!("a {ty} lists {given} elements")),
    })
}

fn empty(ty: TensorType) -> Result<Tensor> {
    Ok(match ty.dtype {
        DType::String => Tensor::from_strings(&ty.dims, Vec::new())?,
        _ => Tensor::from_bytes(ty, Default::default())?,
    })
}

fn scalars(tensor: &proto::Tensor, dtype: DType) -> Vec<Scalar> {
    fn all<T: Copy + Into<Scalar>>(values: &[T]) -> Vec<Scalar> {
        values.iter().map(|&value| value.into()).collect()
    }
    fn pairs<T: Copy + Into<f64>>(parts: &[T]) -> Vec<Scalar> {
        parts.as_chunks().0.iter().map(|&[re, im]| Complex64::new(re.into(), im.into()).into()).collect()
    }
    let halves =
        |decode: fn(u16) -> f32| tensor.half_val.iter().map(|&bits| decode(bits as u16).into()).collect();
    match dtype {
        DType::Bool => all(&tensor.bool_val),
        DType::I64 => all(&tensor.int64_val),
        DType::U32 => all(&tensor.uint32_val),
        DType::U64 => all(&tensor.uint64_val),
        DType::F16 => halves(|bits| f16::from_bits(bits).into()),
        DType::BF16 => halves(|bits| bf16::from_bits(bits).into()),
        DType::F32 => all(&tensor.float_val),
        DType::F64 => all(&tensor.double_val),
        DType::C64 => pairs(&tensor.scomplex_val),
        DType::C128 => pairs(&tensor.dcomplex_val),
        _ => all(&tensor.int_val),
    }
}

/// Converts an attribute. `symbol` gives the name in the module of a function of the library.
pub fn attribute(
    value: &proto::AttrValue,
    allowance: &mut Allowance,
    symbol: &mut dyn FnMut(&str) -> String,
) -> Result<Attr> {
    // A tensor of a type that we lack is left for the op's rule to refuse, if the op is needed.
    let mut dense = |proto: &proto::Tensor| match element(proto.dtype) {
        known if known.dtype().is_some() => tensor(proto, allowance),
        other => Ok(Attr::Type(other)),
    };
    Ok(match value.value.as_ref() {
        None => Attr::List(Vec::new()),
        Some(Value::S(bytes)) => Attr::Str(bytes.to_vec()),
        Some(Value::I(value)) => Attr::Int(*value),
        Some(Value::F(value)) => Attr::Float((*value).into()),
        Some(Value::B(value)) => Attr::Bool(*value),
        Some(Value::Type(number)) => Attr::Type(element(*number)),
        Some(Value::Shape(proto)) => Attr::Shape(shape(proto)),
        Some(Value::Tensor(proto)) => dense(proto)?,
        Some(Value::Func(function)) => Attr::Symbol(symbol(&function.name)),
        Some(Value::Placeholder(name)) => {
            return Err(invalid!("it is `${name}`, and generic functions are not supported"));
        }
        Some(Value::List(list)) => {
            let mut items: Vec<_> = list.tensor.iter().map(dense).try_collect()?;
            items.extend(list.s.iter().map(|bytes| Attr::Str(bytes.to_vec())));
            items.extend(list.i.iter().map(|&value| Attr::Int(value)));
            items.extend(list.f.iter().map(|&value| Attr::Float(value.into())));
            items.extend(list.b.iter().map(|&value| Attr::Bool(value)));
            items.extend(list.r#type.iter().map(|&number| Attr::Type(element(number))));
            items.extend(list.shape.iter().map(|proto| Attr::Shape(shape(proto))));
            items.extend(list.func.iter().map(|function| Attr::Symbol(symbol(&function.name))));
            Attr::List(items)
        }
    })
}
