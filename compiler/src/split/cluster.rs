//! A plan's device cluster as a model of its own.

use tf2hlo_program::{Cluster, Constant, Plan, Signature};
use tf2hlo_tensor::Tensors;

use crate::Model;
use crate::error::{Result, invalid};
use crate::import::{Imported, Source};
use crate::ir::Context;
use crate::legalize::{Contents, Table};

struct Part {
    signature: Signature,
    mlir: String,
    weights: Tensors,
    resources: Vec<(String, Contents)>,
}

impl Model {
    pub fn of_cluster(plan: &Plan, cluster: &Cluster) -> Result<Self> {
        let tensor = |index: usize| {
            plan.tensors.get(index).cloned().ok_or_else(|| invalid!("the plan lacks a tensor"))
        };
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
            resources: cluster
                .resources
                .iter()
                .map(|(name, it)| Ok((name.clone(), contents(*it)?)))
                .collect::<Result<_>>()?,
        };
        Ok(Self::of_part(Box::new(part), cluster.state.clone()))
    }
}

impl Source for Part {
    fn signatures(&self) -> Vec<(String, Result<Signature>)> {
        vec![(self.signature.name.clone(), Ok(self.signature.clone()))]
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        _: &Signature,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<Imported<'c>> {
        Ok(Imported {
            module: context.parse(&self.mlir, &self.signature.name)?,
            inputs: self.signature.inputs.iter().map(|port| port.name.clone()).collect(),
            constants: self.weights.clone(),
        })
    }

    fn initialized(&self) -> Vec<(String, Contents)> {
        self.resources.clone()
    }
}
