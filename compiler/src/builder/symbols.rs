//! The symbols of a function with open sizes, what is assumed of them, and which values have them.
//!
//! The IR itself is always that of one sample call: its types and attributes are plain numbers. The
//! tables here say which of those numbers stand for expressions. Reading such a number plainly, as
//! [`Value::dims`] does, pins its symbols to the sample's values. So code that knows nothing of open
//! sizes makes a program for fewer calls, and never a wrong one.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Bounds, Expr, Guard, Relation, Symbol};

use super::size::{Size, SizedType, samples};
use super::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::Hlo;
use crate::ir::{self, Operation};

#[derive(Default)]
pub(super) struct Symbols<'c> {
    is_open: Cell<bool>,
    /// With the ranges that the guards leave.
    symbols: RefCell<Vec<Symbol>>,
    sample: RefCell<Vec<i64>>,
    guards: RefCell<Vec<Guard>>,
    guarded: RefCell<IndexSet<(Expr, Relation)>>,
    /// A symbol that a guard has made equal to a number or to another symbol is replaced in all of these.
    exprs: RefCell<Vec<Rc<Expr>>>,
    bounds: RefCell<FxHashMap<Expr, Bounds>>,
    sizes: RefCell<FxHashMap<ir::Value<'c>, Vec<Size<'c>>>>,
    details: RefCell<FxHashMap<Operation<'c>, Vec<Size<'c>>>>,
}

/// The open sizes of a finished function, for the pass that makes it static or dynamic.
pub struct OpenFunction<'c> {
    /// With the ranges that the guards leave.
    pub symbols: Vec<Symbol>,
    pub guards: Vec<Guard>,
    /// The sizes of each value that has an open one.
    pub sizes: FxHashMap<ir::Value<'c>, Vec<Expr>>,
    /// The open numbers among an op's attributes: a constant's elements, a slice's starts, the amounts
    /// before each axis of a pad, and the slice sizes of a gather.
    pub details: FxHashMap<Operation<'c>, Vec<Expr>>,
}

impl<'c> OpenFunction<'c> {
    /// The sizes of any value.
    pub fn sizes_of(&self, value: ir::Value<'c>) -> Vec<Expr> {
        let fixed = || value.tensor_type().iter().flat_map(|ty| &ty.dims).map(|&size| size.into()).collect();
        self.sizes.get(&value).cloned().unwrap_or_else(fixed)
    }
}

impl Symbols<'_> {
    pub fn expr(&self, index: usize) -> Rc<Expr> {
        self.exprs.borrow()[index].clone()
    }

    pub fn bounds(&self, expr: &Expr) -> Bounds {
        if let Some(&known) = self.bounds.borrow().get(expr) {
            return known;
        }
        let ranges: Vec<_> = self.symbols.borrow().iter().map(|symbol| symbol.range).collect();
        *self.bounds.borrow_mut().entry(expr.clone()).or_insert(expr.bounds(&ranges))
    }

    pub fn show(&self, expr: &Expr) -> String {
        expr.show(&Vec::from_iter(self.symbols.borrow().iter().map(|symbol| symbol.name.as_str())))
    }
}

impl<'c> Builder<'c> {
    /// Declares the function's symbols, with their values in the sample call.
    pub fn open_symbols(&'c self, symbols: &[Symbol], sample: &[i64]) -> Vec<Size<'c>> {
        let table = &self.symbols;
        table.is_open.set(true);
        table.symbols.replace(symbols.to_vec());
        table.sample.replace(sample.to_vec());
        table.exprs.replace((0..symbols.len()).map(|index| Expr::symbol(index).into()).collect());
        let size = |(index, &sample): (usize, &i64)| {
            let size = Size { sample, open: Some((self, index)) };
            // Many rules treat an empty tensor apart, so it is simplest to ask first.
            if size < 1 || symbols[index].range[0] == symbols[index].range[1] {
                self.replace_symbol(index, &sample.into());
            }
            size
        };
        sample.iter().enumerate().map(size).collect()
    }

    /// Whether the function has symbols.
    pub fn is_open(&self) -> bool {
        self.symbols.is_open.get()
    }

    pub fn guards(&self) -> Vec<Guard> {
        self.symbols.guards.borrow().clone()
    }

    /// Takes the tables out. From here on, the builder sees only the plain numbers of the IR.
    pub fn close_symbols(&self) -> OpenFunction<'c> {
        fn exprs<K: Eq + std::hash::Hash>(table: FxHashMap<K, Vec<Size>>) -> FxHashMap<K, Vec<Expr>> {
            let open = table.into_iter().filter(|(_, sizes)| any_open(sizes));
            open.map(|(key, sizes)| (key, sizes.iter().map(|size| Expr::clone(&size.expr())).collect()))
                .collect()
        }
        let table = &self.symbols;
        table.is_open.set(false);
        self.drop_assumptions();
        OpenFunction {
            sizes: exprs(table.sizes.take()),
            details: exprs(table.details.take()),
            symbols: table.symbols.take(),
            guards: table.guards.take(),
        }
    }

    /// None if its value for the sample overflows.
    pub(super) fn size_of(&'c self, expr: Expr) -> Option<Size<'c>> {
        let sample = expr.evaluate(&self.symbols.sample.borrow())?;
        if expr.as_constant().is_some() || self.symbols.bounds(&expr) == [sample; 2] {
            return Some(sample.into());
        }
        let mut exprs = self.symbols.exprs.borrow_mut();
        exprs.push(expr.into());
        Some(Size { sample, open: Some((self, exprs.len() - 1)) })
    }

    /// Takes for granted what holds for the sample, unless the ranges say so already.
    pub(super) fn guard(&self, expr: Expr, relation: Relation) {
        let [least, most] = self.symbols.bounds(&expr);
        let is_certain = match relation {
            Relation::Zero => least == most,
            Relation::NotZero => least > 0 || most < 0,
            Relation::NotNegative => least >= 0,
        };
        // At an end of its range, a size that differs from a number is beyond it, which narrows the range.
        if relation == Relation::NotZero && !is_certain && (least == 0 || most == 0) {
            let sign = Expr::from(if least == 0 { 1 } else { -1 });
            if let Some(beyond) = expr.times(&sign).and_then(|it| it.minus(&1.into())) {
                return self.guard(beyond, Relation::NotNegative);
            }
        }
        if !is_certain {
            self.record(expr.clone(), relation, false);
            self.learn(&expr, relation);
        }
    }

    fn record(&self, expr: Expr, relation: Relation, pins: bool) {
        if self.symbols.guarded.borrow_mut().insert((expr.clone(), relation)) {
            let node = self.location().to_string();
            self.symbols.guards.borrow_mut().push(Guard { expr, relation, node, pins });
        }
    }

    /// Uses a guard that makes two symbols equal, or that narrows the range of one.
    fn learn(&self, expr: &Expr, relation: Relation) {
        let symbols = Vec::from_iter(expr.symbols());
        let is_linear =
            expr.terms().iter().all(|(atoms, _)| matches!(atoms[..], [] | [tf2hlo_program::Atom::Symbol(_)]));
        let coefficients: Vec<_> = expr.terms().iter().map(|(_, coefficient)| *coefficient).collect();
        match (&symbols[..], relation) {
            _ if !is_linear => {}
            (&[first, second], Relation::Zero) if matches!(coefficients[..], [a, b] if a == b.wrapping_neg()) =>
            {
                let [least, most] = self.symbols.symbols.borrow()[second].range;
                self.narrow(first, [least, most]);
                self.replace_symbol(second, &Expr::symbol(first));
            }
            (&[only], Relation::Zero) => {
                let value = self.symbols.sample.borrow()[only];
                self.narrow(only, [value; 2]);
            }
            // factor * symbol + offset >= 0
            (&[only], Relation::NotNegative) => {
                let (offset, factor) = if let [offset, factor] = coefficients[..] {
                    (offset, factor)
                } else {
                    (0, coefficients[0])
                };
                let edge = offset.div_euclid(factor.saturating_abs());
                self.narrow(
                    only,
                    if factor > 0 { [edge.saturating_neg(), i64::MAX] } else { [i64::MIN, edge] },
                );
            }
            _ => {}
        }
    }

    fn narrow(&self, index: usize, [least, most]: Bounds) {
        let mut symbols = self.symbols.symbols.borrow_mut();
        let range = &mut symbols[index].range;
        *range = [range[0].max(least), range[1].min(most)];
        let [least, most] = *range;
        drop(symbols);
        self.symbols.bounds.take();
        if least == most {
            self.replace_symbol(index, &least.into());
        }
    }

    fn replace_symbol(&self, index: usize, by: &Expr) {
        for expr in self.symbols.exprs.borrow_mut().iter_mut().filter(|expr| expr.symbols().contains(&index))
        {
            // Where that overflows, the old form stays, and is just as true.
            *expr = expr.substitute(index, by).map_or_else(|| expr.clone(), Rc::new);
        }
        self.forget_obstacles();
    }

    pub(super) fn pin_symbols(&self, expr: &Expr) {
        for index in expr.symbols() {
            let value = self.symbols.sample.borrow()[index];
            let difference = Expr::symbol(index).minus(&value.into());
            self.record(
                difference.expect("a symbol less a size is a small expression"),
                Relation::Zero,
                true,
            );
            self.narrow(index, [value; 2]);
        }
        // Every expression of these symbols now has one value.
        let sample = self.symbols.sample.borrow();
        for known in self.symbols.exprs.borrow_mut().iter_mut().filter(|known| ***known == *expr) {
            *known = expr.evaluate(&sample).map_or_else(|| known.clone(), |value| Rc::new(value.into()));
        }
    }

    /// The sizes of a value, if any was open when it was made.
    pub(super) fn open_sizes(&self, value: ir::Value<'c>) -> Option<Vec<Size<'c>>> {
        self.is_open().then(|| self.symbols.sizes.borrow().get(&value).cloned()).flatten()
    }

    /// The open numbers among an op's attributes; see [`OpenFunction::details`].
    pub(super) fn details(&self, op: Operation<'c>) -> Option<Vec<Size<'c>>> {
        let details = self.is_open().then(|| self.symbols.details.borrow().get(&op).cloned());
        details.flatten().filter(|details| any_open(details))
    }

    /// The sizes that keep a value from being computed now, though its operands are known.
    pub(super) fn open_parts(&self, value: ir::Value<'c>) -> Vec<Size<'c>> {
        let details = value.producer().filter(|_| self.is_open()).and_then(|op| self.details(op));
        let all = self.open_sizes(value).into_iter().chain(details).flatten();
        all.filter(|size| size.constant().is_none()).collect()
    }

    pub(super) fn set_sizes(&self, value: ir::Value<'c>, sizes: &[Size<'c>]) {
        if any_open(sizes) {
            self.symbols.sizes.borrow_mut().insert(value, sizes.to_vec());
        }
    }

    /// Makes an op whose operands and results may have open sizes. The passes that follow must know
    /// how to treat it; [`Self::op`] makes any other. Its attributes are those of the sample.
    pub fn open_op(&'c self, op: Hlo<'c, Value<'c>>, results: &[SizedType<'c>]) -> Result<Vec<Value<'c>>> {
        results.iter().try_for_each(SizedType::check)?;
        Ok(self.open_unchecked(op, results))
    }

    pub(super) fn open_unchecked(
        &'c self,
        op: Hlo<'c, Value<'c>>,
        results: &[SizedType<'c>],
    ) -> Vec<Value<'c>> {
        let types: Vec<_> = results.iter().map(SizedType::sample).collect();
        let made = self.create(op, &types).results().into_iter().zip(results);
        made.inspect(|(raw, ty)| self.set_sizes(*raw, &ty.sizes)).map(|(raw, _)| self.typed(raw)).collect()
    }

    /// Like [`Self::open_op`], for one result. `details` are as in [`OpenFunction::details`].
    pub(super) fn open_op1(
        &'c self,
        op: Hlo<'c, Value<'c>>,
        result: SizedType<'c>,
        details: &[Size<'c>],
    ) -> Result<Value<'c>> {
        let value = self.open_op(op, &[result])?[0];
        if let Some(op) = value.producer().filter(|_| any_open(details)) {
            self.symbols.details.borrow_mut().insert(op, details.to_vec());
        }
        Ok(value)
    }

    /// A tensor of integers or flags that holds these sizes, which must fit its type.
    pub fn sizes_tensor(
        &'c self,
        dtype: tf2hlo_tensor::DType,
        dims: &[i64],
        sizes: &[Size<'c>],
    ) -> Result<Value<'c>> {
        let ty = tf2hlo_tensor::TensorType::new(dtype, dims);
        let tensor = tf2hlo_tensor::Tensor::from_scalars(ty.clone(), samples(sizes))?;
        if any_open(sizes) {
            self.open_op1(Hlo::Constant(tensor), (&ty).into(), sizes)
        } else {
            self.constant(&tensor)
        }
    }

    /// A size as a scalar of any numeric type.
    pub fn size_scalar(&'c self, dtype: tf2hlo_tensor::DType, size: Size<'c>) -> Value<'c> {
        match size.constant() {
            Some(number) => self.scalar(dtype, number),
            None => {
                let scalar = self.sizes_tensor(tf2hlo_tensor::DType::I64, &[], &[size]);
                self.or_fault(scalar, || self.scalar(dtype, 0)).convert(dtype)
            }
        }
    }
}

pub(super) fn any_open(sizes: &[Size]) -> bool {
    sizes.iter().any(|size| size.constant().is_none())
}
