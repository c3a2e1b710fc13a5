//! The time of day.

use std::time::UNIX_EPOCH;

use crate::prelude::*;

pub const KERNELS: Kernels = &[host("Timestamp", |_| {
    kernel(|_| Ok([Tensor::new(&[], &[UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()])?]))
})];
