//! Outlives the owner of a workspace by a moment, to clean up after it.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

/// Where nothing reaps orphans, as in some containers, dead members stay in the group for ever.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn run(directory: &Path) -> Result<()> {
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    // A process that has exited keeps its group in being, and the id from reuse, until it is reaped.
    let mut anchor = Command::new("/proc/self/exe");
    let mut anchor = anchor.args([super::COMMAND, "anchor"]).process_group(0).stdout(Stdio::null()).spawn()?;
    let group = Pid::from_raw(anchor.id().try_into()?);
    if writeln!(io::stdout(), "{group}").is_ok() {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
    }

    let _ = killpg(group, Signal::SIGKILL);
    let _ = anchor.wait();
    let start = Instant::now();
    while killpg(group, None).is_ok() && start.elapsed() < EXIT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(10));
    }
    // An owner that is still shutting down may add a file while the directory is being emptied.
    let remove = || std::fs::remove_dir_all(directory);
    Ok(remove().or_else(|_| remove())?)
}
