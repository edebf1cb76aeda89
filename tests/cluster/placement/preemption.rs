//! Priority keeps working behind the extender.

use super::fixture::ClusterFixture;
use crate::harness::*;

impl ClusterFixture {
    fn submit_with_priority(&self, name: &str, cpus: u32, priority: i32) -> Result<Value> {
        let class = format!("{}-{priority}", self.name);
        let path = "/apis/scheduling.k8s.io/v1/priorityclasses";
        if self.find(&format!("{path}/{class}"))?.is_none() {
            self.create(path, &json!({"metadata": {"name": class}, "value": priority}))?;
        }
        let spec = with(objects::guaranteed(cpus), json!({"priorityClassName": class}));
        self.wait_for("the priority class", || Ok(self.submit(name, spec.clone()).ok()))
    }

    /// The pods that run and are not being deleted.
    fn survivors(&self) -> Result<Vec<String>> {
        let pods = self.list(&objects::pods(&self.name))?;
        let staying = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
        Ok(staying.map(|pod| name_of(pod).to_owned()).collect())
    }

    fn await_survivors(&self, names: &[&str]) -> Result<()> {
        let waited = self.wait_until(&format!("{names:?} to run"), || Ok(self.survivors()? == names));
        waited.with_context(|| format!("{:?} run", self.survivors()))
    }
}

#[test]
fn berth_evicts_one_pod_that_no_budget_protects_and_nobody_in_vain() -> Result<()> {
    let fixture = ClusterFixture::shared("evict", [NodeSpec::small("evict")])?;
    fixture.running(&fixture.submit_with_priority("free", 5, 2)?)?;
    let guarded = fixture.running(&fixture.submit_with_priority("guarded", 5, 1)?)?;
    fixture.patch(&objects::pod_path(&guarded), &json!({"metadata": {"labels": {"app": "guarded"}}}))?;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}});
    fixture.create(
        "/apis/policy/v1/namespaces/evict/poddisruptionbudgets",
        &json!({"metadata": {"name": "one"}, "spec": spec}),
    )?;

    // By totals it needs a victim, so here the scheduler preempts, and berth has to stop it.
    let hopeless = fixture.submit_with_priority("hopeless", 9, 10)?;
    fixture.wait_until("the scheduler to give up", || {
        let pod = fixture.get(&objects::pod_path(&hopeless))?;
        Ok(objects::condition(&pod, "PodScheduled").is_some_and(|it| it["status"] == "False"))
    })?;
    assert_eq!(fixture.survivors()?, ["free", "guarded"]);

    fixture.submit_with_priority("urgent", 5, 10)?;
    fixture.await_survivors(&["guarded", "urgent"])
}

#[test]
fn victims_that_the_scheduler_picks_by_totals_are_corrected() -> Result<()> {
    let fixture = ClusterFixture::shared("correct", [NodeSpec::small("correct")])?;
    // NUMA node 0 gets the first two and node 1 the rest, which leaves no CPU free.
    for (name, cpus, priority) in [("a-keep", 4, 20), ("b-low", 3, 1), ("c-low", 3, 1), ("d-mid", 5, 2)] {
        fixture.running(&fixture.submit_with_priority(name, cpus, priority)?)?;
    }
    fixture.submit_with_priority("urgent", 5, 10)?;
    fixture.await_survivors(&["a-keep", "b-low", "c-low", "urgent"])
}
