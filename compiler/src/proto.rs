//! The types of TensorFlow's protocol buffers, and the element types that their numbers stand for.

use tf2hlo_tensor::DType;

use crate::ir::Element;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub use generated::*;

/// A reference type's number is this much above that of the type it holds.
const REF_OFFSET: i32 = 100;

/// The element type with this `DataType` number.
pub fn element(number: i32) -> Element {
    use DataType::*;
    let known = DataType::try_from(number).unwrap_or(DtInvalid);
    Element::Data(match known {
        DtBool => DType::Bool,
        DtInt8 => DType::I8,
        DtInt16 => DType::I16,
        DtInt32 => DType::I32,
        DtInt64 => DType::I64,
        DtUint8 => DType::U8,
        DtUint16 => DType::U16,
        DtUint32 => DType::U32,
        DtUint64 => DType::U64,
        DtHalf => DType::F16,
        DtBfloat16 => DType::BF16,
        DtFloat => DType::F32,
        DtDouble => DType::F64,
        DtComplex64 => DType::C64,
        DtComplex128 => DType::C128,
        DtString => DType::String,
        DtQint8 => return Element::Quantized(DType::I8),
        DtQint16 => return Element::Quantized(DType::I16),
        DtQint32 => return Element::Quantized(DType::I32),
        DtQuint8 => return Element::Quantized(DType::U8),
        DtQuint16 => return Element::Quantized(DType::U16),
        DtResource => return Element::Resource,
        DtVariant => return Element::Variant,
        _ if known as i32 > REF_OFFSET => return reference(element(number - REF_OFFSET)),
        _ => return Element::Other(format!("!tf_type.{}", known.as_str_name()[3..].to_lowercase())),
    })
}

pub fn reference(element: Element) -> Element {
    element.dtype().map_or(element, Element::Ref)
}
