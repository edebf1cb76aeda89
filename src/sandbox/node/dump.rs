//! Real machines, from archives of their `sys/devices/system`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::sysfs::{self, PAGE_KIB};
use crate::agent::topology;
use crate::sandbox::machine::{Cpu, Machine, NumaNode};

impl Machine {
    /// The machine in a `.tar.gz`, without devices, and with only those huge pages that a made-up machine can have.
    pub fn from_archive(archive: &Path) -> Result<Self> {
        let root = tempfile::tempdir()?;
        unpack(archive, root.path())?;
        let (mut machine, mut cores) = (Self { cpus: Vec::new(), numa_nodes: Vec::new(), devices: Vec::new() }, 0..);
        for node in topology::read(&root.path().join("sys")).with_context(|| archive.display().to_string())? {
            for (threads, core) in node.cores.iter().zip(&mut cores) {
                let cpu = |id| Cpu { id, socket: threads.socket, numa: node.id, core, l3: threads.l3 };
                machine.cpus.extend(threads.cpus.iter().map(cpu));
            }
            let directory = root.path().join(format!("sys/devices/system/node/node{}", node.id));
            let memory = memory_of(&directory).with_context(|| format!("{}: node{}", archive.display(), node.id))?;
            let (id, distances, hugepages) = (node.id, node.distances, hugepages_of(&directory));
            machine.numa_nodes.push(NumaNode { id, memory, hugepages, distances });
        }
        machine.cpus.sort_by_key(|cpu| cpu.id);
        Ok(machine)
    }

    /// Writes the machine's `sys` and `proc` below `root`.
    pub fn write_files(&self, root: &Path) -> Result<()> {
        sysfs::write(self, root)
    }
}

/// The archive's files as they are, and made-up ones for what it lacks.
pub(super) fn write(archive: &Path, machine: &Machine, root: &Path) -> Result<()> {
    unpack(archive, root)?;
    sysfs::fill_gaps(machine, root)
}

fn unpack(archive: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root)?;
    let mut tar = Command::new("tar");
    let output = tar.args(["--no-same-owner", "-xzf"]).arg(archive).arg("-C").arg(root).output().context("tar")?;
    ensure!(
        output.status.success(),
        "cannot unpack {}: {}",
        archive.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn memory_of(numa_node: &Path) -> Result<u64> {
    let text = fs::read_to_string(numa_node.join("meminfo")).context("meminfo")?;
    let kib = text.split_whitespace().skip_while(|word| *word != "MemTotal:").nth(1);
    Ok(kib.and_then(|kib| kib.parse::<u64>().ok()).context("meminfo gives no MemTotal")? << 10)
}

fn hugepages_of(numa_node: &Path) -> BTreeMap<String, u64> {
    let pages = |(resource, kib): (&str, u64)| {
        let text = fs::read_to_string(numa_node.join(format!("hugepages/hugepages-{kib}kB/nr_hugepages"))).ok()?;
        Some((resource.to_owned(), text.trim().parse().ok().filter(|count| *count > 0)?))
    };
    PAGE_KIB.into_iter().filter_map(pages).collect()
}
