//! Whether history is being stored.

use anyhow::Result;

use super::CheckResults;
use crate::api::history::Series;
use crate::install::installed::Installed;
use crate::k8s::{ApiClient, ApiError, history};

const MIB: f64 = (1 << 20) as f64;

pub(super) async fn stored(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let (mut results, settings) = (CheckResults::default(), installed.config().berth.history);
    if !installed.queueing || !settings.enabled {
        return results.or_ok("it is turned off");
    }
    let reinstall = "Run `berth install` or `helm upgrade` again, with the CRDs and roles of this version";
    let mut pages = Vec::new();
    for series in [Series::Cluster, history::all_namespaces()] {
        match history::list(client, &series).await {
            Err(ApiError::NotFound(_)) => {
                results.warn(format!("the CRD {}.berth.dev is missing", series.resource().plural), reinstall);
                return Ok(results);
            }
            listed => pages.extend(listed?),
        }
    }
    if !pages.iter().any(|page| page.series == Series::Cluster) {
        results.warn("berth has not stored any; its log says why", reinstall);
    }
    let size = pages.iter().map(|page| page.index.bytes() as f64).sum::<f64>() / MIB;
    let budget = settings.max_size as f64 / MIB;
    results.or_ok(format!("it takes {size:.1} of {budget:.0} MiB"))
}
