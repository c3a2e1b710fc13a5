//! A model on a device. Every call, of a bundle or of a model that is compiled on demand, goes
//! through [`Instance::run`].

mod plan;
mod programs;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use once_map::OnceMap;
use tf2hlo_program::{Plan, Port, Signature};
use tf2hlo_tensor::Tensors;

use crate::session::Transaction;
use crate::{Bundle, Device, Entry, Error, Session};
use plan::Launcher;
use programs::Programs;

/// A program that an instance lacks.
pub struct Wanted<'a> {
    /// The name of the signature or of the cluster.
    pub name: &'a str,
    /// For a cluster, its plan and its index there.
    pub cluster: Option<(&'a Plan, usize)>,
    pub device: &'a Device,
    pub inputs: &'a Tensors,
    /// The inputs whose number of rows keeps changing, so that it pays to pad them.
    pub changing_rows: Vec<String>,
}

/// What makes the plans and programs that an instance does not start with.
pub trait Compiler {
    type Error: From<Error>;

    /// The plan for calls that give these inputs, unless the signature runs as one program.
    fn plan(&self, _signature: &Signature, _inputs: &Tensors) -> Result<Option<Arc<Plan>>, Self::Error> {
        Ok(None)
    }

    /// A program that accepts the wanted inputs, unless this compiler has no source for it.
    fn compile(&self, _wanted: &Wanted) -> Result<Option<Entry>, Self::Error> {
        Ok(None)
    }
}

/// For a bundle that runs without LLVM.
pub struct NoCompiler;

impl Compiler for NoCompiler {
    type Error = Error;
}

pub struct Instance<C> {
    compiler: C,
    session: Session,
    /// The devices that clusters are mapped to, by name.
    mapped: HashMap<String, Device>,
    variables: Vec<Port>,
    /// The plans that came with a bundle.
    plans: Vec<Arc<Plan>>,
    /// By the signature's name and by which of its inputs a call gives. None is one program.
    launchers: OnceMap<(String, Vec<bool>), Box<Option<Launcher>>>,
    /// By the name of the signature or cluster.
    programs: OnceMap<String, Box<Programs>>,
}

impl<C: Compiler> Instance<C> {
    /// An instance with no programs. `variables` are those that the model's signatures write.
    pub fn new(compiler: C, device: &Device, variables: &[Port]) -> Self {
        Self {
            compiler,
            session: Session::new(device),
            mapped: HashMap::new(),
            variables: variables.to_vec(),
            plans: Vec::new(),
            launchers: OnceMap::new(),
            programs: OnceMap::new(),
        }
    }

    /// An instance that starts with a bundle's plans and programs.
    pub fn of_bundle(compiler: C, device: &Device, bundle: &Bundle) -> Self {
        let instance =
            Self { plans: bundle.plans().to_vec(), ..Self::new(compiler, device, bundle.variables()) };
        for (name, entries) in bundle.entries().iter().into_group_map_by(|entry| &entry.program.signature) {
            instance.programs.insert(name.clone(), |_| Box::new(Programs::stored(entries, device)));
        }
        instance
    }

    /// Offers these devices to the clusters that a plan assigns to them.
    pub fn map_devices<'d>(&mut self, devices: impl IntoIterator<Item = &'d Device>) {
        let own = self.session.device().to_string();
        let named = devices.into_iter().map(|device| (device.to_string(), device.clone()));
        self.mapped = named.filter(|(name, _)| *name != own).collect();
    }

    pub fn compiler(&self) -> &C {
        &self.compiler
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn set_state(&self, state: &Tensors) -> Result<(), Error> {
        self.session.set_state(&self.variables, state)
    }

    /// Calls a signature. The variables change all at once when it ends, and not at all if it fails.
    pub fn run(&self, signature: &Signature, inputs: &Tensors) -> Result<Tensors, C::Error> {
        let inputs = signature.conform(inputs).map_err(Error::from)?;
        self.session.transact(|transaction| self.call(signature, &inputs, transaction))
    }

    /// Like [`Self::run`], but the outputs and the changes to variables are thrown away.
    pub fn warm_up(&self, signature: &Signature, inputs: &Tensors) -> Result<(), C::Error> {
        let inputs = signature.conform(inputs).map_err(Error::from)?;
        self.call(signature, &inputs, &mut self.session.dry_run()).map(drop)
    }

    fn call(
        &self,
        signature: &Signature,
        inputs: &Tensors,
        transaction: &mut Transaction,
    ) -> Result<Tensors, C::Error> {
        let Some(launcher) = self.launcher(signature, inputs)? else {
            return self.launch(&signature.name, None, self.session.device(), inputs, transaction);
        };
        let plan = launcher.plan();
        if plan.clusters.iter().any(|cluster| cluster.writes_state) {
            transaction.start_writing()?;
        }
        launcher.run(inputs, &mut |index, inputs| {
            let cluster = &plan.clusters[index];
            let (name, mapped) = (&cluster.signature.name, cluster.device.as_ref());
            let device = mapped.and_then(|name| self.mapped.get(name)).unwrap_or(self.session.device());
            let _span = tracing::info_span!("launch", name = format!("{name} on {device}")).entered();
            self.launch(name, Some((plan, index)), device, inputs, transaction)
        })
    }

    fn launcher(&self, signature: &Signature, inputs: &Tensors) -> Result<&Option<Launcher>, C::Error> {
        let given = signature.inputs.iter().map(|port| inputs.contains_key(&port.name)).collect();
        self.launchers.try_insert((signature.name.clone(), given), |_| {
            let plan = match self.plans.iter().find(|plan| plan.accepts(&signature.name, inputs)) {
                Some(plan) => Some(plan.clone()),
                None => self.compiler.plan(signature, inputs)?,
            };
            Ok(Box::new(plan.map(Launcher::new).transpose()?))
        })
    }

    /// Runs the program of a signature or a cluster that takes these inputs.
    fn launch(
        &self,
        name: &str,
        cluster: Option<(&Plan, usize)>,
        device: &Device,
        inputs: &Tensors,
        transaction: &mut Transaction,
    ) -> Result<Tensors, C::Error> {
        let programs = self.programs.get(name);
        let programs = programs.unwrap_or_else(|| self.programs.insert(name.to_owned(), |_| Box::default()));
        let slot = match programs.find(inputs).filter(|slot| slot.is_loaded()) {
            Some(slot) => slot,
            None => {
                transaction.let_others_write();
                let compile = |changing_rows| {
                    self.compiler.compile(&Wanted { name, cluster, device, inputs, changing_rows })
                };
                let slot = programs.find_or_compile(inputs, compile)?;
                slot.ok_or_else(|| not_compiled(programs, inputs, cluster.is_some()))?
            }
        };
        Ok(transaction.call(slot.load(&self.session, device)?, inputs)?)
    }
}

fn not_compiled(programs: &Programs, inputs: &Tensors, is_cluster: bool) -> Error {
    let help = match is_cluster {
        true => "run the bundle with `tf2hlo` or its library, which compile such a cluster when they need to",
        false => "compile the model again with these inputs' --shape, or with --inputs",
    };
    let given = inputs.iter().map(|(name, x)| format!("{name}: {}", x.ty())).join(", ");
    Error::Input(format!(
        "the bundle was not compiled for {given}; expected one of:\n  {}\nhelp: {help}",
        programs.describe_stored().unique().join("\n  ")
    ))
}
