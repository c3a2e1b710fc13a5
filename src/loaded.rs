//! A model on a device.

use std::sync::Arc;

use tf2hlo_runtime::{CompileLimit, Instance};

use crate::frontend::Frontend;
use crate::{Device, Error, Model, Precision, Request, Result, Signature, Tensors};

/// How a model runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Leave out the run-time checks. A bundle keeps those it was compiled with.
    pub unchecked: bool,
    /// Makes the random ops that have no seed of their own repeatable.
    pub seed: Option<u64>,
    /// Lets the device multiply with less accuracy. A bundle keeps what it was compiled with.
    pub precision: Precision,
    /// Nodes whose names contain one of these texts stay in f32, whatever the precision.
    pub keep_f32: Vec<String>,
    /// The device for each of TensorFlow's that the model names, such as `GPU:0`. Without any, the
    /// model's placements are ignored.
    pub device_map: Vec<(String, Device)>,
    /// Splits the batch over this many devices. Zero means one, or what a bundle was compiled with.
    pub replicas: usize,
    /// Shards the weights over this many devices. Zero means the same as for `replicas`.
    pub partitions: usize,
    /// Programs time their parts.
    pub(crate) profiled: bool,
    /// Inputs need not have the shapes that the signature declares.
    pub(crate) any_shapes: bool,
}

impl LoadOptions {
    /// The part of a request that no device decides.
    pub(crate) fn request(&self, signature: &str, inputs: &Tensors) -> Request {
        let mut request = Request::default();
        (request.signature, request.inputs) = (Some(signature.to_owned()), inputs.clone());
        (request.replicas, request.partitions) = (self.replicas, self.partitions);
        (request.unchecked, request.is_call) = (self.unchecked, true);
        (request.keep_f32, request.profiled) = (self.keep_f32.clone(), self.profiled);
        request.any_shapes = self.any_shapes;
        request
    }

    /// What these options ask for that the bundle was not compiled with.
    fn beyond(&self, bundle: &crate::Bundle) -> Option<&'static str> {
        let devices = self.replicas.max(1).saturating_mul(self.partitions.max(1));
        let is_spread = self.replicas.max(self.partitions) > 0;
        if !self.device_map.is_empty() {
            Some("a device map")
        } else if is_spread && bundle.programs().any(|it| it.program.devices() != devices) {
            Some("another number of replicas or partitions")
        } else {
            None
        }
    }
}

/// A model that is ready to be called, from any number of threads.
pub struct LoadedModel(pub(crate) Arc<Instance<Frontend>>);

impl LoadedModel {
    pub(crate) fn new(
        model: Model,
        device: &Device,
        options: &LoadOptions,
        limit: Option<Arc<dyn CompileLimit>>,
    ) -> Self {
        let (variables, bundle) = (model.variables().to_vec(), model.bundle().cloned());
        let precision = device.target().clone().with_precision(options.precision).precision();
        let is_other = |it: &crate::Compiled| {
            precision != Precision::F32 && !it.target.ends_with(&format!(" in {precision}"))
        };
        if let Some(other) = bundle.iter().flat_map(|bundle| bundle.programs()).find(is_other) {
            tracing::warn!("the bundle is compiled for `{}`, and cannot change to {precision}", other.target);
        }
        let frontend = Frontend {
            model,
            options: LoadOptions { precision, ..options.clone() },
            clusters: Default::default(),
            seen: Default::default(),
        };
        let mut instance = match &bundle {
            Some(bundle) => Instance::of_bundle(frontend, device, bundle),
            None => Instance::new(frontend, device, &variables),
        };
        instance.map_devices(options.device_map.iter().map(|(_, device)| device));
        instance.limit_compiles(limit);
        options.seed.inspect(|&seed| instance.session().set_seed(seed));
        Self(instance.with_background())
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        self.0.compiler().model.signature(name)
    }

    /// The bundle, if the model is one.
    pub fn bundle(&self) -> Option<&crate::Bundle> {
        self.0.compiler().model.bundle()
    }

    /// Calls a signature. If the call fails, the variables stay as they were.
    pub fn run(&self, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        self.0.run(self.callable(signature)?, inputs)
    }

    /// Compiles and runs all that a call with these inputs needs, without changing any variable.
    pub fn warm_up(&self, signature: Option<&str>, inputs: &Tensors) -> Result<()> {
        self.0.warm_up(self.callable(signature)?, inputs)
    }

    pub(crate) fn callable(&self, signature: Option<&str>) -> Result<&Signature> {
        let Frontend { model, options, .. } = self.0.compiler();
        match model.bundle().and_then(|bundle| options.beyond(bundle)) {
            Some(what) => Err(Error::AlreadyCompiled(what)),
            None => model.signature(signature),
        }
    }

    /// The variables that calls have used or that were set. The rest have their saved values.
    pub fn state(&self) -> Result<Tensors> {
        Ok(self.0.session().state()?)
    }

    /// Sets variables that signatures write, as [`Self::state`] gave them.
    pub fn set_state(&self, state: &Tensors) -> Result<()> {
        Ok(self.0.set_state(state)?)
    }
}
