//! The `reference` device: the compiler's own evaluator, on StableHLO that was not optimized.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::Program;
use tf2hlo_runtime::{Description, Engine, Error, Object};
use tf2hlo_targets::Platform;

use crate::{Device, Tensor, TensorType};

pub const NAME: &str = "reference";

/// Opens any device that the command line knows.
pub fn open_device(name: &str, plugin: Option<&Path>) -> Result<Device, Error> {
    if name == NAME {
        Device::of_engine(Arc::new(Evaluator), Platform::Cpu, 0)
    } else {
        Device::open_with(name, plugin)
    }
}

/// Its buffers are tensors, and its executables are text.
struct Evaluator;

impl Engine for Evaluator {
    fn describe(&self) -> Result<(String, Description), Error> {
        let description = Description { kind: "evaluator".into(), architecture: NAME.into(), memory: None };
        Ok((NAME.into(), description))
    }

    fn is_reference(&self) -> bool {
        true
    }

    fn upload(&self, _: usize, tensor: &Tensor) -> Result<Object, Error> {
        Ok(Object::new(tensor.clone()))
    }

    fn download(&self, buffer: &Object, _: &TensorType) -> Result<Tensor, Error> {
        buffer.get().cloned()
    }

    fn compile(&self, program: &Program) -> Result<Object, Error> {
        Ok(Object::new(program.stablehlo.clone()))
    }

    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>, Error> {
        let arguments: Vec<Tensor> = arguments.iter().map(|buffer| buffer.get().cloned()).try_collect()?;
        let results = tf2hlo_compiler::interpret(executable.get::<String>()?, &arguments);
        Ok(results.map_err(|error| Error::Device(error.to_string()))?.into_iter().map(Object::new).collect())
    }
}
