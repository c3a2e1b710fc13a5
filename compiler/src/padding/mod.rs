//! From a function with open sizes to a static one that takes the true sizes as an argument.
//!
//! Each symbol gets a capacity, and each tensor the room for the largest sizes. What lies past the true
//! sizes is padding. It may hold anything, NaN included, and most ops compute on it without harm.
//! `ops.rs` masks it wherever it could reach a true element, and `layout.rs` says where it lies.

mod layout;
mod ops;
mod reshape;

use std::cell::{OnceCell, RefCell};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Argument, Bounds, Expr, Guard, Symbol};
use tf2hlo_tensor::{DType, Scalar, TensorType};

use crate::builder::{Builder, OpenFunction, SizeValues, Value};
use crate::error::{Error, Result, ensure};
use crate::ir::hlo::Hlo;
use crate::ir::{self, Block, Cursor, Operation};
use crate::rewrite;
use layout::{Axis, Padded};

/// What the caller of a padded function must know.
pub struct Padding {
    /// With the ranges that the function takes.
    pub symbols: Vec<Symbol>,
    pub guards: Vec<Guard>,
    /// The true sizes of each result.
    pub results: Vec<Vec<Expr>>,
}

struct Padder<'c> {
    b: &'c Builder<'c>,
    function: OpenFunction<'c>,
    /// Of the symbols, up to their capacities.
    ranges: Vec<Bounds>,
    /// What stands for each value that has an open size.
    padded: RefCell<FxHashMap<ir::Value<'c>, Padded<'c>>>,
    values: SizeValues<'c>,
    positions: RefCell<FxHashMap<Expr, Value<'c>>>,
    bounds: RefCell<FxHashMap<Expr, Bounds>>,
    poisons: bool,
}

/// Rewrites the builder's function in place. If it `poisons`, each op's padding is overwritten with NaN
/// or with wild integers, so that a missing mask shows in a test.
pub fn run<'c>(b: &'c Builder<'c>, capacities: &[i64], poisons: bool) -> Result<Padding> {
    let _span = tracing::info_span!("pad").entered();
    let mut function = b.close_symbols();
    for (symbol, &capacity) in function.symbols.iter_mut().zip(capacities) {
        let Symbol { name, range: [least, most] } = symbol;
        ensure!(*least <= capacity, "`{name}` is at least {least}, and its capacity is {capacity}");
        *most = capacity.min(*most);
    }
    let ranges = function.symbols.iter().map(|symbol| symbol.range).collect_vec();
    let (argument, ty) = (OnceCell::new(), TensorType::new(DType::I64, [ranges.len() as i64]));
    let symbol =
        move |index| argument.get_or_init(|| b.argument(Argument::Sizes, &ty)).index_axis(0, index as i64);
    let values = SizeValues::new(b, ranges.clone(), Box::new(symbol)).clamped();
    let (padded, positions, bounds) = Default::default();
    let padder = Padder { b, function, ranges, padded, values, positions, bounds, poisons };
    let results = b.entry().yielded().into_iter().map(|value| padder.sizes(value)).collect_vec();
    padder.region(b.entry(), &results)?;
    rewrite::remove_dead(b.entry());
    b.drop_assumptions();
    let OpenFunction { symbols, guards, .. } = padder.function;
    Ok(Padding { symbols, guards, results })
}

impl<'c> Padder<'c> {
    /// Rewrites a block, so that its arguments and what it yields are laid out plainly.
    fn region(&self, block: Block<'c>, yielded: &[Vec<Expr>]) -> Result<()> {
        let ops = block.operations();
        // In the function itself, sizes are computed before the first op.
        let first =
            ops.iter().find(|&&op| !matches!(self.values.start, Cursor::Before(start) if start == op));
        let first = first.map_or(Cursor::End(block), |&op| Cursor::Before(op));
        for argument in block.arguments().into_iter().filter(|value| self.is_open(*value)) {
            let axes = self.sizes(argument).iter().map(|size| self.plain(size)).collect_vec();
            let ty = self.b.value(argument)?.with_dims(axes.iter().map(Axis::capacity).collect_vec());
            ty.count()?;
            argument.set_type(&(&ty).into());
            let padded = Padded { value: self.b.value(argument)?, axes };
            self.b.set_cursor(first);
            self.padded
                .borrow_mut()
                .insert(argument, if self.poisons { self.poison(padded)? } else { padded });
        }
        for op in ops {
            self.b.build_before(op);
            let rewritten = self.op(op, yielded).and_then(|()| self.b.take_fault());
            rewritten.map_err(|error| error.within(format!("node `{}`, with open sizes", op.location())))?;
        }
        Ok(())
    }

    fn op(&self, op: Operation<'c>, yielded: &[Vec<Expr>]) -> Result<()> {
        let (results, operands) = (op.results(), op.operands());
        let sizes = results.iter().map(|&result| self.sizes(result)).collect_vec();
        let view = op.view();
        if matches!(view, Hlo::While { .. } | Hlo::Case { .. }) {
            let flag = [Vec::new()];
            for (index, region) in op.regions().into_iter().enumerate() {
                let is_condition = index == 0 && matches!(view, Hlo::While { .. });
                self.region(region, if is_condition { &flag } else { &sizes })?;
            }
            self.b.build_before(op);
        }
        // A value of fixed sizes may be carried to a place whose sizes are open and equal by a guard.
        let wanted = match view {
            Hlo::Return(_) => Some(yielded),
            Hlo::While { .. } => Some(&sizes[..]),
            _ => None,
        };
        for (index, (&operand, sizes)) in operands.iter().zip(wanted.unwrap_or_default()).enumerate() {
            op.set_operand(index, self.arrange_plainly(self.get(operand)?, sizes)?.value.raw());
        }
        if wanted.is_some() || matches!(view, Hlo::Case { .. }) {
            for (result, sizes) in results.into_iter().zip(&sizes).filter(|(it, _)| self.is_open(*it)) {
                let axes = sizes.iter().map(|size| self.plain(size)).collect_vec();
                let ty = self.b.value(result)?.with_dims(axes.iter().map(Axis::capacity).collect_vec());
                result.set_type(&(&ty).into());
                self.padded.borrow_mut().insert(result, Padded { value: self.b.value(result)?, axes });
            }
            return Ok(());
        }
        let details = self.function.details.get(&op);
        if details.is_none() && !operands.iter().chain(&results).any(|&value| self.is_open(value)) {
            return Ok(());
        }
        let details = details.map(|details| details.iter().map(|it| self.simplify(it)).collect_vec());
        let made = self.pad_op(op, &sizes, details)?;
        for ((result, sizes), mut padded) in results.into_iter().zip(&sizes).zip(made) {
            // Only a merged axis keeps a layout of its own.
            for (axis, size) in sizes.iter().enumerate() {
                if padded.axes[axis].factors.len() == 1 || size.as_constant().is_some() {
                    padded = self.arrange(padded, axis, &self.plain(size))?;
                }
            }
            if !self.is_open(result) {
                result.replace_with(padded.value.raw());
            } else {
                self.padded
                    .borrow_mut()
                    .insert(result, if self.poisons { self.poison(padded)? } else { padded });
            }
        }
        Ok(())
    }

    fn poison(&self, x: Padded<'c>) -> Result<Padded<'c>> {
        let wild: Scalar = match x.value.dtype().integer_range() {
            Some((least, most)) => [least, most, most / 3][self.b.ops_made() % 3].into(),
            None if x.value.dtype() == DType::Bool => self.b.ops_made().is_multiple_of(2).into(),
            None => f64::NAN.into(),
        };
        let axes = x.axes.iter().positions(|axis| !axis.is_uniform).collect_vec();
        let fill = x.value.scalar_like(wild);
        self.fill(x, &axes, fill)
    }

    fn is_open(&self, value: ir::Value<'c>) -> bool {
        self.function.sizes.contains_key(&value)
    }

    /// The true sizes of a value.
    fn sizes(&self, value: ir::Value<'c>) -> Vec<Expr> {
        match self.function.sizes.get(&value) {
            Some(sizes) => sizes.iter().map(|size| self.simplify(size)).collect(),
            None => value.tensor_type().iter().flat_map(|ty| &ty.dims).map(|&size| size.into()).collect(),
        }
    }

    fn get(&self, value: ir::Value<'c>) -> Result<Padded<'c>> {
        let known = self.padded.borrow().get(&value).cloned();
        let axes = || self.sizes(value).iter().map(|size| self.plain(size)).collect();
        known.map_or_else(|| Ok(Padded { value: self.b.value(value)?, axes: axes() }), Ok)
    }

    /// A symbol whose capacity is its least value is a number.
    fn simplify(&self, size: &Expr) -> Expr {
        let fixed = self.ranges.iter().enumerate().filter(|(_, [least, most])| least == most);
        let size = fixed.fold(size.clone(), |size, (index, [value, _])| {
            size.substitute(index, &(*value).into()).unwrap_or(size)
        });
        let [least, most] = self.bounds(&size);
        if least == most { least.into() } else { size }
    }

    fn bounds(&self, size: &Expr) -> Bounds {
        let mut known = self.bounds.borrow_mut();
        *known.entry(size.clone()).or_insert_with(|| size.bounds(&self.ranges))
    }

    /// A size at run time, as an `i64` scalar.
    fn scalar(&self, size: &Expr) -> Result<Value<'c>> {
        self.values.scalar(size)
    }
}

fn too_complex() -> Error {
    Error::Limit("a size is too large, or too long a formula".to_owned())
}
