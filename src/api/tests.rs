//! Seeded properties of the parsers that read users' text.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::config::{Config, parse_duration};
use super::cpu_set::CpuSet;
use super::validate::syntax;

const CONFIG: &str = r#"
apiVersion: config.kueue.x-k8s.io/v1beta1
kind: Configuration
health: {healthProbeBindAddress: ":8081"}
tls: {minVersion: VersionTLS12}
featureGates: {MultiKueue: false}
leaderElection: {leaderElect: true, leaseDuration: 1m30s}
waitForPodsReady: {enable: true, requeuingStrategy: {backoffLimitCount: 3}}
fairSharing: {enable: true}
integrations: {frameworks: [batch/job], externalFrameworks: [Foo.v1.example.com]}
resources: {transformations: [{input: a.com/b, outputs: {cpu: 500m}}]}
berth: {exemptNamespaces: [cni], requireReport: {matchExpressions: [{key: pool, operator: Exists}]}}
"#;

fn damaged(rng: &mut Rng, text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=characters.len());
        let end = characters.len().min(at + rng.usize(..3));
        characters.splice(at..end, rng.choice("09-+.,:/{}[]&*\"\n éµ\u{feff}\0".chars().collect::<Vec<_>>()));
    }
    characters.into_iter().collect()
}

#[test]
fn a_duration_is_the_sum_of_its_parts() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let units = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
        let parts: Vec<_> =
            units.into_iter().map(|unit| (rng.u64(..10_000), unit)).filter(|(count, _)| *count < 5000).collect();
        let text: String = parts.iter().map(|(count, (unit, _))| format!("{count}{unit}")).collect();
        let sum = Duration::from_millis(parts.iter().map(|(count, (_, milliseconds))| count * milliseconds).sum());
        assert_eq!(parse_duration(&text).ok(), Some(sum).filter(|_| !parts.is_empty()), "{text}");
        if let Err(error) = parse_duration(&damaged(&mut rng, &text)) {
            assert!(error.contains("; "), "no way out in {error:?}");
        }
    }
}

#[test]
fn a_cpu_list_that_can_be_read_reads_back_as_it_is_written() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let max_id = rng.u32(1..600);
        let set: CpuSet = (0..rng.usize(..40)).map(|_| rng.u32(..max_id)).collect();
        assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
        if let Ok(other) = damaged(&mut rng, &set.to_string()).parse::<CpuSet>() {
            assert_eq!(other.to_string().parse::<CpuSet>().unwrap(), other);
        }
    }
}

#[test]
fn each_kind_of_name_is_also_the_next_wider_kind() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let text = damaged(&mut rng, "ab-1");
        let valid = |rule: fn(&str) -> Result<(), String>| rule(&text).is_ok();
        assert!(!valid(syntax::dns_label) || (valid(syntax::subdomain) && valid(syntax::label_value)), "{text:?}");
        assert!(!valid(syntax::label_value) || valid(syntax::qualified_name), "{text:?}");
    }
}

#[test]
fn a_damaged_configuration_is_read_or_refused_and_never_panics() {
    let mut rng = Rng::with_seed(4);
    Config::parse(CONFIG).unwrap();
    let refused = (0..1000).filter(|_| Config::parse(&damaged(&mut rng, CONFIG)).is_err()).count();
    assert!((500..1000).contains(&refused), "{refused}");

    let whole: Value = serde_saphyr::from_str(CONFIG).unwrap();
    for _ in 0..2000 {
        let mut file = whole.clone();
        let mut field = &mut file;
        while let Some(key) =
            field.as_object().and_then(|map| rng.choice(map.keys()).cloned()).filter(|_| rng.u8(..4) > 0)
        {
            field = &mut field[key];
        }
        *field = rng
            .choice([json!(null), json!(-1), json!(1e300), json!("é"), json!([[]]), json!({"": {}}), json!(true)])
            .unwrap();
        if let Err(error) = Config::from_document(file) {
            assert!(error.to_string().contains(": "), "no field in {error}");
        }
    }
}
