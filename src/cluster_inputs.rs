//! Finding the inputs that reach a plan's clusters ahead of time, by running the plan on the CPU.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use tf2hlo_compiler::Model as Source;
use tf2hlo_program::{Action, Plan, Region};
use tf2hlo_runtime::{Compiler, Entry, Fit, Instance, Wanted};

use crate::frontend::{Clusters, tune_for};
use crate::{DType, Device, Error, ErrorKind, Request, Result, Signature, Tensor, TensorType, Tensors};

/// What the caller wants after it has seen the inputs of a cluster.
pub enum Next {
    /// The plan goes on, with this program for the cluster if the caller has one for the CPU.
    Run(Option<Entry>),
    Stop,
}

/// It is given a cluster's index, the cluster as a model, and a request with the inputs that reached it.
type Visit<'a> = dyn FnMut(usize, &Source, &Request) -> Result<Next> + 'a;

/// The most sets of inputs that are visited for one cluster, which a loop may launch with ever new sizes.
const MAX_VISITS: usize = 32;

/// Calls `visit` whenever a cluster gets inputs that no earlier program takes. Where the request
/// gives only a shape, the input is zeros or empty strings, and if the model rejects those, the later
/// clusters are not reached. `cpu` is a CPU device that is open already, if there is one.
pub fn follow(
    model: &Source,
    clusters: &Clusters,
    plan: &Arc<Plan>,
    request: &Request,
    cpu: Option<&Device>,
    visit: &mut Visit,
) -> Result<()> {
    let signature = model.signature(Some(&plan.signature))?;
    let mut inputs = signature.conform_some(&request.inputs)?;
    let missing: Vec<_> = plan.inputs.iter().flatten().filter(|name| !inputs.contains_key(*name)).collect();
    for &name in &missing {
        inputs.insert(name.clone(), Tensor::zeros(request.input_type(signature, name)?)?);
    }
    if plan.clusters.is_empty() {
        return Ok(());
    }
    let follower = Follower { plan, request, clusters, visit: visit.into(), visits: RefCell::default() };
    let cpu = cpu.cloned().map_or_else(|| Device::open("cpu"), Ok)?;
    match Instance::new(follower, &cpu, model.variables()).warm_up(signature, &inputs) {
        Ok(()) | Err(Ended::Early) => Ok(()),
        Err(Ended::Failed(error)) if error.kind() == ErrorKind::Check && !missing.is_empty() => {
            tracing::warn!(
                "the model rejects blank inputs, so pass --inputs FILE to compile all of it now: {error}"
            );
            Ok(())
        }
        Err(Ended::Failed(error)) => Err(error),
    }
}

struct Follower<'a, 'v> {
    plan: &'a Arc<Plan>,
    request: &'a Request,
    clusters: &'a Clusters,
    visit: RefCell<&'a mut Visit<'v>>,
    visits: RefCell<HashMap<usize, usize>>,
}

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

impl Compiler for Follower<'_, '_> {
    type Error = Ended;

    fn plan(&self, _: &Signature, _: &Tensors) -> std::result::Result<Option<Arc<Plan>>, Ended> {
        Ok(Some(self.plan.clone()))
    }

    fn compile(&self, wanted: &Wanted) -> std::result::Result<Option<Entry>, Ended> {
        let Some(&(ref plan, index)) = wanted.cluster.as_ref().filter(|_| wanted.fit == Fit::Exact) else {
            return Ok(None);
        };
        let (cluster, mut request) = (self.clusters.get(plan, index)?, self.request.clone());
        (request.signature, request.shapes, request.inputs) =
            (None, Default::default(), wanted.inputs.clone());
        let visits = *self.visits.borrow_mut().entry(index).and_modify(|count| *count += 1).or_insert(1);
        let next = match visits {
            ..=MAX_VISITS => self.visit.borrow_mut()(index, cluster, &request)?,
            _ => Next::Run(None),
        };
        let last = plan.body.steps.iter().rfind(|step| !matches!(step.action, Action::Op(_)));
        let is_last = last.is_some_and(|step| matches!(step.action, Action::Launch(at) if at == index));
        match next {
            Next::Run(Some(entry)) if !is_last => Ok(Some(entry)),
            Next::Run(None) if !is_last => {
                (request.replicas, request.partitions) = (0, 0);
                request.target = Some(wanted.device.target().clone());
                tune_for(&wanted.device, &mut request);
                Ok(Some(cluster.lower(&request)?.into()))
            }
            _ => Err(Ended::Early),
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
    let mut trials = Vec::new();
    for sizes in [ends(0)].into_iter().chain(between).chain([ends(1)]) {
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
            trials.extend(Some(inputs).filter(|inputs| !trials.contains(inputs)));
        }
    }
    Ok(trials)
}
