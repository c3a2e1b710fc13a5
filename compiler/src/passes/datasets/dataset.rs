//! A chain of dataset ops, read as a length and a way to compute the element at any index.

use itertools::{Itertools, izip};
use tf2hlo_tensor::DType;

use super::batch::{self, Padding};
use super::{check_attrs, refuse};
use crate::error::Result;
use crate::ir::{Attr, Cursor, Element, Function, Operation, Value};
use crate::passes::calls::Callees;
use crate::passes::writer::{Writer, element_of};
use crate::resources::has_effects;

/// The most dataset ops behind one result. One that is zipped twice counts twice.
const MAX_OPS: usize = 100;

pub struct Dataset<'c> {
    node: Operation<'c>,
    kind: Kind<'c>,
    pub length: Value<'c>,
    /// The type of each component of an element. A ragged or sparse one is a variant.
    types: Vec<Element>,
}

enum Kind<'c> {
    Single(Vec<Value<'c>>),
    /// A component of variants is held as a list of its rows.
    Rows(Vec<Value<'c>>),
    Map {
        input: Box<Dataset<'c>>,
        function: String,
        captured: Vec<Value<'c>>,
    },
    Batch {
        input: Box<Dataset<'c>>,
        size: Value<'c>,
        paddings: Vec<Padding<'c>>,
    },
    Zip(Vec<Dataset<'c>>),
}

/// Reads the chain behind one op, and puts the checks of its operands at `at`.
pub struct Reader<'a, 'c> {
    at: Cursor<'c>,
    callees: &'a Callees,
    functions: &'a [Function<'c>],
    count: usize,
}

impl<'a, 'c> Reader<'a, 'c> {
    pub fn new(at: Cursor<'c>, callees: &'a Callees, functions: &'a [Function<'c>]) -> Self {
        Self { at, callees, functions, count: 0 }
    }

    /// The dataset that is the first operand of `user`.
    pub fn input(&mut self, user: Operation<'c>) -> Result<Dataset<'c>> {
        let handle = user.operands().first().copied().ok_or_else(|| user.error("has no operands"))?;
        self.read(user, handle)
    }

    fn read(&mut self, user: Operation<'c>, handle: Value<'c>) -> Result<Dataset<'c>> {
        let Some(node) = handle.producer().filter(|node| node.regions().is_empty()) else {
            return Err(refuse(user, "its dataset comes from an input, a branch or a loop"));
        };
        self.count += 1;
        if self.count > MAX_OPS {
            return Err(refuse(node, &format!("it is one of over {MAX_OPS} datasets behind one result")));
        }
        let (w, operands) = (Writer { at: self.at, node }, node.operands());
        let dataset = match (node.name().trim_start_matches("tf."), &operands[..]) {
            ("TensorDataset", _) => Dataset {
                node,
                kind: Kind::Single(operands.clone()),
                length: w.int(1)?,
                types: types_of(&operands),
            },
            ("TensorSliceDataset", [first, others @ ..]) => rows(w, *first, others)?,
            ("MapDataset", [_, captured @ ..]) => self.map(node, captured)?,
            ("ParallelMapDataset" | "ParallelMapDatasetV2", [_, captured @ .., threads]) => {
                check_threads(w, *threads)?;
                self.map(node, captured)?
            }
            (
                "MapAndBatchDataset" | "ExperimentalMapAndBatchDataset",
                [_, captured @ .., size, threads, drop],
            ) => {
                check_threads(w, *threads)?;
                batches(w, self.map(node, captured)?, *size, Some(*drop), &[])?
            }
            ("BatchDataset" | "PaddedBatchDataset", [_, size, paddings @ ..]) => {
                batches(w, self.input(node)?, *size, None, paddings)?
            }
            ("BatchDatasetV2" | "PaddedBatchDatasetV2", [_, size, paddings @ .., drop]) => {
                batches(w, self.input(node)?, *size, Some(*drop), paddings)?
            }
            ("ZipDataset", [_, ..]) => self.zip(w)?,
            ("TakeDataset", [_, count]) => {
                let input = self.input(node)?;
                let takes_all = w.compare("tf.Less", *count, w.int(0)?);
                let length = w.select(takes_all, input.length, w.op("tf.Minimum", &[*count, input.length]));
                Dataset { length, ..input }
            }
            (
                "FinalizeDataset"
                | "MaxIntraOpParallelismDataset"
                | "ModelDataset"
                | "OptimizeDataset"
                | "OptimizeDatasetV2"
                | "OptionsDataset"
                | "PrefetchDataset"
                | "PrivateThreadPoolDataset",
                _,
            ) => self.input(node)?,
            _ => return Err(refuse(node, "a dataset may only slice tensors, map, zip, take, pad and batch")),
        };
        check_attrs(node)?;
        Ok(dataset)
    }

    fn map(&mut self, node: Operation<'c>, captured: &[Value<'c>]) -> Result<Dataset<'c>> {
        let function = node.attr("f").and_then(|f| f.symbols().pop());
        let function = function.ok_or_else(|| node.error("has no function `f`"))?;
        let types = self.callees.lookup(node, &function)?.1.iter().map(element_of).collect();
        // TensorFlow may also call it on elements that nothing reads, in any order.
        let bodies = self.functions.iter().filter(|known| known.name() == function);
        if let Some(write) = bodies.flat_map(|function| function.body.walk()).find(|&op| writes(op)) {
            let why = format!("its function changes a variable or a table, at `{}`", write.location());
            return Err(refuse(node, &why));
        }
        let input = Box::new(self.input(node)?);
        let length = input.length;
        Ok(Dataset { node, kind: Kind::Map { input, function, captured: captured.to_vec() }, length, types })
    }

    fn zip(&mut self, w: Writer<'c>) -> Result<Dataset<'c>> {
        let node = w.node;
        let inputs: Vec<_> = node.operands().into_iter().map(|input| self.read(node, input)).try_collect()?;
        let shorter = |length, input: &Dataset<'c>| w.op("tf.Minimum", &[length, input.length]);
        let length = inputs[1..].iter().fold(inputs[0].length, shorter);
        let types = inputs.iter().flat_map(|input| input.types.clone()).collect();
        Ok(Dataset { node, kind: Kind::Zip(inputs), length, types })
    }
}

fn is_variant(value: &Value) -> bool {
    element_of(value.ty()) == Element::Variant
}

fn writes(op: Operation) -> bool {
    let is_handle = |value: &Value| element_of(value.ty()) == Element::Resource;
    let is_plain = op.regions().is_empty() && op.next().is_some();
    is_plain && has_effects(op) && op.operands().iter().any(is_handle)
}

/// -1 leaves the number to TensorFlow.
fn check_threads<'c>(w: Writer<'c>, threads: Value<'c>) -> Result<()> {
    let threads = w.cast(threads, DType::I64);
    let choices = [w.compare("tf.Greater", threads, w.int(0)?), w.compare("tf.Equal", threads, w.int(-1)?)];
    w.check(w.op("tf.LogicalOr", &choices), "`num_parallel_calls` must be greater than zero")
}

fn types_of(values: &[Value]) -> Vec<Element> {
    values.iter().map(|value| element_of(value.ty())).collect()
}

fn rows<'c>(w: Writer<'c>, first: Value<'c>, others: &[Value<'c>]) -> Result<Dataset<'c>> {
    let row_count = |x| {
        let shape = w.shape(x);
        w.check_all(w.compare("tf.Greater", w.shape(shape), w.int(0)?), "a scalar cannot be sliced")?;
        w.row(shape, w.int(0)?)
    };
    let length = row_count(first)?;
    for &other in others {
        let agree = w.compare("tf.Equal", row_count(other)?, length);
        w.check(agree, "the components do not have the same number of rows")?;
    }
    let (node, components) = (w.node, w.node.operands());
    let held = components.iter().map(|&x| if is_variant(&x) { w.list_of_rows(x) } else { Ok(x) });
    Ok(Dataset { node, kind: Kind::Rows(held.try_collect()?), length, types: types_of(&components) })
}

/// `paddings` are the padded shapes, and then the values to pad with.
fn batches<'c>(
    w: Writer<'c>,
    input: Dataset<'c>,
    size: Value<'c>,
    drop_remainder: Option<Value<'c>>,
    paddings: &[Value<'c>],
) -> Result<Dataset<'c>> {
    let (node, components) = (w.node, input.types.len());
    let expected = if matches!(node.name(), "tf.PaddedBatchDataset" | "tf.PaddedBatchDatasetV2") {
        2 * components
    } else {
        0
    };
    if paddings.len() != expected {
        return Err(node.error(format!("has {} operands to pad with, expected {expected}", paddings.len())));
    }
    let (shapes, values) = paddings.split_at(expected / 2);
    let paddings = izip!(shapes, values).map(|(&shape, &value)| Padding { shape, value }).collect();

    let (zero, one) = (w.int(0)?, w.int(1)?);
    w.check(w.compare("tf.Greater", size, zero), "the batch size must be greater than zero")?;
    // Raised so that the check above is the only error, and lowered so that no sum overflows.
    let size = w.op("tf.Maximum", &[size, one]);
    let size = w.op("tf.Minimum", &[size, w.op("tf.AddV2", &[input.length, one])]);
    let round_up = w.op("tf.Sub", &[size, one]);
    let round_up = drop_remainder.map_or(round_up, |drop| w.select(drop, zero, round_up));
    let length = w.op("tf.FloorDiv", &[w.op("tf.AddV2", &[input.length, round_up]), size]);
    let types = input.types.clone();
    Ok(Dataset { node, kind: Kind::Batch { input: Box::new(input), size, paddings }, length, types })
}

impl<'c> Dataset<'c> {
    /// Computes the components of one element at `at`. The index is below the length.
    pub fn element(&self, at: Cursor<'c>, callees: &Callees, index: Value<'c>) -> Result<Vec<Value<'c>>> {
        let w = Writer { at, node: self.node };
        match &self.kind {
            Kind::Single(components) => Ok(components.clone()),
            Kind::Rows(components) => {
                let row = |&x: &Value<'c>| {
                    if is_variant(&x) { w.get_item(x, index, &Element::Variant) } else { w.row(x, index) }
                };
                components.iter().map(row).collect()
            }
            Kind::Map { input, function, captured } => {
                let arguments = [&input.element(at, callees, index)?[..], captured].concat();
                callees.call(self.node, at, function, &arguments)
            }
            Kind::Zip(inputs) => inputs.iter().map(|x| x.element(at, callees, index)).flatten_ok().collect(),
            Kind::Batch { input, size, paddings } => {
                let start = w.op("tf.Mul", &[index, *size]);
                let count = w.op("tf.Minimum", &[*size, w.op("tf.Sub", &[input.length, start])]);
                if let (Kind::Rows(components), []) = (&input.kind, &paddings[..])
                    && !components.iter().any(is_variant)
                {
                    let bounds = [start, w.op("tf.AddV2", &[start, count]), w.int(1)?];
                    let [start, end, step] =
                        bounds.map(|x| w.op_with("tf.Pack", &[x], &[("axis", Attr::Int(0))]));
                    return Ok(components
                        .iter()
                        .map(|&x| w.op("tf.StridedSlice", &[x, start, end, step]))
                        .collect());
                }
                batch::stack(w, count, &self.types, paddings, |w, offset| {
                    input.element(w.at, callees, w.op("tf.AddV2", &[start, offset]))
                })
            }
        }
    }
}
