//! Gives each of a gang's pods its domain, once the room there is sure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::gangs::AssignedPodSet;
use super::{MonotonicTime, PlacementAction, PlacementCore};
use crate::api::kueue::TopologyRequest;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName};
use crate::topology::DomainPath;

/// A change to a pod that the watch has not shown by then is asked for again.
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// The queues replan lost room well within this. After it pods go to the scheduler regardless, to be told why they wait.
const MAX_GATING: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(super) struct Ungater {
    /// By UID: the domain that a pod has been sent to, or `None` if it is being evicted; and when.
    sent: BTreeMap<Name, (Option<DomainPath>, MonotonicTime)>,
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
struct DomainVacancy {
    path: DomainPath,
    /// The rank after its last.
    ranks_end: i64,
    /// How many more pods may be sent there. Negative if too many have been.
    open: i64,
    /// The same, going by the assignment alone.
    unfilled: i64,
}

impl RankLabels {
    pub fn of(request: Option<&TopologyRequest>, count: i32) -> Self {
        let groups =
            request.and_then(|it| it.sub_group_index_label.as_ref().zip(it.sub_group_count.filter(|n| *n > 0)));
        Self {
            index_label: request.and_then(|request| request.pod_index_label.as_deref()).map(Name::new),
            group_label: groups.map(|(label, groups)| (Name::new(label), (count / groups).into())),
        }
    }

    fn rank(&self, pod: &PodInfo) -> Option<i64> {
        let number = |label: &Name| pod.labels.get(label)?.parse::<i32>().ok().map(i64::from);
        let before = self.group_label.as_ref().map_or(Some(0), |(label, size)| Some(number(label)? * size))?;
        Some(before + number(self.index_label.as_ref()?)? - i64::from(pod.rank_offset)).filter(|rank| *rank >= 0)
    }
}

impl PlacementCore {
    pub(super) fn ungate(&mut self, now: MonotonicTime) {
        let (gangs, mut moves, mut held) = (&self.gangs, Vec::new(), BTreeMap::new());
        let admitted = gangs.workloads.iter().filter(|(_, record)| record.admitted && self.settings.ungates);
        for (key, record, pods) in admitted.filter_map(|(key, record)| Some((key, record, gangs.unbound.get(key)?))) {
            let since = gangs.ungater.held_since.get(key).copied().unwrap_or(now);
            let has_started = gangs.topology.domain_statuses(key).any(|place| place.bound > 0)
                || pods.values().any(|pod| !pod.gated || gangs.ungater.sent.contains_key(pod.uid()));
            // A gang starts whole or not at all.
            let is_short = !has_started && gangs.topology.domain_statuses(key).any(|place| place.unreserved > 0);
            let (before, mut gated) = (moves.len(), 0);
            for set in &record.sets {
                let is_member = |pod: &&Arc<PodInfo>| self.membership(pod) == Ok(Some((key, &set.reserved.name)));
                let is_reserved = |pod: &&Arc<PodInfo>| self.pods.get(pod.uid()).is_some_and(|it| !it.nodes.is_empty());
                let members: Vec<_> = pods.values().filter(is_member).filter(|pod| !is_reserved(pod)).collect();
                gated += members.iter().filter(|pod| pod.gated && !gangs.ungater.sent.contains_key(pod.uid())).count();
                let mut openings = self.openings(key, set, is_short, now >= since + MAX_GATING);
                moves.extend(self.strays(set, &members, &mut openings).into_iter().map(|pod| (pod, None)));
                moves.extend(self.allot(set, &members, &mut openings));
            }
            if gated > moves[before..].iter().filter(|(_, path)| path.is_some()).count() {
                held.insert(key.clone(), since);
            }
        }
        let gating = &mut self.gangs.ungater;
        gating.held_since = held;
        // The first request may still land, so the second must say the same.
        for (uid, (path, _)) in gating.sent.extract_if(.., |_, (_, at)| now >= *at + RESEND_AFTER) {
            let unmoved =
                self.pods.get(&uid).map(|it| it.pod.clone()).filter(|pod| pod.gated && !pod.deleting && path.is_some());
            moves.extend(unmoved.map(|pod| (pod, path)));
        }
        for (pod, path) in moves {
            gating.sent.insert(pod.uid().clone(), (path.clone(), now));
            self.effects.push(match path {
                Some(path) => PlacementAction::Ungate(pod.id.clone(), path),
                None => PlacementAction::EvictForReplacement(pod.id.clone()),
            });
        }
    }

    fn openings(
        &self,
        key: &NamespacedName,
        set: &AssignedPodSet,
        is_short: bool,
        is_overdue: bool,
    ) -> Vec<DomainVacancy> {
        let mut ranks_end = 0;
        let places =
            self.gangs.topology.domain_statuses(key).filter(|place| *place.set == set.reserved.name).map(|place| {
                ranks_end += i64::from(place.count);
                let open = match (is_overdue, is_short) {
                    (true, _) => place.reserved + place.unreserved,
                    (false, true) => 0,
                    (false, false) => place.reserved,
                };
                let unfilled = i64::from(place.count) - i64::from(place.bound);
                DomainVacancy { path: place.path.clone(), ranks_end, open: open.into(), unfilled }
            });
        places.collect()
    }

    /// Counts the pods that have a domain already, and returns those whose domain a new plan has dropped.
    fn strays(
        &self,
        set: &AssignedPodSet,
        members: &[&Arc<PodInfo>],
        openings: &mut [DomainVacancy],
    ) -> Vec<Arc<PodInfo>> {
        let Some((DomainPath(levels), _)) = set.reserved.domains.first() else { return Vec::new() };
        let positions: BTreeMap<_, _> =
            openings.iter().enumerate().map(|(index, it)| (it.path.clone(), index)).collect();
        let domain_of = |pod: &PodInfo| match self.gangs.ungater.sent.get(pod.uid()) {
            Some((None, _)) => None,
            Some((path, _)) if pod.gated => path.clone(),
            _ if pod.gated => None,
            _ => {
                let selected = |level: &Name| Some((level.clone(), pod.facts.node_requirement.selects(level)?.into()));
                levels.iter().map(|(level, _)| selected(level)).collect::<Option<_>>().map(DomainPath)
            }
        };
        let mut is_stray = |path: DomainPath| {
            positions.get(&path).map(|index| &mut openings[*index]).is_none_or(|opening| {
                (opening.open, opening.unfilled) = (opening.open - 1, opening.unfilled - 1);
                opening.unfilled < 0
            })
        };
        members.iter().filter(|pod| domain_of(pod).is_some_and(&mut is_stray)).map(|pod| Arc::clone(pod)).collect()
    }

    /// Ranks fill the domains in order. A pod without a rank, or whose domain is taken, gets the first free place.
    fn allot(
        &self,
        set: &AssignedPodSet,
        members: &[&Arc<PodInfo>],
        openings: &mut [DomainVacancy],
    ) -> Vec<(Arc<PodInfo>, Option<DomainPath>)> {
        let gated = members.iter().filter(|pod| pod.gated && !self.gangs.ungater.sent.contains_key(pod.uid()));
        let mut ranked: Vec<_> = gated.map(|pod| (set.ranking.rank(pod), *pod)).collect();
        ranked.sort_by_key(|(rank, pod)| (*rank, &pod.id.name));
        let (mut moves, mut rest, is_reduced) = (Vec::new(), Vec::new(), set.reserved.remaining < set.reserved.count());
        for (rank, pod) in ranked {
            let own = rank.map(|rank| openings.partition_point(|opening| opening.ranks_end <= rank));
            // Once pods are done, the places that are kept are not tied to ranks.
            let is_free = |opening: &&mut DomainVacancy| opening.unfilled > 0 && (opening.open > 0 || !is_reduced);
            match own.and_then(|index| openings.get_mut(index)).filter(is_free) {
                Some(opening) => {
                    moves.extend((opening.open > 0).then(|| (pod.clone(), Some(opening.path.clone()))));
                    (opening.open, opening.unfilled) = (opening.open - 1, opening.unfilled - 1);
                }
                None => rest.push(pod.clone()),
            }
        }
        let free = openings.iter().flat_map(|opening| (0..opening.open).map(|_| Some(opening.path.clone())));
        moves.extend(rest.into_iter().zip(free));
        moves
    }
}
