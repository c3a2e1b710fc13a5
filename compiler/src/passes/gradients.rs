//! `tf-expand-gradients`: SymbolicGradient becomes a copy of its function, followed by the ops that carry
//! the gradients of its results back to its arguments.

use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::writer::Writer;
use super::{calls, inline};
use crate::error::{Result, unsupported};
use crate::ir::{Attr, Cursor, Module, Operation, Value};

pub fn run(module: Module) -> Result<()> {
    let nodes = module.body.walk().into_iter().filter(|op| op.name() == "tf.SymbolicGradient").collect_vec();
    if nodes.is_empty() {
        return Ok(());
    }
    nodes.into_iter().try_for_each(|node| expand(module, node))?;
    inline::run(module)
}

/// The node's operands are the function's arguments, and then the gradient of each of its results.
fn expand<'c>(module: Module<'c>, node: Operation<'c>) -> Result<()> {
    let name = node.attr("f").and_then(|f| f.symbols().pop()).unwrap_or_default();
    let refuse = |why: String| unsupported!("{}: SymbolicGradient of `{name}` {why}", node.location());
    let function =
        module.function(&name).map_err(|_| refuse("needs a function of the graph's library".into()))?;
    if function.body.encloses(node.block()) {
        return Err(refuse("is a part of that function".into()));
    }
    let (operands, w) = (node.operands(), Writer { at: Cursor::Before(node), node });
    let own = [function.body.arguments(), function.body.yielded()].concat();
    calls::check_elements(
        node,
        "its operands",
        &operands,
        &own.iter().map(|it| it.ty().clone()).collect_vec(),
    )?;
    let (given, seeds) = operands.split_at(function.body.arguments().len());
    calls::check_elements(node, "its results", given, &node.result_types())?;

    // One value may be given for two arguments, whose gradients differ.
    let arguments = given.iter().map(|&x| w.op("tf.Identity", &[x])).collect_vec();
    let copy = function.op.copy_to(w.at);
    let forward = copy.regions()[0].operations().into_iter().dropping_back(1).collect_vec();
    let results = copy.regions()[0].splice(w.at, &arguments);
    copy.erase();

    let mut gradients = FxHashMap::default();
    let add = |gradients: &mut FxHashMap<_, _>, value: Value<'c>, part: Value<'c>| {
        let sum = gradients.get(&value).map_or(part, |&sum| w.op("tf.AddV2", &[sum, part]));
        gradients.insert(value, sum);
    };
    izip!(results, seeds).for_each(|(result, &seed)| add(&mut gradients, result, seed));
    for op in forward.into_iter().rev() {
        let Some(&dy) = op.results().iter().find_map(|result| gradients.get(result)) else { continue };
        let is_real = dy.ty().dtype().is_some_and(|dtype| !dtype.is_complex());
        let parts = backward(w, op, dy).filter(|_| is_real);
        let parts = parts
            .ok_or_else(|| refuse(format!("has no formula for `{}` ({})", op.location(), op.shown_name())))?;
        izip!(op.operands(), parts).for_each(|(operand, part)| add(&mut gradients, operand, part));
    }
    let of = |x: &Value<'c>| gradients.get(x).copied().unwrap_or_else(|| w.op("tf.ZerosLike", &[*x]));
    node.replace_with(&arguments.iter().map(of).collect_vec());
    Ok(())
}

/// The gradients of an op's first operands, from that of its result.
fn backward<'c>(w: Writer<'c>, op: Operation<'c>, dy: Value<'c>) -> Option<Vec<Value<'c>>> {
    let (operands, &[y]) = (op.operands(), &op.results()[..]) else { return None };
    let f = |name: &str, operands: &[Value<'c>]| w.op(&format!("tf.{name}"), operands);
    let (times, neg) = (|a, b| f("Mul", &[a, b]), |x| f("Neg", &[x]));
    let unbroadcast = |parts: [Value<'c>; 2]| {
        let shapes = [operands[0], operands[1]].map(|x| w.shape(x));
        let axes = w.ops("tf.BroadcastGradientArgs", &shapes);
        izip!(parts, axes, shapes)
            .map(|(part, axes, shape)| f("Reshape", &[f("Sum", &[part, axes]), shape]))
            .collect()
    };
    Some(match (op.name().trim_start_matches("tf."), &operands[..]) {
        (_, []) | ("OnesLike" | "Rank" | "Shape" | "Size" | "StopGradient" | "ZerosLike", _) => Vec::new(),
        ("Identity", _) => vec![dy],
        ("Add" | "AddV2", [_, _]) => unbroadcast([dy, dy]),
        ("Sub", [_, _]) => unbroadcast([dy, neg(dy)]),
        ("Mul", &[a, b]) => unbroadcast([times(dy, b), times(a, dy)]),
        ("RealDiv", &[a, b]) => {
            unbroadcast([f("RealDiv", &[dy, b]), times(dy, f("RealDiv", &[neg(a), times(b, b)]))])
        }
        ("Neg", _) => vec![neg(dy)],
        ("Abs", &[x]) => vec![times(dy, f("Sign", &[x]))],
        ("Square", &[x]) => vec![times(dy, f("AddV2", &[x, x]))],
        ("Exp", _) => vec![times(dy, y)],
        ("Log", &[x]) => vec![times(dy, f("Reciprocal", &[x]))],
        ("Sin", &[x]) => vec![times(dy, f("Cos", &[x]))],
        ("Cos", &[x]) => vec![times(dy, neg(f("Sin", &[x])))],
        ("Tanh", _) => vec![f("TanhGrad", &[y, dy])],
        ("Sigmoid", _) => vec![f("SigmoidGrad", &[y, dy])],
        ("Relu", &[x]) => vec![f("ReluGrad", &[dy, x])],
        ("ExpandDims" | "Reshape" | "Squeeze", &[x, ..]) => vec![f("Reshape", &[dy, w.shape(x)])],
        ("Sum", &[x, axes]) => {
            let kept = w.op_with("tf.Sum", &[x, axes], &[("keep_dims", Attr::Bool(true))]);
            vec![f("BroadcastTo", &[f("Reshape", &[dy, w.shape(kept)]), w.shape(x)])]
        }
        ("MatMul", &[a, b]) => {
            let [flip_a, flip_b] =
                ["transpose_a", "transpose_b"].map(|name| op.attr(name) == Some(Attr::Bool(true)));
            let product = |x, y, flip_x, flip_y| {
                w.op_with(
                    "tf.MatMul",
                    &[x, y],
                    &[("transpose_a", Attr::Bool(flip_x)), ("transpose_b", Attr::Bool(flip_y))],
                )
            };
            vec![
                if flip_a { product(b, dy, flip_b, true) } else { product(dy, b, false, !flip_b) },
                if flip_b { product(dy, a, true, flip_a) } else { product(a, dy, !flip_a, false) },
            ]
        }
        _ => return None,
    })
}
