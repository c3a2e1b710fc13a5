//! A model of any kind, as the server uses it.

use std::path::Path;
use std::sync::Arc;

use tf2hlo_runtime::CompileLimit;
use tf2hlo_server::Failure;

use crate::frontend::Frontend;
use crate::model::Kind;
use crate::{Bundle, Device, Error, LoadOptions, LoadedModel, Model, Selection, Signature, Tensors, merging};

pub struct Served(LoadedModel);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind(), message: error.to_string() }
    }
}

impl Served {
    pub fn open(
        path: &Path,
        selection: &Selection,
        device: &Device,
        options: &LoadOptions,
        limit: Arc<dyn CompileLimit>,
    ) -> Result<Self, Error> {
        let model = match Bundle::is_bundle(path) {
            true => Model(Kind::Bundle(Bundle::open_copy(path)?)),
            false => Model::open_with(path, selection)?,
        };
        // TensorFlow Serving does not hold requests to the declared shapes, and its own tutorial relies on that.
        let options = LoadOptions { any_shapes: true, ..options.clone() };
        Ok(Self(LoadedModel::new(model, device, &options, Some(limit))))
    }

    fn frontend(&self) -> &Frontend {
        self.0.0.compiler()
    }
}

impl tf2hlo_server::Model for Served {
    fn signature_names(&self) -> Vec<&str> {
        self.frontend().model.signature_names()
    }

    fn signature_defs(&self) -> Vec<(String, Vec<u8>)> {
        match &self.frontend().model.0 {
            Kind::Source(source) => source.signature_defs(),
            Kind::Bundle(_) => Vec::new(),
        }
    }

    fn restore(&self, name: &str) -> Result<Signature, Failure> {
        let signature = self.0.callable(Some(name))?;
        if let Kind::Source(source) = &self.frontend().model.0 {
            source.restore(signature).map_err(Error::from)?;
        }
        Ok(signature.clone())
    }

    fn prepare(&self, signature: &Signature, blanks: &Tensors) -> Result<(), Failure> {
        let Frontend { model, options, .. } = self.frontend();
        // A loop might never end on inputs that it was not made for.
        let is_sure_to_end = match &model.0 {
            Kind::Source(source) => {
                source.has_control_flow(&options.request(&signature.name, blanks)).is_ok_and(|it| !it)
            }
            Kind::Bundle(_) => false,
        };
        if is_sure_to_end {
            self.warm_up(signature, blanks)
        } else {
            Ok(self.0.0.prepare(signature, blanks)?)
        }
    }

    fn warm_up(&self, signature: &Signature, inputs: &Tensors) -> Result<(), Failure> {
        Ok(self.0.0.warm_up_conformed(signature, inputs)?)
    }

    fn run(&self, signature: &Signature, inputs: &Tensors) -> Result<Tensors, Failure> {
        Ok(self.0.0.run_conformed(signature, inputs)?)
    }

    fn mergeable(&self, signature: &Signature, inputs: &Tensors, most_rows: i64) -> merging::Verdict {
        let Frontend { model, options, .. } = self.frontend();
        match &model.0 {
            Kind::Source(source) => {
                merging::of_call(source, signature, options.request(&signature.name, inputs), most_rows)
            }
            Kind::Bundle(bundle) => {
                let own = bundle
                    .ranges()
                    .iter()
                    .filter(|it| it.name == signature.name && it.region.bind(inputs).is_some());
                let verdict = own.filter_map(|ranges| ranges.merging.clone()).next();
                verdict.unwrap_or(Err("the bundle was not compiled with a --range for its rows".to_owned()))
            }
        }
    }
}
