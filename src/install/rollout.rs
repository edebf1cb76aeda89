//! Applies an install, and waits until it works.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::installed::{
    Installed, OPEN_THE_PORT, WEBHOOKS_OFF, crd, is_ours, pods_of, probe_queueing, rolled_out, running_kueue,
    webhooks_are_on,
};
use crate::api::install_names::{PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS, SCHEDULER, SERVER};
use crate::api::json::{describe, text};
use crate::api::version::{OLDEST_MINOR, minor_version};
use crate::k8s::probe::probe_placement;
use crate::k8s::{ApiClient, name_of};
use crate::manifests::chart::{self, PartCondition, Values};

pub(crate) const MANAGER: &str = "berth-install";
/// Calls are spread over replicas and API servers, so one success says little.
const PROBES: usize = 5;
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// A command's connection to the cluster and to its user.
pub struct Installer<'a> {
    pub client: ApiClient,
    /// For each wait.
    pub timeout: Duration,
    pub progress: &'a dyn Fn(&str),
}

/// The API server's `gitVersion`.
pub async fn kubernetes_version(client: &ApiClient) -> Result<String> {
    let version = text(&client.find("/version").await?.unwrap_or_default()["gitVersion"]).to_owned();
    let is_supported = minor_version(&version) >= Some(OLDEST_MINOR);
    ensure!(is_supported, "berth needs Kubernetes 1.{OLDEST_MINOR} or later, and the cluster has {version}");
    Ok(version)
}

impl Installer<'_> {
    /// Installs or upgrades, unless that would take something away from another program.
    pub async fn install(&self, values: &Values) -> Result<()> {
        let installed = self.ensure_only_install(values).await?;
        ensure!(!installed.by_helm(), "Helm installed this berth; use `helm upgrade`");
        if values.meets(PartCondition::Queueing) {
            let ways = "pass --beside-kueue to add placement to it, or run `berth migrate` to take its place";
            if let Some(kueue) = running_kueue(&self.client).await? {
                bail!("Kueue runs here as the {}; {ways}", describe(&kueue));
            }
            let foreign = self.client.get_stored(&crd("workloads")).await?.is_some_and(|crd| !is_ours(&crd));
            ensure!(!foreign, "Kueue's CRDs are installed; {ways}");
        } else if installed.queueing && installed.server.is_some() {
            bail!(
                "berth does the queueing here, and would stop; run `berth migrate --undo`, or `berth uninstall` first"
            );
        }
        if !values.meets(PartCondition::Crds) {
            for crd in chart::crds_of(values) {
                let exists = self.client.get_stored(&crd).await?.is_some();
                ensure!(exists, "crds.enabled is false, and the {} does not exist; apply it first", describe(&crd));
            }
        }
        self.roll_out(values).await
    }

    /// Fails if there is a berth in another namespace.
    pub(crate) async fn ensure_only_install(&self, values: &Values) -> Result<Installed> {
        let installed = Installed::find(&self.client, None).await?;
        let elsewhere = installed.server.is_some() && installed.namespace != values.namespace;
        ensure!(!elsewhere, "berth is installed in the namespace {}; pass that as --namespace", installed.namespace);
        Ok(installed)
    }

    pub(crate) async fn roll_out(&self, values: &Values) -> Result<()> {
        self.apply(values).await?;
        self.await_placement(values).await?;
        if values.meets(PartCondition::Queueing) {
            self.await_queueing().await?;
        }
        Ok(())
    }

    pub(crate) async fn apply(&self, values: &Values) -> Result<()> {
        let objects = chart::objects(values);
        (self.progress)(&format!("Applying {} objects, in the namespace {}", objects.len(), values.namespace));
        for object in &objects {
            self.client.apply(object, MANAGER).await?;
        }
        for object in chart::left_out(values).iter().rev().filter(|object| object["kind"] != "CustomResourceDefinition")
        {
            if self.client.get_stored(object).await?.is_some_and(|stored| is_ours(&stored)) {
                self.client.delete(object).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn await_placement(&self, values: &Values) -> Result<()> {
        let (client, namespace) = (&self.client, &values.namespace);
        self.wait("berth's replicas", async || rolled_out(client, namespace, SERVER).await).await?;
        // The leader writes the webhooks, and one that is about to go has the old settings.
        let current_leader = async || {
            let installed = Installed::find(client, Some(namespace)).await?;
            let lease = installed.lease(client).await?;
            let (holder, _) = text(&lease["spec"]["holderIdentity"]).split_once('_').unwrap_or_default();
            let leads = |pod: &Value| name_of(pod) == holder && pod["metadata"]["deletionTimestamp"].is_null();
            let pods = pods_of(client, &installed.server.unwrap_or_default()).await?;
            ensure!(pods.iter().any(leads), "no current replica holds the Lease");
            Ok(())
        };
        self.wait("a leader", current_leader).await?;
        let reachable = async || repeatedly(async || probe_placement(client, namespace).await.map(drop)).await;
        if let Err(error) = self.wait("the API server to reach berth", reachable).await {
            let is_off = webhooks_are_on(client, PLACEMENT_WEBHOOKS).await.is_ok_and(|are_on| !are_on);
            let advice = format!("{WEBHOOKS_OFF}; {OPEN_THE_PORT}, and it turns them on by itself");
            return Err(if is_off { error.context(advice) } else { error });
        }
        let turned_on = async || {
            let names = [Some(PLACEMENT_WEBHOOKS), values.meets(PartCondition::Queueing).then_some(QUEUEING_WEBHOOKS)];
            for name in names.into_iter().flatten() {
                ensure!(webhooks_are_on(client, name).await?, "those of {name} are off; see the leader's log");
            }
            Ok(())
        };
        self.wait("the leader to turn on its webhooks", turned_on).await?;
        if values.meets(PartCondition::OwnScheduler) {
            self.wait("berth's scheduler", async || rolled_out(client, namespace, SCHEDULER).await).await?;
        }
        Ok(())
    }

    pub(crate) async fn await_queueing(&self) -> Result<()> {
        self.wait("the queueing webhooks", async || repeatedly(async || probe_queueing(&self.client).await).await).await
    }

    pub(crate) async fn wait(&self, what: &str, check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        (self.progress)(&format!("Waiting for {what}"));
        self.poll(what, check).await
    }

    /// Tries until `check` passes. After the timeout, fails with the last reason why it did not.
    pub(crate) async fn poll(&self, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        while let Err(why) = check().await {
            ensure!(start.elapsed() <= self.timeout, "waited {} s for {what}: {why:#}", self.timeout.as_secs());
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}

async fn repeatedly(probe: impl AsyncFn() -> Result<()>) -> Result<()> {
    for _ in 0..PROBES {
        probe().await?;
    }
    Ok(())
}
