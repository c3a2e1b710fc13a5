//! What passes between ops on the host.

use std::sync::Arc;

use tf2hlo_tensor::Tensor;

use crate::list::{Array, Variants};
use crate::{List, Table};

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    List(Arc<List>),
    Table(Arc<Table>),
    /// The handle of a TensorArray or of a stack.
    Array(Arc<Array>),
    /// What an optional value holds, or the row splits and then the values of a ragged tensor.
    Tuple(Arc<[Value]>),
    /// A tensor of lists or of tuples that has at least one axis.
    Variants(Arc<Variants>),
    /// An optional value that holds nothing, a variant that was never set, or what stands for the
    /// result of a branch that was not taken.
    Nothing,
}

impl Value {
    pub(crate) fn dims(&self) -> &[i64] {
        match self {
            Self::Tensor(tensor) => tensor.dims(),
            Self::Variants(variants) => &variants.dims,
            _ => &[],
        }
    }

    pub(crate) fn tensor(&self) -> crate::Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(crate::prelude::invalid!("expected a tensor, found a list or a handle")),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}
