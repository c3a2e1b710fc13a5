//! TensorFlow 1's fused LSTM and GRU. Their weights have the rows for the input, then those for the state.

use super::window::expect_shape;
use crate::builder::Dot;
use crate::rules::prelude::*;

/// The weights and the bias of one product, `[x, state] w + bias`.
struct Dense<'c> {
    of_input: Value<'c>,
    of_state: Value<'c>,
    bias: Value<'c>,
}

impl<'c> Dense<'c> {
    /// From the op's inputs at these indices, for `features` inputs and `gates` times `units` results.
    fn of(op: &Op<'c>, [weights, bias]: [usize; 2], features: i64, units: i64, gates: i64) -> Result<Self> {
        let (matrix, columns) = (op.input(weights)?.widen(), gates * units);
        expect_shape(&op.input_name(weights), matrix, [features + units, columns])?;
        expect_shape(&op.input_name(bias), op.input(bias)?, [columns])?;
        Ok(Self {
            of_input: matrix.slice_axis(0, 0..features)?,
            of_state: matrix.slice_axis(0, features..features + units)?,
            bias: op.input(bias)?.widen(),
        })
    }

    /// The part that needs no state, and so can be computed for all steps at once.
    fn project(&self, x: Value<'c>) -> Result<Value<'c>> {
        Ok(x.widen().dot(self.of_input, &Dot::over(x.rank() - 1, 0))? + self.bias)
    }

    /// Adds the state's part, and cuts the sum into its gates.
    fn gates<const N: usize>(&self, projected: Value<'c>, state: Value<'c>) -> Result<[Value<'c>; N]> {
        let (sum, units) = (projected + state.matmul(self.of_state)?, self.of_state.dim(0)?);
        let gates: Vec<_> =
            (0..N as i64).map(|at| sum.slice_axis(1, at * units..(at + 1) * units)).try_collect()?;
        Ok(std::array::from_fn(|at| gates[at]))
    }
}

/// The order of the gates' columns: input, cell, forget and output.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Icfo,
    Ifco,
}

struct Lstm<'c> {
    dense: Dense<'c>,
    order: Order,
    /// The cell state and the output before the first step.
    initial: [Value<'c>; 2],
    /// How the cell state weighs in the input, forget and output gates.
    peepholes: Option<[Value<'c>; 3]>,
    forget_bias: f64,
    cell_clip: f64,
}

impl<'c> Lstm<'c> {
    /// `x` is input `first`, and the states, the weights, the peepholes and the bias follow it.
    fn of(op: &Op<'c>, first: usize, order: Order) -> Result<Self> {
        let (_, [batch, features]) = op.input(first)?.trailing_sizes()?;
        let units = op.input(first + 1)?.size_array::<2>()?[1].pin();
        let checked = |index: usize, sizes: &[Size<'c>]| {
            expect_shape(&op.input_name(index), op.input(index)?, sizes)?;
            op.input(index).map(Value::widen)
        };
        let (state, peephole) = (|at| checked(at, &[batch, units.into()]), |at| checked(at, &[units.into()]));
        let peepholes =
            || Result::<_>::Ok([peephole(first + 4)?, peephole(first + 5)?, peephole(first + 6)?]);
        Ok(Self {
            dense: Dense::of(op, [first + 3, first + 7], features.pin(), units, 4)?,
            order,
            initial: [state(first + 1)?, state(first + 2)?],
            peepholes: op.attr::<bool>("use_peephole")?.then(peepholes).transpose()?,
            forget_bias: op.optional_attr("forget_bias")?.unwrap_or(0.0),
            cell_clip: op.attr("cell_clip")?,
        })
    }

    /// The op's results: input gate, cell state, forget gate, output gate, the cell's input, its output, and `h`.
    fn step(&self, projected: Value<'c>, [cell, h]: [Value<'c>; 2]) -> Result<[Value<'c>; 7]> {
        let [input, second, third, output] = self.dense.gates(projected, h)?;
        let (candidate, forget) = if self.order == Order::Icfo { (second, third) } else { (third, second) };
        let gate = |sum: Value<'c>, index: usize, cell: Value<'c>| {
            self.peepholes.map_or(sum, |weights| sum + cell * weights[index]).logistic()
        };
        let (input, forget) = (gate(input, 0, cell), gate(forget + self.forget_bias, 1, cell));
        let candidate = candidate.tanh();
        let cell = input * candidate + forget * cell;
        let cell = if self.cell_clip > 0.0 { cell.max(-self.cell_clip).min(self.cell_clip) } else { cell };
        let (output, squashed) = (gate(output, 2, cell), cell.tanh());
        Ok([input, cell, forget, output, candidate, squashed, output * squashed])
    }
}

fn lstm_cell(op: &Op) -> Lowered {
    let x = op.input(0)?;
    x.size_array::<2>()?;
    let lstm = Lstm::of(op, 0, Order::Icfo)?;
    ensure!(!lstm.initial[0].is_empty(), "`cs_prev` is {}, and cannot be empty", op.input(1)?);
    op.results(lstm.step(lstm.dense.project(x)?, lstm.initial)?.map(|result| result.convert(x.dtype())))
}

/// `x` is `[time, batch, features]`. All results are zero after `seq_len_max` steps, where TensorFlow
/// defines only the cell state and `h`.
fn block_lstm<'c>(op: &Op<'c>, order: Order) -> Lowered {
    let [steps, x] = op.inputs()?;
    ensure!(steps.rank() == 0, "`seq_len_max` is {steps}, expected a scalar");
    let ([time, batch, _], lstm) = (x.size_array()?, Lstm::of(op, 1, order)?);
    let (units, is_all) =
        (lstm.initial[0].size(1)?, steps.known_sizes().is_some_and(|steps| steps[0].is(time)));
    if !is_all {
        let fits = steps.ge(0) & steps.le(op.b.size_scalar(steps.dtype(), time));
        op.check(fits, "`seq_len_max` is negative, or more than the steps of `x`")?;
    }
    let projected = lstm.dense.project(x)?;
    let zeros = op.b.full(projected.dtype(), [time, batch, units], 0)?;
    if zeros.is_empty() {
        return op.results([zeros.convert(x.dtype()); 7]);
    }
    // The loop carries the step, the two states, and the results of all steps.
    let initial = [&[op.b.scalar(DType::I32, 0)][..], &lstm.initial, &[zeros; 7]].concat();
    let all = op.b.size_scalar(DType::I32, time);
    let limit = if is_all { all } else { steps.convert(DType::I32).min(all) };
    let step = |carried: &[Value<'c>]| {
        let (index, zero) = (carried[0], carried[0].scalar_like(0));
        let starts = [index, zero, zero];
        let row = projected.dynamic_slice(&starts, [1.into(), batch, units * 4])?.squeeze(0)?;
        let results @ [_, cell, .., h] = lstm.step(row, [carried[1], carried[2]])?;
        let lists = carried[3..].iter().zip(results);
        let lists = lists.map(|(list, result)| list.dynamic_update_slice(result.expand_dims(0)?, &starts));
        [index + 1, cell, h].map(Ok).into_iter().chain(lists).collect()
    };
    let carried = op.b.while_loop(&initial, |carried| Ok(carried[0].lt(limit)), step)?;
    op.results(carried[3..].iter().map(|list| list.convert(x.dtype())))
}

/// Gives the reset gate, the update gate, the candidate and the new state.
fn gru_cell(op: &Op) -> Lowered {
    let [x, h] = op.inputs()?;
    let ([batch, features], [_, units]) = (x.size_array()?, h.size_array()?);
    expect_shape("`h_prev`", h, [batch, units])?;
    let dense = |indices, gates| Dense::of(op, indices, features.pin(), units.pin(), gates);
    let (for_gates, for_candidate, h) = (dense([2, 4], 2)?, dense([3, 5], 1)?, h.widen());
    let [reset, update] = for_gates.gates(for_gates.project(x)?, h)?.map(Value::logistic);
    let [candidate] = for_candidate.gates(for_candidate.project(x)?, h * reset)?.map(Value::tanh);
    op.results(
        [reset, update, candidate, update * (h - candidate) + candidate].map(|it| it.convert(x.dtype())),
    )
}

pub const RULES: Rules = &[
    rule("BlockLSTM", |op| block_lstm(op, Order::Icfo)).multiplies("x w"),
    rule("BlockLSTMV2", |op| block_lstm(op, Order::Ifco)).multiplies("x w"),
    rule("GRUBlockCell", gru_cell).multiplies("x h_prev w_ru w_c"),
    rule("LSTMBlockCell", lstm_cell).multiplies("x h_prev w"),
];
