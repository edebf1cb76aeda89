//! Topology objects, and pod sets' topology requests.

use std::collections::{BTreeMap, BTreeSet};

use super::{Problems, syntax};
use crate::api::kueue::{HOSTNAME_LABEL, PodSet, Topology, TopologyRequest, annotation};

/// The length that a Workload's schema allows for a level.
const MAX_LEVEL: usize = 63;

pub fn topology(topology: &Topology) -> Problems {
    let levels = &topology.spec.levels;
    let mut problems = Problems::default();
    let mut seen = BTreeSet::new();
    for (index, level) in levels.iter().enumerate() {
        let field = format_args!("spec.levels[{index}].nodeLabel");
        if let Err(message) = syntax::qualified_name(&level.node_label) {
            problems.add_invalid(field, message);
        }
        if !seen.insert(&level.node_label) {
            problems.add_invalid(field, "an earlier level has the same label; keep one");
        } else if level.node_label == HOSTNAME_LABEL && index + 1 < levels.len() {
            problems.add_invalid(field, format_args!("nothing is smaller than a node; list {HOSTNAME_LABEL} last"));
        }
    }
    problems
}

pub fn topology_update(new: &Topology, old: &Topology) -> Problems {
    let mut problems = topology(new).without_preexisting(&topology(old));
    // An assignment then names hosts alone, and so stays valid.
    let ends_with_host = |it: &Topology| it.spec.levels.last().is_some_and(|level| level.node_label == HOSTNAME_LABEL);
    if new.spec != old.spec && !(ends_with_host(new) && ends_with_host(old)) {
        let message =
            format_args!("cannot change unless {HOSTNAME_LABEL} is and stays the last; create another Topology");
        problems.add_invalid("spec.levels", message);
    }
    problems
}

/// The annotations of one pod template, whose path is `field`.
pub(super) fn annotations(field: &str, annotations: &BTreeMap<String, String>, problems: &mut Problems) {
    let at = |key: &str| format!("{field}.metadata.annotations[{key}]");
    let request = match TopologyRequest::from_annotations(annotations) {
        Ok(request) => request,
        Err((key, rule)) => return problems.add(at(key), rule),
    };
    for (key, message) in request_problems(&request) {
        problems.add(at(key), message);
    }
    if let Some(level) = annotations.get(annotation::SPREAD_TOPOLOGY) {
        problems.check(at(annotation::SPREAD_TOPOLOGY), syntax::qualified_name(level));
        if request.pod_set_group_name.is_some() {
            problems.add(at(annotation::SPREAD_TOPOLOGY), "a pod set group stays together; remove one of the two");
        }
    } else if annotations.contains_key(annotation::SPREAD_GROUP) {
        problems.add(at(annotation::SPREAD_GROUP), format_args!("needs {} too", annotation::SPREAD_TOPOLOGY));
    }
}

/// The topology requests of a job's pod sets, each alone and all together. `field` gives a pod set's path.
pub fn topology_requests(sets: &[PodSet], field: impl Fn(usize) -> String) -> Problems {
    let mut problems = Problems::default();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, set) in sets.iter().enumerate() {
        let Some(request) = set.topology_request.as_deref() else { continue };
        for (key, message) in request_problems(request) {
            problems.add(field(index), format_args!("{key}: {message}"));
        }
        if let Some((_, size)) = request.slices().next().filter(|(_, size)| *size > set.count && set.count > 0) {
            let message = format_args!("a slice of {size} is larger than the pod set; use at most {}", set.count);
            problems.add(field(index), message);
        }
        if let Some(name) = &request.pod_set_group_name {
            groups.entry(name).or_default().push(index);
        }
    }
    let levels = |index: usize| sets[index].topology_request.as_ref().map(|given| (&given.required, &given.preferred));
    for (name, members) in groups {
        let rule = match members[..] {
            [a, b] if levels(a) != levels(b) => "give both of its pod sets the same topology annotation",
            [a, b] if sets[a].count > 1 && sets[b].count > 1 => "one of its two pod sets must have a single pod",
            [_, _] => continue,
            _ => "it must have exactly two pod sets, a leader and its workers",
        };
        let name = syntax::shortened(name);
        problems.add(field(members[0]), format_args!("the pod set group {name:?} is not valid; {rule}"));
    }
    problems
}

/// The problems of one request, each with the annotation that stands for its field.
fn request_problems(request: &TopologyRequest) -> Vec<(&'static str, String)> {
    use annotation::*;
    let mut found = Vec::new();
    let layers = &request.podset_slice_required_topology_constraints;
    let levels = [
        (REQUIRED_TOPOLOGY, request.required.as_ref()),
        (PREFERRED_TOPOLOGY, request.preferred.as_ref()),
        (SLICE_TOPOLOGY, request.pod_set_slice_required_topology.as_ref()),
    ];
    let layer_levels = layers.iter().map(|layer| (SLICE_CONSTRAINTS, Some(&layer.topology)));
    for (key, level) in levels.into_iter().chain(layer_levels) {
        match level.map(|level| (level.len(), syntax::qualified_name(level))) {
            Some((_, Err(rule))) => found.push((key, rule)),
            Some((length, _)) if length > MAX_LEVEL => {
                found.push((key, format!("use a level of at most {MAX_LEVEL} characters")));
            }
            _ => {}
        }
    }
    let mut rule = |key, broken: bool, message: &str| found.extend(broken.then(|| (key, message.to_owned())));
    let (required, preferred) = (request.required.is_some(), request.preferred.is_some());
    let one_mode = "keep only one of the required, preferred and unconstrained topologies";
    rule(PREFERRED_TOPOLOGY, required && preferred, one_mode);
    rule(UNCONSTRAINED_TOPOLOGY, request.unconstrained.is_some() && (required || preferred), one_mode);
    let (sliced, size) = (request.pod_set_slice_required_topology.is_some(), request.pod_set_slice_size);
    rule(SLICE_TOPOLOGY, sliced && size.is_none(), &format!("needs {SLICE_SIZE} too"));
    rule(SLICE_SIZE, !sliced && size.is_some(), &format!("needs {SLICE_TOPOLOGY} too"));
    rule(SLICE_SIZE, size.is_some_and(|size| size < 1), "must be 1 or more");
    rule(SLICE_CONSTRAINTS, sliced && !layers.is_empty(), &format!("replaces {SLICE_TOPOLOGY}; keep one of the two"));
    let nested = layers.iter().all(|layer| layer.size >= 1)
        && layers.windows(2).all(|pair| pair[0].size % pair[1].size == 0)
        && layers.iter().map(|layer| &layer.topology).collect::<BTreeSet<_>>().len() == layers.len();
    rule(SLICE_CONSTRAINTS, !nested, "use distinct levels, with sizes of 1 or more that each divide the one before");
    if let Some(name) = &request.pod_set_group_name {
        rule(POD_SET_GROUP_NAME, name.parse::<u64>().is_ok(), "must not be a number");
        rule(POD_SET_GROUP_NAME, sliced || !layers.is_empty(), "cannot be combined with slices; remove one of the two");
        rule(POD_SET_GROUP_NAME, !required && !preferred, "needs a required or a preferred topology too");
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn annotations_that_do_not_go_together() {
        let layers =
            |sizes: [i32; 2]| json!([{"topology": "a", "size": sizes[0]}, {"topology": "b", "size": sizes[1]}]);
        let constraints = "slice-required-topology-constraints";
        for (given, expected) in [
            (json!({"required-topology": "rack", "slice-required-topology": "host", "slice-size": "2"}), ""),
            (json!({"preferred-topology": "rack", "group-name": "g"}), ""),
            (json!({constraints: layers([8, 4]).to_string()}), ""),
            (json!({"required-topology": "a b"}), "required-topology]: \"a b\" is not valid"),
            (json!({"required-topology": "a", "preferred-topology": "a"}), "keep only one"),
            (json!({"required-topology": "a", "unconstrained-topology": "false"}), "keep only one"),
            (json!({"unconstrained-topology": "yes"}), "must be \"true\" or \"false\""),
            (json!({"slice-size": "2"}), "needs kueue.x-k8s.io/podset-slice-required-topology too"),
            (json!({"slice-required-topology": "host"}), "needs kueue.x-k8s.io/podset-slice-size too"),
            (json!({"slice-required-topology": "host", "slice-size": "0"}), "1 or more"),
            (json!({constraints: "[]"}), "JSON list of 1 to 3"),
            (json!({constraints: layers([8, 3]).to_string()}), "divide the one before"),
            (json!({constraints: layers([8, 0]).to_string()}), "divide the one before"),
            (json!({"required-topology": "a", "group-name": "7"}), "must not be a number"),
            (json!({"group-name": "g"}), "needs a required or a preferred"),
        ] {
            let entries = given.as_object().unwrap().iter();
            let full =
                entries.map(|(key, text)| (format!("kueue.x-k8s.io/podset-{key}"), text.as_str().unwrap().into()));
            let mut problems = Problems::default();
            annotations("spec.template", &full.collect(), &mut problems);
            assert!(
                problems.to_string().contains(expected) && problems.is_empty() == expected.is_empty(),
                "{problems}"
            );
        }
    }

    #[test]
    fn groups_and_slices_are_checked_against_the_counts() {
        let set = |count: i32, request: Value| json!({"template": {}, "count": count, "topologyRequest": request});
        let member = |count, level| set(count, json!({"required": level, "podSetGroupName": "g"}));
        let slices = json!({"podSetSliceRequiredTopology": "host", "podSetSliceSize": 4});
        for (sets, expected) in [
            (json!([member(1, "rack"), member(5, "rack"), set(4, slices.clone())]), ""),
            (json!([set(3, slices)]), "use at most 3"),
            (json!([member(1, "rack")]), "exactly two"),
            (json!([member(2, "rack"), member(5, "rack")]), "a single pod"),
            (json!([member(1, "rack"), member(5, "block")]), "the same topology annotation"),
        ] {
            let sets: Vec<PodSet> = serde_json::from_str(&sets.to_string()).unwrap();
            let found = topology_requests(&sets, |index| index.to_string()).to_string();
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }

    #[test]
    fn levels_are_distinct_and_end_with_the_node() {
        let with = |labels: &[&str]| -> Topology {
            let levels: Vec<_> = labels.iter().map(|label| json!({"nodeLabel": label})).collect();
            serde_json::from_value(json!({"spec": {"levels": levels}})).unwrap()
        };
        assert!(topology(&with(&["rack", HOSTNAME_LABEL])).is_empty());
        assert!(topology(&with(&["rack", "rack"])).to_string().starts_with("spec.levels[1].nodeLabel: an earlier"));
        assert!(topology(&with(&[HOSTNAME_LABEL, "rack"])).to_string().ends_with("last"));
        for (new, old, is_allowed) in [
            (&["a"][..], &["b"][..], false),
            (&["a", HOSTNAME_LABEL], &["a"], false),
            (&["a"], &["a", HOSTNAME_LABEL], false),
            (&["b", "c", HOSTNAME_LABEL], &["a", HOSTNAME_LABEL], true),
        ] {
            let problems = topology_update(&with(new), &with(old));
            assert_eq!((problems.is_empty(), problems.breaks_schema()), (is_allowed, !is_allowed), "{new:?} {old:?}");
        }
    }
}
