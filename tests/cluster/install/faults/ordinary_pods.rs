//! Binds a pod that is none of berth's business every second, as another scheduler would.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::super::fixture::*;
use crate::harness::*;

const NAMESPACE: &str = "ordinary";
/// It has no kubelet, which spares the machine a pod start each second.
const NODE: &str = "ordinary";
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Bindings {
    bound: usize,
    /// Attempts that failed because the API server was down.
    unanswered: usize,
    refusals: Vec<String>,
}

pub fn prepare(fixture: &InstallFixture) -> Result<()> {
    let amounts = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
    let status = json!({"capacity": amounts, "allocatable": amounts});
    let node = json!({"metadata": {"name": NODE}, "spec": {"unschedulable": true}, "status": status});
    fixture.create("/api/v1/nodes", &node)?;
    fixture.create("/api/v1/namespaces", &objects::namespace(NAMESPACE))?;
    let account = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default");
    fixture.wait_until("its ServiceAccount", || Ok(fixture.find(&account)?.is_some()))
}

pub fn bind_until(fixture: &InstallFixture, done: &AtomicBool) -> Bindings {
    let mut bindings = Bindings::default();
    for number in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
        let (name, began) = (format!("pod-{number}"), Instant::now());
        let outcome = bind(fixture, &name, fixture.nodes[number % fixture.nodes.len()].name());
        match outcome.map_err(|error| format!("{error:#}")) {
            Ok(()) => bindings.bound += 1,
            // berth's are the only webhooks and policies here. A call that fails closed is a refusal too.
            Err(error) if error.contains("webhook") || error.contains("berth") => {
                eprintln!("an ordinary pod was refused: {error}");
                bindings.refusals.push(error);
            }
            Err(_) => bindings.unanswered += 1,
        }
        let _ = fixture.force_delete(&format!("{}/{name}", objects::pods(NAMESPACE)));
        std::thread::sleep(PERIOD.saturating_sub(began.elapsed()));
    }
    bindings
}

/// First as a dry run to a node on which pinning pods come and go.
fn bind(fixture: &InstallFixture, name: &str, busy_node: &str) -> Result<()> {
    let container = json!({"name": "app", "resources": {"requests": {"memory": "1Mi"}}});
    let pod = objects::pod(name, unmounted(json!({"schedulerName": "another", "containers": [container]})));
    let path = format!("{}/binding", objects::pod_path(&fixture.create(&objects::pods(NAMESPACE), &pod)?));
    fixture.create(&format!("{path}?dryRun=All"), &objects::binding(name, busy_node))?;
    fixture.create(&path, &objects::binding(name, NODE)).map(drop)
}

impl Bindings {
    /// Returns a summary.
    pub fn check(&self) -> Result<String> {
        let Self { bound, unanswered, refusals } = self;
        ensure!(refusals.is_empty(), "berth refused {} ordinary pods, first: {}", refusals.len(), refusals[0]);
        ensure!(bound > unanswered, "only {bound} of {} ordinary pods were bound", bound + unanswered);
        Ok(format!("{bound} ordinary pods were bound and none refused; {unanswered} more met no API server"))
    }
}
