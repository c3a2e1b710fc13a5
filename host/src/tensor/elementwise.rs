//! Comparisons, choices, casts, and arithmetic on integers and booleans.

use std::cmp::Ordering;

use tf2hlo_tensor::with_number;

use super::prelude::*;

/// Two inputs of one type and the shape they broadcast to. Cycling through either gives its
/// elements in that shape, so a scalar is not copied.
fn operands(inputs: Inputs) -> Result<([Tensor; 2], Vec<i64>)> {
    let [x, y] = inputs.tensors()?;
    ensure!(x.dtype() == y.dtype(), "the inputs {} and {} differ in type", x.ty(), y.ty());
    let dims = broadcast_dims(x.dims(), y.dims())?;
    let spread = |x: &Tensor| if dims.ends_with(x.dims()) { Ok(x.clone()) } else { broadcast(x, &dims) };
    Ok(([spread(x)?, spread(y)?], dims))
}

/// `holds` gets no order for NaN and for complex numbers that differ.
fn compare(inputs: Inputs, holds: fn(Option<Ordering>) -> bool) -> Result<[Tensor; 1]> {
    let ([x, y], dims) = operands(inputs)?;
    let verdicts = [Some(Ordering::Less), Some(Ordering::Equal), Some(Ordering::Greater), None].map(holds);
    let verdict =
        |order: Option<Ordering>| u8::from(verdicts[order.map_or(3, |order| (order as i8 + 1) as usize)]);
    let fill = |out: &mut [u8]| {
        with_number!(x.dtype(), T => {
            let least = if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
            #[allow(clippy::unnecessary_cast)]
            let flush = |x: T| if (x as f64).abs() < least { T::default() } else { x };
            pairwise(&x.values()?, &y.values()?, out, |&x, &y| verdict(flush(x).partial_cmp(&flush(y))))
        }, _ => match x.dtype() {
            DType::String => pairwise(x.strings(), y.strings(), out, |x, y| verdict(Some(order_of_strings(x, y)))),
            _ => {
                let pairs = flushed(&x).cycle().zip(flushed(&y).cycle());
                out.iter_mut().zip(pairs).for_each(|(out, pair)| *out = verdict(order_of_scalars(pair)))
            }
        });
        Result::<_>::Ok(())
    };
    Ok([Tensor::build(TensorType::new(DType::Bool, dims), fill)?])
}

/// An empty string has no address, and `memcmp` is slow at such a one.
fn order_of_strings(x: &[u8], y: &[u8]) -> Ordering {
    if x.is_empty() || y.is_empty() { x.len().cmp(&y.len()) } else { x.cmp(y) }
}

fn order_of_scalars(pair: (Scalar, Scalar)) -> Option<Ordering> {
    match pair {
        (Scalar::Complex(x), Scalar::Complex(y)) => (x == y).then_some(Ordering::Equal),
        (x, y) => x.to_f64().partial_cmp(&y.to_f64()),
    }
}

/// Fills `out` from two operands of [`operands`].
fn pairwise<T, R>(x: &[T], y: &[T], out: &mut [R], formula: impl Fn(&T, &T) -> R) {
    match (x, y) {
        (_, [y]) if x.len() == out.len() => out.iter_mut().zip(x).for_each(|(out, x)| *out = formula(x, y)),
        _ => out
            .iter_mut()
            .zip(x.iter().cycle().zip(y.iter().cycle()))
            .for_each(|(out, (x, y))| *out = formula(x, y)),
    }
}

/// Tensors whose shapes do not broadcast are simply unequal, if the op allows it.
fn equality(attrs: &Attrs, holds: fn(Option<Ordering>) -> bool) -> Result<Kernel> {
    let strict: bool = attrs.get("incompatible_shape_error")?;
    kernel(move |inputs| {
        let [x, y] = inputs.tensors()?;
        if !strict && !can_broadcast(x.dims(), y.dims()) {
            return Ok([booleans(&[], [holds(None)])?]);
        }
        compare(inputs, holds)
    })
}

fn ordering(holds: fn(Option<Ordering>) -> bool) -> Result<Kernel> {
    kernel(move |inputs| compare(inputs, holds))
}

/// Each element of the condition chooses an equal run of the elements.
fn choose(condition: &[u8], yes: &Tensor, no: &Tensor) -> Result<[Tensor; 1]> {
    Ok([assemble(yes.dtype(), yes.dims(), |out| {
        let width = yes.count() / condition.len();
        (condition.chunk_by(|a, b| a == b))
            .try_for_each(|run| out.push(if run[0] != 0 { yes } else { no }, out.at, run.len() * width))
    })?])
}

/// The condition is a scalar, a vector that chooses rows, or of the shape of the choices.
fn select(inputs: Inputs) -> Result<[Tensor; 1]> {
    let [condition, yes, no] = inputs.tensors()?;
    ensure!(yes.dims() == no.dims(), "the choices {} and {} must have one shape", yes.ty(), no.ty());
    let dims = condition.dims();
    let fits = dims == yes.dims() || dims.len() <= 1 && yes.dims().starts_with(dims);
    ensure!(fits, "the condition {} does not fit the choices {}", condition.ty(), yes.ty());
    choose(inputs.booleans(0)?, yes, no)
}

fn select_v2(inputs: Inputs) -> Result<[Tensor; 1]> {
    let ([condition, yes, no], _) = (inputs.tensors()?, inputs.booleans(0)?);
    let dims = broadcast_dims(condition.dims(), &broadcast_dims(yes.dims(), no.dims())?)?;
    choose(broadcast(condition, &dims)?.bytes(), &broadcast(yes, &dims)?, &broadcast(no, &dims)?)
}

/// `Truncate` clears the bits of the significand that the result lacks, for these types only.
fn cast_op(attrs: &Attrs) -> Result<Kernel> {
    let (to, truncate) = (attrs.result_dtype(0)?, attrs.get::<bool>("Truncate")?);
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        let dropped = match (x.dtype().real(), to.real()) {
            (DType::F64, DType::F32) if truncate => 29,
            (DType::F64 | DType::F32, DType::F16) if truncate => 42,
            (DType::F32, DType::BF16) if truncate && !x.dtype().is_complex() => 45,
            _ => return Ok([cast(x, to)?]),
        };
        let cut = |x: f64| if x.is_nan() { x } else { f64::from_bits(x.to_bits() >> dropped << dropped) };
        let truncated = x.scalars().map(|scalar| {
            let mut z = scalar.to_complex();
            (z.re, z.im) = (cut(z.re), cut(z.im));
            z
        });
        Ok([Tensor::from_scalars(TensorType::new(to, x.dims()), truncated)?])
    })
}

/// Results wrap around as they are written.
fn unary(formula: fn(i128) -> i128) -> Result<Kernel> {
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        Ok([Tensor::from_scalars(x.ty().clone(), whole_numbers(x)?.map(formula))?])
    })
}

fn combine(inputs: Inputs, formula: impl Fn(i128, i128) -> i128) -> Result<[Tensor; 1]> {
    let ([x, y], dims) = operands(inputs)?;
    if matches!(x.dtype(), DType::I32 | DType::I64) {
        let (dtype, x, y) = (x.dtype(), cast(&x, DType::I64)?, cast(&y, DType::I64)?);
        let (x, y) = (x.values::<i64>()?, y.values::<i64>()?);
        let wide = Tensor::build_values(&dims, |out| {
            pairwise(&x, &y, out, |&x, &y| formula(x.into(), y.into()) as i64)
        })?;
        return Ok([cast(&wide, dtype)?]);
    }
    let ty = TensorType::new(x.dtype(), dims);
    let pairs = whole_numbers(&x)?.cycle().zip(whole_numbers(&y)?.cycle()).take(ty.count()?);
    Ok([Tensor::from_scalars(ty, pairs.map(|(x, y)| formula(x, y)))?])
}

fn binary(formula: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |inputs| combine(inputs, &formula))
}

/// Strings are joined.
fn add(inputs: Inputs) -> Result<[Tensor; 1]> {
    if inputs.tensor(0)?.dtype() != DType::String {
        return combine(inputs, i128::wrapping_add);
    }
    let ([x, y], dims) = operands(inputs)?;
    Ok([assemble(DType::String, &dims, |out| {
        let pairs = x.strings().iter().cycle().zip(y.strings().iter().cycle());
        pairs.take(product(&dims)).try_for_each(|(x, y)| out.push_joined(&[x, y]))
    })?])
}

fn divide(formula: fn(i128, i128) -> i128) -> Result<Kernel> {
    kernel(move |inputs| {
        let [x, y] = inputs.tensors()?;
        ensure!(x.count() == 0 || whole_numbers(y)?.all(|y| y != 0), "integer division by zero");
        combine(inputs, formula)
    })
}

/// The remainder with the sign of the divisor.
fn floor_mod(x: i128, y: i128) -> i128 {
    (x % y + y) % y
}

pub const KERNELS: Kernels = &[
    host("Cast", cast_op).takes(no_strings),
    host("Equal", |attrs| equality(attrs, |order| order == Some(Ordering::Equal))),
    host("Greater", |_| ordering(|order| order.is_some_and(Ordering::is_gt))),
    host("GreaterEqual", |_| ordering(|order| order.is_some_and(Ordering::is_ge))),
    host("Less", |_| ordering(|order| order.is_some_and(Ordering::is_lt))),
    host("LessEqual", |_| ordering(|order| order.is_some_and(Ordering::is_le))),
    host("NotEqual", |attrs| equality(attrs, |order| order != Some(Ordering::Equal))),
    host("Select", |_| kernel(select)),
    host("SelectV2", |_| kernel(select_v2)),
];

pub const ARITHMETIC: Kernels = &[
    host("Abs", |_| unary(i128::abs)).takes(integers_or_booleans),
    host("Add", |_| kernel(add)).takes(integers_or_strings),
    host("AddV2", |_| kernel(add)).takes(integers_or_strings),
    host("FloorDiv", |_| divide(|x, y| (x - floor_mod(x, y)) / y)).takes(integers_or_booleans),
    host("FloorMod", |_| divide(floor_mod)).takes(integers_or_booleans),
    host("LogicalAnd", |_| binary(i128::min)).takes(integers_or_booleans),
    host("LogicalNot", |_| unary(|x| 1 - x)).takes(integers_or_booleans),
    host("LogicalOr", |_| binary(i128::max)).takes(integers_or_booleans),
    host("Maximum", |_| binary(i128::max)).takes(integers_or_booleans),
    host("Minimum", |_| binary(i128::min)).takes(integers_or_booleans),
    host("Mul", |_| binary(i128::wrapping_mul)).takes(integers_or_booleans),
    host("Neg", |_| unary(i128::wrapping_neg)).takes(integers_or_booleans),
    host("Sub", |_| binary(i128::wrapping_sub)).takes(integers_or_booleans),
];
