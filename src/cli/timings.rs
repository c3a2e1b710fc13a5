//! The tree of stages that `--timings` prints.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;

/// An inner stage that took less is left out.
const SHORTEST: Duration = Duration::from_micros(500);
/// Stages that are shown however short they were, since it matters whether they ran at all.
const ALWAYS_SHOWN: [&str; 5] = ["import", "initialize", "prepare weights", "PJRT", "launch"];

/// Stages by name, in the order in which they first ended. Those of one name are added up.
#[derive(Default)]
pub struct Stages(IndexMap<String, Stage>);

#[derive(Default)]
struct Stage {
    duration: Duration,
    count: usize,
    inner: Stages,
}

impl Stages {
    pub fn add(&mut self, name: String, duration: Duration, inner: Self) {
        self.merge(name, Stage { duration, count: 1, inner });
    }

    fn merge(&mut self, name: String, stage: Stage) {
        let sum = self.0.entry(name).or_default();
        (sum.duration, sum.count) = (sum.duration + stage.duration, sum.count + stage.count);
        stage.inner.0.into_iter().for_each(|(name, stage)| sum.inner.merge(name, stage));
    }

    fn worth_showing(&self) -> impl Iterator<Item = (&String, &Stage)> {
        self.0.iter().filter(|(name, stage)| {
            stage.duration >= SHORTEST
                || ALWAYS_SHOWN.iter().any(|start| name.starts_with(start))
                || stage.inner.worth_showing().count() > 0
        })
    }

    fn write(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        for (name, Stage { duration, count, inner }) in self.worth_showing() {
            let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
            writeln!(f, "{:9.1} ms  {indent}{name}{times}", duration.as_secs_f64() * 1e3)?;
            inner.write(f, &format!("{indent}  "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, "")
    }
}
