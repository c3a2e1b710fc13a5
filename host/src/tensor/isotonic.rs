//! The falling sequence that is closest to each row, by least squares.

use super::prelude::*;

/// Neighbours that share one value in the result.
struct Pool {
    sum: f64,
    count: usize,
    mean: f64,
}

/// Pools each value with those before it for as long as their mean is lower. Gives the means, and the
/// number of each element's pool in its row.
fn regression(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let x = cast(inputs.tensor(0)?, dtype)?;
        // Which pools form depends on how their means round.
        let round = |value: f64| Scalar::Float(value).cast(dtype).to_f64();
        let (mut means, mut numbers) = (reserved(x.count())?, reserved(x.count())?);
        let width = x.dims().last().map_or(1, |&width| width.max(1) as usize);
        let mut pools: Vec<Pool> = reserved(width.min(x.count()))?;
        for row in &x.scalars().map(Scalar::to_f64).chunks(width) {
            for value in row {
                let mut pool = Pool { sum: value, count: 1, mean: value };
                while let Some(lower) = pools.pop_if(|last| last.mean < pool.mean) {
                    let (sum, count) = (round(lower.sum + pool.sum), lower.count + pool.count);
                    pool = Pool { sum, count, mean: round(sum / round(count as f64)) };
                }
                pools.push(pool);
            }
            for (number, pool) in (0_i32..).zip(pools.drain(..)) {
                means.extend(std::iter::repeat_n(pool.mean, pool.count));
                numbers.extend(std::iter::repeat_n(number, pool.count));
            }
        }
        Ok([Tensor::from_scalars(x.ty().clone(), means)?, Tensor::new(x.dims(), &numbers)?])
    })
}

pub const KERNELS: Kernels = &[host("IsotonicRegression", regression).takes(real_numbers)];
