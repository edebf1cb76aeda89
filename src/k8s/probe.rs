//! The test call that shows whether the API server reaches berth's leader.

use anyhow::{Result, bail};
use serde_json::json;

use super::{ApiClient, stub};
use crate::api::install_names::{PLACEMENT_WEBHOOKS, PROBE_ANSWER, PROBE_LABEL};

const OUTDATED: &str = "outdated: ";

/// The leader's denial. `outdated` names the webhook configurations that differ from what it would write.
pub fn answer(outdated: &[String]) -> String {
    outdated.iter().map(|name| format!("{OUTDATED}{name}; ")).chain([PROBE_ANSWER.to_owned()]).collect()
}

/// Makes the API server call the probe webhook, with a dry run that it always denies. Returns what is outdated.
pub async fn probe_placement(client: &ApiClient, namespace: &str) -> Result<Vec<String>> {
    let mut probe = stub("v1", "ConfigMap", namespace, "berth-probe");
    probe["metadata"]["labels"] = json!({PROBE_LABEL: "true"});
    match client.for_object(&probe).dry_run(&probe).await {
        Err(error) => match error.to_string().strip_suffix(PROBE_ANSWER) {
            Some(denial) => Ok(denial.split(OUTDATED).skip(1).map(|name| name.trim_end_matches("; ").into()).collect()),
            None => Err(error.into()),
        },
        Ok(_) => bail!("the API server has no webhooks in {PLACEMENT_WEBHOOKS} to call"),
    }
}
