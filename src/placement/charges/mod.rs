//! The pods that are charged to a queue, from their Binding until they are gone.
//!
//! A pod joins the account of the Workload that it is bound under, and stays there whatever happens to that Workload
//! or to its own metadata. What an account's pods take beyond their Workload's quota goes to queueing as an `Excess`.

mod demand;
mod devices;
mod pod_set;
mod queues;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

pub(super) use self::demand::{Demand, Voucher};
pub(super) use self::pod_set::pod_counts;
use self::pod_set::{PodSetQuota, PodSizes, is_same_pod_set};
use self::queues::QueueQuotas;
use super::MonotonicTime;
use crate::api::config::{Config, ResourcesConfig};
use crate::api::kueue::{ClusterQueue, Workload};
use crate::model::charge::{
    AccountKey, ChargeDelta, ChargeRecord, Excess, FlavorAmounts, LeftoverPods, quota_requests,
};
use crate::model::pod_info::PodInfo;
use crate::model::resources::PODS;
use crate::model::{Amount, Name, NamespacedName, ObjectId, Resources, Uid};

/// Time for a kubelet to report a pod that it killed at the end of its grace period. A pod that is still there after
/// that is on a dead node, and may never go.
const KILL_MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct Charges {
    resources: ResourcesConfig,
    margin: Resources,
    queues: QueueQuotas,
    /// For each Workload that holds quota: its UID, and its pod sets.
    held: HashMap<NamespacedName, (Uid, Arc<[PodSetQuota]>)>,
    pods: HashMap<Uid, Arc<ChargedPod>>,
    accounts: BTreeMap<AccountKey, Arc<Account>>,
    /// Pods that have left their node, unless they are placed again before the next [`Self::advance_to`].
    leaving: HashSet<Uid>,
    /// When each terminating pod counts as gone.
    ends: BTreeSet<(MonotonicTime, Uid)>,
    /// Resizes that were allowed and have not been seen: the new requests, and until when they can land.
    resizes: HashMap<Uid, (Resources, MonotonicTime)>,
    /// Bound pods whose annotation is not their record.
    unrecorded: BTreeSet<Uid>,
    /// The excesses that queueing has, and those that differ from them now.
    taken: BTreeMap<AccountKey, Excess>,
    untaken: BTreeMap<AccountKey, Option<Excess>>,
}

#[derive(Clone)]
struct ChargedPod {
    pod: Arc<PodInfo>,
    record: Arc<ChargeRecord>,
    size: Resources,
}

#[derive(Clone, Default)]
struct Account {
    pod_sets: Vec<PodSetPods>,
    /// Sorted.
    pods: Vec<Uid>,
    newest: i64,
    grace_ends: i64,
}

#[derive(Clone)]
struct PodSetPods {
    /// That of one of the pods.
    record: Arc<ChargeRecord>,
    sizes: PodSizes,
    /// How many are not being deleted.
    running: usize,
}

fn end_of(pod: &PodInfo) -> Option<(MonotonicTime, Uid)> {
    let grace_ends = Duration::from_secs(pod.grace_ends?.try_into().unwrap_or(0));
    Some((grace_ends.saturating_add(KILL_MARGIN), pod.uid().clone()))
}

impl Charges {
    pub fn new(config: &Config) -> Self {
        let margin = Resources::parse(&config.berth.pod_margin).unwrap_or_default();
        let margin = quota_requests(margin, &config.resources, |_, _| ());
        Self { resources: config.resources.clone(), margin, ..Self::default() }
    }

    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&ClusterQueue>) {
        if self.queues.set_cluster_queue(name, queue) {
            for key in self.accounts.keys().filter(|key| key.queue == *name).cloned().collect::<Vec<_>>() {
                self.update_excess(&key);
            }
        }
    }

    pub fn set_local_queue(&mut self, key: NamespacedName, cluster_queue: Option<Name>) {
        self.queues.set_local_queue(key, cluster_queue);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let id = ObjectId::of(&workload.metadata);
        let (key, sets) = (NamespacedName::from(&id), PodSetQuota::all_of(workload));
        let held = (!sets.is_empty()).then(|| (id.uid, Arc::<[PodSetQuota]>::from(sets)));
        if self.held.get(&key) != held.as_ref() {
            self.set_held(key, held);
        }
    }

    pub fn remove_workload(&mut self, id: &ObjectId) {
        let key = NamespacedName::from(id);
        if self.held.get(&key).is_some_and(|(uid, _)| *uid == id.uid) {
            self.set_held(key, None);
        }
    }

    fn set_held(&mut self, workload: NamespacedName, held: Option<(Uid, Arc<[PodSetQuota]>)>) {
        let first = AccountKey { workload: workload.clone(), queue: Name::default() };
        let accounts = self.accounts.range(first..).map(|(key, _)| key).take_while(|key| key.workload == workload);
        let accounts: Vec<_> = accounts.cloned().collect();
        match held {
            Some(held) => self.held.insert(workload, held),
            None => self.held.remove(&workload),
        };
        for key in &accounts {
            self.update_excess(key);
        }
    }

    pub fn holds_quota(&self, workload: &NamespacedName) -> bool {
        self.held.contains_key(workload)
    }

    pub fn record_of(&self, pod: &Uid) -> Option<&Arc<ChargeRecord>> {
        self.pods.get(pod).map(|charged| &charged.record)
    }

    /// For a pod that is reserved or bound, each time that it changes.
    pub fn charge(&mut self, pod: &Arc<PodInfo>, record: Arc<ChargeRecord>) {
        let uid = pod.uid();
        self.leaving.remove(uid);
        let is_seen = |requests: &Resources| requests.iter().all(|(name, it)| it <= pod.facts.shape.total.get(name));
        if self.resizes.get(uid).is_some_and(|(requests, _)| is_seen(requests)) {
            self.resizes.remove(uid);
        }
        let size = self.size_of(pod, &record, None);
        let is_same = |known: &ChargedPod| known.size == size && known.pod.grace_ends == pod.grace_ends;
        if let Some(known) = self.pods.get_mut(uid).filter(|known| is_same(known)) {
            Arc::make_mut(known).pod = pod.clone();
        } else {
            self.take_out(uid);
            let key = record.account(&pod.id.namespace);
            Arc::make_mut(self.accounts.entry(key.clone()).or_default()).add(pod, &record, &size);
            self.ends.extend(end_of(pod));
            self.pods.insert(uid.clone(), Arc::new(ChargedPod { pod: pod.clone(), record: record.clone(), size }));
            self.update_excess(&key);
        }
        if pod.node.is_some() && pod.charge.as_ref() != Some(&record) {
            self.unrecorded.insert(uid.clone());
        } else {
            self.unrecorded.remove(uid);
        }
    }

    /// The pod cache takes a pod off its node for each update, so this waits to see whether the pod comes back.
    pub fn release_later(&mut self, pod: &Uid) {
        if self.pods.contains_key(pod) {
            self.leaving.insert(pod.clone());
        }
    }

    pub fn release(&mut self, pod: &Uid) {
        if let Some(key) = self.take_out(pod) {
            self.update_excess(&key);
        }
    }

    fn take_out(&mut self, uid: &Uid) -> Option<AccountKey> {
        let ChargedPod { pod, record, size } = Arc::unwrap_or_clone(self.pods.remove(uid)?);
        self.leaving.remove(uid);
        self.unrecorded.remove(uid);
        if let Some(end) = end_of(&pod) {
            self.ends.remove(&end);
        }
        let key = record.account(&pod.id.namespace);
        let account = Arc::make_mut(self.accounts.get_mut(&key)?);
        account.remove(&pod, &record, &size);
        if account.pods.is_empty() {
            self.accounts.remove(&key);
        }
        Some(key)
    }

    /// Until the informer shows these requests, or until `deadline`, the pod counts for at least as much.
    pub fn expect_resize(&mut self, pod: &Uid, requests: &Resources, deadline: MonotonicTime) {
        let (expected, until) = self.resizes.entry(pod.clone()).or_default();
        expected.raise_to(requests);
        *until = deadline;
        self.recharge(pod);
    }

    fn recharge(&mut self, uid: &Uid) {
        let charged = self.pods.get(uid).filter(|_| !self.leaving.contains(uid));
        if let Some(ChargedPod { pod, record, .. }) = charged.map(|charged| ChargedPod::clone(charged)) {
            self.charge(&pod, record);
        }
    }

    /// Returns whether any pod counts for less now.
    pub fn advance_to(&mut self, now: MonotonicTime) -> bool {
        let ended = self.ends.iter().take_while(|(end, _)| *end <= now).map(|(_, uid)| uid.clone());
        let gone: Vec<_> = ended.chain(std::mem::take(&mut self.leaving)).collect();
        for uid in &gone {
            self.release(uid);
        }
        let failed: Vec<_> = self.resizes.extract_if(|_, (_, until)| *until <= now).map(|(uid, _)| uid).collect();
        for uid in &failed {
            self.recharge(uid);
        }
        !gone.is_empty() || !failed.is_empty()
    }

    /// What the pod counts for under quota, or would if it were resized to `requests`.
    fn size_of(&self, pod: &PodInfo, record: &ChargeRecord, requests: Option<&Resources>) -> Resources {
        let mut total = pod.facts.shape.total.clone();
        for other in self.resizes.get(pod.uid()).map(|(expected, _)| expected).into_iter().chain(requests) {
            total.raise_to(other);
        }
        total.retain(|name, _| !record.replaced.iter().any(|replaced| replaced == name));
        let (mut size, pods) = (quota_requests(total, &self.resources, |_, _| ()), Name::new_static(PODS));
        size.add(&Resources::parse(&record.devices).unwrap_or_default());
        if record.flavors.contains_key(PODS) {
            *size.entry(&pods) = Amount::from_units(1);
        }
        size
    }

    fn quota_of(&self, key: &AccountKey, record: &ChargeRecord) -> Option<&PodSetQuota> {
        self.held.get(&key.workload)?.1.iter().find(|set| is_same_pod_set(&set.record, record))
    }

    fn excess_of(&self, key: &AccountKey) -> Option<Excess> {
        let account = self.accounts.get(key)?;
        let (mut usage, mut left_over) = (FlavorAmounts::new(), FlavorAmounts::new());
        let mut pods = None::<LeftoverPods>;
        for PodSetPods { record, sizes, running } in &account.pod_sets {
            let quota = self.quota_of(key, record);
            let sums = if quota.is_some() { &mut usage } else { &mut left_over };
            for (resource, amount) in sizes.excess(quota, &[]).iter() {
                if let Some(flavor) = self.queues.flavor(record, resource) {
                    *sums.entry((flavor.clone(), resource.clone())).or_default() += amount;
                }
            }
            if quota.is_none() {
                let (local_queue, priority) = (record.local_queue.clone(), record.priority);
                let Account { newest: created, grace_ends, .. } = **account;
                let first = LeftoverPods { local_queue, priority, created, stopping: true, grace_ends };
                pods.get_or_insert(first).stopping &= *running == 0;
            }
        }
        usage.retain(|_, amount| !amount.is_zero());
        let leftover = pods.filter(|_| !left_over.is_empty()).map(|pods| (left_over, pods));
        (!usage.is_empty() || leftover.is_some()).then_some(Excess { usage, leftover })
    }

    fn update_excess(&mut self, key: &AccountKey) {
        let (new, taken) = (self.excess_of(key), self.taken.get(key));
        let old = self.untaken.get(key).map_or(taken, Option::as_ref);
        let mut rises = FlavorAmounts::new();
        for (excess, sign) in new.iter().map(|new| (new, 1)).chain(old.map(|old| (old, -1))) {
            for (name, amount) in excess.usage.iter().chain(excess.leftover.iter().flat_map(|(usage, _)| usage)) {
                *rises.entry(name.clone()).or_default() += amount.times(sign);
            }
        }
        for (name, rise) in rises {
            self.queues.note_rise(&name, rise.max(Amount::ZERO));
        }
        if new.as_ref() == taken {
            self.untaken.remove(key);
        } else {
            self.untaken.insert(key.clone(), new);
        }
    }

    /// Whether queueing should call [`Self::take_delta`] soon.
    pub fn has_news(&self) -> bool {
        !self.untaken.is_empty() || self.queues.is_awaited()
    }

    pub fn take_delta(&mut self) -> ChargeDelta {
        let excesses = std::mem::take(&mut self.untaken);
        for (key, excess) in &excesses {
            match excess {
                Some(excess) => self.taken.insert(key.clone(), excess.clone()),
                None => self.taken.remove(key),
            };
        }
        ChargeDelta { excesses, asked: self.queues.withdraw() }
    }

    pub fn ask_for_free_quota(&mut self, queue: &Name) {
        self.queues.ask(queue);
    }

    /// Returns whether any pod may get another answer now.
    pub fn set_free_quota(&mut self, free: BTreeMap<Name, FlavorAmounts>) -> bool {
        self.queues.set_free(free)
    }

    /// The pods of an account whose pod set holds no quota.
    pub fn leftover_pods(&self, key: &AccountKey) -> Vec<&PodInfo> {
        let uids = self.accounts.get(key).into_iter().flat_map(|account| &account.pods);
        let pods = uids.filter_map(|uid| self.pods.get(uid));
        pods.filter(|charged| self.quota_of(key, &charged.record).is_none()).map(|charged| &*charged.pod).collect()
    }

    /// A pod comes up again with its next change, unless that is the annotation.
    pub fn pop_unrecorded(&mut self) -> Option<(&PodInfo, &ChargeRecord)> {
        let charged = self.pods.get(&self.unrecorded.pop_first()?)?;
        Some((&charged.pod, &charged.record))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.accounts.is_empty() && self.ends.is_empty() && self.taken.is_empty()
    }
}

impl Account {
    fn sizes(&self, record: &ChargeRecord) -> Option<&PodSizes> {
        self.pod_sets.iter().find(|set| is_same_pod_set(&set.record, record)).map(|set| &set.sizes)
    }

    fn add(&mut self, pod: &PodInfo, record: &Arc<ChargeRecord>, size: &Resources) {
        if self.sizes(record).is_none() {
            self.pod_sets.reserve_exact(1);
            self.pod_sets.push(PodSetPods { record: record.clone(), sizes: PodSizes::default(), running: 0 });
        }
        for set in self.pod_sets.iter_mut().filter(|set| is_same_pod_set(&set.record, record)) {
            set.sizes.add(size);
            set.running += usize::from(pod.grace_ends.is_none());
        }
        if let Err(index) = self.pods.binary_search(pod.uid()) {
            self.pods.insert(index, pod.uid().clone());
        }
        self.newest = self.newest.max(pod.sort_key().1);
        self.grace_ends = self.grace_ends.max(pod.grace_ends.unwrap_or(0));
    }

    fn remove(&mut self, pod: &PodInfo, record: &ChargeRecord, size: &Resources) {
        self.pod_sets.retain_mut(|set| {
            if is_same_pod_set(&set.record, record) {
                set.sizes.remove(size);
                set.running -= usize::from(pod.grace_ends.is_none());
            }
            set.sizes.pods() > 0
        });
        if let Ok(index) = self.pods.binary_search(pod.uid()) {
            self.pods.remove(index);
        }
    }
}
