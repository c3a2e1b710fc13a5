//! How far apart two elements may be.

use std::str::FromStr;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use tf2hlo_compiler::Graph;

use crate::{DType, Precision, Signature, Tensor};

/// A format of floats. A greater one keeps fewer digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accuracy {
    #[default]
    F64,
    F32,
    /// TF32 keeps as many.
    F16,
    Bf16,
}

impl Accuracy {
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype.real() {
            DType::F64 => Some(Self::F64),
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// Full precision costs a model none of its digits.
    pub fn of_precision(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::default(),
            Precision::Tf32 => Self::F16,
            _ => Self::Bf16,
        }
    }

    /// For each tensor, the narrowest floats on the way to it. An integer starts afresh.
    pub fn of_graph(graph: &Graph) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for tensor in &graph.tensors {
            let inherited = tensor.sources().map(|source| all[source]).max().unwrap_or_default();
            all.push(match tensor.dtype {
                Some(dtype) => Self::of(dtype).map(|own| own.max(inherited)).unwrap_or_default(),
                None => inherited,
            });
        }
        all
    }

    fn rtol(self) -> f64 {
        match self {
            Self::F64 => 1e-9,
            Self::F32 => 1e-4,
            Self::F16 => 1e-2,
            Self::Bf16 => 6e-2,
        }
    }
}

/// An element passes if `|actual - expected| <= atol + rtol * |expected|`.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// `1e-3`, or `logits=1e-3` for one output.
#[derive(Clone)]
pub struct Limit {
    output: Option<String>,
    value: f64,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (output, value) = text.rsplit_once('=').map_or((None, text), |(name, value)| (Some(name), value));
        let value = value.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
        let value = value.ok_or("expected a number that is not negative, as in 1e-3 or logits=1e-3")?;
        Ok(Self { output: output.map(str::to_owned), value })
    }
}

/// What the user asked for.
pub struct Tolerances {
    pub rtol: Vec<Limit>,
    pub atol: Vec<Limit>,
}

impl Tolerances {
    pub fn check_names(&self, signature: &Signature) -> Result<()> {
        let mut named = self.rtol.iter().chain(&self.atol).filter_map(|limit| limit.output.as_deref());
        named.try_for_each(|name| check_output(signature, name))
    }

    /// For an output whose two values are these, computed with no more than this accuracy.
    pub fn of_output(&self, output: &str, values: [&Tensor; 2], accuracy: Accuracy) -> Tolerance {
        let narrowest = values.iter().filter_map(|value| Accuracy::of(value.dtype())).max();
        // A limit without a name is not meant for identifiers and counts.
        let [rtol, atol] = [&self.rtol, &self.atol].map(|limits| {
            let last = |name| limits.iter().rfind(|limit| limit.output.as_deref() == name);
            last(Some(output)).or(narrowest.and(last(None))).map(|limit| limit.value)
        });
        let Some(narrowest) = narrowest else {
            return Tolerance { rtol: rtol.unwrap_or_default(), atol: atol.unwrap_or_default() };
        };
        let rtol = rtol.unwrap_or(narrowest.max(accuracy).rtol());
        Tolerance { rtol, atol: atol.unwrap_or_else(|| rtol * scale(values[1])) }
    }

    /// For a tensor on the way to an output. A wide `atol` suits only the output's own scale.
    pub fn of_inner(&self, output: &str, values: [&Tensor; 2], accuracy: Accuracy) -> Tolerance {
        if Accuracy::of(values[1].dtype()).is_none() {
            return Tolerance::default();
        }
        let Tolerance { rtol, atol } = self.of_output(output, values, accuracy);
        Tolerance { rtol, atol: atol.min(rtol.max(accuracy.rtol()) * scale(values[1])) }
    }
}

pub fn check_output(signature: &Signature, name: &str) -> Result<()> {
    let mut names = signature.outputs.iter().map(|port| &port.name);
    anyhow::ensure!(
        names.clone().any(|known| known == name),
        "there is no output `{name}`; expected one of: {}",
        names.join(", ")
    );
    Ok(())
}

/// Of the numbers from the median magnitude to the largest, the one nearest to 1. The largest alone
/// would be a mask's -1e9, and the median alone a probability of 1e-20.
fn scale(tensor: &Tensor) -> f64 {
    let mut sizes = tensor.scalars().map(|x| x.to_complex().norm()).filter(|x| x.is_normal()).collect_vec();
    let (Some(largest), middle) = (sizes.iter().copied().reduce(f64::max), sizes.len().saturating_sub(1) / 2)
    else {
        return 1.0;
    };
    1.0_f64.clamp(*sizes.select_nth_unstable_by(middle, f64::total_cmp).1, largest)
}
