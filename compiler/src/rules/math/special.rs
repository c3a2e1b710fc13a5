//! Special functions.

use super::unary;
use crate::rules::prelude::*;

pub const RULES: Rules = &[
    ("Erf", |op| unary(op, |x| x.special("chlo.erf"))),
    ("Erfc", |op| unary(op, |x| x.special("chlo.erfc"))),
];
