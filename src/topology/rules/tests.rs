//! Assignments under rules, on nodes of 4 CPUs and for pods of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, from_value, json};

use super::{PodSetRules, ReviewScope};
use crate::api::kueue::HOSTNAME_LABEL as HOST;
use crate::api::pod::PodTemplateView;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::{Amount, NamespacedName};
use crate::topology::*;

/// A node's zone is the first character of its name, and its rack the first two.
const NODES: [&str; 6] = ["ax1", "ax2", "ay1", "bx1", "bx2", "bx3"];

fn key(name: &str) -> NamespacedName {
    NamespacedName { namespace: "team".into(), name: name.into() }
}

fn domain<'a>(node: &'a str, level: &str) -> &'a str {
    &node[..["zone", "rack", HOST].iter().position(|own| *own == level).unwrap() + 1]
}

fn set_node(cache: &mut TasCache, name: &str, templates: &[Value]) {
    let labels = ["zone", "rack", HOST].map(|level| (level, domain(name, level))).into_iter().collect();
    let allocatable = [("cpu".into(), Amount::from_units(4))].into_iter().collect();
    let facts = NodeFacts { name: name.into(), labels, allocatable, ready: true, ..NodeFacts::default() };
    let (mut usage, mut pods) = (NodeUsage::default(), Vec::new());
    for mut pod in templates.iter().cloned() {
        json_patch::merge(&mut pod, &json!({"metadata": {"namespace": "team"}, "spec": {"nodeName": name}}));
        let pod = PodInfo::of(&from_value(pod).unwrap());
        usage.add(&pod.facts);
        pods.push(Arc::new(pod));
    }
    let mut update = TasUpdate::default();
    let snapshot = NodeSnapshot::new(facts, FreeCapacity::new(usage, KubeletView::Unreported), None, pods);
    update.set_node(name.into(), Some(Arc::new(snapshot)));
    cache.apply(update);
}

/// Each zone, rack and host has a claim of its name, whose volume is there.
fn cluster() -> TasCache {
    let (mut cache, mut update) = (TasCache::default(), TasUpdate::default());
    for node in NODES {
        set_node(&mut cache, node, &[]);
        for level in ["zone", "rack", HOST] {
            let terms =
                json!([{"matchExpressions": [{"key": level, "operator": "In", "values": [domain(node, level)]}]}]);
            let volume = from_value(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}));
            update.set_claim(key(domain(node, level)), VolumeAffinity::of(&volume.unwrap()).map(Arc::new));
        }
    }
    cache.apply(update);
    cache
}

fn template(app: &str, rules: &[Value]) -> Value {
    let mut spec = json!({"containers": [{"resources": {"requests": {"cpu": 1}}}]});
    rules.iter().for_each(|rule| json_patch::merge(&mut spec, rule));
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

fn term(kind: &str, app: &str, level: &str) -> Value {
    let term = json!({"topologyKey": level, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn near(app: &str, level: &str) -> Value {
    term("podAffinity", app, level)
}

fn apart(app: &str, level: &str) -> Value {
    term("podAntiAffinity", app, level)
}

fn spread(level: &str, fields: Value) -> Value {
    let selector = json!({"matchLabels": {"app": "own"}});
    let mut rule =
        json!({"topologyKey": level, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    json_patch::merge(&mut rule, &fields);
    json!({"topologySpreadConstraints": [rule]})
}

fn request(name: &str, count: u32, required: Option<&str>, template: Value, own_claims: &[&str]) -> TasRequest {
    let view: PodTemplateView = from_value(template).unwrap();
    let own_claims = own_claims.iter().map(|claim| vec![(*claim).into()]).collect();
    let rules = PodSetRules { namespace: "team".into(), own_claims, ..PodSetRules::of_template(&view, count) };
    let facts = PodFacts::parse(&view.spec, None).unwrap();
    let levels = ["zone", "rack", HOST].map(Into::into).into();
    TasRequest {
        name: name.into(),
        namespace: "team".into(),
        count,
        requirements: Arc::new(PodRequirements {
            facts,
            wants_one_numa_node: false,
            rules: rules.finish(true),
            ..Default::default()
        }),
        constraints: Arc::new(TopologyConstraints::of(Some(&from_value(json!({"required": required})).unwrap()), None)),
        topology: Arc::new(FlavorTopology {
            flavor: "f".into(),
            topology: "t".into(),
            labels: Default::default(),
            levels,
        }),
    }
}

/// Each pod's node, with a bar between pod sets.
fn place(cache: &TasCache, requests: &[TasRequest]) -> String {
    let Some(found) = cache.snapshot().find_assignment(requests) else {
        return if cache.fits_when_empty(requests) { "waits" } else { "never" }.into();
    };
    let nodes = |request: &TasRequest| {
        let domains = found.domains(&request.name).iter();
        domains.flat_map(|(path, pods)| vec![path.0[0].1.as_str(); *pods as usize]).collect::<Vec<_>>().join(" ")
    };
    requests.iter().map(nodes).collect::<Vec<_>>().join(" | ")
}

fn admit(cache: &mut TasCache, name: &str, request: TasRequest) -> String {
    let requests = [request];
    let (nodes, found) = (place(cache, &requests), cache.snapshot().find_assignment(&requests).unwrap());
    let [TasRequest { name: set, requirements, count, .. }] = requests;
    let domains = found.domains(&set).to_vec();
    let set =
        GangPodSet { name: set, requirements, priority: 0, remaining: count, domains, group: None, spread_group: None };
    let mut update = TasUpdate::default();
    update.set_gang(key(name), Gang::new(vec![set]), Some(&found));
    cache.apply(update);
    nodes
}

#[test]
fn each_rule_changes_the_assignment_as_the_scheduler_would_need() {
    let mut cache = cluster();
    set_node(&mut cache, "bx2", &[template("db", &[apart("noisy", "rack")])]);
    let claim = |name: &str| json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
    let port = json!({"containers": [{"resources": {"requests": {"cpu": 1}}, "ports": [{"hostPort": 80}]}]});
    let (rack, anywhere) = (Some("rack"), None);
    let cases = [
        (2, rack, json!({}), "ay1 ay1"),
        (2, rack, claim("bx3"), "bx3 bx3"),
        (2, rack, claim("unbound"), "ay1 ay1"),
        (5, rack, claim("bx3"), "never"),
        (4, rack, claim("bx2"), "waits"),
        (2, rack, port, "ax1 ax2"),
        (3, rack, apart("own", HOST), "bx1 bx2 bx3"),
        (4, rack, apart("own", HOST), "never"),
        (2, anywhere, apart("own", "zone"), "ax1 bx1"),
        (2, rack, apart("own", "zone"), "never"),
        (9, rack, apart("db", HOST), "waits"),
        (2, rack, near("db", "zone"), "bx2 bx2"),
        (2, rack, near("absent", "zone"), "waits"),
        (9, anywhere, near("own", "rack"), "bx1 bx1 bx1 bx1 bx2 bx2 bx2 bx3 bx3"),
        (5, anywhere, near("own", HOST), "never"),
        (4, anywhere, spread("zone", json!({})), "ax1 ax1 bx2 bx2"),
        (4, rack, spread(HOST, json!({})), "ay1 ay1 ay1 ay1"),
        (6, rack, spread(HOST, json!({})), "ax1 ax1 ax1 ax2 ax2 ax2"),
        (3, rack, spread(HOST, json!({"nodeAffinityPolicy": "Ignore"})), "bx1 bx2 bx3"),
        (3, anywhere, spread("zone", json!({"minDomains": 3})), "never"),
        (2, anywhere, spread("zone", json!({"matchLabelKeys": ["revision"]})), "ax1 bx2"),
        (2, anywhere, spread("zone", json!({"whenUnsatisfiable": "ScheduleAnyway"})), "bx2 bx2"),
        (1, anywhere, spread("missing", json!({})), "never"),
    ];
    for (count, required, rule, expected) in cases {
        let requests = [request("main", count, required, template("own", std::slice::from_ref(&rule)), &[])];
        assert_eq!(place(&cache, &requests), expected, "{count} {rule}");
    }
    assert_eq!(place(&cache, &[request("main", 9, rack, template("noisy", &[]), &[])]), "waits");
}

#[test]
fn pods_with_volumes_of_their_own_go_first_by_how_little_choice_they_have() {
    let cases: [(u32, _, &[&str], _); 5] = [
        (3, Some("rack"), &["bx3", "bx1"], "bx1 bx1 bx3"),
        (2, Some("rack"), &["ax1", "bx1"], "never"),
        (2, None, &["ax1", "bx1"], "ax1 bx1"),
        (5, Some("rack"), &["a", "ax1", "ax1", "ax1", "ax1"], "ax1 ax1 ax1 ax1 ax2"),
        (1, None, &["bx2"], "bx2"),
    ];
    for (count, required, claims, expected) in cases {
        assert_eq!(place(&cluster(), &[request("main", count, required, template("own", &[]), claims)]), expected);
    }
}

#[test]
fn pod_sets_that_need_each_other_are_placed_in_an_order_and_a_domain_that_work() {
    let launcher = request("launcher", 1, None, template("launcher", &[near("own", HOST)]), &[]);
    let workers = request("workers", 2, None, template("own", &[]), &[]);
    assert_eq!(place(&cluster(), &[launcher, workers]), "ax1 | ax1 ax1");

    let together = |name, count| request(name, count, None, template("own", &[near("own", "rack")]), &[]);
    assert!(place(&cluster(), &[together("master", 1), together("workers", 9)]).starts_with("bx1 | bx1"));
}

#[test]
fn pods_that_are_admitted_and_have_yet_to_come_count_like_those_that_run() {
    let one = |app, rules: &[Value]| request("main", 1, None, template(app, rules), &[]);
    for (rule, expected) in [(apart("own", "zone"), ["ax1", "bx1"]), (spread("rack", json!({})), ["ax1", "ay1"])] {
        let mut cache = cluster();
        assert_eq!(["p", "q"].map(|name| admit(&mut cache, name, one("own", std::slice::from_ref(&rule)))), expected);
    }
    let mut cache = cluster();
    admit(&mut cache, "db", one("db", &[apart("noisy", "zone")]));
    assert_eq!(place(&cache, &[one("noisy", &[])]), "bx1");
    let mut snapshot = cache.snapshot();
    snapshot.set_removed_gangs([key("db")].into());
    assert_eq!(snapshot.find_assignment(&[one("noisy", &[])]).unwrap().domains("main")[0].0.0[0].1, "ax1");
}

#[test]
fn a_shortfall_names_the_rule() {
    let mut cache = cluster();
    set_node(&mut cache, "bx2", &[template("db", &[])]);
    let shortfall = cache.shortfall(&[request("main", 9, Some("rack"), template("own", &[apart("db", "zone")]), &[])]);
    let reason = crate::model::reason::QueueReason::NoRoom {
        shortfall: Box::new(shortfall.unwrap()),
        quota_is_lent: false,
        at: Default::default(),
    };
    let message = reason.to_string();
    assert!(
        message.contains("9 pods in one rack, ") && message.contains(", within the limits of its pod anti-affinity."),
        "{message}"
    );
    assert!(message.ends_with("3 of 6 nodes were excluded: ruled out by pod anti-affinity (3)."), "{message}");
}

/// Against a direct reading of the rules, while pods come and go under the caches.
#[test]
fn with_one_rule_a_place_is_found_exactly_when_one_exists_and_its_review_agrees() {
    let (mut rng, mut cache, mut outcomes) = (Rng::with_seed(7), cluster(), [0; 2]);
    let mut others = BTreeMap::<&str, Vec<&str>>::new();
    for round in 0..600 {
        let node = rng.choice(NODES).unwrap();
        let apps: Vec<_> = (0..rng.usize(..5)).map(|_| if rng.u8(..8) == 0 { "own" } else { "other" }).collect();
        set_node(&mut cache, node, &apps.iter().map(|app| template(app, &[])).collect::<Vec<_>>());
        others.insert(node, apps);
        let (kind, level, count) = (rng.usize(..3), rng.choice(["zone", "rack", HOST]).unwrap(), rng.usize(1..4));
        let rule = [apart("own", level), near("own", level), spread(level, json!({"nodeAffinityPolicy": "Ignore"}))];
        let required = rng.choice([None, Some("zone"), Some("rack")]).unwrap();
        let is_valid = |nodes: &[&str]| {
            let added =
                |node: &str, level| nodes.iter().filter(|own| domain(own, level) == domain(node, level)).count();
            let there =
                others.iter().flat_map(|(node, apps)| apps.iter().filter(|app| **app == "own").map(move |_| node));
            let existing = |node: &str| there.clone().filter(|own| domain(own, level) == domain(node, level)).count();
            let least = NODES.iter().map(|node| existing(node) + added(node, level)).min().unwrap();
            nodes.iter().all(|node| {
                let holds = match kind {
                    0 => existing(node) + added(node, level) == 1,
                    1 => existing(node) > 0 || (there.clone().count() == 0 && added(node, level) == count),
                    _ => existing(node) + added(node, level) <= least + 1,
                };
                let fits = others.get(node).map_or(0, Vec::len) + added(node, HOST) <= 4;
                holds && fits && required.is_none_or(|required| added(node, required) == count)
            })
        };
        let choice =
            |number: usize| (0..count).map(|pod| NODES[number / 6_usize.pow(pod as u32) % 6]).collect::<Vec<_>>();
        let exists = (0..6_usize.pow(count as u32)).any(|number| is_valid(&choice(number)));
        let requests = [request("main", count as u32, required, template("own", &rule[kind..=kind]), &[])];
        assert_eq!(cache.snapshot().find_assignment(&requests).is_some(), exists, "{round}: {} {others:?}", rule[kind]);
        outcomes[usize::from(exists)] += 1;
        if exists {
            let (mut admitted, [request]) = (cache.clone(), requests);
            let nodes = admit(&mut admitted, "w", request);
            assert!(is_valid(&nodes.split(' ').collect::<Vec<_>>()), "{round}: {nodes} {} {others:?}", rule[kind]);
            let scope = ReviewScope { after_termination: true, knows_all_pod_sets: true };
            assert_eq!(admitted.ruled_out((&key("w"), &"main".into()), scope), BTreeMap::new(), "{round}");
        }
    }
    assert!(outcomes.iter().all(|rounds| *rounds > 50), "{outcomes:?}");
}
