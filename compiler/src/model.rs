//! A model that has been read, and what its signatures need and change.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use once_map::OnceMap;
use rustc_hash::FxHashMap;
use tf2hlo_program::{Cluster, Plan, Port, Signature, choose_signature};

use crate::builder::WeightCache;
use crate::error::{Error, Result};
use crate::import::{self, Imported, Selection, Source, Stored};
use crate::init::{Initial, Resources};
use crate::ir::{Context, MAIN, Module, Operation};
use crate::rules::OPS;
use crate::{resources, split};

/// A SavedModel, a GraphDef or TF-dialect MLIR, which threads can share.
///
/// Invariant: once it is open, it never looks at a file again.
pub struct Model {
    pub(crate) source: Box<dyn Source>,
    signatures: Vec<(String, Result<Signature>)>,
    variables: Vec<Port>,
    pub(crate) initial: Initial,
    omissions: FxHashMap<String, Omissions>,
    /// By the signature's name, and those of its [`Omissions`] that a call gives all the same.
    prepared: OnceMap<(String, Vec<String>), Box<Prepared>>,
    /// The folded and packed weights of all its programs.
    pub(crate) weights: Arc<WeightCache>,
}

/// The inputs of a signature for which something stands in if a call leaves them out.
#[derive(Default)]
struct Omissions {
    defaulted: Vec<String>,
    /// The graph computes these from the other inputs.
    computed: Vec<String>,
}

/// What is known of a signature before its sizes are. All of its programs share it.
pub(crate) struct Prepared {
    /// After the TensorFlow passes.
    pub module: Stored,
    /// The inputs whose defaults stand in for them.
    pub defaulted: Vec<String>,
    /// Whether it has a loop, a branch or a list.
    pub has_control_flow: bool,
    /// The inputs that something depends on.
    pub needed: Vec<String>,
    /// The variables and tables that it refers to.
    used: Vec<String>,
    resources: OnceLock<Result<Resources>>,
    plans: OnceMap<split::Options, Option<Arc<Plan>>>,
}

impl Prepared {
    fn new(imported: &Imported, signature: &Signature) -> Result<Self> {
        let arguments = imported.inputs.iter().zip(imported.module.function(MAIN)?.body.arguments());
        Ok(Self {
            module: imported.store(),
            defaulted: imported.defaulted(signature),
            has_control_flow: split::has_control_flow(imported.module),
            needed: arguments
                .filter(|(_, argument)| argument.is_used())
                .map(|(name, _)| name.clone())
                .collect(),
            used: resources::used(imported.module),
            resources: OnceLock::new(),
            plans: OnceMap::new(),
        })
    }

    /// What its variables and tables hold before the first call.
    pub fn resources(&self, initial: &Initial) -> Result<&Resources> {
        self.resources.get_or_init(|| initial.resources(&self.used)).as_ref().map_err(Clone::clone)
    }
}

impl Model {
    pub fn open(path: &Path, selection: &Selection) -> Result<Self> {
        let _span = tracing::info_span!("open model").entered();
        Ok(Self::of_source(import::open(path, selection)?))
    }

    /// The files of a model that is a folder, with its graph first. Any other model has none.
    pub fn files(&self) -> Vec<std::path::PathBuf> {
        self.source.files()
    }

    /// Each encoded `SignatureDef` of a SavedModel, by its name. Any other model has none.
    pub fn signature_defs(&self) -> Vec<(String, Vec<u8>)> {
        self.source.signature_defs()
    }

    /// A plan's device cluster as a model of one signature.
    pub fn of_cluster(plan: &Plan, cluster: &Cluster) -> Result<Self> {
        let _span = tracing::info_span!("open cluster").entered();
        // Other clusters and signatures may write a variable that this one only reads.
        Ok(Self { variables: cluster.state.clone(), ..Self::of_source(split::source_of(plan, cluster)?) })
    }

    /// A signature that cannot be imported is refused only when it is asked for.
    pub(crate) fn of_source(source: Box<dyn Source>) -> Self {
        let (mut written, mut used, prepared) = (IndexMap::new(), IndexSet::new(), OnceMap::new());
        let mut import_giving = |name: &String, given: &[String]| -> Result<_> {
            let context = Context::new();
            let (signature, imported) = import(&*source, &context, name, given)?;
            let made = Box::new(Prepared::new(&imported, &signature)?);
            written.extend(resources::written(imported.module));
            used.extend(made.used.iter().cloned());
            Ok((signature, prepared.insert((name.clone(), given.to_vec()), |_| made)))
        };
        let mut omissions = FxHashMap::default();
        let mut prepare = |name: &String| {
            let computed = source.computed_inputs(name);
            let (mut signature, whole): (_, &Prepared) = import_giving(name, &computed)?;
            // If what computes those inputs cannot be imported, calls must give them.
            let least = (!computed.is_empty()).then(|| import_giving(name, &[]).ok()).flatten();
            let mut needed: IndexSet<_> = whole.needed.iter().collect();
            needed.retain(|name| least.as_ref().is_none_or(|(_, least)| least.needed.contains(name)));
            signature.inputs.iter_mut().for_each(|port| port.optional = !needed.contains(&port.name));
            omissions.insert(name.clone(), Omissions { defaulted: whole.defaulted.clone(), computed });
            Ok(signature)
        };
        let signatures = source.signature_names().into_iter().map(|name| (prepare(&name), name));
        let signatures = signatures.map(|(signature, name)| (name, signature)).collect();
        Self {
            initial: Initial::read(&*source, Vec::from_iter(used)),
            source,
            signatures,
            variables: written.into_values().collect(),
            omissions,
            prepared,
            weights: Arc::default(),
        }
    }

    /// A signature as it is for calls that give these inputs. Each choice of its [`Omissions`] is imported once.
    pub(crate) fn prepared(&self, signature: &Signature, given: &dyn Fn(&str) -> bool) -> Result<&Prepared> {
        let Omissions { defaulted, computed } = &self.omissions[&signature.name];
        let given = computed.iter().chain(defaulted).filter(|name| given(name)).cloned().collect();
        self.prepared.try_insert((signature.name.clone(), given), |(name, given)| {
            let context = Context::new();
            let (_, imported) = import(&*self.source, &context, name, given)?;
            Ok(Box::new(Prepared::new(&imported, signature)?))
        })
    }

    /// The inputs of a signature that the graph computes from the others if they are left out.
    pub(crate) fn computed_inputs(&self, signature: &Signature) -> &[String] {
        &self.omissions[&signature.name].computed
    }

    /// A signature as it is for calls that give all inputs but those with defaults.
    pub(crate) fn prepared_whole(&self, signature: &Signature) -> Result<&Prepared> {
        self.prepared(signature, &|name| self.computed_inputs(signature).iter().any(|it| it == name))
    }

    /// Inputs that are enough for a call. Those that are not optional may be too few, since one
    /// that the graph can compute and the one that it would be computed from are both optional.
    #[doc(hidden)]
    pub fn sufficient_inputs(&self, signature: &str) -> Result<&[String]> {
        Ok(&self.prepared_whole(self.signature(Some(signature))?)?.needed)
    }

    /// The plan of a signature, unless it runs as one program.
    pub(crate) fn plan_of(
        &self,
        signature: &Signature,
        prepared: &Prepared,
        options: split::Options,
    ) -> Result<Option<Arc<Plan>>> {
        prepared.plans.try_insert_cloned(options, |options| {
            let _span = tracing::info_span!("split").entered();
            let mut options = options.clone();
            loop {
                let (context, mut contents) = (Context::new(), prepared.resources(&self.initial)?.clone());
                let imported = prepared.module.load(&context)?;
                self.initial.fill_tables(&imported, &mut contents)?;
                let outcome = split::plan(&imported, signature, &contents, &self.variables, &options);
                match outcome.map_err(|error| with_users_ops(error, imported.module))? {
                    split::Outcome::Plan(plan) => return Ok(plan),
                    split::Outcome::ListsCross(makers) => options.refused.extend(makers),
                }
            }
        })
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

/// A plan may refuse the launch of a cluster, which has the location of an op in the cluster. This
/// names that op.
fn with_users_ops(mut error: Error, module: Module) -> Error {
    if let Error::Nodes { refusals, .. } = &mut error {
        let ops = module.body.walk().into_iter().into_group_map_by(|op| op.location().to_string());
        let is_own = |op: &&Operation| op.next().is_some() && !OPS.facts(op.name()).calls_functions;
        for refusal in refusals.iter_mut().filter(|refusal| refusal.op == "call") {
            if let Some(own) = ops.get(&refusal.node).and_then(|ops| ops.iter().rfind(is_own)) {
                refusal.op = own.shown_name();
            }
        }
    }
    error
}

/// Imports a signature and runs the TensorFlow passes on it.
fn import<'c>(
    source: &dyn Source,
    context: &'c Context,
    name: &str,
    given: &[String],
) -> Result<(Signature, Imported<'c>)> {
    let (signature, imported) = source.import(context, name, &|input| given.iter().any(|it| it == input))?;
    import::simplify(imported.module)?;
    Ok((signature, imported))
}
