//! Calls that may be made as one.

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::Tensors;

use crate::Region;

/// The proof that calls within a region may be joined on the first axis of every input. Each gets the
/// outputs that it would get alone, and the joined call fails if any of them would.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mergeable {
    /// It has every input. Calls that are joined must agree on all symbols but the rows.
    pub region: Region,
    /// The symbol that is the number of rows. No guard has it.
    pub rows: usize,
    /// The axis on which an output has one row after the other. Outputs that are not here have no rows.
    pub outputs: Vec<(String, usize)>,
}

impl Mergeable {
    pub fn holds_for(&self, inputs: &Tensors) -> bool {
        inputs.len() == self.region.inputs.len()
            && self.region.bind(inputs).is_some_and(|sizes| self.region.contains(&sizes))
    }

    /// The most rows that a joined call may have.
    pub fn most_rows(&self) -> i64 {
        self.region.symbols.get(self.rows).map_or(0, |symbol| symbol.range[1])
    }
}
