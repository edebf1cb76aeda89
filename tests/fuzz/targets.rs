//! What must hold for any input to each parser that berth has of its own. A panic is a finding.
//!
//! `tests/fuzz_seeds.rs` runs the same functions on `tests/fuzz/seeds`, and `.ci/fuzz` gives them to libFuzzer.

use std::fs;
use std::sync::LazyLock;

use berth::agent::Paths;
use berth::agent::checkpoints::Checkpoints;
use berth::analysis::manifest::Manifests;
use berth::api::config::Config;
use berth::api::cpu_set::CpuSet;
use berth::api::kueue::API_VERSION;
use berth::api::kueue::convert::{API_V1BETA1, convert};
use berth::api::node_report::NumaNode;
use berth::api::quantity::Quantity;
use berth::jobs::Integration;
use berth::model::Amount;
use serde_json::{Value, json};

/// An amount that was read is written in a form that reads as the same amount.
pub fn quantity(text: &str) {
    let Ok(amount) = Amount::parse(&Quantity::new(text)) else { return };
    for resource in ["cpu", "memory"] {
        let written = amount.to_quantity(resource);
        assert_eq!(Amount::parse(&written).ok(), Some(amount), "{text:?} was written as {written}");
    }
}

/// A set that was read is written in a form that reads as the same set.
pub fn cpu_set(text: &str) {
    let Ok(set) = text.parse::<CpuSet>() else { return };
    assert_eq!(set.iter().count(), set.len());
    assert_eq!(set.to_string().parse::<CpuSet>().ok(), Some(set));
}

/// Every object that comes out of a file is valid JSON, and has a line in that file.
pub fn yaml(text: &str) {
    let mut manifests = Manifests::new("default");
    manifests.add("fuzz.yaml", text.to_owned());
    let last_line = text.matches(['\n', '\r']).count() + 1;
    for object in &manifests.objects {
        assert!(serde_json::from_str::<Value>(&object.json()).is_ok(), "{}", object.json());
        assert!(object.locate("spec.podSets[0].count").line <= last_line);
    }
}

/// An expression is refused, or ends within its limits on stack, time and memory.
pub fn cel(expression: &str) {
    static JOB: LazyLock<Value> = LazyLock::new(|| {
        let template = json!({"spec": {"containers": [{"name": "app"}]}});
        let spec = json!({"template": template, "n": 3, "text": "abc", "list": (0..100).collect::<Vec<_>>()});
        json!({"metadata": {"name": "job"}, "spec": spec, "status": {"phase": "Done", "items": [{"a": 1}, {}]}})
    });
    let spec = json!({
        "group": "example.com", "version": "v1", "kind": "Simulation", "plural": "simulations",
        "suspend": {"path": "spec.paused"},
        "podSets": [{"name": "main", "template": "spec.template", "count": expression}],
        "active": "false", "succeeded": "false",
    });
    let job_kind = json!({"metadata": {"name": "simulations.example.com"}, "spec": spec});
    let job_kind = serde_json::from_value(job_kind).expect("the JobKind is well-formed");
    if let Ok(integration) = Integration::from_job_kind(&job_kind, &Config::default()) {
        integration.read(&JOB, None);
    }
}

/// Whatever the kubelet's three checkpoint files hold, each is read or named as a problem.
pub fn checkpoints(text: &str) {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let root = directory.path().to_owned();
    let paths = Paths {
        kubelet_dir: root.clone(),
        sysfs: root.clone(),
        host_root: root.clone(),
        kubelet_config: None,
        kubelet_config_dir: None,
    };
    fs::create_dir(root.join("device-plugins")).expect("a writable directory");
    for file in ["cpu_manager_state", "memory_manager_state", "device-plugins/kubelet_internal_checkpoint"] {
        fs::write(root.join(file), text).expect("a writable directory");
    }
    let read = Checkpoints::read(&paths);
    let usable = [read.cpu.state().is_some(), read.memory.state().is_some(), read.devices.state().is_some()];
    assert_eq!(read.problems().count(), usable.iter().filter(|usable| !**usable).count());
    read.holdings();
    if let Some(memory) = read.memory.state() {
        memory.fill_in(&mut NumaNode::default());
    }
}

/// An object that converts to the other version also converts back.
pub fn conversion(text: &str) {
    let Ok(original) = serde_json::from_str::<Value>(text) else { return };
    for (there, back) in [(API_VERSION, API_V1BETA1), (API_V1BETA1, API_VERSION)] {
        let mut object = original.clone();
        if convert(&mut object, there).is_ok() {
            assert_eq!(object["apiVersion"], there);
            assert_eq!(convert(&mut object, back), Ok(()));
        }
    }
}
