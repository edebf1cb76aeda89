//! Gives each of a gang's pods its domain, once the capacity there is reserved. Follows the topology ungater in Kueue's
//! `pkg/controller/tas`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::cluster_state::ClusterState;
use super::gangs::{AssignedPodSet, GangWorkload, PodsByUid};
use super::{MonotonicTime, PlacementAction};
use crate::api::kueue::TopologyRequest;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName, Uid};
use crate::topology::DomainPath;

/// A change to a pod that the informer has not shown by then is requested again.
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// Queueing replaces lost capacity well within this. After it pods are ungated regardless, to learn why they wait.
const MAX_GATING: Duration = Duration::from_secs(30);

/// A pod and the domain to ungate it into, or `None` to evict it.
type PodChange<'a> = (&'a Arc<PodInfo>, Option<DomainPath>);

#[derive(Clone, Default)]
pub(super) struct Ungater {
    /// The domain that each pod has been sent to, or `None` if it is being evicted; and when.
    sent: BTreeMap<Uid, (Option<DomainPath>, MonotonicTime)>,
    /// Since when each gang has had a pod that could not be given a domain.
    held_since: BTreeMap<NamespacedName, MonotonicTime>,
}

/// How a pod set's pods are numbered.
#[derive(Clone)]
pub(super) struct RankLabels {
    index_label: Option<Name>,
    /// With the size of each group.
    group_label: Option<(Name, i64)>,
}

/// One domain of a pod set.
struct DomainVacancy<'a> {
    path: &'a DomainPath,
    /// The rank after the domain's last.
    ranks_end: i64,
    /// How many more pods may be sent there. Negative if too many have been.
    open: i64,
    /// The same, going by the assignment alone.
    unfilled: i64,
}

impl RankLabels {
    pub fn of(request: Option<&TopologyRequest>, count: i32) -> Self {
        let label = request.and_then(|request| request.sub_group_index_label.as_ref());
        let groups = request.and_then(|request| request.sub_group_count).filter(|groups| *groups > 0);
        Self {
            index_label: request.and_then(|request| request.pod_index_label.as_deref()).map(Name::new),
            group_label: label.zip(groups).map(|(label, groups)| (Name::new(label), (count / groups).into())),
        }
    }

    fn rank(&self, pod: &PodInfo) -> Option<i64> {
        let number = |label: &Name| pod.labels.get(label)?.parse::<i32>().ok().map(i64::from);
        let before = self.group_label.as_ref().map_or(Some(0), |(label, size)| Some(number(label)? * size))?;
        Some(before + number(self.index_label.as_ref()?)? - i64::from(pod.rank_offset)).filter(|rank| *rank >= 0)
    }
}

impl Ungater {
    pub fn ungate(&mut self, cluster: &ClusterState, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        if !cluster.settings.ungates {
            return;
        }
        let mut changes = Vec::new();
        let mut held_since = BTreeMap::new();
        for (gang, workload, pods) in cluster.gangs.starting() {
            let since = self.held_since.get(gang).copied().unwrap_or(now);
            if self.plan_gang(cluster, gang, workload, pods, now >= since + MAX_GATING, &mut changes) {
                held_since.insert(gang.clone(), since);
            }
        }
        self.held_since = held_since;
        // The first request may still land, so the second must say the same.
        for (uid, (path, _)) in self.sent.extract_if(.., |_, (_, sent_at)| now >= *sent_at + RESEND_AFTER) {
            if let Some(pod) = cluster.pods.get(&uid).filter(|pod| pod.gated && !pod.deleting && path.is_some()) {
                changes.push((pod, path));
            }
        }
        for (pod, path) in changes {
            self.sent.insert(pod.uid().clone(), (path.clone(), now));
            actions.push(match path {
                Some(path) => PlacementAction::Ungate(pod.id.clone(), path),
                None => PlacementAction::EvictForReplacement(pod.id.clone()),
            });
        }
    }

    /// Adds the changes for one gang's unbound pods. Returns whether any pod stays gated.
    fn plan_gang<'a>(
        &self,
        cluster: &ClusterState,
        gang: &NamespacedName,
        workload: &GangWorkload,
        pods: &'a PodsByUid,
        is_overdue: bool,
        changes: &mut Vec<PodChange<'a>>,
    ) -> bool {
        let domains = || cluster.gangs.tas_cache().domain_statuses(gang);
        let has_started = domains().any(|domain| domain.bound > 0) || !pods.values().all(|pod| self.awaits_domain(pod));
        // A gang starts whole or not at all.
        let is_short = !has_started && domains().any(|domain| domain.unreserved > 0);
        let mut is_held = false;
        for set in &workload.pod_sets {
            let name = &set.template.name;
            let mut vacancies: Vec<DomainVacancy> = Vec::new();
            for domain in domains().filter(|domain| domain.set == name) {
                let open = match (is_overdue, is_short) {
                    (true, _) => domain.reserved + domain.unreserved,
                    (false, true) => 0,
                    (false, false) => domain.reserved,
                };
                let ranks_end = vacancies.last().map_or(0, |last| last.ranks_end) + i64::from(domain.count);
                let unfilled = i64::from(domain.count) - i64::from(domain.bound);
                vacancies.push(DomainVacancy { path: domain.path, ranks_end, open: open.into(), unfilled });
            }
            let is_member = |pod: &PodInfo| cluster.gangs.membership(&cluster.admitted, pod) == Ok(Some((gang, name)));
            let members = pods.values().filter(|pod| is_member(pod) && !cluster.pods.is_assigned(pod.uid()));
            let (gated, ungated): (Vec<_>, Vec<_>) = members.partition(|pod| self.awaits_domain(pod));
            let assigned = workload.admission.domains(name).unwrap_or_default();
            if let Some((levels, _)) = assigned.first() {
                self.count_ungated(&ungated, levels, &mut vacancies, changes);
            }
            let is_reduced = u64::from(set.remaining) < assigned.iter().map(|(_, pods)| u64::from(*pods)).sum();
            let ungating = assign_domains(set, is_reduced, &gated, &mut vacancies);
            is_held |= ungating.len() < gated.len();
            changes.extend(ungating);
        }
        is_held
    }

    fn awaits_domain(&self, pod: &PodInfo) -> bool {
        pod.gated && !self.sent.contains_key(pod.uid())
    }

    /// Counts the pods that have a domain already, and evicts those whose domain a new assignment has dropped.
    fn count_ungated<'a>(
        &self,
        pods: &[&'a Arc<PodInfo>],
        levels: &DomainPath,
        vacancies: &mut [DomainVacancy],
        changes: &mut Vec<PodChange<'a>>,
    ) {
        let mut by_path: BTreeMap<_, _> = vacancies.iter_mut().map(|vacancy| (vacancy.path, vacancy)).collect();
        for &pod in pods {
            let selected = |level: &Name| Some((level.clone(), pod.facts.node_requirement.selects(level)?.into()));
            let path = match self.sent.get(pod.uid()) {
                Some((path, _)) if pod.gated || path.is_none() => path.clone(),
                _ => levels.0.iter().map(|(level, _)| selected(level)).collect::<Option<_>>().map(DomainPath),
            };
            let Some(path) = path else { continue };
            if !by_path.get_mut(&path).is_some_and(|vacancy| vacancy.fill()) {
                changes.push((pod, None));
            }
        }
    }
}

impl DomainVacancy<'_> {
    /// Counts one more pod, and returns whether the assignment covers it.
    fn fill(&mut self) -> bool {
        self.open -= 1;
        self.unfilled -= 1;
        self.unfilled >= 0
    }
}

/// Ranks fill the domains in order. A pod without a rank, or whose domain is full, gets the first vacancy. Once some
/// pods are done (`is_reduced`), the capacity that stays reserved is not tied to ranks.
fn assign_domains<'a>(
    set: &AssignedPodSet,
    is_reduced: bool,
    pods: &[&'a Arc<PodInfo>],
    vacancies: &mut [DomainVacancy],
) -> Vec<PodChange<'a>> {
    let mut ranked: Vec<_> = pods.iter().map(|pod| (set.rank_labels.rank(pod), *pod)).collect();
    ranked.sort_by_key(|(rank, pod)| (*rank, &pod.id.name));
    let (mut changes, mut rest) = (Vec::new(), Vec::new());
    for (rank, pod) in ranked {
        let position = rank.map(|rank| vacancies.partition_point(|vacancy| vacancy.ranks_end <= rank));
        match position.and_then(|position| vacancies.get_mut(position)) {
            Some(vacancy) if vacancy.unfilled > 0 && (vacancy.open > 0 || !is_reduced) => {
                if vacancy.open > 0 {
                    changes.push((pod, Some(vacancy.path.clone())));
                }
                vacancy.fill();
            }
            _ => rest.push(pod),
        }
    }
    let open = vacancies.iter().flat_map(|vacancy| (0..vacancy.open).map(|_| Some(vacancy.path.clone())));
    changes.extend(rest.into_iter().zip(open));
    changes
}
