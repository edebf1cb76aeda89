use std::time::Duration;

use super::*;

const HEADER: &str = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n";

fn parse(body: &str) -> Result<Config, ConfigError> {
    Config::parse(&format!("{HEADER}{body}")).map(|(config, _)| config)
}

fn parse_v1beta1(body: &str) -> Config {
    Config::parse(&format!("{}{body}", HEADER.replace("v1beta2", "v1beta1"))).unwrap().0
}

#[test]
fn a_bare_header_and_emptied_sections_give_the_defaults() {
    assert_eq!(parse("").unwrap(), Config::default());
    assert_eq!(parse("berth:\nresources:\nfairSharing:\nmultiKueue: {}\n").unwrap(), Config::default());
    assert!(Config::default().integrations.enables("batch/job"));
}

#[test]
fn durations_read_as_in_go() {
    for (text, millis) in [("0", 0), ("0s", 0), ("90s", 90_000), ("1h30m", 5_400_000), ("1.5h", 5_400_000), ("5ms", 5)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "5", "-1s", "1d", "PT5M", "5 minutes", "h", "99999999999999999999h", "9999999h"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn the_recovery_timeout_follows_the_timeout_unless_set() {
    let recovery =
        |fields| parse(&format!("waitForPodsReady: {{{fields}}}")).unwrap().wait_for_pods_ready.recovery_timeout();
    assert_eq!(recovery("timeout: 2m"), Some(Duration::from_mins(2)));
    assert_eq!(recovery("timeout: 2m, recoveryTimeout: 1m"), Some(Duration::from_mins(1)));
    assert_eq!(recovery("timeout: 2m, recoveryTimeout: 0s"), None);
}

#[test]
fn the_gate_that_disables_waiting_for_pods_overrides_its_section() {
    let config =
        parse("featureGates: {DisableWaitForPodsReady: true}\nwaitForPodsReady: {blockAdmission: true}").unwrap();
    assert!(config.wait_for_pods_ready.is_disabled && !config.wait_for_pods_ready.block_admission);
}

#[test]
fn v1beta1_has_its_own_switches_and_defaults() {
    let on = parse_v1beta1("waitForPodsReady: {enable: true}\nfairSharing: {enable: true}\n");
    assert_eq!(on.wait_for_pods_ready.timeout, Duration::from_mins(5));
    assert!(on.wait_for_pods_ready.block_admission);
    assert_eq!(on.fair_sharing.unwrap().preemption_strategies.len(), 2);
    let off = parse_v1beta1("waitForPodsReady: {timeout: 1s}\nfairSharing: {enable: false}\n");
    assert_eq!(off, Config::default());
}

#[test]
fn ignored_settings_load_with_a_notice_each() {
    let (config, notices) = Config::parse(&format!(
        "{HEADER}{}",
        "webhook: {port: 9443}\nmetrics: {bindAddress: ':8443', enableClusterQueueResources: true}\n\
         integrations: {frameworks: [batch/job, pod]}\nfeatureGates: {PartialAdmission: true, MultiKueue: false, \
         TopologyAwareScheduling: true, TASFailedNodeReplacement: true, TASBalancedPlacement: false, \
         WorkloadPriorityClassDefaulting: false}\ntls: {cipherSuites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]}",
    ))
    .unwrap();
    let subjects: Vec<_> = notices.iter().filter_map(|notice| notice.split([' ', ':']).next()).collect();
    assert_eq!(subjects, ["webhook", "metrics.bindAddress", "tls.cipherSuites"]);
    assert_eq!(config.features, Features { default_priority_class: false, ..Features::default() });
    assert!(config.metrics.enable_cluster_queue_resources);
}

#[test]
fn every_refusal_names_its_field() {
    for (body, expected) in [
        ("manageJobs: true", "unknown field `manageJobs`"),
        ("berth: {shadwo: true}", "berth.shadwo"),
        ("webhook: {prot: 1}", "webhook.prot: unknown field"),
        ("waitForPodsReady: {enable: true}", "waitForPodsReady.enable"),
        ("waitForPodsReady: {timeout: 5}", "waitForPodsReady.timeout: \"5\" is not a duration"),
        ("waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}", "requeuingStrategy.backoffLimitCount"),
        ("multiKueue: {origin: a}", "multiKueue: berth does not offer MultiKueue"),
        ("resources: {deviceClassMappings: [{name: a}]}", "list 1 to 8 DeviceClasses"),
        ("resources: {transformations: [{input: cpu}, {input: cpu}]}", "transformations[1].input"),
        ("resources: {transformations: [{input: cpu, outputs: {a: lots}}]}", "transformations[0].outputs[a]"),
        ("resources: {quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]}", "excludeResourcePrefixes"),
        ("fairSharing: {}", "fairSharing.preemptionStrategies"),
        ("admissionFairSharing: {resourceWeights: {cpu: -1}}", "resourceWeights[cpu]"),
        ("featureGates: {PartialAdmission: false}", "featureGates.PartialAdmission"),
        ("featureGates: {TopologyAwareScheduling: false}", "featureGates.TopologyAwareScheduling"),
        ("featureGates: {TASBalancedPlacement: true}", "featureGates.TASBalancedPlacement"),
        ("featureGates: {MultiKueue: 1}", "featureGates.MultiKueue: must be true or false"),
        ("featureGates: [MultiKueue]", "featureGates: must map"),
        ("features: {}", "unknown field `features`"),
        ("waitForPodsReady: {unscheduledTimeout: 1m}", "waitForPodsReady.unscheduledTimeout: berth has one"),
        ("tls: {minVersion: VersionTLS11}", "tls.minVersion"),
        ("tls: {minversion: VersionTLS13}", "tls.minversion"),
        ("tls: {cipherSuites: [TLS_AES_128_GCM_SHA256, TLS_RSA_WITH_RC4_128_SHA]}", "cipherSuites[1]: berth does not"),
        ("tls: {minVersion: VersionTLS13, cipherSuites: [TLS_AES_128_GCM_SHA256]}", "minVersion rules out"),
        ("tls: {curvePreferences: [29, 4588]}", "tls.curvePreferences[1]: berth does not have the group 4588"),
        ("integrations: {frameworks: [batch/jobs]}", "integrations.frameworks[0]"),
        ("integrations: {externalFrameworks: [Foo]}", "Kind.version.group"),
        ("integrations: {frameworks: [deployment], externalFrameworks: [Deployment.v1.apps]}", "keep one of the two"),
        ("berth: {requireReport: {matchLabel: {a: b}}}", "berth.requireReport.matchLabel"),
        ("managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}", "matchExpressions[0].values"),
        ("berth: {exemptNamespaces: [Bad_Name]}", "berth.exemptNamespaces[0]"),
        ("berth: {reportTimeoutSeconds: 0}", "berth.reportTimeoutSeconds"),
        ("leaderElection: {renewDeadline: 20s}", "renewDeadline < leaseDuration"),
        ("---\nkind: Other", "2 YAML documents"),
        ("berth: [", "not valid YAML"),
    ] {
        let error = parse(body).expect_err(body).to_string();
        assert!(error.contains(expected), "{body}: {error}");
    }
    assert!(Config::parse("- a").unwrap_err().to_string().contains("kind: must be Configuration"));
    assert!(Config::parse(&"[".repeat(100_000)).is_err());
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = format!("{HEADER}berth:\n  shadow: true\n");
    let json = r#"{"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "berth": {"shadow": true}}"#;
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let forms = [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("# comment\n---\n---\n{clean}---\n").into_bytes(),
        json.into(),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for form in forms {
        std::fs::write(&file, &form).unwrap();
        assert!(Config::load(file.path()).unwrap().0.berth.shadow, "{form:?}");
    }
}
