//! Tensors that are computed from weights once, and then shared by the programs for all sizes.
//!
//! A tensor is found again by its recipe: the ops that make it, written out, with each weight named
//! by its address. So it does not matter which pass asks for it, or where it stands in the program.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tf2hlo_program::Argument;
use tf2hlo_tensor::Tensor;

use super::{Builder, Value};
use crate::error::Result;
use crate::ir::{self, Operation};

/// A smaller tensor is cheaper to compute again than to look up.
const MIN_ELEMENTS: i64 = 1 << 10;
/// Keeps the work of writing recipes linear in the size of a program.
const MAX_OPS: usize = 256;

#[derive(Default)]
pub struct WeightCache(Mutex<FxHashMap<String, Arc<Derived>>>);

struct Derived {
    /// Keeps the addresses in the recipe from being used for other tensors.
    _weights: Vec<Tensor>,
    tensor: OnceCell<Option<Tensor>>,
}

impl WeightCache {
    /// Frees what no program holds, such as tables for sizes that are no longer in use.
    pub fn drop_unused(&self) {
        self.0.lock().retain(|_, derived| {
            let is_held = derived.tensor.get().and_then(Option::as_ref).is_some_and(Tensor::is_shared);
            is_held || Arc::strong_count(derived) > 1
        });
    }
}

impl Builder<'_> {
    /// Makes [`Value::derive`] look in this cache, and add to it.
    pub fn share_weights(&self, cache: &Arc<WeightCache>) {
        self.weight_cache.replace(Some(cache.clone()));
    }
}

impl Value<'_> {
    /// What `make` computes from this fixed value, unless an earlier program has it already. `form`
    /// must state all else that the result depends on.
    pub fn derive(
        self,
        form: impl Debug,
        make: impl FnOnce() -> Result<Option<Tensor>>,
    ) -> Result<Option<Tensor>> {
        let cache = self.builder.weight_cache.borrow().clone().filter(|_| self.count() >= MIN_ELEMENTS);
        let Some(cache) = cache else { return make() };
        let mut recipe = Recipe {
            b: self.builder,
            text: format!("{form:?}\n"),
            numbers: FxHashMap::default(),
            weights: Vec::new(),
            ops: 0,
        };
        let Some(number) = recipe.value(self.raw) else { return make() };
        let new = || Arc::new(Derived { _weights: recipe.weights, tensor: OnceCell::new() });
        let derived = cache.0.lock().entry(format!("{}{number}", recipe.text)).or_insert_with(new).clone();
        derived.tensor.get_or_try_init(make).cloned()
    }

    /// Like [`Self::compute`], for a tensor that becomes a weight of the program.
    pub fn compute_weight(self) -> Result<Option<Tensor>> {
        self.derive("itself", || Ok(self.compute()))
    }
}

struct Recipe<'c> {
    b: &'c Builder<'c>,
    text: String,
    numbers: FxHashMap<ir::Value<'c>, usize>,
    weights: Vec<Tensor>,
    ops: usize,
}

impl<'c> Recipe<'c> {
    /// Writes what makes the value, and gives its number. It fails if that is more than ops and weights.
    fn value(&mut self, value: ir::Value<'c>) -> Option<usize> {
        if let Some(&number) = self.numbers.get(&value) {
            return Some(number);
        }
        match (value.producer(), self.b.meaning(value)) {
            (Some(op), _) => self.op(op)?,
            (_, Some(Argument::Weight { value: weight, .. })) => {
                write!(self.text, "weight {:p}", weight.bytes()).ok()?;
                self.weights.push(weight);
                self.define(vec![value])?;
            }
            _ => return None,
        }
        self.numbers.get(&value).copied()
    }

    fn op(&mut self, op: Operation<'c>) -> Option<()> {
        self.ops = Some(self.ops + 1).filter(|&ops| ops <= MAX_OPS)?;
        let operands: Vec<_> = op.operands().into_iter().map(|x| self.value(x)).collect::<Option<_>>()?;
        write!(self.text, "{} {operands:?} {}", op.name(), op.attrs_as_text()).ok()?;
        for region in op.regions() {
            self.text.push('{');
            self.define(region.arguments())?;
            region.operations().into_iter().try_for_each(|inner| self.op(inner))?;
            self.text.push('}');
        }
        self.define(op.results())
    }

    fn define(&mut self, values: Vec<ir::Value<'c>>) -> Option<()> {
        for value in values {
            write!(self.text, " {}", value.tensor_type()?).ok()?;
            self.numbers.insert(value, self.numbers.len());
        }
        writeln!(self.text).ok()
    }
}
