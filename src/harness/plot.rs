//! Plots, as inline SVG. `page.css` has their colours.

use html_escape::encode_safe as escape;
use itertools::Itertools;

use super::bench::Timing;
use super::difference::{DECADES, Difference};
use super::profile::Profile;
use super::text::{SHOWN_PARTS, figure};

/// The most points that one line of calls is drawn with.
const MAX_POINTS: usize = 600;

fn svg(width: f64, height: f64, title: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<figure><figcaption>{title}</figcaption><svg role='img' aria-label='{title}' viewBox='0 0 {width} {height}'>{body}</svg></figure>"
    )
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{}</text>", escape(text))
}

fn line(class: &str, [x1, y1, x2, y2]: [f64; 4]) -> String {
    format!("<line class='{class}' x1='{x1:.1}' y1='{y1:.1}' x2='{x2:.1}' y2='{y2:.1}'/>")
}

fn bar(class: &str, [x, y, width, height]: [f64; 4]) -> String {
    format!("<rect class='{class}' x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}'/>")
}

/// How many elements have each size of error. Heights are logarithmic, so one element shows.
pub fn errors(difference: &Difference) -> String {
    let (step, floor, tallest) = (52.0, 150.0, (difference.elements as f64).ln_1p().max(1.0));
    let (mut body, within) = (String::new(), 1 + DECADES.iter().filter(|&&edge| edge <= 1.0).count());
    for (bin, &count) in difference.histogram.iter().enumerate() {
        let (x, height) = (10.0 + step * bin as f64, 115.0 * (count as f64).ln_1p() / tallest);
        let name = match bin.checked_sub(1).map(|decade| DECADES.get(decade)) {
            None => "equal".to_owned(),
            Some(Some(edge)) if *edge < 0.01 => format!("≤{edge:e}"),
            Some(Some(edge)) => format!("≤{edge}"),
            Some(None) => "more".to_owned(),
        };
        body += &label(x + step / 2.0, floor + 16.0, "middle", &name);
        if count > 0 {
            body += &bar(
                if bin < within { "good" } else { "bad" },
                [x + 4.0, floor - height, step - 8.0, height],
            );
            body += &label(x + step / 2.0, floor - height - 4.0, "middle", &count.to_string());
        }
    }
    let limit = 10.0 + step * within as f64;
    body += &(line("axis", [10.0, floor, 530.0, floor]) + &line("limit", [limit, 4.0, limit, floor]));
    body += &label(limit + 5.0, 13.0, "start", "tolerance");
    body += &label(270.0, floor + 34.0, "middle", "error, as a multiple of the tolerance");
    svg(540.0, 192.0, &format!("Elements of {} by error", difference.name), &body)
}

/// A bar for each median, with marks at the 90th and 99th percentiles.
pub fn latencies(timings: &[Timing]) -> String {
    let (mut body, longest) =
        (String::new(), timings.iter().map(|it| it.p99_ms).fold(f64::MIN_POSITIVE, f64::max));
    for (row, it) in timings.iter().enumerate() {
        let (y, x) = (18.0 + 44.0 * row as f64, |ms: f64| 10.0 + 520.0 * ms / longest);
        body += &label(10.0, y - 4.0, "start", &format!("{}: {} ms", it.label(), figure(it.median_ms)));
        body += &bar(&series(row), [10.0, y, x(it.median_ms) - 10.0, 18.0]);
        body += &line("whisker", [x(it.median_ms), y + 9.0, x(it.p99_ms), y + 9.0]);
        body.extend([it.p90_ms, it.p99_ms].map(|ms| line("whisker", [x(ms), y + 3.0, x(ms), y + 15.0])));
    }
    svg(540.0, 44.0 * timings.len() as f64 + 4.0, "Median time of a call, with p90 and p99", &body)
}

/// Each call in order, which shows drift and pauses. A point is the slowest of those it stands for.
pub fn calls(timings: &[Timing]) -> String {
    let decades = timings.iter().flat_map(|it| &it.calls_ms).map(|ms| ms.max(1e-6).log10());
    let (least, most) = decades.minmax().into_option().unwrap_or_default();
    let (least, most) = (least.floor(), most.floor() + 1.0);
    let (mut body, y) = (String::new(), |decade: f64| 170.0 - 160.0 * (decade - least) / (most - least));
    for decade in (least as i32..=most as i32).map(f64::from) {
        body += &line("axis", [70.0, y(decade), 530.0, y(decade)]);
        body += &label(64.0, y(decade) + 4.0, "end", &format!("{} ms", 10_f64.powi(decade as i32) as f32));
    }
    for (row, it) in timings.iter().enumerate() {
        let runs = it.calls_ms.chunks(it.calls_ms.len().div_ceil(MAX_POINTS).max(1));
        let step = 460.0 / (runs.len().max(2) - 1) as f64;
        let point = |(i, run): (usize, &[f64])| {
            format!(
                "{:.1},{:.1}",
                70.0 + step * i as f64,
                y(run.iter().copied().fold(1e-6, f64::max).log10())
            )
        };
        body += &format!(
            "<polyline class='{}' points='{}'/>",
            series(row),
            runs.enumerate().map(point).join(" ")
        );
    }
    body += &(label(70.0, 186.0, "start", "first") + &label(530.0, 186.0, "end", "last"));
    svg(540.0, 192.0, "Time of each call, in the colours of the bars", &body)
}

/// A bar for each of the slowest parts, in a colour for its kind.
pub fn parts(profile: &Profile) -> String {
    /// Of a name, whose end says most.
    const LETTERS: usize = 56;
    let shown = &profile.parts[..SHOWN_PARTS.min(profile.parts.len())];
    let kinds = shown.iter().map(|it| &it.kind).unique().collect_vec();
    let (mut body, longest) = (String::new(), shown.iter().map(|it| it.ms).fold(f64::MIN_POSITIVE, f64::max));
    for (row, it) in shown.iter().enumerate() {
        let (y, name) = (16.0 + 28.0 * row as f64, String::from_iter(it.name().chars().tail(LETTERS)));
        let colour = series(kinds.iter().position(|kind| **kind == it.kind).unwrap_or(0));
        body += &label(10.0, y - 3.0, "start", &format!("{name}: {} ms, {}", figure(it.ms), it.kind));
        body += &bar(&colour, [10.0, y, 520.0 * it.ms / longest, 9.0]);
    }
    svg(540.0, 28.0 * shown.len() as f64 + 4.0, "The slowest parts of a call", &body)
}

fn series(row: usize) -> String {
    format!("series{}", row % 6)
}
