//! A model on a device.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tf2hlo_program::Plan;
use tf2hlo_runtime::{Launcher, LoadedBundle, Session, Turn};

use crate::model::Kind;
use crate::programs::{Programs, request};
use crate::{Device, Error, Model, Precision, Result, Signature, Tensors};

/// How a model runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Leave out the run-time checks. A bundle keeps those it was compiled with.
    pub unchecked: bool,
    /// Makes the random ops that have no seed of their own repeatable.
    pub seed: Option<u64>,
    /// Lets an accelerator multiply with less accuracy. A bundle keeps what it was compiled with.
    pub precision: Precision,
    /// The device for each of TensorFlow's that the model names, such as `GPU:0`. Without any, the
    /// model's placements are ignored.
    pub device_map: Vec<(String, Device)>,
    /// Splits the batch over this many devices. Zero means one, or what a bundle was compiled with.
    pub replicas: usize,
    /// Shards the weights over this many devices. Zero means the same as for `replicas`.
    pub partitions: usize,
}

impl LoadOptions {
    /// Whether the bundle runs on as many devices as were asked for, if any were.
    fn suit(&self, bundle: &crate::Bundle) -> bool {
        let devices = self.replicas.max(1).saturating_mul(self.partitions.max(1));
        self.replicas.max(self.partitions) == 0 || bundle.programs().all(|it| it.program.devices() == devices)
    }
}

/// A model that is ready to be called, from any number of threads.
pub struct LoadedModel {
    kind: Loaded,
    options: LoadOptions,
    /// For the devices of the map, by name.
    mapped: HashMap<String, Session>,
    /// The clusters that have been launched, by the names of their signatures.
    clusters: Mutex<HashMap<String, Arc<Cluster>>>,
}

enum Loaded {
    Source(Source),
    Bundle(LoadedBundle),
}

/// A model that is compiled for each new shape.
struct Source {
    model: tf2hlo_compiler::Model,
    session: Session,
    turn: Turn,
    routes: Mutex<Vec<Arc<Route>>>,
}

/// How the calls of a signature that give just these inputs run.
struct Route {
    signature: String,
    given: Vec<String>,
    launcher: Option<Launcher>,
    whole: Programs,
}

struct Cluster {
    model: tf2hlo_compiler::Model,
    programs: Programs,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LoadedModel {
    pub(crate) fn new(model: Model, device: &Device, options: &LoadOptions) -> Self {
        let kind = match model.0 {
            Kind::Bundle(bundle) => Loaded::Bundle(bundle.load(device)),
            Kind::Source(model) => Loaded::Source(Source {
                model,
                session: Session::new(device),
                turn: Turn::default(),
                routes: Mutex::default(),
            }),
        };
        let others = options.device_map.iter().map(|(_, other)| (other.to_string(), Session::new(other)));
        let mapped = others.filter(|(name, _)| *name != device.to_string()).collect();
        let loaded = Self { kind, options: options.clone(), mapped, clusters: Mutex::default() };
        options.seed.inspect(|&seed| loaded.session().set_seed(seed));
        loaded
    }

    fn session(&self) -> &Session {
        match &self.kind {
            Loaded::Source(source) => &source.session,
            Loaded::Bundle(bundle) => bundle.session(),
        }
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        match &self.kind {
            Loaded::Source(source) => Ok(source.model.signature(name)?),
            Loaded::Bundle(bundle) => Ok(bundle.signature(name)?),
        }
    }

    /// Calls a signature. If a run-time check fails, the variables stay as they were.
    pub fn run(&self, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        let source = match &self.kind {
            Loaded::Source(source) => source,
            Loaded::Bundle(_) if !self.options.device_map.is_empty() => {
                return Err(Error::AlreadyCompiled("a device map"));
            }
            Loaded::Bundle(bundle) if !self.options.suit(bundle.bundle()) => {
                return Err(Error::AlreadyCompiled("another number of replicas or partitions"));
            }
            Loaded::Bundle(bundle) => {
                return bundle
                    .run_or(signature, inputs, &|plan, index, inputs| self.launch(plan, index, inputs));
            }
        };
        let signature = self.signature(signature)?;
        let inputs = signature.conform(inputs)?;
        let (route, Source { model, session, turn, .. }) = (self.route(source, signature, &inputs)?, source);
        match &route.launcher {
            Some(it) => {
                it.run(session, turn, &inputs, &|index, inputs| self.launch(it.plan(), index, inputs))
            }
            None => turn.share(|| route.whole.call(session, &self.options, model, &signature.name, &inputs)),
        }
    }

    fn route(&self, source: &Source, signature: &Signature, inputs: &Tensors) -> Result<Arc<Route>> {
        let mut routes = lock(&source.routes);
        let fits = |route: &&Arc<Route>| {
            route.signature == signature.name
                && route.given.len() == inputs.len()
                && route.given.iter().all(|name| inputs.contains_key(name))
        };
        if let Some(route) = routes.iter().find(fits) {
            return Ok(route.clone());
        }
        let map: Vec<_> =
            self.options.device_map.iter().map(|(from, to)| (from.clone(), to.to_string())).collect();
        let plan =
            source.model.plan(&request(&source.session, &self.options, &signature.name, inputs), &map)?;
        let route = Arc::new(Route {
            signature: signature.name.clone(),
            given: inputs.keys().cloned().collect(),
            launcher: plan.map(|plan| Launcher::new(plan.into())).transpose()?,
            whole: Programs::default(),
        });
        routes.push(route.clone());
        Ok(route)
    }

    fn launch(&self, plan: &Plan, index: usize, inputs: &Tensors) -> Result<Tensors> {
        let planned = &plan.clusters[index];
        let name = &planned.signature.name;
        let cluster = {
            let mut clusters = lock(&self.clusters);
            match clusters.get(name) {
                Some(cluster) => cluster.clone(),
                None => {
                    let model = tf2hlo_compiler::Model::of_cluster(plan, planned)?;
                    let cluster = Arc::new(Cluster { model, programs: Programs::default() });
                    clusters.insert(name.clone(), cluster.clone());
                    cluster
                }
            }
        };
        let session =
            planned.device.as_ref().and_then(|name| self.mapped.get(name)).unwrap_or(self.session());
        let _span = tracing::info_span!("launch", name = format!("{name} on {}", session.device())).entered();
        cluster.programs.call(session, &self.options, &cluster.model, name, inputs)
    }

    /// The variables that calls have used or that were set. The rest have their saved values.
    pub fn state(&self) -> Result<Tensors> {
        Ok(self.session().state()?)
    }

    /// Sets variables that signatures write, as [`Self::state`] gave them.
    pub fn set_state(&self, state: &Tensors) -> Result<()> {
        let variables = match &self.kind {
            Loaded::Source(source) => source.model.variables(),
            Loaded::Bundle(bundle) => bundle.bundle().variables(),
        };
        Ok(self.session().set_state(variables, state)?)
    }
}
