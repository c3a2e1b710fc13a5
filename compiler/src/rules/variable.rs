//! Reading and assigning resource variables, and TensorFlow 1's reference variables.

use super::prelude::*;

fn handle(op: &Op) -> Lowered {
    op.ignore(&["dtype", "shape"]);
    let slot = op.own_slot()?;
    op.result(if op.name() == "VarHandleOp" { Item::Handle(slot) } else { Item::Ref(slot) })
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
        let fits = old.dtype() == new.dtype() && (!same_shape || old.dims() == new.dims());
        ensure!(fits, "variable `{slot}` holds {old}, and is assigned {new}");
    }
    op.store(slot, value);
    return_reference(op)
}

fn update<'c>(op: &Op<'c>, formula: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let (old, change) = (op.read(0)?, op.input(1)?);
    ensure!(old.ty() == change.ty(), "the variable holds {old}, and the update is {change}");
    op.write(0, formula(old, change))?;
    return_reference(op)
}

fn is_initialized(op: &Op) -> Lowered {
    op.result(op.b.scalar(DType::Bool, op.load(&op.slot(0)?)?.is_some()))
}

fn shape(op: &Op) -> Lowered {
    op.result(op.b.vector(op.result_dtype(0)?, op.read(0)?.dims())?)
}

pub const RULES: Rules = &[
    ("Assign", assign),
    ("AssignAdd", |op| update(op, |old, change| old + change)),
    ("AssignAddVariableOp", |op| update(op, |old, change| old + change)),
    ("AssignSub", |op| update(op, |old, change| old - change)),
    ("AssignSubVariableOp", |op| update(op, |old, change| old - change)),
    ("AssignVariableOp", assign),
    ("DisableCopyOnRead", |_| Ok(())),
    ("IsVariableInitialized", is_initialized),
    ("ReadVariableOp", read),
    ("VarHandleOp", handle),
    ("VarIsInitializedOp", is_initialized),
    ("Variable", handle),
    ("VariableShape", shape),
    ("VariableV2", handle),
];
