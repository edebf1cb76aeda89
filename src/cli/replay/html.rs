//! A report as one HTML file, with no script and nothing to load.

use std::fmt::Write;

use anyhow::Result;

use super::{plots, tables};
use crate::analysis::replay::ReplayReport;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { max-width: 1000px; margin: 24px auto; padding: 0 20px; background: #fff; color: #1a2230; font: 14px/1.5 system-ui, "Liberation Sans", sans-serif; font-variant-numeric: tabular-nums; }
h1, p, li { overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 22px; }
h2 { margin: 28px 0 6px; font-size: 16px; }
p { margin: 4px 0; color: #586577; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 24px; }
dt { color: #586577; }
dd { margin: 0; font-weight: 600; }
section { overflow-x: auto; }
svg { width: 100%; min-width: 640px; height: auto; }
table { width: 100%; border-collapse: collapse; }
th { background: #f7f9fb; color: #586577; font-size: 12px; }
th, td { padding: 5px 10px; border-top: 1px solid #dfe4eb; text-align: right; white-space: nowrap; }
tr > :first-child { text-align: left; }
</style>
"#;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The only way for text to get into the page.
fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape(text))
}

fn elements(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| element(tag, text.as_ref())).collect()
}

pub fn page(trace_name: &str, report: &ReplayReport) -> Result<String> {
    let (mut page, title) = (HEAD.to_owned(), format!("Replay of {trace_name}"));
    writeln!(page, "{}\n{}", element("title", &title), element("h1", &title))?;
    writeln!(page, "{}{}", element("p", &tables::headline(report)), elements("p", &report.notes))?;
    let figures = tables::figures(report).into_iter().map(|(name, value)| element("dt", name) + &element("dd", &value));
    writeln!(page, "<dl>{}</dl>", figures.collect::<String>())?;
    let left_out = tables::left_out(report);
    if !left_out.is_empty() {
        writeln!(page, "<h2>Not in these figures</h2><ul>{}</ul>", elements("li", left_out))?;
    }
    if let Some(first) = report.first_submitted {
        let series = &report.series;
        let means = format!("Means over {}; times are in UTC.", tables::duration(series.step_seconds as f64));
        let plots = [
            (
                format!("Use of {}", report.size_resource),
                format!("The line is the nominal quota. {means}"),
                plots::over_time(&series.used, series, first, Some(series.quota))?,
            ),
            ("Jobs that wait".into(), means, plots::over_time(&series.waiting, series, first, None)?),
            (
                "Jobs by their wait".into(),
                "The part of the jobs that waited no longer than this.".into(),
                plots::started_within(series)?,
            ),
        ];
        for (title, caption, svg) in plots {
            writeln!(page, "{}{}<section>{svg}</section>", element("h2", &title), element("p", &caption))?;
        }
    }
    for table in tables::groups(report) {
        writeln!(page, "{}<section><table><tr>{}</tr>", element("h2", &table.title), elements("th", table.heads))?;
        for row in &table.rows {
            writeln!(page, "<tr>{}</tr>", elements("td", row))?;
        }
        page += "</table></section>\n";
    }
    Ok(page + "</html>\n")
}
