//! Shapes, whole or partly known.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{DType, Error, Result};

/// A shape as a model declares it: the rank or any size may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape(Option<Vec<i64>>);

impl Shape {
    /// The size of a dimension that is not known.
    pub const DYNAMIC: i64 = -1;
    /// A shape of unknown rank.
    pub const UNKNOWN: Self = Self(None);

    /// A shape of known rank. Negative sizes are unknown.
    pub fn new(dims: &[i64]) -> Self {
        Self(Some(dims.iter().map(|&d| d.max(Self::DYNAMIC)).collect()))
    }

    /// The sizes, if the rank is known.
    pub fn dims(&self) -> Option<&[i64]> {
        self.0.as_deref()
    }

    /// The sizes, if all are known.
    pub fn static_dims(&self) -> Option<&[i64]> {
        self.dims().filter(|dims| dims.iter().all(|&d| d >= 0))
    }

    /// Whether a tensor with these sizes has this shape.
    pub fn admits(&self, actual: &[i64]) -> bool {
        self.dims().is_none_or(|dims| {
            dims.len() == actual.len() && dims.iter().zip(actual).all(|(&d, &a)| d < 0 || d == a)
        })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |&d: &i64| if d < 0 { "?".to_owned() } else { d.to_string() };
        match self.dims() {
            Some(dims) => write!(f, "[{}]", dims.iter().map(size).join(",")),
            None => f.write_str("[*]"),
        }
    }
}

/// Parses `1x224x224x3`, `1,224,224,3` or `[1, 224, 224, 3]`; `scalar` and `[]` have rank 0.
impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = text.trim_matches(['[', ']', '(', ')', ',', ' ']);
        if sizes.is_empty() || sizes == "scalar" {
            return Ok(Self::new(&[]));
        }
        let size = |size: &str| match size.trim() {
            "?" | "None" => Ok(Self::DYNAMIC),
            size => size.parse(),
        };
        let dims: Result<Vec<i64>, _> = sizes.split(['x', 'X', ',']).map(size).collect();
        dims.map(|dims| Self::new(&dims))
            .map_err(|_| Error::Invalid(format!("`{text}` is not a shape such as 1x224x224x3")))
    }
}

/// An element type with sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub dims: Vec<i64>,
}

impl TensorType {
    /// No tensor is larger than this, so sizes and offsets never overflow.
    const MAX_BYTES: i64 = 1 << 40;
    /// As many as the largest tensor of f32 has.
    const MAX_COUNT: i64 = 1 << 38;
    /// TensorFlow's own limit.
    const MAX_RANK: usize = 254;

    pub fn new(dtype: DType, dims: impl Into<Vec<i64>>) -> Self {
        let dims = dims.into();
        Self { dtype, dims }
    }

    /// The number of elements, or an error for negative or absurd sizes.
    pub fn count(&self) -> Result<usize> {
        if self.dims.len() > Self::MAX_RANK {
            let (rank, most) = (self.dims.len(), Self::MAX_RANK);
            return Err(Error::Invalid(format!("a tensor of rank {rank} is over the limit of {most}")));
        }
        if self.dims.iter().any(|&d| d < 0) {
            let dims = &self.dims;
            return Err(Error::Invalid(format!("shape {dims:?} has a negative size")));
        }
        match self.dims.iter().try_fold(1_i64, |count, &d| count.checked_mul(d.max(1))) {
            Some(count @ ..=Self::MAX_COUNT) if count * self.dtype.size() as i64 <= Self::MAX_BYTES => {
                Ok(self.dims.iter().product::<i64>() as usize)
            }
            _ => Err(Error::Invalid(format!(
                "a tensor of type {self} is over the limit of 1 TiB or 2^38 elements"
            ))),
        }
    }

    /// The number of bytes of a tensor of this type.
    pub fn bytes(&self) -> Result<usize> {
        Ok(self.count()? * self.dtype.size())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, Shape::new(&self.dims))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_parse_as_people_type_them() {
        for text in ["1x2x3", "1,2,3", "[1, 2, 3]", "(1, 2, 3,)"] {
            assert_eq!(text.parse::<Shape>().unwrap(), Shape::new(&[1, 2, 3]));
        }
        assert_eq!("scalar".parse::<Shape>().unwrap(), Shape::new(&[]));
        assert!("1xbx3".parse::<Shape>().is_err());
    }

    #[test]
    fn sizes_that_overflow_are_errors() {
        assert!(TensorType::new(DType::F32, [1 << 40, 1 << 40]).count().is_err());
        assert!(TensorType::new(DType::F32, [0, 1 << 62, 4]).count().is_err());
        assert_eq!(TensorType::new(DType::F32, [0, 5]).count().unwrap(), 0);
    }
}
