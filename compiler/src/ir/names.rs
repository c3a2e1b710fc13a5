//! Names that several stages share.

/// The function that a module starts at.
pub const MAIN: &str = "main";
/// An op with a `name` that stands for a constant too large for the IR.
pub const WEIGHT: &str = "tf2hlo.weight";

pub const CLUSTER: &str = "tf_device.cluster";
pub const LAUNCH: &str = "tf_device.launch";
pub const REPLICATE: &str = "tf_device.replicate";
pub const RETURN: &str = "tf_device.return";
/// The attribute of a replicate op with the number of each core's device, replica by replica.
pub const ASSIGNED: &str = "_assigned_devices";
/// The attribute of a `TensorListStack` that may give rows past the list's length too.
pub const WHOLE_BUFFER: &str = "_tf2hlo.whole_buffer";
