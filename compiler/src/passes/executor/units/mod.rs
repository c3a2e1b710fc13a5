//! Under which choices, in which loop and after what each node of a graph runs.
//!
//! The ops that only route a value leave no unit behind: their results are aliases, and they add to
//! the [`Flow`] that goes with the value.

mod flow;
mod loops;
mod merge;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::{
    ENTER, EXIT, FETCH, ISLAND, LOOP_COND, MERGE, SINK, SOURCE, SWITCH, SWITCH_N, TRIGGER, data, inputs,
    unstructured,
};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Attr, Block, Cursor, NewOp, Operation, Value};
use flow::{Flow, all_of, narrow};

const MAX_NESTING: usize = 100;
const MAX_UNITS: usize = 1 << 20;

/// A value that picks one of a `Switch`'s outputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Selector<'c> {
    pub value: Value<'c>,
    pub ways: usize,
    /// It is a number and not a flag.
    pub is_index: bool,
}

/// A selector with the output that it picks. False is 0 and true is 1.
pub type Choice<'c> = (Selector<'c>, usize);

/// Something that runs as a whole or not at all.
pub struct Unit<'c> {
    pub op: Operation<'c>,
    pub kind: Kind<'c>,
    /// It runs when all of these hold. A selector comes after the choices that computing it needs.
    pub guard: Vec<Choice<'c>>,
    /// The units of the same loop that must run first.
    pub after: Vec<usize>,
    /// The innermost loop around it.
    pub owner: Option<usize>,
}

pub enum Kind<'c> {
    Island,
    /// One decision of a `Merge`: the results are the arm that the selector picks.
    Join {
        selector: Selector<'c>,
        arms: Vec<Vec<Value<'c>>>,
        results: Vec<Value<'c>>,
    },
    Loop(Loop<'c>),
}

#[derive(Default)]
pub struct Loop<'c> {
    /// The result of the `LoopCond`, and its guard.
    pub condition: Option<(Value<'c>, Vec<Choice<'c>>)>,
    pub variables: Vec<Variable<'c>>,
}

pub struct Variable<'c> {
    pub current: Value<'c>,
    pub initial: Value<'c>,
    pub next: Value<'c>,
}

#[derive(Default)]
pub struct Plan<'c> {
    pub units: Vec<Unit<'c>>,
    pub aliases: FxHashMap<Value<'c>, Value<'c>>,
    /// The sink of each loop variable, and the frames of its `Merge`.
    heads: Vec<(Operation<'c>, Vec<Option<usize>>)>,
    back_edges: FxHashMap<Operation<'c>, Flow<'c>>,
    /// A value that has none is always dead.
    flows: FxHashMap<Value<'c>, Flow<'c>>,
    /// The names of the frames that have a back edge. Any other frame just runs once.
    repeating: FxHashSet<Option<String>>,
    loops: FxHashMap<(Option<usize>, Option<String>), usize>,
}

pub fn find(graph: Block) -> Result<Plan> {
    let ops = graph.operations();
    let heads = ops.iter().filter(|&&op| is_loop_head(op)).flat_map(|op| op.operands());
    let entries = heads.filter_map(Value::producer).filter(|op| op.name() == ENTER);
    let mut plan =
        Plan { repeating: entries.map(|op| op.text_attr("frame_name")).collect(), ..Plan::default() };
    for op in ops {
        match op.name() {
            SOURCE => {}
            FETCH => plan.fetch(op)?,
            TRIGGER => plan.trigger(op)?,
            MERGE if is_loop_head(op) => plan.loop_head(op)?,
            MERGE => plan.merge(op)?,
            _ => plan.strict(op)?,
        }
    }
    plan.check_loops()?;
    Ok(plan)
}

fn comes_from(value: Value, name: &str) -> bool {
    value.producer().is_some_and(|op| op.name() == name)
}

fn is_loop_head(op: Operation) -> bool {
    op.name() == MERGE && data(op.operands()).into_iter().any(|value| comes_from(value, SOURCE))
}

/// The value of which this is a copy. Switches on copies of one value make the same choice.
fn origin(mut value: Value) -> Value {
    while let Some(op) = value.producer() {
        value = match (op.name(), &op.operands()[..]) {
            (ISLAND, _) => op.regions()[0].yielded()[value.index()],
            ("tf.Identity", &[copied]) | (SWITCH | SWITCH_N | ENTER, &[copied, ..]) => copied,
            _ => break,
        };
    }
    value
}

/// The output that a constant selector picks. An index out of range picks the last.
fn constant_choice(selector: Selector) -> Option<usize> {
    let op = selector.value.producer().filter(|op| op.name() == "tf.Const")?;
    let Attr::Dense(value) = op.attr("value")? else { return None };
    let number = value.scalars().next().filter(|_| value.dims().is_empty())?.to_complex().re;
    Some(if number < 0.0 { usize::MAX } else { number as usize }.min(selector.ways - 1))
}

/// A `Merge`'s `value_index`, made outside the graph.
fn index_constant<'c>(merge: Operation<'c>, index: usize) -> Result<Value<'c>> {
    let attrs = [("value", Attr::Dense(Tensor::new(&[], &[index as i32])?))];
    let results = [(&TensorType::new(DType::I32, [])).into()];
    let new = NewOp { name: "tf.Const", attrs: &attrs, results: &results, ..NewOp::default() };
    let graph = merge.parent().unwrap_or(merge);
    Ok(merge.context().create(Cursor::start(graph.block()), merge.location(), new).results()[0])
}

impl<'c> Plan<'c> {
    /// The flow of an operand of `user`. What comes from outside the graph is always alive.
    fn flow(&self, user: Operation<'c>, value: Value<'c>) -> Result<Option<Flow<'c>>> {
        if comes_from(value, SOURCE) {
            return Err(unstructured(user, "only a Merge can use a NextIteration"));
        }
        Ok(if value.block() == user.block() {
            self.flows.get(&value).cloned()
        } else {
            Some(Flow::default())
        })
    }

    /// What those of `values` that may be alive come after. Whether they are makes no difference.
    fn orderings(&self, user: Operation<'c>, values: Vec<Value<'c>>) -> Result<Vec<Flow<'c>>> {
        let flows = values.into_iter().map(|value| self.flow(user, value)).flatten_ok();
        flows.map_ok(|flow| Flow { guard: Vec::new(), ..flow }).collect()
    }

    fn set_results(&mut self, op: Operation<'c>, flow: &Flow<'c>) {
        self.flows.extend(op.results().into_iter().map(|result| (result, flow.clone())));
    }

    /// Adds a unit, and returns the flow of its results.
    fn add(&mut self, op: Operation<'c>, kind: Kind<'c>, flow: Flow<'c>) -> Result<Flow<'c>> {
        if self.units.len() == MAX_UNITS {
            return Err(Error::Limit(format!("the graph's control flow has over {MAX_UNITS} parts")));
        }
        self.units.push(Unit { op, kind, guard: flow.guard.clone(), owner: flow.owner(), after: flow.after });
        Ok(Flow { after: vec![self.units.len() - 1], ..flow })
    }

    /// The loop whose own frame a value is in.
    fn loop_of(&mut self, flow: &Flow) -> Option<&mut Loop<'c>> {
        match &mut self.units[(*flow.frames.last()?)?].kind {
            Kind::Loop(found) => Some(found),
            _ => None,
        }
    }

    /// An op that is dead as soon as one input is.
    fn strict(&mut self, op: Operation<'c>) -> Result<()> {
        let mut used = inputs(op);
        if op.name() == SINK {
            used.remove(0);
        }
        let flows: Option<Vec<_>> = used.into_iter().map(|value| self.flow(op, value)).try_collect()?;
        let Some(mut flow) = flows.map(|flows| all_of(op, &flows)).transpose()?.flatten() else {
            return Ok(());
        };
        match op.name() {
            ISLAND => flow = self.add(op, Kind::Island, flow)?,
            SINK => drop(self.back_edges.insert(op, flow.clone())),
            ENTER => self.enter(op, &mut flow)?,
            EXIT => self.exit(op, &mut flow)?,
            LOOP_COND => {
                let condition = (op.results()[0], flow.guard.clone());
                if self.loop_of(&flow).and_then(|found| found.condition.replace(condition)).is_some() {
                    return Err(unstructured(op, "its loop has another LoopCond"));
                }
            }
            _ => {}
        }
        self.set_results(op, &flow);
        if op.name() != ISLAND {
            self.aliases.extend(data(op.results()).into_iter().map(|result| (result, op.operands()[0])));
        }
        if [SWITCH, SWITCH_N].contains(&op.name()) {
            self.switch(op, &flow);
        }
        Ok(())
    }

    fn switch(&mut self, op: Operation<'c>, flow: &Flow<'c>) {
        let outputs = data(op.results());
        let selector = Selector {
            value: origin(op.operands()[1]),
            ways: outputs.len(),
            is_index: op.name() == SWITCH_N,
        };
        let constant = if selector.ways == 1 { Some(0) } else { constant_choice(selector) };
        for (way, output) in outputs.into_iter().enumerate() {
            let mut flow = flow.clone();
            let alive =
                constant.map_or_else(|| narrow(&mut flow.guard, &[(selector, way)]), |picked| picked == way);
            if alive {
                self.flows.insert(output, flow);
            } else {
                self.flows.remove(&output);
            }
        }
    }

    /// A `ControlTrigger` runs after its inputs, dead or alive.
    fn trigger(&mut self, op: Operation<'c>) -> Result<()> {
        let flows = self.orderings(op, op.operands())?;
        if flows.is_empty() {
            // It orders nothing, and dead inputs do not tell its frame.
            for (user, _) in op.results()[0].uses() {
                user.set_operands(
                    &user.operands().into_iter().filter(|value| value.producer() != Some(op)).collect_vec(),
                );
            }
        } else if let Some(flow) = all_of(op, &flows)? {
            self.set_results(op, &flow);
        }
        Ok(())
    }

    fn fetch(&self, op: Operation<'c>) -> Result<()> {
        for value in data(op.operands()) {
            let why = match self.flow(op, value)? {
                Some(flow) if !flow.frames.is_empty() => "is inside a loop",
                Some(flow) if flow.guard.is_empty() => continue,
                _ => "may be dead, since a Switch can send its input the other way",
            };
            let node = value.producer().unwrap_or(op).location();
            return Err(unsupported!(
                "output {} of node `{node}` cannot be fetched: it {why}",
                value.index()
            ));
        }
        Ok(())
    }
}
