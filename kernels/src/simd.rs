//! Vectors: choosing the instruction set, and moving them to and from memory.

use std::cell::RefCell;
use std::sync::LazyLock;

use fearless_simd::Level;
pub use fearless_simd::prelude::*;

use crate::PANEL;

/// A vector of f32, of any width.
pub trait Floats<S: Simd>: SimdFloat<S, Element = f32> {}
impl<S: Simd, V: SimdFloat<S, Element = f32>> Floats<S> for V {}

/// A panel's worth of numbers, which is one cache line.
pub type Line<S> = fearless_simd::f32x16<S>;

pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| match std::env::var("TF2HLO_KERNELS").as_deref() {
        Ok("avx2") => without_avx512(),
        _ => Level::new(),
    });
    #[cfg(test)]
    if let Some(level) = *crate::tests::LEVEL.lock() {
        return level;
    }
    *LEVEL
}

pub fn without_avx512() -> Level {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Level::new().as_avx2() {
        return Level::Avx2(avx2);
    }
    Level::new()
}

/// Evaluates an expression that is compiled for each instruction set. Only what is inlined into it
/// gets those instructions.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!($crate::simd::level(), $simd => $body)
    };
}
pub(crate) use vectorized;

/// # Safety
/// `from` points at a vector's worth of numbers.
#[inline(always)]
pub unsafe fn load<S: Simd, V: Floats<S>>(simd: S, from: *const f32) -> V {
    V::load_array(simd, unsafe { from.cast::<V::Array>().read() })
}

/// # Safety
/// `to` points at room for the vector, which no other thread uses.
#[inline(always)]
pub unsafe fn store<S: Simd, V: Floats<S>>(to: *mut f32, vector: V) {
    unsafe { to.cast::<V::Array>().write(vector.to_array()) };
}

/// The starts of vectors that cover `count` elements, which must be at least `lanes`. The last one
/// overlaps the one before it where the count is not a multiple.
#[inline(always)]
pub fn cover(count: usize, lanes: usize) -> impl Iterator<Item = usize> {
    (0..count.div_ceil(lanes)).map(move |index| (index * lanes).min(count - lanes))
}

/// Asks for a line to be brought into the cache. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Lends `count` numbers of any value, aligned to a line. Each thread keeps its buffers for reuse.
pub fn with_scratch(count: usize, work: impl FnOnce(&mut [f32])) {
    thread_local!(static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) });
    let mut buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    if buffer.len() < count + PANEL {
        buffer = vec![0.0; count + PANEL];
    }
    let start = buffer.as_ptr().addr().wrapping_neg() / size_of::<f32>() % PANEL;
    work(&mut buffer[start..start + count]);
    SPARE.with_borrow_mut(|spare| spare.push(buffer));
}
