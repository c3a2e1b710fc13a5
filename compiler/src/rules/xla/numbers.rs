//! XLA's dimension numbers, which these ops hold as serialized protocol buffers, and its windows.

use prost::Message;

use crate::builder::Window;
use crate::ir::Attr;
use crate::rules::prelude::*;

#[derive(Message)]
pub struct DotNumbers {
    #[prost(int64, repeated, tag = "1")]
    pub lhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub rhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub lhs_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub rhs_batch: Vec<i64>,
}

#[derive(Message)]
pub struct ConvolutionNumbers {
    #[prost(int64, tag = "3")]
    pub kernel_input: i64,
    #[prost(int64, tag = "4")]
    pub kernel_output: i64,
    #[prost(int64, repeated, tag = "6")]
    pub kernel_space: Vec<i64>,
    #[prost(int64, tag = "7")]
    pub input_batch: i64,
    #[prost(int64, tag = "8")]
    pub input_feature: i64,
    #[prost(int64, tag = "9")]
    pub output_batch: i64,
    #[prost(int64, tag = "10")]
    pub output_feature: i64,
    #[prost(int64, repeated, tag = "11")]
    pub input_space: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    pub output_space: Vec<i64>,
}

/// A gather's numbers or a scatter's, which have the same fields under other names.
#[derive(Message)]
pub struct IndexNumbers {
    /// The axes of the result, or of the updates, that make up a slice.
    #[prost(int64, repeated, tag = "1")]
    pub window: Vec<i64>,
    /// The operand's axes that slices lack.
    #[prost(int64, repeated, tag = "2")]
    pub collapsed: Vec<i64>,
    /// The operand's axis for each component of an index.
    #[prost(int64, repeated, tag = "3")]
    pub index_map: Vec<i64>,
    #[prost(int64, tag = "4")]
    pub index_vector_axis: i64,
    #[prost(int64, repeated, tag = "5")]
    pub operand_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "6")]
    pub indices_batch: Vec<i64>,
}

pub fn dimension_numbers<T: Message + Default>(op: &Op) -> Result<T> {
    let Attr::Str(bytes) = op.attr("dimension_numbers")? else {
        return Err(invalid!("`dimension_numbers` is not a string"));
    };
    T::decode(&*bytes).map_err(|error| invalid!("`dimension_numbers` is malformed: {error}"))
}

/// XLA's axes never count from the end.
pub fn axis(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| invalid!("axis {number} is negative"))
}

pub fn axes(numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().copied().map(axis).collect()
}

/// Windows of these sizes. The other arguments say which inputs hold their strides, their padding,
/// and the dilations of the operand and the window. An empty list means the default.
pub fn windows(
    op: &Op,
    sizes: &[i64],
    strides: usize,
    padding: usize,
    dilations: Option<[usize; 2]>,
) -> Result<Vec<Window>> {
    let [bases, gaps] = match dilations {
        Some([base, window]) => [op.ints(base)?, op.ints(window)?],
        None => Default::default(),
    };
    windows_of(sizes, [op.ints(strides)?, op.ints(padding)?, bases, gaps])
}

/// Like [`windows`], from the lists themselves.
pub fn windows_of(sizes: &[i64], [strides, padding, bases, gaps]: [Vec<i64>; 4]) -> Result<Vec<Window>> {
    let list = |name: &str, found: Vec<i64>, length: usize, default: i64| -> Result<Vec<i64>> {
        ensure!(
            found.is_empty() || found.len() == length,
            "there are {} {name}, expected {length}",
            found.len()
        );
        Ok(if found.is_empty() { vec![default; length] } else { found })
    };
    let rank = sizes.len();
    let (strides, padding) = (list("strides", strides, rank, 1)?, list("paddings", padding, 2 * rank, 0)?);
    let (bases, gaps) = (list("dilations", bases, rank, 1)?, list("dilations", gaps, rank, 1)?);
    let window = |axis: usize| Window {
        size: sizes[axis],
        stride: strides[axis],
        padding: [padding[2 * axis], padding[2 * axis + 1]],
        base_dilation: bases[axis],
        dilation: gaps[axis],
    };
    Ok((0..rank).map(window).collect())
}
