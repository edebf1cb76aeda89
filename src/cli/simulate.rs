//! `berth simulate`

use std::process::ExitCode;

use anyhow::Result;

use super::report::{FileArgs, NEVER, NOT_NOW, OutputArgs, Style, Terminal, input_of, refuse_errors};
use super::{lint, status};
use crate::analysis::count;
use crate::analysis::simulate::{SimulatedJob, SimulatedPods, SimulatedState, SimulationReport, simulate};

const MAX_SPOTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// Exit with 3 if a job of the files would wait, and with 4 if one could never run
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outcome = simulate(input_of(args.files.read()?)?);
    refuse_errors(&outcome.complaints)?;
    args.output.show(&outcome, tell)?;
    let code = |row: &SimulatedJob| match row.verdict {
        SimulatedState::Never => NEVER,
        SimulatedState::Admitted | SimulatedState::Unqueued if row.pods.iter().all(|spot| spot.node.is_some()) => 0,
        _ => NOT_NOW,
    };
    Ok(outcome.jobs.iter().filter(|row| row.is_new && args.exit_code).map(code).max().unwrap_or(0).into())
}

fn tell(terminal: &mut Terminal, outcome: &SimulationReport) {
    outcome.complaints.iter().for_each(|diagnostic| lint::print_diagnostics(terminal, diagnostic));
    for row in &outcome.jobs {
        let (tone, verdict) = match row.verdict {
            SimulatedState::Admitted => (Style::Good, "admitted"),
            SimulatedState::Reserved => (Style::Wait, "reserved"),
            SimulatedState::Preempted => (Style::Bad, "preempted"),
            SimulatedState::Evicted => (Style::Bad, "evicted"),
            SimulatedState::Waiting => (Style::Wait, "waits"),
            SimulatedState::Never => (Style::Bad, "never"),
            SimulatedState::Unqueued => (Style::Dim, "unqueued"),
        };
        terminal
            .put(tone, format_args!("{verdict:<10}"))
            .put(Style::Bold, &row.job)
            .put(Style::Plain, format_args!(" in {}", row.namespace));
        row.cluster_queue
            .iter()
            .for_each(|queue| _ = terminal.put(Style::Plain, format_args!(", ClusterQueue {queue}")));
        row.flavors.iter().for_each(|flavor| _ = terminal.put(Style::Plain, format_args!(", flavor {flavor}")));
        row.preempted_by.iter().for_each(|job| _ = terminal.put(Style::Plain, format_args!(", makes way for {job}")));
        terminal.end();
        let (placed, unplaced): (Vec<_>, Vec<_>) = row.pods.iter().partition(|spot| spot.node.is_some());
        let more: usize = placed.iter().skip(MAX_SPOTS).map(|spot| spot.count).sum();
        let places = placed
            .into_iter()
            .take(MAX_SPOTS)
            .map(place)
            .chain((more > 0).then(|| format!("{more} more on other nodes")));
        let details = Some(row.message.clone())
            .filter(|it| !it.is_empty())
            .into_iter()
            .chain(places)
            .chain(unplaced.into_iter().map(place));
        details.for_each(|detail| terminal.line(Style::Dim, format_args!("{:10}{detail}", "")));
    }
    let lead = if outcome.jobs.is_empty() { "Nothing changes" } else { "Unchanged" };
    terminal.line(
        Style::Plain,
        format_args!("{lead}: {} running and {} waiting.", outcome.still_running, outcome.still_waiting),
    );
    outcome.notes.iter().for_each(|note| terminal.line(Style::Dim, note));
    terminal.heading("Afterwards");
    status::print_tree(terminal, &outcome.tree);
}

fn place(spot: &SimulatedPods) -> String {
    let (pods, numa) =
        (count(spot.count, "pod"), spot.numa_nodes.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    match &spot.node {
        Some(node) if numa.is_empty() => format!("{pods} on {node}"),
        Some(node) => format!("{pods} on {node}, NUMA node {numa}"),
        None => format!("{pods} without a node: {}", spot.why.as_deref().unwrap_or_default()),
    }
}
