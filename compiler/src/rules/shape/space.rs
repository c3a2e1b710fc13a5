//! Moving blocks of the spatial axes into the batch or the channels, and back.

use super::pad::edge_amounts;
use super::size::int_vector;
use crate::rules::prelude::*;

fn block_size(op: &Op) -> Result<i64> {
    let size: i64 = op.attr("block_size")?;
    ensure!((2..=i32::MAX.into()).contains(&size), "`block_size` is {size}, and must be 2 or more");
    Ok(size)
}

/// The block's size on each spatial axis, and how much is padded or cropped there.
fn blocks_and_edges<'c>(op: &Op<'c>, x: Value) -> Result<(Vec<i64>, Vec<[Size<'c>; 2]>)> {
    let (blocks, edges_input) = match op.has_input("block_shape") {
        true => (int_vector(op, 1)?, 2),
        false => (x.size_array::<4>().and(block_size(op)).map(|size| vec![size; 2])?, 1),
    };
    let valid = blocks.len() < x.rank() && blocks.iter().all(|&size| size > 0);
    ensure!(valid, "blocks of shape {blocks:?} do not fit {x}");
    let edges = edge_amounts(op, edges_input, blocks.len())?;
    Ok((blocks, edges))
}

/// `[batch, h, block_h, w, block_w, ...]` becomes `[block_h, block_w, batch, h, w, ...]`.
fn space_to_batch(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (blocks, edges) = blocks_and_edges(op, x)?;
    let padding = edges
        .iter()
        .map(|&[before, after]| [before, after, 0.into()])
        .chain(std::iter::repeat([Size::from(0); 3]));
    let padding = [[Size::from(0); 3]].into_iter().chain(padding).take(x.rank()).collect_vec();
    let (x, m) = (x.pad(x.scalar_like(0), &padding)?, blocks.len());
    let (sizes, blocks) = (x.sizes(), blocks.to_sizes());
    let (batch, spatial, rest) = (sizes[0], &sizes[1..=m], &sizes[m + 1..]);
    let divisible = spatial.iter().zip(&blocks).all(|(&size, &block)| size % block == 0);
    ensure!(divisible, "the padded sizes {spatial:?} are not multiples of {blocks:?}");
    let outer = spatial.iter().zip(&blocks).map(|(&size, &block)| size / block).collect_vec();
    let split = x.reshape(
        &[batch].iter().chain(outer.iter().interleave(&blocks)).chain(rest).copied().collect_vec(),
    )?;
    let block_axes = (1..=m).map(|axis| 2 * axis).collect_vec();
    let moved = split.transpose(&[&block_axes[..], &split.other_axes(&block_axes)].concat())?;
    op.result(moved.reshape(&[&[batch * blocks.into_iter().product::<Size>()], &outer[..], rest].concat())?)
}

/// The inverse of [`space_to_batch`].
fn batch_to_space(op: &Op) -> Lowered {
    let x = op.input(0)?;
    let (blocks, edges) = blocks_and_edges(op, x)?;
    let (m, all) = (blocks.len(), x.size(0)?);
    let batch = blocks.iter().try_fold(all, |batch, &block| (batch % block == 0).then_some(batch / block));
    let batch =
        batch.ok_or_else(|| invalid!("a batch of {all} does not divide into blocks of {blocks:?}"))?;
    let split = x.reshape(&[&blocks.to_sizes()[..], &[batch], &x.sizes()[1..]].concat())?;
    let order = (m + 1..=2 * m).interleave(0..m).chain(2 * m + 1..split.rank());
    let moved = split.transpose(&[m].into_iter().chain(order).collect_vec())?;
    let spatial = x.sizes()[1..=m].iter().zip(&blocks).map(|(&size, &block)| size * block).collect_vec();
    let merged = moved.reshape(&[&[batch], &spatial[..], &x.sizes()[m + 1..]].concat())?;
    let (mut starts, mut limits) = (vec![Size::from(0); x.rank()], merged.sizes());
    for (axis, [before, after]) in (1..).zip(edges) {
        (starts[axis], limits[axis]) = (before, limits[axis] - after);
    }
    op.result(merged.slice(&starts, &limits, &vec![1; x.rank()])?)
}

/// Applies a function of NHWC images to the input, in whatever format that has.
fn in_nhwc<'c>(op: &Op<'c>, apply: impl FnOnce(Value<'c>) -> Result<Value<'c>>) -> Lowered {
    let x = op.input(0)?;
    op.result(match op.attr::<String>("data_format")?.as_str() {
        "NHWC" => apply(x)?,
        "NCHW" => apply(x.transpose(&[0, 2, 3, 1])?)?.transpose(&[0, 3, 1, 2])?,
        "NCHW_VECT_C" => {
            let [n, groups, h, w, lanes] = x.size_array()?;
            let y = apply(x.transpose(&[0, 2, 3, 1, 4])?.reshape(&[n, h, w, groups * lanes])?)?;
            let [n, h, w, c] = y.size_array()?;
            y.reshape(&[n, h, w, c / lanes.max(1), lanes])?.transpose(&[0, 3, 1, 2, 4])?
        }
        other => return Err(invalid!("`data_format` cannot be {other}")),
    })
}

fn space_to_depth(op: &Op) -> Lowered {
    in_nhwc(op, |x| {
        let ([n, h, w, c], size) = (x.size_array()?, block_size(op)?);
        ensure!(h % size == 0 && w % size == 0, "{h} by {w} does not divide into blocks of size {size}");
        let blocks = x
            .reshape(&[n, h / size, size.into(), w / size, size.into(), c])?
            .transpose(&[0, 1, 3, 2, 4, 5])?;
        blocks.reshape(&[n, h / size, w / size, size * size * c])
    })
}

fn depth_to_space(op: &Op) -> Lowered {
    in_nhwc(op, |x| {
        let ([n, h, w, c], size) = (x.size_array()?, block_size(op)?);
        ensure!(c % (size * size) == 0, "{c} channels do not divide into blocks of {size} by {size}");
        let c = c / (size * size);
        let blocks = x.reshape(&[n, h, w, size.into(), size.into(), c])?.transpose(&[0, 1, 3, 2, 4, 5])?;
        blocks.reshape(&[n, h * size, w * size, c])
    })
}

/// The letters of the source and destination formats.
fn formats(op: &Op) -> Result<[Vec<u8>; 2]> {
    let (from, to): (String, String) = (op.attr("src_format")?, op.attr("dst_format")?);
    let permuted = from.bytes().all_unique() && from.bytes().sorted().eq(to.bytes().sorted());
    ensure!(
        permuted && matches!(from.len(), 4 | 5),
        "{from} and {to} are not orders of the same 4 or 5 axes"
    );
    Ok([from.into_bytes(), to.into_bytes()])
}

/// Where each of the letters is in `format`.
fn places(letters: &[u8], format: &[u8]) -> Vec<i64> {
    letters
        .iter()
        .flat_map(|letter| format.iter().position(|other| other == letter))
        .map(|at| at as i64)
        .collect()
}

/// As in TensorFlow's kernel, an axis below `-rank` that is no multiple of it maps as the last.
fn data_format_dim_map(op: &Op) -> Lowered {
    let (x, [from, to]) = (op.input(0)?, formats(op)?);
    let rank = from.len() as i64;
    let axis = (x + rank) % rank;
    op.result(op.b.vector(x.dtype(), &places(&from, &to))?.take(axis.lt(0).select(rank - 1, axis), 0)?)
}

/// The input has a number or a pair for each axis, or for each spatial axis.
fn data_format_vec_permute(op: &Op) -> Lowered {
    let (x, mut formats) = (op.input(0)?, formats(op)?);
    ensure!(matches!(x.dims(), [_] | [_, 2]), "the input is {x}, expected a vector or a list of pairs");
    let length = x.dim(0)? as usize;
    if length + 2 == formats[0].len() {
        formats.iter_mut().for_each(|format| format.retain(|letter| b"WHD"[..length].contains(letter)));
    }
    let [from, to] = formats;
    ensure!(length == from.len(), "{x} does not fit the format {}", from.escape_ascii());
    let rows: Vec<_> = places(&to, &from).into_iter().map(|at| x.slice_axis(0, at..at + 1)).try_collect()?;
    op.result(op.b.concat(&rows, 0)?)
}

pub const RULES: Rules = &[
    rule("BatchToSpace", batch_to_space),
    rule("BatchToSpaceND", batch_to_space).moves("input"),
    rule("DataFormatDimMap", data_format_dim_map),
    rule("DataFormatVecPermute", data_format_vec_permute),
    rule("DepthToSpace", depth_to_space),
    rule("SpaceToBatch", space_to_batch),
    rule("SpaceToBatchND", space_to_batch),
    rule("SpaceToDepth", space_to_depth),
];
