//! Compiles TensorFlow models to StableHLO, through MLIR and without TensorFlow.
//!
//! `docs/architecture.md` maps the stages.

// Handles of the IR hash by address, whatever the context that they point to holds.
#![allow(clippy::mutable_key_type)]
// The builder takes any list of sizes, and `&[rows, columns]` reads like its other lists.
#![allow(clippy::needless_borrows_for_generic_args)]

mod builder;
mod chlo;
mod domains;
mod dynamic;
mod emit;
mod error;
mod eval;
mod hlo;
mod import;
mod independence;
mod init;
mod inner_tensors;
mod ir;
mod left_out;
mod legalize;
mod mesh;
mod model;
mod optimize;
mod padding;
mod passes;
mod pipeline;
mod proto;
mod registry;
mod resources;
mod rewrite;
mod rules;
mod run_passes;
mod split;
mod spread;
mod summary;
mod survey;
mod trial;
mod vhlo;

pub use domains::{Domain, Feature};
pub use emit::Stage;
#[doc(hidden)]
pub use error::REGISTER_IN_RUST;
pub use error::{Error, Refusal, Unknown};
pub use eval::interpret;
pub use import::{Selection, is_mlir_text};
#[doc(hidden)]
pub use independence::Independence;
pub use inner_tensors::{Graph, Inner, Probe, Stop};
pub use legalize::Open;
pub use model::Model;
pub use pipeline::Request;
pub use run_passes::{pass_names, run_passes};
pub use summary::Summary;
#[doc(hidden)]
pub use trial::Verdict;

/// Portable bytecode for the StableHLO text of [`Model::emit`]. By default it is for the oldest version.
pub fn to_vhlo(stablehlo: &str, version: Option<&str>) -> Result<Vec<u8>, Error> {
    vhlo::of_text(stablehlo, "StableHLO", version.map_or(Ok(vhlo::OLDEST), str::parse)?)
}
