//! A model that has been read, and what its signatures need and change.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};
use once_map::OnceMap;
use tf2hlo_program::{Cluster, Plan, Port, Signature, choose_signature};

use crate::builder::WeightCache;
use crate::error::Result;
use crate::import::{self, Imported, Selection, Source, Stored};
use crate::init::{Initial, Resources};
use crate::ir::{Context, MAIN};
use crate::{resources, split};

/// A SavedModel, a GraphDef or TF-dialect MLIR, which threads can share.
///
/// Invariant: once it is open, it never looks at a file again.
pub struct Model {
    pub(crate) source: Box<dyn Source>,
    signatures: Vec<(String, Result<Signature>)>,
    variables: Vec<Port>,
    pub(crate) initial: Initial,
    /// By the signature's name, and the inputs with defaults that a call gives all the same.
    prepared: OnceMap<(String, Vec<String>), Box<Prepared>>,
    /// The folded and packed weights of all its programs.
    pub(crate) weights: Arc<WeightCache>,
}

/// What is known of a signature before its sizes are. All of its programs share it.
pub(crate) struct Prepared {
    /// After the TensorFlow passes.
    pub module: Stored,
    /// The inputs whose defaults stand in for them.
    pub defaulted: Vec<String>,
    /// Whether it has a loop, a branch or a list.
    pub has_control_flow: bool,
    /// The variables and tables that it refers to.
    used: Vec<String>,
    resources: OnceLock<Result<Resources>>,
    plans: OnceMap<split::Options, Option<Arc<Plan>>>,
}

impl Prepared {
    fn new(imported: &Imported, signature: &Signature) -> Self {
        Self {
            module: imported.store(),
            defaulted: imported.defaulted(signature),
            has_control_flow: split::has_control_flow(imported.module),
            used: resources::used(imported.module),
            resources: OnceLock::new(),
            plans: OnceMap::new(),
        }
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

    /// A plan's device cluster as a model of one signature.
    pub fn of_cluster(plan: &Plan, cluster: &Cluster) -> Result<Self> {
        let _span = tracing::info_span!("open cluster").entered();
        // Other clusters and signatures may write a variable that this one only reads.
        Ok(Self { variables: cluster.state.clone(), ..Self::of_source(split::source_of(plan, cluster)?) })
    }

    /// A signature that cannot be imported is refused only when it is asked for.
    pub(crate) fn of_source(source: Box<dyn Source>) -> Self {
        let (mut written, mut used, prepared) = (IndexMap::new(), IndexSet::new(), OnceMap::new());
        let mut prepare = |name: &String| {
            let context = Context::new();
            let (mut signature, imported) = import(&*source, &context, name, &[])?;
            let arguments = imported.module.function(MAIN)?.body.arguments();
            let needed = imported.inputs.iter().zip(arguments).filter(|(_, argument)| argument.is_used());
            let needed: IndexSet<_> = needed.map(|(name, _)| name).collect();
            signature.inputs.iter_mut().for_each(|port| port.optional = !needed.contains(&port.name));
            written.extend(resources::written(imported.module));
            let made = Box::new(Prepared::new(&imported, &signature));
            used.extend(made.used.iter().cloned());
            prepared.insert((name.clone(), Vec::new()), |_| made);
            Ok(signature)
        };
        let signatures = source.signature_names().into_iter().map(|name| (prepare(&name), name));
        let signatures = signatures.map(|(signature, name)| (name, signature)).collect();
        Self {
            initial: Initial::read(&*source, Vec::from_iter(used)),
            source,
            signatures,
            variables: written.into_values().collect(),
            prepared,
            weights: Arc::default(),
        }
    }

    /// A signature as it is for calls that give these inputs. Only a call that overrides a default
    /// makes it import the signature again.
    pub(crate) fn prepared(&self, signature: &Signature, given: &dyn Fn(&str) -> bool) -> Result<&Prepared> {
        let prepare = |overridden| {
            self.prepared.try_insert((signature.name.clone(), overridden), |(name, overridden)| {
                let context = Context::new();
                let (_, imported) = import(&*self.source, &context, name, overridden)?;
                Ok(Box::new(Prepared::new(&imported, signature)))
            })
        };
        let plain: Result<_> = prepare(Vec::new());
        prepare(plain?.defaulted.iter().filter(|name| given(name)).cloned().collect())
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
                match split::plan(&imported, signature, &contents, &self.variables, &options)? {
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
