//! The custom calls that stand for checks, annotations and plain operations.

use super::step::{Step, ints};
use super::token;
use crate::rules::prelude::*;
use crate::rules::xla::numbers::windows_of;
use crate::rules::xla::reduction::total_order;
use crate::vhlo::bytecode::{entry, malformed};

pub fn lower<'c>(step: &Step<'_, '_, 'c>) -> Result<Vec<Value<'c>>> {
    let setting = |name| step.attr("mhlo.attributes")?.field(name)?.ok_or_else(malformed);
    match step.attr("call_target_name")?.text()? {
        // A second operand only repeats the shape.
        "Sharding" | "xla.sdy.FuncResultSharding" => Ok(vec![step.input(0)?]),
        "mhlo.erf" => Ok(vec![step.input(0)?.erf()]),
        "mhlo.tan" => Ok(vec![step.input(0)?.tan()]),
        "mhlo.topk"
            if step.attr("mhlo.attributes")?.field("largest")?.map_or(Ok(true), |flag| flag.flag())? =>
        {
            top_k(step.input(0)?, setting("k")?.int()?)
        }
        "stablehlo.dynamic_top_k" => top_k(step.input(0)?, *entry(&step.ints(1)?, 0)?),
        "stablehlo.dynamic_reduce_window" => reduce_window(step),
        "shape_assertion" => assert_shapes(step).map(|()| Vec::new()),
        "tf.call_tf_function" => call_tensorflow(step),
        target => Err(unsupported!("`{target}` is native code that only its own runtime has")),
    }
}

/// Unlike TensorFlow's, XLA's order puts NaN first and tells the two zeros apart.
fn top_k(x: Value<'_>, k: i64) -> Result<Vec<Value<'_>>> {
    let (b, last) = (x.builder(), x.axis(-1)?);
    let places = b.iota(DType::I32, x.dims(), last)?;
    let sorted =
        b.sort(&[x, places], last, |one, other| Ok(total_order(one[0])?.gt(total_order(other[0])?)))?;
    sorted.into_iter().map(|all| all.slice_axis(last, 0..k)).collect()
}

/// The operands and their initial values come before five lists that describe the window.
fn reduce_window<'c>(step: &Step<'_, '_, 'c>) -> Result<Vec<Value<'c>>> {
    let (data, &lists) = step.inputs.split_last_chunk::<5>().ok_or_else(malformed)?;
    let ([sizes, strides, bases, gaps, padding], (operands, initial)) =
        (lists.map(ints), data.split_at(data.len() / 2));
    let windows = windows_of(&sizes?, [strides?, padding?, bases?, gaps?])?;
    let reducer = entry(&step.attr("called_computations")?.items()?, 0)?.text()?;
    step.b.reduce_window(operands, initial, &windows, |x, y| step.module.call(reducer, &[x, y].concat()))
}

/// A condition on the sizes, then the numbers that its message cites as `{0}`, `{1}` and so on.
fn assert_shapes(step: &Step) -> Lowered {
    ensure!(step.attr("has_side_effect")?.flag()?, "a shape assertion must have a side effect");
    let holds = step.input(0)?;
    ensure!(holds.dtype() == DType::Bool && holds.rank() == 0, "a shape assertion tests {holds}");
    if !step.module.asserts_shapes || holds.require("a shape assertion")?.bytes() != [0] {
        return Ok(());
    }
    let mut message = step.attr("error_message")?.text()?.to_owned();
    for (index, &number) in step.inputs[1..].iter().enumerate() {
        message = message.replace(&format!("{{{index}}}"), &entry(&ints(number)?, 0)?.to_string());
    }
    Err(invalid!("{message}"))
}

fn call_tensorflow<'c>(step: &Step<'_, '_, 'c>) -> Result<Vec<Value<'c>>> {
    let (op, settings) = (step.module.op, step.attr("tf.backend_config")?);
    let index = settings.field("called_index")?.ok_or_else(malformed)?.axis()?;
    let name = step
        .module
        .function_list
        .get(index)
        .ok_or_else(|| invalid!("`function_list` has no function {index}"))?;
    let has_token = settings.field("has_token_input_output")?.map_or(Ok(false), |flag| flag.flag())?;
    let arguments = step.inputs.get(usize::from(has_token)..).ok_or_else(malformed)?;
    Ok(has_token.then(|| token(op)).into_iter().chain(op.call_function(name, arguments)?).collect())
}
