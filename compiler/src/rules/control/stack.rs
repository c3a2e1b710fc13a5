//! Stacks, in which a TensorFlow 1 loop keeps what its gradient needs.

use crate::legalize::{ElementShape, List};
use crate::rules::prelude::*;

fn open<'c>(op: &Op<'c>) -> Result<List<'c>> {
    op.load(&op.slot(0)?)?.ok_or_else(|| invalid!("the stack was made in a region that has ended"))?.list()
}

fn create(op: &Op) -> Lowered {
    op.ignore(&["stack_name"]);
    let (slot, limit) = (op.fresh_slot(), Some(op.size(0)?).filter(|&limit| limit >= 0));
    let dtype = op
        .attr("elem_type")
        .map_err(|_| unsupported!("a stack of lists or of resources is not supported"))?;
    op.store(slot.clone(), List { limit, ..List::new(op.b, Some(dtype), None, 0.into())? });
    op.result(Item::Handle(slot))
}

fn push(op: &Op) -> Lowered {
    op.ignore(&["swap_memory"]);
    let (mut stack, value) = (open(op)?, op.input(1)?);
    stack.push(op, value)?;
    op.store(op.slot(0)?, stack);
    op.result(value)
}

fn pop(op: &Op) -> Lowered {
    let mut stack = open(op)?;
    let top = stack.pop(op, &ElementShape::UNKNOWN)?;
    op.store(op.slot(0)?, stack);
    op.result(top)
}

pub const RULES: Rules = &[
    rule("StackCloseV2", |op| open(op).map(drop)),
    rule("StackPopV2", pop),
    rule("StackPushV2", push),
    rule("StackV2", create),
];
