//! The files that a SavedModel brings with it, and that its ops may read.

use std::path::{Component, Path, PathBuf};

use prost::Message;

use super::proto;
use crate::error::{Result, ensure, invalid};

/// Each tensor that is fed the path of an asset, with that path.
pub fn of(meta: &proto::MetaGraph, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = meta.asset_file_def.clone();
    if files.is_empty() {
        let list =
            meta.collection_def.get("saved_model_assets").and_then(|collection| collection.any_list.as_ref());
        for any in list.iter().flat_map(|list| &list.value) {
            let decoded = proto::AssetFile::decode(any.value.clone())
                .map_err(|error| invalid!("an asset is not valid: {error}"))?;
            files.push(any.asset.clone().unwrap_or(decoded));
        }
    }
    let asset = |file: proto::AssetFile| {
        Ok((file.tensor_info.unwrap_or_default().name, inside(folder, &file.filename)?))
    };
    files.into_iter().map(asset).collect()
}

/// An asset ends up in outputs and bundles, so a model must not be able to name any file as one.
/// One that is missing is left for the op that reads it to report.
fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain, "the asset `{name}` is outside the model's folder");
    let path = folder.join("assets").join(name);
    if let Ok(target) = path.canonicalize() {
        ensure!(
            (folder.join(".").canonicalize())
                .is_ok_and(|folder| target.starts_with(&folder) || is_blob_of_snapshot(&target, &folder)),
            "the asset `{name}` is a link to {}, outside the model's folder\n\
             help: if you trust it, copy the model with `cp -rL`",
            target.display()
        );
    }
    Ok(path)
}

/// In a Hugging Face cache, each file under `models--NAME/snapshots/REVISION` is a link to a file in
/// `models--NAME/blobs`.
fn is_blob_of_snapshot(target: &Path, folder: &Path) -> bool {
    let repository = target.parent().filter(|blobs| blobs.ends_with("blobs")).and_then(Path::parent);
    repository.is_some_and(|repository| {
        let name = repository.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("models--") && folder.starts_with(repository.join("snapshots"))
    })
}
