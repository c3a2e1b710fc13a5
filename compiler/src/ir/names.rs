//! Names that several stages share, and the names that users know ops by.

use super::{Attr, Operation};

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
/// The attribute in which an op that a pass made keeps the op of the user's node.
pub const MADE_FOR: &str = "_tf2hlo.made_for";

impl<'c> Operation<'c> {
    /// The op as a message names it: without `tf.`, and if a pass made it, as what it was made from.
    pub fn shown_name(self) -> String {
        self.text_attr(MADE_FOR).unwrap_or_else(|| self.original_name().to_owned())
    }

    fn original_name(self) -> &'c str {
        let of = |op: Option<Self>| op.map_or("Identity", Self::original_name);
        let control = |stateful, stateless| match self.attr("is_stateless") {
            Some(Attr::Bool(true)) => stateless,
            _ => stateful,
        };
        let is_same_node =
            |op: &Self| op.location().node().is_some_and(|node| self.location().node() == Some(node));
        match self.name() {
            "tf.WhileRegion" => control("While", "StatelessWhile"),
            "tf.IfRegion" => control("If", "StatelessIf"),
            "tf.CaseRegion" => control("Case", "StatelessCase"),
            "tf.Yield" | RETURN | "tf_executor.yield" => of(self.parent()),
            "tf.ToBool" => {
                let mut users = self.results().into_iter().flat_map(|flag| flag.uses()).map(|(user, _)| user);
                users.find(is_same_node).map_or("ToBool", Self::original_name)
            }
            LAUNCH | "tf_executor.island" => {
                of(self.regions().first().and_then(|region| region.first()).filter(|op| op.next().is_some()))
            }
            "tf_device.launch_func" | "tf_device.cluster_func" | "func.call" | "tf.LegacyCall" => "call",
            CLUSTER | REPLICATE => "TPUReplicateMetadata",
            "func.return" | "tf_executor.fetch" => "output",
            "tf_executor.graph" => "graph",
            "tf_executor.NextIteration.Source" | "tf_executor.NextIteration.Sink" => "NextIteration",
            WEIGHT => "Const",
            name => name.strip_prefix("tf.").or(name.strip_prefix("tf_executor.")).unwrap_or(name),
        }
    }
}
