//! Running passes by name on MLIR text.

use itertools::Itertools;
use tf2hlo_tensor::Tensors;

use super::{PIPELINE, Pass, calls, formation, outlining};
use crate::builder::Builder;
use crate::chlo;
use crate::error::{Result, invalid};
use crate::import::mlir::Text;
use crate::ir::{Context, Module};

/// The passes that split a signature, and the one that runs after the rules.
const LATER: &[Pass] = &[
    Pass { name: "tf-device-cluster-formation", run: formation::run },
    Pass { name: "tf-device-cluster-outlining", run: outlining::run },
    Pass { name: "chlo-legalize-to-stablehlo", run: legalize_chlo },
];

fn legalize_chlo(module: Module) -> Result<()> {
    let b = Builder::new(module.context(), Tensors::new());
    module.functions().into_iter().try_for_each(|function| chlo::legalize(&b, function.body))
}

/// The names of the passes, in the order in which a compilation runs them.
pub fn pass_names() -> Vec<&'static str> {
    PIPELINE.iter().chain(LATER).map(|pass| pass.name).collect()
}

/// Runs passes on a module and prints the outcome. Messages point into `text` as the file `name`.
pub fn run_passes(text: &str, name: &str, passes: &[String]) -> Result<String> {
    let context = Context::new();
    let module = Text::new(name, text)?.parse(&context)?;
    for name in passes {
        let pass = PIPELINE.iter().chain(LATER).find(|pass| pass.name == name).ok_or_else(|| {
            invalid!("there is no pass `{name}`; expected one of: {}", pass_names().iter().join(", "))
        })?;
        pass.apply(module)?;
    }
    calls::reconcile(module)?;
    module.verify()?;
    module.print(false)
}
