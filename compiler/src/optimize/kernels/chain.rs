//! Joining calls whose results are too large for the cache: a convolution, the depthwise convolution
//! or pooling after it, and the 1x1 convolution after that.

use tf2hlo_kernels::{Axis, Chain, Kernel, Method};

use super::{call, is_used_once};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::{Attr, Operation};
use crate::rewrite::result;

/// A result of fewer elements stays in the cores' caches anyway.
const MIN_BETWEEN: i64 = 1 << 18;
/// A chain reads all its weights for every few rows.
const MAX_WEIGHTS: i64 = 1 << 16;

pub fn join<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Result<Option<Value<'c>>> {
    let Some((Chain(second), operands)) = stages(b, op) else { return Ok(None) };
    let between = operands[0];
    let is_wanted = between.count() >= MIN_BETWEEN && is_used_once(between);
    let producer = between.raw().producer().filter(|producer| is_wanted && producer.block() == op.block());
    let Some((Chain(first), earlier)) = producer.and_then(|producer| stages(b, producer)) else {
        return Ok(None);
    };
    let (dims, next) = (result(b, op)?.dims(), second[0].0);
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
    call(b, code, &[&earlier[..], &operands[1..]].concat(), dims).map(Some)
}

/// The kernels and operands of a call that could be part of a chain.
fn stages<'c>(b: &'c Builder<'c>, op: Operation<'c>) -> Option<(Chain, Vec<Value<'c>>)> {
    let Attr::Dict(config) = op.attr("backend_config").filter(|_| op.name() == "stablehlo.custom_call")?
    else {
        return None;
    };
    let [(_, Attr::Ints(code))] = &config[..] else { return None };
    let operands: Vec<_> = op.operands().into_iter().map(|raw| b.value(raw).ok()).collect::<Option<_>>()?;
    let Some(kernel) = Kernel::decode(code) else { return Some((Chain::decode(code)?, operands)) };
    let is_whole =
        kernel.parts == 1 && operands[0].dims()[1..3] == kernel.axes.map(|axis| axis.length as i64);
    let is_light = operands.get(1).is_none_or(|weights| weights.count() <= MAX_WEIGHTS);
    let channels = result(b, op).ok()?.dims()[3] as usize;
    (is_whole && is_light).then(|| (Chain(vec![(kernel, channels)]), operands))
}
