//! The parts of a node that the agent's pod can see. Each is at its own path below `/host`, and read-only, but for
//! `device-plugins` where the agent is a device plugin itself.
//!
//! A hostPath cannot be optional: a missing one keeps the pod from starting, or is made, which fails on a read-only
//! host. So only the chosen platform's are mounted.

use serde_json::{Value, json};

use crate::manifests::chart::ValueSource;
use crate::manifests::chart::source::Function;
use crate::manifests::platforms::{KUBELET_DIR, PLATFORMS, Platform};

pub(super) const HOST_ROOT: &str = "/host";
pub(super) const STEERS: &str = "config.berth.steerKubelet";

#[derive(Default)]
pub(super) struct AgentMounts {
    pub volumes: Vec<Value>,
    pub volume_mounts: Vec<Value>,
    /// Those that tell the agent of the mounts.
    pub arguments: Vec<Value>,
}

struct Builder<'a> {
    source: &'a dyn ValueSource,
    mounts: AgentMounts,
}

pub(super) fn agent_mounts(source: &dyn ValueSource) -> AgentMounts {
    let call = |function, arguments: &[Value]| source.call(function, arguments);
    let openshift = call(Function::Ternary, &["openshift".into(), "".into(), source.get("openshift.enabled")]);
    let choices = [source.get("agent.platform"), openshift, source.get("kubernetesVendor"), "kubeadm".into()];
    let chosen = call(Function::Or, &choices);
    let is = |platform: &Platform| call(Function::Eq, &[chosen.clone(), platform.name.into()]);
    let is_any = |test: fn(&&Platform) -> bool| {
        call(Function::Has, &[chosen.clone(), PLATFORMS.iter().filter(test).map(|it| it.name).collect()])
    };
    let moved = PLATFORMS.iter().filter(|platform| platform.kubelet_dir != KUBELET_DIR);
    let usual_dir =
        moved.fold(KUBELET_DIR.into(), |other, it| call(Function::Ternary, &[it.kubelet_dir.into(), other, is(it)]));
    let kubelet_dir = call(Function::Or, &[source.get("agent.kubeletDir"), usual_dir]);
    let inside = |name: &str| call(Function::Print, &[kubelet_dir.clone(), format!("/{name}").into()]);

    let mut builder = Builder { source, mounts: AgentMounts::default() };
    builder.host_path(None, "sysfs", "/sys/devices/system".into(), "Directory");
    // The checkpoints lie right in this folder, and are replaced at each write, so they cannot be mounted alone.
    builder.host_path(None, "kubelet", kubelet_dir.clone(), "Directory");
    builder.flag(None, "kubelet-dir", kubelet_dir.clone());
    builder.host_path(None, "device-plugins", format!("{KUBELET_DIR}/device-plugins").into(), "Directory");
    // These cover pods' Secrets and volumes, storage drivers' sockets, and the node's credentials.
    let empty = json!({"emptyDir": {}});
    builder.add(None, "no-pods", inside("pods"), &empty);
    builder.add(None, "no-plugins", inside("plugins"), &empty);
    builder.add(Some(is_any(|platform| platform.has_pki)), "no-pki", inside("pki"), &empty);

    let (file, dir) = (source.get("agent.kubeletConfig"), source.get("agent.kubeletConfigDir"));
    for (name, path, kind) in [("kubelet-config", &file, "File"), ("kubelet-config-dir", &dir, "Directory")] {
        builder.host_path(Some(path.clone()), name, path.clone(), kind);
        builder.flag(Some(path.clone()), name, path.clone());
    }
    let has_usual_config = call(Function::Not, &[call(Function::Or, &[file.clone(), dir])]);
    for platform in &PLATFORMS {
        if let Some(name) = platform.credential {
            let nothing = json!({"hostPath": {"path": "/dev/null", "type": "CharDevice"}});
            builder.add(Some(is(platform)), "no-credential", inside(name), &nothing);
        }
        if let Some(path) = platform.flags {
            builder.host_path(Some(is(platform)), "flags", path.into(), "Directory");
        }
        for (index, (path, kind)) in platform.config.iter().enumerate() {
            let applies = call(Function::Ternary, &[is(platform), false.into(), has_usual_config.clone()]);
            builder.host_path(Some(applies), &format!("config-{index}"), (*path).into(), kind);
        }
    }
    let may_go_stale = call(Function::Or, &[is_any(|platform| platform.is_replaced), file]);
    builder.mounts.arguments.extend(source.when(may_go_stale, vec!["--restart-with-kubelet".into()]));
    builder.mounts
}

impl Builder<'_> {
    fn when(&self, condition: Option<Value>, item: Value) -> Vec<Value> {
        match condition {
            Some(condition) => self.source.when(condition, vec![item]),
            None => vec![item],
        }
    }

    fn flag(&mut self, condition: Option<Value>, flag: &str, path: Value) {
        let argument = self.source.call(Function::Print, &[format!("--{flag}={HOST_ROOT}").into(), path]);
        self.mounts.arguments.extend(self.when(condition, argument));
    }

    fn host_path(&mut self, condition: Option<Value>, name: &str, path: Value, kind: &str) {
        self.add(condition, name, path.clone(), &json!({"hostPath": {"path": path, "type": kind}}));
    }

    fn add(&mut self, condition: Option<Value>, name: &str, path: Value, volume: &Value) {
        let mount_path = self.source.call(Function::Print, &[HOST_ROOT.into(), path]);
        let mut mount = json!({"name": name, "mountPath": mount_path, "readOnly": true});
        if name == "kubelet" {
            // Otherwise this mount would keep pods' volumes busy.
            mount["mountPropagation"] = "HostToContainer".into();
        }
        if name == "device-plugins" {
            mount["readOnly"] = self.source.call(Function::Not, &[self.source.get(STEERS)]);
        }
        let mut volume = volume.clone();
        volume["name"] = name.into();
        self.mounts.volume_mounts.extend(self.when(condition.clone(), mount));
        self.mounts.volumes.extend(self.when(condition, volume));
    }
}
