//! Special functions. Those that CHLO has are expanded by the CHLO pass.

use super::{Unary, binary, incomplete, unary, widened};
use crate::rules::prelude::*;

/// A formula that is for real floats only.
fn of_floats<'c>(op: &Op<'c>, formula: Unary<'c>) -> Lowered {
    let x = op.input(0)?;
    ensure!(x.dtype().is_float(), "the input is {x}, expected floats");
    widened(op, formula)
}

pub const RULES: Rules = &[
    rule("BesselI0", |op| of_floats(op, |x| x.abs().exp() * x.bessel_i0e())),
    rule("BesselI0e", |op| of_floats(op, Value::bessel_i0e)),
    rule("BesselI1", |op| of_floats(op, |x| x.abs().exp() * x.bessel_i1e())),
    rule("BesselI1e", |op| unary(op, Value::bessel_i1e)),
    rule("Betainc", incomplete::betainc),
    rule("Digamma", |op| unary(op, Value::digamma)),
    rule("Erf", |op| unary(op, Value::erf)),
    rule("Erfc", |op| unary(op, Value::erfc)),
    rule("Erfinv", |op| unary(op, Value::erf_inv)),
    rule("Igamma", incomplete::igamma),
    rule("IgammaGradA", incomplete::igamma_grad_a),
    rule("Igammac", incomplete::igammac),
    rule("Lgamma", |op| unary(op, Value::lgamma)),
    rule("Ndtri", |op| of_floats(op, Value::ndtri)),
    rule("NextAfter", |op| binary(op, Value::next_after)),
    rule("Polygamma", |op| binary(op, Value::polygamma)),
    rule("RandomGammaGrad", incomplete::random_gamma_grad),
    rule("Zeta", |op| binary(op, Value::zeta)),
];
