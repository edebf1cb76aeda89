//! Decides on an allocation that a scheduler is about to store.
//!
//! The scheduler takes the first free devices, wherever they lie, and knows nothing of another scheduler's picks or of
//! berth's corrections. So every allocation passes here, and counts as stored until the watch shows what became of it.

use std::sync::Arc;

use super::PodClaims;
use super::fit::find;
use crate::dra::{Allocation, ClaimInfo, DeviceId, DeviceResult, DraEvent, NodeDevices, PodDevices};
use crate::model::pod_info::PodInfo;
use crate::model::reason::AlignmentReason;
use crate::model::{NamespacedName, Reason, Uid};
use crate::placement::cluster_state::ClusterState;
use crate::placement::filter::PodFilter;
use crate::placement::node_cache::NodeIndex;
use crate::placement::node_info::{Expectation, NodeInfo};
use crate::placement::{MonotonicTime, PlacementCore};

#[derive(Debug, PartialEq)]
pub enum AllocationDecision {
    Keep,
    /// With a device for each of the allocation's results.
    Replace(Vec<DeviceId>),
    /// Only for a pod that asks for a single NUMA node.
    Refuse(Reason),
}

/// An allocation that the webhook has let through.
#[derive(Clone)]
pub(super) struct AssumedClaim {
    /// That of the claim before the write. With any later one, the write has landed or never will.
    base_version: u64,
    /// As the watch last showed it.
    stored: Option<Arc<ClaimInfo>>,
    pod: Option<Uid>,
    deadline: MonotonicTime,
}

impl PlacementCore {
    /// Whether the claim is being allocated for a pod that asks for a single NUMA node.
    pub fn is_for_aligned_pod(&self, claim: &ClaimInfo) -> bool {
        pod_of(&self.cluster, claim).is_some_and(|pod| pod.wants_one_numa_node)
    }

    /// `claim` has the scheduler's allocation, and the resourceVersion from before it.
    pub fn decide_allocation(&mut self, mut claim: ClaimInfo, dry_run: bool, now: MonotonicTime) -> AllocationDecision {
        let cluster = &mut self.cluster;
        if cluster.settings.shadow || cluster.dra().catalog().check_listed().is_err() {
            return AllocationDecision::Keep;
        }
        let pod = pod_of(cluster, &claim).cloned();
        let index = node_of(cluster, &claim);
        if let Some((pod, index)) = pod.as_ref().zip(index).filter(|(pod, _)| pod.pinnable && !dry_run) {
            self.extender.mark_decided(pod.uid());
            cluster.nodes.expect(pod, index, Expectation::PassedFilter, now);
        }
        // By a cache that has fallen behind, a replacement could be the very thing that gives a device twice.
        let decision = match index.filter(|_| !cluster.alignment.claims_are_stale) {
            Some(index) => decide(cluster, &cluster.nodes[index], &claim, pod.as_deref(), now),
            None => AllocationDecision::Keep,
        };
        match (&decision, pod) {
            _ if dry_run => {}
            (AllocationDecision::Refuse(_), Some(pod)) => {
                self.forget_filter_result(&pod);
                self.cluster.alignment.refused.add(&pod, now);
            }
            (AllocationDecision::Replace(devices), _) => {
                claim.results.iter_mut().flatten().zip(devices).for_each(|(result, id)| result.device = id.clone());
                self.assume_claim(claim, now);
            }
            _ => self.assume_claim(claim, now),
        }
        decision
    }

    fn assume_claim(&mut self, claim: ClaimInfo, now: MonotonicTime) {
        let (key, base_version) = (NamespacedName::from(&claim.id), claim.version_number());
        let stored = match self.cluster.alignment.assumed.remove(&key) {
            Some(earlier) => earlier.stored,
            None => self.cluster.dra().claim(&key.namespace, &key.name).cloned(),
        };
        if stored.as_ref().is_some_and(|stored| stored.version_number() > base_version) {
            // The API server will turn the write down.
            return self.apply_dra(DraEvent::Claim(key, stored), now);
        }
        let (pod, deadline) = (claim.reserved_for.last().cloned(), now + self.cluster.settings.bind_deadline);
        self.apply_dra(DraEvent::Claim(key.clone(), Some(Arc::new(claim))), now);
        self.cluster.alignment.assumed.insert(key, AssumedClaim { base_version, stored, pod, deadline });
    }

    /// Returns whether the event is from before an assumed allocation, which then stays in the cache in its place.
    pub(in crate::placement) fn precedes_assumed_claim(&mut self, event: &DraEvent) -> bool {
        let DraEvent::Claim(key, claim) = event else { return false };
        let assumed = &mut self.cluster.alignment.assumed;
        if let Some((known, claim)) = assumed.get_mut(key).zip(claim.as_ref())
            && claim.version_number() <= known.base_version
        {
            known.stored = Some(claim.clone());
            return true;
        }
        assumed.remove(key);
        false
    }

    /// Drops those that can no longer land, and those of a pod that the scheduler has begun anew with.
    pub(in crate::placement) fn forget_assumed_claims(&mut self, of_pod: Option<&Uid>, now: MonotonicTime) {
        let alignment = &mut self.cluster.alignment;
        if alignment.claims_are_stale {
            return;
        }
        let is_over = |it: &AssumedClaim| it.deadline <= now || (of_pod.is_some() && it.pod.as_ref() == of_pod);
        let over: Vec<_> = alignment.assumed.extract_if(.., |_, assumed| is_over(assumed)).collect();
        for (key, assumed) in over {
            self.apply_dra(DraEvent::Claim(key, assumed.stored), now);
        }
    }

    /// Whether the watch has shown this version of the claim, and with it every earlier change to any claim.
    pub fn has_seen_claim(&self, claim: &ClaimInfo) -> bool {
        let key = NamespacedName::from(&claim.id);
        let seen = match self.cluster.alignment.assumed.get(&key) {
            Some(assumed) => assumed.stored.as_ref(),
            None => self.cluster.dra().claim(&key.namespace, &key.name),
        };
        seen.is_some_and(|seen| seen.version_number() >= claim.version_number())
    }
}

/// A slice can also select its one node by a label.
fn node_of(cluster: &ClusterState, claim: &ClaimInfo) -> Option<NodeIndex> {
    if let Some(name) = &claim.node {
        return cluster.nodes.index_of(name);
    }
    let reaches = |node: &NodeInfo| {
        node.devices.has_shared_devices() && claim.held().all(|it| node.devices.numa_of(&it.device).is_some())
    };
    let mut reaching = cluster.nodes.iter().filter(|(_, node)| reaches(node)).map(|(index, _)| index);
    reaching.next().filter(|_| reaching.next().is_none())
}

fn pod_of<'a>(cluster: &'a ClusterState, claim: &ClaimInfo) -> Option<&'a Arc<PodInfo>> {
    let pod = cluster.pods.get(claim.reserved_for.last()?)?;
    (pod.node.is_none() && !cluster.settings.exempts(pod)).then_some(pod)
}

fn decide(
    cluster: &ClusterState,
    node: &NodeInfo,
    claim: &ClaimInfo,
    pod: Option<&PodInfo>,
    now: MonotonicTime,
) -> AllocationDecision {
    let mut devices = node.devices.clone();
    devices.release_claim(&claim.id.uid);
    let claim = Arc::new(claim.clone());
    if let Some(pod) = pod.filter(|pod| pod.wants_one_numa_node || pod.pinnable) {
        match align(cluster, node, &devices, &claim, pod, now) {
            Ok(Some(decision)) => return decision,
            // The gate can wait for what passes within moments, which this call cannot.
            Err(Reason::Placement(reason)) if reason.is_transient() => {}
            Err(reason) if pod.wants_one_numa_node => return AllocationDecision::Refuse(reason),
            _ => {}
        }
    }
    let elsewhere = || {
        let own = PodDevices::of_claims(vec![cluster.dra().catalog().resolve(&claim.spec).ok()?]);
        replacement(&claim, &devices.allocate(&own, node.facts()?, None).ok()?)
    };
    // With no other device, it is for the gate to refuse, once a read has confirmed the overlap.
    devices.overlap(&claim).and_then(|_| elsewhere()).unwrap_or(AllocationDecision::Keep)
}

/// `None` if berth cannot evaluate the claims, or if the pod has no use for devices in one place.
fn align(
    cluster: &ClusterState,
    node: &NodeInfo,
    devices: &NodeDevices,
    claim: &Arc<ClaimInfo>,
    pod: &PodInfo,
    now: MonotonicTime,
) -> Result<Option<AllocationDecision>, Reason> {
    let others = cluster.dra().claims_of(pod).unwrap_or_default().into_iter().filter(|it| it.id.uid != claim.id.uid);
    let (allocated, unallocated): (Vec<_>, Vec<_>) = others.partition(|other| other.results.is_some());
    let needs = |unallocated: &[Arc<ClaimInfo>], allocated: &[Arc<ClaimInfo>]| {
        let resolved = unallocated.iter().map(|claim| cluster.dra().catalog().resolve(&claim.spec).ok());
        let wanted = PodDevices::of_claims(resolved.collect::<Option<_>>()?);
        Some(PodClaims::new(cluster.dra(), Arc::new(wanted), allocated))
    };
    let this = std::slice::from_ref(claim);
    let Some(all) = needs(&[this, &unallocated[..]].concat(), &allocated) else { return Ok(None) };
    let filter = PodFilter::kubelet_only(cluster, pod, cluster.context(now, Some(Expectation::PassedFilter)));
    let found = find(filter.numa_fit(node), &all, devices)?;
    if found.assignment.is_none() && !pod.wants_one_numa_node {
        return Ok(None);
    }

    let mut as_picked = found.devices.clone();
    as_picked.hold_claim(claim);
    let leaves_room = needs(&unallocated, &[this, &allocated[..]].concat())
        .is_some_and(|rest| rest.allocate_on(node, &as_picked, found.numa_node).is_some());
    if leaves_room && devices.overlap(claim).is_none() {
        return Ok(Some(AllocationDecision::Keep));
    }
    let allocation = all.allocate_on(node, &found.devices, found.numa_node);
    Ok(Some(allocation.and_then(|it| replacement(claim, &it)).ok_or(AlignmentReason::NotCorrectable)?))
}

/// From the devices of the allocation's first claim. The rest of a stored allocation, such as its configuration and its
/// node selector, must stay true, so only a like device can stand for another.
fn replacement(claim: &ClaimInfo, allocation: &Allocation) -> Option<AllocationDecision> {
    let mut picks: Vec<_> = allocation.devices.iter().filter(|picked| picked.claim == 0).collect();
    let take = |result: &DeviceResult| {
        let position = picks.iter().position(|picked| {
            picked.request == result.request
                && picked.device.id.driver == result.device.driver
                && (claim.node.is_some() || picked.device.id.pool == result.device.pool)
                && picked.share.as_ref() == result.is_share.then_some(&result.consumed)
        });
        Some(picks.remove(position?).device.id.clone())
    };
    let devices = claim.results.iter().flatten().map(take).collect::<Option<Vec<_>>>()?;
    picks.is_empty().then_some(AllocationDecision::Replace(devices))
}
