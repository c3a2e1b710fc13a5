//! Tensor lists.

use crate::prelude::*;

#[derive(Clone)]
pub struct List {
    pub(crate) elements: Vec<Option<Tensor>>,
}
