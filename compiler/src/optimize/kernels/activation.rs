//! Recognizing an activation, however its formula is arranged.
//!
//! The elementwise ops after a value `x` are evaluated symbolically, to `p(x) (c + f(q(x)))` with
//! polynomials `p` and `q`. That covers every activation that the kernels have.
//!
//! Only steps that keep NaN, infinities, the sign of zero and all but the last bits are followed: no
//! term is ever merged with another, multiplied by zero, or scaled far up or down.

use std::f64::consts::FRAC_1_SQRT_2;

use tf2hlo_kernels::Activation;

use crate::builder::Value;
use crate::ir::hlo::Elementwise::{self, *};
use crate::ir::{self, Operation};
use crate::optimize::matching::splat;

/// The longest formula, GELU's with tanh, has about ten ops.
const MAX_OPS: usize = 16;
/// Every coefficient on the way lies between the reciprocal of this and this.
const MODERATE: f64 = 1e3;
/// How far from zero a hard swish may bend. Near that point, its gate is a difference that cancels.
const MAX_BEND: f64 = 8.0;

/// The coefficients of `1, x, x², x³`.
type Cubic = [f64; 4];
const X: Cubic = [0.0, 1.0, 0.0, 0.0];
const ONE: Cubic = [1.0, 0.0, 0.0, 0.0];

#[derive(Clone, Copy)]
enum Function {
    Clamp(f64, f64),
    Logistic,
    Tanh,
    Erf,
}

#[derive(Clone, Copy)]
enum Form {
    Polynomial(Cubic),
    /// `outer (offset + function(inner))`.
    Gated {
        outer: Cubic,
        offset: f64,
        function: Function,
        inner: Cubic,
    },
    /// `x > 0`.
    Positive,
    Leaky(f64),
}
use Form::{Gated, Leaky, Polynomial, Positive};

fn constant(value: f64) -> Form {
    Polynomial([value, 0.0, 0.0, 0.0])
}

fn apply(function: Function, inner: Cubic) -> Form {
    Gated { outer: ONE, offset: 0.0, function, inner }
}

fn terms(p: Cubic) -> usize {
    p.iter().filter(|&&c| c != 0.0).count()
}

fn moderate(p: Cubic) -> Option<Cubic> {
    p.iter().all(|&c| c == 0.0 || (1.0 / MODERATE..MODERATE).contains(&c.abs())).then_some(p)
}

fn add(left: Form, right: Form) -> Option<Form> {
    match (left, right) {
        (Polynomial(p), Polynomial(q)) => {
            let sum = std::array::from_fn(|i| p[i] + q[i]);
            let is_apart = terms(p) > 0 && terms(q) > 0 && terms(sum) == terms(p) + terms(q);
            moderate(sum).filter(|_| is_apart).map(Polynomial)
        }
        (
            Gated { outer: outer @ [gain, 0.0, 0.0, 0.0], offset: 0.0, function, inner },
            Polynomial([c, 0.0, 0.0, 0.0]),
        ) => (c != 0.0).then_some(Gated { outer, offset: c / gain, function, inner }),
        (Polynomial(_), Gated { .. }) => add(right, left),
        _ => None,
    }
}

/// No result is `x` or 1 again, unless by a factor of 1: `x * 4 * 0.25` overflows where `x` does not.
fn multiply(left: Form, right: Form) -> Option<Form> {
    let product = |p: Cubic, q: Cubic| {
        let term =
            |power: usize| (power.saturating_sub(3)..=power.min(3)).map(|i| p[i] * q[power - i]).sum::<f64>();
        let fits = terms(p).min(terms(q)) == 1 && (4..7).all(|power| term(power) == 0.0);
        let is_new = |result: &Cubic| p == ONE || q == ONE || ![X, ONE].contains(result);
        moderate(std::array::from_fn(term)).filter(|result| fits && is_new(result))
    };
    match (left, right) {
        (Polynomial(p), Polynomial(q)) => product(p, q).map(Polynomial),
        (Gated { outer, offset, function, inner }, Polynomial(p)) => {
            Some(Gated { outer: product(outer, p)?, offset, function, inner })
        }
        (Polynomial(_), Gated { .. }) => multiply(right, left),
        _ => None,
    }
}

fn clamp(form: Form, low: f64, high: f64) -> Option<Form> {
    let (inner, [least, most]) = match form {
        Polynomial(inner) => (inner, [f64::NEG_INFINITY, f64::INFINITY]),
        Gated { outer: ONE, offset: 0.0, function: Function::Clamp(least, most), inner } => {
            (inner, [least, most])
        }
        _ => return None,
    };
    Some(apply(Function::Clamp(least.max(low).min(high), most.max(low).min(high)), inner))
}

fn evaluate(kind: Elementwise, forms: &[Form]) -> Option<Form> {
    match (kind, forms) {
        (Add, &[left, right]) => add(left, right),
        (Sub, &[left, right]) => add(left, multiply(right, constant(-1.0))?),
        (Neg, &[form]) => multiply(form, constant(-1.0)),
        (Mul, &[left, right]) => multiply(left, right),
        (Div, &[form, Polynomial([c, 0.0, 0.0, 0.0])]) => multiply(form, constant(1.0 / c)),
        (Pow, &[form, Polynomial([3.0, 0.0, 0.0, 0.0])]) => multiply(form, multiply(form, form)?),
        (Max, &[form, Polynomial([c, 0.0, 0.0, 0.0])] | &[Polynomial([c, 0.0, 0.0, 0.0]), form]) => {
            clamp(form, c, f64::INFINITY)
        }
        (Min, &[form, Polynomial([c, 0.0, 0.0, 0.0])] | &[Polynomial([c, 0.0, 0.0, 0.0]), form]) => {
            clamp(form, f64::NEG_INFINITY, c)
        }
        (Logistic, &[Polynomial(inner)]) => Some(apply(Function::Logistic, inner)),
        (Tanh, &[Polynomial(inner)]) => Some(apply(Function::Tanh, inner)),
        (Erf, &[Polynomial(inner)]) => Some(apply(Function::Erf, inner)),
        (Erfc, &[Polynomial(inner)]) => add(apply(Function::Erf, inner.map(|c| -c)), constant(1.0)),
        (Greater, &[Polynomial(X), Polynomial([0.0, 0.0, 0.0, 0.0])]) => Some(Positive),
        // The constant 0 is not `0 * x`, which is NaN or -0 for some `x`.
        (Select, &[Positive, Polynomial(X), Polynomial([0.0, slope, 0.0, 0.0])]) if slope != 0.0 => {
            Some(Leaky(slope))
        }
        _ => None,
    }
}

fn recognize(form: Form) -> Option<Activation> {
    let Gated { outer, offset, function, inner } = form else {
        return if let Leaky(slope) = form { Some(Activation::Leaky { slope: slope as f32 }) } else { None };
    };
    // Terms of opposite signs would cancel, and give NaN for an infinite `x`.
    let swish = |linear: f64, cubic: f64| {
        (linear * cubic >= 0.0).then_some(Activation::Swish { linear: linear as f32, cubic: cubic as f32 })
    };
    Some(match (outer, offset, function, inner) {
        (ONE, 0.0, Function::Clamp(low, high), X) => Activation::Clamp { low: low as f32, high: high as f32 },
        (X, 0.0, Function::Logistic, [0.0, linear, 0.0, cubic]) => swish(linear, cubic)?,
        ([0.0, 0.5, 0.0, 0.0], 1.0, Function::Tanh, [0.0, linear, 0.0, cubic]) => {
            swish(2.0 * linear, 2.0 * cubic)?
        }
        ([0.0, 0.5, 0.0, 0.0], 1.0, Function::Erf, [0.0, c, 0.0, 0.0])
            if (c - FRAC_1_SQRT_2).abs() < 1e-7 =>
        {
            Activation::Gelu
        }
        ([0.0, gain, 0.0, 0.0], 0.0, Function::Clamp(0.0, high), [offset, slope, 0.0, 0.0])
            if gain > 0.0 && offset.abs() <= MAX_BEND * slope.abs() =>
        {
            let [slope, offset, high] = [slope, offset, high].map(|c| (c * gain) as f32);
            Activation::HardSwish { slope, offset, high }
        }
        _ => return None,
    })
}

/// The activation that is all that uses `x`, and its ops in an order that ends with its result.
pub fn after<'c>(x: Value<'c>) -> Option<(Activation, Vec<Operation<'c>>)> {
    let b = x.builder();
    let (mut forms, mut ops, mut best) = (vec![(x.raw(), Polynomial(X))], Vec::new(), None);
    while ops.len() < MAX_OPS {
        let form = |raw: ir::Value<'c>| match forms.iter().find(|(value, _)| *value == raw) {
            Some(&(_, form)) => Some(form),
            None => splat(b.value(raw).ok()?)
                .filter(|c| c.is_finite() && c.total_cmp(&-0.0).is_ne())
                .map(|c| constant(c.into())),
        };
        let outside = |forms: &[(ir::Value<'c>, Form)], ops: &[Operation<'c>]| -> Vec<_> {
            let users = forms.iter().flat_map(|(value, _)| value.uses()).map(|(user, _)| user);
            users.filter(|user| !ops.contains(user)).collect()
        };
        let next = outside(&forms, &ops).into_iter().filter(|user| user.block() == x.raw().block()).find_map(
            |user| {
                let forms: Vec<_> = user.operands().into_iter().map(form).collect::<Option<_>>()?;
                Some((user, evaluate(user.elementwise()?, &forms)?))
            },
        );
        let Some((op, form)) = next else { break };
        ops.push(op);
        if outside(&forms, &ops).is_empty() && ops[..ops.len() - 1].iter().all(|op| op.is_used()) {
            best = recognize(form).map(|activation| (activation, ops.clone())).or(best);
        }
        forms.push((op.results()[0], form));
    }
    best
}
