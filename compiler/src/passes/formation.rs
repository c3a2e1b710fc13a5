//! `tf-device-cluster-formation`: the ops of one `device` move into a `tf_device.launch`.
//!
//! Each op joins the earliest cluster of its device that comes after all it depends on, so ops are
//! reordered to make few clusters. Ops without a device stay outside, and their regions are treated
//! in the same way.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Result;
use crate::ir::{Attr, Block, Cursor, Element, LAUNCH, Module, NewOp, Operation, RETURN, Value};
use crate::resources;

/// An op with this attribute shares its cluster with no other.
pub const ALONE: &str = "_tf2hlo.alone";
/// The positions of operands that must come from an earlier cluster.
pub const CUT: &str = "_tf2hlo.cut";

pub fn run(module: Module) -> Result<()> {
    let users =
        module.body.walk().into_iter().filter(|&op| op.regions().is_empty() && resources::has_effects(op));
    let written = users.flat_map(Operation::operands).filter_map(resources::name_of).collect();
    module.functions().into_iter().for_each(|function| form(function.body, &written));
    Ok(())
}

fn device(op: Operation) -> Option<String> {
    op.text_attr("device").filter(|device| !device.is_empty() && !op.name().starts_with(LAUNCH))
}

fn cuts(op: Operation<'_>) -> Vec<Value<'_>> {
    let Some(Attr::Ints(positions)) = op.attr(CUT) else { return Vec::new() };
    let operands = op.operands();
    positions.into_iter().filter_map(|position| operands.get(position as usize).copied()).collect()
}

/// Whether the op uses a resource that may be written, and so keeps its order among such ops.
fn is_ordered(op: Operation, written: &FxHashSet<String>) -> bool {
    let may_change = |value: Value| match value.producer() {
        Some(producer) => {
            resources::is_unnamed(value) || resources::name(producer).is_some_and(|it| written.contains(&it))
        }
        None => value.ty().element().map(Element::plain) == Some(Element::Resource),
    };
    let is_unknown = crate::registry::lookup(op.name()).is_none() && op.regions().is_empty();
    is_unknown && resources::has_effects(op)
        || op.walk().into_iter().flat_map(Operation::operands).any(may_change)
}

struct Cluster {
    device: Option<String>,
    is_open: bool,
}

fn form<'c>(block: Block<'c>, written: &FxHashSet<String>) {
    let mut ops = block.operations();
    let Some(terminator) = ops.pop() else { return };
    let mut clusters = vec![Cluster { device: None, is_open: true }];
    let mut home: FxHashMap<Operation, usize> = FxHashMap::default();
    let (mut last_ordered, mut movable) = (0, IndexSet::new());
    for &op in &ops {
        let (device, inputs, is_ordered) = (device(op), op.inputs(), is_ordered(op, written));
        let home_of = |value: &Value<'c>| home.get(&value.producer()?).copied();
        let after_cuts = cuts(op).iter().filter_map(home_of).map(|index| index + 1).max();
        let after_effects = is_ordered.then_some(last_ordered);
        let first =
            inputs.iter().filter_map(home_of).chain(after_cuts).chain(after_effects).max().unwrap_or(0);
        let is_open = op.attr(ALONE).is_none();
        let fits = |&index: &usize| is_open && clusters[index].is_open && clusters[index].device == device;
        let index = (first..clusters.len()).find(fits).unwrap_or(clusters.len());
        if is_ordered {
            last_ordered = index;
        } else if device.is_some() && is_open {
            let is_constant = |value: &Value<'c>| {
                value.producer().is_some_and(|producer| {
                    movable.contains(&producer) && is_plain(producer) || resources::is_source(producer)
                })
            };
            if !is_plain(op) || inputs.iter().all(is_constant) {
                movable.insert(op);
            }
        }
        if index == clusters.len() {
            clusters.push(Cluster { device, is_open });
        }
        home.insert(op, index);
    }

    // Constants are best known where they are used, and lists cannot pass between clusters.
    for op in movable.into_iter().rev() {
        let uses = op
            .results()
            .into_iter()
            .flat_map(|value| value.uses().into_iter().map(move |(user, _)| (value, user)));
        let limits = uses.filter_map(|(value, user)| {
            let user = std::iter::successors(Some(user), |op| op.parent()).find(|op| op.block() == block)?;
            Some(
                home.get(&user)
                    .map_or(clusters.len() - 1, |&index| index - usize::from(cuts(user).contains(&value))),
            )
        });
        let (now, latest) = (home[&op], limits.min().unwrap_or(0));
        let fits = |&index: &usize| clusters[index].is_open && clusters[index].device == clusters[now].device;
        home.insert(op, (now..=latest).rev().find(fits).unwrap_or(now));
    }

    let mut members = ops.into_iter().into_group_map_by(|op| home[op]);
    for (index, cluster) in clusters.iter().enumerate() {
        let members = members.remove(&index).unwrap_or_default();
        match &cluster.device {
            Some(device) => launch(&members, device, terminator),
            None => {
                for op in members {
                    op.move_to(Cursor::Before(terminator));
                    if !op.name().starts_with("tf_device.") {
                        op.regions().into_iter().for_each(|region| form(region, written));
                    }
                }
            }
        }
    }
}

/// Whether the op takes and gives only tensors of data, but for constants and handles.
fn is_plain(op: Operation) -> bool {
    let made = op.inputs().into_iter().filter(|value| !value.producer().is_some_and(resources::is_source));
    made.chain(op.results()).all(resources::is_data)
}

fn launch<'c>(members: &[Operation<'c>], device: &str, before: Operation<'c>) {
    let Some(first) = members.first() else { return };
    let (context, location) = (first.context(), first.location());
    let body = context.block(&[]);
    for op in members {
        op.remove_attr("device");
        op.move_to(Cursor::End(body));
    }
    let outside = |value: Value<'c>| {
        value.uses().into_iter().filter(|(user, _)| !body.encloses(user.block())).collect_vec()
    };
    let values = members.iter().flat_map(|op| op.results());
    let (values, uses): (Vec<_>, Vec<_>) =
        values.map(|value| (value, outside(value))).filter(|(_, uses)| !uses.is_empty()).unzip();
    Cursor::End(body).make(location, RETURN, &values, &[]);
    let results = &values.iter().map(|value| value.ty().clone()).collect_vec();
    let attrs = &[("device", Attr::string(device))];
    let new = NewOp { name: LAUNCH, attrs, results, regions: &[body], ..NewOp::default() };
    for (result, uses) in
        context.create(Cursor::Before(before), location, new).results().into_iter().zip(uses)
    {
        uses.into_iter().for_each(|(user, position)| user.set_operand(position, result));
    }
}
