//! What a kernel makes of an input that seldom changes, such as a pattern or a tokenizer's model.

use std::sync::{Arc, Mutex, PoisonError};

use crate::prelude::*;

pub struct Cache<T>(Mutex<Option<(Tensor, Arc<T>)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Cache<T> {
    /// What `make` gave the last time, if `input` is still the same.
    pub fn get(&self, input: &Tensor, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        // A constant keeps its address, which saves comparing megabytes in each call.
        let is_same = |known: &Tensor| {
            !input.bytes().is_empty() && std::ptr::eq(known.bytes(), input.bytes()) || known == input
        };
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((known, made)) if is_same(known) => Ok(made.clone()),
            last => Ok(last.insert((input.clone(), make()?.into())).1.clone()),
        }
    }
}
