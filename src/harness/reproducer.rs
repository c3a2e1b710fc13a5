//! A small model that shows a difference, with its inputs and the other side's answer.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use tf2hlo_compiler::{Graph, Inner, Probe};

use super::difference::Difference;
use super::side::Side;
use super::tolerance::Tolerance;
use crate::{DType, Model, Request, Stage, Tensor, Tensors, io};

const MODEL: &str = "reproducer.mlir";

#[derive(Serialize)]
pub struct Reproducer {
    pub folder: String,
    pub ops: usize,
    /// It is run in the folder, and ends with status 3.
    pub command: String,
}

/// Cuts out the node of `tensor`, and then ever more of those before it, until the part differs from
/// `expected` when it runs alone.
pub fn write(
    side: &Side,
    tensor: usize,
    expected: &Tensor,
    tolerance: Tolerance,
    folder: &Path,
) -> Result<Reproducer> {
    let (graph, name) = (side.graph()?, Probe::name(tensor));
    for depth in (0..usize::BITS).map(|doublings| 1_usize << doublings) {
        let (scratch, feeds) = (tempfile::tempdir()?, boundary(graph, tensor, depth));
        let model = side.probed(Some(&[tensor]), Some(&feeds))?;
        let mut inputs = side.inputs.clone();
        inputs.extend(side.inner(&feeds)?.into_iter().map(|(feed, value)| (Probe::name(feed), value)));
        let ports = &model.signature(Some(&side.signature.name))?.inputs;
        inputs.retain(|name, _| ports.iter().any(|port| port.name == *name && !port.optional));

        let mut request = Request::default();
        (request.signature, request.inputs) = (Some(side.signature.name.clone()), inputs.clone());
        let (text, weights) = model.emit(&request, Stage::Tf, false)?;
        let path = scratch.path().join(MODEL);
        fs::write(&path, &text)?;
        io::write(path.with_extension("safetensors"), &weights)?;
        let inputs_file = save(scratch.path(), "inputs", &inputs)?;
        let expected_file = save(scratch.path(), "expected", &[(name.clone(), expected.clone())].into())?;

        let outputs = side.call(Model::open(&path)?, None, &inputs).context("the node does not run alone")?;
        let actual = outputs.into_values().next().context("it has no output")?;
        if !Difference::of(&name, &actual, expected, tolerance).passed {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            for entry in fs::read_dir(scratch.path())? {
                let entry = entry?;
                io::replace(&folder.join(entry.file_name()), |file| {
                    Ok(file.write_all(&io::map(&entry.path())?)?)
                })?;
            }
            let (device, Tolerance { rtol, atol }) = (side.device_argument(), tolerance);
            return Ok(Reproducer {
                folder: folder.display().to_string(),
                ops: text.matches("\"tf.").count(),
                command: format!(
                    "tf2hlo compare {MODEL} --inputs {inputs_file} --expected {expected_file} \
                     --device {device} --rtol {rtol:e} --atol {atol:e}"
                ),
            });
        }
        if feeds.is_empty() {
            break;
        }
    }
    anyhow::bail!("the node agrees when it is cut out of the model")
}

/// The tensors that are `depth` nodes before `tensor` and depend on the inputs.
fn boundary(graph: &Graph, tensor: usize, depth: usize) -> Vec<usize> {
    let can_be_fed = |it: &Inner| it.varies && it.dtype.is_some() && it.op != Inner::INPUT;
    let mut distances = vec![None; graph.tensors.len()];
    distances[tensor] = Some(0);
    let mut feeds = Vec::new();
    for (number, it) in graph.tensors.iter().enumerate().rev() {
        match distances[number] {
            Some(distance) if distance >= depth && can_be_fed(it) => feeds.push(number),
            Some(distance) => it.sources().for_each(|source| {
                distances[source] = Some(distances[source].unwrap_or(usize::MAX).min(distance + 1));
            }),
            None => {}
        }
    }
    feeds.reverse();
    feeds
}

/// Returns the file's name. Only JSON holds strings.
fn save(folder: &Path, stem: &str, tensors: &Tensors) -> Result<String> {
    let has_strings = tensors.values().any(|tensor| tensor.dtype() == DType::String);
    let name = format!("reproducer.{stem}.{}", if has_strings { "json" } else { "npz" });
    io::write(folder.join(&name), tensors)?;
    Ok(name)
}
