//! `tf-lower-datasets`: a dataset that a signature makes and reads becomes loops over its rows.
//!
//! Only the elements that are read are computed, where they are read. So no later stage has a type for
//! datasets, and the ops that are made here carry the names of the dataset's nodes.

mod batch;
mod dataset;

use itertools::{Itertools, izip};

use super::calls::{Callees, check_elements};
use super::writer::Writer;
use super::{dead_code, forward, inline};
use crate::error::{Error, Refusal, Result, unsupported};
use crate::ir::{Attr, Cursor, Function, Module, Operation, Value};
use crate::legalize::check_unread;
use dataset::{Dataset, Reader};

/// The attributes that are read here, or that change only how fast TensorFlow is.
const KNOWN_ATTRS: &str = "f output_shapes output_types metadata algorithm buffer_size_min cpu_budget \
    deterministic force_synchronous has_captured_ref is_files legacy_autotune optimization_configs \
    parallel_copy preserve_cardinality ram_budget replicate_on_split serialized_options slack_period sloppy \
    use_inter_op_parallelism use_unbounded_threadpool";

pub fn run(module: Module) -> Result<()> {
    let is_reader = |op: &Operation| op.name() == "tf.DatasetToSingleElement" || gets_next(*op);
    let readers = module.body.walk().into_iter().filter(is_reader).collect_vec();
    if readers.is_empty() {
        return Ok(());
    }
    let (callees, functions) = (Callees::of(module), module.functions());
    for op in readers {
        if op.name() == "tf.DatasetToSingleElement" {
            single_element(op, &callees, &functions)?;
        } else if !op.is_erased() {
            iterate(op, &callees, &functions)?;
        }
    }
    // The datasets' own ops go first, so that their functions are left unused once they are inlined.
    [dead_code::run, inline::run, forward::run].into_iter().try_for_each(|pass| pass(module))
}

fn gets_next(op: Operation) -> bool {
    matches!(op.name(), "tf.IteratorGetNext" | "tf.IteratorGetNextSync")
}

fn refuse(node: Operation, why: &str) -> Error {
    let op = node.shown_name();
    let refusal = Refusal { node: node.location().to_string(), op, error: unsupported!("{why}") };
    Error::Nodes { scope: "a dataset".to_owned(), refusals: vec![refusal] }
}

fn check_attrs(node: Operation) -> Result<()> {
    check_unread(node, |name| KNOWN_ATTRS.split(' ').contains(&name))
        .map_err(|error| refuse(node, &error.to_string()))
}

fn single_element<'c>(op: Operation<'c>, callees: &Callees, functions: &[Function<'c>]) -> Result<()> {
    let w = Writer { at: Cursor::Before(op), node: op };
    let dataset = Reader::new(w.at, callees, functions).input(op)?;
    w.check(w.compare("tf.Less", dataset.length, w.int(2)?), "the dataset has more than one element")?;
    read(op, &dataset, 0, callees, "the dataset is empty")
}

/// Rewrites all the uses of the iterator that `first` reads.
fn iterate<'c>(first: Operation<'c>, callees: &Callees, functions: &[Function<'c>]) -> Result<()> {
    let [handle] = first.operand_array()?;
    let users = handle.uses().into_iter().map(|(user, _)| user).collect_vec();
    if !users.iter().any(|user| user.name() == "tf.MakeIterator") {
        let why = "its iterator is not started in this call, so it goes on from call to call; \
            feed its results instead";
        return Err(refuse(first, why));
    }
    let in_order = first.block().operations().into_iter().filter(|op| users.contains(op)).collect_vec();
    let (start, rest) = match &in_order[..] {
        [start, rest @ ..] if start.name() == "tf.MakeIterator" && in_order.len() == users.len() => {
            (*start, rest)
        }
        _ => {
            return Err(refuse(first, "its iterator is used in a branch or a loop, or before it is started"));
        }
    };
    let dataset = Reader::new(Cursor::Before(start), callees, functions).input(start)?;
    for (index, &op) in (0..).zip(rest) {
        match op.name() {
            _ if gets_next(op) => read(op, &dataset, index, callees, "the dataset has no more elements")?,
            "tf.DeleteIterator" if rest.last() == Some(&op) => op.erase(),
            _ => {
                return Err(refuse(
                    op,
                    "an iterator may only be started once, and asked for its next elements",
                ));
            }
        }
    }
    start.erase();
    Ok(())
}

/// Replaces `op` with the element at `index`.
fn read<'c>(
    op: Operation<'c>,
    dataset: &Dataset<'c>,
    index: i64,
    callees: &Callees,
    if_missing: &str,
) -> Result<()> {
    check_attrs(op)?;
    let w = Writer { at: Cursor::Before(op), node: op };
    let index = w.int(index)?;
    w.check(w.compare("tf.Less", index, dataset.length), if_missing)?;
    let mut components: Vec<Value> = dataset.element(w.at, callees, index)?;
    check_elements(op, "the dataset's components", &components, &op.result_types())?;
    if let Some(Attr::List(shapes)) = op.attr("output_shapes") {
        for (x, shape) in izip!(&mut components, shapes).filter(|(x, _)| x.ty().dtype().is_some()) {
            *x = w.op_with("tf.EnsureShape", &[*x], &[("shape", shape)]);
        }
    }
    op.replace_with(&components);
    Ok(())
}
