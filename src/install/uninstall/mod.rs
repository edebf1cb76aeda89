//! Takes berth out of a cluster, and says what that leaves waiting.

mod held;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::held::HeldObjects;
use super::installed::{ADMISSION, Installed, QUEUE_KINDS, is_ours, pods_of, running_kueue};
use super::rollout::Installer;
use crate::api::install_names::{APP_LABEL, SERVER};
use crate::api::json::{describe, items, text};
use crate::api::kueue;
use crate::api::lease::witness_name;
use crate::api::node_report::{AGENT_LEASE_LABEL, REPORTED_ANNOTATION};
use crate::k8s::dynamic_client::{DynamicClient, stub};
use crate::manifests::chart::{self, TESTED_KUBERNETES, Values};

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
    held: HeldObjects,
}

impl UninstallPlan {
    pub async fn make(client: &DynamicClient, namespace: Option<&str>, choices: UninstallOptions) -> Result<Self> {
        let mut installed = Installed::find(client, namespace).await?;
        installed.queueing &= running_kueue(client).await?.is_none();
        ensure!(
            installed.queueing || !choices.delete_queues,
            "the queues here are not berth's; leave out --delete-queues"
        );
        let (namespace, labelled) = (installed.namespace.as_str(), format!("{APP_LABEL}={SERVER}"));
        let values = Values::new(&json!({}), namespace, TESTED_KUBERNETES)?;
        let mut objects = Vec::new();
        for kind in ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"] {
            objects.extend(client.list(ADMISSION, kind, "", &labelled).await?);
        }
        for wanted in chart::objects(&values).into_iter().chain(chart::left_out(&values)) {
            let listed = text(&wanted["kind"]).starts_with("ValidatingAdmissionPolicy");
            objects.extend(client.current(&wanted).await?.filter(|found| is_ours(found) && !listed));
        }
        objects.sort_by_key(|object| {
            (object["apiVersion"] != ADMISSION, object["kind"] != "APIService", object["apiVersion"] != "apps/v1")
        });
        objects.extend(client.list("v1", "Secret", namespace, &labelled).await?);
        let (mut crds, objects): (Vec<_>, _) =
            objects.into_iter().partition(|it| it["kind"] == "CustomResourceDefinition");
        crds.retain(|crd| choices.delete_queues || crd["metadata"]["name"] == NODE_REPORTS);
        let held = HeldObjects::find(client, installed.queueing).await?;
        Ok(Self { installed, options: choices, objects, crds, held })
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
            && self.crds.is_empty()
            && self.held.with_finalizer.is_empty()
            && self.held.waiting.is_empty()
    }

    pub fn describe(&self) -> String {
        let counts: Vec<_> = self.held.queue_objects.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let mut lines = vec![format!(
            "Delete berth's {} objects, its Leases and the NodeReports. The namespace {} stays.",
            self.objects.len(),
            self.installed.namespace
        )];
        lines.push(match (self.installed.queueing, self.options.delete_queues) {
            (false, _) => "Leave Kueue's objects alone.".into(),
            (true, true) => format!("DELETE the CRDs, and with them: {}.", counts.join(", ")),
            (true, false) => format!(
                "Keep the CRDs and their objects ({}), readable in v1beta2 only; --delete-queues deletes them.",
                counts.join(", ")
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
        lines.join("\n") + "\n" + &self.waiting()
    }

    /// Names everything that does not run, and what becomes of it.
    fn waiting(&self) -> String {
        let waiting = match self.options.resume_jobs {
            true => "These start, outside any quota and without their flavor's node labels:",
            false => "These stay suspended or gated; --resume-jobs starts them outside any quota:",
        };
        let groups = [
            (waiting, &self.held.waiting),
            (
                "These stay stopped, as they were deactivated or are of a kind that berth cannot resume:",
                &self.held.stopped,
            ),
            (
                "These stay Pending, as they name berth's scheduler; delete them, so that they are made again:",
                &self.held.unscheduled,
            ),
        ];
        let group = |(heading, objects): (&str, &Vec<Value>)| {
            objects.iter().fold(format!("{heading}\n"), |text, object| format!("{text}  {}\n", describe(object)))
        };
        groups.into_iter().filter(|(_, objects)| !objects.is_empty()).map(group).collect()
    }

    /// Returns what was waiting when berth stopped, which may differ from the plan.
    pub async fn carry_out(mut self, session: &Installer<'_>) -> Result<String> {
        let (client, namespace) = (&session.client, self.installed.namespace.clone());
        if self.installed.queueing && self.installed.server.is_some() {
            rewrite_old_versions(client).await?;
        }
        (session.progress)("Deleting berth's objects");
        for object in &self.objects {
            client.delete(object).await?;
        }
        if let Some(server) = &self.installed.server {
            let stopped = async || {
                ensure!(pods_of(client, server).await?.is_empty(), "its pods are still there");
                Ok(())
            };
            session.wait("berth to stop", stopped).await?;
        }
        self.held = HeldObjects::find(client, self.installed.queueing).await?;
        for object in &self.held.with_finalizer {
            held::remove_finalizers(client, object).await?;
        }
        for object in self.held.waiting.iter().filter(|_| self.options.resume_jobs) {
            held::resume(client, object).await?;
        }
        for crd in &self.crds {
            client.delete(crd).await?;
        }
        if self.installed.queueing && !self.options.delete_queues {
            stop_converting(client).await?;
        }
        let mut leases = client.list("coordination.k8s.io/v1", "Lease", &namespace, AGENT_LEASE_LABEL).await?;
        let own = self.installed.config().leader_election.lease_name;
        let names = [witness_name(&own), own.into(), crate::api::install_names::SCHEDULER.into()];
        leases.extend(names.map(|name| stub("coordination.k8s.io/v1", "Lease", &namespace, &name)));
        for lease in &leases {
            client.delete(lease).await?;
        }
        let marked = |node: &Value| node["metadata"]["annotations"][REPORTED_ANNOTATION].is_string();
        for node in client.list_where("v1", "Node", "", "", marked).await? {
            client.patch(&node, &json!({"metadata": {"annotations": {REPORTED_ANNOTATION: null}}})).await?;
        }
        Ok(self.waiting())
    }
}

async fn own_crds(client: &DynamicClient) -> Result<Vec<Value>> {
    client.list("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{APP_LABEL}={SERVER}")).await
}

/// Leaves no trace of berth's Service in the CRDs, which a later Kueue would inherit.
async fn stop_converting(client: &DynamicClient) -> Result<()> {
    for crd in own_crds(client).await?.iter().filter(|crd| crd["spec"]["conversion"]["strategy"] == "Webhook") {
        let mut versions = items(&crd["spec"]["versions"]).to_vec();
        versions.iter_mut().for_each(|version| version["served"] = version["storage"].clone());
        client
            .patch(crd, &json!({"spec": {"versions": versions, "conversion": {"strategy": "None", "webhook": null}}}))
            .await?;
        // Without a claim of ours on those fields, the next install meets no conflict.
        let appliers = |stored: &Value| {
            items(&stored["metadata"]["managedFields"])
                .iter()
                .filter(|it| it["operation"] == "Apply")
                .cloned()
                .collect::<Value>()
        };
        client.edit(crd, |stored| json!({"metadata": {"managedFields": appliers(stored)}})).await?;
    }
    Ok(())
}

/// An object that is stored as v1beta1 cannot be read without a converter. Any write stores it anew.
async fn rewrite_old_versions(client: &DynamicClient) -> Result<()> {
    for crd in own_crds(client).await?.iter().filter(|crd| items(&crd["status"]["storedVersions"]).len() > 1) {
        let kind = text(&crd["spec"]["names"]["kind"]);
        if QUEUE_KINDS.contains(&kind) || kind == "Workload" {
            for object in client.list(kueue::API_VERSION, kind, "", "").await? {
                client.patch(&object, &json!({})).await?;
            }
        }
    }
    Ok(())
}
