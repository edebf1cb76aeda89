//! `berth history`

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use super::records::{RecordArgs, text_cell};
use super::report::{Style, Terminal, figure};
use crate::analysis::explain::format_seconds;
use crate::history::{JobRow, JobsReport, Needs, Outcome, PeriodEdge};
use crate::model::Name;

const MAX_NAMED_NODES: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The start of the period: a time ago such as 90m, 24h or 30d, a date, a month, or an RFC 3339 time
    #[arg(long, value_name = "TIME", default_value = "24h")]
    since: PeriodEdge,
    #[command(flatten)]
    records: RecordArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (history, filter, period) = args.records.load(args.since, Needs::Jobs)?;
    let report = history.jobs(&filter, period);
    args.records.show((&report, &report.notes), print_table, csv_rows)?;
    Ok(ExitCode::SUCCESS)
}

fn causes(job: &JobRow) -> String {
    Vec::from_iter(job.eviction_causes.iter().map(|(cause, count)| format!("{count} {cause}"))).join(", ")
}

fn print_table(terminal: &mut Terminal, report: &JobsReport) {
    if report.jobs.is_empty() {
        return terminal.line(Style::Plain, format_args!("No jobs from {} to {}.", report.from, report.to));
    }
    let row = |job: &JobRow| {
        let style = match job.outcome {
            Outcome::Succeeded | Outcome::Running => Style::Good,
            Outcome::Failed | Outcome::TimedOut => Style::Bad,
            Outcome::Waiting | Outcome::Deactivated => Style::Wait,
            Outcome::Deleted | Outcome::Replaced | Outcome::Unknown => Style::Dim,
        };
        let mut nodes = Vec::from_iter(job.nodes.iter().take(MAX_NAMED_NODES).map(Name::to_string));
        nodes.extend(job.nodes.len().checked_sub(MAX_NAMED_NODES + 1).map(|more| format!("+{}", more + 1)));
        let hours = job.resource_seconds.iter().map(|(name, sum)| format!("{} {name}", figure(name, sum / 3600.0)));
        let cell = |text: String| (Style::Plain, if text.is_empty() { "-".into() } else { text });
        vec![
            cell(job.namespace.to_string()),
            cell(format!("{}/{}", job.kind, job.name)),
            cell(job.user.to_string()),
            cell(job.cluster_queue.to_string()),
            cell(job.submitted.strftime("%Y-%m-%d %H:%M").to_string()),
            cell(format_seconds(job.wait_seconds)),
            cell(format_seconds(job.run_seconds)),
            (style, job.outcome.to_string()),
            cell(causes(job)),
            cell(nodes.join(",")),
            cell(Vec::from_iter(hours).join(", ")),
        ]
    };
    let heads = "NAMESPACE|JOB|USER|QUEUE|SUBMITTED (UTC)|WAITED|RAN|OUTCOME|EVICTIONS|NODES|RESOURCE HOURS";
    terminal.table(&Vec::from_iter(heads.split('|')), &Vec::from_iter(report.jobs.iter().map(row)));
}

/// The columns have the names of the JSON fields. A map has one for each key.
fn csv_rows(report: &JobsReport) -> Vec<Vec<String>> {
    let resources = report.jobs.iter().flat_map(|job| job.requests.keys().chain(job.resource_seconds.keys()));
    let resources: BTreeSet<_> = resources.collect();
    let fixed = "namespace kind name user localQueue clusterQueue priorityClass outcome evictionCauses nodes message \
                 submitted started ended waitSeconds runSeconds limitSeconds evictions priority pods";
    let by_resource =
        ["requests", "resourceSeconds"].map(|map| resources.iter().map(move |name| format!("{map}.{name}")));
    let heads = fixed.split_whitespace().map(String::from).chain(by_resource.into_iter().flatten()).collect();
    let row = |job: &JobRow| {
        let nodes = Vec::from_iter(job.nodes.iter().map(Name::as_str)).join(" ");
        let names = [
            &job.namespace,
            &job.kind,
            &job.name,
            &job.user,
            &job.local_queue,
            &job.cluster_queue,
            &job.priority_class,
        ];
        let mut cells = Vec::from(names.map(|name| text_cell(name)));
        cells.extend([&job.outcome.to_string(), &causes(job), &nodes, &job.message].map(|text| text_cell(text)));
        let time = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
        cells.extend([Some(job.submitted), job.started, job.ended].map(time));
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        cells.extend(
            [Some(job.wait_seconds), Some(job.run_seconds), job.limit_seconds, Some(job.evictions)].map(number),
        );
        cells.extend([job.priority.to_string(), job.pods.to_string()]);
        for amounts in [&job.requests, &job.resource_seconds] {
            cells.extend(resources.iter().map(|name| amounts.get(*name).copied().unwrap_or(0.0).to_string()));
        }
        cells
    };
    std::iter::once(heads).chain(report.jobs.iter().map(row)).collect()
}
