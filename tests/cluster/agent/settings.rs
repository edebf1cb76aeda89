//! Config files that are newer than the kubelet, missing, or mounted so that they can go stale.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::SystemTime;

use super::*;

fn start_afresh(node: &Node, agent: &Agent) -> Result<()> {
    agent.kill();
    CLUSTER.delete(&objects::node_report(node.name()))?;
    agent.start()
}

#[test]
fn a_touched_file_is_no_problem_and_the_checkpoints_stand_in_for_a_doubtful_one() -> Result<()> {
    let (node, agent) = start(NodeSpec::new("touched", Machine::small()))?;
    let settings = agent.report()?["spec"]["settings"].take();
    File::options().write(true).open(&node.paths.config_file)?.set_modified(SystemTime::now())?;
    start_afresh(&node, &agent)?;
    assert_eq!(await_problems(&agent, &[])?["settings"], settings);
    assert_eq!(agent.report()?["metadata"]["annotations"]["berth.dev/newer-settings"], json!(node.paths.config_file));

    let unpinned = json!({"topologyPolicy": "", "topologyScope": "", "cpuPolicy": "none", "memoryPolicy": "None"});
    node.edit_settings(&json!({"cpuManagerPolicy": "static"}))?;
    start_afresh(&node, &agent)?;
    assert_eq!(await_problems(&agent, &["SettingsChanged"])?["settings"], unpinned);
    fs::remove_file(&node.paths.config_file)?;
    assert_eq!(await_problems(&agent, &["Unreadable"])?["settings"], unpinned);
    Ok(())
}

#[test]
fn a_report_says_why_the_model_cannot_use_it() -> Result<()> {
    let mut machine = Machine::small();
    machine.numa_nodes[1].id = 2;
    machine.cpus.iter_mut().for_each(|cpu| cpu.numa *= 2);
    let options = json!({"prefer-closest-numa-nodes": "true"});
    let settings = json!({"topologyManagerPolicy": "restricted", "topologyManagerPolicyOptions": options});
    let node = CLUSTER.start_node(NodeSpec::small("unusable").machine(machine).settings(settings))?;
    let message = await_problems(&node.start_agent()?, &["Unusable"])?["problems"][0]["message"].to_string();
    assert!(message.contains("prefer-closest-numa-nodes and gaps"), "{message}");
    Ok(())
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn an_agent_can_exit_for_fresh_mounts_before_it_reports_on_a_new_kubelet() -> Result<()> {
    let node = CLUSTER.start_node(NodeSpec::small("remount"))?;
    let mut command = Command::new(BERTH);
    command.args(["agent", "--node-name=remount", "--restart-with-kubelet", "--kubeconfig"]).arg(CLUSTER.kubeconfig());
    command.arg("--kubelet-dir").arg(&node.paths.kubelet_dir).arg("--sysfs").arg(&node.paths.sysfs);
    let (mut process, reports) = (KillOnDrop(command.env("BERTH_LOG", "error").spawn()?), node.prepare_agent());
    await_problems(&reports, &[])?;
    let run = || anyhow::Ok(reports.report()?["metadata"]["annotations"]["berth.dev/kubelet-run"].take());
    let first_run = run()?;
    node.restart_kubelet()?;
    assert!(CLUSTER.wait_for("the agent to exit", || Ok(process.0.try_wait()?))?.success());
    assert_eq!((run()?, CLUSTER.find(&objects::agent_lease("remount"))?), (first_run, None));
    Ok(())
}
