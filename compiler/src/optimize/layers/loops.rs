//! A recurrent loop as one call, if it takes a known number of steps and its body is all products
//! with small weights and elementwise ops on `[examples, units]`.

use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use tf2hlo_kernels::{Action, Instruction, Layer, Method, Place, Recurrence};
use tf2hlo_tensor::DType;

use super::call;
use super::strided::{Strided, reshaped};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir::hlo::{Dot, Elementwise, Extent, Hlo, Opcode};
use crate::ir::{self, Block, Operation};
use crate::optimize::counters::{self, Counters, Loop};
use crate::optimize::kernels::weights::{Cache, Weights};
use crate::optimize::masks::{Length, Masked};

const MAX_OPS: usize = 400;
/// Larger weights are better shared among the cores at each step.
const MAX_WEIGHTS: i64 = 1 << 19;
/// The most elements of an operand, or of the values that are kept from all the steps.
const MAX_ELEMENTS: i64 = 1 << 26;

struct Translation<'c> {
    b: &'c Builder<'c>,
    repeat: Operation<'c>,
    body: Block<'c>,
    counters: Counters<'c>,
    rows: i64,
    operands: Vec<Value<'c>>,
    instructions: Vec<Instruction>,
    registers: FxHashMap<ir::Value<'c>, usize>,
    /// Each carry, with the value that it takes at the next step.
    carries: Vec<(usize, Value<'c>)>,
    weights: i64,
}

pub fn lower<'c>(b: &'c Builder<'c>, found: &Loop<'c>) -> Result<()> {
    let (repeat, body, counters) = (found.op, found.body, counters::of(b, found)?);
    let Some(steps) = counters::exact_steps(b, found, &counters) else { return Ok(()) };
    let ops = body.operations();
    let product = ops.iter().find(|op| op.is(Opcode::Dot)).filter(|_| ops.len() <= MAX_OPS);
    let Some(&[rows @ (1..), _]) = product.map(|op| b.value(op.results()[0])).transpose()?.map(Value::dims)
    else {
        return Ok(());
    };
    b.build_before(repeat);
    let Some(true_steps) = counters.steps() else { return Ok(()) };
    // All matrices have the same rows, but only a product says how many are true.
    let mut lengths = ops.iter().filter_map(|&op| match b.view(op) {
        Hlo::Dot { left, .. } if left.rank() == 2 => Some(Masked::of(left).length(0)),
        _ => None,
    });
    let examples =
        lengths.all_equal_value().ok().filter(|it| it.is_known_outside(body)).unwrap_or(Length::fixed(rows));
    let (operands, instructions, registers, carries) = Default::default();
    let mut translation = Translation {
        b,
        repeat,
        body,
        counters,
        rows,
        operands,
        instructions,
        registers,
        carries,
        weights: 0,
    };
    let Some(outputs) = translation.outputs(steps) else { return Ok(()) };
    let Translation { operands, instructions, counters, .. } = translation;
    let column = |register: usize| -> i64 {
        instructions[..register].iter().filter(|it| it.kept).map(|it| it.width as i64).sum()
    };
    let dims = [1, steps, rows, column(instructions.len())];
    if !(1..=MAX_ELEMENTS).contains(&dims.into_iter().fold(1, i64::saturating_mul)) {
        return Ok(());
    }

    let examples = if follows_products(&instructions) { examples } else { Length::fixed(rows) };
    let kept =
        call(&Layer::Recurrence(Recurrence(instructions.clone())), &operands, &[true_steps, examples], dims)?;
    let starts = found.initial[0];
    for (index, register) in outputs {
        let initial = found.initial[index];
        let last = match register {
            Some(register) => {
                let all = kept.slice_axis(3, column(register)..column(register + 1))?;
                let (size, is_list) = (true_steps.value(b), all.count() == initial.count());
                match (is_list, true_steps.is_open()) {
                    (true, false) => all.reshape(initial.dims())?,
                    (false, false) => all.slice_axis(1, steps - 1..steps)?.reshape(initial.dims())?,
                    (true, true) => {
                        let written = Extent { axis: 1, stride: 1, capacity: steps, size, is_filled: true };
                        let (flags, before) = (all.true_positions(&[written])?, initial.reshape(all.dims())?);
                        flags.map_or(all, |flags| flags.select(all, before)).reshape(initial.dims())?
                    }
                    (false, true) => {
                        let (zero, block) = (size.scalar_like(0), [1, 1, rows, all.dims()[3]]);
                        all.dynamic_slice(&[zero, size - 1, zero, zero], &block)?.reshape(initial.dims())?
                    }
                }
            }
            None if true_steps.is_open() => initial + true_steps.value(b).convert(initial.dtype()),
            None => {
                b.full(initial.dtype(), initial.dims(), counters.ranges[&body.arguments()[index]].end() + 1)?
            }
        };
        repeat.results()[index].replace_with(starts.select(last, initial).raw());
    }
    Ok(())
}

/// Whether all that is kept comes from a product, and so has the products' rows.
fn follows_products(instructions: &[Instruction]) -> bool {
    let mut follows = vec![false; instructions.len()];
    // A carry reads a later instruction.
    for (own, it) in instructions.iter().enumerate().cycle().take(2 * instructions.len()) {
        let reads_one =
            it.places.iter().any(|place| matches!(*place, Place::Register { index, .. } if follows[index]));
        follows[own] = it.action == Action::Product || reads_one;
    }
    instructions.iter().zip(follows).all(|(it, follows)| follows || !it.kept)
}

impl<'c> Translation<'c> {
    /// For each result that is used, the register that is kept for it. A counter has none.
    fn outputs(&mut self, steps: i64) -> Option<Vec<(usize, Option<usize>)>> {
        let mut outputs = Vec::new();
        let carried = izip!(self.repeat.results(), self.body.arguments(), self.body.yielded()).enumerate();
        for (index, (_, argument, next)) in carried.filter(|(_, (result, ..))| result.is_used()) {
            if self.counters.ranges.contains_key(&argument) {
                outputs.push((index, None));
                continue;
            }
            let next = self.b.value(next).ok().filter(|next| next.dtype() == DType::F32)?;
            // A list is written whole, or has just one element.
            if let Hlo::DynamicUpdateSlice { operand: list, update: element, starts } = next.view() {
                let [length, rows, width] = next.shape().ok()?;
                let is_whole =
                    length == 1 || length == steps && self.first_step(starts[0], length) == Some(0);
                (list.raw() == argument && is_whole && element.dims() == [1, rows, width]).then_some(())?;
                let place = self.place(element, [rows, width])?;
                outputs.push((index, Some(self.push(Action::Copy, width, &[place], true))));
                continue;
            }
            let place = self.matrix(next)?;
            outputs.push((index, Some(self.push(Action::Copy, next.dims()[1], &[place], true))));
        }
        while let Some((carry, next)) = self.carries.pop() {
            // A copy of its own, since the value may be another carry or change with the step.
            let place = self.matrix(next)?;
            let index = self.push(Action::Copy, next.dims()[1], &[place], false);
            self.instructions[carry].places[1] = Place::Register { index, column: 0 };
        }
        Some(outputs)
    }

    fn push(&mut self, action: Action, width: i64, places: &[Place], kept: bool) -> usize {
        let places = std::array::from_fn(|at| places[at % places.len()]);
        self.instructions.push(Instruction { action, width: width as usize, kept, places });
        self.instructions.len() - 1
    }

    /// Where a counter starts, if it stays inside a list of this length.
    fn first_step(&self, counter: Value<'c>, length: i64) -> Option<i64> {
        let range = self
            .counters
            .ranges
            .get(&counter.raw())
            .filter(|range| *range.start() >= 0 && *range.end() < length.into())?;
        Some(*range.start() as i64)
    }

    fn matrix(&mut self, value: Value<'c>) -> Option<Place> {
        self.place(value, value.shape().ok()?)
    }

    /// Where the elements of `value` are, taken as a matrix of these sizes.
    fn place(&mut self, value: Value<'c>, [rows, width]: [i64; 2]) -> Option<Place> {
        let view = Some(value).filter(|value| rows == self.rows && value.count() > 0).map(Strided::of)?;
        let strides = reshaped(value.dims(), &view.strides, &[rows, width])?;
        let (source, offset, down, across) = (view.source, view.offset, strides[0], strides[1]);
        let is_inside = |value: Value<'c>| self.body.encloses(value.raw().block());
        let (whole, first, step) = match source.view() {
            _ if !is_inside(source) => (source, 0, 0),
            _ if source.is_fixed() => (self.b.constant(&source.known()?).ok()?, 0, 0),
            Hlo::DynamicSlice { operand: list, starts, .. } => {
                let &counter = starts.first().filter(|_| !is_inside(list))?;
                (source.dims()[0] == 1 && source.dims()[1..] == list.dims()[1..]).then_some(())?;
                (list, self.first_step(counter, list.dims()[0])?, source.count())
            }
            _ => {
                let [own_rows, own_width] = source.shape().ok()?;
                let is_columns = (rows == 1 || down == own_width) && (width == 1 || across == 1);
                (own_rows == rows && is_columns && offset + width <= own_width).then_some(())?;
                return Some(Place::Register { index: self.register(source)?, column: offset as usize });
            }
        };
        // What is the same along a row, as a mask is, is written out.
        let copies = if across == 0 { width } else { Some(1).filter(|_| across == 1)? };
        let fits = matches!(whole.dtype(), DType::F32 | DType::Bool)
            && whole.count().checked_mul(copies)? <= MAX_ELEMENTS;
        let flat = Some(whole).filter(|_| fits)?.convert(DType::F32).reshape(&[whole.count(), 1]).ok()?;
        let [offset, step, down] =
            [offset + first * step, step, down].map(|number| (number * copies) as usize);
        let index = self.operand(flat.broadcast_to(&[whole.count(), copies]).ok()?);
        Some(Place::Operand { index, offset, strides: [step, down] })
    }

    fn operand(&mut self, value: Value<'c>) -> usize {
        self.operands.push(value);
        self.operands.len() - 1
    }

    /// The instruction that gives a matrix which the body takes or computes.
    fn register(&mut self, value: Value<'c>) -> Option<usize> {
        if let Some(&register) = self.registers.get(&value.raw()) {
            return Some(register);
        }
        let (b, width) = (self.b, Some(value).filter(|value| value.dtype() == DType::F32)?.dims()[1]);
        let register = match value.raw().producer() {
            Some(op) => {
                let (action, places) = self.action(op)?;
                self.push(action, width, &places, false)
            }
            None => {
                let index = value.raw().index();
                let initial = self.matrix(b.value(self.repeat.operands()[index]).ok()?)?;
                let register = self.push(Action::Carry, width, &[initial], false);
                self.carries.push((register, b.value(self.body.yielded()[index]).ok()?));
                register
            }
        };
        self.registers.insert(value.raw(), register);
        Some(register)
    }

    fn action(&mut self, op: Operation<'c>) -> Option<(Action, Vec<Place>)> {
        let (kind, inputs) = match self.b.view(op) {
            Hlo::Dot { left, right, how, .. } => return self.product(how, left, right),
            Hlo::Elementwise { kind, operands } => (kind, operands),
            _ => return None,
        };
        let action = match kind {
            Elementwise::Add => Action::Add,
            Elementwise::Sub => Action::Subtract,
            Elementwise::Mul => Action::Multiply,
            Elementwise::Max => Action::Maximum,
            Elementwise::Min => Action::Minimum,
            Elementwise::Select => Action::Select,
            Elementwise::Logistic => Action::Logistic,
            Elementwise::Tanh => Action::Tanh,
            _ => return None,
        };
        Some((action, inputs.into_iter().map(|input| self.matrix(input)).collect::<Option<_>>()?))
    }

    fn product(&mut self, how: Dot, x: Value<'c>, value: Value<'c>) -> Option<(Action, Vec<Place>)> {
        let transposed = how == Dot::over(1, 1);
        self.weights = self.weights.saturating_add(value.count());
        let is_plain =
            (transposed || how == Dot::over(1, 0)) && value.rank() == 2 && value.dtype() == DType::F32;
        (is_plain && self.weights <= MAX_WEIGHTS && value.is_fixed()).then_some(())?;
        let left = match self.matrix(x)? {
            place @ Place::Register { .. } => place,
            place => {
                Place::Register { index: self.push(Action::Copy, x.dims()[1], &[place], false), column: 0 }
            }
        };
        let weights = Weights { value, taps: 1, columns: value.dims()[usize::from(!transposed)], transposed };
        let index = self.operand(Cache::default().get(weights, Method::Dense).ok()??[0]);
        Some((Action::Product, vec![left, Place::Operand { index, offset: 0, strides: [0; 2] }]))
    }
}
