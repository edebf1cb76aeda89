//! Which NUMA node a PCI address belongs to.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::Name;

/// Linux's value for a device with no known NUMA node.
const UNKNOWN: i32 = -1;

/// The NUMA node of each PCI bus, such as `0000:3b`, or -1. An entry also covers the higher buses of its domain, up to
/// the next entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PciBuses(BTreeMap<Name, i32>);

impl PciBuses {
    /// From the address and the `numa_node` of each device. A bus whose devices disagree has no NUMA node.
    pub fn of<'a>(devices: impl IntoIterator<Item = (&'a str, i32)>) -> Self {
        let mut buses = BTreeMap::new();
        for (bus, numa_node) in devices.into_iter().filter_map(|(address, id)| Some((bus_of(address)?, id))) {
            let known = buses.entry(bus).or_insert(numa_node);
            if *known != numa_node {
                *known = UNKNOWN;
            }
        }
        let mut last = None;
        buses.retain(|(domain, _), numa_node| last.replace((*domain, *numa_node)) != Some((*domain, *numa_node)));
        Self(buses.into_iter().map(|(bus, numa_node)| (key(bus), numa_node)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For an address such as `0000:3b:00.0`, or a root complex such as `pci0000:3a`.
    pub fn numa_node(&self, address: &str) -> Option<u32> {
        let (domain, bus) = bus_of(address)?;
        let (first, last) = (key((domain, 0)), key((domain, bus)));
        let (_, numa_node) = self.0.range::<Name, _>((Bound::Included(&first), Bound::Included(&last))).next_back()?;
        u32::try_from(*numa_node).ok()
    }
}

fn bus_of(address: &str) -> Option<(u32, u8)> {
    let mut parts = address.trim_start_matches("pci").split(':');
    Some((u32::from_str_radix(parts.next()?, 16).ok()?, u8::from_str_radix(parts.next()?, 16).ok()?))
}

fn key((domain, bus): (u32, u8)) -> Name {
    format!("{domain:04x}:{bus:02x}").into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_few_entries_locate_every_address_and_root() {
        let buses = PciBuses::of([
            ("0000:00:00.0", 0),
            ("0000:3a:00.0", 0),
            ("0000:3b:00.0", 0),
            ("0000:80:04.0", 1),
            ("0000:fe:00.0", 1),
            ("0000:fe:00.1", 0),
            ("0002:10:00.0", 1),
            ("10000:e1:00.0", 0),
            ("rubbish", 0),
        ]);
        assert_eq!(json!(buses), json!({"0000:00": 0, "0000:80": 1, "0000:fe": -1, "0002:10": 1, "10000:e1": 0}));
        let cases = [
            ("0000:3b:00.0", Some(0)),
            ("00000000:3B:00.0", Some(0)),
            ("pci0000:80", Some(1)),
            ("0000:86:02.7", Some(1)),
            ("10000:e1:00.0", Some(0)),
            ("0000:fe:00.0", None),
            ("0001:00:00.0", None),
            ("0002:0f:00.0", None),
            ("0000:100:00.0", None),
            ("", None),
        ];
        for (address, expected) in cases {
            assert_eq!(buses.numa_node(address), expected, "{address}");
        }
    }
}
