//! The slices of elastic jobs, as the tools see them: which one a job runs under, which waits, and whose each pod is.

use std::sync::Arc;

use super::{ObjectStore, Simulation};
use crate::analysis::summary::PodSummary;
use crate::analysis::{ManifestKey, WorkloadPhase, WorkloadSummary, count};
use crate::api::job::is_elastic;
use crate::api::kueue::{Workload, label};
use crate::jobs::elastic::next_slice;
use crate::jobs::workload::JobWorkload;
use crate::model::workload::pod_count;
use crate::model::{Name, NamespacedName};

type Slice<'a> = (&'a NamespacedName, &'a WorkloadSummary);

fn has_started(slice: &WorkloadSummary) -> bool {
    matches!(slice.phase, WorkloadPhase::Admitted | WorkloadPhase::Stopping)
}

fn replaces((_, next): Slice, (previous, _): Slice) -> bool {
    next.slice.as_ref().is_some_and(|slice| slice.replaces.as_ref() == Some(&previous.name))
}

impl ObjectStore {
    /// The slice that the job runs under, or else waits in; and the one that waits to replace it.
    fn job_slices(&self, namespace: &Name, slice_name: &Name) -> Option<(Slice<'_>, Option<Slice<'_>>)> {
        let all: Vec<_> = self.unfinished_slices(namespace, slice_name).collect();
        let is_replaced = |slice: Slice| all.iter().any(|next| has_started(next.1) && replaces(*next, slice));
        let current = *all.iter().max_by_key(|slice| (has_started(slice.1), !is_replaced(**slice)))?;
        Some((current, all.iter().copied().find(|next| has_started(current.1) && replaces(*next, current))))
    }

    /// A pod that is still gated waits with the waiting slice.
    pub(super) fn slice_of_pod(&self, namespace: &Name, pod: &PodSummary) -> Option<&NamespacedName> {
        let (current, waiting) = self.job_slices(namespace, pod.workload.as_ref()?)?;
        Some(waiting.filter(|_| pod.awaits_slice).unwrap_or(current).0)
    }

    /// For a slice that waits while its job runs: the one that the job runs under.
    pub fn replaced_slice(&self, key: &NamespacedName) -> Option<Slice<'_>> {
        let slice = self.workloads().get(key)?.slice.as_ref()?;
        let (current, waiting) = self.job_slices(&key.namespace, &slice.slice_name)?;
        waiting.filter(|(waiting, _)| *waiting == key && current.1.phase == WorkloadPhase::Admitted).map(|_| current)
    }

    /// For a slice that waits while its job runs: what to say before its own reason.
    pub fn describe_growth(&self, key: &NamespacedName) -> Option<String> {
        let (name, current) = self.replaced_slice(key)?;
        let wanted: i64 = self.workload(key)?.spec.pod_sets.iter().map(|set| i64::from(set.count)).sum();
        let admitted = count(current.admitted_pods, "pod");
        Some(format!("The job is admitted for {admitted} under Workload {}, and waits to grow to {wanted}.", name.name))
    }
}

impl Simulation {
    /// Gives an elastic job that runs the size of `wanted`, which is the Workload of its new manifest. Returns the slice
    /// for that size, or `None` if the job has to start anew.
    pub fn resize_job(&mut self, job: &ManifestKey, wanted: &Workload) -> Option<NamespacedName> {
        let store = &self.cluster.store;
        let is_own = |it: &WorkloadSummary| it.phase == WorkloadPhase::Admitted && it.job() == Some(job);
        let slice =
            store.workloads_in(&job.namespace).filter(|(_, it)| is_own(it)).find_map(|(_, it)| it.slice.as_ref())?;
        let ((key, _), waiting) = store.job_slices(&job.namespace, &slice.slice_name)?;
        let (key, waiting, mut object) = (key.clone(), waiting.map(|(key, _)| key.clone()), store.workload(key)?);
        let [current, new] = [&object, wanted].map(|workload| JobWorkload::of(Arc::new(workload.clone())));
        let [shape, new_shape] = [&current, &new]
            .map(|it| Vec::from_iter(it.pod_sets.iter().map(|set| (&set.name, set.hash.map(|hash| hash.requests)))));
        if !is_elastic(&wanted.metadata) || shape != new_shape || current.queue != new.queue {
            return None;
        }
        if let Some(waiting) = &waiting {
            self.delete(waiting);
        }
        let counts: Vec<_> = new.pod_sets.iter().map(|set| set.count).collect();
        let grows = current.pod_sets.iter().zip(&counts).any(|(set, count)| *count > set.count);
        for (set, count) in object.spec.pod_sets.iter_mut().zip(&counts) {
            set.count = set.count.min(*count);
            self.keep_pods(&key, &set.name, pod_count(set.count) as usize);
        }
        object.metadata.generation = object.metadata.generation.map(|generation| generation + 1);
        self.save(&object);
        if !grows {
            self.run_until_stable();
            return Some(key);
        }
        let next = next_slice(&current, &object, &counts, &[&current]);
        let name = Name::new(next.metadata.name.as_deref()?);
        self.submit(next);
        Some(NamespacedName { name, ..key })
    }

    /// Those with a node stay longest.
    fn keep_pods(&mut self, slice: &NamespacedName, pod_set: &str, pods: usize) {
        let store = &self.cluster.store;
        let is_in_set = |key| store.pod(key).is_some_and(|pod| pod["metadata"]["labels"][label::POD_SET] == pod_set);
        let mut own: Vec<_> = store.pods_of(slice).filter(|(key, pod)| pod.is_live() && is_in_set(key)).collect();
        own.sort_by_key(|(_, pod)| (pod.node.is_none(), pod.created));
        for pod in own.into_iter().skip(pods).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.delete_pod(&pod);
        }
    }
}
