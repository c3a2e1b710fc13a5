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
    ("BesselI0", |op| of_floats(op, |x| x.abs().exp() * x.bessel_i0e())),
    ("BesselI0e", |op| of_floats(op, Value::bessel_i0e)),
    ("BesselI1", |op| of_floats(op, |x| x.abs().exp() * x.special("chlo.bessel_i1e"))),
    ("BesselI1e", |op| unary(op, |x| x.special("chlo.bessel_i1e"))),
    ("Betainc", incomplete::betainc),
    ("Digamma", |op| unary(op, |x| x.special("chlo.digamma"))),
    ("Erf", |op| unary(op, |x| x.special("chlo.erf"))),
    ("Erfc", |op| unary(op, |x| x.special("chlo.erfc"))),
    ("Erfinv", |op| unary(op, |x| x.special("chlo.erf_inv"))),
    ("Igamma", incomplete::igamma),
    ("IgammaGradA", incomplete::igamma_grad_a),
    ("Igammac", incomplete::igammac),
    ("Lgamma", |op| unary(op, |x| x.special("chlo.lgamma"))),
    ("Ndtri", |op| of_floats(op, Value::ndtri)),
    ("NextAfter", |op| binary(op, |x, toward| x.special_with("chlo.next_after", toward))),
    ("Polygamma", |op| binary(op, |n, x| n.special_with("chlo.polygamma", x))),
    ("RandomGammaGrad", incomplete::random_gamma_grad),
    ("Zeta", |op| binary(op, |s, q| s.special_with("chlo.zeta", q))),
];
