//! The regularized incomplete gamma and beta functions.
//!
//! Steed's method turns the continued fraction `1 / (b0 + a1 / (b1 + a2 / (b2 + ...)))` into a sum:
//! with `d0 = 1 / b0` and `d[k] = 1 / (b[k] + a[k] d[k-1])`, the first term is `d0` and each is
//! `-a[k] d[k-1] d[k]` times the one before. A loop adds terms until all elements have converged.

use crate::builder::broadcast_sizes;
use crate::rules::prelude::*;

/// Repeats `step`, which also gets the count 1, 2, ..., while any element is `unfinished`.
fn iterate<'c, const N: usize>(
    limit: i32,
    initial: [Value<'c>; N],
    unfinished: impl FnOnce([Value<'c>; N]) -> Value<'c>,
    step: impl FnOnce(Value<'c>, [Value<'c>; N]) -> [Value<'c>; N],
) -> Result<[Value<'c>; N]> {
    let (first, state) = (initial[0], |values: &[Value<'c>]| std::array::from_fn(|i| values[i + 1]));
    let last = first.builder().while_loop(
        &[&[first.scalar_like(1)], &initial[..]].concat(),
        |values| Ok(values[0].le(limit) & unfinished(state(values)).any(&first.other_axes(&[]))?),
        |values| Ok([&[values[0] + 1], &step(values[0], state(values))[..]].concat()),
    )?;
    Ok(state(&last))
}

/// Whether adding `term` can still change `sum`.
fn matters<'c>(term: Value<'c>, sum: Value<'c>) -> Value<'c> {
    let epsilon = if sum.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    term.abs().gt(sum.abs() * (epsilon / 2.0))
}

/// The inputs, in at least f32 and broadcast to one shape.
fn arguments<'c, const N: usize>(op: &Op<'c>) -> Result<[Value<'c>; N]> {
    let mut inputs = op.inputs::<N>()?;
    let dims = inputs.iter().try_fold(Vec::new(), |dims, x| broadcast_sizes(&dims, &x.sizes()))?;
    let dtype = inputs[0].dtype();
    for x in &mut inputs {
        ensure!(dtype.is_float() && x.dtype() == dtype, "an input is {x}, expected floats of one type");
        *x = x.widen().broadcast_to(&dims)?;
    }
    Ok(inputs)
}

fn lgamma(x: Value) -> Value {
    x.lgamma()
}

/// The integral of the gamma density on the side of `x` that is away from its peak.
struct GammaTail<'c> {
    x: Value<'c>,
    is_valid: Value<'c>,
    /// Whether the integral is over `(x, inf)`, by Legendre's fraction, or `(0, x)`, by a series.
    is_upper: Value<'c>,
    /// `x` times the density at `x`.
    weight: Value<'c>,
    /// The integral, and its derivative by `a`, both divided by the weight.
    integral: Value<'c>,
    slope: Value<'c>,
}

impl<'c> GammaTail<'c> {
    /// Each `d_name` is the derivative of `name` by `a`. The limits on terms are TensorFlow's.
    fn of(op: &Op<'c>, needs_slope: bool) -> Result<Self> {
        let [a, x] = arguments(op)?;
        let is_upper = x.gt(1) & x.gt(a);
        let limit = match a.dtype() {
            _ if !needs_slope => 2000,
            DType::F64 => 500,
            _ => 200,
        };
        let first = is_upper.select(1.0 / (x - a + 1), 1);
        let d_first = is_upper.select(first * first, 0);
        let [sum, d_sum, ..] = iterate(
            limit,
            [first, d_first, first, d_first, first, d_first],
            |[sum, d_sum, term, d_term, ..]| match needs_slope {
                true => matters(term, sum) | matters(d_term, d_sum),
                false => matters(term, sum),
            },
            |k, [sum, d_sum, term, d_term, inverse, d_inverse]| {
                // The fraction has a[k] = k (a - k) and b[k] = x - a + 2k + 1. In the series, each
                // term is x / (a + k) times the one before.
                let above = is_upper.select(k * (k - a) * inverse, x);
                let d_above = is_upper.select(k * ((k - a) * d_inverse - inverse), 0);
                let inverse = 1.0 / is_upper.select(x - a + (k * 2 + 1) - above, a + k);
                let d_inverse = inverse * inverse * is_upper.select(d_above + 1, -1);
                let (ratio, d_ratio) = (above * inverse, d_above * inverse + above * d_inverse);
                let (term, d_term) = (term * ratio, d_term * ratio + term * d_ratio);
                [sum + term, d_sum + d_term, term, d_term, inverse, d_inverse]
            },
        )?;
        let weight = (a * x.log() - x - lgamma(a)).exp();
        let divisor = is_upper.select(1, a);
        let d_log_weight = x.log() - is_upper.select(a, a + 1).digamma();
        let slope = (d_sum + sum * d_log_weight) / divisor;
        Ok(Self { x, is_valid: a.gt(0) & x.ge(0), is_upper, weight, integral: sum / divisor, slope })
    }

    /// `value`, but zero where the weight vanishes, and NaN outside the domain.
    fn guard(&self, value: Value<'c>) -> Value<'c> {
        self.is_valid.select(self.weight.gt(0).select(value, 0), f64::NAN)
    }

    /// Gives a result about the integral over `(0, x)`, which is zero at `x = 0` whatever `a` is.
    fn lower_result(&self, op: &Op<'c>, value: Value<'c>) -> Lowered {
        op.result(self.x.eq(0).select(0, value).convert(op.input(0)?.dtype()))
    }
}

pub fn igamma(op: &Op) -> Lowered {
    let tail = GammaTail::of(op, false)?;
    let area = tail.guard(tail.weight * tail.integral);
    tail.lower_result(op, tail.is_upper.select(1.0 - area, area))
}

pub fn igammac(op: &Op) -> Lowered {
    let tail = GammaTail::of(op, false)?;
    let area = tail.guard(tail.weight * tail.integral);
    op.result(tail.is_upper.select(area, 1.0 - area).convert(op.input(0)?.dtype()))
}

pub fn igamma_grad_a(op: &Op) -> Lowered {
    let tail = GammaTail::of(op, true)?;
    let slope = tail.guard(tail.weight * tail.slope);
    tail.lower_result(op, tail.is_upper.select(-slope, slope))
}

/// How a sample `x` moves with `a` at a fixed quantile: `-(d igamma / da) / density`.
pub fn random_gamma_grad(op: &Op) -> Lowered {
    let tail = GammaTail::of(op, true)?;
    let slope = tail.guard(tail.x * tail.slope);
    tail.lower_result(op, tail.is_upper.select(slope, -slope))
}

/// Past the peak, where the fraction converges slowly, `I(a, b, x) = 1 - I(b, a, 1 - x)`.
pub fn betainc(op: &Op) -> Lowered {
    let inputs = op.inputs::<3>()?;
    let alike = inputs.iter().filter(|input| input.rank() > 0).map(|input| input.sizes()).all_equal();
    ensure!(alike, "the inputs ({}) must be scalars or of one shape", inputs.iter().join(", "));
    let [a, b, x] = arguments(op)?;
    let log_weight = a * x.log() + b * (-x).log1p() + lgamma(a + b) - lgamma(a) - lgamma(b);
    let mirrors = x.gt((a + 1) / (a + b + 2));
    let [p, q, at] = [(b, a), (a, b), (1.0 - x, x)].map(|(mirrored, plain)| mirrors.select(mirrored, plain));
    let area = log_weight.exp() * beta_fraction(p, q, at)? / p;
    let value = (x.eq(0) | x.eq(1)).select(x, mirrors.select(1.0 - area, area));
    op.result((a.le(0) | b.le(0)).select(f64::NAN, value).convert(inputs[0].dtype()))
}

/// The continued fraction of Abramowitz and Stegun 26.5.8, two terms at a time.
fn beta_fraction<'c>(a: Value<'c>, b: Value<'c>, x: Value<'c>) -> Result<Value<'c>> {
    let advance = |[sum, term, inverse]: [Value<'c>; 3], numerator: Value<'c>| {
        let next = 1.0 / (1.0 + numerator * inverse);
        let term = -term * numerator * inverse * next;
        [sum + term, term, next]
    };
    let odd = |m: Value<'c>| -(a + m) * (a + b + m) * x / ((a + m * 2) * (a + (m * 2 + 1)));
    let even = |m: Value<'c>| m * (b - m) * x / ((a + (m * 2 - 1)) * (a + m * 2));
    let [sum, ..] = iterate(
        1000,
        advance([x.constant_like(1); 3], -(a + b) * x / (a + 1)),
        |[sum, term, _]| matters(term, sum),
        |m, state| advance(advance(state, even(m)), odd(m)),
    )?;
    Ok(sum)
}
