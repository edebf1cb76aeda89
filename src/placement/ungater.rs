//! Gives each of a gang's pods its domain, once the capacity there is reserved and nothing rules it out. Follows the
//! topology ungater in Kueue's `pkg/controller/tas`.
//!
//! It makes a pass over a gang only when something about that gang has changed. What it finds wrong with the
//! assignment goes to queueing, which owns that, as a [`GangReview`].

mod stray_pods;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::stray_pods::StrayPods;
use super::cluster_state::ClusterState;
use super::gang_pod_set::AssignedPodSet;
use super::gangs::GangWorkload;
use super::stuck_pods::StuckPods;
use super::vacancies::{PinnedPod, PodChange, Vacancies};
use super::{MonotonicTime, PlacementAction};
use crate::model::pod_info::PodInfo;
use crate::model::reason::Exclusion;
use crate::model::{Name, NamespacedName, Uid};
use crate::topology::{DomainPath, GangReview, Misplaced, MisplacedCause, PodClaims, ReviewScope};

/// A change to a pod that the informer has not shown by then is requested again.
pub(super) const RESEND_AFTER: Duration = Duration::from_secs(10);
/// Queueing mends an assignment well within this. After it pods are ungated regardless, to learn why they wait.
const MAX_GATING: Duration = Duration::from_secs(30);
/// A pass costs what the gang has of unbound pods and domains. Each full batch of those earns a pause before the next,
/// so that a large gang whose pods come one by one takes a small share of the time.
pub(super) const PASS_BATCH: usize = 256;
pub(super) const PAUSE_PER_BATCH: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub(super) struct Ungater {
    /// The domain that each pod has been sent to, or `None` if it is being evicted.
    sent: BTreeMap<Uid, Option<DomainPath>>,
    /// One for each of `sent`, in order.
    resends: VecDeque<(MonotonicTime, Uid)>,
    /// Passes that are due even if nothing changes.
    timers: BTreeSet<(MonotonicTime, NamespacedName)>,
    /// The gangs that are named by a pod whose owners do not lead to them, or not yet.
    with_strangers: BTreeSet<NamespacedName>,
    stuck: StuckPods,
    strays: StrayPods,
}

/// What the last pass over a gang came to.
#[derive(Clone, Default)]
pub(super) struct GangProgress {
    /// Since when a pod that the assignment covers has been kept gated.
    pub held_since: Option<MonotonicTime>,
    next_pass: MonotonicTime,
    pub has_ungated: bool,
    pub review: Arc<GangReview>,
}

/// One pass over the unbound pods of one gang.
struct GangPass<'a> {
    cluster: &'a ClusterState,
    gang: &'a NamespacedName,
    workload: &'a GangWorkload,
    is_overdue: bool,
    ungating: Vec<PodChange<'a>>,
    evicting: Vec<PodChange<'a>>,
    /// The gated pods that the assignment covers.
    waiting: usize,
    awaits_volume: bool,
    review: GangReview,
}

impl Ungater {
    pub fn ungate(&mut self, cluster: &mut ClusterState, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        if !cluster.settings.ungates {
            return;
        }
        if cluster.admitted.has_changed() && !self.with_strangers.is_empty() {
            for gang in std::mem::take(&mut self.with_strangers) {
                cluster.gangs.resample(gang);
            }
            cluster.refresh_gangs(now);
        }
        for uid in cluster.gangs.take_refused_pods() {
            self.stuck.watch(uid, now);
        }
        self.strays.check(cluster, now, actions);
        let mut due = cluster.gangs.take_changed();
        due.extend(self.stuck.check(cluster, now));
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            due.extend(self.timers.pop_first().map(|(_, gang)| gang));
        }
        while let Some((_, uid)) = self.resends.pop_front_if(|(time, _)| *time <= now) {
            let path = self.sent.remove(&uid).flatten();
            match cluster.pods.get(&uid).filter(|pod| pod.node.is_none() && !pod.deleting) {
                // The first request may still land, so the second must say the same.
                Some(pod) if pod.gated && path.is_some() => self.send((pod, path), now, actions),
                Some(pod) if path.is_none() => due.extend(pod.gang()),
                _ => {}
            }
        }
        for gang in due {
            if let Some(progress) = self.pass(cluster, &gang, now, actions) {
                cluster.gangs.set_progress(gang, progress);
            }
        }
    }

    fn send(&mut self, (pod, path): PodChange, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        if self.sent.insert(pod.uid().clone(), path.clone()).is_none() {
            self.resends.push_back((now + RESEND_AFTER, pod.uid().clone()));
        }
        actions.push(match path {
            Some(path) => PlacementAction::Ungate(pod.id.clone(), path),
            None if pod.owner.is_some() => PlacementAction::EvictForReplacement(pod.id.clone()),
            // Nothing would make another, so it stays to say what became of it.
            None => PlacementAction::Fail { pod: pod.id.clone(), if_pending: None },
        });
    }

    /// `None` if it is not the time for one.
    fn pass(
        &mut self,
        cluster: &ClusterState,
        gang: &NamespacedName,
        now: MonotonicTime,
        actions: &mut Vec<PlacementAction>,
    ) -> Option<GangProgress> {
        self.with_strangers.remove(gang);
        let workload = cluster.gangs.admitted_workload(gang)?;
        let last = &workload.progress;
        if now < last.next_pass {
            self.timers.insert((last.next_pass, gang.clone()));
            return None;
        }
        let domains = || cluster.gangs.tas_cache().domain_statuses(gang);
        let pods = || cluster.gangs.unbound_pods(gang);
        let has_started = domains().any(|domain| domain.bound > 0) || !pods().all(|pod| self.awaits_domain(pod));
        let mut members = BTreeMap::<&Name, Vec<_>>::new();
        for pod in pods().filter(|pod| !cluster.pods.is_assigned(pod.uid())) {
            match cluster.gangs.membership(&cluster.admitted, pod) {
                Ok(Some((own, set))) if own == gang => members.entry(set).or_default().push(pod),
                _ => _ = self.with_strangers.insert(gang.clone()),
            }
        }
        let is_overdue = last.held_since.is_some_and(|since| now >= since + MAX_GATING);
        let (ungating, evicting, waiting, awaits_volume, review) = Default::default();
        let mut pass =
            GangPass { cluster, gang, workload, is_overdue, ungating, evicting, waiting, awaits_volume, review };
        for set in &workload.pod_sets {
            if let Some(pods) = members.remove(&set.template.name) {
                pass.add_pod_set(self, set, pods);
            }
        }
        // A gang starts whole or not at all.
        let is_short = domains().any(|domain| domain.unreserved > 0);
        if !has_started && !is_overdue && (is_short || pass.awaits_volume || !pass.review.misplaced.is_empty()) {
            pass.ungating.clear();
        }
        let held_since = (pass.ungating.len() < pass.waiting).then(|| last.held_since.unwrap_or(now));
        self.timers.extend(held_since.filter(|_| !is_overdue).map(|since| (since + MAX_GATING, gang.clone())));
        let batches = (pods().count() + domains().count()) / PASS_BATCH;
        let next_pass = now + PAUSE_PER_BATCH * batches as u32;
        let has_ungated = has_started || !pass.ungating.is_empty();
        for change in pass.evicting.into_iter().chain(pass.ungating) {
            self.send(change, now, actions);
        }
        Some(GangProgress { held_since, next_pass, has_ungated, review: Arc::new(pass.review) })
    }

    fn awaits_domain(&self, pod: &PodInfo) -> bool {
        pod.gated && !self.sent.contains_key(pod.uid())
    }
}

impl<'a> GangPass<'a> {
    fn add_pod_set(&mut self, ungater: &Ungater, set: &'a AssignedPodSet, pods: Vec<&'a Arc<PodInfo>>) {
        let name = &set.template.name;
        let domains = || self.cluster.gangs.tas_cache().domain_statuses(self.gang).filter(|domain| domain.set == name);
        let outstanding: usize = domains().map(|domain| (domain.reserved + domain.unreserved) as usize).sum();
        let is_reduced = u64::from(set.remaining) < domains().map(|domain| u64::from(domain.count)).sum();
        let mut vacancies = Vacancies::new(domains(), &set.rank_labels, self.is_overdue);
        for pod in &pods {
            let claims = Some(set.own_claims_of(pod)).filter(|claims| !claims.is_empty());
            self.review.claims.extend(claims.map(|claims| PodClaims {
                set: name.clone(),
                pod: pod.id.name.clone(),
                claims,
            }));
        }
        let (mut gated, ungated): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| ungater.awaits_domain(pod));
        let sent = self.count_ungated(ungater, name, ungated, &mut vacancies);
        self.waiting += gated.len().min(outstanding.saturating_sub(sent));
        let mut unplaced = Vec::new();
        if !self.is_overdue && !gated.is_empty() {
            self.close_ruled_out(name, &mut vacancies);
            let pinned = self.take_pinned(set, &mut gated);
            unplaced = vacancies.assign_pinned(pinned, self.cluster.gangs.tas_cache(), &mut self.ungating);
        }
        vacancies.assign_by_rank(&gated, is_reduced, &mut self.ungating);
        for PinnedPod { pod, claim, .. } in unplaced {
            let Some(path) = vacancies.close_for(pod) else { break };
            self.report(name, path.clone(), 1, Some(pod), MisplacedCause::Rule(Exclusion::Volume(claim)));
        }
    }

    fn report(&mut self, set: &Name, path: DomainPath, pods: u32, pod: Option<&PodInfo>, cause: MisplacedCause) {
        let pod = pod.map(|pod| pod.id.name.clone());
        self.review.misplaced.push(Misplaced { set: set.clone(), path, pods, pod, cause });
    }

    /// Evicts the pods whose domain a new assignment has dropped, and reports those that are stuck in theirs. Returns
    /// how many keep their domain.
    fn count_ungated(
        &mut self,
        ungater: &Ungater,
        set: &Name,
        mut pods: Vec<&'a Arc<PodInfo>>,
        vacancies: &mut Vacancies,
    ) -> usize {
        // Where a domain has lost some of its places, the pods that are stuck there go.
        pods.sort_by_key(|pod| ungater.stuck.is_stuck(pod));
        let mut kept = 0;
        for pod in pods {
            let path = match ungater.sent.get(pod.uid()) {
                Some(path) if pod.gated || path.is_none() => path.clone(),
                _ => self.cluster.gangs.domain_of((self.gang, set), pod),
            };
            let Some(path) = path else { continue };
            if !vacancies.fill(&path) {
                self.evicting.push((pod, None));
                continue;
            }
            kept += 1;
            if let Some(refusal) = pod.refusal.as_ref().filter(|_| ungater.stuck.is_stuck(pod)) {
                let cause = MisplacedCause::Refused { message: refusal.message.clone(), is_managed: pod.managed };
                self.report(set, path, 1, Some(pod), cause);
            }
        }
        kept
    }

    /// Sends no pod where the rules that all of the set's pods share would keep it pending.
    fn close_ruled_out(&mut self, set: &Name, vacancies: &mut Vacancies) {
        let knows_all_pod_sets = self.workload.pod_sets.iter().all(|set| set.sample.is_some());
        let scope = ReviewScope { after_termination: true, knows_all_pod_sets };
        for (path, (pods, rule)) in self.cluster.gangs.tas_cache().ruled_out((self.gang, set), scope) {
            if let pods @ 1.. = vacancies.close(path, pods) {
                self.report(set, path.clone(), pods, None, MisplacedCause::Rule(rule));
            }
        }
    }

    /// Takes out the pods whose own volumes limit their choice, and drops those that wait for a volume to be made.
    fn take_pinned(&mut self, set: &AssignedPodSet, pods: &mut Vec<&'a Arc<PodInfo>>) -> Vec<PinnedPod<'a>> {
        let (volumes, mut pinned) = (self.cluster.gangs.volumes(), Vec::new());
        let key = |claim: &Name| NamespacedName { namespace: self.gang.namespace.clone(), name: claim.clone() };
        pods.retain(|&pod| {
            if pod.rules.iter().flat_map(|rules| &rules.claims).any(|claim| volumes.is_provisioning(&key(claim))) {
                self.awaits_volume = true;
                return false;
            }
            let own = set
                .own_claims_of(pod)
                .into_iter()
                .filter_map(|claim| Some((&**volumes.affinity(&key(&claim))?, claim)));
            let (volumes, claims): (Vec<_>, Vec<_>) = own.unzip();
            let Some(claim) = claims.into_iter().next() else { return true };
            pinned.push(PinnedPod { pod, claim, volumes });
            false
        });
        pinned
    }
}
