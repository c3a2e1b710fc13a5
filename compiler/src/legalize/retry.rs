//! Undoing an attempt at a region, so that it can be lowered another way.

use super::Lowering;
use super::state::State;
use crate::error::{Error, Refusal};
use crate::ir::{Block, Operation};

/// A point in the lowering to go back to.
#[derive(Clone)]
pub(super) struct Checkpoint<'c> {
    pub state: State<'c>,
    pub checks: usize,
    refusals: usize,
}

impl<'c> Lowering<'c> {
    pub(super) fn checkpoint(&self) -> Checkpoint<'c> {
        Checkpoint {
            state: self.state.borrow().clone(),
            checks: self.checks.borrow().len(),
            refusals: self.refusals.borrow().len(),
        }
    }

    /// `regions` are those that no op has taken. Ops that were made are now unused, and go later.
    pub(super) fn roll_back(&self, to: Checkpoint<'c>, regions: impl IntoIterator<Item = Block<'c>>) {
        self.state.replace(to.state);
        self.checks.borrow_mut().truncate(to.checks);
        self.refusals.borrow_mut().truncate(to.refusals);
        regions.into_iter().flat_map(Block::operations).for_each(Operation::erase);
    }

    pub(super) fn refusals_since(&self, checkpoint: &Checkpoint) -> Vec<Refusal> {
        self.refusals.borrow()[checkpoint.refusals..].to_vec()
    }

    pub(super) fn refuse(&self, op: Operation, error: Error) {
        let (node, name) = (op.location().to_string(), op.shown_name());
        if let (Some(argument), Error::NotConstant { what, .. }) = (self.b.take_blocking_loop(), &error) {
            self.blamed.borrow_mut().insert(argument.block(), format!("{what} of `{node}`"));
        }
        self.refusals.borrow_mut().push(Refusal { node, op: name, error });
    }

    /// What had to be constant, if that was refused because it changes in this loop body.
    pub(super) fn blame(&self, body: Block<'c>) -> Option<String> {
        self.blamed.borrow_mut().remove(&body)
    }
}
