//! `tf-materialize-passthrough-op`: the `main` of an op's `mlir_module` takes the op's place.

use super::mlir::{Text, normalize};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Attr, Cursor, Element, MAIN, Module, Operation, Type, Value};
use crate::passes::calls::check;
use crate::passes::executor::types;
use crate::passes::{Pass, inline, to_regions};

pub const PASS: Pass = Pass { name: "tf-materialize-passthrough-op", run: |module| materialize(module, 0) };

const MAX_NESTING: usize = 16;

fn materialize(module: Module, depth: usize) -> Result<()> {
    for op in module.body.walk().into_iter().filter(|op| op.name() == "tf.MlirPassthroughOp") {
        let inner = read(op, depth)?;
        let main = inner.function(MAIN)?.body;
        let (arguments, results) = (types(&main.arguments()), types(&main.yielded()));
        check(op, "the arguments of its `main`", &types(&op.operands()), &arguments)?;
        check(op, "the results of its `main`", &op.result_types(), &results)?;
        let operands: Vec<_> =
            op.operands().into_iter().zip(&arguments).map(|(value, ty)| conform(op, value, ty)).collect();
        op.replace_with(&main.splice(Cursor::Before(op), &operands));
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}

/// The op's module, with nothing left in it but `main`.
fn read(op: Operation, depth: usize) -> Result<Module> {
    if depth == MAX_NESTING {
        return Err(Error::Limit(format!("`{}` is nested over {MAX_NESTING} deep", op.name())));
    }
    let text =
        op.text_attr("mlir_module").ok_or_else(|| op.error("lacks the text attribute `mlir_module`"))?;
    let module = Text::new(&format!("{}/mlir_module", op.location()), &text)
        .and_then(|text| text.parse(op.context()))
        .map_err(|error| op.error(format!("has an `mlir_module` that cannot be parsed\n{error}")))?;
    let main = module.function(MAIN).map_err(|_| op.error("has no function `main` in its `mlir_module`"))?;
    normalize(module)?;
    materialize(module, depth + 1)?;
    if !inline::referenced(main).is_empty() {
        module.functions().into_iter().for_each(|function| function.set_private());
        main.op.remove_attr("sym_visibility");
        to_regions::run(module)?;
        inline::run(module)?;
        if let Some(name) = inline::referenced(main).pop() {
            return Err(unsupported!(
                "{}: its `mlir_module` uses `{name}` in a way that cannot be inlined",
                op.location()
            ));
        }
    }
    Ok(module)
}

/// In a graph an operand's shape is not known yet, so what `main` declares is checked later.
fn conform<'c>(op: Operation<'c>, value: Value<'c>, ty: &Type) -> Value<'c> {
    match ty {
        Type::Tensor(Element::Data(_), shape) if value.ty() != ty && shape.dims().is_some() => {
            let checked =
                Cursor::Before(op).make(op.location(), "tf.EnsureShape", &[value], std::slice::from_ref(ty));
            checked.set_attr("shape", &Attr::Shape(shape.clone()));
            checked.results()[0]
        }
        _ => value,
    }
}
