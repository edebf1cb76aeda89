//! A child process that logs to a file and can be started again.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LINE: usize = 400;
/// The unit of the times in /proc, which Linux fixes whatever its real tick is.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Process {
    name: String,
    /// Standard output and error of every run.
    pub log: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Process {
    pub(super) fn new(name: &str, log: PathBuf) -> Self {
        Self { name: name.to_owned(), log, child: Mutex::default() }
    }

    pub fn spawn(&self, mut command: Command) -> Result<()> {
        let mut child = self.child.lock();
        ensure!(child.is_none(), "{} is already running", self.name);
        let log = File::options().create(true).append(true).open(&self.log)?;
        command.stdout(log.try_clone()?).stderr(log);
        *child = Some(command.spawn().with_context(|| format!("cannot start {}", self.name))?);
        Ok(())
    }

    pub fn pid(&self) -> Result<u32> {
        self.child.lock().as_ref().map(Child::id).with_context(|| format!("{} is not running", self.name))
    }

    /// Ends the process with SIGKILL, if it runs.
    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM, and fails unless the process then exits with 0.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let Some(mut child) = self.child.lock().take() else { return Ok(()) };
        let start = Instant::now();
        while child.try_wait()?.is_none() && start.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = child.kill();
        let status = child.wait()?;
        ensure!(status.success(), "{} did not stop cleanly: {}", self.name, self.describe_exit(status));
        Ok(())
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    pub fn log_text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// User and system time of this run.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid()?))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let ticks: Result<f64, _> = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    /// The most memory that has been resident in this run, pages of the program's own file included.
    pub fn peak_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    /// The heap and stacks now: the memory that the kernel cannot drop and read again.
    pub fn private_mib(&self) -> Result<f64> {
        self.status_mib("RssAnon:")
    }

    /// The exit status, once the process has ended by itself. It may then be started again.
    pub fn take_exit(&self) -> Result<Option<ExitStatus>> {
        let mut child = self.child.lock();
        let status = child.as_mut().map(Child::try_wait).transpose()?.flatten();
        if status.is_some() {
            *child = None;
        }
        Ok(status)
    }

    /// Fails, once, if the process has ended without being told to.
    pub(super) fn check(&self) -> Result<()> {
        match self.take_exit()? {
            Some(status) => bail!("{} ended: {}", self.name, self.describe_exit(status)),
            None => Ok(()),
        }
    }

    pub(super) fn log_tail(&self, lines: usize) -> String {
        let text = self.log_text();
        let mut tail: Vec<String> =
            text.lines().rev().take(lines).map(|line| line.chars().take(MAX_LINE).collect()).collect();
        tail.reverse();
        tail.join("\n")
    }

    fn status_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has exited")?;
        Ok(size.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    fn describe_exit(&self, status: ExitStatus) -> String {
        format!("{status}. {} ends with:\n{}", self.log.display(), self.log_tail(20))
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid()?.try_into()?), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end and returns its standard output. A failure quotes its standard error.
pub(super) fn output_of(command: &mut Command, input: &str) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {line}"))?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
