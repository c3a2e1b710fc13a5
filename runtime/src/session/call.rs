//! One call of a program.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use indexmap::IndexMap;
use tf2hlo_program::{Argument, Outcome, Program};
use tf2hlo_tensor::strided;
use tf2hlo_tensor::{Tensor, Tensors};

use super::array::{self, Array, Parts};
use super::{Executable, Session, lock};
use crate::device::{Access, Object};
use crate::{Error, Result};

type Variables = IndexMap<String, Array>;

/// Devices that started two programs in different orders would wait for each other for ever.
static COLLECTIVES: Mutex<()> = Mutex::new(());

impl Session {
    /// Runs a program on inputs that it accepts. If a check fails, the variables stay as they were.
    pub fn call(&self, executable: &Executable, inputs: &Tensors) -> Result<Tensors> {
        let program = &executable.program;
        if !program.accepts(inputs) {
            let expected = program.describe_inputs();
            return Err(Error::Input(format!("the program was compiled for {expected}")));
        }
        let counted = program.rows.as_ref().and_then(|rows| Some((rows, rows.count(inputs)?)));
        let Some((rows, count)) = counted.filter(|(rows, count)| *count < rows.capacity) else {
            return self.call_exactly(executable, inputs);
        };
        let mut padded = inputs.clone();
        for name in &rows.inputs {
            // Zeros could fail a check that the real rows pass.
            padded[name] = strided::repeat_last_row(&inputs[name], rows.capacity)?;
        }
        let mut outputs = self.call_exactly(executable, &padded)?;
        for place in &rows.outputs {
            let Some(output) = outputs.get_mut(&place.output) else { continue };
            let mut dims = output.dims().to_vec();
            dims.iter_mut().skip(place.axis).take(1).for_each(|size| *size = count * place.per_row);
            *output = strided::block(output, &vec![0; dims.len()], &dims)?;
        }
        Ok(outputs)
    }

    fn call_exactly(&self, executable: &Executable, inputs: &Tensors) -> Result<Tensors> {
        let Executable { program, mesh, engine, .. } = executable;
        let mut variables = executable.has_state.then(|| lock(&self.variables));
        if let Some(variables) = &mut variables {
            executable.fetch_variables(variables)?;
        }
        let results = self.with_arguments(executable, inputs, variables.as_deref(), |buffers| {
            let _turn = (mesh.devices.len() > 1).then(|| lock(&COLLECTIVES));
            engine.execute(&executable.code, buffers)
        })?;
        let mut results: Parts = results.into_iter().map(Some).collect();
        let (width, places) = (executable.arity[1], program.results.iter().zip(&mesh.results));

        // The old buffers were donated, so the new ones are stored before anything can fail.
        for ((outcome, ty), (position, layout)) in places.clone() {
            if let (Outcome::State(name), Some(variables)) = (outcome, &mut variables) {
                let parts = results.iter_mut().skip(*position).step_by(width).map(Option::take).collect();
                let array = Array { engine: engine.clone(), ty: ty.clone(), layout: layout.clone(), parts };
                variables.insert(name.clone(), array);
            }
        }
        let mut outputs = Tensors::new();
        for ((outcome, ty), (position, layout)) in places {
            let mut fetch = || match results
                .get_mut(*position)
                .filter(|_| mesh.devices.len() == 1)
                .and_then(Option::take)
            {
                Some(result) => engine.take(result, ty),
                None => array::gather(&**engine, ty, layout, |device| {
                    results.get(device * width + position)?.as_ref()
                }),
            };
            match outcome {
                Outcome::Output(name) => drop(outputs.insert(name.clone(), fetch()?)),
                Outcome::Status => check_status(program, &fetch()?)?,
                Outcome::State(_) => {}
            }
        }
        Ok(outputs)
    }

    /// For each device, the bytes of each buffer that it is given in a call with full rows.
    pub fn footprint(&self, executable: &Executable, inputs: &Tensors) -> Result<Vec<Vec<u64>>> {
        let mut variables = lock(&self.variables);
        executable.fetch_variables(&mut variables)?;
        self.with_arguments(executable, inputs, Some(&variables), |buffers| {
            let sizes =
                |device: &[&Object]| device.iter().map(|buffer| executable.engine.bytes(buffer)).collect();
            buffers.chunks(executable.arity[0].max(1)).map(sizes).collect()
        })
    }

    fn with_arguments<T>(
        &self,
        executable: &Executable,
        inputs: &Tensors,
        variables: Option<&Variables>,
        then: impl FnOnce(&[&Object]) -> Result<T>,
    ) -> Result<T> {
        let Executable { program, mesh, engine, .. } = executable;
        let (places, mut fed) = (program.arguments.iter().zip(&mesh.arguments), Vec::new());
        for (argument, (_, layout)) in places.clone() {
            let feed = |tensor: &Tensor| array::scatter(&**engine, tensor, layout, Access::Read);
            match argument {
                Argument::Input { name } => fed.extend(inputs.get(name).map(feed).transpose()?),
                Argument::Seed => fed.push(feed(&Tensor::new(&[], &[self.seed.load(Ordering::Relaxed)])?)?),
                Argument::Weight { .. } | Argument::State { .. } => {}
            }
        }
        let (mut next_fed, mut next_weight) = (fed.iter(), executable.weights.iter());
        let width = executable.arity[0];
        let mut buffers = vec![None; mesh.devices.len() * width];
        for (argument, (position, _)) in places {
            let parts = match argument {
                Argument::Input { .. } | Argument::Seed => next_fed.next(),
                Argument::Weight { .. } => next_weight.next().map(|weight| &weight.array.parts),
                Argument::State { name, initial } => variables
                    .and_then(|all| all.get(name))
                    .filter(|v| v.ty == *initial.ty())
                    .map(|v| &v.parts),
            };
            for (slot, part) in
                buffers.iter_mut().skip(*position).step_by(width).zip(parts.into_iter().flatten())
            {
                *slot = part.as_ref().or(*slot);
            }
        }
        let buffers: Vec<_> = buffers.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::Input("the session's variables do not have the types that the program expects".into())
        })?;
        then(&buffers)
    }
}

impl Executable {
    /// Moves the variables that another program left on other devices, or in another layout.
    fn fetch_variables(&self, variables: &mut Variables) -> Result<()> {
        for (argument, (_, layout)) in self.program.arguments.iter().zip(&self.mesh.arguments) {
            if let Argument::State { name, .. } = argument
                && let Some(array) = variables.get_mut(name).filter(|array| !array.lies(&self.engine, layout))
            {
                *array = Array::new(&self.engine, &array.to_host()?, layout, Access::Write)?;
            }
        }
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
