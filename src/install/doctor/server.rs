//! Checks of the server, and of how the control plane reaches it.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;

use super::{CheckResults, pod_groups};
use crate::api::install_names::{
    PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS, SCHEDULER, SCHEDULER_NAME, SCHEDULER_SECRET, SERVER, SERVER_SECRET, hosts,
};
use crate::api::json::{describe, items, text};
use crate::api::lease::LAST_EXTENDER_CALL;
use crate::api::version::{minor_of_image, minor_version};
use crate::install::installed::{
    ADMISSION, Installed, OPEN_THE_PORT, WEBHOOK_KINDS, WEBHOOKS_OFF, deployment, own_labels, probe_queueing,
    rolled_out, running_kueue,
};
use crate::install::rollout::kubernetes_version;
use crate::k8s::probe::probe_placement;
use crate::k8s::{ApiClient, name_of, stub};
use crate::manifests::{ca_bundles, stored_webhooks};
use crate::pki::cert_dir::{CertDir, files_in};
use crate::pki::keys::{Keys, is_client_of};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Allows for a clock here that differs from the leader's.
const STALE_LEASE: SignedDuration = SignedDuration::from_secs(120);
const REINSTALL: &str = "Run `berth install` or `helm upgrade` again";

fn logs(installed: &Installed, deployment: &str) -> String {
    format!("See `kubectl -n {} logs deployment/{deployment}`, and the events of its pods", installed.namespace)
}

pub(super) async fn replicas(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let (mut results, lease) = (CheckResults::default(), installed.lease(client).await?);
    if let Some(server) = &installed.server {
        if let Err(why) = rolled_out(client, &installed.namespace, SERVER).await {
            results.fail(why.to_string(), logs(installed, SERVER));
        } else if server["spec"]["replicas"] == 1 {
            results.warn("one replica, so pods wait whenever it restarts", "Set server.replicas to 2");
        }
    }
    let holder = text(&lease["spec"]["holderIdentity"]).split('_').next().unwrap_or_default();
    let renewed =
        text(&lease["spec"]["renewTime"]).parse().is_ok_and(|time| Timestamp::now().duration_since(time) < STALE_LEASE);
    if holder.is_empty() || !renewed {
        let start = "Run `berth install`, or start `berth serve`";
        let fix = if installed.server.is_some() { logs(installed, SERVER) } else { start.into() };
        results.fail(format!("no berth holds the Lease in the namespace {}", installed.namespace), fix);
    }
    if let Some(kueue) = running_kueue(client).await?.filter(|_| installed.queueing) {
        let fix = "Scale Kueue to 0, and stop whatever scaled it up";
        results.fail(format!("berth and the {} both admit Workloads", describe(&kueue)), fix);
    }
    results.or_ok(format!("{holder} leads"))
}

pub(super) async fn certificates(
    client: &ApiClient,
    installed: &Installed,
    certs: Option<&CertDir>,
) -> Result<CheckResults> {
    let (mut results, namespace) = (CheckResults::default(), installed.namespace.as_str());
    let see_logs = logs(installed, SERVER);
    let read = async |name| -> Result<Result<Keys>> {
        let secret = client.get_stored(&stub("v1", "Secret", namespace, name)).await?;
        let keys = secret.context("it does not exist").and_then(|secret| Keys::parse(files_in(&secret)));
        Ok(keys.with_context(|| format!("the Secret {namespace}/{name}")))
    };
    let (keys, renew) = match (certs, installed.flag("--certificates")) {
        (Some(certs), _) => {
            (certs.files().map_err(Into::into).and_then(Keys::parse), "Put a new certificate in the folder".into())
        }
        (None, None) => {
            let fix = "For a berth outside the cluster, pass --cert-dir";
            results.warn("not checked, as berth has no Deployment here", fix);
            return Ok(results);
        }
        (None, Some(issuer)) => {
            let secret = format!("the Secret {namespace}/{SERVER_SECRET}");
            let check = |keys: Keys| keys.check(&hosts(namespace)).map(|()| keys).context(secret);
            let fix = match issuer {
                "self-managed" => {
                    format!("The leader renews it; delete the Secret if berth did not make it. {see_logs}")
                }
                "cert-manager" => format!("See `kubectl -n {namespace} describe certificates`"),
                _ => "Write the Secret again, as certs/README.md shows".into(),
            };
            (read(SERVER_SECRET).await?.and_then(check), fix)
        }
    };
    let keys = match keys {
        Ok(keys) => keys,
        Err(why) => {
            results.fail(format!("{why:#}"), renew);
            return Ok(results);
        }
    };
    if keys.expires.duration_since(Timestamp::now()) < EXPIRY_WARNING {
        results.warn(format!("the serving certificate ends at {}", keys.expires), &renew);
    }
    let restore = match certs {
        Some(_) => "Apply `berth manifests` with this folder".into(),
        None => format!("The leader restores it. {see_logs}"),
    };
    for kind in ca_bundles::kinds() {
        for object in client.resource(&kind, "").manifests(&own_labels(), |_| true).await? {
            let bundles = ca_bundles::bundles(&object, certs.is_none().then_some(namespace));
            if bundles.iter().any(|bundle| keys.verify(bundle).is_err()) {
                let object = describe(&object);
                results.fail(format!("the caBundle of the {object} does not vouch for berth's certificate"), &restore);
            }
        }
    }
    if certs.is_none() {
        let is_mutual = |scheduler: &Keys| {
            is_client_of(&keys.authorities, &scheduler.server.cert) && keys.verify(&scheduler.authorities).is_ok()
        };
        match read(SCHEDULER_SECRET).await? {
            Ok(scheduler) if is_mutual(&scheduler) => {}
            Ok(_) => results
                .fail(format!("the Secrets {SCHEDULER_SECRET} and {SERVER_SECRET} do not trust each other"), renew),
            Err(why) => results.fail(format!("{why:#}"), renew),
        }
    }
    results.or_ok(format!("trusted everywhere, and valid until {}", keys.expires.strftime("%F")))
}

pub(super) async fn webhooks(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let mut results = CheckResults::default();
    let placement = stub(ADMISSION, "ValidatingWebhookConfiguration", "", PLACEMENT_WEBHOOKS);
    let hooks = client.get_stored(&placement).await?.unwrap_or_default()["webhooks"].take();
    let has_only_probe = !items(&hooks).is_empty() && !stored_webhooks::are_on(&hooks);
    let probed = probe_placement(client, &installed.namespace).await;
    if has_only_probe && let Err(why) = &probed {
        let fix = format!("Put right the other findings. If there are none, {OPEN_THE_PORT}");
        results.fail(format!("{WEBHOOKS_OFF}: {why:#}"), fix);
        return Ok(results);
    }
    let names = [Some(PLACEMENT_WEBHOOKS), installed.queueing.then_some(QUEUEING_WEBHOOKS)];
    for wanted in names.into_iter().flatten().flat_map(|name| WEBHOOK_KINDS.map(|kind| stub(ADMISSION, kind, "", name)))
    {
        match client.get_stored(&wanted).await? {
            None => results.fail(format!("the {} does not exist", describe(&wanted)), REINSTALL),
            Some(found) if !stored_webhooks::are_on(&found["webhooks"]) => {
                results.fail(format!("the leader has not filled the {}", describe(&wanted)), logs(installed, SERVER));
            }
            Some(_) => {}
        }
    }
    if results.0.is_empty() {
        for object in probed.iter().flatten() {
            let fix = "Apply deploy/rbac.yaml, so that berth can update it, or apply `berth manifests` with the server's --config";
            results
                .fail(format!("the {object} does not match berth's configuration, so jobs may run outside quota"), fix);
        }
        let mut called = probed.map(drop);
        if called.is_ok() && installed.queueing {
            called = probe_queueing(client).await;
        }
        if let Err(why) = called {
            let fix = "Put right the other findings. If there are none, let the control plane reach berth's port through firewalls and network policies";
            results.fail(format!("a test call failed: {why:#}"), fix);
        }
    }
    results.or_ok("the API server reaches berth")
}

pub(super) async fn scheduler(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let (mut results, namespace) = (CheckResults::default(), &installed.namespace);
    let lease = installed.lease(client).await?;
    let last_call = lease["metadata"]["annotations"][LAST_EXTENDER_CALL].as_str();
    let unbound =
        ListParams::default().limit(200).fields(&format!("spec.nodeName=,spec.schedulerName={SCHEDULER_NAME}"));
    let pending =
        client.of::<Pod>("").list_page(&unbound).await.context("cannot read /api/v1/pods")?.unwrap_or_default();
    if installed.flag("--wiring") == Some("own-scheduler") {
        if let Err(why) = rolled_out(client, namespace, SCHEDULER).await {
            results.fail(why.to_string(), logs(installed, SCHEDULER));
        }
        let deployment = client.get_stored(&deployment(namespace, SCHEDULER)).await?.unwrap_or_default();
        let image = text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]);
        let cluster = kubernetes_version(client).await?;
        if minor_of_image(image).is_some_and(|minor| Some(minor) != minor_version(&cluster)) {
            results.warn(format!("berth's scheduler is {image}, and the cluster is {cluster}"), REINSTALL);
        }
        pod_groups::check(client, &deployment["spec"]["template"]["spec"]["containers"][0], &mut results).await?;
        if items(&pending["items"]).iter().any(|pod| pod["status"]["conditions"].to_string().contains("x509:")) {
            let fix = format!(
                "It reads its CA only at start: `kubectl -n {namespace} rollout restart deployment/{SCHEDULER}`"
            );
            results.fail("berth's scheduler does not trust berth's certificate", fix);
        }
        return results.or_ok("berth's own scheduler runs");
    }
    if let Some(pod) = items(&pending["items"]).first() {
        let pod = format!("{}/{}", text(&pod["metadata"]["namespace"]), name_of(pod));
        let fix = "Delete them, so that they are made again";
        results.fail(format!("pods such as {pod} wait for berth's own scheduler, which is not installed"), fix);
    }
    if last_call.is_none() {
        let fix = "Put the output of `berth scheduler-config` in kube-scheduler's --config file. If that is done, create a pod and check again";
        results.warn("no scheduler has asked the extender yet", fix);
    }
    results.or_ok(format!("a scheduler last asked the extender at {}", last_call.unwrap_or_default()))
}
