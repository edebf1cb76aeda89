//! Puts berth in the place of a running Kueue, and Kueue back in berth's.
//!
//! Both keep all their state in the same objects, so none of those is touched. The two never run at once, and one's
//! webhooks go only when the other's are there: in between, new jobs are refused and none slips past the queues.

mod backup;
mod helm;
mod kueue_usage;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use self::backup::Backup;
use super::installed::{ADMISSION, WEBHOOK_KINDS, holds, kueue_deployment, pods_of, rolled_out};
use super::rollout::{Installer, MANAGER};
use crate::api::install_names::QUEUEING_WEBHOOKS;
use crate::api::json::{describe, items, text};
use crate::api::{COMPONENT, kueue};
use crate::k8s::dynamic_client::{DynamicClient, stub};
use crate::manifests::chart::{self, Values};
use crate::manifests::{labelled, policies};

const GUARD: &str = "berth-keep-crds";
const NO_KUEUE: &str =
    "found no Deployment of Kueue (labels app.kubernetes.io/name=kueue and control-plane=controller-manager)";
/// Enough to start on, and few enough to read.
const MAX_OBSTACLES: usize = 50;

/// Kueue's configuration, for a user who gives none.
pub async fn kueue_configuration(client: &DynamicClient) -> Result<Value> {
    kueue_usage::configuration(client, &kueue_deployment(client).await?.context(NO_KUEUE)?).await
}

impl Installer<'_> {
    /// With no folder for the backup, it only checks. With that of an unfinished run, it carries on.
    pub async fn migrate(&self, values: Values, folder: Option<&Path>) -> Result<()> {
        let deployment = kueue_deployment(&self.client).await?.context(NO_KUEUE)?;
        let installed = self.only_install(&values).await?;
        let backup = match folder.map(Backup::load).transpose()?.flatten() {
            Some(earlier) => {
                ensure!(
                    earlier.deployment["metadata"]["uid"] == deployment["metadata"]["uid"],
                    "that backup is of another Kueue; name a new folder"
                );
                (self.progress)("Carrying on from the backup");
                Backup { values, ..earlier }
            }
            None => {
                ensure!(
                    !installed.queueing,
                    "berth already does the queueing; to finish a migration, name its folder in --backup"
                );
                let usage = self.check(&deployment, &values).await?;
                let Some(folder) = folder else { return Ok(()) };
                let backup = Backup::gather(&self.client, deployment, values).await?;
                backup.save(folder, &usage)?;
                (self.progress)(&format!("Saved a backup in {}", folder.display()));
                backup
            }
        };
        let taken = self.take_over(&backup, installed.queueing).await;
        taken.context("the migration is unfinished; run it again with the same --backup, or go back with --undo")
    }

    async fn check(&self, deployment: &Value, values: &Values) -> Result<kueue_usage::KueueUsage> {
        let usage = kueue_usage::usage(&self.client, &values.config()?).await?;
        let open = || usage.workloads.iter().filter(|it| !holds(it, "Finished"));
        let running = open().filter(|it| holds(it, "Admitted")).count();
        let (queues, waiting) = (usage.queues.len(), open().count() - running);
        (self.progress)(&format!(
            "The {} has {queues} queue objects, {running} admitted Workloads and {waiting} waiting",
            describe(deployment)
        ));
        if !usage.obstacles.is_empty() {
            let shown = usage.obstacles[..usage.obstacles.len().min(MAX_OBSTACLES)].join("\n");
            bail!("nothing was changed, as {} things stand in the way:\n{shown}", usage.obstacles.len());
        }
        (self.progress)("berth offers all that they use");
        Ok(usage)
    }

    async fn take_over(&self, backup: &Backup, begun: bool) -> Result<()> {
        let (client, values) = (&self.client, &backup.values);
        if !begun {
            (self.progress)("Starting berth beside Kueue");
            self.roll_out(&values.with_queueing(false)).await?;
        }
        for object in guard() {
            client.apply(&object, MANAGER).await?;
        }
        for secret in &backup.releases {
            let patch = helm::without(secret, &backup.shared)
                .with_context(|| format!("cannot read Helm's {}", describe(secret)))?;
            client.patch(secret, &patch).await?;
        }
        for configuration in &backup.webhooks {
            client.edit(configuration, |_| json!({"webhooks": sparing(configuration, &values.namespace)})).await?;
        }
        client.patch(&backup.deployment, &json!({"spec": {"replicas": 0}})).await?;
        let stopped = async || {
            ensure!(
                pods_of(client, &backup.deployment).await?.is_empty(),
                "its pods are still there; does something scale it up?"
            );
            Ok(())
        };
        self.wait("Kueue to stop", stopped).await?;

        // They skip TLS verification, which cannot be combined with a caBundle.
        for service in backup.shared.iter().filter(|it| it["kind"] == "APIService") {
            client.delete(service).await?;
        }
        // An apply would leave Kueue's webhook in place on a kind that berth needs none for.
        for crd in chart::objects(values).iter().filter(|it| it["spec"]["conversion"]["strategy"] == "None") {
            client.patch(crd, &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}})).await?;
        }
        self.apply(values).await?;
        for object in &backup.shared {
            client.edit(object, disowned).await?;
        }
        self.await_placement(values).await?;
        let filled = async || {
            for kind in WEBHOOK_KINDS {
                let stored = client.current(&stub(ADMISSION, kind, "", QUEUEING_WEBHOOKS)).await?.unwrap_or_default();
                ensure!(!items(&stored["webhooks"]).is_empty(), "the {kind} {QUEUEING_WEBHOOKS} is empty");
            }
            Ok(())
        };
        self.wait("berth to write its webhooks", filled).await?;
        for configuration in &backup.webhooks {
            client.delete(configuration).await?;
        }
        self.await_queueing().await
    }

    /// Afterwards Kueue queues again, with berth beside it.
    pub async fn undo_migration(&self, folder: &Path) -> Result<()> {
        let backup = Backup::load(folder)?
            .with_context(|| format!("{} holds no backup of a migration that is in effect", folder.display()))?;
        let (client, deployment) = (&self.client, &backup.deployment);
        let same =
            client.current(deployment).await?.is_some_and(|it| it["metadata"]["uid"] == deployment["metadata"]["uid"]);
        ensure!(
            same,
            "the {} is gone, or this is another cluster; run `berth uninstall`, then install Kueue over the CRDs that stay",
            describe(deployment)
        );

        (self.progress)("Putting Kueue's webhooks back");
        for configuration in &backup.webhooks {
            let mut spared = configuration.clone();
            spared["webhooks"] = sparing(configuration, &backup.values.namespace);
            self.restore(spared).await?;
        }
        self.roll_out(&backup.values.with_queueing(false)).await?;
        (self.progress)("Giving Kueue its CRDs and roles back");
        for object in backup.shared.iter().chain(&backup.releases) {
            self.restore(object.clone()).await?;
        }
        for object in guard() {
            client.delete(&object).await?;
        }
        client
            .patch(
                deployment,
                &json!({"spec": {"replicas": deployment["spec"]["replicas"].as_u64().unwrap_or(1).max(1)}}),
            )
            .await?;
        let (namespace, name) = (text(&deployment["metadata"]["namespace"]), text(&deployment["metadata"]["name"]));
        self.wait("Kueue's replicas", async || rolled_out(client, namespace, name).await).await?;
        for configuration in &backup.webhooks {
            self.restore(configuration.clone()).await?;
        }
        self.await_queueing().await?;
        Backup::retire(folder)
    }

    /// Makes the stored object equal the saved one.
    async fn restore(&self, mut saved: Value) -> Result<()> {
        json_patch::merge(&mut saved, &json!({"metadata": {"uid": null, "creationTimestamp": null}, "status": null}));
        let store = async || {
            let stored = self.client.current(&saved).await?.unwrap_or_default();
            let mut object = saved.clone();
            object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
            self.client.store(&object).await.map(drop)
        };
        crate::k8s::dynamic_client::wait_for(&format!("the {} to be restored", describe(&saved)), self.timeout, store)
            .await
    }
}

/// Kueue's webhooks refuse every pod while it is down, and berth's own must start then.
fn sparing(configuration: &Value, namespace: &str) -> Value {
    let spare = |hook: &Value| {
        let condition =
            json!({"name": "not-for-berth", "expression": format!("request.?namespace.orValue('') != '{namespace}'")});
        let mut hook = hook.clone();
        hook["matchConditions"] = items(&hook["matchConditions"]).iter().cloned().chain([condition]).collect();
        hook
    };
    items(&configuration["webhooks"]).iter().map(spare).collect()
}

/// The merge patch that removes the claims of Helm, cert-manager and other appliers from an object that is now ours.
fn disowned(stored: &Value) -> Value {
    let ours = items(&stored["metadata"]["managedFields"])
        .iter()
        .filter(|it| [MANAGER, COMPONENT].contains(&text(&it["manager"])));
    let claims = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "cert-manager.io/inject-ca-from"];
    json!({"metadata": {
        "annotations": claims.into_iter().map(|key| (key, Value::Null)).collect::<Value>(),
        "labels": {"app.kubernetes.io/managed-by": null, "app.kubernetes.io/instance": null},
        "managedFields": ours.collect::<Vec<_>>(),
    }})
}

/// Removing Kueue with `kubectl delete -f` would take its CRDs along, and with them every queue and Workload.
fn guard() -> [Value; 2] {
    let taken_over = format!(
        "oldObject.spec.group == '{}' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'berth'",
        kueue::GROUP
    );
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [policies::rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["DELETE"])]},
        "validations": [{
            "expression": format!("!({taken_over})"),
            "reason": "Forbidden",
            "message": "berth uses this CRD now; `berth uninstall --delete-queues` deletes it",
        }],
    });
    policies::policy(GUARD, spec, json!({})).map(labelled)
}
