//! Compiling the programs of a bundle.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_compiler::{Model as Source, Open};
use tf2hlo_program::{Expr, Plan, Region, Symbol};
use tf2hlo_runtime::Backend;

use crate::cluster_inputs::{self, Next};
use crate::frontend::Clusters;
use crate::sizes_seen::SizesSeen;
use crate::{Bundle, Device, Request, Result, Shape, Target, Tensors, ranges};

struct Bundler<'a> {
    model: &'a Source,
    backends: &'a [Backend],
    clusters: &'a Clusters,
    bundle: Bundle,
}

pub fn compile(model: &Source, backends: &[Backend], requests: &[Request]) -> Result<Bundle> {
    let signatures: Vec<_> =
        requests.iter().map(|request| model.signature(request.signature.as_deref())).try_collect()?;
    let resolved = requests.iter().zip(&signatures).map(|(request, it)| ranges::resolve(it, request, true));
    let resolved: Vec<_> = resolved.try_collect()?;
    let signatures = signatures.into_iter().unique_by(|signature| signature.name.clone()).cloned().collect();
    let bundle = Bundle::new(signatures, model.variables().to_vec());
    let mut bundler = Bundler { model, backends, clusters: &Clusters::default(), bundle };
    resolved.into_iter().try_for_each(|(request, region)| bundler.add(request, region))?;

    let bundle = bundler.bundle;
    let names = bundle.plans().iter().flat_map(|plan| &plan.clusters).map(|cluster| &cluster.signature.name);
    for name in names.filter(|&name| bundle.programs().all(|it| it.program.signature != *name)) {
        tracing::warn!("these inputs do not reach {name}, so it is compiled when a call does");
    }
    Ok(bundle)
}

impl<'a> Bundler<'a> {
    fn add(&mut self, mut request: Request, region: Option<Region>) -> Result<()> {
        // So that inputs with defaults count as given if they have named sizes.
        request.open = region.clone().map(|region| Open { region, ..Open::default() });
        let plan = self.model.plan(&request, Vec::new())?;
        request.open = None;
        match (&plan, region) {
            (None, None) => self.add_programs(self.model, &request, &[None])?,
            (None, Some(region)) => self.add_ranges(self.model, &request, region)?,
            (Some(plan), None) => self.add_clusters(plan, &request)?,
            (Some(plan), Some(region)) => self.add_cluster_ranges(plan, &request, region)?,
        }
        plan.into_iter().for_each(|plan| self.bundle.add_plan(plan));
        Ok(())
    }

    fn add_programs(&mut self, source: &Source, request: &Request, sizes: &[Option<Open>]) -> Result<()> {
        for (backend, open) in self.backends.iter().cartesian_product(sizes) {
            self.bundle.add(backend.compile(source.lower(&for_backend(
                request,
                backend,
                open.clone(),
            ))?)?);
        }
        Ok(())
    }

    fn add_ranges(&mut self, source: &Source, request: &Request, region: Region) -> Result<()> {
        let (programs, ranges) = ranges::cover(source, request, region)?;
        self.bundle.add_ranges(ranges);
        self.add_programs(source, request, &programs.into_iter().map(Some).collect_vec())
    }

    fn cpu(&self) -> Option<&'a Device> {
        self.backends.iter().find(|backend| *backend.target() == Target::Cpu).and_then(Backend::device)
    }

    /// Adds programs until each back end has one for every launch that the request leads to.
    fn add_clusters(&mut self, plan: &Arc<Plan>, request: &Request) -> Result<()> {
        let (cpu, bundle) = (self.cpu(), &mut self.bundle);
        cluster_inputs::follow(
            self.model,
            self.clusters,
            plan,
            request,
            cpu,
            &mut |index, cluster, request| {
                let name = &plan.clusters[index].signature.name;
                for backend in self.backends {
                    if bundle.find(name, backend.target(), &request.inputs).is_none() {
                        let lower = |open| cluster.lower(&for_backend(request, backend, open));
                        let padded = fewer_rows(&request.inputs).and_then(|open| lower(Some(open)).ok());
                        bundle.add(backend.compile(padded.map_or_else(|| lower(None), Ok)?)?);
                    }
                }
                Ok(Next::Run(bundle.find(name, &Target::Cpu, &request.inputs).cloned()))
            },
        )
    }

    /// The host's ops decide the sizes that reach a cluster. So the plan is run on inputs from the ends
    /// of the ranges, and each cluster is compiled for all sizes between those that it then meets.
    fn add_cluster_ranges(&mut self, plan: &Arc<Plan>, request: &Request, region: Region) -> Result<()> {
        let signature = self.model.signature(Some(&plan.signature))?;
        let mut seen = plan.clusters.iter().map(|_| (SizesSeen::default(), None)).collect_vec();
        let mut outcomes = Vec::new();
        for inputs in cluster_inputs::trials(signature, request, &region)? {
            let mut trial = request.clone();
            trial.shapes.extend(inputs.iter().map(|(name, x)| (name.clone(), Shape::new(x.dims()))));
            trial.inputs.extend(inputs);
            let mut visit = |index: usize, cluster: &Source, request: &Request| {
                let (sizes, latest) = &mut seen[index];
                if latest.is_none() {
                    cluster.lower(request).iter().for_each(|program| sizes.add_settings(program));
                }
                sizes.add(&request.inputs);
                *latest = Some(request.clone());
                Ok(Next::Run(None))
            };
            outcomes.push(cluster_inputs::follow(
                self.model,
                self.clusters,
                plan,
                &trial,
                self.cpu(),
                &mut visit,
            ));
        }
        // The model may well reject some of those inputs, but not all.
        if outcomes.iter().all(Result::is_err) {
            outcomes.swap_remove(0)?;
        }
        for (index, (sizes, latest)) in seen.into_iter().enumerate() {
            let (cluster, Some(request)) = (self.clusters.get(plan, index)?, latest) else { continue };
            match sizes.changing() {
                Some((region, _)) => self.add_ranges(cluster, &request, region)?,
                None => self.add_programs(cluster, &request, &[None])?,
            }
        }
        self.bundle.add_ranges(tf2hlo_program::Ranges {
            name: plan.signature.clone(),
            region,
            rejected: Vec::new(),
        });
        Ok(())
    }
}

fn for_backend(request: &Request, backend: &Backend, open: Option<Open>) -> Request {
    let mut request = request.clone();
    (request.target, request.open) = (Some(backend.target().clone()), open);
    request.kernels = backend.device().is_some_and(Device::wants_kernels);
    request
}

/// Opens the first axis of the largest input, and of those with as many rows, to that many or fewer.
fn fewer_rows(inputs: &Tensors) -> Option<Open> {
    let &rows = inputs.values().max_by_key(|x| x.count())?.dims().first().filter(|&&rows| rows > 1)?;
    let open = inputs.iter().filter(|(_, x)| x.dims().first() == Some(&rows)).map(|(name, x)| {
        let rest = x.dims()[1..].iter().map(|&size| size.into());
        (name.clone(), std::iter::once(Expr::symbol(0)).chain(rest).collect())
    });
    let symbols = vec![Symbol { name: Symbol::ROWS.to_owned(), range: [1, rows] }];
    let region = Region { symbols, inputs: open.collect(), ..Region::default() };
    Some(Open { region, sample: vec![rows], capacities: vec![rows], poisons: false })
}
