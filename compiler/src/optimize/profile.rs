//! Making a finished program for the CPU time its own parts.
//!
//! A part is a large op, or ops that XLA can fuse. Each becomes a branch that is chosen by the result of the
//! last tick, and the next tick takes a result of that branch. So the parts run one at a time, between
//! their ticks. A tick is a call in which the runtime notes the time.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_kernels::{Action, Chain, Kernel, Layer, Method, Routine};
use tf2hlo_program::Part;
use tf2hlo_tensor::{DType, TensorType};

use super::pieces::{enclose, is_free, unshare_free_ops};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Elementwise, Hlo, Opcode};
use crate::ir::{Attr, Block, Cursor, Operation};

/// Ops that touch fewer elements take less time than a tick, and count toward the part after them.
const MIN_ELEMENTS: i64 = 256;

/// Gives the parts, by the numbers of their ticks. The first is the launch.
pub fn add_ticks<'c>(b: &'c Builder<'c>) -> Result<Vec<Part>> {
    super::simplify::cancel_transposes(b)?;
    unshare_free_ops(b.entry());
    let mut ticks = Ticks { b, parts: vec![Part::launch()] };
    ticks.block(b.entry(), 0)?;
    Ok(ticks.parts)
}

struct Ticks<'c> {
    b: &'c Builder<'c>,
    parts: Vec<Part>,
}

impl<'c> Ticks<'c> {
    /// The time until the block starts counts toward `owner`.
    fn block(&mut self, block: Block<'c>, owner: usize) -> Result<()> {
        let (b, mut last) = (self.b, None);
        for ops in groups(block).into_iter().filter(|ops| is_worth_timing(ops)) {
            let (root, number) = (ops[ops.len() - 1], self.parts.len());
            self.parts.push(describe(b, &ops));
            if matches!(root.opcode(), Some(Opcode::While | Opcode::Case)) {
                root.regions().into_iter().try_for_each(|region| self.block(region, number))?;
            }
            b.build_before(root);
            let start = last.map_or_else(|| self.tick(owner, &[]), Ok)?;
            b.set_cursor(Cursor::after(root));
            let done = match root.opcode() {
                // In a branch, XLA would copy the operand that these update in place.
                Some(Opcode::DynamicUpdateSlice | Opcode::Scatter) => {
                    vec![start, b.value(root.results()[0])?]
                }
                _ => vec![enclose(start, &ops)?],
            };
            last = Some(self.tick(number, &done)?);
        }
        Ok(())
    }

    /// It gives zero.
    fn tick(&self, part: usize, after: &[Value<'c>]) -> Result<Value<'c>> {
        let call = Hlo::Kernel { operands: after.to_vec(), code: Routine::Tick(part as u32).encode() };
        let tick = self.b.op1(call, TensorType::new(DType::I32, []))?;
        tick.producer().inspect(|op| op.set_attr("has_side_effect", &Attr::Bool(true)));
        Ok(tick)
    }
}

fn joins_a_group(op: Operation) -> bool {
    use Opcode::*;
    op.elementwise().is_some()
        || matches!(
            op.opcode(),
            Some(Reshape | Transpose | Slice | Reverse | Pad | Concatenate | DynamicSlice | Gather | Bitcast)
        )
}

/// The block's ops in groups, in order. Only the last op of a group has users outside it.
fn groups(block: Block) -> Vec<Vec<Operation>> {
    let (mut groups, mut roots) = (IndexMap::<_, Vec<_>>::new(), FxHashMap::default());
    for op in block.operations().into_iter().rev().filter(|&op| !is_free(op) && !op.is(Opcode::Return)) {
        let users = op.results().into_iter().flat_map(|result| result.uses());
        let shared = users.map(|(user, _)| roots.get(&user).copied()).all_equal_value().ok().flatten();
        let takes_it = |root: &Operation| match root.opcode() {
            Some(Opcode::Dot | Opcode::Convolution) => op.is(Opcode::Transpose) || op.is(Opcode::Reshape),
            Some(Opcode::Reduce | Opcode::Barrier | Opcode::DynamicUpdateSlice) => joins_a_group(op),
            _ => joins_a_group(op) && joins_a_group(*root),
        };
        let root = shared.filter(takes_it).unwrap_or(op);
        roots.insert(op, root);
        groups.entry(root).or_default().push(op);
    }
    groups.into_values().rev().map(|ops| ops.into_iter().rev().collect()).collect()
}

fn elements(value: crate::ir::Value) -> i64 {
    value.tensor_type().map_or(0, |ty| ty.dims.iter().product())
}

fn is_worth_timing(ops: &[Operation]) -> bool {
    let touched = |op: &Operation| match op.opcode() {
        Some(Opcode::Reshape | Opcode::Barrier) => 0,
        Some(Opcode::While | Opcode::Case | Opcode::CustomCall) => MIN_ELEMENTS,
        _ if joins_a_group(*op) => op.results().into_iter().map(elements).sum(),
        _ => op.operands().into_iter().map(elements).sum(),
    };
    ops.iter().map(touched).sum::<i64>() >= MIN_ELEMENTS
}

fn describe<'c>(b: &'c Builder<'c>, ops: &[Operation<'c>]) -> Part {
    let mut named =
        ops.iter().rev().filter(|op| !op.is(Opcode::Reshape) && !op.is(Opcode::Barrier)).peekable();
    let kind = named.peek().map(|&&op| work(b, op).0).unwrap_or_default();
    let nodes = named.map(|op| op.location().name()).unique().collect();
    Part { nodes, kind, operations: ops.iter().map(|&op| work(b, op).1).sum() }
}

/// What an op is, in plain words, and its arithmetic operations.
fn work<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> (String, f64) {
    let made = op.results().into_iter().map(elements).sum::<i64>() as f64;
    let (kind, operations) = match b.view(op) {
        Hlo::Kernel { operands, code } => return kernel_work(&code, &operands, made),
        Hlo::Dot { left, how, .. } => (
            "product",
            2.0 * made * how.contract[0].iter().map(|&axis| left.dims()[axis]).product::<i64>() as f64,
        ),
        Hlo::Convolution { kernel, .. } => {
            ("convolution", 2.0 * made * kernel.dims()[..kernel.rank() - 1].iter().product::<i64>() as f64)
        }
        Hlo::Reduce { inputs, .. } => ("reduction", inputs[0].count() as f64),
        Hlo::Elementwise { kind: Elementwise::Select | Elementwise::Convert, .. } => ("elementwise", 0.0),
        Hlo::Elementwise { .. } => ("elementwise", made),
        Hlo::While { .. } => ("loop", 0.0),
        Hlo::Case { .. } => ("branch", 0.0),
        _ => return (op.name().trim_start_matches("stablehlo.").replace('_', " "), 0.0),
    };
    (kind.to_owned(), operations)
}

/// Winograd's method counts as the convolution that it stands for.
fn kernel_work(code: &[i64], operands: &[Value], made: f64) -> (String, f64) {
    let channels = |parts: &[Value]| parts.iter().filter_map(|part| part.dims().last()).sum::<i64>() as f64;
    let stage = |kernel: &Kernel, inputs: f64, made: f64| {
        let taps = (kernel.axes[0].taps * kernel.axes[1].taps) as f64;
        let (name, terms) = match kernel.method {
            Method::Dense if taps == 1.0 => ("product", 2.0 * inputs),
            Method::Dense | Method::Winograd(_) => ("convolution", 2.0 * taps * inputs),
            Method::Depthwise | Method::FilterGradient => ("depthwise", 2.0 * taps),
            Method::Max { .. } | Method::Sum => ("pooling", taps),
            Method::Interleave => ("interleave", 0.0),
        };
        (kernel.format.name().map_or(name.to_owned(), |format| format!("{format} {name}")), terms * made)
    };
    if let Some(kernel) = Kernel::decode(code) {
        return stage(&kernel, channels(&operands[..kernel.parts]), made);
    }
    if let Some(Chain(links)) = Chain::decode(code) {
        let (mut inputs, batch) = (channels(&operands[..1]), operands[0].dims()[0] as usize);
        let stages = links.iter().enumerate().map(|(index, (kernel, outputs))| {
            let next = links
                .get(index + 1)
                .map(|(next, _)| batch * next.axes[0].length * next.axes[1].length * outputs);
            stage(
                kernel,
                std::mem::replace(&mut inputs, *outputs as f64),
                next.map_or(made, |count| count as f64),
            )
        });
        let (names, operations): (Vec<_>, Vec<_>) = stages.unzip();
        return (names.join(" + "), operations.into_iter().sum());
    }
    let (kind, operations) = match (Layer::decode(code), Routine::decode(code)) {
        (Some(Layer::Attention(it)), _) => {
            ("attention", (2 * it.heads * it.queries * it.keys * (it.sizes[0] + it.sizes[1])) as f64)
        }
        (Some(Layer::Recurrence(all)), _) => {
            let rows = made / all.0.iter().filter(|it| it.kept).map(|it| it.width).sum::<usize>() as f64;
            let weights =
                all.0.iter().filter(|it| it.action == Action::Product).map(|it| match it.places[1] {
                    tf2hlo_kernels::Place::Operand { index, .. } => operands[index].count(),
                    _ => 0,
                });
            ("recurrence", 2.0 * rows * weights.sum::<i64>() as f64)
        }
        (Some(Layer::Softmax), _) => ("softmax", 0.0),
        (Some(Layer::Normalize { .. }), _) => ("normalization", 0.0),
        (Some(Layer::Resample { .. }), _) => ("resize", 0.0),
        (_, Some(Routine::Order { .. })) => ("sort", 0.0),
        _ => ("factorization", 0.0),
    };
    (kind.to_owned(), operations)
}
