//! Small machines with the oddities of real ones, given as archives as those are.

use std::fs;
use std::process::Command;

use super::differential::archives::{self, Setup};
use super::*;

/// `edit` changes the machine's `sys/devices/system`.
fn archive(folder: &Path, name: &str, machine: &Machine, edit: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let root = tempfile::tempdir()?;
    machine.write_files(root.path())?;
    edit(&root.path().join("sys/devices/system"))?;
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(folder.join(format!("{name}.tar.gz"))).arg("-C").arg(root.path()).arg("sys/devices");
    anyhow::ensure!(tar.status()?.success(), "tar failed");
    Ok(())
}

#[test]
fn real_kubelets_agree_on_high_ids_and_misleading_lists_and_are_not_hung() -> Result<()> {
    let (unaligned, aligned) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (mut high, ids) = (Machine::builder().sockets(3).cores_per_numa(4).build(), [0, 72, 255]);
    high.numa_nodes.iter_mut().for_each(|node| node.id = ids[node.id as usize]);
    high.cpus.iter_mut().for_each(|cpu| cpu.numa = ids[cpu.numa as usize]);
    archive(unaligned.path(), "high-ids", &high, |_| Ok(()))?;
    archive(aligned.path(), "lists", &Machine::small(), |system| {
        (0..2).try_for_each(|id| Ok(fs::write(system.join(format!("node/node{id}/cpulist")), "0-15\n\0")?))
    })?;
    let mut many = Machine::builder().sockets(34).cores_per_numa(40).build();
    many.cpus.retain(|cpu| cpu.numa < 2);
    archive(aligned.path(), "many-nodes", &many, |_| Ok(()))?;

    let mut nodes = archives::nodes(unaligned.path(), &[Setup::Single, Setup::Static])?;
    nodes.extend(archives::nodes(aligned.path(), &[Setup::Single])?);
    let record = Path::new(env!("CARGO_TARGET_TMPDIR")).join("odd-machines.jsonl");
    let plan = DifferentialPlan { seed: 1, scenarios: 3, adds: 8, jobs: 3, agent_every: 1, record, nodes };
    let tally = differential::run(&CLUSTER, &plan)?;
    assert!(tally.disagreements.is_empty() && tally.failures.is_empty(), "{tally:#?}");
    assert!(tally.from_reports == 24 && tally.uncertain < 4 && tally.would_hang > 0, "{tally:#?}");
    Ok(())
}
