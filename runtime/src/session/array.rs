//! Tensors that lie on one device or over several.

use std::sync::Arc;

use itertools::Itertools;
use tf2hlo_program::Layout;
use tf2hlo_tensor::writer::assemble;
use tf2hlo_tensor::{Tensor, TensorType, strided};

use crate::device::{Engine, Object};
use crate::{Error, Result};

/// One buffer for each device of an engine that has a tile.
pub type Parts = Vec<Option<Object>>;

/// An input, a weight or a variable. Its buffers are only ever read.
pub struct Array {
    pub engine: Arc<dyn Engine>,
    pub ty: TensorType,
    pub layout: Layout,
    pub parts: Parts,
}

impl Array {
    pub fn new(engine: &Arc<dyn Engine>, tensor: &Tensor, layout: &Layout) -> Result<Arc<Self>> {
        let parts = scatter(&**engine, tensor, layout)?;
        Ok(Arc::new(Self { engine: engine.clone(), ty: tensor.ty().clone(), layout: layout.clone(), parts }))
    }

    pub fn is_laid_out(&self, engine: &Arc<dyn Engine>, layout: &Layout) -> bool {
        Arc::ptr_eq(&self.engine, engine) && self.layout == *layout
    }

    pub fn to_host(&self) -> Result<Tensor> {
        gather(&*self.engine, &self.ty, &self.layout, |device| self.parts.get(device)?.as_ref())
    }
}

/// Where a tile starts.
fn origin(layout: &Layout, mut tile: usize, tile_dims: &[i64]) -> Vec<i64> {
    let mut origin = vec![0; tile_dims.len()];
    for ((start, size), &count) in origin.iter_mut().zip(tile_dims).zip(&layout.grid).rev() {
        let count = count.max(1) as usize;
        (*start, tile) = ((tile % count) as i64 * size, tile / count);
    }
    origin
}

/// Gives each device its tile, and nothing more.
fn scatter(engine: &dyn Engine, tensor: &Tensor, layout: &Layout) -> Result<Parts> {
    let upload = |device, tile| {
        if layout.grid.is_empty() {
            return engine.upload(device, tensor);
        }
        let dims = layout.tile_dims(tensor.dims());
        engine.upload(device, &strided::block(tensor, &origin(layout, tile, &dims), &dims)?)
    };
    let tiles = layout.tiles.iter().enumerate();
    tiles.map(|(device, tile)| tile.map(|tile| upload(device, tile)).transpose()).collect()
}

/// Fetches each tile from the first device that has it.
pub fn gather<'p>(
    engine: &dyn Engine,
    ty: &TensorType,
    layout: &Layout,
    part: impl Fn(usize) -> Option<&'p Object>,
) -> Result<Tensor> {
    let mut held =
        layout.tiles.iter().enumerate().filter_map(|(device, tile)| Some(((*tile)?, part(device)?)));
    if layout.grid.is_empty() {
        let (_, buffer) = held.next().ok_or_else(|| Error::Device("no device has the tensor".into()))?;
        return engine.download(buffer, ty);
    }
    let tile_type = TensorType::new(ty.dtype, layout.tile_dims(&ty.dims));
    assemble(ty.clone(), |whole| {
        held.unique_by(|&(tile, _)| tile).try_for_each(|(tile, buffer)| {
            whole.place(&engine.download(buffer, &tile_type)?, &origin(layout, tile, &tile_type.dims))
        })
    })
}
