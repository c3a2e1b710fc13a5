//! What patterns ask of a value.

use itertools::Itertools;
use tf2hlo_tensor::Scalar;

use crate::builder::Value;
use crate::ir::{Attr, Operation};
use crate::rewrite::operands;

/// The op that made `value`, if it is this StableHLO op.
pub fn producer<'c>(value: Value<'c>, name: &str) -> Option<Operation<'c>> {
    value.raw().producer().filter(|op| op.name().strip_prefix("stablehlo.") == Some(name))
}

/// The operands of [`producer`].
pub fn made_by<'c, const N: usize>(value: Value<'c>, name: &str) -> Option<[Value<'c>; N]> {
    operands(value.builder(), producer(value, name)?).ok()
}

/// The same elements in the same order, as they were before any reshape.
pub fn unshaped(mut value: Value) -> Value {
    while let Some([source]) = made_by(value, "reshape") {
        value = source;
    }
    value
}

/// The one value of all the elements, if constants decide that.
pub fn uniform(mut value: Value) -> Option<Scalar> {
    while let Some([source]) = made_by(value, "broadcast_in_dim").or_else(|| made_by(value, "reshape")) {
        value = source;
    }
    match producer(value, "constant").and_then(|op| op.attr("value")) {
        Some(Attr::Splat(element, _)) => element.scalars().next(),
        _ => value.known()?.scalars().all_equal_value().ok(),
    }
}

/// As in `LT`, if the op is a comparison.
pub fn direction(op: Operation) -> Option<String> {
    let Some(Attr::Dialect(_, text)) = op.attr("comparison_direction") else { return None };
    text.rsplit(' ').next().map(str::to_owned)
}
