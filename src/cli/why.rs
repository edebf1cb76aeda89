//! `berth why`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use super::report::{LookArgs, NEVER, NOT_NOW, OutputArgs, Sheet, Tone, age};
use crate::gather::Subject;
use crate::insight::count;
use crate::insight::story::{Mark, State, Story};

const LAST_HAPPENINGS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A job of any kind, a Workload or a Pod, such as job/train
    #[arg(value_name = "KIND/NAME")]
    subject: Subject,
    /// Exit with 3 if it waits, and with 4 if it can never run as it is
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    look: LookArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let story = args.look.run(async |cluster| cluster.why(&args.subject).await)?;
    args.output.show(&story, tell)?;
    Ok(match story.state {
        State::NotNow if args.exit_code => NOT_NOW.into(),
        State::Never if args.exit_code => NEVER.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn tell(sheet: &mut Sheet, story: &Story) {
    let (tone, verdict) = match story.state {
        State::Running => (Tone::Good, "running"),
        State::Finished => (Tone::Dim, "finished"),
        State::Unqueued => (Tone::Dim, "not queued"),
        State::NotNow => (Tone::Wait, "not now"),
        State::Never => (Tone::Bad, "never, as things are"),
    };
    sheet.put(Tone::Bold, format_args!("{} in {}: ", story.job, story.namespace)).line(tone, verdict);
    sheet.line(Tone::Plain, &story.message);
    if let Some(place) = &story.place {
        let of = place.of.map(|all| format!(" of {all}")).unwrap_or_default();
        sheet.line(Tone::Plain, format_args!("It is number {}{of} in the line of {}.", place.position, place.line));
    }
    if let Some(own) = story.workload.as_ref().filter(|_| !story.other_workloads.is_empty()) {
        sheet.line(
            Tone::Plain,
            format_args!("This is about Workload {own}; it has {}.", count(story.other_workloads.len(), "other")),
        );
    }
    story.stages.iter().take(1).for_each(|_| sheet.end());
    for stage in &story.stages {
        let (tone, mark) = match stage.mark {
            Mark::Passed => (Tone::Good, "ok"),
            Mark::Waiting => (Tone::Wait, "WAITS"),
            Mark::Blocked => (Tone::Bad, "NEVER"),
            Mark::Open => (Tone::Dim, "-"),
        };
        sheet
            .put(tone, format_args!("  {mark:<6}"))
            .put(Tone::Bold, format_args!("{:<10}", stage.name))
            .line(Tone::Plain, &stage.text);
        stage.details.iter().for_each(|detail| sheet.line(Tone::Dim, format_args!("{:18}{detail}", "")));
    }
    match story.remedies.first() {
        Some(remedy) if !remedy.tried => sheet.heading("What may help"),
        Some(_) if story.remedies.len() == 1 => sheet.heading("This would let it run"),
        Some(_) => sheet.heading("Any one of these would let it run"),
        None => {}
    }
    for remedy in &story.remedies {
        sheet.line(Tone::Plain, format_args!("  * {}", remedy.text));
        remedy.commands.iter().for_each(|command| sheet.line(Tone::Dim, format_args!("      {command}")));
    }
    let events: Vec<_> = story.history.iter().filter(|it| !it.about.is_empty()).collect();
    events.iter().take(1).for_each(|_| sheet.heading("Latest events"));
    for event in &events[events.len().saturating_sub(LAST_HAPPENINGS)..] {
        sheet.put(
            Tone::Dim,
            format_args!("  {:>4} ago  {} {}  ", age(event.at, Timestamp::now()), event.about, event.reason),
        );
        sheet.line(Tone::Plain, &event.message);
    }
    if !story.unseen.is_empty() {
        sheet.end();
        sheet.line(
            Tone::Dim,
            format_args!(
                "You may not see {}. For those, this goes by what berth has published.",
                story.unseen.join(", ")
            ),
        );
    }
}
