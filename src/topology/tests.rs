//! Packing on nodes that are judged by totals, where each pod requests whole CPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::api::kueue::{HOSTNAME_LABEL, TopologyRequest};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;
use crate::model::{Amount, Name};

const LEVELS: [&str; 3] = ["zone", "rack", HOSTNAME_LABEL];

/// From nodes such as `a/r1/n1=3`: zone, rack, host and CPUs.
fn cache_of(nodes: &str) -> TasCache {
    let mut cache = TasCache::default();
    for node in nodes.split_whitespace() {
        set_node(&mut cache, node);
    }
    cache
}

fn set_node(cache: &mut TasCache, node: &str) {
    let (path, cpus) = node.split_once('=').unwrap();
    let name = Name::new(path.rsplit('/').next().unwrap());
    let facts = NodeFacts {
        name: name.clone(),
        labels: LEVELS.iter().zip(path.split('/')).filter(|(_, value)| !value.is_empty()).collect(),
        allocatable: [("cpu".into(), Amount::from_units(cpus.parse::<u32>().unwrap()))].into_iter().collect(),
        ready: true,
        ..NodeFacts::default()
    };
    let capacity = FreeCapacity::new(NodeUsage::default(), KubeletView::Unreported);
    apply_node(cache, name, Some(Arc::new(NodeSnapshot::new(facts, capacity, None, Vec::new()))));
}

fn apply_node(cache: &mut TasCache, name: Name, snapshot: Option<Arc<NodeSnapshot>>) {
    let mut update = TasUpdate::default();
    update.set_node(name, snapshot);
    cache.apply(update);
}

fn apply_gang(cache: &mut TasCache, name: &str, gang: Option<Gang>, assignment: Option<&TasAssignment>) {
    let mut update = TasUpdate::default();
    update.set_gang(key(name), gang, assignment);
    cache.apply(update);
}

/// `constraints` has the fields of a topology request, and `spread` and `peers` for berth's annotations.
fn request(name: &str, count: u32, cpus: u32, constraints: &Value) -> TasRequest {
    let spec = json!({"containers": [{"resources": {"requests": {"cpu": cpus}}}]});
    let facts = PodFacts::parse(&serde_json::from_value(spec).unwrap(), None).unwrap();
    let request: TopologyRequest = serde_json::from_value(constraints.clone()).unwrap();
    let annotations = [("spread", "berth.dev/spread-topology"), ("peers", "berth.dev/spread-group")];
    let annotations =
        annotations.iter().filter_map(|(field, key)| Some((key.to_string(), constraints[field].as_str()?.to_owned())));
    let levels = LEVELS[..constraints["depth"].as_u64().unwrap_or(3) as usize].iter().map(Name::new).collect();
    TasRequest {
        name: name.into(),
        namespace: "team".into(),
        count,
        requirements: Arc::new(PodRequirements { facts, ..PodRequirements::default() }),
        constraints: Arc::new(TopologyConstraints::of(Some(&request), Some(&annotations.collect()))),
        topology: Arc::new(FlavorTopology {
            flavor: "f".into(),
            topology: "t".into(),
            labels: Default::default(),
            levels,
        }),
    }
}

/// As `n1=3 n2=2`, with a bar between pod sets.
fn describe(assignment: Option<TasAssignment>, requests: &[TasRequest]) -> String {
    let Some(assignment) = assignment else { return "waits".into() };
    let domain = |(path, pods): &(DomainPath, u32)| format!("{}={pods}", path.0.last().unwrap().1);
    let sets = requests
        .iter()
        .map(|request| assignment.domains(&request.name).iter().map(domain).collect::<Vec<_>>().join(" "));
    sets.collect::<Vec<_>>().join(" | ")
}

fn place(cache: &TasCache, count: u32, constraints: &Value) -> String {
    let requests = [request("main", count, 1, constraints)];
    describe(cache.snapshot().find_assignment(&requests), &requests)
}

fn key(name: &str) -> NamespacedName {
    NamespacedName { namespace: "team".into(), name: name.into() }
}

/// The gang that an admission of these requests would make now.
fn assign(cache: &TasCache, requests: &[TasRequest]) -> (Gang, TasAssignment) {
    let assignment = cache.snapshot().find_assignment(requests).unwrap();
    let sets = requests.iter().map(|request| GangPodSet {
        name: request.name.clone(),
        requirements: request.requirements.clone(),
        priority: 0,
        remaining: request.count,
        domains: assignment.domains(&request.name).to_vec(),
        group: request.constraints.group.clone(),
        spread_group: request.constraints.spread_group.clone(),
    });
    (Gang::new(sets.collect()).unwrap(), assignment)
}

fn admit(cache: &mut TasCache, name: &str, requests: &[TasRequest]) -> String {
    let (gang, assignment) = assign(cache, requests);
    apply_gang(cache, name, Some(gang), Some(&assignment));
    describe(Some(assignment), requests)
}

fn sliced(mut constraints: Value, level: &str, size: u32) -> Value {
    json_patch::merge(&mut constraints, &json!({"podSetSliceRequiredTopology": level, "podSetSliceSize": size}));
    constraints
}

#[test]
fn each_mode_picks_the_domains_that_kueue_does() {
    let cache = cache_of("a/r1/n1=3 a/r1/n2=3 a/r2/n3=4 a/r2/n4=2 a/r2/n5=1");
    let (required, anywhere) = (json!({"required": "rack"}), json!({"unconstrained": true}));
    for (count, constraints, expected) in [
        (5, &required, "n1=3 n2=2"),
        (8, &required, "waits"),
        (8, &json!({"preferred": "rack"}), "n1=3 n3=4 n5=1"),
        (2, &anywhere, "n4=2"),
        (5, &anywhere, "n1=2 n4=2 n5=1"),
        (6, &sliced(required.clone(), HOSTNAME_LABEL, 2), "n3=4 n4=2"),
        (5, &sliced(required.clone(), HOSTNAME_LABEL, 2), "n3=4 n4=1"),
        (12, &sliced(json!({}), "rack", 6), "n1=3 n2=3 n3=3 n4=2 n5=1"),
        (8, &json!({"preferred": "rack", "depth": 2}), "r1=1 r2=7"),
    ] {
        assert_eq!(place(&cache, count, constraints), expected, "{count} of {constraints}");
    }
}

#[test]
fn inside_a_slice_the_fullest_hosts_are_filled_first() {
    let cache = cache_of("a/r1/n1=6 a/r1/n2=8 a/r2/n3=2 a/r2/n4=8");
    let layers = json!([{"topology": "rack", "size": 8}, {"topology": HOSTNAME_LABEL, "size": 4}]);
    assert_eq!(place(&cache, 16, &sliced(json!({"required": "zone"}), "rack", 8)), "n1=6 n2=2 n3=2 n4=6");
    let layered = json!({"required": "zone", "podsetSliceRequiredTopologyConstraints": layers});
    assert_eq!(place(&cache, 16, &layered), "n1=4 n2=4 n4=8");
}

#[test]
fn a_spread_is_even_and_packed_inside_each_domain() {
    let cache = cache_of("a/r1/n1=2 a/r2/n2=2 a/r2/n3=2 b/r3/n4=4 c/r4/n5=1");
    for (count, constraints, expected) in [
        (3, json!({"spread": "zone"}), "n1=1 n4=1 n5=1"),
        (7, json!({"spread": "zone", "required": "rack"}), "n2=2 n3=1 n4=3 n5=1"),
        (10, json!({"spread": "zone", "required": "rack"}), "waits"),
        (4, json!({"spread": "rack", "required": "zone"}), "n1=2 n2=2"),
        (4, sliced(json!({"spread": "zone"}), HOSTNAME_LABEL, 2), "n1=2 n4=2"),
    ] {
        assert_eq!(place(&cache, count, &constraints), expected, "{count} of {constraints}");
    }
}

#[test]
fn replicas_are_spread_together_and_wait_rather_than_share_one_zone() {
    let (mut cache, constraints) = (cache_of("a/r1/n1=9 b/r2/n2=2"), json!({"spread": "zone", "peers": "web"}));
    let replica = [request("main", 1, 1, &constraints)];
    assert_eq!(
        ["1", "2", "3", "4", "5"].map(|name| admit(&mut cache, name, &replica)),
        ["n1=1", "n2=1", "n1=1", "n2=1", "n1=1"]
    );
    assert_eq!(place(&cache, 2, &json!({"spread": "zone"})), "waits");
    apply_node(&mut cache, "n2".into(), None);
    assert_eq!(place(&cache, 2, &json!({"spread": "zone"})), "n1=2", "a zone that is gone is not waited for");
}

#[test]
fn a_leader_shares_a_domain_with_its_workers() {
    let constraints = json!({"required": "rack", "podSetGroupName": "g"});
    let requests = [request("workers", 2, 2, &constraints), request("leader", 1, 1, &constraints)];
    for (nodes, expected) in [
        ("a/r1/n1=4 a/r2/n2=2 a/r2/n3=3", "n2=1 n3=1 | n3=1"),
        ("a/r1/n1=4 a/r1/n2=1 a/r2/n3=9", "n1=2 | n2=1"),
        ("a/r1/n1=4 a/r2/n2=1", "waits"),
    ] {
        assert_eq!(describe(cache_of(nodes).snapshot().find_assignment(&requests), &requests), expected, "{nodes}");
    }
}

#[test]
fn only_the_pods_that_lost_their_capacity_move() {
    let nodes = "a/r1/n1=2 a/r1/n2=2 a/r1/n3=2 a/r2/n4=2 a/r2/n5=2 a/r2/n6=2 a/r2/n7=1";
    let (required, preferred) = (json!({"required": "rack"}), json!({"preferred": "rack"}));
    for (count, constraints, failed, expected) in [
        (4, &required, "a/r1/n1=0", "n2=2 n3=2"),
        (6, &required, "a/r1/n1=0", "waits"),
        (6, &preferred, "a/r1/n1=1", "n1=1 n2=2 n3=2 n7=1"),
        (4, &sliced(json!({}), "rack", 4), "a/r1/n2=0", "n1=2 n3=2"),
        (6, &sliced(json!({}), "rack", 3), "a/r1/n2=0", "waits"),
        (6, &sliced(preferred.clone(), HOSTNAME_LABEL, 2), "a/r1/n2=0", "n1=2 n3=2 n4=2"),
        (4, &json!({"spread": "rack"}), "a/r1/n1=0", "n2=2 n4=2"),
    ] {
        let (mut cache, requests) = (cache_of(nodes), [request("main", count, 1, constraints)]);
        let first = admit(&mut cache, "w", &requests);
        set_node(&mut cache, failed);
        assert_eq!(
            describe(cache.repair(&key("w"), &requests), &requests),
            expected,
            "{constraints}, first at {first}"
        );
    }
}

#[test]
fn a_reservation_in_a_rack_moves_between_its_nodes() {
    let (mut cache, big) = (cache_of("a/r1/n1=4 a/r1/n2=4"), request("other", 1, 3, &json!({})).requirements);
    assert_eq!(admit(&mut cache, "w", &[request("main", 1, 4, &json!({"required": "rack", "depth": 2}))]), "r1=1");
    assert!(cache.keeps_reservations("n1", &big, &[], 0, None) && cache.keeps_reservations("n2", &big, &[], 0, None));
    set_node(&mut cache, "a/r1/n1=1");
    assert!(!cache.keeps_reservations("n2", &big, &[], 0, None) && cache.keeps_reservations("n2", &big, &[], 1, None));
}

/// Every way to put pods on the nodes.
fn all_assignments(capacities: &[u32]) -> Vec<Vec<u32>> {
    capacities.iter().fold(vec![Vec::new()], |so_far, most| {
        so_far.iter().flat_map(|start| (0..=*most).map(move |pods| [&start[..], &[pods]].concat())).collect()
    })
}

#[test]
fn placement_agrees_with_brute_force() {
    let mut outcomes = BTreeMap::<bool, u32>::new();
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let paths: Vec<_> = (0..rng.usize(1..=5)).map(|node| [rng.usize(..2), rng.usize(..2), node]).collect();
        let capacities: Vec<_> = paths.iter().map(|_| rng.u32(..4)).collect();
        let nodes =
            paths.iter().zip(&capacities).map(|([zone, rack, node], cpus)| format!("z{zone}/r{rack}/n{node}={cpus}"));
        let cache = cache_of(&nodes.collect::<Vec<_>>().join(" "));
        let (mode, level) = (["required", "preferred", "anywhere"][rng.usize(..3)], rng.usize(..3));
        let (slice_level, size) = (rng.usize(level..3), rng.u32(1..=2));
        let count = size * rng.u32(1..=3);
        let constraints = json!({mode: LEVELS[level]});
        let constraints = if size > 1 { sliced(constraints, LEVELS[slice_level], size) } else { constraints };

        let sums = |pods: &[u32], level: usize| {
            let mut sums = BTreeMap::<_, u32>::new();
            for (path, pods) in paths.iter().zip(pods).filter(|(_, pods)| **pods > 0) {
                *sums.entry(&path[..=level]).or_default() += pods;
            }
            sums
        };
        let is_valid = |pods: &Vec<u32>| {
            pods.iter().sum::<u32>() == count
                && (mode != "required" || sums(pods, level).len() == 1)
                && sums(pods, slice_level).values().all(|pods| pods % size == 0)
        };
        let valid: BTreeSet<_> = all_assignments(&capacities).into_iter().filter(is_valid).collect();
        let assignment = cache.snapshot().find_assignment(&[request("main", count, 1, &constraints)]);
        assert_eq!(assignment.is_some(), !valid.is_empty(), "seed {seed}");
        *outcomes.entry(assignment.is_some()).or_default() += 1;
        let Some(assignment) = assignment else { continue };
        let on = |node| {
            assignment
                .domains("main")
                .iter()
                .find(|(path, _)| path.0[0].1 == format!("n{node}"))
                .map_or(0, |(_, pods)| *pods)
        };
        let chosen: Vec<_> = (0..paths.len()).map(on).collect();
        assert!(valid.contains(&chosen), "seed {seed}: {chosen:?}");
        // The narrowest level, from the one asked for upwards, at which one domain has all pods.
        let narrowest_level = |pods: &Vec<u32>| (0..=level).rev().find(|level| sums(pods, *level).len() == 1);
        if mode != "anywhere" {
            assert_eq!(
                Some(narrowest_level(&chosen)),
                valid.iter().map(narrowest_level).max(),
                "seed {seed}: {chosen:?}"
            );
        }
    }
    assert!(outcomes.values().all(|count| *count > 80) && outcomes.len() == 2, "{outcomes:?}");
}

#[test]
fn no_node_has_more_reserved_than_it_has_as_nodes_and_gangs_come_and_go() {
    for seed in 0..60 {
        let (mut rng, mut cache, mut cpus) = (Rng::with_seed(seed), TasCache::default(), [0; 6]);
        let mut cpus_per_pod = BTreeMap::new();
        for step in 0..40 {
            let (node, gang) = (rng.usize(..6), rng.u8(..5).to_string());
            let requests =
                [request("main", rng.u32(1..4), rng.u32(1..3), &json!({"preferred": "rack", "depth": rng.u8(2..4)}))];
            match rng.u8(..8) {
                0 => {
                    cpus[node] = 0;
                    apply_node(&mut cache, format!("n{node}").into(), None);
                }
                1..4 => {
                    cpus[node] = rng.u32(..7);
                    set_node(&mut cache, &format!("a/r{}/n{node}={}", rng.u8(..2), cpus[node]));
                }
                4 => apply_gang(&mut cache, &gang, None, None),
                _ if cache.domain_statuses(&key(&gang)).next().is_none()
                    && cache.snapshot().find_assignment(&requests).is_some() =>
                {
                    admit(&mut cache, &gang, &requests);
                    cpus_per_pod
                        .insert(key(&gang), requests[0].requirements.facts.shape.total.get("cpu").units() as u32);
                    assert!(
                        cache.domain_statuses(&key(&gang)).all(|domain| domain.unreserved == 0),
                        "seed {seed}, step {step}"
                    );
                }
                _ => {}
            }
            let reserved = cpus_per_pod
                .iter()
                .flat_map(|(gang, cpus)| cache.domain_statuses(gang).map(move |domain| domain.reserved * cpus));
            let free = cpus.iter().sum::<u32>().checked_sub(reserved.sum()).expect("more is reserved than there is");
            let anywhere = json!({"unconstrained": true});
            assert_ne!(place(&cache, free, &anywhere), "waits", "seed {seed}, step {step}");
            assert_eq!(place(&cache, free + 1, &anywhere), "waits", "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_spread_waits_only_for_a_domain_that_could_take_a_share() {
    let in_one_zone = json!({"spread": "rack", "required": "zone"});
    assert_eq!(place(&cache_of("a/r1/n1=2 b/r2/n2=2"), 2, &in_one_zone), "n1=2");
    assert_eq!(
        place(&cache_of("a/r1/n1=4 b/r2/n2=1"), 4, &sliced(json!({"spread": "zone"}), HOSTNAME_LABEL, 2)),
        "n1=4"
    );
    let requests = ["p", "q", "r"].map(|name| request(name, 1, 1, &json!({"spread": "zone", "peers": "web"})));
    assert_eq!(
        describe(cache_of("a/r1/n1=9 b/r2/n2=2 c/r3/n3=1").snapshot().find_assignment(&requests), &requests),
        "n1=1 | n2=1 | n3=1"
    );
}

#[test]
fn a_cache_that_knows_only_the_domains_finds_the_capacity_of_the_assignment() {
    let mut placed = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let nodes = (0..3).map(|node| format!("a/r/n{node}={}", rng.u32(2..7))).collect::<Vec<_>>().join(" ");
        let constraints = json!({rng.choice(["required", "anywhere"]).unwrap(): "rack", "depth": 2});
        let requests = ["p", "q"].map(|name| request(name, rng.u32(1..4), rng.u32(1..4), &constraints));
        let (assigner, mut follower) = (cache_of(&nodes), cache_of(&nodes));
        if assigner.snapshot().find_assignment(&requests).is_some() {
            apply_gang(&mut follower, "w", Some(assign(&assigner, &requests).0), None);
            assert!(follower.domain_statuses(&key("w")).all(|domain| domain.unreserved == 0), "seed {seed}");
            placed += 1;
        }
    }
    assert!(placed > 100, "{placed}");
}

#[test]
fn once_pods_are_done_capacity_is_reserved_only_for_the_rest() {
    let (mut cache, requests) =
        (cache_of("a/r1/n1=1 a/r1/n2=1 a/r1/n3=1"), [request("main", 3, 1, &json!({"required": "rack"}))]);
    let (mut gang, _) = assign(&cache, &requests);
    admit(&mut cache, "w", &requests);
    gang.0[0].remaining = 1;
    apply_gang(&mut cache, "w", Some(gang), None);
    let statuses = |cache: &TasCache| {
        cache.domain_statuses(&key("w")).map(|domain| (domain.reserved, domain.unreserved)).collect::<Vec<_>>()
    };
    assert_eq!((statuses(&cache), place(&cache, 2, &json!({}))), (vec![(1, 0), (0, 0), (0, 0)], "n2=1 n3=1".into()));
    set_node(&mut cache, "a/r1/n1=0");
    set_node(&mut cache, "a/r1/n2=0");
    assert_eq!(statuses(&cache), [(0, 0), (0, 0), (1, 0)]);
    set_node(&mut cache, "a/r1/n3=0");
    assert_eq!(statuses(&cache), [(0, 1), (0, 0), (0, 0)]);
}

#[test]
fn a_release_sees_the_gangs_that_are_still_in_the_batch() {
    let mut cache = cache_of("a/r1/n1=2");
    let (gang, assignment) = assign(&cache, &[request("main", 2, 1, &json!({}))]);
    let mut update = TasUpdate::default();
    assert!(!update.release_gang(&cache, key("w")));
    update.set_gang(key("w"), Some(gang), Some(&assignment));
    let mut with_gang = cache.clone();
    assert_eq!(with_gang.apply(update.clone()).nodes, ["n1"]);
    assert!(TasUpdate::default().release_gang(&with_gang, key("w")));

    assert!(update.release_gang(&cache, key("w")) && !update.release_gang(&cache, key("w")));
    cache.apply(update);
    assert_eq!([&cache, &with_gang].map(|cache| place(cache, 2, &json!({}))), ["n1=2", "waits"]);
}
