//! Generates Rust types and gRPC services from `proto/`, with no `protoc`.

use std::path::PathBuf;

use prost::Message;

/// The messages that REST sends as JSON, field for field.
const AS_JSON: [&str; 4] = ["ServerDescription", "ModelDescription", "TensorDescription", "Index.Entry"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["serving.proto", "inference.proto"], ["proto"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut config = prost_build::Config::new();
    config.enable_type_names().btree_map(["."]).bytes(["."]);
    for name in AS_JSON {
        config.type_attribute(format!(".inference.{name}"), "#[derive(serde::Serialize)]");
    }
    let builder = tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        .codec_path("crate::codec::Codec")
        .extern_path(".tensorflow.TensorProto", "::tf2hlo_tensor::proto::TensorProto");
    Ok(builder.compile_fds_with_config(descriptors, config)?)
}
