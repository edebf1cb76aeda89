//! The Workloads that wait in a queue, in the order in which they would be tried.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;

use super::books::Stage;
use super::order::{Rank, score_of};
use super::{LocalKey, Queues};
use crate::model::{Name, ObjectId};

pub enum Whose {
    Cluster(Name),
    Local(LocalKey),
}

pub struct Waiting<'a> {
    pub object: &'a ObjectId,
    pub created: Timestamp,
    pub priority: i32,
    pub local: &'a LocalKey,
    /// Both count from 0.
    pub place_in_cluster_queue: usize,
    pub place_in_local_queue: usize,
}

impl Queues {
    /// `None` if there is no such queue. Workloads that something holds back are listed by their rank too.
    pub fn pending(&self, whose: &Whose) -> Option<Vec<Waiting<'_>>> {
        let queue = match whose {
            Whose::Cluster(name) => name,
            Whose::Local(key) => &self.catalog.locals.get(key)?.queue,
        };
        let (tree, index) = self.forest.queue(queue)?;
        let (member, line) = (&tree.members[index], &tree.lines[index]);
        let rank = |&id| {
            let workload = self.workloads.get(&id)?;
            workload.entry.as_ref().filter(|entry| matches!(entry.stage, Stage::Parked | Stage::InTurn))?;
            let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
            let lane = member.spec.by_past_usage.then(|| workload.facts.local.clone());
            let rank = Rank { priority: Reverse(workload.facts.priority), queued_at, id };
            Some(((!line.is_in_front(id), score_of(&lane, &member.scores), rank), &workload.facts))
        };
        let mut ranked: Vec<_> = self.books.queue(queue).members.iter().filter_map(rank).collect();
        ranked.sort_unstable_by_key(|(order, _)| *order);

        let mut counts = HashMap::<&LocalKey, usize>::default();
        let all = ranked.into_iter().enumerate().map(|(place, (_, facts))| Waiting {
            object: &facts.object,
            created: facts.created,
            priority: facts.priority,
            local: &facts.local,
            place_in_cluster_queue: place,
            place_in_local_queue: *counts.entry(&facts.local).and_modify(|count| *count += 1).or_default(),
        });
        Some(all.filter(|waiting| !matches!(whose, Whose::Local(key) if key != waiting.local)).collect())
    }
}
