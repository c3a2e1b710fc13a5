//! What goes to standard error besides errors: notes, timings and progress.

use std::fmt;
use std::io::Write;
use std::time::Instant;

use super::timings::Stages;
use crate::Compiled;
use crate::harness::trace;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

/// Prints each event as a note, and each outermost span's stages if asked. Spans go to a trace too.
struct Reporter {
    timings: bool,
}

pub fn install(timings: bool) {
    // The libraries of the server have spans and events too, for their own developers.
    let ours = Targets::new().with_target("tf2hlo", Level::INFO);
    let _ =
        tracing::subscriber::set_global_default(Registry::default().with(ours).with(Reporter { timings }));
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Reporter {
    fn on_event(&self, event: &Event, _: Context<S>) {
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            drop(writeln!(std::io::stderr(), "note: {message:?}"))
        });
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        if let Some(span) = context.span(id).filter(|_| self.timings || trace::is_recording()) {
            let mut label = span.name().to_owned();
            attributes.record(&mut |_: &Field, value: &dyn fmt::Debug| label += &format!(" {value:?}"));
            span.extensions_mut().insert((label, Instant::now()));
        }
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        let Some(span) = context.span(&id) else { return };
        let Some((name, start)) = span.extensions_mut().remove::<(String, Instant)>() else { return };
        let duration = start.elapsed();
        if self.timings {
            let inner = span.extensions_mut().remove().unwrap_or_default();
            let mut ended = span.parent().and_then(|it| it.extensions_mut().remove()).unwrap_or_default();
            Stages::add(&mut ended, name.clone(), duration, inner);
            match span.parent() {
                Some(parent) => parent.extensions_mut().insert(ended),
                None => drop(write!(std::io::stderr(), "{ended}")),
            }
        }
        trace::note(trace::Span { name, start, duration });
    }
}

/// A bar that shows on a terminal only, and leaves nothing behind.
pub fn progress(steps: u64) -> ProgressBar {
    if steps > 1 {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is valid");
        ProgressBar::new(steps).with_style(style).with_finish(ProgressFinish::AndClear)
    } else {
        ProgressBar::hidden()
    }
}

/// A message of the library for the command line, which cannot register an op itself.
pub fn spelled(message: &str) -> String {
    crate::respelled(message, "use `tf2hlo.register_op` in Python or `tf2hlo::register_op` in Rust,")
}

/// A number of bytes as people say it.
pub fn size(bytes: usize) -> String {
    indicatif::DecimalBytes(bytes as u64).to_string()
}

/// As in `for cuda:h100, needing 1.20 GB of device memory`.
pub fn placement(compiled: &Compiled) -> String {
    let memory = compiled.memory.map(|bytes| format!(", needing {} of device memory", size(bytes as usize)));
    format!("for {}{}", compiled.target, memory.unwrap_or_default())
}
