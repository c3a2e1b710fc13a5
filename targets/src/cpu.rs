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
    // The CPU keeps f32 anyway, but an accelerator may have to compile a bundle made for the CPU.
    precision: Some(Precision::F32),
};

/// By default XLA loses NaN in minima and maxima, and skips roundings to narrow floats.
/// Its constant folding keeps subnormal numbers and transposes some gathers, and we do our own.
pub const FLAGS: &[(&str, Flag)] = &[
    ("xla_cpu_enable_fast_min_max", Flag::Off),
    ("xla_allow_excess_precision", Flag::Off),
    ("xla_disable_hlo_passes", Flag::Text("constant_folding")),
];

/// In place of the last of those. XLA would share ops of a few thousand elements among its threads, and
/// waking them takes longer than such an op.
pub const ON_ONE_THREAD: (&str, Flag) =
    ("xla_disable_hlo_passes", Flag::Text("constant_folding,cpu-parallel-task-assigner"));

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
