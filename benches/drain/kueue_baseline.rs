//! Runs Kueue beside the control plane, with the manifests and the configuration that it ships.

use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth::sandbox::{Berth, Cluster, Port, Process};
use serde_json::{Value, json};

/// Kueue reads the certificate for its metrics from a fixed directory, so it gets an /etc of its own.
const WITH_OWN_ETC: &str =
    r#"mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && cp -r "$0" /etc/kueue/metrics/certs && exec "$@""#;

/// Kueue takes the address and the certificates that were made for `unused`.
pub fn start(
    cluster: &Cluster,
    unused: &Berth,
    process: &Process,
    kubeconfig: &Path,
    program: &Path,
    source: &Path,
) -> Result<()> {
    let components = source.canonicalize()?.join("config/components");
    let path = |file: &str| components.join(file).display().to_string();
    let ca = BASE64_STANDARD.encode(std::fs::read(unused.cert_dir.join("ca.crt"))?);
    let client = |path: &str| json!({"url": format!("{}{path}", unused.url), "caBundle": ca});

    cluster.kubectl(&["apply", "--server-side", "-f", &path("crd/bases")])?;
    let webhook = json!({"clientConfig": client("/convert"), "conversionReviewVersions": ["v1"]});
    for plural in ["localqueues", "clusterqueues", "cohorts", "workloads"] {
        let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.kueue.x-k8s.io");
        cluster.patch(&crd, &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}))?;
    }
    let configurations =
        cluster.kubectl(&["create", "--dry-run=client", "-o", "json", "-f", &path("webhook/manifests.yaml")])?;
    for configuration in serde_json::Deserializer::from_str(&configurations).into_iter::<Value>() {
        let mut configuration = configuration?;
        for hook in configuration["webhooks"].as_array_mut().context("no webhooks")? {
            hook["clientConfig"] = client(hook["clientConfig"]["service"]["path"].as_str().context("no path")?);
        }
        unused.install(&configuration.to_string())?;
    }

    let mut config: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(path("manager/controller_manager_config.yaml"))?)?;
    let (health, metrics) = (Port::reserve()?, Port::reserve()?);
    let port: u16 = unused.url.rsplit(':').next().unwrap_or_default().parse()?;
    let local = json!({
        "namespace": "kueue-system",
        "health": {"healthProbeBindAddress": health.address},
        "metrics": {"bindAddress": metrics.address},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": unused.cert_dir},
        "leaderElection": {"leaderElect": false},
        "internalCertManagement": {"enable": false},
        "featureGates": {"VisibilityOnDemand": false},
    });
    json_patch::merge(&mut config, &local);
    std::fs::write(&unused.config_file, config.to_string())?;
    let mut command = cluster.workspace().local_command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", WITH_OWN_ETC])
        .arg(&unused.cert_dir)
        .arg(program.canonicalize()?);
    command.arg("--kubeconfig").arg(kubeconfig).arg("--config").arg(&unused.config_file);
    process.spawn(command)
}
