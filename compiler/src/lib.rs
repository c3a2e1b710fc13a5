//! Compiles TensorFlow models to StableHLO, through MLIR and without TensorFlow.
//!
//! `docs/architecture.md` maps the stages.

// Handles of the IR hash by address, whatever the context that they point to holds.
#![allow(clippy::mutable_key_type)]

mod builder;
mod chlo;
mod emit;
mod error;
mod eval;
mod hlo;
mod import;
mod init;
mod ir;
mod legalize;
mod mesh;
mod model;
mod optimize;
mod passes;
mod pipeline;
mod probe;
mod registry;
mod resources;
mod rewrite;
mod rows;
mod rules;
mod split;
mod summary;

pub use error::{Error, Refusal, Unknown};
pub use eval::interpret;
pub use import::Selection;
pub use model::Model;
pub use passes::{pass_names, run_passes};
pub use pipeline::{Request, Stage};
pub use probe::{Domain, Feature, Graph, Inner, Probe};
pub use summary::Summary;
