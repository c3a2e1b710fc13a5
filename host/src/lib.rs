//! Kernels for what XLA cannot express: strings, parsing, and sizes that depend on data.
//!
//! An op is one function and one line in a table. The function reads the op's attributes once, and
//! returns the kernel that each call runs.

mod attrs;
mod audio;
mod clock;
mod compressed;
mod ctc;
mod image;
mod inputs;
mod list;
pub mod op_table;
mod registry;
mod serialize;
pub mod sizes;
mod table;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use attrs::Attrs;
pub use inputs::Inputs;
pub use list::List;
use op_table::OpRow;
pub use registry::*;
pub use table::{Entries, MutableTable, Table};
pub use value::Value;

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
type Kernels = &'static [OpRow<Prepare>];
/// A table with its title in the manual.
pub type Family = (&'static str, Kernels);

const FAMILIES: &[Family] = &[
    ("Decoding strings", compressed::KERNELS),
    ("Serialized tensors", serialize::KERNELS),
    ("The time", clock::KERNELS),
    ("Audio", audio::KERNELS),
    ("Connectionist temporal classification", ctc::KERNELS),
];

pub fn families() -> impl Iterator<Item = Family> {
    [text::FAMILIES, FAMILIES, image::FAMILIES, tensor::FAMILIES, list::FAMILIES]
        .into_iter()
        .flatten()
        .copied()
}

/// Whether an op surely has no effect but its results, so that it may be run early or twice.
pub fn only_computes(op: &str) -> bool {
    let tables = tensor::FAMILIES.iter().map(|family| family.1).chain([list::OPS, image::DECODERS]);
    tables.flatten().any(|row| row.name == op)
}

pub fn decodes_images(op: &str) -> bool {
    image::DECODERS.iter().any(|row| row.name == op)
}

/// What nearly every kernel needs.
mod prelude {
    pub use itertools::Itertools;
    pub use tf2hlo_tensor::{DType, Tensor};

    pub use crate::op_table::{Domain, OpRow, Types};
    pub use crate::{Attrs, Inputs, Kernel, Prepare, Value};
    pub(crate) use crate::{Kernels, Result};

    /// The row of an op that has a kernel.
    pub const fn host(name: &'static str, prepare: Prepare) -> OpRow<Prepare> {
        OpRow::new(name, Some(prepare))
    }

    /// Lists and tables too.
    pub fn anything(_: Types) -> bool {
        true
    }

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
