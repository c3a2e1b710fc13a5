//! What a TensorFlow value or resource stands for while it is lowered.

use std::rc::Rc;

use tf2hlo_tensor::{Tensor, TensorType};

use super::{Array, List};
use crate::builder::Value;
use crate::error::{Error, Result, invalid, unsupported};
use crate::ir::{Attr, Operation};

/// The name of a place whose contents change: a variable, a table, a TensorArray or the status.
pub type Slot = Rc<str>;

#[derive(Clone)]
pub enum Item<'c> {
    Tensor(Value<'c>),
    /// A constant that stays on the host, since a device cannot hold it.
    Strings(Tensor),
    /// A resource's handle.
    Handle(Slot),
    /// A TensorFlow 1 variable, which is read where it is used as a tensor.
    Ref(Slot),
    List(List<'c>),
    /// The contents of a TensorArray.
    Array(Box<Array<'c>>),
    /// Whether there are values, and those values.
    Optional(Value<'c>, Vec<Item<'c>>),
    /// A branch's result that is never used if that branch is taken.
    Undefined,
    /// The contents of a hash table.
    Table(Table),
    /// The result of a node that was refused.
    Failed,
}

/// A hash table. Its keys and its values have one row for each entry.
#[derive(Clone, PartialEq)]
pub struct Table {
    pub keys: Tensor,
    pub values: Tensor,
}

impl Table {
    /// The types of all the keys and of all the values of a mutable table, when it has this many.
    pub fn column_types(table: Operation, count: i64) -> Option<[TensorType; 2]> {
        let column = |role, one: &[i64]| match table.attr(role)? {
            Attr::Type(element) => Some(TensorType::new(element.dtype()?, [&[count], one].concat())),
            _ => None,
        };
        // The empty key of a dense table shows the shape of all.
        let key = match table.operands().first() {
            Some(empty) => empty.producer()?.attr("value")?.into_tensor().ok()?.dims().to_vec(),
            None => Vec::new(),
        };
        let value = match table.attr("value_shape") {
            Some(Attr::Shape(shape)) => shape.static_dims()?.to_vec(),
            _ => Vec::new(),
        };
        Some([column("key_dtype", &key)?, column("value_dtype", &value)?])
    }

    /// What the mutable table that the op stands for holds at first.
    pub fn empty(table: Operation) -> Result<Self> {
        let columns = Self::column_types(table, 0).ok_or_else(|| {
            unsupported!("table `{}` does not have constant shapes for its keys and values", table.location())
        });
        let [keys, values] = columns?.map(Tensor::zeros);
        Ok(Self { keys: keys?, values: values? })
    }
}

impl<'c> From<Value<'c>> for Item<'c> {
    fn from(value: Value<'c>) -> Self {
        Self::Tensor(value)
    }
}

impl<'c> From<List<'c>> for Item<'c> {
    fn from(list: List<'c>) -> Self {
        Self::List(list)
    }
}

impl<'c> From<Array<'c>> for Item<'c> {
    fn from(array: Array<'c>) -> Self {
        Self::Array(Box::new(array))
    }
}

impl<'c> Item<'c> {
    pub fn list(self) -> Result<List<'c>> {
        match self {
            Self::List(list) => Ok(list),
            other => Err(other.mismatch("a tensor list")),
        }
    }

    pub fn tensor(&self) -> Result<Value<'c>> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Strings(_) => Err(unsupported!("it works on strings, which a device cannot hold")),
            Self::List(_) => Err(unsupported!("it is not supported on tensor lists")),
            other => Err(other.mismatch("a tensor")),
        }
    }

    /// The error for finding this where something else should be.
    pub fn mismatch(&self, expected: &str) -> Error {
        let found = match self {
            Self::Tensor(value) => value.to_string(),
            Self::Strings(strings) => strings.ty().to_string(),
            Self::Handle(name) | Self::Ref(name) => format!("the resource `{name}`"),
            Self::List(_) => "a tensor list".to_owned(),
            Self::Array(_) => "a TensorArray".to_owned(),
            Self::Optional(..) => "an optional value".to_owned(),
            Self::Undefined => "a value from a branch that was not taken".to_owned(),
            Self::Table(_) => "a table".to_owned(),
            Self::Failed => return Error::reported(),
        };
        invalid!("expected {expected}, found {found}")
    }
}
