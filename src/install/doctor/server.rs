//! Checks of the server, and of how the control plane reaches it.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::CheckResults;
use crate::api::install_names::{
    APP_LABEL, PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS, SCHEDULER, SCHEDULER_NAME, SCHEDULER_SECRET, SERVER,
    SERVER_SECRET, hosts,
};
use crate::api::json::{describe, items, text};
use crate::api::lease::LAST_EXTENDER_CALL;
use crate::install::installed::{
    ADMISSION, Installed, WEBHOOK_KINDS, probe_placement, probe_queueing, rolled_out, running_kueue,
};
use crate::install::rollout::{kubernetes_version, minor};
use crate::k8s::dynamic_client::{DynamicClient, stub};
use crate::manifests::ca_bundles;
use crate::pki::cert_dir::{CertDir, files_in};
use crate::pki::keys::{Keys, is_client_of};

const SOON: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Allows for a clock here that differs from the leader's.
const STALE_LEASE: SignedDuration = SignedDuration::from_secs(120);
const REINSTALL: &str = "Run `berth install` or `helm upgrade` again";

fn logs(installed: &Installed, deployment: &str) -> String {
    format!("See `kubectl -n {} logs deployment/{deployment}`, and the events of its pods", installed.namespace)
}

pub(super) async fn replicas(client: &DynamicClient, installed: &Installed) -> Result<CheckResults> {
    let (mut notes, lease) = (CheckResults::default(), installed.lease(client).await?);
    if let Some(server) = &installed.server {
        if let Err(why) = rolled_out(client, &installed.namespace, SERVER).await {
            notes.fail(why.to_string(), logs(installed, SERVER));
        } else if server["spec"]["replicas"] == 1 {
            notes.warn("one replica, so pods wait whenever it restarts", "Set server.replicas to 2");
        }
    }
    let holder = text(&lease["spec"]["holderIdentity"]).split('_').next().unwrap_or_default();
    let renewed =
        text(&lease["spec"]["renewTime"]).parse().is_ok_and(|time| Timestamp::now().duration_since(time) < STALE_LEASE);
    if holder.is_empty() || !renewed {
        let fix = installed
            .server
            .as_ref()
            .map_or("Run `berth install`, or start `berth serve`".into(), |_| logs(installed, SERVER));
        notes.fail(format!("no berth holds the Lease in the namespace {}", installed.namespace), fix);
    }
    if let Some(kueue) = running_kueue(client).await?.filter(|_| installed.queueing) {
        notes.fail(
            format!("berth and the {} both admit Workloads", describe(&kueue)),
            "Scale Kueue to 0, and stop whatever scaled it up",
        );
    }
    notes.otherwise(format!("{holder} leads"))
}

pub(super) async fn certificates(
    remote: &DynamicClient,
    installed: &Installed,
    certs: Option<&CertDir>,
) -> Result<CheckResults> {
    let (mut notes, namespace) = (CheckResults::default(), installed.namespace.as_str());
    let read = async |name| -> Result<Result<Keys>> {
        let secret = remote.current(&stub("v1", "Secret", namespace, name)).await?;
        let keys = secret.context("it does not exist").and_then(|secret| Keys::parse(files_in(&secret)));
        Ok(keys.with_context(|| format!("the Secret {namespace}/{name}")))
    };
    let (keys, renew) = match (certs, installed.flag("--certificates")) {
        (Some(certs), _) => {
            (certs.files().map_err(Into::into).and_then(Keys::parse), "Put a new certificate in the folder".into())
        }
        (None, None) => {
            notes.warn(
                "not checked, as berth has no Deployment here",
                "For a berth outside the cluster, pass --cert-dir",
            );
            return Ok(notes);
        }
        (None, Some(issuer)) => {
            let check = |keys: Keys| {
                keys.check(&hosts(namespace))
                    .map(|()| keys)
                    .with_context(|| format!("the Secret {namespace}/{SERVER_SECRET}"))
            };
            let fix = match issuer {
                "self-managed" => format!(
                    "The leader renews it; delete the Secret if berth did not make it. {}",
                    logs(installed, SERVER)
                ),
                "cert-manager" => format!("See `kubectl -n {namespace} describe certificates`"),
                _ => "Write the Secret again, as certs/README.md shows".into(),
            };
            (read(SERVER_SECRET).await?.and_then(check), fix)
        }
    };
    let keys = match keys {
        Ok(keys) => keys,
        Err(why) => {
            notes.fail(format!("{why:#}"), renew);
            return Ok(notes);
        }
    };
    if keys.expires.duration_since(Timestamp::now()) < SOON {
        notes.warn(format!("the serving certificate ends at {}", keys.expires), &renew);
    }
    for kind in ca_bundles::kinds() {
        for object in remote.list(&kind.api_version, &kind.kind, "", &format!("{APP_LABEL}={SERVER}")).await? {
            if ca_bundles::bundles(&object, certs.is_none().then_some(namespace))
                .iter()
                .any(|bundle| keys.verify(bundle).is_err())
            {
                let fix = certs.map_or(format!("The leader restores it. {}", logs(installed, SERVER)), |_| {
                    "Apply `berth manifests` with this folder".into()
                });
                notes.fail(
                    format!("the caBundle of the {} does not vouch for berth's certificate", describe(&object)),
                    fix,
                );
            }
        }
    }
    if certs.is_none() {
        match read(SCHEDULER_SECRET).await? {
            Ok(client)
                if is_client_of(&keys.authorities, &client.server.cert) && keys.verify(&client.authorities).is_ok() => {
            }
            Ok(_) => {
                notes.fail(format!("the Secrets {SCHEDULER_SECRET} and {SERVER_SECRET} do not trust each other"), renew)
            }
            Err(why) => notes.fail(format!("{why:#}"), renew),
        }
    }
    notes.otherwise(format!("trusted everywhere, and valid until {}", keys.expires.strftime("%F")))
}

pub(super) async fn webhooks(client: &DynamicClient, installed: &Installed) -> Result<CheckResults> {
    let mut notes = CheckResults::default();
    let names = [Some(PLACEMENT_WEBHOOKS), installed.queueing.then_some(QUEUEING_WEBHOOKS)];
    for wanted in names.into_iter().flatten().flat_map(|name| WEBHOOK_KINDS.map(|kind| stub(ADMISSION, kind, "", name)))
    {
        match client.current(&wanted).await? {
            None => notes.fail(format!("the {} does not exist", describe(&wanted)), REINSTALL),
            Some(found) if items(&found["webhooks"]).is_empty() => {
                notes.fail(format!("the leader has not filled the {}", describe(&wanted)), logs(installed, SERVER));
            }
            Some(_) => {}
        }
    }
    if notes.0.is_empty() {
        let mut called = probe_placement(client, &installed.namespace).await;
        if called.is_ok() && installed.queueing {
            called = probe_queueing(client).await;
        }
        if let Err(why) = called {
            let fix = "Put right the other findings. If there are none, let the control plane reach berth's port through firewalls and network policies";
            notes.fail(format!("a test call failed: {why:#}"), fix);
        }
    }
    notes.otherwise("the API server reaches berth")
}

pub(super) async fn scheduler(client: &DynamicClient, installed: &Installed) -> Result<CheckResults> {
    let (mut notes, namespace) = (CheckResults::default(), &installed.namespace);
    let own = installed.flag("--wiring") == Some("own-scheduler");
    let lease = installed.lease(client).await?;
    let asked = lease["metadata"]["annotations"][LAST_EXTENDER_CALL].as_str();
    let path = format!("/api/v1/pods?limit=200&fieldSelector=spec.nodeName%3D,spec.schedulerName%3D{SCHEDULER_NAME}");
    let waiting = client.find(&path).await?.unwrap_or_default();
    if own {
        if let Err(why) = rolled_out(client, namespace, SCHEDULER).await {
            notes.fail(why.to_string(), logs(installed, SCHEDULER));
        }
        let deployment =
            client.current(&stub("apps/v1", "Deployment", namespace, SCHEDULER)).await?.unwrap_or_default();
        let (image, cluster) = (
            text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]),
            kubernetes_version(client).await?,
        );
        let tag = image.rsplit('/').next().and_then(|name| name.split([':', '@']).nth(1));
        if tag.and_then(minor).is_some_and(|own| Some(own) != minor(&cluster)) {
            notes.warn(format!("berth's scheduler is {image}, and the cluster is {cluster}"), REINSTALL);
        }
        if items(&waiting["items"]).iter().any(|pod| pod["status"]["conditions"].to_string().contains("x509:")) {
            let fix = format!(
                "It reads its CA only at start: `kubectl -n {namespace} rollout restart deployment/{SCHEDULER}`"
            );
            notes.fail("berth's scheduler does not trust berth's certificate", fix);
        }
        return notes.otherwise("berth's own scheduler runs");
    }
    if let Some(pod) = items(&waiting["items"]).first() {
        let (home, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        notes.fail(
            format!("pods such as {home}/{name} wait for berth's own scheduler, which is not installed"),
            "Delete them, so that they are made again",
        );
    }
    if asked.is_none() {
        let fix = "Put the output of `berth scheduler-config` in kube-scheduler's --config file. If that is done, create a pod and check again";
        notes.warn("no scheduler has asked the extender yet", fix);
    }
    notes.otherwise(format!("a scheduler last asked the extender at {}", asked.unwrap_or_default()))
}
