//! Gather and scatter.

use itertools::Itertools;
use tf2hlo_tensor::axes::other_axes;
use tf2hlo_tensor::strided::{View, positions_along};
use tf2hlo_tensor::{Tensor, TensorType};

use super::Evaluated;
use super::scalar::Region;
use crate::ir::Block;
use crate::ir::hlo::{Gather, Scatter};

pub fn gather<'c>(how: &Gather, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (operand, size) = (&x[0], ty.dtype.size());
    let (view, kept) =
        (View::of(operand.dims()), other_axes(operand.dims().len(), &how.collapsed_slice_dims));
    let sizes = kept.iter().map(|&axis| how.slice_sizes[axis]).collect_vec();
    let slice = view.select(&kept).positions(&sizes).collect_vec();
    let targets = positions_along(&ty.dims, &how.offset_dims);
    let mut indices = x[1].scalars();
    Tensor::build(ty.clone(), |out| {
        for batch in positions_along(&ty.dims, &other_axes(ty.dims.len(), &how.offset_dims)) {
            let mut start = 0;
            for (&axis, index) in how.start_index_map.iter().zip(&mut indices) {
                let last = operand.dims()[axis] - how.slice_sizes[axis].max(1);
                start += index.to_i128().clamp(0, last.into()) as i64 * view.strides[axis];
            }
            for (to, from) in targets.iter().zip(&slice) {
                let (to, from) = ((batch + to) as usize * size, (start + from) as usize * size);
                out[to..][..size].copy_from_slice(&operand.bytes()[from..][..size]);
            }
        }
        Ok(())
    })
}

/// As in XLA, a window that is not wholly inside the operand is dropped.
pub fn scatter<'c>(how: &Scatter, combine: Block<'c>, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (combine, shape) = (Region::of(combine)?, x[2].dims());
    let (view, kept) = (View::of(&ty.dims), other_axes(ty.dims.len(), &how.inserted_window_dims));
    let mut extents = vec![1; ty.dims.len()];
    kept.iter().zip(&how.update_window_dims).for_each(|(&axis, &from)| extents[axis] = shape[from]);
    let (window, sources) =
        (view.clone().positions(&extents).collect_vec(), positions_along(shape, &how.update_window_dims));
    let (mut result, mut indices, updates) =
        (x[0].scalars().collect_vec(), x[1].scalars(), x[2].scalars().collect_vec());
    for batch in positions_along(shape, &other_axes(shape.len(), &how.update_window_dims)) {
        let mut start = Some(0);
        for (&axis, index) in how.scatter_dims_to_operand_dims.iter().zip(&mut indices) {
            let inside = (0..=(ty.dims[axis] - extents[axis]).into()).contains(&index.to_i128());
            start = start.filter(|_| inside).map(|start| start + index.to_i128() as i64 * view.strides[axis]);
        }
        let Some(start) = start else { continue };
        for (to, from) in window.iter().zip(&sources) {
            let element = &mut result[(start + to) as usize];
            *element = combine.call([*element, updates[(batch + from) as usize]])[0];
        }
    }
    Ok(Tensor::from_scalars(ty.clone(), result)?)
}
