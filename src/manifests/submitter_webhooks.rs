//! The webhooks that guard the record of who submitted a job. A new job gets it from the webhook that suspends it.
//!
//! Those that fail closed see only objects that name a queue or have the annotation, and only when that matters.

use serde_json::Value;

use super::admission_registration::{WRITE, condition, hook, not_from_berth, rule};
use super::job_webhooks::{JobWebhooks, changes, every_kind, fail_open, is_labelled, label_selector, rule_for};
use super::with;
use crate::api::kueue::{self, FRAMEWORKS, annotation, framework, label};

pub const SUBMITTER_PATH: &str = "/mutate-submitter";

/// The kinds from whose templates Kubernetes' controllers make Jobs and pods: API version, kind and plural.
pub const TEMPLATE_OWNERS: [(&str, &str, &str); 7] = [
    ("batch/v1", "CronJob", "cronjobs"),
    ("batch/v1", "Job", "jobs"),
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("v1", "ReplicationController", "replicationcontrollers"),
];

/// Whether the template at this path names a queue or a submitter, or is that of a queued Deployment.
fn is_marked(template: &str) -> String {
    let annotations = format!("object.spec.{template}.?metadata.?annotations");
    format!(
        "object.spec.{template}.?metadata.?labels[?'{}'].hasValue() || {annotations}[?'{}'].hasValue() \
         || {annotations}[?'{}'].orValue('') == 'deployment'",
        label::QUEUE_NAME,
        annotation::SUBMITTER,
        annotation::POD_SUSPENDING_PARENT
    )
}

impl JobWebhooks<'_> {
    /// They come after the other mutating webhooks, which mark the templates of Deployments.
    pub(super) fn for_submitters(&self) -> Vec<Value> {
        let record = |object| format!("{object}.metadata.?annotations[?'{}']", annotation::SUBMITTER);
        let edited = format!("{} != {}", record("object"), record("oldObject"));
        let (new, old) = (is_labelled("object"), is_labelled("oldObject"));
        let matters = format!("{edited} || ({new} && !{old})");
        let (from_others, custom) = (not_from_berth(), self.is_custom_kind());
        let conditions = [("matters", matters.as_str()), ("custom-kind", &custom)];
        let enabled = FRAMEWORKS.into_iter().filter(|known| self.config.integrations.enables(known.name));
        let rules: Vec<_> =
            enabled.filter(|known| **known != framework::POD).map(|known| rule_for(known, &["UPDATE"])).collect();
        let custom_rules = vec![every_kind(&["UPDATE"])];

        // In one condition, so that most of berth's own writes cost no authorization check.
        let of_workload = format!("(request.operation != 'UPDATE' || {edited}) && ({from_others})");
        let only_if = [condition("matters", &of_workload)];
        let workload_rules = vec![rule(kueue::GROUP, kueue::VERSION, &["workloads"], WRITE)];
        let workloads = hook(self.endpoint, "workload-submitters.berth.dev", SUBMITTER_PATH, workload_rules);
        let mut hooks = vec![
            self.if_queued(self.hook("submitters.berth.dev", SUBMITTER_PATH, rules, &conditions[..1])),
            self.if_queued(self.hook("job-kind-submitters.berth.dev", SUBMITTER_PATH, custom_rules, &conditions)),
            with(workloads, serde_json::json!({"matchConditions": only_if})),
        ];
        if self.config.integrations.enables(framework::POD.name) {
            let rules = vec![rule_for(&framework::POD, &["UPDATE"])];
            let pods = self.hook("pod-submitters.berth.dev", SUBMITTER_PATH, rules, &[("edited", &edited)]);
            hooks.push(with(pods, label_selector(label::MANAGED, "Exists")));
        }
        hooks.extend(self.for_templates(&from_others));
        hooks
    }

    fn for_templates(&self, from_others: &str) -> [Value; 2] {
        let queues_pods = self.config.integrations.enables(framework::POD.name);
        let (owners, templates) = match queues_pods {
            true => (&TEMPLATE_OWNERS[..], &["?jobTemplate", "?jobTemplate.?spec.?template", "?template"][..]),
            false => (&TEMPLATE_OWNERS[..1], &["?jobTemplate"][..]),
        };
        let rules = owners.iter().map(|&(api_version, _, plural)| {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            rule(group, version, &[plural], WRITE)
        });
        let rules: Vec<_> = rules.collect();
        let marked = templates.iter().map(|template| is_marked(template)).collect::<Vec<_>>().join(" || ");
        let (unmarked, changed) = (format!("!({marked})"), changes(&["spec.?jobTemplate", "spec.?template"]));
        // The Jobs of such a CronJob may still join a default queue.
        let conditions = [("changed", changed.as_str()), ("unmarked", &unmarked)];
        let cron_jobs = self.hook("unlabelled-cronjobs.berth.dev", SUBMITTER_PATH, rules[..1].to_vec(), &conditions);
        let conditions = [conditions[0], ("marked", &marked), ("not-from-berth", from_others)];
        [self.hook("template-submitters.berth.dev", SUBMITTER_PATH, rules, &conditions), fail_open(cron_jobs)]
    }
}
