//! The walk over a region of the module, and one of its ops as its lowering sees it.

use rustc_hash::FxHashMap;
use tf2hlo_tensor::TensorType;

use super::{Module, control, elementwise, structured};
use crate::builder::Builder;
use crate::rules::prelude::*;
use crate::rules::xla::numbers::{axes, axis};
use crate::vhlo::bytecode::{Node, Region, ValueId, entry, malformed};
use crate::vhlo::read::{Attribute, Type};

impl Attribute<'_> {
    pub fn axis(self) -> Result<usize> {
        axis(self.int()?)
    }

    pub fn axes(self) -> Result<Vec<usize>> {
        axes(&self.ints()?)
    }
}

/// What the values of a region, and of those around it, have become.
pub struct Frame<'f, 'c> {
    values: FxHashMap<ValueId, Value<'c>>,
    outer: Option<Outer<'f, 'c>>,
}

#[derive(Clone, Copy)]
pub struct Outer<'f, 'c> {
    frame: &'f Frame<'f, 'c>,
    /// The region inside is a reducer or a comparator, which XLA lets use nothing from outside.
    sealed: bool,
}

impl<'c> Frame<'_, 'c> {
    fn get(&self, id: ValueId) -> Result<Value<'c>> {
        match (self.values.get(&id), self.outer) {
            (Some(&value), _) => Ok(value),
            (None, Some(Outer { frame, sealed: false })) => frame.get(id),
            (None, Some(Outer { frame, sealed: true })) => {
                let value = frame.get(id)?;
                let known = value.known().filter(|_| value.rank() == 0);
                value.builder().constant(&known.ok_or_else(|| unsupported!("it uses {value} from outside"))?)
            }
            (None, None) => Err(malformed()),
        }
    }
}

/// Lowers a region at the builder's cursor, and returns what it yields.
pub fn lower<'m, 'c>(
    module: &Module<'m, 'c>,
    region: &'m Region<'m>,
    arguments: &[Value<'c>],
    outer: Option<Outer<'_, 'c>>,
) -> Result<Vec<Value<'c>>> {
    let mut frame = Frame { values: FxHashMap::default(), outer };
    bind(module, &mut frame, &region.arguments, arguments)?;
    let (end, nodes) = region.nodes.split_last().ok_or_else(malformed)?;
    ensure!(end.stable_name() == Some("return"), "a region ends in `{}`", end.name);
    module.op.nested(region.nodes.len(), || {
        for node in nodes {
            let inputs = node.operands.iter().map(|&id| frame.get(id)).try_collect()?;
            let results = Step { module, b: module.op.b, node, inputs, frame: &frame }.lower();
            let bound = (module.op.b.take_fault().and(results))
                .and_then(|results| bind(module, &mut frame, &node.results, &results));
            // Calls would only lengthen the path to the op at fault.
            let place = node.stable_name().filter(|&name| name != "call");
            bound.map_err(|error| place.into_iter().fold(error, |error, name| error.within(name)))?;
        }
        end.operands.iter().map(|&id| frame.get(id)).collect()
    })
}

/// Makes values stand for arguments or results, if they fit the declared types.
fn bind<'c>(
    module: &Module<'_, 'c>,
    frame: &mut Frame<'_, 'c>,
    declared: &[(ValueId, usize)],
    values: &[Value<'c>],
) -> Lowered {
    ensure!(declared.len() == values.len(), "there are {} values, expected {}", values.len(), declared.len());
    for (&(id, ty), &value) in declared.iter().zip(values) {
        // Shardy's annotations have types of MLIR itself.
        if entry(&module.tables.types, ty)?.dialect == "vhlo"
            && let Type::Tensor(dtype, shape) = module.tables.ty(ty)?
        {
            ensure!(
                value.dtype() == dtype && shape.admits(value.dims()),
                "a value is {value}, expected {dtype}{shape}"
            );
        }
        frame.values.insert(id, value);
    }
    Ok(())
}

pub struct Step<'s, 'm, 'c> {
    pub module: &'s Module<'m, 'c>,
    pub b: &'c Builder<'c>,
    pub node: &'m Node<'m>,
    pub inputs: Vec<Value<'c>>,
    frame: &'s Frame<'s, 'c>,
}

impl<'m, 'c> Step<'_, 'm, 'c> {
    fn lower(&self) -> Result<Vec<Value<'c>>> {
        let Node { dialect, name, .. } = *self.node;
        if let ("builtin", "unrealized_conversion_cast") | ("sdy", "sharding_constraint" | "reshard") =
            (dialect, name)
        {
            return Ok(self.inputs.clone());
        }
        let Some(stable) = self.node.stable_name() else {
            return Err(unsupported!("`{dialect}.{name}` has no lowering"));
        };
        if let Some(results) = control::lower(self, stable)? {
            return Ok(results);
        }
        let result = match elementwise::lower(self, stable)? {
            None => structured::lower(self, stable)?,
            some => some,
        };
        result.map(|result| vec![result]).ok_or_else(|| unsupported!("it has no lowering"))
    }

    pub fn input(&self, index: usize) -> Result<Value<'c>> {
        self.inputs.get(index).copied().ok_or_else(|| invalid!("it lacks operand {index}"))
    }

    /// An operand that gives sizes, which the shapes of the module's inputs decide.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        ints(self.input(index)?)
    }

    pub fn optional(&self, name: &str) -> Result<Option<Attribute<'m>>> {
        self.module.tables.attribute(self.node, name)
    }

    pub fn attr(&self, name: &str) -> Result<Attribute<'m>> {
        self.optional(name)?.ok_or_else(|| invalid!("it lacks the attribute `{name}`"))
    }

    /// A list that older versions of the op lack.
    pub fn list(&self, name: &str) -> Result<Vec<i64>> {
        self.optional(name)?.map_or(Ok(Vec::new()), Attribute::ints)
    }

    pub fn declared(&self) -> Result<Type> {
        self.module.tables.ty(self.node.results.first().ok_or_else(malformed)?.1)
    }

    pub fn result_dtype(&self) -> Result<DType> {
        let Type::Tensor(dtype, _) = self.declared()? else { return Err(malformed()) };
        Ok(dtype)
    }

    /// The type of a result whose sizes only its declaration gives.
    pub fn result_type(&self) -> Result<TensorType> {
        let Type::Tensor(dtype, shape) = self.declared()? else { return Err(malformed()) };
        Ok(TensorType::new(
            dtype,
            shape.static_dims().ok_or_else(|| invalid!("its result has shape {shape}"))?,
        ))
    }

    /// Lowers one of the regions of control flow.
    pub fn region(&self, index: usize, arguments: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let outer = Outer { frame: self.frame, sealed: false };
        lower(self.module, entry(&self.node.regions, index)?, arguments, Some(outer))
    }

    /// Lowers a reducer or a comparator.
    pub fn scalar_region(&self, index: usize, arguments: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let outer = Outer { frame: self.frame, sealed: true };
        lower(self.module, entry(&self.node.regions, index)?, arguments, Some(outer))
    }
}

pub fn ints(x: Value) -> Result<Vec<i64>> {
    ensure!(x.dtype().is_integer() && x.count() <= 1 << 10, "{x} is no list of sizes");
    Ok(x.require("a size in the module")?.scalars().map(|size| size.to_i128() as i64).collect())
}

pub fn only(values: Vec<Value<'_>>) -> Result<Value<'_>> {
    values.into_iter().exactly_one().map_err(|_| invalid!("a region must yield one value"))
}
