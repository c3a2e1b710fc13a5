//! Compiling the programs of a bundle.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_compiler::Model as Source;
use tf2hlo_program::Plan;
use tf2hlo_runtime::Backend;

use crate::cluster_inputs::{self, Next};
use crate::frontend::{Clusters, lower_padded};
use crate::{Bundle, Device, Request, Result, Target, Tensors};

pub fn compile(model: &Source, backends: &[Backend], requests: &[Request]) -> Result<Bundle> {
    let signatures: Vec<_> =
        requests.iter().map(|request| model.signature(request.signature.as_deref())).try_collect()?;
    let signatures = signatures.into_iter().unique_by(|signature| signature.name.clone()).cloned().collect();
    let mut bundle = Bundle::new(signatures, model.variables().to_vec());
    let plans: Vec<_> = requests.iter().map(|request| model.plan(request, Vec::new())).try_collect()?;
    for (backend, (request, plan)) in backends.iter().cartesian_product(requests.iter().zip(&plans)) {
        if plan.is_none() {
            bundle.add(backend.compile(model.lower(&for_backend(request, backend))?)?);
        }
    }
    let clusters = Clusters::default();
    for (request, plan) in requests.iter().zip(plans) {
        let Some(plan) = plan else { continue };
        add_clusters(&mut bundle, backends, model, &clusters, &plan, request)?;
        bundle.add_plan(plan);
    }
    let names = bundle.plans().iter().flat_map(|plan| &plan.clusters).map(|cluster| &cluster.signature.name);
    for name in names.filter(|&name| bundle.programs().all(|it| it.program.signature != *name)) {
        tracing::warn!("these inputs do not reach {name}, so it is compiled when a call does");
    }
    Ok(bundle)
}

fn for_backend(request: &Request, backend: &Backend) -> Request {
    let mut request = request.clone();
    request.target = Some(backend.target().clone());
    request.kernels = backend.device().is_some_and(Device::wants_kernels);
    request
}

/// Adds programs until each back end has one for every launch that the request leads to.
fn add_clusters(
    bundle: &mut Bundle,
    backends: &[Backend],
    model: &Source,
    clusters: &Clusters,
    plan: &Arc<Plan>,
    request: &Request,
) -> Result<()> {
    let cpu = backends.iter().find(|backend| *backend.target() == Target::Cpu).and_then(Backend::device);
    cluster_inputs::follow(model, clusters, plan, request, cpu, &mut |index, cluster, request| {
        let name = &plan.clusters[index].signature.name;
        for backend in backends {
            if bundle.find(name, backend.target(), &request.inputs).is_none() {
                let (request, padded) = (for_backend(request, backend), likely_rows(&request.inputs));
                bundle.add(backend.compile(lower_padded(cluster, &request, &padded, |rows| rows)?)?);
            }
        }
        Ok(Next::Run(bundle.find(name, &Target::Cpu, &request.inputs).cloned()))
    })
}

/// The inputs that share the first size of the largest.
fn likely_rows(inputs: &Tensors) -> Vec<String> {
    let rows = inputs.values().max_by_key(|x| x.count()).and_then(|x| x.dims().first());
    let named = inputs.iter().filter(|(_, x)| rows.is_some() && x.dims().first() == rows);
    named.map(|(name, _)| name.clone()).collect()
}
