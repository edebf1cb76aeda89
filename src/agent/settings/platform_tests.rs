//! Each platform's files and command line, as the agent sees them through the chart's mounts.

use serde_json::json;

use super::tests::describe;
use super::*;
use crate::agent::checkpoints::Checkpoints;
use crate::agent::files::tests::write_node;
use crate::api::json::{items, text};
use crate::manifests::chart::{self, Values};
use crate::manifests::platforms::{PLATFORMS, Platform};

const SECRET: &str = "a credential";
const DEFAULTS: &str = "kind: KubeletConfiguration\ncpuManagerPolicy: static\n";
const POLICY: &str = "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted\n";
const BOTH: &str =
    r#"{"kind": "KubeletConfiguration", "cpuManagerPolicy": "static", "topologyManagerPolicy": "restricted"}"#;
const SNAP_KUBELET: &str = "/var/snap/microk8s/common/var/lib/kubelet";

struct Layout {
    platform: &'static str,
    version: &'static str,
    values: Value,
    /// Laid over a Node that has the version.
    node: Value,
    command_line: &'static str,
    kubelet_dir: &'static str,
    files: Vec<(&'static str, &'static str)>,
}

fn layout(platform: &'static str, command_line: &'static str, files: &[(&'static str, &'static str)]) -> Layout {
    let (values, node) = (json!({"agent": {"platform": platform}}), json!({}));
    Layout {
        platform,
        version: "v1.34.3",
        values,
        node,
        command_line,
        kubelet_dir: DEFAULT_KUBELET_DIR,
        files: files.into(),
    }
}

impl Layout {
    /// The default values must do.
    fn at_version(self, version: &'static str) -> Self {
        Self { version, values: json!({}), ..self }
    }

    fn metadata(self, metadata: Value) -> Self {
        Self { node: json!({"metadata": metadata}), ..self }
    }
}

/// In each, the kubelet runs `restricted` with static CPUs.
fn layouts() -> Vec<Layout> {
    let pki = ("/var/lib/kubelet/pki/kubelet-client-current.pem", SECRET);
    let k3s_arguments = |words: Value| json!({"annotations": {"k3s.io/node-args": words.to_string()}});
    let aks = json!({"labels": {"kubernetes.azure.com/cluster": "MC_a"}});
    let snap_flags = "# --cpu-manager-policy=none\n--root-dir=${SNAP_COMMON}/var/lib/kubelet\n\
        --config ${SNAP_DATA}/args/kubelet.yaml\n--topology-manager-policy=\"restricted\"\n";
    vec![
        layout(
            "kubeadm",
            "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml",
            &[("/var/lib/kubelet/config.yaml", BOTH), ("/etc/kubernetes/admin.conf", SECRET), pki],
        )
        .at_version("v1.34.3"),
        Layout {
            values: json!({"agent": {"platform": "generic", "kubeletConfig": "/opt/k/config.yaml"}}),
            kubelet_dir: "/data/kubelet",
            ..layout(
                "generic",
                "kubelet --config /opt/k/config.yaml",
                &[("/var/lib/kubelet", "-> /data/kubelet"), ("/opt/k/config.yaml", BOTH), ("/opt/k/node.key", SECRET)],
            )
        },
        layout(
            "k3s",
            "/usr/local/bin/k3s-agent",
            &[
                ("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf", "kind: KubeletConfiguration"),
                ("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/20-cli-config-dir/scope.conf", "kind: KubeletConfiguration\ntopologyManagerScope: container"),
                ("/var/lib/rancher/k3s/agent/client-kubelet.key", SECRET),
                ("/etc/rancher/k3s/config.yaml", SECRET),
            ],
        )
        .at_version("v1.34.1+k3s1")
        .metadata(k3s_arguments(json!([
            "agent", "--token", "********", "--kubelet-arg", "config-dir=/etc/k", "--kubelet-arg", "config=/etc/k.yaml",
            "--kubelet-arg", "--topology-manager-policy", "restricted", "--kubelet-arg", "fail-swap-on",
"--kubelet-arg", "cpu-manager-policy=static"
        ]))),
        Layout {
            version: "v1.34.1+k3s1",
            values: json!({"agent": {"kubeletConfigDir": "/data/k3s/agent/etc/kubelet.conf.d"}}),
            ..layout("k3s", "", &[("/data/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf", BOTH)])
                .metadata(k3s_arguments(json!(["server", "--data-dir", "/data/k3s"])))
        },
        layout(
            "rke2",
            "kubelet --config-dir=/var/lib/rancher/rke2/agent/etc/kubelet.conf.d --node-labels= --cpu-manager-policy=static",
            &[
                ("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/00-rke2-defaults.conf", POLICY),
                ("/var/lib/rancher/rke2/agent/etc/containerd/config.toml", SECRET),
            ],
        )
        .at_version("v1.34.1+rke2r1"),
        Layout {
            kubelet_dir: "/var/lib/k0s/kubelet",
            ..layout(
                "k0s",
                "/var/lib/k0s/bin/kubelet --root-dir=/var/lib/k0s/kubelet --config=/run/k0s/kubelet/config.yaml --v=1",
                &[
                    ("/run/k0s/kubelet/config.yaml", BOTH),
                    ("/run/k0s/containerd.sock", SECRET),
                    ("/var/lib/k0s/kubelet/pki/kubelet-client-current.pem", SECRET),
                ],
            )
            .at_version("v1.34.1+k0s")
        },
        Layout {
            kubelet_dir: SNAP_KUBELET,
            ..layout(
                "microk8s",
                "/snap/microk8s/8612/kubelite --kubelet-args-file=/var/snap/microk8s/8612/args/kubelet",
                &[
                    ("/var/lib/kubelet", "-> /var/snap/microk8s/common/var/lib/kubelet"),
                    ("/var/snap/microk8s/current", "-> 8612"),
                    ("/var/snap/microk8s/8612/args/kubelet", snap_flags),
                    ("/var/snap/microk8s/8612/args/kubelet.yaml", DEFAULTS),
                    ("/var/snap/microk8s/8612/credentials/kubelet.config", SECRET),
                ],
            )
            .metadata(json!({"labels": {"microk8s.io/cluster": "true"}}))
        },
        Layout {
            node: json!({"status": {"nodeInfo": {"osImage": "Talos (v1.11.2)"}}}),
            ..layout(
                "talos",
                "/usr/local/bin/kubelet --cert-dir=/var/lib/kubelet/pki --config=/etc/kubernetes/kubelet.yaml",
                &[("/etc/kubernetes/kubelet.yaml", BOTH), ("/etc/kubernetes/bootstrap-kubeconfig", SECRET), pki],
            )
        },
        Layout {
            values: json!({"openshift": {"enabled": true}}),
            ..layout(
                "openshift",
                "/usr/bin/kubelet --config=/etc/kubernetes/kubelet.conf --config-dir=/etc/openshift/kubelet.conf.d",
                &[
                    ("/etc/kubernetes/kubelet.conf", BOTH),
                    ("/etc/kubernetes/kubeconfig", SECRET),
                    ("/var/lib/kubelet/config.json", SECRET),
                    pki,
                ],
            )
            .metadata(json!({"labels": {"node.openshift.io/os_id": "rhel"}}))
        },
        layout(
            "eks",
            "/usr/bin/kubelet --config-dir=/etc/kubernetes/kubelet/config.json.d --config=/etc/kubernetes/kubelet/config.json",
            &[("/etc/kubernetes/kubelet/config.json", DEFAULTS), ("/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf", POLICY)],
        )
        .at_version("v1.34.1-eks-113cf36"),
        layout("eks", "/usr/bin/kubelet --config /etc/kubernetes/kubelet/config", &[("/etc/kubernetes/kubelet/config", BOTH)])
            .at_version("v1.34.1-eks-113cf36"),
        layout(
            "gke",
            "/home/kubernetes/bin/kubelet --cert-dir=/var/lib/kubelet/pki/ --config /home/kubernetes/kubelet-config.yaml",
            &[("/home/kubernetes/kubelet-config.yaml", BOTH), ("/home/kubernetes/kube-env", SECRET), pki],
        )
        .at_version("v1.34.1-gke.1829001"),
        layout(
            "aks",
            "/usr/local/bin/kubelet --enable-server --config /etc/default/kubeletconfig.json",
            &[("/etc/default/kubeletconfig.json", BOTH), ("/etc/kubernetes/azure.json", SECRET), pki],
        )
        .metadata(aks.clone()),
        layout(
            "aks",
            "/usr/local/bin/kubelet --enable-server --cpu-manager-policy=static --topology-manager-policy=restricted",
            &[("/etc/default/locale", ""), pki],
        )
        .metadata(aks),
    ]
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Does with the pod's volumes what a container runtime would, by copying.
fn mount(pod: &Value, node: &Paths, container: &Path) -> Result<(), String> {
    let mut mounts = items(&pod["containers"][0]["volumeMounts"]).to_vec();
    mounts.sort_by_key(|mount| text(&mount["mountPath"]).len());
    for mount in &mounts {
        assert_eq!(mount["readOnly"], true);
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let point = container.join(&text(&mount["mountPath"])[1..]);
        let (path, kind) = (text(&volume["hostPath"]["path"]), text(&volume["hostPath"]["type"]));
        let source = node.resolve(&node.on_host(Path::new(path))).unwrap();
        match kind {
            "" | "CharDevice" if !point.exists() => {
                return Err(format!("{point:?} cannot be made in a read-only mount"));
            }
            "" | "CharDevice" => files_below(&point).iter().for_each(|file| fs::write(file, "").unwrap()),
            "DirectoryOrCreate" if !source.exists() => fs::create_dir_all(point).unwrap(),
            _ if !source.exists() || source.is_file() != (kind == "File") => {
                return Err(format!("{path} is no {kind}"));
            }
            _ => {
                for file in files_below(&source) {
                    let copy: PathBuf = point.iter().chain(file.strip_prefix(&source).unwrap()).collect();
                    fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
                }
            }
        }
    }
    Ok(())
}

fn check(layout: &Layout) -> Result<(), String> {
    let (host, container) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let node_files = write_node(host.path(), &layout.files);
    let devices = node_files.resolve(&node_files.kubelet_dir.join("device-plugins")).unwrap();
    write_node(&devices, &[("kubelet_internal_checkpoint", r#"{"Data": {}}"#)]);
    write_node(host.path(), &[("/sys/devices/system/cpu/online", "0"), ("/run/containerd/containerd.sock", SECRET)]);
    let state = ("cpu_manager_state", r#"{"policyName": "static", "defaultCpuSet": "0"}"#);
    let of_pods = [state, ("pods/a/volumes/token", SECRET), ("plugins/csi/csi.sock", SECRET)];
    write_node(&node_files.on_host(Path::new(layout.kubelet_dir)), &of_pods);

    let objects = chart::objects(&Values::new(&layout.values, "ns", layout.version).unwrap());
    let pod = &objects.iter().find(|object| object["kind"] == "DaemonSet").unwrap()["spec"]["template"]["spec"];
    mount(pod, &node_files, container.path())?;
    if let Some(file) = files_below(container.path()).iter().find(|file| fs::read_to_string(file).unwrap() == SECRET) {
        return Err(format!("the agent can read {file:?}"));
    }
    let arguments = items(&pod["containers"][0]["args"]);
    let flag = |prefix| arguments.iter().find_map(|it| Some(container.path().join(text(it).strip_prefix(prefix)?)));
    let paths = Paths {
        kubelet_dir: flag("--kubelet-dir=/").unwrap(),
        sysfs: flag("--sysfs=/").unwrap(),
        host_root: flag("--host-root=/").unwrap(),
        kubelet_config: flag("--kubelet-config=/"),
        kubelet_config_dir: flag("--kubelet-config-dir=/"),
    };
    let mut node = json!({"metadata": {"annotations": {}}, "status": {"nodeInfo": {"kubeletVersion": layout.version}}});
    json_patch::merge(&mut node, &layout.node);
    let node_arguments = NodeArguments::of(&Deserialize::deserialize(&node["metadata"]["annotations"]).unwrap());
    let command_line: Vec<_> = layout.command_line.split_whitespace().map(str::to_owned).collect();
    let checkpoints = Checkpoints::read(&paths);
    let has_file_mount = items(&pod["volumes"]).iter().any(|volume| volume["hostPath"]["type"] == "File");
    let found = (
        describe(&paths, Launch { command_line: &command_line, node_arguments: node_arguments.as_ref() }),
        checkpoints.cpu.state().is_some() && checkpoints.devices.state().is_some(),
        paths.sysfs.join("devices/system/cpu/online").exists(),
        !has_file_mount || arguments.contains(&json!("--restart-with-kubelet")),
        Platform::of_node(&node).map(|platform| platform.name),
    );
    let named = Some(layout.platform).filter(|name| !["kubeadm", "generic"].contains(name));
    let expected = ("restricted container static None {} {}".to_owned(), true, true, true, named);
    if found == expected { Ok(()) } else { Err(format!("{found:?}")) }
}

#[test]
fn on_each_platform_the_agent_finds_the_settings_and_no_credential() {
    let layouts = layouts();
    assert!(PLATFORMS.iter().all(|platform| layouts.iter().any(|layout| layout.platform == platform.name)));
    let fault =
        |layout: &Layout| Some(format!("{} ({}): {}", layout.platform, layout.command_line, check(layout).err()?));
    assert_eq!(layouts.iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_mounts_of_another_platform_are_a_problem_and_no_wrong_answer() {
    let talos = layouts().into_iter().find(|layout| layout.platform == "talos").unwrap();
    let fault = check(&Layout { values: json!({}), ..talos }).unwrap_err();
    assert!(fault.contains("Unreadable"), "{fault}");
}
