//! A model on a device. Every call, of a bundle or of a model that is compiled on demand, goes
//! through [`Instance::run`].

mod ahead;
mod background;
mod plan;
mod programs;
mod tables;
mod waste;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use once_map::OnceMap;
use tf2hlo_program::{Check, Cluster, Plan, Port, Ranges, Signature};
use tf2hlo_targets::Platform;
use tf2hlo_tensor::Tensors;

use crate::session::{Transaction, resident};
use crate::{Bundle, Device, Entry, Error, Session};
use background::Background;
pub use background::poll_for_interrupts;
use plan::Launcher;
use programs::{Programs, Slot};

/// A program that an instance lacks.
#[derive(Clone)]
pub struct Wanted {
    /// The name of the signature or of the cluster.
    pub name: String,
    /// For a cluster, its plan and its index there.
    pub cluster: Option<(Arc<Plan>, usize)>,
    pub device: Device,
    pub inputs: Tensors,
    pub fit: Fit,
}

/// How closely a program is to fit the inputs at hand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fit {
    /// A call is waiting. Sizes that have changed before stay open, with room for the earlier calls too.
    Roomy,
    /// Those sizes stay open, with the least capacities that hold these inputs.
    Tight,
    Exact,
}

/// What makes the plans and programs that an instance does not start with.
pub trait Compiler {
    type Error: From<Error>;

    /// The plan for calls that give these inputs, unless the signature runs as one program.
    fn plan(&self, _signature: &Signature, _inputs: &Tensors) -> Result<Option<Arc<Plan>>, Self::Error> {
        Ok(None)
    }

    /// A program that accepts the wanted inputs, unless this compiler has no source for it, or has no
    /// size to leave open though that is wanted.
    fn compile(&self, _wanted: &Wanted) -> Result<Option<Entry>, Self::Error> {
        Ok(None)
    }

    /// A plan to follow in place of a program, if the wanted one would have sizes that data decide.
    /// `passed` is a limit of the program at hand that the inputs have passed.
    fn split(&self, _wanted: &Wanted, _passed: Option<&Check>) -> Result<Option<Arc<Plan>>, Self::Error> {
        Ok(None)
    }

    /// Learns of each call of a cluster.
    fn observe(&self, _plan: &Arc<Plan>, _cluster: usize, _inputs: &Tensors) {}
}

/// Decides whether an instance may use its compiler. It is asked on the thread that would do so.
pub trait CompileLimit: Send + Sync {
    /// Says why not, if it may not.
    fn admit(&self) -> Result<(), String>;

    /// Learns how long admitted work took.
    fn spend(&self, time: Duration);
}

/// A signature or a cluster, and where it runs.
#[derive(Clone, Copy)]
struct Callee<'a> {
    signature: &'a Signature,
    cluster: Option<(&'a Arc<Plan>, usize)>,
    device: &'a Device,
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
    /// The ranges of sizes that a bundle was compiled for.
    ranges: Vec<Ranges>,
    background: Option<Background<Self>>,
    limit: Option<Arc<dyn CompileLimit>>,
    /// By the signature's name and by which of its inputs a call gives. None is one program.
    launchers: OnceMap<(String, Vec<bool>), Box<Option<Launcher>>>,
    /// By the name of the signature or cluster.
    programs: OnceMap<String, Box<Programs>>,
}

impl<C: Compiler + Send + Sync + 'static> Instance<C> {
    /// Lets the instance compile on other threads.
    pub fn with_background(self) -> Arc<Self> {
        Arc::new_cyclic(|this| Self { background: Some(Background::new(this.clone())), ..self })
    }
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
            ranges: Vec::new(),
            background: None,
            limit: None,
            launchers: OnceMap::new(),
            programs: OnceMap::new(),
        }
    }

    /// An instance that starts with a bundle's plans and programs.
    pub fn of_bundle(compiler: C, device: &Device, bundle: &Bundle) -> Self {
        let instance = Self {
            plans: bundle.plans().to_vec(),
            ranges: bundle.ranges().to_vec(),
            ..Self::new(compiler, device, bundle.variables())
        };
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

    pub fn limit_compiles(&mut self, limit: Option<Arc<dyn CompileLimit>>) {
        self.limit = limit;
    }

    /// Uses the compiler, if the limit allows it.
    fn within_limit<T>(&self, work: impl FnOnce() -> Result<T, C::Error>) -> Result<T, C::Error> {
        let Some(limit) = &self.limit else { return work() };
        limit.admit().map_err(Error::MayNotCompile)?;
        let (start, outcome) = (Instant::now(), work());
        limit.spend(start.elapsed());
        outcome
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
        self.run_conformed(signature, &signature.conform(inputs).map_err(Error::from)?)
    }

    /// Like [`Self::run`], for inputs that have the signature's names and types. Their shapes may be any.
    pub fn run_conformed(&self, signature: &Signature, inputs: &Tensors) -> Result<Tensors, C::Error> {
        self.session.transact(|transaction| self.call(self.whole(signature), inputs, transaction))
    }

    /// Like [`Self::run`], but the outputs and the changes to variables are thrown away.
    pub fn warm_up(&self, signature: &Signature, inputs: &Tensors) -> Result<(), C::Error> {
        self.warm_up_conformed(signature, &signature.conform(inputs).map_err(Error::from)?)
    }

    pub fn warm_up_conformed(&self, signature: &Signature, inputs: &Tensors) -> Result<(), C::Error> {
        self.call(self.whole(signature), inputs, &mut self.session.dry_run()).map(drop)
    }

    /// Makes the plan for such inputs, or else compiles and loads their program, and runs nothing.
    pub fn prepare(&self, signature: &Signature, inputs: &Tensors) -> Result<(), C::Error> {
        let (name, device) = (signature.name.clone(), self.session.device().clone());
        let wanted = Wanted { name, cluster: None, device, inputs: inputs.clone(), fit: Fit::Roomy };
        if self.launcher(self.whole(signature), inputs)?.is_none()
            && self.split(&wanted, None)?.is_none()
            && let Some(slot) = self.find_or_compile(wanted)?
        {
            slot.load(&self.session, self.session.device())?;
        }
        Ok(())
    }

    fn whole<'a>(&'a self, signature: &'a Signature) -> Callee<'a> {
        Callee { signature, cluster: None, device: self.session.device() }
    }

    fn call(
        &self,
        callee: Callee,
        inputs: &Tensors,
        transaction: &mut Transaction,
    ) -> Result<Tensors, C::Error> {
        crate::fork::check()?;
        match self.launcher(callee, inputs)? {
            Some(launcher) => self.follow(launcher, callee, inputs, transaction),
            None => self.launch(callee, inputs, transaction),
        }
    }

    fn follow(
        &self,
        launcher: &Launcher,
        callee: Callee,
        inputs: &Tensors,
        transaction: &mut Transaction,
    ) -> Result<Tensors, C::Error> {
        if callee.cluster.is_none() {
            self.check_ranges(&callee.signature.name, inputs)?;
        }
        let plan = launcher.plan();
        if plan.writes_state() {
            transaction.start_writing()?;
        }
        let tables = launcher.tables().iter().map(|table| table.open(transaction)).collect_vec();
        let outputs = launcher.run(inputs, &tables, &mut |index, inputs| {
            let Cluster { signature, device, .. } = &plan.clusters[index];
            let device = match device {
                Some(name) => self.mapped.get(name).unwrap_or(self.session.device()),
                None => callee.device,
            };
            let _span =
                tracing::info_span!("launch", name = format!("{} on {device}", signature.name)).entered();
            self.compiler.observe(plan, index, inputs);
            self.call(Callee { signature, cluster: Some((plan, index)), device }, inputs, transaction)
        })?;
        tables.into_iter().for_each(|table| table.close(transaction));
        Ok(if callee.cluster.is_none() { resident::fetch_all(&outputs)? } else { outputs })
    }

    fn launcher(&self, callee: Callee, inputs: &Tensors) -> Result<&Option<Launcher>, C::Error> {
        let signature = callee.signature;
        let given = signature.inputs.iter().map(|port| inputs.contains_key(&port.name)).collect();
        self.launchers.try_insert((signature.name.clone(), given), |_| {
            let plan = match self.plans.iter().find(|plan| plan.accepts(&signature.name, inputs)) {
                None if callee.cluster.is_none() => {
                    self.within_limit(|| self.compiler.plan(signature, inputs))?
                }
                stored => stored.cloned(),
            };
            Ok(Box::new(plan.map(Launcher::new).transpose()?))
        })
    }

    /// The plan that takes the place of programs from now on, if the compiler has one.
    fn split(&self, wanted: &Wanted, passed: Option<&Check>) -> Result<Option<Arc<Launcher>>, C::Error> {
        let _running = crate::exit::delay();
        let launcher =
            self.within_limit(|| self.compiler.split(wanted, passed))?.map(Launcher::new).transpose()?;
        Ok(launcher.map(|launcher| self.programs_of(&wanted.name).add_split(launcher, &wanted.inputs)))
    }

    /// Runs the program of a signature or a cluster that takes these inputs.
    fn launch(
        &self,
        callee: Callee,
        inputs: &Tensors,
        transaction: &mut Transaction,
    ) -> Result<Tensors, C::Error> {
        let Callee { signature: Signature { name, .. }, cluster, device } = callee;
        let wanted = |fit| {
            let cluster = cluster.map(|(plan, index)| (plan.clone(), index));
            let (name, device) = (name.to_owned(), device.clone());
            // A compile can outlast the call and a program can keep an input, whose memory may be the caller's.
            let own = |(name, input): (&String, _)| Ok((name.clone(), resident::fetch(input)?.copied()?));
            let inputs: Result<_, Error> = inputs.iter().map(own).collect();
            inputs.map(|inputs| Wanted { name, cluster, device, inputs, fit })
        };
        let programs = self.programs_of(name);
        if let Some(launcher) = programs.find_split(name, inputs) {
            return self.follow(&launcher, callee, inputs, transaction);
        }
        let slot = match programs.find(inputs) {
            Some(slot) if slot.is_loaded() => slot,
            Some(slot) => {
                transaction.let_others_write();
                slot
            }
            // The compiler may need the values, and so may a program that is specialized on them.
            None if inputs.values().any(resident::is_on_device) => {
                return self.launch(callee, &resident::fetch_all(inputs)?, transaction);
            }
            None => {
                transaction.let_others_write();
                if let Some(launcher) = self.split(&wanted(Fit::Roomy)?, None)? {
                    return self.follow(&launcher, callee, inputs, transaction);
                }
                if let Some(background) = &self.background {
                    let wanted = wanted(Fit::Roomy)?;
                    background.run_ahead(move |this| drop(this.find_or_compile(wanted)))?;
                }
                let slot = self.find_or_compile(wanted(Fit::Roomy)?)?;
                slot.ok_or_else(|| self.not_compiled(name, programs, inputs, cluster.is_some()))?
            }
        };
        let (executable, start) = (slot.load(&self.session, device)?, Instant::now());
        let keeps = cluster.is_some() && device.target().platform() != Platform::Cpu;
        let outputs = match transaction.call_keeping(executable, inputs, keeps) {
            Ok(outputs) => outputs,
            Err(error) => {
                let split = slot.limit_behind(&error).map(|it| self.split(&wanted(Fit::Exact)?, Some(it)));
                let launcher = split.transpose()?.flatten().ok_or(error)?;
                return self.follow(&launcher, callee, inputs, transaction);
            }
        };
        crate::profile::program_ended(slot.program(), start);
        let Some(background) = &self.background else { return Ok(outputs) };
        let in_loop = cluster.is_some_and(|(plan, _)| plan.has_loop());
        programs.count_call(&slot, inputs, start.elapsed(), in_loop, |fit| {
            let Ok(wanted) = wanted(fit) else { return false };
            // If this fails, calls go on with the program that they have.
            background.start(move |this| {
                if let Ok(Some(slot)) = this.compile(&wanted) {
                    this.programs_of(&wanted.name).add(slot);
                }
            })
        });
        Ok(outputs)
    }

    fn programs_of(&self, name: &str) -> &Programs {
        self.programs.get(name).unwrap_or_else(|| self.programs.insert(name.to_owned(), |_| Box::default()))
    }

    fn find_or_compile(&self, wanted: Wanted) -> Result<Option<Arc<Slot>>, C::Error> {
        // Whatever fails with open sizes either fails again without, or was due to them.
        self.programs_of(&wanted.name).find_or_compile(&wanted.inputs, || match self.compile(&wanted) {
            Ok(Some(slot)) => Ok(Some(slot)),
            _ => self.compile(&Wanted { fit: Fit::Exact, ..wanted.clone() }),
        })
    }

    fn compile(&self, wanted: &Wanted) -> Result<Option<Arc<Slot>>, C::Error> {
        self.within_limit(|| Slot::compile(&self.session, &wanted.device, || self.compiler.compile(wanted)))
    }

    /// Refuses a call that is outside all the ranges that there are for a signature or a cluster.
    fn check_ranges(&self, name: &str, inputs: &Tensors) -> Result<(), Error> {
        let own = || self.ranges.iter().filter(|ranges| ranges.name == name);
        let misfits: Option<Vec<_>> = own().map(|ranges| ranges.misfit(inputs)).collect();
        let Some(why) = misfits.and_then(|all| all.into_iter().next()) else { return Ok(()) };
        let takes = own().map(|ranges| ranges.region.shapes()).join(" or ");
        Err(Error::Input(format!(
            "{why}; the bundle's `{name}` takes {takes}\nhelp: compile it again for these sizes"
        )))
    }

    fn not_compiled(&self, name: &str, programs: &Programs, inputs: &Tensors, is_cluster: bool) -> Error {
        let mut own = self.ranges.iter().filter(|ranges| ranges.name == name);
        if let Some(Check { node, op, message }) = own.find_map(|ranges| ranges.rejection(inputs)) {
            return Error::Check { node, op, message };
        }
        if let Some(error) = self.check_ranges(name, inputs).err().filter(|_| !is_cluster) {
            return error;
        }
        let help = match is_cluster {
            true => {
                "run the bundle with `tf2hlo` or its library, which compile such a cluster when they need to"
            }
            false => "compile the model again with these inputs' --shape, with --range, or with --inputs",
        };
        let given = inputs.iter().map(|(name, x)| format!("{name}: {}", x.ty())).join(", ");
        Error::Input(format!(
            "the bundle was not compiled for {given}; expected one of:\n  {}\nhelp: {help}",
            programs.describe_stored().unique().join("\n  ")
        ))
    }
}
