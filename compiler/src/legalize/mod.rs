//! From `tf.*` ops to CHLO and StableHLO, for given input shapes.
//!
//! The ops of a block are visited in order, and each one's rule builds its results from the
//! [`Item`]s that its operands stand for. A refused node does not stop the others.

mod array;
mod attrs;
mod branch;
mod carry;
mod counters;
mod effects;
mod element_shape;
mod item;
mod list;
mod loops;
mod op;
mod open;
mod packages;
mod replicate;
mod retry;
mod state;
mod table;
pub mod trial;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::{Check, Guard, Outcome};
use tf2hlo_tensor::{DType, TensorType, Tensors};

use crate::builder::{Allowance, Builder};
use crate::error::{Error, Refusal, Result, ensure, unsupported};
use crate::ir::{self, Block, MAIN, Module, Operation};
pub use array::Array;
pub use attrs::FromAttr;
pub use element_shape::ElementShape;
pub use item::{Item, Slot, Table};
pub use list::{List, Pushed};
pub use op::{Lowered, Op, check_unread};
pub use open::Open;
pub use replicate::Replication;
pub use state::Contents;
pub use table::{OpTable, Rule, dtypes};

const MAX_NESTING: usize = 100;
const MAX_WORK: usize = 5_000_000;

/// A simplified module, and all that its meaning depends on.
#[derive(Clone)]
pub struct Job<'c> {
    /// What is being compiled, for messages.
    pub scope: String,
    /// The rules and the facts of the ops.
    pub ops: &'static OpTable,
    pub module: Module<'c>,
    pub constants: &'c Tensors,
    /// The name and type of each argument of `main` that is used.
    pub inputs: Vec<Option<(String, TensorType)>>,
    /// The inputs' values, for rules that need them.
    pub offered: Tensors,
    pub outputs: Vec<String>,
    pub resources: &'c FxHashMap<String, Contents>,
    /// The variables that some signature writes.
    pub mutable: FxHashSet<String>,
    /// The files that ops may read, with their contents.
    pub assets: &'c [(PathBuf, Result<bytes::Bytes>)],
    pub checked: bool,
    pub platform: Option<tf2hlo_targets::Platform>,
    pub allowance: Allowance,
    pub mode: Mode,
    pub open: Option<&'c Open>,
}

/// How a job's rows and devices differ from the model's own.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    /// The inputs have another number of rows than the model may declare.
    pub resized: bool,
    /// How many devices the request spreads the program over.
    pub devices: usize,
    /// Shardings are to be honoured.
    pub partitioned: bool,
    /// A loop, a branch or a list whose sizes data decide is refused, and not specialized on them.
    pub is_trial: bool,
    /// It runs once, at compile time, so random ops make their first draw from a fixed seed.
    pub initializing: bool,
}

pub fn too_deep() -> Error {
    Error::Limit(format!("control flow is nested over {MAX_NESTING} deep"))
}

/// The meaning of what the builder's function yields.
pub struct Draft<'c> {
    pub outcomes: Vec<Outcome>,
    pub checks: Vec<Check>,
    /// Those of the checks that TensorFlow does not have.
    pub limits: Vec<Check>,
    pub replication: Replication<'c>,
}

pub struct Lowering<'c> {
    b: &'c Builder<'c>,
    job: &'c Job<'c>,
    items: RefCell<FxHashMap<ir::Value<'c>, Item<'c>>>,
    state: RefCell<state::State<'c>>,
    initial: RefCell<state::State<'c>>,
    seed: OnceCell<crate::builder::Value<'c>>,
    checks: RefCell<Vec<Check>>,
    limits: RefCell<Vec<Check>>,
    refusals: RefCell<Vec<Refusal>>,
    replication: RefCell<Replication<'c>>,
    depth: Cell<usize>,
    /// How many ops have been lowered, repeats included.
    work: Cell<usize>,
    /// The ops that make TensorArrays and stacks, whose names need not be unique.
    fresh_slots: RefCell<IndexSet<Operation<'c>>>,
    plans: RefCell<FxHashMap<Operation<'c>, loops::Plan<'c>>>,
    /// The loop bodies in which something that must be constant changes, and what that is.
    blamed: RefCell<FxHashMap<Block<'c>, String>>,
}

/// Lowers `main` into a builder's function, and hands that to `then`.
pub fn signature<T>(
    job: &Job,
    then: impl for<'c> FnOnce(&'c Builder<'c>, Draft<'c>) -> Result<T>,
) -> Result<T> {
    let b = Builder::new(job.module.context(), job.offered.clone());
    let lowering = Lowering::new(&b, job);
    then(&b, lowering.finish(lowering.outputs()?)?)
}

/// The guards under which lowering `main` goes as it does for the job's sample, and how that ends.
pub fn explore(job: &Job) -> (Vec<Guard>, Result<()>) {
    let b = Builder::new(job.module.context(), job.offered.clone());
    let lowering = Lowering::new(&b, job);
    let outcome = lowering.outputs().and_then(|outputs| lowering.finish(outputs));
    (b.guards(), outcome.map(drop))
}

/// Runs an init function, and returns what it puts into resources.
pub fn init(job: &Job) -> Result<Vec<(String, Contents)>> {
    let job = &Job { mode: Mode { initializing: true, ..job.mode }, ..job.clone() };
    let b = Builder::new(job.module.context(), job.offered.clone());
    let lowering = Lowering::new(&b, job);
    lowering.outputs().and_then(|_| lowering.settle())
}

impl<'c> Lowering<'c> {
    fn new(b: &'c Builder<'c>, job: &'c Job<'c>) -> Self {
        b.allow(job.allowance.clone());
        b.keep_lists_from_data(job.mode.is_trial);
        Self {
            b,
            job,
            items: RefCell::default(),
            state: RefCell::default(),
            initial: RefCell::default(),
            seed: OnceCell::new(),
            checks: RefCell::default(),
            limits: RefCell::default(),
            refusals: RefCell::default(),
            replication: RefCell::default(),
            depth: Cell::new(0),
            work: Cell::new(0),
            fresh_slots: RefCell::default(),
            plans: RefCell::default(),
            blamed: RefCell::default(),
        }
    }

    /// Lowers `main`, and gives what it returns or every node that was refused.
    fn outputs(&'c self) -> Result<Vec<Item<'c>>> {
        let outputs = tracing::info_span!("legalize").in_scope(|| self.main());
        let refusals =
            self.refusals.take().into_iter().unique_by(|refusal| format!("{refusal:?}")).collect_vec();
        if refusals.is_empty() {
            outputs
        } else {
            Err(Error::Nodes { scope: self.job.scope.clone(), refusals })
        }
    }

    /// Makes the builder's function yield the outputs, the status and the variables that were written.
    fn finish(&'c self, outputs: Vec<Item<'c>>) -> Result<Draft<'c>> {
        let mut results = Vec::new();
        for (name, output) in self.job.outputs.iter().zip(outputs) {
            let value = self.dereference(output).and_then(|output| output.tensor());
            results.push((
                Outcome::Output(name.clone()),
                value.map_err(|error| error.within(format!("output `{name}`")))?,
            ));
        }
        let mut replication = self.replication.take();
        let fetch = |(outcome, value)| {
            let value = replication.fetch(value, matches!(outcome, Outcome::Output(_)));
            (outcome, value)
        };
        let (outcomes, values): (_, Vec<_>) = results.into_iter().chain(self.effects()?).map(fetch).unzip();
        self.b.yield_values(&values);
        let (checks, mut limits) = (self.checks.take(), self.limits.take());
        limits.retain(|limit| checks.contains(limit));
        Ok(Draft { outcomes, checks, limits, replication })
    }

    fn main(&'c self) -> Result<Vec<Item<'c>>> {
        let symbols = self.job.open.map(|open| open.declare(self.b)).unwrap_or_default();
        let open = self.job.open.cloned().unwrap_or_default();
        let argument = |input: &Option<(String, TensorType)>| match input {
            Some((name, ty)) if ty.dtype == DType::String => {
                let error = unsupported!("a device cannot take strings");
                self.refusals.borrow_mut().push(Refusal {
                    node: name.clone(),
                    op: "input".to_owned(),
                    error,
                });
                Ok(Item::Failed)
            }
            Some((name, ty)) => Ok(open.input(self.b, &symbols, name, ty)?.into()),
            None => Ok(Item::Failed),
        };
        let arguments = self.job.inputs.iter().map(argument).collect::<Result<_>>()?;
        self.block(self.job.module.function(MAIN)?.body, arguments)
    }

    /// Lowers the ops of a block at the builder's cursor, and returns what it yields.
    fn block(&'c self, block: Block<'c>, arguments: Vec<Item<'c>>) -> Result<Vec<Item<'c>>> {
        let expected = block.arguments();
        ensure!(
            expected.len() == arguments.len(),
            "a function of {} arguments is given {}",
            expected.len(),
            arguments.len()
        );
        self.items.borrow_mut().extend(expected.into_iter().zip(arguments));
        let (outer, mut ops) = (self.b.location(), block.operations());
        let terminator = ops.pop();
        self.nested(ops.len(), || {
            ops.into_iter().for_each(|op| self.op(op));
            self.b.set_location(outer);
            Ok(terminator.map(|op| self.operands(op)).unwrap_or_default())
        })
    }

    fn nested<T>(&self, ops: usize, lower: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.depth.get() == MAX_NESTING {
            return Err(too_deep());
        }
        self.work.update(|work| work + ops);
        if self.work.get() > MAX_WORK {
            return Err(Error::Limit(format!("lowering the model takes over {MAX_WORK} ops")));
        }
        self.depth.update(|depth| depth + 1);
        let lowered = lower();
        self.depth.update(|depth| depth - 1);
        lowered
    }

    fn operands(&self, op: Operation<'c>) -> Vec<Item<'c>> {
        let items = self.items.borrow();
        op.operands().iter().map(|operand| items.get(operand).cloned().unwrap_or(Item::Failed)).collect()
    }

    fn op(&'c self, raw: Operation<'c>) {
        self.b.set_location(raw.location());
        let results = self.apply_rule(raw).unwrap_or_else(|error| {
            if !error.is_reported() {
                self.refuse(raw, error);
            }
            // Later readers of what the op should have written are skipped, not reported too.
            for operand in self.operands(raw).into_iter().filter(|_| self.job.ops.has_effects(raw)) {
                if let Item::Handle(slot) | Item::Ref(slot) = operand {
                    self.store(slot, Item::Failed);
                }
            }
            vec![Item::Failed; raw.results().len()]
        });
        self.items.borrow_mut().extend(raw.results().into_iter().zip(results));
    }

    fn apply_rule(&'c self, raw: Operation<'c>) -> Result<Vec<Item<'c>>> {
        let operands = self.operands(raw);
        let is_on_list = matches!(operands.first(), Some(Item::List(_)));
        let rule = self.job.ops.rule(raw.name(), is_on_list).ok_or_else(|| self.job.ops.no_lowering(raw));
        if rule.is_err() || operands.iter().any(|operand| matches!(operand, Item::Failed)) {
            self.report_unsupported_inside(raw);
            return Err(rule.err().unwrap_or_else(Error::reported));
        }
        let op = Op::new(self, raw, operands);
        let lowered = rule?(&op);
        // An elementwise op's fault came first, and may be why the rule failed.
        self.b.take_fault().and(lowered)?;
        op.finish()
    }

    fn report_unsupported_inside(&'c self, skipped: Operation<'c>) {
        let inside = skipped.regions().into_iter().flat_map(Block::walk);
        inside.filter(|&op| !self.job.ops.is_supported(op)).for_each(|op| self.op(op));
    }
}
