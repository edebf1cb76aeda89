//! Where the node's files are, as the agent sees them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub const DEFAULT_KUBELET_DIR: &str = "/var/lib/kubelet";
/// Far above any real checkpoint or config file.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Paths {
    pub kubelet_dir: PathBuf,
    pub sysfs: PathBuf,
    /// Stands for the node's `/`.
    pub host_root: PathBuf,
    pub kubelet_config: Option<PathBuf>,
    pub kubelet_config_dir: Option<PathBuf>,
}

impl Paths {
    /// The kubelet keeps this directory in its default place even when its root directory is elsewhere.
    pub(super) fn device_plugins(&self) -> PathBuf {
        let own = self.kubelet_dir.join("device-plugins");
        let default = self.on_host(&Path::new(DEFAULT_KUBELET_DIR).join("device-plugins"));
        if !own.exists() && default.exists() { default } else { own }
    }

    pub(super) fn on_host(&self, path: &Path) -> PathBuf {
        self.host_root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// The file's bytes, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(Some(bytes))
}
