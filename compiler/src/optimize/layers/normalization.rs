//! Softmax, and the usual ways to write layer normalization. Reshapes do not change what a row is.

use tf2hlo_kernels::{Centering, Layer};

use super::call;
use super::strided::{Strided, reshaped};
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::{self, Add, Div, Exp, Max, Mul, Neg, Rsqrt, Sqrt, Sub};
use crate::ir::hlo::Hlo;
use crate::optimize::matching::{uniform, unshaped};

/// XLA's own code is as good for shorter rows.
const MIN_WIDTH: i64 = 16;

pub fn lower<'c>(value: Value<'c>) -> Result<Option<Value<'c>>> {
    let Some(&width) = value.dims().last().filter(|&&width| width >= MIN_WIDTH) else { return Ok(None) };
    let (rows, dims) = (LastAxis { width }, [1, 1, value.count() / width, width]);
    if let Some(logits) = rows.softmax(value) {
        return call(&Layer::Softmax, &[logits], dims).map(Some);
    }
    let Some(Normalized { x, centering, epsilon, factors, offsets }) = rows.normalized(value) else {
        return Ok(None);
    };
    let or_all = |columns: Option<Value<'c>>, neutral: f64| {
        columns.map_or_else(|| x.builder().full(x.dtype(), &[width], neutral), Ok)
    };
    let operands = [x, or_all(factors, 1.0)?, or_all(offsets, -0.0)?];
    call(&Layer::Normalize { centering, epsilon }, &operands, dims).map(Some)
}

struct Normalized<'c> {
    x: Value<'c>,
    centering: Centering,
    epsilon: f32,
    factors: Option<Value<'c>>,
    offsets: Option<Value<'c>>,
}

fn same<'c>(x: Value<'c>, y: Value<'c>) -> bool {
    unshaped(x).raw() == unshaped(y).raw()
}

fn pair<'c>(value: Value<'c>, kind: Elementwise) -> Option<[Value<'c>; 2]> {
    unshaped(value).made_by(kind)
}

/// The first match among the two orders of a sum's or a product's operands.
fn either<'c, T>(
    value: Value<'c>,
    kind: Elementwise,
    matcher: impl Fn(Value<'c>, Value<'c>) -> Option<T>,
) -> Option<T> {
    let [x, y] = pair(value, kind)?;
    matcher(x, y).or_else(|| matcher(y, x))
}

/// Tensors seen as rows, whose last axis has this width.
#[derive(Clone, Copy)]
pub struct LastAxis {
    pub width: i64,
}

impl LastAxis {
    /// What `value` is spread from, if a step from row to row and one along a row are these in it.
    fn spread<'c>(self, value: Value<'c>, steps: [i64; 2]) -> Option<Value<'c>> {
        let (view, dims) = (Strided::of(value), [value.count() / self.width, self.width]);
        let found = reshaped(value.dims(), &view.strides, &dims)?;
        let (mut count, mut fits) = (1, view.offset == 0);
        for ((size, found), step) in dims.into_iter().zip(found).zip(steps) {
            count *= if step == 0 { 1 } else { size };
            fits &= size == 1 || found == step;
        }
        (fits && view.source.count() == count).then_some(view.source)
    }

    fn per_row(self, value: Value) -> Option<Value> {
        self.spread(value, [1, 0])
    }

    fn per_column(self, value: Value) -> Option<Value> {
        self.spread(value, [0, 1])
    }

    /// What is reduced, if each of its rows is by this op from this identity.
    fn reduced<'c>(self, value: Value<'c>, kind: Elementwise, identity: f64) -> Option<Value<'c>> {
        let Hlo::Reduce { inputs, initial, axes, combine } = unshaped(value).view() else { return None };
        let (&[x], &[initial]) = (&inputs[..], &initial[..]) else { return None };
        let first = *axes.first()?;
        let by_row = x.dims()[first..].iter().product::<i64>() == self.width
            && x.dims_at(&axes).ok()?.iter().product::<i64>() == self.width;
        (by_row && combine.sole_op() == Some(kind) && uniform(initial)?.to_f64() == identity).then_some(x)
    }

    fn averaged(self, value: Value) -> Option<Value> {
        let [sum, count] = pair(value, Div)?;
        self.reduced(sum, Add, 0.0)
            .filter(|_| uniform(count).is_some_and(|n| n.to_f64() == self.width as f64))
    }

    /// The logits, if this is what the rule for Softmax makes and nothing else needs its steps.
    pub fn softmax(self, value: Value) -> Option<Value> {
        let [powers, scale] = pair(value, Mul)?;
        let [one, sum] = pair(self.per_row(scale)?, Div)?;
        let [shifted] = powers.made_by(Exp)?;
        let [logits, greatest] = pair(shifted, Sub)?;
        let is_softmax = uniform(one)?.to_f64() == 1.0
            && same(self.reduced(sum, Add, 0.0)?, powers)
            && same(self.reduced(self.per_row(greatest)?, Max, f64::NEG_INFINITY)?, logits);
        (is_softmax && powers.raw().uses().len() == 2).then_some(logits)
    }

    /// `d` and `epsilon`, if `value` is `root(mean(d * d) + epsilon)` for each row.
    fn deviation<'c>(self, value: Value<'c>, root: Elementwise) -> Option<(Value<'c>, f32)> {
        let [shifted] = self.per_row(value)?.made_by(root)?;
        either(shifted, Add, |variance, epsilon| {
            let [d, _] = pair(self.averaged(variance)?, Mul).filter(|&[x, y]| same(x, y))?;
            Some((d, uniform(epsilon)?.to_f64() as f32))
        })
    }

    /// `x` and its mean, if `d` is their difference.
    fn centered<'c>(self, d: Value<'c>) -> Option<[Value<'c>; 2]> {
        let [x, mean] = pair(d, Sub)?;
        let mean = self.per_row(mean)?;
        same(self.averaged(mean)?, x).then_some([x, mean])
    }

    /// Matches `value` itself, or else one operand of an op whose other is a row that all rows share.
    fn with_columns<'c, T>(
        self,
        value: Value<'c>,
        kind: Elementwise,
        matcher: impl Fn(Value<'c>) -> Option<T>,
    ) -> Option<(T, Option<Value<'c>>)> {
        let with = either(value, kind, |x, columns| Some((matcher(x)?, Some(self.per_column(columns)?))));
        with.or_else(|| Some((matcher(value)?, None)))
    }

    fn normalized(self, value: Value) -> Option<Normalized> {
        self.centered_last(value).or_else(|| {
            let (found, offsets) = self.with_columns(value, Add, |scaled| self.scaled(scaled))?;
            Some(Normalized { offsets, ..found })
        })
    }

    /// `d * rsqrt(..) * factors` in any grouping, or `d / sqrt(..) * factors`.
    fn scaled<'c>(self, value: Value<'c>) -> Option<Normalized<'c>> {
        let of =
            |d: Value<'c>, (measured, epsilon): (Value<'c>, f32)| same(d, measured).then_some((d, epsilon));
        let unit = |value: Value<'c>| match pair(value, Div) {
            Some([d, root]) => of(d, self.deviation(root, Sqrt)?),
            None => either(value, Mul, |d, inverse| of(d, self.deviation(inverse, Rsqrt)?)),
        };
        let joined = |d: Value<'c>, scale: Value<'c>| {
            let (deviation, factors) = self.with_columns(scale, Mul, |x| self.deviation(x, Rsqrt))?;
            Some((of(d, deviation)?, factors))
        };
        let ((d, epsilon), factors) =
            self.with_columns(value, Mul, unit).or_else(|| either(value, Mul, joined))?;
        let (x, centering) = self.centered(d).map_or((d, Centering::None), |[x, _]| (x, Centering::First));
        Some(Normalized { x, centering, epsilon, factors, offsets: None })
    }

    /// `x * scale + (offsets - mean * scale)`, where the bracket may be `-mean * scale + offsets`.
    fn centered_last<'c>(self, value: Value<'c>) -> Option<Normalized<'c>> {
        either(value, Add, |product, bracket| {
            either(product, Mul, |x, scale| {
                let ((d, epsilon), factors) = self.with_columns(scale, Mul, |x| self.deviation(x, Rsqrt))?;
                let [_, mean] = self.centered(d).filter(|&[own, _]| same(own, x))?;
                let times_scale = |term: Value<'c>| {
                    either(term, Mul, |row, y| self.per_row(row).filter(|_| same(y, scale)))
                };
                let offsets = match pair(bracket, Sub) {
                    Some([offsets, term]) => same(times_scale(term)?, mean).then_some(offsets),
                    None => either(bracket, Add, |term, offsets| {
                        same(times_scale(term)?.made_by::<1>(Neg)?[0], mean).then_some(offsets)
                    }),
                };
                let offsets = Some(self.per_column(offsets?)?);
                Some(Normalized { x, centering: Centering::Last, epsilon, factors, offsets })
            })
        })
    }
}
