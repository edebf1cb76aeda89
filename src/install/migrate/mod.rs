//! Puts berth in the place of a running Kueue, and Kueue back in berth's.
//!
//! Both keep all their state in the same objects, so none of those is touched. The two never run at once, and one's
//! webhooks go only when the other's are there: in between, new jobs are refused and none slips past the queues.

mod backup;
mod helm;
mod kueue_usage;
mod leftovers;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use self::backup::Backup;
pub use self::leftovers::{Leftover, Leftovers};
use super::installed::{is_condition_true, kueue_deployment, pods_of, rolled_out};
use super::rollout::{Installer, MANAGER};
use crate::api::json::{describe, items, text};
use crate::api::{COMPONENT, kueue};
use crate::k8s::{ApiClient, name_of};
use crate::manifests::chart::{self, Values};
use crate::manifests::{labelled, policies};

const KEEP_CRDS_POLICY: &str = "berth-keep-crds";
const NO_KUEUE: &str =
    "found no Deployment of Kueue (labels app.kubernetes.io/name=kueue and control-plane=controller-manager)";
/// Enough to start on, and few enough to read.
const MAX_OBSTACLES: usize = 50;

/// Kueue's configuration, for a user who gives none.
pub async fn kueue_configuration(client: &ApiClient) -> Result<Value> {
    kueue_usage::configuration(client, &kueue_deployment(client).await?.context(NO_KUEUE)?).await
}

/// With no directory for the backup, it only checks. With that of an unfinished run, it carries on.
pub async fn migrate(installer: &Installer<'_>, values: Values, dir: Option<&Path>) -> Result<()> {
    let deployment = kueue_deployment(&installer.client).await?.context(NO_KUEUE)?;
    let installed = installer.ensure_only_install(&values).await?;
    let backup = match dir.map(Backup::load).transpose()?.flatten() {
        Some(earlier) => {
            ensure!(same_uid(&earlier.deployment, &deployment), "that backup is of another Kueue; name a new folder");
            (installer.progress)("Carrying on from the backup");
            Backup { values, ..earlier }
        }
        None => {
            ensure!(
                !installed.queueing,
                "berth already does the queueing; to finish a migration, name its folder in --backup"
            );
            let usage = preflight(installer, &deployment, &values).await?;
            let Some(dir) = dir else { return Ok(()) };
            let backup = Backup::gather(&installer.client, deployment, values).await?;
            backup.save(dir, &usage)?;
            (installer.progress)(&format!("Saved a backup in {}", dir.display()));
            backup
        }
    };
    let taken = take_over(installer, &backup, installed.queueing).await;
    taken.context("the migration is unfinished; run it again with the same --backup, or go back with --undo")
}

async fn preflight(installer: &Installer<'_>, deployment: &Value, values: &Values) -> Result<kueue_usage::KueueUsage> {
    let usage = kueue_usage::usage(&installer.client, &values.config()?).await?;
    let open = || usage.workloads.iter().filter(|workload| !is_condition_true(workload, "Finished"));
    let admitted = open().filter(|workload| is_condition_true(workload, "Admitted")).count();
    let (queues, pending) = (usage.queues.len(), open().count() - admitted);
    (installer.progress)(&format!(
        "The {} has {queues} queue objects, {admitted} admitted Workloads and {pending} waiting",
        describe(deployment)
    ));
    if !usage.obstacles.is_empty() {
        let shown = usage.obstacles[..usage.obstacles.len().min(MAX_OBSTACLES)].join("\n");
        bail!("nothing was changed, as {} things stand in the way:\n{shown}", usage.obstacles.len());
    }
    (installer.progress)("berth offers all that they use");
    Ok(usage)
}

async fn take_over(installer: &Installer<'_>, backup: &Backup, begun: bool) -> Result<()> {
    let (client, values) = (&installer.client, &backup.values);
    if !begun {
        (installer.progress)("Starting berth beside Kueue");
        installer.roll_out(&values.with_queueing(false)).await?;
    }
    for object in keep_crds_policy() {
        client.apply(&object, MANAGER).await?;
    }
    for secret in &backup.releases {
        let patch = helm::without(secret, &backup.shared)
            .with_context(|| format!("cannot read Helm's {}", describe(secret)))?;
        client.patch(secret, &patch).await?;
    }
    for configuration in &backup.webhooks {
        client.edit(configuration, |_| json!({"webhooks": exempting(configuration, &values.namespace)})).await?;
    }
    client.patch(&backup.deployment, &json!({"spec": {"replicas": 0}})).await?;
    let stopped = async || {
        let pods = pods_of(client, &backup.deployment).await?;
        ensure!(pods.is_empty(), "its pods are still there; does something scale it up?");
        Ok(())
    };
    installer.wait("Kueue to stop", stopped).await?;

    // Kueue's APIServices skip TLS verification, which cannot be combined with a caBundle.
    for service in backup.shared.iter().filter(|object| object["kind"] == "APIService") {
        client.delete(service).await?;
    }
    // An apply would leave Kueue's webhook in place on a kind that berth needs none for.
    for crd in chart::objects(values).iter().filter(|object| object["spec"]["conversion"]["strategy"] == "None") {
        client.patch(crd, &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}})).await?;
    }
    installer.apply(values).await?;
    for object in &backup.shared {
        client.edit(object, adopt_patch).await?;
    }
    installer.await_placement(values).await?;
    for configuration in &backup.webhooks {
        client.delete(configuration).await?;
    }
    installer.await_queueing().await
}

/// Afterwards Kueue queues again, with berth beside it.
pub async fn undo_migration(installer: &Installer<'_>, dir: &Path) -> Result<()> {
    let backup = Backup::load(dir)?
        .with_context(|| format!("{} holds no backup of a migration that is in effect", dir.display()))?;
    let (client, deployment) = (&installer.client, &backup.deployment);
    ensure!(
        client.get_stored(deployment).await?.is_some_and(|stored| same_uid(&stored, deployment)),
        "the {} is gone, or this is another cluster; run `berth uninstall`, then install Kueue over the CRDs that stay",
        describe(deployment)
    );

    (installer.progress)("Putting Kueue's webhooks back");
    for configuration in &backup.webhooks {
        let mut exempted = configuration.clone();
        exempted["webhooks"] = exempting(configuration, &backup.values.namespace);
        restore(installer, exempted).await?;
    }
    installer.roll_out(&backup.values.with_queueing(false)).await?;
    (installer.progress)("Giving Kueue its CRDs and roles back");
    for object in backup.shared.iter().chain(&backup.releases) {
        restore(installer, object.clone()).await?;
    }
    for object in keep_crds_policy() {
        client.delete(&object).await?;
    }
    let replicas = deployment["spec"]["replicas"].as_u64().unwrap_or(1).max(1);
    client.patch(deployment, &json!({"spec": {"replicas": replicas}})).await?;
    let (namespace, name) = (text(&deployment["metadata"]["namespace"]), name_of(deployment));
    installer.wait("Kueue's replicas", async || rolled_out(client, namespace, name).await).await?;
    for configuration in &backup.webhooks {
        restore(installer, configuration.clone()).await?;
    }
    installer.await_queueing().await?;
    Backup::mark_undone(dir)
}

/// Makes the stored object equal the saved one.
async fn restore(installer: &Installer<'_>, mut saved: Value) -> Result<()> {
    json_patch::merge(&mut saved, &json!({"metadata": {"uid": null, "creationTimestamp": null}, "status": null}));
    let store = async || {
        let stored = installer.client.get_stored(&saved).await?.unwrap_or_default();
        let mut object = saved.clone();
        object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        let written = installer.client.for_object(&saved).create_or_replace(object).await;
        written.map(drop).with_context(|| format!("cannot write the {}", describe(&saved)))
    };
    installer.poll(&format!("the {} to be restored", describe(&saved)), store).await
}

fn same_uid(a: &Value, b: &Value) -> bool {
    a["metadata"]["uid"] == b["metadata"]["uid"]
}

/// Kueue's webhooks refuse every pod while it is down, and berth's own must start then.
fn exempting(configuration: &Value, namespace: &str) -> Value {
    let exempt = |hook: &Value| {
        let condition =
            json!({"name": "not-for-berth", "expression": format!("request.?namespace.orValue('') != '{namespace}'")});
        let mut hook = hook.clone();
        hook["matchConditions"] = items(&hook["matchConditions"]).iter().cloned().chain([condition]).collect();
        hook
    };
    items(&configuration["webhooks"]).iter().map(exempt).collect()
}

/// The merge patch that removes the marks of Helm, cert-manager and other appliers from an object that is now ours.
fn adopt_patch(stored: &Value) -> Value {
    let entries = items(&stored["metadata"]["managedFields"]);
    let ours = entries.iter().filter(|entry| [MANAGER, COMPONENT].contains(&text(&entry["manager"])));
    let marks = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "cert-manager.io/inject-ca-from"];
    json!({"metadata": {
        "annotations": marks.into_iter().map(|key| (key, Value::Null)).collect::<Value>(),
        "labels": {"app.kubernetes.io/managed-by": null, "app.kubernetes.io/instance": null},
        "managedFields": ours.collect::<Vec<_>>(),
    }})
}

/// Removing Kueue with `kubectl delete -f` would take its CRDs along, and with them every queue and Workload.
fn keep_crds_policy() -> [Value; 2] {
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
    policies::policy(KEEP_CRDS_POLICY, spec, json!({})).map(labelled)
}
