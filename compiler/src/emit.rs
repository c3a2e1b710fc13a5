//! Turning a module into text, with its weights beside it or inside it.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::{Argument, Input, Outcome, Program, Signature};
use tf2hlo_tensor::{Tensor, TensorType, Tensors};

use crate::builder::Builder;
use crate::error::{Result, unsupported};
use crate::import::{Imported, MAIN, WEIGHT};
use crate::ir::{Attr, Block, Cursor, Module, NewOp, Operation, Value};
use crate::legalize::{Contents, Draft};
use crate::{Stage, hlo, resources};

/// The attribute that names each argument and result of `main`.
pub const NAME: &str = "tf2hlo.name";
/// The attribute that says which result may take over an argument's buffer.
pub const ALIAS: &str = "tf.aliasing_output";

/// Makes the builder's function a module of its own, without the arguments that it does not use.
/// The program's text is that of `stage`.
pub fn program<'c>(
    b: &'c Builder<'c>,
    draft: Draft,
    signature: &Signature,
    imported: &Imported,
    inputs: Vec<(String, TensorType)>,
    stage: Stage,
    embed_weights: bool,
) -> Result<Program> {
    let _span = tracing::info_span!("emit").entered();
    let (context, mut names) = (b.context(), FxHashSet::default());
    let (body, mut arguments, mut argument_attrs) = (context.block(&[]), Vec::new(), Vec::new());
    for old in b.entry().arguments() {
        let Some(mut argument) = b.meaning(old) else { continue };
        if !old.is_used() && !matches!(argument, Argument::Input { .. }) && !is_written(&argument, &draft) {
            continue;
        }
        let mut attrs = Vec::new();
        let name = match &mut argument {
            Argument::Input { name } => name.clone(),
            Argument::Weight { value, .. } if embed_weights => {
                old.replace_with(constant(body, Cursor::End(body), "stablehlo.constant", value));
                continue;
            }
            Argument::Weight { name, .. } => {
                if names.contains(name) {
                    *name = format!("{name}#{}", arguments.len());
                }
                name.clone()
            }
            Argument::State { name, .. } => {
                let result =
                    draft.outcomes.iter().position(|outcome| *outcome == Outcome::State(name.clone()));
                attrs.extend(result.map(|index| (ALIAS.to_owned(), Attr::Int32(index as i32))));
                name.clone()
            }
            Argument::Seed => "seed".to_owned(),
        };
        attrs.push((NAME.to_owned(), Attr::string(&name)));
        names.insert(name);
        old.replace_with(body.add_argument(old.ty()));
        arguments.push(argument);
        argument_attrs.push(Attr::Dict(attrs));
    }
    let results = b.entry().splice(Cursor::End(body), &[]);
    let module = Module::new(context);
    let main = module.add_function(MAIN, body, &results);
    main.op.set_attr("arg_attrs", &Attr::List(argument_attrs));
    main.op.set_attr("res_attrs", &Attr::List(draft.outcomes.iter().map(result_attrs).collect()));
    module.verify()?;

    let types = results.iter().filter_map(|result| result.tensor_type().cloned());
    Ok(Program {
        signature: signature.name.clone(),
        stablehlo: if stage == Stage::Hlo { hlo::print(main)? } else { module.print(false)? },
        inputs: inputs
            .into_iter()
            .map(|(name, ty)| Input { fixed: b.fixed_input(&name), name, ty })
            .collect(),
        defaulted: imported.defaulted(signature),
        arguments,
        results: draft.outcomes.into_iter().zip(types).collect(),
        checks: draft.checks,
    })
}

fn is_written(argument: &Argument, draft: &Draft) -> bool {
    matches!(argument, Argument::State { name, .. } if draft.outcomes.contains(&Outcome::State(name.clone())))
}

fn result_attrs(outcome: &Outcome) -> Attr {
    let name = match outcome {
        Outcome::Output(name) | Outcome::State(name) => name,
        Outcome::Status => "status",
    };
    Attr::Dict(vec![(NAME.to_owned(), Attr::string(name))])
}

fn constant<'c>(block: Block<'c>, at: Cursor<'c>, name: &str, value: &Tensor) -> Value<'c> {
    let context = block.context();
    let new = NewOp {
        name,
        attrs: &[("value", Attr::Dense(value.clone()))],
        results: &[value.ty().into()],
        ..NewOp::default()
    };
    context.create(at, context.unknown_location(), new).results()[0]
}

/// Checks, between stages, that no op of another dialect is left.
pub fn verify_stablehlo(block: Block) -> Result<()> {
    match block.walk().into_iter().find(|op| !op.name().starts_with("stablehlo.")) {
        Some(op) => Err(unsupported!("{}: `{}` has no expansion to StableHLO", op.location(), op.name())),
        None => Ok(()),
    }
}

/// The `tf` stage, and the tensors that its weights and variables name.
pub fn tensorflow(
    imported: Imported,
    outputs: &[String],
    contents: &FxHashMap<String, Contents>,
    embed_weights: bool,
) -> Result<(String, Tensors)> {
    let (module, main) = (imported.module, imported.module.function(MAIN)?);
    let names = [("inputs", &imported.inputs[..]), ("outputs", outputs)];
    let names = names.map(|(role, names)| (role.to_owned(), Attr::string(&names.join(","))));
    main.op.set_attr("tf.entry_function", &Attr::Dict(names.into()));

    let (mut weights, mut assigned) = (Tensors::new(), FxHashSet::default());
    for op in module.body.walk() {
        let name = if op.name() == WEIGHT { op.text_attr("name") } else { resources::name(op) };
        let Some(name) = name else { continue };
        let value = match contents.get(&name) {
            _ if op.name() == WEIGHT => imported.constants.get(&name),
            Some(Contents::Variable(value)) => Some(value),
            _ => None,
        };
        match value {
            Some(value) if embed_weights && op.name() == WEIGHT => {
                op.replace_with(&[constant(main.body, Cursor::Before(op), "tf.Const", value)]);
            }
            Some(value) if embed_weights && assigned.insert(name.clone()) => {
                assign_at_start(main.body, op, value)
            }
            Some(value) if !embed_weights => drop(weights.insert(name, value.clone())),
            _ => {}
        }
    }
    Ok((module.print(true)?, weights))
}

fn assign_at_start<'c>(body: Block<'c>, handle: Operation<'c>, value: &Tensor) {
    let at = Cursor::start(body);
    let operands =
        handle.copy_to(at).results().into_iter().chain([constant(body, at, "tf.Const", value)]).collect_vec();
    let is_resource = handle.name() == "tf.VarHandleOp";
    let (name, results) =
        if is_resource { ("tf.AssignVariableOp", Vec::new()) } else { ("tf.Assign", handle.result_types()) };
    handle.context().create(
        at,
        handle.location(),
        NewOp { name, operands: &operands, results: &results, ..NewOp::default() },
    );
}
