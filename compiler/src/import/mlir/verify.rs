//! The rules that the passes rely on, and that MLIR does not know for TensorFlow's dialects.

use rustc_hash::FxHashSet;
use tf2hlo_tensor::DType;

use crate::error::Result;
use crate::ir::{Attr, Block, Module, Operation, Type, Value};
use crate::passes::calls::{check, check_elements};
use crate::passes::executor::{
    ENTER, EXIT, FETCH, GRAPH, ISLAND, LOOP_COND, MERGE, SINK, SOURCE, SWITCH, SWITCH_N, TRIGGER, YIELD,
    data, is_control, token, types,
};

const TERMINATORS: [&str; 5] = ["func.return", FETCH, YIELD, "tf.Yield", "tf_device.return"];

macro_rules! require {
    ($op:expr, $condition:expr, $($problem:tt)*) => {
        if !$condition {
            return Err($op.error(format!($($problem)*)));
        }
    };
}

/// The op that must end each of this one's regions, and how many regions it has if that is fixed.
fn structure(op: Operation) -> Option<(&'static str, Option<usize>)> {
    Some(match op.name() {
        "func.func" => ("func.return", None),
        GRAPH => (FETCH, Some(1)),
        ISLAND => (YIELD, Some(1)),
        "tf.IfRegion" | "tf.WhileRegion" => ("tf.Yield", Some(2)),
        "tf.CaseRegion" => ("tf.Yield", None),
        "tf_device.cluster" | "tf_device.launch" | "tf_device.replicate" => ("tf_device.return", Some(1)),
        _ => return None,
    })
}

pub fn verify(module: Module) -> Result<()> {
    block(module.body, &mut FxHashSet::default())
}

fn block<'c>(body: Block<'c>, defined: &mut FxHashSet<Value<'c>>) -> Result<()> {
    defined.extend(body.arguments());
    for op in body.operations() {
        if let Some(index) = op.operands().iter().position(|operand| !defined.contains(operand)) {
            return Err(op.error(format!("uses operand {index} before it is defined")));
        }
        placement(op)?;
        op.regions().into_iter().try_for_each(|region| block(region, defined))?;
        regions(op)?;
        if op.name().starts_with("tf_executor.") {
            executor(op)?;
        } else {
            let is_token = |value: &Value| is_control(value) || *value.ty() == token();
            require!(op, !op.operands().iter().any(is_token), "cannot take a control token");
        }
        defined.extend(op.results());
    }
    Ok(())
}

fn placement(op: Operation) -> Result<()> {
    let (name, parent) = (op.name(), op.parent().unwrap_or(op));
    require!(op, name != "builtin.module", "cannot be inside another module");
    require!(op, name != "func.func" || parent.name() == "builtin.module", "must be directly in the module");
    if TERMINATORS.contains(&name) {
        require!(
            op,
            op.next().is_none() && op.results().is_empty(),
            "must end its region, and have no results"
        );
        let fits =
            structure(parent).map_or(!name.starts_with("tf_executor."), |(expected, _)| expected == name);
        require!(op, fits, "cannot end a region of `{}`", parent.name());
    } else {
        let belongs = name.starts_with("tf_executor.") && name != GRAPH;
        require!(
            op,
            belongs || parent.name() != GRAPH,
            "cannot be directly in a `{GRAPH}`; put it in an island"
        );
        require!(op, !belongs || parent.name() == GRAPH, "must be directly in a `{GRAPH}`");
    }
    Ok(())
}

fn regions(op: Operation) -> Result<()> {
    let Some((terminator, count)) = structure(op) else { return Ok(()) };
    let (regions, results) = (op.regions(), types(&data(op.results())));
    let expected = count.unwrap_or(regions.len().max(usize::from(op.name() != "func.func")));
    require!(op, regions.len() == expected, "has {} regions, expected {expected}", regions.len());
    let ends = regions.iter().map(|region| region.terminator().filter(|end| end.name() == terminator));
    let Some(ends) = ends.collect::<Option<Vec<_>>>() else {
        return Err(op.error(format!("has a region that does not end in `{terminator}`")));
    };
    match op.name() {
        "func.func" | "tf_device.replicate" => return Ok(()),
        "tf.WhileRegion" => return while_loop(op, ends[0], ends[1]),
        "tf.IfRegion" | "tf.CaseRegion" => op.operand_array::<1>().map(drop)?,
        ISLAND => {}
        _ => op.operand_array::<0>().map(drop)?,
    }
    require!(op, op.name() == ISLAND || results.len() == op.results().len(), "cannot give a control token");
    for end in ends {
        require!(op, end.block().arguments().is_empty(), "has a region with arguments");
        let (what, yielded) = (format!("the results of `{}`", op.name()), data(end.operands()));
        match terminator {
            "tf.Yield" => check_elements(end, &what, &yielded, &results)?,
            _ => check(end, &what, &types(&yielded), &results)?,
        }
    }
    Ok(())
}

/// TensorFlow's condition may yield its arguments after the flag. They are dropped here.
fn while_loop(op: Operation, test: Operation, step: Operation) -> Result<()> {
    let results = op.result_types();
    check_elements(op, "its operands", &op.operands(), &results)?;
    check_elements(op, "the arguments of its condition", &test.block().arguments(), &results)?;
    check_elements(op, "the arguments of its body", &step.block().arguments(), &results)?;
    check_elements(step, "the results of the loop", &step.operands(), &results)?;
    match &test.operands()[..] {
        [flag, rest @ ..] if rest.is_empty() || rest == test.block().arguments() => {
            test.set_operands(&[*flag])
        }
        _ => return Err(test.error("must yield a flag, and after it nothing or the condition's arguments")),
    }
    Ok(())
}

fn executor(op: Operation) -> Result<()> {
    let (name, operands, results) = (op.name(), op.operands(), op.results());
    if let Some(index) = operands.windows(2).position(|pair| is_control(&pair[0]) && !is_control(&pair[1])) {
        return Err(
            op.error(format!("has the control operand {index} before the data operand {}", index + 1))
        );
    }
    let (inputs, outputs) = (data(operands.clone()), data(results.clone()));
    let (takes, gives) = match name {
        GRAPH | FETCH => return Ok(()),
        YIELD => (operands.len(), 0),
        ISLAND => (0, outputs.len()),
        TRIGGER => (0, 0),
        SWITCH => (2, 2),
        SWITCH_N => match op.attr("num_outs") {
            Some(Attr::Int(count @ 1..)) => (2, count as usize),
            _ => return Err(op.error("lacks a positive attribute `num_outs`")),
        },
        MERGE => (inputs.len().max(1), 2),
        ENTER | EXIT | LOOP_COND => (1, 1),
        SOURCE => (0, 2),
        SINK => (2, 0),
        _ => return Err(op.error("is not an op of its dialect")),
    };
    require!(op, inputs.len() == takes, "has {} data operands, expected {takes}", inputs.len());
    require!(op, outputs.len() == gives, "has {} data results, expected {gives}", outputs.len());
    let tokens = usize::from(![YIELD, SINK].contains(&name));
    let ends_well = results.len() == gives + tokens && results[gives..].iter().all(is_control);
    require!(op, ends_well, "must have {tokens} control result, after the others");

    let (given, taken) = match name {
        SWITCH | SWITCH_N => {
            let dtype = if name == SWITCH { DType::Bool } else { DType::I32 };
            require!(
                op,
                inputs[1].ty().dtype() == Some(dtype),
                "switches on {}, expected {dtype}",
                inputs[1].ty()
            );
            (&inputs[..1], &outputs[..])
        }
        MERGE => (&inputs[..], &outputs[..1]),
        ENTER | EXIT | LOOP_COND => (&inputs[..], &outputs[..]),
        SOURCE => {
            let is_paired = matches!(outputs[1].uses()[..], [(sink, 0)] if sink.name() == SINK && sink.block() == op.block());
            require!(op, is_paired && *outputs[1].ty() == token(), "must give its token to one `{SINK}`");
            return Ok(());
        }
        SINK => {
            let source =
                inputs[0].producer().filter(|source| source.name() == SOURCE && inputs[0].index() == 1);
            let source = source.ok_or_else(|| op.error(format!("must take the token of a `{SOURCE}`")))?;
            return check(op, "its source", &types(&inputs[1..]), &source.result_types()[..1]);
        }
        _ => return Ok(()),
    };
    for (input, output) in itertools::iproduct!(given, taken) {
        let (input, output) = (input.ty(), output.ty());
        let fits = matches!(input, Type::Tensor(..))
            && input.is_compatible(output)
            && (input.is_ref() || !output.is_ref());
        require!(op, fits, "cannot pass {input} on as {output}");
    }
    Ok(())
}
