//! The machine's NUMA nodes and cores, read from sysfs the way the kubelet groups them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::api::cpu_set::CpuSet;
use crate::api::node_report::{Core, NumaNode};

pub fn read(sysfs: &Path) -> Result<Vec<NumaNode>> {
    let system = sysfs.join("devices/system");
    let online: CpuSet = value(&system.join("cpu/online"))?;
    let mut nodes = Vec::new();
    for id in numbered(&system.join("node"), "node") {
        let dir = system.join(format!("node/node{id}"));
        // The kubelet goes by these links. Under `numa=fake`, each node's `cpulist` has every CPU.
        let cores = cores(&system, numbered(&dir, "cpu").into_iter().filter(|cpu| online.contains(*cpu)))?;
        let distances = value::<String>(&dir.join("distance")).unwrap_or_default();
        let distances = distances.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        let distances = distances.with_context(|| format!("node{id}/distance is not a list of numbers"))?;
        nodes.push(NumaNode { id, distances, cores: cores.into(), ..NumaNode::default() });
    }
    if nodes.is_empty() {
        nodes = one_node_per_socket(cores(&system, online.iter())?);
    }
    ensure!(nodes.iter().any(|node| !node.cores.is_empty()), "it shows no online CPU");
    Ok(nodes)
}

/// What the kubelet makes of a kernel that was built without NUMA.
fn one_node_per_socket(cores: Vec<Core>) -> Vec<NumaNode> {
    let mut sockets: BTreeMap<u32, Vec<Core>> = BTreeMap::new();
    for core in cores {
        sockets.entry(core.socket).or_default().push(core);
    }
    sockets.into_iter().map(|(id, cores)| NumaNode { id, cores: cores.into(), ..NumaNode::default() }).collect()
}

/// `cpus` must ascend, so that the cores come in order of their lowest CPU.
fn cores(system: &Path, cpus: impl Iterator<Item = u32>) -> Result<Vec<Core>> {
    let mut cores: Vec<((i64, i64), Core)> = Vec::new();
    for cpu in cpus {
        let dir = system.join(format!("cpu/cpu{cpu}"));
        let key = (value(&dir.join("topology/physical_package_id"))?, value(&dir.join("topology/core_id"))?);
        match cores.iter_mut().find(|(known, _)| *known == key) {
            Some((_, core)) => core.cpus.insert(cpu),
            None => {
                // Some virtual machines give -1 for every socket.
                let socket = key.0.try_into().unwrap_or(0);
                cores.push((key, Core { cpus: CpuSet::from_iter([cpu]), socket, l3: l3_cache(&dir.join("cache")) }));
            }
        }
    }
    Ok(cores.into_iter().map(|(_, core)| core).collect())
}

fn l3_cache(caches: &Path) -> Option<u32> {
    let mut dirs = numbered(caches, "index").into_iter().map(|index| caches.join(format!("index{index}")));
    let l3 = dirs.find(|dir| value::<u32>(&dir.join("level")).is_ok_and(|level| level == 3))?;
    value(&l3.join("id")).ok()
}

/// The numbers of the directory's entries that are named `PREFIX` and a number, in ascending order.
fn numbered(dir: &Path, prefix: &str) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

fn value<T: FromStr>(path: &Path) -> Result<T> {
    let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    // Some kernels end a list with a NUL byte.
    text.trim_end_matches('\0')
        .trim()
        .parse()
        .ok()
        .with_context(|| format!("{} holds an unexpected value", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `cpus` holds each CPU's socket and core id.
    fn read_tree(cpus: &[(i32, i32)], files: &[(&str, &str)]) -> Result<Value> {
        let root = tempfile::tempdir()?;
        let put = |path: &str, text: &str| {
            let path = root.path().join("devices/system").join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, format!("{text}\n"))).unwrap();
        };
        for (cpu, (socket, core)) in cpus.iter().enumerate() {
            put(&format!("cpu/cpu{cpu}/topology/physical_package_id"), &socket.to_string());
            put(&format!("cpu/cpu{cpu}/topology/core_id"), &core.to_string());
        }
        files.iter().for_each(|(path, text)| put(path, text));
        if root.path().join("devices/system/node/node0").exists() {
            (0..cpus.len()).for_each(|cpu| put(&format!("node/node0/cpu{cpu}"), "stands for a link"));
        }
        Ok(read(root.path())?.into_iter().map(|node| json!([node.id, node.distances, node.cores])).collect())
    }

    #[test]
    fn groups_the_online_threads_that_a_node_links_to_whatever_its_list_says() {
        let files = [
            ("cpu/online", "0-3,5"),
            ("node/node0/cpulist", "0-5\n\0"),
            ("node/node0/distance", "10 80"),
            ("node/node10/cpulist", "0-5"),
            ("node/node10/distance", "80 10"),
            ("node/possible", "0,10"),
            ("cpu/cpu1/cache/index0/level", "1"),
            ("cpu/cpu1/cache/index0/id", "9"),
            ("cpu/cpu1/cache/index3/level", "3"),
            ("cpu/cpu1/cache/index3/id", "4"),
        ];
        let cores =
            json!([{"cpus": "0,3", "socket": 0}, {"cpus": "1", "socket": 0, "l3": 4}, {"cpus": "2,5", "socket": 1}]);
        let read = read_tree(&[(0, 7), (0, 1), (1, 7), (0, 7), (0, 1), (1, 7)], &files).unwrap();
        assert_eq!(read, json!([[0, [10, 80], cores], [10, [80, 10], []]]));
    }

    #[test]
    fn without_numa_each_socket_is_a_node() {
        let read = read_tree(&[(-1, 0), (1, 0)], &[("cpu/online", "0-1")]).unwrap();
        assert_eq!(read, json!([[0, [], [{"cpus": "0", "socket": 0}]], [1, [], [{"cpus": "1", "socket": 1}]]]));
    }

    #[test]
    fn a_broken_tree_names_the_file() {
        for (online, named) in [("many", "cpu/online"), ("0-1", "cpu1/topology"), ("", "no online CPU")] {
            let error = read_tree(&[(0, 0)], &[("cpu/online", online)]).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
