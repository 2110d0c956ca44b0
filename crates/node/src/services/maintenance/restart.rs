//! Restarts the components that read their certificates only when they start. etcd is not one of them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_engine::write_atomically;
use keelyard_model::node_files::{ControlPlaneComponent, units};
use serde_json::json;

use super::config::Config;
use super::state::RenewalState;
use crate::machine::disk::Disk;
use crate::machine::files::{SECRET, parse_yaml};
use crate::machine::gate::{Gate, Permit};
use crate::machine::health::SystemService;
use crate::machine::{node_lock, pods, systemd, wait};

const READY_TIMEOUT: Duration = Duration::from_mins(3);

/// Performs the pending restarts. The caller must hold the node lock. After a failure, the next call continues with the
/// next component.
pub async fn perform_pending(permit: Permit, config: &Config) -> Result<()> {
    let state = RenewalState::read();
    if state.must_restart_static_pods {
        for (component, inputs) in &config.static_pod_inputs {
            static_pod(permit, *component, inputs).await?;
        }
        RenewalState::update(|state| state.must_restart_static_pods = false)?;
    }
    if state.must_restart_kubelet {
        // A kubelet that somebody has stopped stays stopped.
        systemd::control(permit, "try-restart", units::KUBELET)?;
        RenewalState::update(|state| state.must_restart_kubelet = false)?;
        if systemd::is_wanted_running(units::KUBELET) {
            wait::until_healthy(SystemService::Kubelet, READY_TIMEOUT, Duration::ZERO).await?;
        }
    }
    Ok(())
}

async fn static_pod(permit: Permit, component: ControlPlaneComponent, inputs: &[String]) -> Result<()> {
    let disk = Disk::open(Gate::DryRun)?;
    let path = component.manifest_path();
    let Some(present) = disk.text(&path)? else { return Ok(()) };
    let next = with_fingerprint(&present, component, disk.fingerprint(inputs)?);
    let next = next.with_context(|| format!("{path} is not as keelyard wrote it; `keelyard apply` repairs it"))?;
    if next == present {
        return Ok(());
    }
    if !systemd::is_wanted_running(units::KUBELET) {
        return write_atomically(&path, next, SECRET);
    }
    RenewalState::update(|state| state.next_manifest = Some((component, next.clone())))?;
    // Whether or not the pod has stopped, it must get a manifest again.
    let stopped = pods::stop_and_await_removal(permit, component).await;
    write_atomically(&path, next, SECRET)?;
    RenewalState::update(|state| state.next_manifest = None)?;
    stopped?;
    pods::await_ready(component, READY_TIMEOUT).await
}

/// Finishes a restart that was interrupted while the pod had no manifest.
pub fn restore_missing_manifest() -> Result<()> {
    let Some((component, text)) = RenewalState::read().next_manifest else { return Ok(()) };
    let _lock = node_lock::acquire()?;
    let path = component.manifest_path();
    if !Path::new(&path).exists() {
        write_atomically(&path, text, SECRET)?;
    }
    RenewalState::update(|state| state.next_manifest = None)
}

/// Returns the manifest as the phases would write it for inputs with this fingerprint. Nothing else in it changes.
fn with_fingerprint(text: &str, component: ControlPlaneComponent, of_inputs: String) -> Option<String> {
    let prefix = format!("{}:", component.name());
    let mut manifest = parse_yaml(text)?;
    let variable = manifest.pointer_mut("/spec/containers/0/env/0/value")?;
    let present = variable.as_str().filter(|value| value.starts_with(&prefix))?.to_owned();
    *variable = json!(prefix);
    Some(text.replace(&present, &(prefix + &pods::fingerprint(of_inputs, &manifest))))
}

#[cfg(test)]
mod tests {
    use keelyard_spec::yaml;

    use super::*;

    #[test]
    fn only_the_fingerprint_changes_and_to_the_one_that_the_phases_compute() {
        let manifest = |fingerprint: &str| {
            let variables = json!([{"value": format!("kube-scheduler:{fingerprint}")}, {"value": "300"}]);
            json!({"spec": {"hostNetwork": true, "priority": 2, "containers": [{"env": variables}]}})
        };
        let written = |inputs: &str| yaml::to_string(&manifest(&pods::fingerprint(inputs.into(), &manifest(""))));
        let renewed = with_fingerprint(&written("old").unwrap(), ControlPlaneComponent::Scheduler, "new".into());
        assert_eq!(renewed, written("new").ok());
        assert_eq!(with_fingerprint("spec: {}", ControlPlaneComponent::Scheduler, "new".into()), None);
    }
}
