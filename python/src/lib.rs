//! The native part of the Python module. `python/tf2hlo` gives it its shape and its types.

mod arrays;
mod errors;
mod ops;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use tf2hlo::{
    Device, Dim, LoadOptions, LoadedModel, Model, OpenShape, Precision, Request, Selection, Stage, Target,
};

use arrays::{Given, Returned};
use errors::{CheckError, Error, detached, interruptible};

#[global_allocator]
static ALLOCATOR: tf2hlo::Allocator = tf2hlo::Allocator;

/// A model's path, and the tags, fetches and feeds that select a part of it.
#[derive(FromPyObject)]
struct Source(PathBuf, Vec<String>, Vec<String>, Vec<String>);

impl Source {
    fn open(self) -> tf2hlo::Result<Model> {
        let mut selection = Selection::default();
        (selection.tags, selection.fetches, selection.feeds) = (self.1, self.2, self.3);
        Model::open_with(self.0, &selection)
    }
}

fn precision(name: &str) -> PyResult<Precision> {
    name.parse().map_err(|error| Error::new_err(format!("{error}")))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    device: String,
    device_map: Vec<(String, String)>,
    plugin: Option<PathBuf>,
    precision: String,
    keep_f32: Vec<String>,
    seed: Option<u64>,
    replicas: usize,
    partitions: usize,
    unchecked: bool,
}

#[pyclass(frozen)]
struct Loaded {
    model: LoadedModel,
    #[pyo3(get)]
    names: Vec<String>,
    #[pyo3(get)]
    files: Vec<PathBuf>,
}

#[pymethods]
impl Loaded {
    #[new]
    fn new(py: Python, source: Source, given: Options) -> PyResult<Self> {
        let mut options = LoadOptions::default();
        (options.precision, options.seed, options.unchecked) =
            (precision(&given.precision)?, given.seed, given.unchecked);
        (options.replicas, options.partitions) = (given.replicas, given.partitions);
        options.keep_f32 = given.keep_f32;
        detached(py, || {
            let path = source.0.clone();
            let (model, open) = (source.open()?, |name| Device::open_with(name, given.plugin.as_deref()));
            for (from, to) in &given.device_map {
                options.device_map.push((from.clone(), open(to)?));
            }
            let names = model.signature_names().into_iter().map(str::to_owned).collect();
            let files = model.files(&path);
            Ok(Self { model: model.load_with(&open(&given.device)?, &options), names, files })
        })
    }

    /// The signature as JSON.
    fn signature(&self, py: Python, name: Option<&str>) -> PyResult<String> {
        detached(py, || Ok(serde_json::json!(self.model.signature(name)?).to_string()))
    }

    /// The shapes that a bundle takes, as JSON.
    fn input_shapes(&self, name: &str) -> String {
        serde_json::json!(self.model.bundle().map(|bundle| bundle.input_shapes(name))).to_string()
    }

    fn run<'py>(&self, py: Python<'py>, name: &str, inputs: Vec<Given>) -> PyResult<Vec<Returned<'py>>> {
        let inputs = arrays::inputs(py, inputs)?;
        arrays::arrays(py, detached(py, || self.model.run(Some(name), &inputs))?)
    }

    fn warm_up(&self, py: Python, name: &str, inputs: Vec<Given>) -> PyResult<()> {
        let inputs = arrays::inputs(py, inputs)?;
        detached(py, || self.model.warm_up(Some(name), &inputs))
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Vec<Returned<'py>>> {
        arrays::arrays(py, detached(py, || self.model.state())?)
    }

    fn set_state(&self, py: Python, state: Vec<Given>) -> PyResult<()> {
        let state = arrays::tensors(py, state)?;
        detached(py, || self.model.set_state(&state))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Build {
    targets: Vec<String>,
    ranges: HashMap<String, (i64, i64)>,
    replicas: usize,
    partitions: usize,
    plugin: Option<PathBuf>,
    precision: String,
    keep_f32: Vec<String>,
    unchecked: bool,
    portable: bool,
    emit: String,
    embed_weights: bool,
    vhlo_version: Option<String>,
}

/// A signature's name, and shapes and example values of its inputs.
#[derive(FromPyObject)]
struct Wanted(Option<String>, BTreeMap<String, Vec<Size>>, Vec<Given>);

#[derive(FromPyObject)]
enum Size {
    Fixed(i64),
    Named(String),
}

#[pyfunction]
fn compile(py: Python, source: Source, output: PathBuf, programs: Vec<Wanted>, build: Build) -> PyResult<()> {
    let mut requests = Vec::new();
    for Wanted(signature, shapes, inputs) in programs {
        let mut request = Request::default();
        (request.signature, request.inputs) = (signature, arrays::tensors(py, inputs)?);
        for (name, sizes) in shapes {
            let dims = sizes.into_iter().map(|size| match size {
                Size::Fixed(size) => Dim::Fixed(size),
                Size::Named(name) => Dim::Named(name),
            });
            request.open_shapes.insert(name, OpenShape(dims.collect()));
        }
        let is_named =
            |name: &String| request.open_shapes.values().any(|it| it.0.contains(&Dim::Named(name.clone())));
        let ranges = build.ranges.iter().filter(|(name, _)| is_named(name));
        request.ranges = ranges.map(|(name, (least, most))| (name.clone(), *least..=*most)).collect();
        (request.unchecked, request.portable) = (build.unchecked, build.portable);
        (request.replicas, request.partitions) = (build.replicas, build.partitions);
        request.keep_f32.clone_from(&build.keep_f32);
        requests.push(request);
    }
    let precision = precision(&build.precision)?;
    let targets = build.targets.iter().map(|name| Ok(name.parse::<Target>()?.with_precision(precision)));
    let targets: Result<Vec<_>, tf2hlo_runtime::Error> = targets.collect();
    let stage = match build.emit.as_str() {
        "bundle" => {
            let compile = move || source.open()?.compile_for(&targets?, &requests, build.plugin.as_deref());
            let bundle = interruptible(py, compile)?;
            return detached(py, || Ok(bundle.write(output)?));
        }
        "tf" => Stage::Tf,
        "chlo" => Stage::Chlo,
        "hlo" => Stage::Hlo,
        _ => Stage::StableHlo,
    };
    let (code, weights) = interruptible(py, move || {
        let mut request = requests.pop().unwrap_or_default();
        request.target = targets?.pop();
        let (text, weights) = source.open()?.emit(&request, stage, build.embed_weights)?;
        let is_vhlo = build.emit == "vhlo";
        Ok((
            if is_vhlo { tf2hlo::to_vhlo(&text, build.vhlo_version.as_deref())? } else { text.into() },
            weights,
        ))
    })?;
    detached(py, || tf2hlo::write_with_weights(&output, &code, &weights))
}

/// A signature as JSON, without a device.
#[pyfunction]
fn signature(py: Python, source: Source, name: Option<&str>) -> PyResult<String> {
    detached(py, || Ok(serde_json::json!(source.open()?.signature(name)?).to_string()))
}

#[pyfunction]
fn write_tensors(py: Python, path: PathBuf, tensors: Vec<Given>) -> PyResult<()> {
    let tensors = arrays::inputs(py, tensors)?;
    detached(py, || Ok(tf2hlo::io::write(path, &tensors)?))
}

#[pyfunction]
fn set_threads(py: Python, count: i64) -> PyResult<()> {
    let count =
        count.try_into().map_err(|_| Error::new_err(format!("`count` is {count}, expected 1 or more")))?;
    detached(py, || Ok(tf2hlo::set_threads(count)?))
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tf2hlo::cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    tf2hlo_targets::search_packages(
        py.import("sys")?.getattr("path")?.try_iter()?.filter_map(|path| path.ok()?.extract().ok()).collect(),
    );
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    // What the Python side raises itself is always about an argument.
    py.get_type::<Error>().setattr("kind", "input")?;
    module.add("Error", py.get_type::<Error>())?;
    module.add("CheckError", py.get_type::<CheckError>())?;
    module.add_class::<Loaded>()?;
    module.add_function(wrap_pyfunction!(compile, module)?)?;
    module.add_function(wrap_pyfunction!(signature, module)?)?;
    module.add_function(wrap_pyfunction!(write_tensors, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)?;
    module.add_function(wrap_pyfunction!(ops::register_op, module)?)?;
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(ops::stop_ops, module)?,))?;
    #[allow(unsafe_code)]
    // SAFETY: the handler uses nothing of Python's, which has ended by then.
    unsafe {
        pyo3::ffi::Py_AtExit(Some(tf2hlo_runtime::wait_for_compiles));
    }
    module.add_function(wrap_pyfunction!(main, module)?)
}
