//! The NUMA nodes of the machine's PCI buses, for DRA drivers that give only a device's address.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::api::pci::PciBuses;

/// A new bus is rare, and nearly always lies in the range of a known one.
const REREAD_AFTER: Duration = Duration::from_mins(5);

pub(super) struct PciReader {
    sysfs: PathBuf,
    last: Option<(Instant, PciBuses)>,
}

impl PciReader {
    pub fn new(sysfs: PathBuf) -> Self {
        Self { sysfs, last: None }
    }

    /// Empty where sysfs shows no PCI devices.
    pub fn buses(&mut self) -> PciBuses {
        let recent = self.last.take().filter(|(read_at, _)| read_at.elapsed() < REREAD_AFTER);
        let last = recent.unwrap_or_else(|| (Instant::now(), self.read()));
        self.last.insert(last).1.clone()
    }

    fn read(&self) -> PciBuses {
        let entries = fs::read_dir(self.sysfs.join("bus/pci/devices")).into_iter().flatten().flatten();
        let located = entries.filter_map(|entry| {
            let numa_node = fs::read_to_string(entry.path().join("numa_node")).ok()?.trim().parse().ok()?;
            Some((entry.file_name().into_string().ok()?, numa_node))
        });
        let devices: Vec<(String, i32)> = located.collect();
        PciBuses::of(devices.iter().map(|(address, numa_node)| (address.as_str(), *numa_node)))
    }
}
