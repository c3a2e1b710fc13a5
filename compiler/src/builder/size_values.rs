//! Computing sizes at run time, from the values of the symbols.

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Atom, Bounds, Expr};
use tf2hlo_tensor::DType;

use super::{Builder, Value};
use crate::error::Result;
use crate::ir::Cursor;

/// Builds the `i64` scalar of the symbol with this index.
type Source<'c> = Box<dyn Fn(usize) -> Result<Value<'c>> + 'c>;

pub struct SizeValues<'c> {
    b: &'c Builder<'c>,
    /// Sizes are computed here, ahead of the function's own ops, where every region sees them.
    pub start: Cursor<'c>,
    ranges: Vec<Bounds>,
    clamps: bool,
    source: Source<'c>,
    known: RefCell<FxHashMap<Expr, Value<'c>>>,
}

impl<'c> SizeValues<'c> {
    pub fn new(b: &'c Builder<'c>, ranges: Vec<Bounds>, source: Source<'c>) -> Self {
        // Nothing uses or replaces this op, so it marks the place until unused ops are removed.
        let mark = b.at_start(|| b.scalar(DType::I32, 0)).producer();
        let start = mark.map_or(Cursor::End(b.entry()), Cursor::Before);
        Self { b, start, ranges, clamps: false, source, known: RefCell::default() }
    }

    /// Each size is written as `max(min(x, most), least) + constant`, so that the optimizer can count a
    /// loop's steps. The symbols must then be within their ranges.
    pub fn clamped(self) -> Self {
        Self { clamps: true, ..self }
    }

    /// A size as an `i64` scalar.
    pub fn scalar(&self, size: &Expr) -> Result<Value<'c>> {
        if let Some(&known) = self.known.borrow().get(size) {
            return Ok(known);
        }
        let value = self.b.at(self.start, || self.sum(size))?;
        self.known.borrow_mut().insert(size.clone(), value);
        Ok(value)
    }

    fn sum(&self, size: &Expr) -> Result<Value<'c>> {
        let (b, mut terms) = (self.b, Vec::new());
        if let [(atoms, offset), _, ..] = size.terms()
            && let Some(rest) = size.minus(&(*offset).into()).filter(|_| atoms.is_empty())
        {
            return Ok(self.scalar(&rest)? + *offset);
        }
        for (atoms, coefficient) in size.terms() {
            let factor = (*coefficient != 1 || atoms.is_empty()).then(|| b.scalar(DType::I64, *coefficient));
            let atoms: Vec<_> = atoms.iter().map(|atom| self.atom(atom)).try_collect()?;
            terms.extend(atoms.into_iter().chain(factor).reduce(|a, b| a * b));
        }
        let sum = terms.into_iter().reduce(|a, b| a + b).unwrap_or_else(|| b.scalar(DType::I64, 0));
        let bounds = (self.clamps && size.as_constant().is_none()).then(|| size.bounds(&self.ranges));
        Ok(bounds.map_or(sum, |[least, most]| sum.min(most).max(least)))
    }

    fn atom(&self, atom: &Atom) -> Result<Value<'c>> {
        Ok(match atom {
            Atom::Symbol(index) => (self.source)(*index)?,
            Atom::Floor(a, b) => {
                let (x, divisor) = (self.scalar(a)?, self.scalar(b)?);
                // An exported program may be given sizes that fail its guards, and must not divide by zero.
                let divisor = if self.clamps || b.as_constant().is_some() { divisor } else { divisor.max(1) };
                // The device rounds toward zero.
                if a.bounds(&self.ranges)[0] >= 0 {
                    x / divisor
                } else {
                    x.lt(0).select(x - divisor + 1, x) / divisor
                }
            }
            Atom::Min(a, b) => self.scalar(a)?.min(self.scalar(b)?),
            Atom::Max(a, b) => self.scalar(a)?.max(self.scalar(b)?),
        })
    }
}
