//! XlaCallModule, which holds a whole StableHLO module, as jax2tf writes it.
//!
//! The module's ops are built anew in place of the node, with its functions inlined. The builder
//! infers every shape from the operands, so a module that is polymorphic in its sizes needs no
//! pass to refine it. A token only orders effects, and none is supported, so it is a dummy scalar.

mod control;
mod custom;
mod elementwise;
mod step;
mod structured;

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::ir::Attr;
use crate::rules::prelude::*;
use crate::vhlo::bytecode::{self, Node, Region, Tables};
use crate::vhlo::read::Type;

const VERSIONS: RangeInclusive<i64> = 4..=10;

/// A module that is being lowered.
struct Module<'m, 'c> {
    op: &'m Op<'c>,
    tables: &'m Tables<'m>,
    functions: FxHashMap<&'m str, &'m Region<'m>>,
    /// The graph's functions that the module may call.
    function_list: Vec<String>,
    asserts_shapes: bool,
    /// The constants that became weights, by attribute, so that inlining does not repeat them.
    weights: RefCell<FxHashMap<usize, Value<'c>>>,
}

fn call_module(op: &Op) -> Lowered {
    // The module states its own results, and a sharding changes no value.
    op.ignore(&["Sout", "use_shardy_partitioner"]);
    let (version, disabled) = (op.attr::<i64>("version")?, op.attr::<Vec<String>>("disabled_checks")?);
    if !VERSIONS.contains(&version) {
        return Err(unsupported!(
            "it has version {version}, expected {} to {}",
            VERSIONS.start(),
            VERSIONS.end()
        ));
    }
    let checks = |what: &str| !disabled.iter().any(|check| check == what);
    let platform = platform_index(op, version, checks("platform"))?;
    let Attr::Str(bytes) = op.attr("module")? else { return Err(invalid!("`module` is not a string")) };
    let (tables, top) = bytecode::read(&bytes).map_err(|error| error.within("`module`"))?;
    let module = Module {
        op,
        tables: &tables,
        functions: functions(&tables, &top)?,
        function_list: op.attr::<Attr>("function_list")?.symbols(),
        asserts_shapes: version >= 7 && checks("shape_assertions"),
        weights: RefCell::default(),
    };
    let main = module.function("main")?;
    let polymorphic = tables.attribute(&top, "jax.uses_shape_polymorphism")?;
    let polymorphic = version < 8 || polymorphic.map_or(Ok(false), |flag| flag.flag())?;
    let parameters: Vec<_> = main.arguments.iter().map(|&(_, ty)| tables.ty(ty)).try_collect()?;
    let has_token = matches!(parameters.first(), Some(Type::Token));
    ensure!(
        op.attr::<bool>("has_token_input_output")? == has_token || version >= 9,
        "`has_token_input_output` does not agree with the module"
    );
    let results = module.call("main", &arguments(op, &parameters, platform, polymorphic)?)?;
    let tokens = module.tokens_among_results(main)?;
    op.results(results.into_iter().zip(tokens).filter_map(|(result, is_token)| (!is_token).then_some(result)))
}

/// What a module for several platforms takes first. The CPU's code is the reference wherever
/// there is any.
fn platform_index(op: &Op, version: i64, checked: bool) -> Result<Option<usize>> {
    let platforms: Vec<String> = op.attr("platforms")?;
    ensure!(version < 6 || !platforms.is_empty(), "`platforms` is empty");
    let place = |name: &str| platforms.iter().position(|platform| platform.eq_ignore_ascii_case(name));
    let index = place("cpu").or_else(|| place(op.platform()?.name()));
    ensure!(
        index.is_some() || !checked || platforms.is_empty(),
        "the module is only for {}; choose such a device or target, or export it for the CPU too",
        platforms.join(" and ")
    );
    Ok((platforms.len() > 1).then_some(index.unwrap_or(0)))
}

fn functions<'m>(tables: &'m Tables, top: &'m Node) -> Result<FxHashMap<&'m str, &'m Region<'m>>> {
    let mut functions = FxHashMap::default();
    for node in top.regions.iter().flat_map(|region| &region.nodes).filter(|node| node.dialect != "sdy") {
        let (Some("func"), [body]) = (node.stable_name(), &node.regions[..]) else {
            return Err(unsupported!(
                "the module holds `{}.{}`, expected portable StableHLO",
                node.dialect,
                node.name
            ));
        };
        functions.insert(tables.attribute(node, "sym_name")?.ok_or_else(bytecode::malformed)?.text()?, body);
    }
    Ok(functions)
}

fn arguments<'c>(
    op: &Op<'c>,
    parameters: &[Type],
    mut platform: Option<usize>,
    polymorphic: bool,
) -> Result<Vec<Value<'c>>> {
    let tensors = parameters.iter().filter(|ty| matches!(ty, Type::Tensor(..))).count();
    let (given, mut inputs) = (op.input_count() + usize::from(platform.is_some()), 0..);
    ensure!(tensors == given, "the module takes {tensors} tensors, and is given {given}");
    let argument = |parameter: &Type| match (parameter, platform.take()) {
        (Type::Tensor(dtype @ (DType::I32 | DType::I64), shape), Some(index)) if shape.admits(&[]) => {
            Ok(op.b.scalar(*dtype, index as i64))
        }
        (_, Some(_)) => Err(invalid!("the module does not take the index of its platform first")),
        (Type::Token, None) => Ok(token(op)),
        (Type::Tensor(dtype, shape), None) => {
            let index = inputs.next().unwrap_or_default();
            let x = op.input(index)?;
            ensure!(
                x.dtype() == *dtype && shape.admits(x.dims()),
                "input {index} is {x}, expected {dtype}{shape}"
            );
            ensure!(
                polymorphic || shape.static_dims().is_some(),
                "the module takes {shape}, but is not polymorphic"
            );
            Ok(x)
        }
    };
    parameters.iter().map(argument).collect()
}

fn token<'c>(op: &Op<'c>) -> Value<'c> {
    op.b.scalar(DType::Bool, false)
}

impl<'m, 'c> Module<'m, 'c> {
    fn function(&self, name: &str) -> Result<&'m Region<'m>> {
        self.functions.get(name).copied().ok_or_else(|| invalid!("the module has no function `{name}`"))
    }

    fn call(&self, name: &str, arguments: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        step::lower(self, self.function(name)?, arguments, None)
    }

    fn tokens_among_results(&self, function: &Region) -> Result<Vec<bool>> {
        let defined = function.arguments.iter().chain(function.nodes.iter().flat_map(|node| &node.results));
        let types: FxHashMap<_, _> = defined.copied().collect();
        let is_token = |value| {
            Ok(matches!(self.tables.ty(*types.get(value).ok_or_else(bytecode::malformed)?)?, Type::Token))
        };
        function.nodes.last().iter().flat_map(|end| &end.operands).map(is_token).collect()
    }
}

pub const RULES: Rules = &[rule("XlaCallModule", call_module).narrows()];
