use proptest::prelude::*;
use serde_json::{Value, json};

use super::manifests;
use crate::analysis::{ResourceKind, slim};

const CLEAN: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: a
  labels:
    example.com/team: red
---
apiVersion: batch/v1
kind: Job
metadata:
  name: b
spec:
  containers:
    - name: first
    - name: second
      args:
        - x
";

fn values(text: &str) -> Vec<Value> {
    let manifests = manifests(text);
    assert_eq!(manifests.diagnostics, []);
    manifests.objects.iter().map(|object| object.written()).collect()
}

fn spec_of(yaml: &str) -> Value {
    values(&format!("apiVersion: v1\nkind: Thing\nspec:\n  {}", yaml.replace('\n', "\n  "))).remove(0)["spec"].take()
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = values(CLEAN);
    assert_eq!((clean.len(), &clean[1]["metadata"]["namespace"]), (2, &json!("team")));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": clean});
    let forms = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("---\n", "\u{feff}---\n"),
        format!(
            "---\n# Source: chart/templates/empty.yaml\n---\n{CLEAN}...\n---\n---\nreplicaCount: 3\n---\njust text"
        ),
        format!("{list:#}"),
        format!("# exported\n{list:#}"),
        serde_saphyr::to_string(&list).unwrap(),
        json!(clean).to_string(),
        format!("{}\n{}\n", clean[0], clean[1]),
    ];
    for form in forms {
        assert_eq!(values(&form), clean, "{form}");
    }
    let typed = json!({"apiVersion": "v1", "kind": "NamespaceList", "items": [{"metadata": clean[0]["metadata"]}]});
    assert_eq!(values(&typed.to_string()), clean[..1]);
}

#[test]
fn scalars_and_merges_mean_what_they_do_to_kubectl() {
    let scalars =
        spec_of("[yes, off, 'no', 0644, 0x1f, 1_000, 1e3, .5, -2, 089, 500m, 1.2.3, ~, !!str 5, .inf, -x, 2030-01-01]");
    assert_eq!(
        scalars,
        json!([
            true,
            false,
            "no",
            420,
            31,
            1000,
            1000,
            0.5,
            -2,
            89,
            "500m",
            "1.2.3",
            null,
            "5",
            ".inf",
            "-x",
            "2030-01-01"
        ])
    );
    let merged = spec_of("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc:\n  <<: [*a, *b]\n  z: 3\nd: *b");
    assert_eq!([&merged["c"], &merged["d"]], [&json!({"x": 1, "z": 3, "w": 2}), &json!({"x": 2, "w": 2})]);
}

#[test]
fn a_field_is_found_on_its_line() {
    let yaml = manifests(CLEAN).objects;
    let fields = [
        (0, ""),
        (0, "metadata.labels[example.com/team]"),
        (1, ""),
        (1, "spec.containers"),
        (1, "spec.containers[1].args[0]"),
        (1, "spec.containers[1].gone"),
    ];
    assert_eq!(fields.map(|(index, field)| yaml[index].locate(field).line), [1, 6, 8, 13, 17, 15]);
    let json = manifests("{\"apiVersion\": \"v1\",\n\"kind\": \"A\",\n\"spec\": [\n1,\n{\"x\":\n[]}]}").objects;
    assert_eq!(["kind", "spec[0]", "spec[1]"].map(|field| json[0].locate(field).line), [2, 4, 5]);
}

#[test]
fn bad_files_are_refused_with_their_line_and_earlier_documents_are_kept() {
    let laughs: String =
        (1..40).map(|level| format!("a{level}: &a{level} [{0}, {0}, {0}]\n", format!("*a{}", level - 1))).collect();
    let cases = [
        (format!("a0: &a0 lol\n{laughs}"), "error: its aliases expand"),
        ("a: &a [*a]".into(), "file:19: error: this alias lies inside its own anchor"),
        (format!("a: {}", "[".repeat(100_000)), "file:19: error: "),
        ("- ".repeat(100_000), "file:19: error: it is nested more than 100 levels"),
        ("a: 1\n b: 2".into(), "file:20: error: this is not valid YAML"),
        ("name: {{ .Values.name }}".into(), "pass the output of `helm template`"),
        ("a:\u{a0}1\nb: 2".into(), "it has a no-break space"),
        ("```yaml".into(), "remove the Markdown fence"),
        ("a: 1\na: 2".into(), "file:20: warning: the key \"a\" is given twice"),
        ("kind: Job\nmetadata: {name: a}".into(), "file:19: error: this object has no apiVersion"),
    ];
    for (text, words) in cases {
        let read = manifests(&format!("{CLEAN}---\n{text}"));
        assert_eq!((read.objects.len(), read.diagnostics.len()), (2, 1), "{words}");
        assert!(read.diagnostics[0].to_string().contains(words), "{}", read.diagnostics[0]);
    }
    let deep = format!(r#"{{"apiVersion":"v1","kind":"Pod","spec":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert!(manifests(&deep).diagnostics[0].message.contains("nested more than 100"));
}

#[test]
fn a_slim_object_has_no_environment_and_no_foreign_annotations() {
    let container = json!({
        "name": "app", "image": "SECRET", "command": ["SECRET"], "args": ["SECRET"], "env": [{"name": "A", "value": "SECRET"}],
        "envFrom": [{"secretRef": {"name": "SECRET"}}], "livenessProbe": {"exec": {"command": ["SECRET"]}},
        "resources": {"requests": {"cpu": "7"}},
    });
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "SECRET", "berth.dev/numa": "single"});
    let pod = json!({
        "metadata": {"name": "a", "annotations": annotations, "managedFields": ["SECRET"]},
        "spec": {"containers": [container], "initContainers": [container], "ephemeralContainers": [container], "volumes": ["SECRET"]},
        "status": {"message": "SECRET", "containerStatuses": [{"state": "SECRET"}], "conditions": [{"type": "Ready", "message": "SECRET"}]},
    });
    let workload = json!({"metadata": pod["metadata"], "spec": {"podSets": [{"template": pod}]}});
    for object in [slim(ResourceKind::Pod, pod), slim(ResourceKind::Workload, workload)] {
        let json = object.json();
        assert!(!json.contains("SECRET") && json.contains(r#""cpu":"7""#) && json.contains("single"), "{json}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn no_damage_to_a_file_causes_a_panic(edits in prop::collection::vec((any::<prop::sample::Index>(), 0..20_usize), 1..4)) {
        const PIECES: [&str; 20] =
            ["", "[]", "{}", "5", "-1", "x", "null", "true", "[1]", "{a: b}", "1e99", "''", "*a", "&a", "é", "[[]]", "[{}]", "99999999999", "\"", "|"];
        let text = [include_str!("../../../examples/topology/queues.yaml"), include_str!("../../../examples/topology/one-block.yaml")].join("---\n");
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        for (at, piece) in edits {
            let at = at.index(lines.len());
            let indent = |line: &String| line.len() - line.trim_start().len();
            let below = lines[at + 1..].iter().take_while(|line| indent(line) > indent(&lines[at])).count();
            lines.drain(at + 1..at + 1 + below);
            lines[at] = format!("{}: {}", lines[at].split(':').next().unwrap(), PIECES[piece]);
        }
        let (text, now) = (lines.join("\n"), super::NOW.parse().unwrap());
        let result = crate::analysis::lint::lint(manifests(&text), None, now);
        prop_assert!(result.diagnostics.iter().all(|it| (1..=lines.len() + 1).contains(&it.at.line)));
        crate::analysis::simulate::simulate(crate::analysis::SimulationInput::new(&manifests(&text).objects, None, now));
    }
}
