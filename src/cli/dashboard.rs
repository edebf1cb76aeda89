//! `berth dashboard`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;

use super::common::{print, shutdown_signal};
use super::report::{ReadArgs, given, input_of};
use crate::dashboard::Dashboard;
use crate::loader::{ClusterLoader, LiveSnapshot, read_files};

#[derive(clap::Args)]
pub struct Args {
    /// Show a snapshot in place of the cluster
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
        return args.read.run(async |loader| args.serve(LiveSnapshot::watch(&loader).await?, Some(loader)).await);
    }
    let manifests = read_files(&args.files, args.read.namespace.as_deref().unwrap_or("default"))?;
    let live = LiveSnapshot::fixed(input_of((manifests, given(&args.read.config)?))?.cluster);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(args.serve(live, None))
}

impl Args {
    async fn serve(&self, live: LiveSnapshot, loader: Option<ClusterLoader>) -> Result<ExitCode> {
        let interrupted = shutdown_signal()?;
        let dashboard = Dashboard::bind(self.port, live, loader).await?;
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
