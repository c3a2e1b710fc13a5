//! Constants, identities and assertions.

use super::prelude::*;
use crate::builder::admits;
use crate::ir::Attr;

fn constant(op: &Op) -> Lowered {
    match op.attr("value")? {
        Attr::Splat(scalar, dims) if scalar.dtype() != DType::String => {
            op.result(op.b.full(scalar.dtype(), &dims, scalar.scalars().next().unwrap_or(0.into()))?)
        }
        other => match other.into_tensor()? {
            strings if strings.dtype() == DType::String => op.result(Item::Strings(strings)),
            tensor => op.result(op.b.constant(&tensor)?),
        },
    }
}

/// Reads a reference, and passes anything else on.
fn identity(op: &Op) -> Lowered {
    op.ignore(&["shape", "message"]);
    (0..op.input_count()).try_for_each(|index| op.result(op.value_item(index)?))
}

fn placeholder(_: &Op) -> Lowered {
    Err(invalid!("it needs a value, and is not an input of the signature"))
}

/// The message has the constant strings among the op's data.
fn assert(op: &Op) -> Lowered {
    op.ignore(&["summarize"]);
    let condition = op.input(0)?;
    ensure!(condition.volume() == 1, "the condition is {condition}, expected a scalar");
    let strings = (1..op.input_count()).filter_map(|index| match op.item(index) {
        Ok(Item::Strings(text)) => Some(String::from_utf8_lossy(&text.strings().join(&b' ')).into_owned()),
        _ => None,
    });
    op.check(
        condition,
        ["assertion failed:".to_owned()].into_iter().chain(strings).join(" ").trim_end_matches(':'),
    )
}

fn check_numerics(op: &Op) -> Lowered {
    let (x, message) = (op.input(0)?, op.attr::<String>("message")?);
    op.check(x.is_finite(), format!("{message}: the tensor has NaN or infinite values"))?;
    op.result(x)
}

fn ensure_shape(op: &Op) -> Lowered {
    let (x, shape) = (op.input(0)?, op.attr::<tf2hlo_tensor::Shape>("shape")?);
    op.check(
        op.b.scalar(DType::Bool, admits(&shape, &x.sizes())),
        format!("{x} does not have the shape {shape}"),
    )?;
    op.result(x)
}

/// A scalar is true unless it is zero, and any other tensor unless it is empty.
fn to_bool(op: &Op) -> Lowered {
    let x = op.input(0)?;
    op.result(if x.rank() == 0 { x.convert(DType::Bool) } else { op.b.scalar(DType::Bool, !x.is_empty()) })
}

pub const RULES: Rules = &[
    rule("Assert", assert).ignores_elements("data"),
    rule("CheckNumerics", check_numerics),
    rule("CheckNumericsV2", check_numerics),
    rule("Const", constant).constant(),
    rule("ControlTrigger", |_| Ok(())),
    rule("EnsureShape", ensure_shape).moves("input"),
    rule("Identity", identity).identity().gives_variable().moves("input"),
    rule("IdentityN", identity).identity().moves("input"),
    rule("NoOp", |_| Ok(())),
    rule("Placeholder", placeholder).placeholder(),
    rule("PlaceholderV2", placeholder).placeholder(),
    rule("PlaceholderWithDefault", identity).placeholder().identity(),
    rule("PreventGradient", identity).identity(),
    rule("Snapshot", identity).identity().moves("input"),
    rule("StopGradient", identity).identity().moves("input"),
    rule("ToBool", to_bool),
];
