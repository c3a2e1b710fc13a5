//! Matrix products and convolutions.

use itertools::{Itertools, iproduct, izip};
use tf2hlo_tensor::axes::other_axes;
use tf2hlo_tensor::strided::positions_along;
use tf2hlo_tensor::{DType, Scalar, Tensor, TensorType};

use super::Evaluated;
use super::reduction::{Windows, elements};
use super::scalar::{Function, flush, least_normal};
use crate::ir::hlo::{Convolution, Dot, Elementwise, Window};

/// The elements of two operands.
enum Factors {
    /// These are summed in f64, and rounded once.
    Floats([Vec<f64>; 2], f64),
    Others(Vec<Vec<Scalar>>, [Function; 2]),
}

impl Factors {
    fn new(x: &[Tensor], dtype: DType) -> Evaluated<'static, Self> {
        if dtype.is_float() {
            let least = least_normal(dtype);
            let floats = |x: &Tensor| x.scalars().map(|x| flush(x.to_f64(), least)).collect();
            return Ok(Self::Floats([floats(&x[0]), floats(&x[1])], least));
        }
        Ok(Self::Others(
            elements(x),
            [Function::arithmetic(Elementwise::Add, dtype)?, Function::arithmetic(Elementwise::Mul, dtype)?],
        ))
    }

    /// The sum over `k` of `a[left + offsets[0][k]] * b[right + offsets[1][k]]`.
    fn sum(&self, left: i64, right: i64, offsets: &[Vec<i64>; 2]) -> Scalar {
        let pairs = izip!(&offsets[0], &offsets[1]).map(|(i, j)| ((left + i) as usize, (right + j) as usize));
        match self {
            Self::Floats([a, b], least) => {
                flush(pairs.fold(0.0, |sum, (i, j)| sum + a[i] * b[j]), *least).into()
            }
            Self::Others(x, [add, multiply]) => (pairs.map(|(i, j)| multiply.combine(x[0][i], x[1][j])))
                .tree_reduce(|a, b| add.combine(a, b))
                .unwrap_or(0.into()),
        }
    }
}

pub fn dot<'c>(how: &Dot, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let factors = Factors::new(x, ty.dtype)?;
    let [batch, contract] = [&how.batch, &how.contract]
        .map(|axes| [0, 1].map(|side| positions_along(x[side].dims(), &axes[side])));
    let free = [0, 1].map(|side| {
        let used = how.used(side);
        positions_along(x[side].dims(), &other_axes(x[side].dims().len(), &used))
    });
    let sums = iproduct!(izip!(&batch[0], &batch[1]), &free[0], &free[1])
        .map(|((left, right), row, column)| factors.sum(left + row, right + column, &contract));
    Ok(Tensor::from_scalars(ty.clone(), sums)?)
}

/// In the builder's layout: `[batch, space..., in]` by `[space..., in / groups, out]`.
pub fn convolution<'c>(how: &Convolution, x: &[Tensor], ty: &TensorType) -> Evaluated<'c> {
    let (kernel, last) = (x[1].dims(), ty.dims.len() - 1);
    let &Convolution { feature_groups, batch_groups, .. } = how;
    let (inputs, outputs) = (kernel[last - 1], kernel[last]);

    // A window spans one image, the kernel's taps, and the channels of one group.
    let channels = Window { size: inputs, stride: inputs, ..Window::UNIT };
    let counts = [&[x[0].dims()[0]], &ty.dims[1..last], &[feature_groups]].concat();
    let windows =
        Windows { axes: &[&[Window::UNIT], &how.windows[..], &[channels]].concat(), counts: &counts };
    let zero = Tensor::from_scalars(TensorType::new(x[0].dtype(), []), [0])?;
    let factors = Factors::new(&[windows.pad(&x[0], &zero)?, x[1].clone()], ty.dtype)?;
    let [starts, taps] = windows.positions();
    let offsets = [taps, positions_along(kernel, &(0..last).collect_vec())];

    let (pixels, per_group) =
        (ty.dims[..last].iter().product::<i64>(), outputs / feature_groups / batch_groups);
    let sums = iproduct!(0..pixels, 0..outputs).map(|(pixel, output)| {
        let group = output / per_group;
        let window = if batch_groups > 1 { group * pixels + pixel } else { pixel * feature_groups + group };
        factors.sum(starts[window as usize], output, &offsets)
    });
    Ok(Tensor::from_scalars(ty.clone(), sums)?)
}
