//! A temporary directory and a group of processes, both of which go away however their owner ends.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;

use super::helper;
use super::process::Process;

/// Only a failing wait takes this long, so it allows for a very busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const TAIL_LINES: usize = 8;

pub struct Workspace {
    berth: PathBuf,
    directory: PathBuf,
    logs: PathBuf,
    group: i32,
    /// Cleans up once its standard input closes, which the kernel sees to even after SIGKILL.
    janitor: Mutex<Option<Child>>,
    processes: Mutex<Vec<Weak<Process>>>,
}

impl Workspace {
    /// Makes a private directory in `parent`. Logs go to `logs`, where they stay, or else into the directory.
    pub fn create(berth: &Path, parent: &Path, logs: Option<&Path>) -> Result<Arc<Self>> {
        // Our processes run in the new directory, where a relative path would mean something else.
        let (parent, logs) = (std::path::absolute(parent)?, logs.map(std::path::absolute).transpose()?);
        let temporary = tempfile::Builder::new()
            .prefix("berth-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let logs = logs.unwrap_or_else(|| temporary.path().join("logs"));
        fs::create_dir_all(&logs).with_context(|| format!("cannot make {}", logs.display()))?;
        let berth = std::path::absolute(berth)?;
        let (janitor, group) = start_janitor(&berth, temporary.path())?;
        let janitor = Mutex::new(Some(janitor));
        Ok(Arc::new(Self { berth, directory: temporary.keep(), logs, group, janitor, processes: Mutex::default() }))
    }

    /// The berth binary.
    pub fn berth(&self) -> &Path {
        &self.berth
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// A command whose process cannot outlive the workspace, and does not get the terminal's Ctrl-C.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.group).current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    /// Like [`Self::command`], for a program that talks only to the sandbox and so must not use a proxy.
    pub fn local_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command
    }

    pub(super) fn berth_command(&self) -> Command {
        self.local_command(&self.berth)
    }

    /// A process that is not started yet, with the log `NAME.log`.
    pub fn process(&self, name: &str) -> Arc<Process> {
        let process = Arc::new(Process::new(name, self.logs.join(format!("{name}.log"))));
        let mut processes = self.processes.lock();
        processes.retain(|known| known.strong_count() > 0);
        processes.push(Arc::downgrade(&process));
        process
    }

    /// Fails if the workspace is closed, or a process has ended without being told to.
    pub fn check(&self) -> Result<()> {
        ensure!(self.janitor.lock().is_some(), "the sandbox was shut down");
        self.live_processes().iter().try_for_each(|process| process.check())
    }

    /// Polls until `poll` gives a value. Fails at once if `poll` does, or if a process dies.
    pub fn wait_for<T>(&self, what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let context = || format!("while waiting for {what}");
            self.check().with_context(context)?;
            if let Some(value) = poll().with_context(context)? {
                return Ok(value);
            }
            if start.elapsed() > WAIT_TIMEOUT {
                let (seconds, logs) = (WAIT_TIMEOUT.as_secs(), self.logs.display());
                return Err(anyhow!("{}\nwaited {seconds} s for {what}; the logs are in {logs}", self.log_tails()));
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(MAX_PAUSE);
        }
    }

    pub fn wait_until(&self, what: &str, mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
        self.wait_for(what, || Ok(poll()?.then_some(())))
    }

    /// Kills every process and removes the directory. Dropping the workspace does the same.
    pub fn close(&self) {
        let mut janitor = self.janitor.lock();
        for process in self.live_processes().iter().rev() {
            process.kill();
        }
        if let Some(mut janitor) = janitor.take() {
            // Waiting closes its standard input first.
            let _ = janitor.wait();
        }
        // Another thread may have written something since an earlier call.
        let _ = fs::remove_dir_all(&self.directory);
    }

    fn live_processes(&self) -> Vec<Arc<Process>> {
        self.processes.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn log_tails(&self) -> String {
        let tail =
            |process: &Arc<Process>| format!("\n--- {}\n{}\n", process.log.display(), process.log_tail(TAIL_LINES));
        self.live_processes().iter().map(tail).collect()
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.close();
    }
}

/// Returns the janitor and the process group that it guards.
fn start_janitor(berth: &Path, directory: &Path) -> Result<(Child, i32)> {
    let mut janitor = Command::new(berth)
        .args([helper::COMMAND, "janitor"])
        .arg(directory)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", berth.display()))?;
    let mut line = String::new();
    if let Some(output) = janitor.stdout.take() {
        BufReader::new(output).read_line(&mut line)?;
    }
    let group = line.trim().parse().with_context(|| format!("{} is not a berth with a sandbox", berth.display()))?;
    Ok((janitor, group))
}
