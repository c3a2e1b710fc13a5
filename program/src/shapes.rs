//! Shapes in which some sizes have names, as users ask for them and as a bundle lists them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tf2hlo_tensor::{Shape, Tensors};

use crate::{Check, Expr, Guard, Region};

/// The size of one axis. Equal names are equal sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dim {
    Fixed(i64),
    Named(String),
}

/// A shape such as `batch,224,224,3`, which it is also parsed from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenShape(pub Vec<Dim>);

/// Sizes of inputs that a bundle takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InputShapes {
    pub shapes: IndexMap<String, OpenShape>,
    /// The values that each name may have.
    pub ranges: IndexMap<String, RangeInclusive<i64>>,
}

impl OpenShape {
    /// The shape, unless it has a name.
    pub fn fixed(&self) -> Option<Shape> {
        let dims = self.0.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None });
        dims.collect::<Option<Vec<_>>>().map(|dims| Shape::new(&dims))
    }
}

/// It takes all that [`Shape`] does. Only a list with commas, or of one size, may hold names.
impl FromStr for OpenShape {
    type Err = tf2hlo_tensor::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let error = match text.parse::<Shape>() {
            Ok(shape) => {
                return Ok(Self(shape.dims().into_iter().flatten().copied().map(Dim::Fixed).collect()));
            }
            Err(error) => error,
        };
        let dim = |word: &str| {
            let is_name = word.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && word.chars().all(|c| c.is_alphanumeric() || c == '_')
                && word != "None";
            word.parse::<u32>()
                .ok()
                .map(|size| Dim::Fixed(size.into()))
                .or(is_name.then(|| Dim::Named(word.into())))
        };
        // `Nx224x224x3` is a mistake, and not one name.
        let has_times =
            !text.contains(',') && text.split('x').skip(1).any(|part| part.parse::<u32>().is_ok());
        let dims = text.trim_matches(['[', ']', '(', ')', ',', ' ']).split(',').map(|word| dim(word.trim()));
        dims.collect::<Option<_>>().filter(|_| !has_times).map(Self).ok_or_else(|| {
            tf2hlo_tensor::Error::Invalid(format!(
                "{error}; to leave a size open, name it, as in batch,224,224,3"
            ))
        })
    }
}

impl fmt::Display for OpenShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.0.iter().format_with(",", |dim, show| match dim {
            Dim::Fixed(size) => show(size),
            Dim::Named(name) => show(name),
        });
        write!(f, "[{dims}]")
    }
}

/// As in `ids: [batch,length] with batch=1..8, length=1..512`.
impl fmt::Display for InputShapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.shapes.iter().map(|(name, shape)| format!("{name}: {shape}")).format(", "))?;
        let ranges =
            self.ranges.iter().map(|(name, range)| format!("{name}={}..{}", range.start(), range.end()));
        if self.ranges.is_empty() { Ok(()) } else { write!(f, " with {}", ranges.format(", ")) }
    }
}

impl Region {
    /// The shapes of the inputs that it has, and the ranges.
    pub fn shapes(&self) -> InputShapes {
        let dim =
            |size: &Expr| size.as_constant().map_or_else(|| Dim::Named(size.show(&self.names())), Dim::Fixed);
        InputShapes {
            shapes: self
                .inputs
                .iter()
                .map(|(name, sizes)| (name.clone(), OpenShape(sizes.iter().map(dim).collect())))
                .collect(),
            ranges: self.symbols.iter().map(|it| (it.name.clone(), it.range[0]..=it.range[1])).collect(),
        }
    }
}

/// The ranges of sizes that a signature or a cluster was compiled for. Within them, each call either
/// has a program, or is one that TensorFlow rejects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ranges {
    pub name: String,
    /// It has no guards.
    pub region: Region,
    /// The guards that hold for the sizes at which a node fails, and that failure.
    pub rejected: Vec<(Vec<Guard>, Check)>,
    /// Which calls of a signature a server may join, or why none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merging: Option<Result<crate::Mergeable, String>>,
}

impl Ranges {
    /// Why a call is outside the ranges, if it is.
    pub fn misfit(&self, inputs: &Tensors) -> Option<String> {
        let Some(values) = self.region.bind(inputs) else {
            let given = inputs.iter().map(|(name, x)| format!("{name}: {}", Shape::new(x.dims())));
            return Some(format!("the inputs are {}", given.format(", ")));
        };
        let mut symbols = self.region.symbols.iter().zip(values);
        let (symbol, value) = symbols.find(|(it, value)| !(it.range[0]..=it.range[1]).contains(value))?;
        let [least, most] = symbol.range;
        Some(format!("`{}` is {value}, outside its range of {least}..{most}", symbol.name))
    }

    /// The node that fails for a call within the ranges, if one does.
    pub fn rejection(&self, inputs: &Tensors) -> Option<Check> {
        let values = self.region.bind(inputs).filter(|values| self.region.contains(values))?;
        let (_, check) =
            self.rejected.iter().find(|(guards, _)| guards.iter().all(|it| it.holds(&values)))?;
        let sizes =
            self.region.names().into_iter().zip(values).map(|(name, value)| format!("{name} = {value}"));
        Some(Check { message: format!("{}, where {}", check.message, sizes.format(", ")), ..check.clone() })
    }
}
