//! Checks that docs/security.md lists exactly the rights of an install, and all of its mounts.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::tests::{install, rights_in};
use super::{Values, agent, workloads};
use crate::api::json::{items, text};
use crate::api::kueue::FRAMEWORKS;
use crate::manifests::platforms::PLATFORMS;

const PAGE: &str = include_str!("../../../docs/security.md");
const PLATFORMS_PAGE: &str = include_str!("../../../docs/platforms.md");
const BY_NAME: &str = ", by name";

fn with_everything_on() -> Vec<Value> {
    let config = json!({"integrations": {"frameworks": FRAMEWORKS.map(|known| known.name)[..]}});
    install(json!({"config": config, "openshift": {"enabled": true}}))
}

/// The lines under a heading of the second level.
fn section(title: &str) -> impl Iterator<Item = &'static str> {
    let heading = format!("## {title}");
    PAGE.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.starts_with("## "))
}

fn code_spans(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

fn rights(heading: &str, rule: &Value, is_by_name: bool) -> Vec<String> {
    let limit = if is_by_name { BY_NAME } else { "" };
    rights_in(rule).iter().map(|right| format!("{heading}: {right}{limit}")).collect()
}

#[test]
fn the_page_gives_a_reason_for_each_right_and_lists_no_other() {
    let (mut heading, mut listed) = ("", BTreeSet::new());
    for line in section("Rights") {
        heading = line.strip_prefix("### ").unwrap_or(heading);
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let ["", group, resources, verbs, why, ""] = cells[..] else { continue };
        let names: Vec<_> = verbs.trim_end_matches(BY_NAME).split(' ').collect();
        let rule = json!({"apiGroups": code_spans(group), "resources": code_spans(resources), "verbs": names});
        assert!(!why.is_empty(), "no reason is given in {line}");
        listed.extend(rights(heading, &rule, verbs.ends_with(BY_NAME)));
    }

    let (objects, mut granted) = (with_everything_on(), BTreeSet::new());
    for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
        let (kind, name) = (&binding["roleRef"]["kind"], text(&binding["roleRef"]["name"]));
        let Some(role) = objects.iter().find(|it| it["kind"] == *kind && it["metadata"]["name"] == name) else {
            assert!(section("Rights").any(|line| code_spans(line).contains(&name)), "the page lacks the role {name}");
            continue;
        };
        let scope = if kind == "Role" { "its namespace" } else { "the whole cluster" };
        let heading = format!("`{}`, in {scope}", text(&binding["subjects"][0]["name"]));
        for rule in items(&role["rules"]) {
            granted.extend(rights(&heading, rule, rule.get("resourceNames").is_some()));
        }
    }
    let (missing, spare): (Vec<_>, Vec<_>) =
        (granted.difference(&listed).collect(), listed.difference(&granted).collect());
    assert!(missing.is_empty() && spare.is_empty(), "docs/security.md lacks {missing:#?}, and wrongly has {spare:#?}");
}

#[test]
fn the_page_names_each_mount_and_each_use_of_the_hosts_namespaces() {
    let listed: Vec<_> = section("Mounts").flat_map(code_spans).collect();
    let mut missing = BTreeSet::new();
    for platform in &PLATFORMS {
        let given =
            json!({"server": {"hostNetwork": true}, "agent": {"platform": platform.name, "kubeletDir": "/kubelet"}});
        let values = &Values::new(&given, "ns", "1.34.0").unwrap();
        let on_platforms_page = |path: &str| PLATFORMS_PAGE.contains(&format!("`{path}`"));
        for object in
            [workloads::server(values), workloads::scheduler(values), vec![agent::daemon_set(values)]].concat()
        {
            let pod = &object["spec"]["template"]["spec"];
            let mounts = items(&pod["containers"]).iter().flat_map(|container| items(&container["volumeMounts"]));
            // The page gives the node's paths, and those in the kubelet's folder by their names.
            let mounts = mounts.map(|mount| match text(&mount["mountPath"]).trim_start_matches("/host") {
                "/kubelet" => "/var/lib/kubelet",
                path => path.trim_start_matches("/kubelet/"),
            });
            let namespaces = ["hostPID", "hostIPC", "hostNetwork"].into_iter().filter(|name| pod[name] == true);
            let is_listed = |name: &str| {
                listed.contains(&name)
                    || (platform.settings_paths().any(|path| path == name) && on_platforms_page(name))
            };
            missing.extend(mounts.chain(namespaces).filter(|name| !is_listed(name)).map(str::to_owned));
        }
    }
    assert!(missing.is_empty(), "the section Mounts of docs/security.md lacks {missing:?}");
}
