//! Gives a new place to the pods of an admitted gang that cannot run where they are assigned, or evicts its Workload.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::replica_sets::replica_set_of;
use super::{GRACE_AFTER_START, GangUpdate, TasState, admitted_requests, assign};
use crate::api::kueue::{Conditions, condition, reason};
use crate::model::NamespacedName;
use crate::queueing::cache::QueueObjects;
use crate::queueing::workload::{WorkloadEventKind, WorkloadState, after, lifecycle};
use crate::topology::{GangAdmission, GangReport, Misplaced, MisplacedCause, PodSetRules, TasAssignment, TasRequest};

/// The underlying cause of an eviction for pods that the scheduler would not place.
const UNSCHEDULABLE: &str = "Unschedulable";
/// How often refused pods are moved before the cause counts as one that no domain mends.
const MAX_MOVES: u32 = 3;
/// The first back-off after such an eviction, if there is a domain left to try and if not. Each further one is doubled.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const FIRST_BACKOFF_WITHOUT_CHOICE: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(10 * 60);

pub(super) fn is_refusal(misplaced: &Misplaced) -> bool {
    matches!(misplaced.cause, MisplacedCause::Refused { .. })
}

impl TasState {
    /// What placement has said about the Workload's present assignment.
    fn current_report(&self, workload: &WorkloadState) -> Option<&Arc<GangReport>> {
        let report = self.reports.get(&workload.pods_key())?;
        GangAdmission::of(workload.status())?.has_domains_of(&report.admission).then_some(report)
    }

    pub(super) fn misplaced(&self, workload: &WorkloadState) -> &[Misplaced] {
        let report = self.reports.get(&workload.pods_key());
        let report = report.filter(|it| !it.review.misplaced.is_empty()).and_then(|_| self.current_report(workload));
        report.map_or(&[], |report| &report.review.misplaced)
    }

    pub(super) fn replan(
        &mut self,
        workload: &mut WorkloadState,
        objects: &QueueObjects,
        has_started: bool,
        now: Timestamp,
    ) -> GangUpdate {
        let key = workload.pods_key();
        let report = self.current_report(workload).cloned();
        let misplaced = report.as_ref().map_or(&[][..], |report| &report.review.misplaced);
        let is_refused = misplaced.iter().any(is_refusal);
        if is_refused {
            workload.observed.get_or_insert_default().note_refusals(misplaced.iter().filter(|it| is_refusal(it)), now);
        }
        let Some(what) = self.describe_trouble(workload, objects, misplaced) else { return GangUpdate::None };
        let requests = admitted_requests(workload, objects, |set| set.topology_assignment.is_some());
        let in_part = || self.repair_in_part(&key, &requests, report.as_deref(), is_refused);
        let is_movable = !has_started && report.as_ref().is_some_and(|report| !report.has_ungated);
        let as_a_whole = || is_movable.then(|| self.cache.reassign(&key, &requests)).flatten();
        let found = match is_refused {
            true if must_requeue(workload, misplaced) => None,
            false if is_movable && requests.iter().any(|request| request.requirements.rules.is_some()) => as_a_whole(),
            _ => in_part().or_else(as_a_whole),
        };
        // The same assignment again would fail again.
        let found = found.filter(|found| misplaced.is_empty() || report.as_ref().is_some_and(|it| differs(found, it)));
        if let Some(found) = &found {
            let Some(admission) = &mut workload.edit().admission else { return GangUpdate::None };
            assign(admission, found);
            if let Some(observed) = &mut workload.observed {
                observed.moves += u32::from(is_refused);
            }
            let message = match is_refused {
                true => format!("Its pods have a new place. {what}"),
                false => format!("{what}; they have a new place"),
            };
            workload.record_event(WorkloadEventKind::Warning { reason: "Replanned", message });
        } else if has_started && (workload.is_growing() || !self.reports.get(&key).is_some_and(|it| it.is_awaited)) {
            // No pod waits for that capacity, which may be that of one that is done. Or the pods that wait are new ones,
            // for which those that run are not stopped.
            self.lost_capacity.insert(workload.id, after(now, GRACE_AFTER_START));
            return self.list_unhealthy_nodes(workload);
        } else {
            let message = match is_refused {
                true => what,
                false => format!("{what}, and no other place meets its topology request, so it is queued again"),
            };
            if !misplaced.is_empty() {
                let has_choice = !is_refused || self.has_untried_place(&key, &requests);
                let first = if has_choice { FIRST_BACKOFF } else { FIRST_BACKOFF_WITHOUT_CHOICE };
                back_off(workload, first, now);
                self.replica_sets.record(workload, misplaced, first, &message, now);
            }
            let cause = if misplaced.is_empty() { "" } else { UNSCHEDULABLE };
            lifecycle::evict(workload, reason::NODE_FAILURES, cause, &message, now);
            self.check_until_saved(workload, now);
        }
        workload.edit().unhealthy_nodes.clear();
        GangUpdate::Assignment(found)
    }

    /// `None` if nothing is wrong.
    fn describe_trouble(
        &self,
        workload: &WorkloadState,
        objects: &QueueObjects,
        misplaced: &[Misplaced],
    ) -> Option<String> {
        if let Some(Misplaced { path, pod, cause, .. }) = misplaced.iter().min_by_key(|it| !is_refusal(it)) {
            let pods: u64 = misplaced.iter().map(|it| u64::from(it.pods)).sum();
            return Some(match cause {
                MisplacedCause::Rule(rule) => {
                    format!("{pods} of its pods cannot run as assigned, first in {path} ({rule})")
                }
                MisplacedCause::Refused { message, .. } => {
                    let pod = pod.as_deref().unwrap_or_default();
                    format!(
                        "The scheduler cannot place its pod {pod} in {path}: {}",
                        message.trim_end_matches(['.', ' '])
                    )
                }
            });
        }
        let key = workload.pods_key();
        let lost: Vec<_> = self.cache.domain_statuses(&key).filter(|domain| domain.unreserved > 0).collect();
        let (first, pods) = (lost.first()?, lost.iter().map(|domain| u64::from(domain.unreserved)).sum::<u64>());
        let set = workload.spec.sets.iter().flat_map(|sets| sets.iter()).find(|set| set.name == *first.set);
        let defaults = objects.request_defaults(&key.namespace);
        Some(match workload.observed.as_ref().zip(set) {
            Some((observed, set)) if observed.exceeds_template(set, &defaults) => {
                format!(
                    "Its pods request more than their template, and {pods} of them lack room, first in {}",
                    first.path
                )
            }
            _ => format!("The room for {pods} of its pods is gone, first in {}", first.path),
        })
    }

    /// Moves only the pods that are misplaced or have no capacity.
    fn repair_in_part(
        &self,
        key: &NamespacedName,
        requests: &[TasRequest],
        report: Option<&GangReport>,
        is_refused: bool,
    ) -> Option<TasAssignment> {
        let misplaced = report.map_or(&[][..], |report| &report.review.misplaced);
        let named: BTreeSet<_> = misplaced.iter().filter_map(|it| it.pod.as_ref()).collect();
        let mut requests = requests.to_vec();
        for request in requests.iter_mut().filter(|request| request.requirements.rules.is_some()) {
            let Some(rules) = &mut Arc::make_mut(&mut request.requirements).rules else { continue };
            let PodSetRules { own_claims, refused, .. } = Arc::make_mut(rules);
            let waiting = report.iter().flat_map(|report| &report.review.claims).filter(|it| it.set == request.name);
            let moving = waiting.filter(|it| named.is_empty() || named.contains(&it.pod));
            *own_claims = moving.map(|it| it.claims.clone()).collect();
            refused.retain(|_| is_refused);
        }
        let found = self.cache.repair_misplaced(key, &requests, misplaced)?;
        let lost = self.cache.domain_statuses(key).filter(|domain| domain.unreserved > 0).map(|domain| domain.set);
        let mut sets = lost.chain(misplaced.iter().map(|it| &it.set));
        sets.all(|set| !found.domains(set).is_empty()).then_some(found)
    }

    /// Whether it would fit now without any domain in which it has been refused.
    fn has_untried_place(&self, key: &NamespacedName, requests: &[TasRequest]) -> bool {
        self.cache.reassign(key, requests).is_some_and(|found| {
            requests.iter().all(|request| {
                let refused = request.requirements.rules.as_ref().map_or(&[][..], |rules| &rules.refused);
                found.domains(&request.name).iter().all(|(path, _)| !refused.contains(path))
            })
        })
    }
}

/// Moving a pod means evicting it, which a Job counts as a failure. Suspending it does not, and loses little at its start.
/// The Workload of a ReplicaSet's pod would end with that pod.
fn must_requeue(workload: &WorkloadState, misplaced: &[Misplaced]) -> bool {
    let ready = workload.status().conditions.of_type(condition::PODS_READY);
    let has_run = workload.continues_a_run()
        || ready.is_some_and(|ready| ready.status == "True" || ready.reason == reason::WAIT_FOR_RECOVERY);
    let can_be_suspended =
        misplaced.iter().any(|it| matches!(it.cause, MisplacedCause::Refused { is_managed: false, .. }));
    (can_be_suspended && !has_run)
        || replica_set_of(workload).is_some()
        || workload.observed.as_ref().is_some_and(|observed| observed.moves >= MAX_MOVES)
}

fn differs(found: &TasAssignment, report: &GangReport) -> bool {
    report.review.misplaced.iter().any(|it| report.admission.domains(&it.set) != Some(found.domains(&it.set)))
}

pub(super) fn backoff_after(earlier: u32, first: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(earlier)).min(MAX_BACKOFF)
}

/// The count of earlier evictions is in the status, so the back-off keeps growing under a new leader.
fn back_off(workload: &mut WorkloadState, first: Duration, now: Timestamp) {
    let counts = workload.status().scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let earlier = counts.filter(|it| it.underlying_cause == UNSCHEDULABLE).map(|it| it.count).max().unwrap_or(0);
    lifecycle::back_off(workload, after(now, backoff_after(earlier.max(0).unsigned_abs(), first)));
    if let Some(observed) = &mut workload.observed {
        observed.moves = 0;
    }
}
