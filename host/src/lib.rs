//! Kernels for what XLA cannot express: strings, parsing, and sizes that depend on data.
//!
//! An op is one function and one line in a table. The function reads the op's attributes once, and
//! returns the kernel that each call runs.

mod attrs;
mod image;
mod inputs;
mod list;
pub mod sizes;
mod table;
mod tensor;
mod text;

use std::sync::Arc;

pub use attrs::Attrs;
pub use inputs::Inputs;
pub use list::List;
pub use table::Table;
use tf2hlo_tensor::{DType, Tensor};

/// What passes between ops on the host.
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

/// Why an op refused its attributes or inputs. The caller adds the node's name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<tf2hlo_tensor::Error> for Error {
    fn from(error: tf2hlo_tensor::Error) -> Self {
        Self(error.to_string())
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

pub type Kernel = Box<dyn Fn(Inputs) -> Result<Vec<Value>> + Send + Sync>;
pub type Prepare = fn(&Attrs) -> Result<Kernel>;
type Kernels = &'static [(&'static str, Prepare)];
/// A table with its title in the manual.
pub type Family = (&'static str, Kernels);

pub fn families() -> impl Iterator<Item = Family> {
    [text::FAMILIES, &[("Decoding images", image::KERNELS)], tensor::FAMILIES].into_iter().flatten().copied()
}

pub fn lookup(op: &str) -> Option<Prepare> {
    families().flat_map(|(_, kernels)| kernels).find(|(name, _)| *name == op).map(|&(_, prepare)| prepare)
}

/// Whether `op` has a kernel that takes these element types. A list or a handle has none.
pub fn suits(op: &str, operands: &[Option<DType>], results: &[Option<DType>]) -> bool {
    let mut text = text::FAMILIES.iter().flat_map(|(_, kernels)| *kernels).chain(image::KERNELS);
    text.any(|(name, _)| *name == op) || tensor::suits(op, operands, results)
}

/// What nearly every kernel needs.
mod prelude {
    pub use itertools::Itertools;
    pub use tf2hlo_tensor::{DType, Tensor};

    pub use crate::{Attrs, Inputs, Kernel, Value};
    pub(crate) use crate::{Kernels, Result};

    /// Makes a kernel of a function that returns an array or a vector of tensors.
    pub fn kernel<R: IntoIterator<Item: Into<Value>>>(
        run: impl Fn(Inputs) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Kernel> {
        Ok(Box::new(move |inputs| Ok(run(inputs)?.into_iter().map(Into::into).collect())))
    }

    /// An error with a formatted message.
    macro_rules! invalid {
        ($($message:tt)*) => { $crate::Error(format!($($message)*)) };
    }

    /// Returns an error unless the condition holds.
    macro_rules! ensure {
        ($condition:expr, $($message:tt)*) => {
            let holds: bool = $condition;
            if !holds {
                return Err($crate::prelude::invalid!($($message)*));
            }
        };
    }

    pub(crate) use {ensure, invalid};
}
