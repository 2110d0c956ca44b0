//! Lists and stops the node's containers through containerd, without kubelet.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::node_files::ControlPlaneComponent;
use keelyard_poll::Poller;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::gate::Permit;
use super::runtime::Containerd;

/// Each call starts a `ctr` process.
const MAX_CONCURRENT_CALLS: usize = 8;
/// This is the default of `docker stop`. A pod's own grace period applies if it is shorter.
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(10);
const SIGTERM: &str = "SIGTERM";
const SIGTERM_BIT: u64 = 1 << 14;
/// The number of the system call in which a program waits for a signal without a handler.
const RT_SIGTIMEDWAIT: &str = if cfg!(target_arch = "aarch64") { "137" } else { "128" };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    id: String,
    pid: i32,
    pub namespace: String,
    pub name: String,
    /// The image's `STOPSIGNAL`, or else SIGTERM.
    stop_signal: String,
    grace: Duration,
}

/// Lists the running containers, without the pods' sandboxes.
pub fn running(containerd: &Containerd) -> Result<Vec<Container>> {
    let filter = r#"labels."io.cri-containerd.kind"==container"#;
    let wanted = containerd.query(&["containers", "list", "--quiet", filter])?;
    let table = containerd.query(&["tasks", "list"])?;
    let tasks: Vec<_> = running_tasks(&table).filter(|(id, _)| wanted.lines().any(|line| line == *id)).collect();
    // A container may exit, and be removed, between the calls.
    let inspect = |(id, pid): &(&str, i32)| {
        let info = containerd.query(&["containers", "info", id]).ok()?;
        Some(Container::parse(id, *pid, &serde_json::from_str(&info).ok()?))
    };
    Ok(in_batches(&tasks, inspect).into_iter().flatten().collect())
}

/// Sends each container its stop signal, and kills those that outlast their grace period.
pub fn stop(permit: Permit, containerd: &Containerd, containers: &[Container]) {
    let mut poller = Poller::every(Duration::from_millis(20));
    // Errors are ignored: a container may have just exited, and one that misses the signal is killed below.
    in_batches(containers, |container| match container.stop_signal.as_str() {
        SIGTERM => container.send(Signal::TERM),
        other => _ = containerd.ctr(permit, &["tasks", "kill", "--signal", other, &container.id]),
    });
    let mut remaining: Vec<_> = containers.iter().collect();
    while !remaining.is_empty() {
        poller.wait_blocking();
        remaining.retain(|container| container.is_alive());
        for container in remaining.extract_if(.., |container| poller.elapsed() >= container.grace) {
            container.kill(permit);
        }
    }
}

impl Container {
    /// `info` is what `ctr containers info` prints.
    fn parse(id: &str, pid: i32, info: &Value) -> Self {
        let label = |key: &str| info["Labels"][key].as_str().unwrap_or_default().to_owned();
        let encoded = info["Extensions"]["io.cri-containerd.container.metadata"]["value"].as_str();
        let decoded = encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
        let extension: Value = serde_json::from_slice(&decoded).unwrap_or_default();
        let metadata = &extension["Metadata"];
        let seconds = metadata["Config"]["annotations"]["io.kubernetes.pod.terminationGracePeriod"].as_str();
        let grace = seconds.and_then(|text| text.parse().ok()).map_or(MAX_GRACE_PERIOD, Duration::from_secs);
        let stop_signal = metadata["StopSignal"].as_str().filter(|name| !name.is_empty()).unwrap_or(SIGTERM);
        let namespace = label("io.kubernetes.pod.namespace");
        let name = label("io.kubernetes.container.name");
        // The API server keeps serving until a cloud's load balancer has deregistered it, which may take longer.
        let is_api_server = namespace == "kube-system" && name == ControlPlaneComponent::ApiServer.name();
        Self {
            id: id.to_owned(),
            pid,
            namespace,
            name,
            stop_signal: stop_signal.to_owned(),
            grace: if is_api_server { grace } else { grace.min(MAX_GRACE_PERIOD) },
        }
    }

    pub fn kill(&self, _: Permit) {
        self.send(Signal::KILL);
    }

    /// Returns whether the kernel would discard the container's stop signal, so that waiting is pointless.
    pub fn ignores_stop_signal(&self) -> bool {
        // The current system call is read before and after the signal masks, because `rt_sigtimedwait` unblocks the
        // signals that it waits for.
        let call_before = self.read("syscall");
        let status = self.read("status");
        let call_after = self.read("syscall");
        self.stop_signal == SIGTERM && ignores_sigterm(&status, [&call_before, &call_after])
    }

    fn send(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid) {
            let _ = kill_process(pid, signal);
        }
    }

    fn is_alive(&self) -> bool {
        field(&self.read("status"), "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()
    }
}

/// Parses `ctr tasks list`, whose columns are the container ID, the PID and the status.
fn running_tasks(table: &str) -> impl Iterator<Item = (&str, i32)> {
    table.lines().filter_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [id, pid, "RUNNING"] => Some((id, pid.parse().ok().filter(|pid| *pid > 1)?)),
        _ => None,
    })
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// PID 1 of a namespace receives only the signals that it catches, blocks or waits for. A process whose state cannot be
/// read is assumed to receive SIGTERM.
fn ignores_sigterm(status: &str, calls: [&str; 2]) -> bool {
    let is_pid_1 = field(status, "NSpid").is_some_and(|ids| ids.split_whitespace().last() == Some("1"));
    let lacks_sigterm = |name: &str| {
        let mask = field(status, name).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        mask.is_some_and(|mask| mask & SIGTERM_BIT == 0)
    };
    let is_other_call = |call: &&str| {
        let number = call.split(' ').next().unwrap_or_default();
        number.parse::<u32>().is_ok() && number != RT_SIGTIMEDWAIT
    };
    is_pid_1 && lacks_sigterm("SigCgt") && lacks_sigterm("SigBlk") && calls.iter().all(is_other_call)
}

fn in_batches<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let run_batch = |batch: &[I]| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = batch.iter().map(|item| scope.spawn(|| work(item))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect::<Vec<_>>()
        })
    };
    items.chunks(MAX_CONCURRENT_CALLS).flat_map(run_batch).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn container(metadata: &Value) -> Container {
        let value = BASE64_STANDARD.encode(json!({"Version": "v1", "Metadata": metadata}).to_string());
        Container::parse("id", 7, &json!({"Extensions": {"io.cri-containerd.container.metadata": {"value": value}}}))
    }

    #[test]
    fn a_container_has_its_images_signal_and_at_most_the_longest_grace() {
        let with_grace = |seconds: &str| {
            let annotations = json!({"io.kubernetes.pod.terminationGracePeriod": seconds});
            container(&json!({"StopSignal": "SIGINT", "Config": {"annotations": annotations}}))
        };
        assert_eq!(with_grace("3").stop_signal, "SIGINT");
        assert_eq!([with_grace("3").grace, with_grace("3600").grace], [Duration::from_secs(3), MAX_GRACE_PERIOD]);
        let plain = container(&json!({"StopSignal": ""}));
        assert_eq!((plain.stop_signal.as_str(), plain.grace), (SIGTERM, MAX_GRACE_PERIOD));
    }

    #[test]
    fn the_api_server_has_its_pods_whole_grace_period() {
        let metadata = json!({"Config": {"annotations": {"io.kubernetes.pod.terminationGracePeriod": "30"}}});
        let value = BASE64_STANDARD.encode(json!({"Metadata": metadata}).to_string());
        let info = json!({
            "Labels": {"io.kubernetes.pod.namespace": "kube-system", "io.kubernetes.container.name": "kube-apiserver"},
            "Extensions": {"io.cri-containerd.container.metadata": {"value": value}},
        });
        assert_eq!(Container::parse("id", 7, &info).grace, Duration::from_secs(30));
    }

    #[test]
    fn only_running_tasks_count() {
        let table = "TASK PID STATUS\na 12 RUNNING\nb 13 STOPPED\nc 0 RUNNING\n";
        assert_eq!(running_tasks(table).collect::<Vec<_>>(), [("a", 12)]);
    }

    #[test]
    fn only_a_pid_1_that_certainly_does_not_handle_sigterm_ignores_it() {
        let status = |ids: &str, blocked: u64, caught: u64| {
            format!("NSpid:\t{ids}\nSigBlk:\t{blocked:016x}\nSigCgt:\t{caught:016x}\n")
        };
        let sleeping = "230 0x0 0x0";
        let waiting = format!("{RT_SIGTIMEDWAIT} 0x0");
        assert!(ignores_sigterm(&status("90\t1", 0, 0), [sleeping; 2]));
        assert!(!ignores_sigterm(&status("90\t7", 0, 0), [sleeping; 2]));
        assert!(!ignores_sigterm(&status("90\t1", SIGTERM_BIT, 0), [sleeping; 2]));
        assert!(!ignores_sigterm(&status("90\t1", 0, SIGTERM_BIT), [sleeping; 2]));
        for unsure in [waiting.as_str(), "running\n", ""] {
            assert!(!ignores_sigterm(&status("90\t1", 0, 0), [sleeping, unsure]), "{unsure}");
        }
    }
}
