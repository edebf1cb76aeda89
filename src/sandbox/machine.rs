//! The description of a fake machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cpus: Vec<Cpu>,
    pub numa_nodes: Vec<NumaNode>,
    #[serde(default)]
    pub devices: Vec<Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub id: u32,
    pub socket: u32,
    pub numa: u32,
    /// Unique in the machine; SMT siblings share it.
    pub core: u32,
    /// The L3 cache, unique in the machine. Without it, sysfs shows no caches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub l3: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumaNode {
    pub id: u32,
    /// Bytes, hugepages included.
    pub memory: u64,
    /// Page counts by resource name, such as `hugepages-2Mi`.
    #[serde(default)]
    pub hugepages: BTreeMap<String, u64>,
    pub distances: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub resource: String,
    pub id: String,
    /// Empty if the plugin reports no affinity.
    pub numa: Vec<u32>,
}

/// How firmware numbers the CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// All first threads, then their siblings.
    Split,
    /// Siblings are neighbours.
    Adjacent,
    /// Like `Split`, but consecutive CPUs are on different NUMA nodes.
    Interleaved,
}

impl Machine {
    /// Two NUMA nodes, each with 8 CPUs, no SMT and 32 GiB.
    pub fn small() -> Self {
        Self::builder().build()
    }

    /// Starts from [`Machine::small`].
    pub fn builder() -> MachineBuilder {
        MachineBuilder {
            sockets: 2,
            numa_per_socket: 1,
            cores_per_numa: 8,
            threads_per_core: 1,
            cores_per_l3: None,
            numbering: Numbering::Split,
            memory_per_numa: 32 << 30,
            hugepages: BTreeMap::new(),
            devices: Vec::new(),
        }
    }

    pub fn device_resources(&self) -> BTreeSet<&str> {
        self.devices.iter().map(|device| device.resource.as_str()).collect()
    }
}

/// Builds a machine whose NUMA nodes are all alike, but for their devices.
#[derive(Clone, Debug)]
pub struct MachineBuilder {
    sockets: u32,
    numa_per_socket: u32,
    cores_per_numa: u32,
    threads_per_core: u32,
    cores_per_l3: Option<u32>,
    numbering: Numbering,
    memory_per_numa: u64,
    hugepages: BTreeMap<String, u64>,
    devices: Vec<Device>,
}

impl MachineBuilder {
    pub fn sockets(self, sockets: u32) -> Self {
        Self { sockets, ..self }
    }

    pub fn numa_per_socket(self, numa_per_socket: u32) -> Self {
        Self { numa_per_socket, ..self }
    }

    pub fn cores_per_numa(self, cores_per_numa: u32) -> Self {
        Self { cores_per_numa, ..self }
    }

    pub fn threads_per_core(self, threads_per_core: u32) -> Self {
        Self { threads_per_core, ..self }
    }

    pub fn cores_per_l3(self, cores: u32) -> Self {
        Self { cores_per_l3: Some(cores), ..self }
    }

    pub fn numbering(self, numbering: Numbering) -> Self {
        Self { numbering, ..self }
    }

    pub fn memory_per_numa(self, bytes: u64) -> Self {
        Self { memory_per_numa: bytes, ..self }
    }

    pub fn hugepages_per_numa(mut self, resource: &str, pages: u64) -> Self {
        self.hugepages.insert(resource.to_owned(), pages);
        self
    }

    /// `counts` has an entry per NUMA node. The devices of `example.com/gpu` are named `gpu-NUMA-INDEX`.
    pub fn devices(mut self, resource: &str, counts: &[u32]) -> Self {
        let short = resource.rsplit('/').next().unwrap_or(resource);
        for (numa, &count) in (0..).zip(counts) {
            let device =
                |index| Device { resource: resource.into(), id: format!("{short}-{numa}-{index}"), numa: vec![numa] };
            self.devices.extend((0..count).map(device));
        }
        self
    }

    pub fn build(self) -> Machine {
        let nodes = self.sockets * self.numa_per_socket;
        let threads = |core| (0..self.threads_per_core).map(move |thread| (core, thread));
        let mut cpus: Vec<Cpu> =
            (0..nodes * self.cores_per_numa).flat_map(threads).map(|(core, thread)| self.cpu(core, thread)).collect();
        cpus.sort_by_key(|cpu| cpu.id);
        let numa_nodes = (0..nodes).map(|id| NumaNode {
            id,
            memory: self.memory_per_numa,
            hugepages: self.hugepages.clone(),
            distances: (0..nodes).map(|other| self.distance(id, other)).collect(),
        });
        Machine { cpus, numa_nodes: numa_nodes.collect(), devices: self.devices }
    }

    fn cpu(&self, core: u32, thread: u32) -> Cpu {
        let nodes = self.sockets * self.numa_per_socket;
        let (numa, index) = (core / self.cores_per_numa, core % self.cores_per_numa);
        let earlier_threads = thread * nodes * self.cores_per_numa;
        let id = match self.numbering {
            Numbering::Split => earlier_threads + core,
            Numbering::Adjacent => core * self.threads_per_core + thread,
            Numbering::Interleaved => earlier_threads + index * nodes + numa,
        };
        Cpu { id, socket: numa / self.numa_per_socket, numa, core, l3: self.cores_per_l3.map(|cores| core / cores) }
    }

    fn distance(&self, from: u32, to: u32) -> u32 {
        match (from == to, from / self.numa_per_socket == to / self.numa_per_socket) {
            (true, _) => 10,
            (false, true) => 12,
            (false, false) => 32,
        }
    }
}
