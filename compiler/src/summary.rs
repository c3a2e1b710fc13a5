//! What a signature is made of, and what in it is not supported.

use std::collections::BTreeMap;

use itertools::Itertools;
use tf2hlo_tensor::{DType, TensorType};

use crate::error::{Error, Refusal, Result};
use crate::ir::Context;
use crate::legalize::Contents;
use crate::model::Model;
use crate::split;
use crate::survey::{Extent, refusals_of};

/// The part of a model that one signature uses.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Variables and large constants.
    pub weights: Vec<(String, TensorType)>,
    /// How often each op occurs, once calls are inlined and dead nodes are gone.
    pub ops: BTreeMap<String, usize>,
    /// Every cause of a refusal that does not depend on the inputs.
    pub unsupported: Vec<Refusal>,
    /// A line for each cluster of the host or a device, unless the signature is one program.
    pub clusters: Vec<String>,
}

impl Model {
    pub fn summarize(&self, name: &str) -> Result<Summary> {
        let (context, signature) = (Context::new(), self.signature(Some(name))?);
        let prepared = self.prepared_whole(signature)?;
        let imported = prepared.module.load(&context)?;
        let mut summary = Summary::default();
        for op in imported.module.functions().into_iter().flat_map(|function| function.body.walk()) {
            // The conversion of a condition is a part of its branch or loop.
            if op.next().is_some() && (op.name() != "tf.ToBool" || op.shown_name() == "ToBool") {
                *summary.ops.entry(op.shown_name()).or_default() += 1;
            }
        }
        let contents = summary.note(prepared.resources(&self.initial), name)?;
        let variables = contents.into_iter().flatten().filter_map(|(name, contents)| match contents {
            Contents::Variable(value) if value.dtype() != DType::String => Some((name, value)),
            _ => None,
        });
        summary.weights = variables
            .chain(&imported.constants)
            .map(|(name, value)| (name.clone(), value.ty().clone()))
            .collect();
        summary.weights.sort_by(|a, b| a.0.cmp(&b.0));

        let plan_without = |refused| {
            self.plan_of(
                signature,
                prepared,
                split::Options { unchecked: false, device_map: Vec::new(), refused },
            )
        };
        let planned = |contents| match plan_without(Vec::new())? {
            None => plan_without(self.refused_for_a_sample(signature, contents)?),
            plan => Ok(plan),
        };
        let plan = contents.map(|contents| summary.note(planned(contents), name)).transpose()?.flatten();
        match plan {
            None => summary.add(self.survey(signature, contents, Extent::Unplanned)?),
            Some(None) => summary.add(self.survey(signature, contents, Extent::Whole)?),
            Some(Some(plan)) => {
                summary.clusters = plan.describe();
                for cluster in &plan.clusters {
                    let part = Self::of_cluster(&plan, cluster)?;
                    let signature = part.signature(None)?;
                    let contents = part.prepared_whole(signature)?.resources(&part.initial)?;
                    summary.add(part.survey(signature, Some(contents), Extent::Cluster)?);
                }
            }
        }
        Ok(summary)
    }
}

impl Summary {
    /// Lists the causes of a stage's refusal, so that the other stages can add theirs.
    fn note<T>(&mut self, outcome: Result<T>, signature: &str) -> Result<Option<T>> {
        match outcome {
            Err(error @ (Error::Nodes { .. } | Error::Unsupported(_) | Error::NotConstant { .. })) => {
                self.add(refusals_of(error, signature));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn add(&mut self, refusals: Vec<Refusal>) {
        let all = std::mem::take(&mut self.unsupported).into_iter().chain(refusals);
        self.unsupported = all.unique_by(|refusal| (refusal.node.clone(), refusal.op.clone())).collect();
    }

    /// The way out, for those of the causes that have one.
    #[doc(hidden)]
    pub fn help(&self) -> Option<String> {
        crate::error::how_to_register(&self.unsupported)
    }
}
