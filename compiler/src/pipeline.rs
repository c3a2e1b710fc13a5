//! The stages from a model to a program, in order.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_program::{
    Argument, Guard, Input, Mergeable, OpenShape, OpenSizes, Outcome, Plan, Port, Program, Region, Signature,
};
use tf2hlo_targets::{Precision, Target, Tuning};
use tf2hlo_tensor::{Shape, TensorType, Tensors};

use crate::builder::{Allowance, Builder, Library, names_node};
use crate::emit::{self, Purpose, Stage};
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::independence::{self, Independence};
use crate::ir::{Context, MAIN};
use crate::legalize::{self, Job, Mode, Open};
use crate::model::{Model, Prepared};
use crate::rules::has_precision;
use crate::spread::Spread;
use crate::{dynamic, optimize, padding, rewrite, split};

/// What to compile a signature for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// By default `serving_default`, or the only one.
    pub signature: Option<String>,
    /// Inputs' shapes, by name. An input whose shape the signature fixes needs none.
    pub shapes: IndexMap<String, Shape>,
    /// Like `shapes`, for shapes in which sizes have names. In both, a `*` in an input's name is any text.
    pub open_shapes: IndexMap<String, OpenShape>,
    /// The values that each of those names may have. A bundle needs them all, and exported text none.
    pub ranges: IndexMap<String, RangeInclusive<i64>>,
    /// Example inputs. They give shapes too, and their values are used where an op needs one.
    pub inputs: Tensors,
    /// The target to tune for. Without one, the StableHLO is plain.
    pub target: Option<Target>,
    /// Leave out the run-time checks.
    pub unchecked: bool,
    /// Call none of the CPU's kernels, so that a bundle for the CPU also runs on any other device.
    pub portable: bool,
    /// Nodes whose names contain one of these texts stay in f32, whatever precision the target allows.
    pub keep_f32: Vec<String>,
    /// Splits the batch over this many devices. Zero means one.
    pub replicas: usize,
    /// Shards the weights, and what XlaSharding annotates, over this many devices. Zero means one.
    pub partitions: usize,
    /// The sizes of these inputs are symbols, whatever `shapes` and `inputs` say.
    #[doc(hidden)]
    pub open: Option<Open>,
    /// The program's text is HLO, for a device that wants that.
    #[doc(hidden)]
    pub hlo: bool,
    /// The program is what the rules made, whatever the target.
    #[doc(hidden)]
    pub unoptimized: bool,
    /// The device has the kernels of `tf2hlo-kernels`, so the program may call them.
    #[doc(hidden)]
    pub kernels: bool,
    /// The program times its parts, if it can call the kernels and runs on one device.
    #[doc(hidden)]
    pub profiled: bool,
    /// `inputs` are all that a call gives, even if there are none.
    #[doc(hidden)]
    pub is_call: bool,
    /// `inputs` have the signature's names and types, and any shapes, as `Session::Run` allows in TensorFlow.
    #[doc(hidden)]
    pub any_shapes: bool,
}

impl Request {
    /// The type of an input, from the signature and the shapes that were asked for.
    #[doc(hidden)]
    pub fn input_type(&self, signature: &Signature, name: &str) -> Result<TensorType> {
        Ok(Bound::new(signature, self)?.input(signature.input(name)?)?.1)
    }

    /// The rewrites for the target, as far as the device and the other options allow them.
    fn tuning(&self) -> Tuning {
        let mut tuning = self.target.as_ref().map(Target::tuning).unwrap_or_default();
        tuning.call_kernels &= self.kernels && !self.portable && self.partitions <= 1 && !self.unoptimized;
        tuning
    }
}

impl Model {
    /// The plan of a signature, unless it runs as one program. `device_map` gives the device for
    /// each of TensorFlow's, and without it their placements are ignored.
    pub fn plan(&self, request: &Request, device_map: Vec<(String, String)>) -> Result<Option<Arc<Plan>>> {
        let signature = self.signature(request.signature.as_deref())?;
        self.note_unknown_nodes(signature, request)?;
        let options = split::Options { unchecked: request.unchecked, device_map, refused: Vec::new() };
        self.plan_of(signature, self.prepared_for(signature, request)?, options)
    }

    fn note_unknown_nodes(&self, signature: &Signature, request: &Request) -> Result<()> {
        if request.keep_f32.is_empty() {
            return Ok(());
        }
        let context = Context::new();
        let ops = self.prepared_for(signature, request)?.module.load(&context)?.module.body.walk();
        let nodes =
            ops.iter().filter(|op| has_precision(op.name())).map(|op| op.location().name()).collect_vec();
        for text in request.keep_f32.iter().filter(|text| !nodes.iter().any(|node| names_node(text, node))) {
            let name = &signature.name;
            tracing::warn!(
                "`{text}` keeps nothing in f32: it names no product, convolution or gather of `{name}`"
            );
        }
        Ok(())
    }

    /// Compiles a signature to a program for the runtime.
    pub fn lower(&self, request: &Request) -> Result<Program> {
        self.lower_to(request, if request.hlo { Stage::Hlo } else { Stage::StableHlo }, Purpose::Run)
    }

    /// The text of a stage, and the tensors that it names.
    pub fn emit(&self, request: &Request, stage: Stage, embed_weights: bool) -> Result<(String, Tensors)> {
        if stage == Stage::Tf {
            let (context, signature) = (Context::new(), self.signature(request.signature.as_deref())?);
            // This stage has no use for shapes, but wrong ones are refused all the same.
            Bound::new(signature, request)?;
            let prepared = self.prepared_for(signature, request)?;
            let (imported, contents) = (prepared.module.load(&context)?, prepared.resources(&self.initial)?);
            return emit::tensorflow(imported, &names(&signature.outputs), contents, embed_weights);
        }
        let program = self.lower_to(request, stage, Purpose::Export { embed_weights })?;
        let weights = program.tensors().map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok((program.stablehlo, weights))
    }

    pub(crate) fn prepared_for(&self, signature: &Signature, request: &Request) -> Result<&Prepared> {
        let open = request.open.iter().flat_map(|open| &open.region.inputs).map(|(name, _)| name);
        let given = request.inputs.keys().chain(request.shapes.keys()).chain(open);
        let given: Vec<_> = given.map(|name| signature.input(name)).try_collect()?;
        let is_given = |name: &str| given.iter().any(|port| port.name == name);
        let computed = self.computed_inputs(signature);
        // An input whose shape is fixed needs no mention, so only examples can show that it is left out.
        let is_implied = |name: &str| {
            !request.is_call
                && request.inputs.is_empty()
                && computed.iter().any(|it| it == name)
                && signature.input(name).is_ok_and(|port| port.shape.static_dims().is_some())
        };
        let prepared = self.prepared(signature, &|name| is_given(name) || is_implied(name))?;
        let left_out =
            computed.iter().filter(|name| !is_given(name)).map(|name| format!("`{name}`")).join(", ");
        match prepared.needed.iter().find(|name| !is_given(name)) {
            Some(name) if request.is_call && !left_out.is_empty() => Err(Error::Input(format!(
                "input `{name}` is missing, and signature `{}` needs it when {left_out} is left out",
                signature.name
            ))),
            _ => Ok(prepared),
        }
    }

    /// The guards under which lowering goes as it does for the request's sample, and how that ends.
    pub fn explore(&self, request: &Request) -> Result<(Vec<Guard>, Result<()>)> {
        let _span = tracing::info_span!("explore").entered();
        self.with_job(request, |job, _, _| Ok(legalize::explore(&job)))
    }

    /// Whether the rows are independent, where the symbol with this index in `request.open` is their number.
    #[doc(hidden)]
    pub fn independence(&self, request: &Request, symbol: usize) -> Result<Independence> {
        self.with_job(request, |job, _, _| independence::judge(&job, symbol))
    }

    /// Which calls within `request.open` may be joined, or why none. `rows` is a symbol there.
    #[doc(hidden)]
    pub fn mergeable(&self, request: &Request, rows: usize) -> std::result::Result<Mergeable, String> {
        let region = request.open.as_ref().map(|open| open.region.clone()).unwrap_or_default();
        let judge = |job: Job, _: &_, _: &_| {
            // Sizes that data decide are refused, since one call's data would decide them for the others.
            let job = Job { mode: Mode { is_trial: true, ..job.mode }, ..job };
            independence::judge_merging(&job, &region, rows)
        };
        match self.plan(request, Vec::new()) {
            Ok(Some(_)) => Err("some of its ops run on the host".to_owned()),
            _ => self.with_job(request, judge).unwrap_or_else(|error| Err(error.to_string())),
        }
    }

    /// Reads the saved values that a signature needs, which is otherwise left to its first call.
    #[doc(hidden)]
    pub fn restore(&self, signature: &Signature) -> Result<()> {
        self.prepared_whole(signature)?.resources(&self.initial).map(drop)
    }

    pub(crate) fn with_job<T>(
        &self,
        request: &Request,
        then: impl FnOnce(Job, &Signature, &Prepared) -> Result<T>,
    ) -> Result<T> {
        let (context, signature) = (Context::new(), self.signature(request.signature.as_deref())?);
        let (bound, prepared) = (Bound::new(signature, request)?, self.prepared_for(signature, request)?);
        let (imported, contents) = (prepared.module.load(&context)?, prepared.resources(&self.initial)?);
        let arguments = imported.inputs.iter().zip(imported.module.function(MAIN)?.body.arguments());
        let used = arguments.map(|(name, argument)| {
            argument.is_used().then(|| bound.input(signature.input(name)?)).transpose()
        });
        let job = Job {
            scope: format!("signature `{}`", signature.name),
            inputs: used.try_collect()?,
            offered: bound.values,
            outputs: names(&signature.outputs),
            mutable: names(self.variables()).into_iter().collect(),
            checked: !request.unchecked,
            platform: request.target.as_ref().map(Target::platform),
            open: request.open.as_ref(),
            mode: Mode { resized: request.any_shapes, ..Mode::default() },
            ..self.initial.job(&imported, contents)
        };
        then(job, signature, prepared)
    }

    fn lower_to(&self, request: &Request, stage: Stage, purpose: Purpose) -> Result<Program> {
        let _span = tracing::info_span!("lower").entered();
        let program = self.with_job(request, |job, signature, prepared| {
            let program = self.lower_job(job, request, signature, stage, purpose)?;
            Ok(Program {
                signature: signature.name.clone(),
                defaulted: prepared.defaulted.clone(),
                ..program
            })
        });
        self.weights.drop_unused();
        program
    }

    fn lower_job(
        &self,
        mut job: Job,
        request: &Request,
        signature: &Signature,
        stage: Stage,
        purpose: Purpose,
    ) -> Result<Program> {
        let exported = request.open.as_ref().filter(|_| purpose != Purpose::Run);
        exported.map_or(Ok(()), |_| check_dynamic(request, stage))?;
        let devices = [request.replicas, request.partitions];
        let spread = Spread::new(devices, signature, &mut job, purpose == Purpose::Run)?;
        let mut tuning = request.tuning();
        let library = match tuning {
            _ if request.unoptimized || stage == Stage::Chlo || exported.is_some() => Library::Never,
            Tuning { call_kernels: true, .. } if request.replicas <= 1 => Library::Always,
            Tuning { prepare_weights: true, .. } => Library::ForWeights,
            _ => Library::Never,
        };
        let allowance = Allowance { library, keep_f32: request.keep_f32.clone() };
        let job = Job { open: spread.open.as_ref().or(job.open), allowance, ..job };
        legalize::signature(&job, |b, mut draft| {
            b.share_weights(&self.weights);
            rewrite::remove_dead(b.entry());
            if let Some(open) = exported {
                let options = dynamic::Options { checked: job.checked, expands_chlo: stage != Stage::Chlo };
                dynamic::run(b, &mut draft, &open.region, options)?;
                return emit::program(b, draft, None, stage, purpose);
            }
            let open = job.open.map(|open| pad(b, open, &draft.outcomes)).transpose()?;
            if stage != Stage::Chlo {
                tuning.call_kernels &= !spread.is_partitioned(&draft);
                if let (Precision::Bf16 | Precision::Int8, false) =
                    (tuning.kernel_precision, tuning.call_kernels)
                {
                    let (name, asked) = (&signature.name, tuning.kernel_precision);
                    tracing::warn!(
                        "`{name}` multiplies in f32: {asked} needs the CPU's kernels, which it cannot call"
                    );
                }
                optimize::run(b, (!request.unoptimized).then_some(tuning))?;
            } else {
                optimize::write_masks(b)?;
            }
            let placed = spread.place(b, &draft)?;
            let has_ticks = request.profiled && tuning.call_kernels && placed.is_none();
            let parts = if has_ticks { optimize::add_ticks(b)? } else { Vec::new() };
            // An input with open sizes now has the type of its capacities.
            let input = |argument| match b.meaning(argument)? {
                Argument::Input { name } => {
                    Some(Input { fixed: b.fixed_input(&name), name, ty: argument.tensor_type()?.clone() })
                }
                _ => None,
            };
            let is_own = |input: &Input| job.inputs.iter().flatten().any(|(name, _)| *name == input.name);
            let inputs = b.entry().arguments().into_iter().filter_map(input).filter(is_own);
            let inputs = inputs.unique_by(|input| input.name.clone()).collect();
            let parts = parts.into_iter().map(Arc::new).collect();
            Ok(Program { inputs, open, parts, ..emit::program(b, draft, placed, stage, purpose)? })
        })
    }
}

/// Refuses what text with open sizes cannot be.
fn check_dynamic(request: &Request, stage: Stage) -> Result<()> {
    let (what, instead) = match () {
        _ if stage == Stage::Hlo => ("HLO text", "pass --emit stablehlo"),
        _ if request.target.is_some() => ("text that is tuned for a target", "leave out --target"),
        _ if request.replicas.max(request.partitions) > 1 => {
            ("text for several devices", "leave out --replicas and --partitions")
        }
        _ => return Ok(()),
    };
    Err(unsupported!("{what} needs fixed sizes\nhelp: put a number in the place of each name, or {instead}"))
}

/// Gives the builder's function its capacities.
fn pad<'c>(b: &'c Builder<'c>, open: &Open, outcomes: &[Outcome]) -> Result<OpenSizes> {
    let padding::Padding { symbols, guards, results } = padding::run(b, &open.capacities, open.poisons)?;
    let outputs = outcomes.iter().zip(results).filter_map(|(outcome, sizes)| match outcome {
        Outcome::Output(name) if sizes.iter().any(|size| size.as_constant().is_none()) => {
            Some((name.clone(), sizes))
        }
        _ => None,
    });
    Ok(OpenSizes { region: Region { symbols, guards, ..open.region.clone() }, outputs: outputs.collect() })
}

fn names(ports: &[Port]) -> Vec<String> {
    ports.iter().map(|port| port.name.clone()).collect()
}

/// A request's shapes and values, under the signature's own names.
struct Bound {
    shapes: FxHashMap<String, Vec<i64>>,
    values: Tensors,
    /// The inputs whose sizes neither the signature nor the request gives.
    unsized_inputs: Vec<Port>,
}

impl Bound {
    fn new(signature: &Signature, request: &Request) -> Result<Self> {
        let mut values = if request.any_shapes {
            request.inputs.clone()
        } else {
            signature.conform_some(&request.inputs)?
        };
        let mut shapes: FxHashMap<_, _> =
            values.iter().map(|(name, value)| (name.clone(), value.dims().to_vec())).collect();
        for (name, shape) in &request.shapes {
            let port = signature.input(name)?;
            let dims = shape.static_dims().ok_or_else(|| {
                invalid!(
                    "the shape {shape} of `{}` has unknown sizes\nhelp: name each, as in batch,224,224,3",
                    port.name
                )
            })?;
            port.check_shape(dims)?;
            let example = shapes.insert(port.name.clone(), dims.to_vec());
            ensure!(
                example.is_none_or(|example| example == dims),
                "input `{}` is given two different shapes",
                port.name
            );
        }
        if let Some(open) = &request.open {
            for (name, _) in &open.region.inputs {
                let dims =
                    open.sample_dims(name).ok_or_else(|| invalid!("the sizes of `{name}` are too large"))?;
                values.retain(|known, value| known != name || value.dims() == dims);
                shapes.insert(name.clone(), dims);
            }
        }
        let lacks_sizes =
            |port: &&Port| port.shape.static_dims().is_none() && !shapes.contains_key(&port.name);
        let unsized_inputs = signature.inputs.iter().filter(lacks_sizes).cloned().collect();
        Ok(Self { shapes, values, unsized_inputs })
    }

    fn input(&self, port: &Port) -> Result<(String, TensorType)> {
        let dims = self.shapes.get(&port.name).map(Vec::as_slice).or(port.shape.static_dims());
        let dims = dims.ok_or_else(|| {
            let needed = self.unsized_inputs.iter().filter(|it| !it.optional || it.name == port.name);
            let example = |shape: &Shape| {
                shape.dims().map_or("1x8".to_owned(), |dims| dims.iter().map(|&size| size.max(1)).join("x"))
            };
            invalid!(
                "{}, and compiling needs every size\nhelp: pass {}, or --inputs FILE",
                needed.clone().map(|it| format!("input `{}` has shape {}", it.name, it.shape)).join(", "),
                needed.map(|it| format!("--shape {}={}", it.name, example(&it.shape))).join(" ")
            )
        })?;
        let ty = TensorType::new(port.dtype, dims);
        ty.count()?;
        Ok((port.name.clone(), ty))
    }
}
