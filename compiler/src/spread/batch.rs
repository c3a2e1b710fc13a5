//! Finding the batch among a job's inputs, and making its size a symbol.

use itertools::Itertools;
use tf2hlo_program::{Expr, Signature, Symbol};
use tf2hlo_tensor::TensorType;

use crate::error::{Result, invalid};
use crate::independence::{self, Independence};
use crate::legalize::{Job, Mode, Open};

pub struct Batch {
    /// The inputs that have rows on their first axis.
    pub inputs: Vec<String>,
    /// The job's open sizes, with `symbol` among them.
    pub open: Open,
    symbol: usize,
}

impl Batch {
    /// The capacity for rows is a multiple of `parts`.
    pub fn new(signature: &Signature, job: &Job, parts: usize) -> Result<Self> {
        let (inputs, mut open) = (batch_inputs(signature, job)?, job.open.cloned().unwrap_or_default());
        let mut place = |name: &String| match open.region.inputs.iter().position(|(it, _)| it == name) {
            Some(at) => at,
            None => {
                let types = job.inputs.iter().flatten().filter(|(it, _)| it == name).take(1);
                let sizes = types.flat_map(|(_, ty)| &ty.dims).map(|&size| size.into()).collect();
                open.region.inputs.push((name.clone(), sizes));
                open.region.inputs.len() - 1
            }
        };
        let mut places = inputs.iter().map(&mut place).collect_vec();
        // Sizes with different names may be equal in the sample.
        let rows = open.region.inputs[places[0]].1[0].clone();
        places.retain(|&at| open.region.inputs[at].1[0] == rows);
        let inputs = places.iter().map(|&at| open.region.inputs[at].0.clone()).collect();

        let symbol = rows.as_symbol().unwrap_or(open.sample.len());
        if let Some(rows) = rows.as_constant() {
            let mut name = Symbol::ROWS.to_owned();
            while open.region.names().contains(&name.as_str()) {
                name.push('_');
            }
            open.region.symbols.push(Symbol { name, range: [rows.min(1), rows] });
            open.sample.push(rows);
            open.capacities.push(rows);
            places.iter().for_each(|&at| open.region.inputs[at].1[0] = Expr::symbol(symbol));
        }
        if let Some(capacity) = open.capacities.get_mut(symbol) {
            *capacity = (*capacity as usize).next_multiple_of(parts) as i64;
            let most = &mut open.region.symbols[symbol].range[1];
            *most = (*capacity).max(*most);
        }
        Ok(Self { inputs, open, symbol })
    }

    /// The sizes that the model declares count for nothing here.
    pub fn judge(&self, job: &Job) -> Result<Independence> {
        let mode = Mode { resized: true, ..job.mode };
        independence::judge(&Job { open: Some(&self.open), mode, ..job.clone() }, self.symbol)
    }

    /// Gives the job's inputs as many rows as there is room for.
    pub fn fill_up(&self, job: &mut Job) {
        for (_, ty) in job.inputs.iter_mut().flatten().filter(|(name, _)| self.inputs.contains(name)) {
            *ty = TensorType::new(ty.dtype, [&[self.open.capacities[self.symbol]], &ty.dims[1..]].concat());
        }
        job.offered.retain(|name, _| !self.inputs.contains(name));
    }
}

/// The inputs whose first axis is the batch: those that leave its size open, or else all, as far
/// as they agree on that size.
fn batch_inputs(signature: &Signature, job: &Job) -> Result<Vec<String>> {
    let sized = job.inputs.iter().flatten().filter_map(|(name, ty)| Some((name, *ty.dims.first()?)));
    let is_open = |(name, _): &(&String, i64)| {
        signature
            .input(name)
            .is_ok_and(|port| port.shape.dims().is_none_or(|dims| dims.first().is_some_and(|&n| n < 0)))
    };
    let (open, fixed): (Vec<_>, Vec<_>) = sized.partition(is_open);
    let candidates = if open.is_empty() { fixed } else { open };
    let votes = candidates.iter().map(|&(_, size)| size).counts();
    let rows = candidates.iter().rev().map(|&(_, size)| size).max_by_key(|size| (*size != 1, votes[size]));
    let rows =
        rows.ok_or_else(|| invalid!("{} has no input with a batch axis to split over replicas", job.scope))?;
    Ok(candidates.into_iter().filter(|&(_, size)| size == rows).map(|(name, _)| name.clone()).collect())
}
