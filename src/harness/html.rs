//! Reports as one page that loads nothing and runs nothing.

use html_escape::encode_safe as escape;
use itertools::Itertools;

use super::bench::Timing;
use super::compare::Report;
use super::plot;
use super::text::{self, Table};

fn page(title: &str, body: &str) -> String {
    let (title, style) = (escape(title), include_str!("page.css"));
    format!(
        "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

fn table(table: &Table) -> String {
    let row = |(number, cells): (usize, &Vec<String>)| {
        let tag = if number == 0 { "th" } else { "td" };
        let cell = |(column, text): (usize, &String)| {
            format!(
                "<{tag}{}>{}</{tag}>",
                if column < table.words { " class='word'" } else { "" },
                escape(text)
            )
        };
        format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).join(""))
    };
    format!("<div class='table'><table>\n{}</table></div>\n", table.rows.iter().enumerate().map(row).join(""))
}

fn list(lines: &[String]) -> String {
    format!("<ul>{}</ul>\n", lines.iter().map(|line| format!("<li>{}</li>", escape(line))).join(""))
}

fn speed(timings: &[Timing]) -> String {
    let plots = plot::latencies(timings) + &plot::calls(timings);
    let figures = table(&text::timings(timings)) + &list(&text::timed_builds(timings));
    let mut body = format!("<h2>Speed</h2>\n{figures}<div class='plots'>{plots}</div>\n");
    for timing in timings {
        let mut plot = timing.profile.as_ref().map(plot::parts);
        for (headline, parts) in text::profile(timing, usize::MAX) {
            let plot =
                plot.take().map(|plot| format!("<div class='plots'>{plot}</div>\n")).unwrap_or_default();
            body += &format!("<h2>{}</h2>\n{plot}{}", escape(&headline), table(&parts));
        }
    }
    body
}

pub fn bench(model: &str, timings: &[Timing]) -> String {
    page(&format!("Timing of {model}"), &speed(timings))
}

pub fn compare(report: &Report) -> String {
    let mut body = list(&text::compared_builds(report));
    for comparison in &report.comparisons {
        let (class, verdict) =
            (if comparison.passed { "good" } else { "bad" }, text::verdict(comparison, &report.baseline));
        body += &format!("<h2 class='{class}'>{}</h2>\n", escape(&verdict));
        body += &(table(&text::differences(&comparison.outputs)) + &list(&text::remarks(comparison)));
        if let Some((headline, lines)) = comparison.first_difference.as_ref().map(text::finding) {
            body += &format!("<div class='finding'><h3>{}</h3>{}</div>\n", escape(&headline), list(&lines));
        }
        let tensors =
            comparison.outputs.iter().chain(comparison.first_difference.iter().map(|it| &it.difference));
        body += &format!(
            "<div class='plots'>{}</div>\n",
            tensors.filter(|it| it.elements > 0).map(plot::errors).join("\n")
        );
    }
    if !report.timings.is_empty() {
        body += &speed(&report.timings);
    }
    page(&format!("Comparison of {}, signature {}", report.model, report.signature), &body)
}
