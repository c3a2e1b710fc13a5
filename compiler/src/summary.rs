//! What a signature is made of, and what in it is not supported.

use std::collections::BTreeMap;

use tf2hlo_tensor::{DType, Shape, TensorType};

use crate::emit::Stage;
use crate::error::{Error, Refusal, Result};
use crate::ir::{Context, WEIGHT};
use crate::legalize::Contents;
use crate::model::Model;
use crate::pipeline::Request;
use crate::rules::OPS;

/// The part of a model that one signature uses.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Variables and large constants.
    pub weights: Vec<(String, TensorType)>,
    /// How often each op occurs, once calls are inlined and dead nodes are gone.
    pub ops: BTreeMap<String, usize>,
    pub unsupported: Vec<Refusal>,
    /// A line for each cluster of the host or a device, unless the signature is one program.
    pub clusters: Vec<String>,
}

impl Model {
    pub fn summarize(&self, name: &str) -> Result<Summary> {
        let (context, signature) = (Context::new(), self.signature(Some(name))?);
        let prepared = self.prepared(signature, &|_| false)?;
        let imported = prepared.module.load(&context)?;
        let mut summary = Summary::default();
        let mut request = Request { signature: Some(name.to_owned()), ..Request::default() };
        let plan = self.plan(&request, Vec::new());
        for op in imported.module.functions().into_iter().flat_map(|function| function.body.walk()) {
            let name = if op.name() == WEIGHT { "Const" } else { op.name().trim_start_matches("tf.") };
            if op.next().is_some() {
                *summary.ops.entry(name.to_owned()).or_default() += 1;
            }
            if matches!(plan, Ok(None)) && !OPS.is_supported(op) {
                summary.add(Refusal {
                    node: op.location().to_string(),
                    op: name.to_owned(),
                    error: OPS.no_lowering(op),
                });
            }
        }
        let contents = match prepared.resources(&self.initial).cloned() {
            Err(Error::Nodes { refusals, .. }) => {
                refusals.into_iter().for_each(|refusal| summary.add(refusal));
                Default::default()
            }
            other => other?,
        };
        let variables = contents.iter().filter_map(|(name, contents)| match contents {
            Contents::Variable(value) if value.dtype() != DType::String => Some((name, value)),
            _ => None,
        });
        summary.weights = variables
            .chain(&imported.constants)
            .map(|(name, value)| (name.clone(), value.ty().clone()))
            .collect();
        summary.weights.sort_by(|a, b| a.0.cmp(&b.0));

        match plan {
            Ok(None) => {}
            Ok(Some(plan)) => return Ok(Summary { clusters: plan.describe(), ..summary }),
            Err(Error::Nodes { refusals, .. }) => {
                refusals.into_iter().for_each(|refusal| summary.add(refusal));
                return Ok(summary);
            }
            Err(other) => return Err(other),
        }

        // Attributes and types are judged by the rules, which need shapes. These are guesses, so
        // only what no shape would cure is kept.
        for port in signature.inputs.iter().filter(|port| !port.optional) {
            let guess = port.shape.dims().unwrap_or(&[1]).iter().map(|&size| if size < 0 { 1 } else { size });
            request.shapes.insert(port.name.clone(), Shape::new(&guess.collect::<Vec<_>>()));
        }
        if let Err(Error::Nodes { refusals, .. }) = self.emit(&request, Stage::Chlo, false) {
            let certain =
                refusals.into_iter().filter(|refusal| matches!(refusal.error, Error::Unsupported(_)));
            certain.for_each(|refusal| summary.add(refusal));
        }
        Ok(summary)
    }
}

impl Summary {
    fn add(&mut self, refusal: Refusal) {
        if !self.unsupported.iter().any(|known| (&known.node, &known.op) == (&refusal.node, &refusal.op)) {
            self.unsupported.push(refusal);
        }
    }
}
