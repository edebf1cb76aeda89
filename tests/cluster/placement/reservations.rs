//! Reservations, from `kubectl apply` to the kubelets.

use jiff::{SignedDuration, Timestamp};

use super::fixture::{ClusterFixture, Stack, create_queue, metric};
use crate::harness::objects::{items, text};
use crate::harness::*;

const RESERVATIONS: &str = "/apis/berth.dev/v1/reservations";
const SITE: &str = "booked";
/// The Lease outlasts a busy machine's pauses, and the next process has it well before the window opens.
const TAKEOVER: &str = "
leaderElection: {leaseDuration: 8s, renewDeadline: 7s, retryPeriod: 1s}
berth: {bindDeadlineSeconds: 6}
";

fn reservation(name: &str, start: Timestamp, spec: Value) -> Value {
    let spec = with(json!({"start": format!("{start:.0}"), "duration": "1h"}), spec);
    json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

fn quota(queue: &str, cpus: u32) -> Value {
    json!({"clusterQueue": queue, "flavor": queue, "resources": {"cpu": cpus}})
}

fn from_now(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

impl ClusterFixture {
    /// A job of one CPU for rack `a`. The LocalQueue `gangs` has a Topology, and `main` has none.
    fn submit_job(&self, name: &str, queue: &str, labels: Value) -> Result<()> {
        let spec = json!({"nodeSelector": {"rack": "a"}, "terminationGracePeriodSeconds": 10});
        let job = objects::job(name, queue, with(objects::guaranteed(1), spec));
        self.create(&objects::jobs(SITE), &with(job, json!({"metadata": {"labels": labels}}))).map(drop)
    }

    /// The jobs that have a pod on a node, terminating or not.
    fn jobs_on_nodes(&self) -> Result<Vec<String>> {
        let bound = self.pods()?.into_iter().filter(|pod| pod["spec"]["nodeName"].is_string());
        Ok(bound.filter_map(|pod| Some(pod["metadata"]["labels"]["job-name"].as_str()?.to_owned())).collect())
    }

    fn await_jobs_on_nodes(&self, jobs: &[&str]) -> Result<()> {
        let result = self.wait_until("the jobs to be placed", || Ok(self.jobs_on_nodes()? == jobs));
        result.with_context(|| {
            format!("{jobs:?}: {:?}", self.kubectl(&["get", "pods,workloads,reservations", "-A", "-owide"]))
        })
    }

    fn await_reason(&self, job: &str, words: &str) -> Result<()> {
        let says = |it: &Value| {
            it["metadata"]["ownerReferences"][0]["name"] == job
                && objects::condition(it, "QuotaReserved").is_some_and(|it| text(&it["message"]).contains(words))
        };
        let path = format!("{KUEUE}/namespaces/{SITE}/workloads");
        let result = self.wait_until(&format!("{job} to say {words:?}"), || Ok(self.list(&path)?.iter().any(says)));
        result.with_context(|| format!("{:?}", self.kubectl(&["get", "workloads", "-A", "-owide"])))
    }

    fn await_status(&self, name: &str, is_done: impl Fn(&Value) -> bool) -> Result<Value> {
        let status = || Ok::<_, anyhow::Error>(self.get(&format!("{RESERVATIONS}/{name}"))?["status"].take());
        let result = self.wait_for(&format!("the status of {name}"), || Ok(Some(status()?).filter(&is_done)));
        result.with_context(|| format!("{:?}", status()))
    }

    fn change(&self, name: &str, spec: Value) -> Result<()> {
        self.patch(&format!("{RESERVATIONS}/{name}"), &json!({"spec": spec})).map(drop)
    }
}

#[test]
fn a_rack_is_empty_when_its_maintenance_begins_and_a_team_gets_its_quota_across_a_restart() -> Result<()> {
    let nodes = [NodeSpec::small("booked-a1").label("rack", "a")];
    let fixture = ClusterFixture::on(Stack::start(TAKEOVER)?, SITE, nodes)?;
    fixture.create_queue(4)?;
    let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]});
    fixture.create(&format!("{KUEUE}/topologies"), &kueue_object("Topology", "racks", levels))?;
    fixture.create("/api/v1/namespaces", &objects::namespace("gangs"))?;
    create_queue(&fixture, "gangs", 4, json!({"nodeLabels": {"site": SITE}, "topologyName": "racks"}))?;
    let local = kueue_object("LocalQueue", "gangs", json!({"clusterQueue": "gangs"}));
    fixture.create(&format!("{KUEUE}/namespaces/{SITE}/localqueues"), &local)?;
    fixture.submit_job("old", "main", json!({}))?;
    fixture.submit_job("old-gang", "gangs", json!({}))?;
    fixture.wait_until("two pods to run", || Ok(fixture.in_phase("Running")?.len() == 2))?;

    maintenance(&fixture)?;
    conflicts(&fixture)?;
    team_quota(&fixture)
}

fn maintenance(fixture: &ClusterFixture) -> Result<()> {
    let created =
        fixture.create(RESERVATIONS, &reservation("work", from_now(3600), json!({"nodeSelector": {"rack": "a"}})))?;
    assert_eq!(created["spec"]["whenStillRunning"], "Evict");
    let status = fixture.await_status("work", |status| status["stillRunningCount"] == 2)?;
    assert!(
        status["nodes"] == 1 && items(&status["stillRunning"]).iter().all(|it| it["action"] == "Evict"),
        "{status}"
    );

    let limited = json!({"kueue.x-k8s.io/max-exec-time-seconds": "1800"});
    fixture.submit_job("short", "main", limited.clone())?;
    fixture.submit_job("short-gang", "gangs", limited)?;
    fixture.submit_job("endless", "main", json!({}))?;
    fixture.submit_job("endless-gang", "gangs", json!({}))?;
    fixture.await_reason("endless-gang", "(Reservation work)")?;
    let is_endless = |pod: &Value| pod["metadata"]["labels"]["job-name"] == "endless";
    let held = fixture.wait_for("the pod of endless", || Ok(fixture.pods()?.into_iter().find(is_endless)))?;
    fixture.await_event(&held, "Reservation work closes the node for maintenance")?;
    fixture.wait_until("four pods to run", || Ok(fixture.in_phase("Running")?.len() == 4))?;

    // All four are due to be evicted while no process leads.
    let start = from_now(30);
    fixture.change("work", json!({"start": format!("{start:.0}")}))?;
    fixture.berth().restart()?;
    fixture.await_jobs_on_nodes(&[])?;
    assert!(Timestamp::now() < start, "the rack was empty only at {}, after {start}", Timestamp::now());
    let status =
        fixture.await_status("work", |status| status["phase"] == "Active" && status["stillRunningCount"] == 0)?;
    assert_eq!((items(&status["evicted"]).len(), fixture.jobs_on_nodes()?), (4, vec![]), "{status}");
    assert!(metric(fixture.berth(), "berth_reservation_phase", "phase=\"Active\"")? > 0.0);
    assert!(fixture.kubectl(&["get", "reservations"])?.contains("Active"));
    fixture.run("unqueued", objects::guaranteed(1))?;

    fixture.kubectl(&["delete", "jobs", "-n", SITE, "old", "old-gang", "short", "short-gang"])?;
    fixture.change("work", json!({"duration": "1s"}))?;
    fixture.wait_until("both endless jobs to be let in", || Ok(fixture.jobs_on_nodes()?.len() == 2))?;
    fixture.kubectl(&["delete", "jobs", "-n", SITE, "endless-gang"]).map(drop)
}

fn conflicts(fixture: &ClusterFixture) -> Result<()> {
    let start = from_now(7200);
    let create = |name: &str, spec: Value| fixture.create(RESERVATIONS, &reservation(name, start, spec));
    std::thread::scope(|scope| {
        for name in ["one", "two"] {
            scope.spawn(move || create(name, quota("gangs", 3)).map(drop));
        }
    });
    let phases = fixture.wait_for("both to be judged", || {
        let rivals = fixture.list(RESERVATIONS)?.into_iter().filter(|it| it["spec"]["clusterQueue"] == "gangs");
        Ok(rivals.map(|it| Some(it["status"]["phase"].as_str()?.to_owned())).collect::<Option<Vec<_>>>())
    })?;
    assert_eq!(phases.iter().filter(|phase| *phase == "Upcoming").count(), 1, "{phases:?}");
    for (spec, words) in [
        (quota("gangs", 2), "together with Reservation"),
        (quota(SITE, 5), "has a nominal quota of 4 cpu"),
        (with(quota(SITE, 1), json!({"nodeSelector": {"rack": "a"}})), "or only nodeSelector for maintenance"),
        (json!({"clusterQueue": SITE}), "give clusterQueue, flavor and resources"),
        (with(quota(SITE, 1), json!({"duration": "2 days"})), "like 48h"),
        (with(quota(SITE, 1), json!({"start": "2001-01-01T00:00:00Z"})), "the window ended at 2001-01-01T01:00:00Z"),
        (json!({"nodeSelector": {"rack": 7}}), "spec.nodeSelector[rack]: must be a text"),
    ] {
        let refusal = format!("{:#}", create("bad", spec).err().with_context(|| format!("no refusal with {words:?}"))?);
        assert!(refusal.contains(words), "{refusal}");
    }
    Ok(())
}

fn team_quota(fixture: &ClusterFixture) -> Result<()> {
    fixture.submit_job("own", "main", json!({"berth.dev/reservation": "typo"}))?;
    fixture.await_reason("own", "there is none of that name")?;
    fixture.create(RESERVATIONS, &reservation("deadline", from_now(3600), quota(SITE, 4)))?;
    fixture.kubectl(&["label", "job", "-n", SITE, "own", "--overwrite", "berth.dev/reservation=deadline"])?;
    fixture.await_reason("own", "Waiting for its Reservation, deadline")?;
    fixture.await_status("deadline", |status| status["stillRunningCount"] == 1)?;

    fixture.change("deadline", json!({"start": format!("{:.0}", from_now(0))}))?;
    fixture.await_jobs_on_nodes(&["own"])?;
    fixture.await_reason("endless", "is set aside for Reservation deadline")?;
    fixture.await_status("deadline", |status| status["used"]["cpu"] == "1").map(drop)
}
