//! The names of an install's objects. A cluster can have only one berth, so no name depends on the Helm release's.

/// The Deployment, Service, ServiceAccount, ConfigMap and roles of `berth serve`.
pub const SERVER: &str = "berth";
/// A Service that also leads to replicas that are not ready, since they may need conversion to get ready.
pub const CONVERSION_SERVICE: &str = "berth-conversion";
pub const AGENT: &str = "berth-agent";
pub const SCHEDULER: &str = "berth-scheduler";
/// The `spec.schedulerName` of the pods that berth's own scheduler places.
pub const SCHEDULER_NAME: &str = "berth";
/// With a node's name, the field manager of a Binding that berth has checked for that node and sends itself.
pub const CHECKED_NODE_PREFIX: &str = "berth:";
pub const PORT: u16 = 9443;

pub const PLACEMENT_WEBHOOKS: &str = "berth-placement";
pub const QUEUEING_WEBHOOKS: &str = "berth-queueing";

pub const SERVER_SECRET: &str = "berth-tls";
pub const SCHEDULER_SECRET: &str = "berth-scheduler-tls";
/// Holds the token in the path of the binding webhook.
pub const GATE_SECRET: &str = "berth-gate";

/// With the value [`SERVER`], on every object of an install.
pub const APP_LABEL: &str = "app.kubernetes.io/name";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// On a ConfigMap whose creation calls [`PROBE_PATH`], which refuses it with [`PROBE_ANSWER`].
pub const PROBE_LABEL: &str = "berth.dev/probe";
pub const PROBE_PATH: &str = "/probe";
pub const PROBE_ANSWER: &str = "berth answers";
pub const ROUTE_PATH: &str = "/route-pod";
/// Of the binding webhook, for a pod that is queued or may be pinned. Twice the longest hold.
pub const BINDING_TIMEOUT_SECONDS: u32 = 10;

pub const VISIBILITY_GROUP: &str = "visibility.kueue.x-k8s.io";
pub const VISIBILITY_VERSIONS: [&str; 2] = ["v1beta1", "v1beta2"];

pub fn host(service: &str, namespace: &str) -> String {
    format!("{service}.{namespace}.svc")
}

/// The names that the serving certificate must have.
pub fn hosts(namespace: &str) -> Vec<String> {
    vec![host(SERVER, namespace), host(CONVERSION_SERVICE, namespace)]
}

pub fn account_user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}
