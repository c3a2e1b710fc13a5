//! Following the rows' own numbers, as `tf.range(batch)` gives them, to the gathers and scatters that use them.

use itertools::Itertools;
use tf2hlo_program::Expr;
use tf2hlo_tensor::{DType, Scalar};

use crate::builder::OpenFunction;
use crate::ir::hlo::{Elementwise, Gather, Hlo, Scatter};
use crate::ir::{Operation, Value};

/// The positions of the last axis that hold their own row's number, as bits. With such an index, a
/// gather or a scatter stays in the row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Numbers(u64);

/// A wider last axis has no bit for each position.
const MAX_WIDTH: usize = 63;

impl Numbers {
    pub const NONE: Self = Self(0);
    /// Every element, whatever the shape.
    const ALL: Self = Self(u64::MAX);

    pub fn has(self, position: usize) -> bool {
        self == Self::ALL || position < MAX_WIDTH && self.0 >> position & 1 == 1
    }
}

/// The row numbers in an op's result. None if it puts those of its operands to any other use.
pub fn of_result<'c>(
    function: &OpenFunction<'c>,
    symbol: usize,
    op: Operation<'c>,
    given: &[Numbers],
) -> Option<Numbers> {
    let (view, operands, rows) = (op.view(), op.operands(), Expr::symbol(symbol));
    let result = *op.results().first()?;
    let counts = matches!(result.ty().dtype()?, DType::I32 | DType::I64 | DType::U32 | DType::U64);
    let to = function.sizes_of(result);
    if let Hlo::Iota { axis } = view
        && to[axis].symbols().contains(&symbol)
    {
        return (counts && to[axis] == rows).then_some(Numbers::ALL);
    }
    let Some(at) = given.iter().position(|&numbers| numbers != Numbers::NONE) else {
        return Some(Numbers::NONE);
    };
    let (numbers, from, last) = (given[at], function.sizes_of(operands[at]), to.len().checked_sub(1)?);
    let keeps_last = numbers == Numbers::ALL || from.last() == to.last();
    let width = |sizes: &[Expr]| Some(sizes[last].as_constant()? as usize).filter(|&it| it <= MAX_WIDTH);
    match view {
        Hlo::ConstantLike { .. } => Some(Numbers::NONE),
        Hlo::Elementwise { kind: Elementwise::Convert, .. } => counts.then_some(numbers),
        Hlo::Reshape(_) => keeps_last.then_some(numbers),
        Hlo::Transpose { .. } => (numbers == Numbers::ALL).then_some(numbers),
        Hlo::Broadcast { axes, .. } => {
            let stays_last = axes.last() == Some(&last) && keeps_last;
            (numbers == Numbers::ALL || stays_last).then_some(numbers)
        }
        Hlo::Concatenate { axis, .. } if axis == last && width(&to).is_some() => {
            let mut flags = Vec::new();
            for (&part, numbers) in operands.iter().zip(given) {
                flags.extend((0..width(&function.sizes_of(part))?).map(|at| numbers.has(at)));
            }
            Some(Numbers(flags.into_iter().positions(|flag| flag).map(|position| 1 << position).sum()))
        }
        // A row's number is always in range.
        Hlo::Elementwise { kind, .. } if kind.is_comparison() && at == 0 => {
            let bounds = last_axis(function, operands[1])?;
            let passes = |(at, bound): (usize, &Expr)| match kind {
                _ if bounds.len() > 1 && !numbers.has(at) => !bound.symbols().contains(&symbol),
                Elementwise::GreaterEqual => bound.as_constant().is_some_and(|least| least <= 0),
                _ => kind == Elementwise::Less && *bound == rows,
            };
            let is_for_all = bounds.len() > 1 || numbers == Numbers::ALL || !bounds.contains(&rows);
            (is_for_all && bounds.iter().enumerate().all(passes)).then_some(Numbers::NONE)
        }
        Hlo::Gather { how: Gather { start_index_map: map, .. }, .. }
        | Hlo::Scatter { how: Scatter { scatter_dims_to_operand_dims: map, .. }, .. }
            if at == 1 && given.get(2).is_none_or(|&updates| updates == Numbers::NONE) =>
        {
            let mut indexed = map.iter().enumerate().filter(|&(component, _)| numbers.has(component));
            let sizes = function.sizes_of(operands[0]);
            indexed.all(|(_, &axis)| sizes[axis] == rows).then_some(Numbers::NONE)
        }
        _ => None,
    }
}

/// The integers along the last axis of a constant that repeats them on all other axes, or the one that fills it.
fn last_axis<'c>(function: &OpenFunction<'c>, value: Value<'c>) -> Option<Vec<Expr>> {
    let number = |scalar: Scalar| i64::try_from(scalar.to_i128()).ok().map(Expr::from);
    let (op, rank) = (value.producer()?, value.tensor_type()?.dims.len());
    match op.view() {
        Hlo::ConstantLike { value, .. } => Some(vec![number(value)?]),
        Hlo::Constant(tensor) if tensor.dims().len() <= 1 => {
            function.details.get(&op).cloned().or_else(|| tensor.scalars().map(number).collect())
        }
        Hlo::Broadcast { operand, axes } if axes.iter().all(|&axis| axis + 1 == rank) => {
            last_axis(function, operand)
        }
        Hlo::Elementwise { kind: Elementwise::Convert, operands } => last_axis(function, operands[0]),
        _ => None,
    }
}
