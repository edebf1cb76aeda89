//! `berth lint`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::report::{FileArgs, OutputArgs, Sheet, Tone};
use crate::insight::count;
use crate::insight::lint::{Findings, lint};
use crate::insight::manifest::{Complaint, Severity};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    problems: Vec<Complaint>,
    errors: usize,
    warnings: usize,
    checked: usize,
    passed_over: usize,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (manifests, config) = args.files.read()?;
    let Findings { complaints, checked, passed_over } = lint(manifests, config, Timestamp::now());
    let errors = complaints.iter().filter(|it| it.severity == Severity::Error).count();
    let report = Report { errors, warnings: complaints.len() - errors, problems: complaints, checked, passed_over };
    args.output.show(&report, |sheet, report| {
        report.problems.iter().for_each(|problem| tell(sheet, problem));
        let others =
            if passed_over > 0 { format!("; passed over {passed_over} of other kinds") } else { String::new() };
        let [objects, errors, warnings] = [(checked, "object"), (errors, "error"), (report.warnings, "warning")]
            .map(|(number, noun)| count(number, noun));
        sheet.line(Tone::Bold, format_args!("{errors} and {warnings} in {objects}{others}"));
    })?;
    Ok(if errors > 0 || (args.strict && report.warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn tell(sheet: &mut Sheet, complaint: &Complaint) {
    sheet.line(if complaint.severity == Severity::Error { Tone::Bad } else { Tone::Wait }, complaint);
}
