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
    /// What an op that TensorFlow does not define is taken to give.
    pub fn unknown() -> Self {
        Self::Other("!tf_type.unknown".into())
    }

    /// The type of the data, if it is data.
    pub fn dtype(&self) -> Option<DType> {
        match *self {
            Self::Data(dtype) | Self::Ref(dtype) | Self::Quantized(dtype) => Some(dtype),
            _ => None,
        }
    }

    /// A resource or variant without the type of its contents, which MLIR text may give and values
    /// tell us anyway. With that type it is `Other`, so that passes can print it again.
    pub fn plain(&self) -> Self {
        match self {
            Self::Other(text) if text.starts_with("!tf_type.resource<") => Self::Resource,
            Self::Other(text) if text.starts_with("!tf_type.variant<") => Self::Variant,
            _ => self.clone(),
        }
    }

    pub(super) fn parse(text: &str) -> Self {
        let data = NAMES.iter().flat_map(|&(d, ..)| [Self::Data(d), Self::Ref(d), Self::Quantized(d)]);
        let mut known = data.chain([Self::Resource, Self::Variant]);
        let found = known.find(|element| element.to_string() == text);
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

    pub fn is_ref(&self) -> bool {
        matches!(self.element(), Some(Element::Ref(_)))
    }

    /// Whether one value could have both types.
    pub fn is_compatible(&self, other: &Self) -> bool {
        let (Self::Tensor(a, a_shape), Self::Tensor(b, b_shape)) = (self, other) else {
            return self == other;
        };
        let elements_fit = match (a.plain(), b.plain()) {
            (a, b) if a == Element::unknown() || b == Element::unknown() => true,
            (a, b) => a == b || a.dtype().is_some() && a.dtype() == b.dtype(),
        };
        let sizes_fit = |(a, b): (&[i64], &[i64])| {
            a.len() == b.len() && a.iter().zip(b).all(|(&m, &n)| m == n || m < 0 || n < 0)
        };
        elements_fit && a_shape.dims().zip(b_shape.dims()).is_none_or(sizes_fit)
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

    /// The type of what a tensor of resources or variants holds, if its own type says.
    pub fn contents(&self, ty: &Type) -> Option<Type> {
        let Element::Other(text) = ty.element()? else { return None };
        let inner = text.split_once('<')?.1.strip_suffix('>')?;
        Some(self.decode_type(self.encode_type(&Type::Other(inner.to_owned()))).0.clone())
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
