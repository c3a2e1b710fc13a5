//! A whole recurrent loop, as a list of instructions on matrices with a row for each example.
//!
//! A step of a small LSTM takes less time than XLA spends between the ops of a loop's body. Examples do
//! not meet, so each thread takes some through all the steps.

use std::ops::Range;
use std::ptr::null;

use crate::PANEL;
use crate::activation::exp;
use crate::call::Output;
use crate::product::{Product, ROWS};
use crate::simd::*;
use crate::threads::{self, piece};

/// Where an instruction reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The result of the instruction with this index, from a column on.
    Register { index: usize, column: usize },
    /// Part of an operand, with the strides of a step and of a row.
    Operand { index: usize, offset: usize, strides: [usize; 2] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Copy,
    /// Its first place at the first step, and after that its second, which is a later instruction.
    Carry,
    Add,
    Subtract,
    Multiply,
    Maximum,
    Minimum,
    /// Its second place where the first is not zero, and else its third.
    Select,
    Logistic,
    Tanh,
    /// A register times an operand from [`crate::Matrix::pack`].
    Product,
}

const ACTIONS: [Action; 11] = {
    use Action::*;
    [Copy, Carry, Add, Subtract, Multiply, Maximum, Minimum, Select, Logistic, Tanh, Product]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub action: Action,
    pub width: usize,
    /// Whether this is part of the result, `[steps, rows, the widths of all such]`.
    pub kept: bool,
    /// Those that the action does not need repeat another.
    pub places: [Place; 3],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recurrence(pub Vec<Instruction>);

impl Recurrence {
    /// Three integers for each instruction, and five for each of its places.
    pub(super) fn encode(&self) -> impl Iterator<Item = i64> {
        let place = |place| match place {
            Place::Register { index, column } => [0, index, column, 0, 0],
            Place::Operand { index, offset, strides: [step, row] } => [1, index, offset, step, row],
        };
        let instruction = move |it: &Instruction| {
            [it.action as usize, it.width, it.kept.into()]
                .into_iter()
                .chain(it.places.into_iter().flat_map(place))
        };
        self.0.iter().flat_map(instruction).map(|number| number as i64)
    }

    pub(super) fn decode(code: &[i64]) -> Option<Self> {
        let code: Vec<usize> =
            code.iter().map(|&n| Some(u32::try_from(n).ok()? as usize)).collect::<Option<_>>()?;
        let (instructions, []) = code.as_chunks::<18>() else { return None };
        let instruction = |&[action, width, kept, ref places @ ..]: &[usize; 18]| {
            let places = std::array::from_fn(|at| match places.as_chunks::<5>().0[at] {
                [0, index, column, ..] => Place::Register { index, column },
                [_, index, offset, step, row] => Place::Operand { index, offset, strides: [step, row] },
            });
            (width > 0).then_some(Instruction {
                action: *ACTIONS.get(action)?,
                width,
                kept: kept != 0,
                places,
            })
        };
        instructions.iter().map(instruction).collect::<Option<_>>().map(Self)
    }

    fn kept_width(&self) -> usize {
        self.0.iter().filter(|it| it.kept).map(|it| it.width).sum()
    }

    pub(super) fn fits(
        &self,
        operands: &[&[f32]],
        [one, steps, rows, width]: [usize; 4],
        result: usize,
    ) -> bool {
        let holds = |own: usize, place: Place, width: usize| match place {
            Place::Register { index, column } => {
                index != own && self.0.get(index).is_some_and(|source| column + width <= source.width)
            }
            Place::Operand { index, offset, strides: [step, row] } => {
                let end = (steps as u128 - 1) * step as u128 + (rows as u128 - 1) * row as u128;
                operands.get(index).is_some_and(|x| end + (offset + width) as u128 <= x.len() as u128)
            }
        };
        let is_sound = |(own, it): (usize, &Instruction)| match (it.action, it.places) {
            (Action::Product, [left @ Place::Register { .. }, Place::Operand { index, .. }, _]) => {
                let depth = operands.get(index).map_or(0, |x| x.len() / it.width.next_multiple_of(PANEL));
                depth > 0 && holds(own, left, depth)
            }
            (action, places) => {
                action != Action::Product && places.iter().all(|&place| holds(own, place, it.width))
            }
        };
        let count = [steps, rows, width].into_iter().try_fold(one, usize::checked_mul);
        let is_whole = one == 1 && result > 0 && count == Some(result) && width == self.kept_width();
        is_whole && self.0.iter().enumerate().all(is_sound)
    }

    /// The operands and the result must fit, with at least so many steps and `room` for the rows.
    pub(super) fn run(
        &self,
        operands: &[&[f32]],
        [steps, rows]: [usize; 2],
        room: usize,
        result: &mut [f32],
    ) {
        if rows == 0 {
            return;
        }
        // Where each register starts in an example's row of registers, and then that row's length.
        let mut starts = vec![0];
        self.0.iter().for_each(|it| starts.push(starts[starts.len() - 1] + it.width.next_multiple_of(PANEL)));
        let threads = threads::count_for(
            [steps, rows, starts[self.0.len()]].into_iter().fold(PANEL, usize::saturating_mul),
        )
        .min(rows);
        let pieces = rows.div_ceil(4 * ROWS).next_multiple_of(threads);
        let machine = Machine { instructions: &self.0, operands, starts: &starts, steps, room };
        let output = &Output(result.as_mut_ptr());
        threads::run(threads, pieces, &|task| {
            let own = piece(rows, 1, pieces, task);
            with_scratch(own.len() * starts[self.0.len()], |registers| {
                // SAFETY: everything fits, and each task has its own rows.
                vectorized!(simd => unsafe { machine.run(simd, own, registers, output, self.kept_width()) })
            });
        });
    }
}

struct Machine<'a> {
    instructions: &'a [Instruction],
    operands: &'a [&'a [f32]],
    starts: &'a [usize],
    steps: usize,
    /// The rows that the result has for each step.
    room: usize,
}

impl Machine<'_> {
    /// # Safety
    /// The instructions fit the operands and the result, and no other thread has these rows.
    #[inline(always)]
    unsafe fn run<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        registers: &mut [f32],
        output: &Output,
        kept: usize,
    ) {
        let stride = self.starts[self.instructions.len()];
        for step in 0..if rows.is_empty() { 0 } else { self.steps } {
            let mut column = 0;
            for (own, it) in self.instructions.iter().enumerate() {
                if it.action == Action::Product {
                    unsafe { self.multiply(own, rows.len(), registers) };
                }
                for (row, registers) in rows.clone().zip(registers.chunks_mut(stride)) {
                    self.apply(simd, own, [step, row], registers);
                    if it.kept {
                        let from = registers[self.starts[own]..][..it.width].as_ptr();
                        unsafe {
                            output.0.add((step * self.room + row) * kept + column).copy_from(from, it.width)
                        };
                    }
                }
                column += if it.kept { it.width } else { 0 };
            }
        }
    }

    /// # Safety
    /// The instruction is a product that fits, and there are registers for so many rows.
    unsafe fn multiply(&self, own: usize, rows: usize, registers: &mut [f32]) {
        let (it, stride) = (self.instructions[own], self.starts[self.instructions.len()]);
        let [Place::Register { index: left, column }, Place::Operand { index, .. }, _] = it.places else {
            return;
        };
        let (columns, weights) = (it.width.next_multiple_of(PANEL), self.operands[index]);
        let registers = registers.as_mut_ptr();
        let product = Product {
            rows,
            depth: weights.len() / columns,
            columns,
            left: registers.wrapping_add(self.starts[left] + column),
            left_stride: stride,
            weights: weights.as_ptr(),
            upcoming: weights.as_ptr(),
            bias: null(),
            addend: null(),
            out: registers.wrapping_add(self.starts[own]),
            out_stride: stride,
            bounds: None,
            places: [null(); 2],
        };
        unsafe { product.run() }
    }

    /// Runs any instruction but a product on one example.
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, own: usize, [step, row]: [usize; 2], registers: &mut [f32]) {
        let Instruction { action, width, places, .. } = self.instructions[own];
        if action == Action::Product {
            return;
        }
        let (start, end) = (self.starts[own], self.starts[own + 1]);
        let (before, rest) = registers.split_at_mut(start);
        let (padded, after) = rest.split_at_mut(end - start);
        let (before, after) = (&*before, &*after);
        let read = |at: usize| match places[at] {
            Place::Register { index, column } if index < own => {
                &before[self.starts[index] + column..][..width]
            }
            Place::Register { index, column } => &after[self.starts[index] - end + column..][..width],
            Place::Operand { index, offset, strides } => {
                &self.operands[index][offset + step * strides[0] + row * strides[1]..][..width]
            }
        };
        macro_rules! each {
            (|$x:ident, $y:ident| $new:expr) => {
                for ((to, &$x), &$y) in padded.iter_mut().zip(read(0)).zip(read(1)) {
                    *to = $new;
                }
            };
        }
        match action {
            Action::Add => each!(|x, y| x + y),
            Action::Subtract => each!(|x, y| x - y),
            Action::Multiply => each!(|x, y| x * y),
            Action::Maximum => each!(|x, y| if x > y || x.is_nan() { x } else { y }),
            Action::Minimum => each!(|x, y| if x < y || x.is_nan() { x } else { y }),
            Action::Select => {
                for (((to, &mask), &yes), &no) in padded.iter_mut().zip(read(0)).zip(read(1)).zip(read(2)) {
                    *to = if mask != 0.0 { yes } else { no };
                }
            }
            _ => padded[..width].copy_from_slice(read(usize::from(action == Action::Carry && step > 0))),
        }
        if matches!(action, Action::Logistic | Action::Tanh) {
            for line in padded.as_chunks_mut::<PANEL>().0 {
                let x = Line::from_slice(simd, line);
                let y =
                    if action == Action::Tanh { tanh(x) } else { Line::splat(simd, 1.0) / (exp(-x) + 1.0) };
                y.store_slice(line);
            }
        }
    }
}

/// `1 - 2 / (exp(2x) + 1)`, or Taylor's series where that would cancel.
#[inline(always)]
fn tanh<S: Simd>(x: Line<S>) -> Line<S> {
    let square = x * x;
    let series =
        square.mul_add(62.0 / 2835.0, -17.0 / 315.0).mul_add(square, 2.0 / 15.0).mul_add(square, -1.0 / 3.0);
    let wide = Line::splat(x.simd, -2.0) / (exp(x + x) + 1.0) + 1.0;
    square.simd_lt(0.09).select((x * square).mul_add(series, x), wide)
}
