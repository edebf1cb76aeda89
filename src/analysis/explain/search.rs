//! For each kind of change, the smallest that lets a job run.

use serde_json::Value;

use super::allowed_classes::allowed_classes;
use super::moves::fewest_moves;
use super::rollout::Rollout;
use super::suggestion::{SuggestedChange, fewest_pods_allowed, largest_request, other_queues, steps_of};
use super::trials::{Outcome, Success, Trials};
use crate::analysis::{ClusterSnapshot, ResourceKind};
use crate::api::kueue::{ClusterQueue, PriorityClassKind, Workload};
use crate::api::pod::{NUMA_ANNOTATION, is_extended_resource};
use crate::jobs::reconcile::Definitions;
use crate::model::resources::CPU;
use crate::model::{Amount, Name, Resources};

const MAX_CHOICES: usize = 4;

pub(super) struct Solution {
    pub changes: Vec<SuggestedChange>,
    pub success: Success,
}

/// The fields after `steps` describe the Workload and its ClusterQueue once those steps are taken.
pub(super) struct ChangeSearch<'a> {
    trials: &'a Trials<'a>,
    steps: Vec<SuggestedChange>,
    pub workload: Workload,
    needs: Resources,
    queue: Option<Name>,
    /// By resource group and flavor.
    free_quota: Vec<Vec<(Name, Resources)>>,
}

#[derive(Clone, Copy)]
enum QuotaField {
    NominalQuota,
    BorrowingLimit,
}

/// What `attempt` gives for the largest number that works. It bisects, so all smaller numbers must work too.
pub(super) fn largest_that_works<T>(mut low: i64, mut high: i64, attempt: impl Fn(i64) -> Option<T>) -> Option<T> {
    let mut best = if low <= high { attempt(low)? } else { return None };
    while low < high {
        let middle = high - (high - low) / 2;
        match attempt(middle) {
            Some(better) => (low, best) = (middle, better),
            None => high = middle - 1,
        }
    }
    Some(best)
}

impl<'a> ChangeSearch<'a> {
    pub fn new(trials: &'a Trials<'a>, steps: Vec<SuggestedChange>, snapshot: &ClusterSnapshot) -> Option<Self> {
        let (workload, queue) = (snapshot.store().workload(trials.key)?, snapshot.queue_of(trials.key));
        let mut needs = snapshot.queueing().total_requests(trials.key).unwrap_or_default();
        if let Some((running, _)) = snapshot.store().replaced_slice(trials.key) {
            needs.subtract(&snapshot.queueing().total_requests(running).unwrap_or_default());
        }
        let free_quota = queue.as_ref().map(|queue| snapshot.queueing().free_quota(queue)).unwrap_or_default();
        Some(Self { trials, steps, workload, needs, queue, free_quota })
    }

    fn with_steps(&self, more: impl IntoIterator<Item = SuggestedChange>) -> Vec<SuggestedChange> {
        self.steps.iter().cloned().chain(more).collect()
    }

    fn attempt(&self, more: impl IntoIterator<Item = SuggestedChange>) -> Option<Solution> {
        let changes = self.with_steps(more);
        let Outcome::Admitted(success) = self.trials.outcome(&changes) else { return None };
        Some(Solution { changes, success })
    }

    /// What the job's owner can do comes first. Also gives notes on what does not help.
    pub fn all(&self) -> (Vec<Solution>, Vec<String>) {
        let mut found = vec![self.rollout(), self.fewer_pods(), self.smaller_pods(), self.loosened_placement()];
        let (mut notes, mut before_moves) = (Vec::new(), self.steps.clone());
        if self.workload.status.admission.is_none() {
            found.extend([self.higher_priority(), self.other_queue(), self.reclaim()]);
            let limit = self.least_that_admits(QuotaField::BorrowingLimit);
            found.push(limit.and_then(|changes| self.attempt(changes)));
            if let Some(quota) = self.least_that_admits(QuotaField::NominalQuota) {
                let changes = self.with_steps(quota);
                match self.trials.outcome(&changes) {
                    Outcome::Admitted(success) => found.push(Some(Solution { changes, success })),
                    Outcome::Unplaced => {
                        // After other steps, it was not quota alone that admitted it.
                        if self.steps.is_empty() {
                            notes.push(
                                "More quota alone would admit it, but not all of its pods would find a node.".into(),
                            );
                        }
                        before_moves = changes;
                    }
                    Outcome::Waits => {}
                }
            } else {
                before_moves.extend(self.raised(QuotaField::NominalQuota, 0, 0).unwrap_or_default());
            }
        }
        found.push(fewest_moves(self.trials, before_moves));
        (found.into_iter().flatten().collect(), notes)
    }

    fn rollout(&self) -> Option<Solution> {
        let rollout = Rollout::of(self.trials.store(), self.trials.key)?;
        (1..=MAX_CHOICES).find_map(|pods| self.attempt([rollout.replacing(pods)?]))
    }

    fn fewer_pods(&self) -> Option<Solution> {
        let (store, key) = (self.trials.store(), self.trials.key);
        let mut flavors = self.free_quota.iter().flatten().filter_map(|(name, _)| store.flavor(name));
        let has_topology = flavors.any(|flavor| flavor.spec.topology_name.is_some());
        let has_started = self.workload.status.admission.is_some();
        let set = self.workload.spec.pod_sets.iter().max_by_key(|set| set.count)?;
        let fewest = fewest_pods_allowed(store, key, set, has_topology)?;
        let fewer =
            |count: i64| SuggestedChange::Pods { pod_set: Name::new(&set.name), count: count as i32, has_started };
        largest_that_works(fewest.into(), i64::from(set.count) - 1, |count| self.attempt([fewer(count)]))
    }

    fn templates(&self) -> Vec<Value> {
        self.workload.spec.pod_sets.iter().filter_map(|set| set.template.parse().ok()).collect()
    }

    fn smaller_pods(&self) -> Option<Solution> {
        let templates = self.templates();
        let mut resources: Vec<_> = self.needs.iter().map(|(resource, _)| resource).collect();
        resources.sort_by_key(|resource| !is_extended_resource(resource));
        resources.into_iter().take(MAX_CHOICES).find_map(|resource| {
            let requests = templates.iter().filter_map(|template| largest_request(template, resource));
            let (container, amount) = requests.max_by_key(|(_, amount)| *amount)?;
            let (step, steps) = steps_of(resource, amount);
            let lower = |steps| self.attempt([SuggestedChange::request(&container, resource, step.times(steps))]);
            // A kubelet that allocates whole cores takes no odd number of CPUs.
            let even = || largest_that_works(1, (steps - 1) / 2, |half| lower(2 * half));
            largest_that_works(1, steps - 1, lower).or_else(|| if resource == CPU { even() } else { None })
        })
    }

    fn loosened_placement(&self) -> Option<Solution> {
        let mut requests = self.workload.spec.pod_sets.iter().filter_map(|set| set.topology_request.as_ref());
        let is_aligned = self.templates().iter().any(|it| it["metadata"]["annotations"][NUMA_ANNOTATION].is_string());
        let changes = [
            requests.any(|it| it.required.is_some()).then_some(SuggestedChange::PreferTopology),
            is_aligned.then_some(SuggestedChange::Unalign),
        ];
        changes.into_iter().flatten().find_map(|change| self.attempt([change]))
    }

    fn higher_priority(&self) -> Option<Solution> {
        let store = self.trials.store();
        let names = store.all(ResourceKind::WorkloadPriorityClass).map(|class| &class.key.name);
        let classes = names.filter_map(|it| Some((store.priority(PriorityClassKind::WorkloadPriorityClass, it)?, it)));
        let own = self.workload.spec.priority.unwrap_or(0);
        let mut higher: Vec<_> = classes.filter(|(value, _)| *value > own).collect();
        if let Some(allowed) = allowed_classes(store, &self.workload) {
            higher.retain(|(_, class)| allowed.iter().any(|name| name == class.as_str()));
        }
        higher.sort_by(|a, b| b.cmp(a));
        largest_that_works(0, higher.len() as i64 - 1, |index| {
            let (value, class) = higher[index as usize];
            self.attempt([SuggestedChange::Priority { class: class.clone(), value }])
        })
    }

    fn other_queue(&self) -> Option<Solution> {
        let mut queues = other_queues(self.trials.store(), self.trials.key).into_iter().take(MAX_CHOICES);
        queues.find_map(|local_queue| self.attempt([SuggestedChange::Requeue { local_queue }]))
    }

    fn reclaim(&self) -> Option<Solution> {
        let cluster_queue = self.queue.clone()?;
        let spec = &self.trials.store().get(ResourceKind::ClusterQueue, "", &cluster_queue)?.value()["spec"];
        let may_help = spec["cohortName"].is_string() && spec["preemption"]["reclaimWithinCohort"] != "Any";
        if may_help { self.attempt([SuggestedChange::Reclaim { cluster_queue }]) } else { None }
    }

    /// Workloads ahead in the queue take new quota first, so it grows by the job's needs until they have enough too.
    fn least_that_admits(&self, field: QuotaField) -> Option<Vec<SuggestedChange>> {
        (0..self.free_quota.iter().map(Vec::len).max()?.min(MAX_CHOICES)).find_map(|choice| {
            let attempt =
                |extra| self.raised(field, choice, extra).filter(|it| self.trials.admits(&self.with_steps(it.clone())));
            let mut extras = (0..8).map(|power| 4_i64.pow(power) - 1);
            let (most, enough) = extras.find_map(|extra| Some((extra, attempt(extra)?)))?;
            // Counted downwards, so that the largest is the least quota. `most` needs no second trial.
            let less = |extra: i64| if extra == -most { Some(None) } else { attempt(-extra).map(Some) };
            largest_that_works(-most, -(most + 1) / 4, less).flatten().or(Some(enough))
        })
    }

    /// Enough for the Workload and `extra` more like it. `choice` picks each group's flavor, from the least lacking.
    fn raised(&self, field: QuotaField, choice: usize, extra: i64) -> Option<Vec<SuggestedChange>> {
        let name = self.queue.as_ref()?;
        let queue: ClusterQueue = self.trials.store().read(ResourceKind::ClusterQueue, "", name)?;
        let lacking = |(resource, free): (&Name, Amount)| {
            self.needs.get(resource).less(free).as_f64() / self.needs.get(resource).as_f64().max(0.001)
        };
        let lack = |free: &Resources| free.iter().map(lacking).sum::<f64>();
        let mut changes = Vec::new();
        for (group, flavors) in self.free_quota.iter().enumerate() {
            let mut ranked: Vec<_> = flavors.iter().enumerate().collect();
            ranked.sort_by(|(_, (_, a)), (_, (_, b))| lack(a).total_cmp(&lack(b)));
            let (index, (flavor, free)) = *ranked.get(choice).or(ranked.first())?;
            let quotas = &queue.spec.resource_groups.get(group)?.flavors.get(index)?.resources;
            for (position, quota) in quotas.iter().enumerate() {
                let (cluster_queue, flavor, resource) = (name.clone(), flavor.clone(), Name::new(&quota.name));
                let more = self.needs.get(&resource).times(extra + 1).less(free.get(&resource));
                let raised = |old| Some((Amount::parse(old).ok()? + more).to_quantity(&quota.name));
                let path = format!("/spec/resourceGroups/{group}/flavors/{index}/resources/{position}");
                match (field, &quota.borrowing_limit) {
                    _ if more.is_zero() => {}
                    (QuotaField::NominalQuota, _) => {
                        let (nominal, path) = (raised(&quota.nominal_quota)?, path + "/nominalQuota");
                        changes.push(SuggestedChange::Quota { cluster_queue, flavor, resource, nominal, path });
                    }
                    (QuotaField::BorrowingLimit, Some(limit)) => {
                        let (limit, path) = (raised(limit)?, path + "/borrowingLimit");
                        changes.push(SuggestedChange::BorrowingLimit { cluster_queue, flavor, resource, limit, path });
                    }
                    (QuotaField::BorrowingLimit, None) => {}
                }
            }
        }
        Some(changes).filter(|changes| !changes.is_empty())
    }
}
