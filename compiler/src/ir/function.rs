//! Modules and functions.

use melior::ir::OperationRef;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use rustc_hash::FxHashMap;

use super::{Attr, Block, Context, Cursor, Location, NewOp, Operation, Type, Value};
use crate::error::{Result, invalid};

#[derive(Clone, Copy)]
pub struct Module<'c> {
    pub op: Operation<'c>,
    pub body: Block<'c>,
}

/// A `func.func` that has a body.
#[derive(Clone, Copy)]
pub struct Function<'c> {
    pub op: Operation<'c>,
    pub body: Block<'c>,
}

impl<'c> Module<'c> {
    pub fn new(context: &'c Context) -> Self {
        let body = context.block(&[]);
        let new = NewOp { name: "builtin.module", regions: &[body], ..NewOp::default() };
        Self { op: context.create(Cursor::End(context.store()), context.unknown_location(), new), body }
    }

    pub(super) fn from_operation(op: Operation<'c>) -> Option<Self> {
        let body = *op.regions().first()?;
        (op.name() == "builtin.module").then_some(Self { op, body })
    }

    pub fn context(self) -> &'c Context {
        self.op.context
    }

    pub fn functions(self) -> Vec<Function<'c>> {
        let function = |op: Operation<'c>| Some(Function { op, body: *op.regions().first()? });
        self.body
            .operations()
            .into_iter()
            .filter(|op| op.name() == "func.func")
            .filter_map(function)
            .collect()
    }

    pub fn function(self, name: &str) -> Result<Function<'c>> {
        let found = self.functions().into_iter().find(|function| function.name() == name);
        found.ok_or_else(|| invalid!("there is no function `{name}`"))
    }

    /// What each function takes and returns, whether or not it has a body.
    pub fn function_types(self) -> FxHashMap<String, (Vec<Type>, Vec<Type>)> {
        let entry = |op: Operation| match op.attr("function_type")? {
            Attr::FunctionType(inputs, results) => Some((op.text_attr("sym_name")?, (inputs, results))),
            _ => None,
        };
        self.body.operations().into_iter().filter_map(entry).collect()
    }

    /// Ends `body` with a return of `results`, and makes it a function.
    pub fn add_function(self, name: &str, body: Block<'c>, results: &[Value<'c>]) -> Function<'c> {
        let (context, location) = (self.context(), self.context().node_location(name));
        body.add_return(location, results);
        let attrs = [("sym_name", Attr::string(name)), ("function_type", function_type(body))];
        let new = NewOp { name: "func.func", attrs: &attrs, regions: &[body], ..NewOp::default() };
        Function { op: context.create(Cursor::End(self.body), location, new), body }
    }

    fn as_melior(&self) -> OperationRef<'c, '_> {
        // SAFETY: handles never dangle.
        unsafe { OperationRef::from_raw(self.op.raw) }
    }

    /// Runs MLIR's own checks: functions' types, terminators, and definition before use.
    pub fn verify(self) -> Result<()> {
        if self.as_melior().verify() { Ok(()) } else { Err(self.context().take_diagnostics()) }
    }

    /// The module in a form that outlives its context, and that any thread can read.
    pub fn bytecode(self) -> Vec<u8> {
        unsafe extern "C" fn append(part: mlir_sys::MlirStringRef, to: *mut std::ffi::c_void) {
            // SAFETY: `to` is the vector below, and the part outlives this call.
            unsafe { (*to.cast::<Vec<u8>>()).extend_from_slice(super::bytes(part)) }
        }
        let mut bytes = Vec::<u8>::new();
        // SAFETY: handles never dangle, and the callback runs only during the call.
        unsafe { mlir_sys::mlirOperationWriteBytecode(self.op.raw, Some(append), (&raw mut bytes).cast()) };
        bytes
    }

    pub fn print(self, locations: bool) -> Result<String> {
        let flags = OperationPrintingFlags::new().use_local_scope().enable_debug_info(locations, false);
        let text = self.as_melior().to_string_with_flags(flags).map_err(|error| invalid!("{error}"))?;
        Ok(format!("{}\n", text.trim_end()))
    }
}

impl<'c> Block<'c> {
    /// Ends the body of a function.
    pub fn add_return(self, location: Location<'c>, results: &[Value<'c>]) {
        Cursor::End(self).make(location, "func.return", results, &[]);
    }
}

impl Function<'_> {
    /// The attribute that names each argument and result of a finished program.
    pub const NAME: &'static str = "tf2hlo.name";
    /// The attribute that says which result may take over an argument's buffer.
    pub const ALIAS: &'static str = "tf.aliasing_output";

    pub fn name(self) -> String {
        self.op.text_attr("sym_name").unwrap_or_default()
    }

    /// Whether it may be dropped once nothing in its module refers to it.
    pub fn is_private(self) -> bool {
        self.op.text_attr("sym_visibility").is_some_and(|visibility| visibility == "private")
    }

    pub fn set_private(self) {
        self.op.set_attr("sym_visibility", &Attr::string("private"));
    }

    /// Makes the declared type that of the body, after a change to what it takes or returns.
    pub fn update_type(self) {
        let actual = function_type(self.body);
        if self.op.attr("function_type").as_ref() != Some(&actual) {
            self.op.set_attr("function_type", &actual);
        }
    }
}

fn function_type(body: Block) -> Attr {
    let types =
        |values: Vec<Value>| -> Vec<Type> { values.into_iter().map(|value| value.ty().clone()).collect() };
    Attr::FunctionType(types(body.arguments()), types(body.yielded()))
}
