//! What a cluster holds of berth, and of Kueue.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use serde_json::{Value, json};

use crate::api::DEFAULT_NAMESPACE;
use crate::api::config::Config;
use crate::api::install_names::{APP_LABEL, SERVER};
use crate::api::json::{describe, items, text};
use crate::api::kueue::{self, convert, finalizer};
use crate::k8s::{ApiClient, guess_resource, name_of, stub};
use crate::manifests::stored_webhooks;

pub(crate) const WEBHOOKS_OFF: &str =
    "the API server cannot reach berth, so its webhooks are off, and it neither queues nor checks anything";
pub(crate) const OPEN_THE_PORT: &str =
    "let the control plane reach berth's pods on server.port, 9443 by default, through firewalls and network policies";

pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io/v1";
pub(crate) const WEBHOOK_KINDS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
/// Kueue's kinds that say how to queue, in an order in which they can be applied.
pub(crate) const QUEUE_KINDS: [&str; 8] = [
    "Topology",
    "ResourceFlavor",
    "ProvisioningRequestConfig",
    "AdmissionCheck",
    "WorkloadPriorityClass",
    "Cohort",
    "ClusterQueue",
    "LocalQueue",
];

pub struct Installed {
    pub namespace: String,
    /// Absent for a berth outside the cluster.
    pub server: Option<Value>,
    /// The configuration file, or null.
    pub document: Value,
    /// Whether Kueue's kinds are berth's to reconcile.
    pub queueing: bool,
}

impl Installed {
    pub async fn find(client: &ApiClient, namespace: Option<&str>) -> Result<Self> {
        let binding =
            client.get_stored(&stub("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", SERVER)).await?;
        let workloads = client.get_stored(&crd("workloads")).await?.unwrap_or_default();
        let converter = &workloads["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"];
        let of_binding = binding.as_ref().and_then(|binding| binding["subjects"][0]["namespace"].as_str());
        let of_converter = converter.as_str().filter(|_| is_ours(&workloads));
        let namespace = namespace.or(of_binding).or(of_converter).unwrap_or(DEFAULT_NAMESPACE);
        let config = client.get_stored(&stub("v1", "ConfigMap", namespace, SERVER)).await?.unwrap_or_default();
        Ok(Self {
            server: client.get_stored(&deployment(namespace, SERVER)).await?,
            document: serde_json::from_str(text(&config["data"]["config.json"])).unwrap_or_default(),
            queueing: is_ours(&workloads),
            namespace: namespace.to_owned(),
        })
    }

    pub fn config(&self) -> Config {
        Config::from_document(self.document.clone()).map(|(config, _)| config).unwrap_or_default()
    }

    /// The value of one of the server's flags.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let arguments = items(&self.server.as_ref()?["spec"]["template"]["spec"]["containers"][0]["args"]);
        arguments.iter().find_map(|argument| text(argument).strip_prefix(name)?.strip_prefix('='))
    }

    pub fn by_helm(&self) -> bool {
        self.server.as_ref().is_some_and(|server| helm_release(server).is_some())
    }

    pub async fn lease(&self, client: &ApiClient) -> Result<Value> {
        let lease = stub("coordination.k8s.io/v1", "Lease", &self.namespace, &self.config().leader_election.lease_name);
        Ok(client.get_stored(&lease).await?.unwrap_or_default())
    }
}

pub(crate) fn crd(plural: &str) -> Value {
    stub("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{}", kueue::GROUP))
}

pub(crate) fn deployment(namespace: &str, name: &str) -> Value {
    stub("apps/v1", "Deployment", namespace, name)
}

/// The label selector for berth's own objects.
pub(crate) fn own_labels() -> String {
    format!("{APP_LABEL}={SERVER}")
}

pub(crate) fn is_ours(object: &Value) -> bool {
    object["metadata"]["labels"][APP_LABEL] == SERVER
}

pub(crate) fn helm_release(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str()
}

fn find_condition<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == condition_type)
}

pub(crate) fn is_condition_true(object: &Value, condition_type: &str) -> bool {
    find_condition(object, condition_type).is_some_and(|condition| condition["status"] == "True")
}

/// All objects of one of Kueue's kinds.
pub(crate) async fn kueue_objects(client: &ApiClient, kind: &str) -> Result<Vec<Value>> {
    client.resource(&guess_resource(kueue::API_VERSION, kind), "").manifests("", |_| true).await
}

/// The Deployment of Kueue's controller, whether or not it is scaled to zero.
pub(crate) async fn kueue_deployment(client: &ApiClient) -> Result<Option<Value>> {
    let labels = format!("{APP_LABEL}=kueue,control-plane=controller-manager");
    Ok(client.of::<Deployment>("").manifests(&labels, |_| true).await?.into_iter().next())
}

pub(crate) async fn running_kueue(client: &ApiClient) -> Result<Option<Value>> {
    Ok(kueue_deployment(client).await?.filter(|deployment| deployment["spec"]["replicas"] != 0))
}

pub(crate) async fn pods_of(client: &ApiClient, deployment: &Value) -> Result<Vec<Value>> {
    let selector = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let labels: Vec<_> = selector.map(|(key, value)| format!("{key}={}", text(value))).collect();
    let is_live = |pod: &Value| !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
    client.of::<Pod>(text(&deployment["metadata"]["namespace"])).manifests(&labels.join(","), is_live).await
}

/// Fails, with the cause where a pod shows one, unless every replica is current and ready.
pub(crate) async fn rolled_out(client: &ApiClient, namespace: &str, name: &str) -> Result<()> {
    let wanted = deployment(namespace, name);
    let described = describe(&wanted);
    let deployment = client.get_stored(&wanted).await?.with_context(|| format!("the {described} does not exist"))?;
    let (status, replicas) = (&deployment["status"], deployment["spec"]["replicas"].as_u64().unwrap_or(1));
    ensure!(replicas > 0, "the {described} is scaled to 0");
    let complete = ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == replicas);
    if complete && status["observedGeneration"] == deployment["metadata"]["generation"] {
        return Ok(());
    }
    let failure = find_condition(&deployment, "ReplicaFailure").map(|failure| text(&failure["message"]).to_owned());
    let cause = failure.or(pods_of(client, &deployment).await?.iter().find_map(why_not_running));
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    let ready = status["readyReplicas"].as_u64().unwrap_or(0).min(status["updatedReplicas"].as_u64().unwrap_or(0));
    bail!("the {described} has {ready} of {replicas} replicas current and ready{cause}")
}

pub(crate) fn why_not_running(pod: &Value) -> Option<String> {
    let container = &pod["status"]["containerStatuses"][0];
    let unscheduled = find_condition(pod, "PodScheduled").filter(|condition| condition["status"] == "False");
    let cause = unscheduled.or(container["state"].get("waiting"))?;
    let words = [&cause["reason"], &cause["message"], &container["lastState"]["terminated"]["message"]].map(text);
    Some(format!("{} shows {}", name_of(pod), words.join(" ").trim()))
}

/// Whether the leader has turned on the webhooks of these two configurations.
pub(crate) async fn webhooks_are_on(client: &ApiClient, name: &str) -> Result<bool> {
    for kind in WEBHOOK_KINDS {
        let stored = client.get_stored(&stub(ADMISSION, kind, "", name)).await?.unwrap_or_default();
        if !stored_webhooks::are_on(&stored["webhooks"]) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes the API server call the defaulting and conversion webhooks, whether berth or Kueue serves them.
pub(crate) async fn probe_queueing(client: &ApiClient) -> Result<()> {
    let mut queue = stub(convert::API_V1BETA1, "ClusterQueue", "", "berth-probe");
    queue["spec"] = json!({});
    let defaulted = client.for_object(&queue).dry_run(&queue).await?;
    let has_finalizer = items(&defaulted["metadata"]["finalizers"]).contains(&finalizer::RESOURCE_IN_USE.into());
    ensure!(has_finalizer, "the API server has no queueing webhooks to call");
    Ok(())
}
