//! Long-running use: threads, many calls, many loads, and a `compile` that is cut short.

use std::fs;
use std::process::Command;

use tf2hlo::{Device, LoadedModel, Model, Tensor, Tensors, io};

use crate::cli::Folder;
use crate::support::{Ended, difference, fixture};

/// A leak of 50 bytes in each call, or of 25 kB in each load, is more than this.
const FLAT_KB: i64 = 4096;

fn load(path: &str, device: &Device) -> LoadedModel {
    Model::open(fixture(path)).unwrap().load(device)
}

fn amount(first: f32) -> Tensors {
    [("amount".to_owned(), Tensor::new(&[2], &[first, 0.0]).unwrap())].into()
}

/// Runs `work` in a process of its own, where no other test takes memory.
fn alone(work: impl FnOnce(&Device)) {
    const MARK: &str = "TF2HLO_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return work(&Device::open("cpu").unwrap());
    }
    let (mut suite, test) = (Command::new("/proc/self/exe"), std::thread::current());
    let ended = Ended::of(suite.args(["--exact", "--nocapture", test.name().unwrap()]).env(MARK, "1"));
    print!("{}", ended.stderr);
    assert!(ended.succeeds().contains("1 passed"));
}

/// Asserts that `count` runs of `step`, after a quarter as many, leave resident memory flat.
#[track_caller]
fn assert_flat(count: usize, mut step: impl FnMut(usize)) {
    let [before, after] = [count / 4, count].map(|count| {
        (0..count).for_each(&mut step);
        let status = fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<i64>().unwrap()
    });
    eprintln!("{count} steps took resident memory from {before} to {after} kB");
    assert!(after - before < FLAT_KB);
}

#[test]
fn eight_threads_get_their_own_answers_from_one_model() {
    let model = load("models/cnn/model", &Device::open("cpu").unwrap());
    let [images, logits] =
        ["inputs", "expected"].map(|name| io::read(fixture(&format!("models/cnn/{name}.npz"))).unwrap());
    // Three batch sizes, so that threads also meet while programs are being compiled.
    let batch = |both: &Tensor, thread: usize| {
        let rows: Vec<_> = both.values::<f32>().unwrap().chunks(both.count() / 2).map(Vec::from).collect();
        let picked: Vec<_> = (0..1 + thread % 3).map(|row| rows[thread >> row & 1].clone()).collect();
        Tensor::new(&[&[picked.len() as i64], &both.dims()[1..]].concat(), &picked.concat()).unwrap()
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let inputs: Tensors = [("image".to_owned(), batch(&images[0], thread))].into();
            let (model, expected) = (&model, batch(&logits[0], thread));
            scope.spawn(move || {
                for _ in 0..200 {
                    assert_eq!(difference(&model.run(None, &inputs).unwrap()[0], &expected, 1e-5), None);
                }
            });
        }
    });
}

#[test]
fn a_hundred_thousand_calls_leave_memory_flat() {
    alone(|device| {
        let model = load("models/counter/model", device);
        // Each call has new inputs and writes a variable, and every third fails its check.
        assert_flat(100_000, |call| {
            let added = [1.0, 600.0, -1.0][call % 3];
            assert_eq!(model.run(None, &amount(added)).is_ok(), added != 600.0);
        });
    });
}

#[test]
fn two_hundred_loads_leave_memory_flat() {
    alone(|device| {
        for path in ["formats/1/counter.hlopkg", "models/counter/model"] {
            assert_flat(200, |_| {
                let outputs = load(path, device).run(None, &amount(1.0)).unwrap();
                assert_eq!(*outputs["total"].values::<f32>().unwrap(), [12.0, 20.0]);
            });
        }
    });
}

#[test]
fn models_that_are_loaded_together_share_their_threads() {
    alone(|_| {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let called = |_| {
            let model = load("models/counter/model", &Device::open("cpu").unwrap());
            model.run(None, &amount(1.0)).unwrap();
            model
        };
        let (_first, before) = (called(0), threads());
        let _more: Vec<_> = (0..10).map(called).collect();
        assert!(threads() <= before);
    });
}

#[test]
fn a_compile_that_is_cut_short_leaves_no_partial_bundle() {
    let folder = Folder::with("counter");
    folder.write("old.hlopkg", "precious");
    let listing = || folder.shell("ls -A; cat old.hlopkg").succeeds();
    let before = listing();
    for output in ["old.hlopkg", "new.hlopkg"] {
        // Past the limit on a file's size, a signal kills the process in the middle of its write.
        // With the signal ignored, the write fails as on a full disk.
        let compile = format!("ulimit -c 0; ulimit -f 4; exec \"$0\" compile model -o {output}");
        assert_eq!(folder.shell(&compile).status, None);
        assert_eq!(listing(), before);
        folder.shell(&format!("trap '' XFSZ; {compile}")).is_refused(&["cannot write", output, "too large"]);
        assert_eq!(listing(), before);
    }
    folder.run("compile model -o /dev/full").is_refused(&["cannot write /dev/full", "No space left"]);
}
