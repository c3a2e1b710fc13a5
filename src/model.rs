//! A model of any kind, before it is on a device.

use std::path::Path;

use itertools::Itertools;
use tf2hlo_compiler::{Summary, Verdict};
use tf2hlo_program::Plan;
use tf2hlo_runtime::Backend;

use crate::cluster_inputs::{self, Survey};
use crate::frontend::Clusters;
use crate::{
    Bundle, Device, Error, LoadOptions, LoadedModel, Port, Request, Result, Selection, Signature, Stage,
    Target, Tensors, bundling, ranges,
};

const ONE_PROGRAM: &str = "help: text holds one program, and `run` and bundles put such ops on the host";

/// A SavedModel, a GraphDef, TF-dialect MLIR or a bundle.
///
/// Opening any but a bundle reads all that is needed, so its files may change or go afterwards.
pub struct Model(pub(crate) Kind);

pub(crate) enum Kind {
    Source(Box<tf2hlo_compiler::Model>),
    Bundle(Bundle),
}

impl Model {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Selection::default())
    }

    /// Opens the graph with the given tags of a SavedModel, or the given tensors of a GraphDef.
    pub fn open_with(path: impl AsRef<Path>, selection: &Selection) -> Result<Self> {
        let path = path.as_ref();
        if !Bundle::is_bundle(path) {
            return Ok(Self(Kind::Source(tf2hlo_compiler::Model::open(path, selection)?.into())));
        }
        let bundle = Bundle::open(path)?;
        let has_output = |name: &String| {
            bundle.signatures().iter().flat_map(|s| &s.outputs).any(|port| port.name == *name)
        };
        if !selection.fetches.iter().all(has_output) {
            return Err(Error::AlreadyCompiled("fetching other tensors"));
        }
        let has_input = |name: &String| bundle.signatures().iter().any(|it| it.input(name).is_ok());
        if !selection.feeds.iter().all(has_input) {
            return Err(Error::AlreadyCompiled("feeding other tensors"));
        }
        Ok(Self(Kind::Bundle(bundle)))
    }

    /// All that a copy needs of the model that was opened at `path`, with the file to open first. Some may not exist.
    #[doc(hidden)]
    pub fn files(&self, path: &Path) -> Vec<std::path::PathBuf> {
        let Kind::Source(model) = &self.0 else { return vec![path.to_owned()] };
        let files = model.files();
        if files.is_empty() { vec![path.to_owned(), path.with_extension("safetensors")] } else { files }
    }

    pub fn signature_names(&self) -> Vec<&str> {
        match &self.0 {
            Kind::Source(model) => model.signature_names(),
            Kind::Bundle(bundle) => {
                bundle.signatures().iter().map(|signature| signature.name.as_str()).collect()
            }
        }
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        match &self.0 {
            Kind::Source(model) => Ok(model.signature(name)?),
            Kind::Bundle(bundle) => Ok(bundle.signature(name)?),
        }
    }

    /// The variables that calls change.
    pub fn variables(&self) -> &[Port] {
        match &self.0 {
            Kind::Source(model) => model.variables(),
            Kind::Bundle(bundle) => bundle.variables(),
        }
    }

    /// The bundle, if this is one.
    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.0 {
            Kind::Source(_) => None,
            Kind::Bundle(bundle) => Some(bundle),
        }
    }

    pub(crate) fn source(&self, purpose: &'static str) -> Result<&tf2hlo_compiler::Model> {
        match &self.0 {
            Kind::Source(model) => Ok(model),
            Kind::Bundle(_) => Err(Error::AlreadyCompiled(purpose)),
        }
    }

    /// Whether this input is among those that are enough for a call.
    pub(crate) fn needs(&self, signature: &str, input: &Port) -> bool {
        !input.optional
            || match &self.0 {
                Kind::Source(model) => {
                    model.sufficient_inputs(signature).is_ok_and(|all| all.contains(&input.name))
                }
                Kind::Bundle(bundle) => (bundle.plans().iter().find(|plan| plan.signature == signature))
                    .is_some_and(|plan| plan.inputs.iter().flatten().any(|name| *name == input.name)),
            }
    }

    /// A signature's weights and ops, and the nodes that are not supported.
    pub fn summarize(&self, signature: &str) -> Result<Summary> {
        Ok(self.source("listing ops")?.summarize(signature)?)
    }

    /// The MLIR text of a stage, and the weights that it names unless they are embedded.
    pub fn emit(&self, request: &Request, stage: Stage, embed_weights: bool) -> Result<(String, Tensors)> {
        let model = self.source("printing a stage")?;
        let (mut request, region) =
            ranges::resolve(model.signature(request.signature.as_deref())?, request, false)?;
        if let Some(region) = region {
            request.open = Some(ranges::with_sample(model, &request, region)?.0);
        }
        let request = &request;
        let help = || match model.plan(request, Vec::new()).ok()? {
            Some(plan) => Some(how_to_feed(&plan)),
            None => matches!(model.try_whole(request, None), Ok(Verdict::Split(_)))
                .then(|| ONE_PROGRAM.to_owned()),
        };
        model.emit(request, stage, embed_weights).map_err(|error| {
            match matches!(error, tf2hlo_compiler::Error::Nodes { .. }).then(help).flatten() {
                Some(help) => tf2hlo_compiler::Error::Unsupported(format!("{error}\n{help}")).into(),
                None => error.into(),
            }
        })
    }

    /// Like [`Self::emit`], for one device cluster of a signature that is not one program.
    pub(crate) fn emit_cluster(
        &self,
        request: &Request,
        index: usize,
        stage: Stage,
        embed_weights: bool,
    ) -> Result<(String, Tensors)> {
        let model = self.source("printing a stage")?;
        let missing = |why: &str| {
            tf2hlo_compiler::Error::Invalid(format!("there is no cluster {index} to print: {why}"))
        };
        let (request, None) =
            &ranges::resolve(model.signature(request.signature.as_deref())?, request, false)?
        else {
            return Err(missing("a cluster's text needs fixed sizes").into());
        };
        let plan = model.plan(request, Vec::new())?.ok_or_else(|| missing("the signature is one program"))?;
        if index >= plan.clusters.len() {
            return Err(missing("`tf2hlo inspect` lists those there are").into());
        }
        let (clusters, name) = (Clusters::default(), &plan.clusters[index].signature.name);
        let mut survey = Survey { plans: vec![plan.clone()], ..Survey::default() };
        let inputs = cluster_inputs::blank_inputs(model.signature(Some(&plan.signature))?, request)?;
        let outcome = survey.run(model, &clusters, request, &[inputs], None);
        let Some(reached) = survey.reached.get(name) else {
            return outcome.and(Err(missing("these inputs do not reach it").into()));
        };
        let request = cluster_inputs::with_inputs(request, name, &reached.inputs[0]);
        Ok(clusters.get(&plan, index)?.emit(&request, stage, embed_weights)?)
    }

    /// Compiles a bundle for machines like `device`, with one program for each request.
    pub fn compile(&self, device: &Device, requests: &[Request]) -> Result<Bundle> {
        bundling::compile(self.source("compiling")?, &[Backend::on(device, device.target())], requests)
    }

    /// Compiles a bundle with one program for each target and request, through the targets'
    /// installed plugins or else the given one. A target such as `cuda:h100` needs no device.
    ///
    /// libtpu takes its settings only from the environment, so compiling for a TPU adds them there.
    pub fn compile_for(
        &self,
        targets: &[Target],
        requests: &[Request],
        plugin: Option<&Path>,
    ) -> Result<Bundle> {
        let model = self.source("compiling")?;
        let backends: Vec<_> =
            targets.iter().unique().map(|target| Backend::open(target, plugin)).try_collect()?;
        bundling::compile(model, &backends, requests)
    }

    /// Binds the model to a device. It is compiled when it is first run, and again only for sizes that no
    /// program of its own takes.
    pub fn load(self, device: &Device) -> LoadedModel {
        self.load_with(device, &LoadOptions::default())
    }

    pub fn load_with(self, device: &Device, options: &LoadOptions) -> LoadedModel {
        LoadedModel::new(self, device, options, None)
    }
}

fn how_to_feed(plan: &Plan) -> String {
    let clusters = plan.clusters.iter().enumerate().map(|(index, cluster)| {
        let inputs = cluster.signature.inputs.iter().map(|port| format!("`{}`", port.name)).join(", ");
        format!("\n  --cluster {index} prints {} ops, which are fed {inputs}", cluster.ops)
    });
    format!("{ONE_PROGRAM}{}", clusters.format(""))
}
