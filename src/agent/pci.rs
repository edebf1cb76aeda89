//! The NUMA nodes of the machine's PCI buses, for DRA drivers that give only a device's address.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::api::pci::PciBuses;

/// Devices come and go with hot-plugging and SR-IOV.
const LIST_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct PciReader {
    directory: PathBuf,
    listed_at: Option<Instant>,
    /// The devices from which all of `buses` was read.
    addresses: BTreeSet<String>,
    buses: PciBuses,
}

impl PciReader {
    pub fn new(sysfs: PathBuf) -> Self {
        let directory = sysfs.join("bus/pci/devices");
        Self { directory, listed_at: None, addresses: BTreeSet::new(), buses: PciBuses::default() }
    }

    /// Empty where sysfs shows no PCI devices.
    pub fn buses(&mut self) -> PciBuses {
        if self.listed_at.is_none_or(|listed_at| listed_at.elapsed() >= LIST_INTERVAL) {
            self.listed_at = Some(Instant::now());
            let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
            let addresses: BTreeSet<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            if addresses != self.addresses {
                self.read(addresses);
            }
        }
        self.buses.clone()
    }

    fn read(&mut self, mut addresses: BTreeSet<String>) {
        let mut devices = Vec::<(String, i32)>::new();
        addresses.retain(|address| {
            let path = self.directory.join(address);
            let text = fs::read_to_string(path.join("numa_node")).unwrap_or_default();
            let Ok(numa_node) = text.trim().parse() else { return false };
            // The entry is a link to the device's place below its root complex.
            let target = fs::read_link(path).unwrap_or_default();
            let root = target
                .iter()
                .filter_map(|part| part.to_str())
                .find(|part| part.starts_with("pci") && part.contains(':'));
            devices.extend(root.into_iter().chain([address.as_str()]).map(|name| (name.to_owned(), numa_node)));
            true
        });
        self.buses = PciBuses::of(devices.iter().map(|(address, numa_node)| (address.as_str(), *numa_node)));
        self.addresses = addresses;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_comes_later_is_found_with_its_root() {
        let sysfs = tempfile::tempdir().unwrap();
        let mut reader = PciReader::new(sysfs.path().to_owned());
        assert!(reader.buses().is_empty());
        let device = "devices/pci0000:80/0000:81:00.0";
        fs::create_dir_all(sysfs.path().join(device)).unwrap();
        fs::write(sysfs.path().join(device).join("numa_node"), "1\n").unwrap();
        fs::create_dir_all(&reader.directory).unwrap();
        std::os::unix::fs::symlink(format!("../../../{device}"), reader.directory.join("0000:81:00.0")).unwrap();
        reader.listed_at = None;
        assert_eq!(["0000:81:00.0", "pci0000:80"].map(|address| reader.buses().numa_node(address)), [Some(1); 2]);
    }
}
