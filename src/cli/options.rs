//! Options that several commands share.

use std::fmt::Display;
use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::io::{self, Format};
use crate::{
    DType, Device, LoadOptions, Model, Port, Precision, Selection, Signature, Tensor, TensorType, Tensors,
};
use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use serde::Serialize;

#[derive(Args)]
pub struct ModelOptions {
    /// A SavedModel folder, a GraphDef (.pb or .pbtxt), MLIR text (.mlir or .stablehlo), VHLO or a bundle
    pub model: PathBuf,
    /// The tags of the SavedModel's graph [default: the only graph, or serve]
    #[arg(long, value_delimiter = ',', value_name = "TAG,...")]
    tags: Vec<String>,
    /// The tensors of a GraphDef to compute [default: those that no node uses]
    #[arg(long, num_args = 1.., value_name = "TENSOR")]
    fetch: Vec<String>,
    /// Tensors inside the graph to take as inputs, under these names
    #[arg(long, num_args = 1.., value_name = "TENSOR")]
    feed: Vec<String>,
}

impl ModelOptions {
    pub fn open(&self) -> Result<Model> {
        Ok(Model::open_with(&self.model, &self.selection())?)
    }

    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        (selection.tags, selection.fetches) = (self.tags.clone(), self.fetch.clone());
        selection.feeds = self.feed.clone();
        selection
    }
}

/// How a report is printed.
#[derive(Args)]
pub struct JsonOptions {
    /// Print JSON, which has more detail
    #[arg(long)]
    json: bool,
    /// Also write the JSON here, for the Python module
    #[arg(long, hide = true)]
    json_file: Option<PathBuf>,
}

impl JsonOptions {
    pub fn print<W: Write>(
        &self,
        out: &mut W,
        report: &impl Serialize,
        as_text: impl FnOnce(&mut W) -> Result<()>,
    ) -> Result<()> {
        if let Some(path) = &self.json_file {
            io::replace(path, |file| Ok(serde_json::to_writer(file, report)?))?;
        }
        if self.json { Ok(writeln!(out, "{}", serde_json::to_string_pretty(report)?)?) } else { as_text(out) }
    }
}

#[derive(Args)]
pub struct PluginOption {
    /// A PJRT plugin to use in place of the installed one
    #[arg(long, env = "TF2HLO_PLUGIN", value_name = "PATH")]
    pub plugin: Option<PathBuf>,
}

impl PluginOption {
    pub fn open(&self, device: &str) -> Result<Device> {
        Ok(crate::harness::reference::open_device(device, self.plugin.as_deref())?)
    }
}

#[derive(Args)]
pub struct PrecisionOption {
    /// The least accuracy of f32 matrix products and convolutions. The CPU has no tf32, and only it has int8
    #[arg(long, default_value_t, value_parser = precision_parser())]
    pub precision: Precision,
    /// Keep the nodes whose names contain one of these texts in f32, whatever the precision
    #[arg(long, num_args = 1.., value_parser = NonEmptyStringValueParser::new(), value_name = "NODE")]
    pub keep_f32: Vec<String>,
}

/// It lists the names in the help and in completions.
fn precision_parser() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(Precision::NAMES.map(|(name, _)| name)).try_map(|name| name.parse())
}

#[derive(Args)]
pub struct SpreadOptions {
    /// Split the batch over N devices
    #[arg(long, value_name = "N")]
    replicas: Option<NonZeroUsize>,
    /// Shard the weights over N devices, honouring XlaSharding
    #[arg(long, value_name = "N")]
    partitions: Option<NonZeroUsize>,
}

impl SpreadOptions {
    /// The replicas and the partitions.
    pub fn get(&self) -> (usize, usize) {
        [self.replicas, self.partitions].map(|count| count.map_or(0, usize::from)).into()
    }
}

/// How to call a model.
#[derive(Args)]
pub struct CallOptions {
    /// The signature to call [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    pub signature: Option<String>,
    /// The inputs, as .npz, .npy, .safetensors or .json
    #[arg(long, value_name = "FILE")]
    pub inputs: Option<PathBuf>,
    /// Leave out run-time checks such as Assert and index ranges
    #[arg(long)]
    unchecked: bool,
    /// Make random ops repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Honour the model's placements, and run what is placed on each of its devices on this one
    #[arg(long, value_delimiter = ',', value_parser = mapping, value_name = "GPU:0=cuda:1,...")]
    device_map: Vec<(String, String)>,
    #[command(flatten)]
    precision: PrecisionOption,
    #[command(flatten)]
    spread: SpreadOptions,
    #[command(flatten)]
    pub plugin: PluginOption,
}

impl CallOptions {
    pub fn load_options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::default();
        (options.unchecked, options.seed) = (self.unchecked, self.seed);
        (options.precision, options.keep_f32) = (self.precision.precision, self.precision.keep_f32.clone());
        (options.replicas, options.partitions) = self.spread.get();
        for (from, to) in &self.device_map {
            let device = self.plugin.open(to).with_context(|| format!("cannot map `{from}`"))?;
            options.device_map.push((from.clone(), device));
        }
        Ok(options)
    }
}

fn mapping(text: &str) -> Result<(String, String), &'static str> {
    let (from, to) = text.split_once('=').ok_or("expected the model's device and ours, as in GPU:0=cpu:1")?;
    Ok((from.trim().to_owned(), to.trim().to_owned()))
}

/// Reads inputs for a signature. JSON has no element types, so there they are the signature's.
pub fn read_inputs(path: &Path, signature: &Signature) -> Result<Tensors> {
    let mut inputs = io::read(path)?;
    if Format::of(path)? == Format::Json {
        if let Some(name) = io::requested_signature(path).filter(|name| *name != signature.name) {
            bail!(
                "{} is for signature `{name}`, not `{}`\nhelp: pass --signature {name}",
                path.display(),
                signature.name
            );
        }
        for (name, tensor) in &mut inputs {
            let port = signature.input(name)?;
            *tensor = from_json(tensor, port)
                .with_context(|| format!("input `{}` should hold {}", port.name, port.dtype))?;
        }
    }
    Ok(inputs)
}

/// Adds what JSON cannot say: the element type, and the sizes inside an empty list.
pub fn from_json(tensor: &Tensor, port: &Port) -> Result<Tensor> {
    let (dtype, mut dims) = (port.dtype, tensor.dims().to_vec());
    if tensor.count() == 0 {
        dims.extend(port.shape.dims().unwrap_or_default().iter().skip(dims.len()).map(|&size| size.max(0)));
    }
    // A list of nothing but `"NaN"` and `"Infinity"` was read as strings, and `3.0` as a float.
    let spelled =
        |text: &Vec<u8>| std::str::from_utf8(text).ok()?.parse().ok().filter(|x: &f64| !x.is_finite());
    let numbers = tensor.strings().iter().map(spelled).collect::<Option<Vec<_>>>();
    let is_whole =
        || tensor.scalars().all(|x| x.to_f64().fract() == 0.0 && x.to_f64().abs() < 2_f64.powi(53));
    let tensor = match (tensor.dtype(), numbers) {
        (DType::String, Some(numbers)) if dtype.is_float() => Tensor::new(tensor.dims(), &numbers)?,
        (DType::F64, _) if dtype.is_integer() && is_whole() => {
            Tensor::from_scalars(TensorType::new(DType::I64, tensor.dims()), tensor.scalars())?
        }
        _ => tensor.clone(),
    };
    Ok(tensor.convert(dtype)?.reshape(&dims)?)
}

/// Parses `NAME=1..512`, which includes both ends.
pub fn named_range(text: &str) -> Result<(String, RangeInclusive<i64>), &'static str> {
    let parse = || {
        let (name, range) = text.split_once('=')?;
        let (least, most) = range.split_once("..")?;
        let [least, most] = [least, most.trim_start_matches('=')].map(|end| end.trim().parse().ok());
        Some((name.trim().to_owned(), least?..=most?))
    };
    parse().ok_or("expected a name and both ends, as in length=1..512")
}

/// Parses `NAME=1x224x224x3`. The name may be left out for a model with one input.
pub fn named_shape<S: FromStr<Err: Display>>(text: &str) -> Result<(String, S), String> {
    let (name, shape) = text.rsplit_once('=').unwrap_or((io::UNNAMED, text));
    Ok((name.to_owned(), shape.parse().map_err(|error| format!("{error}"))?))
}
