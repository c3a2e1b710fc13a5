//! The kernels of sequence models, besides their products with weights, and resizing. A row is the last axis.

mod attention;
mod normalization;
mod recurrence;
mod resample;

#[cfg(test)]
mod tests;

use crate::Operand;
use crate::call::holds;
use crate::pixels::{Pixels, true_sizes};
pub use attention::{Attention, Change, View};
pub use normalization::Centering;
pub use recurrence::{Action, Instruction, Place, Recurrence};

/// What a custom call computes, if it is no [`crate::Kernel`].
#[derive(Clone, Debug, PartialEq)]
pub enum Layer {
    /// Its true sizes are those of the result's four axes.
    Softmax,
    /// Divides each row by the root of its mean square plus `epsilon`. The other two operands are a
    /// factor and an offset for each column. Its true sizes are those of the result's first three axes.
    Normalize { centering: Centering, epsilon: f32 },
    /// Its true sizes count the heads of the whole batch, the queries and the keys.
    Attention(Attention),
    /// Its true sizes count the steps and the examples.
    Recurrence(Recurrence),
    /// Resizes axis 1 or 2 of an image. The second operand has four numbers for each new position: two
    /// old ones, how far it lies toward the second, and zero if it is just a copy of the first. Its true
    /// sizes are those of the result's first three axes.
    Resample { axis: usize },
}

impl Layer {
    /// The first integer is one that no [`crate::Kernel`] starts with.
    pub fn encode(&self) -> Vec<i64> {
        match self {
            Self::Softmax => vec![100],
            Self::Normalize { centering, epsilon } => vec![101, *centering as i64, epsilon.to_bits().into()],
            Self::Attention(attention) => [102].into_iter().chain(attention.encode()).collect(),
            Self::Recurrence(recurrence) => [103].into_iter().chain(recurrence.encode()).collect(),
            Self::Resample { axis } => vec![104, *axis as i64],
        }
    }

    pub fn decode(code: &[i64]) -> Option<Self> {
        Some(match *code {
            [100] => Self::Softmax,
            [101, centering, epsilon] => Self::Normalize {
                centering: *[Centering::None, Centering::First, Centering::Last].get(centering as usize)?,
                epsilon: f32::from_bits(epsilon as u32),
            },
            [102, ref rest @ ..] => Self::Attention(Attention::decode(rest)?),
            [103, ref rest @ ..] => Self::Recurrence(Recurrence::decode(rest)?),
            [104, axis] => Self::Resample { axis: axis.try_into().ok()? },
            _ => return None,
        })
    }

    /// Fills `result`, which has the sizes `dims`. Any number of threads may call at once.
    pub fn run(
        &self,
        operands: &[Operand],
        sizes: &[i32],
        dims: [usize; 4],
        result: &mut [f32],
    ) -> Result<(), String> {
        self.run_if_fit(operands, sizes, dims, result).ok_or_else(|| {
            let shapes: Vec<_> = operands.iter().map(|operand| operand.dims).collect();
            format!("operands {shapes:?} and result {dims:?} do not fit {self:?}")
        })
    }

    fn run_if_fit(
        &self,
        operands: &[Operand],
        sizes: &[i32],
        dims: [usize; 4],
        result: &mut [f32],
    ) -> Option<()> {
        let (data, width) = (Vec::from_iter(operands.iter().map(|operand| operand.data)), dims[3]);
        let fits = |x: &[f32]| holds(dims, x) && x.len() == result.len();
        match (self, &data[..]) {
            (Self::Softmax, &[x]) if fits(x) => {
                let [rows @ .., length] = true_sizes(sizes, dims)?;
                normalization::softmax(x, Pixels::new(dims, rows), [length, width], result);
            }
            (&Self::Normalize { centering, epsilon }, &[x, factors, offsets])
                if fits(x) && factors.len() == width && offsets.len() == width =>
            {
                let rows = Pixels::new(dims, true_sizes(sizes, [dims[0], dims[1], dims[2]])?);
                normalization::normalize(x, rows, [factors, offsets], centering, epsilon, result);
            }
            (Self::Attention(it), _) if it.fits(&data, result.len()) => {
                it.run(&data, true_sizes(sizes, [it.heads, it.queries, it.keys])?, result);
            }
            (Self::Recurrence(all), _) if all.fits(&data, dims, result.len()) => {
                all.run(&data, true_sizes(sizes, [dims[1], dims[2]])?, dims[2], result);
            }
            (&Self::Resample { axis }, [_, _]) if holds(dims, result) => {
                let both =
                    Some([&operands[0], &operands[1]]).filter(|&both| resample::fits(axis, both, dims))?;
                let pixels = Pixels::new(dims, true_sizes(sizes, [dims[0], dims[1], dims[2]])?);
                resample::run(axis, both, pixels, dims, result);
            }
            _ => return None,
        }
        Some(())
    }
}
