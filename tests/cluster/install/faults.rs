//! Jobs flow through the chart's two replicas while everything that can go wrong does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::fixture::*;
use super::invariants::InvariantChecker;
use crate::harness::*;

const TENANT: &str = "faults";
const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

type Fault = fn(&InstallFixture) -> Result<()>;

const FAULTS: [(&str, Fault); 7] = [
    ("pause the leader", pause_the_leader),
    ("replace the CA", replace_the_ca),
    ("restart the API server", |fixture| fixture.start_api_server()),
    ("kill the agents", |fixture| {
        fixture.ready("agent")?.iter().try_for_each(|pod| fixture.process(name_of(pod)).map(|it| it.kill()))
    }),
    ("answer berth with 429", throttle),
    ("delete the leader's pod", |fixture| {
        replace_the_leader(fixture, |pod| {
            fixture.delete(&format!("{}/{pod}", objects::pods(&fixture.namespace))).map(drop)
        })
    }),
    ("kill the leader", |fixture| replace_the_leader(fixture, |pod| fixture.process(pod).map(|it| it.kill()))),
];

pub struct Size {
    pub jobs: usize,
    pub nodes: usize,
    /// How often each fault happens.
    pub rounds: usize,
    /// Shortens the waits after a crash.
    pub quick_takeover: bool,
}

/// Returns a summary.
pub fn run(size: &Size) -> Result<String> {
    let fixture = InstallFixture::start(size.nodes)?;
    let quick = json!({"leaderElection": {"leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}, "berth": {"bindDeadlineSeconds": 6}});
    fixture.install_chart("berth", json!({"config": if size.quick_takeover { quick } else { json!({}) }}), &[])?;
    // Close to what the nodes have, so that both the quota and the NUMA nodes keep pods waiting.
    let quota = 13 * size.nodes as u32;
    fixture.add_tenant(TENANT, quota)?;
    let (checker, start, done) =
        (InvariantChecker::start(fixture.kubeconfig(), TENANT)?, Instant::now(), AtomicBool::new(false));
    let finished = || checker.observed.lock().finished.len();
    let await_progress = |count: usize| {
        while let Some(so_far) = Some(finished()).filter(|so_far| *so_far < count) {
            fixture.wait_until(&format!("more than {so_far} Jobs to finish"), || Ok(finished() > so_far))?;
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut submitted, steps) = (0, FAULTS.len() * size.rounds);
        scope.spawn(|| cause_conflicts(&fixture, &done));
        let outcome = FAULTS.iter().cycle().take(steps).enumerate().try_for_each(|(step, (name, fault))| {
            // Each fault meets Jobs that are arriving, waiting, starting and ending.
            let (first, last) = (submitted, size.jobs * (step + 1) / steps);
            let jobs: Vec<_> = (first..last).map(|number| job(number, rng.u32(1..=6))).collect();
            let (early, late) = jobs.split_at(jobs.len() * 3 / 4);
            fixture.wait_until("both replicas", || Ok(fixture.ready("server")?.len() == 2))?;
            early.iter().try_for_each(|job| submit(&fixture, job))?;
            await_progress(first.saturating_sub(size.jobs / steps / 2))?;
            eprintln!("{:4.0} s, {} of {} finished: {name}", start.elapsed().as_secs_f64(), finished(), size.jobs);
            submitted = last;
            std::thread::scope(|scope| {
                let arriving = scope.spawn(|| late.iter().try_for_each(|job| submit(&fixture, job)));
                fault(&fixture).context(*name).and(arriving.join().unwrap())
            })
        });
        let outcome = outcome.and_then(|()| await_progress(size.jobs));
        done.store(true, Ordering::Relaxed);
        outcome
    })?;

    let (jobs, observed) = (fixture.list(&objects::jobs(TENANT))?, checker.observed.lock());
    ensure!(observed.failed_pods.is_empty(), "pods failed: {:?}", observed.failed_pods);
    ensure!(observed.max_cpus <= quota.into(), "{} CPUs were held of a quota of {quota}", observed.max_cpus);
    ensure!(jobs.len() == size.jobs && jobs.iter().all(|job| is_true(job, "Complete")), "some Jobs did not complete");
    let twice: Vec<_> = observed
        .admissions
        .iter()
        .filter(|(job, (count, _))| *count != 1 || observed.pods.get(*job).is_some_and(|it| it.len() > 1))
        .collect();
    ensure!(twice.is_empty(), "admitted or started more than once: {twice:?}");
    ensure!(
        fixture.list(&objects::pods(TENANT))?.len() == size.jobs && !observed.admissions.is_empty(),
        "not one pod for each Job"
    );
    let (seconds, seen) = (start.elapsed().as_secs(), observed.admissions.len());
    Ok(format!(
        "{} Jobs completed in {seconds} s, each with one pod; {seen} were seen holding quota, each once; at most {} of {quota} CPUs were held; no pod failed",
        size.jobs, observed.max_cpus
    ))
}

fn job(number: usize, cpus: u32) -> Value {
    let job = objects::job(&format!("job-{number}"), "main", unmounted(objects::guaranteed(cpus)));
    with(job, json!({"spec": {"template": {"metadata": {"annotations": {objects::RUN_SECONDS: "1"}}}}}))
}

/// Retries until the Job exists. A request whose answer was lost may have worked.
fn submit(fixture: &InstallFixture, job: &Value) -> Result<()> {
    let exists = |error: anyhow::Error| error.downcast_ref::<ApiError>().is_some_and(|it| it.status == 409);
    fixture
        .wait_until("a Job to be accepted", || Ok(fixture.create(&objects::jobs(TENANT), job).err().is_none_or(exists)))
}

/// Edits Workloads as they are about to be admitted, so that berth's writes meet newer versions.
fn cause_conflicts(fixture: &InstallFixture, done: &AtomicBool) {
    let path = format!("/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/{TENANT}/pendingworkloads?limit=2");
    while !done.load(Ordering::Relaxed) {
        for item in items(&fixture.get(&path).unwrap_or_default()["items"]) {
            let label = json!({"metadata": {"labels": {"touched": fastrand::u32(..).to_string()}}});
            let _ = fixture.patch(&format!("{KUEUE}/namespaces/{TENANT}/workloads/{}", name_of(item)), &label);
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn replace_the_leader(fixture: &InstallFixture, disturb: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let (pod, holder) = (fixture.leader()?, fixture.lease_holder()?);
    disturb(&pod)?;
    fixture.wait_until("another leader", || Ok(![holder.as_str(), ""].contains(&fixture.lease_holder()?.as_str())))
}

fn pause_the_leader(fixture: &InstallFixture) -> Result<()> {
    let pod = fixture.leader()?;
    let (old, as_old) = (fixture.process(&pod)?, fixture.acting_as("berth", Some(&pod))?);
    replace_the_leader(fixture, |_| old.pause())?;
    // A write that the old leader had in flight would be refused in the same way.
    let workloads = format!("{KUEUE}/namespaces/{TENANT}/workloads");
    fixture.wait_until("the API server to refuse the old leader", || {
        let Some(workload) = fixture.list(&format!("{workloads}?limit=1"))?.pop() else { return Ok(false) };
        let write = as_old
            .patch(&format!("{workloads}/{}/status?dryRun=All&fieldManager=berth", name_of(&workload)), &json!({}));
        Ok(write.is_err_and(|error| format!("{error:#}").contains("does not hold the Lease")))
    })?;
    old.resume()?;
    fixture.wait_until("the old leader to stop", || Ok(old.pid().is_err()))
}

fn replace_the_ca(fixture: &InstallFixture) -> Result<()> {
    let old = fixture.secret("berth-tls")?.remove("ca.crt").context("no CA")?;
    fixture.delete(&fixture.secret_path("berth-tls"))?;
    fixture.await_new_ca(&old)
}

/// Gives berth's writes no share of the API server, until some have been refused.
fn throttle(fixture: &InstallFixture) -> Result<()> {
    let refused = || -> Result<f64> {
        let metrics = fixture.text("/metrics")?;
        let lines = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_flowcontrol_rejected_requests_total{flow_schema=\"jail\""));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    };
    let (before, metadata) = (refused()?, json!({"name": "jail"}));
    let none = json!({"nominalConcurrencyShares": 0, "lendablePercent": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    fixture.create(
        &format!("{FLOW_CONTROL}/prioritylevelconfigurations"),
        &json!({"metadata": metadata, "spec": {"type": "Limited", "limited": none}}),
    )?;
    let mut spec = fixture.get(&format!("{FLOW_CONTROL}/flowschemas/berth"))?["spec"].take();
    (spec["priorityLevelConfiguration"], spec["matchingPrecedence"]) = (metadata.clone(), json!(800));
    fixture.create(&format!("{FLOW_CONTROL}/flowschemas"), &json!({"metadata": metadata, "spec": spec}))?;
    let mut weight = 0;
    fixture.wait_until("berth to be refused", || {
        // Each edit of the queue gives berth a status to write.
        weight += 1;
        let _ = fixture
            .patch(&format!("{KUEUE}/clusterqueues/{TENANT}"), &json!({"spec": {"fairSharing": {"weight": weight}}}));
        Ok(refused()? >= before + 5.0)
    })?;
    ["flowschemas", "prioritylevelconfigurations"]
        .iter()
        .try_for_each(|plural| fixture.delete(&format!("{FLOW_CONTROL}/{plural}/jail")).map(drop))
}
