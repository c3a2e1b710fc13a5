//! Interleaving the phases of a transposed convolution on a padded image, where XLA would copy the
//! padding too.

use tf2hlo_kernels::{Axis, Kernel, Method};
use tf2hlo_tensor::{DType, Tensor};

use super::epilogue::Epilogue;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Hlo;
use crate::optimize::masks::{Length, sizes_operand};

/// There are `steps` phases on each axis. The result has the sizes `dims`, of which `sizes` are true.
pub fn interleave<'c>(
    mut phases: Vec<Value<'c>>,
    steps: [i64; 2],
    sizes: [Length<'c>; 3],
    dims: &[i64],
) -> Result<Value<'c>> {
    let (b, own, [batch, height, width]) = (phases[0].builder(), phases[0].dims(), sizes);
    let axes = [0, 1].map(|axis| Axis { taps: steps[axis] as usize, ..Axis::unit(own[axis + 1] as usize) });
    let kernel = Kernel { parts: phases.len(), ..Kernel::new(Method::Interleave, axes) };
    phases.push(b.full(DType::F32, &[1, 1, 1, dims[3]], -0.0)?);
    phases.extend(sizes_operand(b, &[batch, height, width, height, width])?);
    b.call_kernel(kernel.encode(), &phases, dims)
}

/// Gives a call from [`interleave`] the bias and the activation that follow it.
pub fn take_epilogue(result: Value) -> Result<()> {
    let Hlo::Kernel { mut operands, code } = result.view() else { return Ok(()) };
    let Some(kernel) = Kernel::decode(&code).filter(|it| it.method == Method::Interleave) else {
        return Ok(());
    };
    let (epilogue, sizes) =
        (Epilogue::after(result, result.dim(3)?, false)?, operands.get(kernel.parts + 1).copied());
    operands.truncate(kernel.parts);
    operands.push(result.builder().constant(&Tensor::new(&[1, 1, 1, result.dim(3)?], &epilogue.bias)?)?);
    epilogue.replace(kernel, operands, None, sizes, result.dims())
}
