//! The versions in a model's folder, and whether their files have changed.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use itertools::Itertools;

use crate::status::{Result, Status, invalid};

/// How deep in a version's folder files are looked at. It also ends a loop of links.
const MAX_DEPTH: usize = 4;

fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    Ok(folder.read_dir()?.flatten().map(|entry| entry.path()).sorted().collect())
}

fn is_bundle(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "hlopkg")
}

fn has_saved_model(folder: &Path) -> bool {
    ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| folder.join(name).exists())
}

/// Each `N/` or `N.hlopkg` in a folder. A path that is a model itself is version 1.
pub fn versions(base: &Path) -> Result<BTreeMap<i64, PathBuf>> {
    let itself = || Ok([(1, base.to_owned())].into());
    if base.is_file() || has_saved_model(base) {
        return itself();
    }
    let entries = entries(base)
        .map_err(|error| Status::not_found(format!("cannot read {}: {error}", base.display())))?;
    let numbered = |path: &PathBuf| {
        let name =
            if is_bundle(path) { path.file_stem() } else { path.file_name().filter(|_| path.is_dir()) };
        Some((name?.to_str()?.parse::<i64>().ok().filter(|&number| number >= 0)?, path.clone()))
    };
    let versions = BTreeMap::from_iter(entries.iter().filter_map(numbered));
    if versions.is_empty() && entries.iter().any(|path| is_bundle(path)) { itself() } else { Ok(versions) }
}

/// What to open for a version: its folder, or the one bundle there.
pub fn model_in(version: &Path) -> Result<PathBuf> {
    let bundles =
        entries(version).unwrap_or_default().into_iter().filter(|path| is_bundle(path)).collect_vec();
    match &bundles[..] {
        [] => Ok(version.to_owned()),
        [bundle] if !has_saved_model(version) => Ok(bundle.clone()),
        _ => Err(invalid!("{} holds several models; expected a SavedModel or one bundle", version.display())),
    }
}

/// The names, sizes and times of a version's files.
#[derive(Clone, Copy)]
pub struct Files {
    pub hash: u64,
    last_change: SystemTime,
}

impl Files {
    pub fn of(version: &Path) -> Self {
        let (mut hasher, mut changed, mut open) = (DefaultHasher::new(), 0, vec![(version.to_owned(), 0)]);
        while let Some((path, depth)) = open.pop() {
            let Ok(file) = path.metadata() else { continue };
            // A copy may keep a file's modification time, but never its change time.
            changed = changed.max(i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec()));
            if !file.is_dir() {
                (&path, file.len(), file.mtime(), file.mtime_nsec()).hash(&mut hasher);
            } else if depth < MAX_DEPTH {
                open.extend(entries(&path).unwrap_or_default().into_iter().map(|inner| (inner, depth + 1)));
            }
        }
        Self { hash: hasher.finish(), last_change: UNIX_EPOCH + Duration::from_nanos(changed as u64) }
    }

    pub fn age(&self) -> Duration {
        self.last_change.elapsed().unwrap_or_default()
    }
}
