//! NVIDIA's GPUs, through the plugin that JAX publishes.

use std::path::Path;

use crate::{Setting, Topology, Wheels};

pub const WHEELS: Wheels = Wheels {
    platform: "cuda",
    package: "jax-cuda13-pjrt",
    version: "0.12.1",
    library: "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
    // For ptxas and libdevice. The plugin finds these, and the libraries, relative to itself.
    to_compile: &["nvidia-cuda-nvcc==13.5.37", "nvidia-nvvm==13.5.79"],
    to_run: &[
        "nvidia-cublas==13.11.0.59",
        "nvidia-cuda-cupti==13.5.76",
        "nvidia-cuda-nvrtc==13.5.79",
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cudnn-cu13==9.29.0.40",
        "nvidia-cufft==12.5.0.65",
        "nvidia-cusolver==12.4.2.4",
        "nvidia-cusparse==12.9.8.2",
        "nvidia-nccl-cu13==2.32.7",
        "nvidia-nvjitlink==13.5.79",
    ],
};

pub const ABSENT: &str = "this machine has no NVIDIA GPU with a driver (no /dev/nvidiactl)\n\
                          help: `tf2hlo compile --target cuda:h100` needs none";

/// Without this pass, XLA writes a loop of its own for each convolution.
pub const CUDNN_PASS: &str = "conv-rewriter";

/// The driver's control device, or its counterpart under WSL.
pub fn is_present() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
}

/// The figures in which GPUs differ. A core is a streaming multiprocessor.
struct Gpu {
    name: &'static str,
    capability: [u32; 2],
    cores: u32,
    threads_per_core: u32,
    f32_lanes: u32,
    mhz: u32,
    shared_kib: u64,
    l2_kib: u64,
    /// What the driver leaves for programs.
    memory_mib: u64,
    gigabytes_per_second: u64,
}

/// The first three and the H200 are the SXM modules, with 80, 80, 180 and 141 GB.
#[rustfmt::skip]
const GPUS: [Gpu; 8] = [
    Gpu { name: "a100", capability: [8, 0], cores: 108, threads_per_core: 2048, f32_lanes: 64, mhz: 1410,
          shared_kib: 164, l2_kib: 40_960, memory_mib: 81_157, gigabytes_per_second: 2039 },
    Gpu { name: "h100", capability: [9, 0], cores: 132, threads_per_core: 2048, f32_lanes: 128, mhz: 1980,
          shared_kib: 228, l2_kib: 51_200, memory_mib: 81_041, gigabytes_per_second: 3352 },
    Gpu { name: "b200", capability: [10, 0], cores: 148, threads_per_core: 2048, f32_lanes: 128, mhz: 1965,
          shared_kib: 228, l2_kib: 129_536, memory_mib: 182_642, gigabytes_per_second: 7672 },
    Gpu { name: "h200", capability: [9, 0], cores: 132, threads_per_core: 2048, f32_lanes: 128, mhz: 1980,
          shared_kib: 228, l2_kib: 51_200, memory_mib: 143_000, gigabytes_per_second: 4800 },
    Gpu { name: "t4", capability: [7, 5], cores: 40, threads_per_core: 1024, f32_lanes: 64, mhz: 1590,
          shared_kib: 64, l2_kib: 4096, memory_mib: 14_900, gigabytes_per_second: 320 },
    Gpu { name: "l4", capability: [8, 9], cores: 58, threads_per_core: 1536, f32_lanes: 128, mhz: 2040,
          shared_kib: 100, l2_kib: 49_152, memory_mib: 22_400, gigabytes_per_second: 300 },
    Gpu { name: "a10", capability: [8, 6], cores: 72, threads_per_core: 1536, f32_lanes: 128, mhz: 1695,
          shared_kib: 100, l2_kib: 6144, memory_mib: 22_400, gigabytes_per_second: 600 },
    Gpu { name: "l40s", capability: [8, 9], cores: 142, threads_per_core: 1536, f32_lanes: 128, mhz: 2520,
          shared_kib: 100, l2_kib: 98_304, memory_mib: 45_400, gigabytes_per_second: 864 },
];

/// The description of a GPU that is known by name.
pub fn spec(name: &str) -> Result<String, String> {
    let gpu = GPUS.iter().find(|gpu| gpu.name == name).ok_or_else(|| {
        let known = GPUS.map(|gpu| format!("cuda:{}", gpu.name)).join(", ");
        format!("expected one of: {known}\nhelp: describe any other GPU with --gpu-spec FILE")
    })?;
    let figures = [
        ("core_count", gpu.cores.into()),
        ("fpus_per_core", gpu.f32_lanes.into()),
        ("device_memory_size", gpu.memory_mib << 20),
        ("memory_bandwidth", gpu.gigabytes_per_second * 1_000_000_000),
        ("l2_cache_size", gpu.l2_kib << 10),
        ("shared_memory_per_core", gpu.shared_kib << 10),
        // From compute capability 8 on, CUDA keeps 1 KiB of each block for itself.
        ("shared_memory_per_block_optin", (gpu.shared_kib - u64::from(gpu.capability[0] >= 8)) << 10),
        ("shared_memory_per_block", 48 << 10),
        ("registers_per_core_limit", 1 << 16),
        ("registers_per_block_limit", 1 << 16),
        ("threads_per_core_limit", gpu.threads_per_core.into()),
        ("threads_per_block_limit", 1024),
        ("threads_per_warp", 32),
        ("block_dim_limit_x", (1 << 31) - 1),
        ("block_dim_limit_y", (1 << 16) - 1),
        ("block_dim_limit_z", (1 << 16) - 1),
    ];
    let figures = figures.map(|(field, value)| format!("{field}: {value}")).join(" ");
    let ([major, minor], ghz, title) = (gpu.capability, f64::from(gpu.mhz) / 1e3, name.to_uppercase());
    // The cuDNN version is the oldest that the plugin runs with.
    Ok(format!(
        "platform_name: 'CUDA' device_description_str: 'NVIDIA {title}' \
         dnn_version_info {{ major: 9 minor: 12 }} \
         gpu_device_info {{ cuda_compute_capability {{ major: {major} minor: {minor} }} clock_rate_ghz: {ghz} {figures} }}"
    ))
}

/// Reads a description. The plugin parses it, but takes a missing figure as zero and divides by it.
pub fn read_spec(path: &Path) -> Result<String, String> {
    let spec = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let code = spec.lines().filter_map(|line| line.split('#').next());
    let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_.-".contains(c)));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_positive = |field: &str| {
        words.windows(2).any(|pair| pair[0] == field && pair[1].parse().is_ok_and(|value: f64| value > 0.0))
    };
    let needed = [
        "core_count",
        "fpus_per_core",
        "clock_rate_ghz",
        "device_memory_size",
        "memory_bandwidth",
        "shared_memory_per_block",
        "threads_per_core_limit",
        "threads_per_block_limit",
        "threads_per_warp",
        "block_dim_limit_x",
    ];
    match needed.into_iter().find(|field| !is_positive(field)) {
        Some(field) => Err(format!("it has no positive `{field}`; expected a GpuTargetConfigProto as text")),
        None if !words.contains(&"cuda_compute_capability") => {
            Err("it has no `cuda_compute_capability`".to_owned())
        }
        None => Ok(spec),
    }
}

/// One host with this many such GPUs.
pub fn topology(spec: &str, gpus: usize) -> Topology {
    let options = [("target_config", spec), ("topology", &format!("1x1x{gpus}"))];
    Topology {
        name: String::new(),
        options: options.map(|(name, value)| (name, Setting::Text(value.to_owned()))).into(),
    }
}
