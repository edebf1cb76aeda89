//! Beside a real Kueue, in its place, and back, with running and waiting Jobs. Kueue is installed from its own chart:
//! `cargo bench --bench migration -- --kueue MANAGER --chart DIR`.

#[path = "../tests/cluster/install/fixture.rs"]
mod fixture;
#[path = "../tests/cluster/harness/mod.rs"]
mod harness;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::ensure;
use clap::Parser;

use self::fixture::*;
use self::harness::*;

const TENANT: &str = "team";

#[derive(Parser)]
struct Args {
    /// The program of Kueue's controller
    #[arg(long, value_name = "FILE")]
    kueue: PathBuf,
    /// Kueue's Helm chart, of the same version
    #[arg(long, value_name = "DIR")]
    chart: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let (args, fixture) = (Args::parse(), &InstallFixture::start(2)?);
    step("install Kueue", || install_kueue(fixture, &args, &[]))?;
    fixture.add_tenant(TENANT, 8)?;
    fixture
        .apply("apiVersion: kueue.x-k8s.io/v1beta2\nkind: WorkloadPriorityClass\nmetadata: {name: high}\nvalue: 100")?;
    let mut pending = PendingJobs { fixture, waiting: Vec::new() };
    for name in ["first", "second"] {
        fixture.submit(TENANT, name, objects::guaranteed(4))?;
    }
    fixture.await_running(TENANT, 2)?;
    // Neither the order of their names nor that of their ages.
    ["z", "a", "urgent", "m", "b", "y", "c"].into_iter().try_for_each(|name| pending.submit(name))?;

    let values = fixture.values(json!({}))?;
    assert_fails(fixture.berth(&["install", "-f", &values]), "Kueue runs here");
    // Kueue writes these counts a moment after the Workloads.
    fixture.wait_until("Kueue to count its waiting jobs", || {
        let counts = "jsonpath={.items[*].status.pendingWorkloads}";
        Ok(fixture.kubectl(&["get", "clusterqueues,localqueues", "-A", "-o", counts])?.trim() == "7 7")
    })?;
    let before = versions(fixture)?;
    step("install berth beside it", || {
        fixture.berth(&["install", "-f", &values, "--beside-kueue"]).and_then(|_| fixture.await_health())
    })?;
    let after = versions(fixture)?;
    let changed: Vec<_> = after.lines().filter(|line| !before.lines().any(|earlier| earlier == *line)).collect();
    ensure!(after == before, "some of Kueue's objects were changed: {changed:?}");
    step("place a pod that no NUMA node can hold", || too_large_a_job_waits(fixture))?;
    pending.advance()?;

    step("refuse what berth does not offer", || {
        let check = json!({"metadata": {"name": "remote"}, "spec": {"controllerName": "kueue.x-k8s.io/multikueue"}});
        let check = with(check, json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "AdmissionCheck"}));
        fixture.create(&format!("{KUEUE}/admissionchecks"), &check)?;
        assert_fails(
            fixture.berth(&["migrate", "-f", &values, "--backup", "refused"]),
            "AdmissionCheck remote: spec.controllerName",
        );
        fixture.kubectl(&["delete", "admissioncheck", "remote"]).map(drop)
    })?;
    pending.survives("migrate", || fixture.berth(&["migrate", "-f", &values, "--backup", "backup"]).map(drop))?;
    pending.submit("under-berth")?;
    pending.advance()?;
    pending.survives("go back", || fixture.berth(&["migrate", "--undo", "backup"]).map(drop))?;
    pending.advance()?;
    pending.survives("migrate again", || {
        fixture.berth(&["migrate", "-f", &values, "--backup", "second-backup"]).map(drop)
    })?;
    pending.survives("uninstall Kueue's chart", || {
        assert_fails(
            fixture.kubectl(&["delete", "crd", "workloads.kueue.x-k8s.io", "--dry-run=server"]),
            "berth uses this CRD now",
        );
        fixture.helm(&["uninstall", "kueue", "-n", "kueue-system"])?;
        fixture.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/kueue-batch-user-role")?;
        fixture.await_health()
    })?;
    pending.advance()?;
    pending.survives("uninstall berth, and install Kueue over its CRDs", || {
        fixture.berth(&["uninstall", "--yes"])?;
        install_kueue(fixture, &args, &["--take-ownership", "--force-conflicts"])
    })?;
    pending.advance()?;
    println!("No running Job restarted, and the waiting ones kept their order.");
    Ok(())
}

fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    work().with_context(|| format!("cannot {name}"))?;
    println!("{:5.1} s  {name}", start.elapsed().as_secs_f64());
    Ok(())
}

/// With the configuration that it ships, but listening on one loopback address.
fn install_kueue(fixture: &InstallFixture, args: &Args, flags: &[&str]) -> Result<()> {
    let (hosting, chart) = (fixture.hosting().context("this cluster runs no pods")?, args.chart.canonicalize()?);
    hosting.provide("kueue", &args.kueue.canonicalize()?);
    let (address, shipped) = (hosting.spare_address(), berth::api::config::read_document(&chart.join("values.yaml"))?);
    let local = json!({
        "health": {"healthProbeBindAddress": format!("{address}:8081")},
        "metrics": {"bindAddress": format!("{address}:8443")},
        "webhook": {"host": address},
        "visibilityServer": {"bindAddress": address},
    });
    let config = with(serde_saphyr::from_str(text(&shipped["managerConfig"]["controllerManagerConfigYaml"]))?, local);
    // The user is that of Kueue's image, which the sandbox has no way to know.
    let values = fixture.file(&json!({
        "managerConfig": {"controllerManagerConfigYaml": config.to_string()},
        "controllerManager": {"manager": {"podAnnotations": {objects::ADDRESS: address}, "podSecurityContext": {"runAsUser": 65532}}},
    }).to_string())?;
    let chart = chart.display().to_string();
    fixture.helm(
        &[&["install", "kueue", &chart, "-n", "kueue-system", "--create-namespace", "-f", &values], flags].concat(),
    )?;
    let flavor =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "probe"}});
    let start = Instant::now();
    fixture.wait_until("Kueue's webhook", || {
        // Kueue waits for its new certificate to be mounted, and a change of the pod hurries the kubelet.
        let nudge = json!({"metadata": {"annotations": {"nudge": (start.elapsed().as_secs() / 3).to_string()}}});
        fixture
            .list(&objects::pods("kueue-system"))?
            .iter()
            .for_each(|pod| drop(fixture.patch(&objects::pod_path(pod), &nudge)));
        Ok(fixture.create(&format!("{KUEUE}/resourceflavors?dryRun=All"), &flavor).is_ok())
    })
}

/// The resourceVersions of everything that is Kueue's.
fn versions(fixture: &InstallFixture) -> Result<String> {
    let columns = "custom-columns=NAME:.metadata.name,VERSION:.metadata.resourceVersion";
    let own = fixture.kubectl(&[
        "get",
        "crd,mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles",
        "-l",
        "app.kubernetes.io/name=kueue",
        "-o",
        columns,
    ])?;
    Ok(own
        + &fixture.kubectl(&[
            "get",
            "clusterqueues,localqueues,resourceflavors,workloads,jobs",
            "-A",
            "-o",
            columns,
        ])?)
}

fn too_large_a_job_waits(fixture: &InstallFixture) -> Result<()> {
    fixture.add_tenant("large", 9)?;
    fixture.submit("large", "job", objects::guaranteed(9))?;
    fixture.wait_until("berth to refuse its pod", || {
        Ok(fixture
            .pods_in("large", "Pending")?
            .iter()
            .any(|pod| pod["status"].to_string().contains("refused by berth")))
    })
}

/// The Jobs that wait, in the order in which they must start.
struct PendingJobs<'a> {
    fixture: &'a InstallFixture,
    waiting: Vec<&'static str>,
}

impl PendingJobs<'_> {
    fn submit(&mut self, name: &'static str) -> Result<()> {
        // Stored ages have whole seconds.
        std::thread::sleep(std::time::Duration::from_millis(1100));
        let mut job = objects::job(name, "main", unmounted(objects::guaranteed(4)));
        if name == "urgent" {
            job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "high".into();
        }
        self.fixture.create(&objects::jobs(TENANT), &job)?;
        self.waiting.insert(if name == "urgent" { 0 } else { self.waiting.len() }, name);
        self.fixture.await_pending(TENANT, &self.waiting)
    }

    /// Ends the older running Job, and sees the head of the queue start.
    fn advance(&mut self) -> Result<()> {
        let running = self.fixture.await_running(TENANT, 2)?;
        self.fixture
            .finish(running.iter().min_by_key(|pod| text(&pod["metadata"]["creationTimestamp"])).context("no pod")?)?;
        let next = self.waiting.remove(0);
        self.fixture.wait_until(&format!("{next} to run"), || {
            Ok(self.fixture.pods_in(TENANT, "Running")?.iter().any(|pod| pod["metadata"]["labels"]["job-name"] == next))
        })?;
        self.fixture.await_pending(TENANT, &self.waiting)
    }

    /// Pods and Workloads stay the same objects, and no Job's spec is touched.
    fn survives(&self, name: &str, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let state = || -> Result<BTreeMap<_, _>> {
            let paths =
                [objects::pods(TENANT), objects::jobs(TENANT), format!("{KUEUE}/namespaces/{TENANT}/workloads")];
            let objects = paths.iter().map(|path| self.fixture.list(path)).collect::<Result<Vec<_>>>()?.concat();
            let facts = |it: &Value| {
                json!([
                    it["metadata"]["uid"],
                    it["metadata"]["generation"],
                    it["metadata"]["deletionTimestamp"],
                    it["status"]["admission"]
                ])
            };
            Ok(objects.iter().map(|it| (name_of(it).to_owned(), facts(it))).collect())
        };
        let before = state()?;
        step(name, change)?;
        self.fixture.await_pending(TENANT, &self.waiting)?;
        self.fixture.list(&format!("/apis/kueue.x-k8s.io/v1beta1/namespaces/{TENANT}/workloads"))?;
        let difference = json_patch::diff(&json!(before), &json!(state()?));
        ensure!(difference.is_empty(), "after `{name}`: {difference}");
        Ok(())
    }
}
