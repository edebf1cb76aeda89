//! What a migration saves before it changes anything.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kueue_usage::KueueUsage;
use super::leftovers::calls_kueue;
use crate::api::json::{items, text};
use crate::install::installed::{ADMISSION, WEBHOOK_KINDS, helm_release, is_ours};
use crate::k8s::{ApiClient, guess_resource, name_of};
use crate::manifests::chart::{self, Values};

const BACKUP_FILE: &str = "kueue.json";
const UNDONE_FILE: &str = "kueue.undone.json";

/// Kueue's side of everything that a migration changes.
#[derive(Serialize, Deserialize)]
pub(super) struct Backup {
    pub values: Values,
    pub deployment: Value,
    pub webhooks: Vec<Value>,
    /// The CRDs, roles and APIServices that berth has under the same names.
    pub shared: Vec<Value>,
    /// Helm's records of the release.
    pub releases: Vec<Value>,
}

impl Backup {
    pub async fn gather(client: &ApiClient, deployment: Value, values: Values) -> Result<Self> {
        let namespace = text(&deployment["metadata"]["namespace"]);
        let calls_this_kueue =
            |hook: &Value| hook["clientConfig"]["service"]["namespace"] == namespace && calls_kueue(hook);
        let (mut webhooks, mut shared, mut releases) = (Vec::new(), Vec::new(), Vec::new());
        let is_kueues = |object: &Value| !is_ours(object) && items(&object["webhooks"]).iter().any(calls_this_kueue);
        for kind in WEBHOOK_KINDS {
            webhooks.extend(client.resource(&guess_resource(ADMISSION, kind), "").manifests("", is_kueues).await?);
        }
        for object in chart::objects(&values).iter().filter(|object| name_of(object).contains("kueue")) {
            shared.extend(client.get_stored(object).await?.filter(|stored| !is_ours(stored)));
        }
        if let Some(release) = helm_release(&deployment) {
            let annotated = deployment["metadata"]["annotations"]["meta.helm.sh/release-namespace"].as_str();
            let secrets = client.of::<Secret>(annotated.unwrap_or(namespace));
            releases = secrets.manifests(&format!("owner=helm,name={release}"), |_| true).await?;
        }
        Ok(Self { values, deployment, webhooks, shared, releases })
    }

    pub fn save(&self, dir: &Path, usage: &KueueUsage) -> Result<()> {
        let save = || -> Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            ensure!(fs::read_dir(dir)?.next().is_none(), "it is not empty; name a new folder");
            let list = |objects: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": objects});
            // The last file marks the backup as whole.
            let files = [
                ("queues.json", list(&usage.queues)),
                ("workloads.json", list(&usage.workloads)),
                (BACKUP_FILE, json!(self)),
            ];
            for (name, contents) in files {
                let mut file = File::create_new(dir.join(name))?;
                file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
                file.write_all(format!("{contents:#}\n").as_bytes())?;
                file.sync_all()?;
            }
            Ok(())
        };
        save().with_context(|| format!("cannot save the backup in {}", dir.display()))
    }

    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(BACKUP_FILE);
        let read = || -> Result<Self> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    /// A later migration must not take this backup for its own.
    pub fn mark_undone(dir: &Path) -> Result<()> {
        Ok(fs::rename(dir.join(BACKUP_FILE), dir.join(UNDONE_FILE))?)
    }
}
