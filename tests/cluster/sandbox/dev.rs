//! `berth dev`, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::*;

/// One run, with a temporary directory of its own by which its processes and files can be recognised.
pub(super) struct Dev {
    child: Child,
    temporary: TempDir,
    pub output: String,
}

impl Dev {
    pub fn start(words: &[&str]) -> Result<Self> {
        let temporary = tempfile::tempdir()?;
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg("--logs").arg(new_log_directory()).env("TMPDIR", temporary.path());
        Ok(Self { child: command.process_group(0).stdout(Stdio::piped()).spawn()?, temporary, output: String::new() })
    }

    /// Reads up to a line that has the text, and returns that line.
    pub fn read_until(&mut self, wanted: &str) -> Result<String> {
        for line in BufReader::with_capacity(1, self.child.stdout.as_mut().unwrap()).lines() {
            let line = line?;
            self.output += &format!("{line}\n");
            if line.contains(wanted) {
                return Ok(line);
            }
        }
        anyhow::bail!("the output ended without {wanted:?}:\n{}", self.output)
    }

    /// How many Jobs the next table shows as running, pending, queued and rejected.
    fn next_table(&mut self) -> Result<[usize; 4]> {
        self.read_until("WHY NOT")?;
        let start = self.output.len();
        while !self.read_until("")?.is_empty() {}
        let states = || self.output[start..].lines().filter_map(|line| line.split_whitespace().nth(1));
        Ok(["Running", "Pending", "Queued", "Rejected"].map(|state| states().filter(|shown| *shown == state).count()))
    }

    /// As a terminal does, to the whole group.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(killpg(Pid::from_raw(self.child.id().try_into()?), signal)?)
    }

    fn leftovers(&self) -> Result<Vec<PathBuf>> {
        let mark = self.temporary.path().as_os_str().as_bytes();
        let has_mark = |process: &PathBuf| {
            fs::read(process.join("environ")).is_ok_and(|all| all.windows(mark.len()).any(|part| part == mark))
        };
        let paths = |directory| fs::read_dir(directory).map(|entries| entries.flatten().map(|entry| entry.path()));
        Ok(paths("/proc".as_ref())?.filter(has_mark).chain(paths(self.temporary.path())?).collect())
    }

    pub fn expect_clean_exit(mut self) -> Result<()> {
        assert!(self.child.wait()?.success(), "{}", self.output);
        assert_eq!(self.leftovers()?, Vec::<PathBuf>::new());
        Ok(())
    }

    fn expect_the_demonstration(&mut self) -> Result<()> {
        assert_eq!(self.next_table()?, [4, 2, 1, 0], "{}", self.output);
        let words = self.output.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in ["node-a 0 1-5", "node-a 1 8-12", "node-b 0 1-5", "node-b 1 8-12", "one NUMA node"] {
            assert!(words.contains(expected), "no {expected:?} in\n{}", self.output);
        }
        assert_eq!(self.next_table()?, [5, 1, 0, 0], "{}", self.output);
        self.read_until("Pods rejected by a kubelet: 0.").map(drop)
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[test]
fn once_shows_who_runs_where_and_why_the_others_wait() -> Result<()> {
    let mut dev = Dev::start(&[BERTH, "dev", "--once"])?;
    dev.read_until("with real kubelets")?;
    dev.expect_the_demonstration()?;
    dev.expect_clean_exit()
}

#[test]
fn without_berth_pods_are_rejected_and_ctrl_c_leaves_nothing() -> Result<()> {
    let mut dev = Dev::start(&[BERTH, "dev", "--without-berth"])?;
    dev.read_until("with real kubelets")?;
    assert_eq!(dev.next_table()?, [4, 0, 0, 2], "{}", dev.output);
    assert!(dev.output.contains("TopologyAffinityError"), "{}", dev.output);

    let start = dev.output.len();
    dev.read_until("kubectl get")?;
    let instructions: Vec<&str> = dev.output[start..].lines().filter(|line| line.starts_with("  ")).collect();
    let script = format!("{}\nberth --version", instructions.join("\n"));
    let shell = Command::new("sh").arg("-c").arg(script).env("KUBECACHEDIR", new_log_directory()).output()?;
    let printed = String::from_utf8(shell.stdout)?;
    let expected = ["job.batch/train-6", concat!("berth ", env!("CARGO_PKG_VERSION"))];
    assert!(expected.iter().all(|it| printed.contains(it)), "{printed}{:?}", String::from_utf8(shell.stderr));

    assert!(dev.leftovers()?.len() >= 8, "the check should see the running cluster");
    dev.signal(Signal::SIGINT)?;
    dev.expect_clean_exit()
}

#[test]
fn it_takes_a_configuration_and_prints_the_address_of_a_dashboard() -> Result<()> {
    let config = tempfile::NamedTempFile::new()?;
    let words = [BERTH, "dev", "--config", config.path().to_str().unwrap()];
    let head = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nnamespace: kueue-system\n";
    fs::write(&config, format!("{head}manageJobs: true"))?;
    assert!(String::from_utf8(Command::new(BERTH).args(&words[1..]).output()?.stderr)?.contains("manageJobs"));

    fs::write(&config, format!("{head}manageJobsWithoutQueueName: true"))?;
    let mut dev = Dev::start(&words)?;
    let line = dev.read_until("export KUBECONFIG=")?;
    let api = Api::from_kubeconfig(line.split_once('=').unwrap().1.as_ref())?;
    let job = api.create(&objects::jobs("default"), &objects::job("unlabelled", "", objects::guaranteed(1)))?;
    assert_eq!(job["spec"]["suspend"], true);
    let line = dev.read_until("open the dashboard: ")?;
    let queues = format!("{}api/queues", line.split_whitespace().last().unwrap_or_default());
    let deadline = Instant::now() + Duration::from_secs(60);
    while !crate::tools::browser::http("GET", &queues, &[], String::new())?.1.contains("research") {
        assert!(Instant::now() < deadline, "{queues} shows no queue");
        std::thread::sleep(Duration::from_millis(20));
    }
    dev.signal(Signal::SIGINT)?;
    dev.expect_clean_exit()
}

#[test]
fn sigkill_leaves_nothing() -> Result<()> {
    let mut dev = Dev::start(&[BERTH, "dev", "--without-berth"])?;
    dev.read_until("with real kubelets")?;
    dev.signal(Signal::SIGKILL)?;
    dev.child.wait()?;
    let deadline = Instant::now() + Duration::from_secs(60);
    while !dev.leftovers()?.is_empty() {
        assert!(Instant::now() < deadline, "{:?}", dev.leftovers());
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

#[test]
fn without_user_namespaces_the_nodes_are_simulated_and_it_says_so() -> Result<()> {
    // Installing needs no namespaces, but is not what this test is about.
    berth::sandbox::Programs::find_or_install(BERTH.as_ref())?;
    // A process whose user has no id in its namespace may not make another.
    let mut dev = Dev::start(&["unshare", "--user", BERTH, "dev", "--once"])?;
    assert!(dev.read_until("a real kubelet cannot run")?.contains("cannot make a user namespace"));
    dev.read_until("SIMULATED")?;
    dev.expect_the_demonstration()?;
    dev.expect_clean_exit()
}
