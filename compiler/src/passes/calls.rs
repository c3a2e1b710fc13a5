//! Making `func.call`, whose types must be exactly its callee's.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::executor::types;
use crate::error::Result;
use crate::ir::{Attr, Cursor, Module, Operation, Type, Value};

/// What each function of a module takes and returns.
pub struct Callees(FxHashMap<String, (Vec<Type>, Vec<Type>)>);

impl Callees {
    pub fn of(module: Module) -> Self {
        Self(module.function_types())
    }

    /// The function's arguments and results. Errors are about `caller`.
    pub fn lookup(&self, caller: Operation, name: &str) -> Result<&(Vec<Type>, Vec<Type>)> {
        self.0.get(name).ok_or_else(|| caller.error(format!("calls `{name}`, which is not defined")))
    }

    pub fn call<'c>(
        &self,
        caller: Operation<'c>,
        at: Cursor<'c>,
        name: &str,
        operands: &[Value<'c>],
    ) -> Result<Vec<Value<'c>>> {
        let (inputs, results) = self.lookup(caller, name)?;
        check(caller, &format!("the arguments of `{name}`"), &types(operands), inputs)?;
        let operands =
            operands.iter().zip(inputs).map(|(&value, ty)| cast(caller, at, value, ty)).collect_vec();
        let call = at.make(caller.location(), "func.call", &operands, results);
        call.set_attr("callee", &Attr::Symbol(name.to_owned()));
        Ok(call.results())
    }
}

/// Checks that values of the `given` types can stand where `expected` ones do.
pub fn check(op: Operation, what: &str, given: &[Type], expected: &[Type]) -> Result<()> {
    if given.len() != expected.len() {
        return Err(op.error(format!("has {} values for {what}, expected {}", given.len(), expected.len())));
    }
    match given.iter().zip(expected).find_position(|(given, expected)| !given.is_compatible(expected)) {
        Some((index, (given, expected))) => {
            Err(op.error(format!("has {given} as value {index} of {what}, expected {expected}")))
        }
        None => Ok(()),
    }
}

/// A branch or a loop may give other shapes than the op declares, if that path is not taken.
pub fn check_elements(op: Operation, what: &str, given: &[Value], expected: &[Type]) -> Result<()> {
    let unranked = |types: &[Type]| -> Vec<Type> {
        types
            .iter()
            .map(|ty| ty.element().map_or(ty.clone(), |element| Type::unranked(element.clone())))
            .collect()
    };
    check(op, what, &unranked(&types(given)), &unranked(expected))
}

/// Gives a value a compatible type.
pub fn cast<'c>(named: Operation<'c>, at: Cursor<'c>, value: Value<'c>, ty: &Type) -> Value<'c> {
    if value.ty() == ty {
        return value;
    }
    let plain = |ty: &Type| ty.element().map(|element| element.plain());
    let name = if plain(value.ty()) == plain(ty) { "tf.Cast" } else { "tf.Identity" };
    let op = at.make(named.location(), name, &[value], std::slice::from_ref(ty));
    if name == "tf.Cast" {
        op.set_attr("Truncate", &Attr::Bool(false));
    }
    op.results()[0]
}

/// Passes let a value stand for one of another static shape, which MLIR allows everywhere but in
/// calls and returns. This makes the module valid again.
pub fn reconcile(module: Module) -> Result<()> {
    module.functions().into_iter().for_each(|function| function.update_type());
    let callees = Callees::of(module);
    for op in module.body.walk().into_iter().filter(|op| op.name() == "func.call") {
        let Some(name) = op.attr("callee").and_then(|callee| callee.symbols().pop()) else { continue };
        if *callees.lookup(op, &name)? != (types(&op.operands()), op.result_types()) {
            let at = Cursor::Before(op);
            let results = callees.call(op, at, &name, &op.operands())?.into_iter().zip(op.result_types());
            op.replace_with(&results.map(|(value, ty)| cast(op, at, value, &ty)).collect_vec());
        }
    }
    Ok(())
}
