//! Computing only the rows that a slice keeps. A classifier reads one token of its last layer, and a
//! text generator the last token's logits.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::DType;

use super::matching::producer;
use crate::builder::{Builder, Dot, Value, axes_of, ints_of};
use crate::error::Result;
use crate::ir::{self, Attr, Cursor, Operation, Type};

/// A smaller tensor is not worth the change.
const MIN_ELEMENTS: i64 = 1 << 12;
#[rustfmt::skip]
const ELEMENTWISE: [&str; 20] = [
    "abs", "add", "compare", "divide", "exponential", "logistic", "maximum", "minimum", "multiply", "negate",
    "power", "rsqrt", "select", "sign", "sqrt", "subtract", "tanh", "convert", "held_erf",
    "held_erfc",
];

/// The part `[.., kept, ..]` of a tensor that is seen as `[any, size, inner]`. A reshape does not change it.
#[derive(Clone, PartialEq)]
struct Part {
    size: i64,
    inner: i64,
    kept: Range<i64>,
}

fn after(dims: &[i64], axis: usize) -> i64 {
    dims[axis + 1..].iter().product()
}

impl Part {
    /// What a slice of a single axis reads.
    fn of_slice(op: Operation, x: Value) -> Option<Self> {
        let [starts, limits, strides] =
            ["start_indices", "limit_indices", "strides"].map(|name| ints_of(op, name));
        let cut =
            (0..x.rank()).filter(|&axis| limits[axis] - starts[axis] < x.dims()[axis]).exactly_one().ok()?;
        let part = Self { size: x.dims()[cut], inner: after(x.dims(), cut), kept: starts[cut]..limits[cut] };
        (strides.iter().all(|&stride| stride == 1) && !part.kept.is_empty()).then_some(part)
    }

    /// The axis that shrinks, if it is only one.
    fn axis(&self, dims: &[i64]) -> Option<usize> {
        let holds = |&axis: &usize| {
            self.inner % after(dims, axis) == 0
                && (dims[axis] * after(dims, axis)) % (self.size * self.inner) == 0
        };
        (0..dims.len()).find(holds)
    }

    fn dims(&self, whole: &[i64]) -> Vec<i64> {
        let mut dims = whole.to_vec();
        self.axis(whole)
            .inspect(|&axis| dims[axis] = whole[axis] / self.size * (self.kept.end - self.kept.start));
        dims
    }

    fn take<'c>(&self, x: Value<'c>) -> Result<Value<'c>> {
        if let Some(Attr::Splat(element, _)) = producer(x, "constant").and_then(|op| op.attr("value")) {
            return x.builder().constant(&element)?.broadcast_to(&self.dims(x.dims()));
        }
        let seen = x.reshape(&[x.count() / self.size / self.inner, self.size, self.inner])?;
        seen.slice_axis(1, self.kept.clone())?.reshape(&self.dims(x.dims()))
    }

    /// What each operand must give for this part of `result`, where none stands for all of it.
    fn needs(&self, op: Operation, result: Value, operands: &[Value]) -> Option<Vec<Option<Self>>> {
        let axis = self.axis(result.dims())?;
        let first_on = |own: usize| {
            let inner = self.inner / after(result.dims(), axis) * after(operands[0].dims(), own);
            (0..operands.len()).map(|index| (index == 0).then(|| Self { inner, ..self.clone() })).collect()
        };
        let first = *operands.first().filter(|first| first.count() > 0)?;
        match op.name().split_once('.')?.1 {
            "reshape" => self.axis(first.dims()).map(|_| vec![Some(self.clone())]),
            "broadcast_in_dim" => {
                let own = axes_of(op, "broadcast_dimensions").into_iter().position(|to| to == axis);
                Some(own.filter(|&own| first.dims()[own] > 1).map_or(vec![None], first_on))
            }
            "reduce" => Some(first_on(first.other_axes(&axes_of(op, "dimensions"))[axis])),
            "dot_general" => {
                let Dot { batch, contract } = Dot::of(op);
                first
                    .other_axes(&contract[0])
                    .get(axis)
                    .filter(|_| batch[0].is_empty())
                    .map(|&own| first_on(own))
            }
            name if ELEMENTWISE.contains(&name) => {
                Some(operands.iter().map(|x| (x.rank() > 0).then(|| self.clone())).collect())
            }
            _ => None,
        }
    }
}

pub fn run<'c>(b: &'c Builder<'c>) -> Result<()> {
    // The one part that all the uses of a value read, if there is one. The walk meets uses first.
    let mut wanted: FxHashMap<ir::Value, Option<Part>> = FxHashMap::default();
    let mut narrowed = Vec::new();
    for op in b.entry().walk().into_iter().rev() {
        let inputs = op.operands().into_iter().filter_map(|raw| b.value(raw).ok()).collect_vec();
        let mut needs = None;
        if let [raw] = op.results()[..]
            && let (Some(Some(part)), result) = (wanted.get(&raw), b.value(raw)?)
            && let Some(parts) = part.needs(op, result, &inputs)
        {
            narrowed.push((
                op,
                result,
                part.clone(),
                inputs.iter().copied().zip(parts.clone()).collect_vec(),
            ));
            needs = Some(parts);
        } else if let ("stablehlo.slice", &[x]) = (op.name(), &inputs[..])
            && x.dtype() == DType::F32
            && x.count() >= MIN_ELEMENTS
            && !x.is_fixed()
        {
            needs = Some(vec![Part::of_slice(op, x)]);
        }
        for (input, need) in inputs.iter().zip(needs.unwrap_or_else(|| vec![None; inputs.len()])) {
            let known = wanted.entry(input.raw()).or_insert(need.clone());
            known.take_if(|known| Some(&*known) != need.as_ref());
        }
    }
    // Each `Value` keeps the type that it had before this loop.
    for (op, result, part, inputs) in narrowed.into_iter().rev() {
        b.set_cursor(Cursor::Before(op));
        b.set_location(op.location());
        for (index, (input, need)) in inputs.into_iter().enumerate() {
            if let Some(need) = need.filter(|_| input.raw().tensor_type() == Some(input.ty())) {
                op.set_operand(index, need.take(input)?.raw());
            }
        }
        result.raw().set_type(&Type::from(&result.with_dims(part.dims(result.dims()))));
        for (slice, _) in result.raw().uses().into_iter().filter(|(user, _)| user.name() == "stablehlo.slice")
        {
            // The slice kept XLA from cancelling the ops around it, such as `exp` and `log`.
            b.set_cursor(Cursor::Before(slice));
            slice.replace_with(&[b.value(result.raw())?.barrier().raw()]);
        }
    }
    b.drop_assumptions();
    Ok(())
}
