//! Writes the NodeReport when it changes, and the Lease that vouches for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::api::meta::annotation;
use crate::api::node_report::{AGENT_LEASE_LABEL, NodeReport, Report, lease_name};
use crate::api::{COMPONENT, Name};

/// On a report: the run of the kubelet that its settings were read for.
const KUBELET_RUN_ANNOTATION: &str = "berth.dev/kubelet-run";
const RENEW_EVERY: Duration = Duration::from_secs(9);
const LEASE_SECONDS: u32 = 30;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObservedReport {
    pub report: Report,
    /// Names the run of the kubelet that the settings hold for. Empty if they are not known.
    pub kubelet_run: Name,
}

pub struct ReportPublisher {
    node_name: String,
    reports: Api<DynamicObject>,
    leases: Api<DynamicObject>,
    stored: Option<StoredReport>,
    /// After a failed write, only a read can tell what is stored.
    unsure: bool,
    /// When the Lease was last renewed, and the UID of the Node that then owned it.
    renewed: Option<(Instant, Name)>,
}

struct StoredReport {
    /// Without its spec.
    object: DynamicObject,
    /// `None` if someone has made it unreadable.
    reading: Option<ObservedReport>,
}

/// Untyped, so that a damaged report can still be read and replaced.
pub(super) fn reports(client: Client) -> Api<DynamicObject> {
    Api::all_with(client, &ApiResource::erase::<NodeReport>(&()))
}

impl ReportPublisher {
    pub fn new(client: Client, node_name: &str, namespace: &str) -> Self {
        let lease = ApiResource::from_gvk(&GroupVersionKind::gvk("coordination.k8s.io", "v1", "Lease"));
        Self {
            node_name: node_name.to_owned(),
            leases: Api::namespaced_with(client.clone(), namespace, &lease),
            reports: reports(client),
            stored: None,
            unsure: false,
            renewed: None,
        }
    }

    pub(super) fn stored(&self) -> Option<&ObservedReport> {
        self.stored.as_ref()?.reading.as_ref()
    }

    /// Takes in what a watch shows, unless it is the echo of an earlier write.
    pub(super) fn observe(&mut self, seen: Option<DynamicObject>) {
        let is_older = self.stored.as_ref().zip(seen.as_ref()).is_some_and(|(stored, seen)| {
            let (stored, seen) = (&stored.object.metadata, &seen.metadata);
            stored.uid == seen.uid && seen.generation < stored.generation
        });
        if !is_older {
            self.stored = seen.map(StoredReport::of);
        }
    }

    /// Makes the stored report match, and only then renews the Lease.
    pub async fn publish(&mut self, reading: ObservedReport) -> Result<()> {
        let node_uid = reading.report.node_uid.clone();
        timeout(WRITE_TIMEOUT, self.store(reading)).await.context("the API server did not answer")??;
        if self.renewed.as_ref().is_none_or(|(time, owner)| time.elapsed() >= RENEW_EVERY || *owner != node_uid) {
            timeout(WRITE_TIMEOUT, self.renew(&node_uid)).await.context("the API server did not answer")??;
            self.renewed = Some((Instant::now(), node_uid));
        }
        Ok(())
    }

    /// Deletes the Lease, so that nobody relies on the report while no agent keeps it current.
    pub(super) async fn delete_lease(&self) {
        if self.renewed.is_some() {
            let outcome =
                timeout(WITHDRAW_TIMEOUT, self.leases.delete(&lease_name(&self.node_name), &Default::default())).await;
            if !matches!(outcome, Ok(Ok(_))) {
                tracing::warn!("cannot delete the Lease; it will run out by itself");
            }
        }
    }

    async fn store(&mut self, reading: ObservedReport) -> Result<()> {
        if self.unsure {
            self.stored =
                self.reports.get_opt(&self.node_name).await.context("reading the NodeReport")?.map(StoredReport::of);
            self.unsure = false;
        }
        if self.stored() == Some(&reading) {
            return Ok(());
        }
        let (object, params) = (self.object_for(&reading), Default::default());
        self.unsure = true;
        let written = match self.stored {
            Some(_) => self.reports.replace(&self.node_name, &params, &object).await,
            None => self.reports.create(&params, &object).await,
        };
        self.stored = Some(StoredReport::of(written.context("writing the NodeReport")?));
        self.unsure = false;
        ensure!(
            self.stored() == Some(&reading),
            "the NodeReport CRD drops fields; apply the manifests of this version"
        );
        Ok(())
    }

    fn object_for(&self, reading: &ObservedReport) -> DynamicObject {
        let new = || DynamicObject::new(&self.node_name, &ApiResource::erase::<NodeReport>(&()));
        let mut object = self.stored.as_ref().map_or_else(new, |stored| stored.object.clone());
        let metadata = &mut object.metadata;
        metadata.owner_references = Some(vec![self.owner(&reading.report.node_uid)]);
        metadata
            .annotations
            .get_or_insert_default()
            .insert(KUBELET_RUN_ANNOTATION.into(), reading.kubelet_run.to_string());
        // One empty entry turns field tracking off, which would double the size of every update.
        metadata.managed_fields = Some(vec![Default::default()]);
        object.data(json!({"spec": reading.report}))
    }

    async fn renew(&self, node_uid: &str) -> Result<()> {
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
        let params = PatchParams::apply(COMPONENT).force();
        self.leases.patch(&name, &params, &Patch::Apply(lease)).await.context("renewing the Lease")?;
        Ok(())
    }

    fn owner(&self, node_uid: &str) -> OwnerReference {
        let (name, uid) = (self.node_name.clone(), node_uid.to_owned());
        OwnerReference { api_version: "v1".into(), kind: "Node".into(), name, uid, ..OwnerReference::default() }
    }
}

impl StoredReport {
    fn of(mut object: DynamicObject) -> Self {
        let kubelet_run = annotation(&object.metadata, KUBELET_RUN_ANNOTATION).unwrap_or_default().into();
        let report = Report::deserialize(&object.data.take()["spec"]).ok();
        Self { object, reading: report.map(|report| ObservedReport { report, kubelet_run }) }
    }
}
