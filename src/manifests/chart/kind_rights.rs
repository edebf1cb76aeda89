//! The server's rights on kinds of job, each of which it has only while the configuration needs it.

use serde_json::{Value, json};

use super::rbac::rule;
use super::source::{Function, ValueSource};
use crate::api::config::Integrations;
use crate::api::kueue::{FRAMEWORKS, Framework, RbacRule, framework};

const READ: &str = "get list watch";

/// A kind, and one that it creates. berth reads the second to follow a pod up to the first.
static CHILDREN: [(&Framework, &Framework); 3] = [
    (&framework::LEADER_WORKER_SET, &framework::STATEFUL_SET),
    (&framework::TRAIN_JOB, &framework::JOB_SET),
    (&framework::RAY_JOB, &framework::RAY_CLUSTER),
];

pub(super) fn rules(source: &dyn ValueSource) -> Vec<Value> {
    let mut rules = Vec::new();
    for known in FRAMEWORKS {
        rules.extend(source.when(is_enabled(source, known), to_queue(known)));
    }
    // These may create objects of any kind.
    let external = source.get("config.integrations.externalFrameworks");
    let wraps = source.call(Function::Or, &[is_enabled(source, &framework::APP_WRAPPER), external]);
    let others = FRAMEWORKS.into_iter().filter(|known| ![&framework::JOB, &framework::POD].contains(known));
    rules.extend(source.when(wraps, others.map(to_read).chain([replica_sets()]).collect()));
    rules
}

fn to_read(known: &Framework) -> Value {
    json!(RbacRule::to_read(known.group, known.plural))
}

fn replica_sets() -> Value {
    rule("apps", "replicasets", READ)
}

fn to_queue(known: &Framework) -> Vec<Value> {
    let own = if known.uses_scheduling_gate() {
        [RbacRule::to_read(known.group, known.plural), RbacRule::to_own(known.group, known.plural)]
    } else {
        RbacRule::to_queue(known.group, known.plural)
    };
    let mut rules = Vec::from(own.map(|rule| json!(rule)));
    rules.extend(CHILDREN.iter().filter(|(parent, _)| *parent == known).map(|(_, child)| to_read(child)));
    rules.extend(match known {
        _ if *known == framework::JOB => Some(rule("batch", "jobs/status", "patch")),
        _ if *known == framework::DEPLOYMENT => Some(replica_sets()),
        _ if *known == framework::TRAIN_JOB => {
            Some(rule(known.group, "trainingruntimes clustertrainingruntimes", "get"))
        }
        _ => None,
    });
    rules
}

/// [`Integrations::enables`] as a condition, found by asking it about each list of one name and the empty list.
fn is_enabled(source: &dyn ValueSource, known: &Framework) -> Value {
    let enables = |listed: &[&str]| {
        serde_json::from_value::<Integrations>(json!({"frameworks": listed})).is_ok_and(|it| it.enables(known.name))
    };
    let listed = source.get("config.integrations.frameworks");
    let names = FRAMEWORKS.into_iter().map(|other| other.name).filter(|name| enables(&[name]));
    let mut ways: Vec<_> = names.map(|name| source.call(Function::Has, &[name.into(), listed.clone()])).collect();
    ways.extend(enables(&[]).then(|| source.call(Function::Not, &[listed])));
    if let [only] = &ways[..] { only.clone() } else { source.call(Function::Or, &ways) }
}
