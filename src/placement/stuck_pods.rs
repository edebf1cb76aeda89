//! Finds the pods of gangs that the scheduler keeps refusing in the domain that they were sent to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::MonotonicTime;
use super::cluster_state::ClusterState;
use super::filter::PodFilter;
use super::gangs::GangMember;
use super::node_info::NodeInfo;
use super::node_snapshot::capacity_after_termination;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Name, NamespacedName, Reason, Resolvability, Uid};
use crate::topology::{DomainPath, PodRequirements, ReviewScope};

/// How long a refusal must last once nothing explains it. The scheduler tries a pod again within 10 s of a change.
const STUCK_AFTER: Duration = Duration::from_secs(15);
/// What should pass by itself and has not, such as a victim that never ends, is no excuse beyond this.
const MAX_EXCUSED: Duration = Duration::from_secs(10 * 60);
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(super) struct StuckPods {
    refused: BTreeMap<Uid, RefusedPod>,
    /// One for each of `refused`.
    checks: BTreeSet<(MonotonicTime, Uid)>,
}

#[derive(Clone)]
struct RefusedPod {
    first_seen: MonotonicTime,
    last_excused: MonotonicTime,
    is_stuck: bool,
}

/// Within one poll, what holds for one pod of a pod set in a domain holds for the others there.
#[derive(Default)]
struct Excuses<'a> {
    by_domain: BTreeMap<(GangMember<'a>, DomainPath), bool>,
    /// The domains in which a terminating pod is in the way of the pod set's anti-affinity.
    blocked: BTreeMap<GangMember<'a>, BTreeSet<&'a DomainPath>>,
}

impl StuckPods {
    pub fn is_stuck(&self, pod: &PodInfo) -> bool {
        self.refused.get(pod.uid()).is_some_and(|refused| refused.is_stuck)
    }

    pub fn watch(&mut self, uid: Uid, now: MonotonicTime) {
        self.refused.entry(uid).or_insert_with_key(|uid| {
            self.checks.insert((now + CHECK_INTERVAL, uid.clone()));
            RefusedPod { first_seen: now, last_excused: now, is_stuck: false }
        });
    }

    /// Looks at the pods that are due. Returns the gangs that have a pod which has become stuck, or has ceased to be.
    pub fn check(&mut self, cluster: &ClusterState, now: MonotonicTime) -> BTreeSet<NamespacedName> {
        let (mut gangs, mut excuses) = (BTreeSet::new(), Excuses::default());
        while self.checks.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, uid)) = self.checks.pop_first()
        {
            let is_waiting = |pod: &PodInfo| pod.refusal.is_some() && !pod.deleting && cluster.gangs.names_a_gang(pod);
            let (Some(pod), Some(refused)) =
                (cluster.pods.get(&uid).filter(|pod| is_waiting(pod)), self.refused.get_mut(&uid))
            else {
                self.refused.remove(&uid);
                continue;
            };
            if now < refused.first_seen + MAX_EXCUSED && excuses.has_one(cluster, pod, now) {
                refused.last_excused = now;
            }
            let is_stuck = now >= refused.last_excused + STUCK_AFTER;
            if std::mem::replace(&mut refused.is_stuck, is_stuck) != is_stuck {
                gangs.extend(pod.gang());
            }
            self.checks.insert((now + CHECK_INTERVAL, uid));
        }
        gangs
    }
}

impl<'a> Excuses<'a> {
    /// Whether the pod waits for something that should pass by itself.
    fn has_one(&mut self, cluster: &'a ClusterState, pod: &PodInfo, now: MonotonicTime) -> bool {
        let is_error = pod.refusal.as_ref().is_some_and(|refusal| !refusal.is_unschedulable);
        if is_error || pod.nominated_node.is_some() || cluster.pods.is_assigned(pod.uid()) {
            return true;
        }
        let filter = match PodFilter::pre_filter(cluster, pod, cluster.context(now, None)) {
            Ok(filter) => filter,
            Err(reason) => return reason.resolvability() == Resolvability::NotNow,
        };
        let Ok(Some(member)) = cluster.gangs.membership(&cluster.admitted, pod) else { return false };
        let Some(path) = cluster.gangs.domain_of(member, pod) else { return false };
        let tas_cache = cluster.gangs.tas_cache();
        let nodes = || tas_cache.nodes_in(&path).filter_map(|facts| cluster.nodes.get(&facts.name));
        if nodes().any(|node| node.nominated_pods.contains_key(pod.uid())) {
            return true;
        }
        let blocked = self.blocked.entry(member).or_insert_with(|| blocked_by_terminating(cluster, member));
        blocked.contains(&path)
            || *self.by_domain.entry((member, path.clone())).or_insert_with(|| {
                nodes().any(|node| filter.check(node).is_err_and(|reason| passes(cluster, pod, node, &reason, now)))
            })
    }
}

fn blocked_by_terminating<'a>(cluster: &'a ClusterState, member: (&NamespacedName, &Name)) -> BTreeSet<&'a DomainPath> {
    let [at_present, afterwards] = [false, true].map(|after_termination| {
        cluster.gangs.tas_cache().ruled_out(member, ReviewScope { after_termination, knows_all_pod_sets: true })
    });
    at_present.into_keys().filter(|path| !afterwards.contains_key(path)).collect()
}

/// Whether berth's own reason to keep the pod off the node will pass by itself.
fn passes(cluster: &ClusterState, pod: &PodInfo, node: &NodeInfo, reason: &Reason, now: MonotonicTime) -> bool {
    let fits_later = |facts| {
        capacity_after_termination(node, &cluster.settings, now).add_up_to(facts, &PodRequirements::of(pod), 1) == 1
    };
    match reason {
        Reason::Placement(PlacementReason::Takeover { .. }) => true,
        Reason::Placement(reason) if reason.is_transient() => true,
        _ => node.pods().any(|other| other.deleting) && node.facts().is_some_and(fits_later),
    }
}
