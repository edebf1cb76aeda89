//! `berth why`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use super::report::{NEVER, NOT_NOW, OutputArgs, ReadArgs, Style, Terminal, age};
use crate::analysis::count;
use crate::analysis::explain::{Explanation, JobState, StageStatus};
use crate::loader::ObjectRef;

const LAST_HAPPENINGS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A job of any kind, a Workload or a Pod, such as job/train
    #[arg(value_name = "KIND/NAME")]
    subject: ObjectRef,
    /// Exit with 3 if it waits, and with 4 if it can never run as it is
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    look: ReadArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let explanation = args.look.run(async |cluster| cluster.why(&args.subject).await)?;
    args.output.show(&explanation, tell)?;
    Ok(match explanation.state {
        JobState::NotNow if args.exit_code => NOT_NOW.into(),
        JobState::Never if args.exit_code => NEVER.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn tell(terminal: &mut Terminal, explanation: &Explanation) {
    let (tone, verdict) = match explanation.state {
        JobState::Running => (Style::Good, "running"),
        JobState::Finished => (Style::Dim, "finished"),
        JobState::Unqueued => (Style::Dim, "not queued"),
        JobState::NotNow => (Style::Wait, "not now"),
        JobState::Never => (Style::Bad, "never, as things are"),
    };
    terminal.put(Style::Bold, format_args!("{} in {}: ", explanation.job, explanation.namespace)).line(tone, verdict);
    terminal.line(Style::Plain, &explanation.message);
    if let Some(place) = &explanation.place {
        let of = place.of.map(|all| format!(" of {all}")).unwrap_or_default();
        terminal.line(Style::Plain, format_args!("It is number {}{of} in the line of {}.", place.position, place.line));
    }
    if let Some(own) = explanation.workload.as_ref().filter(|_| !explanation.other_workloads.is_empty()) {
        terminal.line(
            Style::Plain,
            format_args!("This is about Workload {own}; it has {}.", count(explanation.other_workloads.len(), "other")),
        );
    }
    explanation.stages.iter().take(1).for_each(|_| terminal.end());
    for stage in &explanation.stages {
        let (tone, mark) = match stage.mark {
            StageStatus::Passed => (Style::Good, "ok"),
            StageStatus::Waiting => (Style::Wait, "WAITS"),
            StageStatus::Blocked => (Style::Bad, "NEVER"),
            StageStatus::Open => (Style::Dim, "-"),
        };
        terminal
            .put(tone, format_args!("  {mark:<6}"))
            .put(Style::Bold, format_args!("{:<10}", stage.name))
            .line(Style::Plain, &stage.text);
        stage.details.iter().for_each(|detail| terminal.line(Style::Dim, format_args!("{:18}{detail}", "")));
    }
    match explanation.remedies.first() {
        Some(suggestion) if !suggestion.tried => terminal.heading("What may help"),
        Some(_) if explanation.remedies.len() == 1 => terminal.heading("This would let it run"),
        Some(_) => terminal.heading("Any one of these would let it run"),
        None => {}
    }
    for suggestion in &explanation.remedies {
        terminal.line(Style::Plain, format_args!("  * {}", suggestion.text));
        suggestion.commands.iter().for_each(|command| terminal.line(Style::Dim, format_args!("      {command}")));
    }
    let events: Vec<_> = explanation.history.iter().filter(|it| !it.about.is_empty()).collect();
    events.iter().take(1).for_each(|_| terminal.heading("Latest events"));
    for event in &events[events.len().saturating_sub(LAST_HAPPENINGS)..] {
        terminal.put(
            Style::Dim,
            format_args!("  {:>4} ago  {} {}  ", age(event.at, Timestamp::now()), event.about, event.reason),
        );
        terminal.line(Style::Plain, &event.message);
    }
    if !explanation.unseen.is_empty() {
        terminal.end();
        terminal.line(
            Style::Dim,
            format_args!(
                "You may not see {}. For those, this goes by what berth has published.",
                explanation.unseen.join(", ")
            ),
        );
    }
}
