//! `berth dev --profile gpu`, and every example on it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth::sandbox::Programs;
use nix::sys::signal::Signal;

use super::dev::Dev;
use crate::harness::*;
use crate::install::fixture::output;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// A file, how often to submit it, and how many pods then run in the namespace `default`.
type Step = (&'static str, usize, usize);

/// The examples that submit batch Jobs, as their comments say to run them.
const SCENARIOS: [(&str, &[Step]); 7] = [
    ("demo", &[("jobs", 1, 6), ("over-quota", 1, 6)]),
    ("topology", &[("one-block", 1, 4), ("over-zones", 1, 8), ("aligned-gpus", 1, 10)]),
    ("elastic", &[("job", 1, 3)]),
    ("policy", &[("job", 5, 3)]),
    ("queueing/borrowing", &[("job", 5, 15)]),
    ("queueing/job-cap", &[("job", 8, 12)]),
    ("queueing/reclaim", &[("experiment", 7, 60), ("production", 1, 70)]),
];
/// The rest of `examples`. `alignment` and `history` have tests of their own. `backfill`, `dra`, `predict.jsonl` and `replay`
/// need no cluster.
const OTHERS: [&str; 10] = [
    "alignment",
    "backfill",
    "dra",
    "gpu",
    "history",
    "job-kind",
    "predict.jsonl",
    "queueing",
    "replay",
    "reservations",
];

struct User {
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    api: Api,
}

impl User {
    fn from_line(line: &str) -> Result<Self> {
        let kubeconfig = PathBuf::from(line.split_once("KUBECONFIG=").unwrap().1);
        let kubectl = Programs::find_or_install(BERTH.as_ref())?.kubectl;
        Ok(Self { api: Api::from_kubeconfig(&kubeconfig)?, kubeconfig, kubectl })
    }

    fn run(&self, program: &Path, words: &str) -> Result<String> {
        let mut command = Command::new(program);
        command.args(words.split(' ')).current_dir(EXAMPLES).env("KUBECONFIG", &self.kubeconfig);
        output(command.env("KUBECACHEDIR", self.kubeconfig.with_extension("cache")))
    }

    fn kubectl(&self, words: &str) -> Result<String> {
        self.run(&self.kubectl, words)
    }

    fn await_list(&self, path: &str, is_done: impl Fn(&[Value]) -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(180);
        while !is_done(&self.api.list(path)?) {
            ensure!(
                Instant::now() < deadline,
                "gave up on {path}:\n{}",
                self.kubectl("get pods,workloads -A -o wide")?
            );
            std::thread::sleep(Duration::from_millis(250));
        }
        Ok(())
    }

    fn await_running(&self, namespace: &str, count: usize) -> Result<()> {
        self.await_list(&objects::pods(namespace), |pods| {
            assert!(!pods.iter().any(objects::has_failed), "{pods:?}");
            pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running")
        })
    }
}

#[test]
fn it_has_racks_teams_and_a_tenant_and_runs_every_example() -> Result<()> {
    let mut dev = Dev::start(&[BERTH, "dev", "--profile", "gpu"])?;
    let admin = User::from_line(&dev.read_until("export KUBECONFIG=")?)?;
    let tenant = User::from_line(&dev.read_until("member of the team vision")?)?;
    assert!(["Job/ablation", "nvidia.com/gpu", "gpu-b2"].iter().all(|it| dev.output.contains(it)), "{}", dev.output);

    let line = "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/vision/localqueues/main/pendingworkloads";
    assert_eq!(tenant.api.get(line)?["items"][0]["metadata"]["ownerReferences"][0]["name"], "ablation");
    assert!(tenant.run(BERTH.as_ref(), "why job/ablation")?.contains("nvidia.com/gpu"));
    assert!(tenant.kubectl("get jobs -n speech").is_err() && tenant.kubectl("get nodes").is_err());

    // The finalizer keeps a preempted pod to be looked at.
    let sweep = admin.kubectl("get pods -n vision -l job-name=sweep -o name")?;
    let pod = sweep.lines().next().unwrap();
    admin.kubectl(&format!(r#"patch -n vision {pod} -p {{"metadata":{{"finalizers":["example.com/keep"]}}}}"#))?;
    admin.kubectl("apply -f gpu/reclaim.yaml")?;
    admin.await_running("speech", 4)?;
    let exit_code = "-o=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}";
    assert_eq!(admin.kubectl(&format!("get -n vision {pod} {exit_code}"))?, "143");

    admin.kubectl("cordon gpu-a1")?;
    admin.await_list("/api/v1/nodes", |nodes| {
        nodes[0]["spec"]["taints"][0]["key"] == "node.kubernetes.io/unschedulable"
    })?;
    admin.kubectl("uncordon gpu-a1")?;
    admin.kubectl("delete jobs --all -A")?;
    admin.await_running("speech", 0)?;

    admin.kubectl("apply -f reservations")?;
    admin.await_list("/apis/berth.dev/v1/reservations", |all| {
        all.iter().all(|it| it["status"]["phase"] == "Upcoming")
    })?;
    admin.await_list(&format!("{KUEUE}/workloads"), |all| {
        json!(all).to_string().contains("Waiting for its Reservation")
    })?;
    admin.kubectl("delete -f reservations")?;

    for (directory, steps) in SCENARIOS {
        admin.kubectl(&format!("apply -f {directory}/queues.yaml"))?;
        for (file, times, running) in steps {
            admin.kubectl(&format!("create{}", format!(" -f {directory}/{file}.yaml").repeat(*times)))?;
            admin.await_running("default", *running).with_context(|| format!("{directory}/{file}"))?;
        }
        if directory != SCENARIOS[SCENARIOS.len() - 1].0 {
            admin.kubectl("delete jobs --all")?;
            admin.await_running("default", 0)?;
        }
    }

    // No operator runs this kind, so it goes as far as being started.
    admin.kubectl("apply -f job-kind/crd.yaml -f job-kind/job-kind.yaml")?;
    admin
        .await_list("/apis/berth.dev/v1/jobkinds", |kinds| kinds[0]["status"]["conditions"][0]["reason"] == "Ready")?;
    admin.kubectl("create -n speech -f job-kind/job.yaml")?;
    admin.await_list("/apis/example.com/v1/simulations", |jobs| jobs[0]["spec"]["paused"] == false)?;

    dev.signal(Signal::SIGINT)?;
    dev.expect_clean_exit()
}

#[test]
fn no_example_is_left_out() -> Result<()> {
    let mut found = BTreeSet::new();
    for directory in ["", "queueing/"] {
        for entry in Path::new(EXAMPLES).join(directory).read_dir()? {
            found.insert(format!("{directory}{}", entry?.file_name().display()));
        }
    }
    assert_eq!(found, SCENARIOS.map(|(name, _)| name).iter().chain(&OTHERS).map(ToString::to_string).collect());
    Ok(())
}
