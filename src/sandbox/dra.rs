//! Fake DRA devices, and the paths and small manifests of Dynamic Resource Allocation.

use serde_json::{Value, json};

pub const CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const API_VERSION: &str = "resource.k8s.io/v1";
/// Each NUMA node has a PCI root complex with this many buses.
const BUSES_PER_ROOT: u32 = 0x20;

#[derive(Clone, Debug, PartialEq)]
pub struct DraDevice {
    /// Also the name of the DeviceClass that selects all of the driver's devices.
    pub driver: String,
    pub name: String,
    /// Where it really is, whatever its attributes say.
    pub numa: u32,
    /// Its entry in the ResourceSlice, but for the name.
    pub fields: Value,
}

/// How a driver tells where its devices are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocatedBy {
    StandardAttribute,
    /// `dra.net/numaNode`, as network drivers have it.
    VendorAttribute,
    /// Only `pciBusID`, as NVIDIA's GPU driver has it.
    PciAddress,
    /// Only `pcieRoot`.
    PciRoot,
    Nothing,
}

impl DraDevice {
    /// `counts` has an entry per NUMA node. The devices of `gpu.example.com` are named `gpu-0`, `gpu-1` and so on.
    pub fn on_numa(driver: &str, counts: &[u32]) -> Vec<Self> {
        Self::located_by(LocatedBy::StandardAttribute, driver, counts)
    }

    pub fn pci_address(&self) -> Option<&str> {
        self.fields["attributes"]["resource.kubernetes.io/pciBusID"]["string"].as_str()
    }

    pub fn located_by(way: LocatedBy, driver: &str, counts: &[u32]) -> Vec<Self> {
        let short = driver.split('.').next().unwrap_or(driver);
        let numa_nodes = (0..).zip(counts).flat_map(|(numa, count)| (0..*count).map(move |_| numa));
        let device = |(index, numa): (u32, u32)| {
            let (address, root) = (pci_address(numa, 1 + index % (BUSES_PER_ROOT - 1)), numa * BUSES_PER_ROOT);
            let mut attributes = match way {
                LocatedBy::StandardAttribute => json!({"resource.kubernetes.io/numaNode": {"int": numa}}),
                LocatedBy::VendorAttribute => json!({"dra.net/numaNode": {"int": numa}}),
                LocatedBy::PciAddress => json!({"resource.kubernetes.io/pciBusID": {"string": address}}),
                LocatedBy::PciRoot => {
                    json!({"resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{root:02x}")}})
                }
                LocatedBy::Nothing => json!({}),
            };
            attributes["index"] = json!({"int": index});
            Self {
                driver: driver.into(),
                name: format!("{short}-{index}"),
                numa,
                fields: json!({"attributes": attributes}),
            }
        };
        (0..).zip(numa_nodes).map(device).collect()
    }
}

/// On that bus below the NUMA node's root complex, whose own is 0.
pub(super) fn pci_address(numa: u32, bus: u32) -> String {
    format!("0000:{:02x}:00.0", numa * BUSES_PER_ROOT + bus)
}

pub fn claims(namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/resourceclaims")
}

pub fn templates(namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/resourceclaimtemplates")
}

pub fn class(driver: &str) -> Value {
    let selectors = json!([{"cel": {"expression": format!("device.driver == \"{driver}\"")}}]);
    json!({"apiVersion": API_VERSION, "kind": "DeviceClass", "metadata": {"name": driver}, "spec": {"selectors": selectors}})
}

/// The one slice of a pool that is named after the node.
pub fn slice<'a>(node: &str, driver: &str, devices: impl IntoIterator<Item = &'a DraDevice>) -> Value {
    let entry = |device: &DraDevice| {
        let mut entry = device.fields.clone();
        entry["name"] = device.name.as_str().into();
        entry
    };
    let spec = json!({
        "driver": driver,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": devices.into_iter().map(entry).collect::<Vec<_>>(),
    });
    json!({"apiVersion": API_VERSION, "kind": "ResourceSlice", "metadata": {"name": format!("{node}-{driver}")}, "spec": spec})
}

/// A template for so many devices of each class. The requests are named `r0`, `r1` and so on.
pub fn claim_template(name: &str, counts: &[(&str, u32)]) -> Value {
    let request = |(index, (class, count)): (usize, &(&str, u32))| json!({"name": format!("r{index}"), "exactly": {"deviceClassName": class, "count": count}});
    let spec = json!({"devices": {"requests": counts.iter().enumerate().map(request).collect::<Vec<_>>()}});
    json!({"apiVersion": API_VERSION, "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": {"spec": spec}})
}

/// The pod spec with a claim from each of these templates, which its first container uses.
pub fn with_claims(mut spec: Value, templates: &[&str]) -> Value {
    spec["resourceClaims"] =
        templates.iter().map(|name| json!({"name": name, "resourceClaimTemplateName": name})).collect();
    spec["containers"][0]["resources"]["claims"] = templates.iter().map(|name| json!({"name": name})).collect();
    spec
}
