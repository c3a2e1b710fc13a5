//! `tf-inline-device-regions`: the ops in a `tf_device.cluster` or `tf_device.launch` take its place.
//!
//! What a cluster says about replicas and cores moves to the `tf_device.replicate` around it, which
//! is made if there is none. That op stays, unless it means one core of the first device.

use itertools::Itertools;

use super::assignment::{self, count};
use crate::error::{Error, Result, ensure, invalid};
use crate::ir::{ASSIGNED, Attr, CLUSTER, Cursor, LAUNCH, Module, NewOp, Operation, REPLICATE, RETURN};
use crate::mesh::MAX_DEVICES;

pub fn run(module: Module) -> Result<()> {
    let within = |op: Operation| {
        let place = format!("`{}` ({})", op.location(), op.name());
        move |error: Error| error.within(place)
    };
    for op in module.body.walk() {
        match (op.name(), &op.regions()[..]) {
            (CLUSTER | LAUNCH, [body]) => {
                if op.name() == CLUSTER {
                    assign(op).map_err(within(op))?;
                }
                super::inline::inherit_device(op, *body);
                op.replace_with(&body.splice(Cursor::Before(op), &[]));
            }
            (REPLICATE, _) if op.attr(ASSIGNED).is_none() => settle(op, 1, None).map_err(within(op))?,
            _ => {}
        }
    }
    for op in
        module.body.walk().into_iter().filter(|op| op.name() == REPLICATE && op.ints_attr(ASSIGNED) == [0])
    {
        if let [body] = op.regions()[..] {
            op.replace_with(&body.splice(Cursor::Before(op), &op.operands()));
        }
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}

fn replicas_of(replicate: Operation) -> Result<usize> {
    count(replicate, "n")?.ok_or_else(|| invalid!("it lacks the attribute `n`"))
}

fn assign<'c>(cluster: Operation<'c>) -> Result<()> {
    let outer = |op: &Operation<'c>| if op.name() == "builtin.module" { None } else { op.parent() };
    let around = std::iter::successors(Some(cluster), outer).find(|op| op.name() == REPLICATE);
    let (stated, cores) =
        (count(cluster, "num_replicas")?, count(cluster, "num_cores_per_replica")?.unwrap_or(1));
    let replicas = around.map(replicas_of).transpose()?.or(stated).unwrap_or(1);
    ensure!(
        stated.is_none_or(|n| n == replicas),
        "its `num_replicas` is not the {replicas} of the replicate around it"
    );
    let devices = assignment::of_cluster(cluster, replicas, cores)?;
    if replicas * cores == 1 && devices.is_none() && around.is_none() {
        return Ok(());
    }
    settle(around.unwrap_or_else(|| wrap(cluster, replicas)), cores, devices)
}

/// Puts a cluster into a replicate op. Its users get the first replica's results.
fn wrap(cluster: Operation, replicas: usize) -> Operation {
    let (context, location) = (cluster.context(), cluster.location());
    let (body, attrs) = (context.block(&[]), [("n", Attr::Int32(replicas as i32))]);
    let results = cluster.result_types().into_iter().flat_map(|ty| vec![ty; replicas]).collect_vec();
    let new = NewOp { name: REPLICATE, attrs: &attrs, results: &results, regions: &[body], operands: &[] };
    let replicate = context.create(Cursor::Before(cluster), location, new);
    let firsts = replicate.results().into_iter().step_by(replicas);
    cluster.results().into_iter().zip(firsts).for_each(|(old, new)| old.replace_with(new));
    cluster.move_to(Cursor::End(body));
    Cursor::End(body).make(location, RETURN, &cluster.results(), &[]);
    replicate
}

fn settle(replicate: Operation, cores: usize, devices: Option<Vec<usize>>) -> Result<()> {
    let replicas = replicas_of(replicate)?;
    let listed = assignment::of_replicate(replicate, replicas, cores)?;
    if replicas * cores > MAX_DEVICES {
        return Err(Error::Limit(format!("a program can run on at most {MAX_DEVICES} devices")));
    }
    let devices = devices.or(listed).unwrap_or_else(|| (0..replicas * cores).collect());
    let devices = Attr::Ints(devices.into_iter().map(|device| device as i64).collect());
    ensure!(
        replicate.attr(ASSIGNED).is_none_or(|earlier| earlier == devices),
        "the clusters of one replicate op must have the same devices"
    );
    replicate.set_attr(ASSIGNED, &devices);
    Ok(())
}
