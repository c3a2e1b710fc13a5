//! What a back end does for the runtime.

use std::any::Any;
use std::sync::Arc;

use tf2hlo_program::{Language, Program};
use tf2hlo_targets::Baseline;
use tf2hlo_tensor::{Tensor, TensorType};

use crate::{Error, Result};

/// A buffer or an executable, which only the engine that made it can look into.
pub struct Object(Box<dyn Any + Send + Sync>);

impl Object {
    pub fn new(object: impl Any + Send + Sync) -> Self {
        Self(Box::new(object))
    }

    pub fn get<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().ok_or_else(foreign)
    }

    pub fn into_inner<T: Any>(self) -> Result<T> {
        self.0.downcast().map(|object| *object).map_err(|_| foreign())
    }
}

fn foreign() -> Error {
    Error::Device("the program was loaded by another back end".into())
}

/// What a back end says about one device, present or not.
#[derive(Clone)]
pub struct Description {
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub kind: String,
    /// What devices that run the same machine code have in common.
    pub architecture: String,
    pub memory: Option<u64>,
}

/// An executable as bytes.
pub struct Code {
    pub bytes: Vec<u8>,
    /// The device memory that a call needs, if the plugin can tell.
    pub memory: Option<u64>,
}

/// A back end, bound to a list of like devices. Each call has ended on the devices when it returns.
pub trait Engine: Send + Sync {
    /// The back end with its versions, and its first device.
    fn describe(&self) -> Result<(String, Description)>;

    /// The language that it compiles.
    fn language(&self) -> Language {
        Language::StableHlo
    }

    /// Whether it evaluates programs as a check on the others, and so wants them unoptimized.
    fn is_reference(&self) -> bool {
        false
    }

    /// Whether programs can call `tf2hlo-kernels`. They are registered by the time this returns.
    fn has_kernels(&self) -> bool {
        false
    }

    /// The same back end, bound to the devices with these ordinals.
    fn group(&self, ordinals: &[usize]) -> Result<Arc<dyn Engine>> {
        Err(Error::Device(format!("this back end has one device, and {} are needed", ordinals.len())))
    }

    /// Puts a tensor on the device at this place in the list. The buffer may be the tensor's own memory.
    fn upload(&self, device: usize, tensor: &Tensor) -> Result<Object>;

    /// Like [`Self::download`], for a result that is no longer needed on the device.
    fn take(&self, result: Object, ty: &TensorType) -> Result<Tensor> {
        self.download(&result, ty)
    }

    fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor>;

    /// The memory that a buffer takes on its device.
    fn bytes(&self, _buffer: &Object) -> Result<u64> {
        Err(Error::Device("this back end does not tell the size of a buffer".into()))
    }

    /// Compiles a program to run on all of the devices together.
    fn compile(&self, program: &Program) -> Result<Object>;

    /// Like [`Self::compile`], with no wider vectors than this level of CPU has.
    fn compile_for(&self, _program: &Program, _baseline: Baseline) -> Result<Object> {
        Err(Error::Device("this back end compiles only for its own device".into()))
    }

    /// Takes the arguments of the first device, then those of the second, and so on, and gives the
    /// results in the same way. No argument is changed or donated.
    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>>;

    /// All that decides a program's machine code besides its text, if that code can be saved.
    fn code_settings(&self, _program: &Program) -> Option<Vec<u8>> {
        None
    }

    /// The bytes of this machine's own memory that a call takes besides its arguments, if it is known.
    fn host_memory(&self, _executable: &Object) -> Option<u64> {
        None
    }

    fn serialize(&self, _executable: &Object) -> Result<Code> {
        Err(Error::Device("this back end cannot save machine code".into()))
    }

    /// Loads what [`Self::serialize`] gave. Other bytes may abort the process, so the caller
    /// verifies a checksum first.
    fn deserialize(&self, _program: &Program, _bytes: &[u8]) -> Result<Object> {
        Err(Error::Device("this back end cannot load machine code".into()))
    }
}
