//! Matrix products.

use super::einsum::einsum;
use crate::builder::Dot;
use crate::rules::prelude::*;
use crate::rules::reduce::order::{Best, top_k};

/// The product of two matrices, either of which the op's attributes may transpose.
fn plain_product<'c>(op: &Op, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
    ensure!(a.rank() == 2 && b.rank() == 2, "expected two matrices, found {a} and {b}");
    let (transpose_a, transpose_b): (bool, bool) = (op.attr("transpose_a")?, op.attr("transpose_b")?);
    a.dot(b, &Dot::over(usize::from(!transpose_a), usize::from(transpose_b)))
}

fn mat_mul(op: &Op) -> Lowered {
    let [a, b] = op.inputs()?;
    op.result(plain_product(op, a, b)?)
}

fn sparse_mat_mul(op: &Op) -> Lowered {
    op.ignore(&["a_is_sparse", "b_is_sparse"]);
    let [a, b] = op.inputs()?;
    op.result(plain_product(op, a.widen(), b.widen())?)
}

/// A product, a bias and at most one activation, as Grappler fuses them.
fn fused_mat_mul(op: &Op) -> Lowered {
    op.ignore(&["epsilon"]);
    let ([a, b, bias], alpha) = (op.inputs()?, op.attr::<f64>("leakyrelu_alpha")?);
    let product = plain_product(op, a, b)?;
    ensure!(bias.sizes() == product.sizes()[1..], "the bias {bias} does not fit the product {product}");
    let x = product.widen() + bias.widen();
    let y = match op.attr::<Vec<String>>("fused_ops")?.join("+").as_str() {
        "BiasAdd" => x,
        "BiasAdd+Relu" => x.max(0),
        "BiasAdd+Relu6" => x.clamp(0, 6),
        "BiasAdd+Tanh" => x.tanh(),
        "BiasAdd+Sigmoid" => x.logistic(),
        "BiasAdd+Elu" => x.lt(0).select(x.expm1(), x),
        "BiasAdd+LeakyRelu" => x.lt(0).select(x * alpha, x),
        "BiasAdd+GeluExact" => 0.5 * x * (1.0 + (x * std::f64::consts::FRAC_1_SQRT_2).erf()),
        "BiasAdd+GeluApproximate" => {
            0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
        other => return Err(unsupported!("the fusion `{other}` is not supported")),
    };
    op.result(y.convert(a.dtype()))
}

/// The batch axes broadcast, and both operands take the result's type first.
fn batch_mat_mul(op: &Op) -> Lowered {
    let dtype = op.result_dtype(0)?;
    let [x, y] = op.inputs()?.map(|operand| operand.convert(dtype));
    let (x, left) = if op.attr("adj_x")? { (x.conj(), "...ki") } else { (x, "...ik") };
    let (y, right) = if op.attr("adj_y")? { (y.conj(), "...jk") } else { (y, "...kj") };
    op.result(einsum(&format!("{left},{right}->...ij"), &[x, y])?)
}

fn batch_mat_mul_v1(op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    ensure!(
        x.trailing_sizes::<2>()?.0 == y.trailing_sizes::<2>()?.0,
        "the batch sizes of {x} and {y} differ"
    );
    batch_mat_mul(op)
}

/// The `k` centers that are closest to each point, and their squared distances.
fn nearest_neighbors<'c>(op: &Op<'c>) -> Lowered {
    let [points, centers, k] = op.inputs()?;
    let ([count, _], [choices, _]) = (points.size_array()?, centers.size_array()?);
    ensure!(
        count > 0 && k.rank() == 0,
        "the points are {points} and `k` is {k}, expected some points and a scalar"
    );
    let half_norm = |x: Value<'c>| (x * x * 0.5).sum(&[1]);
    let partial = half_norm(centers)? - points.matmul(centers.transpose(&[1, 0])?)?;
    let [nearest, indices] = top_k(partial, op.size(2)?.min(choices), Best::Least)?;
    op.results([indices.convert(DType::I64), (half_norm(points)?.expand_dims(1)? + nearest) * 2.0])
}

pub const RULES: Rules = &[
    rule("BatchMatMul", batch_mat_mul_v1).multiplies("x y"),
    rule("BatchMatMulV2", batch_mat_mul).multiplies("x y"),
    rule("BatchMatMulV3", batch_mat_mul).multiplies("x y"),
    rule("MatMul", mat_mul).multiplies("a b"),
    rule("NearestNeighbors", nearest_neighbors).sized_by("k").multiplies("points centers"),
    rule("SparseMatMul", sparse_mat_mul).multiplies("a b"),
    rule("_FusedMatMul", fused_mat_mul).multiplies("a b"),
];
