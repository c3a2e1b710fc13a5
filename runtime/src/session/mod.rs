//! The programs of one model, with the weights and variables that they share.

mod array;
mod call;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use indexmap::IndexMap;
use itertools::Itertools;
use tf2hlo_program::{Argument, Layout, Mesh, Port, Program, RANDOM_STATE};
use tf2hlo_tensor::{Tensor, Tensors};

use crate::device::{Access, Engine, Object};
use crate::{Device, Error, Result};
use array::Array;

/// What one model keeps on its devices. Calls that touch variables run one at a time.
pub struct Session {
    device: Device,
    /// By name. Programs for other shapes may prepare other values under the same name.
    weights: Mutex<HashMap<String, Vec<Weak<Weight>>>>,
    variables: Mutex<IndexMap<String, Array>>,
    seed: AtomicU64,
}

struct Weight {
    value: Tensor,
    array: Array,
}

/// A program that is ready to run in the session that loaded it.
pub struct Executable {
    program: Program,
    code: Object,
    engine: Arc<dyn Engine>,
    /// The program's own, or that of a single device.
    mesh: Mesh,
    /// How many arguments and results each device has.
    arity: [usize; 2],
    /// One for each weight argument, in order.
    weights: Vec<Arc<Weight>>,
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
        let (engine, mut weights, mut has_state) = (self.device.engine_for(&program)?, Vec::new(), false);
        let mesh = program
            .mesh
            .clone()
            .unwrap_or_else(|| Mesh::single(program.arguments.len(), program.results.len()));
        for (argument, (_, layout)) in program.arguments.iter().zip(&mesh.arguments) {
            match argument {
                Argument::Weight { name, value } => weights.push(self.weight(&engine, name, value, layout)?),
                Argument::State { name, initial } => {
                    has_state = true;
                    let mut variables = lock(&self.variables);
                    if !variables.contains_key(name) {
                        variables.insert(name.clone(), Array::new(&engine, initial, layout, Access::Write)?);
                    }
                }
                Argument::Input { .. } | Argument::Seed => {}
            }
        }
        Ok(Executable { program, code, engine, arity: mesh.arity(), mesh, weights, has_state })
    }

    fn weight(
        &self,
        engine: &Arc<dyn Engine>,
        name: &str,
        value: &Tensor,
        layout: &Layout,
    ) -> Result<Arc<Weight>> {
        let mut weights = lock(&self.weights);
        let known = weights.entry(name.to_owned()).or_default();
        known.retain(|weight| weight.strong_count() > 0);
        let mut alive = known.iter().filter_map(Weak::upgrade);
        if let Some(weight) = alive.find(|weight| weight.array.lies(engine, layout) && weight.value == *value)
        {
            return Ok(weight);
        }
        let weight = Arc::new(Weight {
            value: value.clone(),
            array: Array::new(engine, value, layout, Access::Read)?,
        });
        known.push(Arc::downgrade(&weight));
        Ok(weight)
    }

    /// Copies the variables that loaded programs use, or that were set, from the device.
    pub fn state(&self) -> Result<Tensors> {
        let variables = lock(&self.variables);
        (variables.iter().map(|(name, buffer)| Ok((name.clone(), buffer.to_host()?)))).collect()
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
            buffers.push((
                name.clone(),
                Array::new(&self.device.engine, tensor, &Layout::whole(1), Access::Write)?,
            ));
        }
        lock(&self.variables).extend(buffers);
        Ok(())
    }
}
