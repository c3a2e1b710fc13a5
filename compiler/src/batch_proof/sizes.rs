//! Following the number of rows, `n`, from Shape to the ops that use it.
//!
//! Invariant: in a tensor that is followed, an element that the prime divides is `k * n`, and any
//! other is the same for all `n`. An op that would break this, or that uses such a tensor as
//! anything but a shape, is a leak.

use std::cell::{Cell, RefCell};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::PrimeBatch;
use crate::builder::{Value, ints_of};
use crate::ir::{self, Block, Operation};
use crate::legalize::Item;

/// A shape is no longer than this.
const LONGEST: i64 = 256;

pub struct Sizes<'c> {
    prime: PrimeBatch,
    followed: RefCell<FxHashSet<ir::Value<'c>>>,
    trusted: RefCell<Vec<ir::Value<'c>>>,
    leak: Cell<Option<Operation<'c>>>,
}

/// What an op does with an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// Its value reaches no result, or reaches one through a region.
    Nothing,
    /// Its elements become the results' elements.
    Moved,
    /// It gives the sizes of the result, or of a list's elements.
    Shape,
    /// It is one side of an elementwise op, or is multiplied out.
    Number,
}

fn use_of(name: &str, index: usize, count: usize) -> Option<Use> {
    Some(match (name, index) {
        ("Shape" | "ShapeN" | "Size" | "Rank" | "ZerosLike" | "OnesLike" | "WhileRegion", _) => Use::Nothing,
        ("Assert", 1..) => Use::Nothing,
        ("Identity" | "IdentityN" | "Snapshot" | "StopGradient" | "EnsureShape" | "Pack" | "Unpack", _)
        | ("StridedSlice" | "Slice" | "Gather" | "GatherV2" | "Reshape" | "ExpandDims" | "Squeeze", 0)
        | ("ReverseV2" | "SplitV", 0)
        | ("Split" | "Concat" | "Select" | "SelectV2", 1..) => Use::Moved,
        ("ConcatV2", _) if index + 1 < count => Use::Moved,
        ("Fill" | "Empty" | "TensorListReserve" | "EmptyTensorList", 0)
        | ("Conv2DBackpropInput" | "Conv3DBackpropInputV2" | "DepthwiseConv2dNativeBackpropInput", 0)
        | ("Reshape" | "BroadcastTo" | "Tile" | "Range", 1)
        | ("TensorListFromTensor" | "TensorListStack" | "TensorListPopBack", 1)
        | ("Slice" | "StridedSlice" | "ScatterNd" | "TensorListGetItem" | "TensorListGather", 2) => {
            Use::Shape
        }
        ("Prod", 0) => Use::Number,
        _ => formula(name).map(|_| Use::Number)?,
    })
}

/// The elementwise ops that are monotonic in `n`, so that what holds for one row and for the prime
/// holds in between.
fn formula(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "Cast" => |a, _| a,
        "Add" | "AddV2" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" => |a, b| a * b,
        "FloorDiv" => |a, b| (a / b).floor(),
        "Maximum" | "BroadcastArgs" => f64::max,
        "Minimum" => f64::min,
        "Less" => |a, b| (a < b).into(),
        "LessEqual" => |a, b| (a <= b).into(),
        "Greater" => |a, b| (a > b).into(),
        "GreaterEqual" => |a, b| (a >= b).into(),
        "Equal" | "NotEqual" => |a, b| f64::from(a.total_cmp(&b) as i8),
        _ => return None,
    })
}

fn elements(value: Value) -> Option<Vec<f64>> {
    let tensor = Some(value).filter(|value| value.count() <= LONGEST)?.known()?;
    Some(tensor.scalars().map(|x| x.to_f64()).collect())
}

impl<'c> Sizes<'c> {
    pub fn new(prime: PrimeBatch) -> Self {
        Self { prime, followed: RefCell::default(), trusted: RefCell::default(), leak: Cell::new(None) }
    }

    /// Takes a value to be the same for all rows, as it is unless a check has failed.
    pub fn trust(&self, value: Value<'c>) {
        self.trusted.borrow_mut().push(value.raw());
    }

    pub(super) fn trusted(&self) -> Vec<ir::Value<'c>> {
        self.trusted.take()
    }

    /// Notes a TensorFlow op that has just been lowered.
    pub fn see(&self, op: Operation<'c>, operands: &[Item<'c>], results: &[Item<'c>]) {
        if self.leak.get().is_none() && self.follow(op, operands, results).is_none() {
            self.leak.set(Some(op));
        }
    }

    /// The first op through which the number of rows may reach a value.
    pub(super) fn leak(&self, entry: Block<'c>) -> Option<Operation<'c>> {
        let followed = self.followed.borrow();
        let carriers =
            entry.walk().into_iter().filter(|op| matches!(op.name(), "stablehlo.while" | "stablehlo.return"));
        let carried = carriers.flat_map(Operation::operands).find(|value| followed.contains(value));
        self.leak.get().or(carried.and_then(ir::Value::producer))
    }

    fn follow(&self, op: Operation<'c>, operands: &[Item<'c>], results: &[Item<'c>]) -> Option<()> {
        let name = op.name().trim_start_matches("tf.");
        let tensor = |index: usize| operands.get(index)?.tensor().ok();
        let is_followed =
            |&index: &usize| tensor(index).is_some_and(|x| self.followed.borrow().contains(&x.raw()));
        let uses = (0..operands.len()).filter(is_followed).map(|index| use_of(name, index, operands.len()));
        let (uses, result) =
            (uses.collect::<Option<Vec<_>>>()?, results.first().and_then(|x| x.tensor().ok()));

        // With no axes listed, Squeeze would take a batch of one row away.
        let squeezes_all = name == "Squeeze" && op.attr("squeeze_dims").is_none_or(|axes| is_empty(&axes));
        if squeezes_all && tensor(0)?.dims().contains(&self.prime.0) {
            return None;
        }
        // The module may ask for sizes itself.
        let has_rows = |index| tensor(index).is_some_and(|x| self.prime.axis(x.dims()).is_some());
        if name == "XlaCallModule" && (0..operands.len()).any(has_rows) {
            return None;
        }
        if uses.contains(&Use::Shape) {
            result.map_or(Some(0), |result| self.prime.axis(result.dims()))?;
            if name == "StridedSlice" {
                self.ends_at_the_last_row(op, tensor(0)?, tensor(2)?).then_some(())?;
            }
        }
        if uses.contains(&Use::Number) {
            self.stays_in_proportion(name, tensor(0)?, tensor(1).or(tensor(0))?, result?)?;
        }
        let is_source =
            matches!(name, "Shape" | "ShapeN" | "Size" | "TensorListLength" | "TensorListElementShape")
                || name.starts_with("TensorArraySize");
        if is_source || uses.contains(&Use::Moved) || uses.contains(&Use::Number) {
            for result in results.iter().filter_map(|result| result.tensor().ok()) {
                if elements(result)?.into_iter().any(|x| self.at_one_row(x) != x) {
                    self.followed.borrow_mut().insert(result.raw());
                }
            }
        }
        Some(())
    }

    fn at_one_row(&self, x: f64) -> f64 {
        let prime = self.prime.0 as f64;
        if x % prime == 0.0 { x / prime } else { x }
    }

    /// StridedSlice clamps its ends, so `x[:n]` on another axis would look like all of it.
    fn ends_at_the_last_row(&self, op: Operation, x: Value, ends: Value) -> bool {
        let plain = ["ellipsis_mask", "new_axis_mask"]
            .iter()
            .flat_map(|mask| ints_of(op, mask))
            .all(|mask| mask == 0);
        let fits = |(end, &size): (f64, &i64)| self.at_one_row(end) == end || end == size as f64;
        plain && elements(ends).is_some_and(|ends| ends.into_iter().zip(x.dims()).all(fits))
    }

    /// Checks that the op gives for one row what its result for the prime implies.
    fn stays_in_proportion(&self, name: &str, a: Value, b: Value, result: Value) -> Option<()> {
        let one = |x| self.at_one_row(x);
        let (left, right, found) = (elements(a)?, elements(b)?, elements(result)?);
        let Some(f) = formula(name) else {
            return (found.into_iter().map(one).eq([left.into_iter().map(one).product::<f64>()]))
                .then_some(());
        };
        (a.dims() == b.dims() || name != "BroadcastArgs" && a.count().min(b.count()) == 1).then_some(())?;
        let pairs = left.into_iter().cycle().zip(right.into_iter().cycle()).zip(found).collect_vec();
        let holds = |((a, b), found): ((f64, f64), f64)| match name {
            "Equal" | "NotEqual" => f(one(a), one(b)) == f(a, b),
            _ => f(one(a), one(b)) == one(found),
        };
        pairs.into_iter().all(holds).then_some(())
    }
}

fn is_empty(list: &ir::Attr) -> bool {
    matches!(list, ir::Attr::List(items) if items.is_empty()) || *list == ir::Attr::Ints(Vec::new())
}
