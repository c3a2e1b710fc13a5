//! Which values are known at compile time, and what they are.
//!
//! Nothing is folded as it is built. A value is computed when someone asks for it, from the ops
//! that produce it, and small answers are remembered.

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::Argument;
use tf2hlo_tensor::{Tensor, Tensors};

use super::{Builder, Value};
use crate::error::{Error, Result, Unknown};
use crate::eval::{self, Blocked, Evaluator};
use crate::ir;

/// Roughly the number of elements computed for a value that is nice to know, and for one that
/// must be known.
const OPTIONAL_WORK: u64 = 1 << 22;
/// The same for a value that every call would otherwise compute again.
const WEIGHT_WORK: u64 = 1 << 24;
const REQUIRED_WORK: u64 = 1 << 31;
const REMEMBERED_BYTES: usize = 1 << 16;

pub(super) struct Knowledge<'c> {
    offered: Tensors,
    /// The offered inputs whose values the program relies on.
    fixed: RefCell<Tensors>,
    assumed: RefCell<FxHashMap<ir::Value<'c>, Tensor>>,
    values: RefCell<FxHashMap<ir::Value<'c>, Tensor>>,
    /// Whether anything that is plainly unknown feeds a value.
    obstacles: RefCell<FxHashMap<ir::Value<'c>, Option<Blocked<'c>>>>,
    /// Values that were not worth the optional work.
    abandoned: RefCell<FxHashSet<ir::Value<'c>>>,
    /// The work left for a value that must be known. It shrinks each time that it is not enough, so
    /// that many such values take little longer to refuse than one.
    patience: Cell<u64>,
    /// The argument of the loop that last kept a required value from being known.
    blocking_loop: RefCell<Option<ir::Value<'c>>>,
    /// Whether [`Builder::without_data`] holds anything back, and whether it is doing so now.
    guards_lists: Cell<bool>,
    hides_data: Cell<bool>,
}

impl Knowledge<'_> {
    pub fn new(offered: Tensors) -> Self {
        Self {
            offered,
            fixed: RefCell::default(),
            assumed: RefCell::default(),
            values: RefCell::default(),
            obstacles: RefCell::default(),
            abandoned: RefCell::default(),
            patience: Cell::new(REQUIRED_WORK),
            blocking_loop: RefCell::default(),
            guards_lists: Cell::default(),
            hides_data: Cell::default(),
        }
    }
}

impl<'c> eval::Source<'c> for Builder<'c> {
    fn lookup(&self, value: ir::Value<'c>) -> Option<Tensor> {
        let knowledge = &self.knowledge;
        match self.meaning(value) {
            Some(Argument::Weight { value, .. }) => Some(value).filter(|_| !knowledge.hides_data.get()),
            Some(Argument::Input { name }) => knowledge.fixed.borrow().get(&name).cloned(),
            _ => knowledge.assumed.borrow().get(&value).or(knowledge.values.borrow().get(&value)).cloned(),
        }
    }

    fn is_open(&self, value: ir::Value<'c>, estimating: bool) -> bool {
        // An estimate that took an open size for unknown data could be too low.
        if estimating {
            self.pin_open_parts(value);
        }
        !self.open_parts(value).is_empty()
    }

    fn remember(&self, value: ir::Value<'c>, tensor: &Tensor) {
        if tensor.bytes().len() <= REMEMBERED_BYTES {
            self.knowledge.values.borrow_mut().insert(value, tensor.clone());
        }
    }
}

impl<'c> Builder<'c> {
    /// The value that the program was specialized on for this input, if it was.
    pub fn fixed_input(&self, name: &str) -> Option<Tensor> {
        self.knowledge.fixed.borrow().get(name).cloned()
    }

    pub fn keep_lists_from_data(&self, is_on: bool) {
        self.knowledge.guards_lists.set(is_on);
    }

    /// Runs what requires the length of a list. If lists are kept from data, that may use only the inputs
    /// that are single integers, and no weights: a length that a network decides is data.
    pub fn without_data<T>(&self, require: impl FnOnce() -> T) -> T {
        let knowledge = &self.knowledge;
        if !knowledge.guards_lists.get() {
            return require();
        }
        knowledge.hides_data.set(true);
        let required = require();
        knowledge.hides_data.set(false);
        self.forget_obstacles();
        required
    }

    /// Lets compile-time evaluation take `value` to be `tensor`. That is sound where the outputs
    /// are thrown away otherwise, as they are after a failed check.
    pub fn assume(&self, value: Value<'c>, tensor: Tensor) {
        self.knowledge.assumed.borrow_mut().insert(value.raw, tensor);
    }

    /// The values that [`Self::assume`] was told of.
    pub fn assumed_values(&self) -> FxHashSet<ir::Value<'c>> {
        self.knowledge.assumed.borrow().keys().copied().collect()
    }

    /// Goes back to what is certain, before anything is rewritten on the strength of it.
    pub fn drop_assumptions(&self) {
        self.knowledge.assumed.take();
        self.knowledge.values.take();
        self.knowledge.obstacles.take();
    }

    pub(super) fn forget_obstacles(&self) {
        self.knowledge.obstacles.take();
    }

    fn pin_open_parts(&self, value: ir::Value<'c>) {
        for size in self.open_parts(value) {
            size.pin();
        }
    }

    /// An argument of the loop behind the last [`Unknown::Loop`].
    pub fn take_blocking_loop(&self) -> Option<ir::Value<'c>> {
        self.knowledge.blocking_loop.take()
    }

    /// Looks for an obstacle without computing anything, in time linear over all calls.
    fn obstacle(&self, target: ir::Value<'c>) -> Option<Blocked<'c>> {
        let mut obstacles = self.knowledge.obstacles.borrow_mut();
        let mut stack = vec![target];
        while let Some(&value) = stack.last() {
            if obstacles.contains_key(&value) {
                stack.pop();
                continue;
            }
            let needs = match eval::Source::lookup(self, value) {
                Some(_) => Ok(Vec::new()),
                None if self.is_open() && !self.open_parts(value).is_empty() => Err(Blocked::Open(value)),
                None => eval::certain_needs(value),
            };
            let found = match needs {
                Err(blocked) => Some(blocked),
                Ok(needs) => {
                    let found = needs.iter().find_map(|need| obstacles.get(need).cloned().flatten());
                    let open = needs.into_iter().filter(|need| !obstacles.contains_key(need));
                    let before = stack.len();
                    stack.extend(open.filter(|_| found.is_none()));
                    if stack.len() > before {
                        continue;
                    }
                    found
                }
            };
            obstacles.insert(value, found);
        }
        obstacles[&target].clone()
    }

    fn evaluate(&self, value: ir::Value<'c>, work: u64) -> Result<Tensor, Blocked<'c>> {
        match self.obstacle(value) {
            Some(blocked) => Err(blocked),
            None => Evaluator::new(self, work).evaluate(value),
        }
    }
}

impl Value<'_> {
    /// Whether this may be computable from constants and weights alone. It computes nothing.
    pub fn is_fixed(self) -> bool {
        self.builder.obstacle(self.raw).is_none()
    }

    /// The value, if constants and weights decide it with little work.
    pub fn known(self) -> Option<Tensor> {
        let abandoned = &self.builder.knowledge.abandoned;
        if !self.is_fixed() || abandoned.borrow().contains(&self.raw) {
            return None;
        }
        let found = self.builder.evaluate(self.raw, OPTIONAL_WORK).ok();
        if found.is_none() {
            abandoned.borrow_mut().insert(self.raw);
        }
        found
    }

    /// The value, if constants and weights decide it, with work in proportion to its size.
    pub fn compute(self) -> Option<Tensor> {
        let work = WEIGHT_WORK + 16 * self.ty.dims.iter().product::<i64>() as u64;
        self.is_fixed().then(|| Evaluator::multiplying(self.builder, work).evaluate(self.raw).ok())?
    }

    /// A likely upper bound on a count that a loop gives, where the data decide the count itself.
    pub fn estimate(self) -> Option<Tensor> {
        Evaluator::estimating(self.builder, REQUIRED_WORK / 2).evaluate(self.raw).ok()
    }

    /// The value, specializing the program on the inputs that it comes from if they were offered.
    /// `what` names it in the error.
    pub fn require(self, what: &str) -> Result<Tensor> {
        let (b, knowledge) = (self.builder, &self.builder.knowledge);
        // The evaluator relies on well-typed ops.
        b.take_fault()?;
        let fixed_before = knowledge.fixed.borrow().len();
        let may_fix =
            |x: &&Tensor| !knowledge.hides_data.get() || x.dims().is_empty() && x.dtype().is_integer();
        let why = loop {
            match b.evaluate(self.raw, knowledge.patience.get()) {
                Ok(tensor) => return Ok(tensor),
                Err(Blocked::Op(name)) => break Unknown::Op(name.to_owned()),
                Err(Blocked::Open(value)) => {
                    b.pin_open_parts(value);
                    b.forget_obstacles();
                }
                Err(Blocked::TooLarge) => {
                    knowledge.patience.update(|work| (work / 4).max(OPTIONAL_WORK));
                    break Unknown::TooLarge;
                }
                Err(Blocked::Argument(argument)) => match b.meaning(argument) {
                    Some(Argument::Input { name }) => match knowledge.offered.get(&name).filter(may_fix) {
                        Some(tensor) => {
                            knowledge.fixed.borrow_mut().insert(name, tensor.clone());
                            knowledge.obstacles.take();
                        }
                        None => break Unknown::Input(name),
                    },
                    Some(Argument::State { name, .. }) if !name.starts_with(tf2hlo_program::RANDOM_STATE) => {
                        break Unknown::Variable(name);
                    }
                    Some(_) => break Unknown::Random,
                    None => {
                        knowledge.blocking_loop.replace(Some(argument));
                        break Unknown::Loop;
                    }
                },
            }
        };
        // A caller may go on without the value, and then the inputs need not be fixed.
        if knowledge.fixed.borrow().len() > fixed_before {
            knowledge.fixed.borrow_mut().truncate(fixed_before);
            knowledge.obstacles.take();
            knowledge.values.take();
        }
        Err(Error::NotConstant { what: what.to_owned(), why })
    }
}
