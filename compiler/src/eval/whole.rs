//! Running a whole program, as the `reference` device does.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tf2hlo_tensor::Tensor;

use super::{Blocked, Evaluator, Frame, Source, step};
use crate::error::{Error, Result, ensure, unsupported};
use crate::ir::hlo::Opcode;
use crate::ir::{Block, Context, MAIN, Value};

/// Roughly the number of elements that one call may compute, which takes about a minute.
const MAX_WORK: u64 = 1 << 30;
/// The most elements in a tensor, and the most bytes in all, since no value is freed during a call.
const MAX_ELEMENTS: usize = 1 << 26;
const MAX_HELD: usize = 1 << 32;

struct Nothing;

impl<'c> Source<'c> for Nothing {
    fn lookup(&self, _: Value<'c>) -> Option<Tensor> {
        None
    }

    fn remember(&self, _: Value<'c>, _: &Tensor) {}
}

fn too_large(why: &str) -> Error {
    Error::Limit(format!(
        "the model is too large for the reference evaluator: {why}\n\
         help: use smaller inputs, or compare with --device tensorflow"
    ))
}

/// Calls `main` of the StableHLO text that [`crate::Model::lower`] gave.
pub fn interpret(stablehlo: &str, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let context = Context::new();
    let main = context.parse(stablehlo, "StableHLO")?.function(MAIN)?.body;
    let expected = main.arguments();
    let fits = expected.iter().map(|value| value.tensor_type()).eq(arguments.iter().map(|x| Some(x.ty())));
    ensure!(fits, "the arguments do not have the types that the program takes");
    check_size(main)?;

    let values: FxHashMap<_, _> = expected.into_iter().zip(arguments.iter().cloned()).collect();
    let frame = Frame { inside: None, values: RefCell::new(values) };
    let evaluator = Evaluator { whole: true, ..Evaluator::new(&Nothing, MAX_WORK) };
    let result = |value| {
        evaluator.demand(value, &frame).map_err(|blocked| match blocked {
            Blocked::Op(name) => unsupported!("the reference evaluator cannot run `{name}`"),
            Blocked::Argument(_) | Blocked::Open(_) => {
                unsupported!("the reference evaluator cannot run this program")
            }
            Blocked::TooLarge => too_large("it does not end within the limit on work"),
        })
    };
    main.yielded().into_iter().map(result).collect()
}

/// Refuses at once what would be over a limit even if each loop ran once.
fn check_size(main: Block) -> Result<()> {
    let ops = main.walk();
    let types = ops.iter().flat_map(|op| op.operands().into_iter().chain(op.results()));
    if let Some(ty) =
        types.filter_map(Value::tensor_type).find(|ty| ty.count().is_ok_and(|n| n > MAX_ELEMENTS))
    {
        return Err(too_large(&format!("it has a tensor of type {ty}")));
    }
    let results = ops.iter().filter(|op| !op.is(Opcode::Reshape)).flat_map(|op| op.results());
    let held: usize = results.filter_map(|value| value.tensor_type()?.bytes().ok()).sum();
    if held > MAX_HELD {
        return Err(too_large(&format!("its tensors take {:.1} GB in all", held as f64 / 1e9)));
    }
    match ops.iter().map(|&op| step::work(op, &op.view(), true)).fold(0, u64::saturating_add) {
        ..=MAX_WORK => Ok(()),
        work => {
            Err(too_large(&format!("it takes {:.1} times the limit on work", work as f64 / MAX_WORK as f64)))
        }
    }
}
