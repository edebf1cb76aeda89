//! The options that describe an install inside the cluster.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::common::{ConfigArgs, namespace};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::config::{read_configuration, read_document};
use crate::manifests::chart::{Values, spelling};
use crate::manifests::{Issuer, Wiring};

pub const NEEDS_IMAGE: &str = "pass --image with the image that you built from deploy/Dockerfile and pushed";

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// berth's image, built from deploy/Dockerfile
    #[arg(long, value_name = "IMAGE")]
    pub image: Option<String>,
    /// Which scheduler asks berth [default: own-scheduler]
    #[arg(long)]
    wiring: Option<Wiring>,
    /// Who issues the certificates [default: self-managed]
    #[arg(long, value_name = "ISSUER")]
    certificates: Option<Issuer>,
    /// Run beside a Kueue, and do placement only: sets berth.queueing to false
    #[arg(long)]
    beside_kueue: bool,
    /// Settings in the form of the chart's values.yaml; the other options win over it
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Option<PathBuf>,
    /// The namespace to install in [default: the configuration's, or berth-system]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub config: ConfigArgs,
}

impl SettingsArgs {
    /// What the user has set, in the form of the chart's values.
    pub fn given(&self) -> Result<Value> {
        let read = |path: &PathBuf| read_document(path).with_context(|| format!("cannot use {}", path.display()));
        let mut given = self.values.as_ref().map_or(Ok(json!({})), read)?;
        ensure!(given.is_object(), "the values must be a map, like deploy/chart/values.yaml");
        self.config.load()?;
        let flags = [
            ("image", self.image.clone().map(Value::from)),
            ("wiring", self.wiring.map(|it| spelling(&it).into())),
            ("certificates", self.certificates.map(|it| spelling(&it).into())),
            ("config", self.config.config.as_deref().map(read_configuration).transpose()?),
        ];
        for (key, value) in flags {
            if let Some(value) = value {
                given[key] = value;
            }
        }
        if self.beside_kueue {
            json_patch::merge(&mut given, &json!({"config": {"berth": {"queueing": false}}}));
        }
        Ok(given)
    }

    pub fn values(&self, given: &Value, kubernetes: &str) -> Result<Values> {
        let namespace = self.namespace.as_deref().or(given["config"]["namespace"].as_str());
        Values::new(given, namespace.unwrap_or(DEFAULT_NAMESPACE), kubernetes)
    }
}
