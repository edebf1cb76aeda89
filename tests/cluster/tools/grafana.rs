//! Every query of the Grafana dashboard, asked of a real Prometheus.

use super::browser::http;
use super::*;
use crate::harness::objects::text;
use crate::queues::metrics::PROMETHEUS;
use berth::sandbox::Port;

const DASHBOARD: &str = include_str!("../../../deploy/grafana-dashboard.json");

#[test]
fn every_query_finds_series_with_the_labels_that_its_legend_names() -> Result<()> {
    let (fixture, port) = (new_fixture("grafana", [NodeSpec::small("grafana-1")])?, Port::reserve()?);
    let (directory, certs) = (fixture.workspace().directory(), &fixture.berth().cert_dir);
    let scrape = json!({
        "job_name": "berth", "scheme": "https", "scrape_interval": "1s",
        "tls_config": {"ca_file": certs.join("ca.crt"), "cert_file": certs.join("client.crt"), "key_file": certs.join("client.key")},
        "static_configs": [{"targets": [fixture.berth().url.trim_start_matches("https://")]}],
    });
    std::fs::write(directory.join("prometheus.yml"), json!({"scrape_configs": [scrape]}).to_string())?;
    let mut command = fixture.workspace().local_command(PROMETHEUS.find_or_install("prometheus", BERTH.as_ref())?);
    command.arg(format!("--web.listen-address={}", port.address));
    let prometheus = fixture.workspace().process("prometheus");
    prometheus.spawn(command)?;

    // One job borrows and is drained. The next has a pod that fits no NUMA node, and the last waits for quota.
    let shared = json!({"cohortName": "grafana"});
    fixture.apply(&list(
        &[
            queue(&fixture, "grafana", 10, shared.clone()),
            queue(&fixture, "lender", 6, shared),
            vec![job(&fixture, "drained", "grafana", 1, 11)],
        ]
        .concat(),
    ))?;
    await_why(&fixture, fixture.kubeconfig(), "job/drained", "drained-")?;
    run(&fixture, &["drain", "job/drained"])?;
    fixture.apply(&job(&fixture, "wide", "grafana", 3, 5).to_string())?;
    fixture.await_counts(2, 1, "2 and 3 are free")?;
    fixture.apply(&job(&fixture, "late", "grafana", 1, 5).to_string())?;

    let query_series = |query: &str| -> Result<Vec<Value>> {
        let query = query.replace("$__rate_interval", "1m").replace("$cluster_queue", "grafana|lender");
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        fixture.wait_for(&format!("series for {query}"), || {
            let Ok((status @ ..500, body)) =
                http("GET", &format!("http://{}/api/v1/query?query={encoded}", port.address), &[], String::new())
            else {
                return Ok(None);
            };
            ensure!(status == 200, "{query}: {body}");
            Ok(serde_json::from_str::<Value>(&body)?["data"]["result"].as_array().filter(|it| !it.is_empty()).cloned())
        })
    };
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let panels = dashboard["panels"].as_array().unwrap();
    let targets: Vec<_> = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten().collect();
    assert!(targets.len() >= 15);
    for target in targets {
        let (series, legend) = (query_series(text(&target["expr"]))?, text(&target["legendFormat"]));
        for label in legend.split("{{").filter_map(|part| Some(part.split_once("}}")?.0)) {
            assert!(series[0]["metric"][label].is_string(), "no {label} from {target}");
        }
    }
    let variable = text(&dashboard["templating"]["list"][1]["query"]);
    let (metric, label) = variable.trim_start_matches("label_values(").trim_end_matches(')').split_once(", ").unwrap();
    assert!(query_series(metric)?[0]["metric"][label].is_string());
    for (title, value) in
        [("Jobs waiting", "1"), ("Jobs running", "1"), ("Borrowed quota", "5"), ("Quota in use", "1.5")]
    {
        let panel = panels.iter().find(|panel| panel["title"] == title).unwrap();
        query_series(&format!("({}) == {value}", text(&panel["targets"][0]["expr"])))?;
    }
    prometheus.kill();
    Ok(())
}
