//! `tf2hlo run`.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::io::{self, Format};
use crate::{DType, Port, Shape, Tensors};
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use super::options::{CallOptions, ModelOptions, from_json, read_inputs};
use super::report;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    /// The device to run on: cpu, cuda, tpu, reference, or plugin with --plugin; cuda:1 is the second GPU
    #[arg(long, default_value = "cpu")]
    device: String,
    /// Call the signature this many times, and keep the last outputs
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..), value_name = "N")]
    steps: u64,
    /// Set variables from this file before the first call
    #[arg(long, value_name = "FILE")]
    load_state: Option<PathBuf>,
    /// Write the variables to this file after the last call, as .safetensors, .npz or .json
    #[arg(long, value_name = "FILE")]
    save_state: Option<PathBuf>,
    /// Write the outputs here, as .npz, .npy, .safetensors or .json [default: print them]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Run {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        for path in self.output.iter().chain(&self.save_state) {
            Format::of(path)?;
        }
        let (model, name) = (self.model.open()?, self.call.signature.as_deref());
        let signature = model.signature(name)?;
        let inputs = self.call.inputs.as_ref().map(|path| read_inputs(path, signature)).transpose()?;
        let inputs = signature.conform(&inputs.unwrap_or_default())?;
        let variables = model.variables().to_vec();
        if let (Some(path), Some(port)) =
            (&self.save_state, variables.iter().find(|it| it.dtype == DType::String))
        {
            let is_json = Format::of(path)? == Format::Json;
            ensure!(is_json, "`{}` holds strings, so --save-state needs a .json file", port.name);
        }
        let model = model.load_with(&self.call.plugin.open(&self.device)?, &self.call.load_options()?);
        if let Some(path) = &self.load_state {
            let loaded = read_state(path, &variables).and_then(|state| Ok(model.set_state(&state)?));
            loaded.with_context(|| format!("cannot load {}", path.display()))?;
        }

        let mut outputs = Default::default();
        for _ in report::progress(self.steps).wrap_iter(0..self.steps) {
            outputs = model.run(name, &inputs)?;
        }

        // Neither file is replaced until both are written.
        let state = self.save_state.map(|path| anyhow::Ok(io::stage(&path, &model.state()?)?)).transpose()?;
        match &self.output {
            Some(path) => io::write(path, &outputs)?,
            None => outputs.iter().try_for_each(|(name, tensor)| writeln!(out, "{name}: {tensor}"))?,
        }
        Ok(state.map_or(Ok(()), io::Staged::commit)?)
    }
}

fn read_state(path: &Path, variables: &[Port]) -> Result<Tensors> {
    let mut state = io::read(path)?;
    if Format::of(path)? == Format::Json {
        for (name, tensor) in &mut state {
            // What else a state holds are the counters of random ops.
            let counter = Port::new(name, DType::U64, Shape::new(&[]));
            let port = variables.iter().find(|port| port.name == *name).unwrap_or(&counter);
            *tensor =
                from_json(tensor, port).with_context(|| format!("`{name}` should hold {}", port.dtype))?;
        }
    }
    Ok(state)
}
