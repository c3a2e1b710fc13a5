//! The numbers that say how an op treats its operands' axes.

use std::fmt;

use itertools::Itertools;

use crate::error::{Result, ensure, invalid};
use crate::ir::Attr;

/// StableHLO's `dot_general`. Each field has the left operand's axes, then the right's.
/// The result has the batch axes, the left's other axes, and the right's other axes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dot {
    pub batch: [Vec<usize>; 2],
    pub contract: [Vec<usize>; 2],
}

impl Dot {
    /// Contracts one axis of each operand.
    pub fn over(left: usize, right: usize) -> Self {
        Self { contract: [vec![left], vec![right]], ..Self::default() }
    }

    /// The batch axes and then the contracted axes of the left (0) or right (1) operand.
    pub fn used(&self, side: usize) -> Vec<usize> {
        [&self.batch[side][..], &self.contract[side]].concat()
    }
}

/// A convolution of `[batch, space..., in]` by `[space..., in / groups, out]`, which gives
/// `[batch, space..., out]`. Other layouts are transposed to this one, and XLA folds that away.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// One for each spatial axis, with the kernel's size.
    pub windows: Vec<Window>,
    pub feature_groups: i64,
    pub batch_groups: i64,
}

/// StableHLO's `gather`, with the index vector on the last axis of the indices.
#[derive(Clone, Debug, Default)]
pub struct Gather {
    /// The axes of the result that come from a slice.
    pub offset_dims: Vec<usize>,
    /// The operand's axes that slices have size 1 on, and drop.
    pub collapsed_slice_dims: Vec<usize>,
    /// The operand's axis for each component of an index.
    pub start_index_map: Vec<usize>,
    pub slice_sizes: Vec<i64>,
}

/// StableHLO's `scatter`, with the index vector on the last axis of the indices.
#[derive(Clone, Debug, Default)]
pub struct Scatter {
    /// The axes of the updates that make up a window.
    pub update_window_dims: Vec<usize>,
    /// The operand's axes that windows lack.
    pub inserted_window_dims: Vec<usize>,
    /// The operand's axis for each component of an index.
    pub scatter_dims_to_operand_dims: Vec<usize>,
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    /// Before and after. Negative amounts cut.
    pub padding: [i64; 2],
    /// The distance between the input's elements.
    pub base_dilation: i64,
    /// The distance between the window's elements.
    pub dilation: i64,
}

impl Window {
    /// A window that leaves its axis as it is.
    pub const UNIT: Self = Self { size: 1, stride: 1, padding: [0, 0], base_dilation: 1, dilation: 1 };

    /// The number of positions that the window takes on an axis of this size.
    pub fn positions(self, size: i64) -> Result<i64> {
        let Self { stride, padding: [before, after], base_dilation, dilation, .. } = self;
        let in_range =
            [self.size, stride, base_dilation, dilation].iter().all(|n| (1..=i32::MAX.into()).contains(n));
        ensure!(
            in_range,
            "window size {}, stride {stride} and dilation {dilation} must be positive",
            self.size
        );
        let spread = |count: i64, gap: i64| (i128::from(count - 1) * i128::from(gap) + 1).max(0);
        let room = spread(size, base_dilation) + i128::from(before) + i128::from(after)
            - spread(self.size, dilation);
        let positions = if room < 0 { 0 } else { room / i128::from(stride) + 1 };
        positions.try_into().map_err(|_| invalid!("padding {before} and {after} is too large"))
    }
}

/// An attribute such as `#stablehlo.dot<lhs_contracting_dimensions = [1], ...>`.
///
/// MLIR holds it as text. The context keeps this form beside that text, so only an attribute that
/// comes from a file is ever parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct DimensionNumbers {
    kind: &'static str,
    /// One for each of the kind's [`FIELDS`].
    lists: Vec<Vec<usize>>,
    index_vector_dim: Option<usize>,
}

const FIELDS: [(&str, &[&str]); 3] = [
    (
        "dot",
        &[
            "lhs_batching_dimensions",
            "rhs_batching_dimensions",
            "lhs_contracting_dimensions",
            "rhs_contracting_dimensions",
        ],
    ),
    ("gather", &["offset_dims", "collapsed_slice_dims", "start_index_map"]),
    ("scatter", &["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"]),
];
const INDEX_VECTOR_DIM: &str = "index_vector_dim";

impl DimensionNumbers {
    pub(super) fn dot(Dot { batch, contract }: Dot) -> Self {
        Self { kind: FIELDS[0].0, lists: [batch, contract].concat(), index_vector_dim: None }
    }

    pub(super) fn gather(how: Gather, index_vector_dim: usize) -> Self {
        let lists = vec![how.offset_dims, how.collapsed_slice_dims, how.start_index_map];
        Self { kind: FIELDS[1].0, lists, index_vector_dim: Some(index_vector_dim) }
    }

    pub(super) fn scatter(how: Scatter, index_vector_dim: usize) -> Self {
        let lists = vec![how.update_window_dims, how.inserted_window_dims, how.scatter_dims_to_operand_dims];
        Self { kind: FIELDS[2].0, lists, index_vector_dim: Some(index_vector_dim) }
    }

    /// The lists in the order of their fields, if the index vector is on the given axis.
    pub(super) fn lists<const N: usize>(self, index_vector_dim: usize) -> Option<[Vec<usize>; N]> {
        self.lists.try_into().ok().filter(|_| self.index_vector_dim.unwrap_or(0) == index_vector_dim)
    }

    /// Each field, as the attribute that VHLO has for it.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Attr)> {
        let lists = self.lists.iter().map(|axes| Attr::Ints(axes.iter().map(|&axis| axis as i64).collect()));
        self.names()
            .zip(lists)
            .chain(self.index_vector_dim.map(|axis| (INDEX_VECTOR_DIM, Attr::Int(axis as i64))))
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        FIELDS.iter().filter(|(kind, _)| *kind == self.kind).flat_map(|(_, names)| names.iter().copied())
    }

    /// None if the text is another attribute, or has a field that tf2hlo does not write.
    pub(in crate::ir) fn parse(text: &str) -> Option<Self> {
        let (kind, body) = text.strip_suffix('>')?.split_once('<')?;
        let &(kind, fields) = FIELDS.iter().find(|(known, _)| *known == kind)?;
        let mut numbers = Self { kind, lists: vec![Vec::new(); fields.len()], index_vector_dim: None };
        let body: String = body.split_whitespace().collect();
        let mut rest = body.as_str();
        while let Some((name, after)) = rest.trim_start_matches(',').split_once('=') {
            let value;
            if name == INDEX_VECTOR_DIM {
                (value, rest) = after.split_once(',').unwrap_or((after, ""));
                numbers.index_vector_dim = Some(value.parse().ok()?);
            } else {
                (value, rest) = after.strip_prefix('[')?.split_once(']')?;
                let axes = value.split_terminator(',').map(str::parse).try_collect().ok()?;
                numbers.lists[fields.iter().position(|field| *field == name)?] = axes;
            }
        }
        rest.is_empty().then_some(numbers)
    }
}

impl fmt::Display for DimensionNumbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = self.names().zip(&self.lists).filter(|(_, axes)| !axes.is_empty());
        let lists = lists.map(|(name, axes)| format!("{name} = {axes:?}"));
        let index = self.index_vector_dim.map(|axis| format!("{INDEX_VECTOR_DIM} = {axis}"));
        write!(f, "{}<{}>", self.kind, lists.chain(index).join(", "))
    }
}
