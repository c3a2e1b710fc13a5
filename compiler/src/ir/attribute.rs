//! MLIR attributes as plain Rust values.

use std::fmt;

use itertools::Itertools;
use mlir_sys::*;
use tf2hlo_tensor::{DType, Scalar, Shape, Tensor, TensorType, strided};

use super::hlo::{DimensionNumbers, STABLEHLO};
use super::{Context, Element, Type, bytes, string_ref, text};
use crate::error::{Error, Result, unsupported};

#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Unit,
    Bool(bool),
    /// Written as `i64`, and read from any integer type.
    Int(i64),
    /// Written as `i32`.
    Int32(i32),
    /// Written as `f32`, like TensorFlow's.
    Float(f64),
    /// A scalar that is written in its own type, and read as `Bool`, `Int`, `Float` or `Dense`.
    Number(Tensor),
    Str(Vec<u8>),
    /// An element type.
    Type(Element),
    FunctionType(Vec<Type>, Vec<Type>),
    /// `#tf_type.shape<...>`.
    Shape(Shape),
    /// The name of a function.
    Symbol(String),
    List(Vec<Attr>),
    /// `array<i64: ...>`.
    Ints(Vec<i64>),
    Dict(Vec<(String, Attr)>),
    Dense(Tensor),
    /// A dense attribute that is one scalar, repeated to fill these sizes.
    Splat(Tensor, Vec<i64>),
    Numbers(DimensionNumbers),
    /// `#dialect<data>`, for a dialect that MLIR does not know.
    Dialect(String, String),
    /// Anything else, in MLIR's spelling.
    Other(String),
}

impl Attr {
    pub fn string(text: &str) -> Self {
        Self::Str(text.into())
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The value of a number, however it is stored.
    pub fn as_scalar(&self) -> Option<Scalar> {
        match self {
            Self::Bool(value) => Some((*value).into()),
            Self::Int(value) => Some((*value).into()),
            Self::Float(value) => Some((*value).into()),
            Self::Number(scalar) | Self::Dense(scalar) | Self::Splat(scalar, _) => {
                scalar.scalars().exactly_one().ok()
            }
            _ => None,
        }
    }

    /// The elements of a dense attribute, spelled out.
    pub fn into_tensor(self) -> Result<Tensor> {
        const MAX_REPEATED: usize = 1 << 28;
        const MAX_REPEATED_STRING_BYTES: usize = 1 << 25;
        let (scalar, ty) = match self {
            Self::Dense(tensor) => return Ok(tensor),
            Self::Splat(scalar, dims) => (scalar.clone(), TensorType::new(scalar.dtype(), dims)),
            other => return Err(unsupported!("a constant of {other} is not supported")),
        };
        let most = match scalar.strings() {
            [text] => MAX_REPEATED_STRING_BYTES / (size_of_val(text) + text.len()),
            _ => MAX_REPEATED,
        };
        if ty.count()? > most {
            return Err(Error::Limit(format!("a {ty} that lists only one element is too large")));
        }
        Ok(strided::broadcast(&scalar.reshape(&[])?, &ty.dims)?)
    }

    /// The names of the functions that this refers to.
    pub fn symbols(&self) -> Vec<String> {
        match self {
            Self::Symbol(name) => vec![name.clone()],
            Self::List(items) => items.iter().flat_map(Self::symbols).collect(),
            _ => Vec::new(),
        }
    }
}

/// For messages.
impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => (*value as f32).fmt(f),
            Self::Str(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Type(element) => element.fmt(f),
            Self::Shape(shape) => shape.fmt(f),
            Self::List(items) => write!(f, "[{}]", items.iter().join(", ")),
            other => write!(f, "{other:?}"),
        }
    }
}

impl Context {
    pub(super) fn encode_named(&self, name: &str, attr: &Attr) -> MlirNamedAttribute {
        // SAFETY: the context copies the name.
        let name = unsafe { mlirIdentifierGet(self.raw(), string_ref(name.as_bytes())) };
        MlirNamedAttribute { name, attribute: self.encode_attr(attr) }
    }

    pub(super) fn encode_attr(&self, attr: &Attr) -> MlirAttribute {
        let context = self.raw();
        let types = |types: &[Type]| types.iter().map(|ty| self.encode_type(ty)).collect_vec();
        // SAFETY: each array is passed with its own length, and the context copies it.
        unsafe {
            match attr {
                Attr::Unit => mlirUnitAttrGet(context),
                Attr::Bool(value) => mlirBoolAttrGet(context, (*value).into()),
                Attr::Int(value) => mlirIntegerAttrGet(mlirIntegerTypeGet(context, 64), *value),
                Attr::Int32(value) => mlirIntegerAttrGet(mlirIntegerTypeGet(context, 32), (*value).into()),
                Attr::Float(value) => mlirFloatAttrDoubleGet(context, mlirF32TypeGet(context), *value),
                Attr::Number(scalar) if scalar.dtype().is_complex() => self.encode_dense(scalar, &[]),
                Attr::Number(scalar) => mlirDenseElementsAttrGetSplatValue(self.encode_dense(scalar, &[])),
                Attr::Str(value) => mlirStringAttrGet(context, string_ref(value)),
                Attr::Type(element) => mlirTypeAttrGet(self.encode_type(&Type::Other(element.to_string()))),
                Attr::FunctionType(inputs, results) => {
                    let (inputs, results) = (types(inputs), types(results));
                    let (arity, count) = (inputs.len() as isize, results.len() as isize);
                    mlirTypeAttrGet(mlirFunctionTypeGet(
                        context,
                        arity,
                        inputs.as_ptr(),
                        count,
                        results.as_ptr(),
                    ))
                }
                Attr::Shape(shape) => {
                    let sizes = shape.to_string().trim_matches(['[', ']']).replace(',', "x");
                    self.encode_attr(&Attr::Dialect("tf_type".into(), format!("shape<{sizes}>")))
                }
                Attr::Symbol(name) => mlirFlatSymbolRefAttrGet(context, string_ref(name.as_bytes())),
                Attr::List(items) => {
                    let items = items.iter().map(|item| self.encode_attr(item)).collect_vec();
                    mlirArrayAttrGet(context, items.len() as isize, items.as_ptr())
                }
                Attr::Ints(values) => mlirDenseI64ArrayGet(context, values.len() as isize, values.as_ptr()),
                Attr::Dict(fields) => {
                    let fields =
                        fields.iter().map(|(name, value)| self.encode_named(name, value)).collect_vec();
                    mlirDictionaryAttrGet(context, fields.len() as isize, fields.as_ptr())
                }
                Attr::Dense(tensor) => self.encode_dense(tensor, tensor.dims()),
                Attr::Splat(scalar, dims) => self.encode_dense(scalar, dims),
                Attr::Numbers(numbers) => {
                    let raw = self.encode_attr(&Attr::Dialect(STABLEHLO.into(), numbers.to_string()));
                    self.numbers.borrow_mut().entry(raw.ptr.addr()).or_insert_with(|| numbers.clone());
                    raw
                }
                Attr::Dialect(dialect, data) => {
                    let (dialect, none) = (string_ref(dialect.as_bytes()), mlirNoneTypeGet(context));
                    mlirOpaqueAttrGet(context, dialect, data.len() as isize, data.as_ptr().cast(), none)
                }
                Attr::Other(text) => match melior::ir::Attribute::parse(&self.melior, text) {
                    Some(parsed) => melior::ir::attribute::AttributeLike::to_raw(&parsed),
                    None => mlirUnitAttrGet(context),
                },
            }
        }
    }

    fn encode_dense(&self, values: &Tensor, dims: &[i64]) -> MlirAttribute {
        let ty = TensorType::new(values.dtype(), dims);
        let count = ty.count().unwrap_or(0);
        assert!(values.count() == count || values.count() == 1, "a splat is one scalar");
        let (given, ty) = (values.count().min(count), self.encode_type(&Type::from(&ty)));
        // SAFETY: there is one value for each element, or one for all.
        unsafe {
            match values.dtype() {
                DType::Bool => {
                    let flags = values.bytes().iter().map(|&flag| i32::from(flag)).collect_vec();
                    mlirDenseElementsAttrBoolGet(ty, given as isize, flags.as_ptr())
                }
                DType::String => {
                    let mut strings = values.strings().iter().map(|s| string_ref(s)).collect_vec();
                    mlirDenseElementsAttrStringGet(ty, given as isize, strings.as_mut_ptr())
                }
                dtype => mlirDenseElementsAttrRawBufferGet(
                    ty,
                    given * dtype.size(),
                    values.bytes().as_ptr().cast(),
                ),
            }
        }
    }

    pub(super) fn decode_attr(&self, raw: MlirAttribute) -> Attr {
        // SAFETY: each accessor is called on its own kind of attribute, with indices in range.
        unsafe {
            let decoded = if mlirAttributeIsAUnit(raw) {
                Some(Attr::Unit)
            } else if mlirAttributeIsABool(raw) {
                Some(Attr::Bool(mlirBoolAttrGetValue(raw)))
            } else if mlirAttributeIsAInteger(raw) {
                let ty = mlirAttributeGetType(raw);
                let fits = !mlirTypeIsAInteger(ty) || (1..=64).contains(&mlirIntegerTypeGetWidth(ty));
                fits.then(|| Attr::Int(mlirIntegerAttrGetValueInt(raw)))
            } else if mlirAttributeIsAFloat(raw) {
                Some(Attr::Float(mlirFloatAttrGetValueDouble(raw)))
            } else if mlirAttributeIsAString(raw) {
                Some(Attr::Str(bytes(mlirStringAttrGetValue(raw)).to_vec()))
            } else if mlirAttributeIsAType(raw) {
                Some(self.decode_type_attr(mlirTypeAttrGetValue(raw)))
            } else if mlirAttributeIsAFlatSymbolRef(raw) {
                Some(Attr::Symbol(text(mlirFlatSymbolRefAttrGetValue(raw)).to_owned()))
            } else if mlirAttributeIsAArray(raw) {
                let items = (0..mlirArrayAttrGetNumElements(raw)).map(|i| mlirArrayAttrGetElement(raw, i));
                Some(Attr::List(items.map(|item| self.decode_attr(item)).collect()))
            } else if mlirAttributeIsADenseI64Array(raw) {
                let indices = 0..mlirDenseArrayGetNumElements(raw);
                Some(Attr::Ints(indices.map(|i| mlirDenseI64ArrayGetElement(raw, i)).collect()))
            } else if mlirAttributeIsADictionary(raw) {
                let fields =
                    (0..mlirDictionaryAttrGetNumElements(raw)).map(|i| mlirDictionaryAttrGetElement(raw, i));
                let field = |f: MlirNamedAttribute| {
                    (text(mlirIdentifierStr(f.name)).into(), self.decode_attr(f.attribute))
                };
                Some(Attr::Dict(fields.map(field).collect()))
            } else if mlirAttributeIsADenseElements(raw) {
                self.decode_dense(raw)
            } else if let Some(numbers) = self.numbers.borrow().get(&raw.ptr.addr()) {
                Some(Attr::Numbers(numbers.clone()))
            } else if mlirAttributeIsAOpaque(raw) {
                Some(dialect_attr(
                    text(mlirOpaqueAttrGetDialectNamespace(raw)),
                    text(mlirOpaqueAttrGetData(raw)),
                ))
            } else {
                None
            };
            decoded.unwrap_or_else(|| Attr::Other(melior::ir::Attribute::from_raw(raw).to_string()))
        }
    }

    fn decode_type_attr(&self, raw: MlirType) -> Attr {
        let decode = |raw| self.decode_type(raw).0.clone();
        // SAFETY: the accessors are called on a function type, with indices in range.
        unsafe {
            if !mlirTypeIsAFunction(raw) {
                return Attr::Type(Element::parse(&decode(raw).to_string()));
            }
            let inputs = (0..mlirFunctionTypeGetNumInputs(raw)).map(|i| mlirFunctionTypeGetInput(raw, i));
            let results = (0..mlirFunctionTypeGetNumResults(raw)).map(|i| mlirFunctionTypeGetResult(raw, i));
            Attr::FunctionType(inputs.map(decode).collect(), results.map(decode).collect())
        }
    }

    /// # Safety
    /// `raw` is a dense elements attribute.
    unsafe fn decode_dense(&self, raw: MlirAttribute) -> Option<Attr> {
        let ty = self.decode_type(unsafe { mlirAttributeGetType(raw) }).1.as_ref()?;
        let splat = ty.count().ok()? > 1 && unsafe { mlirDenseElementsAttrIsSplat(raw) };
        let stored = if splat { TensorType::new(ty.dtype, []) } else { ty.clone() };
        let indices = 0..stored.count().ok()? as isize;
        let tensor = match ty.dtype {
            // MLIR packs these into bits.
            DType::Bool => Tensor::from_scalars(
                stored,
                indices.map(|i| unsafe { mlirDenseElementsAttrGetBoolValue(raw, i) }),
            ),
            DType::String => {
                let string = |i| unsafe { bytes(mlirDenseElementsAttrGetStringValue(raw, i)).to_vec() };
                Tensor::from_strings(&stored.dims, indices.map(string).collect())
            }
            _ => Tensor::build(stored, |out| {
                let data = unsafe { mlirDenseElementsAttrGetRawData(raw) }.cast();
                out.copy_from_slice(unsafe { bytes(MlirStringRef { data, length: out.len() }) });
                Ok(())
            }),
        };
        tensor
            .ok()
            .map(|tensor| if splat { Attr::Splat(tensor, ty.dims.clone()) } else { Attr::Dense(tensor) })
    }
}

fn dialect_attr(dialect: &str, data: &str) -> Attr {
    let shape = || match data.strip_prefix("shape<")?.strip_suffix('>')? {
        "*" => Some(Shape::UNKNOWN),
        sizes => sizes.parse().ok(),
    };
    let known = match dialect {
        "tf_type" => shape().map(Attr::Shape),
        STABLEHLO => DimensionNumbers::parse(data).map(Attr::Numbers),
        _ => None,
    };
    known.unwrap_or_else(|| Attr::Dialect(dialect.to_owned(), data.to_owned()))
}
