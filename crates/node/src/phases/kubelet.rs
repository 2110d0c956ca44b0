use anyhow::Result;
use keelyard_engine::diff;
use keelyard_model::node_files::{self, paths, units};
use keelyard_protocol::RuntimeChoice;
use keelyard_spec::yaml;
use serde_json::{Value, json};

use super::{Run, containerd, install, service_roll, unit, unit_diff};
use crate::machine::disk::{Disk, PUBLIC};
use crate::machine::health::Service;
use crate::machine::pods::parse_yaml;
use crate::machine::{resolver, runtime, systemd};

/// Folders that kubelet and the pods of the control plane make when they are missing.
const MADE_BY_KUBELET: [&str; 6] =
    ["/etc/pki", "/etc/ssl/certs", "/var/log/pods", "/var/log/containers", "/var/lib/cni", paths::AUDIT_LOGS];

pub async fn start(run: &mut Run<'_>) -> Result<()> {
    service_roll::converge(run, Service::Kubelet, write_files).await
}

fn write_files(run: &mut Run) -> Result<Vec<String>> {
    let node = &run.setup.node;
    let resolver = resolver::find();
    match &resolver.text {
        Some(text) => run.put_showing(paths::POD_RESOLV_CONF, text, PUBLIC)?,
        None => run.remove(paths::POD_RESOLV_CONF)?,
    }
    run.disk.folder(paths::MANIFESTS)?;
    run.disk.folder(paths::KUBELET_DROP_INS)?;
    MADE_BY_KUBELET.iter().try_for_each(|folder| run.disk.journal.before_making(folder.as_ref()))?;
    let config =
        node_files::kubelet_config(node, &run.outcome.facts.conditions, &containerd::socket(run)?, resolver.path);
    put_settings(run, paths::KUBELET_CONFIG, &config)?;
    let program = install::link(run, "kubelet")?;
    let unit_text = units::kubelet(node, &run.outcome.facts.conditions);
    let unit_path = systemd::unit_path(units::KUBELET);
    let describe = |old: Option<&str>| old.map(|old| unit_diff::by_flags(old, &unit_text)).unwrap_or_default();
    run.put_describing(&unit_path, &unit_text, PUBLIC, describe)?;
    unit::enable(run, units::KUBELET, &unit_path)?;
    let inputs =
        [&program, paths::KUBELET_CONFIG, paths::KUBELET_KUBECONFIG, paths::KUBELET_FIRST_CLIENT, paths::KUBELET_CERT];
    Ok(inputs.map(str::to_owned).into())
}

pub fn record_cri_socket(run: &mut Run) -> Result<()> {
    let socket = match &run.setup.runtime {
        RuntimeChoice::Bundled | RuntimeChoice::Detect if run.detect_afresh => runtime::only(&runtime::listening())?,
        _ => containerd::socket(run)?,
    };
    let kind = "KubeletConfiguration";
    let config =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": kind, "containerRuntimeEndpoint": socket});
    put_settings(run, paths::KUBELET_INSTANCE_CONFIG, &config)
}

pub fn recorded_cri_socket(disk: &Disk) -> Result<Option<String>> {
    let config = disk.text(paths::KUBELET_INSTANCE_CONFIG)?.as_deref().and_then(parse_yaml);
    Ok(config.and_then(|config| Some(config["containerRuntimeEndpoint"].as_str()?.to_owned())))
}

fn put_settings(run: &mut Run, path: &str, settings: &Value) -> Result<()> {
    let before = run.disk.text(path)?.as_deref().and_then(parse_yaml);
    let action = run.disk.put(path, yaml::to_string(settings)?, PUBLIC)?;
    run.note(action, "file", path, before.map(|before| diff(&before, settings)).unwrap_or_default());
    Ok(())
}
