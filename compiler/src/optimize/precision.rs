//! The precision of matrix products and convolutions. Where none is stated, a GPU multiplies f32
//! as TF32 and a TPU as bf16.

use tf2hlo_targets::Precision;
use tf2hlo_tensor::DType;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::hlo::{self, Hlo, Opcode};

pub fn state<'c>(b: &'c Builder<'c>, allowed: Option<Precision>) -> Result<()> {
    for op in b.entry().walk().into_iter().filter(|op| op.is(Opcode::Dot) || op.is(Opcode::Convolution)) {
        let (mut view, Some(result)) = (b.view(op), b.result(op)) else { continue };
        let (Hlo::Dot { left, right, precision, .. }
        | Hlo::Convolution { input: left, kernel: right, precision, .. }) = &mut view
        else {
            continue;
        };
        b.build_before(op);
        match (left.dtype(), allowed.map(|allowed| b.precision(allowed))) {
            (DType::F32, Some(Precision::Tf32)) => *precision = Some(hlo::Precision::High),
            (DType::F32, Some(Precision::Bf16)) => {
                (*left, *right) = (left.convert(DType::BF16), right.convert(DType::BF16));
            }
            // One pass multiplies these exactly.
            (DType::BF16, _) => continue,
            _ => *precision = Some(hlo::Precision::Highest),
        }
        op.replace_with(&[b.op1(view, result.ty().clone())?.raw()]);
    }
    Ok(())
}
