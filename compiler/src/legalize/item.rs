//! What a TensorFlow value or resource stands for while it is lowered.

use std::rc::Rc;

use tf2hlo_tensor::Tensor;

use super::{Array, List};
use crate::builder::Value;
use crate::error::{Error, Result, invalid, unsupported};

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

/// A static hash table, whose keys and values are vectors of one length.
#[derive(Clone, PartialEq)]
pub struct Table {
    pub keys: Tensor,
    pub values: Tensor,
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
