//! Every test that needs the compiler, in one binary, since each binary links MLIR.

mod cli;
mod models;
mod ops;
mod support;
