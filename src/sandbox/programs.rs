//! Finds the Kubernetes programs.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::install::Bundle;
use super::process::output_of;
use crate::api::version::minor_version;

/// Pinned, so that everyone runs the version that the tests have passed on. Programs on PATH go first.
const KUBERNETES: Bundle = Bundle {
    title: "Kubernetes and etcd",
    cache_entry: "kubernetes-1.34.3",
    packages: &["kubernetes-server==1.34.3", "kubernetes-node==1.34.3", "kubernetes-client==1.34.3", "etcd"],
    programs: &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"],
    unpacked_mib: 830,
};

#[derive(Clone, Debug)]
pub struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub scheduler: PathBuf,
    pub kubelet: PathBuf,
    pub kubectl: PathBuf,
}

impl Programs {
    /// Takes them from PATH if all are there, and else from the cache, which it fills on first use.
    pub fn find_or_install(berth: &Path) -> Result<Self> {
        if let Some(programs) = Self::find_in(search_path()) {
            return Ok(programs);
        }
        let directory = KUBERNETES.ensure_installed(berth)?;
        Self::find_in(vec![directory.clone()])
            .with_context(|| format!("programs are missing from {}; delete it to install again", directory.display()))
    }

    /// Such as 34 for Kubernetes 1.34.3.
    pub fn kubelet_minor_version(&self) -> Result<u32> {
        let output = output_of(Command::new(&self.kubelet).arg("--version"), "")?;
        let version = output.split_whitespace().find_map(minor_version);
        version.with_context(|| format!("{} --version printed no version: {output}", self.kubelet.display()))
    }

    fn find_in(mut directories: Vec<PathBuf>) -> Option<Self> {
        let api_server = find_program("kube-apiserver", &directories)?;
        // A kubectl or kubelet elsewhere on PATH may be of any version.
        directories.insert(0, api_server.parent()?.to_owned());
        let find = |name| find_program(name, &directories);
        Some(Self {
            api_server,
            etcd: find("etcd")?,
            controller_manager: find("kube-controller-manager")?,
            scheduler: find("kube-scheduler")?,
            kubelet: find("kubelet")?,
            kubectl: find("kubectl")?,
        })
    }
}

/// The directory of a program, unless its name already leads to it on PATH.
pub(super) fn directory_to_put_on_path(program: &Path) -> Option<&Path> {
    let found = find_program(program.file_name()?.to_str()?, &search_path());
    program.parent().filter(|_| found.and_then(|found| found.canonicalize().ok()) != program.canonicalize().ok())
}

pub(super) fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub(super) fn find_program(name: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    directories
        .iter()
        .map(|directory| directory.join(name))
        .find(runnable)
        .and_then(|path| std::path::absolute(path).ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn directory_with(names: &[&str]) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for name in names {
            fs::write(directory.path().join(name), "").unwrap();
            fs::set_permissions(directory.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        directory
    }

    #[test]
    fn prefers_the_programs_beside_the_api_server_and_needs_them_all() {
        let stray = directory_with(&["kubectl", "etcd"]);
        let set =
            directory_with(&["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"]);
        let programs = Programs::find_in(vec![stray.path().into(), set.path().into()]).unwrap();
        assert_eq!(programs.kubectl, set.path().join("kubectl"));
        assert_eq!(programs.etcd, stray.path().join("etcd"));
        assert!(Programs::find_in(vec![set.path().into()]).is_none());
    }
}
