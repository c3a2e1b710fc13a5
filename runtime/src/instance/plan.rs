//! Following a plan: the host's ops run here, and device clusters are launched between them.

use std::collections::HashMap;
use std::sync::Arc;

use tf2hlo_host::{Attrs, Inputs, Kernel, Table, Value};
use tf2hlo_program::{Action, Body, Constant, HostOp, Operand, Plan, Step};
use tf2hlo_tensor::{DType, Tensor, Tensors};

use super::ahead::{self, Known, Values};
use super::tables::{OpenTable, SavedTable};
use crate::session::resident;
use crate::{Error, Result, profile};

/// Far more values than any graph has. Each call makes room for all of a plan's.
const MAX_SLOTS: usize = 1 << 24;

/// A plan with its kernels and tables made.
pub struct Launcher {
    plan: Arc<Plan>,
    constants: Vec<Value>,
    tables: Vec<SavedTable>,
    kernels: Kernels,
}

/// What each step of a body needs: an op its kernel, and control flow those of its bodies.
#[derive(Default)]
pub(super) struct Kernels {
    /// With whether each only computes.
    ops: HashMap<usize, (Kernel, bool)>,
    bodies: HashMap<usize, Vec<Kernels>>,
}

/// Runs the cluster of this index on these inputs.
type Launch<'a, E> = dyn FnMut(usize, &Tensors) -> Result<Tensors, E> + 'a;

fn damaged() -> Error {
    Error::Input("the plan is not valid".to_owned())
}

fn failure(op: &HostOp, message: impl ToString) -> Error {
    Error::Check { node: op.node.clone(), op: op.shown_name().to_owned(), message: message.to_string() }
}

impl Launcher {
    pub fn new(plan: Arc<Plan>) -> Result<Self> {
        let _span = tracing::info_span!("prepare host ops").entered();
        if plan.slots > MAX_SLOTS {
            return Err(damaged());
        }
        let tensor = |index: usize| plan.tensors.get(index).ok_or_else(damaged);
        let constant = |constant: &Constant| match *constant {
            Constant::Tensor(index) => Ok(tensor(index)?.clone().into()),
            Constant::Table { keys, values } => {
                let table = Table::new(tensor(keys)?, tensor(values)?).map_err(|_| damaged())?;
                Ok(Value::Table(Arc::new(table)))
            }
        };
        let constants = plan.constants.iter().map(constant).collect::<Result<_>>()?;
        let tables = SavedTable::all_of(&plan).ok_or_else(damaged)?;
        Ok(Self { constants, tables, kernels: Kernels::of(&plan.body)?, plan })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn tables(&self) -> &[SavedTable] {
        &self.tables
    }

    /// Runs the plan on inputs that it accepts.
    pub fn run<E: From<Error>>(
        &self,
        inputs: &Tensors,
        tables: &[OpenTable],
        launch: &mut Launch<E>,
    ) -> Result<Tensors, E> {
        let plan = &self.plan;
        let mut call =
            Call { launcher: self, tables, launch, slots: vec![None; plan.slots], iteration: None };
        for (name, &slot) in plan.inputs.iter().zip(&plan.body.arguments) {
            let input = name.as_ref().and_then(|name| inputs.get(name));
            *call.slots.get_mut(slot).ok_or_else(damaged)? = input.cloned().map(Value::Tensor);
        }
        let outputs = plan.outputs.iter().cloned().zip(call.body(&plan.body, &self.kernels, Vec::new())?);
        Ok(outputs.map(|(name, value)| Ok((name, tensor(value)?))).collect::<Result<_>>()?)
    }
}

impl Kernels {
    pub fn op(&self, step: usize) -> &Kernel {
        &self.ops[&step].0
    }

    pub fn is_pure(&self, step: usize) -> bool {
        self.ops.get(&step).is_some_and(|&(_, is_pure)| is_pure)
    }

    fn of(body: &Body) -> Result<Self> {
        let mut kernels = Self::default();
        for (index, step) in body.steps.iter().enumerate() {
            let bodies = match &step.action {
                Action::Op(op) => {
                    let prepare = tf2hlo_host::lookup(&op.op)
                        .ok_or_else(|| failure(op, "this version of tf2hlo has no host kernel for it"))?;
                    let kernel = prepare(&Attrs::new(op)).map_err(|error| failure(op, error))?;
                    kernels.ops.insert(index, (kernel, tf2hlo_host::only_computes(&op.op)));
                    continue;
                }
                Action::Launch(_) => continue,
                Action::Branch { bodies, .. } => bodies.iter().collect(),
                Action::Loop { condition, body, .. } => vec![condition, body],
            };
            kernels.bodies.insert(index, bodies.into_iter().map(Self::of).collect::<Result<_>>()?);
        }
        Ok(kernels)
    }
}

struct Call<'a, 'l, E> {
    launcher: &'a Launcher,
    tables: &'a [OpenTable<'a>],
    launch: &'a mut Launch<'l, E>,
    slots: Vec<Option<Value>>,
    /// Of the innermost loop, which in a `map_fn` is the row.
    iteration: Option<u64>,
}

impl<E: From<Error>> Call<'_, '_, E> {
    fn body(&mut self, body: &Body, kernels: &Kernels, arguments: Vec<Value>) -> Result<Vec<Value>, E> {
        self.rest_of(body, kernels, arguments, Known::new())
    }

    /// Runs those steps of a body whose results are not known.
    fn rest_of(
        &mut self,
        body: &Body,
        kernels: &Kernels,
        arguments: Vec<Value>,
        mut known: Known,
    ) -> Result<Vec<Value>, E> {
        self.store(&body.arguments, arguments)?;
        for (index, step) in body.steps.iter().enumerate() {
            let results = known
                .get_mut(index)
                .and_then(Option::take)
                .map_or_else(|| self.step(step, index, kernels), Ok)?;
            self.store(&step.results, results)?;
        }
        Ok(self.load(&body.results)?)
    }

    fn step(&mut self, step: &Step, index: usize, kernels: &Kernels) -> Result<Vec<Value>, E> {
        let mut operands = self.load(&step.operands)?;
        match &step.action {
            Action::Op(op) => {
                let start = profile::now();
                for operand in &mut operands {
                    if let Value::Tensor(x) = operand
                        && resident::is_on_device(x)
                    {
                        *x = resident::fetch(x)?;
                    }
                }
                let results = kernels.op(index)(Inputs(&operands)).map_err(|error| match self.iteration {
                    Some(row) => failure(op, format!("at row {row} of its loop: {error}")),
                    None => failure(op, error),
                })?;
                profile::host_op_ended(op, start);
                let dtypes = results
                    .iter()
                    .map(|value| if let Value::Tensor(x) = value { Some(x.dtype()) } else { None });
                if !dtypes.eq(op.results.iter().copied()) {
                    return Err(
                        failure(op, "its results do not have the types that the model declares").into()
                    );
                }
                Ok(results)
            }
            Action::Launch(cluster) => {
                let signature = &self.launcher.plan.clusters.get(*cluster).ok_or_else(damaged)?.signature;
                let inputs = signature
                    .inputs
                    .iter()
                    .zip(operands)
                    .map(|(port, value)| Ok((port.name.clone(), tensor(value)?)));
                let mut outputs = (self.launch)(*cluster, &inputs.collect::<Result<_>>()?)?;
                let outputs =
                    signature.outputs.iter().map(|port| outputs.swap_remove(&port.name).map(Value::Tensor));
                Ok(outputs.collect::<Option<_>>().ok_or_else(damaged)?)
            }
            Action::Branch { node, bodies } => {
                let chosen = choice(node, operands)?.min(bodies.len().saturating_sub(1));
                self.body(
                    bodies.get(chosen).ok_or_else(damaged)?,
                    &kernels.bodies[&index][chosen],
                    Vec::new(),
                )
            }
            Action::Loop { node, condition, body } => {
                let kernels = &kernels.bodies[&index];
                let outer = self.iteration.replace(0);
                // A profile times one op at a time.
                let (looks_ahead, mut known) =
                    (ahead::pays(body) && profile::now().is_none(), Vec::new().into_iter());
                while choice(node, self.body(condition, &kernels[0], operands.clone())?)? == 0 {
                    if looks_ahead && known.len() == 0 {
                        let values =
                            Values { slots: self.slots.clone(), constants: &self.launcher.constants };
                        known = values.iterations([condition, body], kernels, &operands).into_iter();
                    }
                    operands = self.rest_of(body, &kernels[1], operands, known.next().unwrap_or_default())?;
                    self.iteration = self.iteration.map(|count| count + 1);
                }
                self.iteration = outer;
                Ok(operands)
            }
        }
    }

    fn load(&self, operands: &[Operand]) -> Result<Vec<Value>> {
        let value = |operand: &Operand| match *operand {
            Operand::Slot(slot) => self.slots.get(slot)?.clone(),
            Operand::Constant(index) => self.launcher.constants.get(index).cloned(),
            Operand::Table(index) => Some(Value::MutableTable(self.tables.get(index)?.table.clone())),
        };
        operands.iter().map(value).collect::<Option<_>>().ok_or_else(damaged)
    }

    fn store(&mut self, slots: &[usize], values: Vec<Value>) -> Result<()> {
        for (&slot, value) in slots.iter().zip(values) {
            *self.slots.get_mut(slot).ok_or_else(damaged)? = Some(value);
        }
        Ok(())
    }
}

fn tensor(value: Value) -> Result<Tensor> {
    if let Value::Tensor(tensor) = value { Ok(tensor) } else { Err(damaged()) }
}

/// The index of the body that a condition or a Case's index chooses.
pub(super) fn choice(node: &str, values: Vec<Value>) -> Result<usize> {
    let selector = resident::fetch(&tensor(values.into_iter().next().ok_or_else(damaged)?)?)?;
    match (selector.scalars().next(), selector.count()) {
        (Some(flag), 1) if selector.dtype() == DType::Bool => Ok(usize::from(!flag.is_nonzero())),
        (Some(index), 1) => Ok(index.to_i128().try_into().unwrap_or(usize::MAX)),
        _ => Err(Error::Input(format!("the condition of `{node}` is {}, expected a scalar", selector.ty()))),
    }
}
