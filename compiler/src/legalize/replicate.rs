//! `tf_device.replicate`: the whole function runs on each replica, and the op's region differs by it.
//!
//! Outside the region every replica has the same values. So in general an argument is picked by the
//! replica's number, and results are gathered from all. But an input or a weight that only one
//! replica needs is sent just there, and an output is fetched from where it was made.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::Argument;
use tf2hlo_tensor::{DType, Tensor};

use super::state::STATUS;
use super::{Item, Lowered, Lowering, Op, Slot};
use crate::builder::Value;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{self, ASSIGNED};
use crate::mesh::collective::{self, Groups};

/// What the replicate ops of a function have settled.
#[derive(Default)]
pub struct Replication<'c> {
    pub replicas: usize,
    /// Each core's device, replica by replica. There are none if nothing is replicated.
    pub devices: Vec<usize>,
    /// The function's arguments that stand for another one on each replica.
    pub arguments: FxHashMap<ir::Value<'c>, Vec<Argument>>,
    /// For each outcome, the only replica that has it.
    pub owners: Vec<Option<usize>>,
    /// For a value that was gathered, the replica that it came from and what it is there.
    origins: FxHashMap<ir::Value<'c>, (usize, Value<'c>)>,
    is_inside: bool,
}

impl<'c> Replication<'c> {
    /// Takes the next outcome from its own replica, if it has one.
    pub(super) fn fetch(&mut self, value: Value<'c>, is_output: bool) -> Value<'c> {
        let origin = self.origins.get(&value.raw()).filter(|_| is_output);
        self.owners.push(origin.map(|&(replica, _)| replica));
        origin.map_or(value, |&(_, local)| local)
    }
}

impl<'c> Op<'c> {
    /// How many replicas run this op, and how many cores each has.
    pub fn replicas(&self) -> (usize, usize) {
        let it = self.lowering.replication.borrow();
        if it.is_inside { (it.replicas, it.devices.len() / it.replicas) } else { (1, 1) }
    }

    /// The number of the replica that runs this op, as an `i32` scalar.
    pub fn replica_id(&self) -> Value<'c> {
        if self.replicas().0 == 1 { self.b.scalar(DType::I32, 0) } else { collective::replica_id(self.b) }
    }

    /// An input of the op that makes one of this op's inputs, if that op has this name.
    pub fn input_of_source(&self, index: usize, name: &str, its_index: usize) -> Option<Value<'c>> {
        let source = self.raw.operands().get(index)?.producer().filter(|source| source.name() == name)?;
        self.lowering.operands(source).get(its_index)?.tensor().ok()
    }

    /// The index of a branch or the flag of a loop. Replicas that went different ways around a
    /// collective would wait for ever, so then the call fails, and all of them take zero.
    pub(super) fn in_step(&self, choice: Value<'c>) -> Result<Value<'c>> {
        let (replicas, _) = self.replicas();
        let is_collective = |op: ir::Operation| self.lowering.job.ops.facts(op.name()).collective;
        if replicas == 1 || !self.raw.walk().into_iter().any(is_collective) {
            return Ok(choice);
        }
        let both = self.b.stack(&[choice.convert(DType::I32), !choice.convert(DType::I32)], 0)?;
        let most = collective::all_reduce(both, &Groups::all(replicas), |a, b| a.max(b))?;
        let agree = most.index_axis(0, 0)?.eq(!most.index_axis(0, 1)?);
        let message = "the replicas take different paths, and the collectives on them cannot meet";
        self.lowering.fail_unless(self.check_named(message.to_owned()), agree)?;
        self.b.assume(agree, Tensor::from_scalars(agree.ty().clone(), [true])?);
        Ok(agree.select(choice, 0))
    }

    pub fn replicate(&self) -> Lowered {
        self.ignore(&["devices", "operandSegmentSizes", "operand_segment_sizes"]);
        let (lowering, replicas) = (self.lowering, self.enter_replicas()?);
        let [body] = self.raw.regions()[..] else { return Err(invalid!("it needs one region")) };
        let (given, taken) = (self.input_count(), body.arguments().len());
        let lists = given.saturating_sub(taken) / (replicas - 1).max(1);
        ensure!(
            lists <= taken && lists * replicas + taken - lists == given,
            "its {given} operands do not make {taken} arguments"
        );

        let operands: Vec<_> = (0..given).map(|index| self.item(index)).try_collect()?;
        let (listed, packed) = operands.split_at(lists * replicas);
        let (mut arguments, mut variables) = (Vec::new(), Vec::new());
        lowering.replication.borrow_mut().is_inside = true;
        let picked = listed
            .chunks(replicas)
            .try_for_each(|items| self.pick(items, &mut variables).map(|it| arguments.push(it)));
        let yielded = picked.and_then(|()| lowering.block(body, [&arguments, packed].concat()));
        lowering.replication.borrow_mut().is_inside = false;

        for (own, slots, before) in variables {
            let after = lowering.state.borrow_mut().shift_remove(&own).unwrap_or(Item::Failed).tensor()?;
            if after.raw() != before.raw() {
                slots
                    .into_iter()
                    .zip(self.gather(after, replicas)?)
                    .for_each(|(slot, value)| self.store(slot, value));
            }
        }
        for item in yielded? {
            self.results(self.gather(lowering.dereference(item)?.tensor()?, replicas)?)?;
        }
        lowering.share_status(replicas)
    }

    fn enter_replicas(&self) -> Result<usize> {
        let (mode, mut it) = (self.lowering.job.mode, self.lowering.replication.borrow_mut());
        if mode.devices > 1 {
            return Err(unsupported!(
                "the model has replicas of its own, so leave out --replicas and --partitions"
            ));
        }
        let (replicas, devices) = (self.attr::<i64>("n")? as usize, self.attr::<Vec<i64>>(ASSIGNED)?);
        let devices = devices.into_iter().map(|device| device as usize).collect_vec();
        let is_valid =
            !devices.is_empty() && devices.len().is_multiple_of(replicas) && devices.iter().all_unique();
        ensure!(is_valid, "the devices {devices:?} do not fit {replicas} replicas");
        if it.is_inside || !it.devices.is_empty() && (it.replicas, &it.devices) != (replicas, &devices) {
            return Err(unsupported!(
                "one program cannot have nested replicas, or replicas on different devices"
            ));
        }
        (it.replicas, it.devices) = (replicas, devices);
        Ok(replicas)
    }

    /// This replica's own of one item for each. Variables get a slot that stands for all of them.
    fn pick(
        &self,
        items: &[Item<'c>],
        variables: &mut Vec<(Slot, Vec<Slot>, Value<'c>)>,
    ) -> Result<Item<'c>> {
        let slot = |item: &Item| if let Item::Handle(slot) = item { Some(slot.clone()) } else { None };
        let Some(slots) = items.iter().map(slot).collect::<Option<Vec<_>>>() else {
            return self.pick_tensor(items.iter().cloned()).map(Item::from);
        };
        if slots.iter().all_equal() {
            return Ok(items[0].clone());
        }
        let value = self.pick_tensor(slots.iter().cloned().map(Item::Ref))?;
        let own: Slot = format!("{}#{}", slots.iter().join(" | "), variables.len()).into();
        self.store(own.clone(), value);
        variables.push((own.clone(), slots, value));
        Ok(Item::Handle(own))
    }

    fn pick_tensor(&self, items: impl Iterator<Item = Item<'c>>) -> Result<Value<'c>> {
        let values: Vec<_> = items.map(|item| self.lowering.dereference(item)?.tensor()).try_collect()?;
        if !values.iter().map(|value| value.ty()).all_equal() {
            return Err(unsupported!("the replicas' inputs differ in shape: {}", values.iter().join(", ")));
        }
        let known = |value: &Value| value.known();
        if values.iter().map(|value| value.raw()).all_equal()
            || matches!(values.iter().map(known).all_equal_value(), Ok(Some(_)))
        {
            return Ok(values[0]);
        }
        let sent = values.iter().map(|value| match self.b.meaning(value.raw())? {
            ref argument @ (Argument::Input { ref name } | Argument::Weight { ref name, .. }) => {
                Some((name.clone(), argument.clone()))
            }
            _ => None,
        });
        let Some((names, sent)) = sent.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            return self.b.stack(&values, 0)?.take(self.replica_id(), 0);
        };
        let own = self.b.argument(Argument::Input { name: names.join(" | ") }, values[0].ty());
        self.lowering.replication.borrow_mut().arguments.insert(own.raw(), sent);
        Ok(own)
    }

    /// What a value is on each replica.
    fn gather(&self, local: Value<'c>, replicas: usize) -> Result<Vec<Value<'c>>> {
        if replicas == 1 || local.is_fixed() {
            return Ok(vec![local; replicas]);
        }
        let all = collective::all_gather(local.expand_dims(0)?, &Groups::all(replicas))?;
        let each: Vec<_> = (0..replicas as i64).map(|replica| all.index_axis(0, replica)).try_collect()?;
        let origins = each.iter().enumerate().map(|(replica, value)| (value.raw(), (replica, local)));
        self.lowering.replication.borrow_mut().origins.extend(origins);
        Ok(each)
    }
}

impl Lowering<'_> {
    /// Makes the first check that failed on any replica fail on all, so that none keeps its writes.
    fn share_status(&self, replicas: usize) -> Result<()> {
        if self.state.borrow().contains_key(STATUS) {
            // Zero wraps round to the greatest number.
            let earlier = self.status()?.bitcast(DType::U32)? - 1;
            let first = collective::all_reduce(earlier, &Groups::all(replicas), |a, b| a.min(b))? + 1;
            self.store(STATUS.into(), first.bitcast(DType::I32)?.into());
        }
        Ok(())
    }
}
