//! Running passes by name on MLIR text.

use itertools::Itertools;
use tf2hlo_tensor::Tensors;

use crate::builder::Builder;
use crate::error::{Result, invalid};
use crate::import::mlir::Text;
use crate::import::passthrough;
use crate::ir::{Context, Module};
use crate::passes::{PIPELINE, Pass, calls, formation, outlining};
use crate::{chlo, optimize};

/// The passes that split a signature.
const SPLITTING: &[Pass] = &[
    Pass { name: "tf-device-cluster-formation", run: formation::run },
    Pass { name: "tf-device-cluster-outlining", run: outlining::run },
];

fn tf_passes() -> impl Iterator<Item = &'static Pass> {
    [&passthrough::PASS].into_iter().chain(PIPELINE).chain(SPLITTING)
}

fn run(module: Module, name: &str) -> Result<()> {
    if let Some(pass) = tf_passes().find(|pass| pass.name == name) {
        return pass.apply(module);
    }
    let mut functions = module.functions().into_iter();
    match optimize::PASSES.iter().find(|pass| pass.name == name) {
        // Unlike the optimizer's other passes, this one takes dynamic shapes and ops of any dialect.
        Some(_) if name == chlo::PASS => {
            let b = Builder::new(module.context(), Tensors::new());
            functions.try_for_each(|function| chlo::legalize(&b, function.body))
        }
        Some(pass) => functions.try_for_each(|function| pass.apply_alone(function)),
        None => {
            Err(invalid!("there is no pass `{name}`; expected one of: {}", pass_names().iter().join(", ")))
        }
    }
}

/// The names of the passes, in the order in which a compilation runs them.
pub fn pass_names() -> Vec<&'static str> {
    tf_passes().map(|pass| pass.name).chain(optimize::pass_names()).collect()
}

/// Runs passes on a module and prints the outcome. Messages point into `text` as the file `name`.
pub fn run_passes(text: &str, name: &str, passes: &[String]) -> Result<String> {
    let context = Context::new();
    let module = Text::new(name, text)?.parse(&context)?;
    passes.iter().try_for_each(|name| run(module, name))?;
    calls::reconcile(module)?;
    module.verify()?;
    module.print(false)
}
