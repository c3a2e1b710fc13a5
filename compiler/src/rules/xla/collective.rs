//! Exchanges between the replicas of a `tf_device.replicate`. Outside one there is a single replica.

use crate::mesh::collective::{self, Combine, Groups};
use crate::rules::prelude::*;

/// Attributes that only steer TensorFlow's own transport.
const TRANSPORT: &[&str] = &[
    "communication_hint",
    "timeout_seconds",
    "max_subdivs_per_device",
    "subdiv_offsets",
    "wait_for",
    "group_key",
    "instance_key",
];

/// The groups in input 1.
fn assigned(op: &Op) -> Result<Groups> {
    Groups::new(&op.constant(1)?, op.replicas().0)
}

/// The groups of a Collective op: those of the CollectiveAssignGroupV2 that gives its key, or else
/// all replicas.
fn keyed(op: &Op) -> Result<Groups> {
    op.ignore(TRANSPORT);
    let (replicas, _) = op.replicas();
    if let Some(assignment) = op.input_of_source(2, "tf.CollectiveAssignGroupV2", 0) {
        return Groups::new(&assignment.require("`group_assignment`")?, replicas);
    }
    match op.optional_attr("group_size")?.map_or_else(|| op.int(1), Ok)? {
        size if size == replicas as i64 => Ok(Groups::all(replicas)),
        size => {
            Err(unsupported!("its group has {size} members, and the replicas that run it are {replicas}"))
        }
    }
}

/// The size of a group, and a key that tells this device's group from the others.
fn assign_group(op: &Op) -> Lowered {
    let [assignment, device, base] = op.inputs()?;
    let [count, size] = assignment.shape()?;
    let has_device = assignment.eq(device.reshape(&[])?).any(&[1])?;
    op.check(has_device.any(&[0])?, "`device_index` is in no group")?;
    let group = has_device.select(op.b.iota(DType::I32, &[count], 0)?, count).reduce_min(&[0])?;
    op.results([op.b.scalar(DType::I32, size), base + group])
}

/// Reduces as the attributes say, through `exchange`.
fn reduced<'c>(
    op: &Op<'c>,
    groups: &Groups,
    exchange: impl FnOnce(Combine<'c>) -> Result<Value<'c>>,
) -> Lowered {
    let name: String = op.optional_attr("merge_op")?.map_or_else(|| op.attr("reduce_op"), Ok)?;
    let total = exchange(match name.as_str() {
        "Add" | "Mean" => |a, b| a + b,
        "Mul" => |a, b| a * b,
        "Min" => |a, b| a.min(b),
        "Max" => |a, b| a.max(b),
        other => return Err(invalid!("`{other}` is not a way to reduce")),
    })?;
    match op.optional_attr::<String>("final_op")?.as_deref() {
        None | Some("Id") if name != "Mean" => op.result(total),
        None | Some("Id" | "Div") => op.result(total / groups.size),
        Some(other) => Err(invalid!("`{other}` is not a `final_op`")),
    }
}

fn all_reduce(op: &Op, groups: &Groups) -> Lowered {
    reduced(op, groups, |combine| collective::all_reduce(op.input(0)?, groups, combine))
}

fn xla_all_reduce(op: &Op) -> Lowered {
    match op.attr::<String>("mode")?.as_str() {
        "CrossReplica" => all_reduce(op, &assigned(op)?),
        "CrossReplicaAndPartition" if op.replicas().1 == 1 => all_reduce(op, &assigned(op)?),
        other => Err(unsupported!("mode `{other}` is not supported here")),
    }
}

fn reduce_scatter(op: &Op, axis: i64, groups: &Groups) -> Lowered {
    let x = op.input(0)?;
    reduced(op, groups, |combine| collective::reduce_scatter(x, x.axis(axis)?, groups, combine))
}

fn all_to_all(op: &Op) -> Lowered {
    let (x, groups, count) = (op.input(0)?, assigned(op)?, op.attr::<i64>("split_count")?);
    ensure!(count == groups.size, "`split_count` is {count}, and a group has {} replicas", groups.size);
    let (split, join) = (x.axis(op.attr("split_dimension")?)?, x.axis(op.attr("concat_dimension")?)?);
    op.result(collective::all_to_all(x, split, join, &groups)?)
}

fn all_gather(op: &Op) -> Lowered {
    op.ignore(&["shape"]);
    op.result(collective::all_gather(op.input(0)?, &keyed(op)?)?)
}

fn permute(op: &Op) -> Lowered {
    let ([x, matrix], pairs, (replicas, _)) = (op.inputs()?, op.ints(1)?, op.replicas());
    ensure!(matches!(matrix.dims(), [_, 2]), "`source_target_pairs` is {matrix}, expected two columns");
    let valid = pairs.iter().all(|id| (0..replicas as i64).contains(id))
        && [0, 1].iter().all(|&side| pairs.iter().skip(side).step_by(2).all_unique());
    ensure!(
        valid,
        "in `source_target_pairs` {pairs:?}, each of the {replicas} replicas may send and receive once"
    );
    op.result(if replicas == 1 && !pairs.is_empty() { x } else { collective::permute(x, &pairs)? })
}

pub const RULES: Rules = &[
    rule("AllToAll", all_to_all).collective(),
    rule("CollectiveAllToAllV2", |op| op.result(collective::all_to_all(op.input(0)?, 0, 0, &keyed(op)?)?))
        .collective(),
    rule("CollectiveAssignGroupV2", assign_group),
    rule("CollectiveGather", all_gather).collective(),
    rule("CollectiveGatherV2", all_gather).collective(),
    rule("CollectivePermute", permute).collective(),
    rule("CollectiveReduce", |op| all_reduce(op, &keyed(op)?)).collective(),
    rule("CollectiveReduceScatterV2", |op| reduce_scatter(op, 0, &keyed(op)?)).collective(),
    rule("CollectiveReduceV2", |op| all_reduce(op, &keyed(op)?)).collective(),
    rule("CrossReplicaSum", |op| {
        op.result(collective::all_reduce(op.input(0)?, &assigned(op)?, |a, b| a + b)?)
    })
    .collective(),
    rule("XlaAllReduce", xla_all_reduce).collective(),
    rule("XlaReduceScatter", |op| reduce_scatter(op, op.int(2)?, &assigned(op)?)).collective(),
    rule("XlaReplicaId", |op| op.result(op.replica_id())),
];
