//! The compiler's top-level modules use each other in one direction.

use std::path::Path;

use itertools::Itertools;

/// Each may use only those before it.
const ORDER: &str = "error ir proto registry left_out vhlo \
    eval builder rewrite padding chlo mesh hlo optimize \
    legalize rules resources passes independence spread dynamic \
    import \
    init split emit model pipeline trial survey summary domains inner_tensors run_passes";

/// The first segment of each path that starts at the crate's root, outside comments. In a file that
/// is `depth` modules deep, so many `super`s lead there too.
fn used(source: &str, depth: usize) -> Vec<String> {
    // In a module of tests, `super` is the file itself.
    let (product, tests) = source.split_once("mod tests {").unwrap_or((source, ""));
    let product = product.replace(&"super::".repeat(depth), "crate::");
    let code =
        product.lines().chain(tests.lines()).filter(|line| !line.trim_start().starts_with("//")).join(" ");
    let word =
        |text: &str| text.trim_start().chars().take_while(|&c| c == '_' || c.is_alphanumeric()).collect();
    let mut names: Vec<String> = Vec::new();
    for path in code.split("crate::").skip(1) {
        names.push(word(path));
        let mut open = 0;
        for (at, mark) in path.char_indices() {
            open += i32::from(mark == '{') - i32::from(mark == '}');
            match (open, mark) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Adds a line for each use, in this file or folder, of anything but the `allowed` modules.
fn check(path: &Path, depth: usize, allowed: &[&str], faults: &mut Vec<String>) {
    if path.is_dir() {
        for entry in path.read_dir().unwrap().map(Result::unwrap) {
            check(&entry.path(), depth + usize::from(entry.file_name() != "mod.rs"), allowed, faults);
        }
        return;
    }
    let names = used(&std::fs::read_to_string(path).unwrap(), depth);
    let later = names.into_iter().filter(|name| !allowed.contains(&name.as_str()));
    faults.extend(later.map(|name| format!("{} uses `{name}`", path.display())));
}

#[test]
fn each_module_uses_only_those_before_it() {
    let (order, mut faults) = (ORDER.split_whitespace().collect_vec(), Vec::new());
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("compiler/src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        match order.iter().position(|&known| known == name) {
            Some(place) => check(&path, 1, &order[..=place], &mut faults),
            None => assert_eq!(name, "lib", "the module has no place in the order"),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_form_of_path_is_read() {
    let source = "/// See [`crate::Model`].
        use crate::ir::{Attr, Block};
        use crate::{
            passes::{self, inline},
            resources,
        };
        use super::{sibling, super_cell};
        use super::super::emit;
        fn f() -> crate::Error { todo!() }";
    assert_eq!(used(source, 2), ["ir", "passes", "resources", "emit", "Error"]);
}
