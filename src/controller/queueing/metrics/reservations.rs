//! The state of the Reservations at the time of a scrape.

use super::series::{Metric, MetricKind, Series, label};
use crate::api::reservation::ReservationPhase::{Active, Ended, Refused, Upcoming};
use crate::queueing::QueueingCore;

const fn gauge(name: &'static str, help: &'static str) -> Metric {
    Metric::new(name, MetricKind::Gauge, help)
}

const PHASE: Metric = gauge("berth_reservation_phase", "1 for the phase that the Reservation is in");
const START: Metric = gauge("berth_reservation_start_timestamp_seconds", "When its window opens");
const STILL_RUNNING: Metric =
    gauge("berth_reservation_still_running_workloads", "Jobs that would be in its way at the start, or are now");
const RESERVED: Metric = gauge("berth_reservation_resource_quota", "What it sets aside");
const USED: Metric = gauge("berth_reservation_resource_usage", "What its own jobs hold of that");

pub(super) fn read(series: &mut Series, core: &QueueingCore) {
    for report in core.reservation_reports() {
        let name = || label("reservation", report.name);
        for phase in [Upcoming, Active, Ended, Refused] {
            series.add(PHASE, vec![name(), label("phase", &format!("{phase:?}"))], f64::from(phase == report.phase));
        }
        let Some(booking) = report.booking.filter(|_| matches!(report.phase, Upcoming | Active)) else { continue };
        series.add(START, vec![name()], booking.window.start as f64);
        series.add(STILL_RUNNING, vec![name()], report.still_running.len() as f64);
        let Some(booked) = booking.quota() else { continue };
        for (resource, amount) in booked.resources.iter() {
            let (queue, flavor) = (label("cluster_queue", &booked.queue), label("flavor", &booked.flavor));
            let labels = vec![name(), queue, flavor, label("resource", resource)];
            series.add(RESERVED, labels.clone(), amount.as_f64());
            series.add(USED, labels, report.used.map_or(0.0, |used| used.get(resource).as_f64()));
        }
    }
}
