//! History in virtual time. The controller's tests add crashes and failed writes.

mod reports;
mod runs;
mod storage;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::api::history::{Page, PageInfo};
use crate::api::kueue::{Conditions, Workload, new_condition};
use crate::model::ObjectId;

/// 2030-01-01T00:00:00Z
pub const START: Second = 1_893_456_000;
const HOUR: Second = 3600;

/// A Workload, changed as queueing and the job controller change it.
#[derive(Clone)]
pub struct TestJob(pub Workload);

impl TestJob {
    /// Each pod asks for one CPU.
    pub fn new(namespace: &str, name: &str, user: &str, pods: u32, at: Second) -> Self {
        let template = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}]}});
        let metadata = json!({
            "namespace": namespace, "name": name, "uid": format!("{namespace}-{name}"),
            "creationTimestamp": timestamp_of(at), "annotations": {"berth.dev/submitter": user},
            "finalizers": ["kueue.x-k8s.io/resource-in-use"],
        });
        let spec = json!({"queueName": "local", "podSets": [{"name": "main", "count": pods, "template": template}]});
        Self(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    pub fn patch(&mut self, patch: Value) -> &mut Self {
        let mut object = json!(self.0);
        json_patch::merge(&mut object, &patch);
        self.0 = serde_json::from_value(object).unwrap();
        self
    }

    fn set(&mut self, kind: &str, holds: bool, why: &str, at: Second) -> &mut Self {
        self.0.status.conditions.set(new_condition(kind, holds, why, "", timestamp_of(at)));
        self
    }

    pub fn admit(&mut self, flavor: &str, at: Second) -> &mut Self {
        let pods = self.0.spec.pod_sets[0].count;
        let set = json!({"flavors": {"cpu": flavor}, "resourceUsage": {"cpu": pods.to_string()}, "count": pods});
        self.patch(json!({"status": {"admission": {"clusterQueue": "main", "podSetAssignments": [set]}}}));
        self.set("Evicted", false, "QuotaReserved", at);
        self.set("QuotaReserved", true, "QuotaReserved", at).set("Admitted", true, "Admitted", at)
    }

    /// Both steps of an eviction.
    pub fn evict(&mut self, why: &str, at: Second) -> &mut Self {
        let count = self.0.status.scheduling_stats.as_ref().map_or(0, |stats| stats.evictions[0].count) + 1;
        let evictions = json!([{"reason": why, "underlyingCause": "", "count": count}]);
        self.patch(json!({"status": {"schedulingStats": {"evictions": evictions}}})).set("Evicted", true, why, at);
        self.0.status.release_quota("Pending", "", None, timestamp_of(at));
        self.set("Requeued", true, why, at)
    }

    pub fn finish(&mut self, why: &str, at: Second) -> &mut Self {
        self.set("Finished", true, why, at)
    }

    pub fn delete(&mut self, at: Second) -> &mut Self {
        self.patch(json!({"metadata": {"deletionTimestamp": timestamp_of(at)}}))
    }
}

/// A server that never fails, and its stored pages.
#[derive(Default)]
struct Server {
    tracker: Tracker,
    heads: BTreeMap<Series, Head>,
    pages: BTreeMap<(Series, u32), Page>,
    workloads: BTreeMap<ObjectId, Observation>,
}

impl Server {
    fn observe(&mut self, job: &TestJob, now: Second) {
        let seen = Observation::of(&job.0).unwrap();
        self.tracker.observe(&seen, now);
        self.workloads.insert(ObjectId::of(&job.0.metadata), seen);
    }

    /// A job that runs once, and succeeds.
    fn run(&mut self, mut job: TestJob, start: Second, end: Second) {
        self.observe(job.admit("plain", start), start);
        self.observe(job.finish("Succeeded", end), end);
    }

    /// Writes every series until it has all, and deletes the Workloads that have ended.
    fn store(&mut self, now: Second) {
        let own: Vec<_> = self.tracker.namespaces().cloned().map(Series::Namespace).collect();
        for series in own.into_iter().chain([Series::Cluster]) {
            let head = self.heads.entry(series.clone()).or_insert_with(|| Head::empty(series.clone(), START));
            loop {
                let next = head.next(&self.tracker, now - 30, now - 30, now);
                self.tracker.advance(&series, &head.progress, &next.increment.progress);
                let page = Page::parse(&next.page.manifest().to_string()).unwrap();
                let is_closed = page.info.index.closed_before.is_some();
                self.pages.insert((series.clone(), page.info.number), page);
                let increment;
                (*head, increment) = Head::written(next, "1");
                if !increment.has_more && !is_closed {
                    break;
                }
            }
        }
        for (id, _) in self.workloads.extract_if(.., |_, seen| seen.end.is_some()) {
            self.tracker.remove_workload(&id, now);
        }
        self.tracker.forget(|series| self.heads.get(series).map(|head| &head.progress), 0);
    }

    fn listed(&self) -> Vec<PageInfo> {
        self.pages.values().map(|page| page.info.clone()).collect()
    }

    /// Only the pages that the query selects, of one namespace for a tenant.
    fn read(&self, tenant: Option<&str>, period: Period, needs: Needs, now: Second) -> History {
        let may_see = |namespace: &str| tenant.is_none_or(|own| own == namespace);
        let listed: Vec<_> = self.listed().into_iter().filter(|page| may_see(page.series.namespace())).collect();
        let workloads: Vec<_> = self.workloads.values().filter(|seen| may_see(seen.namespace())).cloned().collect();
        let busy = workloads.iter().map(|seen| seen.namespace().clone()).collect();
        let selected = HistoryQuery { namespace: None, period, needs }.select(&listed, &busy, timestamp_of(now));
        let pages = selected.into_iter().map(|page| self.pages[&(page.series, page.number)].clone()).collect();
        History::new(
            HistoryInput { listed, pages, workloads: Some(workloads), ..Default::default() },
            timestamp_of(now),
        )
    }

    fn usage(&self, tenant: Option<&str>, by: GroupBy, period: Period, now: Second) -> UsageReport {
        self.read(tenant, period, Needs::Usage, now).usage(&[by], &Filter::default(), period)
    }

    fn jobs(&self, now: Second) -> JobsReport {
        self.read(None, Period::ALL, Needs::Jobs, now).jobs(&Filter::default(), Period::ALL)
    }
}

/// For each key, the CPU seconds that were used, borrowed and lost.
pub fn cpu_seconds(report: &UsageReport) -> Vec<(&str, [u32; 3])> {
    let rows = report.rows.iter().map(|row| {
        let parts = [&row.resource_hours, &row.borrowed_hours, &row.preempted_hours];
        (row.key.as_str(), parts.map(|hours| (hours["cpu"] * 3600.0).round() as u32))
    });
    rows.collect()
}

fn job(name: &str, user: &str, pods: u32) -> TestJob {
    TestJob::new("team", name, user, pods, START)
}
