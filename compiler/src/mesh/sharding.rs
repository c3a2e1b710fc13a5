//! XLA's shardings: reading them from TensorFlow's attributes, and writing them for XLA.

use itertools::Itertools;
use prost::Message;
use tf2hlo_program::Layout;

use crate::builder::Value;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::Operation;
use crate::ir::hlo::Hlo;

/// The fields of XLA's `OpSharding` that describe one array.
#[derive(Message)]
struct Proto {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    grid: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    last_axis_copies: bool,
    #[prost(int32, repeated, tag = "8")]
    last_axis_kinds: Vec<i32>,
    /// Stands for `devices`, as the numbers from 0 in this shape, transposed.
    #[prost(int64, repeated, tag = "9")]
    iota_dims: Vec<i64>,
    #[prost(int32, repeated, tag = "10")]
    iota_order: Vec<i32>,
}

const REPLICATED: i32 = 0;
const ONE_DEVICE: i32 = 1;
const TILED: i32 = 3;

/// The layout over `devices` that a serialized sharding means. One for fewer devices is repeated.
pub fn parse(bytes: &[u8], rank: usize, devices: usize) -> Result<Layout> {
    let proto = Proto::decode(bytes).map_err(|_| invalid!("its sharding is not a serialized OpSharding"))?;
    if let REPLICATED | ONE_DEVICE = proto.kind {
        return Ok(Layout::whole(devices));
    }
    if proto.kind != TILED || proto.last_axis_kinds.iter().any(|&kind| kind != REPLICATED) {
        return Err(unsupported!("only replicated and tiled shardings are supported"));
    }
    let (grid, extra) = (&proto.grid, usize::from(proto.last_axis_copies) + proto.last_axis_kinds.len());
    ensure!(grid.len() == rank + extra, "its sharding {grid:?} does not fit a tensor of rank {rank}");
    let count = product(grid).ok_or_else(|| invalid!("its sharding {grid:?} has no tiles"))?;
    ensure!(
        devices.is_multiple_of(count),
        "its sharding is for {count} devices, and there are {devices}\nhelp: pass --partitions {count}"
    );
    let order =
        if proto.iota_dims.is_empty() { Some(proto.devices.clone()) } else { transposed_iota(&proto, count) };
    let order = order.filter(|order| order.iter().copied().sorted().eq(0..count as i64));
    let order = order
        .ok_or_else(|| invalid!("its sharding must name each of the devices 0 to {} once", count - 1))?;
    let copies = product(&grid[rank..]).unwrap_or(1);
    let tiles = (0..count).sorted_by_key(|&place| order[place]).map(|place| Some(place / copies));
    Ok(Layout { grid: grid[..rank].to_vec(), tiles: tiles.cycle().take(devices).collect() })
}

/// The number of tiles in a grid, if it has any.
pub fn product(sizes: &[i64]) -> Option<usize> {
    sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.try_into().ok().filter(|&n| n > 0)?))
}

fn transposed_iota(proto: &Proto, count: usize) -> Option<Vec<i64>> {
    let (dims, order) = (&proto.iota_dims, &proto.iota_order);
    (product(dims)? == count && order.iter().copied().sorted().eq(0..dims.len() as i32)).then_some(())?;
    let steps = |&axis: &i32| {
        let stride: i64 = dims[axis as usize + 1..].iter().product();
        (0..dims[axis as usize]).map(move |index| index * stride)
    };
    Some(order.iter().map(steps).multi_cartesian_product().map(|steps| steps.iter().sum()).collect())
}

/// Cuts one axis into `parts`. Each run of `every` devices has the same part.
pub fn along(axis: usize, rank: usize, parts: usize, every: usize, devices: usize) -> Layout {
    let grid = (0..rank).map(|other| if other == axis { parts as i64 } else { 1 }).collect();
    Layout { grid, tiles: (0..devices).map(|device| Some(device / every % parts)).collect() }
}

/// As in `{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}`.
pub fn text(layout: &Layout) -> String {
    let (tiles, devices) = (layout.grid.iter().product::<i64>(), layout.tiles.len());
    let grid = layout.grid.iter().join(",");
    let order = (0..devices).sorted_by_key(|&device| layout.tiles[device]).join(",");
    match devices as i64 / tiles {
        _ if tiles == 1 => "{replicated}".to_owned(),
        1 => format!("{{devices=[{grid}]{order}}}"),
        copies => format!("{{devices=[{grid},{copies}]{order} last_tile_dim_replicate}}"),
    }
}

/// The same value, which the partitioner must lay out like this. It may cut the `open` axes further.
pub fn constrain<'c>(x: Value<'c>, layout: &Layout, open: &[usize]) -> Value<'c> {
    let options =
        if open.is_empty() { String::new() } else { format!("unspecified_dims=[{}]", open.iter().join(",")) };
    x.builder().unchecked(Hlo::Sharding { operand: x, sharding: text(layout), options }, x.ty().clone())
}

/// The layout that an op of [`constrain`] asks for.
pub fn constraint(op: Operation, devices: usize) -> Option<Layout> {
    let Hlo::Sharding { sharding: text, .. } = op.view() else { return None };
    let Some((grid, order)) = text.strip_prefix("{devices=[").and_then(|rest| rest.split_once(']')) else {
        return Some(Layout::whole(devices));
    };
    let numbers = |list: &str| list.split(',').filter_map(|number| number.parse().ok()).collect_vec();
    let proto = Proto {
        kind: TILED,
        grid: numbers(grid),
        devices: numbers(order.split([' ', '}']).next()?),
        last_axis_copies: order.contains("last_tile_dim_replicate"),
        ..Proto::default()
    };
    parse(&proto.encode_to_vec(), op.results()[0].tensor_type()?.dims.len(), devices).ok()
}
