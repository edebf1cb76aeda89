//! Which of a node's pods have to go so that its kubelet takes another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Pod;
use super::topology::Room;
use crate::model::Name;
use crate::model::selector::Selector;

/// PodDisruptionBudgets by namespace and name: what each selects, and how many of those may go.
pub(super) type Budgets = BTreeMap<(Name, Name), (Selector, i32)>;

/// Victims, with the highest priority first.
#[derive(Clone, Default)]
pub(super) struct Victims(pub Vec<Arc<Pod>>);

pub(super) struct Search<'a> {
    /// With every candidate still there.
    pub room: Room,
    pub candidates: Vec<Arc<Pod>>,
    pub fits: &'a dyn Fn(Room) -> bool,
    pub budgets: &'a Budgets,
    /// Pods that go in any case, and use up their budgets.
    pub doomed: Vec<Arc<Pod>>,
    /// How many more sets may be tried. Once they are used up, the answer has no needless victim but may not be the best.
    pub tries: &'a mut u32,
}

impl Victims {
    fn new(mut pods: Vec<Arc<Pod>>) -> Self {
        pods.sort_by_key(|pod| Reverse(pod.priority));
        Self(pods)
    }

    /// Less is better: the highest priority, then the number, then the sum of priorities.
    pub fn cost(&self) -> (Option<i32>, usize, i64) {
        let sum = self.0.iter().map(|pod| i64::from(pod.priority)).sum();
        (self.0.first().map(|pod| pod.priority), self.0.len(), sum)
    }
}

impl Search<'_> {
    /// Empty if the pod needs nobody to go; `None` if nobody's going helps.
    pub fn run(mut self) -> Option<Victims> {
        if self.makes_room(&[]) {
            return Some(Victims::default());
        }
        // The youngest of the lowest priority is the first to go.
        self.candidates.sort_by_key(|pod| Reverse(pod.rank()));
        let mut pool = std::mem::take(&mut self.candidates);
        pool.retain(|pod| self.is_allowed(std::slice::from_ref(pod)));
        let ends =
            (1..=pool.len()).filter(|end| pool.get(*end).is_none_or(|next| next.priority > pool[end - 1].priority));
        ends.map(|end| &pool[..end])
            .find_map(|pool| self.makes_room(pool).then(|| self.fewest_of(pool)).flatten())
            .map(Victims::new)
    }

    fn makes_room(&self, victims: &[Arc<Pod>]) -> bool {
        let mut room = self.room.clone();
        victims.iter().for_each(|victim| room.remove(victim));
        (self.fits)(room)
    }

    fn is_allowed(&self, victims: &[Arc<Pod>]) -> bool {
        victims.iter().all(|victim| {
            let namespace = &victim.id.namespace;
            let own =
                self.budgets.range((namespace.clone(), Name::default())..).take_while(|(key, _)| key.0 == *namespace);
            own.filter(|(_, (selector, _))| selector.matches(&victim.labels)).all(|(_, (selector, allowed))| {
                let covered = victims
                    .iter()
                    .chain(&self.doomed)
                    .filter(|pod| pod.id.namespace == *namespace && selector.matches(&pod.labels));
                covered.count() as i64 <= i64::from(*allowed)
            })
        })
    }

    fn fewest_of(&mut self, pool: &[Arc<Pod>]) -> Option<Vec<Arc<Pod>>> {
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

    fn spare_needless(&self, pool: &[Arc<Pod>]) -> Option<Vec<Arc<Pod>>> {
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
