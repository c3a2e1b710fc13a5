//! The instructions that multiply words. For one format, all give the same products.

use fearless_simd::{i32x16, u32x16};

use crate::simd::*;

pub type Words<S> = u32x16<S>;

/// A way to add the products of a line of weights to a line of sums.
pub trait Terms<S: Simd> {
    /// The terms in a word of weights: 2 of bf16, or 4 integers.
    const COUNT: usize;
    /// In how many steps they are multiplied. The left factor has a word for each, and step `p` takes the
    /// terms that equal `p` modulo this.
    const PARTS: usize;

    fn part(weights: Words<S>, _part: usize) -> Words<S> {
        weights
    }

    fn add(sums: Words<S>, left: Words<S>, weights: Words<S>) -> Words<S>;
}

/// bf16 as f32, on any processor.
pub struct Floats;

impl<S: Simd> Terms<S> for Floats {
    const COUNT: usize = 2;
    const PARTS: usize = 2;

    #[inline(always)]
    fn part(weights: Words<S>, part: usize) -> Words<S> {
        if part == 0 { weights << 16 } else { weights & 0xffff_0000 }
    }

    #[inline(always)]
    fn add(sums: Words<S>, left: Words<S>, weights: Words<S>) -> Words<S> {
        Line::from_bits(left).mul_add(Line::from_bits(weights), Line::from_bits(sums)).to_bits()
    }
}

/// Bytes as i32, on any processor.
pub struct Integers;

impl<S: Simd> Terms<S> for Integers {
    const COUNT: usize = 4;
    const PARTS: usize = 4;

    #[inline(always)]
    fn part(weights: Words<S>, part: usize) -> Words<S> {
        ((weights << (24 - 8 * part as u32)).bitcast::<i32x16<S>>() >> 24).bitcast()
    }

    #[inline(always)]
    fn add(sums: Words<S>, left: Words<S>, weights: Words<S>) -> Words<S> {
        sums + left * weights
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::*;

/// SAFETY: a value of each level's type proves that the processor has that level's instructions, and
/// vectors of one size have the same layout.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use fearless_simd::{Avx2, Avx512, i16x32};

    use super::*;

    /// Bytes as pairs of i16. AVX2's product of bytes is no use, since it saturates.
    pub struct Pairs;

    impl Terms<Avx2> for Pairs {
        const COUNT: usize = 4;
        const PARTS: usize = 2;

        #[inline(always)]
        fn part(weights: Words<Avx2>, part: usize) -> Words<Avx2> {
            let halves: i16x32<Avx2> = weights.bitcast();
            ((if part == 0 { halves << 8 } else { halves }) >> 8).bitcast()
        }

        #[inline(always)]
        fn add(sums: Words<Avx2>, left: Words<Avx2>, weights: Words<Avx2>) -> Words<Avx2> {
            unsafe {
                let (a, b) = (
                    transmute::<Words<Avx2>, [__m256i; 2]>(left),
                    transmute::<Words<Avx2>, [__m256i; 2]>(weights),
                );
                sums + transmute::<[__m256i; 2], Words<Avx2>>([
                    _mm256_madd_epi16(a[0], b[0]),
                    _mm256_madd_epi16(a[1], b[1]),
                ])
            }
        }
    }

    /// Defines terms that one instruction of AVX-512 multiplies and adds. It is written as assembly because
    /// the vector library's level has no bf16, and LLVM splits VNNI's instruction in two on some processors.
    macro_rules! instruction {
        ($name:ident, $count:literal, $text:literal) => {
            pub struct $name;

            impl Terms<Avx512> for $name {
                const COUNT: usize = $count;
                const PARTS: usize = 1;

                #[inline(always)]
                fn add(sums: Words<Avx512>, left: Words<Avx512>, weights: Words<Avx512>) -> Words<Avx512> {
                    #[inline]
                    #[target_feature(enable = "avx512f")]
                    unsafe fn add(mut sums: __m512i, left: __m512i, weights: __m512i) -> __m512i {
                        unsafe {
                            std::arch::asm!($text, inout(zmm_reg) sums, in(zmm_reg) left, in(zmm_reg) weights, options(pure, nomem, nostack, preserves_flags));
                        }
                        sums
                    }
                    unsafe { add(sums.into(), left.into(), weights.into()).simd_into(sums.simd) }
                }
            }
        };
    }

    instruction!(Vnni, 4, "vpdpbusd {}, {}, {}");
    // The caller checks that the processor has it.
    instruction!(Bf16, 2, "vdpbf16ps {}, {}, {}");
}
