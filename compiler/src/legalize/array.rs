//! The contents of a TensorArray.

use super::{List, Slot};

/// A TensorArray. Its two lists have one length.
#[derive(Clone)]
pub struct Array<'c> {
    pub elements: List<'c>,
    /// For each element, what has been done to it.
    pub marks: List<'c>,
    /// A write past the end lengthens it.
    pub grows: bool,
    /// An element can be read only once.
    pub clears: bool,
    /// Writes to one element add up, as gradients do.
    pub accumulates: bool,
}

/// What joins the name of a TensorArray to that of the source of its gradients.
const GRADIENT: char = '\0';

impl Array<'_> {
    pub fn gradient_slot(forward: &str, source: &str) -> Slot {
        format!("{forward}{GRADIENT}{source}").into()
    }

    /// The slot of the array that this slot has the gradients of.
    pub(super) fn forward_slot(slot: &str) -> Option<Slot> {
        slot.rsplit_once(GRADIENT).map(|(forward, _)| forward.into())
    }

    /// The array's gradients before any is written.
    pub(super) fn gradients(&self) -> Self {
        let (elements, marks) = (self.elements.zeros_like(), self.marks.zeros_like());
        Self { elements, marks, grows: false, clears: true, accumulates: true }
    }
}
