//! TensorFlow itself, in a Python process that runs `worker.py`.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use tf2hlo_compiler::{Inner, Probe, Stop};

use super::side::ModelFile;
use crate::{Bundle, DType, Signature, Tensor, TensorType, Tensors};

pub const NAME: &str = "tensorflow";
pub const DEPLOYED: &str = "tensorflow:deployed";
const ONEDNN: &str = "TF_ENABLE_ONEDNN_OPTS";
const HELP: &str = "help: install TensorFlow with pip, or set PYTHON to a Python that has it";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Without Grappler and oneDNN, which leaves the kernels that tf2hlo answers like.
    Plain,
    /// With Grappler, and with oneDNN on the processors for which TensorFlow turns it on.
    Default,
    /// With both, unless the environment turns oneDNN off.
    Deployed,
}

/// Which TensorFlow ran, as it says itself.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Build {
    version: String,
    grappler: bool,
    onednn: bool,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [grappler, onednn] = [self.grappler, self.onednn].map(|is_on| if is_on { "on" } else { "off" });
        write!(f, "TensorFlow {}, with Grappler {grappler} and oneDNN {onednn}", self.version)
    }
}

pub struct Worker {
    child: Child,
    /// It holds the script, and what the process prints.
    folder: TempDir,
    file: ModelFile,
    mode: Mode,
    /// Known once a model has been loaded.
    pub build: Option<Build>,
}

/// A tensor in a message. Its bytes follow in pieces: one for numbers, or one for each string.
#[derive(Serialize, Deserialize)]
struct Header {
    name: String,
    ty: TensorType,
    lengths: Vec<usize>,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    build: Option<Build>,
    #[serde(default)]
    seconds: Vec<f64>,
    tensors: Vec<Header>,
}

impl Worker {
    pub fn start(file: &ModelFile, mode: Mode) -> Result<Self> {
        ensure!(
            !Bundle::is_bundle(&file.path) && !tf2hlo_compiler::is_mlir_text(&file.path),
            "TensorFlow runs a SavedModel or a GraphDef, and {} is neither\n\
             help: to compare with the original model, add --against MODEL",
            file.path.display()
        );
        let (folder, python) = (tempfile::tempdir()?, std::env::var_os("PYTHON").unwrap_or("python3".into()));
        let script = folder.path().join("worker.py");
        fs::write(&script, include_str!("worker.py"))?;
        let onednn = match mode {
            Mode::Plain => Some("0"),
            Mode::Default => None,
            Mode::Deployed => std::env::var_os(ONEDNN).is_none().then_some("1"),
        };
        let child = Command::new(&python)
            .arg(script)
            .envs(onednn.map(|value| (ONEDNN, value)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()
            .map_err(|error| anyhow!("cannot run {}: {error}\n{HELP}", python.display()))?;
        Ok(Self { child, folder, file: file.clone(), mode, build: None })
    }

    pub fn process(&self) -> u32 {
        self.child.id()
    }

    /// Loads the model afresh, and returns how long that took. With `inner`, calls give those of
    /// these tensors that TensorFlow has, in place of the outputs.
    pub fn load(
        &mut self,
        signature: &Signature,
        inputs: &Tensors,
        inner: Option<Vec<(usize, &Inner)>>,
        stops: &[Stop],
    ) -> Result<Duration> {
        let describe =
            |(number, it): (usize, &Inner)| json!([Probe::name(number), it.path, it.op, it.output]);
        let request = json!({
            "path": self.file.path.to_str().context("the model's path is not UTF-8")?,
            "tags": self.file.selection.tags,
            "signature": signature.name,
            "outputs": signature.outputs.iter().map(|port| &port.name).collect_vec(),
            "inner": inner.map(|inner| inner.into_iter().map(describe).collect_vec()),
            "stops": stops.iter().map(|it| json!([it.path, it.iterations, it.loop_path().last()])).collect_vec(),
            "plain": self.mode == Mode::Plain,
        });
        Ok(self.ask(request, inputs)?.0.into_iter().sum())
    }

    /// The time of each call, and if they are to be kept, the outputs of the last.
    pub fn call(&mut self, calls: u64, keep: bool) -> Result<(Vec<Duration>, Tensors)> {
        self.ask(json!({"calls": calls, "keep": keep}), &Tensors::new())
    }

    fn ask(&mut self, request: Value, tensors: &Tensors) -> Result<(Vec<Duration>, Tensors)> {
        let (reply, tensors) = self.exchange(request, tensors).map_err(|_| self.failure())?;
        if let Some(error) = reply.error {
            bail!("TensorFlow raised an error: {error}");
        }
        self.build = reply.build;
        Ok((reply.seconds.into_iter().map(Duration::try_from_secs_f64).try_collect()?, tensors))
    }

    fn exchange(&mut self, mut request: Value, tensors: &Tensors) -> Result<(Reply, Tensors)> {
        let header = |(name, tensor): (&String, &Tensor)| Header {
            name: name.clone(),
            ty: tensor.ty().clone(),
            lengths: pieces(tensor).iter().map(|piece| piece.len()).collect(),
        };
        request["tensors"] = json!(tensors.iter().map(header).collect_vec());
        let (to, from) = self.child.stdin.as_mut().zip(self.child.stdout.as_mut()).context("no pipes")?;
        let (mut to, mut from, mut line) = (BufWriter::new(to), BufReader::new(from), String::new());
        writeln!(to, "{request}")?;
        tensors.values().flat_map(pieces).try_for_each(|piece| to.write_all(piece))?;
        to.flush()?;

        from.read_line(&mut line)?;
        let (reply, mut received): (Reply, _) = (serde_json::from_str(&line)?, Tensors::new());
        for Header { name, ty, lengths } in &reply.tensors {
            let tensor = if ty.dtype == DType::String {
                let mut strings = lengths.iter().map(|&length| vec![0; length]).collect_vec();
                strings.iter_mut().try_for_each(|string| from.read_exact(string))?;
                Tensor::from_strings(&ty.dims, strings)?
            } else {
                Tensor::build(ty.clone(), |bytes| anyhow::Ok(from.read_exact(bytes)?))?
            };
            received.insert(name.clone(), tensor);
        }
        Ok((reply, received))
    }

    /// Why the process gave no reply.
    fn failure(&mut self) -> anyhow::Error {
        let _ = self.child.kill();
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        let last = String::from_utf8_lossy(&log).lines().tail(3).map(|line| format!("  {line}\n")).join("");
        anyhow!("Python ended without running TensorFlow to the end\n{last}{HELP}")
    }
}

fn pieces(tensor: &Tensor) -> Vec<&[u8]> {
    match tensor.dtype() {
        DType::String => tensor.strings().iter().map(Vec::as_slice).collect(),
        _ => vec![tensor.bytes()],
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
