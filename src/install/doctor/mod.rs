//! Checks an install, and says how to put right what is wrong. It changes nothing.

mod hint_search;
mod history;
mod kueue;
mod nodes;
mod platforms;
mod pod_groups;
mod server;

use anyhow::Result;
use serde::Serialize;

use super::installed::Installed;
use crate::k8s::ApiClient;
use crate::pki::cert_dir::CertDir;

/// How many objects a finding names.
const MAX_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckLevel {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: CheckLevel,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

/// The findings of one check, which [`examine`] then names.
#[derive(Default)]
struct CheckResults(Vec<Finding>);

impl CheckResults {
    fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { check: "", level: CheckLevel::Warning, message: message.into(), fix: fix.into() });
    }

    fn fail(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { check: "", level: CheckLevel::Error, message: message.into(), fix: fix.into() });
    }

    /// Reports success with this message, if nothing was found.
    fn or_ok(mut self, message: impl Into<String>) -> Result<Self> {
        if self.0.is_empty() {
            self.0.push(Finding { check: "", level: CheckLevel::Ok, message: message.into(), fix: String::new() });
        }
        Ok(self)
    }
}

/// `certs` is the directory of a berth outside the cluster. A check that cannot be made does not stop the others.
pub async fn examine(client: &ApiClient, namespace: Option<&str>, certs: Option<&CertDir>) -> Result<Vec<Finding>> {
    let installed = &Installed::find(client, namespace).await?;
    let checks = [
        ("server", server::replicas(client, installed).await),
        ("certificates", server::certificates(client, installed, certs).await),
        ("webhooks", server::webhooks(client, installed).await),
        ("scheduler", server::scheduler(client, installed).await),
        ("agents", nodes::agents(client, installed).await),
        ("kubelets", nodes::kubelets(client).await),
        ("topology", nodes::topology(client).await),
        ("history", history::stored(client, installed).await),
        ("kueue", kueue::leftovers(client, installed).await),
    ];
    let mut findings = Vec::new();
    for (check, outcome) in checks {
        let results = outcome.unwrap_or_else(|error| {
            let mut unchecked = CheckResults::default();
            unchecked.fail(format!("not checked: {error:#}"), "Run this as a user who may read that");
            unchecked
        });
        findings.extend(results.0.into_iter().map(|finding| Finding { check, ..finding }));
    }
    Ok(findings)
}

fn some_of(names: &[&str]) -> String {
    match names.len().saturating_sub(MAX_NAMED) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MAX_NAMED].join(", ")),
    }
}
