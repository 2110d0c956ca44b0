//! Observes and stops the control plane's static pods, without the API server or a particular runtime.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelyard_model::node_files::{ControlPlaneComponent, StaticPod, paths, units};
use keelyard_poll::Poller;
use keelyard_protocol::files::unless_missing;
use serde_json::Value;

use super::crash_loop::{ContainerExit, ContainerExits};
use super::files::{list_directory, parse_yaml};
use super::gate::Permit;
use super::health::SystemService;
use super::wait::Wait;
use super::{error_line, kubeadm, systemd};

/// This many lines reach an error that is followed by the program's usage text or by a stack trace.
const LINES_SEARCHED: usize = 1000;

/// Combines the fingerprint of a pod's input files with its manifest, whose own fingerprint must be empty.
pub fn fingerprint(of_inputs: String, manifest: &Value) -> String {
    super::fingerprint([of_inputs, manifest.to_string()])
}

/// Returns the fingerprint of each running process of the component. A process that kubeadm started has an empty one.
fn running(component: ControlPlaneComponent) -> Vec<String> {
    let prefix = format!("{}={}:", StaticPod::FINGERPRINT_VARIABLE, component.name());
    let fingerprint = |process: PathBuf| {
        let environment = std::fs::read(process.join("environ")).ok()?;
        let value = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(prefix.as_bytes()))?;
        Some(format!("{}:{}", component.name(), String::from_utf8_lossy(value)))
    };
    let fingerprints: Vec<_> = list_directory("/proc").into_iter().filter_map(fingerprint).collect();
    if fingerprints.is_empty() && kubeadm::is_running(component) {
        return vec![String::new()];
    }
    fingerprints
}

/// Succeeds if the component runs as its manifest says, and is ready.
pub async fn check(component: ControlPlaneComponent) -> Result<()> {
    let text = unless_missing(fs_err::read_to_string(component.manifest_path()))?.context("it has no manifest")?;
    let manifest = parse_yaml(&text).context("its manifest is not YAML")?;
    let container = &manifest["spec"]["containers"][0];
    let running = running(component);
    ensure!(!running.is_empty(), "it is not running");
    let variable = &container["env"][0];
    let has_fingerprint = variable["name"] == StaticPod::FINGERPRINT_VARIABLE;
    let fingerprint = if has_fingerprint { variable["value"].as_str() } else { None };
    let is_current = |actual: &String| actual == fingerprint.unwrap_or_default();
    ensure!(running.iter().all(is_current), "its old process is still running");

    let probe = match fingerprint {
        Some(_) => Some(container["readinessProbe"]["httpGet"].clone()),
        None => kubeadm::readiness_probe(component, container),
    };
    let Some(probe) = probe else { return Ok(()) };
    let part = |name: &str| probe[name].as_str().unwrap_or_default();
    let url = format!("{}://{}:{}{}", part("scheme"), part("host"), probe["port"], part("path"));
    let roots = reqwest::Certificate::from_pem_bundle(&fs_err::read(paths::CA)?)?;
    let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().timeout(Duration::from_secs(3)).build()?;
    let response = client.get(url).send().await?;
    if response.status().is_success() {
        return Ok(());
    }
    let status = response.status();
    let body = response.text().await.unwrap_or_default();
    let failing: Vec<_> = body.lines().filter(|line| line.starts_with("[-]")).take(3).collect();
    bail!("its readiness check returned {status} {}", failing.join("; "))
}

/// Waits for each component in the order in which they depend on each other.
pub async fn await_all_ready(timeout: Duration) -> Result<()> {
    for component in ControlPlaneComponent::ALL {
        await_ready(component, timeout).await?;
    }
    Ok(())
}

pub async fn await_ready(component: ControlPlaneComponent, timeout: Duration) -> Result<()> {
    let name = component.name();
    let mut wait = Wait::depending_on(SystemService::Kubelet);
    let mut exits = ContainerExits::default();
    let mut poller = Poller::every(Duration::from_millis(250)).with_timeout(timeout);
    loop {
        let Err(error) = check(component).await else { return Ok(()) };
        if poller.has_timed_out() {
            let waited = wait.elapsed().as_secs();
            bail!("{name} is not ready after {waited} s: {error:#}\n{}", failure_log(name));
        }
        let mut reason = format!("{name} is not ready: {error:#}");
        if let Some(exit) = latest_exit(component) {
            if let Some(line) = &exit.fatal_line {
                reason = format!("{name} has exited: {line}");
            }
            if let Some(line) = exits.observe(wait.elapsed(), exit) {
                bail!("{name} keeps exiting: {line}");
            }
        }
        wait.still_waiting(&reason).await.with_context(|| format!("{name} is not ready"))?;
        poller.wait().await;
    }
}

/// Returns how the container last exited, unless it is running or has not run yet with this manifest and this kubelet.
fn latest_exit(component: ControlPlaneComponent) -> Option<ContainerExit> {
    let is_its_own = |log: &PathBuf| log.parent().is_some_and(|directory| directory.ends_with(component.name()));
    let log = logs_of(component.name()).into_iter().rfind(is_its_own)?;
    let modified = |path: &Path| path.metadata().ok()?.modified().ok();
    // Logs outlast their pod and a reboot, and a kubelet that has just started tries again at once.
    let manifest_written = modified(Path::new(&component.manifest_path()))?;
    let relevant_since = manifest_written.max(systemd::started_at(units::KUBELET)?);
    // The runtime creates the log a moment before it starts the process.
    let is_starting = log.metadata().ok()?.len() == 0;
    if is_starting || modified(&log)? < relevant_since || !running(component).is_empty() {
        return None;
    }
    // kubelet names each log after the count of restarts.
    let restart_count = log.file_stem()?.to_str()?.parse().ok()?;
    Some(ContainerExit { restart_count, fatal_line: error_line::fatal(&tail(&log, LINES_SEARCHED)) })
}

/// Removes the manifest, and waits until kubelet has stopped the process.
pub async fn stop(_: Permit, component: ControlPlaneComponent) -> Result<()> {
    unless_missing(fs_err::remove_file(component.manifest_path()))?;
    await_stopped(component).await
}

/// Like [`stop`], but also waits until kubelet has forgotten the pod. Otherwise kubelet would start the next pod of
/// that name only after a pause of up to 15 seconds.
pub async fn stop_and_await_removal(permit: Permit, component: ControlPlaneComponent) -> Result<()> {
    stop(permit, component).await?;
    let is_its_directory = |directory: &PathBuf| {
        let is_static = directory.file_name().is_some_and(|id| !id.to_string_lossy().contains('-'));
        is_static && directory.join("containers").join(component.name()).exists()
    };
    let mut poller = Poller::every(Duration::from_millis(50)).with_timeout(Duration::from_secs(5));
    while list_directory(format!("{}/pods", paths::KUBELET_DATA)).iter().any(is_its_directory) {
        if poller.has_timed_out() {
            // A kubelet that has not reached the API since its start never finishes removing a pod.
            return systemd::control(permit, "try-restart", units::KUBELET);
        }
        poller.wait().await;
    }
    Ok(())
}

pub async fn await_stopped(component: ControlPlaneComponent) -> Result<()> {
    let reason = format!("kubelet has not stopped {}", component.name());
    let mut wait = Wait::depending_on(SystemService::Kubelet);
    let mut poller = Poller::every(Duration::from_millis(50)).with_timeout(Duration::from_secs(90));
    while !running(component).is_empty() {
        ensure!(!poller.has_timed_out(), "{reason}\n{}", systemd::log(units::KUBELET, 12));
        wait.still_waiting(&reason).await.with_context(|| reason.clone())?;
        poller.wait().await;
    }
    Ok(())
}

/// Returns the log files of the `kube-system` pods whose names start with `pod`, oldest first.
pub fn logs_of(pod: &str) -> Vec<PathBuf> {
    let is_wanted =
        |directory: &PathBuf| directory.to_string_lossy().starts_with(&format!("/var/log/pods/kube-system_{pod}"));
    let mut logs: Vec<_> = list_directory("/var/log/pods")
        .into_iter()
        .filter(is_wanted)
        .flat_map(list_directory)
        .flat_map(list_directory)
        .collect();
    logs.retain(|log| log.extension().is_some_and(|extension| extension == "log"));
    logs.sort_by_key(|log| log.metadata().and_then(|metadata| metadata.modified()).ok());
    logs
}

/// Returns the pod's fatal error or the end of its log. If the pod never ran, it returns the end of kubelet's log.
pub fn failure_log(pod: &str) -> String {
    match logs_of(pod).last() {
        Some(log) => error_line::fatal(&tail(log, LINES_SEARCHED)).unwrap_or_else(|| tail(log, 12)),
        None => systemd::log(units::KUBELET, 12),
    }
}

/// The last lines of a container's log, without the runtime's prefix.
pub fn tail(log: &Path, lines: usize) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(log) {
        let _ = file.seek(SeekFrom::End(-(lines as i64 * 1024)));
        let _ = file.read_to_end(&mut bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<_> = text.lines().map(|line| line.splitn(4, ' ').nth(3).unwrap_or(line)).collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}
