//! Finds devices on one node for all of a pod's claims.
//!
//! It has the result of kube-scheduler's allocator: requests in order, each taking the first devices that leave the rest
//! a solution. To get there in few steps, it drops a choice as soon as a later request would be short.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claim::Constraint;
use super::device::{Attribute, CounterId};
use super::node_devices::OfferedDevice;
use super::selector::all_match;
use super::{Device, DeviceRequest, NodeDevices, PodDevices, ResolvedClaim};
use crate::model::node::NodeFacts;
use crate::model::reason::DeviceShortage;
use crate::model::{Amount, Name, Resources};

/// A step is one look at whether a device can be added. A pod with 8 GPUs and 8 NICs takes under 500.
const MAX_STEPS: usize = 50_000;
/// As in Kubernetes.
const MAX_DEVICES_PER_CLAIM: usize = 32;
/// Bounds the depth of the search.
const MAX_DEVICES_PER_POD: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Allocation {
    /// In the order of claims and requests.
    pub devices: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug)]
pub struct AllocatedDevice {
    /// The position in [`PodDevices::claims`]. Extended resources come after those.
    pub claim: usize,
    /// `request`, or `request/subrequest`.
    pub request: Name,
    pub device: Arc<Device>,
    pub admin_access: bool,
    /// What it takes of a device that allows multiple allocations.
    pub share: Option<Resources>,
}

/// One way to meet a request.
struct Alternative<'a> {
    claim: usize,
    request: &'a DeviceRequest,
    constraints: Vec<&'a Constraint>,
    count: usize,
    /// The positions of the devices that it could have if it were alone.
    candidates: Vec<usize>,
    has_match: bool,
    /// The first free device on which a selector fails. The scheduler gives up if it gets that far.
    failure: Option<(usize, DeviceShortage)>,
}

#[derive(Clone, Default)]
struct DeviceUse {
    is_taken: bool,
    shares: usize,
    consumed: Resources,
}

/// What is taken of the node's devices.
struct Usage<'a> {
    offered: &'a [OfferedDevice],
    devices: Vec<DeviceUse>,
    /// By driver, pool and counter.
    counters: BTreeMap<(&'a Name, &'a Name, &'a CounterId), Amount>,
}

struct Search<'a> {
    usage: Usage<'a>,
    requests: &'a [Vec<Alternative<'a>>],
    picks: Vec<(&'a Alternative<'a>, usize)>,
    steps: usize,
}

impl NodeDevices {
    /// What the scheduler's allocation can be corrected to. The configuration that it stores is for the subrequests that
    /// it has chosen, so those must stay.
    pub fn allocate_as_corrected(
        &self,
        pod: &PodDevices,
        node: &NodeFacts,
        numa_node: u32,
    ) -> Result<Allocation, DeviceShortage> {
        let within = self.allocate(pod, node, Some(numa_node))?;
        if pod.claims.iter().flat_map(|claim| &claim.spec.requests).any(|alternatives| alternatives.len() > 1) {
            let first = self.allocate(pod, node, None)?;
            if !first.devices.iter().map(|it| &it.request).eq(within.devices.iter().map(|it| &it.request)) {
                return Err(DeviceShortage::NotOnNumaNode);
            }
        }
        Ok(within)
    }

    /// With a NUMA node, it takes only devices that are known to lie there or to have no affinity.
    pub fn allocate(
        &self,
        pod: &PodDevices,
        node: &NodeFacts,
        within_numa: Option<u32>,
    ) -> Result<Allocation, DeviceShortage> {
        let usage = Usage::of(self);
        let mut requests = Vec::new();
        for (index, claim) in pod.claims_on(node).enumerate() {
            for alternatives in &claim.spec.requests {
                let each = alternatives.iter().map(|it| Alternative::new(index, claim, it, &usage, within_numa));
                requests.push(each.collect::<Result<Vec<_>, _>>()?);
            }
        }
        let failure = requests.iter().flatten().find_map(|it| Some(it.failure.as_ref()?.1.clone()));
        let shortage = match requests.iter().find(|all| all.iter().all(|it| it.candidates.len() < it.count)) {
            Some(short) => short.first().map_or(DeviceShortage::NotTogether, Alternative::shortage),
            None if has_too_few_in_all(&requests, &self.offered) => DeviceShortage::NotTogether,
            None => {
                let mut search = Search { usage, requests: &requests, picks: Vec::new(), steps: 0 };
                if search.meet_from(0)? {
                    match within_numa {
                        None => search.check_failures()?,
                        // The scheduler allocates first, and on the whole node.
                        Some(_) if failure.is_some() => _ = self.allocate(pod, node, None)?,
                        Some(_) => {}
                    }
                    return Ok(search.allocation());
                }
                DeviceShortage::NotTogether
            }
        };
        match within_numa {
            Some(_) => self.allocate(pod, node, None).and(Err(DeviceShortage::NotOnNumaNode)),
            None => Err(failure.unwrap_or(shortage)),
        }
    }

    /// Takes the devices of one such pod after another. Returns for how many, and why not for more if fewer than `pods`.
    pub fn hold_up_to(&mut self, pod: &PodDevices, node: &NodeFacts, pods: u32) -> (u32, Option<DeviceShortage>) {
        for held in 0..pods {
            match self.allocate(pod, node, None) {
                Ok(allocation) => self.hold(&allocation),
                Err(shortage) => return (held, Some(shortage)),
            }
        }
        (pods, None)
    }
}

impl PodDevices {
    /// Whether any request could be met by a device that other nodes reach too.
    pub fn may_use_shared_devices(&self, devices: &NodeDevices, node: &NodeFacts) -> bool {
        let shared = || devices.offered.iter().rev().take_while(|it| it.device.is_shared);
        devices.has_shared_devices()
            && self.claims_on(node).any(|claim| {
                claim.spec.requests.iter().flatten().any(|request| {
                    shared().any(|it| all_match(claim.selectors_of(request), &it.device).unwrap_or(false))
                })
            })
    }
}

/// Spares the search from trying every way to divide too few devices among requests that accept the same ones.
fn has_too_few_in_all(requests: &[Vec<Alternative>], offered: &[OfferedDevice]) -> bool {
    let is_exclusive = |it: &Alternative| {
        !it.request.admin_access && it.candidates.iter().all(|at| !offered[*at].device.allows_multiple_allocations)
    };
    let fixed = || requests.iter().filter(|all| all.len() == 1).flatten().filter(|it| is_exclusive(it));
    fixed().any(|outer| {
        let is_within = |it: &&Alternative| it.candidates.iter().all(|at| outer.candidates.binary_search(at).is_ok());
        fixed().filter(is_within).map(|it| it.count).sum::<usize>() > outer.candidates.len()
    })
}

/// What the request takes of each capacity. `None` if the device could not serve it even when unused.
fn consumed(request: &DeviceRequest, device: &Device) -> Option<Resources> {
    if !request.capacity.iter().all(|(key, _)| device.capacity.iter().any(|it| it.key == *key)) {
        return None;
    }
    let amounts = device.capacity.iter().map(|it| {
        Some((it.key.clone(), it.consumed_by(request.capacity.find(&it.key)).filter(|amount| *amount <= it.value)?))
    });
    amounts.collect()
}

fn share(request: &DeviceRequest, device: &Device) -> Option<Resources> {
    if device.allows_multiple_allocations { consumed(request, device) } else { None }
}

impl<'a> Alternative<'a> {
    fn new(
        index: usize,
        claim: &'a ResolvedClaim,
        request: &'a DeviceRequest,
        usage: &Usage,
        within_numa: Option<u32>,
    ) -> Result<Self, DeviceShortage> {
        let within_numa = within_numa.filter(|_| !claim.without_numa.contains(&request.class));
        let (mut candidates, mut matching, mut failure) = (Vec::new(), 0, None);
        for (at, OfferedDevice { device, numa, .. }) in usage.offered.iter().enumerate() {
            let is_free = request.admin_access || !usage.devices[at].is_taken;
            let matches = match all_match(claim.selectors_of(request), device) {
                Err(error) if request.count.is_some() => {
                    failure = failure.or(is_free.then(|| (at, error.into())));
                    false
                }
                result => result?,
            };
            let needs_capacity = !request.capacity.is_empty() || device.allows_multiple_allocations;
            if !matches || (needs_capacity && consumed(request, device).is_none()) {
                continue;
            }
            matching += 1;
            if is_free
                && within_numa.is_none_or(|id| numa.is_on(id))
                && device.is_tolerated_by(&request.tolerations)
                && usage.has_room(request, at)
            {
                candidates.push(at);
            }
        }
        Ok(Self {
            claim: index,
            request,
            constraints: claim.spec.constraints.iter().filter(|it| it.applies_to(request)).collect(),
            count: request.count.map_or(matching.max(1), |count| count as usize),
            candidates,
            has_match: matching > 0,
            failure,
        })
    }

    fn shortage(&self) -> DeviceShortage {
        let class = self.request.class.clone();
        if self.has_match { DeviceShortage::TooFewFree { class } } else { DeviceShortage::NoneMatch { class } }
    }
}

impl<'a> Usage<'a> {
    fn of(node: &'a NodeDevices) -> Self {
        let devices = vec![DeviceUse::default(); node.offered.len()];
        let mut usage = Self { offered: &node.offered, devices, counters: BTreeMap::new() };
        for (index, held) in node.held.iter().enumerate() {
            let is_again = || node.held[..index].iter().any(|earlier| earlier.device.id == held.device.id);
            if !held.device.counters.is_empty() && !is_again() {
                usage.count(&held.device, 1);
            }
            if let Some(at) = node.offered.iter().position(|it| it.device.id == held.device.id) {
                let used = &mut usage.devices[at];
                match &held.share {
                    Some(share) => {
                        used.shares += 1;
                        used.consumed.add(share);
                    }
                    None => used.is_taken = true,
                }
            }
        }
        usage
    }

    fn count(&mut self, device: &'a Device, sign: i32) {
        for (id, amount) in &device.counters {
            *self.counters.entry((&device.id.driver, &device.id.pool, id)).or_default() += amount.times(sign);
        }
    }

    /// Whether capacity and counters allow the device to be added.
    fn has_room(&self, request: &DeviceRequest, at: usize) -> bool {
        let (OfferedDevice { device, pool, .. }, used) = (&self.offered[at], &self.devices[at]);
        let has_capacity = share(request, device).is_none_or(|share| {
            device.capacity.iter().all(|it| used.consumed.get(&it.key) + share.get(&it.key) <= it.value)
        });
        // Only the first share of a device draws on its counters.
        let has_counters = used.shares > 0
            || device.counters.iter().all(|(id, amount)| {
                let taken = self.counters.get(&(&device.id.driver, &device.id.pool, id)).copied().unwrap_or_default();
                pool.counters.get(id).is_some_and(|total| taken + *amount <= *total)
            });
        has_capacity && has_counters
    }

    /// Adds the device for the request, or with a sign of -1 undoes that.
    fn change(&mut self, request: &DeviceRequest, at: usize, sign: i32) {
        let offered = self.offered;
        let (device, used) = (&offered[at].device, &mut self.devices[at]);
        let other_shares = used.shares.saturating_sub(usize::from(sign < 0));
        match share(request, device) {
            Some(share) if sign > 0 => {
                used.shares += 1;
                used.consumed.add(&share);
            }
            Some(share) => {
                used.shares -= 1;
                used.consumed.subtract(&share);
            }
            None => {}
        }
        if other_shares == 0 {
            self.count(device, sign);
        }
    }
}

impl<'a> Search<'a> {
    /// Meets this request and all after it, or leaves everything as it was.
    fn meet_from(&mut self, request: usize) -> Result<bool, DeviceShortage> {
        let requests = self.requests;
        let Some(alternatives) = requests.get(request) else { return Ok(true) };
        for alternative in alternatives {
            let of_claim = self.picks.iter().filter(|(other, _)| other.claim == alternative.claim).count();
            if alternative.count.saturating_add(of_claim) <= MAX_DEVICES_PER_CLAIM
                && self.pick(request, alternative, &alternative.candidates, alternative.count)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Picks `count` more of the candidates, and goes on to the next request.
    fn pick(
        &mut self,
        request: usize,
        alternative: &'a Alternative<'a>,
        candidates: &[usize],
        count: usize,
    ) -> Result<bool, DeviceShortage> {
        if count == 0 {
            return self.meet_from(request + 1);
        }
        if self.picks.len() >= MAX_DEVICES_PER_POD {
            return Err(DeviceShortage::TooComplex);
        }
        if !self.has_enough(alternative, candidates, count)? || !self.leaves_enough_after(request)? {
            return Ok(false);
        }
        for (index, &at) in candidates[..=candidates.len() - count].iter().enumerate() {
            if !self.can_add(alternative, at)? {
                continue;
            }
            self.usage.change(alternative.request, at, 1);
            self.picks.push((alternative, at));
            if self.pick(request, alternative, &candidates[index + 1..], count - 1)? {
                return Ok(true);
            }
            self.picks.pop();
            self.usage.change(alternative.request, at, -1);
        }
        Ok(false)
    }

    /// Whether that many could each be added now.
    fn has_enough(&mut self, of: &Alternative, candidates: &[usize], count: usize) -> Result<bool, DeviceShortage> {
        let mut found = 0;
        for &at in candidates {
            found += usize::from(self.can_add(of, at)?);
            if found == count {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn leaves_enough_after(&mut self, request: usize) -> Result<bool, DeviceShortage> {
        let requests = self.requests;
        for later in &requests[request + 1..] {
            if let [only] = &later[..]
                && !self.has_enough(only, &only.candidates, only.count)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn can_add(&mut self, alternative: &Alternative, at: usize) -> Result<bool, DeviceShortage> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(DeviceShortage::TooComplex);
        }
        // Administrative access may overlap another claim's device.
        let is_in_the_way = |(other, other_at): &(&Alternative, usize)| {
            *other_at == at && (!alternative.request.admin_access || other.claim == alternative.claim)
        };
        Ok((self.usage.offered[at].device.allows_multiple_allocations || !self.picks.iter().any(is_in_the_way))
            && alternative.constraints.iter().all(|constraint| self.keeps(constraint, alternative.claim, at))
            && self.usage.has_room(alternative.request, at))
    }

    fn keeps(&self, constraint: &Constraint, claim: usize, at: usize) -> bool {
        let name = &constraint.attribute;
        let values = |at: usize| self.usage.offered[at].device.attribute(&name.domain, &name.id).map(Attribute::values);
        let Some(own) = values(at) else { return false };
        let peers = self.picks.iter().filter(|(other, _)| other.claim == claim && constraint.applies_to(other.request));
        let peers = peers.filter_map(|(_, at)| values(*at));
        if constraint.is_distinct {
            own.iter().all(|value| peers.clone().all(|peer| !peer.contains(value)))
        } else {
            own.iter().any(|value| peers.clone().all(|peer| peer.contains(value)))
        }
    }

    /// Fails if the scheduler would have met a failing selector on its way to the picks.
    fn check_failures(&self) -> Result<(), DeviceShortage> {
        for alternatives in self.requests {
            for alternative in alternatives {
                let own = self.picks.iter().filter(|(picked, _)| std::ptr::eq(*picked, alternative));
                let last = own.map(|(_, at)| *at).max();
                match &alternative.failure {
                    Some((at, failure)) if last.is_none_or(|last| *at < last) => return Err(failure.clone()),
                    _ if last.is_some() => break,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn allocation(&self) -> Allocation {
        let devices = self.picks.iter().map(|(alternative, at)| {
            let (request, device) = (alternative.request, &self.usage.offered[*at].device);
            AllocatedDevice {
                claim: alternative.claim,
                request: request.name.clone(),
                device: device.clone(),
                admin_access: request.admin_access,
                share: share(request, device),
            }
        });
        Allocation { devices: devices.collect() }
    }
}
