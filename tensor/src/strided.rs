//! Moving elements. A slice, a transpose, a broadcast, a reversal and padding are each one copy
//! between two strided views.

use itertools::izip;

use crate::axes::{broadcast_dims, product, strides, with_axis};
use crate::writer::assemble;
use crate::{Error, Result, Tensor, TensorType, ensure};

/// The element at index `i` lies at `offset + sum(i * strides)`.
#[derive(Clone)]
pub struct View {
    pub offset: i64,
    pub strides: Vec<i64>,
}

impl View {
    /// A whole row-major array.
    pub fn of(dims: &[i64]) -> Self {
        Self { offset: 0, strides: strides(dims) }
    }

    /// An array whose axes become these `axes` of one of a higher rank. It repeats along the others,
    /// and along its own axes of size 1.
    pub fn repeating(dims: &[i64], axes: impl IntoIterator<Item = usize>, rank: usize) -> Self {
        let mut spread = vec![0; rank];
        for (axis, &size, stride) in izip!(axes, dims, strides(dims)) {
            spread[axis] = if size == 1 { 0 } else { stride };
        }
        Self { offset: 0, strides: spread }
    }

    /// An array that is broadcast as in NumPy.
    pub fn broadcast(dims: &[i64], rank: usize) -> Self {
        Self::repeating(dims, rank - dims.len()..rank, rank)
    }

    /// Starts each axis at `starts`.
    pub fn starting_at(mut self, starts: &[i64]) -> Self {
        self.offset += izip!(starts, &self.strides).map(|(start, stride)| start * stride).sum::<i64>();
        self
    }

    /// Moves along each axis by `steps`.
    pub fn stepping(mut self, steps: &[i64]) -> Self {
        izip!(&mut self.strides, steps).for_each(|(stride, step)| *stride = stride.wrapping_mul(*step));
        self
    }

    /// Goes backwards along these axes of an array of shape `dims`.
    pub fn reversed(mut self, dims: &[i64], axes: &[usize]) -> Self {
        for &axis in axes {
            self.offset += (dims[axis] - 1) * self.strides[axis];
            self.strides[axis] *= -1;
        }
        self
    }

    /// Keeps only these axes, in this order.
    pub fn select(&self, axes: &[usize]) -> Self {
        Self { offset: self.offset, strides: axes.iter().map(|&axis| self.strides[axis]).collect() }
    }

    /// Where each index of an array of shape `dims` lies, in row-major order.
    pub fn positions(self, dims: &[i64]) -> impl Iterator<Item = i64> + '_ {
        let (mut index, mut next) = (vec![0; dims.len()], self.offset);
        (0..product(dims)).map(move |_| {
            let position = next;
            for (at, &size, &stride) in izip!(&mut index, dims, &self.strides).rev() {
                if *at + 1 < size {
                    (*at, next) = (*at + 1, next + stride);
                    break;
                }
                (*at, next) = (0, next - *at * stride);
            }
            position
        })
    }

    /// The elements of `x` that the view shows. If that is all of them in order, they are shared.
    pub fn read(&self, x: &Tensor, dims: &[i64]) -> Result<Tensor> {
        let ty = TensorType::new(x.dtype(), dims);
        let (count, to) = (ty.count()?, Self::of(dims));
        let is_in_order = izip!(dims, &self.strides, &to.strides).all(|(&size, a, b)| size == 1 || a == b);
        if is_in_order && count == x.count() {
            return x.reshape(dims);
        }
        assemble(ty, |out| out.copy(&to, x, self, dims))
    }
}

/// The positions in a row-major array of the elements that are at index 0 on all but these axes.
pub fn positions_along(dims: &[i64], axes: &[usize]) -> Vec<i64> {
    let sizes: Vec<_> = axes.iter().map(|&axis| dims[axis]).collect();
    View::of(dims).select(axes).positions(&sizes).collect()
}

pub fn broadcast(x: &Tensor, dims: &[i64]) -> Result<Tensor> {
    if x.dims() == dims {
        return Ok(x.clone());
    }
    ensure!(broadcast_dims(x.dims(), dims)? == dims, "cannot broadcast {} to {dims:?}", x.ty());
    View::broadcast(x.dims(), dims.len()).read(x, dims)
}

/// Puts element `i` of each axis at `before + i * step`, if that is inside `dims`, and `fill` elsewhere.
pub fn pad(x: &Tensor, fill: &Tensor, before: &[i64], steps: &[i64], dims: &[i64]) -> Result<Tensor> {
    assemble(TensorType::new(x.dtype(), dims), |out| {
        out.fill(fill)?;
        out.place_spaced(x, before, steps)
    })
}

/// The block of these sizes at `origin`. It is zero where it lies outside `x`.
pub fn block(x: &Tensor, origin: &[i64], dims: &[i64]) -> Result<Tensor> {
    let back: Vec<_> = origin.iter().map(|start| -start).collect();
    assemble(TensorType::new(x.dtype(), dims), |out| out.place(x, &back))
}

/// Repeats the last position of the first axis until there are `rows`.
pub fn repeat_last_row(x: &Tensor, rows: i64) -> Result<Tensor> {
    let given = x.dims().first().copied().unwrap_or(0);
    ensure!((1..=rows).contains(&given), "{} cannot be padded to {rows} rows", x.ty());
    assemble(TensorType::new(x.dtype(), with_axis(x.dims(), 0, &[rows])), |out| {
        out.push(x, 0, x.count())?;
        let width = x.count() as i64 / given;
        let to = View::of(&[rows, width]).starting_at(&[given]);
        let last = View { offset: (given - 1) * width, strides: vec![0, 1] };
        if rows == given { Ok(()) } else { out.copy(&to, x, &last, &[rows - given, width]) }
    })
}

pub fn concat(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let first = parts.first().ok_or_else(|| Error::Invalid("there is nothing to join".to_owned()))?;
    let others = |x: &Tensor| (axis < x.dims().len()).then(|| with_axis(x.dims(), axis, &[]));
    let expected = others(first);
    for part in parts {
        let fits = expected.is_some() && others(part) == expected;
        ensure!(fits, "cannot join {} and {} on axis {axis}", first.ty(), part.ty());
    }
    let length = parts.iter().fold(0_i64, |sum, part| sum.saturating_add(part.dims()[axis]));
    assemble(TensorType::new(first.dtype(), with_axis(first.dims(), axis, &[length])), |out| {
        (0..product(&first.dims()[..axis])).try_for_each(|outer| {
            parts.iter().try_for_each(|part| {
                let width = product(&part.dims()[axis..]);
                out.push(part, outer * width, width)
            })
        })
    })
}

/// One axis of a copy: its size, and its strides in the destination and in the source.
#[derive(Clone, Copy)]
struct Axis {
    size: i64,
    to: i64,
    from: i64,
}

/// Copies a block of shape `dims`, none of whose sizes is zero.
pub(crate) fn copy<T: Clone>(out: &mut [T], to: &View, source: &[T], from: &View, dims: &[i64]) {
    // Neighbouring axes that are contiguous on both sides become one, which makes the runs long.
    let mut axes: Vec<Axis> = Vec::with_capacity(dims.len());
    for (&size, &to, &from) in izip!(dims, &to.strides, &from.strides).filter(|axis| *axis.0 != 1) {
        match axes.last_mut() {
            Some(outer) if (outer.to, outer.from) == (size * to, size * from) => {
                *outer = Axis { size: outer.size * size, to, from }
            }
            _ => axes.push(Axis { size, to, from }),
        }
    }
    copy_axes(out, to.offset, source, from.offset, &axes);
}

fn copy_axes<T: Clone>(out: &mut [T], to: i64, source: &[T], from: i64, axes: &[Axis]) {
    match *axes {
        [] => out[to as usize] = source[from as usize].clone(),
        [Axis { size, to: 1, from: 1 }] => {
            out[to as usize..][..size as usize].clone_from_slice(&source[from as usize..][..size as usize])
        }
        [Axis { size, to: 1, from: 0 }] => {
            out[to as usize..][..size as usize].fill(source[from as usize].clone())
        }
        [axis] => (0..axis.size)
            .for_each(|i| out[(to + i * axis.to) as usize] = source[(from + i * axis.from) as usize].clone()),
        [axis, ref inner @ ..] => {
            (0..axis.size).for_each(|i| copy_axes(out, to + i * axis.to, source, from + i * axis.from, inner))
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::DType;

    /// 1, 2, 3 and so on, as numbers of each width and as strings.
    fn counting(dims: &[i64]) -> Vec<Tensor> {
        let numbers = 1..=product(dims) as i64;
        let strings = numbers.clone().map(|number| number.to_string().into_bytes()).collect();
        [DType::U8, DType::I16, DType::F32, DType::I64, DType::C128]
            .map(|dtype| Tensor::from_scalars(TensorType::new(dtype, dims), numbers.clone()).unwrap())
            .into_iter()
            .chain([Tensor::from_strings(dims, strings).unwrap()])
            .collect()
    }

    /// An empty string is 0.
    fn numbers(x: Result<Tensor>) -> Vec<i64> {
        let x = x.unwrap();
        let parsed = x.strings().iter().map(|text| String::from_utf8_lossy(text).parse().unwrap_or(0));
        x.scalars().map(|scalar| scalar.to_complex().re as i64).chain(parsed).collect()
    }

    #[test]
    fn views_read_elements_of_every_type() {
        for x in counting(&[2, 3]) {
            let whole = || View::of(x.dims());
            assert_eq!(numbers(whole().select(&[1, 0]).read(&x, &[3, 2])), [1, 4, 2, 5, 3, 6]);
            assert_eq!(numbers(whole().reversed(x.dims(), &[0, 1]).read(&x, &[2, 3])), [6, 5, 4, 3, 2, 1]);
            assert_eq!(numbers(whole().starting_at(&[1, 0]).stepping(&[1, 2]).read(&x, &[1, 2])), [4, 6]);
            assert_eq!(numbers(whole().starting_at(&[1, 1]).read(&x, &[1, 1])), [5]);
            assert_eq!(numbers(whole().read(&x, &[2, 0])), [0; 0]);
        }
    }

    #[test]
    fn a_copy_reads_the_positions_of_its_view() {
        let (dims, x) = ([2, 1, 3, 4], &counting(&[2, 1, 3, 4])[3]);
        for (order, reversed) in (0..4).permutations(4).cartesian_product((0..4).powerset()) {
            let view = View::of(&dims).reversed(&dims, &reversed).select(&order);
            let sizes = order.iter().map(|&axis| dims[axis]).collect_vec();
            let expected = view.clone().positions(&sizes).map(|position| position + 1).collect_vec();
            assert_eq!(numbers(view.read(x, &sizes)), expected, "{order:?} {reversed:?}");
        }
    }

    #[test]
    fn broadcasting_repeats_rows_and_elements() {
        for x in counting(&[2, 1]) {
            assert_eq!(numbers(broadcast(&x, &[2, 2, 2])), [1, 1, 2, 2, 1, 1, 2, 2]);
            assert!(broadcast(&x, &[3, 1]).is_err());
        }
    }

    #[test]
    fn blocks_and_padding_drop_what_lies_outside() {
        for (x, one) in counting(&[2, 3]).into_iter().zip(counting(&[])) {
            assert_eq!(numbers(block(&x, &[1, 1], &[2, 3])), [5, 6, 0, 0, 0, 0]);
            assert_eq!(numbers(block(&x, &[5, 0], &[1, 2])), [0, 0]);
            assert_eq!(numbers(pad(&x, &one, &[0, -1], &[1, 2], &[2, 4])), [1, 2, 1, 3, 1, 5, 1, 6]);
            assert_eq!(numbers(repeat_last_row(&x, 4)), [1, 2, 3, 4, 5, 6, 4, 5, 6, 4, 5, 6]);
            assert_eq!(numbers(concat(&[&x, &x], 1)), [1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6]);
        }
    }
}
