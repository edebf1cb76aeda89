//! `berth why`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use super::report::{NEVER, NOT_NOW, OutputArgs, ReadArgs, Style, Terminal, age, unseen_in_short};
use crate::analysis::explain::{Explanation, JobState, StageStatus};
use crate::analysis::{JobStatus, count};
use crate::loader::ObjectRef;

const MAX_EVENTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A job of any kind, a CronJob, a Workload or a Pod, such as job/train
    #[arg(value_name = "KIND/NAME")]
    subject: ObjectRef,
    /// Exit with 3 if it waits, and with 4 if it can never run as it is
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let explanation = args.read.run(async |loader| args.subject.explain(&loader).await)?;
    args.output.show(&explanation, print_explanation)?;
    Ok(match explanation.state {
        JobState::NotNow if args.exit_code => NOT_NOW.into(),
        JobState::Never if args.exit_code => NEVER.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn print_explanation(terminal: &mut Terminal, explanation: &Explanation) {
    let (style, verdict) = match explanation.state {
        JobState::Finished if explanation.status == Some(JobStatus::Succeeded) => (Style::Good, "succeeded"),
        JobState::Finished if explanation.status == Some(JobStatus::Failed) => (Style::Bad, "failed"),
        JobState::Running => (Style::Good, "running"),
        JobState::Finished => (Style::Dim, "finished"),
        JobState::Idle => (Style::Dim, "between jobs"),
        JobState::Unqueued => (Style::Dim, "not queued"),
        JobState::NotNow => (Style::Wait, "not now"),
        JobState::Never => (Style::Bad, "never, as things are"),
    };
    let before = match explanation.status.filter(|_| explanation.state != JobState::Running) {
        Some(JobStatus::NotRunning) => "admitted, but not running; ",
        Some(JobStatus::Preempted) => "preempted; ",
        Some(JobStatus::Evicted) => "evicted; ",
        _ => "",
    };
    terminal.put(Style::Bold, format_args!("{} in {}: ", explanation.job, explanation.namespace));
    terminal.line(style, format_args!("{before}{verdict}"));
    terminal.line(Style::Plain, &explanation.message);
    terminal.lines(Style::Wait, 0, &explanation.leaving_queues);
    terminal.lines(Style::Plain, 0, &explanation.notes);
    if let Some(place) = &explanation.place {
        let of = place.of.map(|all| format!(" of {all}")).unwrap_or_default();
        terminal.line(Style::Plain, format_args!("It is number {}{of} in the line of {}.", place.position, place.line));
    }
    terminal.lines(Style::Bold, 0, &explanation.start_message);
    if let Some(own) = explanation.workload.as_ref().filter(|_| !explanation.other_workloads.is_empty()) {
        let others = count(explanation.other_workloads.len(), "other");
        terminal.line(Style::Plain, format_args!("This is about Workload {own}; it has {others}."));
    }
    if !explanation.stages.is_empty() {
        terminal.end();
    }
    for stage in &explanation.stages {
        let (style, mark) = match stage.mark {
            StageStatus::Passed => (Style::Good, "ok"),
            StageStatus::Waiting => (Style::Wait, "WAITS"),
            StageStatus::Blocked => (Style::Bad, "NEVER"),
            StageStatus::Open => (Style::Dim, "-"),
        };
        terminal.put(style, format_args!("  {mark:<6}")).put(Style::Bold, format_args!("{:<10}", stage.name));
        terminal.line(Style::Plain, &stage.text);
        terminal.lines(Style::Dim, 18, &stage.details);
    }
    let (tried, untried): (Vec<_>, Vec<_>) = explanation.remedies.iter().partition(|suggestion| suggestion.tried);
    let sure = if tried.len() == 1 { "This would let it run" } else { "Any one of these would let it run" };
    for (heading, suggestions) in [(sure, tried), ("What may help", untried)].into_iter().filter(|it| !it.1.is_empty())
    {
        terminal.heading(heading);
        for suggestion in suggestions {
            terminal.line(Style::Plain, format_args!("  * {}", suggestion.text));
            terminal.lines(Style::Dim, 6, &suggestion.commands);
        }
    }
    let events: Vec<_> = explanation.history.iter().filter(|entry| !entry.about.is_empty()).collect();
    // A controller records one event for each pod that it makes or deletes.
    let events: Vec<_> = events.chunk_by(|a, b| (&a.about, &a.reason) == (&b.about, &b.reason)).collect();
    if !events.is_empty() {
        terminal.heading("Latest events");
    }
    for alike in &events[events.len().saturating_sub(MAX_EVENTS)..] {
        let Some((event, earlier)) = alike.split_last() else { continue };
        let more = if earlier.is_empty() { String::new() } else { format!(" (and {} more like it)", earlier.len()) };
        let age = age(event.at, Timestamp::now());
        terminal.put(Style::Dim, format_args!("  {age:>4} ago  {} {}  ", event.about, event.reason));
        terminal.line(Style::Plain, format_args!("{}{more}", event.message));
    }
    if !explanation.unseen.is_empty() {
        let unseen = unseen_in_short(&explanation.unseen);
        let note = format!("You may not see {unseen}. For those, this goes by what berth has published.");
        terminal.end();
        terminal.line(Style::Dim, note);
    }
}
