//! Makes the generated files in `deploy` and `certs`, and fails where one is stale.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::placeholders::Placeholders;
use super::schema::schema;
use super::values::DEFAULTS;
use super::{ChartTemplate, Values, addons, objects, rbac, templates};
use crate::api::kueue::FRAMEWORKS;
use crate::api::version::TESTED_KUBERNETES;
use crate::api::{DEFAULT_NAMESPACE, config};
use crate::manifests::labelled;

const HEADER: &str = "# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped\n";
const WRITTEN_BY_HAND: [&str; 3] = ["NOTES.txt", "checks.yaml", "_kubernetes-version.tpl"];

/// Fills in the settings that are missing, as `Values::get` does.
const FILL_IN: &str = r#"{{- range $name, $default := $defaults }}
{{- if kindIs "invalid" (index $.Values $name) }}
{{- $_ := set $.Values $name $default }}
{{- else if kindIs "map" $default }}
{{- range $field, $value := $default }}
{{- if kindIs "invalid" (index $.Values $name $field) }}
{{- $_ := set (index $.Values $name) $field $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
"#;

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| serde_saphyr::to_string(object).unwrap()).collect::<Vec<_>>().join("---\n")
}

fn template(source: &Placeholders, template: &ChartTemplate) -> String {
    let (mut opening, mut closing) = ("{{- include \"berth.defaults\" . -}}\n".to_owned(), String::new());
    for condition in template.conditions {
        opening += &format!("{{{{- if {} }}}}\n", source.expression(&condition.value(source)));
        closing += "{{- end }}\n";
    }
    format!("{opening}{HEADER}{}{closing}", source.template(&documents(&template.objects)))
}

fn defaults_template() -> String {
    let why = "`helm upgrade --reuse-values` puts the last release's defaults in the place of this chart's.";
    let defaults = format!("{{{{- $defaults := fromJson `{:#}` }}}}", *DEFAULTS);
    format!("{HEADER}# {why}\n{{{{- define \"berth.defaults\" }}}}\n{defaults}\n{FILL_IN}{{{{- end }}}}\n")
}

fn files() -> BTreeMap<String, String> {
    let values = Values::new(&json!({}), DEFAULT_NAMESPACE, TESTED_KUBERNETES).unwrap();
    let manifest = |objects: Vec<Value>| format!("{HEADER}{}", documents(&objects));
    // A berth outside the cluster has its configuration elsewhere.
    let every_kind = json!({"config": {"integrations": {"frameworks": FRAMEWORKS.map(|known| known.name)[..]}}});
    let every_kind = &Values::new(&every_kind, DEFAULT_NAMESPACE, TESTED_KUBERNETES).unwrap();
    let outside = [
        rbac::server(every_kind),
        rbac::queueing(every_kind),
        rbac::outside(DEFAULT_NAMESPACE),
        rbac::agent(every_kind),
    ]
    .concat();
    let chart = json!({
        "apiVersion": "v2",
        "name": "berth",
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "version": env!("CARGO_PKG_VERSION"),
        "appVersion": env!("CARGO_PKG_VERSION"),
        "kubeVersion": ">=1.33.0-0",
    });
    let note = format!(
        "# Its scheduler is for Kubernetes {TESTED_KUBERNETES}. For another: berth manifests --kubernetes-version VERSION\n"
    );
    let mut schema = schema();
    schema["properties"]["config"] = config::json_schema();
    let fixed = [
        ("deploy/berth.yaml", note + &manifest(objects(&values))),
        ("deploy/rbac.yaml", manifest(outside.into_iter().map(labelled).collect())),
        ("deploy/chart/Chart.yaml", manifest(vec![chart])),
        ("deploy/chart/values.schema.json", format!("{schema:#}\n")),
        ("deploy/chart/templates/_defaults.tpl", defaults_template()),
        (
            "certs/cert-manager.yaml",
            manifest(addons::cert_manager(DEFAULT_NAMESPACE).into_iter().map(labelled).collect()),
        ),
    ];
    let source = Placeholders::default();
    let rendered = templates(&source)
        .into_iter()
        .map(|it| (format!("deploy/chart/templates/{}.yaml", it.name), template(&source, &it)));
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
        let is_by_hand = WRITTEN_BY_HAND.iter().any(|name| path.ends_with(name));
        assert!(files.contains_key(&path) || is_by_hand, "{path} is left over; delete it");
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
