//! Ops that pick elements by their values: masks, sets, partitions.

use foldhash::{HashMap, HashSet};

use super::prelude::*;

/// What finding repeats keeps for an element: its key, its slot in a hash table, and its number.
pub const KEYED_BYTES: usize = 128;

fn where_op(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    ensure!(!x.dims().is_empty(), "the condition is a scalar, expected at least one axis");
    let is_bool = x.dtype() == DType::Bool;
    let flags = if is_bool { x.clone() } else { booleans(x.dims(), flushed(x).map(Scalar::is_nonzero))? };
    let (flags, strides) = (flags.bytes(), strides(x.dims()));
    let count = flags.iter().map(|&flag| usize::from(flag != 0)).sum();
    // Every position is written, and the next overwrites it unless it counts. That needs no branch.
    let (mut found, mut next) = (filled(0, count + 1)?, 0);
    for (at, &flag) in (0_i64..).zip(flags) {
        found[next] = at;
        next += usize::from(flag != 0);
    }
    let (found, dims) = (&found[..count], [count as i64, strides.len() as i64]);
    let index = |&at: &i64| strides.iter().zip(x.dims()).map(move |(stride, size)| at / stride % size);
    Ok([if dims[1] == 1 {
        Tensor::new(&dims, found)
    } else {
        Tensor::from_values(&dims, found.iter().flat_map(index))
    }?])
}

/// What makes two elements the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    Bytes(&'a [u8]),
    Zero,
    /// A NaN is unlike everything, so it goes by its address.
    Nan(usize),
}

pub fn keys(x: &Tensor) -> Vec<Key<'_>> {
    let numbers = x.bytes().chunks_exact(x.dtype().size().max(1));
    if !x.dtype().is_float() {
        return numbers.chain(x.strings().iter().map(Vec::as_slice)).map(Key::Bytes).collect();
    }
    let keys = numbers.zip(flushed(x)).map(|(bytes, value)| match value.to_f64() {
        0.0 => Key::Zero,
        value if value.is_nan() => Key::Nan(bytes.as_ptr().addr()),
        _ => Key::Bytes(bytes),
    });
    keys.collect()
}

/// Numbers the distinct items in the order they appear. Returns where each first does, and each
/// item's number.
fn number<K: std::hash::Hash + Eq>(items: Vec<K>) -> (Vec<usize>, Vec<i64>) {
    let (mut seen, mut firsts) = (HashMap::default(), Vec::new());
    let numbers = items.into_iter().enumerate().map(|(at, item)| {
        *seen.entry(item).or_insert_with(|| {
            firsts.push(at);
            firsts.len() as i64 - 1
        })
    });
    let numbers = numbers.collect();
    (firsts, numbers)
}

/// The distinct elements of a vector, or with a second input, the distinct slices along an axis.
fn unique(attrs: &Attrs) -> Result<Kernel> {
    let (dtype, counted) = (attrs.result_dtype(1)?, attrs.result_count() > 2);
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let dims = x.dims();
        let axis = match *if inputs.0.len() > 1 { inputs.int_vector(1)? } else { Vec::new() } {
            [] => inputs.ranked(0, 1).map(|_| 0)?,
            [axis] => axis_in(axis, dims.len())?,
            ref axes => return Err(invalid!("`axis` is {axes:?}, expected at most one")),
        };
        room_for(x.count(), KEYED_BYTES)?;
        let (firsts, numbers) = if dims.len() == 1 && x.dtype().is_signed() && x.dtype().is_integer() {
            number(inputs.ints(0)?)
        } else if dims.len() == 1 {
            number(keys(x))
        } else {
            let mut slices = vec![Vec::new(); bounded(dims[axis], "slices", KEYED_BYTES)?];
            for (run, at) in keys(x).chunks(product(&dims[axis + 1..]).max(1)).zip((0..slices.len()).cycle())
            {
                slices[at].extend_from_slice(run);
            }
            number(slices)
        };
        let mut results = vec![take(x, axis, &firsts)?, vector(dtype, &numbers)?];
        if counted {
            let mut counts = vec![0; firsts.len()];
            numbers.iter().for_each(|&number| counts[number as usize] += 1);
            results.push(vector(dtype, &counts)?);
        }
        Ok(results)
    })
}

fn list_diff(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(1)?;
    kernel(move |inputs| {
        let (x, y) = (inputs.ranked(0, 1)?, inputs.ranked(1, 1)?);
        room_for(x.count() + y.count(), KEYED_BYTES)?;
        let removed: HashSet<_> = keys(y).into_iter().filter(|key| !matches!(key, Key::Nan(_))).collect();
        let kept = keys(x).iter().positions(|key| !removed.contains(key)).collect_vec();
        Ok([take(x, 0, &kept)?, vector(dtype, &kept.iter().map(|&at| at as i64).collect_vec())?])
    })
}

/// `data` with the axes that `indices` has merged into one.
pub fn rows_for(data: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let rest = data.dims().strip_prefix(indices.dims());
    let rest = rest
        .ok_or_else(|| invalid!("the shape of {} does not start with that of {}", data.ty(), indices.ty()))?;
    Ok(data.reshape(&[&[indices.count() as i64], rest].concat())?)
}

fn dynamic_partition(attrs: &Attrs) -> Result<Kernel> {
    let count = attrs.result_count();
    kernel(move |inputs| {
        let (data, mut parts) = (rows_for(inputs.tensor(0)?, inputs.tensor(1)?)?, vec![Vec::new(); count]);
        for (row, part) in positions(&inputs.ints(1)?, count as i64, "partitions")?.into_iter().enumerate() {
            parts[part].push(row);
        }
        parts.iter().map(|rows| take(&data, 0, rows)).collect::<Result<Vec<_>>>()
    })
}

/// `result[indices[n][i]] = data[n][i]`, where a later one wins.
fn dynamic_stitch(inputs: Inputs) -> Result<[Tensor; 1]> {
    let count = (inputs.0.len() / 2).max(1);
    let part = |n| Ok((inputs.ints(n)?, rows_for(inputs.tensor(count + n)?, inputs.tensor(n)?)?));
    let parts = (0..count).map(part).collect::<Result<Vec<_>>>()?;
    let size =
        parts.iter().flat_map(|(indices, _)| indices).fold(0, |size, at| at.saturating_add(1).max(size));
    let (first, mut targets) = (&parts[0].1, Vec::new());
    for (indices, data) in &parts {
        ensure!(data.dims()[1..] == first.dims()[1..], "the rows of {} and {} differ", first.ty(), data.ty());
        targets.push((positions(indices, size, "indices")?, data));
    }
    let width = product(&first.dims()[1..]);
    Ok([assemble(first.dtype(), &with_axis(first.dims(), 0, &[size]), |out| {
        targets.iter().try_for_each(|(rows, data)| {
            rows.iter().enumerate().try_for_each(|(from, at)| out.put(at * width, data, from * width, width))
        })
    })?])
}

pub const KERNELS: Kernels = &[
    host("DynamicPartition", dynamic_partition),
    host("DynamicStitch", |_| kernel(dynamic_stitch)),
    host("ListDiff", list_diff),
    host("ParallelDynamicStitch", |_| kernel(dynamic_stitch)),
    host("Unique", unique),
    host("UniqueV2", unique),
    host("UniqueWithCounts", unique),
    host("UniqueWithCountsV2", unique),
    host("Where", |_| kernel(where_op)),
];
