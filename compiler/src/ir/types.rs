//! MLIR types as plain Rust values.

use std::cell::RefCell;
use std::fmt;

use melior::ir::TypeLike;
use mlir_sys::*;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{DType, Shape, TensorType};

use super::{Context, string_ref};

/// The element type of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Data(DType),
    /// A TensorFlow 1 variable that holds this type.
    Ref(DType),
    /// `qint8` and the like, with the integer type that stores it.
    Quantized(DType),
    Resource,
    /// A tensor list, among other things.
    Variant,
    /// Any other type, in MLIR's spelling.
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Tensor(Element, Shape),
    /// Not a tensor, as `!tf_executor.control`, in MLIR's spelling.
    Other(String),
}

/// Each data type's spelling, and its spelling inside `!tf_type.<name>ref`.
const NAMES: [(DType, &str, &str); 16] = [
    (DType::Bool, "i1", "bool"),
    (DType::I8, "i8", "int8"),
    (DType::I16, "i16", "int16"),
    (DType::I32, "i32", "int32"),
    (DType::I64, "i64", "int64"),
    (DType::U8, "ui8", "uint8"),
    (DType::U16, "ui16", "uint16"),
    (DType::U32, "ui32", "uint32"),
    (DType::U64, "ui64", "uint64"),
    (DType::F16, "f16", "half"),
    (DType::BF16, "bf16", "bfloat16"),
    (DType::F32, "f32", "f32"),
    (DType::F64, "f64", "f64"),
    (DType::C64, "complex<f32>", "complex64"),
    (DType::C128, "complex<f64>", "complex128"),
    (DType::String, "!tf_type.string", "string"),
];

impl Element {
    /// The type of the data, if it is data.
    pub fn dtype(&self) -> Option<DType> {
        match *self {
            Self::Data(dtype) | Self::Ref(dtype) | Self::Quantized(dtype) => Some(dtype),
            _ => None,
        }
    }

    pub(super) fn parse(text: &str) -> Self {
        // Resources and variants may name what they hold, which the values tell us anyway.
        let head = text.split('<').next().unwrap_or(text);
        let data = NAMES.iter().flat_map(|&(d, ..)| [Self::Data(d), Self::Ref(d), Self::Quantized(d)]);
        let mut known = data.chain([Self::Resource, Self::Variant]);
        let found = known.find(|element| [text, head].contains(&element.to_string().as_str()));
        found.unwrap_or_else(|| Self::Other(text.to_owned()))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.iter().find(|(dtype, ..)| Some(*dtype) == self.dtype());
        let (_, name, tf_name) = names.unwrap_or(&NAMES[0]);
        match self {
            Self::Data(_) => f.write_str(name),
            Self::Ref(_) => write!(f, "!tf_type.{tf_name}ref"),
            Self::Quantized(_) => write!(f, "!tf_type.q{tf_name}"),
            Self::Resource => f.write_str("!tf_type.resource"),
            Self::Variant => f.write_str("!tf_type.variant"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl Type {
    pub fn unranked(element: Element) -> Self {
        Self::Tensor(element, Shape::UNKNOWN)
    }

    pub fn element(&self) -> Option<&Element> {
        match self {
            Self::Tensor(element, _) => Some(element),
            Self::Other(_) => None,
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        self.element()?.dtype()
    }
}

impl From<&TensorType> for Type {
    fn from(ty: &TensorType) -> Self {
        Self::Tensor(Element::Data(ty.dtype), Shape::new(&ty.dims))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |&d: &i64| if d < 0 { "?x".to_owned() } else { format!("{d}x") };
        match self {
            Self::Tensor(element, shape) => {
                let dims = shape.dims().map_or("*x".to_owned(), |dims| dims.iter().map(size).collect());
                write!(f, "tensor<{dims}{element}>")
            }
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// A type in both of its forms; the second for ranked tensors of data only.
pub(super) type Decoded = (Type, Option<TensorType>);

/// Entries are boxed and never removed, so references to them last as long as the context.
#[derive(Default)]
pub(super) struct TypeCache {
    decoded: RefCell<FxHashMap<usize, Box<Decoded>>>,
    encoded: RefCell<FxHashMap<Type, MlirType>>,
}

impl Context {
    pub(super) fn encode_type(&self, ty: &Type) -> MlirType {
        if let Some(&raw) = self.types.encoded.borrow().get(ty) {
            return raw;
        }
        let text = ty.to_string();
        let raw = melior::ir::Type::parse(&self.melior, &text).map_or_else(
            // SAFETY: the context copies both strings.
            || unsafe { mlirOpaqueTypeGet(self.raw(), string_ref(b"tf2hlo"), string_ref(b"invalid")) },
            |parsed| parsed.to_raw(),
        );
        self.types.encoded.borrow_mut().insert(ty.clone(), raw);
        raw
    }

    pub(super) fn decode_type(&self, raw: MlirType) -> &Decoded {
        let mut cache = self.types.decoded.borrow_mut();
        let decoded: *const Decoded = &**cache.entry(raw.ptr.addr()).or_insert_with(|| Box::new(decode(raw)));
        // SAFETY: see `TypeCache`.
        unsafe { &*decoded }
    }
}

fn decode(raw: MlirType) -> Decoded {
    // SAFETY: the type is alive, and each accessor is called on the kind of type it is for.
    unsafe {
        let spelling = |raw| melior::ir::Type::from_raw(raw).to_string();
        if !mlirTypeIsATensor(raw) {
            return (Type::Other(spelling(raw)), None);
        }
        let element = Element::parse(&spelling(mlirShapedTypeGetElementType(raw)));
        if !mlirShapedTypeHasRank(raw) {
            return (Type::unranked(element), None);
        }
        let axes = 0..mlirShapedTypeGetRank(raw) as isize;
        let dims: Vec<_> = axes.map(|axis| mlirShapedTypeGetDimSize(raw, axis).max(Shape::DYNAMIC)).collect();
        let tensor = match element {
            Element::Data(dtype) => Some(TensorType::new(dtype, dims.clone())),
            _ => None,
        };
        (Type::Tensor(element, Shape::new(&dims)), tensor)
    }
}
