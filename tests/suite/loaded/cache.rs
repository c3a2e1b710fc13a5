//! The cache of compiled programs on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use itertools::Itertools;

use crate::cli::Folder;

const RUN: &str = "\"$0\" run model --inputs inputs.npz --timings";

/// Runs the counter with these variables set, checks its answer, and tells whether PJRT compiled.
#[track_caller]
fn compiles(folder: &Folder, variables: &str) -> bool {
    let ended = folder.shell(&format!("TF2HLO_CACHE=cache {variables} {RUN}"));
    let compiled = ended.stderr.contains("PJRT compile");
    assert!(ended.succeeds().contains("12.0 24.0"));
    compiled
}

fn entries(folder: &Folder, cache: &str) -> Vec<PathBuf> {
    folder.path(cache).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_second_process_compiles_only_what_differs() {
    let folder = Folder::with("counter");
    assert!(compiles(&folder, "") && !compiles(&folder, ""));
    let flags = "XLA_FLAGS=--xla_cpu_prefer_vector_width=128";
    assert!(compiles(&folder, flags) && !compiles(&folder, flags));
    let unchecked = folder.shell(&format!("TF2HLO_CACHE=cache {RUN} --unchecked"));
    assert!(unchecked.stderr.contains("PJRT compile"));
    assert_eq!(entries(&folder, "cache").len(), 3);
    assert!(compiles(&folder, "TF2HLO_CACHE=off") && !folder.path("off").exists());
}

#[test]
fn it_is_on_by_default_and_private() {
    let folder = Folder::with("counter");
    let default = "TF2HLO_CACHE= XDG_CACHE_HOME=\"$PWD/caches\"";
    assert!(compiles(&folder, default) && !compiles(&folder, default));
    let entry = entries(&folder, "caches/tf2hlo/programs").into_iter().exactly_one().unwrap();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(entry.parent().unwrap()), mode(&entry)], [0o700, 0o600]);
    // Someone else could have put code of their own into this file.
    fs::set_permissions(&entry, PermissionsExt::from_mode(0o666)).unwrap();
    assert!(compiles(&folder, default) && !compiles(&folder, default));
}

#[test]
fn a_damaged_entry_is_compiled_again() {
    let folder = Folder::with("counter");
    compiles(&folder, "");
    let entry = entries(&folder, "cache").remove(0);
    let whole = fs::read(&entry).unwrap();
    let mut changed = whole.clone();
    changed[whole.len() / 2] ^= 1;
    for damaged in [&changed, &whole[..whole.len() / 2], &whole[..3], &[]] {
        fs::write(&entry, damaged).unwrap();
        assert!(compiles(&folder, "") && !compiles(&folder, ""));
    }
}

#[test]
fn the_least_recently_used_entries_go_and_no_other_file() {
    let folder = Folder::with("counter");
    compiles(&folder, "");
    let ours = entries(&folder, "cache").remove(0);
    // Both are newer than our entry, until that is used again.
    for name in ["cache/tf2hlo-program-unused", "cache/notes.txt"] {
        folder.write(name, vec![0; 999_999]);
    }
    assert!(!compiles(&folder, ""));
    assert!(compiles(&folder, "TF2HLO_CACHE_MB=1 XLA_FLAGS=--xla_cpu_prefer_vector_width=128"));
    let kept = [ours, folder.path("cache/notes.txt"), folder.path("cache/tf2hlo-program-unused")];
    assert_eq!(kept.map(|path| path.exists()), [true, true, false]);
    folder
        .shell(&format!("TF2HLO_CACHE=cache TF2HLO_CACHE_MB=1G {RUN}"))
        .is_refused(&["TF2HLO_CACHE_MB", "1G"]);
}

#[test]
fn processes_share_it_and_run_without_it_if_they_must() {
    let folder = Folder::with("counter");
    let printed = folder.shell(&format!("for n in 1 2 3 4 5 6; do TF2HLO_CACHE=cache {RUN} & done; wait"));
    assert_eq!(printed.succeeds().matches("12.0 24.0").count(), 6);
    assert_eq!(entries(&folder, "cache").len(), 1);
    assert!(!compiles(&folder, ""));

    let blocked = folder.shell(&format!("TF2HLO_CACHE=inputs.npz/cache {RUN}"));
    assert!(blocked.stderr.contains("cannot keep the program in TF2HLO_CACHE"), "{}", blocked.stderr);
    assert!(blocked.succeeds().contains("12.0 24.0"));
}
