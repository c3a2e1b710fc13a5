//! `tf2hlo compile`.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::{Dim, Model, OpenShape, Request, Signature, Stage, Target, ranges};
use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use indexmap::IndexMap;
use itertools::Itertools;

use super::options::{
    ModelOptions, PluginOption, PrecisionOption, SpreadOptions, named_range, named_shape, read_inputs,
};
use super::report;

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    model: ModelOptions,
    /// The signature to compile; repeat it for several [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Vec<String>,
    /// An input's shape. NAME may have a *, and sizes between commas may be names, as in
    /// 'input_*=batch,length'. Naming an input again adds a program for that shape
    #[arg(long, num_args = 1.., value_parser = named_shape::<OpenShape>, value_name = "NAME=1x224x224x3")]
    shape: Vec<(String, OpenShape)>,
    /// The values that a named size may have, with both ends. A bundle needs one for each name
    #[arg(long, num_args = 1.., value_parser = named_range, value_name = "SIZE=1..512")]
    range: Vec<(String, RangeInclusive<i64>)>,
    /// Example inputs, which give shapes, and values where ops need them. Each file adds a program
    #[arg(long, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// What to compile for: cpu, a level such as cpu:x86-64-v3, a GPU such as cuda:h100, or a TPU slice such as
    /// tpu:v5e:2x2. Repeat it for several [default: cpu for a bundle, and no target's tuning for text]
    #[arg(long)]
    target: Vec<String>,
    /// Compile for the NVIDIA GPU that this GpuTargetConfigProto, as text, describes
    #[arg(long, value_name = "FILE")]
    gpu_spec: Vec<PathBuf>,
    #[command(flatten)]
    precision: PrecisionOption,
    #[command(flatten)]
    spread: SpreadOptions,
    /// Leave out tf2hlo's CPU kernels, so that a bundle for the CPU also runs on any other device
    #[arg(long)]
    portable: bool,
    /// What to write
    #[arg(long, default_value = "bundle")]
    emit: Emit,
    /// The oldest StableHLO that is to read --emit vhlo [default: 1.4.0]
    #[arg(long, value_name = "VERSION")]
    vhlo_version: Option<String>,
    /// For a signature that needs the host, the device cluster to write as text
    #[arg(long, value_name = "N")]
    cluster: Option<usize>,
    /// Put weights into the text, and not into a .safetensors file beside it
    #[arg(long)]
    embed_weights: bool,
    /// Leave out run-time checks such as Assert and index ranges
    #[arg(long)]
    unchecked: bool,
    #[command(flatten)]
    plugin: PluginOption,
    /// The file to write; `-` prints text
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// Executables, StableHLO and weights in one file
    Bundle,
    /// TensorFlow's ops, as MLIR
    Tf,
    /// CHLO and StableHLO, straight from the rules
    Chlo,
    /// Optimized StableHLO
    Stablehlo,
    /// The same program as XLA's HLO text
    Hlo,
    /// The same program as portable bytecode, which later versions of StableHLO read too
    Vhlo,
}

impl Compile {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let is_vhlo = matches!(self.emit, Emit::Vhlo);
        ensure!(is_vhlo || self.vhlo_version.is_none(), "--vhlo-version needs --emit vhlo");
        let mut targets = self.targets()?;
        let model = self.model.open()?;
        let mut requests = self.requests(&model)?;
        self.note_misleading_name();
        let stage = match self.emit {
            Emit::Tf => Stage::Tf,
            Emit::Chlo => Stage::Chlo,
            Emit::Stablehlo | Emit::Vhlo => Stage::StableHlo,
            Emit::Hlo => Stage::Hlo,
            Emit::Bundle => return self.bundle(&model, &requests, &targets, out),
        };
        let [request] = &mut requests[..] else {
            bail!(
                "text holds one program, and {} were asked for\nhelp: give one signature and one shape for each input",
                requests.len()
            );
        };
        ensure!(targets.len() <= 1, "text holds one program, so give at most one target");
        request.target = targets.pop();
        let (text, weights) = match self.cluster {
            Some(index) => model.emit_cluster(request, index, stage, self.embed_weights)?,
            None => model.emit(request, stage, self.embed_weights)?,
        };
        let code =
            if is_vhlo { crate::to_vhlo(&text, self.vhlo_version.as_deref())? } else { text.into_bytes() };
        if self.output == Path::new("-") {
            return Ok(out.write_all(&code)?);
        }
        Ok(crate::write_with_weights(&self.output, &code, &weights)?)
    }

    /// `--emit` decides what is written, whatever the file is called.
    fn note_misleading_name(&self) {
        let (shown, extension) = (self.output.display(), self.output.extension().unwrap_or_default());
        match (self.emit, extension.to_ascii_lowercase().to_str()) {
            (Emit::Bundle, Some("mlir" | "stablehlo" | "hlo" | "txt")) => {
                tracing::warn!(
                    "{shown} will be a binary bundle; for text, pass --emit stablehlo or --emit hlo"
                );
            }
            (Emit::Bundle, _) => {}
            (_, Some("hlopkg")) => tracing::warn!("{shown} will be text; for a bundle, leave out --emit"),
            _ => {}
        }
    }

    fn targets(&self) -> Result<Vec<Target>> {
        // Beside a description, `cuda` does not mean this machine's GPU.
        let named = self.target.iter().filter(|name| self.gpu_spec.is_empty() || *name != "cuda");
        let targets = named.map(|name| name.parse()).chain(self.gpu_spec.iter().map(Target::from_gpu_spec));
        Ok(targets.map_ok(|target| target.with_precision(self.precision.precision)).try_collect()?)
    }

    fn bundle(
        &self,
        model: &Model,
        requests: &[Request],
        targets: &[Target],
        out: &mut impl Write,
    ) -> Result<()> {
        ensure!(
            self.output != Path::new("-"),
            "a bundle cannot be printed; name a file, or pass --emit stablehlo"
        );
        ensure!(self.cluster.is_none(), "a bundle holds every cluster, so --cluster needs --emit");
        let targets = if targets.is_empty() {
            &[Target::Cpu.with_precision(self.precision.precision)]
        } else {
            targets
        };
        let bundle = model.compile_for(targets, requests, self.plugin.plugin.as_deref())?;
        bundle.write(&self.output)?;
        writeln!(
            out,
            "wrote {} ({})",
            self.output.display(),
            report::size(self.output.metadata()?.len() as usize)
        )?;
        for compiled in bundle.programs() {
            let (program, placement) = (compiled.program, report::placement(&compiled));
            writeln!(out, "  {}({}) {placement}", program.signature, program.describe_inputs())?;
        }
        Ok(())
    }

    /// One request for each signature and each set of shapes.
    fn requests(&self, model: &Model) -> Result<Vec<Request>> {
        let names = if self.signature.is_empty() {
            vec![None]
        } else {
            self.signature.iter().unique().map(Some).collect()
        };
        let signatures: Vec<_> =
            names.into_iter().map(|name| model.signature(name.map(String::as_str))).try_collect()?;
        // Each signature takes the inputs that it has, and one that none has is an error.
        let is_for = |signature: &Signature, name: &str| {
            let has = |signature: &Signature| ranges::inputs_named(signature, name).is_ok();
            has(signature) || !signatures.iter().any(|other| has(other))
        };
        let named = self.shape.iter().flat_map(|(_, shape)| &shape.0).collect_vec();
        for (index, (name, _)) in self.range.iter().enumerate() {
            ensure!(
                named.contains(&&Dim::Named(name.clone())),
                "--range names `{name}`, and no --shape has that size"
            );
            ensure!(
                self.range[..index].iter().all(|(other, _)| other != name),
                "--range {name} is given twice"
            );
        }
        for dim in named.iter().filter(|_| matches!(self.emit, Emit::Bundle)) {
            if let Dim::Named(name) = dim {
                let has_range = self.range.iter().any(|(known, _)| known == name);
                ensure!(
                    has_range,
                    "a bundle needs a range for the size `{name}`\nhelp: add --range {name}=1..64"
                );
            }
        }
        let mut requests = Vec::new();
        for signature in &signatures {
            let mut shapes: IndexMap<&String, Vec<&OpenShape>> = IndexMap::new();
            for (name, shape) in self.shape.iter().filter(|(name, _)| is_for(signature, name)) {
                let name = if name.contains('*') { name } else { &signature.input(name)?.name };
                shapes.entry(name).or_default().push(shape);
            }
            let count = shapes.values().map(Vec::len).chain([self.inputs.len(), 1]).max().unwrap_or(1);
            for index in 0..count {
                let mut request = Request::default();
                (request.signature, request.unchecked) = (Some(signature.name.clone()), self.unchecked);
                request.keep_f32.clone_from(&self.precision.keep_f32);
                request.portable = self.portable;
                (request.replicas, request.partitions) = self.spread.get();
                for (&name, shapes) in &shapes {
                    let shape = *nth(shapes, index, count, &format!("--shape {name}"))?;
                    match shape.fixed() {
                        Some(fixed) => drop(request.shapes.insert(name.clone(), fixed)),
                        None => drop(request.open_shapes.insert(name.clone(), shape.clone())),
                    }
                }
                let is_named = |name: &String| {
                    request.open_shapes.values().any(|it| it.0.contains(&Dim::Named(name.clone())))
                };
                request.ranges = self.range.iter().filter(|(name, _)| is_named(name)).cloned().collect();
                if !self.inputs.is_empty() {
                    request.inputs = read_inputs(nth(&self.inputs, index, count, "--inputs")?, signature)?;
                    request.inputs.retain(|name, _| is_for(signature, name));
                }
                requests.push(request);
            }
        }
        Ok(requests)
    }
}

/// The item for program `index` of `count`. One that is given once serves them all.
fn nth<'a, T>(items: &'a [T], index: usize, count: usize, flag: &str) -> Result<&'a T> {
    ensure!(
        [1, count].contains(&items.len()),
        "{flag} is given {} times, expected once or {count} times",
        items.len()
    );
    Ok(&items[index % items.len()])
}
