//! Lifts the scheduling gate of an elastic job's pods, for as many as the job is admitted for. Has the role of Kueue's
//! `pkg/controller/elasticjobs`.
//!
//! The gate only spares the scheduler pods that have no quota. What keeps them off the nodes is the admitted count.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::admitted_workloads::AdmittedWorkloads;
use super::slices::shared_uid;
use super::ungater::{PASS_BATCH, PAUSE_PER_BATCH, RESEND_AFTER};
use super::{MonotonicTime, PlacementAction};
use crate::model::pod_info::{ElasticGate, PodInfo};
use crate::model::{Name, NamespacedName, Uid};

#[derive(Clone, Default)]
pub(super) struct ElasticUngater {
    /// By slice name.
    jobs: BTreeMap<NamespacedName, ElasticPods>,
    /// These two name only keys of `jobs`, so they stay small on a standby.
    changed: BTreeSet<NamespacedName>,
    /// The jobs that are named by a pod whose owners do not lead to them, or not yet.
    with_strangers: BTreeSet<NamespacedName>,
    /// The pods whose gate is being lifted, and when each is looked at again.
    sent: BTreeSet<Uid>,
    resends: VecDeque<(MonotonicTime, Uid, NamespacedName)>,
}

/// The pods that are not being deleted.
#[derive(Clone, Default)]
struct ElasticPods {
    pods: BTreeMap<Uid, Arc<PodInfo>>,
    next_pass: MonotonicTime,
}

/// The pods of one pod set.
#[derive(Default)]
struct Tally<'a> {
    admitted: usize,
    ungated: usize,
    ungated_strangers: usize,
    /// Each with whether it is a stranger.
    gated: Vec<(bool, &'a PodInfo)>,
}

impl ElasticUngater {
    /// `old` is `None` for a new pod, and `new` for one that is gone.
    pub fn update_pod(&mut self, old: Option<&PodInfo>, new: Option<&Arc<PodInfo>>) {
        let key_of = |pod: &PodInfo| pod.elastic.filter(|_| !pod.deleting).and_then(|_| pod.gang());
        let new = new.and_then(|pod| key_of(pod).map(|key| (pod, key)));
        if let Some((pod, key)) = &new {
            self.jobs.entry(key.clone()).or_default().pods.insert(pod.uid().clone(), (*pod).clone());
            self.changed.insert(key.clone());
        }
        let Some((old, key)) = old.and_then(|pod| key_of(pod).map(|key| (pod, key))) else { return };
        let Some(job) = self.jobs.get_mut(&key).filter(|_| new.is_none_or(|(_, same)| same != key)) else { return };
        job.pods.remove(old.uid());
        if job.pods.is_empty() {
            self.jobs.remove(&key);
            self.changed.remove(&key);
            self.with_strangers.remove(&key);
        } else {
            self.changed.insert(key);
        }
    }

    pub fn slices_changed(&mut self, key: &NamespacedName) {
        if self.jobs.contains_key(key) {
            self.changed.insert(key.clone());
        }
    }

    pub fn ungate(&mut self, admitted: &AdmittedWorkloads, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        if admitted.has_changed() {
            self.changed.append(&mut self.with_strangers);
        }
        while let Some((_, uid, key)) = self.resends.pop_front_if(|(due, ..)| *due <= now) {
            self.sent.remove(&uid);
            self.slices_changed(&key);
        }
        for key in std::mem::take(&mut self.changed) {
            let Some(job) = self.jobs.get_mut(&key) else { continue };
            if now < job.next_pass {
                self.changed.insert(key);
                continue;
            }
            job.next_pass = now + PAUSE_PER_BATCH * (job.pods.len() / PASS_BATCH) as u32;
            let (pods, has_strangers) = job.to_ungate(&shared_uid(&key), admitted, &self.sent);
            for pod in pods {
                self.sent.insert(pod.uid().clone());
                self.resends.push_back((now + RESEND_AFTER, pod.uid().clone(), key.clone()));
                actions.push(PlacementAction::UngateElastic(pod.id.clone()));
            }
            self.with_strangers.extend(has_strangers.then_some(key));
        }
    }
}

impl ElasticPods {
    /// A stranger gets only a place that is left over, and never keeps one from the job's own pods.
    fn to_ungate(&self, workload: &Uid, admitted: &AdmittedWorkloads, sent: &BTreeSet<Uid>) -> (Vec<&PodInfo>, bool) {
        let is_gated = |pod: &PodInfo| pod.elastic == Some(ElasticGate::Closed) && !sent.contains(pod.uid());
        if !self.pods.values().any(|pod| is_gated(pod)) {
            return (Vec::new(), false);
        }
        let (mut sets, mut has_strangers) = (BTreeMap::<&Name, Tally>::new(), false);
        for pod in self.pods.values() {
            let Some((name, count)) = admitted.admitted_count(workload, pod) else { continue };
            let is_stranger = admitted.workload_of(pod).is_none_or(|(own, _)| own != workload);
            has_strangers |= is_stranger;
            let set = sets.entry(name).or_insert_with(|| Tally { admitted: count as usize, ..Tally::default() });
            match (is_gated(pod), is_stranger) {
                (false, false) => set.ungated += 1,
                (false, true) => set.ungated_strangers += 1,
                // Under a Topology, the pods that get a domain are the ones that run.
                (true, _) if pod.gated => {}
                (true, _) => set.gated.push((is_stranger, &**pod)),
            }
        }
        let mut chosen = Vec::new();
        for Tally { admitted, mut ungated, ungated_strangers, mut gated } in sets.into_values() {
            // The oldest first. Of two names with an index, the shorter has the lower one.
            gated.sort_by_key(|(is_stranger, pod)| (*is_stranger, pod.sort_key().1, pod.id.name.len(), &pod.id.name));
            for (is_stranger, pod) in gated {
                if ungated + if is_stranger { ungated_strangers } else { 0 } < admitted {
                    ungated += 1;
                    chosen.push(pod);
                }
            }
        }
        (chosen, has_strangers)
    }
}
