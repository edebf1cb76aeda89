//! The kubelet's settings: its config file, then its drop-in files, then its flags.

mod embedded;
mod flags;
#[cfg(test)]
mod platform_tests;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Map, Value};

use self::embedded::MICROK8S_ARGUMENTS;
pub(super) use self::embedded::NodeArguments;
use self::flags::Flags;
use super::files::{DEFAULT_KUBELET_DIR, Paths};
use super::problems;
use crate::api::Name;
use crate::api::node_report::{KubeletSettings, ReportProblem};

/// Where installers put the config file, besides `config.yaml` in the kubelet's root directory.
const WELL_KNOWN_FILES: [&str; 7] = [
    "/etc/kubernetes/kubelet/config.json",
    "/etc/kubernetes/kubelet/kubelet-config.json",
    "/etc/kubernetes/kubelet-config.yaml",
    "/etc/kubernetes/kubelet.yaml",
    "/etc/kubernetes/kubelet.conf",
    "/etc/default/kubeletconfig.json",
    "/home/kubernetes/kubelet-config.yaml",
];
const KUBEADM_FLAGS: &str = "kubeadm-flags.env";
const DEEPEST_DROP_IN: usize = 8;

pub(super) struct LoadedSettings {
    pub settings: KubeletSettings,
    /// The file or directory that changed last, and when.
    pub newest: Option<(SystemTime, PathBuf)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KubeletConfigFields {
    topology_manager_policy: Name,
    topology_manager_scope: Name,
    topology_manager_policy_options: BTreeMap<Name, Name>,
    cpu_manager_policy: Name,
    cpu_manager_policy_options: BTreeMap<Name, Name>,
    memory_manager_policy: Name,
    feature_gates: BTreeMap<Name, bool>,
    allowed_unsafe_sysctls: Vec<Name>,
}

/// What shows how the kubelet was started.
#[derive(Clone, Copy, Default)]
pub(super) struct Launch<'a> {
    /// Of the program that serves the kubelet's socket. Empty where the agent cannot see it.
    pub command_line: &'a [String],
    pub node_arguments: Option<&'a NodeArguments>,
}

/// With `as_of`, drop-ins that were made after that time are left out.
pub(super) fn load(paths: &Paths, launch: Launch, as_of: Option<SystemTime>) -> Result<LoadedSettings, ReportProblem> {
    let config = Value::Object(Map::new());
    let mut loader = SettingsLoader { paths, as_of, flags: Flags::default(), config, newest: None };
    let own_flags = loader.kubelet_flags(launch)?;
    let must_guess = own_flags.is_none();
    loader.flags = own_flags.map_or_else(|| loader.kubeadm_flags(), Ok)?;
    let named_dir = paths.kubelet_config_dir.clone().or_else(|| loader.path_in_flag("config-dir"));
    let file = match paths.kubelet_config.clone().or_else(|| loader.path_in_flag("config")) {
        None if must_guess => well_known_file(paths, named_dir.is_some())?,
        named => named,
    };
    if let Some(file) = &file {
        loader.merge_file(file)?;
    }
    let is_dir = |dir: &PathBuf| paths.metadata(dir).is_ok_and(|metadata| metadata.is_dir());
    let beside_file = || file.filter(|_| must_guess).map(|file| file.with_added_extension("d")).filter(is_dir);
    if let Some(dir) = named_dir.or_else(beside_file) {
        loader.merge_dir(&dir, DEEPEST_DROP_IN)?;
    }
    loader.finish()
}

struct SettingsLoader<'a> {
    paths: &'a Paths,
    as_of: Option<SystemTime>,
    flags: Flags,
    config: Value,
    newest: Option<(SystemTime, PathBuf)>,
}

impl SettingsLoader<'_> {
    /// All the flags that the kubelet runs with, if they can be known.
    fn kubelet_flags(&mut self, launch: Launch) -> Result<Option<Flags>, ReportProblem> {
        let program = launch.command_line.first().and_then(|program| Path::new(program).file_name()?.to_str());
        let own = Flags::parse(launch.command_line);
        let arguments_file = match (program, launch.node_arguments) {
            (Some("kubelet"), _) => return Ok(Some(own)),
            (Some("kubelite"), _) => own.last("kubelet-args-file").unwrap_or(MICROK8S_ARGUMENTS),
            (_, Some(arguments)) => return Ok(Some(arguments.kubelet_flags())),
            (None, _) if self.paths.exists(&self.on_host(Path::new(MICROK8S_ARGUMENTS))) => MICROK8S_ARGUMENTS,
            _ => return Ok(None),
        };
        let path = self.on_host(Path::new(arguments_file));
        self.note_change(&path);
        Ok(Some(embedded::microk8s_flags(&String::from_utf8_lossy(&read_mounted(self.paths, &path)?))))
    }

    fn kubeadm_flags(&mut self) -> Result<Flags, ReportProblem> {
        let path = self.paths.kubelet_dir.join(KUBEADM_FLAGS);
        let bytes = self.paths.read(&path).map_err(|error| problems::unreadable(&path, &error))?;
        self.note_change(&path);
        Ok(Flags::parse_environment_file(&String::from_utf8_lossy(&bytes.unwrap_or_default())))
    }

    /// Where the agent sees the path that a flag names.
    fn path_in_flag(&self, flag: &str) -> Option<PathBuf> {
        let path = Path::new(self.flags.last(flag)?);
        Some(match path.strip_prefix(self.flags.last("root-dir").unwrap_or(DEFAULT_KUBELET_DIR)) {
            Ok(inside) => self.paths.kubelet_dir.join(inside),
            Err(_) => self.on_host(path),
        })
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        let named = self.paths.on_host(path);
        let current = embedded::in_current_revision(path).filter(|_| !self.paths.exists(&named));
        current.map_or(named, |current| self.paths.on_host(&current))
    }

    fn merge_file(&mut self, path: &Path) -> Result<(), ReportProblem> {
        json_patch::merge(&mut self.config, &read_config(self.paths, path)?);
        self.note_change(path);
        Ok(())
    }

    /// Every `*.conf` below the directory, in the order of their names.
    fn merge_dir(&mut self, dir: &Path, depth: usize) -> Result<(), ReportProblem> {
        let entries = self.paths.resolve(dir).and_then(fs::read_dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = entries.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => problems::settings_not_mounted(dir),
            _ => problems::unreadable(dir, &error),
        })?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && depth > 0 {
                self.merge_dir(&path, depth - 1)?;
            } else if path.as_os_str().as_encoded_bytes().ends_with(b".conf") && !self.is_too_new(&entry) {
                self.merge_file(&path)?;
            }
        }
        // A directory's time shows that a file was removed.
        self.note_change(dir);
        Ok(())
    }

    fn is_too_new(&self, entry: &fs::DirEntry) -> bool {
        let made = || entry.metadata().and_then(|metadata| metadata.created().or(metadata.modified()));
        self.as_of.is_some_and(|time| made().is_ok_and(|made| made > time))
    }

    fn note_change(&mut self, path: &Path) {
        let changed = self.paths.metadata(path).and_then(|metadata| metadata.modified()).ok();
        self.newest = self.newest.take().max(changed.map(|time| (time, path.to_owned())));
    }

    fn finish(mut self) -> Result<LoadedSettings, ReportProblem> {
        if let Some(config) = self.config.as_object_mut() {
            self.flags.apply(config);
        }
        let fields: KubeletConfigFields = serde_path_to_error::deserialize(&self.config)
            .map_err(|error| problems::settings_invalid(&"the kubelet's settings", &error))?;
        let or = |value: Name, default: &str| if value.is_empty() { default.into() } else { value };
        let settings = KubeletSettings {
            topology_policy: or(fields.topology_manager_policy, "none"),
            topology_scope: or(fields.topology_manager_scope, "container"),
            topology_options: fields.topology_manager_policy_options,
            cpu_policy: or(fields.cpu_manager_policy, "none"),
            cpu_options: fields.cpu_manager_policy_options,
            memory_policy: or(fields.memory_manager_policy, "None"),
            allowed_unsafe_sysctls: Some(fields.allowed_unsafe_sysctls),
            feature_gates: fields.feature_gates,
        };
        Ok(LoadedSettings { settings, newest: self.newest })
    }
}

/// Installers leave unused files behind, so more than one is as bad as none.
fn well_known_file(paths: &Paths, has_drop_ins: bool) -> Result<Option<PathBuf>, ReportProblem> {
    let elsewhere = WELL_KNOWN_FILES.map(|path| paths.on_host(Path::new(path)));
    let candidates = std::iter::once(paths.kubelet_dir.join("config.yaml")).chain(elsewhere);
    // Most installers keep a kubeconfig in kubelet.conf, which is no fault.
    let is_config = |path: &PathBuf| {
        if path.ends_with("kubelet.conf") { read_config(paths, path).is_ok() } else { paths.exists(path) }
    };
    match candidates.filter(is_config).collect::<Vec<_>>().as_slice() {
        [] if has_drop_ins => Ok(None),
        [] => Err(problems::settings_unknown("the kubelet's config file is in none of the usual places")),
        [only] => Ok(Some(only.clone())),
        [first, second, ..] => {
            let why = format!("the kubelet may use {} or {}", first.display(), second.display());
            Err(problems::settings_unknown(&why))
        }
    }
}

fn read_mounted(paths: &Paths, path: &Path) -> Result<Vec<u8>, ReportProblem> {
    let bytes = paths.read(path).map_err(|error| problems::unreadable(path, &error))?;
    bytes.ok_or_else(|| problems::settings_not_mounted(path))
}

fn read_config(paths: &Paths, path: &Path) -> Result<Value, ReportProblem> {
    let bytes = read_mounted(paths, path)?;
    let invalid = |cause: &dyn std::fmt::Display| problems::settings_invalid(&path.display(), cause);
    let text = String::from_utf8(bytes).map_err(|_| invalid(&"it is not saved as UTF-8"))?;
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')).map_err(|error| invalid(&error))?;
    // Like the kubelet, we read no further than the first document.
    let first = documents.into_iter().find(|document| !document.is_null());
    first
        .filter(|config| config["kind"] == "KubeletConfiguration")
        .ok_or_else(|| invalid(&"its kind is not KubeletConfiguration"))
}
