//! Which of a node's pods have to go so that its kubelet takes another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::Name;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::topology::FreeCapacity;

/// PodDisruptionBudgets by namespace and name: what each selects, and how many of those may go.
pub(crate) type DisruptionBudgets = BTreeMap<(Name, Name), (Selector, i32)>;

/// Victims, with the highest priority first.
#[derive(Clone, Default)]
pub(crate) struct VictimPods(pub Vec<Arc<PodInfo>>);

pub(crate) struct VictimSearch<'a> {
    /// With every candidate still there.
    pub capacity: FreeCapacity,
    pub candidates: Vec<Arc<PodInfo>>,
    pub fits: &'a dyn Fn(FreeCapacity) -> bool,
    pub budgets: &'a DisruptionBudgets,
    /// Pods that go in any case, and use up their budgets.
    pub already_evicted: Vec<Arc<PodInfo>>,
    /// How many more sets may be tried. Once they are used up, the answer has no needless victim but may not be the best.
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
    /// Empty if the pod needs nobody to go; `None` if nobody's going helps.
    pub fn run(mut self) -> Option<VictimPods> {
        if self.makes_room(&[]) {
            return Some(VictimPods::default());
        }
        // The youngest of the lowest priority is the first to go.
        self.candidates.sort_by_key(|pod| Reverse(pod.sort_key()));
        let mut pool = std::mem::take(&mut self.candidates);
        pool.retain(|pod| self.is_allowed(std::slice::from_ref(pod)));
        let ends =
            (1..=pool.len()).filter(|end| pool.get(*end).is_none_or(|next| next.priority > pool[end - 1].priority));
        ends.map(|end| &pool[..end])
            .find_map(|pool| self.makes_room(pool).then(|| self.fewest_of(pool)).flatten())
            .map(VictimPods::new)
    }

    fn makes_room(&self, victims: &[Arc<PodInfo>]) -> bool {
        let mut room = self.capacity.clone();
        victims.iter().for_each(|victim| room.remove_pod(victim));
        (self.fits)(room)
    }

    fn is_allowed(&self, victims: &[Arc<PodInfo>]) -> bool {
        victims.iter().all(|victim| {
            let namespace = &victim.id.namespace;
            let own =
                self.budgets.range((namespace.clone(), Name::default())..).take_while(|(key, _)| key.0 == *namespace);
            own.filter(|(_, (selector, _))| selector.matches(&victim.labels)).all(|(_, (selector, allowed))| {
                let covered = victims
                    .iter()
                    .chain(&self.already_evicted)
                    .filter(|pod| pod.id.namespace == *namespace && selector.matches(&pod.labels));
                covered.count() as i64 <= i64::from(*allowed)
            })
        })
    }

    fn fewest_of(&mut self, pool: &[Arc<PodInfo>]) -> Option<Vec<Arc<PodInfo>>> {
        for size in 1..=pool.len() {
            let mut picks: Vec<usize> = (0..size).collect();
            loop {
                let Some(left) = self.tries.checked_sub(1) else { return self.spare_needless(pool) };
                *self.tries = left;
                let victims: Vec<_> = picks.iter().map(|index| pool[*index].clone()).collect();
                if self.is_allowed(&victims) && self.makes_room(&victims) {
                    return Some(victims);
                }
                if !advance(&mut picks, pool.len()) {
                    break;
                }
            }
        }
        None
    }

    fn spare_needless(&self, pool: &[Arc<PodInfo>]) -> Option<Vec<Arc<PodInfo>>> {
        let mut victims = pool.to_vec();
        for index in (0..victims.len()).rev() {
            let spared = victims.remove(index);
            if !self.makes_room(&victims) {
                victims.insert(index, spared);
            }
        }
        self.is_allowed(&victims).then_some(victims)
    }
}

/// To the next set of as many positions below `end`; those with a lower highest position come first.
fn advance(picks: &mut [usize], end: usize) -> bool {
    let can_move = |index: &usize| picks[*index] + 1 < picks.get(index + 1).copied().unwrap_or(end);
    let Some(moving) = (0..picks.len()).find(can_move) else { return false };
    picks[moving] += 1;
    picks[..moving].iter_mut().enumerate().for_each(|(index, pick)| *pick = index);
    true
}
