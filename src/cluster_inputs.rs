//! Finding the inputs that reach a plan's clusters ahead of time, by running the plan on the CPU.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexMap;
use tf2hlo_compiler::{Model as Source, Verdict};
use tf2hlo_program::{Action, Check, Plan, Region};
use tf2hlo_runtime::{Compiler, Entry, Instance, Wanted};

use crate::frontend::{self, Clusters, Seen};
use crate::sizes_seen::SizesSeen;
use crate::{DType, Device, Error, ErrorKind, Request, Result, Signature, Tensor, TensorType, Tensors};

/// The most inputs that are kept for one cluster, which a loop may launch with ever new sizes.
const MAX_KEPT: usize = 32;

/// What some calls of a signature have led to.
#[derive(Default)]
pub struct Survey {
    /// Those of the signature and of its clusters. The caller may start it with some that it has.
    pub plans: Vec<Arc<Plan>>,
    /// By the cluster's name.
    pub reached: IndexMap<String, Reached>,
}

pub struct Reached {
    pub plan: Arc<Plan>,
    pub index: usize,
    pub sizes: SizesSeen,
    /// The first inputs that differ in what could decide a size.
    pub inputs: Vec<Tensors>,
}

/// The request's inputs, with zeros or empty strings for those of which it gives only a shape.
pub fn blank_inputs(signature: &Signature, request: &Request) -> Result<Tensors> {
    let mut inputs = signature.conform_some(&request.inputs)?;
    for port in &signature.inputs {
        let has_shape = request.shapes.keys().any(|name| signature.input(name).is_ok_and(|it| it == port));
        if !inputs.contains_key(&port.name) && (has_shape || !port.optional) {
            inputs.insert(port.name.clone(), Tensor::zeros(request.input_type(signature, &port.name)?)?);
        }
    }
    Ok(inputs)
}

/// The request for a signature or a cluster that is given these inputs.
pub fn with_inputs(request: &Request, name: &str, inputs: &Tensors) -> Request {
    let mut request = request.clone();
    (request.signature, request.shapes, request.inputs) =
        (Some(name.to_owned()), Default::default(), inputs.clone());
    request
}

impl Survey {
    /// Calls the signature with each of `calls`. The model may well reject some, but not all, unless
    /// they are blank. `cpu` is a CPU device that is open already, if there is one.
    pub fn run(
        &mut self,
        model: &Source,
        clusters: &Clusters,
        request: &Request,
        calls: &[Tensors],
        cpu: Option<&Device>,
    ) -> Result<()> {
        let signature = model.signature(request.signature.as_deref())?;
        let cpu = cpu.cloned().map_or_else(|| Device::open("cpu"), Ok)?;
        let follower = Follower { model, request, clusters, seen: Seen::default(), survey: self.into() };
        let instance = Instance::new(follower, &cpu, model.variables());
        let failures = calls.iter().filter_map(|inputs| match instance.warm_up(signature, inputs) {
            Ok(()) | Err(Ended::Early) => None,
            Err(Ended::Failed(error)) => Some(error),
        });
        let mut failures: Vec<_> = failures.collect();
        if failures.len() < calls.len() {
            return Ok(());
        }
        let is_blank = calls[0].len() > request.inputs.len();
        match failures.swap_remove(0) {
            error if is_blank && error.kind() == ErrorKind::Check => {
                tracing::warn!(
                    "the model rejects blank inputs, so pass --inputs FILE to compile all of it now: {error}"
                );
                Ok(())
            }
            error => Err(error),
        }
    }

    pub fn plan_for(&self, name: &str, inputs: &Tensors) -> Option<&Arc<Plan>> {
        self.plans.iter().find(|plan| plan.accepts(name, inputs))
    }
}

struct Follower<'a> {
    model: &'a Source,
    request: &'a Request,
    clusters: &'a Clusters,
    seen: Seen,
    survey: RefCell<&'a mut Survey>,
}

type Followed<T> = std::result::Result<T, Ended>;

enum Ended {
    /// Nothing is left to learn.
    Early,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Ended {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Follower<'_> {
    fn source(&self, wanted: &Wanted) -> Result<&Source> {
        wanted.cluster.as_ref().map_or(Ok(self.model), |(plan, index)| self.clusters.get(plan, *index))
    }

    /// Whether no other cluster runs after this one.
    fn is_last(&self, wanted: &Wanted) -> bool {
        let Some((plan, index)) = &wanted.cluster else { return true };
        let last = plan.body.steps.iter().rfind(|step| !matches!(step.action, Action::Op(_)));
        self.model.signature_names().contains(&plan.signature.as_str())
            && last.is_some_and(|step| matches!(step.action, Action::Launch(at) if at == *index))
    }
}

impl Compiler for Follower<'_> {
    type Error = Ended;

    fn plan(&self, signature: &Signature, inputs: &Tensors) -> Followed<Option<Arc<Plan>>> {
        Ok(self.survey.borrow().plan_for(&signature.name, inputs).cloned())
    }

    fn compile(&self, wanted: &Wanted) -> Followed<Option<Entry>> {
        let mut request = with_inputs(self.request, &wanted.name, &wanted.inputs);
        (request.replicas, request.partitions) = (0, 0);
        request.target = Some(wanted.device.target().clone());
        Ok(frontend::lower(self.source(wanted)?, request, wanted, &self.seen)?)
    }

    fn split(&self, wanted: &Wanted, passed: Option<&Check>) -> Followed<Option<Arc<Plan>>> {
        let mut survey = self.survey.borrow_mut();
        if let Some(known) = survey.plan_for(&wanted.name, &wanted.inputs) {
            return Ok(Some(known.clone()));
        }
        let request = with_inputs(self.request, &wanted.name, &wanted.inputs);
        match self.source(wanted)?.try_whole(&request, passed)? {
            Verdict::Split(plan) => {
                survey.plans.push(plan.clone());
                Ok(Some(plan))
            }
            Verdict::Whole if self.is_last(wanted) => Err(Ended::Early),
            _ => Ok(None),
        }
    }

    fn observe(&self, plan: &Arc<Plan>, index: usize, inputs: &Tensors) {
        let (mut survey, name) = (self.survey.borrow_mut(), plan.clusters[index].signature.name.clone());
        let new =
            || Reached { plan: plan.clone(), index, sizes: SizesSeen::keeping_all(), inputs: Vec::new() };
        let reached = survey.reached.entry(name).or_insert_with(new);
        if reached.sizes.add(inputs) && reached.inputs.len() < MAX_KEPT {
            reached.inputs.push(inputs.clone());
        }
    }
}

/// Inputs whose sizes are at the ends of their ranges or between them. Their elements are zeros, ones,
/// and those of the request's examples, since the elements too may decide what reaches a cluster.
pub fn trials(signature: &Signature, request: &Request, region: &Region) -> Result<Vec<Tensors>> {
    let examples = signature.conform_some(&request.inputs)?;
    let ends = |end: usize| region.symbols.iter().map(|symbol| symbol.range[end]).collect::<Vec<_>>();
    let between = region.symbols.iter().enumerate().map(|(index, symbol)| {
        let mut sizes = ends(1);
        sizes[index] = symbol.range[0].midpoint(symbol.range[1]);
        sizes
    });
    // Of two neighbours, one is no multiple of what a loop steps by.
    let below = region.symbols.iter().map(|symbol| symbol.range[0].max(symbol.range[1] - 1)).collect();
    let mut trials = Vec::new();
    for sizes in [ends(0)].into_iter().chain(between).chain([below, ends(1)]) {
        for fill in [Some(0), Some(1), None] {
            let mut inputs = Tensors::new();
            for (name, shape) in &region.inputs {
                let dims: Vec<_> = shape.iter().filter_map(|size| size.evaluate(&sizes)).collect();
                let ty = TensorType::new(signature.input(name)?.dtype, dims);
                let (count, example) = (ty.count()?, examples.get(name).filter(|x| x.count() > 0));
                let input = match (fill, example) {
                    (None, Some(x)) if ty.dtype == DType::String => Tensor::from_strings(
                        &ty.dims,
                        x.strings().iter().cycle().take(count).cloned().collect(),
                    )?,
                    (None, Some(x)) => Tensor::from_scalars(ty, x.scalars().cycle().take(count))?,
                    (Some(1), _) if ty.dtype == DType::String => {
                        Tensor::from_strings(&ty.dims, vec![b"1".to_vec(); count])?
                    }
                    (Some(1), _) => Tensor::from_scalars(ty, std::iter::repeat_n(1, count))?,
                    _ => Tensor::zeros(ty)?,
                };
                inputs.insert(name.clone(), input);
            }
            let mut whole = request.clone();
            whole.inputs = examples.clone().into_iter().chain(inputs).collect();
            let inputs = blank_inputs(signature, &whole)?;
            trials.extend(Some(inputs).filter(|inputs| !trials.contains(inputs)));
        }
    }
    Ok(trials)
}
