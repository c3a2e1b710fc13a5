//! From a module whose clusters are outlined to the plan that the runtime follows.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Action, Body, Cluster, Constant, MutableTable, Operand, Plan, Port, Signature, Step};
use tf2hlo_tensor::{Shape, Tensor};

use super::host_op::host_op;
use super::place::{Place, Placement};
use super::refused::REFUSED;
use super::{OWN_DEVICE, refusal};
use crate::error::{Refusal, Result, invalid, unsupported};
use crate::import::Imported;
use crate::init::Resources;
use crate::ir::{Attr, Block, Cursor, Function, MAIN, Module, Operation, Value, WEIGHT};
use crate::legalize::{Contents, Table};
use crate::passes::formation::{ALONE, CUT};
use crate::passes::inline::referenced;
use crate::resources;
use crate::rules::OPS;

pub struct Exporter<'a, 'c> {
    pub imported: &'a Imported<'c>,
    pub placement: &'a Placement<'c>,
    pub contents: &'a Resources,
    pub state: &'a [Port],
    pub plan: Plan,
    pub operands: FxHashMap<Value<'c>, Operand>,
    pub refusals: Vec<Refusal>,
}

impl<'c> Exporter<'_, 'c> {
    pub fn body(&mut self, block: Block<'c>) -> Body {
        let mut body = Body { arguments: self.slots(block.arguments()), ..Body::default() };
        for op in block.operations().into_iter().filter(|&op| !self.placement.is_anywhere(op)).collect_vec() {
            let operands = op.operands().into_iter().map(|value| self.operand(value)).try_collect();
            let results = self.slots(op.results());
            let exported = operands.and_then(|operands| {
                match op.next() {
                    Some(_) => body.steps.push(Step { action: self.action(op)?, operands, results }),
                    None => body.results = operands,
                }
                Ok(())
            });
            self.refusals.extend(exported.err().map(|error| refusal(op, error)));
        }
        body
    }

    fn slots(&mut self, values: Vec<Value<'c>>) -> Vec<usize> {
        let slots = self.plan.slots..self.plan.slots + values.len();
        self.operands.extend(values.into_iter().zip(slots.clone().map(Operand::Slot)));
        self.plan.slots = slots.end;
        slots.collect()
    }

    fn operand(&mut self, value: Value<'c>) -> Result<Operand> {
        if let Some(&known) = self.operands.get(&value) {
            return Ok(known);
        }
        let source = value.producer().ok_or_else(|| invalid!("it uses a value before that is made"))?;
        if resources::mutable_table(value).is_some() {
            return self.table(source).map(Operand::Table);
        }
        let contents = match source.name() {
            "tf.Const" => Contents::Variable(source.attr("value").unwrap_or(Attr::Unit).into_tensor()?),
            WEIGHT => Contents::Variable(self.weight(source)?.1),
            _ => {
                let name =
                    resources::name(source).or_else(|| resources::name_of(*source.operands().first()?));
                let name = name.unwrap_or_default();
                if self.state.iter().any(|port| port.name == name) {
                    return Err(unsupported!("it needs the variable `{name}`, which changes, on the host"));
                }
                self.contents.get(&name).cloned().ok_or_else(|| invalid!("`{name}` is not initialized"))?
            }
        };
        let constant = self.constant(contents);
        self.plan.constants.push(constant);
        let operand = Operand::Constant(self.plan.constants.len() - 1);
        self.operands.insert(value, operand);
        Ok(operand)
    }

    /// The position among the plan's tables of the mutable one that the op stands for.
    fn table(&mut self, op: Operation<'c>) -> Result<usize> {
        let name = resources::name(op).unwrap_or_default();
        if let Some(known) = self.plan.tables.iter().position(|table| table.name == name) {
            return Ok(known);
        }
        let Table { keys, values } = match self.contents.get(&name) {
            Some(Contents::Table(table)) => table.clone(),
            _ => Table::empty(op)?,
        };
        let mut reserved = Vec::new();
        for key in op.operands().into_iter().filter_map(Value::producer) {
            reserved.push(self.tensor(key.attr("value").unwrap_or(Attr::Unit).into_tensor()?));
        }
        let is_written =
            resources::written(self.imported.module).contains_key(&MutableTable::state_names(&name)[0]);
        let (keys, values) = (self.tensor(keys), self.tensor(values));
        self.plan.tables.push(MutableTable { name, keys, values, reserved, is_written });
        Ok(self.plan.tables.len() - 1)
    }

    fn weight(&self, op: Operation) -> Result<(String, Tensor)> {
        let name = op.text_attr("name").unwrap_or_default();
        let value = self.imported.constants.get(&name).cloned();
        Ok((name.clone(), value.ok_or_else(|| unsupported!("the weight `{name}` is not in this file"))?))
    }

    fn tensor(&mut self, tensor: Tensor) -> usize {
        self.plan.tensors.push(tensor);
        self.plan.tensors.len() - 1
    }

    fn constant(&mut self, contents: Contents) -> Constant {
        match contents {
            Contents::Variable(value) => Constant::Tensor(self.tensor(value)),
            Contents::Table(table) => {
                Constant::Table { keys: self.tensor(table.keys), values: self.tensor(table.values) }
            }
        }
    }

    fn action(&mut self, op: Operation<'c>) -> Result<Action> {
        let node = op.location().to_string();
        Ok(match (op.name(), &op.regions()[..]) {
            ("tf_device.launch_func", _) => {
                let cluster = self.cluster(op)?;
                self.plan.clusters.push(cluster);
                Action::Launch(self.plan.clusters.len() - 1)
            }
            ("tf.WhileRegion", &[condition, body]) => {
                Action::Loop { node, condition: self.body(condition), body: self.body(body) }
            }
            ("tf.IfRegion" | "tf.CaseRegion", regions) => {
                Action::Branch { node, bodies: regions.iter().map(|&region| self.body(region)).collect() }
            }
            _ => Action::Op(match self.placement.places.get(&op) {
                Some(Place::Host(need)) => host_op(op, *need)?,
                _ => host_op(op, None)?,
            }),
        })
    }

    fn cluster(&mut self, launch: Operation<'c>) -> Result<Cluster> {
        let name = launch.attr("func").and_then(|attr| attr.symbols().pop()).unwrap_or_default();
        let function = self.imported.module.function(&name)?;
        let (ops, mut cut) = (function.body.walk(), None);
        for &op in &ops {
            let shown = format!("`{}` ({})", op.location(), op.shown_name());
            if op.attr(ALONE).is_some() {
                cut = Some(format!("{shown} is compiled alone"));
            } else if op.attr(CUT).is_some() {
                cut.get_or_insert(format!("{shown} has a size that depends on data"));
            }
            [ALONE, CUT, REFUSED].into_iter().for_each(|name| op.remove_attr(name));
            if !OPS.is_supported(op) {
                self.refusals.push(refusal(op, OPS.no_lowering(op)));
            }
        }
        let absent = self.plan.defaulted.iter().map(|name| format!("-{name}")).join("");
        let name = format!("{}{absent}/cluster{}", self.plan.signature, self.plan.clusters.len());
        let signature =
            Signature::new(name, self.ports(launch.operands())?, self.ports(function.body.yielded())?);
        let module = module_of(function, self.imported.module)?;

        let weights: Vec<_> =
            ops.iter().filter(|op| op.name() == WEIGHT).map(|&op| self.weight(op)).try_collect()?;
        let weights = weights
            .into_iter()
            .unique_by(|(name, _)| name.clone())
            .map(|(name, value)| (name, self.tensor(value)))
            .collect();
        let used = resources::used(module);
        let known = used
            .iter()
            .filter_map(|name| Some((name.clone(), self.contents.get(name)?.clone())))
            .collect_vec();
        Ok(Cluster {
            signature,
            device: launch.text_attr("device").filter(|device| device != OWN_DEVICE),
            cut,
            mlir: module.print(true)?,
            ops: ops.iter().filter(|&&op| op.next().is_some() && !self.placement.is_anywhere(op)).count(),
            weights,
            resources: known.into_iter().map(|(name, contents)| (name, self.constant(contents))).collect(),
            state: self.state.iter().filter(|port| used.contains(&port.name)).cloned().collect(),
            writes_state: !resources::written(module).is_empty(),
        })
    }

    /// Each is named after the input or the node that it comes from.
    fn ports(&self, values: Vec<Value<'c>>) -> Result<Vec<Port>> {
        let mut names = IndexSet::new();
        let port = |value: Value<'c>| {
            let mut name = match value.producer() {
                Some(op) => format!("{}:{}", op.location(), value.index()),
                None if value.block().parent().is_some_and(|op| op.name() == "func.func") => {
                    self.imported.inputs.get(value.index()).cloned().unwrap_or_default()
                }
                None => format!("arg{}", value.index()),
            };
            while !names.insert(name.clone()) {
                name.push('_');
            }
            let dtype = value.ty().dtype().filter(|_| resources::is_data(value));
            let dtype = dtype
                .ok_or_else(|| unsupported!("`{name}`, a {}, cannot pass between clusters", value.ty()))?;
            Ok(Port::new(name, dtype, Shape::UNKNOWN))
        };
        values.into_iter().map(port).collect()
    }
}

/// A module whose `main` is a copy of the function, with the functions that it refers to.
fn module_of<'c>(function: Function<'c>, source: Module<'c>) -> Result<Module<'c>> {
    let module = Module::new(source.context());
    let main = function.op.copy_to(Cursor::End(module.body));
    main.set_attr("sym_name", &Attr::string(MAIN));
    main.remove_attr("sym_visibility");
    let (mut names, mut next) = (IndexSet::<String>::from_iter(referenced(function)), 0);
    while let Some(name) = names.get_index(next) {
        let callee = source.function(name)?;
        callee.op.copy_to(Cursor::End(module.body));
        names.extend(referenced(callee));
        next += 1;
    }
    Ok(module)
}
