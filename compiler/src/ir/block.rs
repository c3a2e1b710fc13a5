//! Blocks. Every region that we make or accept has exactly one.

use itertools::Itertools;
use mlir_sys::*;

use super::context::holder;
use super::{Context, Location, NewOp, Operation, Type, Value, handle};

handle! {
    /// A list of ops that ends in a terminator.
    Block(MlirBlock)
}

/// A place to put an op.
#[derive(Clone, Copy)]
pub enum Cursor<'c> {
    End(Block<'c>),
    Before(Operation<'c>),
}

impl<'c> Cursor<'c> {
    pub fn block(self) -> Block<'c> {
        match self {
            Self::End(block) => block,
            Self::Before(op) => op.block(),
        }
    }

    pub fn after(op: Operation<'c>) -> Self {
        op.next().map_or(Self::End(op.block()), Self::Before)
    }

    pub fn start(block: Block<'c>) -> Self {
        block.first().map_or(Self::End(block), Self::Before)
    }

    /// Makes an op that has no attributes or regions.
    pub fn make(
        self,
        location: Location<'c>,
        name: &str,
        operands: &[Value<'c>],
        results: &[Type],
    ) -> Operation<'c> {
        self.block().context.create(self, location, NewOp { name, operands, results, ..NewOp::default() })
    }

    /// # Safety
    /// No block holds `op`.
    pub(super) unsafe fn insert(self, op: MlirOperation) {
        match self {
            Self::End(block) => unsafe { mlirBlockAppendOwnedOperation(block.raw, op) },
            Self::Before(next) => unsafe {
                mlirBlockInsertOwnedOperationBefore(next.block().raw, next.raw, op)
            },
        }
    }
}

impl Context {
    /// Makes an empty block, for an op to take as a region.
    pub fn block(&self, arguments: &[Type]) -> Block<'_> {
        // SAFETY: the holder takes the block, and the store takes the holder.
        let block = unsafe {
            let raw = mlirBlockCreate(0, std::ptr::null(), std::ptr::null());
            Cursor::End(self.store()).insert(holder(raw, self.unknown_location().0.to_raw()));
            Block { context: self, raw }
        };
        for ty in arguments {
            block.add_argument(ty);
        }
        block
    }
}

// SAFETY, throughout: handles never dangle, and indices are in range.
impl<'c> Block<'c> {
    pub fn context(self) -> &'c Context {
        self.context
    }

    pub fn arguments(self) -> Vec<Value<'c>> {
        let argument = |i| Value { context: self.context, raw: unsafe { mlirBlockGetArgument(self.raw, i) } };
        (0..unsafe { mlirBlockGetNumArguments(self.raw) }).map(argument).collect()
    }

    pub fn add_argument(self, ty: &Type) -> Value<'c> {
        let (ty, location) = (self.context.encode_type(ty), self.context.unknown_location().0.to_raw());
        Value { context: self.context, raw: unsafe { mlirBlockAddArgument(self.raw, ty, location) } }
    }

    pub fn first(self) -> Option<Operation<'c>> {
        Operation::nullable(self.context, unsafe { mlirBlockGetFirstOperation(self.raw) })
    }

    /// The ops as they are now, so the block may be changed while going through them.
    pub fn operations(self) -> Vec<Operation<'c>> {
        std::iter::successors(self.first(), |op| op.next()).collect()
    }

    /// Every op at any depth, each after those inside it.
    pub fn walk(self) -> Vec<Operation<'c>> {
        let mut all = Vec::new();
        for op in self.operations() {
            all.extend(op.regions().into_iter().flat_map(Self::walk));
            all.push(op);
        }
        all
    }

    /// The last op. Finding it takes a walk through the block.
    pub fn terminator(self) -> Option<Operation<'c>> {
        std::iter::successors(self.first(), |op| op.next()).last()
    }

    /// The terminator's operands.
    pub fn yielded(self) -> Vec<Value<'c>> {
        self.terminator().map(Operation::operands).unwrap_or_default()
    }

    /// The op that has this block as a region.
    pub fn parent(self) -> Option<Operation<'c>> {
        Operation::nullable(self.context, unsafe { mlirBlockGetParentOperation(self.raw) })
    }

    /// What the ops at any depth use from outside the block, once for each use.
    pub fn captured(self) -> impl Iterator<Item = Value<'c>> {
        let used = self.walk().into_iter().flat_map(Operation::operands);
        used.filter(move |value| !self.encloses(value.block()))
    }

    /// Whether `inner` is this block or lies inside it.
    pub fn encloses(self, inner: Self) -> bool {
        let outer = |block: &Self| {
            Self::nullable(self.context, unsafe { mlirOperationGetBlock(block.parent()?.raw) })
        };
        std::iter::successors(Some(inner), outer).contains(&self)
    }

    /// Moves the ops to `at`, with `arguments` in place of the block's own, and returns what the
    /// terminator yielded. The terminator is erased.
    pub fn splice(self, at: Cursor<'c>, arguments: &[Value<'c>]) -> Vec<Value<'c>> {
        for (own, &given) in self.arguments().into_iter().zip(arguments) {
            own.replace_with(given);
        }
        let mut ops = self.operations();
        let terminator = ops.pop();
        let yielded = terminator.map(Operation::operands).unwrap_or_default();
        terminator.into_iter().for_each(Operation::erase);
        ops.into_iter().for_each(|op| op.move_to(at));
        yielded
    }
}
