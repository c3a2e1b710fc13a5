//! Diagonals and bands of matrices. Diagonal `k` holds the elements with `column - row == k`.

use super::size::int_list;
use crate::builder::Builder;
use crate::rules::prelude::*;

/// A range of diagonals, stored one to a row from the highest down.
#[derive(Clone, Copy)]
struct Band {
    lower: i64,
    upper: i64,
    /// Whether short diagonals above, and below, the main one sit at the right of their rows.
    right_aligned: [bool; 2],
}

impl Band {
    const MAIN: Self = Self { lower: 0, upper: 0, right_aligned: [false; 2] };

    /// The band that input `k` names. The first version of each op lacks it.
    fn of(op: &Op, k: usize) -> Result<Self> {
        if op.input_count() <= k {
            return Ok(Self::MAIN);
        }
        let (lower, upper) = match int_list(op, k)?[..] {
            [only] => (only, only),
            [lower, upper] if lower <= upper => (lower, upper),
            ref other => return Err(invalid!("`k` is {other:?}, expected one diagonal or a rising pair")),
        };
        ensure!([lower, upper].iter().all(|&k| i32::try_from(k).is_ok()), "`k` does not fit in 32 bits");
        let right_aligned = match op.optional_attr::<String>("align")?.as_deref() {
            None | Some("LEFT_LEFT") => [false, false],
            Some("LEFT_RIGHT") => [false, true],
            Some("RIGHT_LEFT") => [true, false],
            Some("RIGHT_RIGHT") => [true, true],
            Some(other) => return Err(invalid!("`align` cannot be {other}")),
        };
        Ok(Self { lower, upper, right_aligned })
    }

    fn count(self) -> i64 {
        self.upper - self.lower + 1
    }

    fn longest<'c>(self, [rows, columns]: [Size<'c>; 2]) -> Size<'c> {
        (rows + self.upper.min(0)).min(columns - self.lower.max(0))
    }

    /// The shape that stores this band of `x`.
    fn stored_dims(self, x: Value<'_>) -> Result<Vec<Size<'_>>> {
        let (batch, matrix @ [rows, columns]) = x.trailing_sizes()?;
        let inside = [self.lower, self.upper].iter().all(|&k| k == 0 || (rows > -k && columns > k));
        ensure!(inside, "{x} does not have diagonals {} to {}", self.lower, self.upper);
        let stacked = (self.count() > 1).then_some(self.count().into());
        Ok(batch.iter().copied().chain(stacked).chain([self.longest(matrix)]).collect())
    }

    /// Where each of the diagonals `k` starts in its row of storage.
    fn offset<'c>(self, k: Value<'c>, matrix @ [rows, columns]: [Size<'c>; 2]) -> Value<'c> {
        let slack = -(k.min(0) + rows).min(-k.max(0) + columns) + self.longest(matrix);
        let [above, below] = self.right_aligned.map(i64::from);
        slack * k.gt(0).select(k.constant_like(above), below)
    }

    fn read<'c>(self, x: Value<'c>, padding: Value<'c>) -> Result<Value<'c>> {
        let (dims, (batch, matrix @ [rows, columns])) = (self.stored_dims(x)?, x.trailing_sizes()?);
        let (flat, axis) = (x.reshape(&[&batch[..], &[rows * columns]].concat())?, batch.len());
        let longest = self.longest(matrix);
        if let Some(columns) = columns.constant().filter(|_| self.count() == 1 && longest > 0) {
            let (mut starts, mut limits, mut strides) = (vec![0; axis + 1], dims, vec![1; axis + 1]);
            starts[axis] = if self.upper < 0 { -self.upper * columns } else { self.upper };
            (limits[axis], strides[axis]) = (starts[axis] + (longest - 1) * (columns + 1) + 1, columns + 1);
            return flat.slice(&starts, &limits, &strides);
        }
        let [stored_row, place] = grid(x.builder(), [self.count().into(), longest])?;
        let k = -stored_row + self.upper;
        let along = place - self.offset(k, matrix);
        let (row, column) = (along - k.min(0), along + k.max(0));
        let inside = along.ge(0) & row.lt(rows) & column.lt(columns);
        inside.select(flat.take(row * columns + column, axis)?, padding).reshape(&dims)
    }

    /// `x` with this band replaced by `stored`, which has the right shape.
    fn write<'c>(self, x: Value<'c>, stored: Value<'c>) -> Result<Value<'c>> {
        ensure!(stored.dtype() == x.dtype(), "cannot put {stored} into {x}");
        let (batch, matrix) = x.trailing_sizes()?;
        let ([row, column], axis, longest) = (grid(x.builder(), matrix)?, batch.len(), self.longest(matrix));
        let k = column - row;
        if self.count() == 1 {
            // The row numbers the elements of a diagonal above the main one, and the column below.
            let along = usize::from(self.upper < 0);
            let padded = stored.pad_axis(x.scalar_like(0), axis, 0, matrix[along] - longest)?;
            let spread =
                padded.broadcast_in_dim(x.sizes(), &(0..axis).chain([axis + along]).collect_vec())?;
            return Ok(k.eq(self.upper).select(spread, x));
        }
        let place = (-k + self.upper) * longest + row.min(column) + self.offset(k, matrix);
        let spread = stored.reshape(&[&batch[..], &[self.count() * longest]].concat())?.take(place, axis)?;
        Ok((k.ge(self.lower) & k.le(self.upper)).select(spread, x))
    }
}

/// The row and the column of each element of a matrix.
fn grid<'c>(b: &'c Builder<'c>, matrix: [Size<'c>; 2]) -> Result<[Value<'c>; 2]> {
    Ok([b.iota(DType::I64, &matrix, 0)?, b.iota(DType::I64, &matrix, 1)?])
}

/// Input `index` as a scalar, or zero for the first version of an op.
fn padding<'c>(op: &Op<'c>, index: usize) -> Result<Value<'c>> {
    if index < op.input_count() { op.input(index)?.reshape(&[]) } else { Ok(op.input(0)?.scalar_like(0)) }
}

/// A size of -1 is the least that holds the band. If both are, the matrix is square.
fn matrix_diag(op: &Op) -> Lowered {
    let (stored, band) = (op.input(0)?, Band::of(op, 1)?);
    let (batch, [longest]) = stored.trailing_sizes()?;
    let batch = match band.count() {
        1 => &batch[..],
        count => batch
            .strip_suffix(&[count.into()])
            .ok_or_else(|| invalid!("{stored} is not {count} diagonals"))?,
    };
    let least = [longest - band.upper.min(0), longest + band.lower.max(0)];
    let given = if op.input_count() > 1 { [op.size(2)?, op.size(3)?] } else { [(-1).into(); 2] };
    let matrix = match given.map(|size| size == -1) {
        [true, true] => [least[0].max(least[1]); 2],
        [true, false] => [least[0], given[1]],
        [false, true] => [given[0], least[1]],
        [false, false] => given,
    };
    let blank = padding(op, 4)?.broadcast_to(&[batch, &matrix].concat())?;
    ensure!(band.longest(matrix) == longest, "diagonals of length {longest} do not fit shape {matrix:?}");
    op.result(band.write(blank, stored)?)
}

fn matrix_diag_part(op: &Op) -> Lowered {
    op.result(Band::of(op, 1)?.read(op.input(0)?, padding(op, 2)?)?)
}

fn matrix_set_diag(op: &Op) -> Lowered {
    let ([x, stored], band) = (op.inputs()?, Band::of(op, 2)?);
    let expected = band.stored_dims(x)?;
    ensure!(stored.sizes() == expected, "`diagonal` is {stored}, expected shape {expected:?}");
    op.result(band.write(x, stored)?)
}

/// The result has the input's axes twice.
fn diag(op: &Op) -> Lowered {
    let x = op.input(0)?;
    ensure!(x.rank() > 0, "the diagonal cannot be a scalar");
    let zeros = op.b.full(x.dtype(), &[x.volume(); 2], 0)?;
    op.result(Band::MAIN.write(zeros, x.reshape(&[x.volume()])?)?.reshape(&x.sizes().repeat(2))?)
}

fn diag_part(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let sizes = x.sizes();
    let (dims, again) = sizes.split_at(x.rank() / 2);
    ensure!(x.rank() > 0 && dims == again, "{x} does not have the same axes twice");
    let square = x.reshape(&[dims.iter().copied().product::<Size>(); 2])?;
    op.result(Band::MAIN.read(square, x.scalar_like(0))?.reshape(dims)?)
}

/// Keeps so many diagonals below and above the main one. A negative number keeps them all.
fn matrix_band_part(op: &Op) -> Lowered {
    let [x, below, above] = op.inputs()?;
    let (_, [rows, columns]) = x.trailing_sizes()?;
    ensure!(below.rank() == 0 && above.rank() == 0, "`num_lower` and `num_upper` must be scalars");
    let (below, above) = (below.convert(DType::I64), above.convert(DType::I64));
    op.check(below.le(rows) & above.le(columns), format!("the band is wider than {rows} by {columns}"))?;
    let [row, column] = grid(op.b, [rows, columns])?;
    let kept = (below.lt(0) | (row - column).le(below)) & (above.lt(0) | (column - row).le(above));
    op.result(kept.select(x, 0))
}

pub const RULES: Rules = &[
    rule("BatchMatrixBandPart", matrix_band_part),
    rule("BatchMatrixDiag", matrix_diag),
    rule("BatchMatrixDiagPart", matrix_diag_part),
    rule("BatchMatrixSetDiag", matrix_set_diag),
    rule("Diag", diag),
    rule("DiagPart", diag_part),
    rule("MatrixBandPart", matrix_band_part),
    rule("MatrixDiag", matrix_diag),
    rule("MatrixDiagPart", matrix_diag_part),
    rule("MatrixDiagPartV2", matrix_diag_part),
    rule("MatrixDiagPartV3", matrix_diag_part),
    rule("MatrixDiagV2", matrix_diag),
    rule("MatrixDiagV3", matrix_diag),
    rule("MatrixSetDiag", matrix_set_diag),
    rule("MatrixSetDiagV2", matrix_set_diag),
    rule("MatrixSetDiagV3", matrix_set_diag),
];
