//! The kubelet's checkpoints, which alone show pod UIDs, init containers and memory per NUMA node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use litemap::LiteMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::files::Paths;
use super::problems;
use crate::api::cpu_set::CpuSet;
use crate::api::meta::null_as_default;
use crate::api::node_report::{MemoryBlock, MemoryTable, NumaNode, ReportProblem, ReportedAllocation, ReportedPod};
use crate::api::{Name, Uid};

/// What a pod holds as a whole goes under this name, which no container can have.
const POD_POOL: &str = "(pod)";

/// By container name.
pub type ContainerHoldings = LiteMap<Name, ReportedAllocation>;

pub struct Checkpoints {
    pub cpu: Checkpoint<CpuState>,
    pub memory: Checkpoint<MemoryState>,
    pub devices: Checkpoint<DeviceFile>,
}

pub struct Checkpoint<T> {
    pub path: PathBuf,
    /// `None` if there is no such file.
    content: Result<Option<T>, ReportProblem>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuState {
    pub policy_name: Name,
    pub default_cpu_set: CpuSet,
    #[serde(default, deserialize_with = "null_as_default")]
    entries: BTreeMap<Uid, BTreeMap<Name, CpuSet>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pod_entries: BTreeMap<Uid, PodEntry>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryState {
    pub policy_name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    machine_state: BTreeMap<u32, NumaState>,
    #[serde(default, deserialize_with = "null_as_default")]
    entries: BTreeMap<Uid, BTreeMap<Name, Option<Vec<CheckpointBlock>>>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pod_entries: BTreeMap<Uid, PodEntry>,
}

/// What a pod that is pinned by its pod-level resources holds. Its containers have parts of that.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodEntry {
    cpu_set: CpuSet,
    #[serde(deserialize_with = "null_as_default")]
    memory_blocks: Vec<CheckpointBlock>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NumaState {
    number_of_assignments: i64,
    memory_map: BTreeMap<Name, MemoryTable>,
    #[serde(default, deserialize_with = "null_as_default")]
    cells: Vec<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CheckpointBlock {
    #[serde(deserialize_with = "null_as_default")]
    numa_affinity: Vec<u32>,
    #[serde(rename = "type")]
    kind: Name,
    size: u64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceFile {
    pub data: DeviceState,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceState {
    #[serde(default, deserialize_with = "null_as_default")]
    pub pod_device_entries: Vec<DeviceEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub registered_devices: BTreeMap<Name, IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceEntry {
    #[serde(rename = "PodUID")]
    pod_uid: Uid,
    container_name: Name,
    pub resource_name: Name,
    /// By NUMA node, or under -1 for none.
    #[serde(rename = "DeviceIDs", deserialize_with = "null_as_default")]
    pub device_ids: BTreeMap<i64, Vec<Name>>,
}

impl<T: DeserializeOwned> Checkpoint<T> {
    fn read(paths: &Paths, path: PathBuf) -> Self {
        let content = paths.read(&path).map_err(|error| problems::unreadable(&path, &error));
        Self { content: content.and_then(|bytes| bytes.map(|bytes| parse(&path, &bytes)).transpose()), path }
    }

    pub fn state(&self) -> Option<&T> {
        self.content.as_ref().ok()?.as_ref()
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.content, Ok(None))
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, ReportProblem> {
    /// Newer kubelets keep the state as JSON in a string. What stands beside it is for downgrades, and may be partial.
    #[derive(Deserialize)]
    struct Envelope {
        data: Option<String>,
    }
    let state = serde_json::from_slice(bytes).and_then(|Envelope { data }| {
        serde_json::from_slice(data.as_ref().filter(|data| !data.is_empty()).map_or(bytes, String::as_bytes))
    });
    state.map_err(|error| problems::corrupt_checkpoint(path, &error))
}

impl Checkpoints {
    pub fn read(paths: &Paths) -> Self {
        Self {
            cpu: Checkpoint::read(paths, paths.kubelet_dir.join("cpu_manager_state")),
            memory: Checkpoint::read(paths, paths.kubelet_dir.join("memory_manager_state")),
            devices: Checkpoint::read(paths, paths.device_plugins().join("kubelet_internal_checkpoint")),
        }
    }

    /// A problem for each file that cannot be used.
    pub fn problems(&self) -> impl Iterator<Item = ReportProblem> {
        let errors =
            [self.cpu.content.as_ref().err(), self.memory.content.as_ref().err(), self.devices.content.as_ref().err()];
        errors.into_iter().flatten().cloned()
    }

    /// Pods that have ended stay in the files for a while.
    pub fn holdings(&self) -> BTreeMap<Uid, ContainerHoldings> {
        fn slot<'a>(
            pods: &'a mut BTreeMap<Uid, ContainerHoldings>,
            pod: &Uid,
            container: &Name,
        ) -> &'a mut ReportedAllocation {
            pods.entry(pod.clone()).or_default().entry(container.clone()).or_default()
        }
        let mut pods = BTreeMap::new();
        for (pod, containers) in self.cpu.state().into_iter().flat_map(|state| &state.entries) {
            for (name, cpus) in containers {
                slot(&mut pods, pod, name).cpus = cpus.clone();
            }
        }
        for (pod, containers) in self.memory.state().into_iter().flat_map(|state| &state.entries) {
            for (name, blocks) in containers {
                slot(&mut pods, pod, name).memory = blocks.iter().flatten().map(CheckpointBlock::reported).collect();
            }
        }
        for entry in self.devices.state().into_iter().flat_map(|file| &file.data.pod_device_entries) {
            let mut ids: Vec<Name> = entry.device_ids.values().flatten().cloned().collect();
            ids.sort();
            ids.dedup();
            slot(&mut pods, &entry.pod_uid, &entry.container_name).devices.insert(entry.resource_name.clone(), ids);
        }
        let of_cpus = self.cpu.state().into_iter().flat_map(|state| state.pod_entries.keys());
        for pod in of_cpus.chain(self.memory.state().into_iter().flat_map(|state| state.pod_entries.keys())) {
            pods.entry(pod.clone()).or_default();
        }
        pods
    }

    /// Not part of [`Self::holdings`], which must match what the kubelet lists for each container.
    pub fn add_pod_pools(&self, pods: &mut BTreeMap<Uid, ReportedPod>) {
        for (uid, pod) in pods {
            if let Some(entry) = self.cpu.state().and_then(|state| state.pod_entries.get(uid)) {
                pod.containers.entry(POD_POOL.into()).or_default().cpus = entry.cpu_set.clone();
            }
            if let Some(entry) = self.memory.state().and_then(|state| state.pod_entries.get(uid)) {
                // The Memory Manager counts only the pod's blocks against the NUMA nodes.
                pod.containers.iter_mut().for_each(|(_, holding)| holding.memory.clear());
                let blocks = entry.memory_blocks.iter().map(CheckpointBlock::reported);
                pod.containers.entry(POD_POOL.into()).or_default().memory = blocks.collect();
            }
        }
    }
}

impl MemoryState {
    pub fn fill_in(&self, node: &mut NumaNode) {
        if let Some(state) = self.machine_state.get(&node.id) {
            node.memory = state.memory_map.clone();
            node.memory_group = state.cells.clone();
            node.memory_assignments = state.number_of_assignments;
        }
    }
}

impl CheckpointBlock {
    fn reported(&self) -> MemoryBlock {
        MemoryBlock { kind: self.kind.clone(), bytes: self.size, numa: self.numa_affinity.clone() }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn checkpoints(cpu: &str, memory: &str, devices: &str) -> Checkpoints {
        fn one<T: DeserializeOwned>(name: &str, text: &str) -> Checkpoint<T> {
            let content = (text != "absent").then(|| parse(Path::new(name), text.as_bytes())).transpose();
            Checkpoint { path: name.into(), content }
        }
        Checkpoints { cpu: one("cpu", cpu), memory: one("memory", memory), devices: one("devices", devices) }
    }

    #[test]
    fn the_three_files_merge_by_pod_and_container() {
        let read = checkpoints(
            r#"{"policyName":"static","defaultCpuSet":"0,5-7","entries":{"p":{"init":"1-4","app":"1-2"}},"checksum":1}"#,
            r#"{"policyName":"Static","machineState":{"2":{"numberOfAssignments":1,"cells":[0,2],
                "memoryMap":{"memory":{"total":9,"systemReserved":1,"allocatable":8,"reserved":3,"free":5}}}},
                "entries":{"p":{"app":[{"numaAffinity":[0,2],"type":"memory","size":3}]}},"checksum":1}"#,
            r#"{"Data":{"PodDeviceEntries":[{"PodUID":"q","ContainerName":"app","ResourceName":"a.com/gpu",
                "DeviceIDs":{"-1":["z"],"0":["b"],"1":["b"]},"AllocResp":""}],"RegisteredDevices":{"a.com/gpu":null}}}"#,
        );
        let expected = json!({
            "p": {"init": {"cpus": "1-4"}, "app": {"cpus": "1-2", "memory": [{"type": "memory", "bytes": 3, "numa": [0, 2]}]}},
            "q": {"app": {"devices": {"a.com/gpu": ["b", "z"]}}},
        });
        assert_eq!(json!(read.holdings()), expected);
        let mut node = NumaNode { id: 2, ..NumaNode::default() };
        read.memory.state().unwrap().fill_in(&mut node);
        assert_eq!((node.memory["memory"].free, node.memory_group, node.memory_assignments), (5, vec![0, 2], 1));
    }

    #[test]
    fn a_pods_own_pool_counts_in_either_form_of_checkpoint() {
        let block = |size| json!([{"numaAffinity": [1], "type": "memory", "size": size}]);
        let cpu = json!({"policyName": "static", "defaultCpuSet": "0-3", "entries": {"p": {"app": "4-5"}},
            "podEntries": {"p": {"cpuSet": "4-7"}}, "baselines": {"p": {"app": {"baseline": "4"}}}});
        let memory = json!({"policyName": "Static", "machineState": {}, "entries": {"p": {"app": block(2)}},
            "podEntries": {"p": {"memoryBlocks": block(8)}, "q": {"memoryBlocks": block(1)}}});
        let forms: [fn(&serde_json::Value) -> String; 3] = [
            |state| state.to_string(),
            |state| json!({"data": state.to_string(), "dataChecksum": 1}).to_string(),
            |state| json!({"policyName": "old", "defaultCpuSet": "0-7", "data": state.to_string()}).to_string(),
        ];
        for form in forms {
            let read = checkpoints(&form(&cpu), &form(&memory), "absent");
            assert_eq!(read.problems().collect::<Vec<_>>(), []);
            assert_eq!(read.cpu.state().unwrap().default_cpu_set.to_string(), "0-3");
            let pod = |(uid, containers)| (uid, ReportedPod { containers, ..ReportedPod::default() });
            let mut pods = read.holdings().into_iter().map(pod).collect();
            read.add_pod_pools(&mut pods);
            let (pods, held) = (json!(pods), |bytes| json!([{"type": "memory", "bytes": bytes, "numa": [1]}]));
            let expected = json!({"(pod)": {"cpus": "4-7", "memory": held(8)}, "app": {"cpus": "4-5"}});
            assert_eq!(pods["p"]["containers"], expected);
            assert_eq!(pods["q"]["containers"], json!({"(pod)": {"memory": held(1)}}));
        }
    }

    #[test]
    fn idle_and_absent_files_are_no_problem() {
        let idle = checkpoints(
            r#"{"policyName":"none","defaultCpuSet":"","checksum":1}"#,
            r#"{"policyName":"None","machineState":{},"checksum":1}"#,
            r#"{"Data":{"PodDeviceEntries":null,"RegisteredDevices":{}},"Checksum":1}"#,
        );
        for read in [idle, checkpoints("absent", "absent", "absent")] {
            assert_eq!((read.problems().count(), read.holdings().len()), (0, 0));
        }
    }

    #[test]
    fn damaged_files_are_named() {
        let nested = "[".repeat(10_000);
        let cpu_cases = [
            r#"{"policyName":"static","defaultCpuSet":"7-0"}"#,
            r#"{"policyName":"static","defaultCpuSet":"0-99999999"}"#,
            r#"{"policyName":"static","defaultCpuSet":"0","data":"{"}"#,
        ];
        for text in ["", "\0\0\0", "{", "null", "{}", r#"{"policyName":5}"#, &nested].into_iter().chain(cpu_cases) {
            let found: Vec<ReportProblem> = checkpoints(text, "absent", text).problems().collect();
            assert_eq!(
                found.iter().map(|problem| &problem.reason).collect::<Vec<_>>(),
                ["CorruptCheckpoint"; 2],
                "{text}"
            );
            assert!(found[1].message.starts_with("devices is corrupt"), "{}", found[1].message);
        }
    }
}
