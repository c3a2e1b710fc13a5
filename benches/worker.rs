//! The tf2hlo side of `against_peers.py`: `worker MODEL SIGNATURE` answers one JSON line with another,
//! as `workers.py` describes.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use serde::Deserialize;
use tf2hlo::{Device, Model, Tensors, io};
use tracing::Subscriber;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

#[global_allocator]
static ALLOCATOR: tf2hlo::Allocator = tf2hlo::Allocator;

static COMPILES: AtomicUsize = AtomicUsize::new(0);

struct CountCompiles;

impl<S: Subscriber> Layer<S> for CountCompiles {
    fn on_new_span(&self, span: &Attributes, _: &Id, _: Context<S>) {
        COMPILES.fetch_add(usize::from(span.metadata().name() == "PJRT compile"), Ordering::Relaxed);
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Order {
    Call { inputs: Vec<PathBuf>, seconds: f64 },
    Save { outputs: Vec<PathBuf> },
}

fn main() -> Result<()> {
    let [_, model, signature] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: worker MODEL SIGNATURE");
    };
    tracing::subscriber::set_global_default(Registry::default().with(CountCompiles))?;
    let model = Model::open(model)?.load(&Device::open("cpu")?);
    let mut latest: Vec<Tensors> = Vec::new();
    for line in std::io::stdin().lines() {
        let mut times = Vec::new();
        match serde_json::from_str(&line?)? {
            Order::Call { inputs, seconds } => {
                let requests = inputs.iter().map(io::read).collect::<Result<Vec<_>, _>>()?;
                let begun = Instant::now();
                while times.is_empty() || begun.elapsed().as_secs_f64() < seconds {
                    latest.clear();
                    for request in &requests {
                        let start = Instant::now();
                        latest.push(model.run(Some(signature), request)?);
                        times.push(1e3 * start.elapsed().as_secs_f64());
                    }
                }
            }
            Order::Save { outputs } => {
                outputs.iter().zip(&latest).try_for_each(|(to, x)| io::write(to, x))?
            }
        }
        println!("{}", serde_json::json!({ "ms": times, "compiles": COMPILES.load(Ordering::Relaxed) }));
    }
    Ok(())
}
