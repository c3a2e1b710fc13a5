//! Marking the nodes that a device has refused, so that a plan takes them off it.

use tf2hlo_tensor::{DType, Tensor};

use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, Element, MADE_FOR, NewOp, Operation, Type, Value, WHOLE_BUFFER};
use crate::rules::OPS;

/// An op with this attribute runs on the host, or if it has no kernel, at the start of a cluster.
pub const REFUSED: &str = "_tf2hlo.refused";

/// A node, by its name and that of its op.
pub type Node = (String, String);

pub fn node(op: Operation) -> Node {
    (op.location().to_string(), op.shown_name())
}

pub fn mark(main: Block, nodes: &[Node]) -> Result<()> {
    let all_on_host = is_test();
    for op in main.walk() {
        let facts = OPS.facts(op.name());
        if !nodes.is_empty() && op.next().is_some() && nodes.contains(&node(op)) {
            match op.name() == "tf.TensorListStack" && op.attr(WHOLE_BUFFER).is_none() {
                true => stack_whole_buffer(op)?,
                false => op.set_attr(REFUSED, &Attr::Unit),
            }
        } else if all_on_host && (facts.control_flow || op.results().into_iter().any(super::place::is_list)) {
            op.set_attr(REFUSED, &Attr::Unit);
        }
    }
    Ok(())
}

/// Whether a test asks that all loops, branches and lists run on the host.
pub fn is_test() -> bool {
    std::env::var_os("TF2HLO_TEST_HOST").is_some()
}

/// A list whose length data decide has a capacity all the same, so its loop can stay on the device. The
/// device gives all its rows and its length, and the host cuts the rows to that.
fn stack_whole_buffer<'c>(stack: Operation<'c>) -> Result<()> {
    let ([list, _], at) = (stack.operand_array()?, Cursor::after(stack));
    let (Some(&rows), integers) = (stack.results().first(), Type::unranked(Element::Data(DType::I32))) else {
        return Ok(());
    };
    let make = |name, operands: &[Value<'c>], attrs: &[(&str, Attr)], ty: &Type| {
        let new = NewOp { name, operands, attrs, results: std::slice::from_ref(ty), ..NewOp::default() };
        let made = stack.context().create(at, stack.location(), new);
        made.set_attr(MADE_FOR, &Attr::string(&stack.shown_name()));
        made.results()[0]
    };
    let vector = |number: i32| -> Result<_> {
        Ok(make("tf.Const", &[], &[("value", Attr::Dense(Tensor::new(&[1], &[number])?))], &integers))
    };
    let (uses, length) = (rows.uses(), make("tf.TensorListLength", &[list], &[], &integers));
    let bounds = [vector(0)?, make("tf.Pack", &[length], &[], &integers), vector(1)?];
    let cut = make("tf.StridedSlice", &[&[rows], &bounds[..]].concat(), &[(REFUSED, Attr::Unit)], rows.ty());
    uses.into_iter().for_each(|(user, position)| user.set_operand(position, cut));
    stack.set_attr(WHOLE_BUFFER, &Attr::Unit);
    Ok(())
}
