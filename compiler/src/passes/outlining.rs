//! `tf-device-cluster-outlining`: the region of a `tf_device.launch` or `tf_device.cluster` becomes
//! a function, whose arguments are the values that it used from outside.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::ir::{Attr, Cursor, LAUNCH, Module, NewOp};

pub fn run(module: Module) -> Result<()> {
    let taken: FxHashSet<_> = module.function_types().into_keys().collect();
    let mut names = (0..).map(|number| format!("cluster{number}")).filter(|name| !taken.contains(name));
    for op in module.body.walk() {
        let (LAUNCH | "tf_device.cluster", [region]) = (op.name(), &op.regions()[..]) else { continue };
        let (name, operands) = (names.next().unwrap_or_default(), op.inputs().into_iter().collect_vec());
        let body = module.context().block(&operands.iter().map(|value| value.ty().clone()).collect_vec());
        for (outer, argument) in operands.iter().zip(body.arguments()) {
            let inside = outer.uses().into_iter().filter(|(user, _)| region.encloses(user.block()));
            inside.for_each(|(user, position)| user.set_operand(position, argument));
        }
        module.add_function(&name, body, &region.splice(Cursor::End(body), &[])).set_private();
        let new = NewOp {
            name: &format!("{}_func", op.name()),
            operands: &operands,
            attrs: &[("func", Attr::Symbol(name))],
            results: &op.result_types(),
            regions: &[],
        };
        let call = module.context().create(Cursor::Before(op), op.location(), new);
        call.copy_attrs(op, |_| true);
        op.replace_with(&call.results());
    }
    Ok(())
}
