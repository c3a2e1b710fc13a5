//! Stopping a loop early, so that the tensors of one iteration can be outputs.
//!
//! `src/harness/worker.py` makes the same change to TensorFlow's graph, under the same names.

use itertools::{Itertools, chain};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, Element, Module, Operation, Type, Value};
use crate::passes::calls::Callees;
use crate::passes::to_regions;
use crate::rules::OPS;

/// A loop that ends after at most this many iterations. It gains a last result, which counts them.
#[derive(Clone)]
pub struct Stop {
    /// The loop's [`super::Inner::path`].
    pub path: Vec<String>,
    pub iterations: i32,
    /// Whether one more iteration follows, outside the loop. Its nodes are named as if the loop were a
    /// call of its body.
    pub unrolls_next: bool,
}

impl Stop {
    /// The path of the loop once it is stopped, which leaves its own name to an unrolled iteration.
    pub fn loop_path(&self) -> Vec<String> {
        let mut path = self.path.clone();
        path.last_mut().filter(|_| self.unrolls_next).into_iter().for_each(|name| *name += "/earlier");
        path
    }
}

pub fn is_loop(op: Operation) -> bool {
    op.name() == "tf.WhileRegion" || OPS.facts(op.name()).calls_functions && op.attr("body").is_some()
}

/// The ops that have taken a loop's place, in order.
pub struct Stopped<'c> {
    /// The counter's start, and the loop.
    pub earlier: [Operation<'c>; 2],
    pub unrolled: Vec<Operation<'c>>,
    /// An identity of what the last iteration gives, and then of the count.
    pub end: Operation<'c>,
}

pub fn apply<'c>(module: Module<'c>, op: Operation<'c>, stop: &Stop) -> Result<Stopped<'c>> {
    let op = to_regions::convert(&Callees::of(module), op)?;
    let (at, location, copy) = (Cursor::Before(op), op.location(), op.copy_to(Cursor::Before(op)));
    let [count, flag] = [DType::I32, DType::Bool].map(|dtype| Type::from(&TensorType::new(dtype, [])));
    let make = |at: Cursor<'c>, name, operands: &[Value<'c>], ty: &Type| {
        at.make(location, name, operands, std::slice::from_ref(ty))
    };
    let constant = |at: Cursor<'c>, value: i32| -> Result<Operation<'c>> {
        let constant = make(at, "tf.Const", &[], &count);
        constant.set_attr("value", &Attr::Dense(Tensor::new(&[], &[value])?));
        Ok(constant)
    };
    let with_counter = |old: Block<'c>, is_condition: bool| -> Result<Block<'c>> {
        let block = op.context().block(&old.arguments().iter().map(|it| it.ty().clone()).collect_vec());
        let end = Cursor::End(block);
        let mut results = old.splice(end, &block.arguments());
        let counter = block.add_argument(&count);
        if is_condition {
            let limit = constant(end, stop.iterations)?.results()[0];
            let has_room = make(end, "tf.Less", &[counter, limit], &flag).results()[0];
            results = make(end, "tf.LogicalAnd", &[results[0], has_room], &flag).results();
        } else {
            results
                .extend(make(end, "tf.AddV2", &[counter, constant(end, 1)?.results()[0]], &count).results());
        }
        end.make(location, "tf.Yield", &results, &[]);
        Ok(block)
    };
    let start = constant(at, 0)?;
    let regions = [with_counter(op.regions()[0], true)?, with_counter(op.regions()[1], false)?];
    let types = chain!(op.result_types(), [count.clone()]).collect_vec();
    let limited = op.remake(&[op.operands(), start.results()].concat(), &types, &regions);

    let (mut values, mut unrolled) = (limited.results(), Vec::new());
    if stop.unrolls_next {
        // A loop gives its handles back as they were. Under their own names, later reads are seen to
        // depend on the unrolled writes.
        let is_handle = |value: &Value| value.ty().element() == Some(&Element::Resource);
        values
            .iter_mut()
            .zip(op.operands())
            .filter(|(_, it)| is_handle(it))
            .for_each(|(value, it)| *value = it);
        unrolled = copy.regions()[1].operations();
        unrolled.pop();
        let next = copy.regions()[1].splice(at, &values);
        values.splice(..next.len(), next);
    }
    copy.erase();
    let end = at.make(location, "tf.IdentityN", &values, &types);
    op.replace_with(&end.results()[..types.len() - 1]);
    Ok(Stopped { earlier: [start, limited], unrolled, end })
}
