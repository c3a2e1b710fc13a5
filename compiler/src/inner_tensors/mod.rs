//! Looking inside a signature, for `tf2hlo compare`.
//!
//! A probed model is an ordinary one whose source gives other inputs and outputs, so whatever
//! runs the model runs it too.

mod graph;
mod stop;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_program::{Port, Signature};
use tf2hlo_targets::Precision;
use tf2hlo_tensor::{DType, Shape};

use crate::error::{Error, Result, invalid};
use crate::import::{self, Imported, Saved, Selection, Source};
use crate::ir::{Attr, Context, Cursor, MAIN, Module};
use crate::model::Model;
use crate::registry;
use crate::rules::OPS;
pub use graph::{Graph, Inner};
pub use stop::Stop;

/// Changes to one signature. Tensors are numbered as in its [`Graph`].
#[derive(Clone, Default)]
pub struct Probe {
    pub signature: String,
    /// The inputs that calls will give.
    pub given: Vec<String>,
    /// The tensors to give in place of the signature's outputs.
    pub outputs: Option<Vec<usize>>,
    /// Tensors that become inputs. If set, only what lies between them and the outputs is kept.
    pub feeds: Option<Vec<usize>>,
    /// What the f32 operands of products are rounded to.
    pub precision: Precision,
}

impl Probe {
    /// The name of the input or output that stands for a tensor.
    pub fn name(tensor: usize) -> String {
        format!("tensor{tensor}")
    }
}

struct Probed {
    source: Box<dyn Source>,
    probe: Probe,
    stops: Vec<Stop>,
    /// Those that the probe adds, and those that it puts in place of the signature's.
    inputs: Vec<Port>,
    outputs: Option<Vec<Port>>,
}

impl Model {
    pub fn open_probed(path: &Path, selection: &Selection, graph: &Graph, probe: Probe) -> Result<Self> {
        let port = |&tensor: &usize| {
            let dtype = graph.tensors.get(tensor).and_then(|inner| inner.dtype);
            dtype.map(|dtype| Port::new(Probe::name(tensor), dtype, Shape::UNKNOWN)).ok_or_else(changed)
        };
        let inputs = probe.feeds.iter().flatten().map(port).try_collect()?;
        let outputs =
            probe.outputs.as_ref().map(|outputs| outputs.iter().map(port).try_collect()).transpose()?;
        Ok(Self::of_source(Box::new(Probed {
            source: import::open(path, selection)?,
            probe,
            stops: graph.stops.clone(),
            inputs,
            outputs,
        })))
    }
}

fn changed() -> Error {
    invalid!("the model changed while it was being compared")
}

impl Source for Probed {
    /// The other signatures stay, since they decide which variables are weights.
    fn signature_names(&self) -> Vec<String> {
        self.source.signature_names()
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        name: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let probe = &self.probe;
        if name != probe.signature {
            return self.source.import(context, name, given);
        }
        let (mut signature, mut imported) =
            self.source.import(context, name, &|name| probe.given.iter().any(|it| it == name))?;
        signature.inputs.extend(self.inputs.iter().cloned());
        signature.outputs = self.outputs.clone().unwrap_or(signature.outputs);
        let (graph, places) = graph::list(&imported, &self.stops)?;
        let main = imported.module.function(MAIN)?;
        let value = |&tensor: &usize| places.get(tensor).and_then(|place| place.value).ok_or_else(changed);
        if let (Some(outputs), Some(end)) = (&probe.outputs, main.body.terminator()) {
            let results: Vec<_> = outputs.iter().map(value).try_collect()?;
            Cursor::Before(end).make(end.location(), end.name(), &results, &[]);
            end.erase();
            if let Some(feeds) = &probe.feeds {
                for feed in feeds {
                    value(feed)?.replace_with(main.body.add_argument(value(feed)?.ty()));
                    imported.inputs.push(Probe::name(*feed));
                }
                let kept = graph.ancestors(outputs, |tensor| feeds.contains(&tensor));
                let kept = kept.into_iter().filter(|tensor| !feeds.contains(tensor));
                let mut kept: FxHashSet<_> = kept.filter_map(|tensor| places[tensor].op).collect();
                for op in main.body.operations().into_iter().rev().skip(1) {
                    if !kept.remove(&op) && !op.is_used() {
                        op.erase();
                    }
                }
            }
            main.update_type();
        }
        round_products(imported.module, probe.precision);
        Ok((signature, imported))
    }

    fn computed_inputs(&self, signature: &str) -> Vec<String> {
        self.source.computed_inputs(signature)
    }

    fn saved(&self, context: &Context, names: &[String]) -> Result<Saved> {
        self.source.saved(context, names)
    }

    fn import_init<'c>(&self, context: &'c Context) -> Result<Option<Imported<'c>>> {
        self.source.import_init(context)
    }

    fn assets(&self) -> Vec<PathBuf> {
        self.source.assets()
    }
}

fn round_products(module: Module, precision: Precision) {
    let mantissa = match precision {
        Precision::Tf32 => 10,
        Precision::Bf16 => 7,
        _ => return,
    };
    for op in module.body.walk() {
        for (position, x) in registry::operands(op, OPS.facts(op.name()).multiplies) {
            if x.ty().dtype() == Some(DType::F32) {
                let rounded =
                    Cursor::Before(op).make(op.location(), "tf.XlaReducePrecision", &[x], &[x.ty().clone()]);
                rounded.set_attr("exponent_bits", &Attr::Int(8));
                rounded.set_attr("mantissa_bits", &Attr::Int(mantissa));
                op.set_operand(position, rounded.results()[0]);
            }
        }
    }
}
