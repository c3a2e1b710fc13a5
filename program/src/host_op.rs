//! A TensorFlow op that runs on the host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::{DType, Shape};

/// What a host kernel is made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostOp {
    pub node: String,
    /// TensorFlow's name for the op, such as `StringLower`.
    pub op: String,
    /// With defaults filled in, and without those that types or counts imply, such as `T` and `N`.
    pub attrs: BTreeMap<String, Attribute>,
    /// The element type of each result. A list or a table has none.
    pub results: Vec<Option<DType>>,
    /// Why it cannot run on a device, if it is not on the host merely to save a cluster.
    pub cause: Option<String>,
    /// The op of the user's node, if a pass made this one for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_for: Option<String>,
}

impl HostOp {
    /// The op as a message names it.
    pub fn shown_name(&self) -> &str {
        self.made_for.as_deref().unwrap_or(&self.op)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    /// The bits of an `f32`, since JSON has no infinities.
    Float(u32),
    Bytes(Vec<u8>),
    Type(DType),
    Shape(Shape),
    List(Vec<Attribute>),
}
