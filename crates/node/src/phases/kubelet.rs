//! Writes kubelet's configuration and unit, and starts it.

use anyhow::Result;
use keelyard_engine::{FieldChange, diff};
use keelyard_model::node_files::credential_provider::CloudRegistry;
use keelyard_model::node_files::{self, Capacity, hardening, paths, units};
use keelyard_protocol::RuntimeChoice;
use keelyard_spec::yaml;
use serde_json::{Value, json};

use super::run::PhaseRun;
use super::{containerd, install, proxy, service_roll, unit, unit_diff};
use crate::machine::files::{PUBLIC, SECRET, parse_yaml};
use crate::machine::health::SystemService;
use crate::machine::journal::JournalEntry;
use crate::machine::{resolver, runtime, systemd};

/// Directories that kubelet and the pods of the control plane create when they are missing.
const CREATED_BY_KUBELET: [&str; 6] =
    ["/etc/pki", "/etc/ssl/certs", "/var/log/pods", "/var/log/containers", "/var/lib/cni", paths::AUDIT_LOGS];

/// kubelet does not start with a checkpoint that was made under other values of these fields.
const CHECKPOINTS: [(&str, &[&str]); 2] = [
    ("cpu_manager_state", &["cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs"]),
    ("memory_manager_state", &["memoryManagerPolicy", "reservedMemory"]),
];

pub async fn start(run: &mut PhaseRun<'_>) -> Result<()> {
    service_roll::converge(run, SystemService::Kubelet, write_files).await
}

fn write_files(run: &mut PhaseRun) -> Result<Vec<String>> {
    let node = &run.setup.node;
    let resolver = resolver::find();
    match &resolver.text {
        Some(text) => run.put_with_diff(paths::POD_RESOLV_CONF, text, PUBLIC)?,
        None => run.remove(paths::POD_RESOLV_CONF)?,
    }
    run.disk.create_directory(paths::MANIFESTS)?;
    run.disk.create_directory(paths::KUBELET_DROP_INS)?;
    for directory in CREATED_BY_KUBELET.iter().chain(&hardening::PUBLIC_PKI_DIRECTORIES) {
        run.disk.journal.before_creating(directory.as_ref())?;
    }
    let mode = if node.kubernetes.hardening { SECRET } else { PUBLIC };
    let config = config(run, resolver.path)?;
    remove_stale_checkpoints(run, &config)?;
    put_settings(run, paths::KUBELET_CONFIG, &config, mode)?;
    let registry = CloudRegistry::of_node(node);
    match registry {
        Some(registry) => put_settings(run, paths::CREDENTIAL_PROVIDER_CONFIG, &registry.kubelet_config(), mode)?,
        None => run.remove(paths::CREDENTIAL_PROVIDER_CONFIG)?,
    }
    super::takeover::mask_kubelet_drop_ins(run)?;
    let binary = install::link(run, "kubelet")?;
    let unit_text = units::kubelet(node, &run.outcome.facts.conditions);
    let unit_path = systemd::unit_path(units::KUBELET);
    let describe = |old: Option<&str>| old.map(|old| unit_diff::by_flags(old, &unit_text)).unwrap_or_default();
    run.put_with_fields(&unit_path, &unit_text, mode, describe)?;
    unit::enable(run, units::KUBELET, &unit_path)?;
    let inputs =
        [&binary, paths::KUBELET_CONFIG, paths::KUBELET_KUBECONFIG, paths::KUBELET_FIRST_CLIENT, paths::KUBELET_CERT];
    let mut inputs: Vec<String> = inputs.map(str::to_owned).into();
    if run.setup.certificates.auto_renew {
        // The node replaces this file when it renews, which must not look like a change that still needs a restart.
        inputs.retain(|path| path != paths::KUBELET_CERT);
    }
    if registry.is_some() {
        inputs.push(paths::CREDENTIAL_PROVIDER_CONFIG.to_owned());
    }
    inputs.extend(proxy::configure(run, units::KUBELET)?);
    Ok(inputs)
}

fn config(run: &PhaseRun, resolv_conf: &str) -> Result<Value> {
    let node = &run.setup.node;
    let facts = &run.outcome.facts;
    let config = node_files::kubelet_config(node, &facts.conditions, &containerd::socket(run)?, resolv_conf);
    let capacity = Capacity { cpus: facts.cpus, memory_bytes: facts.memory_bytes };
    Ok(node_files::with_pool_settings(config, &node.kubernetes, &run.setup.pool.kubelet, &facts.conditions, capacity))
}

/// This must run before the new configuration is written, so that a run which is killed in between repeats it.
fn remove_stale_checkpoints(run: &mut PhaseRun, config: &Value) -> Result<()> {
    let Some(before) = run.disk.text(paths::KUBELET_CONFIG)?.as_deref().and_then(parse_yaml) else { return Ok(()) };
    for (file, fields) in CHECKPOINTS {
        if fields.iter().any(|field| before[*field] != config[*field]) {
            let path = format!("{}/{file}", paths::KUBELET_DATA);
            // The checkpoint is journaled as created, so that a reset does not restore it.
            if !run.disk.journal.has_entry(&path) {
                run.disk.journal.add(JournalEntry::Created(path.clone().into()))?;
            }
            run.remove(&path)?;
        }
    }
    Ok(())
}

pub fn record_cri_socket(run: &mut PhaseRun) -> Result<()> {
    let socket = match &run.setup.runtime {
        RuntimeChoice::Bundled | RuntimeChoice::Detect if run.redetect_cri_socket => {
            runtime::only(&runtime::listening())?
        }
        _ => containerd::socket(run)?,
    };
    let kind = "KubeletConfiguration";
    let config =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": kind, "containerRuntimeEndpoint": socket});
    put_settings(run, paths::KUBELET_INSTANCE_CONFIG, &config, PUBLIC)
}

fn put_settings(run: &mut PhaseRun, path: &str, settings: &Value, mode: u32) -> Result<()> {
    let before = run.disk.text(path)?.as_deref().and_then(parse_yaml);
    let action = run.disk.put(path, yaml::to_string(settings)?, mode)?;
    let mut fields = before.map(|before| diff(&before, settings)).unwrap_or_default();
    // These headers usually carry a token.
    fields.iter_mut().filter(|field| field.path.starts_with("staticPodURLHeader")).for_each(FieldChange::redact);
    run.record_change(action, "file", path, fields);
    Ok(())
}
