//! Runs a program as a container would: as its user, and seeing only its mounts and the system's libraries.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use super::kubelet::{NODE_DIR, bind, enter_namespaces, make_read_only, path_of};
use crate::sandbox::hosting::HOSTS_FILE;

const ROOT: &str = "/run/container";
const FROM_THE_SYSTEM: [&str; 6] = ["/lib", "/lib64", "/usr", "/proc", "/dev/null", "/dev/urandom"];

#[derive(Serialize, Deserialize)]
pub struct Container {
    /// The process in whose namespace the volumes are mounted.
    pub kubelet: u32,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    pub user: u32,
    pub read_only: bool,
}

/// The CRI's message, which the runtime passes on as it came.
#[derive(Clone, prost::Message, Serialize, Deserialize)]
pub struct Mount {
    #[prost(string, tag = "1")]
    target: String,
    #[prost(string, tag = "2")]
    source: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

impl Container {
    pub(super) fn run(mut self) -> Result<()> {
        let program = File::open(&self.program).with_context(|| format!("cannot open {}", self.program.display()))?;
        let namespace = |kind| File::open(format!("/proc/{}/ns/{kind}", self.kubelet));
        let (user, mounts) = (namespace("user")?, namespace("mnt")?);
        setns(user, CloneFlags::CLONE_NEWUSER).context("cannot join the kubelet's user namespace")?;
        setns(mounts, CloneFlags::CLONE_NEWNS).context("cannot join the kubelet's mount namespace")?;
        enter_namespaces(self.user, CloneFlags::empty()).context("cannot make a user namespace")?;

        fs::create_dir_all(ROOT)?;
        mount(Some("tmpfs"), ROOT, Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
        for mount in self.mounts.iter_mut().filter(|mount| Path::new(&mount.target) == Path::new("/etc/hosts")) {
            mount.source = format!("{NODE_DIR}/{HOSTS_FILE}");
        }
        for path in FROM_THE_SYSTEM.into_iter().filter(|path| Path::new(path).exists()) {
            self.mounts.push(Mount { source: path.into(), target: path.into(), read_only: path != "/proc" });
        }
        self.mounts.sort_by(|a, b| Path::new(&a.target).cmp(Path::new(&b.target)));
        self.mounts.iter().try_for_each(Mount::attach)?;
        // There is no name server to ask.
        fs::create_dir_all(format!("{ROOT}/etc"))?;
        fs::write(format!("{ROOT}/etc/nsswitch.conf"), "hosts: files\n")?;
        if self.read_only {
            make_read_only(Path::new(ROOT))?;
        }
        std::os::unix::fs::chroot(ROOT)?;
        let mut command = Command::new(path_of(&program));
        command.arg0(&self.program).args(&self.arguments).env_clear().envs(self.environment).current_dir("/");
        Err(command.exec().into())
    }
}

impl Mount {
    fn attach(&self) -> Result<()> {
        let source = Path::new(&self.source);
        let point = Path::new(ROOT).join(Path::new(&self.target).strip_prefix("/")?);
        if source.is_dir() {
            fs::create_dir_all(&point)?;
        } else {
            fs::create_dir_all(point.parent().unwrap_or(&point))?;
            File::create(&point)?;
        }
        bind(source, &point)?;
        if self.read_only { make_read_only(&point) } else { Ok(()) }
    }
}
