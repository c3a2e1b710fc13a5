//! The inputs and outputs of a SavedModel's signature.
//!
//! A sparse or ragged tensor `x` is its dense components, each a port named `x.COMPONENT`.

use std::collections::BTreeMap;

use tf2hlo_program::Port;
use tf2hlo_tensor::Shape;

use super::proto::{self, DataType, TensorInfo, type_spec::Class};
use super::values;
use crate::error::{Result, ensure};

const SPARSE_PARTS: [&str; 3] = ["indices", "values", "dense_shape"];

/// Each port, with the tensor of the graph that it stands for.
pub fn of(tensors: &BTreeMap<String, TensorInfo>) -> Result<Vec<(Port, &str)>> {
    let mut ports = Vec::new();
    for (name, info) in tensors {
        let before = ports.len();
        add(&mut ports, name, info)?;
        for (part, _) in ports[before..].iter().filter(|(part, _)| part.name != *name) {
            ensure!(
                !tensors.contains_key(&part.name),
                "`{}` names both a tensor and a part of `{name}`",
                part.name
            );
        }
    }
    Ok(ports)
}

fn add<'p>(ports: &mut Vec<(Port, &'p str)>, name: &str, info: &'p TensorInfo) -> Result<()> {
    let dtype = |number| values::dtype(number).map_err(|error| error.within(format!("`{name}`")));
    let shape = info.tensor_shape.as_ref().map_or(Shape::UNKNOWN, values::shape);
    if let Some(composite) = &info.composite_tensor {
        for (index, component) in composite.components.iter().enumerate() {
            add(ports, &format!("{name}.{}", part_name(composite, index)), component)?;
        }
    } else if let Some(sparse) = &info.coo_sparse {
        let (rank, long) =
            (shape.dims().map_or(Shape::DYNAMIC, |dims| dims.len() as i64), DataType::DtInt64.into());
        let parts = [
            (&sparse.indices_tensor_name, long, &[Shape::DYNAMIC, rank][..]),
            (&sparse.values_tensor_name, info.dtype, &[Shape::DYNAMIC]),
            (&sparse.dense_shape_tensor_name, long, &[rank]),
        ];
        for (part, (tensor, number, dims)) in SPARSE_PARTS.iter().zip(parts) {
            ports.push((Port::new(format!("{name}.{part}"), dtype(number)?, Shape::new(dims)), tensor));
        }
    } else {
        ensure!(!info.name.is_empty(), "`{name}` names no tensor of the graph");
        ports.push((Port::new(name, dtype(info.dtype)?, shape), &info.name));
    }
    Ok(())
}

/// A ragged tensor lists its innermost values, and then its row splits from the outermost in.
fn part_name(composite: &proto::Composite, index: usize) -> String {
    match (composite.type_spec.as_ref().map(proto::TypeSpec::type_spec_class), index) {
        (Some(Class::SparseTensorSpec), ..3) => SPARSE_PARTS[index].to_owned(),
        (Some(Class::RaggedTensorSpec), 0) => "flat_values".to_owned(),
        (Some(Class::RaggedTensorSpec), _) => format!("row_splits.{}", index - 1),
        _ => index.to_string(),
    }
}
