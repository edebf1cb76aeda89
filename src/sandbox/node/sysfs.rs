//! Writes the files of /sys and /proc through which Linux would describe a fake machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::api::cpu_set::CpuSet;
use crate::sandbox::dra::{DraDevice, pci_address};
use crate::sandbox::machine::{Cpu, Machine, NumaNode};

/// What [`write`] makes below its root. Each is mounted over the real path of the same name.
pub const REPLACED: [&str; 5] =
    ["proc/cpuinfo", "proc/meminfo", "sys/devices/system/cpu", "sys/devices/system/node", "sys/kernel/mm"];
pub(super) const PAGE_KIB: [(&str, u64); 2] = [("hugepages-2Mi", 2 << 10), ("hugepages-1Gi", 1 << 20)];

pub fn write(machine: &Machine, root: &Path) -> Result<()> {
    let system = root.join("sys/devices/system");
    for name in ["online", "possible", "present"] {
        put(&system.join("cpu"), name, cpu_list(machine, |_| true))?;
    }
    for name in ["online", "possible", "has_memory"] {
        put(&system.join("node"), name, list(machine.numa_nodes.iter().map(|node| node.id)))?;
    }
    put(&system.join("node"), "has_cpu", list(machine.cpus.iter().map(|cpu| cpu.numa)))?;
    for node in &machine.numa_nodes {
        write_numa_node(machine, node, &system.join(format!("node/node{}", node.id)))?;
    }
    machine.cpus.iter().try_for_each(|cpu| write_cpu(machine, cpu, &system))?;
    fill_gaps(machine, root)
}

/// Writes what a kubelet needs besides the CPUs and NUMA nodes, where it is missing.
pub(super) fn fill_gaps(machine: &Machine, root: &Path) -> Result<()> {
    if !root.join("sys/kernel/mm/hugepages").exists() {
        let mut pages = BTreeMap::new();
        for (name, count) in machine.numa_nodes.iter().flat_map(|node| &node.hugepages) {
            *pages.entry(name.clone()).or_default() += count;
        }
        write_hugepages(&pages, &root.join("sys/kernel/mm"))?;
    }
    if !root.join("proc/cpuinfo").exists() || !root.join("proc/meminfo").exists() {
        return write_proc(machine, &root.join("proc"));
    }
    // An x86 kubelet finds no clock speed in the cpuinfo of another architecture.
    put(&root.join("sys/devices/system/cpu/cpu0/cpufreq"), "cpuinfo_max_freq", 2_000_000)
}

/// The DRA devices that have an address, and a root complex for each NUMA node. Only the agent sees them.
pub(super) fn write_pci(machine: &Machine, devices: &[DraDevice], sysfs: &Path) -> Result<()> {
    let roots = machine.numa_nodes.iter().map(|node| (pci_address(node.id, 0), node.id));
    let devices = devices.iter().filter_map(|device| Some((device.pci_address()?.to_owned(), device.numa)));
    roots
        .chain(devices)
        .try_for_each(|(address, numa)| put(&sysfs.join("bus/pci/devices").join(address), "numa_node", numa))
}

fn write_numa_node(machine: &Machine, node: &NumaNode, directory: &Path) -> Result<()> {
    put(directory, "cpulist", cpu_list(machine, |cpu| cpu.numa == node.id))?;
    put(directory, "distance", node.distances.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))?;
    let lines = ["MemTotal", "MemFree"].map(|name| format!("Node {} {name}: {:>14} kB", node.id, node.memory >> 10));
    put(directory, "meminfo", lines.join("\n"))?;
    write_hugepages(&node.hugepages, directory)
}

fn write_cpu(machine: &Machine, cpu: &Cpu, system: &Path) -> Result<()> {
    let (id, numa) = (cpu.id, cpu.numa);
    let directory = system.join(format!("cpu/cpu{id}"));
    put(&directory, "online", 1)?;
    let topology = directory.join("topology");
    put(&topology, "physical_package_id", cpu.socket)?;
    put(&topology, "core_id", core_id(machine, cpu))?;
    put(&topology, "thread_siblings_list", cpu_list(machine, |other| other.core == cpu.core))?;
    if let Some(l3) = cpu.l3 {
        let cache = directory.join("cache/index3");
        put(&cache, "id", l3)?;
        put(&cache, "level", 3)?;
        put(&cache, "type", "Unified")?;
        put(&cache, "size", "32768K")?;
        put(&cache, "shared_cpu_map", cpu_mask(machine, |other| other.l3 == cpu.l3))?;
    }
    symlink(format!("../../node/node{numa}"), directory.join(format!("node{numa}")))?;
    Ok(symlink(format!("../../cpu/cpu{id}"), system.join(format!("node/node{numa}/cpu{id}")))?)
}

fn write_hugepages(pages: &BTreeMap<String, u64>, parent: &Path) -> Result<()> {
    for name in pages.keys() {
        ensure!(PAGE_KIB.iter().any(|(known, _)| known == name), "a made-up machine cannot have {name}");
    }
    for (resource, kib) in PAGE_KIB {
        let directory = parent.join(format!("hugepages/hugepages-{kib}kB"));
        put(&directory, "nr_hugepages", pages.get(resource).unwrap_or(&0))?;
    }
    Ok(())
}

fn write_proc(machine: &Machine, directory: &Path) -> Result<()> {
    let describe = |cpu: &Cpu| {
        let (id, socket, core) = (cpu.id, cpu.socket, core_id(machine, cpu));
        format!(
            "processor\t: {id}\nvendor_id\t: berth\ncpu MHz\t: 2000.000\nphysical id\t: {socket}\ncore id\t: {core}\n"
        )
    };
    put(directory, "cpuinfo", machine.cpus.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    let total = machine.numa_nodes.iter().map(|node| node.memory >> 10).sum();
    let sizes =
        [("MemTotal", total), ("MemFree", total), ("MemAvailable", total), ("SwapTotal", 0u64), ("SwapFree", 0)];
    put(directory, "meminfo", sizes.map(|(name, kib)| format!("{name}: {kib} kB")).join("\n"))
}

/// As on real hardware, core ids start again from 0 in each socket.
fn core_id(machine: &Machine, cpu: &Cpu) -> usize {
    let earlier = machine.cpus.iter().filter(|other| other.socket == cpu.socket && other.core < cpu.core);
    earlier.map(|other| other.core).collect::<BTreeSet<_>>().len()
}

fn cpu_list(machine: &Machine, wanted: impl Fn(&Cpu) -> bool) -> String {
    list(machine.cpus.iter().filter(|cpu| wanted(cpu)).map(|cpu| cpu.id))
}

fn list(numbers: impl Iterator<Item = u32>) -> String {
    numbers.collect::<CpuSet>().to_string()
}

/// The kernel's mask format: 32-bit words in hexadecimal, the highest first.
fn cpu_mask(machine: &Machine, wanted: impl Fn(&Cpu) -> bool) -> String {
    let word = |index| {
        let members = machine.cpus.iter().filter(|cpu| cpu.id / 32 == index && wanted(cpu));
        format!("{:08x}", members.fold(0u32, |bits, cpu| bits | 1 << (cpu.id % 32)))
    };
    let highest = machine.cpus.iter().map(|cpu| cpu.id / 32).max().unwrap_or(0);
    (0..=highest).rev().map(word).collect::<Vec<_>>().join(",")
}

fn put(directory: &Path, name: &str, value: impl Display) -> Result<()> {
    fs::create_dir_all(directory)?;
    Ok(fs::write(directory.join(name), format!("{value}\n"))?)
}
