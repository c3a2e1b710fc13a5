//! Under which choices, in which loop and after what each node of a graph runs.
//!
//! The ops that only route a value leave no unit behind: their results are aliases, and they add to
//! the [`Flow`] that goes with the value.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::{
    ENTER, EXIT, FETCH, ISLAND, LOOP_COND, MERGE, SINK, SOURCE, SWITCH, SWITCH_N, TRIGGER, data, inputs,
    is_control, sink_of, unstructured,
};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Attr, Block, Cursor, NewOp, Operation, Value};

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

/// When and where a value is alive.
#[derive(Clone, Default)]
struct Flow<'c> {
    /// The frames around it, outermost first, each with its loop if it repeats.
    frames: Vec<Option<usize>>,
    guard: Vec<Choice<'c>>,
    after: Vec<usize>,
}

impl Flow<'_> {
    fn owner(&self) -> Option<usize> {
        self.frames.iter().rev().find_map(|&frame| frame)
    }
}

/// An input of a `Merge`, as the values that it gives to the results.
type Candidate<'c> = (Vec<Value<'c>>, Flow<'c>);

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

fn contradicts<'c>(guard: &[Choice<'c>], (selector, way): Choice<'c>) -> bool {
    guard.iter().any(|other| other.0 == selector && other.1 != way)
}

/// Adds choices to a guard, and returns whether it can still hold.
fn narrow<'c>(guard: &mut Vec<Choice<'c>>, choices: &[Choice<'c>]) -> bool {
    choices.iter().all(|&choice| {
        if !guard.contains(&choice) {
            guard.push(choice);
        }
        !contradicts(guard, choice)
    })
}

/// The flow of a node that needs all of these, unless they exclude each other.
fn all_of<'c>(op: Operation, flows: &[Flow<'c>]) -> Result<Option<Flow<'c>>> {
    let mut joined =
        Flow { frames: flows.first().map(|flow| flow.frames.clone()).unwrap_or_default(), ..Flow::default() };
    for flow in flows.iter().sorted_by_key(|flow| std::cmp::Reverse(flow.guard.len())) {
        if flow.frames != joined.frames {
            return Err(op.error("has inputs from different loop frames"));
        }
        if !narrow(&mut joined.guard, &flow.guard) {
            return Ok(None);
        }
    }
    if joined.guard.len().max(joined.frames.len()) > MAX_NESTING {
        return Err(Error::Limit(format!("control flow is nested over {MAX_NESTING} deep")));
    }
    joined.after = flows.iter().flat_map(|flow| flow.after.iter().copied()).unique().collect();
    Ok(Some(joined))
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
        let flows: Option<Vec<_>> =
            used.into_iter().unique().map(|value| self.flow(op, value)).try_collect()?;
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

    fn enter(&mut self, op: Operation<'c>, flow: &mut Flow<'c>) -> Result<()> {
        let name = op.text_attr("frame_name");
        if !self.repeating.contains(&name) {
            flow.frames.push(None);
            return Ok(());
        }
        let mut users = op.results().into_iter().flat_map(Value::uses);
        if op.attr("is_constant") != Some(Attr::Bool(true))
            && let Some((user, _)) = users.find(|&(user, _)| !is_loop_head(user))
        {
            return Err(unstructured(user, "it uses a value that only the loop's first iteration has"));
        }
        let index = *self.loops.entry((flow.owner(), name)).or_insert(self.units.len());
        if index == self.units.len() {
            let outside = Flow { frames: flow.frames.clone(), ..Flow::default() };
            self.add(op, Kind::Loop(Loop::default()), outside)?;
        }
        self.units[index].after.append(&mut flow.after);
        flow.frames.push(Some(index));
        Ok(())
    }

    fn exit(&mut self, op: Operation<'c>, flow: &mut Flow<'c>) -> Result<()> {
        let condition = self.loop_of(flow).and_then(|found| Some(found.condition.as_ref()?.0));
        let frame = flow.frames.pop().ok_or_else(|| op.error("is not inside a loop frame"))?;
        if let Some(index) = frame {
            let ends = |&(selector, way): &Choice<'c>| Some(selector.value) == condition && way == 0;
            let position = flow.guard.iter().position(ends);
            flow.guard.remove(
                position.ok_or_else(|| unstructured(op, "it does not wait for a LoopCond to be false"))?,
            );
            flow.after = vec![index];
        }
        Ok(())
    }

    /// The `Merge` of a loop variable's initial and next values.
    fn loop_head(&mut self, op: Operation<'c>) -> Result<()> {
        let malformed = || unstructured(op, "a loop's Merge takes one Enter and one NextIteration");
        let operands = data(op.operands());
        let first =
            operands.iter().position(|&value| comes_from(value, ENTER)).filter(|_| operands.len() == 2);
        let first = first.ok_or_else(malformed)?;
        let sink = operands[1 - first].producer().and_then(sink_of).ok_or_else(malformed)?;
        let Some(flow) = self.flow(op, operands[first])? else { return Ok(()) };

        let results = op.results();
        let mut variables =
            vec![Variable { current: results[0], initial: operands[first], next: sink.operands()[1] }];
        if results[1].is_used() {
            let (initial, next) = (index_constant(op, first)?, index_constant(op, 1 - first)?);
            variables.push(Variable { current: results[1], initial, next });
        }
        self.loop_of(&flow).ok_or_else(malformed)?.variables.extend(variables);
        if !narrow(&mut self.units[flow.owner().ok_or_else(malformed)?].guard, &flow.guard) {
            return Err(unstructured(op, "the variables of its loop come from opposite branches"));
        }
        self.heads.push((sink, flow.frames.clone()));
        self.set_results(op, &flow);
        Ok(())
    }

    fn merge(&mut self, op: Operation<'c>) -> Result<()> {
        let results = &op.results()[..1 + usize::from(op.results()[1].is_used())];
        let (controls, operands): (Vec<_>, Vec<_>) = op.operands().into_iter().partition(is_control);
        let mut candidates = Vec::new();
        for (index, &value) in operands.iter().enumerate() {
            if let Some(flow) = self.flow(op, value)? {
                let index = results.get(1).map(|_| index_constant(op, index)).transpose()?;
                candidates.push(([value].into_iter().chain(index).collect(), flow));
            }
        }
        let Some((_, first)) = candidates.first() else { return Ok(()) };
        let mut shared = first.guard.clone();
        shared.retain(|choice| candidates.iter().all(|(_, flow)| flow.guard.contains(choice)));
        // Only for its check that the inputs are in one frame.
        all_of(op, &self.orderings(op, operands)?)?;

        let (values, flow) = self.choose(op, &candidates.iter().collect_vec(), shared)?;
        self.aliases.extend(results.iter().copied().zip(values));
        if let Some(flow) = all_of(op, &[vec![flow], self.orderings(op, controls)?].concat())? {
            self.set_results(op, &flow);
        }
        Ok(())
    }

    /// Decides among the inputs of a `Merge` that the choices in `guard` have left. If several are
    /// alive, TensorFlow takes whichever comes first in time, and we take the first in order.
    fn choose(
        &mut self,
        op: Operation<'c>,
        left: &[&Candidate<'c>],
        guard: Vec<Choice<'c>>,
    ) -> Result<Candidate<'c>> {
        let open =
            |(_, flow): &Candidate<'c>| flow.guard.iter().copied().find(|choice| !guard.contains(choice));
        if let Some((values, flow)) = left.iter().find(|candidate| open(candidate).is_none()) {
            return Ok((values.clone(), Flow { guard, ..flow.clone() }));
        }
        let (selector, _) = (left.iter().find_map(|candidate| open(candidate)))
            .ok_or_else(|| unstructured(op, "its inputs may all be dead, and not through one Switch"))?;
        if guard.len() > MAX_NESTING {
            return Err(Error::Limit(format!("control flow is nested over {MAX_NESTING} deep")));
        }
        let (mut arms, mut after) = (Vec::new(), Vec::new());
        for way in 0..selector.ways {
            let possible =
                left.iter().copied().filter(|(_, flow)| !contradicts(&flow.guard, (selector, way)));
            let (values, flow) =
                self.choose(op, &possible.collect_vec(), [&guard[..], &[(selector, way)]].concat())?;
            arms.push(values);
            after.extend(flow.after);
        }
        // These stand for the results until there is an op that has them.
        let results = op.context().block(&op.result_types()[..arms[0].len()]).arguments();
        let flow = Flow { frames: left[0].1.frames.clone(), guard, after };
        Ok((results.clone(), self.add(op, Kind::Join { selector, arms, results }, flow)?))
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

    /// Every variable of a loop must go round exactly when its `LoopCond` is true.
    fn check_loops(&self) -> Result<()> {
        for (sink, frames) in &self.heads {
            let Some(Unit { op, kind: Kind::Loop(found), guard, .. }) =
                frames.last().and_then(|&frame| self.units.get(frame?))
            else {
                continue;
            };
            let (condition, tested) =
                found.condition.as_ref().ok_or_else(|| unstructured(*op, "its loop has no LoopCond"))?;
            if tested.len() != guard.len() || !tested.iter().all(|choice| guard.contains(choice)) {
                return Err(unstructured(*op, "its loop's variables and LoopCond are in different branches"));
            }
            let holds =
                |choice: &Choice<'c>| guard.contains(choice) || (choice.0.value, choice.1) == (*condition, 1);
            if !self
                .back_edges
                .get(sink)
                .is_some_and(|flow| flow.frames == *frames && flow.guard.iter().all(holds))
            {
                return Err(unstructured(*sink, "it does not run in every iteration of its loop"));
            }
        }
        Ok(())
    }
}
