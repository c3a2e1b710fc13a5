//! Turning a module into text, with its weights beside it or inside it.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::{Argument, Language, Needs, Outcome, Program};
use tf2hlo_tensor::{DType, Tensor, Tensors};

use crate::builder::Builder;
use crate::error::Result;
use crate::import::Imported;
use crate::ir::{Attr, Block, Cursor, Function, Module, NewOp, Operation, Value};
use crate::ir::{MAIN, WEIGHT, hlo::Hlo, hlo::Opcode};
use crate::legalize::{Contents, Draft};
use crate::mesh::Placed;
use crate::{hlo, resources, vhlo};

/// A point in the pipeline at which the module can be printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// TensorFlow's ops, after the passes and before shapes are known.
    Tf,
    Chlo,
    StableHlo,
    /// The same program as `StableHlo`, in XLA's HLO text.
    Hlo,
}

/// Who a program's text is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The runtime, which keeps each variable's old buffer until the call has succeeded.
    Run,
    /// Other tools, which are told that they may update variables in place.
    Export { embed_weights: bool },
}

impl Purpose {
    /// A safetensors file cannot hold complex128.
    fn embeds(self, weight: &Tensor) -> bool {
        matches!(self, Self::Export { embed_weights } if embed_weights || weight.dtype() == DType::C128)
    }
}

/// Makes the builder's function a module of its own, without the arguments that it does not use.
/// The program's text is that of `stage`, and what it has from the signature is left empty.
pub fn program<'c>(
    b: &'c Builder<'c>,
    draft: Draft,
    mut placed: Option<Placed<'c>>,
    stage: Stage,
    purpose: Purpose,
) -> Result<Program> {
    let _span = tracing::info_span!("emit").entered();
    let (context, mut names) = (b.context(), FxHashSet::default());
    let (body, mut arguments, mut argument_attrs) = (context.block(&[]), Vec::new(), Vec::new());
    let (replication, positions) = (&draft.replication, positions(b, &draft));
    for old in b.entry().arguments() {
        let Some(mut argument) = b.meaning(old) else { continue };
        // Replicas are sent only what they use.
        let is_input = matches!(argument, Argument::Input { .. }) && replication.devices.is_empty();
        if !old.is_used() && !is_input && !is_written(&argument, &draft) {
            continue;
        }
        let mut attrs = Vec::new();
        let name = match &mut argument {
            Argument::Input { name } => name.clone(),
            Argument::Weight { value, .. } if purpose.embeds(value) => {
                old.replace_with(constant(body, Cursor::End(body), Opcode::Constant.text(), value));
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
                attrs.extend(
                    result
                        .filter(|_| purpose != Purpose::Run)
                        .map(|index| (Function::ALIAS.to_owned(), Attr::Int32(positions[index] as i32))),
                );
                name.clone()
            }
            Argument::Seed => "seed".to_owned(),
            Argument::Sizes => "sizes".to_owned(),
        };
        attrs.push((Function::NAME.to_owned(), Attr::string(&name)));
        let each = replication.arguments.get(&old);
        attrs.extend(
            placed.as_mut().and_then(|placed| placed.add_argument(old, argument_attrs.len(), each.is_some())),
        );
        names.insert(name);
        old.replace_with(body.add_argument(old.ty()));
        arguments.extend(each.cloned().unwrap_or_else(|| vec![argument]));
        argument_attrs.push(Attr::Dict(attrs));
    }
    let results = b.entry().splice(Cursor::End(body), &[]);
    let mut sizes = body.arguments().into_iter().filter_map(Value::tensor_type).flat_map(|ty| &ty.dims);
    let is_dynamic = sizes.any(|&size| size < 0);
    let (mut returned, mut result_attrs) = (Vec::new(), Vec::new());
    for (index, &position) in positions.iter().enumerate() {
        let sharding =
            placed.as_mut().and_then(|placed| placed.add_result(index, position, replication.owners[index]));
        if position == returned.len() {
            returned.push(results[index]);
            let checks = (is_dynamic && draft.outcomes[index] == Outcome::Status).then(|| checks(&draft));
            result_attrs.push(Attr::Dict(
                [result_name(&draft.outcomes[index])].into_iter().chain(checks).chain(sharding).collect(),
            ));
        }
    }
    let module = Module::new(context);
    let main = module.add_function(MAIN, body, &returned);
    main.op.set_attr("arg_attrs", &Attr::List(argument_attrs));
    main.op.set_attr("res_attrs", &Attr::List(result_attrs));
    let mesh = placed.map(|placed| placed.finish(module));
    module.verify()?;

    let is_for_plugin = stage == Stage::StableHlo && purpose == Purpose::Run;
    let types = results.iter().filter_map(|result| result.tensor_type().cloned());
    Ok(Program {
        stablehlo: if stage == Stage::Hlo {
            hlo::print(main)?
        } else {
            module.print(purpose != Purpose::Run)?
        },
        vhlo: if is_for_plugin { vhlo::write(module, vhlo::OLDEST)?.into() } else { Default::default() },
        language: if stage == Stage::Hlo { Language::Hlo } else { Language::StableHlo },
        needs: needs(body),
        arguments,
        results: draft.outcomes.into_iter().zip(types).collect(),
        checks: draft.checks,
        limits: draft.limits,
        mesh,
        ..Program::default()
    })
}

fn needs(body: Block) -> Needs {
    /// One core gets through so many elements in the time that handing some to another takes.
    const SMALL: usize = 1 << 15;
    let is_small =
        |value: Value| value.tensor_type().is_none_or(|ty| ty.count().is_ok_and(|count| count <= SMALL));
    let (ops, kernel) = (body.walk(), Some(Attr::string(tf2hlo_kernels::TARGET)));
    let mut values = ops.iter().flat_map(|op| op.results()).chain(body.arguments());
    let reads_all = |op: &&Operation| {
        !matches!(op.view(), Hlo::Gather { .. } | Hlo::DynamicSlice { .. } | Hlo::Kernel { .. })
    };
    let read = ops.iter().filter(reads_all).flat_map(|op| op.operands());
    let convolved =
        ops.iter().filter(|op| op.is(Opcode::Convolution)).flat_map(|op| op.results()).collect_vec();
    Needs {
        convolves: !convolved.is_empty(),
        convolves_unusually: convolved.iter().any(|value| !value.ty().dtype().is_some_and(DType::is_float)),
        one_thread: read.chain(ops.iter().flat_map(|op| op.results())).all(is_small),
        kernels: ops.iter().any(|op| op.attr("call_target_name") == kernel),
        f64: values.any(|value| matches!(value.ty().dtype(), Some(DType::F64 | DType::C128))),
    }
}

/// The place of each outcome among the results of `main`. The outputs that are one value on
/// different replicas share theirs.
fn positions(b: &Builder, draft: &Draft) -> Vec<usize> {
    let mut places = indexmap::IndexSet::new();
    let owned = b.entry().yielded().into_iter().zip(&draft.replication.owners).enumerate();
    owned
        .map(|(index, (value, owner))| places.insert_full((value, owner.is_none().then_some(index))).0)
        .collect()
}

fn is_written(argument: &Argument, draft: &Draft) -> bool {
    matches!(argument, Argument::State { name, .. } if draft.outcomes.contains(&Outcome::State(name.clone())))
}

fn result_name(outcome: &Outcome) -> (String, Attr) {
    let name = match outcome {
        Outcome::Output(name) | Outcome::State(name) => name,
        Outcome::Status => "status",
    };
    (Function::NAME.to_owned(), Attr::string(name))
}

/// What each nonzero status means, which tells the reader of dynamic text what sizes it takes.
fn checks(draft: &Draft) -> (String, Attr) {
    let lines = draft.checks.iter().map(|check| Attr::string(&format!("{}: {}", check.node, check.message)));
    ("tf2hlo.checks".to_owned(), Attr::List(lines.collect()))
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
