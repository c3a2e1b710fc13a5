//! Compiling the programs of a bundle.

use itertools::Itertools;
use tf2hlo_compiler::{Model as Source, Open, Verdict};
use tf2hlo_program::{Expr, Ranges, Region, Symbol, capacity_for};
use tf2hlo_runtime::Backend;
use tf2hlo_targets::Platform;

use crate::cluster_inputs::{self, Reached, Survey, with_inputs};
use crate::frontend::Clusters;
use crate::{Bundle, Device, Request, Result, Tensor, Tensors, merging, ranges};

/// The most sets of capacities for the ranges that the user gives, and for those that a loop is seen to have.
const CAPACITIES: usize = 18;
const CAPACITIES_IN_LOOP: usize = 4;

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
    // A plan takes all of a signature's calls, whichever request has led to it.
    resolved.iter().try_for_each(|(request, region)| bundler.find_plan(request, region.as_ref()))?;
    resolved.into_iter().try_for_each(|(request, region)| bundler.add(&request, region))?;

    let bundle = bundler.bundle;
    let names = bundle.plans().iter().flat_map(|plan| &plan.clusters).map(|cluster| &cluster.signature.name);
    let compiled = bundle.programs().map(|it| &it.program.signature);
    let compiled = compiled.chain(bundle.plans().iter().map(|plan| &plan.signature)).collect_vec();
    for name in names.filter(|name| !compiled.contains(name)) {
        tracing::warn!("these inputs do not reach {name}, so it is compiled when a call does");
    }
    for program in bundle.programs().map(|it| it.program) {
        let is_whole = bundle.signatures().iter().any(|it| it.name == program.signature);
        for input in program.inputs.iter().filter(|_| is_whole) {
            let Some(value) = &input.fixed else { continue };
            tracing::warn!("input `{}` decides a size, so the bundle takes it only as {value}", input.name);
        }
    }
    Ok(bundle)
}

impl<'a> Bundler<'a> {
    /// Adds the plan of the request's signature, unless one program does it.
    fn find_plan(&mut self, request: &Request, region: Option<&Region>) -> Result<()> {
        let mut given = request.clone();
        // So that inputs with defaults count as given if they have named sizes.
        given.open = region.cloned().map(|region| Open { region, ..Open::default() });
        if let Some(plan) = self.model.plan(&given, Vec::new())? {
            self.bundle.add_plan(plan);
            return Ok(());
        }
        if !self.model.has_control_flow(&given)? {
            return Ok(());
        }
        let (calls, mut has_limits) = (self.calls(request, region)?, false);
        let name = &self.model.signature(request.signature.as_deref())?.name;
        for inputs in calls.iter().rev().unique_by(|it| it.values().map(Tensor::dims).collect_vec()) {
            match self.model.try_whole(&with_inputs(request, name, inputs), None)? {
                Verdict::Split(plan) => {
                    self.bundle.add_plan(plan);
                    return Ok(());
                }
                verdict => has_limits |= matches!(verdict, Verdict::WithinLimits),
            }
        }
        if has_limits {
            // Only a call shows whether they are passed. Any other failure is left to the bundle's calls.
            let mut survey = Survey::default();
            drop(survey.run(self.model, self.clusters, request, &calls, self.cpu()));
            survey.plans.into_iter().for_each(|plan| self.bundle.add_plan(plan));
        }
        Ok(())
    }

    /// Inputs that stand for the request.
    fn calls(&self, request: &Request, region: Option<&Region>) -> Result<Vec<Tensors>> {
        let signature = self.model.signature(request.signature.as_deref())?;
        match region {
            Some(region) => cluster_inputs::trials(signature, request, region),
            None => Ok(vec![cluster_inputs::blank_inputs(signature, request)?]),
        }
    }

    fn add(&mut self, request: &Request, region: Option<Region>) -> Result<()> {
        let name = &self.model.signature(request.signature.as_deref())?.name;
        let mut survey = Survey { plans: self.bundle.plans().to_vec(), ..Survey::default() };
        let has_plan = survey.plans.iter().any(|plan| plan.signature == *name);
        let calls = if has_plan { self.calls(request, region.as_ref())? } else { Vec::new() };
        let Some(plan) = calls.first().and_then(|inputs| survey.plan_for(name, inputs)) else {
            return match region {
                Some(region) => {
                    let merging = merging::of_ranges(self.model, request, &region);
                    self.add_ranges(self.model, request, region, CAPACITIES, Some(merging))
                }
                None => self.add_programs(self.model, request, &[None]),
            };
        };
        if !plan.clusters.is_empty() {
            survey.run(self.model, self.clusters, request, &calls, self.cpu())?;
        }
        let has_loop = survey.plans.iter().any(|plan| plan.has_loop());
        for (name, reached) in std::mem::take(&mut survey.reached) {
            if survey.plan_for(&name, &reached.inputs[0]).is_none() {
                self.add_cluster(request, reached, region.is_some(), has_loop)?;
            }
        }
        survey.plans.into_iter().for_each(|plan| self.bundle.add_plan(plan));
        if let Some(region) = region {
            let merging = Some(merging::of_ranges(self.model, request, &region));
            self.bundle.add_ranges(Ranges { name: name.clone(), region, rejected: Vec::new(), merging });
        }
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

    fn add_ranges(
        &mut self,
        source: &Source,
        request: &Request,
        region: Region,
        capacities: usize,
        merging: Option<merging::Verdict>,
    ) -> Result<()> {
        let (programs, ranges) = ranges::cover(source, request, region, capacities)?;
        self.bundle.add_ranges(Ranges { merging, ..ranges });
        self.add_programs(source, request, &programs.into_iter().map(Some).collect_vec())
    }

    fn cpu(&self) -> Option<&'a Device> {
        self.backends
            .iter()
            .find(|backend| backend.target().platform() == Platform::Cpu)
            .and_then(Backend::device)
    }

    /// The host's ops decide the sizes that reach a cluster, so it is compiled for all sizes between those
    /// that it has met.
    fn add_cluster(
        &mut self,
        request: &Request,
        reached: Reached,
        is_ranged: bool,
        has_loop: bool,
    ) -> Result<()> {
        let Reached { plan, index, mut sizes, inputs } = reached;
        let (cluster, name) = (self.clusters.get(&plan, index)?, &plan.clusters[index].signature.name);
        let requests = inputs.iter().map(|inputs| with_inputs(request, name, inputs)).collect_vec();
        let latest = &requests[requests.len() - 1];
        if requests.len() > 1 {
            cluster.lower(latest).iter().for_each(|program| sizes.add_settings(program));
        }
        if let Some((mut region, _)) = sizes.changing() {
            // How far a loop goes may depend on data, so it gets all the room that its programs have.
            for Symbol { range, .. } in region.symbols.iter_mut().filter(|_| has_loop) {
                *range = [range[0].min(1), capacity_for(range[1])];
            }
            let takes = region.shapes();
            match self.add_ranges(
                cluster,
                latest,
                region,
                if has_loop { CAPACITIES_IN_LOOP } else { CAPACITIES },
                None,
            ) {
                Ok(()) if has_loop => {
                    tracing::warn!(
                        "{name} is compiled for {takes}, and for other sizes when a call has them"
                    );
                    return Ok(());
                }
                Err(_) if has_loop => {}
                outcome => return outcome,
            }
        }
        for (request, backend) in requests.iter().cartesian_product(self.backends) {
            if self.bundle.find(name, backend.target(), &request.inputs).is_none() {
                let lower = |open| cluster.lower(&for_backend(request, backend, open));
                let open = fewer_rows(&request.inputs).filter(|_| !is_ranged);
                let padded = open.and_then(|open| lower(Some(open)).ok());
                self.bundle.add(backend.compile(padded.map_or_else(|| lower(None), Ok)?)?);
            }
        }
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
