//! Reading and building tensors one element at a time, where an element of any type is its bytes.

use std::ops::Range;

use tf2hlo_kernels::threads;
use tf2hlo_tensor::memory::{self, Budget};
use tf2hlo_tensor::{Element, TensorType};

use crate::prelude::*;

/// Padding, crossing and decoding can turn a small request into a huge result.
const MAX_BYTES: usize = 1 << 31;

/// Refuses a result before it is allocated.
pub fn bound(bytes: usize) -> Result<()> {
    within_limit(bytes)?;
    Ok(memory::check(bytes)?)
}

fn within_limit(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "the result is over the limit of 2 GiB");
    Ok(())
}

/// Appends to strings, within the limit on a result and the free memory.
#[derive(Default)]
pub struct Appender {
    bytes: usize,
    budget: Budget,
}

impl Appender {
    pub fn append(&mut self, string: &mut Vec<u8>, part: &[u8]) -> Result<()> {
        self.bytes += part.len();
        within_limit(self.bytes)?;
        self.budget.grow(string, part.len())?;
        string.extend_from_slice(part);
        Ok(())
    }
}

#[inline]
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
    budget: Budget,
}

impl Column {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, numbers: Vec::new(), strings: Vec::new(), len: 0, bytes: 0, budget: Budget::default() }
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

    #[inline]
    pub fn push(&mut self, element: &[u8]) -> Result<()> {
        self.repeat(element, 1)
    }

    /// Appends numbers that follow each other.
    #[inline]
    pub fn push_numbers(&mut self, numbers: &[u8]) -> Result<()> {
        self.repeat(numbers, 1)?;
        self.len = self.numbers.len() / self.dtype.size();
        Ok(())
    }

    /// Appends a column of the same type.
    pub fn append(&mut self, mut other: Self) -> Result<()> {
        (self.len, self.bytes) = (self.len + other.len, self.bytes + other.bytes);
        within_limit(self.bytes)?;
        self.budget.grow(&mut self.strings, other.strings.len())?;
        self.budget.grow(&mut self.numbers, other.numbers.len())?;
        self.strings.append(&mut other.strings);
        self.numbers.append(&mut other.numbers);
        Ok(())
    }

    /// Appends an integer, cut to the width of this column's type.
    pub fn push_int(&mut self, value: i64) -> Result<()> {
        ensure!(self.dtype.is_integer(), "it gives integers, not {}", self.dtype);
        self.push(&value.to_le_bytes()[..self.dtype.size()])
    }

    #[inline]
    pub fn repeat(&mut self, element: &[u8], times: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(self.cost(element).saturating_mul(times));
        within_limit(self.bytes)?;
        if self.dtype == DType::String {
            self.budget.spend(memory::heap_size(element.len()) * times)?;
            self.budget.grow(&mut self.strings, times)?;
            self.strings.extend((0..times).map(|_| element.to_vec()));
        } else {
            self.budget.grow(&mut self.numbers, element.len() * times)?;
            (0..times).for_each(|_| self.numbers.extend_from_slice(element));
        }
        self.len += times;
        Ok(())
    }

    /// Appends one string, made of `parts`.
    pub fn join(&mut self, parts: impl Iterator<Item: AsRef<[u8]>>, separator: &[u8]) -> Result<()> {
        let (mut joined, mut appender) = (Vec::new(), Appender::default());
        for (index, part) in parts.enumerate() {
            appender.append(&mut joined, if index > 0 { separator } else { &[] })?;
            appender.append(&mut joined, part.as_ref())?;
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

/// Shares `0..count` among the cores if that pays, and gives what `work` makes of each piece, in order. `cost`
/// is for one index, in nanoseconds.
pub fn in_pieces<T: Send>(count: usize, cost: usize, work: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    /// The pool counts multiplications. At this rate it gives each thread 65 microseconds or more.
    const PER_NANOSECOND: usize = 4;
    let total = count.saturating_mul(cost * PER_NANOSECOND);
    let pieces = match threads::count_for(total) {
        1 => 1,
        threads => 4 * threads,
    };
    threads::map(total, pieces, |index| work(threads::piece(count, 1, pieces, index)))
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
    let texts = inputs.strings(0)?;
    let (mut mapped, mut bytes, mut budget) = (memory::reserved(texts.len())?, 0, Budget::default());
    for (row, text) in texts.iter().enumerate() {
        let text = map(text).map_err(in_row(row))?;
        bytes += text.len();
        within_limit(bytes)?;
        budget.spend(memory::heap_size(text.capacity()))?;
        mapped.push(text);
    }
    Ok([Tensor::from_strings(inputs.tensor(0)?.dims(), mapped)?])
}

/// Maps each string of the first input to a number.
pub fn measure_strings<T: Element>(inputs: Inputs, measure: impl Fn(&[u8]) -> T) -> Result<[Tensor; 1]> {
    Ok([Tensor::from_values(inputs.tensor(0)?.dims(), inputs.strings(0)?.iter().map(|text| measure(text)))?])
}

/// The indices and the dense shape of a sparse matrix whose rows are filled from the left.
pub fn sparse_layout(lengths: &[usize]) -> Result<[Tensor; 2]> {
    let shape = [lengths.len() as i64, lengths.iter().max().map_or(0, |&most| most as i64)];
    let indices = Tensor::build_values(&[lengths.iter().sum::<usize>() as i64, 2], |out: &mut [i64]| {
        let mut pairs = out.as_chunks_mut().0;
        for (row, &length) in (0..).zip(lengths) {
            let own = pairs.split_off_mut(..length).unwrap_or_default();
            (0..).zip(own).for_each(|(column, pair)| *pair = [row, column]);
        }
    });
    Ok([indices?, Tensor::new(&[2], &shape)?])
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
pub fn ragged_rows(inputs: Inputs, index: usize, count: usize) -> Result<Vec<Range<usize>>> {
    let splits = inputs.ints(index)?;
    ensure!(
        inputs.tensor(index)?.dims().len() == 1
            && (splits.first(), splits.last()) == (Some(&0), Some(&(count as i64)))
            && splits.is_sorted(),
        "the row splits at input {index} must be a vector that rises from 0 to {count}"
    );
    Ok(splits.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
}
