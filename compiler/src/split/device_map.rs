//! TensorFlow's device names, and the devices that a user maps them to.

use itertools::Itertools;

use crate::error::{Result, invalid};

/// The parts of a name such as `/job:worker/task:1/device:GPU:0` or `/gpu:0`.
struct DeviceName {
    /// `job`, `replica` and `task`.
    scope: Vec<(String, String)>,
    device: Option<(String, u32)>,
}

impl DeviceName {
    fn parse(text: &str) -> Result<Self> {
        let mut name = Self { scope: Vec::new(), device: None };
        for part in text.trim().to_lowercase().split('/').filter(|part| !part.is_empty()) {
            let part = part.strip_prefix("device:").unwrap_or(part);
            match part.split_once(':').unwrap_or((part, "*")) {
                (field @ ("job" | "replica" | "task"), value) => {
                    name.scope.push((field.into(), value.into()))
                }
                (kind, "*") => name.device = Some((kind.into(), 0)),
                (kind, index) => {
                    let index = index
                        .parse()
                        .map_err(|_| invalid!("`{text}` is not a device's name, such as GPU:0"))?;
                    name.device = Some((kind.into(), index));
                }
            }
        }
        Ok(name)
    }
}

pub struct DeviceMap<'a>(Vec<(DeviceName, &'a (String, String))>);

impl<'a> DeviceMap<'a> {
    pub fn new(entries: &'a [(String, String)]) -> Result<Self> {
        let parsed: Vec<_> =
            entries.iter().map(|entry| Ok((DeviceName::parse(&entry.0)?, entry))).collect::<Result<_>>()?;
        match parsed.iter().duplicates_by(|(name, _)| (&name.scope, &name.device)).next() {
            Some((_, (from, _))) => Err(invalid!("the device map has `{from}` twice")),
            None => Ok(Self(parsed)),
        }
    }

    /// Where an op that was placed on `device` runs, if the map has a say. The entry that spells
    /// out most of the name counts.
    pub fn lookup(&self, device: &str) -> Result<Option<&'a str>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let name = DeviceName::parse(device)?;
        let matching = self.0.iter().filter(|(key, _)| {
            key.device == name.device && key.scope.iter().all(|field| name.scope.contains(field))
        });
        match (matching.max_by_key(|(key, _)| key.scope.len()), name.device) {
            (Some((_, (_, to))), _) => Ok(Some(to)),
            (None, None) => Ok(None),
            (None, Some((kind, index))) => Err(invalid!(
                "it is placed on `{device}`, and the device map has only {}\nhelp: add {}:{index}=DEVICE to --device-map",
                self.0.iter().map(|(_, (from, _))| from).join(", "),
                kind.to_uppercase()
            )),
        }
    }
}
