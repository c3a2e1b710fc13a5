//! Finding the shapes that reach a plan's clusters, by following the plan once on the CPU.

use std::cell::RefCell;
use std::sync::Arc;

use tf2hlo_compiler::Model;
use tf2hlo_program::{Action, Plan};
use tf2hlo_runtime::{Launcher, Session, Turn};

use crate::programs::Programs;
use crate::{Device, Error, LoadOptions, Request, Result, Tensor, Tensors};

/// The most launches of one cluster, as in a loop, that are kept.
const MAX_LAUNCHES: usize = 32;

enum Stop {
    /// Nothing is left to learn.
    Done,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Each cluster, with the inputs of its launches. Where the request gives only a shape, the input is
/// zeros or empty strings, and if the model rejects those, the later clusters are not reached.
pub fn launches(plan: &Arc<Plan>, model: &Model, request: &Request) -> Result<Vec<(Model, Vec<Tensors>)>> {
    let signature = model.signature(Some(&plan.signature))?;
    let mut inputs = signature.conform_some(&request.inputs)?;
    let missing: Vec<_> = plan.inputs.iter().flatten().filter(|name| !inputs.contains_key(*name)).collect();
    for &name in &missing {
        inputs.insert(name.clone(), Tensor::zeros(request.input_type(signature, name)?)?);
    }
    let last = plan.body.steps.iter().rev().find_map(|step| match step.action {
        Action::Op(_) => None,
        Action::Launch(index) => Some(Some(index)),
        _ => Some(None),
    });
    let found = RefCell::new(vec![Vec::new(); plan.clusters.len()]);
    if plan.clusters.is_empty() {
        return Ok(Vec::new());
    }
    let (session, mut options) = (Session::new(&Device::open("cpu")?), LoadOptions::default());
    options.unchecked = request.unchecked;
    let models =
        plan.clusters.iter().map(|cluster| Ok((Model::of_cluster(plan, cluster)?, Programs::default())));
    let models = models.collect::<Result<Vec<_>>>()?;
    let launch = |index: usize, inputs: &Tensors| {
        let found = &mut found.borrow_mut()[index];
        if found.len() < MAX_LAUNCHES {
            found.push(inputs.clone());
        }
        if last == Some(Some(index)) {
            return Err(Stop::Done);
        }
        let (model, programs) = &models[index];
        Ok(programs.call(&session, &options, model, &plan.clusters[index].signature.name, inputs)?)
    };
    match Launcher::new(plan.clone())?.run(&session, &Turn::default(), &inputs, &launch) {
        Ok(_) | Err(Stop::Done) => {}
        Err(Stop::Failed(error @ Error::Runtime(tf2hlo_runtime::Error::Check { .. })))
            if !missing.is_empty() =>
        {
            tracing::warn!(
                "the model rejects blank inputs, so pass --inputs FILE to compile all of it now: {error}"
            );
        }
        Err(Stop::Failed(error)) => return Err(error),
    }
    Ok(models.into_iter().map(|(model, _)| model).zip(found.into_inner()).collect())
}

/// The request for a signature, made into one for a cluster with these inputs.
pub fn narrow(request: &Request, inputs: Tensors) -> Request {
    let mut request = request.clone();
    (request.signature, request.shapes, request.inputs) = (None, Default::default(), inputs);
    request
}
