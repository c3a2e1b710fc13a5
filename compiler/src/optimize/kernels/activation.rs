//! Recognizing an activation, however its formula is arranged.
//!
//! The elementwise ops after a value `x` are evaluated symbolically, to `p(x) (c + f(q(x)))` with
//! polynomials `p` and `q`. That covers every activation that the kernels have.

use std::f64::consts::FRAC_1_SQRT_2;

use tf2hlo_kernels::Activation;

use super::{direction, is_data, splat};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{self, Operation};
use crate::rewrite::{self, operands, result};

/// The longest formula, GELU's with tanh, has about ten ops.
const MAX_OPS: usize = 16;
/// With larger or smaller numbers, how a formula is arranged decides what it rounds away.
const MODERATE: f64 = 1e3;
/// Each error function, and a name under which the CHLO pass does not expand it.
const HELD: [[&str; 2]; 2] = [["chlo.erf", "chlo.held_erf"], ["chlo.erfc", "chlo.held_erfc"]];

/// Keeps error functions whole until the kernels have been selected.
pub fn hold_error_functions<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), &[|b, op| rename(b, op, 0)])
}

pub fn release_error_functions<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), &[|b, op| rename(b, op, 1)])
}

fn rename<'c>(b: &'c Builder<'c>, op: Operation<'c>, from: usize) -> Result<Option<Value<'c>>> {
    let Some(names) = HELD.iter().find(|names| names[from] == op.name()) else { return Ok(None) };
    let [x] = operands(b, op)?;
    Ok((from == 1 || is_data(x)).then(|| b.unchecked(names[1 - from], &[x], &[], x.ty().clone())))
}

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

fn add(left: Form, right: Form) -> Option<Form> {
    match (left, right) {
        (Polynomial(p), Polynomial(q)) => Some(Polynomial(std::array::from_fn(|i| p[i] + q[i]))),
        (
            Gated { outer: outer @ [gain, 0.0, 0.0, 0.0], offset, function, inner },
            Polynomial([c, 0.0, 0.0, 0.0]),
        ) => Some(Gated { outer, offset: offset + c / gain, function, inner }),
        (Polynomial(_), Gated { .. }) => add(right, left),
        _ => None,
    }
}

fn multiply(left: Form, right: Form) -> Option<Form> {
    let product = |p: Cubic, q: Cubic| {
        let term =
            |power: usize| (power.saturating_sub(3)..=power.min(3)).map(|i| p[i] * q[power - i]).sum::<f64>();
        (4..7).all(|power| term(power) == 0.0).then(|| std::array::from_fn(term))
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

fn evaluate(op: Operation, forms: &[Form]) -> Option<Form> {
    let is_greater = || direction(op).as_deref() == Some("GT");
    match (op.name().trim_start_matches("stablehlo."), forms) {
        ("add", &[left, right]) => add(left, right),
        ("subtract", &[left, right]) => add(left, multiply(right, constant(-1.0))?),
        ("negate", &[form]) => multiply(form, constant(-1.0)),
        ("multiply", &[left, right]) => multiply(left, right),
        ("divide", &[form, Polynomial([c, 0.0, 0.0, 0.0])]) => multiply(form, constant(1.0 / c)),
        ("power", &[form, Polynomial([3.0, 0.0, 0.0, 0.0])]) => multiply(form, multiply(form, form)?),
        ("maximum", &[form, Polynomial([c, 0.0, 0.0, 0.0])] | &[Polynomial([c, 0.0, 0.0, 0.0]), form]) => {
            clamp(form, c, f64::INFINITY)
        }
        ("minimum", &[form, Polynomial([c, 0.0, 0.0, 0.0])] | &[Polynomial([c, 0.0, 0.0, 0.0]), form]) => {
            clamp(form, f64::NEG_INFINITY, c)
        }
        ("logistic", &[Polynomial(inner)]) => Some(apply(Function::Logistic, inner)),
        ("tanh", &[Polynomial(inner)]) => Some(apply(Function::Tanh, inner)),
        ("chlo.held_erf", &[Polynomial(inner)]) => Some(apply(Function::Erf, inner)),
        ("chlo.held_erfc", &[Polynomial(inner)]) => {
            add(apply(Function::Erf, inner.map(|c| -c)), constant(1.0))
        }
        ("compare", &[Polynomial(X), Polynomial([0.0, 0.0, 0.0, 0.0])]) if is_greater() => Some(Positive),
        ("select", &[Positive, Polynomial(X), Polynomial([0.0, slope, 0.0, 0.0])]) => Some(Leaky(slope)),
        _ => None,
    }
}

fn recognize(form: Form) -> Option<Activation> {
    let Gated { outer, offset, function, inner } = form else {
        return if let Leaky(slope) = form { Some(Activation::Leaky { slope: slope as f32 }) } else { None };
    };
    let swish = |linear: f64, cubic: f64| Activation::Swish { linear: linear as f32, cubic: cubic as f32 };
    let is_moderate =
        outer.iter().chain(&inner).all(|c| *c == 0.0 || (1.0 / MODERATE..MODERATE).contains(&c.abs()));
    Some(match (outer, offset, function, inner) {
        _ if !is_moderate => return None,
        (ONE, 0.0, Function::Clamp(low, high), X) => Activation::Clamp { low: low as f32, high: high as f32 },
        (X, 0.0, Function::Logistic, [0.0, linear, 0.0, cubic]) => swish(linear, cubic),
        ([0.0, 0.5, 0.0, 0.0], 1.0, Function::Tanh, [0.0, linear, 0.0, cubic]) => {
            swish(2.0 * linear, 2.0 * cubic)
        }
        ([0.0, 0.5, 0.0, 0.0], 1.0, Function::Erf, [0.0, c, 0.0, 0.0])
            if (c - FRAC_1_SQRT_2).abs() < 1e-7 =>
        {
            Activation::Gelu
        }
        ([0.0, gain, 0.0, 0.0], 0.0, Function::Clamp(0.0, high), [offset, slope, 0.0, 0.0]) if gain > 0.0 => {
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
                .filter(|c| f64::from(c.abs()) < MODERATE)
                .map(|c| constant(c.into())),
        };
        let outside = |forms: &[(ir::Value<'c>, Form)], ops: &[Operation<'c>]| -> Vec<_> {
            let users = forms.iter().flat_map(|(value, _)| value.uses()).map(|(user, _)| user);
            users.filter(|user| !ops.contains(user)).collect()
        };
        let next = outside(&forms, &ops).into_iter().filter(|user| user.block() == x.raw().block()).find_map(
            |user| {
                let forms: Vec<_> = user.operands().into_iter().map(form).collect::<Option<_>>()?;
                Some((user, evaluate(user, &forms)?))
            },
        );
        let Some((op, form)) = next else { break };
        ops.push(op);
        if outside(&forms, &ops).is_empty() && ops[..ops.len() - 1].iter().all(|op| op.is_used()) {
            best = recognize(form).map(|activation| (activation, ops.clone())).or(best);
        }
        forms.push((result(b, op).ok()?.raw(), form));
    }
    best
}
