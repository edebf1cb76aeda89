//! Decides, for each pod in the checkpoints, whether it is being admitted, admitted, or ended.
//!
//! Its three sources must be read in this order: the API's pods, the checkpoints, the kubelet's list. A pod that had
//! started in the first is then whole in the second, and a pod in the second that is missing from the third has ended.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::checkpoints::ContainerHoldings;
use super::pod_resources::{Container, Pod, Topology};
use super::stores::Store;
use crate::api::cpu_set::CpuSet;
use crate::api::meta::{ObjectId, annotation};
use crate::api::node_report::{MemoryBlock, ReportedAllocation, ReportedPod, ReportedPodState};
use crate::api::pod::{MIRROR_ANNOTATION, PodView};
use crate::api::{Name, Uid};

/// No admission pauses this long between two steps. It matters only for a pod that the API does not show.
const MAX_ADMISSION_STEP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct LocalPod {
    /// With the UID that the kubelet uses, which for a static pod is not its mirror's.
    id: ObjectId,
    /// The kubelet's admission has run.
    started: bool,
    terminal: bool,
    is_mirror: bool,
    always_reported: bool,
    plain_init_containers: Vec<Name>,
}

impl LocalPod {
    pub fn of(pod: &PodView) -> Self {
        let (mut id, static_uid) = (ObjectId::of(&pod.metadata), annotation(&pod.metadata, MIRROR_ANNOTATION));
        id.uid = static_uid.map_or(id.uid, Uid::new);
        let plain = pod.spec.init_containers.iter().filter(|container| !container.is_sidecar());
        Self {
            id,
            started: pod.status.start_time.is_some(),
            terminal: pod.is_terminal(),
            is_mirror: static_uid.is_some(),
            always_reported: pod.is_always_reported(),
            plain_init_containers: plain.map(|container| container.name.clone()).collect(),
        }
    }

    fn is_running(&self) -> bool {
        self.started && !self.terminal
    }

    fn is(&self, listed: &Pod) -> bool {
        self.id.name == listed.name && self.id.namespace == listed.namespace
    }

    fn held(&self, state: ReportedPodState, mut containers: ContainerHoldings) -> ReportedPod {
        for (name, holding) in &mut containers {
            holding.init = self.plain_init_containers.contains(name);
        }
        ReportedPod { namespace: self.id.namespace.clone(), name: self.id.name.clone(), state, containers }
    }
}

pub(super) struct PodSources<'a> {
    pub api: &'a Store<LocalPod>,
    pub checkpoints: &'a BTreeMap<Uid, ContainerHoldings>,
    /// Empty while the kubelet is down.
    pub listed: &'a [Pod],
    /// Before Kubernetes 1.34, the list keeps a finished pod until its object goes.
    pub lists_finished_pods: bool,
}

/// What the agent has learnt during one run of the kubelet.
#[derive(Default)]
pub(super) struct PodTracker {
    /// The running pods that this kubelet has listed. It lists none until it has fetched them again after a restart.
    once_listed: BTreeSet<Uid>,
    caught_up: bool,
    /// Checkpoint entries of pods that the API has not shown. `None` before the first read.
    unknown_pods: Option<BTreeMap<Uid, UnknownPod>>,
}

struct UnknownPod {
    holdings: ContainerHoldings,
    unchanged_since: Instant,
    /// The pod was in the checkpoints at the first read, so it may have ended long ago.
    inherited: bool,
}

impl PodTracker {
    pub fn update(&mut self, sources: &PodSources, now: Instant) -> BTreeMap<Uid, ReportedPod> {
        self.note_listed(sources);
        let mut pods = BTreeMap::new();
        // A static pod whose mirror was replaced is both present and deleted.
        let known = sources.api.objects.values().map(|pod| (pod, false));
        for (pod, deleted) in known.chain(sources.api.deleted.iter().map(|pod| (pod, true))) {
            let holdings = sources.checkpoints.get(&pod.id.uid);
            if pods.contains_key(&pod.id.uid) || holdings.is_none() && (deleted || !pod.always_reported) {
                continue;
            }
            let state = self.state(pod, deleted, sources);
            if holdings.is_some() || state == ReportedPodState::Admitted && !pod.terminal {
                pods.insert(pod.id.uid.clone(), pod.held(state, holdings.cloned().unwrap_or_default()));
            }
        }
        let unknown = sources.checkpoints.iter().filter(|(uid, _)| !pods.contains_key(*uid));
        let unknown_pods = self.note_unknown_pods(unknown, now);
        pods.extend(unknown_pods.iter().map(|(uid, pod)| (uid.clone(), pod.held(sources, now))));
        pods
    }

    /// Whether the kubelet has admitted its running pods again since it started.
    pub fn has_caught_up(&self) -> bool {
        self.caught_up
    }

    fn note_listed(&mut self, sources: &PodSources) {
        let running = || sources.api.objects.values().filter(|pod| pod.is_running());
        let known = running().filter(|pod| self.once_listed.contains(&pod.id.uid) || sources.entry_of(pod).is_some());
        self.once_listed = known.map(|pod| pod.id.uid.clone()).collect();
        self.caught_up |= running().all(|pod| pod.is_mirror || self.once_listed.contains(&pod.id.uid));
    }

    fn state(&self, pod: &LocalPod, deleted: bool, sources: &PodSources) -> ReportedPodState {
        let entry = sources.entry_of(pod);
        let active = if deleted || pod.terminal {
            // Only the kubelet knows when it lets go: the phase may be someone else's work, and its watch may lag.
            let finished_anyway = sources.lists_finished_pods && pod.terminal;
            !finished_anyway && entry.is_some_and(|entry| sources.owner_of(entry).is_none())
        } else {
            // Our watch may be the one that lags.
            entry.is_some() || !self.once_listed.contains(&pod.id.uid)
        };
        match (active, pod.started) {
            (false, _) => ReportedPodState::Ended,
            (true, false) => ReportedPodState::Admitting,
            (true, true) => ReportedPodState::Admitted,
        }
    }

    fn note_unknown_pods<'a>(
        &mut self,
        unknown: impl Iterator<Item = (&'a Uid, &'a ContainerHoldings)>,
        now: Instant,
    ) -> &BTreeMap<Uid, UnknownPod> {
        let inherited = self.unknown_pods.is_none();
        let mut before = self.unknown_pods.take().unwrap_or_default();
        let unknown_pods = unknown.map(|(uid, holdings)| {
            let new = || UnknownPod { holdings: holdings.clone(), unchanged_since: now, inherited };
            (uid.clone(), before.remove(uid).filter(|pod| pod.holdings == *holdings).unwrap_or_else(new))
        });
        self.unknown_pods.insert(unknown_pods.collect())
    }
}

impl PodSources<'_> {
    fn entry_of(&self, pod: &LocalPod) -> Option<&Pod> {
        self.listed.iter().find(|entry| pod.is(entry))
    }

    /// The list has names only. A running pod of that name means that the kubelet is done with any earlier one.
    fn owner_of(&self, entry: &Pod) -> Option<&LocalPod> {
        self.api.objects.values().find(|pod| pod.is_running() && pod.is(entry))
    }

    /// The entries that no known pod's own holdings account for. Replicas can hold memory that looks exactly alike.
    fn unexplained(&self) -> impl Iterator<Item = &Pod> {
        self.listed.iter().filter(|entry| {
            let namesakes = self.api.objects.values().filter(|pod| pod.is(entry));
            !namesakes.filter_map(|pod| self.checkpoints.get(&pod.id.uid)).any(|holdings| covers(holdings, entry))
        })
    }

    /// A running pod that the kubelet lists with something that the checkpoints do not give to any pod.
    pub fn pod_missing_from_checkpoints(&self) -> Option<&ObjectId> {
        self.listed.iter().filter(|entry| entry.containers.iter().any(holds_something)).find_map(|entry| {
            let pod = self.owner_of(entry)?;
            // The pod's own holdings come first, as they nearly always match.
            let mut candidates = self.checkpoints.get(&pod.id.uid).into_iter().chain(self.checkpoints.values());
            (!candidates.any(|holdings| covers(holdings, entry))).then_some(&pod.id)
        })
    }
}

impl UnknownPod {
    /// An unknown pod is a static pod without a mirror, a pod that our watch has yet to show, or a leftover.
    fn held(&self, sources: &PodSources, now: Instant) -> ReportedPod {
        let mut pod =
            ReportedPod { state: ReportedPodState::Ended, containers: self.holdings.clone(), ..ReportedPod::default() };
        let settled = now.duration_since(self.unchanged_since) >= MAX_ADMISSION_STEP;
        if let Some(entry) = sources.unexplained().find(|entry| self.shows_in(entry) && self.fits(entry)) {
            (pod.namespace, pod.name) = (entry.namespace.as_str().into(), entry.name.as_str().into());
            pod.state = if settled { ReportedPodState::Admitted } else { ReportedPodState::Admitting };
            for (name, holding) in &mut pod.containers {
                holding.init = entry.containers.iter().all(|container| *name != container.name);
            }
        } else if !settled {
            // So far only an init container may hold something, and the list does not show those.
            let is_open = |entry: &&Pod| !self.inherited || sources.owner_of(entry).is_none();
            if sources.unexplained().filter(is_open).any(|entry| self.fits(entry)) {
                pod.state = ReportedPodState::Admitting;
            }
        }
        pod
    }

    fn shows_in(&self, entry: &Pod) -> bool {
        entry.containers.iter().any(|container| self.holdings.contains_key(container.name.as_str()))
    }

    /// The list was read later, so it may show more than the checkpoints did, but nothing else.
    fn fits(&self, entry: &Pod) -> bool {
        let holding = |container: &Container| self.holdings.get(container.name.as_str());
        entry.containers.iter().all(|container| holding(container).is_none_or(|held| within(held, container)))
    }
}

fn covers(holdings: &ContainerHoldings, entry: &Pod) -> bool {
    let nothing = ReportedAllocation::default();
    entry.containers.iter().all(|listed| same(holdings.get(listed.name.as_str()).unwrap_or(&nothing), listed))
}

fn holds_something(container: &Container) -> bool {
    !(container.cpus.is_empty() && container.devices.is_empty() && container.memory.is_empty())
}

fn within(held: &ReportedAllocation, listed: &Container) -> bool {
    let cpus: CpuSet = listed.cpus.iter().filter_map(|cpu| u32::try_from(*cpu).ok()).collect();
    let has_device = |resource: &Name, id: &Name| {
        listed.devices.iter().any(|entry| *resource == entry.resource && entry.ids.iter().any(|listed| id == listed))
    };
    let has_block = |block: &MemoryBlock| {
        listed.memory.iter().any(|other| {
            let numa = other.topology.as_ref().map(Topology::ids).unwrap_or_default();
            block.kind == other.kind && block.bytes == other.bytes && block.numa.iter().all(|id| numa.contains(id))
        })
    };
    (held.cpus.is_empty() || held.cpus == cpus)
        && held.devices.iter().all(|(resource, ids)| ids.iter().all(|id| has_device(resource, id)))
        && held.memory.iter().all(has_block)
}

fn same(held: &ReportedAllocation, listed: &Container) -> bool {
    within(held, listed)
        && held.cpus.len() == listed.cpus.len()
        && held.memory.len() == listed.memory.len()
        && listed.devices.iter().all(|entry| held.devices.contains_key(entry.resource.as_str()))
}
