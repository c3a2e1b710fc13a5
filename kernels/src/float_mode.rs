//! A thread's floating-point settings, such as whether it flushes subnormal numbers.

use std::arch::asm;

pub fn get() -> usize {
    let mut mode = 0_usize;
    // SAFETY: it reads a control register into `mode`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags));
    }
    mode
}

pub fn set(mode: usize) {
    // SAFETY: the mode is one that `get` gave on the thread whose work this one takes over.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack, preserves_flags));
    }
}
