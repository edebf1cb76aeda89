//! Puts a kubelet in namespaces where it sees a fake machine and cannot change the real one.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{getgid, getuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::sandbox::node::sysfs;

/// Where the kubelet finds its node's directory.
pub const NODE_DIR: &str = "/var/lib/sandbox";
/// The kubelet has fixed paths below these, whatever its flags say. /run holds the sockets of the host's services.
const HIDDEN: [&str; 3] = ["/var/lib", "/var/log", "/run"];
const KUBELET: &str = "/run/kubelet";

/// Enters new namespaces, in which the host's kernel settings and cgroups are read-only.
pub(super) fn isolate() -> Result<()> {
    enter_namespaces(0, CloneFlags::CLONE_NEWNET).context("cannot make a user namespace")?;
    change_mount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    // Root keeps its right to write these files in a user namespace, and the kubelet does try.
    bind(Path::new("/proc/sys"), Path::new("/proc/sys"))?;
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(4)).map(Path::new);
    for point in points.filter(|point| point.starts_with("/sys") || point.starts_with("/proc/sys")) {
        make_read_only(point)?;
    }
    super::network::bring_up_loopback().context("cannot set up loopback in a network namespace")
}

/// The kubelet gives a pod's token to the pod's user, and its namespace has no user but root. In the container's own
/// namespace that same user has the pod's id, so doing nothing has the right effect.
pub(super) fn ignore_chown() -> Result<()> {
    let calls = [(nix::libc::SYS_fchownat, Vec::new())].into();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(0), ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

pub(super) fn become_kubelet(directory: &Path, program: &Path, arguments: &[OsString]) -> Result<()> {
    // Either path may lie below a directory that is about to be hidden.
    let (directory, program) = (File::open(directory)?, File::open(program)?);
    for hidden in HIDDEN {
        mount(Some("tmpfs"), hidden, Some("tmpfs"), MsFlags::empty(), None::<&str>)
            .with_context(|| format!("cannot mount over {hidden}"))?;
    }
    let node = Path::new(NODE_DIR);
    for (source, target) in [(path_of(&directory), node), (node.join("kubelet"), Path::new("/var/lib/kubelet"))] {
        fs::create_dir(target)?;
        bind(&source, target)?;
    }
    File::create(KUBELET)?;
    bind(&path_of(&program), Path::new(KUBELET))?;
    for path in sysfs::REPLACED {
        bind(&node.join("host").join(path), &Path::new("/").join(path))?;
    }
    Err(Command::new(KUBELET).args(arguments).current_dir("/var/log").stdin(Stdio::null()).exec().into())
}

/// New user and mount namespaces, in which our user and group have this id.
pub(super) fn enter_namespaces(id: u32, more: CloneFlags) -> Result<()> {
    let (user, group) = (getuid(), getgid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | more)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{id} {user} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("{id} {group} 1"))?)
}

pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .with_context(|| format!("cannot mount over {}", target.display()))
}

fn change_mount(point: &Path, flags: MsFlags) -> Result<()> {
    mount(None::<&str>, point, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot change the mount {}", point.display()))
}

pub(super) fn make_read_only(point: &Path) -> Result<()> {
    // What we cannot reach, the kubelet cannot either.
    let Ok(current) = statvfs(point) else { return Ok(()) };
    // Inside a user namespace, the kernel insists that these are kept.
    let locked = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let kept = locked.into_iter().filter(|(flag, _)| current.flags().contains(*flag)).map(|(_, flag)| flag);
    change_mount(point, kept.collect::<MsFlags>() | MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)
}
