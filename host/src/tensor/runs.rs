//! Making a tensor out of runs of other tensors' elements, be they numbers or strings.

use super::prelude::*;

/// The most strings, rows or list elements that a size in an input may ask for.
const MAX_ITEMS: i64 = 1 << 27;
/// The most bytes that the strings of one result may hold, since a long one can be repeated.
const MAX_STRING_BYTES: usize = 1 << 32;

/// A number of things that are about to be allocated one by one.
pub fn bounded(count: i64, what: &str) -> Result<usize> {
    ensure!((0..=MAX_ITEMS).contains(&count), "the number of {what} is {count}, expected 0 to {MAX_ITEMS}");
    Ok(count as usize)
}

pub fn check_string_bytes(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_STRING_BYTES, "its strings are over the limit of 4 GiB");
    Ok(())
}

/// A tensor that is being made. It starts as zeros or empty strings.
pub struct Writer<'a> {
    dtype: DType,
    bytes: &'a mut [u8],
    strings: &'a mut [Vec<u8>],
    string_bytes: usize,
    /// The element that is written next.
    pub at: usize,
}

impl Writer<'_> {
    /// Writes the `count` elements of `source` that start at `from`.
    pub fn push(&mut self, source: &Tensor, from: usize, count: usize) -> Result<()> {
        ensure!(source.dtype() == self.dtype, "an input is {}, expected {}", source.ty(), self.dtype);
        if self.dtype == DType::String {
            let run = &source.strings()[from..][..count];
            self.string_bytes += run.iter().map(Vec::len).sum::<usize>();
            check_string_bytes(self.string_bytes)?;
            self.strings[self.at..][..count].clone_from_slice(run);
        } else {
            let size = self.dtype.size();
            let run = &source.bytes()[from * size..][..count * size];
            self.bytes[self.at * size..][..run.len()].copy_from_slice(run);
        }
        self.at += count;
        Ok(())
    }

    /// Like [`Self::push`], at element `at`.
    pub fn put(&mut self, at: usize, source: &Tensor, from: usize, count: usize) -> Result<()> {
        self.at = at;
        self.push(source, from, count)
    }

    /// Repeats `pattern` over the whole tensor.
    pub fn fill(&mut self, pattern: &Tensor) -> Result<()> {
        let is_blank =
            pattern.bytes().iter().all(|&byte| byte == 0) && pattern.strings().iter().all(Vec::is_empty);
        if is_blank && pattern.dtype() == self.dtype {
            return Ok(());
        }
        let count = self.strings.len() + self.bytes.len() / self.dtype.size().max(1);
        let width = pattern.count();
        (0..count / width.max(1)).try_for_each(|index| self.put(index * width, pattern, 0, width))
    }
}

/// `write` runs only if there are elements, so no size that it sees is zero or absurd.
pub fn assemble(dtype: DType, dims: &[i64], write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Tensor> {
    let ty = TensorType::new(dtype, dims);
    let count = ty.count()?;
    let run = |bytes: &mut [u8], strings: &mut [Vec<u8>]| match count {
        0 => Ok(()),
        _ => write(&mut Writer { dtype, bytes, strings, string_bytes: 0, at: 0 }),
    };
    if dtype != DType::String {
        return Tensor::build(ty, |bytes| run(bytes, &mut []));
    }
    let mut strings = vec![Vec::new(); bounded(count as i64, "strings")?];
    run(&mut [], &mut strings)?;
    Ok(Tensor::from_strings(dims, strings)?)
}

pub fn zeros(dtype: DType, dims: &[i64]) -> Result<Tensor> {
    assemble(dtype, dims, |_| Ok(()))
}

/// The number of elements in some axes of a tensor.
pub fn product(dims: &[i64]) -> usize {
    dims.iter().product::<i64>() as usize
}

/// How many elements apart the neighbours on each axis of a tensor are.
pub fn strides(dims: &[i64]) -> Vec<i64> {
    (1..=dims.len()).map(|axis| product(&dims[axis..]) as i64).collect()
}

/// `start + index · strides` for each index into `dims`, in row-major order.
pub fn offsets<'a>(dims: &'a [i64], start: i64, strides: &'a [i64]) -> impl Iterator<Item = usize> + 'a {
    let (mut index, mut next) = (vec![0; dims.len()], start);
    (0..product(dims)).map(move |_| {
        let offset = next;
        for axis in (0..dims.len()).rev() {
            index[axis] += 1;
            next += strides[axis];
            if index[axis] < dims[axis] {
                break;
            }
            index[axis] = 0;
            next -= strides[axis] * dims[axis];
        }
        offset as usize
    })
}

/// The elements of `x` at [`offsets`]. Trailing axes that are contiguous are copied as one run.
pub fn view(x: &Tensor, dims: &[i64], start: i64, strides: &[i64]) -> Result<Tensor> {
    TensorType::new(x.dtype(), dims).count()?;
    let (mut outer, mut run) = (dims.len(), 1);
    while outer > 0 && (strides[outer - 1] == run || dims[outer - 1] == 1) {
        outer -= 1;
        run *= dims[outer];
    }
    if outer == 0 && run as usize == x.count() {
        return Ok(x.reshape(dims)?);
    }
    assemble(x.dtype(), dims, |out| {
        offsets(&dims[..outer], start, strides).try_for_each(|from| out.push(x, from, run as usize))
    })
}

/// `count` positions of one axis of `x`.
pub fn narrow(x: &Tensor, axis: usize, start: i64, count: i64) -> Result<Tensor> {
    let strides = strides(x.dims());
    view(x, &with_axis(x.dims(), axis, &[count]), start * strides[axis], &strides)
}

/// Each position of an axis, without that axis.
pub fn unstack(x: &Tensor, axis: usize) -> Result<Vec<Tensor>> {
    let (dims, count) = (with_axis(x.dims(), axis, &[]), bounded(x.dims()[axis], "pieces")?);
    (0..count as i64).map(|index| Ok(narrow(x, axis, index, 1)?.reshape(&dims)?)).collect()
}

/// `dims` with one axis replaced by any number of them.
pub fn with_axis(dims: &[i64], axis: usize, sizes: &[i64]) -> Vec<i64> {
    [&dims[..axis], sizes, &dims[axis + 1..]].concat()
}

/// The given positions of one axis of `x`, which must be in range.
pub fn take(x: &Tensor, axis: usize, positions: &[usize]) -> Result<Tensor> {
    let (length, width) = (x.dims()[axis] as usize, product(&x.dims()[axis + 1..]));
    assemble(x.dtype(), &with_axis(x.dims(), axis, &[positions.len() as i64]), |out| {
        (0..product(&x.dims()[..axis])).try_for_each(|outer| {
            positions.iter().try_for_each(|at| out.push(x, (outer * length + at) * width, width))
        })
    })
}

pub fn concat(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let first = parts.first().ok_or_else(|| invalid!("there is nothing to join"))?;
    let others = |x: &Tensor| (axis < x.dims().len()).then(|| with_axis(x.dims(), axis, &[]));
    for part in parts {
        let fits = others(part).is_some() && others(part) == others(first);
        ensure!(fits, "cannot join {} and {} on axis {axis}", first.ty(), part.ty());
    }
    let length = parts.iter().fold(0_i64, |sum, part| sum.saturating_add(part.dims()[axis]));
    assemble(first.dtype(), &with_axis(first.dims(), axis, &[length]), |out| {
        (0..product(&first.dims()[..axis])).try_for_each(|outer| {
            parts.iter().try_for_each(|part| {
                let width = product(&part.dims()[axis..]);
                out.push(part, outer * width, width)
            })
        })
    })
}

/// The shape that both broadcast to.
pub fn broadcast_dims(a: &[i64], b: &[i64]) -> Result<Vec<i64>> {
    let size = |dims: &[i64], back: usize| dims.len().checked_sub(back).map_or(1, |axis| dims[axis]);
    let common = |back| match (size(a, back), size(b, back)) {
        (1, size) | (size, 1) => Ok(size),
        (m, n) if m == n => Ok(m),
        _ => Err(invalid!("the shapes {a:?} and {b:?} do not broadcast")),
    };
    (1..=a.len().max(b.len())).rev().map(common).collect()
}

/// The strides that read a tensor of shape `from` as one of a larger rank or shape.
pub fn broadcast_strides(from: &[i64], rank: usize) -> Vec<i64> {
    let own = strides(from).into_iter().zip(from).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - from.len()).chain(own).collect()
}

pub fn broadcast(x: &Tensor, dims: &[i64]) -> Result<Tensor> {
    ensure!(broadcast_dims(x.dims(), dims)? == dims, "cannot broadcast {} to {dims:?}", x.ty());
    view(x, dims, 0, &broadcast_strides(x.dims(), dims.len()))
}
