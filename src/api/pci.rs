//! Which NUMA node a PCI address belongs to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Name;

/// The NUMA node of each PCI bus that has one, such as `0000:3b`. Where the devices of a bus differ, that of each device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PciBuses(BTreeMap<Name, i32>);

impl PciBuses {
    /// From each address or root complex, with its `numa_node`, which is -1 where Linux knows none.
    pub fn of<'a>(devices: impl IntoIterator<Item = (&'a str, i32)>) -> Self {
        let mut buses = BTreeMap::<Name, Vec<(Option<Name>, i32)>>::new();
        for ((bus, device), numa_node) in devices.into_iter().filter_map(|(address, id)| Some((keys(address)?, id))) {
            buses.entry(bus).or_default().push((device, numa_node));
        }
        let mut located = BTreeMap::new();
        for (bus, devices) in buses {
            match devices.first().map(|(_, id)| *id).filter(|first| devices.iter().all(|(_, id)| id == first)) {
                Some(numa_node) => _ = located.insert(bus, numa_node),
                None => located.extend(devices.into_iter().filter_map(|(device, id)| Some((device?, id)))),
            }
        }
        located.retain(|_, numa_node| *numa_node >= 0);
        Self(located)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For an address such as `0000:3b:00.0`, or a root complex such as `pci0000:3a`.
    pub fn numa_node(&self, address: &str) -> Option<u32> {
        let (bus, device) = keys(address)?;
        u32::try_from(*self.0.get(&bus).or_else(|| self.0.get(&device?))?).ok()
    }
}

/// The bus and the whole address, as Linux spells them.
fn keys(address: &str) -> Option<(Name, Option<Name>)> {
    let mut parts = address.trim_start_matches("pci").splitn(3, ':');
    let (domain, bus) = (u32::from_str_radix(parts.next()?, 16).ok()?, u8::from_str_radix(parts.next()?, 16).ok()?);
    let bus = format!("{domain:04x}:{bus:02x}");
    let device = parts.next().map(|function| format!("{bus}:{}", function.to_ascii_lowercase()).into());
    Some((bus.into(), device))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_machine_has_is_located() {
        let buses = PciBuses::of([
            ("0000:3b:00.0", 0),
            ("0000:3b:00.1", 0),
            ("pci0000:80", 1),
            ("0000:90:00.0", -1),
            ("0000:fe:00.0", 1),
            ("0000:fe:0a.0", 0),
            ("0000:fe:0b.0", -1),
            ("10000:e1:00.0", 0),
            ("rubbish", 0),
        ]);
        assert_eq!(
            json!(buses),
            json!({"0000:3b": 0, "0000:80": 1, "0000:fe:00.0": 1, "0000:fe:0a.0": 0, "10000:e1": 0})
        );
        let cases = [
            ("0000:3b:00.0", Some(0)),
            ("00000000:3B:00.0", Some(0)),
            ("pci0000:80", Some(1)),
            ("0000:FE:0A.0", Some(0)),
            ("10000:e1:00.0", Some(0)),
            ("0000:86:02.7", None),
            ("0000:90:00.0", None),
            ("0000:fe:0b.0", None),
            ("pci0000:fe", None),
            ("0000:100:00.0", None),
            ("", None),
        ];
        for (address, expected) in cases {
            assert_eq!(buses.numa_node(address), expected, "{address}");
        }
    }
}
