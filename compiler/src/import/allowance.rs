//! Limits on what a few bytes of a file can ask an import to make.

use tf2hlo_tensor::{DType, Tensor, TensorType, strided};

use crate::error::{Error, Result};

const MAX_REPEATED_BYTES: usize = 1 << 31;
const MAX_EXTRA_OUTPUTS: usize = 1 << 20;

/// What one import has used so far.
#[derive(Default)]
pub struct Allowance {
    repeated_bytes: usize,
    extra_outputs: usize,
}

impl Allowance {
    /// Counts a node's outputs beyond the first, before they are made.
    pub fn outputs(&mut self, count: usize) -> Result<usize> {
        self.extra_outputs = self.extra_outputs.saturating_add(count.saturating_sub(1));
        if self.extra_outputs > MAX_EXTRA_OUTPUTS {
            return Err(Error::Limit(format!(
                "it has {count} outputs, which takes the graph over the limit of {MAX_EXTRA_OUTPUTS}"
            )));
        }
        Ok(count)
    }

    /// Counts a constant that is one element repeated. Numbers are broadcast, and so cost nothing.
    pub fn splat(&mut self, element: &Tensor, dims: &[i64]) -> Result<()> {
        match element.dtype() {
            DType::String => self.repeated(element, &TensorType::new(DType::String, dims)),
            _ => Ok(()),
        }
    }

    fn repeated(&mut self, listed: &Tensor, ty: &TensorType) -> Result<()> {
        let size =
            listed.strings().last().map_or(ty.dtype.size(), |string| size_of_val(string) + string.len());
        let given = listed.count();
        self.repeated_bytes = self.repeated_bytes.saturating_add((ty.count()? - given).saturating_mul(size));
        if self.repeated_bytes > MAX_REPEATED_BYTES {
            return Err(Error::Limit(format!(
                "a {ty} that lists only {given} of its elements takes the model's repeated ones over the limit of 2 GiB"
            )));
        }
        Ok(())
    }

    /// A tensor of type `ty` that starts with `listed`, whose last element fills the rest.
    pub fn repeat_last(&mut self, listed: &Tensor, ty: TensorType) -> Result<Tensor> {
        self.repeated(listed, &ty)?;
        let listed = listed.reshape(&[listed.count() as i64])?;
        Ok(strided::repeat_last_row(&listed, ty.count()? as i64)?.reshape(&ty.dims)?)
    }
}
