//! Factorizing by the kernels' library: now if weights alone decide the matrices, and else in each call.

use tf2hlo_kernels::{Elements, Factorization, Routine};
use tf2hlo_tensor::{Tensor, TensorType};

use crate::builder::Library;
use crate::ir::hlo::Hlo;
use crate::rules::prelude::*;

/// Smaller matrices stay with the loops, which round as TensorFlow's unblocked code does.
const MIN_SIDE: i64 = 17;

/// The results as stacks of matrices, if the library may be used for these stacks.
pub fn factorize<'c>(what: Factorization, operands: &[Value<'c>]) -> Result<Option<Vec<Value<'c>>>> {
    let (a, b) = (operands[0], operands[0].builder());
    let [batch, m, n] = a.shape()?;
    let is_suitable = a.dtype().is_float() && m.min(n) >= MIN_SIDE && operands.iter().all(|x| x.count() > 0);
    let sides = operands.get(1).map_or(0, |sides| sides.dims()[2]);
    let parts = what.results([m as usize, n as usize], sides as usize).filter(|_| is_suitable);
    let Some(parts) = parts.filter(|_| b.library() != Library::Never) else { return Ok(None) };
    let size = parts.iter().map(|[rows, columns]| (rows * columns) as i64).sum::<i64>();
    let (routine, ty) = (Routine::Factorize(what), a.with_dims([batch, size]));
    let all = match precomputed(routine, operands, &ty)? {
        Some(tensor) => b.constant(&tensor)?,
        None if b.library() == Library::ForWeights => return Ok(None),
        None => b.op1(Hlo::Kernel { operands: operands.to_vec(), code: routine.encode() }, ty)?,
    };
    let mut end = 0;
    let cut = |[rows, columns]: [usize; 2]| {
        let (start, dims) = (end, [batch, rows as i64, columns as i64]);
        end += dims[1] * dims[2];
        all.slice_axis(1, start..end)?.reshape(&dims)
    };
    parts.into_iter().map(cut).collect::<Result<_>>().map(Some)
}

fn precomputed(routine: Routine, operands: &[Value], ty: &TensorType) -> Result<Option<Tensor>> {
    if !operands.iter().all(|x| x.is_fixed()) {
        return Ok(None);
    }
    let compute = || {
        let Some(all) = operands.iter().map(|x| x.compute()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        match ty.dtype {
            DType::F32 => run(routine, &all, |numbers| Elements::F32(numbers), ty),
            _ => run(routine, &all, |numbers| Elements::F64(numbers), ty),
        }
    };
    // One value has to stand for all the operands in the cache.
    let flat: Vec<_> = operands.iter().map(|x| x.reshape(&[x.count()])).try_collect()?;
    operands[0].builder().concat(&flat, 0)?.derive((routine, ty), compute)
}

fn run<T: tf2hlo_tensor::Element>(
    routine: Routine,
    operands: &[Tensor],
    wrap: fn(&[T]) -> Elements,
    ty: &TensorType,
) -> Result<Option<Tensor>> {
    let numbers: Vec<_> = operands.iter().map(Tensor::values::<T>).try_collect()?;
    let dims = |x: &Tensor| [1, x.dims()[0], x.dims()[1], x.dims()[2]].map(|size| size as usize);
    let arrays = operands.iter().zip(&numbers).map(|(x, numbers)| (dims(x), wrap(numbers))).collect_vec();
    let mut outcome = Ok(());
    let result = Tensor::build(ty.clone(), |bytes| {
        outcome = routine.run(&arrays, bytes);
        Ok::<_, tf2hlo_tensor::Error>(())
    })?;
    Ok(outcome.ok().map(|()| result))
}
