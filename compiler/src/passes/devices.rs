//! `tf-inline-device-regions`: the ops in a `tf_device.cluster` or `tf_device.launch` take its place.

use crate::error::Result;
use crate::ir::{Cursor, Module};

pub fn run(module: Module) -> Result<()> {
    for op in module.body.walk() {
        if let ("tf_device.cluster" | "tf_device.launch", [body]) = (op.name(), &op.regions()[..]) {
            super::inline::inherit_device(op, *body);
            op.replace_with(&body.splice(Cursor::Before(op), &[]));
        }
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}
