//! Optimizers. Each takes its variables first, then scalars with the gradient somewhere among them.

mod adaptive;
mod descent;
mod proximal;

use super::Family;
use super::prelude::*;

pub const FAMILIES: &[Family] = &[
    ("Optimizers: gradient descent", descent::RULES),
    ("Optimizers: adaptive rates", adaptive::RULES),
    ("Optimizers: regularized", proximal::RULES),
];

/// The values of the first `V` inputs, which are variables, and the `N` inputs after them. Input
/// `gradient` has the shape of the variables, and the others are scalars.
fn operands<'c, const V: usize, const N: usize>(
    op: &Op<'c>,
    gradient: usize,
) -> Result<([Value<'c>; V], [Value<'c>; N])> {
    let values: Vec<_> =
        (0..V + N).map(|index| if index < V { op.read(index) } else { op.input(index) }).try_collect()?;
    for (index, value) in values.iter().enumerate() {
        let dims = if index < V || index == gradient { values[0].dims() } else { &[] };
        ensure!(value.dims() == dims, "{} is {value}, expected the shape {dims:?}", op.input_name(index));
    }
    Ok((std::array::from_fn(|index| values[index]), std::array::from_fn(|index| values[V + index])))
}

/// Writes the variables. An op on references returns the first.
fn update<'c>(op: &Op<'c>, values: &[Value<'c>]) -> Lowered {
    values.iter().enumerate().try_for_each(|(index, &value)| op.write(index, value))?;
    if op.result_count() == 0 { Ok(()) } else { op.result(op.item(0)?) }
}

/// One step of an exponential moving average.
fn average<'c>(old: Value<'c>, new: Value<'c>, decay: Value<'c>) -> Value<'c> {
    old + (new - old) * (1.0 - decay)
}
