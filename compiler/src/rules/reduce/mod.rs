//! Reductions, scans and sorting.

mod fold;
pub mod order;
pub mod scan;

use super::Family;
use super::prelude::*;

pub const FAMILIES: &[Family] =
    &[("Reductions", fold::RULES), ("Scans", scan::RULES), ("Order statistics", order::RULES)];

/// The value of an input that must be a scalar, and known at compile time.
fn scalar_int(op: &Op, index: usize) -> Result<i64> {
    scalar_size(op, index).map(Size::pin)
}

/// Like [`scalar_int`], for what may be an open size.
fn scalar_size<'c>(op: &Op<'c>, index: usize) -> Result<Size<'c>> {
    let input = op.input(index)?;
    ensure!(input.rank() == 0, "{} is {input}, expected a scalar", op.input_name(index));
    op.size(index)
}
