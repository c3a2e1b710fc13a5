//! A model that has been read, and what its signatures need and change.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use tf2hlo_program::{Port, Signature, choose_signature};

use crate::error::Result;
use crate::import::{self, Imported, MAIN, Selection, Source};
use crate::ir::Context;
use crate::{passes, resources};

/// A SavedModel, a GraphDef or TF-dialect MLIR. It holds no IR, so threads can share it.
pub struct Model {
    pub(crate) source: Box<dyn Source>,
    signatures: Vec<(String, Result<Signature>)>,
    variables: Vec<Port>,
    /// The signatures that are known to run as one program.
    whole: Vec<String>,
}

impl Model {
    pub fn open(path: &Path, selection: &Selection) -> Result<Self> {
        let _span = tracing::info_span!("open model").entered();
        Self::of_source(import::open(path, selection)?)
    }

    pub(crate) fn of_source(source: Box<dyn Source>) -> Result<Self> {
        let mut model = Self { source, signatures: Vec::new(), variables: Vec::new(), whole: Vec::new() };
        let mut written = IndexMap::new();
        for (name, signature) in model.source.signatures() {
            let signature = signature.and_then(|signature| model.study(signature, &mut written));
            model.signatures.push((name, signature));
        }
        Ok(model)
    }

    /// A part of another model, which has been studied as a whole.
    pub(crate) fn of_part(source: Box<dyn Source>, variables: Vec<Port>) -> Self {
        Self { signatures: source.signatures(), source, variables, whole: Vec::new() }
    }

    pub(crate) fn is_whole(&self, signature: &Signature) -> bool {
        self.whole.contains(&signature.name)
    }

    /// Marks the inputs that may be left out, and notes the variables that the signature writes.
    fn study(&mut self, mut signature: Signature, written: &mut IndexMap<String, Port>) -> Result<Signature> {
        let context = Context::new();
        let imported = self.import(&context, &signature, &|_| false)?;
        let arguments = imported.inputs.iter().zip(imported.module.function(MAIN)?.body.arguments());
        let used = arguments.filter(|(_, argument)| argument.is_used()).map(|(name, _)| name).collect_vec();
        signature.inputs.iter_mut().for_each(|port| port.optional = !used.contains(&&port.name));
        written.extend(resources::written(imported.module));
        self.variables = written.values().cloned().collect();
        if imported.defaulted(&signature).is_empty() && self.fits_one_program(&imported, &signature)? {
            self.whole.push(signature.name.clone());
        }
        Ok(signature)
    }

    /// Imports a signature and runs the TensorFlow passes on it.
    pub(crate) fn import<'c>(
        &self,
        context: &'c Context,
        signature: &Signature,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<Imported<'c>> {
        let imported = self.source.import(context, signature, given)?;
        passes::simplify(imported.module)?;
        Ok(imported)
    }

    pub fn signature_names(&self) -> Vec<&str> {
        self.signatures.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        let (_, signature) = &self.signatures[choose_signature(&self.signature_names(), name)?];
        signature.as_ref().map_err(Clone::clone)
    }

    /// The variables that some signature writes. The others are weights.
    pub fn variables(&self) -> &[Port] {
        &self.variables
    }
}
