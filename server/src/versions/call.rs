//! A request once its protocol is left behind.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::Tensors;

use crate::status::{Result, ensure, invalid};

/// Invariant: the inputs have passed [`check_inputs`].
pub struct Call {
    pub signature: Arc<Signature>,
    pub inputs: Tensors,
}

impl Call {
    /// How an input differs from its declared shape, if one does. Such a call runs if the model's ops can do it.
    pub fn odd_shape(&self) -> Option<String> {
        let ports = self.signature.inputs.iter();
        ports
            .filter_map(|port| port.check_shape(self.inputs.get(&port.name)?.dims()).err())
            .next()
            .map(|it| it.to_string())
    }
}

fn expects(signature: &Signature) -> String {
    format!("signature `{}` takes [{}]", signature.name, signature.inputs.iter().format(", "))
}

pub fn input_port<'s>(signature: &'s Signature, name: &str) -> Result<&'s Port> {
    let port = signature.inputs.iter().find(|port| port.name == name);
    port.ok_or_else(|| invalid!("there is no input `{name:.100}`; {}", expects(signature)))
}

/// Checks names and element types. As in Serving, no type is converted.
pub fn check_inputs(signature: &Signature, inputs: &Tensors) -> Result<()> {
    for (name, tensor) in inputs {
        let (port, found) = (input_port(signature, name)?, tensor.dtype());
        ensure!(found == port.dtype, "input `{name}` holds {found}, expected {}", port.dtype);
        // Those of MLIR are part of the model's meaning, unlike a declared shape.
        if !port.bounds.is_empty() {
            port.check_shape(tensor.dims()).map_err(|why| invalid!("{why}"))?;
        }
    }
    match signature.inputs.iter().find(|port| !port.optional && !inputs.contains_key(&port.name)) {
        Some(port) => Err(invalid!("input `{}` is missing; {}", port.name, expects(signature))),
        None => Ok(()),
    }
}

/// Checks the names of the wanted outputs, and gives what picks them. No names mean all.
pub fn select_outputs(
    signature: &Signature,
    wanted: &[String],
) -> Result<impl FnOnce(Tensors) -> Tensors + use<>> {
    let known = || signature.outputs.iter().map(|port| &port.name);
    for (index, name) in wanted.iter().enumerate() {
        ensure!(
            known().contains(name),
            "there is no output `{name:.100}`; expected one of: {}",
            known().format(", ")
        );
        ensure!(!wanted[..index].contains(name), "output `{name}` is asked for twice");
    }
    let wanted = wanted.to_vec();
    Ok(move |mut outputs: Tensors| match wanted.is_empty() {
        true => outputs,
        false => wanted.iter().filter_map(|name| outputs.swap_remove_entry(name)).collect(),
    })
}
