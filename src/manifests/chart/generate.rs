//! Makes the generated files in `deploy` and `certs`, and fails where one is stale.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::values::{SCHEDULER_REPOSITORY, schema};
use super::{ChartTemplate, PartCondition, ValueSource, Values, addons, objects, rbac, templates};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::install_names::{APP_LABEL, SERVER};
use crate::api::version::TESTED_KUBERNETES;
use crate::manifests::labelled;

const HEADER: &str = "# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped\n";
const OPEN: &str = "HELM_";
const CLOSE: &str = "_HELM";

/// Gives placeholders that YAML needs no quotes for, and that become template actions afterwards.
struct Placeholders;

impl ValueSource for Placeholders {
    fn get(&self, key: &str) -> Value {
        format!("{OPEN}{key}{CLOSE}").into()
    }
}

fn expression(key: &str) -> String {
    let setting = |name, default| format!(r#"(dig "berth" "{name}" {default} .Values.config)"#);
    match key {
        "namespace" => ".Release.Namespace".into(),
        "configText" => "(toPrettyJson .Values.config)".into(),
        "configDigest" => "(toPrettyJson .Values.config | sha256sum)".into(),
        "failsOpen" => format!("(or {} {})", setting("shadow", false), setting("gateFailOpen", false)),
        "monitoring.labels" => format!(r#"(merge (dict "{APP_LABEL}" "{SERVER}") .Values.monitoring.labels)"#),
        "queueing" => setting("queueing", true),
        "image" => r#"(required "set image to the one that you built from deploy/Dockerfile" .Values.image)"#.into(),
        "scheduler.image" => format!(
            r#"(.Values.scheduler.image | default (print "{SCHEDULER_REPOSITORY}:" (regexFind "^v[0-9.]+" .Capabilities.KubeVersion.Version)))"#
        ),
        _ => format!(".Values.{key}"),
    }
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect::<Vec<_>>().join("---\n")
}

fn template(source: ChartTemplate) -> String {
    let yaml = documents(&source.objects).replace("{{", r#"{{ "{{" }}"#);
    let mut pieces = yaml.split(OPEN);
    let mut template = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (key, rest) = piece.split_once(CLOSE).unwrap();
        let whole_value = (template.ends_with(": ") || template.ends_with("- ")) && rest.starts_with('\n');
        let expression = expression(key);
        template += &format!("{{{{ {}{expression} }}}}{rest}", if whole_value { "toJson " } else { "" });
    }
    let condition = match source.condition {
        PartCondition::Always => return format!("{HEADER}{template}"),
        PartCondition::Queueing => expression("queueing"),
        PartCondition::OwnScheduler => r#"eq .Values.wiring "own-scheduler""#.into(),
        PartCondition::CertManager => r#"eq .Values.certificates "cert-manager""#.into(),
        PartCondition::Monitoring => ".Values.monitoring.enabled".into(),
    };
    format!("{{{{- if {condition} }}}}\n{HEADER}{template}{{{{- end }}}}\n")
}

fn files() -> BTreeMap<String, String> {
    let values = Values::new(&json!({}), DEFAULT_NAMESPACE, TESTED_KUBERNETES).unwrap();
    let manifest = |objects: Vec<Value>| format!("{HEADER}{}", documents(&objects));
    let outside =
        [rbac::server, rbac::queueing, rbac::outside, rbac::agent].map(|rules| rules(DEFAULT_NAMESPACE)).concat();
    let chart = json!({
        "apiVersion": "v2",
        "name": "berth",
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "version": env!("CARGO_PKG_VERSION"),
        "appVersion": env!("CARGO_PKG_VERSION"),
        "kubeVersion": ">=1.33.0-0",
    });
    let fixed = [
        ("deploy/berth.yaml", manifest(objects(&values))),
        ("deploy/rbac.yaml", manifest(outside.into_iter().map(labelled).collect())),
        ("deploy/chart/Chart.yaml", manifest(vec![chart])),
        ("deploy/chart/values.schema.json", format!("{:#}\n", schema())),
        (
            "certs/cert-manager.yaml",
            manifest(addons::cert_manager(DEFAULT_NAMESPACE).into_iter().map(labelled).collect()),
        ),
    ];
    let rendered = templates(&Placeholders)
        .into_iter()
        .map(|source| (format!("deploy/chart/templates/{}.yaml", source.name), template(source)));
    fixed.into_iter().map(|(path, text)| (path.to_owned(), text)).chain(rendered).collect()
}

#[test]
fn the_shipped_files_are_current() {
    let (root, files) = (Path::new(env!("CARGO_MANIFEST_DIR")), files());
    for (path, expected) in &files {
        if std::env::var_os("BERTH_BLESS").is_some() {
            fs::write(root.join(path), expected).unwrap();
        }
        assert!(fs::read_to_string(root.join(path)).is_ok_and(|found| found == *expected), "{path} is stale. {HEADER}");
    }
    for entry in fs::read_dir(root.join("deploy/chart/templates")).unwrap() {
        let path = format!("deploy/chart/templates/{}", entry.unwrap().file_name().display());
        assert!(files.contains_key(&path) || path.ends_with("NOTES.txt"), "{path} is left over; delete it");
    }
}

#[test]
fn the_image_runs_what_the_pods_expect() {
    let dockerfile = include_str!("../../../deploy/Dockerfile");
    let objects = objects(&Values::new(&json!({}), DEFAULT_NAMESPACE, TESTED_KUBERNETES).unwrap());
    let server =
        objects.iter().find(|object| object["kind"] == "Deployment" && object["metadata"]["name"] == "berth").unwrap();
    let pod = &server["spec"]["template"]["spec"];
    assert!(pod["containers"][0]["command"].is_null());
    let expected = [
        format!("USER {}:{}", pod["securityContext"]["runAsUser"], pod["securityContext"]["runAsGroup"]),
        format!("EXPOSE {}", pod["containers"][0]["ports"][0]["containerPort"]),
        format!("FROM docker.io/library/rust:{}-slim AS build", env!("CARGO_PKG_RUST_VERSION")),
        r#"ENTRYPOINT ["/berth"]"#.into(),
    ];
    for line in expected {
        assert!(dockerfile.lines().any(|found| found == line), "deploy/Dockerfile lacks {line}");
    }
}
