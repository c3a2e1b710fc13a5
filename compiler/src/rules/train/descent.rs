//! Gradient descent, plain and with momentum.

use super::{operands, update};
use crate::rules::prelude::*;

fn gradient_descent(op: &Op) -> Lowered {
    let ([var], [rate, grad]) = operands(op, 2)?;
    update(op, &[var - grad * rate])
}

fn momentum(op: &Op) -> Lowered {
    let ([var, sum], [rate, grad, momentum]) = operands(op, 3)?;
    let sum = sum * momentum + grad;
    let step = if op.attr("use_nesterov")? { grad * rate + sum * momentum * rate } else { sum * rate };
    update(op, &[var - step, sum])
}

/// Keras keeps a velocity, which has the rate and the sign in it.
fn keras_momentum(op: &Op) -> Lowered {
    let ([var, velocity], [rate, grad, momentum]) = operands(op, 3)?;
    let velocity = velocity * momentum - grad * rate;
    let step = if op.attr("use_nesterov")? { velocity * momentum - grad * rate } else { velocity };
    update(op, &[var + step, velocity])
}

/// Scales the step by a function of whether the gradient agrees in sign with its moving average.
fn by_sign<'c>(op: &Op<'c>, scale: fn(Value<'c>, Value<'c>) -> Value<'c>) -> Lowered {
    let ([var, mean], [rate, base, sign_decay, beta, grad]) = operands(op, 6)?;
    let mean = mean * beta + grad * (1.0 - beta);
    let agreement = sign_decay * (grad.sign() * mean.sign());
    update(op, &[var - rate * scale(base, agreement) * grad, mean])
}

fn add_sign(op: &Op) -> Lowered {
    by_sign(op, |alpha, agreement| alpha + agreement)
}

fn power_sign(op: &Op) -> Lowered {
    by_sign(op, |log_base, agreement| (log_base * agreement).exp())
}

pub const RULES: Rules = &[
    rule("ApplyAddSign", add_sign),
    rule("ApplyGradientDescent", gradient_descent),
    rule("ApplyMomentum", momentum),
    rule("ApplyPowerSign", power_sign),
    rule("ResourceApplyAddSign", add_sign),
    rule("ResourceApplyGradientDescent", gradient_descent),
    rule("ResourceApplyKerasMomentum", keras_momentum),
    rule("ResourceApplyMomentum", momentum),
    rule("ResourceApplyPowerSign", power_sign),
];
