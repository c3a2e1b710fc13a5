//! Branches and loops, and the optional values in which branches keep what their gradients need.

use crate::rules::prelude::*;

fn if_region(op: &Op) -> Lowered {
    op.ignore(&["output_shapes"]);
    let condition = op.input(0)?;
    ensure!(condition.dtype() == DType::Bool, "the condition is {condition}, expected bool[]");
    op.branch((!condition.reshape(&[])?).convert(DType::I32))
}

fn case_region(op: &Op) -> Lowered {
    op.ignore(&["output_shapes"]);
    op.branch(op.input(0)?)
}

fn while_region(op: &Op) -> Lowered {
    op.ignore(&["shape_invariant", "output_shapes"]);
    op.repeat()
}

/// The result of a branch that stands in for one that only another branch gives.
fn fake_param(op: &Op) -> Lowered {
    op.ignore(&["shape"]);
    op.result(Item::Undefined)
}

/// The position of the CPU among the devices that a Case has implementations for.
fn device_index(op: &Op) -> Lowered {
    let names: Vec<String> = op.attr("device_names")?;
    op.result(
        op.b.scalar(DType::I32, names.iter().position(|name| name == "CPU").unwrap_or(names.len()) as i64),
    )
}

fn optional(op: &Op) -> Lowered {
    let items = (0..op.input_count()).map(|index| op.value_item(index)).try_collect()?;
    op.result(Item::Optional(op.b.scalar(DType::Bool, op.input_count() > 0), items))
}

fn contents<'c>(op: &Op<'c>) -> Result<(Value<'c>, Vec<Item<'c>>)> {
    match op.item(0)? {
        Item::Optional(present, items) => Ok((present, items)),
        other => Err(other.mismatch("an optional value")),
    }
}

fn optional_value(op: &Op) -> Lowered {
    op.ignore(&["output_shapes"]);
    let (present, items) = contents(op)?;
    ensure!(!items.is_empty(), "the optional has no value");
    op.check(present, "the optional has no value")?;
    op.results(items)
}

pub const RULES: Rules = &[
    rule("CaseRegion", case_region).control_flow().effects_of_regions().unregistered(),
    rule("DeviceIndex", device_index),
    rule("FakeParam", fake_param),
    rule("IfRegion", if_region).control_flow().effects_of_regions().unregistered(),
    rule("OptionalFromValue", optional),
    rule("OptionalGetValue", optional_value),
    rule("OptionalHasValue", |op| op.result(contents(op)?.0)),
    rule("OptionalNone", optional),
    rule("WhileRegion", while_region).control_flow().effects_of_regions().unregistered(),
];
