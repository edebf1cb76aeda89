//! What a Kueue is set to do and what it manages, and which of that berth does not offer.

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::config::{Config, only_document};
use crate::api::json::{describe, items, text};
use crate::api::kueue::{self, Framework, label};
use crate::api::meta::kind_key_of;
use crate::api::validate::{self, Problems};
use crate::install::installed::{QUEUE_KINDS, crd, is_condition_true, kueue_objects};
use crate::k8s::{ApiClient, stub};

const CONFIG_KEY: &str = "controller_manager_config.yaml";

/// Kueue's configuration file, with the feature gates from its command line, as berth should read it.
pub(super) async fn configuration(client: &ApiClient, deployment: &Value) -> Result<Value> {
    let (namespace, pod) = (text(&deployment["metadata"]["namespace"]), &deployment["spec"]["template"]["spec"]);
    let mut file = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
    for name in items(&pod["volumes"]).iter().filter_map(|volume| volume["configMap"]["name"].as_str()) {
        let config_map = client.get_stored(&stub("v1", "ConfigMap", namespace, name)).await?.unwrap_or_default();
        if let Some(yaml) = config_map["data"][CONFIG_KEY].as_str() {
            file = only_document(yaml).with_context(|| format!("cannot use the ConfigMap {namespace}/{name}"))?;
        }
    }
    let arguments: Vec<_> = items(&pod["containers"][0]["args"]).iter().map(text).collect();
    let joined = arguments.join(" ").replace("--feature-gates ", "--feature-gates=");
    let lists = joined.split(' ').filter_map(|argument| argument.strip_prefix("--feature-gates="));
    for (gate, on) in lists.flat_map(|list| list.split(',')).filter_map(|pair| pair.split_once('=')) {
        json_patch::merge(&mut file, &json!({"featureGates": {gate: on.eq_ignore_ascii_case("true")}}));
    }
    // These fields name Kueue's own namespace and Lease.
    json_patch::merge(&mut file, &json!({"namespace": null, "leaderElection": null}));
    Ok(file)
}

pub(super) struct KueueUsage {
    pub queues: Vec<Value>,
    pub workloads: Vec<Value>,
    /// Each names an object and what berth cannot do for it.
    pub obstacles: Vec<String>,
}

pub(super) async fn usage(client: &ApiClient, config: &Config) -> Result<KueueUsage> {
    let (mut queues, mut obstacles) = (Vec::new(), Vec::new());
    let versions = client.get_stored(&crd("workloads")).await?.unwrap_or_default()["spec"]["versions"].take();
    if !items(&versions).iter().any(|version| version["name"] == kueue::VERSION) {
        obstacles.push(format!("this Kueue does not serve {}; upgrade it to 0.19 first", kueue::VERSION));
    }
    for kind in QUEUE_KINDS.into_iter().chain(["MultiKueueConfig", "MultiKueueCluster"]) {
        queues.extend(kueue_objects(client, kind).await?);
    }
    let workloads = kueue_objects(client, "Workload").await?;
    let is_open = |object: &Value| !["Finished", "Complete", "Failed"].iter().any(|end| is_condition_true(object, end));
    let jobs = client.of::<Job>("").manifests(label::QUEUE_NAME, is_open).await?;
    for object in queues.iter().chain(workloads.iter().filter(|workload| is_open(workload))).chain(&jobs) {
        let problems = problems(object, config).to_string();
        obstacles.extend(problems.lines().map(|problem| format!("{}: {problem}", describe(object))));
    }
    Ok(KueueUsage { queues, workloads, obstacles })
}

fn problems(object: &Value, config: &Config) -> Problems {
    fn check<T: DeserializeOwned>(object: &Value, validate: fn(&T) -> Problems) -> Problems {
        // Some fields are kept as raw text, which only a parser of text can give.
        let json = object.to_string();
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json))
            .map_or_else(|error| single_problem(error.path(), error.inner()), |parsed| validate(&parsed))
    }
    match text(&object["kind"]) {
        "AdmissionCheck" => check(object, validate::admission_check),
        "ClusterQueue" => check(object, validate::cluster_queue),
        "Cohort" => check(object, validate::cohort),
        "LocalQueue" => check(object, validate::local_queue),
        "ResourceFlavor" => check(object, validate::resource_flavor),
        "Topology" => check(object, validate::topology),
        "Job" => check(object, validate::job),
        "Workload" => {
            let mut problems = check(object, validate::workload);
            problems.extend(unqueued_owner(object, config));
            problems
        }
        "MultiKueueConfig" | "MultiKueueCluster" => {
            single_problem("kind", "berth does not offer MultiKueue; delete this")
        }
        _ => Problems::default(),
    }
}

fn unqueued_owner(workload: &Value, config: &Config) -> Problems {
    let owners = items(&workload["metadata"]["ownerReferences"]);
    let keys = owners.iter().map(|owner| kind_key_of(text(&owner["apiVersion"]), text(&owner["kind"])));
    let mut built_in =
        keys.filter(|key| config.integrations.external(key).is_none()).filter_map(|key| Framework::with_key(&key));
    match built_in.find(|known| !config.integrations.enables(known.name)) {
        Some(known) => {
            single_problem("metadata.ownerReferences", format_args!("add {} to integrations.frameworks", known.name))
        }
        None => Problems::default(),
    }
}

fn single_problem(field: impl std::fmt::Display, message: impl std::fmt::Display) -> Problems {
    let mut problems = Problems::default();
    problems.add(field, message);
    problems
}
