//! Ops: making, reading and changing them.

use indexmap::IndexSet;
use itertools::Itertools;
use mlir_sys::*;

use super::{Attr, Block, Context, Cursor, Location, Type, Value, handle, string_ref, text};
use crate::error::{Error, Result, invalid};

handle! {
    /// An op of any dialect.
    Operation(MlirOperation)
}

/// The parts of an op to be made.
#[derive(Default)]
pub struct NewOp<'a, 'c> {
    pub name: &'a str,
    pub operands: &'a [Value<'c>],
    pub attrs: &'a [(&'a str, Attr)],
    pub results: &'a [Type],
    /// Each is taken from wherever it is.
    pub regions: &'a [Block<'c>],
}

impl Context {
    pub fn create<'c>(&'c self, at: Cursor<'c>, location: Location<'c>, new: NewOp<'_, 'c>) -> Operation<'c> {
        let operands = new.operands.iter().map(|value| value.raw).collect_vec();
        let attrs = new.attrs.iter().map(|(name, attr)| self.encode_named(name, attr)).collect_vec();
        let results = new.results.iter().map(|ty| self.encode_type(ty)).collect_vec();
        // SAFETY: each array is passed with its own length. The op takes new, empty regions, and a
        // block takes the op. Nothing is freed when an empty region takes a body.
        unsafe {
            let regions = new.regions.iter().map(|_| mlirRegionCreate()).collect_vec();
            let mut state = mlirOperationStateGet(string_ref(new.name.as_bytes()), location.0.to_raw());
            mlirOperationStateAddOperands(&mut state, operands.len() as isize, operands.as_ptr());
            mlirOperationStateAddAttributes(&mut state, attrs.len() as isize, attrs.as_ptr());
            mlirOperationStateAddResults(&mut state, results.len() as isize, results.as_ptr());
            mlirOperationStateAddOwnedRegions(&mut state, regions.len() as isize, regions.as_ptr());
            let raw = mlirOperationCreate(&mut state);
            at.insert(raw);
            for (index, block) in new.regions.iter().enumerate() {
                mlirRegionTakeBody(
                    mlirOperationGetRegion(raw, index as isize),
                    mlirBlockGetParentRegion(block.raw),
                );
            }
            Operation { context: self, raw }
        }
    }
}

// SAFETY, throughout: handles never dangle, indices are in range, and an op that is taken out of
// its block is put into another at once.
impl<'c> Operation<'c> {
    pub fn context(self) -> &'c Context {
        self.context
    }

    /// The full name, as in `tf.AddV2`.
    pub fn name(self) -> &'c str {
        unsafe { text(mlirIdentifierStr(mlirOperationGetName(self.raw))) }
    }

    pub fn location(self) -> Location<'c> {
        Location(unsafe { melior::ir::Location::from_raw(mlirOperationGetLocation(self.raw)) })
    }

    pub fn block(self) -> Block<'c> {
        Block { context: self.context, raw: unsafe { mlirOperationGetBlock(self.raw) } }
    }

    pub fn next(self) -> Option<Self> {
        Self::nullable(self.context, unsafe { mlirOperationGetNextInBlock(self.raw) })
    }

    pub fn operands(self) -> Vec<Value<'c>> {
        let operand = |i| Value::nullable(self.context, unsafe { mlirOperationGetOperand(self.raw, i) });
        (0..unsafe { mlirOperationGetNumOperands(self.raw) }).filter_map(operand).collect()
    }

    /// The operands, of which there must be `N`.
    pub fn operand_array<const N: usize>(self) -> Result<[Value<'c>; N]> {
        self.operands()
            .try_into()
            .map_err(|found: Vec<_>| self.error(format!("has {} operands, expected {N}", found.len())))
    }

    pub fn results(self) -> Vec<Value<'c>> {
        let result = |i| Value { context: self.context, raw: unsafe { mlirOperationGetResult(self.raw, i) } };
        (0..unsafe { mlirOperationGetNumResults(self.raw) }).map(result).collect()
    }

    pub fn result_types(self) -> Vec<Type> {
        self.results().into_iter().map(|result| result.ty().clone()).collect()
    }

    pub fn is_used(self) -> bool {
        self.results().into_iter().any(Value::is_used)
    }

    /// The first block of each region that has one.
    pub fn regions(self) -> Vec<Block<'c>> {
        let block = |i| unsafe { mlirRegionGetFirstBlock(mlirOperationGetRegion(self.raw, i)) };
        let indices = 0..unsafe { mlirOperationGetNumRegions(self.raw) };
        indices.filter_map(|i| Block::nullable(self.context, block(i))).collect()
    }

    pub fn attr(self, name: &str) -> Option<Attr> {
        let raw = unsafe { mlirOperationGetAttributeByName(self.raw, string_ref(name.as_bytes())) };
        (!raw.ptr.is_null()).then(|| self.context.decode_attr(raw))
    }

    /// A string attribute.
    pub fn text_attr(self, name: &str) -> Option<String> {
        self.attr(name)?.as_str().map(str::to_owned)
    }

    /// An attribute that is an integer or an array of them. Any other is empty.
    pub fn ints_attr(self, name: &str) -> Vec<i64> {
        match self.attr(name) {
            Some(Attr::Ints(values)) => values,
            Some(Attr::Int(value)) => vec![value],
            _ => Vec::new(),
        }
    }

    /// An unregistered op's `<{...}>` properties are not among these.
    fn raw_attrs(self) -> impl Iterator<Item = MlirNamedAttribute> {
        let raw = self.raw;
        (0..unsafe { mlirOperationGetNumAttributes(raw) })
            .map(move |i| unsafe { mlirOperationGetAttribute(raw, i) })
    }

    pub fn attr_names(self) -> Vec<&'c str> {
        self.raw_attrs().map(|attr| unsafe { text(mlirIdentifierStr(attr.name)) }).collect()
    }

    pub fn attrs(self) -> Vec<(&'c str, Attr)> {
        let values = self.raw_attrs().map(|attr| self.context.decode_attr(attr.attribute));
        self.attr_names().into_iter().zip(values).collect()
    }

    /// The attributes as MLIR prints them, which loses nothing and holds in any context.
    pub fn attrs_as_text(self) -> String {
        let values = self.raw_attrs().map(|attr| unsafe { melior::ir::Attribute::from_raw(attr.attribute) });
        self.attr_names().into_iter().zip(values).map(|(name, value)| format!("{name} = {value}")).join(", ")
    }

    /// Equal for two ops exactly when their names, operands, attributes and result types are.
    pub fn fingerprint(self) -> Vec<usize> {
        let mut key = vec![self.name().as_ptr().addr()];
        key.extend(self.operands().into_iter().map(|value| value.raw.ptr.addr()));
        key.extend(self.raw_attrs().flat_map(|attr| [attr.name.ptr.addr(), attr.attribute.ptr.addr()]));
        key.extend(self.results().into_iter().map(|value| unsafe { mlirValueGetType(value.raw) }.ptr.addr()));
        key
    }

    /// An error that points at this op.
    pub fn error(self, problem: impl std::fmt::Display) -> Error {
        // MLIR text, whose ops have positions in a file, spells them as the IR does.
        let place = self.location().to_string();
        let name = if self.location().node().as_ref() == Some(&place) {
            self.shown_name()
        } else {
            self.name().to_owned()
        };
        invalid!("{place}: `{name}` {problem}")
    }

    pub fn set_attr(self, name: &str, attr: &Attr) {
        let attr = self.context.encode_attr(attr);
        unsafe { mlirOperationSetAttributeByName(self.raw, string_ref(name.as_bytes()), attr) }
    }

    pub fn remove_attr(self, name: &str) {
        unsafe { mlirOperationRemoveAttributeByName(self.raw, string_ref(name.as_bytes())) };
    }

    /// Takes over those of another op's attributes whose names are `wanted`.
    pub fn copy_attrs(self, from: Self, wanted: impl Fn(&str) -> bool) {
        for (name, attr) in from.attr_names().into_iter().zip(from.raw_attrs().collect_vec()) {
            if wanted(name) {
                unsafe {
                    mlirOperationSetAttributeByName(self.raw, string_ref(name.as_bytes()), attr.attribute)
                }
            }
        }
    }

    /// Puts before this op one with its name, location and attributes, since an op's results
    /// cannot be changed. The caller moves the uses and erases this one.
    pub fn remake(self, operands: &[Value<'c>], results: &[Type], regions: &[Block<'c>]) -> Self {
        let new = NewOp { name: self.name(), operands, attrs: &[], results, regions };
        let op = self.context.create(Cursor::Before(self), self.location(), new);
        op.copy_attrs(self, |_| true);
        op
    }

    /// The op that has this one in a region.
    pub fn parent(self) -> Option<Self> {
        Block::nullable(self.context, unsafe { mlirOperationGetBlock(self.raw) })?.parent()
    }

    /// Every op inside this one, and then itself.
    pub fn walk(self) -> Vec<Self> {
        self.regions().into_iter().flat_map(Block::walk).chain([self]).collect()
    }

    pub fn operand_count(self) -> usize {
        unsafe { mlirOperationGetNumOperands(self.raw) as usize }
    }

    /// The operands, and then what the regions use from outside the op. None comes twice.
    pub fn inputs(self) -> IndexSet<Value<'c>> {
        self.operands().into_iter().chain(self.regions().into_iter().flat_map(Block::captured)).collect()
    }

    pub fn set_operand(self, index: usize, value: Value<'c>) {
        assert!((index as isize) < unsafe { mlirOperationGetNumOperands(self.raw) });
        unsafe { mlirOperationSetOperand(self.raw, index as isize, value.raw) }
    }

    pub fn set_operands(self, operands: &[Value<'c>]) {
        // An op that was made without operands may have no room for any.
        if operands.is_empty() && self.operands().is_empty() {
            return;
        }
        let operands = operands.iter().map(|value| value.raw).collect_vec();
        unsafe { mlirOperationSetOperands(self.raw, operands.len() as isize, operands.as_ptr()) }
    }

    pub fn move_to(self, at: Cursor<'c>) {
        if !matches!(at, Cursor::Before(next) if next == self) {
            unsafe {
                mlirOperationRemoveFromParent(self.raw);
                at.insert(self.raw);
            }
        }
    }

    /// Puts a deep copy at `at`.
    pub fn copy_to(self, at: Cursor<'c>) -> Self {
        let raw = unsafe { mlirOperationClone(self.raw) };
        unsafe { at.insert(raw) };
        Self { context: self.context, raw }
    }

    /// Takes the op out of the program. Its results should have no uses left.
    pub fn erase(self) {
        self.walk().into_iter().for_each(|op| op.set_operands(&[]));
        self.move_to(Cursor::End(self.context.store()));
    }

    pub fn is_erased(self) -> bool {
        self.block() == self.context.store()
    }

    /// Erases the op, and gives its users these values instead.
    pub fn replace_with(self, values: &[Value<'c>]) {
        self.results().into_iter().zip(values).for_each(|(old, &new)| old.replace_with(new));
        self.erase();
    }
}
