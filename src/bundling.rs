//! Compiling the programs of a bundle.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_compiler::Model;
use tf2hlo_runtime::Backend;

use crate::{Bundle, Request, Result, Tensors, buckets, rehearsal};

pub fn compile(model: &Model, backends: &[Backend], requests: &[Request]) -> Result<Bundle> {
    let signatures: Vec<_> =
        requests.iter().map(|request| model.signature(request.signature.as_deref())).try_collect()?;
    let signatures = signatures.into_iter().unique_by(|signature| signature.name.clone()).cloned().collect();
    let mut bundle = Bundle::new(signatures, model.variables().to_vec());
    let plans: Vec<_> = requests.iter().map(|request| model.plan(request, &[])).try_collect()?;
    for (backend, (request, plan)) in backends.iter().cartesian_product(requests.iter().zip(&plans)) {
        if plan.is_none() {
            bundle.add(backend, model.lower(&for_backend(request, backend))?)?;
        }
    }
    for (request, plan) in requests.iter().zip(plans) {
        let Some(plan) = plan.map(Arc::new) else { continue };
        for (cluster, launches) in rehearsal::launches(&plan, model, request)? {
            add_cluster(&mut bundle, backends, &cluster, request, launches)?;
        }
        bundle.add_plan(plan);
    }
    Ok(bundle)
}

fn for_backend(request: &Request, backend: &Backend) -> Request {
    let mut request = request.clone();
    (request.target, request.kernels) = (Some(backend.target().clone()), backend.wants_kernels());
    request
}

/// Adds programs until there is one for the inputs of each launch.
fn add_cluster(
    bundle: &mut Bundle,
    backends: &[Backend],
    cluster: &Model,
    request: &Request,
    launches: Vec<Tensors>,
) -> Result<()> {
    let name = &cluster.signature(None)?.name;
    if launches.is_empty() {
        tracing::warn!("these inputs do not reach {name}, so it is compiled when a call does");
    }
    for inputs in launches {
        if bundle.programs().any(|it| it.program.signature == *name && buckets::fits(it.program, &inputs)) {
            continue;
        }
        let request = rehearsal::narrow(request, inputs);
        for backend in backends {
            let request = for_backend(&request, backend);
            let padded = buckets::lower(cluster, &request, buckets::likely_rows(&request.inputs), false);
            bundle.add(backend, padded.map_or_else(|| cluster.lower(&request), Ok)?)?;
        }
    }
    Ok(())
}
