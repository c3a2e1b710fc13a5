//! `tf-functional-control-flow-to-regions`: If, Case and While get regions that call their functions.

use itertools::Itertools;
use tf2hlo_tensor::{DType, TensorType};

use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, Module, NewOp, Operation, Type, Value};

pub fn run(module: Module) -> Result<()> {
    for op in module.body.walk() {
        let name = op.name().trim_start_matches("tf.");
        let convert = match name.trim_start_matches("Stateless") {
            "If" | "XlaIf" => convert_if,
            "Case" => convert_case,
            "While" | "XlaWhile" => convert_while,
            _ => continue,
        };
        let (new_name, operands, regions) = convert(module, op)?;
        let mut attrs = op.attrs();
        attrs.retain(|(name, _)| {
            name.starts_with('_')
                || ["device", "is_stateless", "parallel_iterations", "shape_invariant"].contains(name)
        });
        if op.attr("is_stateless").is_none() {
            attrs.push(("is_stateless", Attr::Bool(name.starts_with("Stateless"))));
        }
        let new = NewOp {
            name: new_name,
            operands: &operands,
            attrs: &attrs,
            results: &op.result_types(),
            regions: &regions,
        };
        op.replace_with(&module.context().create(Cursor::Before(op), op.location(), new).results());
    }
    Ok(())
}

type Converted<'c> = (&'static str, Vec<Value<'c>>, Vec<Block<'c>>);

fn convert_if<'c>(module: Module<'c>, op: Operation<'c>) -> Result<Converted<'c>> {
    let (condition, regions) =
        branches(module, op, &[callee(op, "then_branch")?, callee(op, "else_branch")?])?;
    Ok(("tf.IfRegion", vec![to_bool(Cursor::Before(op), op, condition)], regions))
}

fn convert_case<'c>(module: Module<'c>, op: Operation<'c>) -> Result<Converted<'c>> {
    let (index, regions) =
        branches(module, op, &op.attr("branches").map(|list| list.symbols()).unwrap_or_default())?;
    Ok(("tf.CaseRegion", vec![index], regions))
}

fn convert_while<'c>(module: Module<'c>, op: Operation<'c>) -> Result<Converted<'c>> {
    let mut regions = Vec::new();
    for role in ["cond", "body"] {
        let name = callee(op, role)?;
        let types =
            module.function(&name)?.body.arguments().iter().map(|value| value.ty().clone()).collect_vec();
        let block = module.context().block(&types);
        let mut results = call(module, op, block, &name, &block.arguments())?;
        if role == "cond" {
            results = results.into_iter().map(|result| to_bool(Cursor::End(block), op, result)).collect();
        }
        regions.push(finish(op, block, &results));
    }
    Ok(("tf.WhileRegion", op.operands(), regions))
}

fn callee(op: Operation, role: &str) -> Result<String> {
    op.attr(role)
        .and_then(|attr| attr.symbols().pop())
        .ok_or_else(|| op.error(format!("has no function `{role}`")))
}

/// The first operand, and a region for each function that calls it with the other operands.
fn branches<'c>(
    module: Module<'c>,
    op: Operation<'c>,
    names: &[String],
) -> Result<(Value<'c>, Vec<Block<'c>>)> {
    let operands = op.operands();
    let (&selector, arguments) = operands.split_first().ok_or_else(|| op.error("has no operands"))?;
    let branch = |name: &String| {
        let block = module.context().block(&[]);
        Ok(finish(op, block, &call(module, op, block, name, arguments)?))
    };
    Ok((selector, names.iter().map(branch).collect::<Result<_>>()?))
}

fn call<'c>(
    module: Module<'c>,
    op: Operation<'c>,
    block: Block<'c>,
    name: &str,
    operands: &[Value<'c>],
) -> Result<Vec<Value<'c>>> {
    let function = module.function(name).map_err(|error| error.within(op.location()))?;
    let results = function.body.yielded().iter().map(|value| value.ty().clone()).collect_vec();
    let new = NewOp {
        name: "tf.LegacyCall",
        operands,
        attrs: &[("f", Attr::Symbol(name.to_owned()))],
        results: &results,
        regions: &[],
    };
    Ok(module.context().create(Cursor::End(block), op.location(), new).results())
}

fn finish<'c>(op: Operation<'c>, block: Block<'c>, operands: &[Value<'c>]) -> Block<'c> {
    op.context().create(
        Cursor::End(block),
        op.location(),
        NewOp { name: "tf.Yield", operands, ..NewOp::default() },
    );
    block
}

fn to_bool<'c>(at: Cursor<'c>, op: Operation<'c>, value: Value<'c>) -> Value<'c> {
    let flag = Type::from(&TensorType::new(DType::Bool, []));
    if *value.ty() == flag {
        return value;
    }
    let new = NewOp { name: "tf.ToBool", operands: &[value], results: &[flag], ..NewOp::default() };
    op.context().create(at, op.location(), new).results()[0]
}
