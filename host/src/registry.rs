//! Finding a kernel by the name of its op.

use crate::{Prepare, families};

pub fn lookup(op: &str) -> Option<Prepare> {
    families().flat_map(|(_, kernels)| kernels).find(|row| row.name == op)?.code
}
