//! What the compiler hands to the runtime: signatures, and programs that implement them.
//!
//! These types are serialized into bundle manifests. A change to their fields changes the bundle
//! format.

mod expr;
mod host_op;
mod merging;
mod mesh;
mod open_sizes;
mod plan;
mod program;
mod rows;
mod shapes;
mod signature;

pub use expr::{Atom, Bounds, Expr};
pub use host_op::{Attribute, HostOp};
pub use merging::Mergeable;
pub use mesh::{Layout, Mesh};
pub use open_sizes::{Guard, OpenSizes, Region, Relation, Symbol, capacity_for};
pub use plan::{Action, Body, Cluster, Constant, MutableTable, Operand, Plan, Step};
pub use program::{Argument, Check, Input, Language, Needs, Outcome, Part, Program, RANDOM_STATE};
pub use rows::{RowAxis, Rows};
pub use shapes::{Dim, InputShapes, OpenShape, Ranges};
pub use signature::{Port, Signature, SignatureError, choose_signature};
