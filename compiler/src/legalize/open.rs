//! Which sizes of the inputs are symbols.

use tf2hlo_program::Region;

use crate::builder::{Builder, Size};

/// Asks for a program whose inputs have open sizes.
#[derive(Clone, Debug, Default)]
pub struct Open {
    /// The symbols with their whole ranges, and where the inputs have them. It has no guards.
    pub region: Region,
    /// A value for each symbol. Where a rule must choose, it does what is right for these.
    pub sample: Vec<i64>,
    /// The greatest value of each symbol that the program is to take. Text for export needs none.
    pub capacities: Vec<i64>,
    /// For tests: all padding is overwritten with NaN or wild integers.
    pub poisons: bool,
}

impl Open {
    /// The shape that an input has in the sample, if it has a symbol.
    pub fn sample_dims(&self, input: &str) -> Option<Vec<i64>> {
        let (_, sizes) = self.region.inputs.iter().find(|(name, _)| name == input)?;
        sizes.iter().map(|size| size.evaluate(&self.sample)).collect()
    }

    /// Declares the symbols, and gives the sizes of each input that has one.
    pub(super) fn declare<'c>(&self, b: &'c Builder<'c>) -> Vec<(&str, Vec<Size<'c>>)> {
        let symbols = b.open_symbols(&self.region.symbols, &self.sample);
        let size = |size: &tf2hlo_program::Expr| match size.as_symbol() {
            Some(index) => symbols[index],
            None => size.as_constant().unwrap_or_default().into(),
        };
        self.region
            .inputs
            .iter()
            .map(|(name, sizes)| (name.as_str(), sizes.iter().map(size).collect()))
            .collect()
    }
}
