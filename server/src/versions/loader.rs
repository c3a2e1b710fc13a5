//! The thread that keeps the catalog in step with the configuration and the folders.
//!
//! Invariant: a version stops serving only when another version of its model serves, or the model is no
//! longer configured.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use itertools::Itertools;
use tokio::sync::oneshot;

use super::catalog::State;
use super::compiles::{Allowance, Work};
use super::folders::{self, Files};
use super::{Choice, Version, warm_up};
use crate::Open;
use crate::config::{self, Batching, Wanted};
use crate::flags::path;
use crate::server::{Phase, Server};
use crate::status::{Result, Status};

/// Files that changed more recently than this may still be on their way.
const SETTLING: Duration = Duration::from_millis(500);
/// How often the loader looks whether anything is due.
const TICK: Duration = Duration::from_millis(100);
/// How many versions that have ended stay in a model's status.
const MAX_ENDED: usize = 16;

pub enum Order {
    /// Replaces the list of models, and says whether they all serve.
    Serve(Vec<Wanted>, oneshot::Sender<Result<()>>),
    Stop,
}

/// The last attempt to load a version.
struct Attempt {
    files: u64,
    /// How many attempts with these files have failed.
    failures: u32,
    at: Instant,
}

pub struct Loader {
    server: Arc<Server>,
    open: Open,
    orders: Receiver<Order>,
    models: Vec<Wanted>,
    attempts: HashMap<(String, i64), Attempt>,
    /// Versions that take no more requests. They are freed here, once the last one has ended.
    retired: Vec<Arc<Version>>,
    /// The last complaint about each model, and under an empty name about the file, so that none is repeated.
    complaints: HashMap<String, String>,
}

/// Something that is done every so many seconds, or never.
struct Every(i32, Instant);

impl Every {
    fn is_due(&mut self) -> bool {
        let is_due = self.0 > 0 && self.1.elapsed().as_secs_f64() >= self.0.into();
        is_due.then(|| self.1 = Instant::now()).is_some()
    }
}

impl Loader {
    pub fn new(server: Arc<Server>, open: Open, orders: Receiver<Order>) -> Self {
        Self {
            server,
            open,
            orders,
            models: Vec::new(),
            attempts: HashMap::new(),
            retired: Vec::new(),
            complaints: HashMap::new(),
        }
    }

    /// Loads the models, says so, and follows their changes until it is stopped. It fails if the server
    /// has nothing to serve and no reason to wait.
    pub fn run(mut self, models: Vec<Wanted>, loaded: oneshot::Sender<()>) -> anyhow::Result<()> {
        let (server, fatal) = (self.server.clone(), |why: Status| anyhow!("{}", why.message()));
        let flags = &server.flags.serving;
        let mut folders = Every(flags.file_system_poll_wait_seconds, Instant::now());
        let mut file = Every(flags.model_config_file_poll_wait_seconds, Instant::now());
        self.check(&models).map_err(fatal)?;
        self.models = models;
        self.update_all();
        if server.flags.model.is_some() || folders.0 <= 0 || self.has_given_up() {
            self.check_served().map_err(fatal)?;
        }
        let _ = loaded.send(());
        loop {
            match self.orders.recv_timeout(TICK) {
                Ok(Order::Stop) => return Ok(()),
                Ok(Order::Serve(models, done)) => {
                    drop(done.send(self.replace(models).and_then(|()| self.check_served())))
                }
                Err(_) => {}
            }
            if path(&flags.model_config_file).is_some() && file.is_due() {
                let models = config::models(&server.flags).map_err(|why| format!("{why:#}"));
                let outcome = models.and_then(|models| match models == self.models {
                    true => Ok(()),
                    false => self.replace(models).map_err(|why| why.message().to_owned()),
                });
                self.complain(
                    "",
                    outcome.err().map(|why| format!("keeping the list of models as it was: {why}")),
                );
            }
            if folders.is_due() {
                self.update_all();
            }
            if self.has_given_up() {
                self.check_served().map_err(fatal)?;
            }
            self.free_retired();
        }
    }

    fn complain(&mut self, subject: &str, complaint: Option<String>) {
        match complaint {
            Some(text)
                if self.complaints.insert(subject.to_owned(), text.clone()).as_ref() != Some(&text) =>
            {
                tracing::warn!("{text}")
            }
            Some(_) => {}
            None => drop(self.complaints.remove(subject)),
        }
    }

    /// Refuses a list with a folder that is not there, or a label for a version that will not be.
    fn check(&self, models: &[Wanted]) -> Result<()> {
        let is_lenient = self.server.flags.serving.allow_version_labels_for_unavailable_models;
        for model in models.iter().filter(|model| !self.models.contains(model)) {
            let found = folders::versions(&model.base_path)?;
            let wanted = found
                .keys()
                .rev()
                .filter(|&&number| model.policy.allows(number))
                .take(model.policy.most())
                .collect_vec();
            let will_serve = |number: &i64| {
                wanted.contains(&number)
                    || self.server.catalog.find(&model.name, &Choice::Number(*number)).is_ok()
            };
            if let Some((label, number)) =
                model.labels.iter().find(|(_, number)| !is_lenient && !will_serve(number))
            {
                let name = &model.name;
                let why = format!(
                    "label {label:?} is for version {number} of `{name}`, which is not in its folder or not in its version policy"
                );
                return Err(Status::failed_precondition(why));
            }
        }
        Ok(())
    }

    fn replace(&mut self, models: Vec<Wanted>) -> Result<()> {
        self.check(&models)?;
        let before = std::mem::replace(&mut self.models, models);
        // Whoever asks for a change wants broken versions tried again.
        self.attempts.retain(|_, attempt| attempt.failures == 0);
        self.update_all();
        for gone in
            before.iter().filter(|old| self.models.iter().all(|new| new.name != old.name)).collect_vec()
        {
            self.retire(&gone.name, |_| true);
            self.attempts.retain(|(name, _), _| *name != gone.name);
        }
        Ok(())
    }

    /// Says why a model has no version to serve, if one has none.
    fn check_served(&self) -> Result<()> {
        let catalog = &self.server.catalog;
        let Some(Wanted { name, base_path, .. }) =
            self.models.iter().find(|it| catalog.find(&it.name, &Choice::Latest).is_err())
        else {
            return Ok(());
        };
        let failure = catalog.with(name, |listing| {
            listing
                .versions
                .values()
                .rev()
                .find_map(|state| if let State::Failed(why) = state { Some(why.clone()) } else { None })
        });
        Err(failure.unwrap_or_else(|| Status::not_found(no_versions(name, base_path))))
    }

    /// Whether nothing has ever loaded, and all tries are used up.
    fn has_given_up(&self) -> bool {
        let retries = self.server.flags.serving.max_num_load_retries;
        *self.server.phase.borrow() == Phase::Starting
            && !self.attempts.is_empty()
            && self.attempts.values().all(|it| it.failures > retries)
    }

    fn update_all(&mut self) {
        for model in self.models.clone() {
            let outcome = self.update(&model);
            self.complain(&model.name, outcome.err().map(|why| why.message().to_owned()));
        }
        if self.check_served().is_ok() {
            self.server.phase.send_if_modified(|phase| {
                (*phase == Phase::Starting).then(|| *phase = Phase::Ready).is_some()
            });
        }
    }

    /// Loads what the policy asks for, then moves the labels, and then unloads the rest.
    fn update(&mut self, model: &Wanted) -> Result<()> {
        let (name, server) = (&model.name, self.server.clone());
        server.catalog.with(name, |_| ());
        let mut found: BTreeMap<i64, PathBuf> = folders::versions(&model.base_path)?;
        found.retain(|&number, _| model.policy.allows(number));
        let loadable = found.iter().rev().filter(|(number, path)| self.provide(name, **number, path));
        let mut kept = loadable.map(|(&number, _)| number).take(model.policy.most()).collect_vec();
        let is_served = !kept.is_empty();

        server.catalog.with(name, |listing| {
            let is_available =
                |number: &i64| matches!(listing.versions.get(number), Some(State::Available(_)));
            // A label stays where it is until its new version serves.
            let target = |(label, wanted): (&String, &i64)| match listing.labels.get(label) {
                Some(old) if !is_available(wanted) && is_available(old) => (label.clone(), *old),
                _ => (label.clone(), *wanted),
            };
            listing.labels = model.labels.iter().map(target).collect();
            kept.extend(listing.labels.values());
            listing.versions.retain(|number, state| {
                found.contains_key(number) || !matches!(state, State::Failed(_) | State::Loading)
            });
        });
        if is_served {
            self.retire(name, |number| !kept.contains(&number));
        }
        self.attempts
            .retain(|(own, number), it| own != name || it.failures == 0 || found.contains_key(number));
        if found.is_empty() { Err(Status::not_found(no_versions(name, &model.base_path))) } else { Ok(()) }
    }

    /// Loads a version if it is new, has changed or is due for another try. Says whether it serves.
    fn provide(&mut self, name: &str, number: i64, path: &Path) -> bool {
        let (server, key, files) = (self.server.clone(), (name.to_owned(), number), Files::of(path));
        let (flags, current) =
            (&server.flags.serving, server.catalog.find(name, &Choice::Number(number)).ok());
        let last = self.attempts.get(&key).filter(|attempt| attempt.files == files.hash);
        let interval = Duration::from_micros(flags.load_retry_interval_micros.max(0) as u64);
        let is_due = last.is_none_or(|it| {
            (1..=flags.max_num_load_retries).contains(&it.failures) && it.at.elapsed() >= interval
        });
        if !is_due || *server.phase.borrow() == Phase::Draining {
            return current.is_some();
        }
        // A version that serves goes on doing so, whatever becomes of its files.
        let show = |state: State| {
            current.is_none().then(|| server.catalog.with(name, |it| it.versions.insert(number, state)))
        };
        let failures = last.map_or(0, |attempt| attempt.failures);
        if failures == 0 {
            show(State::Loading);
        }
        let previous = current.clone().or_else(|| server.catalog.find(name, &Choice::Latest).ok());
        let has_changed = || Files::of(path).hash != files.hash;
        if *server.phase.borrow() != Phase::Starting {
            std::thread::sleep(SETTLING.saturating_sub(files.age()));
        }
        let (start, load) =
            (Instant::now(), AssertUnwindSafe(|| self.load(name, number, path, previous.as_deref())));
        let outcome = (!has_changed()).then(|| catch_unwind(load)).filter(|_| !has_changed());
        let Some(outcome) = outcome else { return current.is_some() };
        let outcome = outcome.unwrap_or_else(|_| Err(Status::internal("a bug in tf2hlo ended the loading")));

        self.attempts.insert(
            key,
            Attempt {
                files: files.hash,
                failures: if outcome.is_ok() { 0 } else { failures + 1 },
                at: Instant::now(),
            },
        );
        match outcome {
            Ok(version) => {
                server
                    .catalog
                    .with(name, |listing| listing.versions.insert(number, State::Available(version.into())));
                server.metrics.available.with_label_values(&[name, &number.to_string()]).set(1);
                tracing::warn!(
                    "`{name}` version {number} is serving, from {}, after {:.1?}",
                    path.display(),
                    start.elapsed()
                );
                self.retired.extend(current);
                true
            }
            Err(why) => {
                server.metrics.failed_loads.with_label_values(&[name]).inc();
                // Where this ends the server, the reason is its last word.
                if server.flags.model.is_none() || *server.phase.borrow() != Phase::Starting || number != 1 {
                    tracing::warn!("cannot load `{name}` version {number}: {}", why.message());
                }
                show(State::Failed(crate::status::shortened(why)));
                current.is_some()
            }
        }
    }

    fn load(&self, name: &str, number: i64, path: &Path, previous: Option<&Version>) -> Result<Version> {
        let (server, flags) = (&self.server, &self.server.flags);
        let spent = server.metrics.compile_seconds.with_label_values(&[name]);
        let allowance = Arc::new(Allowance::new(flags.limits.max_compile_seconds, spent));
        let beside =
            |file: &str, is_enabled: bool| Some(path.join(file)).filter(|file| is_enabled && file.exists());
        let batching = match beside(
            "assets.extra/batching_params.pbtxt",
            flags.serving.enable_per_model_batching_parameters,
        ) {
            Some(file) if server.batching.is_some() => Some(
                Batching::read(Some(&file)).map_err(|why| Status::invalid_argument(format!("{why:#}")))?,
            ),
            _ => server.batching,
        };
        let load = || {
            let version = Version::new(
                server,
                name,
                number,
                (self.open)(&folders::model_in(path)?, allowance)?,
                batching,
            );
            warm_up::run(
                &version,
                beside(warm_up::REQUESTS, flags.serving.enable_model_warmup).as_deref(),
                previous,
            )
            .map(|()| version)
        };
        Work::Loading.run(load).unwrap_or_else(|| Err(Status::internal("the model was not loaded")))
    }

    fn retire(&mut self, name: &str, is_unwanted: impl Fn(i64) -> bool) {
        let retired = self.server.catalog.with(name, |listing| {
            let unwanted =
                listing.available().filter(|version| is_unwanted(version.number)).cloned().collect_vec();
            listing.versions.extend(unwanted.iter().map(|version| (version.number, State::Unloading)));
            unwanted
        });
        for version in &retired {
            self.attempts.remove(&(name.to_owned(), version.number));
            let _ = self.server.metrics.available.remove_label_values(&[name, &version.number.to_string()]);
            tracing::warn!("`{name}` version {} is no longer serving", version.number);
        }
        self.retired.extend(retired);
    }

    fn free_retired(&mut self) {
        for version in self.retired.extract_if(.., |version| Arc::strong_count(version) == 1) {
            self.server.catalog.with(&version.name, |listing| {
                let own = listing
                    .versions
                    .get_mut(&version.number)
                    .filter(|state| matches!(state, State::Unloading));
                own.into_iter().for_each(|state| *state = State::Unloaded);
                let ended =
                    listing.versions.iter().rev().filter(|(_, state)| matches!(state, State::Unloaded));
                for number in ended.map(|(&number, _)| number).skip(MAX_ENDED).collect_vec() {
                    listing.versions.remove(&number);
                }
            });
        }
    }
}

fn no_versions(name: &str, base: &Path) -> String {
    format!(
        "`{name}` has no version to load in {}; expected a numbered folder such as 1/ with a SavedModel or a bundle",
        base.display()
    )
}
