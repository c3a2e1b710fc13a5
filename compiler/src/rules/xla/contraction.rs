//! General products and convolutions.

use super::numbers::{ConvolutionNumbers, DotNumbers, axes, dimension_numbers, windows};
use crate::builder::{Convolution, Dot};
use crate::rules::prelude::*;

/// Both operands in the widest of their types and the result's.
fn factors<'c>(op: &Op<'c>) -> Result<[Value<'c>; 2]> {
    // This only allows a device to be less exact than it is by default.
    op.ignore(&["precision_config"]);
    Ok(widest(op.inputs()?, op.result_dtype(0)?))
}

pub fn widest([lhs, rhs]: [Value; 2], result: DType) -> [Value; 2] {
    let width = |dtype: DType| (dtype.is_complex(), dtype.is_float(), dtype.size());
    let wider = |a, b| if width(b) > width(a) { b } else { a };
    let dtype = [lhs.dtype(), rhs.dtype()].into_iter().fold(result, wider);
    [lhs.convert(dtype), rhs.convert(dtype)]
}

fn dot(op: &Op) -> Lowered {
    let ([lhs, rhs], numbers) = (factors(op)?, dimension_numbers::<DotNumbers>(op)?);
    let how = Dot {
        batch: [axes(&numbers.lhs_batch)?, axes(&numbers.rhs_batch)?],
        contract: [axes(&numbers.lhs_contracting)?, axes(&numbers.rhs_contracting)?],
    };
    op.result(lhs.dot(rhs, &how)?.convert(op.result_dtype(0)?))
}

fn convolution(op: &Op) -> Lowered {
    let ([lhs, rhs], n) = (factors(op)?, dimension_numbers::<ConvolutionNumbers>(op)?);
    let how = Convolution {
        windows: windows(op, &rhs.dims_at(&axes(&n.kernel_space)?)?, 2, 3, Some([4, 5]))?,
        feature_groups: op.int(6)?,
        batch_groups: op.optional_attr("batch_group_count")?.unwrap_or(1),
    };
    op.result(convolve(lhs, rhs, n, &how)?.convert(op.result_dtype(0)?))
}

/// A convolution in any layout.
pub fn convolve<'c>(
    lhs: Value<'c>,
    rhs: Value<'c>,
    n: ConvolutionNumbers,
    how: &Convolution,
) -> Result<Value<'c>> {
    let x = lhs.transpose(&axes(&[vec![n.input_batch], n.input_space, vec![n.input_feature]].concat())?)?;
    let kernel = rhs.transpose(&axes(&[n.kernel_space, vec![n.kernel_input, n.kernel_output]].concat())?)?;
    let y = x.convolve(kernel, how)?;
    let places = axes(&[vec![n.output_batch], n.output_space, vec![n.output_feature]].concat())?;
    y.check_axes(&places)?;
    let order = (0..places.len()).sorted_by_key(|&axis| places[axis]).collect_vec();
    y.transpose(&order)
}

pub const RULES: Rules = &[
    rule("XlaConv", convolution).multiplies("lhs rhs"),
    rule("XlaConvV2", convolution).multiplies("lhs rhs"),
    rule("XlaDot", dot).multiplies("lhs rhs"),
    rule("XlaDotV2", dot).multiplies("lhs rhs"),
];
