//! Decoding the images of a loop's next iterations on all cores.
//!
//! The loop itself still runs in order, and takes the results of the steps that were computed ahead. Those are
//! steps that only compute, and whose operands are known without the iterations before. One that fails is left
//! for the loop to run again.

use tf2hlo_host::{Inputs, Value};
use tf2hlo_kernels::threads;
use tf2hlo_program::{Action, Body, Operand};

use super::plan::{Kernels, choice};
use crate::session::resident;

/// How many iterations each thread is given at once.
const ITERATIONS_PER_THREAD: usize = 8;

/// For each step of a body, its results if they are known.
pub type Known = Vec<Option<Vec<Value>>>;

#[derive(Clone)]
pub struct Values<'a> {
    pub slots: Vec<Option<Value>>,
    pub constants: &'a [Value],
}

fn decodes(action: &Action) -> bool {
    matches!(action, Action::Op(op) if tf2hlo_host::decodes_images(&op.op))
}

pub fn pays(body: &Body) -> bool {
    body.steps.iter().any(|step| decodes(&step.action)) && threads::limit() > 1
}

impl Values<'_> {
    /// What is known of some iterations, the first of which takes `carried`.
    pub fn iterations(
        mut self,
        [condition, body]: [&Body; 2],
        kernels: &[Kernels],
        carried: &[Value],
    ) -> Vec<Known> {
        let (mut carried, mut begun) = (Vec::from_iter(carried.iter().cloned().map(Some)), Vec::new());
        while begun.len() < ITERATIONS_PER_THREAD * threads::limit() {
            self.begin(condition, &kernels[0], &carried);
            if self.load(&condition.results).and_then(|flag| choice("", flag).ok()) != Some(0) {
                break;
            }
            let known = self.begin(body, &kernels[1], &carried);
            carried = body.results.iter().map(|result| self.get(result)).collect();
            begun.push((self.clone(), known));
        }
        threads::map(usize::MAX, begun.len(), |index| {
            let (mut values, mut known) = begun[index].clone();
            values.compute(body, &kernels[1], &mut known, true);
            known
        })
    }

    /// Computes all that it can of a body without decoding.
    fn begin(&mut self, body: &Body, kernels: &Kernels, arguments: &[Option<Value>]) -> Known {
        self.store(&body.arguments, arguments.iter().cloned());
        body.steps.iter().for_each(|step| self.store(&step.results, std::iter::repeat(None)));
        let mut known = vec![None; body.steps.len()];
        self.compute(body, kernels, &mut known, false);
        known
    }

    fn compute(&mut self, body: &Body, kernels: &Kernels, known: &mut Known, may_decode: bool) {
        for (index, (step, known)) in body.steps.iter().zip(known).enumerate() {
            let is_wanted =
                known.is_none() && kernels.is_pure(index) && (may_decode || !decodes(&step.action));
            if let Some(operands) = is_wanted.then(|| self.load(&step.operands)).flatten() {
                *known = kernels.op(index)(Inputs(&operands)).ok();
                self.store(&step.results, known.iter().flatten().cloned().map(Some));
            }
        }
    }

    fn get(&self, operand: &Operand) -> Option<Value> {
        let value = match *operand {
            Operand::Slot(slot) => self.slots.get(slot)?.as_ref(),
            Operand::Constant(index) => self.constants.get(index),
            Operand::Table(_) => None,
        };
        value.filter(|value| !matches!(value, Value::Tensor(x) if resident::is_on_device(x))).cloned()
    }

    fn load(&self, operands: &[Operand]) -> Option<Vec<Value>> {
        operands.iter().map(|operand| self.get(operand)).collect()
    }

    fn store(&mut self, slots: &[usize], values: impl Iterator<Item = Option<Value>>) {
        for (&slot, value) in slots.iter().zip(values) {
            if let Some(slot) = self.slots.get_mut(slot) {
                *slot = value;
            }
        }
    }
}
