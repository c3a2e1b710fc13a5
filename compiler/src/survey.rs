//! Finding what a signature is refused for, whatever its inputs are.
//!
//! Rules judge attributes and types, and need shapes for that. So the signature is lowered for a few
//! samples of its sizes, and each op that none of them gets through is tried alone. What another
//! size or value might cure is left out.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::{DType, Tensor, TensorType, Tensors};

use crate::error::{Error, Refusal, Result, Unknown};
use crate::import::Imported;
use crate::init::Resources;
use crate::ir::{Context, MAIN, Operation};
use crate::legalize::{Job, trial};
use crate::model::{Model, Prepared};
use crate::resources;
use crate::rules::OPS;
use crate::split::{MAX_SETTING, Node};
use crate::trial::{lower_without_data, refused_nodes};

/// For each sample: an unknown size, an unknown rank, and every element.
const SAMPLES: [(i64, usize, i32); 4] = [(1, 1, 1), (6, 2, 2), (224, 4, 1), (2, 0, 0)];

/// How much of a signature is one program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// All of it, and its inputs are the user's.
    Whole,
    /// All of it, but nothing is known of its inputs' shapes.
    Cluster,
    /// It has no plan, so any op that the host can run may be meant for the host.
    Unplanned,
}

impl Model {
    /// The loops, branches and lists that a device refuses for some sample of the sizes.
    pub(crate) fn refused_for_a_sample(
        &self,
        signature: &Signature,
        contents: &Resources,
    ) -> Result<Vec<Node>> {
        let (context, prepared) = (Context::new(), self.prepared_whole(signature)?);
        if !prepared.has_control_flow {
            return Ok(Vec::new());
        }
        let imported = prepared.module.load(&context)?;
        let job = self.survey_job(signature, &imported, contents);
        let jobs = sample_jobs(&job, &imported, &needed_ports(signature, prepared)?)?;
        for outcome in jobs.into_iter().map(lower_without_data) {
            let (succeeded, refused) = (outcome.is_ok(), refused_nodes(outcome));
            if succeeded || !refused.is_empty() {
                return Ok(refused);
            }
        }
        Ok(Vec::new())
    }

    fn survey_job<'c>(
        &'c self,
        signature: &Signature,
        imported: &'c Imported<'c>,
        contents: &'c Resources,
    ) -> Job<'c> {
        Job {
            outputs: signature.outputs.iter().map(|port| port.name.clone()).collect(),
            mutable: self.variables().iter().map(|port| port.name.clone()).collect(),
            ..self.initial.job(imported, contents)
        }
    }

    /// `contents` are none if the resources could not be initialized.
    pub(crate) fn survey(
        &self,
        signature: &Signature,
        contents: Option<&Resources>,
        extent: Extent,
    ) -> Result<Vec<Refusal>> {
        let _span = tracing::info_span!("survey").entered();
        let (context, prepared, none) =
            (Context::new(), self.prepared_whole(signature)?, Resources::default());
        let imported = prepared.module.load(&context)?;
        let job = self.survey_job(signature, &imported, contents.unwrap_or(&none));
        let ops = imported.module.function(MAIN)?.body.walk();
        let is_for_device = |op: &Operation| extent != Extent::Unplanned || OPS.kernel(*op).is_none();
        let lacking = imported.module.functions().into_iter().flat_map(|function| function.body.walk());
        let lacking = lacking.filter(is_for_device).filter(|&op| !OPS.is_supported(op));
        let mut refusals = lacking.map(|op| refusal(op, OPS.no_lowering(op))).collect_vec();

        let mut samples = Samples { outcomes: Vec::new(), lowered: FxHashSet::default() };
        let ports = needed_ports(signature, prepared)?;
        if extent == Extent::Whole
            && contents.is_some()
            && samples.run(sample_jobs(&job, &imported, &ports)?, &ops)
        {
            return Ok(refusals);
        }
        let mut alone = Alone::new(&job, &ops, contents.is_some());
        let has_ranks = ports.iter().all(|port| port.shape.dims().is_some());
        let is_lowered = |op: Operation| {
            std::iter::successors(Some(op), |op| op.parent()).any(|op| samples.lowered.contains(&op))
        };
        let mut sampled = samples.refusals(&signature.name, has_ranks);
        let left = ops.iter().filter(|op| !samples.lowered.contains(op));
        let left: FxHashSet<_> = left.map(|op| op.location().to_string()).collect();
        sampled.retain(|refusal| left.contains(&refusal.node) || refusal.op == SIGNATURE);
        refusals.extend(sampled);
        for &op in ops.iter().filter(|&&op| op.next().is_some() && OPS.is_supported(op) && !is_lowered(op)) {
            if is_for_device(&op) {
                refusals.extend(alone.refusal(op).map(|error| refusal(op, error)));
            }
        }
        Ok(refusals)
    }
}

/// Stands for the op of a refusal that is about no one node.
const SIGNATURE: &str = "signature";

/// What an error says of a signature, as refusals.
pub fn refusals_of(error: Error, signature: &str) -> Vec<Refusal> {
    match error {
        Error::Nodes { refusals, .. } => refusals,
        error => vec![Refusal { node: signature.to_owned(), op: SIGNATURE.to_owned(), error }],
    }
}

fn refusal(op: Operation, error: Error) -> Refusal {
    Refusal { node: op.location().to_string(), op: op.shown_name(), error }
}

fn needed_ports<'s>(signature: &'s Signature, prepared: &Prepared) -> Result<Vec<&'s Port>> {
    Ok(prepared.needed.iter().map(|name| signature.input(name)).try_collect()?)
}

/// The job with the inputs of each of the [`SAMPLES`].
fn sample_jobs<'c>(job: &Job<'c>, imported: &Imported, ports: &[&Port]) -> Result<Vec<Job<'c>>> {
    let has_sizes = ports.iter().all(|port| port.shape.static_dims().is_some());
    let mut jobs = Vec::new();
    for (size, rank, element) in SAMPLES {
        let (mut types, mut offered) = (FxHashMap::default(), Tensors::new());
        for port in ports {
            let unknown = vec![-1; rank];
            let dims =
                port.shape.dims().unwrap_or(&unknown).iter().map(|&own| if own < 0 { size } else { own });
            let ty = TensorType::new(port.dtype, dims.collect_vec());
            let is_data = ty.dtype == DType::String
                || port.shape.static_dims().is_none()
                    && !(port.shape.dims().is_none() && ty.dtype.is_integer());
            if let (Ok(count), false) = (ty.count(), is_data)
                && count as i64 <= MAX_SETTING
            {
                let value = Tensor::from_scalars(ty.clone(), std::iter::repeat_n(element, count))?;
                offered.insert(port.name.clone(), value);
            }
            types.insert(&port.name, ty);
        }
        if types.values().any(|ty| ty.count().is_err()) {
            continue;
        }
        let inputs =
            imported.inputs.iter().map(|name| Some((name.clone(), types.get(name)?.clone()))).collect();
        let are_all_alike = has_sizes && offered.is_empty();
        // An assertion about sizes says the same for every size that is wrong.
        jobs.push(Job { inputs, offered, checked: has_sizes, ..job.clone() });
        if are_all_alike {
            break;
        }
    }
    Ok(jobs)
}

struct Samples<'c> {
    outcomes: Vec<Error>,
    /// The ops that some sample got through.
    lowered: FxHashSet<Operation<'c>>,
}

impl<'c> Samples<'c> {
    /// Lowers for one sample after another, and tells whether one succeeded.
    fn run(&mut self, jobs: Vec<Job>, ops: &[Operation<'c>]) -> bool {
        for job in jobs {
            let (outcome, lowered) = trial::whole(&job, ops);
            let Err(error) = outcome else { return true };
            self.outcomes.push(error);
            self.lowered
                .extend(ops.iter().zip(lowered).filter_map(|(&op, is_lowered)| is_lowered.then_some(op)));
        }
        false
    }

    /// Those that are worded alike for every sample, and where the ranks were no guess, those of a
    /// kind that sizes do not cause.
    fn refusals(&self, signature: &str, has_ranks: bool) -> Vec<Refusal> {
        let all = self.outcomes.iter().flat_map(|error| refusals_of(error.clone(), signature)).collect_vec();
        let wording = |refusal: &Refusal| (refusal.node.clone(), refusal.error.to_string());
        let counts = all.iter().counts_by(wording);
        let is_certain = |refusal: &Refusal| match &refusal.error {
            Error::NotConstant { why: Unknown::Input(_), .. } => false,
            _ if counts[&wording(refusal)] >= self.outcomes.len() => true,
            Error::NotConstant { why, .. } => has_ranks && *why != Unknown::TooLarge,
            error => has_ranks && refusal.op != SIGNATURE && matches!(error, Error::Unsupported(_)),
        };
        all.iter().filter(|refusal| is_certain(refusal)).cloned().collect()
    }
}

/// Tries ops alone, and each kind only once.
struct Alone<'a, 'c> {
    job: &'a Job<'c>,
    /// The resources that nothing gives a value.
    empty: FxHashSet<String>,
    verdicts: FxHashMap<String, Option<Error>>,
}

impl<'a, 'c> Alone<'a, 'c> {
    fn new(job: &'a Job<'c>, ops: &[Operation], is_initialized: bool) -> Self {
        let mut empty: FxHashSet<_> = resources::used(job.module).into_iter().collect();
        empty.retain(|name| is_initialized && !job.resources.contains_key(name));
        let passed_on =
            |op: Operation| !op.results().into_iter().all(resources::is_data) || op.next().is_none();
        let writers = ops.iter().filter(|&&op| resources::has_effects(op) || passed_on(op));
        for name in writers.flat_map(|op| op.operands()).filter_map(resources::name_of) {
            empty.remove(&name);
        }
        Self { job, empty, verdicts: FxHashMap::default() }
    }

    fn refusal(&mut self, op: Operation) -> Option<Error> {
        let operand = |operand| match trial::kept(self.job, operand) {
            Some(source) => format!("{:?} {}", resources::name(source), source.attrs_as_text()),
            None => operand.ty().to_string(),
        };
        let operands = op.operands().into_iter().map(operand).join(", ");
        let kind = format!("{}({operands}) {} {:?}", op.name(), op.attrs_as_text(), op.result_types());
        let reads_nothing =
            op.operands().into_iter().filter_map(resources::name_of).any(|it| self.empty.contains(&it));
        let verdict = self.verdicts.entry(kind).or_insert_with(|| {
            let errors = trial::alone(self.job, op);
            let unsupported = errors.iter().filter(|error| matches!(error, Error::Unsupported(_)));
            let unsupported = unsupported.unique_by(|error| error.to_string()).exactly_one().ok();
            unsupported.or(errors.first().filter(|_| reads_nothing)).cloned()
        });
        verdict.clone()
    }
}
