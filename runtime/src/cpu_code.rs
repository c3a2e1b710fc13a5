//! Looking into what the CPU plugin saves: which extensions of the processor it lists, and which it uses.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions};
use itertools::Itertools;
use object::{Object, ObjectSection, SectionKind};
use prost::Message;

/// How the extensions start that XLA may use, and that [`crate::machine::Machine`] does not know of.
const UNCHECKED: [&str; 7] = ["avx10", "egpr", "ndd", "ccmp", "push2pop2", "fma4", "xop"];

/// `ExecutableAndOptionsProto`.
#[derive(Message)]
struct Saved {
    #[prost(bytes = "vec", tag = "1")]
    result: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    options: Vec<u8>,
}

/// Some fields of `CompilationResultProto`.
#[derive(Message)]
struct Compiled {
    #[prost(message, repeated, tag = "8")]
    objects: Vec<ObjectFile>,
    #[prost(message, optional, tag = "9")]
    processor: Option<Processor>,
}

#[derive(Message)]
struct ObjectFile {
    #[prost(bytes = "vec", tag = "1")]
    contents: Vec<u8>,
}

#[derive(Message)]
struct Processor {
    #[prost(string, optional, tag = "3")]
    features: Option<String>,
}

fn decode(code: &[u8]) -> Option<(Saved, Compiled)> {
    let saved = Saved::decode(code).ok()?;
    let compiled = Compiled::decode(&saved.result[..]).ok()?;
    Some((saved, compiled))
}

/// The same code for a processor that is known to run it. XLA lists all that the compiling processor had,
/// such as `wbnoinvd`, and warns of SIGILL for each one that the loading processor lacks.
pub fn without_checked_features(code: &[u8]) -> Option<Vec<u8>> {
    let (mut saved, compiled) = decode(code).filter(|_| cfg!(target_arch = "x86_64"))?;
    let listed = compiled.processor?.features?;
    let kept = listed.split(',').filter(|name| UNCHECKED.iter().any(|start| name.starts_with(start)));
    let features = Some(std::iter::once("64bit").chain(kept).join(","));
    // A field that comes again replaces the first, so the fields that are not known here stay as they are.
    saved
        .result
        .extend(Compiled { objects: Vec::new(), processor: Some(Processor { features }) }.encode_to_vec());
    Some(saved.encode_to_vec())
}

/// Tells whether any instruction of x86-64 code needs an extension, which has the name that Rust gives it.
pub fn extensions_used(code: &[u8]) -> Option<impl Fn(&str) -> bool + use<>> {
    let plain = |name: &str| name.to_ascii_lowercase().replace(['_', '.'], "");
    let mut used = HashSet::new();
    for ObjectFile { contents } in decode(code)?.1.objects {
        let file = object::File::parse(&contents[..]).ok()?;
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            let instructions = Decoder::new(64, section.data().ok()?, DecoderOptions::NONE).into_iter();
            used.extend(instructions.flat_map(|instruction| instruction.cpuid_features().iter().copied()));
        }
    }
    let used = used.iter().map(|feature| plain(&format!("{feature:?}"))).collect_vec();
    Some(move |name: &str| used.contains(&plain(name)))
}
