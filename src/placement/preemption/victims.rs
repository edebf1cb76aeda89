//! Which of a node's pods have to go so that its kubelet takes another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, NamespacedName};
use crate::topology::FreeCapacity;

/// What each PodDisruptionBudget selects, and how many of those may go.
pub(super) type DisruptionBudgets = BTreeMap<NamespacedName, (Selector, i32)>;

/// Victims, with the highest priority first.
#[derive(Clone, Default)]
pub(super) struct VictimPods(pub Vec<Arc<PodInfo>>);

pub(super) struct VictimSearch<'a> {
    /// With every candidate still there.
    pub capacity: FreeCapacity,
    pub fits: &'a dyn Fn(FreeCapacity) -> bool,
    /// Whether a further victim can undo a fit, as by drawing the pod's CPUs away from its DRA devices.
    pub more_can_hurt: bool,
    pub budgets: &'a DisruptionBudgets,
    /// Pods that go in any case, and use up their budgets.
    pub already_evicted: Vec<Arc<PodInfo>>,
    /// How many more sets may be tried. After that, the result has no needless victim but may not be the best.
    pub tries: &'a mut u32,
}

impl VictimPods {
    fn new(mut pods: Vec<Arc<PodInfo>>) -> Self {
        pods.sort_by_key(|pod| Reverse(pod.priority));
        Self(pods)
    }

    /// Less is better: the highest priority, then the number, then the sum of priorities.
    pub fn cost(&self) -> (Option<i32>, usize, i64) {
        let sum = self.0.iter().map(|pod| i64::from(pod.priority)).sum();
        (self.0.first().map(|pod| pod.priority), self.0.len(), sum)
    }
}

impl VictimSearch<'_> {
    /// Picks from `pool`. Empty if the pod needs no victim; `None` if no victims help.
    pub fn run(mut self, mut pool: Vec<Arc<PodInfo>>) -> Option<VictimPods> {
        if self.frees_enough(&[]) {
            return Some(VictimPods::default());
        }
        // The youngest of the lowest priority is the first to go.
        pool.sort_by_key(|pod| Reverse(pod.sort_key()));
        pool.retain(|pod| self.is_allowed(std::slice::from_ref(pod)));
        let ends =
            (1..=pool.len()).filter(|end| pool.get(*end).is_none_or(|next| next.priority > pool[end - 1].priority));
        ends.map(|end| &pool[..end])
            .find_map(|pool| (self.more_can_hurt || self.frees_enough(pool)).then(|| self.fewest_of(pool)).flatten())
            .map(VictimPods::new)
    }

    fn frees_enough(&self, victims: &[Arc<PodInfo>]) -> bool {
        let mut capacity = self.capacity.clone();
        for victim in victims {
            capacity.remove_pod(victim);
        }
        (self.fits)(capacity)
    }

    fn is_allowed(&self, victims: &[Arc<PodInfo>]) -> bool {
        victims.iter().all(|victim| {
            let namespace = &victim.id.namespace;
            let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
            let own = self.budgets.range(first..).take_while(|(name, _)| name.namespace == *namespace);
            own.filter(|(_, (selector, _))| selector.matches(&victim.labels)).all(|(_, (selector, allowed))| {
                let is_covered = |pod: &&Arc<PodInfo>| pod.id.namespace == *namespace && selector.matches(&pod.labels);
                victims.iter().chain(&self.already_evicted).filter(is_covered).count() as i64 <= i64::from(*allowed)
            })
        })
    }

    fn fewest_of(&mut self, pool: &[Arc<PodInfo>]) -> Option<Vec<Arc<PodInfo>>> {
        for size in 1..=pool.len() {
            let mut picks: Vec<usize> = (0..size).collect();
            loop {
                let Some(left) = self.tries.checked_sub(1) else { return self.reprieve(pool) };
                *self.tries = left;
                let victims: Vec<_> = picks.iter().map(|index| pool[*index].clone()).collect();
                if self.is_allowed(&victims) && self.frees_enough(&victims) {
                    return Some(victims);
                }
                if !advance(&mut picks, pool.len()) {
                    break;
                }
            }
        }
        None
    }

    fn reprieve(&self, pool: &[Arc<PodInfo>]) -> Option<Vec<Arc<PodInfo>>> {
        let mut victims = pool.to_vec();
        for index in (0..victims.len()).rev() {
            let spared = victims.remove(index);
            if !self.frees_enough(&victims) {
                victims.insert(index, spared);
            }
        }
        (self.is_allowed(&victims) && self.frees_enough(&victims)).then_some(victims)
    }
}

/// To the next set of as many positions below `end`; those with a lower highest position come first.
fn advance(picks: &mut [usize], end: usize) -> bool {
    let can_move = |index: &usize| picks[*index] + 1 < picks.get(index + 1).copied().unwrap_or(end);
    let Some(moving) = (0..picks.len()).find(can_move) else { return false };
    picks[moving] += 1;
    for (index, pick) in picks[..moving].iter_mut().enumerate() {
        *pick = index;
    }
    true
}
