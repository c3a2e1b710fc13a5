//! Making the `tf.*` ops that do a node's work. Counts and indices are `i64` scalars.

use itertools::Itertools;
use tf2hlo_tensor::{DType, Tensor};

use crate::error::Result;
use crate::ir::{Attr, Cursor, Element, MADE_FOR, NewOp, Operation, Type, Value};

/// Puts ops at one place, in the name of one of the user's nodes.
#[derive(Clone, Copy)]
pub struct Writer<'c> {
    pub at: Cursor<'c>,
    pub node: Operation<'c>,
}

fn unranked(dtype: DType) -> Type {
    Type::unranked(Element::Data(dtype))
}

/// The element type of what an op reads from a value of this type.
pub fn element_of(ty: &Type) -> Element {
    match ty.element() {
        Some(&Element::Ref(dtype)) => Element::Data(dtype),
        other => other.map_or_else(Element::unknown, Element::plain),
    }
}

/// The value's type, whatever its shape.
fn like(value: Value) -> Type {
    Type::unranked(element_of(value.ty()))
}

impl<'c> Writer<'c> {
    fn create(self, new: NewOp<'_, 'c>) -> Vec<Value<'c>> {
        let op = self.node.context().create(self.at, self.node.location(), new);
        op.set_attr(MADE_FOR, &Attr::string(&self.node.shown_name()));
        op.results()
    }

    fn make(self, name: &str, operands: &[Value<'c>], attrs: &[(&str, Attr)], result: Type) -> Value<'c> {
        self.create(NewOp { name, operands, attrs, results: &[result], regions: &[] })[0]
    }

    /// An op whose result has the element type of its first operand.
    pub fn op(self, name: &str, operands: &[Value<'c>]) -> Value<'c> {
        self.op_with(name, operands, &[])
    }

    /// An op with a result like each of its operands.
    pub fn ops(self, name: &str, operands: &[Value<'c>]) -> Vec<Value<'c>> {
        let results = &operands.iter().copied().map(like).collect_vec();
        self.create(NewOp { name, operands, results, ..NewOp::default() })
    }

    pub fn op_with(self, name: &str, operands: &[Value<'c>], attrs: &[(&str, Attr)]) -> Value<'c> {
        self.make(name, operands, attrs, like(operands[0]))
    }

    pub fn compare(self, name: &str, left: Value<'c>, right: Value<'c>) -> Value<'c> {
        self.make(name, &[left, right], &[], unranked(DType::Bool))
    }

    pub fn select(self, condition: Value<'c>, yes: Value<'c>, no: Value<'c>) -> Value<'c> {
        self.make("tf.SelectV2", &[condition, yes, no], &[], like(yes))
    }

    pub fn cast(self, value: Value<'c>, dtype: DType) -> Value<'c> {
        self.make("tf.Cast", &[value], &[], unranked(dtype))
    }

    fn constant(self, value: Tensor) -> Value<'c> {
        let ty = Type::from(value.ty());
        self.make("tf.Const", &[], &[("value", Attr::Dense(value))], ty)
    }

    pub fn int(self, value: i64) -> Result<Value<'c>> {
        Ok(self.constant(Tensor::new(&[], &[value])?))
    }

    fn int32(self, value: i32) -> Result<Value<'c>> {
        Ok(self.constant(Tensor::new(&[], &[value])?))
    }

    pub fn shape(self, x: Value<'c>) -> Value<'c> {
        self.make("tf.Shape", &[x], &[], unranked(DType::I64))
    }

    /// `x[index]`.
    pub fn row(self, x: Value<'c>, index: Value<'c>) -> Result<Value<'c>> {
        Ok(self.op("tf.GatherV2", &[x, index, self.int(0)?]))
    }

    /// Fails the call unless the scalar `condition` holds.
    pub fn check(self, condition: Value<'c>, message: &str) -> Result<()> {
        let operands = &[condition, self.constant(Tensor::from_strings(&[], vec![message.into()])?)];
        self.create(NewOp { name: "tf.Assert", operands, ..NewOp::default() });
        Ok(())
    }

    /// Fails the call unless the vector `conditions` all hold.
    pub fn check_all(self, conditions: Value<'c>, message: &str) -> Result<()> {
        self.check(self.op("tf.All", &[conditions, self.int32(0)?]), message)
    }

    /// Runs `body` for each index below `count`, and gives the values that it carried.
    pub fn repeat(
        self,
        count: Value<'c>,
        carried: &[Value<'c>],
        body: impl FnOnce(Self, Value<'c>, &[Value<'c>]) -> Result<Vec<Value<'c>>>,
    ) -> Result<Vec<Value<'c>>> {
        let operands = &[&[self.int(0)?], carried].concat();
        let results = &operands.iter().copied().map(like).collect_vec();
        let regions = &[(); 2].map(|()| self.node.context().block(results));
        let [testing, stepping] = regions.map(|block| Self { at: Cursor::End(block), ..self });

        let go_on = testing.compare("tf.Less", regions[0].arguments()[0], count);
        testing.create(NewOp { name: "tf.Yield", operands: &[go_on], ..NewOp::default() });

        let arguments = regions[1].arguments();
        let mut next = body(stepping, arguments[0], &arguments[1..])?;
        next.insert(0, stepping.op("tf.AddV2", &[arguments[0], stepping.int(1)?]));
        stepping.create(NewOp { name: "tf.Yield", operands: &next, ..NewOp::default() });

        let attrs = &[("is_stateless", Attr::Bool(false))];
        Ok(self.create(NewOp { name: "tf.WhileRegion", operands, attrs, results, regions }).split_off(1))
    }

    /// A tensor list with room for `count` elements of any shape.
    pub fn list(self, element: &Element, count: Value<'c>) -> Result<Value<'c>> {
        let operands = [self.int32(-1)?, self.cast(count, DType::I32)];
        let attrs = [("element_dtype", Attr::Type(element.clone()))];
        Ok(self.make("tf.TensorListReserve", &operands, &attrs, Type::unranked(Element::Variant)))
    }

    pub fn list_of_rows(self, x: Value<'c>) -> Result<Value<'c>> {
        Ok(self.make("tf.TensorListFromTensor", &[x, self.int32(-1)?], &[], Type::unranked(Element::Variant)))
    }

    pub fn set_item(self, list: Value<'c>, index: Value<'c>, item: Value<'c>) -> Value<'c> {
        self.op("tf.TensorListSetItem", &[list, self.cast(index, DType::I32), item])
    }

    pub fn get_item(self, list: Value<'c>, index: Value<'c>, element: &Element) -> Result<Value<'c>> {
        let operands = [list, self.cast(index, DType::I32), self.int32(-1)?];
        Ok(self.make("tf.TensorListGetItem", &operands, &[], Type::unranked(element.clone())))
    }

    pub fn stack(self, list: Value<'c>, element: &Element) -> Result<Value<'c>> {
        Ok(self.make("tf.TensorListStack", &[list, self.int32(-1)?], &[], Type::unranked(element.clone())))
    }
}
