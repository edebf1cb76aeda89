//! Reads the node once, and says what about it cannot be relied on.

use std::path::Path;
use std::time::{Duration, Instant};

use super::checkpoints::Checkpoints;
use super::devices::DeviceInventory;
use super::files::Paths;
use super::kubelet::{KubeletClient, KubeletProcess, PodResourcesSnapshot};
use super::pods::{LocalPod, PodSources, PodTracker};
use super::publish::ObservedReport;
use super::settings::{Launch, NodeArguments};
use super::stores::{NodeIdentity, Store};
use super::{problems, settings, summary, topology};
use crate::api::cpu_set::CpuSet;
use crate::api::node_report::{KubeletSettings, NumaNode, Report, ReportProblem, ReportedPodState};
use crate::api::version::{FeatureGate, TESTED_MINOR, minor_version};
use crate::kubelet::Kubelet;

/// The kubelet answers before its managers have started, and purges nothing until it has fetched its pods.
const START_UP: Duration = Duration::from_secs(5);

pub(super) struct NodeReader {
    paths: Paths,
    kubelet: KubeletClient,
    current: KubeletProcessState,
    inventory: Option<DeviceInventory>,
    logged: Vec<ReportProblem>,
    has_seen_a_restart: bool,
}

/// What holds for the latest run of the kubelet, which reads its settings and the machine only when it starts.
#[derive(Default)]
struct KubeletProcessState {
    process: Option<KubeletProcess>,
    node_arguments: Option<NodeArguments>,
    /// k3s notes its arguments a moment after its kubelet has started, so earlier settings may rest on the last run's.
    has_new_arguments: bool,
    settings: Option<RunningSettings>,
    numa_nodes: Option<Vec<NumaNode>>,
    is_past_start: bool,
    tracker: PodTracker,
}

#[derive(Clone)]
struct RunningSettings {
    settings: KubeletSettings,
    /// See [`ObservedReport::newer_settings`].
    newer_file: Option<String>,
}

impl NodeReader {
    pub fn new(paths: Paths) -> Self {
        let kubelet = KubeletClient::new(&paths.kubelet_dir);
        Self {
            paths,
            kubelet,
            current: KubeletProcessState::default(),
            inventory: None,
            logged: Vec::new(),
            has_seen_a_restart: false,
        }
    }

    /// Whether more than one run of the kubelet has answered.
    pub fn has_seen_a_restart(&self) -> bool {
        self.has_seen_a_restart
    }

    pub async fn kubelet_disconnected(&self) {
        self.kubelet.disconnected().await
    }

    /// `earlier` is the node's stored report, which carries knowledge over from an agent that ran before.
    pub async fn read(
        &mut self,
        node: &NodeIdentity,
        pods: &Store<LocalPod>,
        earlier: Option<&ObservedReport>,
    ) -> ObservedReport {
        let checkpoints = Checkpoints::read(&self.paths);
        let snapshot = self.kubelet.read().await;
        let mut report = Report {
            node_uid: node.uid.clone(),
            boot_id: node.boot_id.clone(),
            kubelet_version: node.kubelet_version.clone(),
            problems: checkpoints.problems().collect(),
            ..Report::default()
        };
        let devices = snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.allocatable.devices);
        let resume = || earlier.map(|earlier| DeviceInventory::resume(&earlier.report.devices)).unwrap_or_default();
        let device_state = checkpoints.devices.state().map(|file| &file.data);
        report.devices = self.inventory.get_or_insert_with(resume).update(devices, device_state, &node.capacity);
        let (mut kubelet_run, newer_settings) = match snapshot {
            Ok(snapshot) => {
                self.note_run(&snapshot.process, node);
                self.read_running(&mut report, &snapshot, &checkpoints, pods, earlier);
                self.current.settings.as_ref().map(|known| (snapshot.process.name(), known.newer_file.clone()))
            }
            Err(error) => {
                self.read_stopped(&mut report, &checkpoints, node, earlier);
                report.problems.push(problems::kubelet_down(&error));
                earlier.map(|earlier| (earlier.kubelet_run.clone(), earlier.newer_settings.clone()))
            }
        }
        .unwrap_or_default();
        if report.problems.is_empty() {
            report.problems.extend(Kubelet::from_report(&report).err().map(|why| problems::unusable(&why)));
        } else if adopt_checkpoint_policies(&mut report.settings, &checkpoints) {
            kubelet_run = Default::default();
        }
        report.free_summary = summary::free_capacity(&report);
        self.log(&report.problems);
        ObservedReport { report, kubelet_run, newer_settings }
    }

    fn note_run(&mut self, process: &KubeletProcess, node: &NodeIdentity) {
        if self.current.process.as_ref() != Some(process) {
            self.has_seen_a_restart |= self.current.process.is_some();
            self.current = KubeletProcessState { process: Some(process.clone()), ..KubeletProcessState::default() };
        } else if self.current.node_arguments != node.arguments {
            (self.current.settings, self.current.has_new_arguments) = (None, true);
        }
        self.current.node_arguments.clone_from(&node.arguments);
    }

    fn read_running(
        &mut self,
        report: &mut Report,
        snapshot: &PodResourcesSnapshot,
        checkpoints: &Checkpoints,
        pods: &Store<LocalPod>,
        earlier: Option<&ObservedReport>,
    ) {
        let known = self.current.settings.take();
        match known.map_or_else(|| self.find_settings(&snapshot.process, checkpoints, earlier), Ok) {
            Ok(known) => report.settings = self.current.settings.insert(known).settings.clone(),
            Err(problem) => report.problems.push(problem),
        }
        self.describe_machine(report, checkpoints, &snapshot.allocatable.cpus);

        let holdings = checkpoints.holdings();
        let lists_finished_pods = lists_finished_pods(report);
        let sources = PodSources { api: pods, checkpoints: &holdings, listed: &snapshot.pods, lists_finished_pods };
        report.pods = self.current.tracker.update(&sources, Instant::now());
        checkpoints.add_pod_pools(&mut report.pods);

        let is_young = snapshot.process.age() < START_UP;
        let has_leftovers = report.pods.values().any(|pod| pod.state == ReportedPodState::Ended);
        self.current.is_past_start |= !is_young || !has_leftovers && self.current.tracker.has_caught_up();
        let disagreement = disagreement(report, snapshot, checkpoints);
        if !self.current.tracker.has_caught_up() || !self.current.is_past_start || is_young && disagreement.is_some() {
            report.problems.push(problems::kubelet_starting());
        } else if report.problems.is_empty() {
            let missing =
                || sources.pod_missing_from_checkpoints().map(|pod| problems::incomplete_checkpoint(&pod.to_string()));
            report.problems.extend(disagreement.or_else(missing));
        }
    }

    /// Keeps what was last reported, and looks for what may keep the kubelet from starting.
    fn read_stopped(
        &self,
        report: &mut Report,
        checkpoints: &Checkpoints,
        node: &NodeIdentity,
        earlier: Option<&ObservedReport>,
    ) {
        if let Some(ObservedReport { report: earlier, .. }) = earlier {
            report.settings = earlier.settings.clone();
            report.numa_nodes = earlier.numa_nodes.clone();
            report.reserved_cpus = earlier.reserved_cpus.clone();
            report.shared_cpus = earlier.shared_cpus.clone();
            report.pods = earlier.pods.clone();
        }
        let command_line = self.current.process.as_ref().map_or(&[][..], |process| &process.command_line);
        match settings::load(&self.paths, Launch { command_line, node_arguments: node.arguments.as_ref() }, None) {
            Ok(found) => report.problems.extend(policy_conflict(
                &found.settings,
                checkpoints,
                problems::checkpoint_of_other_policy,
            )),
            Err(problem) if problem.reason == "SettingsInvalid" => report.problems.push(problem),
            Err(_) => {}
        }
    }

    fn find_settings(
        &self,
        run: &KubeletProcess,
        checkpoints: &Checkpoints,
        earlier: Option<&ObservedReport>,
    ) -> Result<RunningSettings, ReportProblem> {
        let launch = Launch { command_line: &run.command_line, node_arguments: self.current.node_arguments.as_ref() };
        let found = settings::load(&self.paths, launch, None).map(|found| {
            (found.settings, found.newest.filter(|(changed, _)| *changed > run.started).map(|(_, path)| path))
        });
        let remembered = earlier.filter(|earlier| earlier.kubelet_run == run.name() && !self.current.has_new_arguments);
        match (found, remembered) {
            (Ok((settings, None)), _) => Ok(RunningSettings { settings, newer_file: None }),
            (_, Some(earlier)) => Ok(RunningSettings {
                settings: earlier.report.settings.clone(),
                newer_file: earlier.newer_settings.clone(),
            }),
            // Configuration management rewrites files that have not changed, so a file's time alone proves nothing.
            (Ok((settings, Some(path))), None) => {
                let without_new_drop_ins = settings::load(&self.paths, launch, Some(run.started))?.settings;
                let conflict = policy_conflict(&settings, checkpoints, problems::settings_mismatch);
                if conflict.is_some() || without_new_drop_ins != settings {
                    return Err(problems::settings_changed(&path));
                }
                Ok(RunningSettings { settings, newer_file: Some(path.display().to_string()) })
            }
            (Err(problem), None) => Err(problem),
        }
    }

    fn describe_machine(&mut self, report: &mut Report, checkpoints: &Checkpoints, allocatable_cpus: &[i64]) {
        if self.current.numa_nodes.is_none() {
            match topology::read(&self.paths.sysfs) {
                Ok(nodes) => self.current.numa_nodes = Some(nodes),
                Err(error) => report.problems.push(problems::unreadable(&self.paths.sysfs, &error)),
            }
        }
        report.numa_nodes = self.current.numa_nodes.clone().unwrap_or_default();
        if let Some(memory) = checkpoints.memory.state() {
            for node in &mut report.numa_nodes {
                memory.fill_in(node);
            }
        }
        report.shared_cpus = checkpoints.cpu.state().map(|cpu| cpu.default_cpu_set.clone()).unwrap_or_default();
        if allocatable_cpus.is_empty() || report.numa_nodes.is_empty() {
            return;
        }
        let allocatable: CpuSet = allocatable_cpus.iter().filter_map(|cpu| u32::try_from(*cpu).ok()).collect();
        let online: CpuSet =
            report.numa_nodes.iter().flat_map(|node| &*node.cores).flat_map(|core| core.cpus.iter()).collect();
        report.reserved_cpus = online.iter().filter(|cpu| !allocatable.contains(*cpu)).collect();
        if allocatable.iter().any(|cpu| !online.contains(cpu)) {
            report.problems.push(problems::topology_changed());
            self.current.numa_nodes = None;
        }
    }

    fn log(&mut self, problems: &[ReportProblem]) {
        for problem in problems.iter().filter(|problem| !self.logged.contains(problem)) {
            tracing::warn!(reason = %problem.reason, "{}", problem.message);
        }
        if problems.is_empty() && !self.logged.is_empty() {
            tracing::info!("the node has no problem any more");
        }
        self.logged = problems.to_vec();
    }
}

/// Where the checkpoints of a running kubelet do not go with the settings.
fn disagreement(report: &Report, snapshot: &PodResourcesSnapshot, checkpoints: &Checkpoints) -> Option<ReportProblem> {
    let (settings, Checkpoints { cpu, memory, .. }) = (&report.settings, checkpoints);
    if settings.cpu_policy.is_empty() {
        return None;
    }
    if settings.cpu_policy == "static" && cpu.is_missing() {
        return Some(problems::missing_checkpoint(&cpu.path));
    }
    if settings.memory_policy == "Static" && memory.is_missing() {
        return Some(problems::missing_checkpoint(&memory.path));
    }
    let managers_idle = settings.cpu_policy == "static" && snapshot.allocatable.cpus.is_empty()
        || settings.memory_policy == "Static" && report.numa_nodes.iter().all(|node| node.memory.is_empty());
    policy_conflict(settings, checkpoints, problems::settings_mismatch)
        .or_else(|| managers_idle.then(problems::kubelet_starting))
}

/// The checkpoints show whether a kubelet pins CPUs and memory even where its settings are unknown or in doubt. That
/// decides whether a pod without devices waits for the problem to be solved. Returns whether the settings changed.
fn adopt_checkpoint_policies(settings: &mut KubeletSettings, Checkpoints { cpu, memory, .. }: &Checkpoints) -> bool {
    let written = [cpu.state().map(|state| &state.policy_name), memory.state().map(|state| &state.policy_name)];
    let mut has_changed = false;
    for (policy, written) in [&mut settings.cpu_policy, &mut settings.memory_policy].into_iter().zip(written) {
        if let Some(written) = written.filter(|written| *written != policy) {
            (*policy, has_changed) = (written.clone(), true);
        }
    }
    has_changed
}

/// The problem that `describe` makes of the first checkpoint whose policy is not the configured one.
fn policy_conflict(
    settings: &KubeletSettings,
    Checkpoints { cpu, memory, .. }: &Checkpoints,
    describe: fn(path: &Path, written: &str, configured: &str) -> ReportProblem,
) -> Option<ReportProblem> {
    let check = |path: &Path, written: &str, configured: &str| {
        (written != configured).then(|| describe(path, written, configured))
    };
    let cpu_conflict = cpu.state().and_then(|state| check(&cpu.path, &state.policy_name, &settings.cpu_policy));
    cpu_conflict.or_else(|| check(&memory.path, &memory.state()?.policy_name, &settings.memory_policy))
}

fn lists_finished_pods(report: &Report) -> bool {
    let minor = minor_version(&report.kubelet_version).unwrap_or(TESTED_MINOR);
    FeatureGate::KubeletPodResourcesListUseActivePods.is_on(minor, &report.settings.feature_gates) == Some(false)
}
