//! Which devices the replicas of a cluster run on.

use itertools::Itertools;
use prost::Message;

use crate::error::{Error, Result, ensure, invalid};
use crate::ir::{Attr, Operation};
use crate::legalize::FromAttr;
use crate::mesh::MAX_DEVICES;

/// The aliases under which `tf_device.replicate` lists the devices of each core.
const CORE_ALIAS: &str = "TPU_REPLICATED_CORE_";

/// TensorFlow's `TopologyProto`.
#[derive(Message)]
struct Topology {
    #[prost(int32, repeated, tag = "1")]
    mesh_shape: Vec<i32>,
    /// One position in the mesh for each device of each task.
    #[prost(int32, repeated, tag = "4")]
    coordinates: Vec<i32>,
}

fn attr<T: FromAttr>(op: Operation, name: &str) -> Result<Option<T>> {
    let convert = |attr: Attr| {
        T::from_attr(attr.clone()).ok_or_else(|| invalid!("attribute `{name}` cannot be {attr}"))
    };
    op.attr(name).map(convert).transpose()
}

/// An attribute that counts replicas or cores.
pub fn count(op: Operation, name: &str) -> Result<Option<usize>> {
    match attr::<i64>(op, name)? {
        Some(count @ ..1) => Err(invalid!("`{name}` is {count}, expected at least 1")),
        Some(count) if count as usize > MAX_DEVICES => {
            Err(Error::Limit(format!("`{name}` is {count}, expected at most {MAX_DEVICES}")))
        }
        count => Ok(count.map(|count| count as usize)),
    }
}

/// Each core's position in the topology, replica by replica, if the op has a device assignment.
pub fn of_cluster(op: Operation, replicas: usize, cores: usize) -> Result<Option<Vec<usize>>> {
    let assignment: Vec<i64> = attr(op, "device_assignment")?.unwrap_or_default();
    let topology = match op.attr("topology") {
        Some(Attr::Str(bytes)) if !bytes.is_empty() => Topology::decode(&bytes[..]).ok(),
        _ => {
            ensure!(
                assignment.is_empty(),
                "it has a `device_assignment` and no `topology` for that to refer to"
            );
            return Ok(None);
        }
    };
    let is_valid =
        |it: &Topology| !it.mesh_shape.is_empty() && it.coordinates.len().is_multiple_of(it.mesh_shape.len());
    let topology =
        topology.filter(is_valid).ok_or_else(|| invalid!("its `topology` is not a valid TopologyProto"))?;
    let (rank, found) = (topology.mesh_shape.len(), assignment.len());
    let expected = replicas * cores * rank;
    ensure!(
        found == expected,
        "its `device_assignment` is too {}: it has {found} numbers, and {replicas} replicas of {cores} cores \
         with {rank} coordinates each need {expected}",
        if found < expected { "short" } else { "long" }
    );
    if let Some(place) = assignment.chunks(rank).duplicates().next() {
        return Err(invalid!("its `device_assignment` repeats the device at {place:?}"));
    }
    let position = |place: &[i64]| {
        let known = topology
            .coordinates
            .chunks(rank)
            .position(|known| known.iter().map(|&x| i64::from(x)).eq(place.iter().copied()));
        known.ok_or_else(|| {
            let shape = topology.mesh_shape.iter().join("x");
            invalid!("its `device_assignment` names the device at {place:?}, which is missing from the {shape} topology")
        })
    };
    assignment.chunks(rank).map(position).try_collect().map(Some)
}

/// The same from the `devices` of a `tf_device.replicate`, if their numbers tell them apart.
pub fn of_replicate(op: Operation, replicas: usize, cores: usize) -> Result<Option<Vec<usize>>> {
    let Some(Attr::Dict(aliases)) = op.attr("devices") else { return Ok(None) };
    let mut lists = Vec::new();
    for (alias, names) in aliases {
        let names =
            Vec::<String>::from_attr(names).ok_or_else(|| invalid!("`devices` has no list for `{alias}`"))?;
        let (found, length) = (names.len(), if names.len() < replicas { "short" } else { "long" });
        ensure!(
            found == replicas,
            "the list of `devices` for `{alias}` is too {length}: it has {found}, expected {replicas}"
        );
        lists.extend((!alias.contains("HOST")).then_some((alias, names)));
    }
    let of_core = |core| match &lists[..] {
        [(_, only)] if cores == 1 => Some(only),
        _ => lists.iter().find(|(alias, _)| *alias == format!("{CORE_ALIAS}{core}")).map(|(_, names)| names),
    };
    let Some(columns) = (0..cores).map(of_core).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let names =
        (0..replicas).flat_map(|replica| columns.iter().map(move |names| &names[replica])).collect_vec();
    if let Some(name) = names.iter().duplicates().next() {
        return Err(invalid!("its `devices` repeats the device `{name}`"));
    }
    let numbers: Option<Vec<u32>> = names.iter().map(|name| name.rsplit(':').next()?.parse().ok()).collect();
    Ok(numbers
        .filter(|numbers| numbers.iter().all_unique())
        .map(|all| all.into_iter().map(|n| n as usize).collect()))
}
