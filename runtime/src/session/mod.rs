//! The weights and variables that the programs of one model share on their devices.

mod array;
mod call;
pub mod resident;
mod variables;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use tf2hlo_program::{Argument, Layout, Mesh, Program};
use tf2hlo_tensor::{Tensor, TensorType, memory};

use crate::device::{Engine, Object};
use crate::{Device, Entry, Error, Result};
use array::Array;
pub use variables::Transaction;

/// What one model keeps on its devices.
pub struct Session {
    device: Device,
    /// Those that some executable uses.
    weights: Mutex<HashMap<WeightKey, Weak<Weight>>>,
    variables: variables::Store,
    seed: AtomicU64,
}

/// Programs that share a weight hold the same tensor, so its address tells it apart.
#[derive(PartialEq, Eq, Hash)]
struct WeightKey {
    address: usize,
    ty: TensorType,
    engine: usize,
    layout: Layout,
}

struct Weight {
    /// Keeps the key's address from being used for another tensor.
    _value: Tensor,
    array: OnceCell<Arc<Array>>,
}

/// A program that is ready to run in the session that loaded it.
pub struct Executable {
    program: Arc<Program>,
    code: Object,
    engine: Arc<dyn Engine>,
    /// The program's own, or that of a single device.
    mesh: Mesh,
    /// How many arguments and results each device has.
    arity: [usize; 2],
    /// One for each weight argument, in order.
    weights: Vec<Arc<Weight>>,
}

impl Session {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            weights: Mutex::default(),
            variables: Default::default(),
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

    /// Puts a program's code on a device, with those of its weights that are not there yet.
    pub fn load(&self, device: &Device, entry: &Entry) -> Result<Executable> {
        let (code, program) = (device.load(entry)?, entry.program.clone());
        let _span = tracing::info_span!("upload weights").entered();
        let (engine, mut weights) = (device.engine_for(&program)?, Vec::new());
        let mesh = program.mesh_or_single();
        let needed = engine.host_memory(&code).unwrap_or(0) as usize;
        memory::check(needed.saturating_mul(mesh.devices.len())).map_err(|why| {
            let (name, inputs) = (&program.signature, program.describe_inputs());
            Error::Device(format!("cannot run `{name}` for {inputs}: {why}\nhelp: use smaller inputs"))
        })?;
        self.weights.lock().retain(|_, weight| weight.strong_count() > 0);
        for (argument, (_, layout)) in program.arguments.iter().zip(&mesh.arguments) {
            if let Argument::Weight { value, .. } = argument {
                let weight = self.weight(&engine, value, layout);
                weight.array.get_or_try_init(|| Array::new(&engine, value, layout))?;
                weights.push(weight);
            }
        }
        Ok(Executable { program, code, engine, arity: mesh.arity(), mesh, weights })
    }

    fn weight(&self, engine: &Arc<dyn Engine>, value: &Tensor, layout: &Layout) -> Arc<Weight> {
        let key = WeightKey {
            address: value.bytes().as_ptr().addr(),
            ty: value.ty().clone(),
            engine: Arc::as_ptr(engine).addr(),
            layout: layout.clone(),
        };
        let mut weights = self.weights.lock();
        weights.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let weight = Arc::new(Weight { _value: value.clone(), array: OnceCell::new() });
            weights.insert(key, Arc::downgrade(&weight));
            weight
        })
    }
}
