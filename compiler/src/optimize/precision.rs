//! The precision of matrix products and convolutions. Where none is stated, a GPU multiplies f32
//! as TF32 and a TPU as bf16.

use itertools::Itertools;
use tf2hlo_targets::Precision;
use tf2hlo_tensor::DType;

use crate::builder::Builder;
use crate::error::Result;
use crate::ir::{Attr, Cursor};
use crate::rewrite::operands;

pub fn state<'c>(b: &'c Builder<'c>, precision: Precision) -> Result<()> {
    for op in b.entry().walk() {
        if !matches!(op.name(), "stablehlo.dot_general" | "stablehlo.convolution") {
            continue;
        }
        let factors = operands::<2>(b, op)?;
        let level = match (factors[0].dtype(), precision) {
            (DType::F32, Precision::Tf32) => "HIGH",
            (DType::F32, Precision::Bf16) => {
                b.set_cursor(Cursor::Before(op));
                b.set_location(op.location());
                op.set_operands(&factors.iter().map(|x| x.convert(DType::BF16).raw()).collect_vec());
                continue;
            }
            // One pass multiplies these exactly.
            (DType::BF16, _) => continue,
            _ => "HIGHEST",
        };
        let level = Attr::Dialect("stablehlo".into(), format!("precision {level}"));
        op.set_attr("precision_config", &Attr::List(vec![level; 2]));
    }
    b.take_fault()
}
