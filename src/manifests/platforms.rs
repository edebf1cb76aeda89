//! Where each distribution of Kubernetes keeps what the agent reads, and how its nodes show that they run it.

use serde_json::Value;

use crate::api::json::text;

pub(super) const KUBELET_DIR: &str = "/var/lib/kubelet";
/// Platforms that an API server names in its version, as in `v1.34.1+k3s1`.
pub(super) const VENDORS: [&str; 5] = ["eks", "gke", "k0s", "k3s", "rke2"];

pub struct Platform {
    /// As in the value `agent.platform`.
    pub name: &'static str,
    pub(super) kubelet_dir: &'static str,
    /// Whether the kubelet's folder always has `pki`. A mount can cover only what is there.
    pub(super) has_pki: bool,
    /// A file in the kubelet's folder that is always there, and holds a credential.
    pub(super) credential: Option<&'static str>,
    /// The kubelet's config, where that is outside its folder. Each has its hostPath type.
    pub(super) config: &'static [(&'static str, &'static str)],
    /// The folder that has the kubelet's flags, where no command line does.
    pub(super) flags: Option<&'static str>,
    /// Whether what is mounted may be replaced as a whole, which a running container does not see.
    pub(super) is_replaced: bool,
    sign: Sign,
}

enum Sign {
    None,
    InKubeletVersion,
    Label(&'static str),
    OsImage(&'static str),
}

const GENERIC: Platform = Platform {
    name: "generic",
    kubelet_dir: KUBELET_DIR,
    has_pki: false,
    credential: None,
    config: &[],
    flags: None,
    is_replaced: false,
    sign: Sign::None,
};
const KUBEADM: Platform = Platform { name: "kubeadm", has_pki: true, ..GENERIC };

/// A single file is mounted where its folder also holds credentials.
pub const PLATFORMS: [Platform; 11] = [
    KUBEADM,
    GENERIC,
    Platform {
        name: "aks",
        // Only some node pools have `kubeletconfig.json`.
        config: &[("/etc/default", "Directory")],
        sign: Sign::Label("kubernetes.azure.com/cluster"),
        ..KUBEADM
    },
    Platform {
        name: "eks",
        config: &[("/etc/kubernetes/kubelet", "Directory")],
        sign: Sign::InKubeletVersion,
        ..GENERIC
    },
    Platform {
        name: "gke",
        config: &[("/home/kubernetes/kubelet-config.yaml", "File")],
        is_replaced: true,
        sign: Sign::InKubeletVersion,
        ..KUBEADM
    },
    Platform {
        name: "k0s",
        kubelet_dir: "/var/lib/k0s/kubelet",
        config: &[("/run/k0s/kubelet", "Directory")],
        is_replaced: true,
        sign: Sign::InKubeletVersion,
        ..KUBEADM
    },
    Platform {
        name: "k3s",
        config: &[("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d", "Directory")],
        sign: Sign::InKubeletVersion,
        ..GENERIC
    },
    Platform {
        name: "microk8s",
        kubelet_dir: "/var/snap/microk8s/common/var/lib/kubelet",
        flags: Some("/var/snap/microk8s/current/args"),
        is_replaced: true,
        sign: Sign::Label("microk8s.io/cluster"),
        ..GENERIC
    },
    Platform {
        name: "openshift",
        credential: Some("config.json"),
        // Only some nodes have the drop-in folder, and /etc can be written on all.
        config: &[("/etc/kubernetes/kubelet.conf", "File"), ("/etc/openshift/kubelet.conf.d", "DirectoryOrCreate")],
        is_replaced: true,
        sign: Sign::Label("node.openshift.io/os_id"),
        ..KUBEADM
    },
    Platform {
        name: "rke2",
        config: &[("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d", "Directory")],
        sign: Sign::InKubeletVersion,
        ..GENERIC
    },
    Platform {
        name: "talos",
        config: &[("/etc/kubernetes/kubelet.yaml", "File")],
        is_replaced: true,
        sign: Sign::OsImage("Talos"),
        ..KUBEADM
    },
];

/// Empty if the version names none.
pub(super) fn vendor_in(version: &str) -> &'static str {
    VENDORS.into_iter().find(|vendor| version.contains(vendor)).unwrap_or_default()
}

impl Platform {
    pub fn of_node(node: &Value) -> Option<&'static Self> {
        let info = &node["status"]["nodeInfo"];
        PLATFORMS.iter().find(|platform| match platform.sign {
            Sign::None => false,
            Sign::InKubeletVersion => vendor_in(text(&info["kubeletVersion"])) == platform.name,
            Sign::Label(key) => node["metadata"]["labels"][key].is_string(),
            Sign::OsImage(name) => text(&info["osImage"]).starts_with(name),
        })
    }

    /// What the agent reads outside the kubelet's folder.
    pub fn settings_paths(&self) -> impl Iterator<Item = &'static str> {
        self.config.iter().map(|(path, _)| *path).chain(self.flags)
    }
}
