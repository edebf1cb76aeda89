//! Two replicas outside the cluster: forwarding, handing over, being cut off, and new files in their directory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::fixture::{assert_fails, is_true, tenant_manifests};
use crate::harness::{self, *};
use berth::pki::cert_dir::CertDir;

pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth";
pub const QUICK: &str = "leaderElection: {leaseDuration: 5s, renewDeadline: 4s, retryPeriod: 500ms}";

/// Another replica, which is not started. The webhooks lead to the first.
pub fn second_replica(cluster: &Cluster, first: &Berth) -> Result<Berth> {
    let mut second = cluster.prepare_berth(QUICK)?;
    for file in std::fs::read_dir(&first.cert_dir)? {
        let file = file?;
        std::fs::copy(file.path(), second.cert_dir.join(file.file_name()))?;
    }
    second.api = connect(&second)?;
    Ok(second)
}

fn connect(berth: &Berth) -> Result<Api> {
    let user = json!({"client-certificate": berth.cert_dir.join("client.crt"), "client-key": berth.cert_dir.join("client.key")});
    Api::new(&berth.url, &std::fs::read_to_string(berth.cert_dir.join("ca.crt"))?, user)
}

fn call_filter(berth: &Berth) -> Result<Value> {
    berth.api.create("/extender/filter", &json!({"Pod": {}, "NodeNames": []}))
}

fn leads(berth: &Berth) -> Result<bool> {
    Ok(berth.api.text("/metrics")?.lines().any(|line| line.starts_with("berth_leader") && line.ends_with(" 1")))
}

#[test]
fn a_handover_fails_no_request_and_a_deleted_lease_is_waited_out() -> Result<()> {
    let cluster = harness::control_plane()?;
    let first = cluster.start_berth(QUICK)?;
    let second = second_replica(&cluster, &first)?;
    second.start()?;
    assert!(leads(&first)? && !leads(&second)?);
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut longest = Default::default();
            while !stopped.load(Ordering::Relaxed) {
                let start = Instant::now();
                call_filter(&second)?;
                longest = start.elapsed().max(longest);
            }
            anyhow::Ok(longest)
        });
        let outcome = first.stop().and_then(|()| cluster.wait_until("the second to lead", || leads(&second)));
        stopped.store(true, Ordering::Relaxed);
        eprintln!("the longest request took {:?}", caller.join().unwrap()?);
        outcome
    })?;
    assert!(!second.log_text().contains("did not hand over"));

    first.start()?;
    cluster.delete(LEASE)?;
    cluster.wait_until("the leader to write its Lease again", || Ok(cluster.find(LEASE)?.is_some()))?;
    assert!(leads(&second)? && !leads(&first)?);

    // A process that has never seen the Lease must not take its absence for a first start.
    first.kill();
    second.kill();
    cluster.delete(LEASE)?;
    first.start()?;
    assert!(first.log_text().contains("as it was deleted") && first.log_text().contains("did not hand over"));
    Ok(())
}

/// Without this permission the leader cannot renew, while every other write would still succeed.
fn set_lease_permission(cluster: &Cluster, granted: bool) -> Result<()> {
    let binding = ["-n", "berth-system", if granted { "create" } else { "delete" }, "rolebinding", "first"];
    cluster.kubectl(&[&binding[..], if granted { &["--role=berth", "--user=first"] } else { &[] }].concat()).map(drop)
}

#[test]
fn a_leader_that_cannot_renew_admits_and_allows_nothing_until_it_can() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.prepare_berth(QUICK)?;
    berth.install(&berth.manifests()?)?;
    cluster.apply(include_str!("../../../deploy/rbac.yaml"))?;
    for role in ["berth", "berth-queueing"] {
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            &format!("first-{role}"),
            "--clusterrole",
            role,
            "--user=first",
        ])?;
    }
    set_lease_permission(&cluster, true)?;
    berth.set_kubeconfig(cluster.kubeconfig_for_user("first", &[])?);
    berth.start()?;
    cluster.apply(&tenant_manifests("team", 0))?;
    cluster.create(&objects::jobs("team"), &objects::job("job", "main", objects::guaranteed(1)))?;
    let workload = || Ok::<_, anyhow::Error>(cluster.list(&format!("{KUEUE}/workloads"))?.pop().unwrap_or_default());
    cluster.wait_until("the Workload to wait", || Ok(objects::condition(&workload()?, "QuotaReserved").is_some()))?;

    set_lease_permission(&cluster, false)?;
    cluster.wait_until("the Lease to lapse", || Ok(!leads(&berth)?))?;
    cluster.apply(&tenant_manifests("team", 1))?;
    cluster.wait_until("the admission to be held back", || {
        Ok(berth
            .log_text()
            .lines()
            .any(|line| line.contains("could not update a Workload") && line.contains("not sent")))
    })?;
    assert!(!is_true(&workload()?, "QuotaReserved"));
    // With no other replica, an empty Service would help nobody.
    assert_eq!(berth.api.text("/readyz")?, "ok, but berth cannot read or renew its Lease");
    let direct = objects::pod("direct", with(objects::guaranteed(1), json!({"nodeName": "any"})));
    assert_fails(cluster.create(&objects::pods("team"), &direct), "pods.gate.berth.dev");

    set_lease_permission(&cluster, true)?;
    cluster.wait_until("the admission", || Ok(is_true(&workload()?, "Admitted")))?;
    new_files_are_served_once_the_webhooks_trust_them(&cluster, &berth)?;
    a_scheduler_with_a_renewed_certificate_needs_no_restart(&cluster, &berth)
}

fn new_files_are_served_once_the_webhooks_trust_them(cluster: &Cluster, berth: &Berth) -> Result<()> {
    let (old, directory) = (std::fs::read_to_string(berth.cert_dir.join("ca.crt"))?, tempfile::tempdir()?);
    let (new, current) = (CertDir::new(directory.path()), CertDir::new(&berth.cert_dir));
    new.fill("127.0.0.1")?;
    current.replace(&[("tls.key".to_owned(), "half written".to_owned())].into())?;
    cluster.wait_until("the damage to be reported", || {
        Ok(berth.log_text().contains("tls.key holds no PEM private key"))
    })?;
    current.replace(&new.files()?)?;
    let object = "ValidatingWebhookConfiguration berth-placement";
    cluster.wait_until("the mismatch to be reported", || Ok(berth.log_text().contains(object)))?;
    let mut doctor = cluster.workspace().local_command(BERTH);
    doctor.args(["doctor", "--cert-dir"]).arg(&berth.cert_dir).arg("--kubeconfig").arg(cluster.kubeconfig());
    assert_fails(super::fixture::output(&mut doctor), &format!("the caBundle of the {object} does not vouch"));
    Api::new(&berth.url, &old, json!({}))?.text("/healthz")?;

    berth.install(&berth.manifests()?)?;
    cluster.wait_until("the new certificate", || Ok(connect(berth)?.text("/metrics").is_ok()))?;
    cluster.wait_until("the doctor to pass", || Ok(super::fixture::output(&mut doctor).is_ok()))
}

/// kube-scheduler reads its certificate for each new connection, and berth ends one on which it was refused.
fn a_scheduler_with_a_renewed_certificate_needs_no_restart(cluster: &Cluster, berth: &Berth) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (stale, current) = (CertDir::new(directory.path()), CertDir::new(&berth.cert_dir));
    stale.fill("127.0.0.1")?;
    stale.replace(&[("ca.crt".to_owned(), current.read("ca.crt")?)].into())?;
    let configuration = berth::manifests::scheduler_config::scheduler_configuration(&berth.url, &stale, None);
    let mut configuration = with(configuration, json!({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}));
    configuration["extenders"][0]["ignorable"] = false.into();
    cluster.start_scheduler(&configuration.to_string())?;
    cluster
        .create("/api/v1/nodes", &json!({"metadata": {"name": "node"}, "status": {"allocatable": {"pods": "9"}}}))?;
    let pod =
        cluster.create(&objects::pods("default"), &objects::pod("pod", json!({"containers": [{"name": "app"}]})))?;
    let stored = || cluster.get(&objects::pod_path(&pod));
    cluster.wait_until("the scheduler to be refused", || Ok(stored()?["status"].to_string().contains("code 403")))?;
    stale.replace(&current.files()?)?;
    cluster.wait_until("the pod to be bound", || Ok(stored()?["spec"]["nodeName"] == "node"))
}
