//! Every reason why a report cannot be relied on, each with its way out.

use std::fmt::Display;
use std::path::Path;

use crate::api::node_report::{ReportProblem, UNUSABLE};

/// Parsers quote what they choke on, and that can be long.
const MAX_CAUSE: usize = 200;

fn problem(reason: &'static str, message: String) -> ReportProblem {
    ReportProblem { reason: reason.into(), message }
}

fn brief(cause: &dyn Display) -> String {
    format!("{cause:#}").lines().next().unwrap_or_default().chars().take(MAX_CAUSE).collect()
}

fn reset(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().display();
    format!("drain the node, stop the kubelet, delete {name} and start the kubelet")
}

pub(super) fn kubelet_down(cause: &dyn Display) -> ReportProblem {
    problem("KubeletDown", format!("the kubelet does not answer ({}); start it, or see its log", brief(cause)))
}

pub(super) fn kubelet_starting() -> ReportProblem {
    problem("KubeletStarting", "the kubelet has not finished starting; if this lasts, see its log".into())
}

pub(super) fn unreadable(path: &Path, cause: &dyn Display) -> ReportProblem {
    let (path, cause) = (path.display(), brief(cause));
    problem("Unreadable", format!("cannot read {path} ({cause}); check the agent's mounts, and that it runs as root"))
}

pub(super) fn corrupt_checkpoint(path: &Path, cause: &dyn Display) -> ReportProblem {
    problem("CorruptCheckpoint", format!("{} is corrupt ({}); {}", path.display(), brief(cause), reset(path)))
}

pub(super) fn checkpoint_of_other_policy(path: &Path, written: &str, configured: &str) -> ReportProblem {
    let what = format!("{} was left by the policy {written}, and the kubelet is set to {configured}", path.display());
    problem("CheckpointOfOtherPolicy", format!("{what}; set the policy back, or {}", reset(path)))
}

pub(super) fn missing_checkpoint(path: &Path) -> ReportProblem {
    let what = format!("{} is missing while the kubelet runs", path.display());
    problem("MissingCheckpoint", format!("{what}; drain the node and restart the kubelet"))
}

pub(super) fn incomplete_checkpoint(pod: &str) -> ReportProblem {
    let what = format!("the pod {pod} holds resources that the kubelet's checkpoints lack");
    problem("IncompleteCheckpoint", format!("{what}; drain the node and restart the kubelet"))
}

pub(super) fn settings_not_mounted(path: &Path) -> ReportProblem {
    let way_out = "set the chart's agent.platform, which `berth doctor` names, or its agent.kubeletConfig";
    problem("Unreadable", format!("the agent does not find the kubelet's {}; {way_out}", path.display()))
}

pub(super) fn settings_unknown(why: &str) -> ReportProblem {
    let way_out = "set the chart's agent.platform or agent.kubeletConfig, or the agent's --kubelet-config";
    problem("SettingsUnknown", format!("{why}; {way_out}"))
}

pub(super) fn settings_invalid(source: &dyn Display, cause: &dyn Display) -> ReportProblem {
    problem("SettingsInvalid", format!("cannot use {source} ({}); correct it and restart the kubelet", brief(cause)))
}

pub(super) fn settings_changed(path: &Path) -> ReportProblem {
    let what = format!("{} changed after the kubelet started, so it may not be what the kubelet runs", path.display());
    problem("SettingsChanged", format!("{what}; restart the kubelet"))
}

pub(super) fn settings_mismatch(path: &Path, running: &str, configured: &str) -> ReportProblem {
    let what = format!(
        "{} shows the policy {running}, but the settings that the agent found say {configured}",
        path.display()
    );
    problem("SettingsMismatch", format!("{what}; correct --kubelet-config, or use hostPID so that it sees the flags"))
}

pub(super) fn unusable(why: &dyn Display) -> ReportProblem {
    problem(UNUSABLE, why.to_string())
}

pub(super) fn topology_changed() -> ReportProblem {
    let what = "the kubelet hands out CPUs that sysfs does not show online";
    problem("TopologyChanged", format!("{what}; bring them back, or drain the node and restart the kubelet"))
}
