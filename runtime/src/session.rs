//! The programs of one model on one device, with the weights and variables that they share.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use indexmap::IndexMap;
use itertools::Itertools;
use tf2hlo_program::{Argument, Outcome, Port, Program, RANDOM_STATE};
use tf2hlo_tensor::{Tensor, TensorType, Tensors};

use crate::device::{Access, Object};
use crate::{Device, Error, Result};

/// What one model keeps on one device. Calls that touch variables run one at a time.
pub struct Session {
    device: Device,
    /// By name. Programs for other shapes may prepare other values under the same name.
    weights: Mutex<HashMap<String, Vec<Weak<Buffer>>>>,
    variables: Mutex<IndexMap<String, Buffer>>,
    seed: AtomicU64,
}

struct Buffer {
    object: Object,
    ty: TensorType,
    /// The value of a weight.
    host: Option<Tensor>,
}

/// A program that is ready to run in the session that loaded it.
pub struct Executable {
    program: Program,
    code: Object,
    /// One for each weight argument, in order.
    weights: Vec<Arc<Buffer>>,
    has_state: bool,
}

impl Executable {
    pub fn program(&self) -> &Program {
        &self.program
    }
}

/// A panic elsewhere leaves these maps whole, so their poisoning means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|error| error.into_inner())
}

impl Session {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            weights: Mutex::default(),
            variables: Mutex::default(),
            seed: RandomState::new().hash_one(()).into(),
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Makes the random ops that have no seed of their own repeatable.
    pub fn set_seed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
    }

    /// Compiles a program and puts its weights on the device.
    pub fn load(&self, program: Program) -> Result<Executable> {
        let code = self.device.compile(&program)?;
        self.link(program, code)
    }

    pub(crate) fn link(&self, program: Program, code: Object) -> Result<Executable> {
        let _span = tracing::info_span!("upload weights").entered();
        let (mut weights, mut has_state) = (Vec::new(), false);
        for argument in &program.arguments {
            match argument {
                Argument::Weight { name, value } => weights.push(self.weight(name, value)?),
                Argument::State { name, initial } => {
                    has_state = true;
                    let mut variables = lock(&self.variables);
                    if !variables.contains_key(name) {
                        variables.insert(name.clone(), self.upload(initial, Access::Write)?);
                    }
                }
                Argument::Input { .. } | Argument::Seed => {}
            }
        }
        Ok(Executable { program, code, weights, has_state })
    }

    fn upload(&self, tensor: &Tensor, access: Access) -> Result<Buffer> {
        Ok(Buffer {
            object: self.device.engine.upload(0, tensor, access)?,
            ty: tensor.ty().clone(),
            host: None,
        })
    }

    fn download(&self, buffer: &Buffer) -> Result<Tensor> {
        self.device.engine.download(&buffer.object, &buffer.ty)
    }

    fn weight(&self, name: &str, value: &Tensor) -> Result<Arc<Buffer>> {
        let mut weights = lock(&self.weights);
        let known = weights.entry(name.to_owned()).or_default();
        known.retain(|buffer| buffer.strong_count() > 0);
        let mut alive = known.iter().filter_map(Weak::upgrade);
        if let Some(buffer) = alive.find(|buffer| buffer.host.as_ref() == Some(value)) {
            return Ok(buffer);
        }
        let buffer = Arc::new(Buffer { host: Some(value.clone()), ..self.upload(value, Access::Read)? });
        known.push(Arc::downgrade(&buffer));
        Ok(buffer)
    }

    /// Runs a program on inputs that it accepts. If a check fails, the variables stay as they were.
    pub fn call(&self, executable: &Executable, inputs: &Tensors) -> Result<Tensors> {
        let program = &executable.program;
        if !program.accepts(inputs) {
            let expected = program.describe_inputs();
            return Err(Error::Input(format!("the program was compiled for {expected}")));
        }
        let mut variables = executable.has_state.then(|| lock(&self.variables));
        let results = self.execute(executable, inputs, variables.as_deref())?;

        // The old buffers were donated, so the new ones are stored before anything can fail.
        let mut returned = Vec::new();
        for ((outcome, ty), object) in program.results.iter().zip(results) {
            let buffer = Buffer { object, ty: ty.clone(), host: None };
            match (outcome, &mut variables) {
                (Outcome::State(name), Some(variables)) => drop(variables.insert(name.clone(), buffer)),
                _ => returned.push((outcome, buffer)),
            }
        }
        let mut outputs = Tensors::new();
        for (outcome, buffer) in returned {
            match outcome {
                Outcome::Output(name) => drop(outputs.insert(name.clone(), self.download(&buffer)?)),
                _ => check_status(program, &self.download(&buffer)?)?,
            }
        }
        Ok(outputs)
    }

    fn execute(
        &self,
        executable: &Executable,
        inputs: &Tensors,
        variables: Option<&IndexMap<String, Buffer>>,
    ) -> Result<Vec<Object>> {
        let arguments = &executable.program.arguments;
        let mut fed = Vec::new();
        for argument in arguments {
            match argument {
                Argument::Input { name } => {
                    fed.extend(inputs.get(name).map(|x| self.upload(x, Access::Read)).transpose()?);
                }
                Argument::Seed => {
                    let seed = Tensor::new(&[], &[self.seed.load(Ordering::Relaxed)])?;
                    fed.push(self.upload(&seed, Access::Read)?);
                }
                Argument::Weight { .. } | Argument::State { .. } => {}
            }
        }
        let (mut next_fed, mut next_weight) = (fed.iter(), executable.weights.iter());
        let buffers = arguments.iter().map(|argument| match argument {
            Argument::Input { .. } | Argument::Seed => next_fed.next(),
            Argument::Weight { .. } => next_weight.next().map(Arc::as_ref),
            Argument::State { name, initial } => variables?.get(name).filter(|v| v.ty == *initial.ty()),
        });
        let buffers: Vec<_> =
            buffers.map(|buffer| Some(&buffer?.object)).collect::<Option<_>>().ok_or_else(|| {
                Error::Input("the session's variables do not have the types that the program expects".into())
            })?;
        self.device.engine.execute(&executable.code, &buffers)
    }

    /// Copies the variables that loaded programs use, or that were set, from the device.
    pub fn state(&self) -> Result<Tensors> {
        let variables = lock(&self.variables);
        (variables.iter().map(|(name, buffer)| Ok((name.clone(), self.download(buffer)?)))).collect()
    }

    /// Sets some of the model's `variables`. Nothing changes unless every tensor fits.
    pub fn set_state(&self, variables: &[Port], state: &Tensors) -> Result<()> {
        let mut buffers = Vec::new();
        for (name, tensor) in state {
            match variables.iter().find(|port| port.name == *name) {
                Some(port) if port.dtype == tensor.dtype() && port.shape.admits(tensor.dims()) => {}
                Some(port) => {
                    let found = tensor.ty();
                    return Err(Error::Input(format!("the state has {name}: {found}, expected {port}")));
                }
                None if name.starts_with(RANDOM_STATE) => {}
                None => {
                    let known = variables.iter().map(|port| &port.name).join(", ");
                    return Err(Error::Input(format!(
                        "the state has `{name}`, which no signature writes; expected some of: [{known}]"
                    )));
                }
            }
            buffers.push((name.clone(), self.upload(tensor, Access::Write)?));
        }
        lock(&self.variables).extend(buffers);
        Ok(())
    }
}

fn check_status(program: &Program, status: &Tensor) -> Result<()> {
    let status = status.values::<i32>()?.first().copied().unwrap_or_default();
    if status == 0 {
        return Ok(());
    }
    Err(match program.checks.get((status as usize).wrapping_sub(1)).cloned() {
        Some(check) => Error::Check { node: check.node, op: check.op, message: check.message },
        None => Error::Device(format!("the program ended with the unknown status {status}")),
    })
}
