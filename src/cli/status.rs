//! `berth status`

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::common::{print, shutdown_signal};
use super::report::{Cell, Format, OutputArgs, ReadArgs, Style, Terminal, age, figure};
use crate::analysis::node_map::{NodeRow, ResourceRow};
use crate::analysis::overview::{QueueRow, WorkloadFilter, WorkloadPage};
use crate::analysis::{ClusterSnapshot, WorkloadPhase};
use crate::loader::{ClusterLoader, LiveSnapshot};

const REFRESH: Duration = Duration::from_secs(1);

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
    look: ReadArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    at: Timestamp,
    tree: Vec<QueueRow>,
    waiting: WorkloadPage,
    node_count: usize,
    nodes: Vec<NodeRow>,
    unseen: Vec<String>,
    outage: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.look.run(async |cluster| match args.watch {
        true => args.follow(&cluster).await,
        false => args.output.show(&args.status(&mut cluster.snapshot().await?.0), tell),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn status(&self, snapshot: &mut ClusterSnapshot) -> Status {
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let [queue, namespace] = [&self.queue, &self.look.namespace].map(|it| it.as_deref().unwrap_or_default());
        let waiting = snapshot.list(
            &WorkloadFilter {
                queue,
                namespace,
                words: "",
                phases: &[WorkloadPhase::Waiting, WorkloadPhase::Held, WorkloadPhase::Reserved],
            },
            0,
            limit,
        );
        let mut nodes = snapshot.nodes();
        let node_count = nodes.len();
        if node_count > limit {
            let is_plain = |node: &NodeRow| {
                node.trouble.is_none() && node.numa_nodes.iter().flat_map(|it| &it.room).all(|it| !it.stranded)
            };
            nodes.sort_by_key(is_plain);
            nodes.truncate(limit);
        }
        Status {
            at: snapshot.now,
            tree: snapshot.tree(),
            waiting,
            node_count,
            nodes,
            unseen: snapshot.permissions.gaps(),
            outage: None,
        }
    }

    /// A terminal is redrawn. Anywhere else each new state is added, in JSON as one line.
    async fn follow(&self, cluster: &ClusterLoader) -> Result<()> {
        let (mut interrupted, live) = (Box::pin(shutdown_signal()?), LiveSnapshot::watch(cluster).await?);
        let (redraws, mut last) = (self.output.output == Format::Text && std::io::stdout().is_terminal(), None);
        loop {
            if let Some(status) = live.read(|snapshot| self.status(snapshot)) {
                let status = Status { outage: live.outage(), ..status };
                let rows: Vec<_> =
                    status.waiting.rows.iter().map(|it| (&it.workload, it.phase, it.reason, it.place)).collect();
                let gist = Some(serde_json::to_string(&(
                    &status.tree,
                    rows,
                    status.waiting.total,
                    &status.nodes,
                    &status.outage,
                ))?);
                if redraws || gist != last {
                    let mut terminal = Terminal::new();
                    tell(&mut terminal, &status);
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
                last = gist;
            }
            tokio::select! {
                () = &mut interrupted => return print(if redraws { "\n" } else { "" }),
                () = tokio::time::sleep(REFRESH) => {}
            }
        }
    }
}

fn tell(terminal: &mut Terminal, status: &Status) {
    status.outage.iter().for_each(|why| {
        terminal.line(Style::Bad, format_args!("This may be out of date, as the cluster cannot be reached: {why}"))
    });
    print_tree(terminal, &status.tree);
    let of = |shown: usize, all: usize| {
        if shown < all { format!("{shown} of {all}; --limit 0 lists all") } else { all.to_string() }
    };
    terminal.heading(format_args!("Waiting jobs ({})", of(status.waiting.rows.len(), status.waiting.total)));
    let rows = status.waiting.rows.iter().map(|row| {
        let place = row.place.map_or("-".into(), |place| place.to_string());
        let queue = row.cluster_queue.as_ref().unwrap_or(&row.local_queue).to_string();
        let why = (
            if row.never { Style::Bad } else { Style::Wait },
            format!("{}{}", if row.never { "never: " } else { "" }, row.reason.unwrap_or_default()),
        );
        let texts = [
            queue,
            place,
            row.namespace.to_string(),
            row.job.clone(),
            row.priority.to_string(),
            age(row.created, status.at),
            row.needs.clone(),
        ];
        texts.into_iter().map(|text| (Style::Plain, text)).chain([why]).collect()
    });
    if status.waiting.total > 0 {
        terminal.table(
            &["QUEUE", "PLACE", "NAMESPACE", "JOB", "PRIORITY", "AGE", "NEEDS", "WHY"],
            &rows.collect::<Vec<_>>(),
        );
    }
    if status.node_count > 0 {
        terminal.heading(format_args!("Nodes ({})", of(status.nodes.len(), status.node_count)));
        terminal.table(
            &["NODE", "PLACE", "NUMA", "FREE OF ALLOCATABLE", "NOTE"],
            &status.nodes.iter().flat_map(node_rows).collect::<Vec<_>>(),
        );
    }
    if !status.unseen.is_empty() {
        terminal.end();
        terminal.line(Style::Dim, format_args!("You may not see {}.", status.unseen.join(", ")));
    }
}

pub fn print_tree(terminal: &mut Terminal, tree: &[QueueRow]) {
    if tree.is_empty() {
        return terminal.line(Style::Plain, "There are no queues.");
    }
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    tree.iter().for_each(|root| branch_rows(root, ("", ""), &mut rows, &mut notes));
    terminal
        .table(&["QUEUE", "RUNNING", "WAITING", "FLAVOR", "RESOURCE", "USED", "NOMINAL", "BORROWED", "LENT"], &rows);
    notes.iter().for_each(|note| terminal.line(Style::Bad, note));
}

/// `indent` is for the branch's first row, and for all that follow.
fn branch_rows(branch: &QueueRow, indent: (&str, &str), rows: &mut Vec<Vec<Cell>>, notes: &mut Vec<String>) {
    let (tone, suffix) = match (branch.kind, &branch.inactive) {
        ("Cohort", _) => (Style::Bold, " (cohort)"),
        (_, Some(_)) => (Style::Bad, " (inactive)"),
        _ => (Style::Plain, ""),
    };
    notes.extend(branch.inactive.iter().map(|why| format!("{} {}: {why}", branch.kind, branch.name)));
    let plain = |text: String| (Style::Plain, text);
    let mut lead = vec![
        (tone, format!("{}{}{suffix}", indent.0, branch.name)),
        plain(branch.running.to_string()),
        plain(branch.waiting.to_string()),
    ];
    let more = vec![
        plain(format!("{}{}", indent.1, if branch.children.is_empty() { "" } else { "│" })),
        plain(String::new()),
        plain(String::new()),
    ];
    for quota in &branch.quotas {
        let shown = |amount: f64| figure(&quota.resource, amount);
        let shared = |tone, amount: f64| if amount > 0.0 { (tone, shown(amount)) } else { (Style::Dim, "-".into()) };
        let mut row = std::mem::replace(&mut lead, more.clone());
        row.extend(
            [
                quota.flavor.to_string(),
                quota.resource.to_string(),
                shown(quota.used),
                quota.nominal.map_or("?".into(), shown),
            ]
            .map(plain),
        );
        row.extend([shared(Style::Wait, quota.borrowed), shared(Style::Good, quota.lent)]);
        rows.push(row);
    }
    rows.extend(branch.quotas.is_empty().then_some(lead));
    for (index, child) in branch.children.iter().enumerate() {
        let (first, rest) = if index + 1 == branch.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        branch_rows(child, (&format!("{}{first}", indent.1), &format!("{}{rest}", indent.1)), rows, notes);
    }
}

fn node_rows(node: &NodeRow) -> Vec<Vec<Cell>> {
    let parts = node.numa_nodes.iter().filter(|it| !it.room.is_empty()).map(|it| (it.id.to_string(), &it.room));
    let place: Vec<_> = [&node.zone, &node.rack].into_iter().filter(|it| !it.is_empty()).map(String::as_str).collect();
    let row = |(index, (numa, room)): (usize, (String, &Vec<ResourceRow>))| {
        let free = |it: &ResourceRow| {
            format!("{} {}/{}", it.resource, figure(&it.resource, it.free), figure(&it.resource, it.allocatable))
        };
        let stranded: Vec<_> = room
            .iter()
            .filter(|it| it.stranded)
            .map(|it| format!("{} {}", figure(&it.resource, it.free), it.resource))
            .collect();
        let note = match &node.trouble {
            Some(trouble) if index == 0 => (Style::Bad, trouble.clone()),
            _ => (
                Style::Wait,
                if stranded.is_empty() { String::new() } else { format!("stranded: {}", stranded.join(", ")) },
            ),
        };
        let [name, place] =
            [node.name.to_string(), place.join(" / ")].map(|text| if index == 0 { text } else { String::new() });
        [name, place, numa, room.iter().map(free).collect::<Vec<_>>().join("  ")]
            .into_iter()
            .map(|text| (Style::Plain, text))
            .chain([note])
            .collect()
    };
    [("all".to_owned(), &node.totals)].into_iter().chain(parts).enumerate().map(row).collect()
}
