//! Optimizers that scale each element's step by the size of its past gradients.

use super::{average, operands, update};
use crate::rules::prelude::*;

/// The greater of two, where a NaN `new` leaves `old` in place.
fn peak<'c>(old: Value<'c>, new: Value<'c>) -> Value<'c> {
    old.lt(new).select(new, old)
}

fn adadelta(op: &Op) -> Lowered {
    let ([var, squares, step_squares], [rate, rho, epsilon, grad]) = operands(op, 6)?;
    let squares = squares * rho + grad * grad * (1.0 - rho);
    let step = (step_squares + epsilon).sqrt() * (squares + epsilon).rsqrt() * grad;
    update(op, &[var - step * rate, squares, step_squares * rho + step * step * (1.0 - rho)])
}

fn adagrad(op: &Op) -> Lowered {
    let ([var, squares], [rate, grad]) = operands(op, 3)?;
    let squares = if op.attr("update_slots")? { squares + grad * grad } else { squares };
    update(op, &[var - grad * rate * squares.rsqrt(), squares])
}

fn adagrad_v2(op: &Op) -> Lowered {
    let ([var, squares], [rate, epsilon, grad]) = operands(op, 4)?;
    let squares = if op.attr("update_slots")? { squares + grad * grad } else { squares };
    update(op, &[var - grad * rate / (squares.sqrt() + epsilon), squares])
}

fn adam(op: &Op) -> Lowered {
    let ([var, m, v], [beta1_power, beta2_power, rate, beta1, beta2, epsilon, grad]) = operands(op, 9)?;
    let rate = rate * (1.0 - beta2_power).sqrt() / (1.0 - beta1_power);
    let (m, v) = (average(m, grad, beta1), average(v, grad * grad, beta2));
    let direction = if op.attr("use_nesterov")? { grad * (1.0 - beta1) + beta1 * m } else { m };
    update(op, &[var - direction * rate / (v.sqrt() + epsilon), m, v])
}

fn amsgrad(op: &Op) -> Lowered {
    let ([var, m, v, most], [beta1_power, beta2_power, rate, beta1, beta2, epsilon, grad]) =
        operands(op, 10)?;
    let rate = rate * (1.0 - beta2_power).sqrt() / (1.0 - beta1_power);
    let (m, v) = (average(m, grad, beta1), average(v, grad * grad, beta2));
    let most = peak(most, v);
    update(op, &[var - m * rate / (most.sqrt() + epsilon), m, v, most])
}

fn adamax(op: &Op) -> Lowered {
    let ([var, m, v], [beta1_power, rate, beta1, beta2, epsilon, grad]) = operands(op, 8)?;
    let (m, v) = (average(m, grad, beta1), peak(beta2 * v, grad.abs()));
    update(op, &[var - rate / (1.0 - beta1_power) * (m / (v + epsilon)), m, v])
}

fn rms_prop(op: &Op) -> Lowered {
    let ([var, squares, step], [rate, rho, momentum, epsilon, grad]) = operands(op, 7)?;
    let squares = average(squares, grad * grad, rho);
    let step = step * momentum + grad * rate / (squares + epsilon).sqrt();
    update(op, &[var - step, squares, step])
}

fn centered_rms_prop(op: &Op) -> Lowered {
    let ([var, mean, squares, step], [rate, rho, momentum, epsilon, grad]) = operands(op, 8)?;
    let (mean, squares) = (average(mean, grad, rho), average(squares, grad * grad, rho));
    let step = step * momentum + grad * rate / (squares - mean * mean + epsilon).sqrt();
    update(op, &[var - step, mean, squares, step])
}

pub const RULES: Rules = &[
    rule("ApplyAdaMax", adamax),
    rule("ApplyAdadelta", adadelta),
    rule("ApplyAdagrad", adagrad),
    rule("ApplyAdagradV2", adagrad_v2),
    rule("ApplyAdam", adam),
    rule("ApplyCenteredRMSProp", centered_rms_prop),
    rule("ApplyRMSProp", rms_prop),
    rule("ResourceApplyAdaMax", adamax),
    rule("ResourceApplyAdadelta", adadelta),
    rule("ResourceApplyAdagrad", adagrad),
    rule("ResourceApplyAdagradV2", adagrad_v2),
    rule("ResourceApplyAdam", adam),
    rule("ResourceApplyAdamWithAmsgrad", amsgrad),
    rule("ResourceApplyCenteredRMSProp", centered_rms_prop),
    rule("ResourceApplyRMSProp", rms_prop),
];
