//! `berth status`

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::common::{print, shutdown_signal};
use super::report::{Cell, Format, OutputArgs, ReadArgs, Style, Terminal, age, figure, unseen_in_short};
use super::status_policies::print_policies;
use super::status_reservations::print_reservations;
use crate::analysis::node_map::{NodeCounts, NodeRow, ResourceRow, node_counts, node_rows};
use crate::analysis::overview::{QueueRow, WorkloadFilter, WorkloadPage, WorkloadRow, list_workloads, queue_tree};
use crate::analysis::policies::{PolicyRow, policy_rows};
use crate::analysis::reservations::{ReservationRow, reservation_rows};
use crate::analysis::{ClusterSnapshot, JobStatus, ResourceKind};
use crate::loader::{ClusterLoader, LiveSnapshot};
use crate::model::start::from_now;

const REFRESH: Duration = Duration::from_secs(1);
/// Each job may need a request of its own.
const MAX_ASKED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// List only the jobs of this ClusterQueue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// List at most this many jobs, and this many nodes; 0 lists all
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    at: Timestamp,
    tree: Vec<QueueRow>,
    policies: Vec<PolicyRow>,
    reservations: Vec<ReservationRow>,
    waiting: WorkloadPage,
    /// This and the next are unknown to a user who may not list nodes.
    node_count: Option<usize>,
    node_counts: Option<NodeCounts>,
    nodes: Vec<NodeRow>,
    unseen: Vec<String>,
    outage: Option<String>,
    #[serde(skip)]
    sees_queues: bool,
    #[serde(skip)]
    sees_jobs: bool,
    #[serde(skip)]
    knows_starts: bool,
}

impl Status {
    async fn ask_server(&mut self, loader: &ClusterLoader) {
        if !self.knows_starts && self.outage.is_none() {
            loader.add_places(&mut self.waiting.rows).await;
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.read.run(async |loader| match args.watch {
        true => args.watch(&loader).await,
        false => {
            let mut status = args.status(&mut loader.load().await?.0.snapshot());
            // The server has also seen the jobs that are gone, and so guesses better.
            let rows = &status.waiting.rows;
            status.knows_starts &= rows.len() > MAX_ASKED || rows.iter().all(|row| row.start.is_unknown());
            status.ask_server(&loader).await;
            args.output.show(&status, print_status)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn status(&self, snapshot: &mut ClusterSnapshot) -> Status {
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let [queue, namespace] = [&self.queue, &self.read.namespace].map(|it| it.as_deref().unwrap_or_default());
        let statuses: Vec<_> = JobStatus::ALL.into_iter().filter(|status| status.waits()).collect();
        let filter = WorkloadFilter { queue, namespace, statuses: &statuses, ..WorkloadFilter::default() };
        let waiting = list_workloads(snapshot, &filter, 0, limit);
        let mut nodes = node_rows(snapshot);
        if nodes.len() > limit {
            let is_plain = |node: &NodeRow| {
                node.trouble.is_none() && node.numa_nodes.iter().flat_map(|it| &it.room).all(|it| !it.stranded)
            };
            nodes.sort_by_key(is_plain);
            nodes.truncate(limit);
        }
        let (permissions, node_counts) = (snapshot.permissions(), node_counts(snapshot));
        Status {
            at: snapshot.now(),
            tree: queue_tree(snapshot),
            policies: policy_rows(snapshot),
            reservations: reservation_rows(snapshot),
            waiting,
            node_count: node_counts.as_ref().map(|counts| counts.all),
            node_counts,
            nodes,
            unseen: permissions.gaps(),
            outage: None,
            sees_queues: permissions.has_any(ResourceKind::LocalQueue),
            sees_jobs: permissions.has_any(ResourceKind::Workload),
            knows_starts: snapshot.knows_starts(),
        }
    }

    /// A terminal is redrawn. Anywhere else each new state is added, in JSON as one line.
    async fn watch(&self, loader: &ClusterLoader) -> Result<()> {
        let mut interrupted = Box::pin(shutdown_signal()?);
        let live = LiveSnapshot::watch(loader).await?;
        let redraws = self.output.output == Format::Text && std::io::stdout().is_terminal();
        let mut last = None;
        loop {
            if let (Some(status), contact) = live.read(|snapshot| self.status(snapshot)) {
                let mut status = Status { outage: contact.outage, ..status };
                status.ask_server(loader).await;
                let rows: Vec<_> =
                    status.waiting.rows.iter().map(|it| (&it.workload, it.status, it.reason, it.place)).collect();
                let shown =
                    (&status.tree, &status.reservations, rows, status.waiting.total, &status.nodes, &status.outage);
                let fingerprint = Some(serde_json::to_string(&shown)?);
                if redraws || fingerprint != last {
                    let mut terminal = Terminal::new();
                    print_status(&mut terminal, &status);
                    let text = match self.output.output {
                        Format::Json => serde_json::to_string(&status)? + "\n",
                        Format::Text if redraws => format!("\x1b[H\x1b[2J{}", terminal.text),
                        Format::Text => format!("--- {:.0}\n{}", status.at, terminal.text),
                    };
                    // With nobody left to read it, there is no point in going on.
                    if std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).is_err() {
                        return Ok(());
                    }
                }
                last = fingerprint;
            }
            tokio::select! {
                () = &mut interrupted => return print(if redraws { "\n" } else { "" }),
                () = tokio::time::sleep(REFRESH) => {}
            }
        }
    }
}

fn print_status(terminal: &mut Terminal, status: &Status) {
    if let Some(why) = &status.outage {
        terminal.line(Style::Bad, format_args!("This may be out of date, as the cluster cannot be reached: {why}"));
    }
    match status.sees_queues {
        true => print_tree(terminal, &status.tree),
        false => terminal.line(Style::Plain, "You may not list the queues here; -n names another namespace."),
    }
    print_policies(terminal, &status.policies);
    print_reservations(terminal, &status.reservations);
    let of = |shown: usize, all: usize| {
        if shown < all { format!("{shown} of {all}; --limit 0 lists all") } else { all.to_string() }
    };
    let jobs = if status.sees_jobs { of(status.waiting.rows.len(), status.waiting.total) } else { "unknown".into() };
    terminal.heading(format_args!("Waiting jobs ({jobs})"));
    if status.waiting.total > 0 {
        let has_starts = status.waiting.rows.iter().any(|row| !row.start.is_unknown());
        let rows: Vec<_> = status.waiting.rows.iter().map(|row| workload_cells(row, has_starts, status.at)).collect();
        let starts: &[&str] = if has_starts { &["LIKELY START", "LATEST"] } else { &[] };
        let heads =
            [&["QUEUE", "PLACE", "NAMESPACE", "JOB", "PRIORITY", "AGE", "NEEDS"][..], starts, &["WHY"]].concat();
        terminal.table(&heads, &rows);
    }
    if let Some(counts) = status.node_counts.as_ref().filter(|counts| counts.all > 0) {
        let states = [(counts.cordoned, "cordoned"), (counts.not_ready, "not ready"), (counts.tainted, "tainted")];
        let states: Vec<_> =
            states.iter().filter(|it| it.0 > 0).map(|(nodes, state)| format!("{nodes} {state}")).collect();
        let colon = if states.is_empty() { "" } else { ": " };
        terminal.heading(format_args!("Nodes ({}){colon}{}", of(status.nodes.len(), counts.all), states.join(", ")));
        let rows: Vec<_> = status.nodes.iter().flat_map(node_cells).collect();
        terminal.table(&["NODE", "PLACE", "NUMA", "FREE OF ALLOCATABLE", "NOTE"], &rows);
    }
    if !status.unseen.is_empty() {
        terminal.end();
        terminal.line(Style::Dim, format_args!("You may not see {}.", unseen_in_short(&status.unseen)));
    }
}

fn plain(text: impl ToString) -> Cell {
    (Style::Plain, text.to_string())
}

fn workload_cells(row: &WorkloadRow, has_starts: bool, now: Timestamp) -> Vec<Cell> {
    let queue = plain(row.cluster_queue.as_ref().unwrap_or(&row.local_queue));
    let position = row.place.map_or(plain("-"), plain);
    let reason = row.reason.unwrap_or_default();
    let before = match row.status {
        JobStatus::NotRunning => "admitted, not running; ",
        JobStatus::Preempted => "preempted; ",
        JobStatus::Evicted => "evicted; ",
        _ => "",
    };
    let why = if row.never {
        (Style::Bad, format!("{before}never: {reason}"))
    } else {
        (Style::Wait, format!("{before}{reason}"))
    };
    let age = plain(age(row.created, now));
    let mut cells =
        vec![queue, position, plain(&row.namespace), plain(&row.job), plain(row.priority), age, plain(&row.needs)];
    let starts = [row.start.likely, row.start.latest].into_iter().filter(|_| has_starts);
    cells.extend(starts.map(|time| time.map_or(plain("-"), |time| plain(from_now(time, now)))));
    cells.push(why);
    cells
}

pub fn print_tree(terminal: &mut Terminal, tree: &[QueueRow]) {
    if tree.is_empty() {
        return terminal.line(Style::Plain, "There are no queues.");
    }
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for root in tree {
        add_queue_rows(root, ("", ""), &mut rows, &mut notes);
    }
    let heads =
        ["QUEUE", "RUNNING", "NOT RUNNING", "WAITING", "FLAVOR", "RESOURCE", "USED", "NOMINAL", "BORROWED", "LENT"];
    terminal.table(&heads, &rows);
    terminal.lines(Style::Bad, 0, notes);
}

/// `indent` is for the queue's first row, and for all that follow.
fn add_queue_rows(queue: &QueueRow, indent: (&str, &str), rows: &mut Vec<Vec<Cell>>, notes: &mut Vec<String>) {
    let (style, suffix) = match (queue.kind, &queue.inactive) {
        ("Cohort", _) => (Style::Bold, " (cohort)"),
        (_, Some(_)) => (Style::Bad, " (inactive)"),
        _ => (Style::Plain, ""),
    };
    notes.extend(queue.inactive.iter().map(|why| format!("{} {}: {why}", queue.kind, queue.name)));
    let name = (style, format!("{}{}{suffix}", indent.0, queue.name));
    let (running, not_running) = match queue.not_running {
        Some(idle) => (plain(queue.running), (if idle > 0 { Style::Wait } else { Style::Plain }, idle.to_string())),
        None => (plain(format!("up to {}", queue.running)), plain("?")),
    };
    let mut lead = vec![name, running, not_running, plain(queue.waiting)];
    let below = format!("{}{}", indent.1, if queue.children.is_empty() { "" } else { "│" });
    for quota in &queue.quotas {
        let shown = |amount: f64| figure(&quota.resource, amount);
        let shared = |style, amount: Option<f64>| match amount {
            Some(amount) if amount > 0.0 => (style, shown(amount)),
            Some(_) => (Style::Dim, "-".into()),
            None => plain("?"),
        };
        let mut row = std::mem::replace(&mut lead, vec![plain(&below), plain(""), plain(""), plain("")]);
        let nominal = quota.nominal.map_or("?".into(), shown);
        row.extend([plain(&quota.flavor), plain(&quota.resource), plain(shown(quota.used)), plain(nominal)]);
        row.extend([shared(Style::Wait, quota.borrowed), shared(Style::Good, quota.lent)]);
        rows.push(row);
    }
    rows.extend(queue.quotas.is_empty().then_some(lead));
    for (index, child) in queue.children.iter().enumerate() {
        let (first, rest) = if index + 1 == queue.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_queue_rows(child, (&format!("{}{first}", indent.1), &format!("{}{rest}", indent.1)), rows, notes);
    }
}

/// One row for the whole node, and one for each NUMA node.
fn node_cells(node: &NodeRow) -> Vec<Vec<Cell>> {
    let location: Vec<_> = [&*node.zone, &node.rack].into_iter().filter(|part| !part.is_empty()).collect();
    let (free, stranded) = capacity_cells(&node.totals);
    let is_closed = node.cordoned || !node.ready;
    let free = if is_closed { (Style::Dim, "none: it takes no new pods".into()) } else { free };
    let note = match &node.trouble {
        Some(trouble) => (Style::Bad, trouble.clone()),
        None if node.taints.is_empty() => stranded,
        None => (Style::Wait, format!("tainted {}  {}", node.taints.join(", "), stranded.1)),
    };
    let mut rows = vec![vec![plain(&node.name), plain(location.join(" / ")), plain("all"), free, note]];
    for numa in node.numa_nodes.iter().filter(|numa| !numa.room.is_empty() && !is_closed) {
        let (free, stranded) = capacity_cells(&numa.room);
        rows.push(vec![plain(""), plain(""), plain(numa.id), free, stranded]);
    }
    rows
}

/// What is free, and a note on what is stranded.
fn capacity_cells(resources: &[ResourceRow]) -> (Cell, Cell) {
    let (mut all, mut stranded) = (Vec::new(), Vec::new());
    for row @ ResourceRow { resource, .. } in resources {
        let free = figure(resource, (row.free - row.unpinned).max(0.0));
        all.push(format!("{resource} {free}/{}", figure(resource, row.allocatable)));
        stranded.extend(row.stranded.then(|| format!("{free} {resource}")));
    }
    let note = if stranded.is_empty() { String::new() } else { format!("stranded: {}", stranded.join(", ")) };
    (plain(all.join("  ")), (Style::Wait, note))
}
