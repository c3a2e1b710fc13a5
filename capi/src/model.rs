//! Models and their signatures.

use std::ffi::{CString, c_char};
use std::path::Path;

use ::tf2hlo_tensor::proto::number_of;
use tf2hlo_runtime::{Device, Port, Signature};

use crate::error::{Result, found, guarded, made, tf2hlo_error};
use crate::tensor::{self, tf2hlo_dtype, tf2hlo_tensor, tf2hlo_tensors};
use crate::{c_text, given, optional_text, tf2hlo_device};

#[cfg(feature = "compiler")]
use tf2hlo::LoadedModel as Loaded;
#[cfg(not(feature = "compiler"))]
use tf2hlo_runtime::LoadedBundle as Loaded;

/// The model, and the names of its signatures.
#[cfg(feature = "compiler")]
fn load(path: &Path, device: &Device) -> Result<(Loaded, Vec<String>)> {
    let model = tf2hlo::Model::open(path)?;
    let names = model.signature_names().into_iter().map(String::from).collect();
    Ok((model.load(device), names))
}

#[cfg(not(feature = "compiler"))]
fn load(path: &Path, device: &Device) -> Result<(Loaded, Vec<String>)> {
    use tf2hlo_runtime::{Bundle, ErrorKind};
    if path.exists() && !Bundle::is_bundle(path) {
        let why = format!(
            "{} is not a bundle, and this build runs only bundles\nhelp: make one with `tf2hlo compile`",
            path.display()
        );
        return Err(tf2hlo_error::new(ErrorKind::Unsupported, why));
    }
    let bundle = Bundle::open(path)?;
    let names = bundle.signatures().iter().map(|signature| signature.name.clone()).collect();
    Ok((bundle.load(device), names))
}

/// A model on a device.
pub struct tf2hlo_model {
    loaded: Loaded,
    /// One that cannot be read has no description.
    signatures: Vec<(CString, Option<Described>)>,
}

/// An input or output as the model declares it.
#[repr(C)]
pub struct tf2hlo_port {
    pub name: *const c_char,
    pub dtype: tf2hlo_dtype,
    /// The number of `dims`, or -1 if that may vary.
    pub rank: i32,
    /// A size that may vary is -1.
    pub dims: *const i64,
    /// An input that a call may leave out.
    pub optional: bool,
}

/// One way to call a model.
#[repr(C)]
pub struct tf2hlo_signature {
    pub name: *const c_char,
    pub inputs: *const tf2hlo_port,
    pub input_count: usize,
    pub outputs: *const tf2hlo_port,
    pub output_count: usize,
}

struct Described {
    view: tf2hlo_signature,
    /// What the view points at.
    _owned: (Signature, Vec<CString>, Vec<tf2hlo_port>),
}

impl Described {
    fn new(name: &CString, signature: Signature) -> Self {
        let all = || signature.inputs.iter().chain(&signature.outputs);
        let names = Vec::from_iter(all().map(|port| c_text(&port.name)));
        let view = |(port, name): (&Port, &CString)| tf2hlo_port {
            name: name.as_ptr(),
            dtype: number_of(port.dtype),
            rank: port.shape.dims().map_or(-1, |dims| dims.len() as i32),
            dims: port.shape.dims().map_or(std::ptr::null(), <[i64]>::as_ptr),
            optional: port.optional,
        };
        let ports = Vec::from_iter(all().zip(&names).map(view));
        let (inputs, outputs) = ports.split_at(signature.inputs.len());
        let view = tf2hlo_signature {
            name: name.as_ptr(),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_ptr(),
            output_count: outputs.len(),
        };
        Self { view, _owned: (signature, names, ports) }
    }
}

/// Loads a bundle, or with the whole library also a SavedModel, a GraphDef or MLIR. Those are compiled when they are called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_load(
    device: *const tf2hlo_device,
    path: *const c_char,
    out: *mut *mut tf2hlo_model,
) -> *mut tf2hlo_error {
    let make = || {
        let path =
            unsafe { crate::path(path) }.ok_or_else(|| tf2hlo_error::input("`path` is NULL".to_owned()))?;
        let (loaded, names) = load(path, &unsafe { given(device, "device") }?.0)?;
        let describe = |name: &String| {
            let text = c_text(name);
            let described =
                loaded.signature(Some(name)).ok().map(|signature| Described::new(&text, signature.clone()));
            (text, described)
        };
        Ok(tf2hlo_model { signatures: names.iter().map(describe).collect(), loaded })
    };
    unsafe { made(out, make) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_free(model: *mut tf2hlo_model) {
    unsafe { crate::free(model) }
}

/// The name of a signature, counted from 0, or NULL past the last. It lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_signature_name(
    model: *const tf2hlo_model,
    index: usize,
) -> *const c_char {
    unsafe { model.as_ref() }
        .and_then(|model| model.signatures.get(index))
        .map_or(std::ptr::null(), |(name, _)| name.as_ptr())
}

/// Describes a signature. NULL names "serving_default", or else the only one. The model owns the description.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_signature(
    model: *const tf2hlo_model,
    name: *const c_char,
    out: *mut *const tf2hlo_signature,
) -> *mut tf2hlo_error {
    let find = || {
        let (model, name) = unsafe { (given(model, "model")?, optional_text(name, "name")?) };
        let name = c_text(&model.loaded.signature(name)?.name);
        let described = model
            .signatures
            .iter()
            .find(|(own, _)| *own == name)
            .and_then(|(_, described)| described.as_ref());
        Ok(&raw const described.expect("each signature that can be read is described").view)
    };
    unsafe { found(out, find) }
}

/// Calls a signature, which NULL names as above. If the call fails, the variables stay as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_run(
    model: *const tf2hlo_model,
    signature: *const c_char,
    inputs: *const tf2hlo_tensor,
    count: usize,
    out: *mut *mut tf2hlo_tensors,
) -> *mut tf2hlo_error {
    unsafe {
        made(out, || {
            let (model, signature) = (given(model, "model")?, optional_text(signature, "signature")?);
            tf2hlo_tensors::new(model.loaded.run(signature, &tensor::read(inputs, count)?)?)
        })
    }
}

/// Gives the variables that calls have used or that were set. The rest have their saved values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_state(
    model: *const tf2hlo_model,
    out: *mut *mut tf2hlo_tensors,
) -> *mut tf2hlo_error {
    unsafe { made(out, || tf2hlo_tensors::new(given(model, "model")?.loaded.state()?)) }
}

/// Sets variables that signatures write. Nothing changes unless every tensor fits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_model_set_state(
    model: *const tf2hlo_model,
    state: *const tf2hlo_tensor,
    count: usize,
) -> *mut tf2hlo_error {
    guarded(|| unsafe { Ok(given(model, "model")?.loaded.set_state(&tensor::read(state, count)?)?) })
}
