//! Reading and building tensors one element at a time, where an element of any type is its bytes.

use tf2hlo_tensor::{Element, TensorType};

use crate::prelude::*;

/// Padding, crossing and decoding can turn a small request into a huge result.
const MAX_BYTES: usize = 1 << 31;

/// Refuses a result before it is allocated.
pub fn bound(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "the result is over the limit of 2 GiB");
    Ok(())
}

pub fn element(tensor: &Tensor, index: usize) -> &[u8] {
    match tensor.dtype().size() {
        0 => &tensor.strings()[index],
        size => &tensor.bytes()[index * size..][..size],
    }
}

pub fn elements(tensor: &Tensor) -> impl Iterator<Item = &[u8]> {
    (0..tensor.count()).map(|index| element(tensor, index))
}

/// The elements of a tensor that is being built.
pub struct Column {
    dtype: DType,
    numbers: Vec<u8>,
    strings: Vec<Vec<u8>>,
    len: usize,
    bytes: usize,
}

impl Column {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, numbers: Vec::new(), strings: Vec::new(), len: 0, bytes: 0 }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The memory that an element takes.
    fn cost(&self, element: &[u8]) -> usize {
        element.len() + if self.dtype == DType::String { size_of::<Vec<u8>>() } else { 0 }
    }

    pub fn push(&mut self, element: &[u8]) -> Result<()> {
        self.repeat(element, 1)
    }

    pub fn repeat(&mut self, element: &[u8], times: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(self.cost(element).saturating_mul(times));
        bound(self.bytes)?;
        self.len += times;
        for _ in 0..times {
            match self.dtype {
                DType::String => self.strings.push(element.to_vec()),
                _ => self.numbers.extend_from_slice(element),
            }
        }
        Ok(())
    }

    /// Appends one string, made of `parts`.
    pub fn join(&mut self, parts: impl Iterator<Item: AsRef<[u8]>>, separator: &[u8]) -> Result<()> {
        let mut joined = Vec::new();
        for (index, part) in parts.enumerate() {
            joined.extend(if index > 0 { separator } else { &[] });
            joined.extend(part.as_ref());
            bound(joined.len())?;
        }
        self.push(&joined)
    }

    pub fn finish(self, dims: &[i64]) -> Result<Tensor> {
        if self.dtype == DType::String {
            return Ok(Tensor::from_strings(dims, self.strings)?);
        }
        let ty = TensorType::new(self.dtype, dims);
        ensure!(ty.bytes()? == self.numbers.len(), "{} elements do not make {ty}", self.len);
        Tensor::build(ty, |bytes| {
            bytes.copy_from_slice(&self.numbers);
            Ok(())
        })
    }

    pub fn into_vector(self) -> Result<Tensor> {
        let dims = [self.len as i64];
        self.finish(&dims)
    }
}

pub fn in_row(row: usize) -> impl Fn(crate::Error) -> crate::Error {
    move |error| invalid!("row {row}: {error}")
}

pub fn scalar_string(inputs: Inputs<'_>, index: usize) -> Result<&[u8]> {
    let tensor = inputs.tensor(index)?;
    ensure!(tensor.dims().is_empty(), "input {index} is {}, expected a scalar", tensor.ty());
    Ok(&inputs.strings(index)?[0])
}

/// Maps each string of the first input to a string.
pub fn map_strings(inputs: Inputs, mut map: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<[Tensor; 1]> {
    let (mut mapped, mut bytes) = (Vec::new(), 0);
    for (row, text) in inputs.strings(0)?.iter().enumerate() {
        mapped.push(map(text).map_err(in_row(row))?);
        bytes += mapped[row].len();
        bound(bytes)?;
    }
    Ok([Tensor::from_strings(inputs.tensor(0)?.dims(), mapped)?])
}

/// Maps each string of the first input to a number.
pub fn measure_strings<T: Element>(inputs: Inputs, measure: impl Fn(&[u8]) -> T) -> Result<[Tensor; 1]> {
    let numbers = inputs.strings(0)?.iter().map(|text| measure(text)).collect_vec();
    Ok([Tensor::new(inputs.tensor(0)?.dims(), &numbers)?])
}

/// The indices and the dense shape of a sparse matrix whose rows are filled from the left.
pub fn sparse_layout(lengths: &[usize]) -> Result<[Tensor; 2]> {
    let indices = (lengths.iter().zip(0..))
        .flat_map(|(&length, row)| (0..length as i64).flat_map(move |column| [row, column]))
        .collect_vec();
    let shape = [lengths.len() as i64, lengths.iter().max().map_or(0, |&most| most as i64)];
    Ok([Tensor::new(&[indices.len() as i64 / 2, 2], &indices)?, Tensor::new(&[2], &shape)?])
}

/// Where each row of a ragged tensor starts, and where the last one ends.
pub fn row_splits(dtype: DType, lengths: &[usize]) -> Result<Tensor> {
    let ends = lengths.iter().scan(0, |end, &length| {
        *end += length as i64;
        Some(*end)
    });
    let ty = TensorType::new(dtype, [lengths.len() as i64 + 1]);
    Ok(Tensor::from_scalars(ty, std::iter::once(0).chain(ends))?)
}

/// The rows that the splits at input `index` cut `count` values into.
pub fn ragged_rows(inputs: Inputs, index: usize, count: usize) -> Result<Vec<std::ops::Range<usize>>> {
    let splits = inputs.ints(index)?;
    ensure!(
        inputs.tensor(index)?.dims().len() == 1
            && (splits.first(), splits.last()) == (Some(&0), Some(&(count as i64)))
            && splits.is_sorted(),
        "the row splits at input {index} must be a vector that rises from 0 to {count}"
    );
    Ok(splits.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
}
