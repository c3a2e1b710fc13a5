//! `tf-tpu-cluster-formation`: the ops that a TPUReplicateMetadata describes become a
//! `tf_device.cluster` inside a `tf_device.replicate`.
//!
//! TPUReplicatedInput gives the region an argument, and TPUReplicatedOutput takes its results. An op
//! belongs to the cluster if it carries the cluster's name, or uses a value from inside it.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::assignment::count;
use super::executor::types;
use crate::error::{Result, ensure, invalid};
use crate::ir::{Attr, Block, CLUSTER, Cursor, Module, NewOp, Operation, REPLICATE, RETURN, Value};

const METADATA: &str = "tf.TPUReplicateMetadata";
const INPUT: &str = "tf.TPUReplicatedInput";
const OUTPUT: &str = "tf.TPUReplicatedOutput";
const NAMES: [&str; 2] = ["_tpu_replicate", "_replication_info"];
const DESCRIPTION: [&str; 4] = ["num_replicas", "num_cores_per_replica", "topology", "device_assignment"];

pub fn run(module: Module) -> Result<()> {
    for metadata in module.body.walk().into_iter().filter(|op| op.name() == METADATA) {
        form(metadata).map_err(|error| error.within(format!("node `{}`", metadata.location())))?;
    }
    Ok(())
}

fn cluster_name(op: Operation) -> Option<String> {
    NAMES.iter().find_map(|attr| op.text_attr(attr))
}

/// The ops whose results an op or its regions use.
fn sources(op: Operation) -> impl Iterator<Item = Operation> {
    op.walk().into_iter().flat_map(Operation::operands).filter_map(Value::producer)
}

/// The ops of the cluster, and those among them in the block that must come after it.
fn members<'c>(block: Block<'c>, name: &str) -> Result<[Vec<Operation<'c>>; 2]> {
    let is_named = |op: Operation| op.walk().into_iter().any(|op| cluster_name(op).as_deref() == Some(name));
    let feeds_named =
        |op: Operation| op.results().iter().flat_map(|x| x.uses()).any(|(user, _)| is_named(user));
    let (mut inside, mut after) = (FxHashSet::default(), FxHashSet::default());
    let ops = block.operations();
    for &op in ops.iter().filter(|op| op.next().is_some() && ![METADATA, INPUT].contains(&op.name())) {
        let joins_replicas = matches!(op.name(), "tf.TPUPartitionedInput" | "tf.TPUPartitionedInputV2")
            && sources(op).any(|source| source.name() == INPUT)
            && feeds_named(op);
        let (is_fed, is_late) =
            (sources(op).any(|it| inside.contains(&it)), sources(op).any(|it| after.contains(&it)));
        if op.name() != OUTPUT && (is_named(op) || joins_replicas || is_fed && !is_late) {
            ensure!(
                !is_late,
                "`{}` of cluster `{name}` uses one of the cluster's own outputs",
                op.location()
            );
            inside.insert(op);
        } else if is_fed || is_late {
            after.insert(op);
        }
    }
    Ok([inside, after].map(|set| ops.iter().copied().filter(|op| set.contains(op)).collect()))
}

fn form(metadata: Operation) -> Result<()> {
    let (context, location, block) = (metadata.context(), metadata.location(), metadata.block());
    let name = cluster_name(metadata).ok_or_else(|| invalid!("it names no cluster in `_tpu_replicate`"))?;
    let replicas = count(metadata, "num_replicas")?.ok_or_else(|| invalid!("it lacks `num_replicas`"))?;
    let [inside, after] = members(block, &name)?;
    let Some(end) = inside.last().and_then(|last| last.next()) else {
        metadata.erase();
        return Ok(());
    };
    // What is between the members and needs their results goes after the cluster.
    let place = Cursor::Before(end).make(location, "tf.NoOp", &[], &[]);
    let before: FxHashSet<_> = block.operations().into_iter().take_while(|&op| op != place).collect();
    after.into_iter().filter(|op| before.contains(op)).for_each(|op| op.move_to(Cursor::Before(end)));
    let (body, inner) = (context.block(&[]), context.block(&[]));
    for &op in &inside {
        op.move_to(Cursor::End(inner));
        op.walk().into_iter().for_each(|op| NAMES.iter().for_each(|attr| op.remove_attr(attr)));
    }
    let uses = |value: Value<'_>, within: bool| {
        value.uses().iter().any(|(user, _)| inner.encloses(user.block()) == within)
    };

    let inputs = inside.iter().flat_map(|&op| sources(op)).filter(|op| op.name() == INPUT).unique();
    let mut operands = Vec::new();
    for input in inputs.sorted_by_key(|input| input.operands().len() != replicas) {
        let (given, expected) =
            (input.operands(), if input.attr("is_packed") == Some(Attr::Bool(true)) { 1 } else { replicas });
        ensure!(
            given.len() == expected,
            "`{}` has {} inputs, expected {expected}",
            input.location(),
            given.len()
        );
        let [result] = input.results()[..] else { return Err(input.error("must have one result")) };
        let argument = body.add_argument(given[0].ty());
        let users = result.uses().into_iter().filter(|(user, _)| inner.encloses(user.block()));
        users.for_each(|(user, position)| user.set_operand(position, argument));
        operands.extend(given);
    }

    let leaving = inside.iter().flat_map(|op| op.results()).filter(|&value| uses(value, false)).collect_vec();
    let results = types(&leaving).into_iter().flat_map(|ty| vec![ty; replicas]).collect_vec();
    let attrs = [("n", Attr::Int32(replicas as i32))];
    let new =
        NewOp { name: REPLICATE, operands: &operands, attrs: &attrs, results: &results, regions: &[body] };
    let replicate = context.create(Cursor::Before(place), location, new);
    for (value, each) in leaving.iter().zip(replicate.results().chunks(replicas)) {
        for (user, position) in value.uses().into_iter().filter(|(user, _)| !inner.encloses(user.block())) {
            if user.name() == OUTPUT {
                let found = user.results().len();
                ensure!(found == replicas, "`{}` has {found} outputs, expected {replicas}", user.location());
                user.replace_with(each);
            } else {
                user.set_operand(position, each[0]);
            }
        }
    }
    Cursor::End(inner).make(location, RETURN, &leaving, &[]);
    let new = NewOp { name: CLUSTER, results: &types(&leaving), regions: &[inner], ..NewOp::default() };
    let cluster = context.create(Cursor::End(body), location, new);
    cluster.copy_attrs(metadata, |attr| DESCRIPTION.contains(&attr));
    Cursor::End(body).make(location, RETURN, &cluster.results(), &[]);
    let spent = block.operations().into_iter().filter(|op| op.name() == INPUT && !op.is_used());
    spent.chain([place, metadata]).for_each(Operation::erase);
    Ok(())
}
