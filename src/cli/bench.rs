//! `tf2hlo bench`.

use std::io::Write;
use std::time::Instant;

use crate::{Model, Shape, Signature, Tensor, TensorType, Tensors};
use anyhow::Result;
use clap::{Args, value_parser};
use itertools::Itertools;
use serde::Serialize;

use super::options::{CallOptions, ModelOptions, named_shape, read_inputs};
use super::report::{self, milliseconds};

const WARM_UP_CALLS: usize = 3;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    /// Without --inputs, the shape of an input [default: 1 for each unknown size]
    #[arg(long, num_args = 1.., value_parser = named_shape, value_name = "NAME=1x224x224x3", conflicts_with = "inputs")]
    shape: Vec<(String, Shape)>,
    /// The devices to time
    #[arg(long, num_args = 1.., default_value = "cpu")]
    device: Vec<String>,
    /// The number of timed calls
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u64).range(1..), value_name = "N")]
    iterations: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Timing {
    device: String,
    iterations: u64,
    /// Reading the model and opening the device.
    load_ms: f64,
    /// It includes compiling, or loading a bundle's executable.
    first_call_ms: f64,
    min_ms: f64,
    median_ms: f64,
    p90_ms: f64,
}

impl Bench {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let mut inputs = None;
        let timings: Vec<_> =
            self.device.iter().map(|device| self.time(device, &mut inputs)).try_collect()?;
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&timings)?)?);
        }
        writeln!(
            out,
            "{:10}{:>12}{:>16}{:>12}{:>12}{:>12}",
            "device", "load ms", "first call ms", "min ms", "median ms", "p90 ms"
        )?;
        for Timing { device, load_ms, first_call_ms, min_ms, median_ms, p90_ms, .. } in timings {
            writeln!(
                out,
                "{device:10}{load_ms:12.1}{first_call_ms:16.1}{min_ms:12.3}{median_ms:12.3}{p90_ms:12.3}"
            )?;
        }
        Ok(())
    }

    fn time(&self, device: &str, inputs: &mut Option<Tensors>) -> Result<Timing> {
        let (start, name) = (Instant::now(), self.call.signature.as_deref());
        let (model, opened) = (self.model.open()?, self.call.plugin.open(device)?);
        let load_ms = milliseconds(start.elapsed());
        let inputs = match inputs {
            Some(inputs) => inputs,
            None => inputs.insert(self.inputs(&model, model.signature(name)?)?),
        };
        let model = model.load_with(&opened, &self.call.load_options()?);
        let call = || {
            let start = Instant::now();
            model.run(name, inputs).map(|_| milliseconds(start.elapsed()))
        };
        let first_call_ms = call()?;
        (0..WARM_UP_CALLS).try_for_each(|_| call().map(drop))?;
        let mut times: Vec<_> =
            report::progress(self.iterations).wrap_iter(0..self.iterations).map(|_| call()).try_collect()?;
        times.sort_by(f64::total_cmp);
        let [min_ms, median_ms, p90_ms] = [0, 50, 90].map(|percent| times[times.len() * percent / 100]);
        Ok(Timing {
            device: device.to_owned(),
            iterations: self.iterations,
            load_ms,
            first_call_ms,
            min_ms,
            median_ms,
            p90_ms,
        })
    }

    fn inputs(&self, model: &Model, signature: &Signature) -> Result<Tensors> {
        if let Some(path) = &self.call.inputs {
            return Ok(signature.conform(&read_inputs(path, signature)?)?);
        }
        let given: Vec<_> = self
            .shape
            .iter()
            .map(|(name, shape)| signature.input(name).map(|port| (port, shape)))
            .try_collect()?;
        let mut programs = model.bundle().into_iter().flat_map(|bundle| bundle.programs());
        let compiled = programs
            .find(|compiled| compiled.program.signature == signature.name)
            .map(|compiled| &compiled.program.inputs);
        let mut inputs = Tensors::new();
        for port in &signature.inputs {
            let given = given.iter().find(|(named, _)| *named == port).map(|(_, shape)| *shape);
            let compiled = compiled.into_iter().flatten().find(|input| input.name == port.name);
            let tensor = match (given, compiled) {
                (None, Some(input)) => input.fixed.clone().map_or_else(|| zeros(input.ty.clone()), Ok)?,
                (None, None) if port.optional => continue,
                _ => {
                    let dims =
                        given.unwrap_or(&port.shape).dims().unwrap_or(&[1]).iter().map(|size| size.abs());
                    zeros(TensorType::new(port.dtype, dims.collect_vec()))?
                }
            };
            inputs.insert(port.name.clone(), tensor);
        }
        let described = inputs.iter().map(|(name, tensor)| format!("{name}: {}", tensor.ty())).join(", ");
        tracing::warn!("no --inputs, so timing zeros: {described}");
        Ok(inputs)
    }
}

fn zeros(ty: TensorType) -> Result<Tensor> {
    anyhow::ensure!(ty.dtype != crate::DType::String, "the model takes strings, so pass --inputs FILE");
    Tensor::build(ty, |_| Ok(()))
}
