//! Compares the version of berth's own scheduler with the cluster's. A managed control plane is upgraded without
//! anyone installing berth again, and a scheduler that lags does not know what newer pods need.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::ListParams;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::Value;

use super::Manager;
use crate::api::install_names::{APP_LABEL, COMPONENT_LABEL, SERVER};
use crate::api::json::{items, text};
use crate::api::pod::PodView;
use crate::api::version::{minor_of_image, minor_version};
use crate::k8s::ApiClient;
use crate::k8s::events::EventRecorder;
use crate::model::{Name, ObjectId, Uid};

const PERIOD: Duration = Duration::from_secs(60);
/// The value of the pods' component label, and the name of their container.
const SCHEDULER: &str = "scheduler";

struct VersionMonitor {
    client: ApiClient,
    events: EventRecorder,
    namespace: Name,
    minors: Family<[(&'static str, &'static str); 1], Gauge>,
    /// Each pod that has had its warning, with the cluster's minor version then.
    warned: BTreeSet<(Uid, u32)>,
}

pub fn start(manager: &mut Manager) {
    let mut monitor = VersionMonitor {
        client: manager.api.clone(),
        events: manager.events.clone(),
        namespace: manager.config.namespace.clone(),
        minors: Family::default(),
        warned: BTreeSet::new(),
    };
    let help = "The minor version of the API server, and of berth's own scheduler";
    manager.metrics.register("berth_kubernetes_minor_version", help, monitor.minors.clone());
    manager.spawn(async move {
        loop {
            if let Err(error) = monitor.check().await {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "cannot compare the scheduler's version with the cluster's"
                );
            }
            tokio::time::sleep(PERIOD).await;
        }
    });
}

impl VersionMonitor {
    async fn check(&mut self) -> Result<()> {
        let version = self.client.find("/version").await?.unwrap_or_default();
        let version = text(&version["gitVersion"]);
        let cluster = minor_version(version).with_context(|| format!("the API server's version is {version:?}"))?;
        self.export("apiserver", Some(cluster));

        let labels = format!("{APP_LABEL}={SERVER},{COMPONENT_LABEL}={SCHEDULER}");
        let params = ListParams::default().labels(&labels).match_any();
        let schedulers = self.client.of::<PodView>(&self.namespace).list(params, scheduler_of).await?;
        self.export(SCHEDULER, schedulers.iter().map(|(_, minor)| *minor).max_by_key(|minor| minor.abs_diff(cluster)));

        let warned = std::mem::take(&mut self.warned);
        for (pod, minor) in schedulers.into_iter().filter(|(_, minor)| *minor != cluster) {
            let key = (pod.uid.clone(), cluster);
            if !warned.contains(&key) {
                let harm =
                    if minor < cluster { "may misplace pods that use newer features" } else { "may never start" };
                let message = format!(
                    "berth's scheduler is for Kubernetes 1.{minor} and the cluster has {version}, so it {harm}; run berth \
                     install or helm upgrade again, or apply berth manifests --kubernetes-version {version}"
                );
                tracing::warn!(%pod, "{message}");
                self.events.warning::<PodView>(&pod, "SchedulerVersionSkew", message);
            }
            self.warned.insert(key);
        }
        Ok(())
    }

    fn export(&self, component: &'static str, minor: Option<u32>) {
        let labels = [("component", component)];
        match minor {
            Some(minor) => _ = self.minors.get_or_create(&labels).set(minor.into()),
            None => _ = self.minors.remove(&labels),
        }
    }
}

/// `None` for a pod that has ended, or whose image has no version in its tag.
fn scheduler_of(pod: Value) -> Option<(ObjectId, u32)> {
    let container = items(&pod["spec"]["containers"]).iter().find(|container| container["name"] == SCHEDULER)?;
    let minor = minor_of_image(text(&container["image"]))?;
    let view: PodView = serde_json::from_value(pod).ok()?;
    (!view.is_terminal() && view.metadata.deletion_timestamp.is_none()).then(|| (ObjectId::of(&view.metadata), minor))
}
