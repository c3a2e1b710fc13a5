//! The inputs of one call of a kernel.

use tf2hlo_tensor::axes::axis_in;
use tf2hlo_tensor::memory;

use crate::prelude::*;

/// Nothing has checked their number, types or shapes.
#[derive(Clone, Copy)]
pub struct Inputs<'a>(pub &'a [Value]);

impl<'a> Inputs<'a> {
    pub(crate) fn value(self, index: usize) -> Result<&'a Value> {
        self.0.get(index).ok_or_else(|| invalid!("it has {} inputs, expected more", self.0.len()))
    }

    pub(crate) fn tensor(self, index: usize) -> Result<&'a Tensor> {
        match self.value(index)? {
            Value::Tensor(tensor) => Ok(tensor),
            _ => Err(invalid!("input {index} is a list or a table, expected a tensor")),
        }
    }

    /// The first `N` inputs: `let [x, y] = inputs.tensors()?`.
    pub(crate) fn tensors<const N: usize>(self) -> Result<[&'a Tensor; N]> {
        let tensors = self.range(0..N)?;
        Ok(std::array::from_fn(|index| tensors[index]))
    }

    pub(crate) fn range(self, range: std::ops::Range<usize>) -> Result<Vec<&'a Tensor>> {
        range.map(|index| self.tensor(index)).collect()
    }

    pub(crate) fn strings(self, index: usize) -> Result<&'a [Vec<u8>]> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dtype() == DType::String, "input {index} is {}, expected strings", tensor.ty());
        Ok(tensor.strings())
    }

    pub(crate) fn ints(self, index: usize) -> Result<Vec<i64>> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dtype().is_integer(), "input {index} is {}, expected integers", tensor.ty());
        memory::check(tensor.count() * size_of::<i64>())?;
        Ok(match tensor.dtype() {
            DType::I64 => tensor.values()?.into_owned(),
            DType::I32 => tensor.values::<i32>()?.iter().map(|&int| int.into()).collect(),
            _ => tensor.scalars().map(|scalar| scalar.to_i128().min(i64::MAX.into()) as i64).collect(),
        })
    }

    /// Like [`Self::ints`], for exactly one.
    pub(crate) fn int(self, index: usize) -> Result<i64> {
        let ints = self.ints(index)?;
        ensure!(ints.len() == 1, "input {index} has {} elements, expected one", ints.len());
        Ok(ints[0])
    }

    /// A tensor that must have `rank` axes.
    pub(crate) fn ranked(self, index: usize, rank: usize) -> Result<&'a Tensor> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dims().len() == rank, "input {index} is {}, expected rank {rank}", tensor.ty());
        Ok(tensor)
    }

    pub(crate) fn int_scalar(self, index: usize) -> Result<i64> {
        self.ranked(index, 0).and_then(|_| self.int(index))
    }

    pub(crate) fn int_vector(self, index: usize) -> Result<Vec<i64>> {
        self.ranked(index, 1).and_then(|_| self.ints(index))
    }

    /// Like [`Self::int_vector`], but a scalar stands for a vector of one element.
    pub(crate) fn int_list(self, index: usize) -> Result<Vec<i64>> {
        if self.tensor(index)?.dims().is_empty() { self.ints(index) } else { self.int_vector(index) }
    }

    /// A vector of axes of a tensor of rank `rank`.
    pub(crate) fn axes(self, index: usize, rank: usize) -> Result<Vec<usize>> {
        Ok(self.int_vector(index)?.into_iter().map(|axis| axis_in(axis, rank)).try_collect()?)
    }

    /// One byte for each element, which is zero for false.
    pub(crate) fn booleans(self, index: usize) -> Result<&'a [u8]> {
        let tensor = self.tensor(index)?;
        ensure!(tensor.dtype() == DType::Bool, "input {index} is {}, expected booleans", tensor.ty());
        Ok(tensor.bytes())
    }
}
