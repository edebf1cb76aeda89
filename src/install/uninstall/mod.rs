//! Takes berth out of a cluster, and says what that leaves waiting.

mod held;

use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use self::held::LeftoverObjects;
use super::installed::{ADMISSION, Installed, QUEUE_KINDS, is_ours, kueue_objects, own_labels, pods_of, running_kueue};
use super::rollout::Installer;
use crate::api::install_names::SCHEDULER;
use crate::api::json::{describe, items, text};
use crate::api::lease::has_led_lease_name;
use crate::api::node_report::{AGENT_LEASE_LABEL, REPORTED_ANNOTATION};
use crate::api::version::TESTED_KUBERNETES;
use crate::k8s::{ApiClient, guess_resource, name_of, stub};
use crate::manifests::chart::{self, Values};

const NODE_REPORTS: &str = "nodereports.berth.dev";

#[derive(Clone, Copy)]
pub struct UninstallOptions {
    pub resume_jobs: bool,
    pub delete_queues: bool,
}

pub struct UninstallPlan {
    installed: Installed,
    options: UninstallOptions,
    /// Webhooks and policies first, so that nothing waits for a berth that is going.
    objects: Vec<Value>,
    crds: Vec<Value>,
    held: LeftoverObjects,
}

impl UninstallPlan {
    pub async fn make(client: &ApiClient, namespace: Option<&str>, options: UninstallOptions) -> Result<Self> {
        let mut installed = Installed::find(client, namespace).await?;
        installed.queueing &= running_kueue(client).await?.is_none();
        let foreign_queues = options.delete_queues && !installed.queueing;
        ensure!(!foreign_queues, "the queues here are not berth's; leave out --delete-queues");
        let namespace = installed.namespace.as_str();
        let values = Values::new(&json!({}), namespace, TESTED_KUBERNETES)?;
        let mut objects = Vec::new();
        for kind in ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"] {
            objects.extend(
                client.resource(&guess_resource(ADMISSION, kind), "").manifests(&own_labels(), |_| true).await?,
            );
        }
        for wanted in chart::objects(&values).into_iter().chain(chart::left_out(&values)) {
            let listed = text(&wanted["kind"]).starts_with("ValidatingAdmissionPolicy");
            objects.extend(client.get_stored(&wanted).await?.filter(|found| is_ours(found) && !listed));
        }
        objects.sort_by_key(|object| {
            (object["apiVersion"] != ADMISSION, object["kind"] != "APIService", object["apiVersion"] != "apps/v1")
        });
        objects.extend(client.of::<Secret>(namespace).manifests(&own_labels(), |_| true).await?);
        let mut crds: Vec<_> = objects.extract_if(.., |object| object["kind"] == "CustomResourceDefinition").collect();
        crds.retain(|crd| options.delete_queues || name_of(crd) == NODE_REPORTS);
        let held = LeftoverObjects::find(client, installed.queueing).await?;
        Ok(Self { installed, options, objects, crds, held })
    }

    pub fn is_empty(&self) -> bool {
        [&self.objects, &self.crds, &self.held.with_finalizer, &self.held.waiting].into_iter().all(Vec::is_empty)
    }

    pub fn describe(&self) -> String {
        let counts: Vec<_> = self.held.queue_objects.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let counts = counts.join(", ");
        let mut lines = vec![format!(
            "Delete berth's {} objects, its Leases and the NodeReports. The namespace {} stays.",
            self.objects.len(),
            self.installed.namespace
        )];
        lines.push(match (self.installed.queueing, self.options.delete_queues) {
            (false, _) => "Leave Kueue's objects alone.".into(),
            (true, true) => {
                format!("DELETE the CRDs, and with them: {counts}. The history of jobs and usage goes too.")
            }
            (true, false) => format!(
                "Keep the CRDs and their objects ({counts}), readable in v1beta2 only; --delete-queues deletes them."
            ),
        });
        if !self.held.with_finalizer.is_empty() {
            lines.push(format!("Remove berth's finalizers from {} objects.", self.held.with_finalizer.len()));
        }
        lines.push("Running jobs keep running.".into());
        if self.installed.flag("--wiring") != Some("own-scheduler") {
            lines.push("You must take berth out of kube-scheduler's configuration.".into());
        }
        if self.installed.by_helm() {
            lines.push("Afterwards, `helm uninstall` makes Helm forget the release.".into());
        }
        lines.join("\n") + "\n" + &self.describe_held()
    }

    /// Names everything that does not run, and what becomes of it.
    fn describe_held(&self) -> String {
        let waiting = match self.options.resume_jobs {
            true => "These start, outside any quota and without their flavor's node labels:",
            false => "These stay suspended or gated; --resume-jobs starts them outside any quota:",
        };
        let stopped =
            "These stay stopped, as they were deactivated or held, or are of a kind that berth cannot resume:";
        let pending = "These stay Pending, as they name berth's scheduler; delete them, so that they are made again:";
        let groups = [(waiting, &self.held.waiting), (stopped, &self.held.stopped), (pending, &self.held.unscheduled)];
        let mut text = String::new();
        for (heading, objects) in groups.into_iter().filter(|(_, objects)| !objects.is_empty()) {
            text += &format!("{heading}\n");
            text.extend(objects.iter().map(|object| format!("  {}\n", describe(object))));
        }
        text
    }

    /// Returns what was waiting when berth stopped, which may differ from the plan.
    pub async fn carry_out(mut self, installer: &Installer<'_>) -> Result<String> {
        let (client, namespace) = (&installer.client, self.installed.namespace.clone());
        if self.installed.queueing && self.installed.server.is_some() {
            rewrite_old_versions(client).await?;
        }
        (installer.progress)("Deleting berth's objects");
        for object in &self.objects {
            client.delete(object).await?;
        }
        if let Some(server) = &self.installed.server {
            let stopped = async || {
                ensure!(pods_of(client, server).await?.is_empty(), "its pods are still there");
                Ok(())
            };
            installer.wait("berth to stop", stopped).await?;
        }
        self.held = LeftoverObjects::find(client, self.installed.queueing).await?;
        for object in &self.held.with_finalizer {
            held::remove_finalizers(client, object).await?;
        }
        if self.options.resume_jobs {
            for object in &self.held.waiting {
                held::resume(client, object).await?;
            }
        }
        for crd in &self.crds {
            client.delete(crd).await?;
        }
        if self.installed.queueing && !self.options.delete_queues {
            stop_converting(client).await?;
        }
        let mut leases = client.of::<Lease>(&namespace).manifests(AGENT_LEASE_LABEL, |_| true).await?;
        let own = self.installed.config().leader_election.lease_name;
        let names = [has_led_lease_name(&own), own.into(), SCHEDULER.into()];
        leases.extend(names.map(|name| stub("coordination.k8s.io/v1", "Lease", &namespace, &name)));
        for lease in &leases {
            client.delete(lease).await?;
        }
        let marked = |node: &Value| node["metadata"]["annotations"][REPORTED_ANNOTATION].is_string();
        for node in client.of::<Node>("").manifests("", marked).await? {
            client.patch(&node, &json!({"metadata": {"annotations": {REPORTED_ANNOTATION: null}}})).await?;
        }
        Ok(self.describe_held())
    }
}

async fn own_crds(client: &ApiClient) -> Result<Vec<Value>> {
    client.of::<CustomResourceDefinition>("").manifests(&own_labels(), |_| true).await
}

/// Leaves no trace of berth's Service in the CRDs, which a later Kueue would inherit.
async fn stop_converting(client: &ApiClient) -> Result<()> {
    for crd in own_crds(client).await?.iter().filter(|crd| crd["spec"]["conversion"]["strategy"] == "Webhook") {
        let mut versions = items(&crd["spec"]["versions"]).to_vec();
        for version in &mut versions {
            version["served"] = version["storage"].clone();
        }
        let spec = json!({"versions": versions, "conversion": {"strategy": "None", "webhook": null}});
        client.patch(crd, &json!({"spec": spec})).await?;
        // If we are no manager of those fields, the next install meets no conflict.
        let keep_appliers = |stored: &Value| {
            let kept = items(&stored["metadata"]["managedFields"]).iter().filter(|entry| entry["operation"] == "Apply");
            json!({"metadata": {"managedFields": kept.collect::<Vec<_>>()}})
        };
        client.edit(crd, keep_appliers).await?;
    }
    Ok(())
}

/// An object that is stored as v1beta1 cannot be read without a converter. Any write stores it anew.
async fn rewrite_old_versions(client: &ApiClient) -> Result<()> {
    for crd in own_crds(client).await?.iter().filter(|crd| items(&crd["status"]["storedVersions"]).len() > 1) {
        let kind = text(&crd["spec"]["names"]["kind"]);
        if QUEUE_KINDS.contains(&kind) || kind == "Workload" {
            for object in kueue_objects(client, kind).await? {
                client.patch(&object, &json!({})).await?;
            }
        }
    }
    Ok(())
}
