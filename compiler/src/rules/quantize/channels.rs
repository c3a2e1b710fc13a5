//! Parameters that are given for a whole tensor, or for each position of one axis.

use crate::rules::prelude::*;

/// The axis of a tensor that parameters vary along, if any.
#[derive(Clone, Copy)]
pub struct Channels {
    pub axis: Option<usize>,
    rank: usize,
    count: i64,
}

impl Channels {
    /// From TensorFlow's `axis`, in which -1 stands for the whole tensor.
    pub fn new(dims: &[Size], axis: i64) -> Result<Self> {
        let rank = dims.len();
        ensure!((-1..rank as i64).contains(&axis), "axis {axis} is neither -1 nor an axis of shape {dims:?}");
        let axis = usize::try_from(axis).ok();
        Ok(Self { axis, rank, count: axis.map_or(1, |axis| dims[axis].pin()) })
    }

    /// The shape of a parameter.
    pub fn dims(self) -> Vec<i64> {
        Vec::from_iter(self.axis.map(|_| self.count))
    }

    /// The axes that share a parameter.
    pub fn others(self) -> Vec<usize> {
        (0..self.rank).filter(|&axis| Some(axis) != self.axis).collect()
    }

    /// Gives one number for each channel the shape that broadcasts against the tensor.
    pub fn align(self, parameter: Value) -> Result<Value> {
        let mut dims = self.dims();
        dims.extend(self.axis.into_iter().flat_map(|axis| vec![1; self.rank - axis - 1]));
        parameter.reshape(&dims)
    }

    /// Two inputs, from `first` on, that must have a parameter's shape, aligned.
    pub fn inputs<'c>(self, op: &Op<'c>, first: usize) -> Result<[Value<'c>; 2]> {
        let aligned = |index: usize| {
            let (given, dims) = (op.input(index)?, self.dims());
            ensure!(given.dims() == dims, "{} is {given}, expected shape {dims:?}", op.input_name(index));
            self.align(given)
        };
        Ok([aligned(first)?, aligned(first + 1)?])
    }
}
