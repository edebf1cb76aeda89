//! All Workloads, and which of them have to be reconciled or written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::slices::SliceIndex;
use super::{
    ParsedPodSets, PodSetShape, SpecNames, WorkloadEvent, WorkloadEventKind, WorkloadId, WorkloadSpecInfo,
    WorkloadState, WorkloadWrite, seconds_between,
};
use crate::api::kueue::{self, Conditions, WorkloadStatus, condition, reason};
use crate::model::interner::Interner;
use crate::model::reason::QueueReason;
use crate::model::recent::RecentValues;
use crate::model::{Name, NamespacedName, ObjectId};

#[derive(Clone, Default)]
pub struct WorkloadStore {
    /// Clones of the store share each one until they change it.
    workloads: HashMap<WorkloadId, Arc<WorkloadState>>,
    ids: HashMap<NamespacedName, WorkloadId>,
    last_id: u64,
    /// Workloads with equal pod sets share one copy.
    shapes: HashSet<Arc<[PodSetShape]>>,
    names: Interner<SpecNames>,
    statuses: RecentValues<WorkloadStatus>,
    /// When to reconcile each Workload that has a `timer`.
    timers: BTreeSet<(Timestamp, WorkloadId)>,
    to_reconcile: BTreeSet<WorkloadId>,
    /// In the order of the decisions. It may repeat a Workload, or have one with nothing left to write.
    to_write: Vec<WorkloadId>,
    /// What others did to Workloads, and warnings that need no write.
    events: Vec<WorkloadEvent>,
    pub(super) slices: SliceIndex,
}

impl WorkloadStore {
    pub fn get(&self, id: WorkloadId) -> Option<&WorkloadState> {
        self.workloads.get(&id).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, id: WorkloadId) -> Option<&mut WorkloadState> {
        self.workloads.get_mut(&id).map(Arc::make_mut)
    }

    /// The two must differ.
    pub fn get_two_mut(&mut self, first: WorkloadId, second: WorkloadId) -> [Option<&mut WorkloadState>; 2] {
        self.workloads.get_disjoint_mut([&first, &second]).map(|workload| workload.map(Arc::make_mut))
    }

    pub fn find(&self, key: &NamespacedName) -> Option<&WorkloadState> {
        self.get(*self.ids.get(key)?)
    }

    /// An id that no Workload has or will have.
    pub fn new_id(&mut self) -> WorkloadId {
        self.last_id += 1;
        WorkloadId(self.last_id)
    }

    pub fn set(&mut self, object: &kueue::Workload, now: Timestamp) {
        let generation = object.metadata.generation;
        let sets = match self.find(&NamespacedName::from(&ObjectId::of(&object.metadata))).map(|known| &known.spec) {
            Some(known) if generation.is_some() && known.generation == generation && !known.read_only => {
                known.sets.clone()
            }
            _ => PodSetShape::parse_all(&object.spec.pod_sets).map(|sets| self.intern_shape(sets)),
        };
        self.put(object, WorkloadSpecInfo::of(object, sets, false), now);
    }

    pub fn set_unreadable(&mut self, metadata: &ObjectMeta, json: &Value, error: &str, now: Timestamp) {
        let object = kueue::Workload { metadata: metadata.clone(), ..salvage(json) };
        let sets = Err(Box::new(QueueReason::Unreadable { error: error.into() }));
        self.put(&object, WorkloadSpecInfo::of(&object, sets, true), now);
    }

    fn put(&mut self, object: &kueue::Workload, mut spec: WorkloadSpecInfo, now: Timestamp) {
        self.names.intern(&mut spec.names);
        let version = Name::new(object.metadata.resource_version.as_deref().unwrap_or_default());
        let id = *self.ids.entry(NamespacedName::from(&spec.object)).or_insert_with(|| {
            self.last_id += 1;
            WorkloadId(self.last_id)
        });
        if let Some(known) = self.get(id).filter(|known| known.spec.slice != spec.slice) {
            self.enqueue(self.related_slices(known));
        }
        match self.workloads.get_mut(&id).map(Arc::make_mut) {
            // A fresh list repeats versions that we know, and says nothing about the write in flight.
            Some(workload) if workload.version == version => return,
            Some(workload) => {
                let kinds = changes_by_others(workload, &object.status, now);
                self.events.extend(kinds.into_iter().map(|kind| workload.event(kind)));
                let old = workload.observe(spec, version, &object.status);
                self.release_shape(old.sets);
            }
            None => {
                self.workloads.insert(id, Arc::new(WorkloadState::new(id, spec, version, &object.status)));
            }
        }
        if let Some(workload) = self.workloads.get_mut(&id).map(Arc::make_mut) {
            workload.shrink_status(&mut self.statuses);
            self.slices.set(workload);
        }
        self.to_reconcile.insert(id);
    }

    pub fn remove(&mut self, id: WorkloadId) {
        self.set_timer(id, None);
        self.slices.remove(id);
        if let Some(workload) = self.workloads.remove(&id).map(Arc::unwrap_or_clone) {
            self.ids.remove(&NamespacedName::from(&workload.spec.object));
            self.release_shape(workload.spec.sets);
        }
    }

    fn intern_shape(&mut self, sets: Vec<PodSetShape>) -> Arc<[PodSetShape]> {
        self.shapes.get(&sets[..]).cloned().unwrap_or_else(|| {
            // A shape stays behind if a slice's successor still referred to it.
            if self.shapes.len() > 2 * self.workloads.len() {
                self.shapes.retain(|sets| Arc::strong_count(sets) > 1);
            }
            let sets = Arc::<[PodSetShape]>::from(sets);
            self.shapes.insert(sets.clone());
            sets
        })
    }

    fn release_shape(&mut self, sets: ParsedPodSets) {
        // The other reference is the one in `shapes`. While a clone of the store has more, the shape stays.
        if let Some(last) = sets.ok().filter(|sets| Arc::strong_count(sets) == 2) {
            self.shapes.remove(&last);
        }
    }

    #[cfg(test)]
    pub fn has_shapes(&self) -> bool {
        !self.shapes.is_empty()
    }

    pub fn enqueue(&mut self, ids: impl IntoIterator<Item = WorkloadId>) {
        self.to_reconcile.extend(ids);
    }

    pub fn enqueue_users_of(&mut self, runtime_class: &Name) {
        let uses = |sets: &[PodSetShape]| sets.iter().any(|set| set.runtime_class.as_ref() == Some(runtime_class));
        self.enqueue_where(|spec| spec.sets.as_deref().is_ok_and(uses));
    }

    pub fn enqueue_where(&mut self, is_affected: impl Fn(&WorkloadSpecInfo) -> bool) {
        let affected = self.workloads.values().filter(|workload| is_affected(&workload.spec));
        self.to_reconcile.extend(affected.map(|workload| workload.id));
    }

    /// The Workloads to reconcile: the enqueued ones, and those whose timer has run out.
    pub fn take_due(&mut self, now: Timestamp) -> BTreeSet<WorkloadId> {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.set_timer(id, None);
            self.to_reconcile.insert(id);
        }
        std::mem::take(&mut self.to_reconcile)
    }

    pub fn set_timer(&mut self, id: WorkloadId, due: Option<Timestamp>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|workload| workload.timer.as_deref() != due.as_ref())
        else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut Arc::make_mut(workload).timer, due.map(Box::new)) {
            self.timers.remove(&(*old, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn enqueue_write(&mut self, id: WorkloadId) {
        self.to_write.push(id);
    }

    pub fn take_writes(&mut self) -> Vec<WorkloadWrite> {
        self.to_write.drain(..).filter_map(|id| Arc::make_mut(self.workloads.get_mut(&id)?).take_write()).collect()
    }

    /// Keeps `to_write` bounded for a caller that never takes the writes.
    pub fn compact_writes(&mut self) {
        let mut seen = HashSet::default();
        self.to_write
            .retain(|id| self.workloads.get(id).is_some_and(|workload| !workload.is_saved()) && seen.insert(*id));
    }

    /// Returns the Workloads that had changes, which are to be reconciled again.
    pub fn discard_writes(&mut self) -> Vec<WorkloadId> {
        let mut ids = std::mem::take(&mut self.to_write);
        ids.retain(|id| self.get_mut(*id).is_some_and(WorkloadState::discard_changes));
        self.to_reconcile.extend(&ids);
        ids
    }

    /// For an event that no write goes with.
    pub fn record_event(&mut self, event: WorkloadEvent) {
        self.events.push(event);
    }

    pub fn take_events(&mut self) -> Vec<WorkloadEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn is_current(&self, write: &WorkloadWrite) -> bool {
        self.get(write.id).is_some_and(|workload| workload.version == write.version)
    }

    pub fn write_refused(&mut self, write: &WorkloadWrite, error: String, now: Timestamp) {
        if let Some(workload) = self.get_mut(write.id).filter(|workload| workload.version == write.version) {
            workload.write_refused(error, now);
            self.to_reconcile.insert(write.id);
        }
    }
}

fn changes_by_others(workload: &WorkloadState, new: &WorkloadStatus, now: Timestamp) -> Vec<WorkloadEventKind> {
    let old = workload.stored();
    let mut events = Vec::new();
    let began = |kind| new.conditions.find_true(kind).filter(|_| !old.conditions.is_true(kind));
    if began(condition::FINISHED).is_some() {
        events.push(WorkloadEventKind::Finished);
    }
    if began(condition::PODS_READY).is_some_and(|ready| ready.reason != reason::RECOVERED) {
        let since_admission = seconds_between(workload.since(condition::ADMITTED).unwrap_or(now), now);
        events.push(WorkloadEventKind::Ready { waited: workload.seconds_queued(now), since_admission });
    }
    let is_reserved = |status: &WorkloadStatus| status.admission.is_some() && !status.has_stale_admission();
    let released = is_reserved(old) && !is_reserved(new);
    if released && let Some(evicted) = new.conditions.find_true(condition::EVICTED) {
        let took = seconds_between(evicted.last_transition_time.0, now);
        events.push(WorkloadEventKind::Released { reason: evicted.reason.clone(), took });
    }
    events
}

/// The queue, the states and the usage of a Workload, each read on its own.
fn salvage(json: &Value) -> kueue::Workload {
    fn read<'a, T: Deserialize<'a> + Default>(value: &'a Value, path: &str) -> T {
        value.pointer(path).and_then(|part| T::deserialize(part).ok()).unwrap_or_default()
    }
    let items = |path| json.pointer(path).and_then(Value::as_array).into_iter().flatten();
    let mut workload = kueue::Workload::default();
    workload.spec.queue_name = read(json, "/spec/queueName");
    for item in items("/status/conditions").filter(|item| read::<&str>(item, "/status") == "True") {
        workload.status.conditions.push(kueue::new_condition(read(item, "/type"), true, "", "", Timestamp::UNIX_EPOCH));
    }
    let assignments = items("/status/admission/podSetAssignments").map(|item| kueue::PodSetAssignment {
        flavors: read::<BTreeMap<_, _>>(item, "/flavors").into_iter().collect(),
        resource_usage: read::<BTreeMap<_, _>>(item, "/resourceUsage").into_iter().collect(),
        ..Default::default()
    });
    let queue: Option<String> = read(json, "/status/admission/clusterQueue");
    workload.status.admission =
        queue.map(|cluster_queue| kueue::Admission { cluster_queue, pod_set_assignments: assignments.collect() });
    workload
}
