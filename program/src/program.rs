//! A signature compiled for one set of input shapes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::{Tensor, TensorType, Tensors};

use crate::{Mesh, OpenSizes, Region, Rows};

/// A StableHLO function with the meaning of each of its arguments and results.
///
/// `T` stands for a tensor: the tensor itself in memory, its place in a bundle's manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program<T = Tensor> {
    /// The name of the signature that this implements.
    pub signature: String,
    /// A module whose entry is `main`. A bundle keeps it apart from the manifest.
    #[serde(skip)]
    pub stablehlo: String,
    /// The same module as portable bytecode, which is what a plugin is given. Bundles of formats 1 and 2 have none.
    #[doc(hidden)]
    #[serde(skip)]
    pub vhlo: Arc<[u8]>,
    /// What the text is written in. A bundle holds only StableHLO.
    #[doc(hidden)]
    #[serde(skip)]
    pub language: Language,
    #[doc(hidden)]
    #[serde(skip)]
    pub needs: Needs,
    /// What its ticks stand for, if it was compiled to be profiled.
    #[doc(hidden)]
    #[serde(skip)]
    pub parts: Vec<Arc<Part>>,
    /// The inputs that the program was compiled for.
    pub inputs: Vec<Input<T>>,
    /// The inputs whose defaults were compiled in, and that must not be given.
    pub defaulted: Vec<String>,
    /// The arguments of `main`, in order.
    pub arguments: Vec<Argument<T>>,
    /// The results of `main`, in order.
    pub results: Vec<(Outcome, TensorType)>,
    /// What each nonzero status means; status `n` is `checks[n - 1]`.
    pub checks: Vec<Check>,
    /// Those of the checks that TensorFlow does not have. A plan can do what fails one.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Check>,
    /// Present if a call may have fewer rows than the program was compiled for.
    #[serde(default)]
    pub rows: Option<Rows>,
    /// Present if the inputs' types are capacities, and a call may have other sizes.
    #[doc(hidden)]
    #[serde(default)]
    pub open: Option<OpenSizes>,
    /// Present if the program runs on several devices.
    #[serde(default)]
    pub mesh: Option<Mesh>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    StableHlo,
    /// XLA's HLO text.
    Hlo,
}

/// Some ops that are timed together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The TensorFlow nodes, from the last one back.
    pub nodes: Vec<String>,
    /// What it does, in a word or two.
    pub kind: String,
    /// The additions and multiplications of one run, where they are counted.
    pub operations: f64,
}

impl Part {
    /// The kind of a program that does not time its own parts.
    pub const WHOLE_PROGRAM: &str = "whole program";

    /// Starting a program, and taking its results.
    pub fn launch() -> Self {
        Self { nodes: Vec::new(), kind: "launch".into(), operations: 0.0 }
    }
}

/// What a program asks of a device, and of its compiler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// It calls `tf2hlo-kernels`.
    pub kernels: bool,
    /// It computes in f64 or complex128.
    pub f64: bool,
    /// All its tensors are so small that no op gains from several threads.
    #[serde(default)]
    pub one_thread: bool,
    #[serde(default)]
    pub convolves: bool,
    /// It convolves integers or complex numbers, for which an accelerator's library has no code.
    #[serde(default)]
    pub convolves_unusually: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input<T = Tensor> {
    pub name: String,
    pub ty: TensorType,
    /// The only value that the program is valid for, if it was specialized on one.
    pub fixed: Option<T>,
}

/// Where an argument's value comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument<T = Tensor> {
    /// The caller's input of this name.
    Input { name: String },
    /// A value that never changes.
    Weight { name: String, value: T },
    /// A variable that some signature writes.
    State { name: String, initial: T },
    /// The session's random seed, a `u64` scalar.
    Seed,
    /// The value of each of the program's symbols, as a vector of `i64`.
    Sizes,
}

/// The prefix of the variables in which random ops count what they have drawn.
pub const RANDOM_STATE: &str = "random:";

/// Where a result goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// To the caller, under this name.
    Output(String),
    /// Into the variable of this name. If a check fails, it is the variable's old value.
    State(String),
    /// An `i32` scalar: zero, or the number of the first check that failed.
    Status,
}

/// A condition that TensorFlow would report as an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub node: String,
    pub op: String,
    pub message: String,
}

impl<T> Program<T> {
    /// What a plugin compiles.
    #[doc(hidden)]
    pub fn code(&self) -> &[u8] {
        if self.vhlo.is_empty() { self.stablehlo.as_bytes() } else { &self.vhlo }
    }
}

impl<T> Default for Program<T> {
    fn default() -> Self {
        Self {
            signature: String::new(),
            stablehlo: String::new(),
            vhlo: Arc::default(),
            language: Language::default(),
            needs: Needs::default(),
            parts: Vec::new(),
            inputs: Vec::new(),
            defaulted: Vec::new(),
            arguments: Vec::new(),
            results: Vec::new(),
            checks: Vec::new(),
            limits: Vec::new(),
            rows: None,
            open: None,
            mesh: None,
        }
    }
}

impl Program {
    /// Whether the program was compiled for these inputs. Those it does not read are ignored.
    pub fn accepts(&self, inputs: &Tensors) -> bool {
        let overridden = self.defaulted.iter().any(|name| inputs.contains_key(name));
        let fits = |input: &Input, given: &Tensor| {
            let skipped = usize::from(self.has_rows(input));
            given.dtype() == input.ty.dtype
                && (self.is_open(input) || given.dims().get(skipped..) == input.ty.dims.get(skipped..))
                && input.fixed.as_ref().is_none_or(|fixed| fixed == given)
        };
        !overridden
            && self
                .open
                .as_ref()
                .is_none_or(|open| open.region.bind(inputs).is_some_and(|it| open.region.contains(&it)))
            && self.rows.as_ref().is_none_or(|rows| rows.count(inputs).is_some())
            && self.inputs.iter().all(|input| inputs.get(&input.name).is_some_and(|given| fits(input, given)))
    }

    #[doc(hidden)]
    pub fn mesh_or_single(&self) -> Mesh {
        self.mesh.clone().unwrap_or_else(|| Mesh::single(self.arguments.len(), self.results.len()))
    }

    fn is_open(&self, input: &Input) -> bool {
        self.open.iter().flat_map(|open| &open.region.inputs).any(|(name, _)| *name == input.name)
    }

    fn has_rows(&self, input: &Input) -> bool {
        self.rows.as_ref().is_some_and(|rows| rows.inputs.contains(&input.name))
    }

    /// The weights, and the variables with their initial values.
    pub fn tensors(&self) -> impl Iterator<Item = (&String, &Tensor)> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Weight { name, value } | Argument::State { name, initial: value } => {
                Some((name, value))
            }
            Argument::Input { .. } | Argument::Seed | Argument::Sizes => None,
        })
    }

    /// How many devices the program runs on.
    pub fn devices(&self) -> usize {
        self.mesh.as_ref().map_or(1, |mesh| mesh.devices.len())
    }

    /// The inputs that the program takes, as in `x: f32[1,3], n = i32[] 5`.
    pub fn describe_inputs(&self) -> String {
        let region = self.open.as_ref().map(|open| &open.region);
        let only_rows = region.is_some_and(Region::is_only_rows);
        let open = region.filter(|_| !only_rows).map(Region::shapes).unwrap_or_default();
        let describe = |input: &Input| match &input.fixed {
            Some(value) => format!("{} = {value}", input.name),
            None if self.has_rows(input) || only_rows && self.is_open(input) => {
                format!("{}: {} or fewer rows", input.name, input.ty)
            }
            None => match open.shapes.get(&input.name) {
                Some(shape) => format!("{}: {}{shape}", input.name, input.ty.dtype),
                None => format!("{}: {}", input.name, input.ty),
            },
        };
        let absent = self.defaulted.iter().map(|name| format!("no {name}"));
        let ranges = open.ranges.iter().map(|(name, it)| format!("{name}={}..{}", it.start(), it.end()));
        self.inputs.iter().map(describe).chain(absent).chain(ranges).collect::<Vec<_>>().join(", ")
    }
}

impl<T> Program<T> {
    /// The same program with each tensor replaced.
    pub fn map_tensors<U, E>(&self, mut map: impl FnMut(&T) -> Result<U, E>) -> Result<Program<U>, E> {
        let mut inputs = Vec::new();
        for input in &self.inputs {
            inputs.push(Input {
                name: input.name.clone(),
                ty: input.ty.clone(),
                fixed: input.fixed.as_ref().map(&mut map).transpose()?,
            });
        }
        let mut arguments = Vec::new();
        for argument in &self.arguments {
            arguments.push(match argument {
                Argument::Input { name } => Argument::Input { name: name.clone() },
                Argument::Weight { name, value } => {
                    Argument::Weight { name: name.clone(), value: map(value)? }
                }
                Argument::State { name, initial } => {
                    Argument::State { name: name.clone(), initial: map(initial)? }
                }
                Argument::Seed => Argument::Seed,
                Argument::Sizes => Argument::Sizes,
            });
        }
        Ok(Program {
            signature: self.signature.clone(),
            stablehlo: self.stablehlo.clone(),
            vhlo: self.vhlo.clone(),
            language: self.language,
            needs: self.needs,
            parts: self.parts.clone(),
            inputs,
            defaulted: self.defaulted.clone(),
            arguments,
            results: self.results.clone(),
            checks: self.checks.clone(),
            limits: self.limits.clone(),
            rows: self.rows.clone(),
            open: self.open.clone(),
            mesh: self.mesh.clone(),
        })
    }
}
