//! A plan's device cluster as the source of a model of its own.

use tf2hlo_program::{Cluster, Constant, Plan, Signature};
use tf2hlo_tensor::Tensors;

use crate::error::{Result, invalid};
use crate::import::{Imported, Saved, Source};
use crate::ir::Context;
use crate::legalize::{Contents, Table};

struct Part {
    signature: Signature,
    mlir: String,
    weights: Tensors,
    resources: Saved,
}

pub fn source_of(plan: &Plan, cluster: &Cluster) -> Result<Box<dyn Source>> {
    let tensor =
        |index: usize| plan.tensors.get(index).cloned().ok_or_else(|| invalid!("the plan lacks a tensor"));
    let contents = |constant| match constant {
        Constant::Tensor(index) => tensor(index).map(Contents::Variable),
        Constant::Table { keys, values } => {
            Ok(Contents::Table(Table { keys: tensor(keys)?, values: tensor(values)? }))
        }
    };
    let part = Part {
        signature: cluster.signature.clone(),
        mlir: cluster.mlir.clone(),
        weights: cluster
            .weights
            .iter()
            .map(|(name, index)| Ok((name.clone(), tensor(*index)?)))
            .collect::<Result<_>>()?,
        resources: cluster.resources.iter().map(|(name, it)| (name.clone(), contents(*it))).collect(),
    };
    Ok(Box::new(part))
}

impl Source for Part {
    fn signature_names(&self) -> Vec<String> {
        vec![self.signature.name.clone()]
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        name: &str,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let imported = Imported {
            module: context.parse(&self.mlir, name)?,
            inputs: self.signature.inputs.iter().map(|port| port.name.clone()).collect(),
            constants: self.weights.clone(),
        };
        Ok((self.signature.clone(), imported))
    }

    fn saved(&self, _: &Context, _: &[String]) -> Result<Saved> {
        Ok(self.resources.clone())
    }
}
