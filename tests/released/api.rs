//! Every documented item of `tf2hlo` and `tf2hlo-runtime` 0.1.0, with its signature. It only has to
//! compile. A type that neither crate exports is reached through a value, as a user would reach it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::identity;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tf2hlo::io::{self, Format, Staged};
use tf2hlo::{
    Bundle, Compiled, DType, Device, Error, LoadOptions, LoadedModel, Model, Port, Precision, Request,
    Result, Selection, Shape, Signature, Stage, Target, Tensor, TensorType, Tensors,
};
use tf2hlo_runtime::{self as runtime, LoadedBundle};

type Ran<T> = std::result::Result<T, runtime::Error>;

/// `implements!(A, B: Clone + Debug)`. Every such type can also be shared between threads.
macro_rules! implements {
    ($($ty:ty),+: $($bounds:tt)+) => {{
        fn check<T: Send + Sync + $($bounds)+>() {}
        $(check::<$ty>();)+
    }};
}

/// The value of a result whose error both crates' errors can be made from.
fn ok<T, E>(result: std::result::Result<T, E>) -> T
where
    E: std::error::Error + Send + Sync + 'static + Into<Error> + Into<runtime::Error>,
{
    result.unwrap()
}

fn traits() {
    implements!(Model, LoadedModel, LoadedBundle, Staged: 'static);
    implements!(Compiled<'_>: Sized);
    implements!(Bundle: Clone + 'static);
    implements!(Device: Clone + Debug + Display + 'static);
    implements!(Error, runtime::Error: std::error::Error + 'static);
    implements!(LoadOptions, Request, Selection: Clone + Debug + Default);
    implements!(Stage, Format: Copy + Debug + Eq);
    implements!(Precision: Copy + Debug + Default + Eq + Hash);
    implements!(Target: Clone + Debug + Default + Display + Eq + Hash + FromStr);
    implements!(Tensor: Clone + Debug + Display + Eq + Hash);
    implements!(Signature, Port: Clone + Debug + Eq + Serialize + DeserializeOwned);
    implements!(DType, Shape, TensorType: Clone + Debug + Display + Eq + Hash + Serialize + DeserializeOwned);
    implements!(Port: Display);
    implements!(DType: Copy);
    implements!(Shape: Default + FromStr);
}

fn the_runtime_exports_the_same_types(
    all: (runtime::Bundle, runtime::Compiled, runtime::Device, runtime::Port, runtime::Signature),
    tensors: (runtime::DType, runtime::Tensor, runtime::Tensors, runtime::io::Format),
) {
    let _: (Bundle, Compiled, Device, Port, Signature) = all;
    let _: (DType, Tensor, IndexMap<String, Tensor>, Format) = tensors;
}

fn model(model: &Model, path: impl AsRef<Path> + Copy) -> Result<()> {
    let _: Result<Model> = Model::open(path);
    let _: Result<Model> = Model::open_with(path, &Selection::default());
    let _: fn(&Model) -> Vec<&str> = Model::signature_names;
    let _: for<'m> fn(&'m Model, Option<&str>) -> Result<&'m Signature> = Model::signature;
    let _: fn(&Model) -> &[Port] = Model::variables;
    let _: fn(&Model) -> Option<&Bundle> = Model::bundle;
    let _: fn(&Model, &Request, Stage, bool) -> Result<(String, Tensors)> = Model::emit;
    let _: fn(&Model, &Device, &[Request]) -> Result<Bundle> = Model::compile;
    let _: fn(&Model, &[Target], &[Request], Option<&Path>) -> Result<Bundle> = Model::compile_for;
    let _: fn(Model, &Device) -> LoadedModel = Model::load;
    let _: fn(Model, &Device, &LoadOptions) -> LoadedModel = Model::load_with;

    let summary = model.summarize("serving_default")?.clone();
    let _: (Vec<(String, TensorType)>, BTreeMap<String, usize>, Vec<String>) =
        (summary.weights, summary.ops, summary.clusters);
    for refusal in summary.unsupported {
        let _: (String, String, Error) = (refusal.node, refusal.op, refusal.error.into());
    }
    Ok(())
}

fn loaded_model() {
    let _: for<'m> fn(&'m LoadedModel, Option<&str>) -> Result<&'m Signature> = LoadedModel::signature;
    let _: fn(&LoadedModel, Option<&str>, &Tensors) -> Result<Tensors> = LoadedModel::run;
    let _: fn(&LoadedModel) -> Result<Tensors> = LoadedModel::state;
    let _: fn(&LoadedModel, &Tensors) -> Result<()> = LoadedModel::set_state;
}

fn options(load: LoadOptions, request: Request, selection: Selection) {
    let LoadOptions { unchecked, seed, precision, device_map, replicas, partitions, .. } = load;
    let _: (bool, Option<u64>, Precision, Vec<(String, Device)>, [usize; 2]) =
        (unchecked, seed, precision, device_map, [replicas, partitions]);
    let Request { signature, shapes, inputs, target, unchecked, replicas, partitions, .. } = request;
    let _: (Option<String>, IndexMap<String, Shape>, Tensors, Option<Target>, bool, [usize; 2]) =
        (signature, shapes, inputs, target, unchecked, [replicas, partitions]);
    let _: [Vec<String>; 2] = [selection.tags, selection.fetches];
    let _ = [Stage::Tf, Stage::Chlo, Stage::StableHlo, Stage::Hlo];
    let _ = [Precision::F32, Precision::Tf32, Precision::Bf16];
}

fn devices_and_targets(path: impl AsRef<Path>) -> Ran<()> {
    let _: fn(&str) -> Ran<Device> = Device::open;
    let _: fn(&str, Option<&Path>) -> Ran<Device> = Device::open_with;
    let _: fn(&Device) -> &Target = Device::target;
    let _: [fn(&Device) -> &str; 2] = [Device::plugin, Device::kind];
    let _: fn(Target, Precision) -> Target = Target::with_precision;
    let _: [Target; 3] = [Target::Cpu, Target::from_gpu_spec(path)?, "cuda:h100".parse::<Target>()?];
    let _ = matches!(Target::default(), Target::Accelerator(_));
    Ok(())
}

fn bundle(bundle: &Bundle, path: impl AsRef<Path> + Copy) {
    let _: fn(&Path) -> bool = Bundle::is_bundle;
    let _: Ran<Bundle> = Bundle::open(path);
    let _: Ran<()> = bundle.write(path);
    let _: fn(&Bundle) -> &[Signature] = Bundle::signatures;
    let _: fn(&Bundle) -> &[Port] = Bundle::variables;
    let _: Option<Compiled> = bundle.programs().next();
    let _: fn(Bundle, &Device) -> LoadedBundle = Bundle::load;
}

fn loaded_bundle(loaded: &LoadedBundle, variables: &[Port], state: &Tensors) {
    let _: fn(&LoadedBundle) -> &Bundle = LoadedBundle::bundle;
    let _: for<'m> fn(&'m LoadedBundle, Option<&str>) -> Ran<&'m Signature> = LoadedBundle::signature;
    let _: fn(&LoadedBundle, Option<&str>, &Tensors) -> Ran<Tensors> = LoadedBundle::run;
    let session: &_ = loaded.session();
    let _: &(dyn Send + Sync) = session;
    let _: &Device = session.device();
    let _: Ran<Tensors> = session.state();
    let _: Ran<()> = session.set_state(variables, state);
    let _: () = session.set_seed(7_u64);
}

fn compiled(compiled: Compiled, inputs: &Tensors) {
    let Compiled { program, target, memory, .. } = compiled;
    let _: (&str, Option<u64>) = (target, memory);
    let _: (&String, &String, &Vec<String>) = (&program.signature, &program.stablehlo, &program.defaulted);
    let _: (bool, usize, String) = (program.accepts(inputs), program.devices(), program.describe_inputs());
    let _: Option<(&String, &Tensor)> = program.tensors().next();
    let _: (&dyn Debug, &(dyn Send + Sync)) = (&program.clone(), program);
    let _ = serde_json::to_string(&ok(program.map_tensors(|x: &Tensor| x.ty().count())));
    let _: (&Vec<_>, &TensorType) = (&program.arguments, &program.results[0].1);
    for input in &program.inputs {
        let _: (&String, &TensorType, &Option<Tensor>) = (&input.name, &input.ty, &input.fixed);
    }
    for check in &program.checks {
        let _: [&String; 3] = [&check.node, &check.op, &check.message];
    }
    if let Some(rows) = &program.rows {
        let _: (&Vec<String>, i64, Option<i64>) = (&rows.inputs, rows.capacity, rows.count(inputs));
        let axis = &rows.outputs[0];
        let _: (&String, usize, i64) = (&axis.output, axis.axis, axis.per_row);
    }
    if let Some(mesh) = &program.mesh {
        let _: (usize, usize, &Vec<usize>, [usize; 2]) =
            (mesh.replicas, mesh.partitions, &mesh.devices, mesh.arity());
        for (position, layout) in mesh.arguments.iter().chain(&mesh.results) {
            let _: (&usize, &Vec<i64>, &Vec<Option<usize>>, Vec<i64>) =
                (position, &layout.grid, &layout.tiles, layout.tile_dims(&[1]));
        }
    }
}

fn signature(name: impl Into<String> + Copy, inputs: &Tensors) {
    let port: Port = Port::new(name, DType::F32, Shape::UNKNOWN);
    let _: () = ok(port.check_shape(&[1_i64]));
    let signature: Signature = Signature::new(name, vec![port.clone()], Vec::new());
    let _: &Port = ok(signature.input("x"));
    let _: [Tensors; 2] = [ok(signature.conform(inputs)), ok(signature.conform_some(inputs))];
    let _: (String, [Vec<Port>; 2]) = (signature.name, [signature.inputs, signature.outputs]);
    let _: (String, DType, Shape, bool, Vec<i64>) =
        (port.name, port.dtype, port.shape, port.optional, port.bounds);
}

fn errors(error: Error, inner: runtime::Error) {
    let _: Box<dyn std::error::Error + Send + Sync> = match error {
        Error::Compile(error) => error.clone().into(),
        Error::Runtime(error) => Box::<runtime::Error>::new(error),
        Error::Signature(error) => error.into(),
        Error::Tensor(error) => error.into(),
        Error::AlreadyCompiled(purpose) => <&'static str>::into(purpose),
        other => other.into(),
    };
    let _: fn(runtime::Error) -> Error = Error::from;
    let _: Box<dyn std::error::Error + Send + Sync> = match inner {
        runtime::Error::Device(why) | runtime::Error::Input(why) => String::into(why),
        runtime::Error::Bundle { path, reason } => {
            format!("{:?}", identity::<(PathBuf, String)>((path, reason))).into()
        }
        runtime::Error::Check { node, op, message } => [node, op, message].map(String::from).concat().into(),
        runtime::Error::Signature(error) => error.into(),
        runtime::Error::Target(error) => error.into(),
        runtime::Error::Tensor(error) => error.into(),
        other => other.into(),
    };
}

fn types(dims: impl Into<Vec<i64>>) {
    use DType::*;
    let _ = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128, String];
    let _: [fn(DType) -> bool; 5] =
        [DType::is_signed, DType::is_unsigned, DType::is_integer, DType::is_float, DType::is_complex];
    let _: (usize, u32, DType, Option<(i128, i128)>) = (I8.size(), I8.bits(), I8.real(), I8.integer_range());

    let _: (i64, Shape, Shape) = (Shape::DYNAMIC, Shape::UNKNOWN, ok("1x2".parse::<Shape>()));
    let _: fn(&[i64]) -> Shape = Shape::new;
    let _: [fn(&Shape) -> Option<&[i64]>; 2] = [Shape::dims, Shape::static_dims];
    let _: fn(&Shape, &[i64]) -> bool = Shape::admits;

    let ty = TensorType { dtype: F32, dims: TensorType::new(F32, dims).dims };
    let _: [usize; 2] = [ok(ty.count()), ok(ty.bytes())];
}

fn tensor(tensor: &Tensor, ty: TensorType, dims: &[i64]) {
    macro_rules! elements {
        ($($element:ty),*) => {$(
            let _: Tensor = ok(Tensor::new::<$element>(dims, &[]));
            let _: Cow<[$element]> = ok(tensor.values::<$element>());
        )*};
    }
    elements!(i8, i16, i32, i64, u8, u16, u32, u64, f32, f64, half::f16, half::bf16);
    let _: Result<Tensor> = Tensor::build(ty.clone(), |_: &mut [u8]| Ok(()));
    let _: [Tensor; 7] = [
        ok(Tensor::from_bytes(ty.clone(), Vec::<u8>::new().into())),
        ok(Tensor::from_scalars(ty.clone(), [true])),
        ok(Tensor::from_scalars(ty.clone(), [1.0_f32])),
        ok(Tensor::from_scalars(ty, tensor.scalars())),
        ok(Tensor::from_strings(dims, vec![Vec::<u8>::new()])),
        ok(tensor.reshape(dims)),
        ok(tensor.convert(DType::F32)),
    ];
    let _: (&TensorType, DType, &[i64], usize) = (tensor.ty(), tensor.dtype(), tensor.dims(), tensor.count());
    let _: (&[u8], &[Vec<u8>], usize) = (tensor.bytes(), tensor.strings(), tensor.scalars().clone().len());
    for x in tensor.scalars() {
        let _: (f64, i128, f64, bool) = (x.to_f64(), x.to_i128(), x.to_complex().im, x.is_nonzero());
        let _: (bool, String) = (x.cast(DType::I8) == 1_i64.into(), format!("{x} {x:?}"));
    }
}

fn files(any: impl AsRef<Path> + Copy, path: &Path, tensors: &Tensors) {
    let fill = |file: &mut BufWriter<&File>| -> std::result::Result<(), Box<dyn std::error::Error>> {
        Ok(file.write_all(io::UNNAMED.as_bytes())?)
    };
    let _ = [Format::Npz, Format::Npy, Format::Safetensors, Format::Json, ok(Format::of(path))];
    let _: Tensors = ok(io::read(any));
    let _: &[u8] = &ok(io::map(path));
    let _: [Staged; 2] = [ok(io::stage(path, tensors)), ok(Staged::new(path, fill))];
    let _: [(); 3] =
        [ok(io::write(any, tensors)), ok(io::replace(path, fill)), ok(ok(io::stage(path, tensors)).commit())];
}
