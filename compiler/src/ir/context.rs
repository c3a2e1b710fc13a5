//! The owner of all IR, and source locations.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use melior::dialect::DialectHandle;
use mlir_sys::*;
use rustc_hash::FxHashMap;

use super::hlo::DimensionNumbers;
use super::types::TypeCache;
use super::{Block, Module, Operation, string_ref};
use crate::error::{Error, Result, invalid};

pub struct Context {
    pub(super) melior: melior::Context,
    pub(super) types: TypeCache,
    /// What each attribute of dimension numbers that was made here holds, by its address.
    pub(super) numbers: RefCell<FxHashMap<usize, DimensionNumbers>>,
    root: MlirOperation,
    /// The root's block: modules, blocks that no op has taken yet, and erased ops.
    store: MlirBlock,
    diagnostics: Rc<RefCell<Vec<String>>>,
}

impl Context {
    pub fn new() -> Self {
        let melior = melior::Context::new_with_threading(false);
        melior.set_allow_unregistered_dialects(true);
        DialectHandle::func().load_dialect(&melior);
        let diagnostics = Rc::<RefCell<Vec<String>>>::default();
        let sink = diagnostics.clone();
        melior.attach_diagnostic_handler(move |diagnostic| {
            sink.borrow_mut().push(format!("{}: {diagnostic}", Location(diagnostic.location())));
            true
        });
        // SAFETY: the root takes the region, which takes the block.
        let (root, store) = unsafe {
            let location = mlirLocationUnknownGet(melior.to_raw());
            let store = mlirBlockCreate(0, std::ptr::null(), std::ptr::null());
            (holder(store, location), store)
        };
        Self { melior, types: TypeCache::default(), numbers: RefCell::default(), root, store, diagnostics }
    }

    pub(super) fn raw(&self) -> MlirContext {
        self.melior.to_raw()
    }

    pub(super) fn store(&self) -> Block<'_> {
        Block { context: self, raw: self.store }
    }

    /// Parses a module. Messages point into `text` as lines of the file `name`.
    pub fn parse(&self, text: &str, name: &str) -> Result<Module<'_>> {
        self.read(text.as_bytes(), name)
    }

    /// Reads a module from text, or from what [`Module::bytecode`] gave.
    pub fn read(&self, bytes: &[u8], name: &str) -> Result<Module<'_>> {
        // The lexer relies on a NUL after the text.
        let terminated = [bytes, &[0]].concat();
        let source = string_ref(&terminated[..bytes.len()]);
        // SAFETY: both strings outlive the call, and the store takes the new op.
        let op = unsafe {
            let raw = mlirOperationCreateParse(self.raw(), source, string_ref(name.as_bytes()));
            let op = Operation::nullable(self, raw).ok_or_else(|| self.take_diagnostics())?;
            mlirBlockAppendOwnedOperation(self.store, raw);
            op
        };
        Module::from_operation(op).ok_or_else(|| invalid!("{name}: expected a module"))
    }

    /// The error that MLIR has just reported.
    pub(super) fn take_diagnostics(&self) -> Error {
        invalid!("{}", self.diagnostics.take().join("\n"))
    }

    pub fn unknown_location(&self) -> Location<'_> {
        Location(melior::ir::Location::unknown(&self.melior))
    }

    /// The location of a TensorFlow node.
    pub fn node_location(&self, name: &str) -> Location<'_> {
        Location(melior::ir::Location::name(&self.melior, name, self.unknown_location().0))
    }
}

/// Makes an op whose only purpose is to own `block`.
///
/// # Safety
/// Nothing owns `block` yet.
pub(super) unsafe fn holder(block: MlirBlock, location: MlirLocation) -> MlirOperation {
    unsafe {
        let region = mlirRegionCreate();
        mlirRegionAppendOwnedBlock(region, block);
        let mut state = mlirOperationStateGet(string_ref(b"tf2hlo.holder"), location);
        mlirOperationStateAddOwnedRegions(&mut state, 1, &region);
        mlirOperationCreate(&mut state)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: no handle outlives the context. A region unlinks all uses before it frees ops.
        unsafe { mlirOperationDestroy(self.root) }
    }
}

/// Where an op comes from. It displays as a node's name, as `file:line:column`, or as both.
#[derive(Clone, Copy, PartialEq)]
pub struct Location<'c>(pub(super) melior::ir::Location<'c>);

fn text(name: melior::ir::Identifier) -> String {
    name.as_string_ref().as_str().unwrap_or("?").to_owned()
}

impl Location<'_> {
    /// The node's name, or else the place in a file.
    pub fn name(self) -> String {
        self.node().unwrap_or_else(|| self.to_string())
    }

    /// The name of the TensorFlow node.
    pub fn node(self) -> Option<String> {
        self.0.is_name().then(|| text(self.0.name_value()))
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            at if at.is_name() && at.name_child_location().is_file_line_col_range() => {
                write!(f, "{} ({})", Location(at.name_child_location()), text(at.name_value()))
            }
            at if at.is_name() => f.write_str(&text(at.name_value())),
            at if at.is_file_line_col_range() => {
                let (line, column) =
                    (at.file_line_col_range_start_line(), at.file_line_col_range_start_column());
                write!(f, "{}:{line}:{column}", text(at.file_line_col_range_filename()))
            }
            at if at.is_call_site() => Location(at.call_site_callee()).fmt(f),
            at if at.is_fused() && at.fused_num_locations() > 0 => {
                Location(at.fused_location(at.fused_num_locations() - 1)).fmt(f)
            }
            _ => f.write_str("(unnamed)"),
        }
    }
}
