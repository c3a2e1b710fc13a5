//! Feeds bytes to each parser, as a user's file. The fuzzer and the suite's property tests share it.

#[path = "calls.rs"]
mod calls;
#[path = "requests.rs"]
mod requests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::TempDir;
use tf2hlo::{Device, LoadedModel, Model, Request, Stage, Tensors, io};

/// Each parser goes by the name of a file that it reads.
pub const FILES: [&str; 24] = [
    "tensors.npy",
    "tensors.npz",
    "tensors.json",
    "tensors.safetensors",
    "graph.pb",
    "graph.pbtxt",
    "graph.mlir",
    "saved_model.pb",
    "saved_model.pbtxt",
    "variables.index",
    "bundle.hlopkg",
    "plan.json",
    "call_module.mlirbc",
    "example.pb",
    "image",
    "sound.wav",
    "tensor.pb",
    "compressed",
    "predict.pb",
    "examples.pb",
    "infer.pb",
    "predict.json",
    "examples.json",
    "infer.json",
];

const RESTORER: &str = include_str!("restorer.pbtxt");
const TABLE_MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();

type Fed = Result<Tensors, Box<dyn std::error::Error>>;

pub struct Parsers {
    fixtures: PathBuf,
    folder: TempDir,
    device: Device,
    /// The models that read each of [`calls::DECODED`].
    decoders: [OnceLock<Vec<LoadedModel>>; calls::DECODED.len()],
}

impl Parsers {
    pub fn new(fixtures: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (model, variables) = (folder.path().join("restorer"), folder.path().join("restorer/variables"));
        fs::create_dir_all(&variables).unwrap();
        for file in fixtures.join("models/legacy/model/variables").read_dir().unwrap().flatten() {
            fs::copy(file.path(), variables.join(file.file_name())).unwrap();
        }
        fs::write(model.join("saved_model.pbtxt"), RESTORER).unwrap();
        Self {
            fixtures: fixtures.to_owned(),
            folder,
            device: Device::open("cpu").unwrap(),
            decoders: Default::default(),
        }
    }

    /// Gives the tensors of a tensor file, a checkpoint or a call, and none for a model.
    pub fn feed(&self, file: &str, bytes: &[u8]) -> Fed {
        let (fixtures, folder) = (&self.fixtures, self.folder.path());
        if let Some(index) = calls::DECODED.iter().position(|it| it.0 == file) {
            let load = || calls::decoders(fixtures, file, folder, &self.device);
            return calls::decode(self.decoders[index].get_or_init(load), bytes);
        }
        let (path, bytes) = match file {
            _ if requests::KINDS.contains(&file) => return requests::parse(file, bytes),
            "plan.json" => return calls::follow_plan(bytes, fixtures, folder, &self.device),
            "call_module.mlirbc" => return calls::lower_module(bytes, folder),
            // Most mutations would otherwise stop at a checksum.
            "variables.index" => ("restorer/variables/variables.index", as_table(bytes)),
            "bundle.hlopkg" => (file, resealed(bytes)),
            _ => (file, bytes.to_vec()),
        };
        let path = folder.join(path);
        fs::write(&path, bytes).unwrap();
        if file.starts_with("tensors.") {
            return Ok(io::read(path)?);
        }
        if file == "variables.index" {
            return Ok(Model::open(folder.join("restorer"))?.emit(&Request::default(), Stage::Tf, false)?.1);
        }
        let model = Model::open(path)?;
        model.signature_names().into_iter().try_for_each(|name| model.signature(Some(name)).map(drop))?;
        Ok(Tensors::new())
    }

    /// Small files to start from.
    pub fn seeds(&self, file: &str) -> Vec<Vec<u8>> {
        let read = |names: &[&str]| -> Vec<_> {
            names.iter().map(|name| fs::read(self.fixtures.join(name)).unwrap()).collect()
        };
        let entries = |name: &str, ending: &str| {
            let mut found = entries(&self.fixtures.join(name), |path| path.ends_with(ending));
            found.retain(|bytes| bytes.len() < 6000);
            found
        };
        match file {
            "tensors.npy" => {
                [entries("files/strings.npz", ""), entries("models/assorted/inputs.npz", "")].concat()
            }
            "tensors.npz" => read(&["files/compressed.npz", "files/strings.npz"]),
            "tensors.json" => vec![
                br#"{"inputs": {"x": [[1, -2.5e3], ["NaN", -Infinity]], "b": [true], "e": [[]]}}"#.into(),
                br#"{"instances": [{"s": "a\u00e9", "n": 1}, {"s": {"b64": "/w=="}, "n": 2}]}"#.into(),
            ],
            "tensors.safetensors" => read(&["formats/1/counter.safetensors", "formats/1/noise.safetensors"]),
            "graph.pb" => ["basic", "control", "control_v1"]
                .map(|family| entries(&format!("ops/{family}.zip"), "/0/graph.pb"))
                .concat(),
            "graph.pbtxt" => read(&["mlir/passthrough.pbtxt"]),
            "graph.mlir" => read(&["mlir/function.mlir", "mlir/graph.mlir", "mlir/saved_model.mlir"]),
            "saved_model.pb" => read(&["files/composite/saved_model.pb"]),
            "saved_model.pbtxt" => vec![RESTORER.into()],
            "variables.index" => {
                let table = read(&["models/legacy/model/variables/variables.index"]).remove(0);
                let ends_block = |&end: &usize| table[end..].starts_with(&checksum(&table[..end]));
                vec![table[..(1..table.len()).find(ends_block).unwrap()].to_vec(), table]
            }
            "bundle.hlopkg" => read(&["formats/1/assorted.hlopkg"]),
            "plan.json" => calls::plans(&self.fixtures),
            "call_module.mlirbc" => calls::modules(&self.fixtures),
            _ if calls::DECODED.iter().any(|it| it.0 == file) => calls::encoded(&self.fixtures, file),
            _ if requests::KINDS.contains(&file) => requests::seeds(file),
            _ => panic!("{file} is not one of {FILES:?}"),
        }
    }
}

/// The contents of the wanted files of a zip archive.
fn entries(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<Vec<u8>> {
    let mut archive = zip::ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    let count = archive.len();
    let read = |index| {
        let (mut entry, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        std::io::copy(&mut entry, &mut bytes).unwrap();
        is_wanted(&entry.name().unwrap()).then_some(bytes)
    };
    (0..count).filter_map(read).collect()
}

fn checksum(block: &[u8]) -> [u8; 4] {
    crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// A whole table as it is, and anything else as the one block of a table, its compression last.
fn as_table(block: &[u8]) -> Vec<u8> {
    if block.ends_with(&TABLE_MAGIC) || block.is_empty() {
        return block.to_vec();
    }
    let number = |n: usize| [n as u8 | 128, (n >> 7) as u8 | 128, (n >> 14) as u8];
    let index = [&[0, 0, 6][..], &number(0), &number(block.len() - 1), &[0; 5]].concat();
    let mut footer = [&[0, 0][..], &number(block.len() + 4), &number(index.len() - 1)].concat();
    footer.resize(40, 0);
    [block, &checksum(block), &index, &checksum(&index), &footer, &TABLE_MAGIC].concat()
}

/// A bundle whose length and checksum are true.
fn resealed(bundle: &[u8]) -> Vec<u8> {
    let mut bytes = bundle.to_vec();
    if bytes.len() >= 40 {
        bytes[16..24].copy_from_slice(&(bundle.len() as u64).to_le_bytes());
        let checksum = xxhash_rust::xxh3::xxh3_64(&[&bytes[40..], &bytes[..32]].concat());
        bytes[32..40].copy_from_slice(&checksum.to_le_bytes());
    }
    bytes
}
