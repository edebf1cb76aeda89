//! Lets the queues decide, with stand-ins for the API server and for the jobs' controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Object, Phase, Picture, Sort};
use crate::api::kueue::{self, Conditions, Workload, condition, new_condition, reason};
use crate::model::ObjectId;
use crate::queueing::{Change, Happening, LocalKey, Write};

/// The queues pause for moments after a fruitless search. Timeouts and back-offs, which are longer, do not run out.
const HORIZON: Duration = Duration::from_secs(2);
/// Queues that still decide after this many rounds preempt each other for ever.
const MOST_ROUNDS: usize = 10_000;

pub struct Simulation {
    pub picture: Picture,
    /// Each Workload that was written to, and what it was before; in the order of the first write.
    pub(super) touched: Vec<(LocalKey, Phase)>,
    pub(super) evictions: BTreeMap<LocalKey, Eviction>,
    pub(super) is_restless: bool,
    seen: BTreeSet<LocalKey>,
    stopping: Vec<LocalKey>,
    /// The queues' time, which runs ahead of the picture's by their pauses.
    clock: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Eviction {
    pub message: String,
    pub preemptor: Option<LocalKey>,
}

impl Simulation {
    pub(super) fn of(mut picture: Picture, objects: Vec<Object>) -> Self {
        picture.put_in_order(objects);
        picture.vouch_for_agents();
        picture.ledger.assume_settled();
        let stopping =
            picture.workloads.iter().filter(|(_, it)| it.phase == Phase::Stopping).map(|(key, _)| key.clone());
        let (touched, evictions, seen) = Default::default();
        Self { stopping: stopping.collect(), clock: picture.now, picture, touched, evictions, seen, is_restless: false }
    }

    pub fn store(&mut self, workload: &Workload) {
        let key = LocalKey::from(&ObjectId::of(&workload.metadata));
        let json = serde_json::to_string(workload).unwrap_or_default();
        self.picture.put(Object::with_json(Sort::Workload.key(&key.namespace, &key.name), kueue::API_VERSION, json));
        if Phase::of(workload) == Phase::Stopping {
            self.stopping.push(key);
        }
    }

    /// Decides and writes until nothing more follows.
    pub fn settle(&mut self) {
        let start = self.picture.now.max(self.clock);
        let (mut now, end) = (start, start.checked_add(HORIZON).unwrap_or(start));
        for _ in 0..MOST_ROUNDS {
            self.clock = now;
            self.picture.pass_survey();
            let (writes, stopping) = (self.picture.queues.decide(now).writes, std::mem::take(&mut self.stopping));
            if writes.is_empty() && stopping.is_empty() {
                match self.picture.queues.next_deadline().filter(|due| *due <= end) {
                    Some(due) => now = due.max(now),
                    None => return self.picture.ledger.discard_effects(),
                }
            }
            writes.into_iter().for_each(|write| self.perform(write));
            stopping.iter().for_each(|key| self.stop(key));
        }
        self.is_restless = true;
    }

    fn perform(&mut self, write: Write) {
        let key = LocalKey::from(&write.object);
        let Some(mut workload) = self.picture.workload(&key).filter(|_| self.picture.queues.is_current(&write)) else {
            return;
        };
        if self.seen.insert(key.clone()) {
            self.touched.push((key.clone(), Phase::of(&workload)));
        }
        let winner = write.notices.iter().find(|notice| matches!(notice.what, Happening::Preempting { .. }));
        for notice in &write.notices {
            if let Happening::Evicted { message, .. } = &notice.what {
                let preemptor = winner.map(|notice| LocalKey::from(&notice.object));
                self.evictions.insert(key.clone(), Eviction { message: message.clone(), preemptor });
            }
        }
        let had_quota = workload.has_reservation();
        match write.change {
            Change::Status { wanted, .. } => workload.status.clone_from(&wanted),
            Change::Deactivate => workload.spec.active = false,
            Change::Delete => return self.delete(&key),
        }
        if had_quota && !workload.has_reservation() {
            self.end_pods(&key);
        }
        self.store(&workload);
    }

    pub(super) fn delete(&mut self, key: &LocalKey) {
        self.end_pods(key);
        self.picture.remove(&Sort::Workload.key(&key.namespace, &key.name));
    }

    /// The second step of an eviction: the job's pods end at once.
    fn stop(&mut self, key: &LocalKey) {
        let Some(mut workload) = self.picture.workload(key).filter(|it| Phase::of(it) == Phase::Stopping) else {
            return;
        };
        let Some(evicted) = workload.status.conditions.holding(condition::EVICTED).cloned() else { return };
        let (now, returns) = (self.picture.now, matches!(&*evicted.reason, reason::PREEMPTED | reason::NODE_FAILURES));
        self.end_pods(key);
        workload.status.release_quota(reason::PENDING, &evicted.message, None, now);
        workload.status.conditions.set(new_condition(
            condition::REQUEUED,
            returns,
            &evicted.reason,
            &evicted.message,
            now,
        ));
        self.store(&workload);
    }

    fn end_pods(&mut self, workload: &LocalKey) {
        let pods: Vec<_> =
            self.picture.pods_of(workload).map(|(pod, _)| Sort::Pod.key(&pod.namespace, &pod.name)).collect();
        pods.iter().for_each(|pod| self.picture.remove(pod));
        if !pods.is_empty() {
            self.picture.ledger.assume_settled();
        }
    }

    /// Creates a Workload now.
    pub fn submit(&mut self, mut workload: Workload) {
        workload.metadata.creation_timestamp = Some(kueue::whole_seconds(self.picture.now));
        self.store(&workload);
        self.settle();
    }
}
