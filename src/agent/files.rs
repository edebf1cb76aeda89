//! Where the node's files are, as the agent sees them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub const DEFAULT_KUBELET_DIR: &str = "/var/lib/kubelet";
/// Far above any real checkpoint or config file.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// As in Linux.
const MAX_LINKS: u32 = 40;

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
        if !self.exists(&own) && self.exists(&default) { default } else { own }
    }

    pub(super) fn on_host(&self, path: &Path) -> PathBuf {
        self.host_root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows the symbolic links of a path below the host's root as the node would, so that none leads out of it.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let inside = path.strip_prefix(&self.host_root).ok().filter(|_| self.host_root != Path::new("/"));
        let Some(inside) = inside else { return Ok(path.to_owned()) };
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut resolved, mut rest, mut links) = (PathBuf::new(), reversed(inside), 0);
        while let Some(name) = rest.pop() {
            match name.to_str() {
                Some("/") => resolved.clear(),
                Some("..") => _ = resolved.pop(),
                Some(".") => {}
                _ => match fs::read_link(self.host_root.join(&resolved).join(&name)) {
                    Ok(_) if links == MAX_LINKS => return Err(io::Error::other("its symbolic links form a loop")),
                    Ok(target) => {
                        links += 1;
                        rest.extend(reversed(&target));
                    }
                    Err(_) => resolved.push(name),
                },
            }
        }
        Ok(self.host_root.join(resolved))
    }

    pub(super) fn metadata(&self, path: &Path) -> io::Result<fs::Metadata> {
        fs::metadata(self.resolve(path)?)
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        self.metadata(path).is_ok()
    }

    /// The file's bytes, or `None` if there is no such file.
    pub(super) fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let file = match File::open(self.resolve(path)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut bytes = Vec::new();
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Ok(Some(bytes))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Writes a node's files below `root`. A text that starts with `-> ` makes a symbolic link.
    pub fn write_node(root: &Path, files: &[(&str, &str)]) -> Paths {
        for (path, text) in files {
            let path = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            text.strip_prefix("-> ").map_or_else(|| fs::write(&path, text), |target| symlink(target, &path)).unwrap();
        }
        Paths {
            kubelet_dir: root.join("var/lib/kubelet"),
            sysfs: PathBuf::new(),
            host_root: root.to_owned(),
            kubelet_config: None,
            kubelet_config_dir: None,
        }
    }

    #[test]
    fn symbolic_links_stay_inside_the_hosts_root() {
        let outer = tempfile::tempdir().unwrap();
        let outside = outer.path().join("outside");
        fs::write(&outside, "the container's").unwrap();
        let files = [
            ("data/kubelet/state", "found"),
            ("outside", "the node's"),
            ("var/lib/kubelet", "-> /data/kubelet"),
            ("relative", "-> ./var/lib/kubelet/../kubelet/state"),
            ("above", "-> ../../outside"),
            ("absolute", &format!("-> {}", outside.display())),
            ("loop", "-> /loop"),
        ];
        let paths = write_node(&outer.path().join("host"), &files);
        let read = |path: &str| match paths.read(&paths.on_host(Path::new(path))) {
            Ok(bytes) => bytes.map_or("none".into(), |bytes| String::from_utf8(bytes).unwrap()),
            Err(error) => error.to_string(),
        };
        assert_eq!(
            ["/var/lib/kubelet/state", "/relative", "/above", "/../outside", "/absolute", "/loop"].map(read),
            ["found", "found", "the node's", "the node's", "none", "its symbolic links form a loop"]
        );
    }
}
