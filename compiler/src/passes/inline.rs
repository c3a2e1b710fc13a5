//! `inline`: every call becomes a copy of its callee, and private functions left unused go.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result, unsupported};
use crate::ir::{Attr, Block, Cursor, Function, Module, Operation};
use crate::rules::OPS;

const MAX_DEPTH: usize = 200;
const MAX_OPS: usize = 4_000_000;

pub fn run(module: Module) -> Result<()> {
    let functions = module.functions().into_iter().map(|function| (function.name(), function)).collect();
    let mut inliner = Inliner { functions, sizes: FxHashMap::default(), active: Vec::new(), total: 0 };
    let mut live = FxHashSet::default();
    let mut pending: Vec<_> =
        module.functions().into_iter().filter(|function| !function.is_private()).collect();
    while let Some(function) = pending.pop() {
        if live.insert(function.op) {
            inliner.flatten(function)?;
            pending.extend(referenced(function).iter().filter_map(|name| inliner.functions.get(name)));
        }
    }
    module
        .functions()
        .into_iter()
        .filter(|function| !live.contains(&function.op))
        .for_each(|function| function.op.erase());
    Ok(())
}

/// The functions that it calls, or that ops such as `tf.XlaReduce` take as attributes.
pub fn referenced(function: Function) -> Vec<String> {
    let ops = function.body.walk().into_iter().filter(|op| op.name() != "tf.Const");
    ops.flat_map(Operation::attrs).flat_map(|(_, attr)| attr.symbols()).collect()
}

/// Places the ops of `body` that have no device where `op` is placed.
pub fn inherit_device(op: Operation, body: Block) {
    let device = |op: Operation| op.text_attr("device").filter(|device| !device.is_empty());
    let Some(inherited) = device(op) else { return };
    for inner in body.walk().into_iter().filter(|&inner| inner.next().is_some() && device(inner).is_none()) {
        inner.set_attr("device", &Attr::string(&inherited));
    }
}

pub fn callee(op: Operation) -> Option<String> {
    let attr = Some(OPS.facts(op.name()).callee_in).filter(|attr| !attr.is_empty())?;
    op.attr(attr)?.symbols().pop()
}

struct Inliner<'c> {
    functions: FxHashMap<String, Function<'c>>,
    /// The number of ops in each function that has no calls left.
    sizes: FxHashMap<Operation<'c>, usize>,
    active: Vec<Operation<'c>>,
    total: usize,
}

impl<'c> Inliner<'c> {
    /// Inlines into callees first, and returns the function's size.
    fn flatten(&mut self, function: Function<'c>) -> Result<usize> {
        if let Some(&size) = self.sizes.get(&function.op) {
            return Ok(size);
        }
        if self.active.contains(&function.op) {
            return Err(unsupported!(
                "function `{}` calls itself, and recursion is not supported",
                function.name()
            ));
        }
        if self.active.len() == MAX_DEPTH {
            return Err(Error::Limit(format!("calls are nested over {MAX_DEPTH} deep")));
        }
        self.active.push(function.op);
        let ops = function.body.walk();
        let mut size = ops.len();
        for op in ops {
            if let Some(name) = callee(op) {
                size += self.expand(op, &name)?;
            }
        }
        function.update_type();
        self.active.pop();
        self.sizes.insert(function.op, size);
        Ok(size)
    }

    fn expand(&mut self, call: Operation<'c>, name: &str) -> Result<usize> {
        let &callee = self
            .functions
            .get(name)
            .ok_or_else(|| call.error(format!("calls `{name}`, which is not defined")))?;
        let size = self.flatten(callee)?;
        self.total += size;
        if self.total > MAX_OPS {
            return Err(Error::Limit(format!("inlining the model's functions takes over {MAX_OPS} ops")));
        }
        let (given, expected) = (
            (call.operands().len(), call.results().len()),
            (callee.body.arguments().len(), callee.body.yielded().len()),
        );
        if given != expected {
            return Err(
                call.error(format!("has {given:?} operands and results, and `{name}` has {expected:?}"))
            );
        }
        let copy = callee.op.copy_to(Cursor::Before(call));
        inherit_device(call, copy.regions()[0]);
        let results = copy.regions()[0].splice(Cursor::Before(call), &call.operands());
        copy.erase();
        call.replace_with(&results);
        Ok(size)
    }
}
