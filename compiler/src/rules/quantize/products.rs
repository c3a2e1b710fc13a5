//! Matrix products and convolutions of uniformly quantized tensors, summed in `i32`.

use itertools::izip;
use prost::Message;

use super::channels::Channels;
use super::exact::Exact;
use super::uniform::{LHS, OUTPUT, RHS, Uniform, steps_of};
use crate::builder::{Convolution, Window};
use crate::ir::Attr;
use crate::rules::prelude::*;

/// The message in the attribute `dimension_numbers`.
#[derive(Message)]
struct DimensionNumbers {
    #[prost(int64, tag = "1")]
    input_batch: i64,
    #[prost(int64, tag = "2")]
    input_feature: i64,
    #[prost(int64, repeated, tag = "3")]
    input_space: Vec<i64>,
    #[prost(int64, tag = "4")]
    kernel_input: i64,
    #[prost(int64, tag = "5")]
    kernel_output: i64,
    #[prost(int64, repeated, tag = "6")]
    kernel_space: Vec<i64>,
    #[prost(int64, tag = "7")]
    output_batch: i64,
    #[prost(int64, tag = "8")]
    output_feature: i64,
    #[prost(int64, repeated, tag = "9")]
    output_space: Vec<i64>,
}

/// The permutations that take each tensor to the layout of [`Convolution`], which without spatial
/// axes is that of a matrix product.
struct Layout {
    input: Vec<usize>,
    kernel: Vec<usize>,
    output: Vec<usize>,
}

impl Layout {
    fn of(op: &Op, rank: usize) -> Result<Self> {
        let Some(Attr::Str(bytes)) = op.optional_attr("dimension_numbers")? else {
            return Ok(Self { input: vec![0, 1], kernel: vec![0, 1], output: vec![0, 1] });
        };
        ensure!(rank > 2, "the input has rank {rank}, expected 3 or more");
        let given =
            DimensionNumbers::decode(&*bytes).map_err(|why| invalid!("`dimension_numbers`: {why}"))?;
        if given.input_space.is_empty() {
            let image = [0].into_iter().chain(2..rank).chain([1]).collect_vec();
            return Ok(Self {
                input: image.clone(),
                kernel: (2..rank).chain([1, 0]).collect(),
                output: image,
            });
        }
        let permutation = |parts: [&[i64]; 3]| {
            let axes = parts.concat();
            ensure!(
                axes.iter().copied().sorted().eq(0..rank as i64),
                "{axes:?} are not the axes of rank {rank}"
            );
            Ok(axes.into_iter().map(|axis| axis as usize).collect())
        };
        Ok(Self {
            input: permutation([&[given.input_batch], &given.input_space, &[given.input_feature]])?,
            kernel: permutation([&given.kernel_space, &[given.kernel_input], &[given.kernel_output]])?,
            output: permutation([&[given.output_batch], &given.output_space, &[given.output_feature]])?,
        })
    }

    /// The product of operands whose zero points are subtracted, so that padding is zero.
    fn multiply<'c>(&self, op: &Op<'c>, x: Value<'c>, kernel: Value<'c>) -> Result<Value<'c>> {
        let (x, kernel) = (x.transpose(&self.input)?, kernel.transpose(&self.kernel)?);
        let sums =
            if x.rank() == 2 { x.matmul(kernel)? } else { x.convolve(kernel, &convolution(op, x, kernel)?)? };
        sums.transpose(&(0..sums.rank()).sorted_by_key(|&axis| self.output[axis]).collect_vec())
    }

    /// The kernel's scales, aligned with the output features of `sums`.
    fn kernel_scale<'c>(&self, kernel: Uniform<'c>, sums: Value<'c>) -> Result<Value<'c>> {
        let Some(axis) = kernel.channels.axis else { return Ok(kernel.scale) };
        ensure!(self.kernel.last() == Some(&axis), "`rhs` can be quantized only along its output features");
        Channels::new(&sums.sizes(), self.output[sums.rank() - 1] as i64)?.align(kernel.scale)
    }
}

fn convolution(op: &Op, x: Value, kernel: Value) -> Result<Convolution> {
    let space = x.rank() - 2;
    let list = |name: &'static str, length: usize, least: i64| {
        let given: Vec<i64> = op.attr(name)?;
        let in_range = given.iter().all(|amount| (least..=i32::MAX.into()).contains(amount));
        ensure!(in_range && [0, length].contains(&given.len()), "`{name}` cannot be {given:?}");
        Ok(if given.is_empty() { vec![least; length] } else { given })
    };
    let padding: String = op.attr("padding")?;
    let fits = match op.attr::<Vec<i64>>("explicit_padding")?.is_empty() {
        true => matches!(padding.as_str(), "SAME" | "VALID"),
        false => padding == "EXPLICIT",
    };
    ensure!(fits, "`padding` {padding} does not go with `explicit_padding`");
    let axes = izip!(
        &x.dims()[1..],
        kernel.dims(),
        list("window_strides", space, 1)?,
        list("lhs_dilation", space, 1)?,
        list("rhs_dilation", space, 1)?,
        list("explicit_padding", 2 * space, 0)?.into_iter().tuples(),
    );
    let windows = axes.map(|(&length, &size, stride, base_dilation, dilation, (before, after))| {
        let window = Window { size, stride, padding: [before, after], base_dilation, dilation };
        if padding != "SAME" {
            return window;
        }
        let spread = |count: i64, gap: i64| (count - 1).saturating_mul(gap);
        let total = (spread(size, dilation) - spread(length.max(1), base_dilation) % stride).max(0);
        Window { padding: [total / 2, total - total / 2], ..window }
    });
    let (feature_groups, batch_groups) = (op.attr("feature_group_count")?, op.attr("batch_group_count")?);
    if batch_groups > 1 && (feature_groups > 1 || !op.has_input("lhs_scales")) {
        return Err(unsupported!("batch groups are not supported with feature groups or a float input"));
    }
    Ok(Convolution { windows: windows.collect(), feature_groups, batch_groups })
}

fn quantized(op: &Op) -> Lowered {
    let [x, kernel] = op.inputs()?;
    let layout = Layout::of(op, x.rank())?;
    let (left, right) = (Uniform::read(op, 2, LHS, &x.sizes())?, Uniform::read(op, 4, RHS, &kernel.sizes())?);
    ensure!(left.channels.axis.is_none(), "`lhs` must be quantized as a whole");
    let sums = layout.multiply(op, left.centered(x), right.centered(kernel))?;
    let (to, kernel_scale) =
        (Uniform::read(op, 6, OUTPUT, &sums.sizes())?, layout.kernel_scale(right, sums)?);
    let fits = [0, kernel_scale.rank()].contains(&to.scale.rank());
    ensure!(fits, "the result can be quantized only as a whole or like `rhs`");
    let scale = left.scale.convert(DType::F64).times(kernel_scale.convert(DType::F64));
    op.result(to.finish(op, to.rescale(op, sums, scale)?)?)
}

/// Quantizes each example to 8 bits over its own range. Gives the steps from zero and their size.
fn quantize_examples(x: Value, examples: Channels) -> Result<[Value; 2]> {
    const FIRST: f64 = -128.0;
    const LAST: f64 = 127.0;
    let min = examples.align(x.reduce_min(&examples.others())?)?.min(0).convert(DType::F64);
    let max = examples.align(x.reduce_max(&examples.others())?)?.max(0).convert(DType::F64);
    let scale = (max - min).over(LAST - FIRST).convert(DType::F32);
    let inverse = ((LAST - FIRST) / (max - min)).convert(DType::F32);
    let [below, above] = [min, max].map(|end| end.over(scale.convert(DType::F64)));
    let zero_point = (below.abs() - FIRST).lt(above.abs() + LAST).select(FIRST - below, LAST - above);
    let zero_point = zero_point.clamp(FIRST, LAST).round_away().convert(DType::I32);
    let steps = (steps_of(x, inverse, zero_point) + zero_point).clamp(FIRST, LAST) - zero_point;
    let is_flat = scale.eq(0) | !inverse.is_finite();
    Ok([is_flat.select(0, steps), is_flat.select(1, scale)])
}

/// A float input and result, with a quantized kernel.
fn hybrid(op: &Op) -> Lowered {
    let [x, kernel] = op.inputs()?;
    let (layout, right) = (Layout::of(op, x.rank())?, Uniform::read(op, 2, RHS, &kernel.sizes())?);
    let [steps, scale] = quantize_examples(x, Channels::new(&x.sizes(), layout.input[0] as i64)?)?;
    let sums = layout.multiply(op, steps, right.centered(kernel))?;
    let scale = Channels::new(&sums.sizes(), layout.output[0] as i64)?.align(scale)?;
    op.result(sums.convert(DType::F32) * scale * layout.kernel_scale(right, sums)?)
}

pub const RULES: Rules = &[
    rule("UniformQuantizedConvolution", quantized),
    rule("UniformQuantizedConvolutionHybrid", hybrid),
    rule("UniformQuantizedDot", quantized),
    rule("UniformQuantizedDotHybrid", hybrid),
];
