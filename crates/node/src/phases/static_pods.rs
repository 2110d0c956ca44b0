//! Writes the manifests of etcd and the control plane. On a live node it rolls them one at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_engine::{Action, diff};
use keelyard_model::node_files::{self, ControlPlaneComponent, EtcdStart, StaticPod, paths, units};
use keelyard_protocol::{ConvergeMode, Phase};
use keelyard_spec::yaml;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::proxy;
use super::run::{PhaseRun, redact_secrets};
use crate::machine::files::{SECRET, parse_yaml};
use crate::machine::{pods, systemd};
use crate::services::etcd_members;

/// The control plane's files from when it was last ready. The record exists only during a roll, and survives a kill.
#[derive(Serialize, Deserialize)]
struct LastGood {
    version: u32,
    files: BTreeMap<String, String>,
}

const LAST_GOOD: &str = "/var/lib/keelyard-node/last-good.json";

pub async fn write(run: &mut PhaseRun<'_>) -> Result<()> {
    let ConvergeMode::Roll { timeout } = run.mode else {
        put_all(run, None).await?;
        // A plan shows this removal, so an interrupted roll gets finished. A stale record would make a later roll go
        // back too far.
        return run.remove(LAST_GOOD);
    };
    let last_good = save_last_good(run)?;
    if let Err(error) = put_all(run, Some(timeout)).await {
        roll_back(run, &last_good)
            .await
            .with_context(|| format!("{error:#}\nThe previous manifests cannot be restored"))?;
        let result = match pods::await_all_ready(timeout).await {
            Ok(()) => "The node was rolled back to its previous manifests, and its control plane is ready.".to_owned(),
            Err(second) => format!("The node was rolled back to its previous manifests, but {second:#}"),
        };
        run.outcome.rolled_back = Some(format!("{error:#}\n{result}"));
    }
    run.disk.remove(LAST_GOOD).map(drop)
}

async fn put_all(run: &mut PhaseRun<'_>, wait: Option<Duration>) -> Result<()> {
    let setup = run.setup;
    if run.phases.has(Phase::EtcdLocal) {
        run.phase = Phase::EtcdLocal;
        let pod = etcd_pod(run)?;
        let current = run.disk.text(ControlPlaneComponent::Etcd.manifest_path())?;
        let is_restart = current.is_some_and(|old| render(run, &pod).is_ok_and(|new| new != old));
        let stops_api_server = is_restart && wait.is_some() && run.phases.has(Phase::ApiServer);
        if stops_api_server && let Some(permit) = run.permit() {
            // The API server uses only this member, so its clients must have moved before the member stops.
            etcd_members::prepare_for_stop(permit).await?;
        }
        run.disk.create_directory(paths::ETCD_DATA)?;
        run.disk.set_mode(paths::ETCD_DATA, 0o700)?;
        let is_meant_to_run = run.etcd.is_some() || run.outcome.facts.has_etcd_data;
        if is_meant_to_run && !Path::new(paths::ETCD_GUARD).is_symlink() {
            run.disk.link_unjournaled(paths::ETCD_GUARD, &paths::pki("etcd/ca.crt"))?;
        }
        put(run, &pod, wait).await?;
    }
    let mut api_server = node_files::api_server(&setup.node);
    api_server.proxy.clone_from(&setup.api_server_proxy);
    let others = [
        (Phase::ApiServer, api_server),
        (Phase::ControllerManager, node_files::controller_manager(&setup.node)),
        (Phase::Scheduler, node_files::scheduler(&setup.node)),
    ];
    for (phase, pod) in others {
        if run.phases.has(phase) {
            run.phase = phase;
            for (path, content) in setup.control_plane_files.iter().filter(|(path, _)| pod.inputs.contains(path)) {
                run.put(path, BASE64_STANDARD.decode(content)?, SECRET)?;
            }
            put(run, &pod, wait).await?;
        }
    }
    Ok(())
}

fn etcd_pod(run: &PhaseRun) -> Result<StaticPod> {
    let node = &run.setup.node;
    let existing = run.disk.text(ControlPlaneComponent::Etcd.manifest_path())?.as_deref().and_then(parse_yaml);
    let first_start = existing.as_ref().and_then(|manifest| {
        let flags = &summary(manifest)["flags"];
        let initial_cluster = flags["initial-cluster"].as_str()?.to_owned();
        Some(EtcdStart { initial_cluster, joins: flags["initial-cluster-state"] == "existing" })
    });
    // A member that has data ignores these flags. One without data must never bootstrap a new cluster by accident.
    let start = match run.etcd.clone().or(first_start) {
        Some(start) => start,
        None if run.outcome.facts.has_etcd_data || run.is_dry_run() => {
            EtcdStart { joins: true, ..EtcdStart::alone(node) }
        }
        None => bail!("this node is not an etcd member yet; run `keelyard apply` to add it"),
    };
    let mut pod = node_files::etcd(node, &start);
    if run.setup.certificates.auto_renew {
        // etcd reloads its own certificates at each handshake, so a renewal needs no restart. It reads its CA only
        // once.
        let own_pairs = ["server.crt", "server.key", "peer.crt", "peer.key"];
        pod.inputs.retain(|path| !own_pairs.iter().any(|file| path.ends_with(file)));
    }
    // etcd is never downgraded, because after a rolled-back upgrade an older minor version may reject the data.
    if let Some(present) = existing.as_ref().map(image_of)
        && etcd_minor(present) > etcd_minor(&pod.image)
    {
        present.clone_into(&mut pod.image);
    }
    Ok(pod)
}

fn render(run: &PhaseRun, pod: &StaticPod) -> Result<String> {
    let mut pod = pod.clone();
    pod.gc_percent = run.outcome.facts.conditions.gc_percent();
    let fingerprint = pods::fingerprint(run.disk.fingerprint(&pod.inputs)?, &pod.manifest(""));
    Ok(yaml::to_string(&pod.manifest(&fingerprint))?)
}

async fn put(run: &mut PhaseRun<'_>, pod: &StaticPod, wait: Option<Duration>) -> Result<()> {
    let path = pod.component.manifest_path();
    let text = render(run, pod)?;
    let present = run.disk.text(&path)?;
    let replaces_a_pod = present.as_ref() != Some(&text) && run.outcome.facts.has_kubelet;
    if replaces_a_pod
        && let Some(permit) = run.permit()
        && systemd::is_wanted_running(units::KUBELET)
    {
        pods::stop_and_await_removal(permit, pod.component).await?;
    }
    let before = present.as_deref().and_then(parse_yaml);
    if run.disk.put(&path, &text, SECRET)?.is_some() {
        let mut fields = before.map(|old| diff(&summary(&old), &summary(&pod.manifest("")))).unwrap_or_default();
        redact_secrets(&mut fields);
        proxy::hide_logins(&mut fields);
        let action = if present.is_some() { Action::Update } else { Action::Create };
        run.record_start(action, "static-pod", pod.component.name(), fields);
    }
    match wait {
        Some(within) => pods::await_ready(pod.component, within).await,
        None => Ok(()),
    }
}

/// Returns the parts of a manifest that a plan shows.
fn summary(manifest: &Value) -> Value {
    let container = &manifest["spec"]["containers"][0];
    let mut flags = BTreeMap::<&str, String>::new();
    let arguments = container["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for (name, value) in arguments.filter_map(|argument| argument.strip_prefix("--")?.split_once('=')) {
        flags.entry(name).and_modify(|values| *values += &format!(" {value}")).or_insert_with(|| value.to_owned());
    }
    let mounts: Vec<_> =
        container["volumeMounts"].as_array().into_iter().flatten().map(|mount| &mount["mountPath"]).collect();
    let variables = container["env"].as_array().into_iter().flatten();
    let variables = variables.filter_map(|variable| Some((variable["name"].as_str()?, &variable["value"])));
    let proxy: BTreeMap<_, _> = variables.filter(|(name, _)| name.ends_with("_PROXY")).collect();
    let requests = &container["resources"]["requests"];
    json!({"image": container["image"], "flags": flags, "mounts": mounts, "env": proxy, "requests": requests})
}

fn save_last_good(run: &mut PhaseRun) -> Result<LastGood> {
    if let Some(saved) = run.disk.read(LAST_GOOD)? {
        return keelyard_protocol::files::parse_versioned(&saved, 1);
    }
    let mut files = BTreeMap::new();
    for path in ControlPlaneComponent::ALL
        .map(ControlPlaneComponent::manifest_path)
        .iter()
        .chain(run.setup.control_plane_files.keys())
    {
        if let Some(content) = run.disk.read(path)? {
            files.insert(path.clone(), BASE64_STANDARD.encode(content));
        }
    }
    let last_good = LastGood { version: 1, files };
    run.disk.put(LAST_GOOD, serde_json::to_vec(&last_good)?, SECRET)?;
    Ok(last_good)
}

async fn roll_back(run: &mut PhaseRun<'_>, last_good: &LastGood) -> Result<()> {
    let etcd = ControlPlaneComponent::Etcd.manifest_path();
    for (path, content) in &last_good.files {
        let content = BASE64_STANDARD.decode(content)?;
        let present = run.disk.text(path)?.unwrap_or_default();
        // etcd is not rolled back to an older minor version, because the newer one may already have changed the data.
        let minor = |text: &str| etcd_minor(image_of(&parse_yaml(text)?));
        if *path != etcd || minor(&present) <= minor(&String::from_utf8_lossy(&content)) {
            let replaced = ControlPlaneComponent::ALL
                .into_iter()
                .find(|component| component.manifest_path() == *path && present.as_bytes() != content);
            if let Some(component) = replaced
                && let Some(permit) = run.permit()
            {
                // If kubelet cannot stop the pod, the wait that follows says so.
                let _ = pods::stop_and_await_removal(permit, component).await;
            }
            run.disk.put(path, content, SECRET)?;
        }
    }
    Ok(())
}

pub fn image_of(manifest: &Value) -> &str {
    manifest["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

fn etcd_minor(image: &str) -> Option<u32> {
    image.split('@').next()?.rsplit(':').next()?.split('.').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcds_minor_version_is_read_from_either_sources_image() {
        assert_eq!(etcd_minor("localhost/keelyard/etcd:3.5"), Some(5));
        assert_eq!(etcd_minor("example.org:5000/etcd:v3.6.12@sha256:00"), Some(6));
    }
}
