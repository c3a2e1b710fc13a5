//! Reading and assigning resource variables, and TensorFlow 1's reference variables.

use super::prelude::*;

fn handle(op: &Op) -> Lowered {
    op.ignore(&["dtype", "shape"]);
    let slot = op.own_slot()?;
    op.result(if op.name() == "VarHandleOp" { Item::Handle(slot) } else { Item::Ref(slot) })
}

/// A variable that lives only as long as the call.
fn temporary(op: &Op) -> Lowered {
    op.ignore(&["dtype", "shape", "var_name"]);
    op.result(Item::Ref(op.fresh_slot()))
}

fn last_value(op: &Op) -> Lowered {
    op.ignore(&["var_name"]);
    read(op)
}

fn read(op: &Op) -> Lowered {
    op.result(op.held(0)?)
}

/// The ops on references return the reference.
fn return_reference(op: &Op) -> Lowered {
    if op.result_count() == 0 { Ok(()) } else { op.result(op.item(0)?) }
}

fn assign(op: &Op) -> Lowered {
    let (slot, value, same_shape) = (op.slot(0)?, op.value_item(1)?, op.attr::<bool>("validate_shape")?);
    if let (Some(Item::Tensor(old)), Item::Tensor(new)) = (op.load(&slot)?, &value) {
        let fits = old.dtype() == new.dtype() && (!same_shape || old.sizes() == new.sizes());
        ensure!(fits, "variable `{slot}` holds {old}, and is assigned {new}");
    }
    op.store(slot, value);
    return_reference(op)
}

fn update<'c>(op: &Op<'c>, formula: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let (old, change) = (op.read(0)?, op.input(1)?);
    ensure!(old.sized_type() == change.sized_type(), "the variable holds {old}, and the update is {change}");
    op.write(0, formula(old, change))?;
    return_reference(op)
}

/// Gives the count, and adds one to it.
fn count_up_to(op: &Op) -> Lowered {
    let (count, limit) = (op.read(0)?, op.attr::<i64>("limit")?);
    ensure!(count.rank() == 0, "the variable holds {count}, expected a scalar");
    op.check(count.lt(limit), format!("the count has reached its limit of {limit}"))?;
    op.write(0, count + 1)?;
    op.result(count)
}

fn is_initialized(op: &Op) -> Lowered {
    op.result(op.b.scalar(DType::Bool, op.load(&op.slot(0)?)?.is_some()))
}

fn shape(op: &Op) -> Lowered {
    op.result(op.b.vector(op.result_dtype(0)?, op.read(0)?.dims())?)
}

pub const RULES: Rules = &[
    rule("Assign", assign),
    rule("AssignAdd", |op| update(op, |old, change| old + change)),
    rule("AssignAddVariableOp", |op| update(op, |old, change| old + change)),
    rule("AssignSub", |op| update(op, |old, change| old - change)),
    rule("AssignSubVariableOp", |op| update(op, |old, change| old - change)),
    rule("AssignVariableOp", assign),
    rule("CountUpTo", count_up_to),
    rule("DestroyTemporaryVariable", last_value),
    rule("DisableCopyOnRead", |_| Ok(())).only_reads(),
    rule("IsVariableInitialized", is_initialized).only_reads(),
    rule("ReadVariableOp", read).only_reads().gives_variable(),
    rule("ResourceCountUpTo", count_up_to),
    rule("TemporaryVariable", temporary),
    rule("VarHandleOp", handle).handle(),
    rule("VarIsInitializedOp", is_initialized).only_reads(),
    rule("Variable", handle).handle(),
    rule("VariableShape", shape).only_reads(),
    rule("VariableV2", handle).handle(),
];
