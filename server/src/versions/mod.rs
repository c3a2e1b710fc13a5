//! The versions of models: finding, loading and warming them, and running requests in them.

mod batching;
mod call;
mod catalog;
mod compiles;
mod folders;
mod loader;
mod queue;
mod version;
mod warm_up;

pub use call::{Call, check_inputs, input_port, select_outputs};
pub use catalog::{Catalog, Choice};
pub use loader::{Loader, Order};
pub use version::Version;
