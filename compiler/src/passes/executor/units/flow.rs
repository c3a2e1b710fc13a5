//! The choices and the loop frames under which a value is alive.

use itertools::Itertools;

use super::{Choice, MAX_NESTING};
use crate::error::{Error, Result};
use crate::ir::Operation;

/// When and where a value is alive.
#[derive(Clone, Default)]
pub(super) struct Flow<'c> {
    /// The frames around it, outermost first, each with its loop if it repeats.
    pub frames: Vec<Option<usize>>,
    pub guard: Vec<Choice<'c>>,
    pub after: Vec<usize>,
}

impl Flow<'_> {
    pub(super) fn owner(&self) -> Option<usize> {
        self.frames.iter().rev().find_map(|&frame| frame)
    }
}

pub(super) fn contradicts<'c>(guard: &[Choice<'c>], (selector, way): Choice<'c>) -> bool {
    guard.iter().any(|other| other.0 == selector && other.1 != way)
}

/// Adds choices to a guard, and returns whether it can still hold.
pub(super) fn narrow<'c>(guard: &mut Vec<Choice<'c>>, choices: &[Choice<'c>]) -> bool {
    choices.iter().all(|&choice| {
        if !guard.contains(&choice) {
            guard.push(choice);
        }
        !contradicts(guard, choice)
    })
}

/// The flow of a node that needs all of these, unless they exclude each other.
pub(super) fn all_of<'c>(op: Operation, flows: &[Flow<'c>]) -> Result<Option<Flow<'c>>> {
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
