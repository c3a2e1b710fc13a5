//! An op's attributes, as the function that prepares its kernel sees them.

use std::cell::RefCell;

use tf2hlo_program::{Attribute, HostOp};
use tf2hlo_tensor::Shape;

use crate::prelude::*;

/// The compiler refuses an attribute that was not read and is not at its default.
pub struct Attrs<'a> {
    op: &'a HostOp,
    read: RefCell<Vec<&'a str>>,
}

impl<'a> Attrs<'a> {
    pub fn new(op: &'a HostOp) -> Self {
        Self { op, read: RefCell::default() }
    }

    pub fn was_read(&self, name: &str) -> bool {
        self.read.borrow().contains(&name)
    }

    /// The op with all of its attributes, which then count as read.
    pub(crate) fn whole(&self) -> &'a HostOp {
        self.read.borrow_mut().extend(self.op.attrs.keys().map(String::as_str));
        self.op
    }

    /// Declares that these attributes cannot change the op's results.
    pub(crate) fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names.iter().copied());
    }

    pub(crate) fn get<T: FromAttribute>(&self, name: &'static str) -> Result<T> {
        self.ignore(&[name]);
        let attr = self.op.attrs.get(name).ok_or_else(|| invalid!("it lacks the attribute `{name}`"))?;
        T::from_attribute(attr).ok_or_else(|| invalid!("attribute `{name}` cannot be {attr:?}"))
    }

    pub(crate) fn result_count(&self) -> usize {
        self.op.results.len()
    }

    /// A result's element type, which is what `out_type`, `DstT` and the like say.
    pub(crate) fn result_dtype(&self, index: usize) -> Result<DType> {
        self.op
            .results
            .get(index)
            .copied()
            .flatten()
            .ok_or_else(|| invalid!("result {index} is not a tensor"))
    }
}

pub(crate) trait FromAttribute: Sized {
    fn from_attribute(attr: &Attribute) -> Option<Self>;
}

macro_rules! conversions {
    ($($ty:ty: $pattern:pat => $value:expr,)*) => {$(
        impl FromAttribute for $ty {
            fn from_attribute(attr: &Attribute) -> Option<Self> {
                if let $pattern = attr { $value } else { None }
            }
        }
    )*};
}

conversions! {
    bool: Attribute::Bool(x) => Some(*x),
    i64: Attribute::Int(x) => Some(*x),
    usize: Attribute::Int(x) => (*x).try_into().ok(),
    f32: Attribute::Float(bits) => Some(f32::from_bits(*bits)),
    Vec<u8>: Attribute::Bytes(x) => Some(x.clone()),
    String: Attribute::Bytes(x) => String::from_utf8(x.clone()).ok(),
    DType: Attribute::Type(x) => Some(*x),
    Shape: Attribute::Shape(x) => Some(x.clone()),
}

impl<T: FromAttribute> FromAttribute for Vec<T> {
    fn from_attribute(attr: &Attribute) -> Option<Self> {
        if let Attribute::List(items) = attr { items.iter().map(T::from_attribute).collect() } else { None }
    }
}
