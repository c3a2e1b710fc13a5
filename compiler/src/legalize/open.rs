//! Which sizes of the inputs are symbols.

use tf2hlo_program::{Argument, Expr, Region};
use tf2hlo_tensor::TensorType;

use crate::builder::{Builder, Size, SizedType, Sizes, Value};
use crate::error::Result;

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

    /// Declares the symbols, and gives their sizes.
    pub(super) fn declare<'c>(&self, b: &'c Builder<'c>) -> Vec<Size<'c>> {
        b.open_symbols(&self.region.symbols, &self.sample)
    }

    /// Makes an input an argument of the function. One whose elements are symbols is those.
    pub(super) fn input<'c>(
        &self,
        b: &'c Builder<'c>,
        symbols: &[Size<'c>],
        name: &str,
        ty: &TensorType,
    ) -> Result<Value<'c>> {
        let size =
            |size: &Expr| size.as_symbol().map_or(size.as_constant().unwrap_or(0).into(), |at| symbols[at]);
        let among = |inputs: &[(String, Vec<Expr>)]| {
            inputs
                .iter()
                .find(|(open, _)| open == name)
                .map(|(_, sizes)| sizes.iter().map(size).collect::<Vec<_>>())
        };
        let sizes = among(&self.region.inputs).unwrap_or_else(|| ty.dims.to_sizes());
        let argument = b.argument(Argument::Input { name: name.to_owned() }, SizedType::new(ty.dtype, sizes));
        among(&self.region.values)
            .map_or(Ok(argument), |elements| b.sizes_tensor(ty.dtype, &ty.dims, &elements))
    }
}
