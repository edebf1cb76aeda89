//! `berth dashboard`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;

use super::common::{print, shutdown_signal};
use super::report::{ReadArgs, Style, Terminal, given, input_of, refuse_errors};
use crate::analysis::simulate::simulate_with_cluster;
use crate::analysis::{ClusterModel, SimulationInput};
use crate::dashboard::{Dashboard, Source};
use crate::loader::{LiveSnapshot, read_files};

#[derive(clap::Args)]
pub struct Args {
    /// Show a snapshot or manifests in place of the cluster
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.files.is_empty() {
        return args
            .read
            .run(async |loader| args.serve(LiveSnapshot::watch(&loader).await?, Source::Cluster(loader.into())).await);
    }
    let manifests = read_files(&args.files, args.read.namespace.as_deref().unwrap_or("default"))?;
    let source = Source::Files(manifests.objects.as_slice().into());
    let live = LiveSnapshot::fixed(with_jobs_submitted(input_of((manifests, given(&args.read.config)?))?)?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(args.serve(live, source))
}

/// A snapshot is shown as it was taken. Jobs beside it are submitted, as by `berth simulate`.
fn with_jobs_submitted(input: SimulationInput) -> Result<ClusterModel> {
    if input.jobs.is_empty() {
        return Ok(input.cluster);
    }
    let (report, cluster) = simulate_with_cluster(input);
    refuse_errors(&report.complaints)?;
    let mut notes = Terminal::new();
    notes.line(Style::Plain, "The jobs in the files were submitted to a simulated cluster.");
    notes.lines(Style::Plain, 0, &report.notes);
    for job in report.jobs.iter().filter(|job| job.is_new && job.workload.is_none()) {
        notes.line(Style::Plain, format_args!("{} in {} is not shown. {}", job.job, job.namespace, job.message));
    }
    eprint!("{}", notes.text);
    Ok(cluster)
}

impl Args {
    async fn serve(&self, live: LiveSnapshot, source: Source) -> Result<ExitCode> {
        let interrupted = shutdown_signal()?;
        let dashboard = Dashboard::bind(self.port, live, source, self.read.namespace.clone()).await?;
        print(&format!("{}\n", dashboard.address()))?;
        eprintln!("Whoever has this address sees what you may see. Press Ctrl-C to stop.");
        if !self.no_browser && std::io::stdout().is_terminal() {
            let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
            // Where there is no browser, the printed address has to do.
            let address = dashboard.one_time_address()?;
            let opened = Command::new(opener).arg(address).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            std::thread::spawn(|| opened.and_then(|mut child| child.wait()));
        }
        tokio::select! {
            outcome = dashboard.serve() => outcome?,
            () = interrupted => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}
