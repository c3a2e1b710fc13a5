//! Bundles: a model compiled ahead of time, in one file.

mod container;
mod loaded;
mod stored;

use std::path::Path;
use std::sync::Arc;

use tf2hlo_program::{
    Dim, InputShapes, OpenShape, Plan, Port, Program, Ranges, Region, Signature, choose_signature,
};
use tf2hlo_targets::Target;
use tf2hlo_tensor::{Tensors, io};

use crate::{Device, Entry, Error, Result};
use container::{Reader, Writer};
pub use loaded::LoadedBundle;

/// Signatures with their programs, machine code and weights.
///
/// A bundle holds machine code: open only those you trust.
#[derive(Clone)]
pub struct Bundle {
    signatures: Vec<Signature>,
    variables: Vec<Port>,
    /// The programs of signatures, and of the clusters of plans.
    entries: Vec<Entry>,
    plans: Vec<Arc<Plan>>,
    ranges: Vec<Ranges>,
}

/// One program of a bundle.
#[non_exhaustive]
pub struct Compiled<'b> {
    pub program: &'b Program,
    pub target: &'b str,
    /// The bytes of device memory that a call needs, weights included, if the plugin could tell.
    pub memory: Option<u64>,
}

impl Bundle {
    /// A bundle with no programs yet. `variables` are those that the model's signatures write.
    #[doc(hidden)]
    pub fn new(signatures: Vec<Signature>, variables: Vec<Port>) -> Self {
        Self { signatures, variables, entries: Vec::new(), plans: Vec::new(), ranges: Vec::new() }
    }

    /// Adds what a [`crate::Backend`] has compiled.
    #[doc(hidden)]
    pub fn add(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// The program of a signature or a cluster that takes these inputs on a target.
    #[doc(hidden)]
    pub fn find(&self, name: &str, target: &Target, inputs: &Tensors) -> Option<&Entry> {
        self.entries.iter().find(|Entry { program, code }| {
            let is_for_target = code.as_ref().is_some_and(|code| code.target == target.to_string());
            program.signature == name && is_for_target && program.accepts(inputs)
        })
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Adds the plan of a signature that is not one program, unless it is there already.
    #[doc(hidden)]
    pub fn add_plan(&mut self, plan: Arc<Plan>) {
        if !self
            .plans
            .iter()
            .any(|known| known.signature == plan.signature && known.defaulted == plan.defaulted)
        {
            self.plans.push(plan);
        }
    }

    #[doc(hidden)]
    pub fn plans(&self) -> &[Arc<Plan>] {
        &self.plans
    }

    #[doc(hidden)]
    pub fn add_ranges(&mut self, ranges: Ranges) {
        self.ranges.push(ranges);
    }

    #[doc(hidden)]
    pub fn ranges(&self) -> &[Ranges] {
        &self.ranges
    }

    /// The shapes that a signature was compiled for. One with host ops lists only those with ranges, and
    /// without any takes what its clusters do.
    pub fn input_shapes(&self, signature: &str) -> Vec<InputShapes> {
        let programs =
            || self.entries.iter().map(|entry| &entry.program).filter(|it| it.signature == signature);
        let ranges = self.ranges.iter().filter(|ranges| ranges.name == signature).map(|it| &it.region);
        // The programs for some ranges are told apart from others by their inputs.
        let is_for = |program: &Program, region: &Region| {
            program.open.as_ref().is_some_and(|it| it.region.inputs == region.inputs)
        };
        let alone = programs().filter(|program| !ranges.clone().any(|region| is_for(program, region)));
        let ranged =
            ranges.clone().map(|region| (programs().find(|program| is_for(program, region)), Some(region)));
        let mut all = Vec::new();
        for (program, region) in
            ranged.chain(alone.map(|it| (Some(it), it.open.as_ref().map(|open| &open.region))))
        {
            let mut shapes = region.map(Region::shapes).unwrap_or_default();
            for input in program.iter().flat_map(|program| &program.inputs) {
                let fixed = || OpenShape(input.ty.dims.iter().copied().map(Dim::Fixed).collect());
                shapes.shapes.entry(input.name.clone()).or_insert_with(fixed);
            }
            all.extend(Some(shapes).filter(|shapes| !all.contains(shapes)));
        }
        all
    }

    /// Whether a file is meant as a bundle, by its name or its first bytes.
    pub fn is_bundle(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "hlopkg")
            || io::map(path).is_ok_and(|bytes| bytes.starts_with(container::MAGIC))
    }

    /// Maps a bundle and verifies all of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), io::map)
    }

    /// Like [`Self::open`], with the file copied into memory, so that it may be overwritten while in use.
    #[doc(hidden)]
    pub fn open_copy(path: &Path) -> Result<Self> {
        Self::read(path, io::load)
    }

    fn read(path: &Path, bytes: fn(&Path) -> Result<bytes::Bytes, tf2hlo_tensor::Error>) -> Result<Self> {
        let _span = tracing::info_span!("open bundle").entered();
        let bundle = Reader::new(bytes(path)?).and_then(|reader| stored::read(&reader));
        bundle.map_err(|reason| Error::Bundle { path: path.to_owned(), reason })
    }

    /// Writes the bundle, replacing the file whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let _span = tracing::info_span!("write bundle").entered();
        Ok(io::replace(path.as_ref(), |file| Ok(stored::write(self, Writer::new(file)?)?))?)
    }

    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    #[doc(hidden)]
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature, tf2hlo_program::SignatureError> {
        let names: Vec<_> = self.signatures.iter().map(|signature| signature.name.as_str()).collect();
        Ok(&self.signatures[choose_signature(&names, name)?])
    }

    /// The variables that calls change.
    pub fn variables(&self) -> &[Port] {
        &self.variables
    }

    pub fn programs(&self) -> impl Iterator<Item = Compiled<'_>> {
        self.entries.iter().filter_map(|Entry { program, code }| {
            code.as_ref().map(|code| Compiled { program, target: &code.target, memory: code.memory })
        })
    }

    /// Binds the bundle to a device. Each program is loaded when it is first called.
    pub fn load(self, device: &Device) -> LoadedBundle {
        LoadedBundle::new(self, device)
    }
}
