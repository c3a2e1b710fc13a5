//! The second back end: HLO text, compiled and run through the `xla` crate.

use std::path::Path;
use std::sync::{Arc, Once};

use itertools::Itertools;
use tf2hlo_program::{Language, Program};
use tf2hlo_targets::Platform;
use tf2hlo_tensor::{DType, Tensor, TensorType};
use xla::{ElementType, HloModuleProto, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, XlaComputation};

use crate::device::{Description, Engine, Object};
use crate::{Error, Result};

/// The first device of one of the crate's clients, which is the only one that it runs a program on.
struct Client(PjRtClient);

pub fn open(platform: Platform, ordinal: usize, plugin: Option<&Path>) -> Result<Arc<dyn Engine>> {
    let refuse = |why: &str| Error::Device(format!("cannot open `xla-rs:{platform}`: {why}"));
    if ordinal != 0 {
        return Err(refuse("the xla crate runs a program only on the first device"));
    }
    if platform == Platform::Other || plugin.is_some() && platform != Platform::Tpu {
        return Err(refuse(
            "it has its own XLA and takes no plugin\nhelp: leave out --plugin and TF2HLO_PLUGIN",
        ));
    }
    platform.check_present()?;
    set_flags();
    let client = match platform {
        Platform::Cpu => PjRtClient::cpu(),
        Platform::Cuda => PjRtClient::gpu(0.95, false),
        // This call does not link with the libraries of TensorFlow's wheel, so there it must be dead code.
        Platform::Tpu if !cfg!(xla_from_wheel) => PjRtClient::plugin("tpu", platform.plugin_to_run(plugin)?),
        _ => return Err(refuse("it was built against TensorFlow's wheel, which cannot load libtpu")),
    };
    Ok(Arc::new(Client(client.map_err(failed)?)))
}

/// The crate passes no options, and XLA reads these once for the whole process. The last setting of
/// a flag wins, so the user's own cannot undo them.
fn set_flags() {
    static SET: Once = Once::new();
    SET.call_once(|| {
        let mut flags = std::env::var_os("XLA_FLAGS").unwrap_or_default();
        flags.push(Platform::xla_flags());
        crate::environment::publish("XLA_FLAGS", flags);
    });
}

fn failed(error: xla::Error) -> Error {
    Error::Device(match error {
        xla::Error::XlaError { msg, .. } => format!("XLA failed: {msg}"),
        other => format!("the xla crate failed: {other}"),
    })
}

fn element_type(dtype: DType) -> Result<ElementType> {
    Ok(match dtype {
        DType::Bool => ElementType::Pred,
        DType::I8 => ElementType::S8,
        DType::I16 => ElementType::S16,
        DType::I32 => ElementType::S32,
        DType::I64 => ElementType::S64,
        DType::U8 => ElementType::U8,
        DType::U16 => ElementType::U16,
        DType::U32 => ElementType::U32,
        DType::U64 => ElementType::U64,
        DType::F16 => ElementType::F16,
        DType::BF16 => ElementType::Bf16,
        DType::F32 => ElementType::F32,
        DType::F64 => ElementType::F64,
        DType::C64 => ElementType::C64,
        DType::C128 => ElementType::C128,
        other => return Err(Error::Device(format!("a device cannot hold a tensor of {other}"))),
    })
}

impl Engine for Client {
    fn describe(&self) -> Result<(String, Description)> {
        let kind = self.0.addressable_devices().first().map(|device| device.kind());
        let kind = kind.ok_or_else(|| Error::Device("the xla crate found no device".into()))?;
        let library = if cfg!(xla_from_wheel) { "TensorFlow's XLA" } else { "xla_extension" };
        let identity = format!("{}, xla crate on {library}", self.0.platform_name());
        Ok((identity, Description { architecture: kind.clone(), kind, memory: None }))
    }

    fn language(&self) -> Language {
        Language::Hlo
    }

    fn upload(&self, _device: usize, tensor: &Tensor) -> Result<Object> {
        let dims = tensor.dims().iter().map(|&size| size as usize).collect_vec();
        let buffer =
            self.0.buffer_from_host_raw_bytes(element_type(tensor.dtype())?, tensor.bytes(), &dims, None);
        buffer.map(Object::new).map_err(failed)
    }

    fn download(&self, buffer: &Object, ty: &TensorType) -> Result<Tensor> {
        let literal = buffer.get::<PjRtBuffer>()?.to_literal_sync().map_err(failed)?;
        Tensor::build(ty.clone(), |bytes| literal.copy_untyped_to(bytes).map_err(failed))
    }

    fn compile(&self, program: &Program) -> Result<Object> {
        let module = HloModuleProto::parse_and_return_unverified_module(program.stablehlo.as_bytes());
        self.0.compile(&XlaComputation::from_proto(&module.map_err(failed)?)).map(Object::new).map_err(failed)
    }

    fn execute(&self, executable: &Object, arguments: &[&Object]) -> Result<Vec<Object>> {
        let arguments: Vec<&PjRtBuffer> = arguments.iter().map(|buffer| buffer.get()).try_collect()?;
        let results = executable.get::<PjRtLoadedExecutable>()?.execute_b(&arguments).map_err(failed)?;
        Ok(results.into_iter().flatten().map(Object::new).collect())
    }
}
