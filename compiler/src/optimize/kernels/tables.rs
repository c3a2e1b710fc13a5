//! Storing embedding tables in the precision that was asked for. Only the rows that are taken are widened.

use tf2hlo_targets::Precision;
use tf2hlo_tensor::{DType, Tensor};

use crate::builder::{Builder, Gather, Value};
use crate::error::Result;
use crate::ir::hlo::{Hlo, Opcode};
use crate::rewrite::{self, Rewritten};

/// A smaller table adds little to a model's size.
const MIN_ELEMENTS: i64 = 1 << 16;
/// A narrower row saves little beside its scale.
const MIN_WIDTH: i64 = 16;

pub fn shrink<'c>(b: &'c Builder<'c>, allowed: Precision) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Gather), |rows| shrunk(rows, b.precision(allowed)))
}

fn shrunk<'c>(rows: Value<'c>, precision: Precision) -> Rewritten<'c> {
    let Hlo::Gather { operand: table, indices, how } = rows.view() else { return Ok(None) };
    let (b, &[count, width]) = (rows.builder(), table.dims()) else { return Ok(None) };
    let takes_rows =
        how.collapsed_slice_dims == [0] && how.start_index_map == [0] && how.slice_sizes == [1, width];
    let is_large = table.dtype() == DType::F32 && table.count() >= MIN_ELEMENTS && width >= MIN_WIDTH;
    if !takes_rows || !is_large || !table.is_fixed() || indices.is_fixed() {
        return Ok(None);
    }
    // Gathers from a form of the table, unless it has NaN or infinity.
    let take = |name: &str, columns: i64, make: &dyn Fn(&[f32]) -> Result<Tensor>| {
        let form = table.derive(name, || {
            let Some(whole) = table.compute() else { return Ok(None) };
            let numbers = whole.values::<f32>()?;
            numbers.iter().all(|x| x.is_finite()).then(|| make(&numbers)).transpose()
        })?;
        let how = Gather { slice_sizes: vec![1, columns], ..how.clone() };
        form.map(|form| b.weight(format!("{}/{name}", b.location()), &form).gather(indices, &how)).transpose()
    };
    match precision {
        // As bits, since XLA would widen a whole table of bf16 at every call.
        Precision::Bf16 => {
            let halves = |all: &[f32]| Vec::from_iter(all.iter().map(|&x| half::bf16::from_f32(x).to_bits()));
            let taken = take("bf16", width, &|all| Ok(Tensor::new(&[count, width], &halves(all))?))?;
            taken.map(|bits| bits.convert(DType::U32).shift_left(16).bitcast(DType::F32)).transpose()
        }
        Precision::Int8 => {
            let step = |row: &[f32]| {
                (row.iter().fold(0.0_f32, |most, x| most.max(x.abs())) / 127.0).max(f32::MIN_POSITIVE)
            };
            let levels = |all: &[f32]| {
                let mut levels = Vec::with_capacity(all.len());
                for row in all.chunks(width as usize) {
                    let step = step(row);
                    levels.extend(row.iter().map(|x| (x / step + 0.5_f32.copysign(*x)) as i8));
                }
                Ok(Tensor::new(&[count, width], &levels)?)
            };
            let steps = |all: &[f32]| {
                Ok(Tensor::new(&[count, 1], &Vec::from_iter(all.chunks(width as usize).map(step)))?)
            };
            let taken = take("int8", width, &levels)?.zip(take("scales", 1, &steps)?);
            Ok(taken.map(|(levels, steps)| levels.convert(DType::F32) * steps))
        }
        _ => Ok(None),
    }
}
