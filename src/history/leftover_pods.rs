//! Pods that run on after their Workload has lost its quota, as after `kubectl delete --cascade=orphan`. Each gets a record
//! of its own, or deleting a job would be a way to run for free.

use super::observation::end_record;
use super::record::{End, Held, JobRecord, Outcome, PodSetSize, Run};
use super::tracker::Tracker;
use super::{Second, second_of};
use crate::api::pod::PodView;
use crate::model::charge::ChargeRecord;
use crate::model::pod::PodShape;
use crate::model::{Name, NamespacedName, ObjectId, Resources};

/// Twice the default grace period, so that pods that merely stop get no record.
const FREE_SECONDS: Second = 60;

/// A bound pod that is charged to a queue.
#[derive(Clone, Debug)]
pub struct ChargedPod {
    id: ObjectId,
    workload: NamespacedName,
    local_queue: Name,
    cluster_queue: Name,
    priority: i32,
    created: Second,
    node: Name,
    held: Held,
    /// That of its job, kept from while that was known.
    user: Name,
    without_quota_since: Option<Second>,
}

impl ChargedPod {
    pub fn of(pod: &PodView) -> Option<Self> {
        let node = pod.spec.node_name.clone().filter(|name| !name.is_empty() && !pod.is_terminal())?;
        let (charge, id) = (ChargeRecord::of(&pod.metadata)?, ObjectId::of(&pod.metadata));
        let mut requests = PodShape::parse(&pod.spec).ok()?.total;
        requests.retain(|name, _| !charge.replaced.iter().any(|replaced| replaced == name));
        requests.add(&Resources::parse(&charge.devices).unwrap_or_default());
        let in_flavor = |(name, amount): (&Name, crate::model::Amount)| {
            Some((charge.flavors.get(name)?.clone(), name.clone(), amount.as_f64()))
        };
        let held = requests.iter().filter_map(in_flavor).collect();
        Some(Self {
            workload: charge.account(&id.namespace).workload,
            id,
            local_queue: charge.local_queue,
            cluster_queue: charge.cluster_queue,
            priority: charge.priority,
            created: pod.metadata.creation_timestamp.as_ref().map_or(0, |time| second_of(time.0)),
            node,
            held,
            user: Name::default(),
            without_quota_since: None,
        })
    }

    fn record(&self, now: Second) -> JobRecord {
        let requests = self.held.iter().map(|(_, resource, amount)| (resource.clone(), *amount)).collect();
        JobRecord {
            uid: self.id.uid.clone(),
            namespace: self.id.namespace.clone(),
            kind: "Pod".into(),
            name: self.id.name.clone(),
            workload: self.workload.name.clone(),
            is_leftover: true,
            user: self.user.clone(),
            local_queue: self.local_queue.clone(),
            cluster_queue: self.cluster_queue.clone(),
            priority: self.priority,
            pod_sets: vec![PodSetSize { count: 1, requests }],
            submitted: now.max(self.created),
            runs: vec![Run {
                start: now,
                queue: self.cluster_queue.clone(),
                held: self.held.clone(),
                ..Run::default()
            }],
            nodes: [self.node.clone()].into(),
            ..JobRecord::default()
        }
    }
}

impl Tracker {
    pub fn add_pod(&mut self, mut pod: ChargedPod) {
        if let Some((record, _)) = self.restored.remove(&pod.id.uid) {
            self.insert(record);
        } else {
            pod.user = self.job_of_pods(&pod.workload).map(|job| job.user.clone()).unwrap_or_default();
            self.pods.insert(pod.id.uid.clone(), pod);
        }
    }

    /// Returns whether that has ended a record.
    pub fn remove_pod(&mut self, id: &ObjectId, outcome: Outcome, now: Second) -> bool {
        self.pods.remove(&id.uid);
        let job = self.jobs.get_mut(&id.namespace).and_then(|jobs| jobs.get_mut(&id.uid));
        let Some(job) = job.filter(|job| job.ended.is_none()) else { return false };
        self.borrowing.add(&job.record.runs, -1.0);
        end_record(&mut job.record, End::new(now, outcome, ""), None);
        self.borrowing.add(&job.record.runs, 1.0);
        job.ended = Some(now);
        true
    }

    /// Starts the records of the pods that have been without quota for long enough, and returns those pods.
    pub fn find_leftover_pods(&mut self, now: Second) -> Vec<ObjectId> {
        let mut pods = std::mem::take(&mut self.pods);
        let is_leftover = |_: &_, pod: &mut ChargedPod| {
            let has_quota = self.job_of_pods(&pod.workload).is_some_and(JobRecord::is_running);
            pod.without_quota_since = pod.without_quota_since.or(Some(now)).filter(|_| !has_quota);
            pod.without_quota_since.is_some_and(|since| now.saturating_sub(since) >= FREE_SECONDS)
        };
        let found: Vec<_> = pods.extract_if(.., is_leftover).map(|(_, pod)| pod).collect();
        self.pods = pods;
        for pod in &found {
            self.insert(pod.record(now));
        }
        found.into_iter().map(|pod| pod.id).collect()
    }
}
