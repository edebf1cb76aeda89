//! What the core keeps of a Workload, and the changes to it that the API server has not confirmed yet.

pub mod admission_checks;
pub mod lifecycle;
mod pending;
mod pod_requests;
mod pod_set;
pub mod pods_ready;
pub mod preemption_gates;
mod queue_requests;
mod reconciler;
mod slices;
mod store;
mod time_limit;
mod write;

use std::cmp::Reverse;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;

pub use self::pending::PendingWorkload;
pub use self::pod_requests::{LimitRangeItem, RequestDefaults, core_amounts};
pub use self::pod_set::{DEFAULT_GRACE_SECONDS, PodSetShape};
pub use self::queue_requests::*;
pub use self::reconciler::WorkloadReconciler;
pub use self::slices::PreviousSlice;
pub use self::store::WorkloadStore;
pub use self::write::*;
use super::cache::{
    ClusterQueueInfo, FlavorResourceAmounts, MAX_QUANTITY, PreemptionOrder, QueueObjects, UsageEntry, WorkloadStage,
};
use super::queue::{QueueEntry, QueueOrder, SubQueueKey};
use super::tas::ObservedPods;
use crate::api::config::{Config, RequeuingTimestamp};
use crate::api::kueue::{self, Admission, Conditions, WorkloadStatus, condition, new_condition, reason};
use crate::api::{interned, job, meta};
use crate::model::booking::ClosedNodes;
use crate::model::owners::job_of;
use crate::model::pod::volumes::ClaimTemplates;
use crate::model::reason::QueueReason;
use crate::model::recent::RecentValues;
use crate::model::resources::JOBS;
use crate::model::slice::SliceInfo;
use crate::model::workload::{held_admission, pod_count, remaining_pods};
use crate::model::{Amount, Name, NamespacedName, ObjectId};

const MAX_WRITE_BACKOFF: Duration = Duration::from_secs(60);

/// Numbers Workloads in the order in which they were first seen, which settles ties in age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId(u64);

pub type ParsedPodSets = Result<Arc<[PodSetShape]>, Box<QueueReason>>;

/// All that matters outside the status.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadSpecInfo {
    pub object: ObjectId,
    job_name: Name,
    pub generation: Option<i64>,
    pub created: Timestamp,
    pub priority: i32,
    names: Arc<SpecNames>,
    pub max_run_seconds: Option<i32>,
    pub held: bool,
    pub sets: ParsedPodSets,
    pub slice: Option<Box<SliceInfo>>,
    pub active: bool,
    pub has_owners: bool,
    pub has_controller: bool,
    /// It was made for a job, whose controller says when the pods are ready.
    pub reports_pods: bool,
    pub deleting: bool,
    /// Only parts of the object could be read, so a write could destroy the rest.
    pub read_only: bool,
}

/// The names in a spec. The Workloads of one user in one queue mostly have the same, and share one copy.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SpecNames {
    job_kind: Name,
    pub local: NamespacedName,
    pub priority_class: Name,
    /// The Reservation that its label names.
    pub reservation: Option<Name>,
    /// Empty if it is not known.
    pub submitter: Name,
    /// Its admission gates.
    pub gates: Option<Name>,
    pub preemption_gates: Box<[Name]>,
    /// For the pods of a StatefulSet.
    pub claim_templates: Option<Box<ClaimTemplates>>,
}

impl Deref for WorkloadSpecInfo {
    type Target = SpecNames;

    fn deref(&self) -> &SpecNames {
        &self.names
    }
}

/// There may be 100,000, so what few of them have is boxed.
#[derive(Clone, Debug)]
pub struct WorkloadState {
    pub id: WorkloadId,
    pub spec: WorkloadSpecInfo,
    version: Name,
    /// With our own changes, which are assumed until the watch shows them or something else in their place.
    /// `resourceRequests` is large and never read, so it is here only from an edit until the write is made.
    /// The admission of a finished Workload has only its ClusterQueue.
    status: Arc<WorkloadStatus>,
    unsaved: Option<Box<UnconfirmedChanges>>,
    pub write_backoff: Option<Box<WriteBackoff>>,
    location: WorkloadLocation,
    usage_entry: Option<Arc<UsageEntry>>,
    timer: Option<Box<Timestamp>>,
    time_limit: time_limit::TimeLimitState,
    pub overtaken_since: Option<Box<Timestamp>>,
    /// In a queue with a Topology.
    pub closed_nodes: ClosedNodes,
    pub observed: Option<Box<ObservedPods>>,
    slices: Option<Box<slices::SliceLinks>>,
}

#[derive(Clone, Debug, Default)]
enum WorkloadLocation {
    #[default]
    Unqueued,
    Pending(Name, QueueEntry),
    Admitted(Name, PreemptionOrder),
}

#[derive(Clone, Debug)]
struct UnconfirmedChanges {
    stored: Arc<WorkloadStatus>,
    /// A change other than to the status.
    request: Option<WorkloadChange>,
    /// The status when the write in flight was made.
    sent: Option<Arc<WorkloadStatus>>,
    events: Vec<WorkloadEvent>,
}

/// The API server refused our last write, so the Workload is left alone for a while.
#[derive(Clone, Debug)]
pub struct WriteBackoff {
    pub error: String,
    pub until: Timestamp,
    pause: Duration,
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

pub fn seconds_between(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.0)
}

/// Without `resourceRequests`. Most Workloads of a long queue have no status yet, and share one.
fn compact(status: &WorkloadStatus) -> Arc<WorkloadStatus> {
    static BLANK: LazyLock<Arc<WorkloadStatus>> = LazyLock::new(Arc::default);
    if *status == **BLANK {
        return BLANK.clone();
    }
    Arc::new(WorkloadStatus { resource_requests: Vec::new(), ..status.clone() })
}

impl WorkloadSpecInfo {
    pub fn of(workload: &kueue::Workload, sets: ParsedPodSets, read_only: bool) -> Self {
        let kueue::Workload { metadata, spec, .. } = workload;
        let (object, (job_kind, job_name)) = (ObjectId::of(metadata), job_of(metadata));
        let class = spec.priority_class_ref.as_ref();
        let names = SpecNames {
            job_kind: Name::new(job_kind),
            local: NamespacedName { namespace: object.namespace.clone(), name: Name::new(&spec.queue_name) },
            priority_class: class.map(|class| Name::new(&class.name)).unwrap_or_default(),
            reservation: job::reservation(metadata).map(Name::new),
            submitter: job::submitter(metadata).map(interned).unwrap_or_default(),
            gates: workload.admission_gates().map(Name::new),
            preemption_gates: spec.preemption_gates.iter().map(|gate| Name::new(&gate.name)).collect(),
            claim_templates: ClaimTemplates::of(metadata).map(Box::new),
        };
        Self {
            object,
            job_name: interned(job_name),
            generation: metadata.generation,
            created: metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            priority: spec.priority.unwrap_or(0),
            names: Arc::new(names),
            max_run_seconds: spec.maximum_execution_time_seconds,
            held: job::is_held(metadata),
            sets,
            slice: SliceInfo::of(metadata).map(Box::new),
            active: spec.active,
            has_owners: metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty()),
            has_controller: meta::controller(metadata).is_some() || workload.is_for_pod_group(),
            reports_pods: meta::label(metadata, kueue::label::JOB_UID).is_some() || workload.is_for_pod_group(),
            deleting: metadata.deletion_timestamp.is_some(),
            read_only,
        }
    }

    /// As `Job/train`.
    pub fn job(&self) -> Name {
        smol_str::format_smolstr!("{}/{}", self.job_kind, self.job_name)
    }
}

impl WorkloadState {
    fn new(id: WorkloadId, spec: WorkloadSpecInfo, version: Name, status: &WorkloadStatus) -> Self {
        Self {
            id,
            spec,
            version,
            status: compact(status),
            unsaved: None,
            write_backoff: None,
            location: WorkloadLocation::Unqueued,
            usage_entry: None,
            timer: None,
            time_limit: time_limit::TimeLimitState::default(),
            overtaken_since: None,
            closed_nodes: ClosedNodes::default(),
            observed: None,
            slices: None,
        }
    }

    /// Every write names the version that it builds on, so the next version is either that write or one that makes it conflict.
    /// Returns the spec that is replaced.
    fn observe(&mut self, spec: WorkloadSpecInfo, version: Name, status: &WorkloadStatus) -> WorkloadSpecInfo {
        let sent = self.unsaved.as_ref().and_then(|unsaved| unsaved.sent.as_ref());
        let status = sent.filter(|sent| ***sent == *status).map_or_else(|| compact(status), Arc::clone);
        let is_ours = |unsaved: &UnconfirmedChanges| spec == self.spec && unsaved.sent.as_ref() == Some(&status);
        match self.unsaved.take().filter(|unsaved| is_ours(unsaved)) {
            Some(unsaved) if self.status != status => {
                self.unsaved = Some(Box::new(UnconfirmedChanges { stored: status, sent: None, ..*unsaved }));
            }
            _ => self.status = status,
        }
        self.version = version;
        if spec.sets != self.spec.sets && self.admission().is_none() {
            self.observed = None;
        }
        self.write_backoff = None;
        std::mem::replace(&mut self.spec, spec)
    }

    /// For the two kinds of which there can be very many. Like jobs that wait side by side often have one status.
    fn shrink_status(&mut self, recent: &mut RecentValues<WorkloadStatus>) {
        if !self.is_saved() {
            return;
        }
        if self.status.admission.is_none() {
            let reserved = self.status.conditions.of_type(condition::QUOTA_RESERVED);
            self.status = recent.shared(reserved.map(|it| (&it.message, it.last_transition_time.0)), &self.status);
        } else if self.is(condition::FINISHED)
            && let Some(admission) = &mut Arc::make_mut(&mut self.status).admission
        {
            admission.pod_set_assignments = Vec::new();
        }
    }

    pub fn status(&self) -> &WorkloadStatus {
        &self.status
    }

    /// As the API server has it.
    fn stored(&self) -> &WorkloadStatus {
        self.unsaved.as_ref().map_or(&self.status, |unsaved| &unsaved.stored)
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_none()
    }

    pub fn is_writable(&self, now: Timestamp) -> bool {
        !self.spec.read_only && self.write_backoff.as_ref().is_none_or(|backoff| backoff.until <= now)
    }

    fn unsaved(&mut self) -> &mut UnconfirmedChanges {
        let stored = &self.status;
        self.unsaved.get_or_insert_with(|| {
            Box::new(UnconfirmedChanges { stored: stored.clone(), request: None, sent: None, events: vec![] })
        })
    }

    pub fn edit(&mut self) -> &mut WorkloadStatus {
        self.unsaved();
        Arc::make_mut(&mut self.status)
    }

    pub fn set_condition(&mut self, kind: &str, holds: bool, why: &str, message: &str, now: Timestamp) {
        let mut condition = new_condition(kind, holds, why, message, now);
        condition.observed_generation = self.spec.generation;
        self.edit().conditions.set(condition);
    }

    /// Ignored, with a false result, while another change is unconfirmed.
    pub fn request(&mut self, change: WorkloadChange) -> bool {
        let free = self.is_saved();
        if free {
            self.unsaved().request = Some(change);
        }
        free
    }

    pub fn event(&self, kind: WorkloadEventKind) -> WorkloadEvent {
        let (object, SpecNames { local, priority_class, .. }) = (&self.spec.object, &*self.spec.names);
        let admission = self.status.admission.as_ref().or(self.stored().admission.as_ref());
        let queue = admission.map(|admission| Name::new(&admission.cluster_queue));
        let queue = queue.or_else(|| self.usage_entry.as_ref()?.queue.clone()).unwrap_or_default();
        WorkloadEvent {
            object: object.clone(),
            job: self.spec.job(),
            user: self.spec.submitter.clone(),
            local: local.clone(),
            queue,
            priority_class: priority_class.clone(),
            kind,
        }
    }

    /// To be published if the next write succeeds.
    pub fn record_event(&mut self, kind: WorkloadEventKind) {
        self.attach_event(self.event(kind));
    }

    pub fn attach_event(&mut self, event: WorkloadEvent) {
        self.unsaved().events.push(event);
    }

    /// Nothing while a write is in flight.
    pub fn take_write(&mut self) -> Option<WorkloadWrite> {
        let unsaved = self.unsaved.as_mut().filter(|unsaved| unsaved.sent.is_none())?;
        let change = match unsaved.request.take() {
            Some(request) => request,
            None if unsaved.stored == self.status => {
                self.unsaved = None;
                return None;
            }
            None => WorkloadChange::Status { stored: unsaved.stored.clone(), wanted: self.status.clone() },
        };
        if !self.status.resource_requests.is_empty() {
            self.status = compact(&self.status);
        }
        unsaved.sent = Some(self.status.clone());
        let events = std::mem::take(&mut unsaved.events);
        let object = self.spec.object.clone();
        Some(WorkloadWrite { id: self.id, object, version: self.version.clone(), change, events })
    }

    /// Returns whether there were any.
    fn discard_changes(&mut self) -> bool {
        let Some(unsaved) = self.unsaved.take() else { return false };
        self.status = unsaved.stored;
        true
    }

    fn write_refused(&mut self, error: String, now: Timestamp) {
        self.discard_changes();
        let pause =
            self.write_backoff.as_ref().map_or(Duration::from_secs(1), |last| MAX_WRITE_BACKOFF.min(last.pause * 2));
        self.write_backoff = Some(Box::new(WriteBackoff { error, until: after(now, pause), pause }));
    }

    /// When the condition became true.
    pub fn since(&self, kind: &str) -> Option<Timestamp> {
        self.status.conditions.find_true(kind).map(|condition| condition.last_transition_time.0)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.status.conditions.is_true(kind)
    }

    /// Quota counts as taken from the moment that we decide so, and as free only once that is confirmed.
    pub fn admission(&self) -> Option<&Admission> {
        held_admission(&self.status).or_else(|| held_admission(self.stored()))
    }

    /// The status that [`Self::admission`] comes from.
    pub fn admitted_status(&self) -> &WorkloadStatus {
        if held_admission(&self.status).is_some() { &self.status } else { self.stored() }
    }

    /// Whether the controller of its job has taken it out of the queue.
    pub fn is_on_hold(&self) -> bool {
        let reserved = self.status.conditions.of_type(condition::QUOTA_RESERVED);
        reserved.is_some_and(|reserved| reserved.reason == reason::ON_HOLD) || self.is("WaitingForReplacementPods")
    }

    pub fn stage(&self) -> Option<WorkloadStage> {
        self.usage_entry.as_ref().map(|entry| entry.stage)
    }

    /// `None` unless it is in a pending queue.
    pub fn queue_entry(&self) -> Option<&QueueEntry> {
        if let WorkloadLocation::Pending(_, entry) = &self.location { Some(entry) } else { None }
    }

    pub fn queue_order(&self, config: &Config) -> QueueOrder {
        let by_eviction = config.wait_for_pods_ready.requeuing_strategy.timestamp == RequeuingTimestamp::Eviction;
        let eviction = self.status.conditions.find_true(condition::EVICTED).filter(|evicted| {
            evicted.reason == reason::ADMISSION_CHECK || (evicted.reason == reason::PODS_READY_TIMEOUT && by_eviction)
        });
        let queued_at = eviction.map_or(self.spec.created, |evicted| evicted.last_transition_time.0).as_second();
        QueueOrder { priority: Reverse(self.spec.priority), queued_at, id: self.id }
    }

    pub fn sub_queue(&self, queue: &ClusterQueueInfo) -> SubQueueKey {
        queue.admission_fair_sharing.then(|| self.spec.local.clone())
    }

    /// `None` if its pod sets cannot be read, or break a limit.
    pub fn total_requests(&self, objects: &QueueObjects) -> Option<TotalRequests<'_>> {
        let defaults = objects.request_defaults(&self.spec.object.namespace);
        TotalRequests::of(self.spec.sets.as_ref().ok()?, &self.status.reclaimable_pods, &defaults).ok()
    }

    /// Since it was created or last requeued.
    pub fn seconds_queued(&self, now: Timestamp) -> f64 {
        seconds_between(self.since(condition::REQUEUED).unwrap_or(self.spec.created), now)
    }

    /// What its admission says, less the pods that are done. A figure that cannot be read counts as the largest.
    pub fn usage(&self) -> FlavorResourceAmounts {
        let mut usage = FlavorResourceAmounts::new();
        for assignment in self.admission().iter().flat_map(|admission| &admission.pod_set_assignments) {
            let set = self.spec.sets.iter().flat_map(|sets| sets.iter()).find(|set| set.name == assignment.name);
            let admitted = assignment.count.map(pod_count).or(set.map(|set| set.count)).unwrap_or(0);
            let remaining =
                set.map_or(admitted, |set| remaining_pods(&self.status.reclaimable_pods, &set.name, set.count));
            for (resource, quantity) in &assignment.resource_usage {
                let Some(flavor) = assignment.flavors.get(resource.as_str()) else { continue };
                let mut amount = Amount::parse(quantity).unwrap_or(MAX_QUANTITY).max(Amount::ZERO);
                if remaining < admitted && resource != JOBS {
                    amount = Amount::from_millis(amount.millis() / i128::from(admitted)).times(remaining);
                }
                usage.push(((Name::new(flavor), resource.clone()), amount));
            }
        }
        usage
    }
}
