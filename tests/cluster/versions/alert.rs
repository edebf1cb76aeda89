//! The alert on a scheduler that lags, as a real Prometheus evaluates it.

use std::process::Command;

use berth::api::json::{items, text};
use berth::api::version::minor_version;
use berth::sandbox::Port;

use crate::harness::{self, *};
use crate::placement::fixture::kubeconfig_of;
use crate::queues::metrics::{PROMETHEUS, query};

#[test]
fn the_alert_holds_while_berths_scheduler_lags() -> Result<()> {
    let cluster = harness::control_plane()?;
    let older = minor_version(text(&cluster.get("/version")?["gitVersion"])).context("no version")? - 1;
    let values = cluster.workspace().directory().join("values.json");
    std::fs::write(&values, json!({"monitoring": {"enabled": true}}).to_string())?;
    let mut manifests = Command::new(BERTH);
    manifests.args(["manifests", "--kubernetes-version", &format!("v1.{older}.0"), "--values"]).arg(values);
    let yaml = String::from_utf8(manifests.output()?.stdout)?;
    let made = yaml.split("\n---\n").map(serde_saphyr::from_str).collect::<Result<Vec<Value>, _>>()?;
    let find = |kind: &str, name: &str| {
        made.iter().find(|it| it["kind"] == kind && name_of(it) == name).context(kind.to_owned())
    };
    let mut rules = items(&find("PrometheusRule", "berth")?["spec"]["groups"][0]["rules"]).iter();
    let alert =
        text(&rules.find(|rule| rule["alert"] == "BerthSchedulerVersionSkew").context("no such alert")?["expr"]);

    let berth = cluster.prepare_berth("")?;
    berth.install(&berth.manifests()?)?;
    cluster.apply(include_str!("../../../deploy/rbac.yaml"))?;
    berth.set_kubeconfig(kubeconfig_of(&cluster, "berth")?);
    let pod = &find("Deployment", "berth-scheduler")?["spec"]["template"];
    let pod =
        cluster.create(&objects::pods("berth-system"), &with(pod.clone(), json!({"metadata": {"name": "old"}})))?;
    berth.start()?;

    let (port, certs) = (Port::reserve()?, &berth.cert_dir);
    let scrape = json!({
        "job_name": "berth", "scheme": "https", "scrape_interval": "1s",
        "tls_config": {"ca_file": certs.join("ca.crt"), "cert_file": certs.join("client.crt"), "key_file": certs.join("client.key")},
        "static_configs": [{"targets": [berth.url.trim_start_matches("https://")]}],
    });
    std::fs::write(
        cluster.workspace().directory().join("prometheus.yml"),
        json!({"scrape_configs": [scrape]}).to_string(),
    )?;
    let mut command = cluster.workspace().local_command(PROMETHEUS.find_or_install("prometheus", BERTH.as_ref())?);
    command.arg(format!("--web.listen-address={}", port.address));
    let prometheus = cluster.workspace().process("prometheus");
    prometheus.spawn(command)?;
    cluster.wait_until("the alert to hold", || Ok(query(port.address, alert)? == older.to_string()))?;
    cluster.wait_until("an event on the scheduler's pod", || {
        Ok(cluster.list("/api/v1/namespaces/berth-system/events?fieldSelector=reason=SchedulerVersionSkew")?.len() == 1)
    })?;

    cluster.force_delete(&objects::pod_path(&pod))?;
    berth.restart()?;
    let is_clear = format!("absent({alert}) and on () berth_kubernetes_minor_version");
    cluster.wait_until("the alert to end", || Ok(query(port.address, &is_clear)? == "1"))
}
