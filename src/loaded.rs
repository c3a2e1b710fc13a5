//! A model on a device.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tf2hlo_runtime::{Executable, LoadedBundle, Session};

use crate::model::Kind;
use crate::{Device, Model, Precision, Request, Result, Signature, Target, Tensors};

/// The most programs that one model keeps compiled. The least recently used goes first.
const MAX_PROGRAMS: usize = 32;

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
}

/// A model that is ready to be called, from any number of threads.
pub struct LoadedModel(Loaded);

enum Loaded {
    Source(Compiling),
    Bundle(LoadedBundle),
}

/// A model that is compiled for each new shape.
struct Compiling {
    model: tf2hlo_compiler::Model,
    session: Session,
    target: Target,
    unchecked: bool,
    programs: Mutex<VecDeque<Arc<Executable>>>,
}

impl LoadedModel {
    pub(crate) fn new(model: Model, device: &Device, options: &LoadOptions) -> Self {
        let loaded = Self(match model.0 {
            Kind::Bundle(bundle) => Loaded::Bundle(bundle.load(device)),
            Kind::Source(model) => {
                let (session, programs) = (Session::new(device), Mutex::default());
                let target = device.target().clone().with_precision(options.precision);
                Loaded::Source(Compiling { model, session, target, unchecked: options.unchecked, programs })
            }
        });
        options.seed.inspect(|&seed| loaded.session().set_seed(seed));
        loaded
    }

    fn session(&self) -> &Session {
        match &self.0 {
            Loaded::Source(source) => &source.session,
            Loaded::Bundle(bundle) => bundle.session(),
        }
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        match &self.0 {
            Loaded::Source(source) => Ok(source.model.signature(name)?),
            Loaded::Bundle(bundle) => Ok(bundle.signature(name)?),
        }
    }

    /// Calls a signature. If a run-time check fails, the variables stay as they were.
    pub fn run(&self, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        match &self.0 {
            Loaded::Source(source) => source.run(self.signature(signature)?, inputs),
            Loaded::Bundle(bundle) => Ok(bundle.run(signature, inputs)?),
        }
    }

    /// The variables that calls have used or that were set. The rest have their saved values.
    pub fn state(&self) -> Result<Tensors> {
        Ok(self.session().state()?)
    }

    /// Sets variables that signatures write, as [`Self::state`] gave them.
    pub fn set_state(&self, state: &Tensors) -> Result<()> {
        let variables = match &self.0 {
            Loaded::Source(source) => source.model.variables(),
            Loaded::Bundle(bundle) => bundle.bundle().variables(),
        };
        Ok(self.session().set_state(variables, state)?)
    }
}

impl Compiling {
    fn run(&self, signature: &Signature, inputs: &Tensors) -> Result<Tensors> {
        let inputs = signature.conform(inputs)?;
        Ok(self.session.call(&*self.executable(signature, &inputs)?, &inputs)?)
    }

    fn executable(&self, signature: &Signature, inputs: &Tensors) -> Result<Arc<Executable>> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |executable: &Arc<Executable>| {
            let program = executable.program();
            program.signature == signature.name && program.accepts(inputs)
        };
        let executable = match programs.iter().position(fits).and_then(|index| programs.remove(index)) {
            Some(executable) => executable,
            None => {
                let mut request = Request::default();
                request.signature = Some(signature.name.clone());
                request.inputs = inputs.clone();
                request.target = Some(self.target.clone());
                request.unchecked = self.unchecked;
                request.hlo = self.session.device().wants_hlo();
                Arc::new(self.session.load(self.model.lower(&request)?)?)
            }
        };
        programs.truncate(MAX_PROGRAMS - 1);
        programs.push_front(executable.clone());
        Ok(executable)
    }
}
