//! Softmax, and the usual ways to write layer normalization. Reshapes do not change what a row is.

use tf2hlo_kernels::{Centering, Layer};

use super::call;
use super::strided::{Strided, reshaped};
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::{self, Add, Div, Exp, Max, Mul, Neg, Rsqrt, Sqrt, Sub};
use crate::ir::hlo::Hlo;
use crate::optimize::masks::{Length, Masked};
use crate::optimize::matching::{uniform, unshaped};

/// XLA's own code is as good for shorter rows.
const MIN_WIDTH: i64 = 16;

pub fn lower<'c>(value: Value<'c>) -> Result<Option<Value<'c>>> {
    let Some(&width) = value.dims().last().filter(|&&width| width >= MIN_WIDTH) else { return Ok(None) };
    let rows = LastAxis { width };
    if let Some((logits, length)) = rows.softmax(value) {
        let (dims, sizes) = rows.layout(&logits);
        return call(&Layer::Softmax, &[logits.operand], &[&sizes[..], &[length]].concat(), dims).map(Some);
    }
    let Some(Normalized { x, centering, variance: Variance { squares, epsilon }, factors, offsets }) =
        rows.normalized(value)
    else {
        return Ok(None);
    };
    let or_all = |columns: Option<Value<'c>>, neutral: f64| {
        columns.map_or_else(|| x.builder().full(x.dtype(), &[width], neutral), Ok)
    };
    let operands = [x, or_all(factors, 1.0)?, or_all(offsets, -0.0)?];
    let (dims, sizes) = rows.layout(&Masked::of(squares));
    call(&Layer::Normalize { centering, epsilon }, &operands, &sizes, dims).map(Some)
}

struct Normalized<'c> {
    x: Value<'c>,
    centering: Centering,
    variance: Variance<'c>,
    factors: Option<Value<'c>>,
    offsets: Option<Value<'c>>,
}

#[derive(Clone, Copy)]
struct Variance<'c> {
    /// What is averaged, with the mask that tells which rows are true.
    squares: Value<'c>,
    epsilon: f32,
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
    /// The sizes of a kernel's result, and the true sizes of its rows.
    fn layout<'c>(self, x: &Masked<'c>) -> ([i64; 4], [Length<'c>; 3]) {
        let dims = x.operand.dims();
        let outer = (0..dims.len()).take_while(|&axis| dims[axis..].iter().product::<i64>() > self.width);
        let ([batch, height, width], sizes) = x.rows(&Vec::from_iter(outer));
        ([batch, height, width, self.width], sizes)
    }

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

    /// Like [`Self::reduced`], with the true length of the rows.
    fn reduced_within<'c>(
        self,
        value: Value<'c>,
        kind: Elementwise,
        identity: f32,
    ) -> Option<(Masked<'c>, Length<'c>)> {
        let x = Masked::of(self.reduced(value, kind, identity.into())?);
        let last = x.operand.rank() - 1;
        let is_last = x.operand.dims()[last] == self.width;
        let length = if is_last { x.length(last) } else { Length::fixed(self.width) };
        x.only_fills(&[last][..is_last.into()], identity).then_some((x, length))
    }

    /// The logits and the true length of their rows, if this is what the rule for Softmax makes and
    /// nothing else needs its steps.
    pub fn softmax<'c>(self, value: Value<'c>) -> Option<(Masked<'c>, Length<'c>)> {
        let [powers, scale] = pair(value, Mul)?;
        let [one, sum] = pair(self.per_row(scale)?, Div)?;
        let [shifted] = powers.made_by(Exp)?;
        let [logits, greatest] = pair(shifted, Sub)?;
        let (summed, length) = self.reduced_within(sum, Add, 0.0)?;
        let (compared, other_length) =
            self.reduced_within(self.per_row(greatest)?, Max, f32::NEG_INFINITY)?;
        let is_softmax = uniform(one)?.to_f64() == 1.0
            && same(summed.operand, powers)
            && same(compared.operand, logits)
            && length == other_length;
        (is_softmax && powers.raw().uses().len() == 2).then_some((compared, length))
    }

    /// `d` and `epsilon`, if `value` is `root(mean(d * d) + epsilon)` for each row.
    fn deviation<'c>(self, value: Value<'c>, root: Elementwise) -> Option<(Value<'c>, Variance<'c>)> {
        let [shifted] = self.per_row(value)?.made_by(root)?;
        either(shifted, Add, |variance, epsilon| {
            let squares = self.averaged(variance)?;
            let [d, _] = pair(squares, Mul).filter(|&[x, y]| same(x, y))?;
            Some((d, Variance { squares, epsilon: uniform(epsilon)?.to_f64() as f32 }))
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
        let of = |d: Value<'c>, (measured, variance): (Value<'c>, Variance<'c>)| {
            same(d, measured).then_some((d, variance))
        };
        let unit = |value: Value<'c>| match pair(value, Div) {
            Some([d, root]) => of(d, self.deviation(root, Sqrt)?),
            None => either(value, Mul, |d, inverse| of(d, self.deviation(inverse, Rsqrt)?)),
        };
        let joined = |d: Value<'c>, scale: Value<'c>| {
            let (deviation, factors) = self.with_columns(scale, Mul, |x| self.deviation(x, Rsqrt))?;
            Some((of(d, deviation)?, factors))
        };
        let ((d, variance), factors) =
            self.with_columns(value, Mul, unit).or_else(|| either(value, Mul, joined))?;
        let (x, centering) = self.centered(d).map_or((d, Centering::None), |[x, _]| (x, Centering::First));
        Some(Normalized { x, centering, variance, factors, offsets: None })
    }

    /// `x * scale + (offsets - mean * scale)`, where the bracket may be `-mean * scale + offsets`.
    fn centered_last<'c>(self, value: Value<'c>) -> Option<Normalized<'c>> {
        either(value, Add, |product, bracket| {
            either(product, Mul, |x, scale| {
                let ((d, variance), factors) = self.with_columns(scale, Mul, |x| self.deviation(x, Rsqrt))?;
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
                Some(Normalized { x, centering: Centering::Last, variance, factors, offsets })
            })
        })
    }
}
