//! Which model a path stands for, or what is there instead.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result, invalid};

const SAVED_MODEL_FILES: [&str; 3] = ["saved_model.pb", "saved_model.pbtxt", "saved_model.cpb"];

/// The file that holds a model's graph.
pub enum Located {
    SavedModel(PathBuf),
    GraphDef,
    Mlir,
}

pub fn locate(path: &Path) -> Result<Located> {
    let file = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => saved_model_in(path).map_or_else(|| newest_version(path), Ok)?,
        Ok(_) => path.to_owned(),
        Err(error) => {
            // TensorFlow names a checkpoint by the prefix that its files share.
            let index = PathBuf::from([path.as_os_str(), ".index".as_ref()].join(std::ffi::OsStr::new("")));
            let checkpoint = other_format(&index).filter(|_| index.exists());
            return Err(
                checkpoint.unwrap_or_else(|| Error::File(format!("cannot read {}: {error}", path.display())))
            );
        }
    };
    match other_format(&file) {
        Some(error) => Err(error),
        None if is_mlir_text(&file) => Ok(Located::Mlir),
        None if file.file_stem().is_some_and(|stem| stem == "saved_model") => Ok(Located::SavedModel(file)),
        None => Ok(Located::GraphDef),
    }
}

pub fn is_mlir_text(file: &Path) -> bool {
    let kind = file.extension().unwrap_or_default();
    ["mlir", "stablehlo"].iter().any(|known| kind.eq_ignore_ascii_case(known))
}

fn saved_model_in(folder: &Path) -> Option<PathBuf> {
    SAVED_MODEL_FILES.iter().map(|name| folder.join(name)).find(|file| file.symlink_metadata().is_ok())
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).sorted().collect()
}

/// TensorFlow Serving's folder of numbered versions stands for the newest.
fn newest_version(folder: &Path) -> Result<PathBuf> {
    let number = |entry: PathBuf| Some((entry.file_name()?.to_str()?.parse::<u64>().ok()?, entry));
    let newest = entries(folder).into_iter().filter(|entry| entry.is_dir()).filter_map(number).sorted().rev();
    let (skipped, mut newest) = (newest.clone().next(), newest);
    let (version, file) = newest
        .find_map(|(version, entry)| Some((version, saved_model_in(&entry)?)))
        .ok_or_else(|| no_saved_model(folder))?;
    match skipped.filter(|(number, _)| *number != version) {
        Some((_, entry)) => {
            tracing::warn!("using version {version}, since {} has no saved_model.pb", entry.display())
        }
        None => tracing::warn!("using version {version}, the newest in {}", folder.display()),
    }
    Ok(file)
}

fn no_saved_model(folder: &Path) -> Error {
    let entries = entries(folder);
    let is_model = |entry: &&PathBuf| {
        let kind = entry.extension().unwrap_or_default();
        saved_model_in(entry).is_some()
            || is_mlir_text(entry)
            || ["pb", "pbtxt", "hlopkg"].iter().any(|known| kind == *known)
    };
    let hint =
        (entries.iter().find(is_model).map(|entry| format!("help: did you mean {}?", entry.display())))
            .or_else(|| entries.iter().find_map(|entry| other_format(entry)).map(|error| error.to_string()))
            .unwrap_or("help: export one with `tf.saved_model.save`".to_owned());
    invalid!(
        "{} is not a SavedModel: expected saved_model.pb or saved_model.pbtxt in it\n{hint}",
        folder.display()
    )
}

/// The refusal of a file whose name says that it is something else.
fn other_format(file: &Path) -> Option<Error> {
    const CHECKPOINT: (&str, &str) = (
        "part of a checkpoint, which holds the values of variables",
        "restore it into its model, and export that with `tf.saved_model.save`",
    );
    const ORIGINAL: &str = "use the TensorFlow model that it was converted from";
    let (what, help) = match file.extension().or(file.file_name())?.to_str()?.to_lowercase().as_str() {
        "keras" | "h5" | "hdf5" => {
            ("a Keras file", "export it with `keras.saving.load_model(FILE).export(FOLDER)`")
        }
        "tflite" => ("a TensorFlow Lite model", ORIGINAL),
        "onnx" => ("an ONNX model", ORIGINAL),
        "index" | "ckpt" | "meta" | "checkpoint" => CHECKPOINT,
        kind if kind.starts_with("data-0") => CHECKPOINT,
        "cpb" => (
            "a chunked SavedModel",
            "save it without `experimental_image_format`, with large constants as variables",
        ),
        "npz" | "npy" | "safetensors" => {
            ("a file of tensors", "give the model first, and this after --inputs")
        }
        "zip" | "tar" | "gz" | "tgz" => ("an archive", "unpack it, and give the folder"),
        _ => return None,
    };
    Some(invalid!("{} is {what}; expected a SavedModel or a GraphDef\nhelp: {help}", file.display()))
}
