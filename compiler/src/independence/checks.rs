//! Whether a batch fails its checks whenever some of its rows alone would.
//!
//! "All indices are in range" has that property. "Some element is positive" does not: other rows could
//! hide a bad one.

use rustc_hash::FxHashSet;
use tf2hlo_tensor::DType;

use super::flow::Flows;
use crate::ir::Value;
use crate::ir::hlo::Elementwise::{And, Convert, Not, NotEqual, Or, Select};
use crate::ir::hlo::Hlo;

/// "If this value is nonzero (or with `false`, zero) for the batch, then it is so for any part of it."
type Claim<'c> = (Value<'c>, bool);

/// The node through which a batch's `status` may be zero though that of a part is not, if there is one.
pub fn hidden_failure<'c>(flows: &Flows<'_, 'c>, status: Value<'c>) -> Option<String> {
    let (mut open, mut seen) = (vec![(status, false)], FxHashSet::default());
    while let Some(claim) = open.pop() {
        if let Some(pool) = flows.pooler(claim.0).filter(|_| seen.insert(claim)) {
            let Some(reasons) = follows_from(flows, claim) else { return Some(pool.location().to_string()) };
            open.extend(reasons);
        }
    }
    None
}

/// Claims about earlier values that together prove this one.
fn follows_from<'c>(flows: &Flows<'_, 'c>, (value, truth): Claim<'c>) -> Option<Vec<Claim<'c>>> {
    let Some(op) = value.producer() else {
        // What a loop carries is proved with the loop's result.
        let carrier = value.block().parent().filter(|op| matches!(op.view(), Hlo::While { .. }))?;
        return Some(vec![(carrier.results()[value.index()], truth)]);
    };
    let (operands, is_flag) = (op.operands(), |value: Value| value.ty().dtype() == Some(DType::Bool));
    match (op.view(), op.elementwise()) {
        (_, Some(And | Or)) if is_flag(value) => Some(operands.into_iter().map(|it| (it, truth)).collect()),
        (_, Some(Not)) if is_flag(value) => Some(vec![(operands[0], !truth)]),
        (_, Some(Convert)) if is_flag(operands[0]) => Some(vec![(operands[0], truth)]),
        (Hlo::Reshape(operand) | Hlo::Broadcast { operand, .. }, _) => Some(vec![(operand, truth)]),
        (_, Some(Select)) if !truth => as_check(value).map(|[ok, before]| vec![(ok, true), (before, false)]),
        (Hlo::Reduce { inputs, initial, combine, .. }, _) if is_flag(value) => {
            let is_for_all = combine.sole_op()? == if truth { And } else { Or };
            is_for_all.then(|| vec![(inputs[0], truth), (initial[0], truth)])
        }
        (Hlo::Case { index, branches }, _) => {
            let results = Vec::from_iter(branches.iter().map(|branch| branch.yielded()[value.index()]));
            match results[..] {
                _ if flows.pooler(index).is_none() => {
                    Some(results.into_iter().map(|it| (it, truth)).collect())
                }
                // `tf.debugging` puts its Assert in a branch that is taken only to fail.
                [first, second] if !truth && always_fails(second, index) => {
                    Some(vec![(index, false), (first, false)])
                }
                _ => None,
            }
        }
        (Hlo::While { initial, condition, body }, _) => {
            let at = value.index();
            let is_counted_alike = condition.yielded().into_iter().all(|again| flows.pooler(again).is_none());
            is_counted_alike.then(|| vec![(initial[at], truth), (body.yielded()[at], truth)])
        }
        _ => None,
    }
}

/// The condition and the earlier status of a check, which is `select(ok | before != 0, before, number)`.
fn as_check(status: Value) -> Option<[Value; 2]> {
    let [keeps, before, _] =
        status.made_by(Select).filter(|[_, _, number]| constant(*number) == Some(true))?;
    let has_failed =
        |it: Value| it.made_by(NotEqual).is_some_and(|[a, b]| a == before && constant(b) == Some(false));
    Some([keeps.made_by(Or).filter(|[_, b]| has_failed(*b)).map_or(keeps, |[ok, _]| ok), before])
}

/// Whether this status of an If's second branch says that it has failed, whenever that branch is taken.
fn always_fails<'c>(status: Value<'c>, index: Value<'c>) -> bool {
    let plain = |value: Value<'c>| match value.view() {
        Hlo::Reshape(operand) => operand,
        _ => value,
    };
    let condition = index.made_by(Convert).and_then(|[flag]| flag.made_by(Not)).map(|[it]| plain(it));
    constant(status) == Some(true)
        || as_check(status).is_some_and(|[ok, _]| constant(ok) == Some(false) || Some(plain(ok)) == condition)
}

/// Whether a constant scalar is nonzero.
fn constant(value: Value) -> Option<bool> {
    match value.view() {
        Hlo::Constant(tensor) if tensor.count() == 1 => tensor.scalars().next().map(|it| it.is_nonzero()),
        Hlo::ConstantLike { value, .. } => Some(value.is_nonzero()),
        _ => None,
    }
}
