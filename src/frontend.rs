//! The compiler, as an instance of the runtime sees it.

use std::sync::Arc;

use once_map::OnceMap;
use tf2hlo_compiler::Model as Source;
use tf2hlo_program::{Language, Plan, Program, Rows};
use tf2hlo_runtime::{Compiler, Entry, Wanted};

use crate::model::Kind;
use crate::{Device, Error, LoadOptions, Model, Request, Result, Shape, Signature, Tensors, padding_test};

/// Lowers whatever a call needs. A bundle has the source of its clusters, and not of whole signatures.
pub struct Frontend {
    pub model: Model,
    pub options: LoadOptions,
    pub clusters: Clusters,
}

impl Compiler for Frontend {
    type Error = Error;

    fn plan(&self, signature: &Signature, inputs: &Tensors) -> Result<Option<Arc<Plan>>> {
        let Kind::Source(source) = &self.model.0 else { return Ok(None) };
        let map = self.options.device_map.iter().map(|(from, to)| (from.clone(), to.to_string()));
        Ok(source.plan(&self.options.request(&signature.name, inputs), map.collect())?)
    }

    fn compile(&self, wanted: &Wanted) -> Result<Option<Entry>> {
        let source = match (wanted.cluster, &self.model.0) {
            (Some((plan, index)), _) => self.clusters.get(plan, index)?,
            (None, Kind::Source(source)) => source,
            (None, Kind::Bundle(_)) => return Ok(None),
        };
        let mut request = self.options.request(wanted.name, wanted.inputs);
        tune_for(wanted.device, &mut request);
        request.target = Some(wanted.device.target().clone().with_precision(self.options.precision));
        if let Some(test) = padding_test::from_environment()? {
            return Ok(Some(test.lower(source, request)?.into()));
        }
        Ok(Some(lower_padded(source, &request, &wanted.changing_rows, Rows::bucket)?.into()))
    }
}

/// The clusters of plans as models, by name. Each is opened once.
#[derive(Default)]
pub struct Clusters(OnceMap<String, Box<Source>>);

impl Clusters {
    pub fn get(&self, plan: &Plan, index: usize) -> Result<&Source> {
        let cluster = &plan.clusters[index];
        self.0
            .try_insert(cluster.signature.name.clone(), |_| Ok(Box::new(Source::of_cluster(plan, cluster)?)))
    }
}

/// Asks for a program that suits the device's back end.
pub fn tune_for(device: &Device, request: &mut Request) {
    request.kernels = device.wants_kernels();
    request.hlo = device.language() == Language::Hlo;
    request.unoptimized = device.is_reference();
}

/// A program for the request's inputs. If the rows of the inputs `padded` are proved to be
/// independent, it takes any number of them up to the `capacity` for the number at hand.
pub fn lower_padded(
    source: &Source,
    request: &Request,
    padded: &[String],
    capacity: fn(i64) -> i64,
) -> Result<Program> {
    let try_padding = || {
        let mut wider = request.clone();
        for name in padded {
            let mut dims = request.inputs.get(name)?.dims().to_vec();
            let count = dims.first_mut().filter(|count| **count > 0)?;
            *count = capacity(*count);
            wider.shapes.insert(name.clone(), Shape::new(&dims));
        }
        wider.rows = Some(padded.to_vec()).filter(|rows| !rows.is_empty())?;
        // Whatever fails here either fails again for the exact shapes, or was due to the padding.
        source.lower(&wider).ok().filter(|program| program.accepts(&request.inputs))
    };
    Ok(try_padding().map_or_else(|| source.lower(request), Ok)?)
}
