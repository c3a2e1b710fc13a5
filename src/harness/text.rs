//! Reports as tables and sentences, which the terminal and the HTML page share.

use std::fmt;

use itertools::Itertools;

use super::bench::Timing;
use super::compare::{Comparison, Report};
use super::difference::{Difference, Element, Worst};
use super::locate::Finding;
use super::profile::{Change, Profile, Timed};

/// How many parts of a profile the terminal and the plot show.
pub const SHOWN_PARTS: usize = 25;

/// The first row has the headings. The first `words` columns are text, and the rest numbers.
pub struct Table {
    pub rows: Vec<Vec<String>>,
    pub words: usize,
}

impl Table {
    fn new<const N: usize>(
        words: usize,
        headings: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        Self { rows: [headings.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect(), words }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths = (0..self.rows[0].len()).map(width).collect_vec();
        for row in &self.rows {
            let cell = |(column, (text, width)): (usize, (&String, &usize))| {
                let room = " ".repeat(width - text.chars().count());
                if column < self.words { format!("{text}{room}") } else { format!("{room}{text}") }
            };
            writeln!(f, "{}", printable(&row.iter().zip(&widths).enumerate().map(cell).join("  ")))?;
        }
        Ok(())
    }
}

/// A model's names must not drive the terminal.
fn printable(line: &str) -> String {
    line.replace(char::is_control, "\u{fffd}")
}

/// With three significant digits.
pub fn figure(x: f64) -> String {
    match x.abs() {
        0.0 => "0".to_owned(),
        size if (1e-2..1e7).contains(&size) => {
            format!("{x:.*}", (2.0 - size.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{x:.2e}"),
    }
}

fn percent(share: f64) -> String {
    format!("{}%", figure(share * 100.0))
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

fn index(element: &Element) -> String {
    format!("[{}]", element.index.iter().join(","))
}

pub fn timings(timings: &[Timing]) -> Table {
    let row = |it: &Timing| {
        let times = [
            it.load_ms,
            it.lower_ms,
            it.compile_ms,
            it.first_call_ms,
            it.min_ms,
            it.median_ms,
            it.p90_ms,
            it.p99_ms,
        ];
        let [load, lower, compile, first, min, median, p90, p99] = times.map(figure);
        let (batch, memory) =
            (it.batch.map(|size| size.to_string()), it.peak_memory_bytes.map(|it| figure(it as f64 / 1e6)));
        let (rate, speedup) = (figure(it.examples_per_second), format!("{}x", figure(it.speedup)));
        [
            it.device.clone(),
            or_dash(batch),
            load,
            lower,
            compile,
            first,
            min,
            median,
            p90,
            p99,
            rate,
            or_dash(memory),
            speedup,
        ]
    };
    let headings = [
        "device",
        "batch",
        "load ms",
        "lower ms",
        "compile ms",
        "first call ms",
        "min ms",
        "median ms",
        "p90 ms",
        "p99 ms",
        "examples/s",
        "peak MB",
        "speed-up",
    ];
    Table::new(1, headings, timings.iter().map(row))
}

/// Which TensorFlow each side of a comparison was.
pub fn compared_builds(report: &Report) -> Vec<String> {
    report.tensorflow.iter().map(|(side, build)| format!("{side} is {build}")).collect()
}

pub fn timed_builds(timings: &[Timing]) -> Vec<String> {
    let line = |it: &Timing| Some(format!("{} was timed as {}", it.device, it.tensorflow.as_ref()?));
    timings.iter().filter_map(line).unique().collect()
}

/// The table of timings and its notes, for the terminal.
pub fn speed(all: &[Timing]) -> String {
    let mut text =
        timings(all).to_string() + &timed_builds(all).iter().map(|line| printable(line) + "\n").join("");
    for (headline, table) in all.iter().flat_map(|timing| profile(timing, SHOWN_PARTS)) {
        text += &format!("\n{}\n{table}", printable(&headline));
    }
    text
}

/// The tables of a timing's profile with their headlines. Past `most` rows, the rest are summed up.
pub fn profile(timing: &Timing, most: usize) -> Vec<(String, Table)> {
    let Some(Profile { parts, total_ms, changes }) = &timing.profile else { return Vec::new() };
    let (shown, rest) = parts.split_at(most.min(parts.len()));
    let row = |it: &Timed| {
        let more =
            if it.nodes.len() > 1 { format!(" and {} more", it.nodes.len() - 1) } else { String::new() };
        let [name, runs] = [or_dash(it.nodes.first().cloned()) + &more, it.runs.to_string()];
        [name, it.kind.clone(), runs, figure(it.ms), percent(it.share), or_dash(it.gflops.map(figure))]
    };
    let others = (!rest.is_empty()).then(|| {
        let (ms, dash) = (rest.iter().map(|it| it.ms).sum::<f64>(), || or_dash(None));
        [format!("{} more parts", rest.len()), dash(), dash(), figure(ms), percent(ms / total_ms), dash()]
    });
    let table = Table::new(
        2,
        ["node", "kind", "runs", "ms", "share", "GFLOP/s"],
        shown.iter().map(row).chain(others),
    );
    let (label, share) = (timing.label(), percent(total_ms / timing.median_ms));
    let mut tables = vec![(
        format!("{label}: the parts take {} ms, which is {share} of a call", figure(*total_ms)),
        table,
    )];
    if !changes.is_empty() {
        let row = |it: &Change| {
            let ratio = it.ms.zip(it.before_ms).map(|(now, before)| format!("{}x", figure(now / before)));
            let [before, now] = [it.before_ms, it.ms].map(|ms| or_dash(ms.map(figure)));
            [it.node.clone(), before, now, figure(it.gain_ms()), or_dash(ratio)]
        };
        let slower = changes.iter().filter(|it| it.gain_ms() > 0.0).take(most);
        let before = figure(changes.iter().filter_map(|it| it.before_ms).sum());
        let headline = format!("{label}: the other takes {before} ms, and these parts are slower than there");
        tables
            .push((headline, Table::new(1, ["node", "other ms", "ms", "more ms", "ratio"], slower.map(row))));
    }
    tables
}

pub fn differences<'a>(outputs: impl IntoIterator<Item = &'a Difference>) -> Table {
    let row = |it: &Difference| {
        let is_numeric = it.mismatch.is_none() && !it.ty.starts_with("string");
        let worst = |worst: &Option<Worst>, show: fn(f64) -> String| match worst {
            Some(worst) => format!("{} at {}", show(worst.error), index(&worst.element)),
            None => or_dash(is_numeric.then(|| "0".to_owned())),
        };
        let number = |text: String| or_dash(is_numeric.then_some(text));
        [
            it.name.clone(),
            it.ty.clone(),
            if it.passed { "ok" } else { "DIFFERS" }.to_owned(),
            worst(&it.max_absolute, figure),
            worst(&it.max_relative, figure),
            worst(&it.max_ulp, |steps| if steps < 1e7 { steps.to_string() } else { figure(steps) }),
            or_dash(it.mismatch.is_none().then(|| percent(it.share_out_of_tolerance))),
            number(it.nan_mismatches.to_string()),
            number(it.infinity_mismatches.to_string()),
            or_dash(it.top1_agreement.map(percent)),
            or_dash(it.cosine.map(|cosine| format!("{cosine:.5}"))),
            number(figure(it.tolerance.rtol)),
            number(figure(it.tolerance.atol)),
        ]
    };
    let headings = [
        "output", "type", "result", "max abs", "max rel", "max ULP", "outside", "NaN", "inf", "top-1",
        "cosine", "rtol", "atol",
    ];
    Table::new(3, headings, outputs.into_iter().map(row))
}

/// What there is to say about a tensor beyond its row.
fn remark(it: &Difference) -> Option<String> {
    match (&it.mismatch, &it.first_out_of_tolerance) {
        (Some(why), _) => Some(why.clone()),
        (_, Some(first @ Element { actual, expected, .. })) => {
            let (count, all, at) = (it.out_of_tolerance, it.elements, index(first));
            Some(format!(
                "{count} of {all} elements differ; the first, at {at}, is {actual}, expected {expected}"
            ))
        }
        _ => (it.nan_in_both > 0)
            .then(|| format!("{} of {} elements are NaN on both sides", it.nan_in_both, it.elements)),
    }
}

pub fn remarks(comparison: &Comparison) -> Vec<String> {
    comparison.outputs.iter().filter_map(|it| Some(format!("{}: {}", it.name, remark(it)?))).collect()
}

pub fn verdict(comparison: &Comparison, baseline: &str) -> String {
    format!(
        "{} {} {baseline}",
        comparison.device,
        if comparison.passed { "agrees with" } else { "differs from" }
    )
}

/// A headline, and lines about it.
pub fn finding(it: &Finding) -> (String, Vec<String>) {
    let result = if it.result > 0 { format!(", result {}", it.result) } else { String::new() };
    let mut lines = Vec::from_iter(remark(&it.difference));
    lines.extend(
        it.loops.iter().map(|it| format!("in iteration {} of `{}`, counted from 0", it.iteration, it.node)),
    );
    lines.extend(it.variable.iter().map(|name| format!("it reads the variable `{name}`")));
    lines.extend(it.used_by.iter().map(|name| format!("it is first used by `{name}`")));
    if it.operands_tolerance_used > 0.1 {
        let used = percent(it.operands_tolerance_used);
        lines.push(format!(
            "its operands use {used} of their tolerance already; a smaller --rtol traces that back"
        ));
    }
    if it.only_when_fused {
        lines.push(
            "it agrees when its operands are outputs too, so the fault is in fusing it with them".to_owned(),
        );
    }
    lines.extend(
        it.low_precision_node
            .iter()
            .map(|name| format!("`{name}` has a lower precision; --keep-f32 with that name keeps it in f32")),
    );
    lines.push(format!("found with {} probes of {}", it.probes, it.side));
    lines.extend(
        it.reproducer.iter().map(|it| format!("to reproduce it, run in {}: {}", it.folder, it.command)),
    );
    (format!("first node that differs: `{}` ({}{result})", it.node, it.op), lines)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, comparison) in self.comparisons.iter().enumerate() {
            let gap = if number > 0 { "\n" } else { "" };
            writeln!(f, "{gap}{}", printable(&verdict(comparison, &self.baseline)))?;
            write!(f, "{}", differences(&comparison.outputs))?;
            remarks(comparison).iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
            if let Some((headline, lines)) = comparison.first_difference.as_ref().map(finding) {
                writeln!(f, "\n{}", printable(&headline))?;
                lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
            }
        }
        compared_builds(self).iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        if self.timings.is_empty() { Ok(()) } else { write!(f, "\n{}", speed(&self.timings)) }
    }
}
