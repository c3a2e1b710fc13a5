//! Options for a plugin, and the fields of XLA's `CompileOptionsProto` that we set.

use std::collections::BTreeMap;

use prost::Message;

use crate::Baseline;

/// The value of an option for a client or a topology.
pub enum Setting {
    Text(String),
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Bool(bool),
}

pub type Settings = Vec<(&'static str, Setting)>;

/// What decides a program's compile options, besides the platform.
#[derive(Default)]
pub struct Compilation {
    /// The ids of the partitions of the first replica, and so on. None stands for any one device.
    pub devices: Vec<i64>,
    pub partitions: usize,
    /// All its tensors are small.
    pub is_small: bool,
    pub avoids_cudnn: bool,
    pub baseline: Option<Baseline>,
}

#[derive(Message)]
struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptions>,
    /// The executable is tied to no device, so one bundle serves `cpu:0` and `cpu:1`.
    #[prost(bool, tag = "4")]
    portable: bool,
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(bool, tag = "6")]
    spmd: bool,
    #[prost(message, optional, tag = "9")]
    assignment: Option<Assignment>,
}

#[derive(Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replicas: i32,
    #[prost(int32, tag = "2")]
    partitions: i32,
    #[prost(message, repeated, tag = "3")]
    of_partition: Vec<Devices>,
}

#[derive(Message)]
struct Devices {
    #[prost(int64, repeated, tag = "1")]
    of_replica: Vec<i64>,
}

#[derive(PartialEq, Message)]
struct Override {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
}

/// A value for one of XLA's flags.
#[derive(Clone, Copy)]
pub enum Flag<'a> {
    Off,
    Text(&'a str),
}

pub fn encode(devices: &[i64], partitions: usize, flags: &[(&str, Flag)]) -> Vec<u8> {
    let entry = |&(name, value): &(&str, Flag)| match value {
        Flag::Off => (name.to_owned(), Override { text: None, flag: Some(false) }),
        Flag::Text(text) => (name.to_owned(), Override { text: Some(text.to_owned()), flag: None }),
    };
    let (partitions, portable) = (partitions.max(1), devices.is_empty());
    let replicas = (devices.len() / partitions).max(1);
    let column = |partition| Devices {
        of_replica: devices.iter().skip(partition).step_by(partitions).copied().collect(),
    };
    let assignment = (!portable).then(|| Assignment {
        replicas: replicas as i32,
        partitions: partitions as i32,
        of_partition: (0..partitions).map(column).collect(),
    });
    let (spmd, replicas, partitions) = (partitions > 1, replicas as i64, partitions as i64);
    let build = BuildOptions { device_ordinal: -1, replicas, partitions, spmd, assignment };
    let options =
        CompileOptions { build: Some(build), portable, overrides: flags.iter().map(entry).collect() };
    options.encode_to_vec()
}
