//! Comparing the outputs of each side with those of one baseline.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::bench::Timing;
use super::difference::Difference;
use super::locate::{Finding, locate};
use super::reference;
use super::side::{DeviceName, ModelFile, Setup, Side};
use super::tensorflow::{self, Build};
use super::tolerance::{Tolerances, check_output};
use crate::{Signature, Tensors, io};

/// What gives the expected outputs.
pub enum Baseline {
    /// The same model, on the most trusted of the devices.
    Device,
    /// Another model, on that device.
    Model(ModelFile),
    /// Outputs that were read from this file.
    Saved(PathBuf, Tensors),
}

pub struct Job {
    pub file: ModelFile,
    pub devices: Vec<DeviceName>,
    pub baseline: Baseline,
    pub setup: Setup,
    pub inputs: Tensors,
    pub steps: u64,
    pub tolerances: Tolerances,
    pub locate: bool,
    pub reproducer: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Report {
    pub model: String,
    pub signature: String,
    pub passed: bool,
    pub baseline: String,
    /// For each side that is TensorFlow.
    pub tensorflow: IndexMap<String, Build>,
    pub comparisons: Vec<Comparison>,
    pub timings: Vec<Timing>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub device: String,
    pub passed: bool,
    pub outputs: Vec<Difference>,
    pub first_difference: Option<Finding>,
}

impl Job {
    /// The baseline, unless it is saved, and the sides that are compared with it.
    pub fn sides(&self) -> Result<(Option<Side>, Vec<Side>)> {
        let open = |file, name: &DeviceName| Side::open(file, name, &self.setup, &self.inputs, self.steps);
        let (cpu, mut devices) = (DeviceName::new("cpu"), self.devices.clone());
        if devices.is_empty() {
            devices.push(cpu.clone());
        }
        // A device that stands alone is compared with the CPU, and the CPU with the reference.
        match (&self.baseline, &devices[..]) {
            (Baseline::Device, [only]) if *only == cpu => devices.push(DeviceName::new(reference::NAME)),
            (Baseline::Device, [_]) => devices.insert(0, cpu),
            (Baseline::Model(_), [only]) if only.is_tensorflow() => devices.insert(0, cpu),
            _ => {}
        }
        let trust = |name: &DeviceName| {
            [tensorflow::NAME, tensorflow::DEPLOYED, reference::NAME]
                .map(|trusted| name.to_string() != trusted)
        };
        let trusted = devices.iter().position_min_by_key(|name| trust(name)).unwrap_or_default();
        let mut baseline = match &self.baseline {
            Baseline::Saved(..) => None,
            Baseline::Model(other) if devices.len() == 1 => Some(open(other, &devices[0])?),
            Baseline::Model(other) => Some(open(other, &devices.remove(trusted))?),
            Baseline::Device => Some(open(&self.file, &devices.remove(trusted))?),
        };
        let mut subjects: Vec<_> = devices.iter().map(|name| open(&self.file, name)).try_collect()?;
        for side in baseline.iter_mut().chain(&mut subjects) {
            if let Baseline::Model(_) = self.baseline {
                side.label = format!("{} on {}", side.file.path.display(), side.name);
            }
            if self.locate {
                side.graph()?;
            }
        }
        Ok((baseline, subjects))
    }

    pub fn run(&self, baseline: Option<&Side>, subjects: &[Side]) -> Result<Report> {
        let signature = &subjects.first().context("there is no device to compare")?.signature;
        self.tolerances.check_names(signature)?;
        let (label, expected) = match (&self.baseline, baseline) {
            (Baseline::Saved(path, saved), _) => {
                let label = path.display().to_string();
                (label.clone(), name_outputs(saved, signature).context(label)?)
            }
            (_, side) => {
                side.context("there is no baseline").and_then(|it| Ok((it.label.clone(), it.outputs()?)))?
            }
        };
        let comparisons: Vec<_> = subjects
            .iter()
            .map(|side| self.compare(side, baseline, &expected, subjects.len() == 1))
            .try_collect()?;
        let sides = baseline.into_iter().chain(subjects);
        Ok(Report {
            model: self.file.path.display().to_string(),
            signature: signature.name.clone(),
            passed: comparisons.iter().all(|comparison| comparison.passed),
            baseline: label,
            tensorflow: sides.filter_map(|side| Some((side.label.clone(), side.tensorflow()?))).collect(),
            comparisons,
            timings: Vec::new(),
        })
    }

    fn compare(
        &self,
        subject: &Side,
        baseline: Option<&Side>,
        expected: &Tensors,
        is_alone: bool,
    ) -> Result<Comparison> {
        let actual = subject.outputs()?;
        let mut outputs = Vec::new();
        for name in actual.keys().chain(expected.keys()).unique() {
            outputs.push(match (actual.get(name), expected.get(name)) {
                (Some(actual), Some(expected)) => {
                    let sides = baseline.into_iter().chain([subject]);
                    let accuracy =
                        sides.map(|side| side.accuracy(side.tensor_of(name))).max().unwrap_or_default();
                    Difference::of(
                        name,
                        actual,
                        expected,
                        self.tolerances.of_output(name, [actual, expected], accuracy),
                    )
                }
                (_, None) if baseline.is_none() => continue,
                (actual, _) => Difference::unlike(name, actual, "only one of the models has it".to_owned()),
            });
        }
        let differing = outputs
            .iter()
            .find(|it| !it.passed && actual.contains_key(&it.name) && expected.contains_key(&it.name));
        let own =
            |folder: &PathBuf| if is_alone { folder.clone() } else { folder.join(subject.name.to_string()) };
        let folder = self.reproducer.as_ref().map(own);
        let search = baseline.zip(differing).filter(|_| self.locate).map(|(baseline, output)| {
            locate(subject, baseline, &output.name, &self.tolerances, folder.as_deref())
        });
        // The comparison stands even if the search does not.
        let warn = |error: &anyhow::Error| tracing::warn!("cannot locate the difference: {error:#}");
        let first_difference = search.and_then(|found| found.inspect_err(warn).ok());
        let passed = outputs.iter().all(|output| output.passed);
        Ok(Comparison { device: subject.label.clone(), passed, outputs, first_difference })
    }
}

/// Saved outputs under the signature's names. They may be only some of them.
fn name_outputs(saved: &Tensors, signature: &Signature) -> Result<Tensors> {
    ensure!(!saved.is_empty(), "it holds no outputs");
    let mut named = Tensors::new();
    for (name, tensor) in saved {
        let name = match (name.as_str(), &signature.outputs[..]) {
            (io::UNNAMED, [only]) => &only.name,
            (io::UNNAMED, all) => {
                anyhow::bail!("its tensor has no name, and the model has {} outputs", all.len())
            }
            _ => name,
        };
        check_output(signature, name)?;
        named.insert(name.clone(), tensor.clone());
    }
    for port in signature.outputs.iter().filter(|port| !named.contains_key(&port.name)) {
        tracing::warn!("output `{}` has no expected value, so it is not compared", port.name);
    }
    Ok(named)
}
