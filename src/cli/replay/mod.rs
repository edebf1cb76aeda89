//! `berth replay`

mod html;
mod plots;
mod tables;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::report::{FileArgs, OutputArgs, Style, Terminal, input_of};
use crate::analysis::count;
use crate::analysis::replay::{Progress, ReplayOptions, ReplayReport, SwfField, Trace, TraceError, replay};

/// The progress bar is told of one instant in this many.
const PROGRESS_STEP: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// A log in the Standard Workload Format, or the JSON or CSV of `berth history`; gzipped or not; - for standard input
    trace: PathBuf,
    #[command(flatten)]
    files: FileArgs,
    /// With several LocalQueues, the field of the Standard Workload Format that chooses one: 1 is the first by name
    #[arg(long, value_name = "FIELD", default_value = "group")]
    queue_by: SwfField,
    /// Move the trace so that its first job is submitted at this time, such as 2030-01-04T09:00:00Z
    #[arg(long, value_name = "TIME")]
    start: Option<Timestamp>,
    /// Let an evicted job go on where it stopped, as if from a checkpoint, and not start again
    #[arg(long)]
    resume: bool,
    /// Also write a report with plots to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.trace != Path::new("-") || !args.files.has_stdin(),
        "standard input can hold the trace or a file, not both"
    );
    let mut trace =
        read_trace(&args.trace, args.queue_by).with_context(|| format!("cannot read {}", args.trace.display()))?;
    if let Some(start) = args.start {
        trace.start_at(start)?;
    }
    let input = input_of(args.files.read()?)?;
    if let Some(path) = &args.html {
        check_html_path(path, &args.trace).with_context(|| format!("cannot write {}", path.display()))?;
    }

    // It draws only on a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} jobs, {msg}, {eta} left")?;
    let (bar, mut instants) = (ProgressBar::new(trace.jobs.len() as u64).with_style(style), 0);
    let show_progress = |Progress { now, done, waiting }| {
        if instants % PROGRESS_STEP == 0 {
            bar.set_position(done as u64);
            bar.set_message(format!("{waiting} waiting on {}", now.strftime("%F")));
        }
        instants += 1;
    };
    let log = replay(&trace, &input.cluster, ReplayOptions { resume: args.resume }, show_progress);
    bar.finish_and_clear();

    let mut report = ReplayReport::new(&trace, &log?);
    if !input.jobs.is_empty() {
        report.notes.push(format!("Ignored in the files: {}, such as jobs.", count(input.jobs.len(), "other object")));
    }
    if let Some(path) = &args.html {
        let title = args.trace.file_name().unwrap_or_default().to_string_lossy();
        fs::write(path, html::page(&title, &report)?).with_context(|| format!("cannot write {}", path.display()))?;
    }
    args.output.show(&report, print_report).map(|()| ExitCode::SUCCESS)
}

fn read_trace(path: &Path, queue_by: SwfField) -> Result<Trace, TraceError> {
    if path == Path::new("-") { Trace::read(io::stdin(), queue_by) } else { Trace::read(File::open(path)?, queue_by) }
}

/// Before a replay that may take minutes.
fn check_html_path(path: &Path, trace: &Path) -> Result<()> {
    let is_trace = path.canonicalize().is_ok_and(|real| trace.canonicalize().is_ok_and(|trace| trace == real));
    ensure!(!is_trace, "it is the trace");
    File::options().append(true).create(true).open(path)?;
    Ok(())
}

fn print_report(terminal: &mut Terminal, report: &ReplayReport) {
    terminal.line(Style::Bold, tables::headline(report));
    for (name, value) in tables::figures(report) {
        terminal.put(Style::Dim, format_args!("{name:<18}")).line(Style::Plain, value);
    }
    for table in tables::groups(report) {
        let cells = |row: Vec<String>| row.into_iter().map(|text| (Style::Plain, text)).collect();
        terminal.heading(&table.title);
        let heads: Vec<_> = table.heads.iter().map(|head| head.to_uppercase()).collect();
        let rows: Vec<_> = table.rows.into_iter().map(cells).collect();
        terminal.table(&heads.iter().map(String::as_str).collect::<Vec<_>>(), &rows);
    }
    let left_out = tables::left_out(report);
    if !left_out.is_empty() {
        terminal.heading("Not in these figures");
        terminal.lines(Style::Wait, 0, left_out);
    }
    if !report.notes.is_empty() {
        terminal.end();
        terminal.lines(Style::Dim, 0, &report.notes);
    }
}
