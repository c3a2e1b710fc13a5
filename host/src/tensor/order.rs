//! The greatest elements, of which a detector takes as many as its data leave.

use super::prelude::*;

/// Of equal elements the first comes first, and NaN ties with minus infinity, as on a device.
fn top_k(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["sorted"]);
    let index_type = attrs.result_dtype(1)?;
    kernel(move |inputs| {
        let (x, k) = (inputs.tensor(0)?, inputs.int_scalar(1)?);
        let (&width, batch) = x.dims().split_last().ok_or_else(|| invalid!("the input is a scalar"))?;
        ensure!((0..=width).contains(&k), "k is {k}, expected 0 to {width} for {}", x.ty());
        let (values, dims) = (x.values::<f32>()?, [batch, &[k]].concat());
        let (k, mut best, mut indices) = (k as usize, Vec::new(), Vec::new());
        room_for(x.count(), 4 * size_of::<i64>())?;
        for row in values.chunks(width.max(1) as usize).filter(|_| k > 0) {
            let key = |at: usize| match row[at] {
                x if x.is_nan() => f32::NEG_INFINITY,
                x if x.abs() < f32::MIN_POSITIVE => 0.0,
                x => x,
            };
            let by_rank = |&a: &usize, &b: &usize| key(b).total_cmp(&key(a)).then(a.cmp(&b));
            let mut order = (0..row.len()).collect_vec();
            order.select_nth_unstable_by(k - 1, by_rank);
            order[..k].sort_unstable_by(by_rank);
            best.extend(order[..k].iter().map(|&at| row[at]));
            indices.extend(order[..k].iter().map(|&at| at as i64));
        }
        Ok([Tensor::new(&dims, &best)?, integers(index_type, &dims, &indices)?])
    })
}

pub const KERNELS: Kernels = &[host("TopKV2", top_k)
    .takes(|types| matches!(types.results, [Some(DType::F32), Some(DType::I32 | DType::I64)]))];
