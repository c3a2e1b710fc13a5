//! Making a tensor out of parts of others, be they numbers or strings.

use std::marker::PhantomData;

use itertools::izip;

use crate::memory::{self, Budget};
use crate::strided::{self, View};
use crate::{DType, Error, Result, Tensor, TensorType, ensure};

/// The most strings in a tensor whose size is asked for by an input.
const MAX_STRINGS: usize = 1 << 27;
/// The most bytes that the strings of one result may hold, since a long one can be repeated.
const MAX_STRING_BYTES: usize = 1 << 32;

/// A tensor that is being made. It starts as zeros or empty strings.
///
/// Its methods fail with the caller's error type, `E`.
pub struct Writer<'a, E> {
    ty: &'a TensorType,
    bytes: &'a mut [u8],
    strings: &'a mut [Vec<u8>],
    string_bytes: usize,
    budget: Budget,
    /// The element that is written next.
    pub at: usize,
    error: PhantomData<E>,
}

/// `write` runs only if there are elements, so no size that it sees is zero or absurd.
pub fn assemble<E: From<Error>>(
    ty: TensorType,
    write: impl FnOnce(&mut Writer<E>) -> Result<(), E>,
) -> Result<Tensor, E> {
    let count = ty.count()?;
    let run = |bytes: &mut [u8], strings: &mut [Vec<u8>]| {
        let (budget, error) = (Budget::default(), PhantomData);
        let mut writer = Writer { ty: &ty, bytes, strings, string_bytes: 0, budget, at: 0, error };
        if count == 0 { Ok(()) } else { write(&mut writer) }
    };
    if ty.dtype != DType::String {
        return Tensor::build(ty.clone(), |bytes| run(bytes, &mut []));
    }
    let mut strings = empty_strings(count)?;
    run(&mut [], &mut strings)?;
    Ok(Tensor::from_strings(&ty.dims, strings)?)
}

fn empty_strings(count: usize) -> Result<Vec<Vec<u8>>> {
    ensure!(count <= MAX_STRINGS, "the number of strings is {count}, expected 0 to {MAX_STRINGS}");
    memory::filled(Vec::new(), count)
}

impl Tensor {
    /// A tensor of zeros, or of empty strings.
    #[doc(hidden)]
    pub fn zeros(ty: TensorType) -> Result<Self> {
        assemble(ty, |_| Ok(()))
    }
}

impl<E: From<Error>> Writer<'_, E> {
    /// Writes the `count` elements of `source` that start at `from`.
    pub fn push(&mut self, source: &Tensor, from: usize, count: usize) -> Result<(), E> {
        self.expect_type(source)?;
        if self.ty.dtype == DType::String {
            let run = &source.strings()[from..][..count];
            self.reserve(run.iter().map(Vec::len), 1)?;
            self.strings[self.at..][..count].clone_from_slice(run);
        } else {
            let size = self.ty.dtype.size();
            let run = &source.bytes()[from * size..][..count * size];
            self.bytes[self.at * size..][..run.len()].copy_from_slice(run);
        }
        self.at += count;
        Ok(())
    }

    /// Writes the run of `count` elements of `source` at each of `starts`.
    pub fn push_each(
        &mut self,
        source: &Tensor,
        starts: impl ExactSizeIterator<Item = usize>,
        count: usize,
    ) -> Result<(), E> {
        fn numbers<const N: usize>(out: &mut [u8], source: &[u8], starts: impl Iterator<Item = usize>) {
            let source = source.as_chunks::<N>().0;
            out.as_chunks_mut().0.iter_mut().zip(starts).for_each(|(to, start)| *to = source[start]);
        }
        self.expect_type(source)?;
        let (size, runs) = (self.ty.dtype.size(), starts.len());
        match (count, size) {
            (1, 4) => numbers::<4>(&mut self.bytes[self.at * size..], source.bytes(), starts),
            (1, 8) => numbers::<8>(&mut self.bytes[self.at * size..], source.bytes(), starts),
            _ => return starts.into_iter().try_for_each(|start| self.push(source, start, count)),
        }
        self.at += runs;
        Ok(())
    }

    /// Like [`Self::push`], at element `at`.
    pub fn put(&mut self, at: usize, source: &Tensor, from: usize, count: usize) -> Result<(), E> {
        self.at = at;
        self.push(source, from, count)
    }

    /// Writes one string, made of `parts`.
    pub fn push_joined(&mut self, parts: &[&[u8]]) -> Result<(), E> {
        self.reserve([parts.iter().map(|part| part.len()).sum()], 1)?;
        self.strings[self.at] = parts.concat();
        self.at += 1;
        Ok(())
    }

    /// Repeats `pattern` over a tensor to which nothing has been written.
    pub fn fill(&mut self, pattern: &Tensor) -> Result<(), E> {
        self.expect_type(pattern)?;
        if pattern.bytes().iter().all(|&byte| byte == 0) && pattern.strings().iter().all(Vec::is_empty) {
            return Ok(());
        }
        let width = pattern.count() as i64;
        let dims = [self.ty.dims.iter().product::<i64>() / width, width];
        self.copy(&View::of(&dims), pattern, &View::broadcast(&[width], 2), &dims)
    }

    /// Writes all of `source` with its first element at `origin`. What falls outside is dropped.
    pub fn place(&mut self, source: &Tensor, origin: &[i64]) -> Result<(), E> {
        self.place_spaced(source, origin, &vec![1; origin.len()])
    }

    /// Like [`Self::place`], with the elements of each axis `steps` apart.
    pub(crate) fn place_spaced(&mut self, source: &Tensor, origin: &[i64], steps: &[i64]) -> Result<(), E> {
        let (mut firsts, mut starts, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for (&origin, &step, &size, &room) in izip!(origin, steps, source.dims(), &self.ty.dims) {
            // How many of the source's elements land before a position.
            let before = |position: i64| (position - origin + step - 1).div_euclid(step).clamp(0, size);
            firsts.push(before(0));
            starts.push(origin + before(0) * step);
            counts.push(before(room) - before(0));
        }
        if counts.contains(&0) {
            return Ok(());
        }
        let to = View::of(&self.ty.dims).starting_at(&starts).stepping(steps);
        self.copy(&to, source, &View::of(source.dims()).starting_at(&firsts), &counts)
    }

    /// Copies a block of shape `dims`, none of whose sizes is zero.
    pub(crate) fn copy(&mut self, to: &View, source: &Tensor, from: &View, dims: &[i64]) -> Result<(), E> {
        fn numbers<const N: usize>(out: &mut [u8], to: &View, source: &[u8], from: &View, dims: &[i64]) {
            strided::copy(out.as_chunks_mut::<N>().0, to, source.as_chunks().0, from, dims);
        }
        self.expect_type(source)?;
        let copy_numbers = match self.ty.dtype.size() {
            0 => return Ok(self.copy_strings(to, source.strings(), from, dims)?),
            1 => numbers::<1>,
            2 => numbers::<2>,
            4 => numbers::<4>,
            8 => numbers::<8>,
            _ => numbers::<16>,
        };
        copy_numbers(self.bytes, to, source.bytes(), from, dims);
        Ok(())
    }

    fn copy_strings(&mut self, to: &View, source: &[Vec<u8>], from: &View, dims: &[i64]) -> Result<()> {
        // The axes along which the source repeats are counted, not walked.
        let once: Vec<_> =
            izip!(dims, &from.strides).map(|(&n, &step)| if step == 0 { 1 } else { n }).collect();
        let repeats = izip!(dims, &once).map(|(all, once)| all / once).product::<i64>();
        self.reserve(from.clone().positions(&once).map(|at| source[at as usize].len()), repeats as usize)?;
        strided::copy(self.strings, to, source, from, dims);
        Ok(())
    }

    fn expect_type(&self, source: &Tensor) -> Result<()> {
        ensure!(source.dtype() == self.ty.dtype, "an input is {}, expected {}", source.ty(), self.ty.dtype);
        Ok(())
    }

    /// Makes sure that strings of these lengths can be written this many times.
    fn reserve(&mut self, lengths: impl IntoIterator<Item = usize>, times: usize) -> Result<()> {
        let add = |(bytes, heap), length| (bytes + length, heap + memory::heap_size(length));
        let (bytes, heap): (usize, usize) = lengths.into_iter().fold((0, 0), add);
        self.string_bytes = self.string_bytes.saturating_add(bytes.saturating_mul(times));
        ensure!(self.string_bytes <= MAX_STRING_BYTES, "its strings are over the limit of 4 GiB");
        self.budget.spend(heap.saturating_mul(times))
    }
}
