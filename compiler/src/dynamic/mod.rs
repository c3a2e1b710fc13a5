//! From a function with open sizes to StableHLO with `?` sizes, for other tools.
//!
//! The symbols' values are read from the inputs' sizes. Most ops only get new types, and `ops.rs` replaces
//! those that have a size among their attributes. `checks.rs` tests what was taken for granted.

mod checks;
mod ops;

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Argument, Expr, Region};
use tf2hlo_tensor::{DType, Shape, TensorType};

use crate::builder::{Builder, OpenFunction, SizeValues, Value};
use crate::error::{Result, unsupported};
use crate::ir;
use crate::ir::hlo::{Hlo, Opcode};
use crate::legalize::Draft;
use crate::{chlo, optimize, rewrite};

/// An axis of an input whose size has a name.
#[derive(Clone)]
struct NamedAxis<'c> {
    input: String,
    value: Value<'c>,
    axis: usize,
    symbol: usize,
}

struct Exporter<'c> {
    b: &'c Builder<'c>,
    function: OpenFunction<'c>,
    values: SizeValues<'c>,
    vectors: RefCell<FxHashMap<Vec<Expr>, Value<'c>>>,
}

/// What [`run`] does beyond making sizes dynamic.
pub struct Options {
    /// The status says whether a call's sizes are ones that the function is right for.
    pub checked: bool,
    pub expands_chlo: bool,
}

/// Rewrites the builder's function in place. `region` is what was asked for, before any guard.
pub fn run<'c>(b: &'c Builder<'c>, draft: &mut Draft<'c>, region: &Region, options: Options) -> Result<()> {
    let _span = tracing::info_span!("make dynamic").entered();
    if options.expands_chlo {
        rewrite::apply(
            b,
            b.entry(),
            |op| op.is(Opcode::ConstantLike),
            |value| match value.view() {
                Hlo::ConstantLike { value: number, .. } => {
                    value.builder().full(value.dtype(), value.sizes(), number).map(Some)
                }
                _ => Ok(None),
            },
        )?;
    }
    let mut function = b.close_symbols();
    checks::refuse_fixed_sizes(region, &function)?;
    if options.expands_chlo {
        optimize::keep_rounding(b, &mut function)?;
    }
    let ops = b.entry().walk();
    let named = named_axes(b, region)?;
    let sources = named.clone();
    let source = move |symbol| {
        let first = sources.iter().find(|it| it.symbol == symbol);
        Ok(first.ok_or_else(|| unsupported!("an open size is not the size of an input"))?.size())
    };
    let ranges = function.symbols.iter().map(|symbol| symbol.range).collect();
    let values = SizeValues::new(b, ranges, Box::new(source));
    let exporter = Exporter { b, function, values, vectors: RefCell::default() };

    // An op's view needs the types of the sample, so they change last.
    let mut replacements = Vec::new();
    for op in ops {
        b.build_before(op);
        let new = exporter.replacement(op).and_then(|new| b.take_fault().map(|()| new));
        let new = new.map_err(|error| error.within(format!("node `{}`, with open sizes", op.location())))?;
        replacements.extend(new.map(|new| (op, new)));
    }
    for &value in exporter.function.sizes.keys() {
        value.set_type(&(&exporter.dynamic_type(value)?).into());
    }
    replacements.into_iter().for_each(|(op, new)| op.replace_with(&[new]));
    if options.checked {
        exporter.check_sizes(draft, region, &named)?;
    }
    b.take_fault()?;
    if options.expands_chlo {
        chlo::legalize(b, b.entry())?;
        optimize::merge_repeats(b)?;
    }
    rewrite::remove_dead(b.entry());
    Ok(())
}

fn named_axes<'c>(b: &'c Builder<'c>, region: &Region) -> Result<Vec<NamedAxis<'c>>> {
    let mut named = Vec::new();
    for raw in b.entry().arguments() {
        let Some(Argument::Input { name }) = b.meaning(raw) else { continue };
        let Some((_, sizes)) = region.inputs.iter().find(|(open, _)| *open == name) else { continue };
        for (axis, symbol) in sizes.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.as_symbol()?)))
        {
            named.push(NamedAxis { input: name.clone(), value: b.value(raw)?, axis, symbol });
        }
    }
    Ok(named)
}

impl<'c> NamedAxis<'c> {
    /// As an `i64` scalar.
    fn size(&self) -> Value<'c> {
        let size = Hlo::DimensionSize { operand: self.value, axis: self.axis };
        self.value.builder().unchecked(size, TensorType::new(DType::I32, [])).convert(DType::I64)
    }
}

impl<'c> Exporter<'c> {
    fn dynamic_type(&self, value: ir::Value<'c>) -> Result<TensorType> {
        let dims =
            self.function.sizes_of(value).into_iter().map(|it| it.as_constant().unwrap_or(Shape::DYNAMIC));
        Ok(self.b.value(value)?.with_dims(dims.collect_vec()))
    }

    /// Sizes as a vector of `i64`, which every region sees.
    fn vector(&self, sizes: &[Expr]) -> Result<Value<'c>> {
        if let Some(&known) = self.vectors.borrow().get(sizes) {
            return Ok(known);
        }
        let numbers: Option<Vec<_>> = sizes.iter().map(Expr::as_constant).collect();
        let vector = self.b.at(self.values.start, || match numbers {
            Some(numbers) => self.b.vector(DType::I64, &numbers),
            None => {
                self.b.stack(&sizes.iter().map(|it| self.values.scalar(it)).collect::<Result<Vec<_>>>()?, 0)
            }
        })?;
        self.vectors.borrow_mut().insert(sizes.to_vec(), vector);
        Ok(vector)
    }
}
