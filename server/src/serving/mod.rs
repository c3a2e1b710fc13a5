//! TensorFlow Serving's protocol. Replies, codes and the messages that clients are known to match are its own.

pub mod examples;
pub mod grpc;
pub mod metadata;
pub mod rest;
