//! Splitting a signature into ops on the host and clusters on devices.
//!
//! Each op gets a place. The passes that form and outline clusters then make functions of the
//! devices' ops, and what is left of `main` is the host's plan. None of this needs shapes.

mod cluster;
mod device_map;
mod export;
mod host_op;
mod place;
mod refused;
mod sizes;

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::{Plan, Port, Signature};
use tf2hlo_tensor::DType;

use crate::error::{Error, Refusal, Result};
use crate::import::Imported;
use crate::init::Resources;
use crate::ir::{Attr, Cursor, LAUNCH, MAIN, Module, Operation, Value};
use crate::passes::formation::{self, ALONE, CUT};
use crate::passes::outlining;
use crate::resources;
use crate::rules::OPS;
pub use cluster::source_of;
use device_map::DeviceMap;
use export::Exporter;
use place::{Place, Placement, is_list};
pub use refused::Node;
pub use sizes::MAX_SETTING;

/// The `device` of ops that run on the device that the model was loaded on.
const OWN_DEVICE: &str = "device";

/// What a plan depends on, besides the signature.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Options {
    pub unchecked: bool,
    /// The device for each of TensorFlow's. Without any, their placements are ignored.
    pub device_map: Vec<(String, String)>,
    /// The nodes that a device cannot take as they stand.
    pub refused: Vec<Node>,
}

pub enum Outcome {
    /// None if the signature runs as one program.
    Plan(Option<Arc<Plan>>),
    /// These nodes make lists that would leave their clusters, so the host must run them.
    ListsCross(Vec<Node>),
}

pub fn has_control_flow(module: Module) -> bool {
    let mut ops = module.body.walk().into_iter();
    ops.any(|op| OPS.facts(op.name()).control_flow || op.results().into_iter().any(is_list))
}

/// `state` is what some signature writes.
pub fn plan<'c>(
    imported: &Imported<'c>,
    signature: &Signature,
    contents: &Resources,
    state: &[Port],
    options: &Options,
) -> Result<Outcome> {
    let (main, map) = (imported.module.function(MAIN)?.body, DeviceMap::new(&options.device_map)?);
    if options.unchecked {
        main.walk().into_iter().filter(|op| op.name() == "tf.Assert").for_each(Operation::erase);
    }
    let ports: Vec<_> = imported.inputs.iter().map(|name| signature.input(name)).try_collect()?;
    refused::mark(main, &options.refused)?;
    let placement = Placement::of(main, &ports, state, options.refused.is_empty());
    let is_mapped = mark(imported.module, &placement, &map)?;
    if placement.is_whole() && !is_mapped && !has_strings(signature) {
        return Ok(Outcome::Plan(None));
    }
    let defaulted = imported.defaulted(signature);
    let inputs = imported.inputs.iter().zip(main.arguments());
    let plan = Plan {
        signature: signature.name.clone(),
        inputs: inputs.map(|(name, argument)| argument.is_used().then(|| name.clone())).collect(),
        defaulted,
        outputs: signature.outputs.iter().map(|port| port.name.clone()).collect(),
        ..Plan::default()
    };
    formation::run(imported.module)?;
    let launches = main.walk().into_iter().filter(|op| op.name() == LAUNCH).collect_vec();
    launches.iter().for_each(|&launch| copy_constants(launch, &placement));
    let leaving = launches.iter().flat_map(|launch| launch.regions()[0].yielded()).filter(|&it| is_list(it));
    let makers = leaving.filter_map(Value::producer).map(refused::node);
    let makers = makers.filter(|node| !options.refused.contains(node)).collect_vec();
    if !makers.is_empty() {
        return Ok(Outcome::ListsCross(makers));
    }
    // A resource that starts out empty lives only as long as one program runs.
    let temporary =
        launches.iter().flat_map(|launch| launch.walk().into_iter().filter_map(resources::name).unique());
    let shared = temporary.filter(|name| !contents.contains_key(name)).duplicates().next();
    outlining::run(imported.module)?;

    let mut exporter = Exporter {
        imported,
        placement: &placement,
        contents,
        state,
        plan,
        operands: Default::default(),
        refusals: Vec::new(),
    };
    exporter.plan.body = exporter.body(main);
    let is_shared = shared.is_some();
    let error = match (shared, exporter.refusals) {
        (None, refusals) if refusals.is_empty() => return Ok(Outcome::Plan(Some(exporter.plan.into()))),
        (Some(name), refusals) if refusals.is_empty() => {
            Error::Unsupported(format!("`{name}` has no saved value, so several clusters cannot share it"))
        }
        (_, refusals) => Error::Nodes { scope: format!("signature `{}`", signature.name), refusals },
    };
    let is_optional = placement.is_optional() && !is_mapped && !has_strings(signature);
    // A test of the host must not pass on the device.
    if is_optional && (is_shared || !refused::is_test()) { Ok(Outcome::Plan(None)) } else { Err(error) }
}

fn has_strings(signature: &Signature) -> bool {
    signature.inputs.iter().chain(&signature.outputs).any(|port| port.dtype == DType::String)
}

fn refusal(op: Operation, error: Error) -> Refusal {
    let (node, op) = refused::node(op);
    Refusal { node, op, error }
}

/// Writes each op's place into its attributes, and tells whether the map assigned any.
fn mark<'c>(module: Module<'c>, placement: &Placement<'c>, map: &DeviceMap) -> Result<bool> {
    let mut is_mapped = false;
    for op in module.body.walk() {
        let placed = op.text_attr("device").unwrap_or_default();
        op.remove_attr("device");
        match placement.places.get(&op) {
            Some(Place::Alone) => op.set_attr(ALONE, &Attr::Unit),
            Some(Place::Device { cuts }) if !cuts.is_empty() => op.set_attr(CUT, &Attr::Ints(cuts.clone())),
            Some(Place::Device { .. }) => {}
            _ => continue,
        }
        let mapped =
            map.lookup(&placed).map_err(|error| error.within(format!("node `{}`", op.location())))?;
        // All state is kept on one device, whichever signature uses it.
        let mapped = mapped.filter(|_| {
            !placement.uses_state(op) && !op.walk().into_iter().any(|op| OPS.facts(op.name()).random)
        });
        is_mapped |= mapped.is_some();
        op.set_attr("device", &Attr::string(mapped.unwrap_or(OWN_DEVICE)));
    }
    Ok(is_mapped)
}

/// Gives a launch its own copy of each constant, weight and handle that it uses.
fn copy_constants<'c>(launch: Operation<'c>, placement: &Placement<'c>) {
    let region = launch.regions()[0];
    loop {
        let sources = launch.inputs().into_iter().filter_map(|value| Some((value, value.producer()?)));
        let sources = sources.filter(|&(_, source)| placement.is_anywhere(source)).collect_vec();
        if sources.is_empty() {
            return;
        }
        for (value, source) in sources {
            let copy = source.copy_to(Cursor::start(region)).results()[value.index()];
            let inside = value.uses().into_iter().filter(|(user, _)| region.encloses(user.block()));
            inside.for_each(|(user, position)| user.set_operand(position, copy));
        }
    }
}
