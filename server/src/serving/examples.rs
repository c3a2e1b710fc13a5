//! Classify and Regress, which feed tf.Examples to a signature whose inputs and outputs have set names.

use bytes::Bytes;
use itertools::Itertools;
use tf2hlo_program::Signature;
use tf2hlo_tensor::{DType, Tensor, Tensors};

use crate::limits::Room;
use crate::proto::serving::classification_result::{Class, Classes};
use crate::proto::serving::regression_result::Regression;
use crate::proto::serving::{ClassificationResult, Examples, Input, RegressionResult, input};
use crate::status::{Result, Status, bad_tensor, ensure, invalid};

const INPUT: &str = "inputs";

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Classify,
    Regress,
}

impl Method {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "tensorflow/serving/classify" => Ok(Self::Classify),
            "tensorflow/serving/regress" => Ok(Self::Regress),
            _ => Err(Status::unimplemented(format!("Unsupported signature method_name: {name}"))),
        }
    }

    /// Refuses a signature that was not made for this method.
    pub fn check(self, signature: &Signature) -> Result<()> {
        let outputs = signature.outputs.iter().map(|port| &*port.name).collect_vec();
        let (verb, expected, has_outputs) = match self {
            Self::Classify => {
                let has_one = outputs.iter().any(|name| ["classes", "scores"].contains(name));
                ("classify", "`classes`, `scores` or both", has_one && outputs.len() <= 2)
            }
            Self::Regress => ("regress", "only `outputs`", outputs == ["outputs"]),
        };
        ensure!(
            has_outputs
                && matches!(&signature.inputs[..], [port] if port.name == INPUT && port.dtype == DType::String),
            "signature `{}` cannot {verb}: it takes {} and gives {}; it must take only the strings `{INPUT}`, and give {expected}",
            signature.name,
            signature.inputs.iter().format(", "),
            outputs.iter().format(", ")
        );
        Ok(())
    }
}

pub fn of_input(input: Option<Input>, room: &mut Room) -> Result<Tensors> {
    match input.and_then(|input| input.kind) {
        Some(input::Kind::ExampleListWithContext(examples)) => joined(examples, room),
        Some(input::Kind::ExampleList(examples)) => {
            joined(Examples { context: Bytes::new(), ..examples }, room)
        }
        None => joined(Examples::default(), room),
    }
}

/// Two encoded messages in a row are one with the fields of both, in which an example's own features win.
pub fn joined(Examples { examples, context }: Examples, room: &mut Room) -> Result<Tensors> {
    ensure!(!examples.is_empty(), "Input is empty.");
    let join = |example: &Bytes| {
        room.take(context.len() + example.len() + size_of::<Vec<u8>>())
            .map(|()| [&context[..], example].concat())
    };
    let strings: Vec<_> = examples.iter().map(join).try_collect()?;
    Ok([(INPUT.to_owned(), Tensor::from_strings(&[strings.len() as i64], strings).map_err(bad_tensor)?)]
        .into())
}

pub fn count(inputs: &Tensors) -> usize {
    inputs[INPUT].count()
}

pub fn classifications(outputs: &Tensors, count: usize) -> Result<ClassificationResult> {
    let (labels, scores) = (outputs.get("classes"), outputs.get("scores"));
    let width = labels.or(scores).and_then(|it| it.dims().get(1).copied()).unwrap_or(0);
    for (name, tensor, dtype) in [("classes", labels, DType::String), ("scores", scores, DType::F32)] {
        if let Some(wrong) = tensor.filter(|it| it.dtype() != dtype || it.dims() != [count as i64, width]) {
            return Err(invalid!(
                "output `{name}` is {}, expected {dtype} with {count} rows and a column for each class",
                wrong.ty()
            ));
        }
    }
    let scores = scores.map(Tensor::values::<f32>).transpose().map_err(bad_tensor)?;
    let class = |at: usize| {
        let label = labels.map_or(Ok(""), |labels| str::from_utf8(&labels.strings()[at]));
        let label = label.map_err(|_| invalid!("a label in output `classes` is not UTF-8; use Predict"))?;
        Ok(Class { label: label.to_owned(), score: scores.as_ref().map_or(0.0, |scores| scores[at]) })
    };
    let width = width as usize;
    let row = |row: usize| {
        Ok(Classes { classes: (row * width..(row + 1) * width).map(class).collect::<Result<_>>()? })
    };
    Ok(ClassificationResult { classifications: (0..count).map(row).collect::<Result<_>>()? })
}

pub fn regressions(outputs: &Tensors, count: usize) -> Result<RegressionResult> {
    let (output, rows) = (&outputs["outputs"], count as i64);
    let values =
        output.values::<f32>().ok().filter(|_| output.dims() == [rows] || output.dims() == [rows, 1]);
    let values = values.ok_or_else(|| {
        invalid!("output `outputs` is {}, expected f32[{rows}] or f32[{rows},1]", output.ty())
    })?;
    Ok(RegressionResult { regressions: values.iter().map(|&value| Regression { value }).collect() })
}
