//! How HLO spells shapes, lists and strings.

use std::fmt::{self, Display};

use itertools::Itertools;
use tf2hlo_tensor::{DType, TensorType};

use super::{Instruction, tensor_type};
use crate::error::Result;
use crate::ir::Value;

#[derive(Clone)]
pub enum Shape {
    Array(TensorType),
    Tuple(Vec<Shape>),
}

impl Shape {
    pub fn of(value: Value) -> Result<Self> {
        Ok(Self::Array(tensor_type(value)?.clone()))
    }

    pub fn tuple_of(values: &[Value]) -> Result<Self> {
        values.iter().copied().map(Self::of).try_collect().map(Self::Tuple)
    }

    pub(super) fn tuple(elements: &[Instruction]) -> Self {
        Self::Tuple(elements.iter().map(|element| element.shape.clone()).collect())
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tuple(elements) => write!(f, "({})", elements.iter().format(", ")),
            Self::Array(TensorType { dtype, dims, .. }) => {
                match dtype {
                    DType::Bool => f.write_str("pred"),
                    signed if signed.is_signed() => write!(f, "s{}", signed.bits()),
                    other => other.fmt(f),
                }?;
                write!(f, "[{}]", dims.iter().format(","))
            }
        }
    }
}

/// `name={a,b,...}`.
pub fn list(name: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{name}={{{}}}", items.into_iter().format(","))
}

/// A string with C's escapes. Octal ones have a fixed length, so a digit may follow them.
pub fn quoted(text: &str) -> String {
    let escaped = text.bytes().format_with("", |byte, write| match byte {
        b'"' | b'\\' => write(&format_args!("\\{}", char::from(byte))),
        b' '..=b'~' => write(&char::from(byte)),
        _ => write(&format_args!("\\{byte:03o}")),
    });
    format!("\"{escaped}\"")
}
