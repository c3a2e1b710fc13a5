//! `tf-functional-control-flow-to-regions`: If, Case and While get regions that call their functions.

use tf2hlo_tensor::{DType, TensorType};

use super::calls::{Callees, check_elements};
use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, Module, NewOp, Operation, Type, Value};
use crate::registry;
use crate::rules::OPS;

/// The attributes that the region form keeps, beside those that start with an underscore.
const KEPT: [&str; 4] = ["device", "is_stateless", "parallel_iterations", "shape_invariant"];

pub fn run(module: Module) -> Result<()> {
    let callees = Callees::of(module);
    let mut calling = module.body.walk().into_iter().filter(|op| OPS.facts(op.name()).calls_functions);
    calling.try_for_each(|op| convert(&callees, op).map(drop))
}

/// Replaces a branch or a loop of functions, and returns what now stands in its place.
pub fn convert<'c>(callees: &Callees, op: Operation<'c>) -> Result<Operation<'c>> {
    let is_stateless = registry::lookup(op.name()).is_some_and(|definition| !definition.stateful);
    let mut attrs = vec![("is_stateless", Attr::Bool(is_stateless))];
    let (name, (operands, regions)) = match op.name() {
        "tf.If" | "tf.StatelessIf" | "tf.XlaIf" => {
            let names = [callee(op, "then_branch")?, callee(op, "else_branch")?];
            attrs.extend(
                ["_then_func_name", "_else_func_name"]
                    .into_iter()
                    .zip(names.iter().map(|name| Attr::string(name))),
            );
            let (condition, regions) = branches(callees, op, &names)?;
            ("tf.IfRegion", (vec![to_bool(Cursor::Before(op), op, condition)], regions))
        }
        "tf.Case" | "tf.StatelessCase" => {
            let names = op.attr("branches").map(|list| list.symbols()).filter(|names| !names.is_empty());
            let (index, regions) = branches(callees, op, &names.ok_or_else(|| op.error("has no branches"))?)?;
            ("tf.CaseRegion", (vec![index], regions))
        }
        "tf.While" | "tf.StatelessWhile" | "tf.XlaWhile" => {
            ("tf.WhileRegion", (op.operands(), loop_regions(callees, op)?))
        }
        _ => return Ok(op),
    };
    let new =
        NewOp { name, operands: &operands, attrs: &attrs, results: &op.result_types(), regions: &regions };
    let new = op.context().create(Cursor::Before(op), op.location(), new);
    new.copy_attrs(op, |name| name.starts_with('_') || KEPT.contains(&name));
    op.replace_with(&new.results());
    Ok(new)
}

fn callee(op: Operation, role: &str) -> Result<String> {
    op.attr(role)
        .and_then(|attr| attr.symbols().pop())
        .ok_or_else(|| op.error(format!("has no function `{role}`")))
}

/// The first operand, and a region for each function that calls it with the other operands.
fn branches<'c>(
    callees: &Callees,
    op: Operation<'c>,
    names: &[String],
) -> Result<(Value<'c>, Vec<Block<'c>>)> {
    let operands = op.operands();
    let (&selector, arguments) = operands.split_first().ok_or_else(|| op.error("has no operands"))?;
    let branch = |name: &String| {
        let block = op.context().block(&[]);
        let results = callees.call(op, Cursor::End(block), name, arguments)?;
        check_elements(op, &format!("the results of `{name}`"), &results, &op.result_types())?;
        Cursor::End(block).make(op.location(), "tf.Yield", &results, &[]);
        Ok(block)
    };
    Ok((selector, names.iter().map(branch).collect::<Result<_>>()?))
}

fn loop_regions<'c>(callees: &Callees, op: Operation<'c>) -> Result<Vec<Block<'c>>> {
    check_elements(op, "its operands", &op.operands(), &op.result_types())?;
    let region = |role: &str| {
        let name = callee(op, role)?;
        let (inputs, _) = callees.lookup(op, &name)?;
        check_elements(op, &format!("the arguments of `{name}`"), &op.operands(), inputs)?;
        let block = op.context().block(inputs);
        let mut results = callees.call(op, Cursor::End(block), &name, &block.arguments())?;
        match (role, &mut results[..]) {
            ("cond", [flag]) => *flag = to_bool(Cursor::End(block), op, *flag),
            ("cond", all) => {
                return Err(op.error(format!("has a condition with {} results, expected 1", all.len())));
            }
            (_, all) => check_elements(op, &format!("the results of `{name}`"), all, &op.result_types())?,
        }
        Cursor::End(block).make(op.location(), "tf.Yield", &results, &[]);
        Ok(block)
    };
    ["cond", "body"].into_iter().map(region).collect()
}

fn to_bool<'c>(at: Cursor<'c>, op: Operation<'c>, value: Value<'c>) -> Value<'c> {
    let flag = Type::from(&TensorType::new(DType::Bool, []));
    if *value.ty() == flag {
        value
    } else {
        at.make(op.location(), "tf.ToBool", &[value], &[flag]).results()[0]
    }
}
