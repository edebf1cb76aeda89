//! The check for what a Kueue has left behind.

use anyhow::Result;

use super::CheckResults;
use crate::install::installed::Installed;
use crate::install::migrate::{Leftover, Leftovers};
use crate::k8s::ApiClient;

pub(super) async fn leftovers(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let mut results = CheckResults::default();
    if !installed.queueing {
        return results.or_ok("berth does no queueing here, so what Kueue has is in use");
    }
    let Leftovers { found, unread } = Leftovers::find(client, installed).await;
    for Leftover { is_harmful, what, command } in found {
        if is_harmful {
            results.fail(format!("left behind: {what}"), format!("Run `{command}`"));
        } else {
            results
                .warn(format!("left behind: {what}"), format!("Once you will not go back to Kueue, run `{command}`"));
        }
    }
    if let Some(first) = unread.first() {
        let message = format!("not fully checked, as {} reads failed, such as: {first}", unread.len());
        results.warn(message, "Run this as a user who may read that");
    }
    results.or_ok("no Kueue has left anything behind")
}
