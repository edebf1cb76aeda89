use fastrand::Rng;

use super::*;

/// Also checks that parsing the object only in part gives the same.
fn converted(object: &Value, api_version: &str) -> Value {
    let (text, mut written) = (object.to_string(), Vec::new());
    let mut partly = PartlyParsed::of(text.as_bytes()).unwrap();
    convert(&mut partly.parsed, api_version).unwrap();
    partly.write(&mut written).unwrap();

    let mut object = object.clone();
    convert(&mut object, api_version).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), object, "partly parsed: {text}");
    object
}

#[test]
fn odd_sections_pass_through_and_managed_fields_are_left_out() {
    converted(&json!({"apiVersion": API_VERSION, "metadata": null, "spec": [1], "status": "{", "x": {}}), API_V1BETA1);
    let text = br#"{"metadata": {"managedFields": [{}], "n\u0061me": "a"}, "spec": {"managedFields": 1.50}}"#;
    let mut written = Vec::new();
    PartlyParsed::of(text).unwrap().write(&mut written).unwrap();
    assert_eq!(str::from_utf8(&written), Ok(r#"{"metadata":{"name":"a"},"spec":{"managedFields":1.50}}"#));
    assert!(PartlyParsed::of(b"[]").is_err());
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec})
}

/// Each field is absent, or takes one of its listed values.
fn pick(rng: &mut Rng, choices: &Value) -> Value {
    let fields = choices.as_object().unwrap().iter().filter_map(|(name, values)| {
        let value = match values {
            Value::Array(values) => values.get(rng.usize(..=values.len()))?.clone(),
            nested => Some(pick(rng, nested)).filter(|_| rng.u8(..5) > 0)?,
        };
        Some((name.clone(), value))
    });
    Value::Object(fields.collect())
}

fn check_round_trips(from: &str, to: &str, kinds: &Value) {
    let mut rng = Rng::with_seed(1);
    for (kind, choices) in kinds.as_object().unwrap() {
        for _ in 0..500 {
            let mut original = pick(&mut rng, choices);
            original["apiVersion"] = from.into();
            original["kind"] = kind.as_str().into();
            original["metadata"] = pick(&mut rng, &json!({"name": ["x"], "annotations": [{"a": "b"}]}));
            assert_eq!(converted(&converted(&original, to), from), original);
        }
    }
}

#[test]
fn v1beta1_objects_come_back_as_written() {
    let strategy = json!({"admissionChecks": [{"name": "a", "onFlavors": ["f"]}]});
    let domains = json!([{"values": ["r1", "n1"], "count": 2}, {"values": ["r1", "n2"], "count": 1}]);
    let kinds = json!({
        "ClusterQueue": {"spec": {
            "cohort": ["all"],
            "admissionChecks": [[], ["a"], ["b", "a", "b"]],
            "admissionChecksStrategy": [strategy, {"admissionChecks": [{"name": "a"}]}],
            "flavorFungibility": {
                "whenCanBorrow": ["Borrow", "MayStopSearch", "TryNextFlavor"],
                "whenCanPreempt": ["Preempt", "MayStopSearch", "TryNextFlavor"],
            },
            "unknown": [{"a": [1]}],
        }},
        "LocalQueue": {"spec": {"clusterQueue": ["q"]}, "status": {"flavorUsage": [[{"name": "f"}]]}},
        "AdmissionCheck": {"spec": {"controllerName": ["c"], "retryDelayMinutes": [15]}},
        "Workload": {
            "spec": {
                "priorityClassName": ["high"],
                "priorityClassSource": [CLASS_SOURCES[0].0, CLASS_SOURCES[1].0, ""],
                "podSets": [[{"template": {"spec": {"new": "1536Mi"}}}]],
            },
            "status": {
                "accumulatedPastExexcutionTimeSeconds": [7],
                "admission": {"podSetAssignments": [[{"topologyAssignment": {"levels": ["r", "n"], "domains": domains}}]]},
            },
        },
    });
    check_round_trips(API_V1BETA1, API_VERSION, &kinds);
}

#[test]
fn v1beta2_objects_come_back_as_written() {
    let classes = CLASS_SOURCES.map(|(_, kind)| PriorityClassRef::new(kind, "high"));
    let kinds = json!({
        "ClusterQueue": {"spec": {
            "cohortName": ["all"],
            "admissionChecksStrategy": [{"admissionChecks": [{"name": "a"}]}],
            "flavorFungibility": {"whenCanBorrow": ["MayStopSearch", "TryNextFlavor"]},
            "concurrentAdmissionPolicy": [{"migration": {}}],
        }},
        "LocalQueue": {"status": {"flavorsUsage": [[{"name": "f"}]], "flavorsReservation": [[]]}},
        "Workload": {
            "spec": {"priorityClassRef": classes, "preemptionGates": [[{"name": "g"}]]},
            "status": {"accumulatedPastExecutionTimeSeconds": [7]},
        },
    });
    check_round_trips(API_VERSION, API_V1BETA1, &kinds);
}

#[test]
fn old_spellings_take_their_new_meaning() {
    let spec = json!({"cohort": "c", "admissionChecks": ["a"], "flavorFungibility": {"whenCanBorrow": "Borrow"}});
    let expected = json!({
        "cohortName": "c",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch"},
    });
    assert_eq!(converted(&object(API_V1BETA1, "ClusterQueue", spec), API_VERSION)["spec"], expected);

    let spec = json!({"priorityClassName": "high", "priorityClassSource": "scheduling.k8s.io/priorityclass"});
    let expected = json!({"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"}});
    assert_eq!(
        converted(&object(API_V1BETA1, "Workload", spec), API_VERSION),
        object(API_VERSION, "Workload", expected)
    );
}

#[test]
fn an_edit_in_v1beta2_beats_the_remembered_spelling() {
    let old = object(API_V1BETA1, "ClusterQueue", json!({"flavorFungibility": {"whenCanBorrow": "Borrow"}}));
    let mut stored = converted(&old, API_VERSION);
    stored["spec"]["stopPolicy"] = "Hold".into();
    assert_eq!(converted(&stored, API_V1BETA1)["spec"]["flavorFungibility"]["whenCanBorrow"], "Borrow");
    stored["spec"]["flavorFungibility"]["whenCanBorrow"] = "TryNextFlavor".into();
    assert_eq!(converted(&stored, API_V1BETA1)["spec"], stored["spec"]);
}

#[test]
fn a_damaged_annotation_changes_nothing() {
    for saved in ["{", "[1]", "null", r#"{"retryDelayMinutes": "soon"}"#, r#"{"controllerName": "other"}"#] {
        let mut stored = object(API_VERSION, "AdmissionCheck", json!({"controllerName": "c"}));
        stored["metadata"]["annotations"] = json!({annotation::V1BETA1_SPEC: saved});
        assert_eq!(converted(&stored, API_V1BETA1)["spec"], stored["spec"], "{saved}");
    }
}

#[test]
fn packed_domains_are_spelt_out() {
    let hosts = json!({"individual": {"prefix": "n", "roots": ["1", "2"], "suffix": ".x"}});
    let slice = json!({"domainCount": 2, "valuesPerLevel": [{"universal": "r"}, hosts], "podCounts": {"universal": 3}});
    let mut stored = object(API_VERSION, "Workload", json!({}));
    stored["status"] = json!({"admission": {"podSetAssignments": [{"topologyAssignment": {"slices": [slice]}}]}});
    let domains = json!([{"values": ["r", "n1.x"], "count": 3}, {"values": ["r", "n2.x"], "count": 3}]);
    let old = converted(&stored, API_V1BETA1);
    assert_eq!(old["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"], json!({"domains": domains}));
}
