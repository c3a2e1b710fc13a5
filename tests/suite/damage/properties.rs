//! Properties that hold for random input. The seeds are fixed, so a failure repeats.

#[path = "../../../fuzz/src/parsers.rs"]
mod parsers;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use tf2hlo::{DType, Tensor, TensorType, Tensors, io};

use crate::support::fixture;
use parsers::{FILES, Parsers};

const ROUNDS: usize = 200;
const NUMBERS: [&str; 6] = ["0", "-1", "255", "4294967296", "1000000000000", "9223372036854775807"];

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    let range = at..bytes.len().min(at + rng.usize(1..40));
    let digit = (at..bytes.len()).find(|&at| bytes[at].is_ascii_digit());
    match (rng.u8(..8), digit) {
        (0, _) => drop(bytes.drain(range)),
        (1, _) => drop(bytes.splice(at..at, bytes[range].to_vec())),
        (2, _) => bytes[at] = rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
        (3, Some(at)) => drop(bytes.splice(at..=at, rng.choice(NUMBERS).unwrap().bytes())),
        (4, Some(at)) => bytes[at] = rng.u8(b'0'..=b'9'),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
}

#[test]
fn no_parser_panics_on_a_mutated_file() {
    let parsers = Parsers::new(&fixture(""));
    for file in FILES {
        let (mut rng, seeds, mut accepted) = (Rng::with_seed(1), parsers.seeds(file), 0);
        for round in 0..ROUNDS {
            let mut bytes = seeds[round % seeds.len()].clone();
            mutate(&mut rng, &mut bytes);
            let outcome = catch_unwind(AssertUnwindSafe(|| parsers.feed(file, &bytes).is_ok()));
            accepted += usize::from(outcome.unwrap_or_else(|_| panic!("{file}: {}", bytes.escape_ascii())));
        }
        // Otherwise the mutations do not reach the parser, or do not get through it.
        assert!(0 < accepted && accepted < ROUNDS, "{file}: {accepted} of {ROUNDS} are accepted");
    }
}

#[test]
fn a_plan_cannot_ask_for_all_the_memory() {
    let parsers = Parsers::new(&fixture(""));
    let mut plan: serde_json::Value = serde_json::from_slice(&parsers.seeds("plan.json")[0]).unwrap();
    parsers.feed("plan.json", plan.to_string().as_bytes()).unwrap();
    plan["slots"] = (1_u64 << 40).into();
    let error = parsers.feed("plan.json", plan.to_string().as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), "the plan is not valid");
}

#[test]
fn a_changed_byte_never_changes_what_a_checksummed_file_holds() {
    let parsers = Parsers::new(&fixture(""));
    for (file, sample) in [
        ("tensors.npz", "files/compressed.npz"),
        ("variables.index", "models/legacy/model/variables/variables.index"),
    ] {
        let (mut rng, clean) = (Rng::with_seed(2), fs::read(fixture(sample)).unwrap());
        let expected = parsers.feed(file, &clean).unwrap();
        assert!(!expected.is_empty());
        for _ in 0..ROUNDS {
            let (mut bytes, at) = (clean.clone(), rng.usize(..clean.len()));
            bytes[at] ^= rng.u8(1..);
            // A zip's checksums do not cover its list of names.
            for tensor in parsers.feed(file, &bytes).unwrap_or_default().values() {
                assert!(expected.values().any(|known| known == tensor), "{file}: byte {at}");
            }
        }
    }
}

#[test]
fn a_slice_of_a_checkpoint_is_that_part_of_the_whole() {
    let parsers = Parsers::new(&fixture(""));
    let read = parsers.feed("variables.index", &parsers.seeds("variables.index")[0]).unwrap();
    let column: Vec<_> = read["whole"].values::<f32>().unwrap().chunks(2).map(|row| row[1]).collect();
    assert_eq!(read["part"], Tensor::new(&[20, 1], &column[3..23]).unwrap());
}

#[test]
fn any_tensor_comes_back_from_a_file_as_it_was() {
    use DType::*;
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(3));
    for _ in 0..ROUNDS {
        let dtype =
            rng.choice([I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, String]).unwrap();
        // JSON cannot tell the sizes after a zero.
        let ty = TensorType::new(
            dtype,
            (0..rng.u8(..4)).map(|_| rng.i64(i64::from(dtype == String)..4)).collect::<Vec<_>>(),
        );
        let mut bytes = |count| (0..count).map(|_| rng.u8(..)).collect::<Vec<_>>();
        let (tensor, files) = match dtype {
            String => (
                Tensor::from_strings(&ty.dims, (0..ty.count().unwrap()).map(|i| bytes(i % 4)).collect()),
                &["t.json"][..],
            ),
            _ => (
                Tensor::from_bytes(ty.clone(), bytes(ty.bytes().unwrap()).into()),
                &["t.npz", "t.safetensors"][..],
            ),
        };
        let tensors: Tensors = [("a/é:0".to_owned(), tensor.unwrap())].into();
        for path in files.iter().map(|file| folder.path().join(file)) {
            io::write(&path, &tensors).unwrap();
            assert_eq!(io::read(&path).unwrap(), tensors);
        }
    }
}
