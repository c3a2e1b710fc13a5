//! Upper bounds on sizes, as in `tensor<?x4xf32, #mhlo.type_extensions<bounds = [8, ?]>>`.
//!
//! Inputs are held to theirs. The others add nothing, since a program knows its true sizes.

use itertools::Itertools;
use tf2hlo_tensor::Shape;

use crate::error::{Result, invalid};
use crate::ir::{Attr, Module, Value};

/// The bound of each axis, negative where it has none. Empty if the type has no bounds.
pub fn of(value: Value, name: &str) -> Result<Vec<i64>> {
    let Some(Attr::Dialect(dialect, text)) = value.encoding() else { return Ok(Vec::new()) };
    let text = text.split_whitespace().join("");
    let list = text.strip_prefix("type_extensions<bounds=").or(text.strip_prefix("bounds<"));
    let Some(list) = list.filter(|_| ["mhlo", "stablehlo"].contains(&dialect.as_str())) else {
        return Ok(Vec::new());
    };
    let bounds = list.trim_end_matches('>').parse::<Shape>().ok();
    let rank = value.tensor_type().map(|ty| ty.dims.len());
    let bounds = bounds.as_ref().and_then(Shape::dims).filter(|bounds| Some(bounds.len()) == rank);
    Ok(bounds
        .ok_or_else(|| invalid!("input `{name}` has `{text}`, expected a bound or `?` for each axis"))?
        .to_vec())
}

pub fn remove(module: Module) {
    for op in module.body.walk() {
        let values = op.regions().into_iter().flat_map(|region| region.arguments()).chain(op.results());
        values.filter(|value| value.encoding().is_some()).for_each(|value| value.set_type(value.ty()));
        // Types are read without their bounds.
        op.attr("function_type").inspect(|ty| op.set_attr("function_type", ty));
    }
}
