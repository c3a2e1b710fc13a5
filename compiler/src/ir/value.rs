//! SSA values.

use mlir_sys::*;
use tf2hlo_tensor::TensorType;

use super::hlo::Elementwise;
use super::{Attr, Block, Operation, Type, handle};

handle! {
    /// An op's result or a block's argument.
    Value(MlirValue)
}

// SAFETY, throughout: handles never dangle, and accessors are called on their own kind of value.
impl<'c> Value<'c> {
    pub fn ty(self) -> &'c Type {
        &self.context.decode_type(unsafe { mlirValueGetType(self.raw) }).0
    }

    /// The type, if this is a ranked tensor of data. Unknown sizes are negative.
    pub fn tensor_type(self) -> Option<&'c TensorType> {
        self.context.decode_type(unsafe { mlirValueGetType(self.raw) }).1.as_ref()
    }

    /// The attribute that a ranked tensor's type may end in, and that [`Type`] leaves out.
    pub fn encoding(self) -> Option<Attr> {
        let ty = unsafe { mlirValueGetType(self.raw) };
        let encoding = unsafe { mlirTypeIsARankedTensor(ty).then(|| mlirRankedTensorTypeGetEncoding(ty)) };
        encoding.filter(|raw| !raw.ptr.is_null()).map(|raw| self.context.decode_attr(raw))
    }

    pub fn set_type(self, ty: &Type) {
        unsafe { mlirValueSetType(self.raw, self.context.encode_type(ty)) }
    }

    /// The op that has this as a result.
    pub fn producer(self) -> Option<Operation<'c>> {
        let is_result = unsafe { mlirValueIsAOpResult(self.raw) };
        is_result.then(|| Operation { context: self.context, raw: unsafe { mlirOpResultGetOwner(self.raw) } })
    }

    /// The operands, if an elementwise op of this kind makes this value.
    pub fn made_by<const N: usize>(self, kind: Elementwise) -> Option<[Self; N]> {
        let op = self.producer().filter(|op| op.name() == kind.text() && op.elementwise() == Some(kind))?;
        op.operands().try_into().ok()
    }

    /// The position among the producer's results or the block's arguments.
    pub fn index(self) -> usize {
        match self.producer() {
            Some(_) => unsafe { mlirOpResultGetResultNumber(self.raw) as usize },
            None => unsafe { mlirBlockArgumentGetArgNumber(self.raw) as usize },
        }
    }

    /// The block in which this is defined.
    pub fn block(self) -> Block<'c> {
        match self.producer() {
            Some(op) => op.block(),
            None => Block { context: self.context, raw: unsafe { mlirBlockArgumentGetOwner(self.raw) } },
        }
    }

    /// Each op that uses this, with the operand's position.
    pub fn uses(self) -> Vec<(Operation<'c>, usize)> {
        let mut uses = Vec::new();
        unsafe {
            let mut operand = mlirValueGetFirstUse(self.raw);
            while !mlirOpOperandIsNull(operand) {
                let user = Operation { context: self.context, raw: mlirOpOperandGetOwner(operand) };
                uses.push((user, mlirOpOperandGetOperandNumber(operand) as usize));
                operand = mlirOpOperandGetNextUse(operand);
            }
        }
        uses
    }

    pub fn is_used(self) -> bool {
        unsafe { !mlirOpOperandIsNull(mlirValueGetFirstUse(self.raw)) }
    }

    /// Unlike counting [`Self::uses`], this takes constant time.
    pub fn is_used_once(self) -> bool {
        self.is_used()
            && unsafe { mlirOpOperandIsNull(mlirOpOperandGetNextUse(mlirValueGetFirstUse(self.raw))) }
    }

    pub fn replace_with(self, other: Self) {
        if self != other {
            unsafe { mlirValueReplaceAllUsesOfWith(self.raw, other.raw) }
        }
    }
}
