//! Jobs flow through the chart's two replicas while everything that can go wrong does.

mod injection;
mod memory;
mod ordinary_pods;

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth::sandbox::Proxy;

use self::injection::{FATAL_FAULTS, Fault, SURVIVABLE_FAULTS};
use self::memory::MemorySamples;
use super::fixture::*;
use super::invariants::InvariantChecker;
use crate::harness::*;

const TENANT: &str = "faults";
/// The longest that creating a pod takes on a busy machine.
const REQUEST_SECONDS: i64 = 5;

pub struct Size {
    /// In each round.
    pub jobs: usize,
    pub nodes: usize,
    /// How often each fault happens.
    pub rounds: usize,
    /// Shortens the waits after a crash.
    pub quick_takeover: bool,
}

struct Run<'a> {
    fixture: &'a InstallFixture,
    /// Between berth's servers and agents, and the API server.
    proxy: &'a Proxy,
    checker: &'a InvariantChecker,
    start: Instant,
    /// How long a frozen program or a deleted node is away.
    outage: Duration,
    replaced_cas: Cell<usize>,
}

impl Deref for Run<'_> {
    type Target = InstallFixture;

    fn deref(&self) -> &InstallFixture {
        self.fixture
    }
}

/// Ends the background threads however the test does, a panic included.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns a summary.
pub fn run(size: &Size) -> Result<String> {
    run_for(size, None)
}

/// After the rounds of `size`, repeats the survivable faults until `duration` has passed, and samples memory meanwhile.
pub fn run_for(size: &Size, duration: Option<Duration>) -> Result<String> {
    // Otherwise a container that is killed in each round soon waits minutes for its restart.
    let quick_restarts = json!({"featureGates": {"KubeletCrashLoopBackOffMax": true}, "crashLoopBackOff": {"maxContainerRestartPeriod": "3s"}});
    let fixture = &InstallFixture::start_with(size.nodes, quick_restarts)?;
    let proxy = &Proxy::start(fixture.address())?;
    fixture.hosting().context("this cluster runs no pods")?.connect_berth_to(proxy.address());
    let quick = json!({"leaderElection": {"leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}, "berth": {"bindDeadlineSeconds": 6}});
    fixture.install_chart("berth", json!({"config": if size.quick_takeover { quick } else { json!({}) }}), &[])?;
    // Close to what the nodes have, so that both the quota and the NUMA nodes keep pods waiting.
    let quota = 13 * size.nodes as u32;
    fixture.add_tenant(TENANT, quota)?;
    ordinary_pods::prepare(fixture)?;
    let (checker, done) = (&InvariantChecker::start(fixture.kubeconfig(), TENANT)?, &AtomicBool::new(false));
    // Longer than the Lease, and then shorter.
    let [long_outage, short_outage] = if size.quick_takeover { [7, 2] } else { [20, 8] }.map(Duration::from_secs);
    let mut run =
        Run { fixture, proxy, checker, start: Instant::now(), outage: long_outage, replaced_cas: Cell::new(0) };
    let mut submitted = 0;
    let mut next_jobs = || {
        submitted += size.jobs;
        submitted - size.jobs..submitted
    };
    let (bindings, memory) = std::thread::scope(|scope| {
        let stop = SetOnDrop(done);
        scope.spawn(|| cause_conflicts(fixture, done));
        let binding = scope.spawn(|| ordinary_pods::bind_until(fixture, done));
        for _ in 0..size.rounds {
            run.round(&[&SURVIVABLE_FAULTS[..], &FATAL_FAULTS].concat(), next_jobs())?;
        }
        let mut sampling = None;
        if let Some(duration) = duration {
            run.await_replicas()?;
            let pods = [fixture.pods_of("server")?, fixture.pods_of("agent")?].concat();
            let pods: Vec<_> = pods.iter().map(|pod| name_of(pod).to_owned()).collect();
            sampling = Some(scope.spawn(move || MemorySamples::take_until(fixture, &pods, done)));
            run.outage = short_outage;
            while run.start.elapsed() < duration {
                run.round(&SURVIVABLE_FAULTS, next_jobs())?;
            }
        }
        drop(stop);
        anyhow::Ok((binding.join().unwrap(), sampling.map(|sampling| sampling.join().unwrap())))
    })?;

    let (seconds, observed) = (run.start.elapsed().as_secs(), checker.observed.lock());
    let (seen, max_cpus) = (observed.admissions.len(), observed.max_cpus);
    let memory = memory.map(|memory| memory.check(&fixture.leader()?));
    ensure!(max_cpus <= quota.into(), "{max_cpus} CPUs were held of a quota of {quota}");
    let jobs = format!(
        "{submitted} Jobs completed in {seconds} s; {seen} were seen holding quota, each once; at most {max_cpus} of {quota} CPUs were held; no pod failed"
    );
    let lines: Vec<_> = [jobs, bindings.check()?].into_iter().chain(memory.transpose()?).collect();
    Ok(lines.join("\n"))
}

impl Run<'_> {
    /// Runs the Jobs with these numbers, and each fault once. First deletes the Jobs of the round before.
    fn round(&self, faults: &[Fault], numbers: Range<usize>) -> Result<()> {
        self.delete(&objects::jobs(TENANT))?;
        self.wait_until("the last round's pods to go", || Ok(self.list(&objects::pods(TENANT))?.is_empty()))?;
        let mut rng = fastrand::Rng::with_seed(1 + numbers.start as u64);
        let first_of = |step: usize| numbers.start + numbers.len() * step / faults.len();
        for (step, (name, fault)) in faults.iter().enumerate() {
            // Each fault meets Jobs that are arriving, waiting, starting and ending.
            let jobs: Vec<_> = (first_of(step)..first_of(step + 1)).map(|number| job(number, rng.u32(1..=6))).collect();
            let (early, late) = jobs.split_at(jobs.len() * 3 / 4);
            self.await_replicas()?;
            early.iter().try_for_each(|job| submit(self, job))?;
            self.await_finished(first_of(step).saturating_sub(jobs.len() / 2))?;
            eprintln!(
                "{:4.0} s, {} of {} finished: {name}",
                self.start.elapsed().as_secs_f64(),
                self.finished(),
                numbers.end
            );
            let began = jiff::Timestamp::now().as_second();
            std::thread::scope(|scope| {
                let arriving = scope.spawn(|| late.iter().try_for_each(|job| submit(self.fixture, job)));
                fault(self).context(*name).and(arriving.join().unwrap())
            })?;
            if name.ends_with("the API server") || name.ends_with("etcd") {
                let outage = began - REQUEST_SECONDS..=jiff::Timestamp::now().as_second();
                self.checker.observed.lock().outages.push(outage);
            }
        }
        self.await_finished(numbers.end)?;
        self.check_jobs(numbers.len())
    }

    fn finished(&self) -> usize {
        self.checker.observed.lock().finished.len()
    }

    fn await_finished(&self, count: usize) -> Result<()> {
        while let Some(so_far) = Some(self.finished()).filter(|so_far| *so_far < count) {
            self.wait_until(&format!("more than {so_far} Jobs to finish"), || Ok(self.finished() > so_far))?;
        }
        Ok(())
    }

    fn await_replicas(&self) -> Result<()> {
        self.wait_until("both replicas", || Ok(self.ready("server")?.len() == 2))
    }

    fn check_jobs(&self, count: usize) -> Result<()> {
        let (jobs, pods) = (self.list(&objects::jobs(TENANT))?, self.list(&objects::pods(TENANT))?);
        let observed = self.checker.observed.lock();
        ensure!(observed.failed_pods.is_empty(), "pods failed: {:?}", observed.failed_pods);
        ensure!(jobs.len() == count && jobs.iter().all(|job| is_true(job, "Complete")), "some Jobs did not complete");
        let twice: Vec<_> = observed
            .admissions
            .iter()
            .filter(|(job, (count, _))| *count != 1 || observed.has_unexplained_pods(job))
            .collect();
        ensure!(twice.is_empty(), "admitted or started more than once: {twice:?}");
        ensure!(pods.len() >= count && !observed.admissions.is_empty(), "not a pod for each Job");
        Ok(())
    }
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
