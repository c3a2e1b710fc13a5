//! Slicing, joining, repeating and padding.

use super::prelude::*;
use crate::sizes::{self, Step};

/// A size of -1 reaches the end of its axis.
fn slice(inputs: Inputs) -> Result<[Tensor; 1]> {
    let (x, begin, mut sizes) = (inputs.tensor(0)?, inputs.int_vector(1)?, inputs.int_vector(2)?);
    let complete = [begin.len(), sizes.len()] == [x.dims().len(); 2];
    ensure!(complete, "`begin` and `size` must have one element for each axis of {}", x.ty());
    for (axis, (size, &length)) in sizes.iter_mut().zip(x.dims()).enumerate() {
        let start = begin[axis];
        let room = length.saturating_sub(start);
        *size = if *size == -1 { room } else { *size };
        let fits = start >= 0 && (0..=room).contains(size);
        ensure!(fits, "a slice of size {size} from {start} does not fit axis {axis} of {}", x.ty());
    }
    Ok([View::of(x.dims()).starting_at(&begin).read(x, &sizes)?])
}

fn strided_slice(attrs: &Attrs) -> Result<Kernel> {
    let masks: Vec<i64> = sizes::MASKS.iter().map(|name| attrs.get(name)).try_collect()?;
    kernel(move |inputs| {
        let (x, begin, end) = (inputs.tensor(0)?, inputs.int_vector(1)?, inputs.int_vector(2)?);
        let steps = inputs.int_vector(3)?;
        ensure!(
            [begin.len(), end.len()] == [steps.len(); 2],
            "`begin`, `end` and `strides` differ in length"
        );
        let (mut dims, mut start, mut jumps) = (Vec::new(), 0, Vec::new());
        let mut strides = strides(x.dims()).into_iter();
        for step in sizes::strided_steps(x.dims(), &steps, &masks)? {
            let stride = if matches!(step, Step::NewAxis) { 0 } else { strides.next().unwrap_or(0) };
            let ((first, count), step) = match step {
                Step::NewAxis => ((0, 1), 0),
                Step::Whole(length) => ((0, length), 1),
                Step::Single(sizes::Entry { index, axis, length, .. }) => {
                    let at = begin[index];
                    let inside = (-length..length).contains(&at);
                    ensure!(inside, "the slice index {at} is out of bounds on axis {axis}, of size {length}");
                    start += at.rem_euclid(length) * stride;
                    continue;
                }
                Step::Range(entry, masked) => {
                    let [begin, end] = [(&begin, masked[0]), (&end, masked[1])]
                        .map(|(bound, masked)| (!masked).then_some(bound[entry.index]));
                    (entry.range(begin, end), entry.stride.clamp(-entry.length, entry.length))
                }
            };
            start += first * stride;
            dims.push(count);
            jumps.push(step * stride);
        }
        Ok([View { offset: start, strides: jumps }.read(x, &dims)?])
    })
}

fn reverse(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    if x.dims().is_empty() {
        return Ok([x.clone()]);
    }
    let axes = inputs.axes(1, x.dims().len())?;
    ensure!(axes.iter().all_unique(), "the axes {axes:?} have a repeat");
    Ok([View::of(x.dims()).reversed(x.dims(), &axes).read(x, x.dims())?])
}

fn transpose(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    let order = inputs.axes(1, x.dims().len())?;
    let valid = order.len() == x.dims().len() && order.iter().all_unique();
    ensure!(valid, "{order:?} is not an order of the axes of {}", x.ty());
    let dims = order.iter().map(|&axis| x.dims()[axis]).collect_vec();
    Ok([View::of(x.dims()).select(&order).read(x, &dims)?])
}

/// Each axis gets its repeats as a new axis before it, and the two are merged.
fn tile(inputs: Inputs) -> Result<[Tensor; 1]> {
    let (x, multiples) = (inputs.tensor(0)?, inputs.int_vector(1)?);
    ensure!(multiples.len() == x.dims().len(), "the multiples {multiples:?} do not fit {}", x.ty());
    let spread = multiples.iter().interleave(x.dims()).copied().collect_vec();
    let view = View::repeating(x.dims(), (1..).step_by(2), spread.len());
    Ok([view.read(x, &spread)?.reshape(&spread.chunks(2).map(|pair| pair[0] * pair[1]).collect_vec())?])
}

fn pack(attrs: &Attrs) -> Result<Kernel> {
    let axis = attrs.get("axis")?;
    kernel(move |inputs| {
        let dims = inputs.tensor(0)?.dims();
        let (axis, expanded) = (axis_in(axis, dims.len() + 1)?, sizes::expanded(dims, axis)?);
        let expand = |x: &Tensor| {
            ensure!(x.dims() == dims, "cannot stack the shapes {dims:?} and {:?}", x.dims());
            Ok(x.reshape(&expanded)?)
        };
        let parts: Vec<_> = inputs.range(0..inputs.0.len())?.into_iter().map(expand).try_collect()?;
        Ok([concat(&parts.iter().collect_vec(), axis)?])
    })
}

fn concat_v2(inputs: Inputs) -> Result<[Tensor; 1]> {
    let last = inputs.0.len().saturating_sub(1);
    Ok([concat(&inputs.range(0..last)?, axis_in(inputs.int(last)?, inputs.tensor(0)?.dims().len())?)?])
}

fn unpack(attrs: &Attrs) -> Result<Kernel> {
    let (axis, count) = (attrs.get("axis")?, attrs.result_count() as i64);
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let axis = axis_in(axis, x.dims().len())?;
        ensure!(x.dims()[axis] == count, "axis {axis} of {} does not have size {count}", x.ty());
        unstack(x, axis)
    })
}

/// Split has the inputs `axis, x`, and SplitV has `x, sizes, axis`.
fn split(attrs: &Attrs, has_sizes: bool) -> Result<Kernel> {
    let count = attrs.result_count();
    kernel(move |inputs| {
        let x = inputs.tensor(if has_sizes { 0 } else { 1 })?;
        let axis = axis_in(inputs.int(if has_sizes { 2 } else { 0 })?, x.dims().len())?;
        let (length, mut end) = (x.dims()[axis], 0);
        let given = if has_sizes { inputs.int_vector(1)? } else { vec![length / count.max(1) as i64; count] };
        let piece = |size| {
            end += size;
            narrow(x, axis, end - size, size)
        };
        sizes::pieces(length, &given, count)?.into_iter().map(piece).collect::<Result<Vec<_>>>()
    })
}

/// With zeros, unless there is a third input.
fn pad(inputs: Inputs) -> Result<[Tensor; 1]> {
    let ([x, matrix], amounts) = (inputs.tensors()?, inputs.ints(1)?);
    let rank = x.dims().len();
    ensure!(matrix.dims() == [rank as i64, 2], "`paddings` is {}, expected shape [{rank}, 2]", matrix.ty());
    ensure!(amounts.iter().all(|&amount| amount >= 0), "`paddings` has a negative amount: {amounts:?}");
    let padded = |(&size, edges): (&i64, &[i64])| size.saturating_add(edges[0]).saturating_add(edges[1]);
    let dims = x.dims().iter().zip(amounts.chunks(2)).map(padded).collect_vec();
    let filler = if inputs.0.len() > 2 { inputs.ranked(2, 0)?.clone() } else { zeros(x.dtype(), &[])? };
    Ok([assemble(x.dtype(), &dims, |out| {
        out.fill(&filler)?;
        out.place(x, &amounts.iter().step_by(2).copied().collect_vec())
    })?])
}

fn fill(inputs: Inputs) -> Result<[Tensor; 1]> {
    let value = inputs.tensor(1)?;
    ensure!(matches!(value.dims(), [] | [1]), "`value` is {}, expected a scalar", value.ty());
    Ok([assemble(value.dtype(), &inputs.int_list(0)?, |out| out.fill(value))?])
}

fn ones_like(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    Ok([broadcast(&Tensor::from_scalars(TensorType::new(x.dtype(), []), [1])?, x.dims())?])
}

pub const KERNELS: Kernels = &[
    host("BroadcastTo", |_| kernel(|inputs| Ok([broadcast(inputs.tensor(0)?, &inputs.int_vector(1)?)?]))),
    host("ConcatV2", |_| kernel(concat_v2)),
    host("Fill", |_| kernel(fill)),
    host("OnesLike", |_| kernel(ones_like)).takes(no_strings),
    host("Pack", pack),
    host("Pad", |_| kernel(pad)),
    host("PadV2", |_| kernel(pad)),
    host("ReverseV2", |_| kernel(reverse)),
    host("Slice", |_| kernel(slice)),
    host("Split", |attrs| split(attrs, false)),
    host("SplitV", |attrs| split(attrs, true)),
    host("StridedSlice", strided_slice),
    host("Tile", |_| kernel(tile)),
    host("Transpose", |_| kernel(transpose)),
    host("Unpack", unpack),
    host("ZerosLike", |_| kernel(|inputs| Ok([crate::list::zeros_like(inputs.value(0)?)?]))).takes(anything),
];
