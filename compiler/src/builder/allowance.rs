//! What the target and the user allow, beyond plain StableHLO in f32.

use tf2hlo_targets::Precision;

use super::Builder;

/// When a factorization may be left to the kernels' library.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Library {
    #[default]
    Never,
    /// At compile time.
    ForWeights,
    Always,
}

#[derive(Clone, Default)]
pub struct Allowance {
    pub library: Library,
    /// Parts of the names of the nodes that get no lower precision.
    pub keep_f32: Vec<String>,
}

/// Whether a user's text picks out a node. It may start with the calls that lead to the node, as `compare`
/// names it.
pub fn names_node(text: &str, node: &str) -> bool {
    node.contains(text) || text.strip_suffix(node).is_some_and(|calls| calls.ends_with('/'))
}

impl Builder<'_> {
    pub fn allow(&self, allowance: Allowance) {
        self.allowance.replace(allowance);
    }

    pub fn library(&self) -> Library {
        self.allowance.borrow().library
    }

    /// The precision for the node that ops are now being made for.
    pub fn precision(&self, allowed: Precision) -> Precision {
        self.precision_of(&self.location().name(), allowed)
    }

    pub fn precision_of(&self, node: &str, allowed: Precision) -> Precision {
        let is_kept = |text: &String| names_node(text, node);
        if self.allowance.borrow().keep_f32.iter().any(is_kept) { Precision::F32 } else { allowed }
    }
}
