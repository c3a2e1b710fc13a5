//! Discrete Fourier transforms of the last axes.

use crate::builder::SizedType;
use crate::ir::hlo::FftKind::{self, *};
use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

impl FftKind {
    /// The sizes of the transformed axes, before and after.
    fn sizes(self, lengths: &[i64]) -> [Vec<i64>; 2] {
        let (whole, mut half) = (lengths.to_vec(), lengths.to_vec());
        if let Some(last @ 1..) = half.last_mut() {
            *last = *last / 2 + 1;
        }
        match self {
            Forward | Inverse => [whole.clone(), whole],
            Real => [whole, half],
            RealInverse => [half, whole],
        }
    }

    fn result_dtype(self, x: Value) -> Result<DType> {
        match (self, x.dtype()) {
            (Forward | Inverse, dtype) if dtype.is_complex() => Ok(dtype),
            (RealInverse, dtype) if dtype.is_complex() => Ok(dtype.real()),
            (Real, DType::F32) => Ok(DType::C64),
            (Real, DType::F64) => Ok(DType::C128),
            _ => Err(invalid!("this transform is not defined for {x}")),
        }
    }
}

/// Transforms axes that already have the right sizes. StableHLO takes three at most, so any before
/// those get a complex transform of their own, while the values are complex.
fn fft<'c>(x: Value<'c>, kind: FftKind, lengths: &[i64]) -> Result<Value<'c>> {
    let (first, last) = (x.rank() - lengths.len(), x.rank() - 1);
    if let [length, rest @ ..] = lengths
        && rest.len() >= 3
    {
        let along_first =
            |x: Value<'c>, kind| fft(x.move_axis(first, last)?, kind, &[*length])?.move_axis(last, first);
        return match kind {
            Forward | Real => along_first(fft(x, kind, rest)?, Forward),
            Inverse | RealInverse => fft(along_first(x, Inverse)?, kind, rest),
        };
    }
    let sizes = [&x.sizes()[..first], &kind.sizes(lengths)[1].to_sizes()].concat();
    let result = SizedType { dtype: kind.result_dtype(x)?, sizes };
    Ok(x.builder().open_op(Hlo::Fft { operand: x, kind, lengths: lengths.to_vec() }, &[result])?[0])
}

/// The number of axes before the last `rank`.
fn batch_rank(x: Value, rank: usize) -> Result<usize> {
    x.rank().checked_sub(rank).ok_or_else(|| invalid!("expected a tensor of rank {rank} or more, found {x}"))
}

/// Crops or pads the last axes to fit `lengths`, and transforms them. The real transforms do not
/// pad: `tf.signal` puts a Pad op before them.
fn transform<'c>(x: Value<'c>, kind: FftKind, lengths: &[i64]) -> Result<Value<'c>> {
    ensure!(lengths.iter().all(|&length| length >= 0), "`fft_length` {lengths:?} has a negative length");
    let (own, [needed, produced]) = (x.sizes(), kind.sizes(lengths).map(|sizes| sizes.to_sizes()));
    let (batch, sizes) = own.split_at(batch_rank(x, lengths.len())?);
    let long_enough = || sizes.iter().zip(&needed).all(|(&size, &needed)| size == 0 || size >= needed);
    ensure!(
        matches!(kind, Forward | Inverse) || long_enough(),
        "{x} is too short for `fft_length` {lengths:?}"
    );
    if x.is_empty() || lengths.contains(&0) {
        return x.builder().full(kind.result_dtype(x)?, &[batch, &produced].concat(), 0);
    }
    let dims = [batch, &needed].concat();
    let limits = dims.iter().zip(&own).map(|(&to, &from)| to.min(from)).collect_vec();
    let padding = dims.iter().zip(&limits).map(|(&to, &from)| [0.into(), to - from, 0.into()]).collect_vec();
    let cropped = x.slice(&vec![0; x.rank()], &limits, &vec![1; x.rank()])?;
    fft(cropped.pad(x.scalar_like(0), &padding)?, kind, lengths)
}

fn complex(op: &Op, kind: FftKind, rank: usize) -> Lowered {
    let x = op.input(0)?;
    op.result(transform(x, kind, &x.dims_at(&(batch_rank(x, rank)?..x.rank()).collect_vec())?)?)
}

fn with_lengths(op: &Op, kind: FftKind, rank: usize) -> Lowered {
    let [x, lengths] = op.inputs()?;
    ensure!(lengths.dims() == [rank as i64], "`fft_length` is {lengths}, expected {rank} lengths");
    op.result(transform(x, kind, &op.ints(1)?)?)
}

fn with_axes(op: &Op, kind: FftKind) -> Lowered {
    let x = op.input(0)?;
    let axes: Vec<_> = op.ints(2)?.into_iter().map(|axis| x.axis(axis)).try_collect()?;
    let trailing = !axes.is_empty() && axes.iter().copied().eq(batch_rank(x, axes.len())?..x.rank());
    ensure!(trailing, "`axes` {axes:?} are not the last axes of {x}, in order");
    with_lengths(op, kind, axes.len())
}

pub const RULES: Rules = &[
    rule("FFT", |op| complex(op, Forward, 1)),
    rule("FFT2D", |op| complex(op, Forward, 2)),
    rule("FFT3D", |op| complex(op, Forward, 3)),
    rule("FFTND", |op| with_axes(op, Forward)),
    rule("IFFT", |op| complex(op, Inverse, 1)),
    rule("IFFT2D", |op| complex(op, Inverse, 2)),
    rule("IFFT3D", |op| complex(op, Inverse, 3)),
    rule("IFFTND", |op| with_axes(op, Inverse)),
    rule("IRFFT", |op| with_lengths(op, RealInverse, 1)),
    rule("IRFFT2D", |op| with_lengths(op, RealInverse, 2)),
    rule("IRFFT3D", |op| with_lengths(op, RealInverse, 3)),
    rule("IRFFTND", |op| with_axes(op, RealInverse)),
    rule("RFFT", |op| with_lengths(op, Real, 1)),
    rule("RFFT2D", |op| with_lengths(op, Real, 2)),
    rule("RFFT3D", |op| with_lengths(op, Real, 3)),
    rule("RFFTND", |op| with_axes(op, Real)),
];
