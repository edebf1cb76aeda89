//! Writes the NodeReport when it changes, and the Lease that vouches for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::api::ObjectMeta;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::api::meta::annotation;
use crate::api::node_report::{AGENT_LEASE_LABEL, NEWER_SETTINGS_ANNOTATION, NodeReport, Report, lease_name};
use crate::api::{COMPONENT, Name, Uid};
use crate::k8s::{ApiClient, parse};

/// On a report: the run of the kubelet that its settings were read for.
const KUBELET_RUN_ANNOTATION: &str = "berth.dev/kubelet-run";
const RENEW_PERIOD: Duration = Duration::from_secs(9);
const LEASE_SECONDS: u32 = 30;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObservedReport {
    pub report: Report,
    /// Names the run of the kubelet that the settings hold for. Empty if they are not known.
    pub kubelet_run: Name,
    /// A config file that was written after that run began, and that is taken to have stayed the same.
    pub newer_settings: Option<String>,
}

pub struct ReportPublisher {
    client: ApiClient,
    node_name: String,
    namespace: String,
    stored: Option<StoredReport>,
    /// Only a read can show what is stored, as after a failed write.
    unsure: bool,
    /// The CRD is from before `pciBuses`, which only DRA devices need.
    omits_pci_buses: bool,
    /// When the Lease was last renewed, and the UID of the Node that then owned it.
    renewed: Option<(Instant, Uid)>,
}

struct StoredReport {
    metadata: ObjectMeta,
    /// `None` if someone has made it unreadable.
    observed: Option<ObservedReport>,
}

/// A NodeReport with an untyped spec, so that a damaged one can still be read and replaced.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = NodeReport)]
pub(super) struct ReportView {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

impl ReportPublisher {
    pub fn new(client: Client, node_name: &str, namespace: &str) -> Self {
        let client = ApiClient::new(client).with_timeout(REQUEST_TIMEOUT);
        Self {
            client,
            node_name: node_name.into(),
            namespace: namespace.into(),
            stored: None,
            unsure: false,
            omits_pci_buses: false,
            renewed: None,
        }
    }

    pub(super) fn stored(&self) -> Option<&ObservedReport> {
        self.stored.as_ref()?.observed.as_ref()
    }

    /// Takes in what a watch shows, unless it is the echo of an earlier write.
    pub(super) fn observe(&mut self, seen: Option<ReportView>) {
        let is_older = self.stored.as_ref().zip(seen.as_ref()).is_some_and(|(stored, seen)| {
            stored.metadata.uid == seen.metadata.uid && seen.metadata.generation < stored.metadata.generation
        });
        if !is_older {
            self.stored = seen.map(StoredReport::of);
        }
    }

    /// For a watch that still shows no report. It may be behind, or ours may have been deleted before it was ever seen.
    pub(super) fn observe_absence(&mut self) {
        self.unsure |= self.stored.is_some();
    }

    /// Makes the stored report match, and only then renews the Lease.
    pub async fn publish(&mut self, observed: ObservedReport) -> Result<()> {
        let node_uid = observed.report.node_uid.clone();
        self.store(observed).await?;
        if self.renewed.as_ref().is_none_or(|(time, owner)| time.elapsed() >= RENEW_PERIOD || *owner != node_uid) {
            self.renew(&node_uid).await?;
            self.renewed = Some((Instant::now(), node_uid));
        }
        Ok(())
    }

    /// Deletes the Lease, so that nobody relies on the report while no agent keeps it current.
    pub(super) async fn delete_lease(&self) {
        let (leases, name) = (self.client.of::<Lease>(&self.namespace), lease_name(&self.node_name));
        if self.renewed.is_some() && !matches!(timeout(DELETE_TIMEOUT, leases.delete(&name, None)).await, Ok(Ok(()))) {
            tracing::warn!("cannot delete the Lease; it will run out by itself");
        }
    }

    async fn store(&mut self, mut observed: ObservedReport) -> Result<()> {
        if self.omits_pci_buses {
            observed.report.pci_buses = Default::default();
        }
        let reports = self.client.of::<NodeReport>("");
        if self.unsure {
            self.stored = reports.get(&self.node_name).await.context("reading the NodeReport")?.map(StoredReport::of);
            self.unsure = false;
        }
        if self.stored() == Some(&observed) {
            return Ok(());
        }
        self.unsure = true;
        let written = reports.create_or_replace(self.object_for(&observed)).await.and_then(|json| parse(&json));
        self.stored = Some(StoredReport::of(written.context("writing the NodeReport")?));
        self.unsure = false;
        let lacks_pci_buses = self.stored().is_some_and(|stored| stored.report.pci_buses.is_empty());
        if lacks_pci_buses && !std::mem::take(&mut observed.report.pci_buses).is_empty() {
            self.omits_pci_buses = true;
            tracing::warn!(
                "the NodeReport CRD drops pciBuses, so DRA devices cannot be located by their address; \
                 apply the manifests of this version, and restart the agent"
            );
        }
        ensure!(
            self.stored() == Some(&observed),
            "the NodeReport CRD drops fields; apply the manifests of this version"
        );
        Ok(())
    }

    fn object_for(&self, observed: &ObservedReport) -> Value {
        let mut metadata = self.stored.as_ref().map(|stored| stored.metadata.clone()).unwrap_or_default();
        metadata.name = Some(self.node_name.clone());
        metadata.owner_references = Some(vec![self.owner(&observed.report.node_uid)]);
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(KUBELET_RUN_ANNOTATION.into(), observed.kubelet_run.to_string());
        annotations.remove(NEWER_SETTINGS_ANNOTATION);
        annotations.extend(observed.newer_settings.clone().map(|path| (NEWER_SETTINGS_ANNOTATION.into(), path)));
        // One empty entry turns field tracking off, which would double the size of every update.
        metadata.managed_fields = Some(vec![Default::default()]);
        json!({"metadata": metadata, "spec": observed.report})
    }

    async fn renew(&self, node_uid: &Uid) -> Result<()> {
        let name = lease_name(&self.node_name);
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "labels": {AGENT_LEASE_LABEL: "true"}, "ownerReferences": [self.owner(node_uid)]},
            "spec": {
                "holderIdentity": self.node_name,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": MicroTime(jiff::Timestamp::now()),
            },
        });
        self.client.of::<Lease>(&self.namespace).apply(&name, &lease, COMPONENT).await.context("renewing the Lease")?;
        Ok(())
    }

    fn owner(&self, node_uid: &Uid) -> OwnerReference {
        let (name, uid) = (self.node_name.clone(), node_uid.to_string());
        OwnerReference { api_version: "v1".into(), kind: "Node".into(), name, uid, ..OwnerReference::default() }
    }
}

impl StoredReport {
    fn of(ReportView { metadata, spec }: ReportView) -> Self {
        let kubelet_run = annotation(&metadata, KUBELET_RUN_ANNOTATION).unwrap_or_default().into();
        let newer_settings = annotation(&metadata, NEWER_SETTINGS_ANNOTATION).map(str::to_owned);
        let observed =
            Report::deserialize(spec).ok().map(|report| ObservedReport { report, kubelet_run, newer_settings });
        Self { metadata, observed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::fake_api_server::FakeApiServer;

    #[tokio::test(start_paused = true)]
    async fn a_report_that_the_watch_never_shows_is_read_and_created_again() {
        let (client, mut server) = FakeApiServer::new();
        let mut publisher = ReportPublisher::new(client, "node", "berth");
        let agent = async {
            publisher.store(ObservedReport::default()).await?;
            publisher.observe_absence();
            publisher.store(ObservedReport::default()).await
        };
        let api_server = async {
            for method in ["POST", "GET", "POST"] {
                let request = server.next_request().await;
                assert_eq!(request.method, method);
                let report = request.body.clone();
                if method == "GET" { request.fail(404, "not found") } else { request.respond(report) }
            }
        };
        tokio::join!(agent, api_server).0.unwrap();
    }
}
