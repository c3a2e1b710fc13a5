//! Batches of a dataset's elements, plain or padded.

use itertools::{Itertools, izip};

use crate::error::Result;
use crate::ir::{Attr, Element, Value};
use crate::passes::writer::Writer;

/// How one component of the elements is padded.
pub struct Padding<'c> {
    /// An axis of size -1 is as long as the batch's longest element.
    pub shape: Value<'c>,
    pub value: Value<'c>,
}

/// Stacks each component of `element(0..count)`. `paddings` has one entry for each component, or none.
pub fn stack<'c>(
    w: Writer<'c>,
    count: Value<'c>,
    types: &[Element],
    paddings: &[Padding<'c>],
    element: impl FnOnce(Writer<'c>, Value<'c>) -> Result<Vec<Value<'c>>>,
) -> Result<Vec<Value<'c>>> {
    // The loop carries a list for each component, and then the longest sizes of each padded one.
    let mut carried: Vec<_> = types.iter().map(|ty| w.list(ty, count)).try_collect()?;
    carried.extend(paddings.iter().map(|padding| padding.shape));
    let mut lists = w.repeat(count, &carried, |w, index, carried| {
        let (items, (lists, longest)) = (element(w, index)?, carried.split_at(types.len()));
        let mut next = izip!(lists, &items).map(|(&list, &item)| w.set_item(list, index, item)).collect_vec();
        for (&longest, &item) in izip!(longest, &items) {
            next.push(w.op("tf.Maximum", &[longest, checked_shape(w, item, longest)?]));
        }
        Ok(next)
    })?;
    let longest = lists.split_off(types.len());
    for (list, longest, padding, ty) in izip!(&mut lists, longest, paddings, types) {
        *list = pad(w, count, *list, ty, longest, padding)?;
    }
    izip!(lists, types).map(|(list, ty)| w.stack(list, ty)).collect()
}

/// The item's shape, once it is checked to have the rank of `padded`.
fn checked_shape<'c>(w: Writer<'c>, item: Value<'c>, padded: Value<'c>) -> Result<Value<'c>> {
    let shape = w.shape(item);
    let ranks_agree = w.compare("tf.Equal", w.shape(shape), w.shape(padded));
    w.check_all(ranks_agree, "an element does not have the rank of its padded shape")?;
    Ok(shape)
}

/// The list with each item padded. `longest` is the padded shape, raised to every item's.
fn pad<'c>(
    w: Writer<'c>,
    count: Value<'c>,
    list: Value<'c>,
    ty: &Element,
    longest: Value<'c>,
    padding: &Padding<'c>,
) -> Result<Value<'c>> {
    let is_open = w.compare("tf.Equal", padding.shape, w.int(-1)?);
    let fits = w.op("tf.LogicalOr", &[is_open, w.compare("tf.Equal", longest, padding.shape)]);
    w.check_all(fits, "an element is larger than its padded shape")?;
    let padded = w.repeat(count, &[w.list(ty, count)?], |w, index, padded| {
        let item = w.get_item(list, index, ty)?;
        let after = w.op("tf.Sub", &[longest, w.shape(item)]);
        let before = w.op("tf.Sub", &[after, after]);
        let widths = w.op_with("tf.Pack", &[before, after], &[("axis", Attr::Int(1))]);
        Ok(vec![w.set_item(padded[0], index, w.op("tf.PadV2", &[item, widths, padding.value]))])
    })?;
    Ok(padded[0])
}
