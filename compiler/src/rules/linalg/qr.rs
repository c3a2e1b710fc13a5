//! QR factorization by Householder reflections, with Eigen's choice of signs.

use tf2hlo_kernels::Factorization;

use super::library::factorize;
use super::matrix::*;
use crate::rules::prelude::*;

/// `(I - τ v vᴴ) x`.
fn reflect<'c>(x: Value<'c>, v: Value<'c>, tau: Value<'c>) -> Result<Value<'c>> {
    Ok(tau.eq(0).select(x, x - v * (tau * total(v.conj() * x, ROWS)?)))
}

/// `v`, `τ` and the real `β` of the reflection that leaves `β` in row `k` of a column, and zeros
/// below. If there is nothing to remove, `τ` is zero.
fn reflection<'c>(column: Value<'c>, k: Value<'c>) -> Result<[Value<'c>; 3]> {
    let (i, head) = (positions(column, ROWS)?, line(column, ROWS, k)?);
    let tail = total(i.gt(k).select(squared(column), 0), ROWS)?;
    let idle = tail.le(tiny(column)) & squared(head.imag()).le(tiny(column));
    let length = (squared(head) + tail).sqrt();
    let beta = idle.select(head.real(), head.real().ge(0).select(-length, length)).convert(column.dtype());
    let v = i.eq(k).select(1, (i.lt(k) | idle).select(0, column / (head - beta)));
    Ok([v, idle.select(0, ((beta - head) / beta).conj()), beta])
}

/// `Q` and `R`. Unless `full`, their shared size is the smaller one of `a`.
pub fn householder(a: Value, full: bool) -> Result<[Value; 2]> {
    let (b, [batch, m, n]) = (a.builder(), a.shape()?);
    let (steps, inner) = (m.min(n), if full { m } else { m.min(n) });
    if a.count() == 0 {
        return Ok([identity(a, m, inner)?, a.slice_axis(ROWS, 0..inner)?]);
    }
    if let Some(parts) = factorize(Factorization::Qr { full }, &[a])? {
        return Ok([parts[0], parts[1]]);
    }
    let (i, j) = (positions(a, ROWS)?, positions(a, COLUMNS)?);
    let initial = [a, b.full(a.dtype(), &[batch, m, steps], 0)?, b.full(a.dtype(), &[batch, 1, steps], 0)?];
    let reduced = b.for_loop(steps, &initial, |k, state| {
        let (r, vs, taus) = (state[0], state[1], state[2]);
        let [v, tau, beta] = reflection(line(r, COLUMNS, k)?, k)?;
        let corner = j.eq(k).select(i.eq(k).select(beta, 0), reflect(r, v, tau)?);
        let r = (i.ge(k) & j.ge(k)).select(corner, r);
        Ok(vec![r, with_line(vs, COLUMNS, k, v)?, with_line(taus, COLUMNS, k, tau)?])
    })?;
    // Applying the reflections last to first needs only the columns of Q that are wanted.
    let q = b.for_loop(steps, &[identity(a, m, inner)?], |step, q| {
        let k = -step + (steps - 1);
        let reflected = reflect(q[0], line(reduced[1], COLUMNS, k)?, line(reduced[2], COLUMNS, k)?.conj())?;
        Ok(vec![i.ge(k).select(reflected, q[0])])
    })?;
    Ok([q[0], reduced[0].slice_axis(ROWS, 0..inner)?])
}

fn qr(op: &Op) -> Lowered {
    let (batch, a) = Batch::of(op.input(0)?)?;
    let [q, r] = householder(a, op.attr("full_matrices")?)?;
    op.results([batch.restore(q)?, batch.restore(r)?])
}

pub const RULES: Rules = &[rule("Qr", qr)];
