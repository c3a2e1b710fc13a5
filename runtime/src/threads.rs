//! The bound on the threads that compute, which XLA, the kernels and the host's ops share.

use std::num::NonZeroUsize;

use tf2hlo_kernels::threads;

use crate::{Error, Result};

/// More threads than any machine has cores.
const MAX: usize = 4096;

/// Bounds the threads that compute at once in this process, on the CPU. Call it before opening a device.
///
/// The default is the environment variable `TF2HLO_THREADS`, or else the cores that the process may use within
/// its container's quota.
pub fn set_threads(count: usize) -> Result<()> {
    let checked = NonZeroUsize::new(count).filter(|_| count <= MAX);
    let count = checked
        .ok_or_else(|| Error::Input(format!("the number of threads is {count}, expected 1 to {MAX}")))?;
    threads::set_limit(count).map_err(|limit| {
        Error::Input(format!("the threads are fixed at {limit} already; set them before a model is loaded"))
    })
}

/// Sets the size of the pools of XLA's next client for the CPU, which by itself counts every core.
pub(crate) fn bound_xla() -> Result<()> {
    if let Some(text) = std::env::var_os(threads::VARIABLE)
        && !text.to_str().and_then(|text| text.parse().ok()).is_some_and(|count| (1..=MAX).contains(&count))
    {
        return Err(Error::Input(format!("{} is {text:?}, expected 1 to {MAX}", threads::VARIABLE)));
    }
    let cores = rustix::thread::sched_getaffinity(None).map_or(0, |cores| cores.count() as usize);
    if threads::limit() != cores {
        crate::environment::publish("PJRT_NPROC", threads::limit().to_string());
    }
    Ok(())
}
