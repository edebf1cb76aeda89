use super::*;
use crate::agent::files::tests::write_node;

const KUBEADM: &str = "var/lib/kubelet/config.yaml";
const EKS: &str = "etc/kubernetes/kubelet/config.json";
const RESTRICTED: &str = "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted\n";
const WITH_OPTIONS: &str = "kind: KubeletConfiguration
cpuManagerPolicy: static
cpuManagerPolicyOptions: {a: \"true\", b: \"true\"}
featureGates: {G: true, H: true}";

type Files<'a> = &'a [(&'a str, &'a str)];

/// The settings in a line, or the problem's reason. `arguments` is `None` where the kubelet's process is hidden.
fn outcome(files: Files, arguments: Option<&str>) -> String {
    let root = tempfile::tempdir().unwrap();
    let words = arguments.into_iter().flat_map(|line| ["/usr/bin/kubelet"].into_iter().chain(line.split_whitespace()));
    let command_line: Vec<String> = words.map(str::to_owned).collect();
    describe(&write_node(root.path(), files), Launch { command_line: &command_line, node_arguments: None })
}

pub(super) fn describe(paths: &Paths, launch: Launch) -> String {
    match load(paths, launch, None) {
        Err(problem) => problem.reason.to_string(),
        Ok(LoadedSettings { settings: s, .. }) => {
            let maps = format!("{:?} {:?}", s.cpu_options, s.feature_gates).replace('"', "");
            format!("{} {} {} {} {maps}", s.topology_policy, s.topology_scope, s.cpu_policy, s.memory_policy)
        }
    }
}

#[test]
fn finds_the_file_that_the_kubelet_uses() {
    let restricted = "restricted container none None {} {}";
    let cases: &[(&str, Files, Option<&str>, &str)] = &[
        ("kubeadm", &[(KUBEADM, RESTRICTED), ("etc/kubernetes/kubelet.conf", "kind: Config")], None, restricted),
        ("another installer", &[("etc/kubernetes/kubelet.conf", RESTRICTED)], None, restricted),
        (
            "named by a flag",
            &[("opt/k.yaml", RESTRICTED), (KUBEADM, WITH_OPTIONS)],
            Some("--config /opt/k.yaml"),
            restricted,
        ),
        (
            "in a moved directory",
            &[(KUBEADM, RESTRICTED)],
            Some("--root-dir=/data --config=/data/config.yaml"),
            restricted,
        ),
        (
            "behind absolute links",
            &[("var/lib/kubelet", "-> /data"), ("data/config.yaml", "-> /opt/k.yaml"), ("opt/k.yaml", RESTRICTED)],
            None,
            restricted,
        ),
        (
            "drop-ins behind absolute links",
            &[("etc/k.d", "-> /data"), ("data/1.conf", "-> /opt/k.yaml"), ("opt/k.yaml", RESTRICTED)],
            Some("--config-dir=/etc/k.d"),
            restricted,
        ),
        ("not used", &[(KUBEADM, RESTRICTED)], Some("--v=2"), "none container none None {} {}"),
        ("nowhere", &[], None, "SettingsUnknown"),
        ("in two places", &[(KUBEADM, RESTRICTED), (EKS, RESTRICTED)], None, "SettingsUnknown"),
        ("not mounted", &[], Some("--config=/opt/k.yaml"), "Unreadable"),
        ("its directory is not mounted", &[], Some("--config-dir=/opt/k.d"), "Unreadable"),
    ];
    for (what, files, arguments, expected) in cases {
        assert_eq!(outcome(files, *arguments), *expected, "{what}");
    }
}

#[test]
fn drop_ins_win_over_the_file_and_flags_over_both() {
    let files = [
        (EKS, WITH_OPTIONS),
        ("etc/kubernetes/kubelet/config.json.d/10-a/x.conf", RESTRICTED),
        (
            "etc/kubernetes/kubelet/config.json.d/20.conf",
            "kind: KubeletConfiguration\ntopologyManagerPolicy: best-effort",
        ),
        (
            "etc/kubernetes/kubelet/config.json.d/30.conf",
            "kind: KubeletConfiguration\ncpuManagerPolicyOptions: {a: null}",
        ),
        ("etc/kubernetes/kubelet/config.json.d/40.conf.bak", RESTRICTED),
    ];
    assert_eq!(outcome(&files, None), "best-effort container static None {b: true} {G: true, H: true}");
    let flags = "--config=/etc/kubernetes/kubelet/config.json --fail-swap-on --topology_manager_scope pod \
        --cpu-manager-policy-options=c=true --cpu-manager-policy-options d=false --feature-gates=H=false,I=True";
    assert_eq!(outcome(&files, Some(flags)), "none pod static None {c: true, d: false} {G: true, H: false, I: true}");
    let kubeadm = "# --cpu-manager-policy=static\nKUBELET_KUBEADM_ARGS=\"--memory-manager-policy=Static\"\n";
    let files = [(KUBEADM, RESTRICTED), ("var/lib/kubelet/kubeadm-flags.env", kubeadm)];
    assert_eq!(outcome(&files, None), "restricted container none Static {} {}");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = outcome(&[(KUBEADM, RESTRICTED)], None);
    let variants = [
        format!("\u{feff}{}", RESTRICTED.replace('\n', "\r\n")),
        format!("# made by hand\n---\n{RESTRICTED}featureGates:\n# cpuManagerPolicy: static\n---\n"),
        "{\n\t\"kind\": \"KubeletConfiguration\",\n\t\"topologyManagerPolicy\": \"restricted\"\n}".to_owned(),
    ];
    for text in &variants {
        assert_eq!(outcome(&[(KUBEADM, text)], None), clean, "{text}");
    }
    let wrong_type = format!("{RESTRICTED}featureGates: [a]");
    for text in ["", "[1]", "7", "kind: Config", "a: [", &wrong_type, &"[".repeat(10_000)] {
        assert_eq!(outcome(&[(KUBEADM, text)], None), "SettingsInvalid", "{text:.20}");
    }
}
