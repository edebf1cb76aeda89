//! What a node is to be: its machine and its kubelet's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::api::version::FeatureGate;
use crate::sandbox::dra::DraDevice;
use crate::sandbox::helper::NODE_DIR;
use crate::sandbox::machine::Machine;

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: String,
    pub machine: Machine,
    /// Where [`Machine::from_archive`] read the machine from. The kubelet then sees that archive's own files.
    pub archive: Option<PathBuf>,
    /// KubeletConfiguration fields. Nothing is set aside for eviction, so `reservedMemory` must add up to
    /// `kubeReserved` plus `systemReserved`.
    pub settings: Value,
    pub labels: BTreeMap<String, String>,
    pub flags: Vec<String>,
    pub dra: Vec<DraDevice>,
}

impl NodeSpec {
    /// A node whose kubelet has its default policies.
    pub fn new(name: &str, machine: Machine) -> Self {
        Self {
            name: name.to_owned(),
            machine,
            archive: None,
            settings: json!({}),
            labels: BTreeMap::new(),
            flags: Vec::new(),
            dra: Vec::new(),
        }
    }

    /// [`Machine::small`] with CPU 0 reserved, the static CPU policy and `single-numa-node`.
    pub fn small(name: &str) -> Self {
        Self::new(name, Machine::small()).settings(json!({
            "cpuManagerPolicy": "static",
            "reservedSystemCPUs": "0",
            "topologyManagerPolicy": "single-numa-node",
        }))
    }

    pub fn machine(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    /// Lays KubeletConfiguration fields over those set so far.
    pub fn settings(mut self, settings: Value) -> Self {
        json_patch::merge(&mut self.settings, &settings);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds devices that DRA drivers offer.
    pub fn dra(mut self, devices: Vec<DraDevice>) -> Self {
        self.dra.extend(devices);
        self
    }

    /// Adds to the kubelet's command line.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// The settings, over those that keep a kubelet from touching or reacting to the machine that it is really on.
    pub(super) fn kubelet_config(&self, minor_version: u32) -> Value {
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{NODE_DIR}/cri.sock"),
            "volumePluginDir": format!("{NODE_DIR}/volume-plugins"),
            "staticPodPath": format!("{NODE_DIR}/manifests"),
            "tlsCertFile": format!("{NODE_DIR}/serving.crt"),
            "tlsPrivateKeyFile": format!("{NODE_DIR}/serving.key"),
            "enableServer": false,
            "healthzPort": 0,
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": ["none"],
            "failSwapOn": false,
            "failCgroupV1": false,
            "makeIPTablesUtilChains": false,
            "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "containerLogMonitorInterval": "24h",
            "oomScoreAdj": 0,
            "resolvConf": "",
            "clusterDNS": ["10.96.0.10"],
            "nodeStatusUpdateFrequency": "1s",
            "kubeAPIQPS": 500,
            "kubeAPIBurst": 1000,
            // Without pod cgroups, the resize code can crash when a new pod is force-deleted, and that
            // for pod-level resources crashes on any pod that has them.
            "featureGates": {
                "KubeletInUserNamespace": true,
                "InPlacePodVerticalScaling": false,
                "InPlacePodLevelResourcesVerticalScaling": false,
            },
        });
        json_patch::merge(&mut config, &self.settings);
        if let Some(gates) = config["featureGates"].as_object_mut() {
            adapt_gates(gates, minor_version);
        }
        config
    }
}

/// A kubelet does not start if it is told of a gate that it lacks, or to turn off one that is locked.
fn adapt_gates(gates: &mut Map<String, Value>, minor: u32) {
    for gate in FeatureGate::ALL.iter().filter(|gate| !gate.exists_in(minor) || gate.is_locked_in(minor)) {
        gates.remove(gate.name());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_gate_is_set_only_where_it_exists_and_is_not_locked() {
        let by_default = NodeSpec::small("n");
        let by_a_test = NodeSpec::small("n").settings(json!({"featureGates": {"InPlacePodVerticalScaling": false}}));
        for spec in [by_default, by_a_test] {
            let gates = |minor_version| spec.kubelet_config(minor_version)["featureGates"].clone();
            for minor_version in [33, 34] {
                assert_eq!(
                    gates(minor_version),
                    json!({"KubeletInUserNamespace": true, "InPlacePodVerticalScaling": false})
                );
            }
            for minor_version in [35, 36] {
                assert_eq!(
                    gates(minor_version),
                    json!({"KubeletInUserNamespace": true, "InPlacePodLevelResourcesVerticalScaling": false})
                );
            }
        }
    }
}
