//! The report and the Lease, as objects.

use std::process::Command;

use super::*;

#[test]
fn writes_only_on_change_and_restores_what_others_damage() -> Result<()> {
    let (node, agent) = start(NodeSpec::small("quiet"))?;
    let (path, lease_path) = (objects::node_report("quiet"), objects::agent_lease("quiet"));
    let (first, lease) = (agent.report()?, CLUSTER.get(&lease_path)?);
    for object in [&first, &lease] {
        assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], node.object()?["metadata"]["uid"]);
    }
    assert_eq!(lease["spec"]["holderIdentity"], "quiet");
    assert_eq!(lease["metadata"]["labels"], json!({"berth.dev/agent": "true"}));

    agent.restart()?;
    let lease = CLUSTER.get(&lease_path)?;
    CLUSTER.wait_until("a renewal", || Ok(CLUSTER.get(&lease_path)?["spec"] != lease["spec"]))?;
    assert_eq!(agent.report()?, first);

    CLUSTER.patch(&path, &json!({"metadata": {"labels": {"kept": "yes"}}, "spec": {"reservedCpus": "many"}}))?;
    await_report(&agent, "a repaired report", |report| *report == first["spec"])?;
    assert_eq!(agent.report()?["metadata"]["labels"]["kept"], "yes");
    CLUSTER.delete(&path)?;
    await_report(&agent, "a new report", |report| *report == first["spec"])?;

    CLUSTER.delete(&objects::node("quiet"))?;
    node.restart_kubelet()?;
    let uid = node.object()?["metadata"]["uid"].take();
    await_report(&agent, "a report for the new Node", |report| report["nodeUid"] == uid)?;

    agent.stop()?;
    assert_eq!(CLUSTER.find(&lease_path)?, None);
    Ok(())
}

#[test]
fn no_lease_is_written_while_the_report_cannot_be() -> Result<()> {
    CLUSTER.apply(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-report}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [berth.dev], apiVersions: [v1], operations: [CREATE], resources: [nodereports]}]
  validations: [{expression: \"object.metadata.name != 'refused'\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-report}
spec: {policyName: no-report, validationActions: [Deny]}",
    )?;
    let node = CLUSTER.start_node(NodeSpec::small("refused"))?;
    let sample =
        json!({"apiVersion": "berth.dev/v1", "kind": "NodeReport", "metadata": {"name": "refused"}, "spec": {}});
    CLUSTER.wait_until("the policy", || {
        Ok(CLUSTER.create("/apis/berth.dev/v1/nodereports?dryRun=All", &sample).is_err())
    })?;

    let agent = node.prepare_agent();
    agent.spawn()?;
    CLUSTER.wait_until("three refusals", || Ok(agent.log_text().matches("writing the NodeReport").count() >= 3))?;
    assert_eq!(CLUSTER.find(&objects::agent_lease("refused"))?, None);
    CLUSTER.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/no-report")?;
    CLUSTER.wait_for("the Lease", || CLUSTER.find(&objects::agent_lease("refused")))?;
    agent.report().map(drop)
}

#[test]
fn bad_arguments_are_refused_by_name() -> Result<()> {
    let cases = [
        (&["--node-name", "a,b=c"][..], "--node-name"),
        (&["--node-name=a", "--kubelet-dir=/no/such"], "--kubelet-dir"),
    ];
    for (arguments, named) in cases {
        let output =
            Command::new(BERTH).arg("agent").args(arguments).arg("--kubeconfig").arg(CLUSTER.kubeconfig()).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && message.contains(named), "{message}");
    }
    Ok(())
}
