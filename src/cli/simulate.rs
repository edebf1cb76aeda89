//! `berth simulate`

use std::process::ExitCode;

use anyhow::Result;

use super::report::{FileArgs, NEVER, NOT_NOW, OutputArgs, Style, Terminal, input_of, refuse_errors};
use super::{lint, status};
use crate::analysis::added_nodes::add_nodes_like;
use crate::analysis::simulate::{SimulatedJob, SimulatedPods, SimulatedState, SimulationReport, simulate};
use crate::analysis::{JobStatus, count};

const MAX_PLACEMENTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// Add this many empty nodes first, each like the one that --like names
    #[arg(long, value_name = "COUNT", requires = "like", value_parser = clap::value_parser!(u16).range(1..=5000))]
    add_nodes: Option<u16>,
    /// The node to copy, with its labels, its kubelet's settings and its DaemonSets' pods
    #[arg(long, value_name = "NODE", requires = "add_nodes")]
    like: Option<String>,
    /// Exit with 3 if a job of the files would wait, and with 4 if one could never run
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut input = input_of(args.files.read()?)?;
    let added =
        args.add_nodes.zip(args.like).map(|(copies, like)| add_nodes_like(&mut input.cluster, copies.into(), &like));
    let note = added.transpose().map_err(anyhow::Error::msg)?;
    let mut report = simulate(input);
    report.notes.extend(note);
    refuse_errors(&report.complaints)?;
    args.output.show(&report, print_report)?;
    let code = |row: &SimulatedJob| match row.verdict {
        _ if row.never => NEVER,
        SimulatedState::Admitted | SimulatedState::Unqueued if row.pods.iter().all(|group| group.node.is_some()) => 0,
        _ => NOT_NOW,
    };
    Ok(report.jobs.iter().filter(|row| row.is_new && args.exit_code).map(code).max().unwrap_or(0).into())
}

fn print_report(terminal: &mut Terminal, report: &SimulationReport) {
    lint::print_diagnostics(terminal, &report.complaints);
    for row in &report.jobs {
        let is_stuck = row.status == Some(JobStatus::NotRunning);
        let (style, verdict) = match row.verdict {
            SimulatedState::Admitted if is_stuck => (Style::Wait, "admitted"),
            SimulatedState::Admitted => (Style::Good, "admitted"),
            SimulatedState::Reserved => (Style::Wait, "reserved"),
            SimulatedState::Preempted => (Style::Bad, "preempted"),
            SimulatedState::Evicted => (Style::Bad, "evicted"),
            SimulatedState::Waiting => (Style::Wait, "waits"),
            SimulatedState::Never => (Style::Bad, "never"),
            SimulatedState::Unknown => (Style::Wait, "unknown"),
            SimulatedState::Unqueued => (Style::Dim, "unqueued"),
        };
        terminal.put(style, format_args!("{verdict:<10}")).put(Style::Bold, &row.job);
        let mut facts = vec![format!(" in {}", row.namespace)];
        facts.extend(row.cluster_queue.iter().map(|queue| format!("ClusterQueue {queue}")));
        facts.extend(row.flavors.iter().map(|flavor| format!("flavor {flavor}")));
        facts.extend(row.preempted_by.iter().map(|job| format!("makes way for {job}")));
        facts.extend(is_stuck.then(|| "but does not run".into()));
        terminal.line(Style::Plain, facts.join(", "));
        let (placed, unplaced): (Vec<_>, Vec<_>) = row.pods.iter().partition(|pods| pods.node.is_some());
        let more: usize = placed.iter().skip(MAX_PLACEMENTS).map(|pods| pods.count).sum();
        let mut details = Vec::from_iter(Some(row.message.clone()).filter(|message| !message.is_empty()));
        details.extend(row.start_message.clone());
        details.extend(placed.into_iter().take(MAX_PLACEMENTS).map(describe_pods));
        details.extend((more > 0).then(|| format!("{more} more on other nodes")));
        details.extend(unplaced.into_iter().map(describe_pods));
        terminal.lines(Style::Dim, 10, details);
    }
    let lead = if report.jobs.is_empty() { "Nothing changes" } else { "Unchanged" };
    let SimulationReport { still_running, still_not_running: idle, still_waiting, .. } = report;
    let idle = if *idle > 0 { format!(", {idle} with quota but not running,") } else { String::new() };
    terminal.line(Style::Plain, format_args!("{lead}: {still_running} running{idle} and {still_waiting} waiting."));
    terminal.lines(Style::Dim, 0, &report.notes);
    terminal.heading("Afterwards");
    status::print_tree(terminal, &report.tree);
    super::status_reservations::print_reservations(terminal, &report.reservations);
}

fn describe_pods(group: &SimulatedPods) -> String {
    let pods = count(group.count, "pod");
    let numa = group.numa_nodes.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match &group.node {
        Some(node) if numa.is_empty() => format!("{pods} on {node}"),
        Some(node) => format!("{pods} on {node}, NUMA node {numa}"),
        None => format!("{pods} without a node: {}", group.why.as_deref().unwrap_or_default()),
    }
}
