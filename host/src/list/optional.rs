//! Variants that hold a few tensors: optional values, in which a branch keeps what its gradient needs, and
//! the components of a composite tensor.

use super::*;

fn holding(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["metadata"]);
    kernel(|inputs| Ok([Value::Tuple(inputs.0.into())]))
}

fn contents(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["output_shapes", "metadata"]);
    kernel(|inputs| match inputs.value(0)? {
        Value::Tuple(values) => Ok(values.to_vec()),
        _ => Err(invalid!("the variant holds no value")),
    })
}

/// It stands for a result that only another branch gives, so nothing looks at it.
fn fake_param(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["shape"]);
    let unused = attrs.result_dtype(0).ok().map(|dtype| zeros(dtype, &[0])).transpose()?;
    kernel(move |_| Ok([unused.clone().map_or(Value::Nothing, Value::Tensor)]))
}

pub const KERNELS: Kernels = &[
    on_any("CompositeTensorVariantFromComponents", holding),
    on_any("CompositeTensorVariantToComponents", contents),
    on_any("FakeParam", fake_param),
    on_any("OptionalFromValue", holding),
    on_any("OptionalGetValue", contents),
    on_any("OptionalHasValue", |_| {
        kernel(|inputs| Ok([booleans(&[], [matches!(inputs.value(0)?, Value::Tuple(_))])?]))
    }),
    on_any("OptionalNone", |_| kernel(|_| Ok([Value::Nothing]))),
];
