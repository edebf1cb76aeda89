//! Matches the gated pods of one pod set to the places that its domains still have.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::api::kueue::TopologyRequest;
use crate::model::Name;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::topology::{DomainPath, DomainStatus, TasCache};

/// A pod and the domain to ungate it into, or `None` to evict it.
pub(super) type PodChange<'a> = (&'a Arc<PodInfo>, Option<DomainPath>);

/// How a pod set's pods are numbered.
#[derive(Clone)]
pub(super) struct RankLabels {
    index_label: Option<Name>,
    /// With the size of each group.
    group_label: Option<(Name, i64)>,
}

/// The domains of one pod set, in the order in which ranks fill them.
pub(super) struct Vacancies<'a> {
    domains: Vec<DomainVacancy<'a>>,
    by_path: BTreeMap<&'a DomainPath, usize>,
    rank_labels: &'a RankLabels,
}

struct DomainVacancy<'a> {
    path: &'a DomainPath,
    /// The rank after the domain's last.
    ranks_end: i64,
    /// How many more pods may be sent there. Negative if too many have been.
    open: i64,
    /// The same, going by the assignment alone.
    unfilled: i64,
}

/// A pod that has volumes of its own which not every node can use.
pub(super) struct PinnedPod<'a> {
    pub pod: &'a Arc<PodInfo>,
    /// One of those volumes' claims.
    pub claim: Name,
    pub volumes: Vec<&'a VolumeAffinity>,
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

impl DomainVacancy<'_> {
    /// Counts one more pod, and returns whether the assignment covers it.
    fn fill(&mut self) -> bool {
        self.open -= 1;
        self.unfilled -= 1;
        self.unfilled >= 0
    }
}

impl<'a> Vacancies<'a> {
    /// With `is_forced`, pods may also go where no capacity is reserved for them.
    pub fn new(statuses: impl Iterator<Item = DomainStatus<'a>>, rank_labels: &'a RankLabels, is_forced: bool) -> Self {
        let mut domains: Vec<DomainVacancy> = Vec::new();
        for domain in statuses {
            let open = domain.reserved + if is_forced { domain.unreserved } else { 0 };
            let ranks_end = domains.last().map_or(0, |last| last.ranks_end) + i64::from(domain.count);
            let unfilled = i64::from(domain.count) - i64::from(domain.bound);
            domains.push(DomainVacancy { path: domain.path, ranks_end, open: open.into(), unfilled });
        }
        let by_path = domains.iter().enumerate().map(|(position, domain)| (domain.path, position)).collect();
        Self { domains, by_path, rank_labels }
    }

    /// Counts a pod that has been sent to this domain, and returns whether the assignment covers it.
    pub fn fill(&mut self, path: &DomainPath) -> bool {
        self.by_path.get(path).is_some_and(|position| self.domains[*position].fill())
    }

    /// Sends that many fewer pods there. Returns how many it would have sent.
    pub fn close(&mut self, path: &DomainPath, pods: u32) -> u32 {
        let Some(domain) = self.by_path.get(path).map(|position| &mut self.domains[*position]) else { return 0 };
        let closed = domain.open.clamp(0, pods.into());
        domain.open -= closed;
        closed as u32
    }

    /// Closes one place for a pod that can use none: that of its rank, or else the last.
    pub fn close_for(&mut self, pod: &PodInfo) -> Option<&'a DomainPath> {
        let own = self.position_of(self.rank_labels.rank(pod)).filter(|position| self.domains[*position].open > 0);
        let position = own.or_else(|| self.domains.iter().rposition(|domain| domain.open > 0))?;
        self.domains[position].open -= 1;
        Some(self.domains[position].path)
    }

    fn position_of(&self, rank: Option<i64>) -> Option<usize> {
        let position = rank.map(|rank| self.domains.partition_point(|domain| domain.ranks_end <= rank));
        position.filter(|position| *position < self.domains.len())
    }

    /// Volumes come before ranks, and the pods with the least choice first. Returns the pods that found no place.
    pub fn assign_pinned<'p>(
        &mut self,
        pods: Vec<PinnedPod<'p>>,
        tas_cache: &TasCache,
        changes: &mut Vec<PodChange<'p>>,
    ) -> Vec<PinnedPod<'p>> {
        if pods.is_empty() {
            return pods;
        }
        let open = self.domains.iter().enumerate().filter(|(_, domain)| domain.open > 0);
        let open: Vec<(_, Vec<_>)> = open.map(|(at, domain)| (at, tas_cache.nodes_in(domain.path).collect())).collect();
        let mut choices = HashMap::<Vec<&VolumeAffinity>, Vec<usize>>::default();
        for PinnedPod { volumes, .. } in &pods {
            choices.entry(volumes.clone()).or_insert_with(|| {
                let usable =
                    open.iter().filter(|(_, nodes)| nodes.iter().any(|node| volumes.iter().all(|it| it.allows(node))));
                usable.map(|(position, _)| *position).collect()
            });
        }
        let mut ranked: Vec<_> =
            pods.into_iter().map(|it| (&choices[&it.volumes], self.rank_labels.rank(it.pod), it)).collect();
        ranked.sort_by_key(|(choice, rank, pinned)| (choice.len(), *rank, &pinned.pod.id.name));
        let mut unplaced = Vec::new();
        for (choice, rank, pinned) in ranked {
            let own = self.position_of(rank).filter(|position| choice.binary_search(position).is_ok());
            match own.iter().chain(choice).find(|position| self.domains[**position].open > 0) {
                Some(&position) => {
                    self.domains[position].fill();
                    changes.push((pinned.pod, Some(self.domains[position].path.clone())));
                }
                None => unplaced.push(pinned),
            }
        }
        unplaced
    }

    /// Ranks fill the domains in order. A pod without a rank, or whose domain is full, gets the first vacancy. Once some
    /// pods are done (`is_reduced`), the capacity that stays reserved is not tied to ranks.
    pub fn assign_by_rank<'p>(
        &mut self,
        pods: &[&'p Arc<PodInfo>],
        is_reduced: bool,
        changes: &mut Vec<PodChange<'p>>,
    ) {
        let mut ranked: Vec<_> = pods.iter().map(|pod| (self.rank_labels.rank(pod), *pod)).collect();
        ranked.sort_by_key(|(rank, pod)| (*rank, &pod.id.name));
        let mut rest = Vec::new();
        for (rank, pod) in ranked {
            match self.position_of(rank).map(|position| &mut self.domains[position]) {
                Some(domain) if domain.unfilled > 0 && (domain.open > 0 || !is_reduced) => {
                    if domain.open > 0 {
                        changes.push((pod, Some(domain.path.clone())));
                    }
                    domain.fill();
                }
                _ => rest.push(pod),
            }
        }
        let mut rest = rest.into_iter();
        for domain in &mut self.domains {
            for pod in rest.by_ref().take(domain.open.max(0) as usize) {
                domain.fill();
                changes.push((pod, Some(domain.path.clone())));
            }
        }
    }
}
