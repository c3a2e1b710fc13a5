//! Carries a value to a user that its region does not enclose.
//!
//! A loop's body and exits may use what its condition computed: that is computed again. A branch may
//! use a value of an earlier branch on the same selector, as gradients do: that leaves the earlier
//! conditional as an optional, the way TensorFlow 2 does it.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::Shape;

use super::unstructured;
use crate::error::{Error, Result};
use crate::ir::{Attr, Block, Cursor, Element, Operation, Type, Value};
use crate::resources::is_pure;

const MAX_DEPTH: usize = 500;

pub fn repair(block: Block) -> Result<()> {
    Carrier::default().repair(block.walk())
}

#[derive(Default)]
struct Carrier<'c> {
    /// What stands for a value in a block. Users come in order, so it is before the later ones.
    carried: FxHashMap<(Value<'c>, Block<'c>), Value<'c>>,
    depth: usize,
}

fn optional() -> Type {
    Type::Tensor(Element::Variant, Shape::new(&[]))
}

/// Constants and integers may decide shapes, which they could not do from inside an optional.
fn is_better_repeated(op: Operation) -> bool {
    let is_integer = |result: Value| result.ty().dtype().is_some_and(|dtype| dtype.is_integer());
    let cheap =
        op.operands().is_empty() || op.name() == "tf.Identity" || op.results().into_iter().all(is_integer);
    cheap && op.regions().is_empty() && is_pure(op)
}

impl<'c> Carrier<'c> {
    fn repair(&mut self, users: Vec<Operation<'c>>) -> Result<()> {
        for user in users {
            for index in 0..user.operands().len() {
                let value = user.operands()[index];
                if !value.block().encloses(user.block()) {
                    user.set_operand(index, self.carry(value, user)?);
                }
            }
        }
        Ok(())
    }

    fn carry(&mut self, value: Value<'c>, user: Operation<'c>) -> Result<Value<'c>> {
        if value.block().encloses(user.block()) {
            return Ok(value);
        }
        if let Some(&carried) = self.carried.get(&(value, user.block())) {
            return Ok(carried);
        }
        if self.depth == MAX_DEPTH {
            let node = user.location();
            return Err(Error::Limit(format!(
                "node `{node}` needs a chain of over {MAX_DEPTH} nodes from another region"
            )));
        }
        self.depth += 1;
        let carried = self.find(value, user)?;
        self.depth -= 1;
        self.carried.insert((value, user.block()), carried);
        Ok(carried)
    }

    fn find(&mut self, value: Value<'c>, user: Operation<'c>) -> Result<Value<'c>> {
        let unreachable = || unstructured(user, "it uses a value that its loop or branch cannot reach");
        let owner = value.block().parent().ok_or_else(unreachable)?;
        match (owner.name(), &owner.regions()[..], value.producer()) {
            ("tf.WhileRegion", &[condition, body], None) if condition == value.block() => {
                let same = if body.encloses(user.block()) { body.arguments() } else { owner.results() };
                self.carry(same[value.index()], user)
            }
            ("tf.WhileRegion", &[condition, _], Some(op)) if condition == value.block() => {
                if !is_pure(op) {
                    return Err(unstructured(
                        op,
                        "it has state, and is used both in and after a loop's condition",
                    ));
                }
                self.repeat(op, value.index(), user)
            }
            ("tf.IfRegion" | "tf.CaseRegion", _, Some(op)) if is_better_repeated(op) => {
                self.repeat(op, value.index(), user)
            }
            ("tf.IfRegion" | "tf.CaseRegion", _, Some(op)) => {
                let mut wrapped = wrap(op, value);
                while !wrapped.block().encloses(user.block())
                    && let Some(owner) = wrapped
                        .block()
                        .parent()
                        .filter(|op| ["tf.IfRegion", "tf.CaseRegion"].contains(&op.name()))
                {
                    wrapped = hand_out(owner, wrapped);
                }
                let wrapped = self.carry(wrapped, user)?;
                let get = Cursor::Before(user).make(
                    op.location(),
                    "tf.OptionalGetValue",
                    &[wrapped],
                    &[value.ty().clone()],
                );
                get.set_attr("output_shapes", &Attr::List(vec![Attr::Shape(Shape::UNKNOWN)]));
                Ok(get.results()[0])
            }
            _ => Err(unreachable()),
        }
    }

    fn repeat(&mut self, op: Operation<'c>, result: usize, user: Operation<'c>) -> Result<Value<'c>> {
        let copy = op.copy_to(Cursor::Before(user));
        self.repair(copy.walk())?;
        Ok(copy.results()[result])
    }
}

fn wrap<'c>(producer: Operation<'c>, value: Value<'c>) -> Value<'c> {
    const WRAP: &str = "tf.OptionalFromValue";
    let existing = producer.next().filter(|next| next.name() == WRAP && next.operands() == [value]);
    let new = || Cursor::after(producer).make(producer.location(), WRAP, &[value], &[optional()]);
    existing.unwrap_or_else(new).results()[0]
}

/// Makes an optional in one branch a result of the conditional. It is empty after the other branches.
fn hand_out<'c>(conditional: Operation<'c>, wrapped: Value<'c>) -> Value<'c> {
    if let Some(index) = wrapped.block().yielded().iter().position(|&value| value == wrapped) {
        return conditional.results()[index];
    }
    let regions = conditional.regions();
    for end in regions.iter().filter_map(|region| region.terminator()) {
        let none =
            || Cursor::Before(end).make(end.location(), "tf.OptionalNone", &[], &[optional()]).results()[0];
        let added = if end.block() == wrapped.block() { wrapped } else { none() };
        end.set_operands(&end.operands().into_iter().chain([added]).collect_vec());
    }
    let types = [conditional.result_types(), vec![optional()]].concat();
    let results = conditional.remake(&conditional.operands(), &types, &regions).results();
    conditional.replace_with(&results);
    results[types.len() - 1]
}
