//! One side of a comparison: a model on a device, with its inputs.

use std::cell::RefCell;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use tf2hlo_compiler::{Graph, Probe, Stop};

use super::reference::{self, open_device};
use super::tensorflow::{self, Build, Mode, Worker};
use super::tolerance::Accuracy;
use crate::model::Kind;
use crate::{Device, LoadOptions, Model, Precision, Selection, Signature, Target, Tensor, Tensors};

#[derive(Clone)]
pub struct ModelFile {
    pub path: PathBuf,
    pub selection: Selection,
}

impl ModelFile {
    pub fn open(&self) -> Result<Model> {
        Ok(Model::open_with(&self.path, &self.selection)?)
    }
}

/// A device as the user names it, such as `cpu`, `tensorflow` or `cuda@bf16`.
#[derive(Clone, PartialEq, Eq)]
pub struct DeviceName {
    text: String,
    pub device: String,
    pub precision: Option<Precision>,
}

impl DeviceName {
    pub fn new(device: &str) -> Self {
        Self { text: device.to_owned(), device: device.to_owned(), precision: None }
    }

    pub fn is_tensorflow(&self) -> bool {
        self.tensorflow(Mode::Plain).is_some()
    }

    /// How TensorFlow runs, if this is TensorFlow. The name `tensorflow` alone means `usual`.
    pub fn tensorflow(&self, usual: Mode) -> Option<Mode> {
        match self.device.as_str() {
            tensorflow::NAME => Some(usual),
            tensorflow::DEPLOYED => Some(Mode::Deployed),
            _ => None,
        }
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((device, precision)) = text.split_once('@') else { return Ok(Self::new(text)) };
        if Self::new(device).is_tensorflow() {
            return Err("TensorFlow takes no precision".into());
        }
        let precision = precision.parse().map_err(|error| format!("{error}"))?;
        Ok(Self { text: text.to_owned(), precision: Some(precision), ..Self::new(device) })
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// How models are called, wherever they run.
#[derive(Clone)]
pub struct Setup {
    pub signature: Option<String>,
    pub options: LoadOptions,
    pub plugin: Option<PathBuf>,
}

impl Setup {
    pub fn open(&self, name: &DeviceName) -> Result<(Device, LoadOptions)> {
        let mut options = self.options.clone();
        options.precision = name.precision.unwrap_or(options.precision);
        if name.device == reference::NAME {
            (options.device_map, options.replicas, options.partitions) = Default::default();
        }
        Ok((open_device(&name.device, self.plugin.as_deref())?, options))
    }
}

enum Place {
    Device(Device, LoadOptions),
    TensorFlow(RefCell<Worker>),
}

#[derive(Clone)]
pub struct Side {
    pub label: String,
    pub name: DeviceName,
    pub file: ModelFile,
    pub signature: Signature,
    pub inputs: Tensors,
    /// None for a bundle.
    graph: Option<Graph>,
    /// The accuracy of each tensor of the graph.
    accuracies: Vec<Accuracy>,
    precision: Precision,
    /// Whether the device lacks that precision, so that the model is made to round.
    pub emulates: bool,
    place: Rc<Place>,
    steps: u64,
}

impl Side {
    /// Each run makes `steps` calls, starting from the saved variables.
    pub fn open(
        file: &ModelFile,
        name: &DeviceName,
        setup: &Setup,
        inputs: &Tensors,
        steps: u64,
    ) -> Result<Self> {
        let model = file.open()?;
        let signature = model.signature(setup.signature.as_deref())?.clone();
        let inputs = signature.conform(inputs).with_context(|| file.path.display().to_string())?;
        let given: Vec<_> = inputs.keys().cloned().collect();
        let graph =
            model.source("").ok().map(|model| model.graph(&signature.name, &given, &[])).transpose()?;
        let (place, precision, emulates) = if let Some(mode) = name.tensorflow(Mode::Plain) {
            (Place::TensorFlow(Worker::start(file, mode)?.into()), Precision::F32, false)
        } else {
            let (device, mut options) = setup.open(name)?;
            // So that random ops draw alike on every side.
            options.seed.get_or_insert(0);
            let precision = options.precision;
            // These are how a GPU rounds. The CPU's own bf16 is for products with weights alone.
            let emulates = precision == Precision::Tf32 && *device.target() == Target::Cpu
                || precision == Precision::Bf16 && device.is_reference();
            if emulates {
                options.precision = Precision::F32;
            }
            (Place::Device(device, options), precision, emulates)
        };
        if emulates {
            model.source("emulating a precision")?;
            tracing::warn!("`{name}` emulates its precision, by rounding the operands of products");
        }
        let accuracies = graph.as_ref().map(Accuracy::of_graph).unwrap_or_default();
        let (label, name, file) = (name.to_string(), name.clone(), file.clone());
        Ok(Self {
            label,
            name,
            file,
            signature,
            inputs,
            graph,
            accuracies,
            precision,
            emulates,
            place: place.into(),
            steps,
        })
    }

    /// The same side with one more of its loops stopped early.
    pub fn stopped(&self, stop: Stop) -> Result<Self> {
        let (stops, given) =
            ([&self.graph()?.stops[..], &[stop]].concat(), Vec::from_iter(self.inputs.keys().cloned()));
        let graph =
            self.file.open()?.source("locating a difference")?.graph(&self.signature.name, &given, &stops)?;
        Ok(Self { accuracies: Accuracy::of_graph(&graph), graph: Some(graph), ..self.clone() })
    }

    /// The TensorFlow that has run here, if any.
    pub fn tensorflow(&self) -> Option<Build> {
        let Place::TensorFlow(worker) = &*self.place else { return None };
        worker.borrow().build.clone()
    }

    /// The value of `--device` that runs a model as this side does.
    pub fn device_argument(&self) -> String {
        match self.precision {
            Precision::F32 => self.name.device.clone(),
            precision => format!("{}@{precision}", self.name.device),
        }
    }

    /// Whether `--keep-f32` would change how this side computes an op.
    pub fn has_low_precision(&self, tensor: usize) -> bool {
        let multiplies = self.graph.as_ref().is_some_and(|graph| graph.tensors[tensor].has_precision());
        multiplies && self.precision != Precision::F32 && !self.emulates
    }

    pub fn graph(&self) -> Result<&Graph> {
        Ok(self.graph.as_ref().ok_or(crate::Error::AlreadyCompiled("locating a difference"))?)
    }

    /// The tensor of the graph that is this output.
    pub fn tensor_of(&self, output: &str) -> Option<usize> {
        let index = self.signature.outputs.iter().position(|port| port.name == output)?;
        self.graph.as_ref()?.outputs.get(index).copied()
    }

    /// The least accuracy with which the device computes anything on the way to a tensor.
    pub fn accuracy(&self, tensor: Option<usize>) -> Accuracy {
        let of_types = tensor.and_then(|tensor| self.accuracies.get(tensor).copied());
        of_types.unwrap_or_default().max(Accuracy::of_precision(self.precision))
    }

    pub fn outputs(&self) -> Result<Tensors> {
        self.run(None)
    }

    /// The values of these tensors of the graph, but for any that TensorFlow's graph lacks.
    pub fn inner(&self, tensors: &[usize]) -> Result<IndexMap<usize, Tensor>> {
        let mut values = if tensors.is_empty() { Tensors::new() } else { self.run(Some(tensors))? };
        Ok(tensors
            .iter()
            .filter_map(|&tensor| Some((tensor, values.swap_remove(&Probe::name(tensor))?)))
            .collect())
    }

    fn run(&self, inner: Option<&[usize]>) -> Result<Tensors> {
        let run = || match &*self.place {
            Place::TensorFlow(worker) => {
                let (mut worker, Graph { tensors, stops, .. }) = (worker.borrow_mut(), self.graph()?);
                let inner =
                    inner.map(|inner| inner.iter().map(|&tensor| (tensor, &tensors[tensor])).collect());
                worker.load(&self.signature, &self.inputs, inner, stops)?;
                Ok(worker.call(self.steps, true)?.1)
            }
            Place::Device(..) if inner.is_some() || self.emulates => {
                self.call(self.probed(inner, None)?, Some(&self.signature.name), &self.inputs)
            }
            Place::Device(..) => self.call(self.file.open()?, Some(&self.signature.name), &self.inputs),
        };
        run().with_context(|| format!("on `{}`", self.label))
    }

    /// The model with other outputs, and perhaps cut off at `feeds`.
    pub fn probed(&self, outputs: Option<&[usize]>, feeds: Option<&[usize]>) -> Result<Model> {
        let probe = Probe {
            signature: self.signature.name.clone(),
            given: self.inputs.keys().cloned().collect(),
            outputs: outputs.map(<[usize]>::to_vec),
            feeds: feeds.map(<[usize]>::to_vec),
            precision: if self.emulates { self.precision } else { Precision::F32 },
        };
        let ModelFile { path, selection } = &self.file;
        Ok(Model(Kind::Source(
            tf2hlo_compiler::Model::open_probed(path, selection, self.graph()?, probe)?.into(),
        )))
    }

    /// Runs any model on this side's device.
    pub fn call(&self, model: Model, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        let Place::Device(device, options) = &*self.place else {
            anyhow::bail!("TensorFlow cannot run MLIR")
        };
        let model = model.load_with(device, options);
        Ok((0..self.steps).try_fold(Tensors::new(), |_, _| model.run(signature, inputs))?)
    }
}
