//! What is known of the shape of a list's elements.

use std::fmt;

use itertools::Itertools;
use tf2hlo_tensor::Shape;

use crate::builder::{Size, Sizes};

/// Like a [`Shape`], but a size that is known may be open. It holds none if the rank is unknown, and a
/// negative number for each size that is.
#[derive(Clone, Default, PartialEq)]
pub struct ElementShape<'c>(pub Option<Vec<Size<'c>>>);

impl From<Shape> for ElementShape<'_> {
    fn from(shape: Shape) -> Self {
        Self(shape.dims().map(Sizes::to_sizes))
    }
}

impl<'c> ElementShape<'c> {
    pub const UNKNOWN: Self = Self(None);

    pub fn new(sizes: impl Sizes<'c>) -> Self {
        Self(Some(sizes.to_sizes()))
    }

    /// The sizes, if all are known.
    pub fn complete(&self) -> Option<Vec<Size<'c>>> {
        self.0.clone().filter(|sizes| sizes.iter().all(|&size| size >= 0))
    }

    pub fn admits(&self, actual: &[Size<'c>]) -> bool {
        let fits = |(&own, &size): (&Size<'c>, &Size<'c>)| own < 0 || own == size;
        self.0.as_ref().is_none_or(|own| own.len() == actual.len() && own.iter().zip(actual).all(fits))
    }

    /// This shape, with what it lacks taken from another.
    pub fn or(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Some(own), Some(other)) if own.len() == other.len() => Self::new(
                own.iter().zip(other).map(|(&own, &other)| if own < 0 { other } else { own }).collect_vec(),
            ),
            (None, _) => other.clone(),
            _ => self.clone(),
        }
    }
}

impl fmt::Display for ElementShape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(sizes) = &self.0 else { return Shape::UNKNOWN.fmt(f) };
        let show = |size: &Size| if size.bounds()[1] < 0 { "?".to_owned() } else { size.to_string() };
        write!(f, "[{}]", sizes.iter().map(show).format(","))
    }
}
