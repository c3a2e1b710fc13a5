//! The compiler, as an instance of the runtime sees it.

use std::sync::Arc;

use once_map::OnceMap;
use parking_lot::Mutex;
use tf2hlo_compiler::{Model as Source, Verdict};
use tf2hlo_program::{Check, Language, Plan};
use tf2hlo_runtime::{Compiler, Entry, Fit, Wanted};

use crate::model::Kind;
use crate::sizes_seen::SizesSeen;
use crate::{Device, Error, LoadOptions, Model, Request, Result, Signature, Tensors, padding_test};

/// Lowers whatever a call needs. A bundle has the source of its clusters, and not of whole signatures.
pub struct Frontend {
    pub model: Model,
    pub options: LoadOptions,
    pub clusters: Clusters,
    pub seen: Seen,
}

/// By the name of the signature or cluster.
pub type Seen = OnceMap<String, Box<Mutex<SizesSeen>>>;

impl Compiler for Frontend {
    type Error = Error;

    fn plan(&self, signature: &Signature, inputs: &Tensors) -> Result<Option<Arc<Plan>>> {
        let Kind::Source(source) = &self.model.0 else { return Ok(None) };
        let map = self.options.device_map.iter().map(|(from, to)| (from.clone(), to.to_string()));
        Ok(source.plan(&self.options.request(&signature.name, inputs), map.collect())?)
    }

    fn compile(&self, wanted: &Wanted) -> Result<Option<Entry>> {
        let Some(source) = self.source(wanted)? else { return Ok(None) };
        let mut request = self.options.request(&wanted.name, &wanted.inputs);
        let target = wanted.device.target();
        request.target = Some(target.clone().with_precision(target.honoured(self.options.precision)));
        lower(source, request, wanted, &self.seen)
    }

    fn split(&self, wanted: &Wanted, passed: Option<&Check>) -> Result<Option<Arc<Plan>>> {
        let request = self.options.request(&wanted.name, &wanted.inputs);
        Ok(match self.source(wanted)?.map(|source| source.try_whole(&request, passed)).transpose()? {
            Some(Verdict::Split(plan)) => Some(plan),
            _ => None,
        })
    }
}

impl Frontend {
    fn source(&self, wanted: &Wanted) -> Result<Option<&Source>> {
        Ok(match (&wanted.cluster, &self.model.0) {
            (Some((plan, index)), _) => Some(self.clusters.get(plan, *index)?),
            (None, Kind::Source(source)) => Some(source),
            (None, Kind::Bundle(_)) => None,
        })
    }
}

/// Lowers the wanted program, with the sizes open that have changed among the calls `seen`.
pub fn lower(source: &Source, mut request: Request, wanted: &Wanted, seen: &Seen) -> Result<Option<Entry>> {
    tune_for(&wanted.device, &mut request);
    if let Some(test) = padding_test::from_environment()? {
        // No failure is to be hidden by a second try.
        return (wanted.fit == Fit::Exact).then(|| Ok(test.lower(source, request)?.into())).transpose();
    }
    let seen = seen.insert(wanted.name.clone(), |_| Box::default());
    // Replicas open the batch themselves, and the reference device is there to be the plainest.
    let may_pad = request.replicas.max(request.partitions) <= 1
        && !request.unoptimized
        && std::env::var_os("TF2HLO_PADDING").is_none_or(|value| value != "0");
    if wanted.fit != Fit::Exact {
        let mut seen = seen.lock();
        seen.add(&wanted.inputs);
        let in_loop = wanted.cluster.as_ref().is_some_and(|(plan, _)| plan.has_loop());
        let Some(open) = seen.open(wanted.fit == Fit::Roomy, in_loop).filter(|_| may_pad) else {
            return Ok(None);
        };
        request.open = Some(open);
    }
    let program = source.lower(&request)?;
    seen.lock().add_settings(&program);
    Ok(Some(program.into()))
}

/// The clusters of plans as models, by name. Each is opened once.
#[derive(Default)]
pub struct Clusters(OnceMap<String, Box<Source>>);

impl Clusters {
    pub fn get(&self, plan: &Plan, index: usize) -> Result<&Source> {
        let cluster = &plan.clusters[index];
        self.0
            .try_insert(cluster.signature.name.clone(), |_| Ok(Box::new(Source::of_cluster(plan, cluster)?)))
    }
}

/// Asks for a program that suits the device's back end.
fn tune_for(device: &Device, request: &mut Request) {
    request.kernels = device.wants_kernels();
    request.hlo = device.language() == Language::Hlo;
    request.unoptimized = device.is_reference();
}
