//! Which versions there are now. Requests read this, and only the loader writes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Version;
use crate::proto::serving::{Outcome, VersionStatus, version_status};
use crate::status::{Result, Status, invalid};

/// Which version of a model a request is for.
pub enum Choice {
    Latest,
    Number(i64),
    Label(String),
}

pub enum State {
    Loading,
    Available(Arc<Version>),
    /// It takes no more requests, and some are still running.
    Unloading,
    Unloaded,
    Failed(Status),
}

#[derive(Default)]
pub struct Listing {
    pub versions: BTreeMap<i64, State>,
    pub labels: BTreeMap<String, i64>,
}

impl Listing {
    pub fn available(&self) -> impl DoubleEndedIterator<Item = &Arc<Version>> {
        self.versions
            .values()
            .filter_map(|state| if let State::Available(version) = state { Some(version) } else { None })
    }

    /// None stands for any version.
    fn number(&self, choice: &Choice) -> Result<Option<i64>> {
        match choice {
            Choice::Latest => Ok(None),
            Choice::Number(number) => Ok(Some(*number)),
            Choice::Label(label) => {
                let number = self.labels.get(label).copied();
                number.map(Some).ok_or_else(|| invalid!("Unrecognized servable version label: {label:.100}"))
            }
        }
    }
}

#[derive(Default)]
pub struct Catalog(RwLock<BTreeMap<String, Listing>>);

impl Catalog {
    pub fn has(&self, name: &str) -> bool {
        self.0.read().contains_key(name)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    pub fn find(&self, name: &str, choice: &Choice) -> Result<Arc<Version>> {
        let (models, none) = (self.0.read(), Listing::default());
        let listing = models.get(name).unwrap_or(&none);
        let number = listing.number(choice)?;
        let found = listing.available().rfind(|version| number.is_none_or(|number| number == version.number));
        found.cloned().ok_or_else(|| {
            let request = number
                .map_or(format!("Latest({name:.100})"), |number| format!("Specific({name:.100}, {number})"));
            Status::not_found(format!("Servable not found for request: {request}"))
        })
    }

    /// That of the chosen version, or else of all, from the newest down.
    pub fn status(&self, name: &str, choice: &Choice) -> Result<Vec<VersionStatus>> {
        let (models, none) = (self.0.read(), Listing::default());
        let listing = models.get(name).unwrap_or(&none);
        let number = listing.number(choice)?;
        let chosen =
            listing.versions.iter().rev().filter(|(own, _)| number.is_none_or(|number| number == **own));
        match (Vec::from_iter(chosen.map(|(&version, state)| state.status(version))), number) {
            (all, _) if !all.is_empty() => Ok(all),
            (_, Some(number)) => {
                Err(Status::not_found(format!("Could not find version {number} of model {name:.100}")))
            }
            (_, None) => Err(Status::not_found(format!("Could not find any versions of model {name:.100}"))),
        }
    }

    /// Looks at a model's listing or changes it, which adds the model if it is new. Requests wait meanwhile.
    pub(super) fn with<T>(&self, name: &str, change: impl FnOnce(&mut Listing) -> T) -> T {
        change(self.0.write().entry(name.to_owned()).or_default())
    }
}

impl State {
    fn status(&self, version: i64) -> VersionStatus {
        use version_status::State::*;
        let (state, outcome) = match self {
            Self::Loading => (Loading, Outcome::default()),
            Self::Available(_) => (Available, Outcome::default()),
            Self::Unloading => (Unloading, Outcome::default()),
            Self::Unloaded => (End, Outcome::default()),
            Self::Failed(why) => {
                (End, Outcome { error_code: why.code().into(), error_message: why.message().to_owned() })
            }
        };
        VersionStatus { version, state: state.into(), status: Some(outcome) }
    }
}
