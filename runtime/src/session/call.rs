//! One call of a program.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tf2hlo_program::{Argument, Input, OpenSizes, Outcome, Program};
use tf2hlo_tensor::strided;
use tf2hlo_tensor::{Tensor, Tensors};

use super::array::{self, Array, Parts};
use super::resident::{self, resized};
use super::{Executable, Transaction};
use crate::device::Object;
use crate::{Error, Result};

/// Devices that started two programs in different orders would wait for each other for ever.
static COLLECTIVES: Mutex<()> = Mutex::new(());

impl Transaction<'_> {
    /// Runs a program on inputs that it accepts.
    pub fn call(&mut self, executable: &Executable, inputs: &Tensors) -> Result<Tensors> {
        self.call_keeping(executable, inputs, false)
    }

    /// If `keeps`, the outputs of one device stay there, as [`resident`] describes.
    pub(crate) fn call_keeping(
        &mut self,
        executable: &Executable,
        inputs: &Tensors,
        keeps: bool,
    ) -> Result<Tensors> {
        let program = &executable.program;
        if !program.accepts(inputs) {
            let expected = program.describe_inputs();
            return Err(Error::Input(format!("the program was compiled for {expected}")));
        }
        if let Some(open) = &program.open {
            return self.call_padded(executable, open, inputs, keeps);
        }
        let counted = program.rows.as_ref().and_then(|rows| Some((rows, rows.count(inputs)?)));
        let Some((rows, count)) = counted.filter(|(rows, count)| *count < rows.capacity) else {
            return self.call_exactly(executable, inputs, &[], keeps);
        };
        let mut padded = inputs.clone();
        for name in &rows.inputs {
            // Zeros could fail a check that the real rows pass.
            padded[name] = strided::repeat_last_row(&resident::fetch(&inputs[name])?, rows.capacity)?;
        }
        let mut outputs = self.call_exactly(executable, &padded, &[], false)?;
        for place in &rows.outputs {
            let Some(output) = outputs.get_mut(&place.output) else { continue };
            let mut dims = output.dims().to_vec();
            dims.iter_mut().skip(place.axis).take(1).for_each(|size| *size = count * place.per_row);
            *output = strided::block(output, &vec![0; dims.len()], &dims)?;
        }
        Ok(outputs)
    }

    /// Fills the inputs up to the program's capacities, and cuts the outputs to their true sizes.
    fn call_padded(
        &mut self,
        executable: &Executable,
        open: &OpenSizes,
        inputs: &Tensors,
        keeps: bool,
    ) -> Result<Tensors> {
        let unfit = || Error::Input("the inputs' sizes do not fit the program".to_owned());
        let (symbols, mut padded) = (open.region.bind(inputs).ok_or_else(unfit)?, Tensors::new());
        for Input { name, ty, .. } in &executable.program.inputs {
            padded.insert(name.clone(), resized(inputs.get(name).ok_or_else(unfit)?, &ty.dims)?);
        }
        let mut outputs = self.call_exactly(executable, &padded, &symbols, keeps)?;
        for (name, sizes) in &open.outputs {
            let dims: Option<Vec<_>> = sizes.iter().map(|size| size.evaluate(&symbols)).collect();
            let (output, dims) = outputs.get_mut(name).zip(dims).ok_or_else(unfit)?;
            *output = resized(output, &dims)?;
        }
        Ok(outputs)
    }

    fn call_exactly(
        &mut self,
        executable: &Executable,
        inputs: &Tensors,
        symbols: &[i64],
        keeps: bool,
    ) -> Result<Tensors> {
        let Executable { program, mesh, engine, .. } = executable;
        if program.results.iter().any(|(outcome, _)| matches!(outcome, Outcome::State(_))) {
            self.start_writing()?;
        }
        let results = self.with_arguments(executable, inputs, symbols, |buffers| {
            let _in_order = (mesh.devices.len() > 1).then(|| COLLECTIVES.lock());
            engine.execute(&executable.code, buffers)
        })?;
        let mut results: Parts = results.into_iter().map(Some).collect();
        let (width, mut outputs) = (executable.arity[1], Tensors::new());
        for ((outcome, ty), (position, layout)) in program.results.iter().zip(&mesh.results) {
            let only_part = results.get_mut(*position).filter(|_| mesh.devices.len() == 1);
            let array =
                |parts| Array { engine: engine.clone(), ty: ty.clone(), layout: layout.clone(), parts };
            let stays = keeps && *outcome != Outcome::Status && resident::is_worth_keeping(ty);
            let tensor = match (outcome, only_part) {
                (Outcome::State(name), _) => {
                    let parts = results.iter_mut().skip(*position).step_by(width).map(Option::take).collect();
                    self.write(name, Arc::new(array(parts)));
                    continue;
                }
                (_, part) => match part.and_then(Option::take) {
                    Some(result) if stays => resident::keep(array(vec![Some(result)])),
                    Some(result) => engine.take(result, ty)?,
                    None => array::gather(&**engine, ty, layout, |device| {
                        results.get(device * width + position)?.as_ref()
                    })?,
                },
            };
            match outcome {
                Outcome::Output(name) => drop(outputs.insert(name.clone(), tensor)),
                _ => check_status(program, &tensor)?,
            }
        }
        Ok(outputs)
    }

    /// For each device, the bytes of each buffer that it is given in a call with full rows.
    pub fn footprint(&mut self, executable: &Executable, inputs: &Tensors) -> Result<Vec<Vec<u64>>> {
        self.with_arguments(executable, inputs, &[], |buffers| {
            let sizes =
                |device: &[&Object]| device.iter().map(|buffer| executable.engine.bytes(buffer)).collect();
            buffers.chunks(executable.arity[0].max(1)).map(sizes).collect()
        })
    }

    /// Gives `then` the buffers of the first device, those of the second, and so on.
    fn with_arguments<T>(
        &mut self,
        executable: &Executable,
        inputs: &Tensors,
        symbols: &[i64],
        then: impl FnOnce(&[&Object]) -> Result<T>,
    ) -> Result<T> {
        let Executable { program, mesh, engine, .. } = executable;
        let missing = || Error::Input("the program takes an argument that the call does not have".into());
        let (mut arrays, mut weights) = (Vec::new(), executable.weights.iter());
        for (argument, (_, layout)) in program.arguments.iter().zip(&mesh.arguments) {
            arrays.push(match argument {
                Argument::Input { name } => {
                    let input = inputs.get(name).ok_or_else(missing)?;
                    match resident::array_of(input).filter(|array| array.is_laid_out(engine, layout)) {
                        Some(array) => array.clone(),
                        None => Array::new(engine, &resident::fetch(input)?, layout)?,
                    }
                }
                Argument::Seed => {
                    let seed = Tensor::new(&[], &[self.session.seed.load(Ordering::Relaxed)])?;
                    Array::new(engine, &seed, layout)?
                }
                Argument::Sizes => {
                    Array::new(engine, &Tensor::new(&[symbols.len() as i64], symbols)?, layout)?
                }
                Argument::Weight { .. } => {
                    weights.next().and_then(|weight| weight.array.get()).ok_or_else(missing)?.clone()
                }
                Argument::State { name, initial } => self.read(name, initial, engine, layout)?,
            });
        }
        let width = executable.arity[0];
        let mut buffers = vec![None; mesh.devices.len() * width];
        for (array, (position, _)) in arrays.iter().zip(&mesh.arguments) {
            for (slot, part) in buffers.iter_mut().skip(*position).step_by(width).zip(&array.parts) {
                *slot = part.as_ref().or(*slot);
            }
        }
        then(&buffers.into_iter().collect::<Option<Vec<_>>>().ok_or_else(missing)?)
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
