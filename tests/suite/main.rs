//! Every test that needs the compiler, in one binary, since each binary links MLIR.

mod bench;
mod cli;
mod clusters;
mod compare;
mod damage;
mod endurance;
mod export;
mod files;
mod formats;
mod hlo;
mod jax;
mod kernels;
mod loaded;
mod mlir;
mod models;
mod modules;
mod ops;
mod parallel;
mod passes;
mod patterns;
mod released;
mod sizes;
mod support;
mod targets;
mod usage;
mod xla_rs;
