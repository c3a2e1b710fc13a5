//! Isotonic regression, by pooling neighbours that are out of order.

use tf2hlo_tensor::{Scalar, TensorType, memory};

use crate::prelude::*;

pub const KERNELS: Kernels = &[host("IsotonicRegression", isotonic_regression)];

/// Neighbours that all get their mean.
struct Pool {
    sum: f64,
    count: usize,
    mean: f64,
}

/// The nearest sequences along the last axis that never rise, and the number of each element's pool.
fn isotonic_regression(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let (length, round) =
            (x.dims().last().map_or(1, |&size| size as usize), |x: Scalar| x.cast(dtype).to_f64());
        let (mut fitted, mut numbers) = (memory::reserved(x.count())?, memory::reserved::<i32>(x.count())?);
        let mut pools: Vec<Pool> = memory::reserved(length.min(x.count()))?;
        for row in &x.scalars().map(round).chunks(length.max(1)) {
            for element in row {
                let mut pool = Pool { sum: element, count: 1, mean: element };
                while let Some(before) = pools.pop_if(|before| pool.mean > before.mean) {
                    let (sum, count) = (round((before.sum + pool.sum).into()), before.count + pool.count);
                    pool = Pool { sum, count, mean: round((sum / round((count as f64).into())).into()) };
                }
                pools.push(pool);
            }
            for (pool, number) in pools.drain(..).zip(0..) {
                fitted.resize(fitted.len() + pool.count, pool.mean);
                numbers.resize(fitted.len(), number);
            }
        }
        Ok([
            Tensor::from_scalars(TensorType::new(dtype, x.dims()), fitted)?,
            Tensor::new(x.dims(), &numbers)?,
        ])
    })
}
