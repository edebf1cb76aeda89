//! Reservations, in virtual time.

mod maintenance;
mod quota;
mod random;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::QueueingFixture;
use super::fixture::Job;
use crate::api::reservation::{RESERVATION_LABEL, ReservationStatus};
use crate::model::booking::time_of;

/// So many seconds after the fixture's first.
fn at(second: i64) -> Timestamp {
    time_of(1_893_456_000 + second)
}

/// CPUs of flavor `f`.
fn cpus(queue: &str, cpus: u32) -> Value {
    json!({"clusterQueue": queue, "flavor": "f", "resources": {"cpu": cpus}})
}

impl Job {
    /// Its pods stop at once.
    fn ending_after(self, seconds: i64) -> Self {
        self.with(json!({"spec": {"maximumExecutionTimeSeconds": seconds}})).grace(0)
    }

    fn grace(self, seconds: i64) -> Self {
        self.pod(json!({"terminationGracePeriodSeconds": seconds}))
    }

    fn booked_on(self, reservation: &str) -> Self {
        self.with(json!({"metadata": {"labels": {RESERVATION_LABEL: reservation}}}))
    }
}

impl QueueingFixture {
    /// Creates or changes a Reservation, and decides nothing yet.
    fn book(&mut self, name: &str, (start, end): (i64, i64), mut spec: Value) {
        json_patch::merge(&mut spec, &json!({"start": at(start), "duration": format!("{}s", end - start)}));
        let old = self.setup.get(&("Reservation".into(), name.into())).map(|old| old["metadata"].clone());
        let generation = old.as_ref().and_then(|old| old["generation"].as_i64()).unwrap_or(0) + 1;
        let created = old.map_or(json!(self.now), |old| old["creationTimestamp"].clone());
        let metadata = json!({"name": name, "generation": generation, "creationTimestamp": created});
        self.apply("Reservation", name, json!({"metadata": metadata, "spec": spec}));
    }

    /// Writes its status, as the controller would, and returns that.
    fn publish(&mut self, name: &str) -> ReservationStatus {
        self.wait(1);
        let object = self.setup.get_mut(&("Reservation".into(), name.into())).unwrap();
        let stored = serde_json::from_value(object["status"].take()).unwrap_or_default();
        let report = self.queues.reservation_report(&name.into()).unwrap();
        let status = report.status(&stored, object["metadata"]["generation"].as_i64(), self.now);
        self.apply("Reservation", name, json!({"status": status}));
        status
    }

    fn verdict(&mut self, name: &str) -> String {
        let ReservationStatus { phase, conditions, .. } = self.publish(name);
        format!("{phase:?} {}: {}", conditions[0].reason, conditions[0].message)
    }

    fn wait_until_second(&mut self, second: i64) {
        self.wait(self.now.duration_until(at(second)).as_secs().try_into().unwrap());
    }
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
