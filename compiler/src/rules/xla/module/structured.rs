//! The module's ops that make, move and contract tensors. One whose name starts with `dynamic`
//! mostly takes as an operand what its namesake has as an attribute.

use itertools::izip;
use tf2hlo_tensor::TensorType;

use super::step::{Step, ints};
use crate::builder::{Convolution, Dot, Gather};
use crate::ir::hlo::{Elementwise, FftKind, Hlo};
use crate::rules::prelude::*;
use crate::rules::xla::contraction::{convolve, widest};
use crate::rules::xla::movement::index_vectors;
use crate::rules::xla::numbers::{ConvolutionNumbers, IndexNumbers, axes, windows_of};

/// None if the op is not one of these.
pub fn lower<'c>(step: &Step<'_, '_, 'c>, name: &str) -> Result<Option<Value<'c>>> {
    let (b, x, list) = (step.b, || step.input(0), |name| step.attr(name)?.ints());
    let after = |count| step.inputs.get(count..).unwrap_or_default();
    let iota = |dims: &[i64]| b.iota(step.result_dtype()?, dims, step.attr("iota_dimension")?.axis()?);
    let broadcast = |dims: &[i64]| x()?.broadcast_in_dim(dims, &axes(&list("broadcast_dimensions")?)?);
    Ok(Some(match name {
        "constant" => constant(step)?,
        "get_dimension_size" => {
            let size = x()?.dim(step.attr("dimension")?.axis()?)?;
            b.scalar(DType::I32, i32::try_from(size).map_err(|_| invalid!("the size {size} is no i32"))?)
        }
        "iota" => iota(&step.result_type()?.dims)?,
        "dynamic_iota" => iota(&step.ints(0)?)?,
        "reshape" => x()?.reshape(&step.result_type()?.dims)?,
        "dynamic_reshape" => x()?.reshape(&step.ints(1)?)?,
        "broadcast_in_dim" => broadcast(&step.result_type()?.dims)?,
        "dynamic_broadcast_in_dim" => broadcast(&step.ints(1)?)?,
        "transpose" => x()?.transpose(&axes(&list("permutation")?)?)?,
        "reverse" => x()?.reverse(&axes(&list("dimensions")?)?)?,
        "concatenate" => b.concat(&step.inputs, step.attr("dimension")?.axis()?)?,
        "slice" => x()?.slice(&list("start_indices")?, &list("limit_indices")?, &list("strides")?)?,
        "real_dynamic_slice" => slice(step)?,
        "dynamic_slice" => x()?.dynamic_slice(after(1), &list("slice_sizes")?)?,
        "dynamic_update_slice" => x()?.dynamic_update_slice(step.input(1)?, after(2))?,
        "pad" => {
            pad(step, [list("edge_padding_low")?, list("edge_padding_high")?, list("interior_padding")?])?
        }
        "dynamic_pad" => pad(step, [step.ints(2)?, step.ints(3)?, step.ints(4)?])?,
        "gather" => gather(step, list("slice_sizes")?)?,
        "dynamic_gather" => gather(step, step.ints(2)?)?,
        "dot" => product(step, &Dot::over(x()?.axis(-1)?, 0))?,
        "dot_general" => dot(step)?,
        "convolution" => convolution(step, list("padding")?)?,
        "dynamic_conv" => convolution(step, step.ints(2)?)?,
        "fft" => fft(step, x()?)?,
        "cholesky" => cholesky(step, x()?)?,
        "triangular_solve" => triangular_solve(step, x()?, step.input(1)?)?,
        _ => return Ok(None),
    }))
}

fn constant<'c>(step: &Step<'_, '_, 'c>) -> Result<Value<'c>> {
    let (attribute, weights) = (step.attr("value")?, &step.module.weights);
    if let Some(&weight) = weights.borrow().get(&attribute.index) {
        return Ok(weight);
    }
    let (ty, elements) = attribute.tensor()?;
    let value = step.b.constant(&elements)?.broadcast_to(&ty.dims)?;
    if value.raw().producer().is_none() {
        weights.borrow_mut().insert(attribute.index, value);
    }
    Ok(value)
}

/// Where the data decide the start, the limit must be that start plus the sizes.
fn slice<'c>(step: &Step<'_, '_, 'c>) -> Result<Value<'c>> {
    let (x, starts, limits, strides) = (step.input(0)?, step.input(1)?, step.input(2)?, step.ints(3)?);
    match limits.made_by(Elementwise::Add) {
        Some([start, sizes]) if start.raw() == starts.raw() && strides.iter().all(|&stride| stride == 1) => {
            let starts: Vec<_> = (0..x.rank() as i64).map(|axis| starts.index_axis(0, axis)).try_collect()?;
            x.dynamic_slice(&starts, &ints(sizes)?)
        }
        _ => x.slice(&ints(starts)?, &ints(limits)?, &strides),
    }
}

fn pad<'c>(step: &Step<'_, '_, 'c>, [low, high, interior]: [Vec<i64>; 3]) -> Result<Value<'c>> {
    ensure!(low.len() == high.len() && low.len() == interior.len(), "the paddings differ in length");
    step.input(0)?.pad(step.input(1)?, &izip!(low, high, interior).map(Into::into).collect_vec())
}

/// From the attributes of these names, in the order of the fields.
pub fn index_numbers(step: &Step, names: [&str; 5]) -> Result<IndexNumbers> {
    let [window, collapsed, index_map, operand_batch, indices_batch] = names.map(|name| step.list(name));
    Ok(IndexNumbers {
        window: window?,
        collapsed: collapsed?,
        index_map: index_map?,
        index_vector_axis: step.attr("index_vector_dim")?.int()?,
        operand_batch: operand_batch?,
        indices_batch: indices_batch?,
    })
}

fn gather<'c>(step: &Step<'_, '_, 'c>, slice_sizes: Vec<i64>) -> Result<Value<'c>> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    let (x, numbers) = (step.input(0)?, index_numbers(step, names)?);
    let (indices, start_index_map, collapsed_slice_dims) = index_vectors(x, step.input(1)?, &numbers)?;
    x.gather(
        indices,
        &Gather { offset_dims: axes(&numbers.window)?, collapsed_slice_dims, start_index_map, slice_sizes },
    )
}

fn product<'c>(step: &Step<'_, '_, 'c>, how: &Dot) -> Result<Value<'c>> {
    let dtype = step.result_dtype()?;
    // A sum of products of truths is true if their count is not zero.
    let [x, y] =
        widest([step.input(0)?, step.input(1)?], if dtype == DType::Bool { DType::I32 } else { dtype });
    Ok(x.dot(y, how)?.convert(dtype))
}

fn dot<'c>(step: &Step<'_, '_, 'c>) -> Result<Value<'c>> {
    if !step.optional("lhs_precision_type")?.map_or(Ok(true), |ty| ty.is_none())? {
        return Err(unsupported!("it asks for a particular algorithm"));
    }
    let sides = |kind| -> Result<_> {
        let side = |side| step.attr(&format!("{side}_{kind}_dimensions"))?.axes();
        Ok([side("lhs")?, side("rhs")?])
    };
    product(step, &Dot { batch: sides("batching")?, contract: sides("contracting")? })
}

fn convolution<'c>(step: &Step<'_, '_, 'c>, padding: Vec<i64>) -> Result<Value<'c>> {
    let (int, dtype) = (|name| step.attr(name)?.int(), step.result_dtype()?);
    let numbers = ConvolutionNumbers {
        kernel_input: int("kernel_input_feature_dimension")?,
        kernel_output: int("kernel_output_feature_dimension")?,
        kernel_space: step.list("kernel_spatial_dimensions")?,
        input_batch: int("input_batch_dimension")?,
        input_feature: int("input_feature_dimension")?,
        output_batch: int("output_batch_dimension")?,
        output_feature: int("output_feature_dimension")?,
        input_space: step.list("input_spatial_dimensions")?,
        output_space: step.list("output_spatial_dimensions")?,
    };
    let ([x, kernel], space) =
        (widest([step.input(0)?, step.input(1)?], dtype), axes(&numbers.kernel_space)?);
    let lists =
        [step.list("window_strides")?, padding, step.list("lhs_dilation")?, step.list("rhs_dilation")?];
    let how = Convolution {
        windows: windows_of(&kernel.dims_at(&space)?, lists)?,
        feature_groups: int("feature_group_count")?,
        batch_groups: int("batch_group_count")?,
    };
    let reversed =
        izip!(space, step.list("window_reversal")?).filter_map(|(axis, flag)| (flag != 0).then_some(axis));
    Ok(convolve(x, kernel.reverse(&reversed.collect_vec())?, numbers, &how)?.convert(dtype))
}

fn check_square(a: Value) -> Lowered {
    let is_square = matches!(a.dims(), [.., rows, columns] if rows == columns);
    ensure!(is_square && (a.dtype().is_float() || a.dtype().is_complex()), "{a} is not square matrices");
    Ok(())
}

fn transposed(x: Value<'_>) -> Result<Value<'_>> {
    x.move_axis(x.axis(-1)?, x.axis(-2)?)
}

fn cholesky<'c>(step: &Step<'_, '_, 'c>, a: Value<'c>) -> Result<Value<'c>> {
    check_square(a)?;
    let factor = |a: Value<'c>| step.b.op1(Hlo::Cholesky(a), a.ty().clone());
    if step.attr("lower")?.flag()? { factor(a) } else { transposed(factor(transposed(a)?)?) }
}

/// `x a = b` is `a' x' = b'`, so every form is a solve from the left.
fn triangular_solve<'c>(step: &Step<'_, '_, 'c>, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
    check_square(a)?;
    let [is_left, lower, unit_diagonal] =
        ["left_side", "lower", "unit_diagonal"].map(|name| step.attr(name)?.flag());
    let forms = [None, Some((false, false)), Some((true, false)), Some((true, true))];
    let form = step.attr("transpose_a")?.case("transpose", &forms)?;
    let ((transposes, conjugates), is_left) =
        (form.ok_or_else(|| invalid!("`transpose_a` is not valid"))?, is_left?);
    let flips = transposes == is_left;
    let a = if conjugates && a.dtype().is_complex() { a.conj() } else { a };
    let (matrix, right) = (if flips { transposed(a)? } else { a }, if is_left { b } else { transposed(b)? });
    let fits = right.dtype() == a.dtype()
        && right.dims().split_last().map(|it| it.1) == a.dims().split_last().map(|it| it.1);
    ensure!(fits, "{b} does not fit {a}");
    let solve = Hlo::TriangularSolve { matrix, right, lower: lower? != flips, unit_diagonal: unit_diagonal? };
    let x = step.b.op1(solve, right.ty().clone())?;
    if is_left { Ok(x) } else { transposed(x) }
}

/// The real transforms keep only the first half of the last axis of the spectrum.
fn fft<'c>(step: &Step<'_, '_, 'c>, x: Value<'c>) -> Result<Value<'c>> {
    let (kind, lengths) = (step.attr("fft_type")?.case("fft_type", FftKind::ALL)?, step.list("fft_length")?);
    let (mut half, dtype) = (lengths.clone(), step.result_dtype()?);
    if let Some(last @ 1..) = half.last_mut() {
        *last = *last / 2 + 1;
    }
    let (from, to, fits) = match kind {
        FftKind::Real => (&lengths, &half, dtype.is_complex() && x.dtype() == dtype.real()),
        FftKind::RealInverse => (&half, &lengths, x.dtype().is_complex() && dtype == x.dtype().real()),
        _ => (&lengths, &lengths, dtype.is_complex() && x.dtype() == dtype),
    };
    let batch = x.dims().strip_suffix(&from[..]).filter(|_| fits && (1..=3).contains(&lengths.len()));
    let dims =
        [batch.ok_or_else(|| invalid!("{x} has no {} of lengths {lengths:?}", kind.text()))?, to].concat();
    if x.count() == 0 {
        return step.b.full(dtype, &dims, 0);
    }
    step.b.op1(Hlo::Fft { operand: x, kind, lengths }, TensorType::new(dtype, dims))
}
