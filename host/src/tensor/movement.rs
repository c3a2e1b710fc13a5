//! Slicing, joining, repeating and padding.

use super::prelude::*;
use crate::list;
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

fn strided_masks(attrs: &Attrs) -> Result<Vec<i64>> {
    sizes::MASKS.iter().map(|name| attrs.get(name)).collect()
}

/// What a strided op selects from its first input, and the shape that it gives that.
fn strided_view(inputs: Inputs, masks: &[i64]) -> Result<(View, Vec<i64>)> {
    let (x, begin, end) = (inputs.tensor(0)?, inputs.int_vector(1)?, inputs.int_vector(2)?);
    let steps = inputs.int_vector(3)?;
    ensure!([begin.len(), end.len()] == [steps.len(); 2], "`begin`, `end` and `strides` differ in length");
    let (mut dims, mut start, mut jumps) = (Vec::new(), 0, Vec::new());
    let mut strides = strides(x.dims()).into_iter();
    for step in sizes::strided_steps(x.dims(), &steps, masks)? {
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
    Ok((View { offset: start, strides: jumps }, dims))
}

fn strided_slice(attrs: &Attrs) -> Result<Kernel> {
    let masks = strided_masks(attrs)?;
    kernel(move |inputs| {
        let (view, dims) = strided_view(inputs, &masks)?;
        Ok([view.read(inputs.tensor(0)?, &dims)?])
    })
}

/// The new values are broadcast to the slice, and may have extra leading axes of size 1.
fn strided_update(attrs: &Attrs) -> Result<Kernel> {
    let masks = strided_masks(attrs)?;
    kernel(move |inputs| {
        let (x, (view, dims), values) = (inputs.tensor(0)?, strided_view(inputs, &masks)?, inputs.tensor(4)?);
        if dims.contains(&0) {
            return Ok([x.clone()]);
        }
        let values = values.reshape(&values.dims()[values.dims().len().saturating_sub(dims.len())..])?;
        let values = broadcast(&values, &dims)?;
        Ok([assemble(x.dtype(), x.dims(), |out| {
            out.push(x, 0, x.count())?;
            view.positions(&dims)
                .enumerate()
                .try_for_each(|(from, at)| out.put(at as usize, &values, from, 1))
        })?])
    })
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
    if attrs.result_dtype(0).is_err() {
        return list::pack_variants(attrs);
    }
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

/// The axis comes first.
fn concat_v1(inputs: Inputs) -> Result<[Tensor; 1]> {
    let axis = axis_in(inputs.int(0)?, inputs.tensor(1)?.dims().len())?;
    Ok([concat(&inputs.range(1..inputs.0.len())?, axis)?])
}

fn unpack(attrs: &Attrs) -> Result<Kernel> {
    if attrs.result_count() > 0 && attrs.result_dtype(0).is_err() {
        return list::unpack_variants(attrs);
    }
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

/// How much goes before and after each axis of the first input, as the second says.
pub fn paddings(inputs: Inputs) -> Result<Vec<[i64; 2]>> {
    let ([x, matrix], amounts) = (inputs.tensors()?, inputs.ints(1)?);
    let rank = x.dims().len();
    ensure!(matrix.dims() == [rank as i64, 2], "`paddings` is {}, expected shape [{rank}, 2]", matrix.ty());
    ensure!(amounts.iter().all(|&amount| amount >= 0), "`paddings` has a negative amount: {amounts:?}");
    Ok(amounts.as_chunks().0.to_vec())
}

/// With zeros, unless there is a third input.
fn pad(inputs: Inputs) -> Result<[Tensor; 1]> {
    let (x, amounts) = (inputs.tensor(0)?, paddings(inputs)?);
    let padded = |(&size, edges): (&i64, &[i64; 2])| size.saturating_add(edges[0]).saturating_add(edges[1]);
    let dims = x.dims().iter().zip(&amounts).map(padded).collect_vec();
    let filler = if inputs.0.len() > 2 { inputs.ranked(2, 0)?.clone() } else { zeros(x.dtype(), &[])? };
    Ok([assemble(x.dtype(), &dims, |out| {
        out.fill(&filler)?;
        out.place(x, &amounts.iter().map(|edges| edges[0]).collect_vec())
    })?])
}

fn fill(inputs: Inputs) -> Result<[Tensor; 1]> {
    let value = inputs.tensor(1)?;
    ensure!(matches!(value.dims(), [] | [1]), "`value` is {}, expected a scalar", value.ty());
    Ok([assemble(value.dtype(), &inputs.int_list(0)?, |out| out.fill(value))?])
}

fn empty(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["init"]);
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| Ok([zeros(dtype, &inputs.int_vector(0)?)?]))
}

fn ones_like(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    Ok([broadcast(&Tensor::from_scalars(TensorType::new(x.dtype(), []), [1])?, x.dims())?])
}

pub const KERNELS: Kernels = &[
    host("BroadcastTo", |_| kernel(|inputs| Ok([broadcast(inputs.tensor(0)?, &inputs.int_vector(1)?)?]))),
    host("Concat", |_| kernel(concat_v1)),
    host("ConcatV2", |_| kernel(concat_v2)),
    host("Empty", empty).takes(gives_strings),
    host("Fill", |_| kernel(fill)),
    host("OnesLike", |_| kernel(ones_like)).takes(no_strings),
    host("Pack", pack).takes(anything),
    host("Pad", |_| kernel(pad)),
    host("PadV2", |_| kernel(pad)),
    host("Slice", |_| kernel(slice)),
    host("Split", |attrs| split(attrs, false)),
    host("SplitV", |attrs| split(attrs, true)),
    host("StridedSlice", strided_slice),
    host("TensorStridedSliceUpdate", strided_update),
    host("Tile", |_| kernel(tile)),
    host("Transpose", |_| kernel(transpose)),
    host("Unpack", unpack).takes(anything),
    host("ZerosLike", |_| kernel(|inputs| Ok([crate::list::zeros_like(inputs.value(0)?)?]))).takes(anything),
];
