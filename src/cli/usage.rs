//! `berth usage`

use std::process::ExitCode;

use anyhow::Result;

use super::records::{RecordArgs, text_cell};
use super::report::{Style, Terminal, figure};
use crate::history::{GroupBy, Needs, PeriodEdge, UsageReport, UsageReportRow};
use crate::model::Name;

#[derive(clap::Args)]
pub struct Args {
    /// What to add up by; several are separated by commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', default_value = "queue")]
    by: Vec<GroupBy>,
    /// The start of the period: a time ago such as 90m, 24h or 30d, a date, a month, or an RFC 3339 time
    #[arg(long, value_name = "TIME", default_value = "30d")]
    since: PeriodEdge,
    #[command(flatten)]
    records: RecordArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (history, filter, period) = args.records.load(args.since, Needs::Usage)?;
    let report = history.usage(&args.by, &filter, period);
    args.records.show((&report, &report.notes), print_table, csv_rows)?;
    Ok(ExitCode::SUCCESS)
}

/// Each resource of each row, with its hours: all, borrowed and preempted.
fn lines(report: &UsageReport) -> impl Iterator<Item = (&UsageReportRow, &Name, [f64; 3])> {
    report.rows.iter().flat_map(|row| {
        row.resource_hours.keys().map(move |name| {
            let parts = [&row.resource_hours, &row.borrowed_hours, &row.preempted_hours];
            (row, name, parts.map(|hours| hours.get(name).copied().unwrap_or(0.0)))
        })
    })
}

fn print_table(terminal: &mut Terminal, report: &UsageReport) {
    if report.rows.is_empty() {
        return terminal.line(Style::Plain, format_args!("No usage from {} to {}.", report.from, report.to));
    }
    terminal.line(Style::Bold, format_args!("Resource hours from {} to {}", report.from, report.to));
    let keys: Vec<_> = report.by.iter().map(|by| format!("{by:?}").to_uppercase()).collect();
    let heads = keys.iter().map(String::as_str).chain(["RESOURCE", "HOURS", "BORROWED", "LOST TO PREEMPTION"]);
    let rows = lines(report).map(|(row, resource, hours)| {
        let keys = row.keys.iter().map(|key| if key.is_empty() { "(unknown)".into() } else { key.to_string() });
        let cells = keys.chain([resource.to_string()]).chain(hours.map(|hours| figure(resource, hours)));
        cells.map(|text| (Style::Plain, text)).collect::<Vec<_>>()
    });
    terminal.table(&Vec::from_iter(heads), &Vec::from_iter(rows));
}

fn csv_rows(report: &UsageReport) -> Vec<Vec<String>> {
    let keys = report.by.iter().map(|by| format!("{by:?}").to_lowercase());
    let heads =
        keys.chain(["resource", "resourceHours", "borrowedHours", "preemptedHours"].map(String::from)).collect();
    let rows = lines(report).map(|(row, resource, hours)| {
        let keys = report.by.iter().zip(&row.keys).map(|(by, key)| match by {
            GroupBy::Day | GroupBy::Month => key.to_string(),
            _ => text_cell(key),
        });
        keys.chain([text_cell(resource)]).chain(hours.map(|hours| hours.to_string())).collect::<Vec<_>>()
    });
    std::iter::once(heads).chain(rows).collect()
}
