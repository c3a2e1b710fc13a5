//! GPUs, TPUs and other plugins, on a machine that has only a CPU.
//!
//! The ignored tests need `tf2hlo plugin install cuda` and `tf2hlo plugin install tpu`. Those that need
//! libtpu have `tpu` in their names, by which CI skips them where pip cannot get it.

use std::fs;
use std::process::Command;
use std::sync::Mutex;

use tf2hlo::io;
use tf2hlo_targets::Platform;

use crate::cli::Folder;
use crate::support::{Ended, binary, difference};

const MODELS: [&str; 8] = ["assorted", "cnn", "counter", "legacy", "lookup", "recurrent", "text", "training"];
/// A batch for `cnn` of nearly 100 GB.
const HUGE: &str = "--shape 100000000x9x9x3";

impl Folder {
    /// Runs with no network, and alone, since libtpu takes a lock on the whole machine.
    pub fn run_with_libtpu(&self, line: &str) -> Ended {
        static LIBTPU: Mutex<()> = Mutex::new(());
        let _alone = LIBTPU.lock();
        let privileged = Ended::of(Command::new("unshare").args(["-n", "true"])).status == Some(0);
        let mut command = Command::new("unshare");
        command.arg(if privileged { "-n" } else { "-rn" }).arg(binary().get_program()).args(line.split(' '));
        Ended::of(command.current_dir(self.path("")).env("TPU_SKIP_MDS_QUERY", "1"))
    }

    /// Makes the CPU's plugin `other.so`, to stand in for one that tf2hlo does not know.
    fn with_other_plugin(self) -> Self {
        std::os::unix::fs::symlink(Platform::Cpu.plugin_to_run(None).unwrap(), self.path("other.so"))
            .unwrap();
        self
    }

    /// Builds a plugin that only starts and tells its versions, or ends the process with `start`.
    fn mock_plugin(&self, name: &str, api: i32, stablehlo: &str, start: &str) {
        let source = format!(
            r#"#include <cstdlib>
            #include <cstring>
            #include "pjrt_c_api.h"
            static const int64_t version[] = {{{stablehlo}}};
            static PJRT_NamedValue value;
            static PJRT_Api api;
            extern "C" PJRT_Api* GetPjrtApi() {{
                {start};
                value.name = "stablehlo_current_version";
                value.name_size = strlen(value.name);
                value.type = PJRT_NamedValue_kInt64List;
                value.int64_array_value = version;
                value.value_size = 3;
                api.struct_size = sizeof api;
                api.pjrt_api_version.major_version = {api};
                api.PJRT_Plugin_Initialize = [](auto*) -> PJRT_Error* {{ return nullptr; }};
                api.PJRT_Plugin_Attributes = [](auto* out) -> PJRT_Error* {{
                    out->attributes = &value;
                    out->num_attributes = 1;
                    return nullptr;
                }};
                return &api;
            }}"#
        );
        self.write("mock.cc", source);
        let include = Platform::Cpu.plugin_to_run(None).unwrap().with_file_name("include");
        let mut compiler = Command::new("c++");
        compiler.current_dir(self.path("")).args(["-shared", "-fPIC", "mock.cc", "-o", name, "-I"]);
        Ended::of(compiler.arg(include)).succeeds();
    }
}

#[test]
fn absent_hardware_is_refused_and_explained() {
    let folder = Folder::with("counter");
    let listing = folder.run("devices").succeeds();
    for (device, reason) in [("cuda", "no NVIDIA GPU"), ("tpu", "no TPU")] {
        assert!(listing.lines().any(|line| line.starts_with(device)), "{listing}");
        if listing.contains(reason) {
            folder.run(&format!("run model --inputs inputs.npz --device {device}")).is_refused(&[reason]);
            folder.run(&format!("bench model --device {device}:1")).is_refused(&[reason]);
            folder.run(&format!("compile model --target {device} -o m.hlopkg")).is_refused(&[reason]);
        }
    }
}

#[test]
fn wrong_targets_say_what_was_expected() {
    let folder = Folder::with("counter");
    let compile = |flags: &str| {
        let line = format!("compile model -o m.hlopkg {flags}");
        Ended::of(binary().current_dir(folder.path("")).env("TF2HLO_HOME", "none").args(line.split(' ')))
    };
    compile("--target cuda:h100").is_refused(&["not installed", "`tf2hlo plugin install cuda`"]);
    compile("--target tpu:v5e:2x2").is_refused(&["not installed", "`tf2hlo plugin install tpu`"]);
    compile("--target cuda:h1000").is_refused(&["cuda:a100, cuda:h100, cuda:b200", "--gpu-spec"]);
    for slice in ["v5e", "v5e:0x1", "v5e:2x", "v5e:99999x99999"] {
        compile(&format!("--target tpu:{slice}")).is_refused(&["as in tpu:v5e:2x2"]);
    }
    compile("--target plugin").is_refused(&["--plugin PATH"]);
    compile("--target cpu --target cuda:h100 --emit stablehlo").is_refused(&["at most one target"]);
    folder.write("gpu.txtpb", "gpu_device_info { core_count: 0 }");
    compile("--gpu-spec gpu.txtpb").is_refused(&["gpu.txtpb", "no positive `core_count`"]);
}

#[test]
fn a_plugin_of_the_wrong_version_says_what_to_install() {
    let folder = Folder::with("counter");
    let compile = || folder.run("compile model --target cuda:h100 --plugin mock.so -o m.hlopkg");
    folder.mock_plugin("mock.so", 1, "1, 13, 0", "");
    compile().is_refused(&["PJRT API 1.0, expected 0.x", "tf2hlo plugin install cuda"]);
    folder.mock_plugin("mock.so", 0, "0, 19, 0", "");
    compile().is_refused(&["StableHLO 0.19.0, expected 1.4.0 or later", "tf2hlo plugin install cuda"]);
    folder.mock_plugin("mock.so", 0, "1, 13, 0", "");
    compile().is_refused(&["lacks PJRT_TopologyDescription_Create"]);
}

#[test]
fn libtpu_is_never_left_to_ask_the_network() {
    let folder = Folder::with("counter");
    folder.mock_plugin("libtpu.so", 0, "1, 13, 0", r#"exit(40 + atoi(getenv("TPU_SKIP_MDS_QUERY")))"#);
    let status = |line: &str| {
        let mut command = binary();
        command.current_dir(folder.path("")).env("TPU_SKIP_MDS_QUERY", "0").env("TF2HLO_PLUGIN", "libtpu.so");
        Ended::of(command.args(line.split(' '))).status
    };
    assert_eq!(status("compile model --target tpu:v5e:1x1 -o m.hlopkg"), Some(41));
    if folder.run("devices").succeeds().contains("no TPU") {
        assert_eq!(status("devices"), Some(0));
        assert_eq!(status("run model --inputs inputs.npz --device tpu"), Some(1));
        assert_eq!(status("run model --inputs inputs.npz --device plugin"), Some(1));
    }
}

#[test]
fn libtpu_is_known_under_another_name() {
    let folder = Folder::with("counter");
    let start =
        r#"asm(".globl TfTpu_Initialize; TfTpu_Initialize:"); if (!getenv("TPU_SKIP_MDS_QUERY")) exit(40)"#;
    folder.mock_plugin("renamed.so", 0, "1, 13, 0", start);
    let run = |line: &str| {
        let mut command = binary();
        command
            .current_dir(folder.path(""))
            .env_remove("TPU_SKIP_MDS_QUERY")
            .env("TF2HLO_PLUGIN", "renamed.so");
        Ended::of(command.args(line.split(' ')))
    };
    run("compile model --target cuda:h100 -o m.hlopkg")
        .is_refused(&["lacks PJRT_TopologyDescription_Create"]);
    if Platform::Tpu.check_present().is_err() {
        run("run model --inputs inputs.npz --device plugin").is_refused(&["no TPU"]);
        run("run model --inputs inputs.npz").is_refused(&["no TPU"]);
    }
}

#[test]
fn accelerators_keep_f32_and_none_of_the_cpus_tuning() {
    let folder = Folder::with("cnn");
    for target in ["cuda:h100", "tpu:v5e:2x2"] {
        let line = format!("compile model --shape 1x9x9x3 --emit stablehlo -o - --target {target}");
        for (flag, sign) in [
            ("", "precision HIGHEST>"),
            (" --precision tf32", "precision HIGH>"),
            (" --precision bf16", "xbf16>"),
        ] {
            let text = folder.run(&format!("{line}{flag}")).succeeds();
            assert!(text.contains("feature_group_count = 8") && !text.contains("optimization_barrier"));
            let is_product = |line: &&str| line.contains("dot_general") || line.contains("convolution");
            assert!(text.lines().filter(is_product).all(|line| line.contains(sign)), "{text}");
        }
    }
}

#[test]
fn an_accelerators_programs_give_tensorflows_answers() {
    let folder = Folder::with("cnn").with_other_plugin();
    folder.gives_expected("model --device plugin --plugin other.so");
    folder
        .run("run model --inputs inputs.npz --device plugin --plugin other.so --precision bf16 -o out.npz")
        .succeeds();
    let [rounded, expected] = ["out.npz", "expected.npz"].map(|name| io::read(folder.path(name)).unwrap());
    let within =
        |tolerance| expected.iter().all(|(name, x)| difference(&rounded[name], x, tolerance).is_none());
    assert!(within(5e-2) && !within(1e-6));
}

#[test]
fn clusters_on_an_accelerator_give_tensorflows_answers() {
    let plugin = Platform::Cpu.plugin_to_run(None).unwrap();
    let device = tf2hlo::Device::open_with("plugin", Some(&plugin)).unwrap();
    for (folder, names) in
        [("clusters", ["masked", "centered", "longest"]), ("loops", ["decoded", "chunked", "stopped"])]
    {
        let folder = crate::support::fixture("models").join(folder);
        let model = tf2hlo::Model::open(folder.join("model")).unwrap().load(&device);
        names.iter().chain(&names).for_each(|name| crate::clusters::check_in(&folder, &model, name));
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_bundle_for_a_level_of_cpu_needs_no_more_than_that() {
    let folder = Folder::with("cnn");
    let compiled = folder.run("compile model --inputs inputs.npz --target cpu:x86-64-v3 -o m.hlopkg");
    assert_eq!(compiled.stderr, "");
    assert!(compiled.succeeds().contains("for cpu:x86-64-v3"));
    let bundle = String::from_utf8_lossy(&fs::read(folder.path("m.hlopkg")).unwrap()).into_owned();
    let needs = bundle.rsplit_once(r#""features":["#).unwrap().1.split_once(']').unwrap().0;
    let level = "cpu:x86-64-v3".parse::<tf2hlo::Target>().unwrap().baseline().unwrap();
    assert!(needs.split(',').all(|name| level.has(name.trim_matches('"'))), "{needs}");
    let ran = folder.run("run m.hlopkg --inputs inputs.npz --timings");
    assert!(ran.stderr.contains("PJRT load") && !ran.stderr.contains("PJRT compile"), "{}", ran.stderr);
    folder.gives_expected("m.hlopkg");
    folder.run("compile model --target cpu:pentium -o m.hlopkg").is_refused(&["cpu:x86-64-v3"]);
}

/// XLA's evaluator, which folds constants for every platform, transposes this gather. Our own folding is turned
/// off here, as it is for a large tensor.
#[test]
fn xla_folds_no_constants_on_any_known_platform() {
    let folder = Folder::with("counter").with_other_plugin();
    folder.write(
        "gather.mlir",
        r#"!T = tensor<2x3xi32>
        func.func @main() -> !T {
          %table = "tf.Const"() {value = dense<[[0, 1, 2], [3, 4, 5]]> : !T} : () -> !T
          %places = "tf.Const"() {value = dense<[2, 1, 0]> : tensor<3xi32>} : () -> tensor<3xi32>
          %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
          %taken = "tf.GatherV2"(%table, %places, %one) : (!T, tensor<3xi32>, tensor<i32>) -> !T
          %y = "tf.AddV2"(%taken, %one) : (!T, tensor<i32>) -> !T
          return %y : !T
        }"#,
    );
    let run = |device| {
        let mut command = binary();
        command.current_dir(folder.path("")).env("TF2HLO_DISABLE_PASSES", "precompute");
        Ended::of(command.args(["run", "gather.mlir", "--plugin", "other.so", "--device", device])).succeeds()
    };
    assert_eq!(run("cpu"), "result0: i32[2,3] 3 2 1 6 5 4\n");
    assert_ne!(run("plugin"), run("cpu"), "XLA's folding is mended, so it may be turned on");
    for platform in [Platform::Cuda, Platform::Tpu] {
        let options = platform.compile_options(&Default::default());
        assert!(String::from_utf8_lossy(&options).contains("constant_folding"), "{platform}");
    }
}

#[test]
fn a_bundle_picks_the_program_for_its_device() {
    let folder = Folder::with("cnn").with_other_plugin();
    let compile = "compile model --inputs inputs.npz --plugin other.so";
    folder.run(&format!("{compile} --target plugin --target cpu -o both.hlopkg")).succeeds();
    folder.run(&format!("{compile} -o cpu.hlopkg")).succeeds();
    for (bundle, device, fits) in [("both", "cpu", true), ("both", "plugin", true), ("cpu", "plugin", false)]
    {
        let line = format!("{bundle}.hlopkg --device {device} --plugin other.so");
        let notes = folder.run(&format!("run {line} --inputs inputs.npz")).stderr;
        assert_eq!(notes.contains("compiling the bundle's StableHLO"), !fits, "{notes}");
        folder.gives_expected(&line);
    }
}

#[test]
#[ignore = "needs the cuda plugin"]
fn models_compile_for_gpus() {
    let rented = ["t4", "l4", "a10", "l40s", "h200"].map(|name| format!(" --target cuda:{name}")).concat();
    Folder::with("counter").run(&format!("compile model -o m.hlopkg{rented}")).succeeds();
    for model in MODELS {
        let report =
            Folder::with(model).run("compile model --inputs inputs.npz --target cuda:h100 -o m.hlopkg");
        assert!(report.succeeds().contains("for cuda:h100, needing "));
    }
    let folder = Folder::with("cnn");
    let spec = "cuda:a100".parse::<tf2hlo::Target>().unwrap().topology().unwrap().options.remove(0).1;
    let tf2hlo_targets::Setting::Text(spec) = spec else { panic!("the description is not text") };
    folder.write("mine.txtpb", &spec);
    let compile = "compile model --inputs inputs.npz -o m.hlopkg";
    let report = folder
        .run(&format!("{compile} --target cuda:a100 --target cuda:b200 --gpu-spec mine.txtpb"))
        .succeeds();
    assert!(["cuda:a100", "cuda:b200", "cuda:mine"].iter().all(|target| report.contains(target)), "{report}");
    folder.gives_expected("m.hlopkg");
    folder.run(&format!("{compile} --target cuda:h100 --precision bf16")).succeeds();

    fs::remove_file(folder.path("m.hlopkg")).unwrap();
    folder.write("mine.txtpb", spec + " }");
    folder.run(&format!("{compile} --gpu-spec mine.txtpb")).is_refused(&["cuda:mine", "parse"]);
    folder.run(&format!("compile model {HUGE} --target cuda:h100 -o m.hlopkg")).is_refused(&["does not fit"]);
    assert!(!folder.path("m.hlopkg").exists());
}

#[test]
#[ignore = "needs the tpu plugin"]
fn models_compile_for_tpus() {
    let compile = "compile model --inputs inputs.npz -o m.hlopkg";
    for model in MODELS {
        let report = Folder::with(model).run_with_libtpu(&format!("{compile} --target tpu:v5e:1x1"));
        assert!(report.succeeds().contains("for tpu:v5e:1x1, needing "));
    }
    let folder = Folder::with("cnn");
    folder.run_with_libtpu(&format!("{compile} --target tpu:v5e:4x4 --target tpu:v4:2x2x1")).succeeds();
    folder.gives_expected("m.hlopkg");
    folder.run_with_libtpu(&format!("{compile} --target tpu:v9:2x2")).is_refused(&["`tpu:v9:2x2`"]);
    let huge = format!("compile model {HUGE} --target tpu:v5e:1x1 -o m.hlopkg");
    folder.run_with_libtpu(&huge).is_refused(&["does not fit"]);
}

#[test]
#[ignore = "needs the cuda and tpu plugins"]
fn one_bundle_holds_a_cpu_a_gpu_and_a_tpu() {
    let folder = Folder::with("counter");
    folder
        .run_with_libtpu("compile model --target tpu:v5e:2x2 --target cuda:h100 --target cpu -o m.hlopkg")
        .succeeds();
    assert_eq!(folder.run("inspect m.hlopkg").succeeds().matches("of device memory").count(), 3);
    assert_eq!(folder.run("run m.hlopkg --inputs inputs.npz").stderr, "");
    folder.gives_expected("m.hlopkg");
}
