//! Optimizers with L1 and L2 penalties, which pull weights to exactly zero.

use super::{operands, update};
use crate::rules::prelude::*;

/// Moves `x` toward zero by `l1 * scale`, and stops there. It does nothing unless `l1` is positive.
fn shrink<'c>(x: Value<'c>, l1: Value<'c>, scale: Value<'c>) -> Value<'c> {
    l1.gt(0).select(x.sign() * (x.abs() - l1 * scale).max(0), x)
}

fn proximal_gradient_descent(op: &Op) -> Lowered {
    let ([var], [rate, l1, l2, grad]) = operands(op, 4)?;
    update(op, &[shrink(var - grad * rate, l1, rate) / (1.0 + l2 * rate)])
}

fn proximal_adagrad(op: &Op) -> Lowered {
    let ([var, squares], [rate, l1, l2, grad]) = operands(op, 5)?;
    op.check(rate.gt(0) & l1.ge(0) & l2.ge(0), "`lr` must be positive, and `l1` and `l2` not negative")?;
    let squares = squares + grad * grad;
    let rate = rate * squares.rsqrt();
    update(op, &[shrink(var - grad * rate, l1, rate) / (1.0 + l2 * rate), squares])
}

/// Dual averaging: the weights follow from the sums of the gradients alone.
fn adagrad_da(op: &Op) -> Lowered {
    let ([var, sum, squares], [grad, rate, l1, l2, steps]) = operands(op, 3)?;
    let (sum, squares) = (sum + grad, squares + grad * grad);
    let steps = steps.convert(DType::F32).convert(var.dtype());
    update(op, &[-rate * shrink(sum, l1, steps) / (l2 * (steps * rate) + squares.sqrt()), sum, squares])
}

/// `x` to the power of `-exponent`. A square root, the usual case, is cheaper and more exact.
fn inverse_power<'c>(x: Value<'c>, exponent: Value<'c>) -> Value<'c> {
    let is_root = exponent.eq(-0.5);
    match is_root.known().map(|flag| flag.scalars().all(|flag| flag.is_nonzero())) {
        Some(true) => x.sqrt(),
        Some(false) => x.pow(-exponent),
        None => is_root.select(x.sqrt(), x.pow(-exponent)),
    }
}

/// Follow the regularized leader. `pull` is the gradient that goes into the linear term.
fn follow_leader<'c>(
    op: &Op<'c>,
    [var, squares, linear]: [Value<'c>; 3],
    [grad, pull, rate, l1, l2, power]: [Value<'c>; 6],
) -> Lowered {
    let new_squares = squares + grad * grad;
    let (old, new) = (inverse_power(squares, power), inverse_power(new_squares, power));
    let (linear, l1, quadratic) = if op.attr("multiply_linear_by_lr")? {
        (linear + (pull * rate - (new - old) * var), l1 * rate, new + 2.0 * l2 * rate)
    } else {
        (linear + (pull - (new - old) / rate * var), l1, new / rate + 2.0 * l2)
    };
    let var = linear.abs().gt(l1).select((l1 * linear.sign() - linear) / quadratic, 0);
    update(op, &[var, new_squares, linear])
}

fn ftrl(op: &Op) -> Lowered {
    let (variables, [grad, rate, l1, l2, power]) = operands(op, 3)?;
    follow_leader(op, variables, [grad, grad, rate, l1, l2, power])
}

fn ftrl_v2(op: &Op) -> Lowered {
    let (variables @ [var, _, _], [grad, rate, l1, l2, shrinkage, power]) = operands(op, 3)?;
    follow_leader(op, variables, [grad, grad + 2.0 * shrinkage * var, rate, l1, l2, power])
}

pub const RULES: Rules = &[
    rule("ApplyAdagradDA", adagrad_da),
    rule("ApplyFtrl", ftrl),
    rule("ApplyFtrlV2", ftrl_v2),
    rule("ApplyProximalAdagrad", proximal_adagrad),
    rule("ApplyProximalGradientDescent", proximal_gradient_descent),
    rule("ResourceApplyAdagradDA", adagrad_da),
    rule("ResourceApplyFtrl", ftrl),
    rule("ResourceApplyFtrlV2", ftrl_v2),
    rule("ResourceApplyProximalAdagrad", proximal_adagrad),
    rule("ResourceApplyProximalGradientDescent", proximal_gradient_descent),
];
