//! Recovering a dilated convolution, which TensorFlow writes as a plain one between SpaceToBatchND
//! and BatchToSpaceND.

use itertools::{Itertools, chain};

use super::masks::Masked;
use super::matching::unshaped;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Hlo, Opcode, Window};
use crate::rewrite::{self, Rewritten};

pub fn recover<'c>(b: &'c Builder<'c>) -> Result<()> {
    rewrite::apply(b, b.entry(), |op| op.is(Opcode::Transpose), dilated)
}

/// Matches the transposition of BatchToSpaceND. The padding before and the crop after stay.
fn dilated(result: Value) -> Rewritten {
    let Hlo::Transpose { operand: phases, permutation: joining } = result.view() else { return Ok(None) };
    let convolved = unshaped(phases);
    let Hlo::Convolution { input: x, kernel, mut how, .. } = convolved.view() else { return Ok(None) };
    let mut masked = Masked::of(x);
    let Hlo::Transpose { operand: blocked, permutation: splitting } = unshaped(masked.operand).view() else {
        return Ok(None);
    };
    // `blocked` is [batch, h, block_h, w, block_w, channels], for `m` spatial axes.
    let dims = blocked.dims();
    let m = (dims.len() / 2).saturating_sub(1);
    let to_batch = chain!((1..=m).map(|axis| 2 * axis), [0], (0..=m).map(|axis| 2 * axis + 1));
    let to_space = chain!([m], (m + 1..=2 * m).interleave(0..m), [2 * m + 1]);
    let is_plain = |window: &Window| *window == Window { size: window.size, ..Window::UNIT };
    let are_inverse = to_batch.eq(splitting) && to_space.eq(joining);
    if !(are_inverse && how.windows.iter().all(is_plain) && how.batch_groups == 1 && m <= how.windows.len()) {
        return Ok(None);
    }
    // A convolution over one axis has another of size 1 in front.
    let units = vec![1; how.windows.len() - m];
    let (outer, blocks): (Vec<i64>, Vec<i64>) = dims[1..=2 * m].iter().copied().tuples::<(_, _)>().unzip();
    let (batch, channels) = (&dims[..1], &dims[2 * m + 1..]);
    let batches = [batch[0] * blocks.iter().product::<i64>()];
    if x.dims() != [&batches[..], &units, &outer, channels].concat()
        || phases.dims() != [&blocks[..], batch, &convolved.dims()[1 + units.len()..]].concat()
    {
        return Ok(None);
    }
    how.windows[units.len()..].iter_mut().zip(&blocks).for_each(|(window, &block)| window.dilation = block);
    let space = outer.iter().zip(&blocks).map(|(outer, block)| outer * block).collect_vec();
    let whole = blocked.reshape(&[batch, &units, &space, channels].concat())?;
    // The examples are the innermost part of the old batch, and each old pixel stands for a block.
    masked.extents.retain(|it| it.axis > 0 || it.stride * it.capacity <= batch[0]);
    for extent in &mut masked.extents {
        let block = extent.axis.checked_sub(1 + units.len()).and_then(|axis| blocks.get(axis));
        extent.stride *= block.unwrap_or(&1);
    }
    masked.put_on(whole).convolve(kernel, &how)?.reshape(result.dims()).map(Some)
}
