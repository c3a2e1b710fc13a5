//! A model's named inputs and outputs, and matching a caller's tensors to them.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tf2hlo_tensor::io::UNNAMED;
use tf2hlo_tensor::{DType, Shape, Tensor, Tensors};

const DEFAULT_SIGNATURE: &str = "serving_default";

/// One way to call a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// An input or output as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Shape,
    /// An input that has a default, or that no output depends on.
    pub optional: bool,
    /// The greatest size of each axis of an input, negative where it has none; or else empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<i64>,
}

/// A request that does not fit the model.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SignatureError(String);

type Result<T> = std::result::Result<T, SignatureError>;

/// The index of the signature that was asked for, or else `serving_default`, or else the only one.
pub fn choose_signature(names: &[&str], wanted: Option<&str>) -> Result<usize> {
    if let (None, [_]) = (wanted, names) {
        return Ok(0);
    }
    let name = wanted.unwrap_or(DEFAULT_SIGNATURE);
    names.iter().position(|&known| known == name).ok_or_else(|| {
        SignatureError(match names {
            [] => "the model has no signatures\nhelp: export it with `signatures=`".to_owned(),
            _ => format!(
                "there is no signature `{name}`; expected one of: {}\nhelp: choose with --signature NAME",
                names.join(", ")
            ),
        })
    })
}

impl Port {
    pub fn new(name: impl Into<String>, dtype: DType, shape: Shape) -> Self {
        Self { name: name.into(), dtype, shape, optional: false, bounds: Vec::new() }
    }

    /// Checks that a tensor with these sizes may be fed here.
    pub fn check_shape(&self, dims: &[i64]) -> Result<()> {
        let is_past = |&(size, bound): &(&i64, &i64)| (0..*size).contains(bound);
        let expected = match dims.iter().zip(&self.bounds).find_position(is_past) {
            _ if !self.shape.admits(dims) => self.shape.to_string(),
            Some((axis, (_, bound))) => format!("axis {axis} within its bound of {bound}"),
            None => return Ok(()),
        };
        Err(SignatureError(format!(
            "input `{}` has shape {}, expected {expected}",
            self.name,
            Shape::new(dims)
        )))
    }

    fn conform(&self, tensor: &Tensor) -> Result<Tensor> {
        let (name, dtype) = (&self.name, self.dtype);
        let converted = tensor.convert(dtype).map_err(|error| {
            let given = tensor.dtype();
            SignatureError(format!("input `{name}` has dtype {given}, expected {dtype}: {error}"))
        })?;
        self.check_shape(tensor.dims())?;
        Ok(converted)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.dtype, self.shape)
    }
}

impl Signature {
    pub fn new(name: impl Into<String>, inputs: Vec<Port>, outputs: Vec<Port>) -> Self {
        let name = name.into();
        Self { name, inputs, outputs }
    }

    /// The input that `name` means. `x:0` means `x`, and no name means the only input.
    pub fn input(&self, name: &str) -> Result<&Port> {
        let named = |name: &str| self.inputs.iter().find(|port| port.name == name);
        let found = if name == UNNAMED {
            let required = self.inputs.iter().filter(|port| !port.optional);
            (required.exactly_one().ok()).or(self.inputs.iter().exactly_one().ok())
        } else {
            named(name).or_else(|| named(name.strip_suffix(":0")?))
        };
        found.ok_or_else(|| match name {
            UNNAMED => self.complain("the input has no name".to_owned()),
            _ => self.complain(format!("there is no input `{name}`")),
        })
    }

    /// Gives a caller's tensors this signature's names and element types, or says what is wrong.
    ///
    /// Each conversion is logged as a warning.
    pub fn conform(&self, inputs: &Tensors) -> Result<Tensors> {
        let conformed = self.conform_some(inputs)?;
        match self.inputs.iter().find(|port| !port.optional && !conformed.contains_key(&port.name)) {
            Some(port) => Err(self.complain(format!("input `{}` is missing", port.name))),
            None => Ok(conformed),
        }
    }

    /// Like [`Self::conform`], but any input may be missing.
    pub fn conform_some(&self, inputs: &Tensors) -> Result<Tensors> {
        let mut conformed = Tensors::with_capacity(inputs.len());
        for (name, tensor) in inputs {
            let port = self.input(name)?;
            if conformed.insert(port.name.clone(), port.conform(tensor)?).is_some() {
                return Err(SignatureError(format!("input `{}` is given twice", port.name)));
            }
            if tensor.dtype() != port.dtype {
                let (name, from, to) = (&port.name, tensor.dtype(), port.dtype);
                tracing::warn!("converted input `{name}` from {from} to {to}");
            }
        }
        Ok(conformed)
    }

    fn complain(&self, problem: String) -> SignatureError {
        let inputs = match self.inputs.as_slice() {
            [] => "no inputs".to_owned(),
            inputs => inputs.iter().join(", "),
        };
        SignatureError(format!("{problem}; signature `{}` expects {inputs}", self.name))
    }
}
