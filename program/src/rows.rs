//! Programs that take any number of rows.

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::Tensors;

/// The proof that a program treats the rows of some inputs independently, so that it may be given
/// fewer than it was compiled for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows {
    /// The inputs that have rows on their first axis.
    pub inputs: Vec<String>,
    pub capacity: i64,
    /// The outputs that have rows. The others do not depend on them.
    pub outputs: Vec<RowAxis>,
}

/// Where an output has its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowAxis {
    pub output: String,
    pub axis: usize,
    /// How many positions of the axis each row takes.
    pub per_row: i64,
}

impl Rows {
    /// The number of rows in a call, if all inputs have the same and it is within the capacity.
    pub fn count(&self, inputs: &Tensors) -> Option<i64> {
        let mut counts = self.inputs.iter().map(|name| inputs.get(name)?.dims().first().copied());
        let first = counts.next()??;
        ((1..=self.capacity).contains(&first) && counts.all(|count| count == Some(first))).then_some(first)
    }
}
