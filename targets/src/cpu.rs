//! OpenXLA's CPU plugin.

use crate::options::Flag;
use crate::{Precision, Tuning, Wheels};

pub const WHEELS: Wheels = Wheels {
    platform: "cpu",
    package: "xla-cpu-pjrt",
    version: "0.0.1",
    library: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
    to_compile: &[],
    to_run: &[],
};

pub const TUNING: Tuning = Tuning {
    save_work: true,
    prepare_weights: true,
    hide_constants: true,
    ungroup_convolutions: true,
    pointwise_as_dot: true,
    call_kernels: true,
    bound_fusions: true,
    expand_log1p: true,
    // XLA keeps f32 on the CPU anyway, but an accelerator may have to compile a bundle made for the CPU.
    precision: Some(Precision::F32),
    kernel_precision: Precision::F32,
};

/// By default XLA loses NaN in minima and maxima.
pub const KEEP_NAN: (&str, Flag) = ("xla_cpu_enable_fast_min_max", Flag::Off);

/// This pass shares ops of a few thousand elements among XLA's threads, and waking them takes longer than
/// such an op.
pub const THREADING_PASS: &str = "cpu-parallel-task-assigner";

/// This pass takes the barriers out before the fusions are made, which they are there to end.
pub const BARRIER_PASS: &str = "cse_barrier_expander";

/// A level of x86-64, which every processor of the last years reaches or passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Baseline {
    V3,
    V4,
}

impl Baseline {
    pub(crate) fn parse(name: &str) -> Result<Self, String> {
        let level = [Self::V3, Self::V4].into_iter().find(|level| level.name() == name.replace('_', "-"));
        let level = level.ok_or("expected cpu, cpu:x86-64-v3 or cpu:x86-64-v4")?;
        cfg!(target_arch = "x86_64").then_some(level).ok_or("XLA compiles only for this architecture".into())
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V3 => "x86-64-v3",
            Self::V4 => "x86-64-v4",
        }
    }

    /// It limits the vectors. XLA may still use other extensions that this processor has.
    pub(crate) fn flag(self) -> (&'static str, Flag<'static>) {
        ("xla_cpu_max_isa", Flag::Text(if self == Self::V3 { "AVX2" } else { "AVX512" }))
    }

    /// Whether the level has one of [`features`].
    pub fn has(self, feature: &str) -> bool {
        let v3 = "x86_64 sse3 ssse3 sse4.1 sse4.2 popcnt lzcnt movbe bmi1 bmi2 f16c fma avx avx2";
        let v4 = if self == Self::V4 { "avx512f avx512cd avx512bw avx512dq avx512vl" } else { "" };
        v3.split(' ').chain(v4.split(' ')).any(|known| known == feature)
    }
}

macro_rules! detected {
    ($detect:ident: $($feature:tt)*) => {
        [$(($feature, std::arch::$detect!($feature))),*]
    };
}

/// The architecture, and those of its extensions that this processor has.
pub fn features() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let known = detected!(is_x86_feature_detected:
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "bmi1" "bmi2" "tbm" "adx"
        "f16c" "fma" "gfni" "avx" "avx2" "avxvnni" "avxifma" "avxneconvert" "avxvnniint8"
        "avxvnniint16" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma"
        "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16"
        "avx512fp16");
    #[cfg(target_arch = "aarch64")]
    let known = detected!(is_aarch64_feature_detected:
        "neon" "fp16" "fhm" "bf16" "dotprod" "i8mm" "lse" "rdm" "fcma" "frintts" "sve" "sve2");
    let present = known.into_iter().filter_map(|(name, has)| has.then_some(name));
    std::iter::once(std::env::consts::ARCH).chain(present).collect()
}
