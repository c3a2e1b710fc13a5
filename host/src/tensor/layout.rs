//! Ops that report a shape, check one, or give the same elements another.

use tf2hlo_tensor::Shape;

use super::prelude::*;
use crate::sizes;

fn shape(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| inputs.0.iter().map(|x| vector(dtype, x.dims())).collect::<Result<Vec<_>>>())
}

fn measure(attrs: &Attrs, of: fn(&[i64]) -> usize) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| Ok([integers(dtype, &[], &[of(inputs.value(0)?.dims()) as i64])?]))
}

fn reshape_with(new: impl Fn(&[i64], Inputs) -> Result<Vec<i64>> + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |inputs| {
        let x = inputs.tensor(0)?;
        Ok([x.reshape(&new(x.dims(), inputs)?)?])
    })
}

fn squeeze(attrs: &Attrs) -> Result<Kernel> {
    let axes: Vec<i64> = attrs.get("squeeze_dims")?;
    reshape_with(move |old, _| sizes::squeezed(old, &axes))
}

fn ensure_shape(attrs: &Attrs) -> Result<Kernel> {
    let shape: Shape = attrs.get("shape")?;
    reshape_with(move |dims, _| {
        ensure!(shape.admits(dims), "the input has shape {dims:?}, expected {shape}");
        Ok(dims.to_vec())
    })
}

/// The message shows the first `summarize` elements of each tensor, or all if that is negative.
fn assert(attrs: &Attrs) -> Result<Kernel> {
    let shown = usize::try_from(attrs.get::<i64>("summarize")?).unwrap_or(usize::MAX);
    let summary = move |x: &Tensor| {
        let strings = x.strings().iter().map(|string| String::from_utf8_lossy(string).into_owned());
        let items = x.scalars().map(|scalar| scalar.to_string()).chain(strings).take(shown).join(" ");
        format!("[{items}{}]", if x.count() > shown { "..." } else { "" })
    };
    kernel(move |inputs| {
        let condition = inputs.tensor(0)?;
        ensure!(
            matches!(condition.dims(), [] | [1]),
            "the condition is {}, expected a scalar",
            condition.ty()
        );
        let data = inputs.range(1..inputs.0.len())?;
        ensure!(inputs.booleans(0)? != [0], "assertion failed: {}", data.into_iter().map(summary).join(" "));
        Ok(Vec::<Value>::new())
    })
}

/// A scalar is true unless it is zero or the empty string, and any other tensor unless it is empty.
fn to_bool(inputs: Inputs) -> Result<[Tensor; 1]> {
    let x = inputs.tensor(0)?;
    let is_set = || flushed(x).any(Scalar::is_nonzero) || x.strings().iter().any(|string| !string.is_empty());
    Ok([booleans(&[], [if x.dims().is_empty() { is_set() } else { x.count() > 0 }])?])
}

fn identity(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| Ok(inputs.0.to_vec()))
}

pub const KERNELS: Kernels = &[
    host("Assert", assert),
    host("EnsureShape", ensure_shape),
    host("ExpandDims", |_| reshape_with(|old, inputs| sizes::expanded(old, inputs.int(1)?))),
    host("Identity", identity).takes(anything),
    host("IdentityN", identity).takes(anything),
    host("Rank", |attrs| measure(attrs, <[i64]>::len)).takes(anything),
    host("Reshape", |_| reshape_with(|old, inputs| sizes::reshaped(old, inputs.int_list(1)?))),
    host("Shape", shape).takes(anything),
    host("ShapeN", shape).takes(anything),
    host("Size", |attrs| measure(attrs, product)).takes(anything),
    host("Snapshot", identity).takes(anything),
    host("Squeeze", squeeze),
    host("StopGradient", identity).takes(anything),
    host("ToBool", |_| kernel(to_bool)),
];
