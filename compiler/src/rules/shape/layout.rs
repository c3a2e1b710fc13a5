//! Ops that give the same elements other axes.

use tf2hlo_host::sizes;

use super::size::{int_vector, size_list, size_vector};
use crate::rules::prelude::*;

/// Gives the first input new sizes. Constant strings can take them too.
fn reshape_with<'c>(op: &Op<'c>, new: impl FnOnce(&[Size<'c>]) -> Result<Vec<Size<'c>>>) -> Lowered {
    match op.value_item(0)? {
        Item::Strings(strings) => {
            let dims = new(&strings.dims().to_sizes())?.into_iter().map(Size::pin).collect_vec();
            op.result(Item::Strings(strings.reshape(&dims)?))
        }
        other => other.tensor().and_then(|x| op.result(x.reshape(new(&x.sizes())?)?)),
    }
}

fn reshape(op: &Op) -> Lowered {
    reshape_with(op, |old| Ok(sizes::reshaped(old, size_list(op, 1)?)?))
}

fn expand_dims(op: &Op) -> Lowered {
    reshape_with(op, |old| Ok(sizes::expanded(old, op.int(1)?)?))
}

fn squeeze(op: &Op) -> Lowered {
    reshape_with(op, |old| Ok(sizes::squeezed(old, &op.attr::<Vec<i64>>("squeeze_dims")?)?))
}

fn transposed<'c>(op: &Op<'c>) -> Result<Value<'c>> {
    let x = op.input(0)?;
    let permutation: Vec<_> = int_vector(op, 1)?.into_iter().map(|axis| x.axis(axis)).try_collect()?;
    x.transpose(&permutation)
}

/// Each axis gets its repeats as a new axis before it, and the two are merged.
fn tile(op: &Op) -> Lowered {
    let (x, multiples) = (op.input(0)?, size_vector(op, 1)?);
    ensure!(multiples.len() == x.rank(), "the multiples {multiples:?} do not fit {x}");
    let (mut spread, mut axes) = (Vec::new(), Vec::new());
    for (&multiple, size) in multiples.iter().zip(x.sizes()) {
        spread.extend((!multiple.is(1) && !size.is(1)).then_some(multiple));
        axes.push(spread.len());
        spread.push(if size.is(1) { multiple } else { size });
    }
    let repeated = x.broadcast_in_dim(&spread, &axes)?;
    op.result(repeated.reshape(&multiples.iter().zip(x.sizes()).map(|(&m, size)| m * size).collect_vec())?)
}

fn copy(op: &Op) -> Lowered {
    (0..op.input_count()).try_for_each(|index| op.result(op.value_item(index)?))
}

pub const RULES: Rules = &[
    rule("BroadcastTo", |op| op.result(op.input(0)?.broadcast_to(size_vector(op, 1)?)?))
        .moves("input")
        .sized_by("shape"),
    rule("ConjugateTranspose", |op| op.result(transposed(op)?.conj())),
    rule("DeepCopy", copy),
    rule("ExpandDims", expand_dims).moves("input"),
    rule("GuaranteeConst", copy).identity().moves("input"),
    rule("Reshape", reshape).moves("tensor").sized_by("shape"),
    rule("Squeeze", squeeze).moves("input"),
    rule("Tile", tile).moves("input").sized_by("multiples"),
    rule("Transpose", |op| op.result(transposed(op)?)).moves("x"),
    rule("_ArrayToList", copy),
    rule("_EagerConst", copy),
    rule("_ListToArray", copy),
];
