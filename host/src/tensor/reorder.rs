//! Reversing, rolling, mirroring and permuting the positions of an axis.

use super::prelude::*;

fn reversed(x: &Tensor, axes: &[usize]) -> Result<[Tensor; 1]> {
    Ok([View::of(x.dims()).reversed(x.dims(), axes).read(x, x.dims())?])
}

fn reverse_v1(inputs: Inputs) -> Result<[Tensor; 1]> {
    let (x, flags) = (inputs.tensor(0)?, inputs.ranked(1, 1).and(inputs.booleans(1))?);
    ensure!(flags.len() == x.dims().len(), "`dims` has {} flags for the axes of {}", flags.len(), x.ty());
    reversed(x, &flags.iter().positions(|&flag| flag != 0).collect_vec())
}

fn reverse_v2(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    if x.dims().is_empty() {
        return Ok([x.clone()]);
    }
    let axes = inputs.axes(1, x.dims().len())?;
    ensure!(axes.iter().all_unique(), "the axes {axes:?} have a repeat");
    reversed(x, &axes)
}

/// Step `t` of a sequence of length `n` comes from step `n - 1 - t`, or from `t` once past `n`.
fn reverse_sequence(attrs: &Attrs) -> Result<Kernel> {
    let (batch, time): (usize, usize) = (attrs.get("batch_dim")?, attrs.get("seq_dim")?);
    kernel(move |inputs| {
        let (x, lengths) = (inputs.tensor(0)?, inputs.int_vector(1)?);
        let (dims, last) = (x.dims(), batch.max(time));
        ensure!(batch != time && last < dims.len(), "{batch} and {time} are not two axes of {}", x.ty());
        ensure!(lengths.len() as i64 == dims[batch], "there are {} lengths for {}", lengths.len(), x.ty());
        positions(&lengths, dims[time] + 1, "seq_lengths")?;
        Ok([assemble(x.dtype(), dims, |out| {
            let strides = strides(dims);
            (0..x.count() as i64).step_by(strides[last] as usize).try_for_each(|at| {
                let [row, step] = [batch, time].map(|axis| at / strides[axis] % dims[axis]);
                let length = lengths[row as usize];
                let jump = if step < length { length - 1 - 2 * step } else { 0 };
                out.push(x, (at + jump * strides[time]) as usize, strides[last] as usize)
            })
        })?])
    })
}

fn roll(inputs: Inputs) -> Result<[Tensor; 1]> {
    let ([x, shifts, axes], rank) = (inputs.tensors()?, inputs.tensor(0)?.dims().len());
    ensure!(rank > 0, "cannot roll a scalar");
    ensure!(shifts.dims() == axes.dims(), "`shift` and `axis` differ in shape");
    let mut x = x.clone();
    for (shift, axis) in inputs.int_list(1)?.into_iter().zip(inputs.int_list(2)?) {
        let axis = axis_in(axis, rank)?;
        let length = x.dims()[axis];
        // TensorFlow keeps only 32 bits of a shift.
        let tail = i64::from(shift as i32).rem_euclid(length.max(1));
        x = concat(&[&narrow(&x, axis, length - tail, tail)?, &narrow(&x, axis, 0, length - tail)?], axis)?;
    }
    Ok([x])
}

fn mirror_pad(attrs: &Attrs) -> Result<Kernel> {
    // How many elements at each edge the reflection leaves out.
    let offset = match &*attrs.get::<String>("mode")? {
        "REFLECT" => 1,
        "SYMMETRIC" => 0,
        other => return Err(invalid!("`mode` is {other}, expected REFLECT or SYMMETRIC")),
    };
    kernel(move |inputs| {
        let mut x = inputs.tensor(0)?.clone();
        for (axis, [before, after]) in super::movement::paddings(inputs)?.into_iter().enumerate() {
            let room = x.dims()[axis] - offset;
            let fits = before.max(after) <= room;
            ensure!(fits, "axis {axis} of {} is too short to mirror by {before} and {after}", x.ty());
            let mirror = |start, count| reversed(&narrow(&x, axis, start, count)?, &[axis]);
            let ([front], [back]) = (mirror(offset, before)?, mirror(room - after, after)?);
            x = concat(&[&front, &x, &back], axis)?;
        }
        Ok([x])
    })
}

fn invert_permutation(inputs: Inputs) -> Result<[Tensor; 1]> {
    let order = inputs.int_vector(0)?;
    let mut inverse = filled(-1, order.len())?;
    for (from, at) in (0..).zip(positions(&order, order.len() as i64, "x")?) {
        ensure!(inverse[at] < 0, "the input is not a permutation: {at} is repeated");
        inverse[at] = from;
    }
    Ok([vector(inputs.tensor(0)?.dtype(), &inverse)?])
}

pub const KERNELS: Kernels = &[
    host("InvertPermutation", |_| kernel(invert_permutation)),
    host("MirrorPad", mirror_pad),
    host("Reverse", |_| kernel(reverse_v1)),
    host("ReverseSequence", reverse_sequence),
    host("ReverseV2", |_| kernel(reverse_v2)),
    host("Roll", |_| kernel(roll)),
];
