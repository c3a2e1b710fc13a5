//! Serves models over the protocols of TensorFlow Serving and of KServe, as `tf2hlo serve` does.
//!
//! It knows models only through [`Model`], so it builds without LLVM. Nothing here is a stable API.
//!
//! A request comes in through `listen` and `routes`. `serving` or `inference` makes tensors of it, and
//! finds a version in the `catalog`, which the `loader` keeps up to date. That version runs it.

mod codec;
mod config;
mod flags;
mod health;
mod inference;
mod json;
mod limits;
mod listen;
mod metrics;
mod proto;
mod routes;
mod server;
mod serving;
mod status;
mod versions;

use std::path::Path;
use std::sync::Arc;

pub use flags::Flags;
pub use server::serve;
use tf2hlo_program::{Mergeable, Signature};
use tf2hlo_runtime::{CompileLimit, ErrorKind};
use tf2hlo_tensor::Tensors;

/// One version of a model, on its device. Inputs have the signature's names and types, and any shapes.
pub trait Model: Send + Sync {
    fn signature_names(&self) -> Vec<&str>;

    /// Each encoded `SignatureDef` by its name, if the model is a SavedModel.
    fn signature_defs(&self) -> Vec<(String, Vec<u8>)>;

    /// Gives a signature, once the saved values that it needs have been read.
    fn restore(&self, name: &str) -> Result<Signature, Failure>;

    /// Gets ready for inputs of these shapes, whose values are made up.
    fn prepare(&self, signature: &Signature, blanks: &Tensors) -> Result<(), Failure>;

    /// Like [`Self::run`], but changes no variable.
    fn warm_up(&self, signature: &Signature, inputs: &Tensors) -> Result<(), Failure>;

    fn run(&self, signature: &Signature, inputs: &Tensors) -> Result<Tensors, Failure>;

    /// Which calls like this one may be joined, up to `most_rows` in all, or why none.
    fn mergeable(&self, signature: &Signature, inputs: &Tensors, most_rows: i64)
    -> Result<Mergeable, String>;
}

/// Why a model could not be opened or called.
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

/// Opens the model at a path, which is to compile only within the limit.
pub type Open = Box<dyn Fn(&Path, Arc<dyn CompileLimit>) -> Result<Box<dyn Model>, Failure> + Send>;

/// Reads a request or a file of this kind as the server would, for the fuzzer.
pub fn parse(kind: &str, bytes: &[u8], signature: &Signature) -> Result<Tensors, tonic::Status> {
    let (room, copy) = (&mut limits::Room::new(1 << 20), || bytes::Bytes::copy_from_slice(bytes));
    match kind {
        "predict.pb" => serving::grpc::predict_inputs(&codec::decode(copy())?, signature, room),
        "examples.pb" => {
            serving::examples::of_input(codec::decode::<proto::serving::ExamplesRequest>(copy())?.input, room)
        }
        "infer.pb" => inference::grpc::inputs(&codec::decode(copy())?, room),
        "predict.json" => {
            Ok(serving::rest::predict_inputs(&json::Fields::of_body(bytes)?, signature, room)?.0)
        }
        "examples.json" => serving::rest::example_inputs(&json::Fields::of_body(bytes)?, room),
        "infer.json" => {
            let (text, binary) =
                bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
            Ok(inference::rest::Request::read(text, binary.get(1..).unwrap_or_default(), room)?.inputs)
        }
        _ => Err(tonic::Status::unimplemented(kind)),
    }
}
