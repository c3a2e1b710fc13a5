//! The Rust types that a rule can read an attribute as.

use tf2hlo_tensor::{DType, Shape};

use crate::ir::Attr;

pub trait FromAttr: Sized {
    fn from_attr(attr: Attr) -> Option<Self>;
}

macro_rules! from_attr {
    ($($ty:ty: $($pattern:pat => $value:expr),+;)*) => {$(
        impl FromAttr for $ty {
            fn from_attr(attr: Attr) -> Option<Self> {
                match attr {
                    $($pattern => $value,)+
                    _ => None,
                }
            }
        }
    )*};
}

from_attr! {
    bool: Attr::Bool(value) => Some(value);
    i64: Attr::Int(value) => Some(value);
    f64: Attr::Float(value) => Some(value), Attr::Int(value) => Some(value as f64);
    String: Attr::Str(bytes) => String::from_utf8(bytes).ok();
    DType: Attr::Type(element) => element.dtype();
    Shape: Attr::Shape(shape) => Some(shape);
}

impl FromAttr for Attr {
    fn from_attr(attr: Attr) -> Option<Self> {
        Some(attr)
    }
}

impl<T: FromAttr> FromAttr for Vec<T> {
    fn from_attr(attr: Attr) -> Option<Self> {
        match attr {
            Attr::List(items) => items.into_iter().map(T::from_attr).collect(),
            Attr::Ints(values) => values.into_iter().map(Attr::Int).map(T::from_attr).collect(),
            _ => None,
        }
    }
}

impl<T: FromAttr, const N: usize> FromAttr for [T; N] {
    fn from_attr(attr: Attr) -> Option<Self> {
        Vec::from_attr(attr)?.try_into().ok()
    }
}
