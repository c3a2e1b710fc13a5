//! Drawing the outlines of boxes.

use tf2hlo_tensor::TensorType;

use super::truncate;
use crate::prelude::*;

/// TensorFlow's colors, which boxes take in turn. On a gray image all are white.
const COLORS: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

/// The colors as pixels of the images, from the third input if there is one that has any.
fn colors(inputs: Inputs, dtype: DType, depth: usize) -> Result<Tensor> {
    let mut samples = Vec::new();
    if inputs.0.len() > 2 {
        let given = inputs.ranked(2, 2)?;
        let width = given.dims()[1] as usize;
        ensure!(width >= depth, "`colors` is {}, expected at least {depth} channels", given.ty());
        samples.extend(given.values::<f32>()?.chunks_exact(width).flat_map(|color| &color[..depth]));
    }
    if samples.is_empty() {
        samples =
            if depth == 1 { vec![1.0] } else { COLORS.iter().flat_map(|it| it[..depth].to_vec()).collect() };
    }
    Ok(Tensor::from_scalars(TensorType::new(dtype, [samples.len() as i64]), samples)?)
}

/// A box is its top, left, bottom and right as fractions of the image. Parts outside are not drawn.
pub fn draw_boxes(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (images, boxes) = (inputs.ranked(0, 4)?, inputs.ranked(1, 3)?);
        let [batch, height, width, depth] = [0, 1, 2, 3].map(|axis| images.dims()[axis]);
        let fits = matches!(depth, 1 | 3 | 4) && images.dtype().is_float();
        ensure!(fits, "the images are {}, expected floats with 1, 3 or 4 channels", images.ty());
        let (count, corners) = (boxes.dims()[1], boxes.values::<f32>()?);
        ensure!(boxes.dims() == [batch, count, 4], "the boxes are {}, expected [{batch}, ?, 4]", boxes.ty());
        let (colors, pixel) =
            (colors(inputs, images.dtype(), depth as usize)?, depth as usize * images.dtype().size());
        if images.count() == 0 || count == 0 {
            return Ok([images.clone()]);
        }
        let drawn = Tensor::build(images.ty().clone(), |bytes| {
            bytes.copy_from_slice(images.bytes());
            let canvases = bytes.chunks_exact_mut((height * width) as usize * pixel);
            for (canvas, boxes) in canvases.zip(corners.as_chunks::<4>().0.chunks_exact(count as usize)) {
                for (corners, color) in boxes.iter().zip(colors.bytes().chunks_exact(pixel).cycle()) {
                    let [top, left, bottom, right] = std::array::from_fn(|at| {
                        truncate(corners[at] * ([height, width][at % 2] - 1) as f32)
                    });
                    let (rows, columns) =
                        (top.max(0)..=bottom.min(height - 1), left.max(0)..=right.min(width - 1));
                    let across = [top, bottom].into_iter().cartesian_product(columns.clone());
                    let outline = across.chain(rows.clone().cartesian_product([left, right]));
                    for (y, x) in outline.filter(|(y, x)| rows.contains(y) && columns.contains(x)) {
                        canvas[(y * width + x) as usize * pixel..][..pixel].copy_from_slice(color);
                    }
                }
            }
            Result::<()>::Ok(())
        });
        Ok([drawn?])
    })
}
