//! `berth lint`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::report::{FileArgs, OutputArgs, Style, Terminal};
use crate::analysis::count;
use crate::analysis::lint::{LintResult, lint};
use crate::analysis::manifest::{Diagnostic, Severity};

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
struct LintReport {
    problems: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
    checked: usize,
    passed_over: usize,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (manifests, config) = args.files.read()?;
    let LintResult { diagnostics, checked, passed_over } = lint(manifests, config, Timestamp::now());
    let errors = diagnostics.iter().filter(|it| it.severity == Severity::Error).count();
    let report =
        LintReport { errors, warnings: diagnostics.len() - errors, problems: diagnostics, checked, passed_over };
    args.output.show(&report, |terminal, report| {
        print_diagnostics(terminal, &report.problems);
        let others =
            if passed_over > 0 { format!("; passed over {passed_over} of other kinds") } else { String::new() };
        let [objects, errors, warnings] = [(checked, "object"), (errors, "error"), (report.warnings, "warning")]
            .map(|(number, noun)| count(number, noun));
        terminal.line(Style::Bold, format_args!("{errors} and {warnings} in {objects}{others}"));
    })?;
    Ok(if errors > 0 || (args.strict && report.warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn print_diagnostics(terminal: &mut Terminal, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        terminal.line(if diagnostic.severity == Severity::Error { Style::Bad } else { Style::Wait }, diagnostic);
    }
}
