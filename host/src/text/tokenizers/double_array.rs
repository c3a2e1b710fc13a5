//! Reads a trie in the format of the darts-clone library, which the tokenizers' models are stored in.
//!
//! A node is a position in an array of 32-bit units. Its unit holds the byte that leads to it, whether a
//! key ends there, and an offset. The child for a byte lies at `node ^ offset ^ byte`, and a key's value
//! where the child for zero would.

#[derive(Default)]
pub struct DoubleArray(Vec<u32>);

pub const ROOT: u32 = 0;
/// Marks a unit that holds a value in its other bits.
const IS_VALUE: u32 = 1 << 31;
const ENDS_KEY: u32 = 1 << 8;
/// The offset counts in steps of 256.
const IS_COARSE: u32 = 1 << 9;

impl DoubleArray {
    pub fn new(units: &[[u8; 4]]) -> Self {
        Self(units.iter().copied().map(u32::from_le_bytes).collect())
    }

    fn unit(&self, node: u32) -> Option<u32> {
        self.0.get(node as usize).copied()
    }

    fn children(&self, node: u32) -> Option<u32> {
        let unit = self.unit(node)?;
        Some(node ^ (unit >> 10 << if unit & IS_COARSE == 0 { 0 } else { 8 }))
    }

    fn child(&self, node: u32, byte: u8) -> Option<u32> {
        let child = self.children(node)? ^ u32::from(byte);
        (self.unit(child)? & (IS_VALUE | 0xff) == u32::from(byte)).then_some(child)
    }

    pub fn walk(&self, node: u32, path: &[u8]) -> Option<u32> {
        path.iter().try_fold(node, |node, &byte| self.child(node, byte))
    }

    /// The value of the key that ends at this node.
    pub fn value(&self, node: u32) -> Option<u32> {
        self.unit(node).filter(|unit| unit & ENDS_KEY != 0)?;
        Some(self.unit(self.children(node)?)? & !IS_VALUE)
    }

    /// The length and the value of each key that the text starts with, shortest first.
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
        let nodes = text.iter().scan(ROOT, |node, &byte| {
            *node = self.child(*node, byte)?;
            Some(*node)
        });
        nodes.zip(1..).filter_map(|(node, length)| Some((length, self.value(node)? as usize)))
    }
}
