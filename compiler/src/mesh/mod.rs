//! What a program for several devices is made of: collectives, shardings, and the layouts of its
//! arguments and results.

pub mod collective;
mod placed;
pub mod sharding;

pub use placed::Placed;

/// More than the largest TPU pod has.
pub const MAX_DEVICES: usize = 1 << 14;
