//! What passes between ops on the host.

use std::sync::Arc;

use tf2hlo_tensor::Tensor;

use crate::{List, Table};

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    List(Arc<List>),
    Table(Arc<Table>),
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}
