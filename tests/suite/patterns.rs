//! That the optimizer finds its patterns in the recorded graphs whose answers `ops.rs` checks.

use std::fs;

use tf2hlo::{Device, Model, Request, Selection};

use crate::support::fixture;

/// The StableHLO for the CPU of each graph that this generator made.
fn programs(family: &str, generator: &str) -> Vec<String> {
    let (scratch, device) = (tempfile::tempdir().unwrap(), Device::open("cpu").unwrap());
    let archive = fs::File::open(fixture(&format!("ops/{family}.zip"))).unwrap();
    zip::ZipArchive::new(archive).unwrap().extract(scratch.path()).unwrap();
    let compile = |entry: std::io::Result<fs::DirEntry>| {
        let (folder, mut selection) = (entry.unwrap().path(), Selection::default());
        let case: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        selection.fetches = serde_json::from_value(case["fetches"].clone()).unwrap();
        let model = Model::open_with(folder.join("graph.pb"), &selection).unwrap();
        let bundle = model.compile(&device, &[Request::default()]).unwrap();
        bundle.programs().next().unwrap().program.stablehlo.clone()
    };
    fs::read_dir(scratch.path().join(family).join(generator)).unwrap().map(compile).collect()
}

#[test]
fn layers_become_kernels() {
    for (generator, tag, gone) in [
        ("normalization", 101, "stablehlo.reduce"),
        ("attention", 102, "stablehlo.dot_general"),
        ("gated_loop", 103, "stablehlo.while"),
    ] {
        let is_fused =
            |text: &String| text.contains(&format!("code = array<i64: {tag},")) && !text.contains(gone);
        assert!(programs("patterns", generator).iter().any(is_fused), "{generator}");
    }
}

/// Only small graphs are recorded, and some must still be large enough.
#[test]
fn windows_and_products_become_kernels() {
    for (tag, generators) in [
        (0, "convolution joined gated transposed product einsum"),
        (1, "three_by_three"),
        (2, "depthwise"),
        (3, "pooling"),
        (5, "inverted_residual"),
        (6, "depthwise_filter_gradient"),
    ] {
        for generator in generators.split(' ') {
            let calls = |text: &String| text.contains(&format!("code = array<i64: {tag},"));
            assert!(programs("kernels", generator).iter().any(calls), "{generator}");
        }
    }
}

#[test]
fn space_to_batch_becomes_a_dilation() {
    assert!(
        programs("patterns", "dilated_convolution").iter().all(|text| !text.contains("stablehlo.transpose"))
    );
}
