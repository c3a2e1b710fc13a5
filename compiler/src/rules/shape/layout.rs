//! Ops that give the same elements other axes.

use tf2hlo_host::sizes;

use super::size::{int_list, int_vector};
use crate::rules::prelude::*;

/// Gives the first input new sizes. Constant strings can take them too.
fn reshape_with(op: &Op, new_dims: impl FnOnce(&[i64]) -> Result<Vec<i64>>) -> Lowered {
    match op.value_item(0)? {
        Item::Strings(strings) => op.result(Item::Strings(strings.reshape(&new_dims(strings.dims())?)?)),
        other => other.tensor().and_then(|x| op.result(x.reshape(&new_dims(x.dims())?)?)),
    }
}

fn reshape(op: &Op) -> Lowered {
    reshape_with(op, |old| Ok(sizes::reshaped(old, int_list(op, 1)?)?))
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
    let (x, multiples) = (op.input(0)?, int_vector(op, 1)?);
    ensure!(multiples.len() == x.rank(), "the multiples {multiples:?} do not fit {x}");
    let (mut spread, mut axes) = (Vec::new(), Vec::new());
    for (&multiple, &size) in multiples.iter().zip(x.dims()) {
        spread.extend((multiple != 1 && size != 1).then_some(multiple));
        axes.push(spread.len());
        spread.push(if size == 1 { multiple } else { size });
    }
    let repeated = x.broadcast_in_dim(&spread, &axes)?;
    op.result(repeated.reshape(&multiples.iter().zip(x.dims()).map(|(m, size)| m * size).collect_vec())?)
}

fn copy(op: &Op) -> Lowered {
    (0..op.input_count()).try_for_each(|index| op.result(op.value_item(index)?))
}

pub const RULES: Rules = &[
    rule("BroadcastTo", |op| op.result(op.input(0)?.broadcast_to(&int_vector(op, 1)?)?))
        .moves("input")
        .sized_by("shape"),
    rule("ConjugateTranspose", |op| op.result(transposed(op)?.conj())),
    rule("DeepCopy", copy),
    rule("ExpandDims", expand_dims).moves("input"),
    rule("Reshape", reshape).moves("tensor").sized_by("shape"),
    rule("Squeeze", squeeze).moves("input"),
    rule("Tile", tile).moves("input").sized_by("multiples"),
    rule("Transpose", |op| op.result(transposed(op)?)).moves("x"),
    rule("_ArrayToList", copy),
    rule("_EagerConst", copy),
    rule("_ListToArray", copy),
];
