//! Static hash tables.

use std::collections::HashMap;

use crate::prelude::*;

pub struct Table {
    /// The position of each key, by its bytes.
    pub(crate) positions: HashMap<Vec<u8>, usize>,
    pub(crate) values: Tensor,
}

impl Table {
    /// `keys` and `values` are vectors of one length.
    pub fn new(keys: &Tensor, values: &Tensor) -> Result<Self> {
        ensure!(
            keys.dims() == values.dims(),
            "a table has the keys {} and the values {}",
            keys.ty(),
            values.ty()
        );
        let numbers = keys.bytes().chunks_exact(keys.dtype().size().max(1)).map(Vec::from);
        let positions = numbers.chain(keys.strings().iter().cloned()).zip(0..).collect();
        Ok(Self { positions, values: values.clone() })
    }
}
