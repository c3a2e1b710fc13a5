//! Joining calls whose results are too large for the cache: a convolution, the depthwise convolution
//! or pooling after it, and the 1x1 convolution after that.

use tf2hlo_kernels::{Axis, Chain, Kernel, Method};
use tf2hlo_tensor::DType;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Hlo, Opcode};
use crate::rewrite::{self, Rewritten};

/// A result of fewer elements stays in the cores' caches anyway.
const MIN_BETWEEN: i64 = 1 << 18;
/// A chain reads all its weights for every few rows.
const MAX_WEIGHTS: i64 = 1 << 16;

pub fn join<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::CustomCall), joined)
}

fn joined(result: Value) -> Rewritten {
    let Some((Chain(second), mut operands)) = links(result) else { return Ok(None) };
    let between = operands[0];
    let is_wanted = between.count() >= MIN_BETWEEN
        && between.is_used_once()
        && between.raw().block() == result.raw().block();
    let Some((Chain(first), mut earlier)) = links(between).filter(|_| is_wanted) else { return Ok(None) };
    let (dims, next) = (result.dims(), second[0].0);
    let fits = match (first[first.len() - 1].0.method, next.method) {
        (Method::Dense, Method::Depthwise | Method::Max { .. }) => first.len() == 1,
        (Method::Depthwise, Method::Dense) => {
            next.axes == [dims[1], dims[2]].map(|size| Axis::unit(size as usize))
        }
        _ => false,
    };
    let code = Chain([first, second].concat()).encode();
    if !fits || Chain::decode(&code).is_none() {
        return Ok(None);
    }
    // A chain takes five sizes for each kernel, and so no padding that depends on them.
    let sizes = match [&mut earlier, &mut operands].map(|all| all.pop_if(|last| last.dtype() == DType::I32)) {
        [Some(first), Some(second)] if first.count() % 5 == 0 && second.count() % 5 == 0 => {
            vec![result.builder().concat(&[first, second], 0)?]
        }
        [None, None] => Vec::new(),
        _ => return Ok(None),
    };
    let b = result.builder();
    let first = between.producer().map_or(b.location(), |op| op.location()).name();
    b.set_location(b.context().node_location(&format!("{first} + {}", b.location().name())));
    b.call_kernel(code, &[&earlier[..], &operands[1..], &sizes].concat(), dims).map(Some)
}

/// The kernels and operands of a call that could be part of a chain.
fn links(result: Value) -> Option<(Chain, Vec<Value>)> {
    let Hlo::Kernel { operands, code } = result.view() else { return None };
    let ([_, height, width, _], [.., channels]) =
        (operands.first()?.shape().ok()?, result.shape::<4>().ok()?);
    let Some(kernel) = Kernel::decode(&code) else { return Some((Chain::decode(&code)?, operands)) };
    let is_whole = kernel.parts == 1 && [height, width] == kernel.axes.map(|axis| axis.length as i64);
    let is_light = operands.get(1).is_none_or(|weights| weights.count() <= MAX_WEIGHTS);
    (is_whole && is_light).then(|| (Chain(vec![(kernel, channels as usize)]), operands))
}
