//! Dense tensors made from indices.

use super::bounds::{size_input, widened};
use crate::rules::prelude::*;

/// An index that is out of range turns nothing on.
fn one_hot(op: &Op) -> Lowered {
    let ([indices, _, on, off], depth) = (op.inputs()?, size_input(op, 1)?);
    ensure!(on.rank() == 0 && off.rank() == 0, "the values are {on} and {off}, expected scalars");
    let axis = match op.attr::<i64>("axis")? {
        -1 => indices.rank(),
        axis => usize::try_from(axis).map_err(|_| invalid!("axis {axis} is less than -1"))?,
    };
    let indices = widened(indices, depth)?.expand_dims(axis)?;
    let mut dims = indices.dims().to_vec();
    dims[axis] = depth;
    op.result(op.b.iota(indices.dtype(), &dims, axis)?.eq(indices).select(on, off))
}

pub const RULES: Rules = &[("OneHot", one_hot)];
