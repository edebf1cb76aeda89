//! What one version of a Workload says about its job, and how that continues the job's record.

use std::collections::BTreeMap;

use super::record::{End, Held, JobRecord, Outcome, PodSetSize, Run};
use super::{Second, second_of};
use crate::api::kueue::{Admission, Condition, Conditions, PodSet, Workload, condition, finalizer, reason};
use crate::api::{job, meta};
use crate::model::owners::job_of;
use crate::model::pod::PodShape;
use crate::model::resources::{JOBS, PODS};
use crate::model::slice::{is_past_slice, name_on_pods};
use crate::model::workload::{default_time_limit, pod_count, remaining_pods};
use crate::model::{Amount, Name, ObjectId};

const MAX_MESSAGE: usize = 200;
/// For a run whose end was not seen.
const EVICTED: &str = "Evicted";

#[derive(Clone, Debug)]
pub struct Observation {
    /// Without runs or an end.
    facts: JobRecord,
    pub(super) owner_uid: Name,
    /// The run under its present admission, which a finished Workload still shows.
    admitted: Option<Run>,
    /// Somebody has cleared the admission, and the conditions have yet to follow.
    is_releasing: bool,
    released_at: Option<Second>,
    past_seconds: Option<u32>,
    /// The reason of the eviction that is under way, or that it has not run since.
    eviction: Option<Name>,
    /// All that is left of an eviction after the next admission.
    requeued_for: Option<Name>,
    pub(super) end: Option<End>,
    has_finalizer: bool,
    pub(super) is_deleting: bool,
    pub(super) is_finished: bool,
}

impl Observation {
    /// `None` for a Workload that has neither run nor ended. Those are many, and their objects tell all about them.
    pub fn of(workload: &Workload) -> Option<Self> {
        let Workload { metadata, spec, status } = workload;
        let admitted = status.conditions.of_type(condition::ADMITTED);
        let (since, end) = (admitted.filter(|it| it.status == "True").map(time_of), end_of(workload));
        let past_seconds = status.accumulated_past_execution_time_seconds.map(|seconds| seconds.max(0).unsigned_abs());
        if admitted.is_none() && end.is_none() && past_seconds.is_none() {
            return None;
        }
        let admission = status.admission.as_ref().filter(|_| since.is_some());
        let (id, (kind, name)) = (ObjectId::of(metadata), job_of(metadata));
        let mut evictions = BTreeMap::<Name, u32>::new();
        for counted in status.scheduling_stats.iter().flat_map(|stats| &stats.evictions) {
            let is_vague = counted.reason == reason::DEACTIVATED && !counted.underlying_cause.is_empty();
            let count = evictions.entry(Name::new(if is_vague { &counted.underlying_cause } else { &counted.reason }));
            let count = count.or_default();
            *count = count.saturating_add(pod_count(counted.count));
        }
        let facts = JobRecord {
            uid: id.uid,
            namespace: id.namespace,
            kind: kind.into(),
            name: name.into(),
            workload: id.name,
            slice: if job::is_elastic(metadata) { name_on_pods(metadata).into() } else { Name::default() },
            user: job::submitter(metadata).unwrap_or_default().into(),
            local_queue: Name::new(&spec.queue_name),
            cluster_queue: status.admission.as_ref().map(|it| Name::new(&it.cluster_queue)).unwrap_or_default(),
            priority: spec.priority.unwrap_or(0),
            priority_class: spec.priority_class_ref.as_ref().map(|class| Name::new(&class.name)).unwrap_or_default(),
            limit_seconds: spec.maximum_execution_time_seconds.map(pod_count),
            default_limit_seconds: admitted.and_then(|it| default_time_limit(&it.message)?.as_secs().try_into().ok()),
            pod_sets: spec.pod_sets.iter().map(|set| size_of(set, admission)).collect(),
            submitted: metadata.creation_timestamp.as_ref().map_or(0, |time| second_of(time.0)),
            evictions,
            is_deactivated: !spec.active,
            ..JobRecord::default()
        };
        let run = |(start, admission): (Second, &Admission)| Run {
            start,
            queue: Name::new(&admission.cluster_queue),
            held: held(workload, admission),
            ..Run::default()
        };
        let cause = |it: &Condition| Name::new(it.reason.trim_start_matches(reason::DEACTIVATED_DUE_TO));
        let names_cause = |it: &&Condition| [reason::PREEMPTED, reason::NODE_FAILURES].contains(&it.reason.as_str());
        Some(Self {
            facts,
            owner_uid: meta::controller(metadata).map(|owner| Name::new(&owner.uid)).unwrap_or_default(),
            admitted: since.zip(admission).map(run),
            is_releasing: since.is_some() && admission.is_none(),
            released_at: admitted.filter(|_| since.is_none()).map(time_of),
            past_seconds,
            eviction: status.conditions.find_true(condition::EVICTED).map(cause),
            requeued_for: status.conditions.of_type(condition::REQUEUED).filter(names_cause).map(cause),
            end,
            has_finalizer: metadata.finalizers.iter().flatten().any(|name| name == finalizer::RESOURCE_IN_USE),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_finished: workload.is_finished(),
        })
    }

    pub fn namespace(&self) -> &Name {
        &self.facts.namespace
    }

    pub fn has_finalizer(&self) -> bool {
        self.has_finalizer
    }

    pub fn uid(&self) -> &crate::model::Uid {
        &self.facts.uid
    }

    /// Brings a record that has no end up to date. Versions of the Workload may have been missed.
    pub(super) fn continue_record(&self, record: &mut JobRecord, now: Second) {
        self.update_facts(record);
        if !self.is_releasing {
            self.close_past_run(record, now);
            record.past_seconds = self.past_seconds.unwrap_or(0);
        }
        match (&self.admitted, record.runs.last_mut()) {
            (Some(run), Some(last)) if last.start == run.start && last.end.is_none() => {
                if self.end.is_none() && *last.last_held() != run.held {
                    let at = now.max(last.resizes.last().map_or(last.start, |(at, _)| *at));
                    last.resizes.push((at, run.held.clone()));
                }
            }
            // Its job is known to have ended, and the Workload has yet to say so.
            (Some(run), Some(last)) if last.start == run.start && last.evicted.is_empty() => {}
            (Some(run), Some(last)) if last.end > Some(run.start) => {}
            (Some(run), _) => record.runs.push(run.clone()),
            (None, _) => {}
        }
        if let Some(end) = &self.end {
            // A job that completes while it is being evicted has lost nothing.
            let eviction = self.eviction.clone().filter(|_| end.outcome != Outcome::Succeeded);
            end_record(record, end.clone(), eviction);
        }
    }

    fn update_facts(&self, record: &mut JobRecord) {
        let (before, facts) = (std::mem::take(record), self.facts.clone());
        // Owners are taken off a Workload that is orphaned.
        let keeps_name = !before.kind.is_empty() && facts.kind == "Workload";
        let keeps_size = !before.runs.is_empty() && self.admitted.is_none();
        *record = JobRecord {
            kind: if keeps_name { before.kind } else { facts.kind },
            name: if keeps_name { before.name } else { facts.name },
            cluster_queue: if facts.cluster_queue.is_empty() { before.cluster_queue } else { facts.cluster_queue },
            pod_sets: if keeps_size { before.pod_sets } else { facts.pod_sets },
            default_limit_seconds: facts.default_limit_seconds.or(before.default_limit_seconds),
            runs: before.runs,
            unlisted: before.unlisted,
            past_seconds: before.past_seconds,
            nodes: before.nodes,
            has_more_nodes: before.has_more_nodes,
            ..facts
        };
    }

    /// Ends the record's run if the Workload has left it, and adds one for time that it ran unseen.
    fn close_past_run(&self, record: &mut JobRecord, now: Second) {
        let next_start = self.admitted.as_ref().map(|run| run.start);
        let latest = self.released_at.or(next_start).unwrap_or(now);
        let gained = self.past_seconds.and_then(|past| past.checked_sub(record.past_seconds));
        let current = self.eviction.clone().filter(|_| self.admitted.is_none());
        let cause = current.or(self.requeued_for.clone()).unwrap_or(EVICTED.into());
        // A slice inherits the time of those before it.
        let unseen = gained.filter(|seconds| *seconds > 0 && record.slice.is_empty());
        match record.runs.last_mut() {
            Some(last) if Some(last.start) == next_start => {}
            Some(last) if last.end.is_none() => {
                let end = gained.map_or(latest, |seconds| last.start.saturating_add(seconds).min(latest));
                (last.end, last.evicted) = (Some(end.max(last.start)), cause);
            }
            last => {
                let Some(seconds) = unseen else { return };
                let start = latest.saturating_sub(seconds).max(last.as_ref().and_then(|run| run.end).unwrap_or(0));
                let (queue, held) = match last.as_deref().or(self.admitted.as_ref()) {
                    Some(like) => (like.queue.clone(), like.held.clone()),
                    None => (record.cluster_queue.clone(), without_flavors(&record.pod_sets)),
                };
                let run = Run { start, end: Some(latest), queue, held, resizes: Vec::new(), evicted: cause };
                record.runs.extend(Some(run).filter(|_| start < latest));
            }
        }
    }
}

pub(super) fn end_record(record: &mut JobRecord, mut end: End, eviction: Option<Name>) {
    if let Some(last) = record.runs.last_mut().filter(|run| run.end.is_none()) {
        end.at = end.at.max(last.start);
        (last.end, last.evicted) = (Some(end.at), eviction.unwrap_or_default());
    }
    if record.has_timed_out() && end.outcome != Outcome::Succeeded {
        end.outcome = Outcome::TimedOut;
    }
    record.end = Some(end);
}

fn time_of(condition: &Condition) -> Second {
    second_of(condition.last_transition_time.0)
}

fn end_of(workload: &Workload) -> Option<End> {
    let deleted = workload.metadata.deletion_timestamp.as_ref().map(|time| second_of(time.0));
    let Some(finished) = workload.status.conditions.find_true(condition::FINISHED) else {
        return Some(End { at: deleted?, outcome: Outcome::Deleted, message: String::new() });
    };
    let outcome = match finished.reason.as_str() {
        _ if is_past_slice(workload) => Outcome::Replaced,
        reason::OWNER_NOT_FOUND => Outcome::Deleted,
        reason::SUCCEEDED => Outcome::Succeeded,
        reason::FAILED | reason::FAILED_TO_START | reason::OUT_OF_SYNC => Outcome::Failed,
        _ => Outcome::Unknown,
    };
    let at = deleted.map_or(time_of(finished), |deleted| deleted.min(time_of(finished)));
    Some(End::new(at, outcome, &finished.message))
}

impl End {
    /// Only a failure's message is worth its bytes.
    pub fn new(at: Second, outcome: Outcome, message: &str) -> Self {
        let kept = if matches!(outcome, Outcome::Failed | Outcome::Unknown) { MAX_MESSAGE } else { 0 };
        Self { at, outcome, message: message[..message.floor_char_boundary(kept)].into() }
    }
}

fn units(quantity: &crate::api::quantity::Quantity) -> f64 {
    Amount::parse(quantity).unwrap_or_default().max(Amount::ZERO).as_f64()
}

/// As it was admitted, which includes defaults and overhead, or else as its template says.
fn size_of(set: &PodSet, admission: Option<&Admission>) -> PodSetSize {
    let mut assignments = admission.into_iter().flat_map(|admission| &admission.pod_set_assignments);
    let Some(assigned) = assignments.find(|it| it.name == set.name) else {
        let total =
            set.template.view().ok().and_then(|view| PodShape::parse(&view.spec).ok()).unwrap_or_default().total;
        let requests = total.iter().map(|(name, amount)| (name.clone(), amount.as_f64())).collect();
        return PodSetSize { count: pod_count(set.count), requests };
    };
    let count = pod_count(assigned.count.unwrap_or(set.count));
    let of_pods = assigned.resource_usage.iter().filter(|(name, _)| *name != JOBS && *name != PODS);
    let each = |all| super::rounded(units(all) / f64::from(count.max(1)), 3);
    PodSetSize { count, requests: of_pods.map(|(name, all)| (name.clone(), each(all))).collect() }
}

/// The quota of its admission, less that of the pods that are done.
fn held(workload: &Workload, admission: &Admission) -> Held {
    let mut amounts = BTreeMap::<_, f64>::new();
    for assigned in &admission.pod_set_assignments {
        let wanted = workload.spec.pod_sets.iter().find(|set| set.name == assigned.name).map(|set| set.count);
        let admitted = pod_count(assigned.count.or(wanted).unwrap_or(0));
        let left = |count| remaining_pods(&workload.status.reclaimable_pods, &assigned.name, pod_count(count));
        let remaining = wanted.map_or(admitted, left);
        for (resource, quantity) in &assigned.resource_usage {
            let Some(flavor) = assigned.flavors.get(resource.as_str()) else { continue };
            let amount = match remaining < admitted && resource != JOBS {
                true => units(quantity) * f64::from(remaining) / f64::from(admitted),
                false => units(quantity),
            };
            *amounts.entry((Name::new(flavor), resource.clone())).or_default() += amount;
        }
    }
    amounts.into_iter().map(|((flavor, resource), amount)| (flavor, resource, amount)).collect()
}

fn without_flavors(sets: &[PodSetSize]) -> Held {
    PodSetSize::total(sets).into_iter().map(|(resource, amount)| (Name::default(), resource, amount)).collect()
}

impl PodSetSize {
    pub fn total(sets: &[Self]) -> super::ResourceAmounts {
        let mut total = super::ResourceAmounts::new();
        for set in sets {
            for (resource, amount) in &set.requests {
                let sum = total.entry(resource.clone()).or_default();
                *sum = super::rounded(*sum + amount * f64::from(set.count), 3);
            }
        }
        total
    }
}
