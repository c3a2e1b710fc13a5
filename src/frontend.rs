//! The compiler, as an instance of the runtime sees it.

use std::sync::Arc;

use once_map::OnceMap;
use parking_lot::Mutex;
use tf2hlo_compiler::Model as Source;
use tf2hlo_program::{Language, Plan};
use tf2hlo_runtime::{Compiler, Entry, Fit, Wanted};

use crate::model::Kind;
use crate::sizes_seen::SizesSeen;
use crate::{Device, Error, LoadOptions, Model, Request, Result, Signature, Tensors, padding_test};

/// Lowers whatever a call needs. A bundle has the source of its clusters, and not of whole signatures.
pub struct Frontend {
    pub model: Model,
    pub options: LoadOptions,
    pub clusters: Clusters,
    /// By the name of the signature or cluster.
    pub seen: OnceMap<String, Box<Mutex<SizesSeen>>>,
}

impl Compiler for Frontend {
    type Error = Error;

    fn plan(&self, signature: &Signature, inputs: &Tensors) -> Result<Option<Arc<Plan>>> {
        let Kind::Source(source) = &self.model.0 else { return Ok(None) };
        let map = self.options.device_map.iter().map(|(from, to)| (from.clone(), to.to_string()));
        Ok(source.plan(&self.options.request(&signature.name, inputs), map.collect())?)
    }

    fn compile(&self, wanted: &Wanted) -> Result<Option<Entry>> {
        let source = match (&wanted.cluster, &self.model.0) {
            (Some((plan, index)), _) => self.clusters.get(plan, *index)?,
            (None, Kind::Source(source)) => source,
            (None, Kind::Bundle(_)) => return Ok(None),
        };
        let mut request = self.options.request(&wanted.name, &wanted.inputs);
        tune_for(&wanted.device, &mut request);
        request.target = Some(wanted.device.target().clone().with_precision(self.options.precision));
        if let Some(test) = padding_test::from_environment()? {
            // No failure is to be hidden by a second try.
            return (wanted.fit == Fit::Exact).then(|| Ok(test.lower(source, request)?.into())).transpose();
        }
        let seen = self.seen.insert(wanted.name.clone(), |_| Box::default());
        // Replicas open the batch themselves, and the reference device is there to be the plainest.
        let may_pad = request.replicas.max(request.partitions) <= 1
            && !request.unoptimized
            && std::env::var_os("TF2HLO_PADDING").is_none_or(|value| value != "0");
        if wanted.fit != Fit::Exact {
            let mut seen = seen.lock();
            seen.add(&wanted.inputs);
            let Some(open) = seen.open(wanted.fit == Fit::Roomy).filter(|_| may_pad) else { return Ok(None) };
            request.open = Some(open);
        }
        let program = source.lower(&request)?;
        seen.lock().add_settings(&program);
        Ok(Some(program.into()))
    }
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
pub fn tune_for(device: &Device, request: &mut Request) {
    request.kernels = device.wants_kernels();
    request.hlo = device.language() == Language::Hlo;
    request.unoptimized = device.is_reference();
}
