//! Looking inside a signature, for `tf2hlo compare`.
//!
//! A probed model is an ordinary one whose source gives other inputs and outputs, so whatever
//! runs the model runs it too.

mod graph;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tf2hlo_program::{Port, Signature};
use tf2hlo_targets::Precision;
use tf2hlo_tensor::{DType, Shape, Tensors};

use crate::Model;
use crate::error::{Result, invalid};
use crate::import::{self, Imported, MAIN, Selection, Source};
use crate::ir::{Attr, Context, Cursor, Module};
use crate::registry;
use crate::rules::OPS;
pub use graph::{Graph, Inner};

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
    original: Signature,
    signature: Signature,
}

impl Model {
    pub fn open_probed(path: &Path, selection: &Selection, graph: &Graph, probe: Probe) -> Result<Self> {
        let source = import::open(path, selection)?;
        let found = source.signatures().into_iter().find(|(name, _)| *name == probe.signature);
        let original = found.ok_or_else(|| invalid!("there is no signature `{}`", probe.signature))?.1?;
        let port = |&tensor: &usize| {
            let dtype = graph.tensors.get(tensor).and_then(|inner| inner.dtype);
            dtype.map(|dtype| Port::new(Probe::name(tensor), dtype, Shape::UNKNOWN)).ok_or_else(changed)
        };
        let mut signature = original.clone();
        signature.inputs.extend(probe.feeds.iter().flatten().map(port).collect::<Result<Vec<_>>>()?);
        if let Some(outputs) = &probe.outputs {
            signature.outputs = outputs.iter().map(port).try_collect()?;
        }
        Self::of_source(Box::new(Probed { source, probe, original, signature }))
    }
}

fn changed() -> crate::Error {
    invalid!("the model changed while it was being compared")
}

impl Source for Probed {
    /// The other signatures stay, since they decide which variables are weights.
    fn signatures(&self) -> Vec<(String, Result<Signature>)> {
        let mut all = self.source.signatures();
        all.retain(|(name, _)| *name != self.signature.name);
        all.push((self.signature.name.clone(), Ok(self.signature.clone())));
        all
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &Signature,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<Imported<'c>> {
        let probe = &self.probe;
        if signature.name != probe.signature {
            return self.source.import(context, signature, given);
        }
        let mut imported =
            self.source.import(context, &self.original, &|name| probe.given.iter().any(|it| it == name))?;
        let (graph, places) = graph::list(&imported)?;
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
        Ok(imported)
    }

    fn saved_variables(&self, context: &Context, names: &[String]) -> Result<Tensors> {
        self.source.saved_variables(context, names)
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
