//! Carries out [`retention::plan`].

use kube::api::Preconditions;

use crate::api::config::HistorySettings;
use crate::api::history::{Series, by_series};
use crate::history::{Second, is_overdue, retention};
use crate::k8s::{ApiClient, ApiError, history};

pub(super) struct Pass {
    pub bytes: u64,
    /// Series whose heads have to be written before what they hold can expire.
    pub overdue: Vec<Series>,
}

pub(super) async fn run(client: ApiClient, settings: HistorySettings, now: Second) -> Result<Pass, ApiError> {
    let mut pages = history::list(&client, &Series::Cluster).await?;
    pages.extend(history::list(&client, &history::all_namespaces()).await?);
    let plan = retention::plan(&pages, &settings, now);
    for cut in &plan.cuts {
        let (page, name) = (&cut.page, cut.page.name());
        let api = client.resource(&page.series.resource(), page.series.namespace());
        let preconditions = Preconditions { resource_version: Some(page.version.to_string()), uid: None };
        let result = match cut.patch() {
            Some(patch) => api.patch(&name, &patch).await.map(drop),
            None => api.delete(&name, Some(preconditions)).await,
        };
        if let Some(error) = result.err().filter(|error| !error.is_outdated()) {
            tracing::warn!(%page, %error, "cannot remove old history");
        }
    }
    let heads = by_series(&pages).filter_map(|series| series.last());
    let overdue = heads.filter(|head| is_overdue(&head.index, now)).map(|head| head.series.clone()).collect();
    Ok(Pass { bytes: plan.bytes, overdue })
}
