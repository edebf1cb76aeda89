//! What a pod requests, and where it may go.

pub mod claims;
pub mod rules;
pub mod volumes;

use self::claims::PodClaim;
use super::node_features::DeclaredFeature;
use super::resources::{BadAmount, CPU, MEMORY, is_hugepages};
use super::selector::NodeRequirement;
use super::taint::Toleration;
use super::{Name, Resources};
use crate::api::anchor::NUMA_ANCHOR;
use crate::api::pod::{ContainerView, PodSpecView, RequirementsView};
use crate::api::version::Behavior;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    /// Runs to its end before the next container starts.
    Init,
    /// An init container that keeps running.
    Sidecar,
    App,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requirements {
    /// Missing requests have taken the limit, as they do when a Pod is created.
    pub requests: Resources,
    pub limits: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerShape {
    pub name: Name,
    pub role: ContainerRole,
    pub requests: Resources,
    pub limits: Resources,
}

/// The resources of a pod or template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    /// In the kubelet's order: init containers and sidecars as declared, then app containers.
    pub containers: Vec<ContainerShape>,
    /// `spec.resources`, if it names anything.
    pub pod_level: Option<Requirements>,
    /// Whether the QoS class is Guaranteed. See [`Self::is_guaranteed_in`].
    pub guaranteed: bool,
    /// The pod has `spec.resources: {}`, and no API server has given it a class yet.
    pub has_empty_resources: bool,
    /// What the pod counts for on a node or in a quota, overhead included.
    pub total: Resources,
    /// The names of the sysctls that the pod sets. A kubelet's settings decide which it allows.
    pub sysctls: Vec<Name>,
}

/// What the kubelet's admission looks at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodFacts {
    pub shape: PodShape,
    pub node_requirement: NodeRequirement,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    /// `spec.os.name`.
    pub os: Option<Name>,
    /// The pod's own `kubernetes.io/os` label.
    pub os_label: Option<Name>,
    /// `supplementalGroupsPolicy: Strict`.
    pub strict_groups: bool,
    pub needed_features: Vec<DeclaredFeature>,
    pub claims: Vec<PodClaim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Name,
    /// `None` for all addresses.
    pub ip: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}.{source}")]
pub struct BadShape {
    /// Below the pod's `spec`.
    pub field: String,
    pub source: BadAmount,
}

impl Requirements {
    fn parse(view: &RequirementsView, field: impl Fn() -> String) -> Result<Self, BadShape> {
        let parse = |list, part| {
            Resources::parse(list).map_err(|source| BadShape { field: format!("{}.{part}", field()), source })
        };
        Ok(Self { requests: parse(&view.requests, "requests")?, limits: parse(&view.limits, "limits")? })
    }

    /// As the API server does for a pod with pod-level limits: the containers' sum first, else the limit.
    fn default_requests(&mut self, of_containers: &Resources) {
        if !self.limits.is_empty() {
            let mut sums = of_containers.clone();
            sums.retain(|name, _| name == CPU || name == MEMORY);
            self.requests.fill_from(&sums);
            self.requests.fill_from(&self.limits);
        }
        self.requests.retain(|name, _| name == CPU || name == MEMORY || is_hugepages(name));
    }
}

impl ContainerShape {
    fn parse(view: &ContainerView, role: ContainerRole) -> Result<Self, BadShape> {
        let list = if role == ContainerRole::App { "containers" } else { "initContainers" };
        let Requirements { mut requests, limits } =
            Requirements::parse(&view.resources, || format!("{list}[{}].resources", view.name))?;
        requests.fill_from(&limits);
        // Only the device manager, which goes by limits, is to see it: it takes no quota and no room.
        requests.retain(|name, _| name != NUMA_ANCHOR);
        Ok(Self { name: view.name.clone(), role, requests, limits })
    }
}

impl PodShape {
    pub fn parse(spec: &PodSpecView) -> Result<Self, BadShape> {
        let role = |init: &ContainerView| if init.is_sidecar() { ContainerRole::Sidecar } else { ContainerRole::Init };
        let inits = spec.init_containers.iter().map(|view| ContainerShape::parse(view, role(view)));
        let apps = spec.containers.iter().map(|view| ContainerShape::parse(view, ContainerRole::App));
        let containers = inits.chain(apps).collect::<Result<Vec<_>, _>>()?;
        let pod_level = spec.resources.as_ref().filter(|view| !view.requests.is_empty() || !view.limits.is_empty());
        let pod_level = pod_level.map(|view| Requirements::parse(view, || "resources".into())).transpose()?;
        let overhead =
            Resources::parse(&spec.overhead).map_err(|source| BadShape { field: "overhead".into(), source })?;
        let sysctls = spec.security_context.sysctls.iter().map(|sysctl| sysctl.name.clone()).collect();
        let has_empty_resources = spec.resources.is_some() && pod_level.is_none();
        Ok(Self { has_empty_resources, ..Self::new(containers, pod_level, &overhead, sysctls) })
    }

    pub fn new(
        containers: Vec<ContainerShape>,
        mut pod_level: Option<Requirements>,
        overhead: &Resources,
        sysctls: Vec<Name>,
    ) -> Self {
        let mut total = peak(&containers, |container| &container.requests);
        if let Some(pod) = &mut pod_level {
            pod.default_requests(&total);
            for (name, amount) in pod.requests.iter() {
                *total.entry(name) = amount;
            }
        }
        let guaranteed = match &pod_level {
            Some(pod) => is_guaranteed(&pod.requests, &pod.limits),
            None => !containers.is_empty() && containers.iter().all(|c| is_guaranteed(&c.requests, &c.limits)),
        };
        total.add(overhead);
        Self { containers, pod_level, guaranteed, has_empty_resources: false, total, sysctls }
    }

    pub fn has_anchor(&self) -> bool {
        self.containers.iter().any(|container| !container.limits.get(NUMA_ANCHOR).is_zero())
    }

    /// As the anchor's webhook leaves a Guaranteed pod.
    pub fn with_anchors(&self) -> Self {
        let mut shape = self.clone();
        for container in shape.containers.iter_mut().filter(|container| container.role != ContainerRole::Init) {
            *container.limits.entry(&Name::new_static(NUMA_ANCHOR)) = super::Amount::from_units(1);
        }
        shape
    }

    /// The class of a template, in a cluster of this minor version.
    pub fn is_guaranteed_in(&self, minor: u32) -> bool {
        self.guaranteed && !(self.has_empty_resources && Behavior::EmptyResourcesMeanBestEffort.is_in(minor))
    }

    /// The kubelet goes by the class that the API server has stored, whatever its own version would work out.
    pub fn set_qos_class(&mut self, class: &str) {
        if std::mem::take(&mut self.has_empty_resources) {
            self.guaranteed = class == "Guaranteed";
        }
    }
}

/// The most that the containers need at any one time.
pub fn peak(containers: &[ContainerShape], of: impl Fn(&ContainerShape) -> &Resources) -> Resources {
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in containers {
        if container.role == ContainerRole::Init {
            let mut during = running.clone();
            during.add(of(container));
            peak.raise_to(&during);
        } else {
            running.add(of(container));
        }
    }
    running.raise_to(&peak);
    running
}

fn is_guaranteed(requests: &Resources, limits: &Resources) -> bool {
    [CPU, MEMORY].iter().all(|name| !limits.get(name).is_zero() && requests.get(name) == limits.get(name))
}

impl PodFacts {
    pub fn parse(spec: &PodSpecView, os_label: Option<&str>) -> Result<Self, BadShape> {
        Ok(Self {
            shape: PodShape::parse(spec)?,
            node_requirement: NodeRequirement::of(spec),
            tolerations: spec.tolerations.iter().map(Toleration::from).collect(),
            host_ports: HostPort::all_of(spec),
            os: spec.os.as_ref().map(|os| os.name.clone()),
            os_label: os_label.map(Name::new),
            strict_groups: spec.security_context.supplemental_groups_policy.as_deref() == Some("Strict"),
            needed_features: DeclaredFeature::needed_by(spec),
            claims: PodClaim::all_of(spec),
        })
    }

    /// Whether the pod has DRA devices and asks for no CPUs of its own, so that a single NUMA node is for the devices alone.
    pub fn aligns_only_devices(&self) -> bool {
        !self.shape.guaranteed && !self.claims.is_empty()
    }
}

impl HostPort {
    fn all_of(spec: &PodSpecView) -> Vec<Self> {
        let lasting = spec.init_containers.iter().filter(|init| init.is_sidecar()).chain(&spec.containers);
        let ports = lasting.flat_map(|container| &container.ports).filter_map(|view| {
            let implied = (spec.host_network == Some(true)).then_some(view.container_port);
            Some(Self {
                port: view.host_port.filter(|port| *port > 0).or(implied)?,
                protocol: view.protocol.clone().unwrap_or(Name::new_inline("TCP")),
                ip: view.host_ip.clone().filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            })
        });
        ports.collect()
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.ip.is_none() || other.ip.is_none() || self.ip == other.ip)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shape(spec: Value) -> Result<PodShape, BadShape> {
        PodShape::parse(&serde_json::from_value(spec).unwrap())
    }

    fn requesting(cpu: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn total_is_the_peak_plus_overhead() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let limited = json!({"resources": {"limits": {"cpu": "2"}}});
        let cases = [
            (json!({"containers": [limited, requesting("500m")]}), 2500),
            (json!({"initContainers": [requesting("4"), sidecar], "containers": [limited]}), 4000),
            (json!({"initContainers": [sidecar, requesting("4")], "containers": [limited]}), 5000),
            (json!({"initContainers": [sidecar], "containers": [limited], "overhead": {"cpu": "250m"}}), 3250),
            (json!({"containers": [limited], "resources": {"requests": {"cpu": "6"}}}), 6000),
            (json!({"containers": [limited], "resources": {"limits": {"cpu": "6"}}}), 2000),
            (json!({"containers": [{}], "resources": {"limits": {"cpu": "6"}}}), 6000),
        ];
        for (spec, millis) in cases {
            assert_eq!(shape(spec.clone()).unwrap().total.get(CPU).millis(), millis, "{spec}");
        }
    }

    #[test]
    fn guaranteed_needs_equal_cpu_and_memory_everywhere() {
        let full = json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1000m"}}});
        let cases = [
            (json!({"containers": [full]}), true),
            (json!({"containers": [full], "initContainers": [requesting("1")]}), false),
            (json!({"containers": [{"resources": {"limits": {"cpu": "1", "memory": "0"}}}]}), false),
            (json!({"containers": [{}], "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}), true),
        ];
        for (spec, guaranteed) in cases {
            assert_eq!(shape(spec.clone()).unwrap().guaranteed, guaranteed, "{spec}");
        }
    }

    #[test]
    fn an_empty_resources_field_takes_the_class_that_the_version_or_the_status_gives() {
        let full = json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}});
        let template = shape(json!({"containers": [full], "resources": {}})).unwrap();
        let by_version = |shape: &PodShape| [33, 34, 36, 37].map(|minor| shape.is_guaranteed_in(minor));
        assert_eq!(by_version(&template), [true, false, false, true]);
        for (class, expected) in [("BestEffort", false), ("Guaranteed", true)] {
            let mut stored = template.clone();
            stored.set_qos_class(class);
            assert_eq!(by_version(&stored), [expected; 4]);
        }
    }

    #[test]
    fn a_bad_amount_names_its_field() {
        let error = shape(json!({"containers": [requesting("1e40")]})).unwrap_err();
        assert_eq!(
            error.to_string(),
            r#"containers[c].resources.requests.cpu: "1e40" is too large; the limit is 1000000E"#
        );
    }
}
