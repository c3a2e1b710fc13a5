//! The calls that take other types than f32 too: factorizations and sorting.

mod order;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, try_cast_slice_mut};
use parking_lot::Mutex;
pub use tf2hlo_linalg::Factorization;
use tf2hlo_linalg::Real;

use crate::threads::{self, piece};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// Takes `[batch, rows, columns]` of f32 or f64, and gives a row of results for each matrix.
    Factorize(Factorization),
    /// Takes `[rows, length]` without NaN, and gives `[rows, count]` of i32: the places of each row's first
    /// elements after a stable sort.
    Order { descending: bool },
    /// Ends the part of a profiled program that has this number. The runtime notes the time.
    Tick(u32),
}

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// A row-major array, with ones before its sizes to make four.
pub type Array<'a> = ([usize; 4], Elements<'a>);

impl Routine {
    /// The first integer is one that no other kind of call starts with.
    pub fn encode(self) -> Vec<i64> {
        let (tag, flags) = match self {
            Self::Factorize(Factorization::Cholesky) => (200, [false; 2]),
            Self::Factorize(Factorization::Solve { lower, unit_diagonal }) => (201, [lower, unit_diagonal]),
            Self::Factorize(Factorization::Lu) => (202, [false; 2]),
            Self::Factorize(Factorization::Qr { full }) => (203, [full, false]),
            Self::Factorize(Factorization::Eigen { vectors }) => (204, [vectors, false]),
            Self::Factorize(Factorization::Singular { vectors, full }) => (205, [vectors, full]),
            Self::Order { descending } => (206, [descending, false]),
            Self::Tick(part) => return vec![207, part.into()],
        };
        vec![tag, flags[0].into(), flags[1].into()]
    }

    pub fn decode(code: &[i64]) -> Option<Self> {
        let (tag, first, second) = match *code {
            [207, part] => return Some(Self::Tick(part.try_into().ok()?)),
            [tag, first, second] => (tag, first != 0, second != 0),
            _ => return None,
        };
        Some(Self::Factorize(match tag {
            200 => Factorization::Cholesky,
            201 => Factorization::Solve { lower: first, unit_diagonal: second },
            202 => Factorization::Lu,
            203 => Factorization::Qr { full: first },
            204 => Factorization::Eigen { vectors: first },
            205 => Factorization::Singular { vectors: first, full: second },
            206 => return Some(Self::Order { descending: first }),
            _ => return None,
        }))
    }

    /// Fills the bytes of the result. Each operand has as many elements as its sizes say, and at least one.
    pub fn run(self, operands: &[Array], result: &mut [u8]) -> Result<(), String> {
        use Elements::{F32, F64};
        let converged = match (self, operands) {
            (Self::Factorize(what), &[(dims, F32(a))]) => factorize(what, dims, a, &[], result),
            (Self::Factorize(what), &[(dims, F64(a))]) => factorize(what, dims, a, &[], result),
            (Self::Factorize(what), &[(dims, F32(a)), (_, F32(b))]) => factorize(what, dims, a, b, result),
            (Self::Factorize(what), &[(dims, F64(a)), (_, F64(b))]) => factorize(what, dims, a, b, result),
            (Self::Order { descending }, &[([1, 1, rows, length], keys)])
                if i32::try_from(length).is_ok() =>
            {
                let fits = |out: &&mut [u32]| {
                    out.len().is_multiple_of(rows) && (1..=length).contains(&(out.len() / rows))
                };
                let out = try_cast_slice_mut(result).ok().filter(fits);
                out.map(|out| order::run(keys, rows, descending, out)).map(|()| true)
            }
            _ => None,
        };
        match converged {
            Some(true) => Ok(()),
            Some(false) => Err(format!("{self:?} did not converge")),
            None => Err(format!("the operands and the result do not fit {self:?}")),
        }
    }
}

/// Whether it converged, if the sizes fit.
fn factorize<T: Real + Pod>(
    what: Factorization,
    dims: [usize; 4],
    a: &[T],
    b: &[T],
    result: &mut [u8],
) -> Option<bool> {
    let ([1, batch, m, n], Ok(out)) = (dims, try_cast_slice_mut::<u8, T>(result)) else { return None };
    let sides = b.len() / (batch * m);
    let size: usize = what.results([m, n], sides)?.iter().map(|[rows, columns]| rows * columns).sum();
    if out.len() != batch * size || b.len() != batch * m * sides || size == 0 {
        return None;
    }
    let converged = AtomicBool::new(true);
    each_row(out, batch, (4 * a.len()).saturating_mul(n.max(sides)), |index, out| {
        let (a, b) = (&a[index * m * n..][..m * n], &b[index * m * sides..][..m * sides]);
        converged.fetch_and(T::factorize(what, a, [m, n], b, out), Relaxed);
    });
    Some(converged.into_inner())
}

/// Shares the rows of a result among threads. `work` is for all of them, in multiplications.
fn each_row<T: Send>(mut out: &mut [T], rows: usize, work: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
    let (length, threads) = (out.len() / rows, threads::count_for(work));
    let count = rows.min(4 * threads);
    let own = |task| {
        Mutex::new(out.split_off_mut(..piece(rows, 1, count, task).len() * length).unwrap_or_default())
    };
    let pieces = Vec::from_iter((0..count).map(own));
    threads::run(threads, count, &|task| {
        piece(rows, 1, count, task)
            .zip(pieces[task].lock().chunks_mut(length))
            .for_each(|(row, out)| fill(row, out));
    });
}
