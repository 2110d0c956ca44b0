//! SSH to a cloud's machines.
//!
//! Host keys and sessions are kept by instance id, since a cloud reuses addresses. Workers are reached through a
//! control-plane node, which serves as the bastion.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use keelyard_engine::write_atomically;
use keelyard_poll::Poller;
use keelyard_provider::{Machine, PortForward};
use keelyard_ssh::{SshRoute, SshSession, new_temp_path};
use tokio::process::Command;

use crate::lock;
use crate::state::CloudState;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// cloud-init's exit code is ignored, since it reports an error in any module. Preflight finds the errors that matter.
const AWAIT_FIRST_BOOT: &str =
    "if command -v cloud-init >/dev/null; then cloud-init status --wait >/dev/null; fi; true";

/// How to log in to one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshTarget {
    pub instance_id: String,
    pub address: Ipv4Addr,
    pub user: String,
    pub is_control_plane: bool,
}

impl SshTarget {
    /// The machine's `Host` in the SSH config, and its name in `known_hosts`.
    fn alias(&self) -> String {
        self.instance_id.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_ascii_lowercase()
    }
}

pub struct SshSessions {
    files: SshFiles,
    /// The user's own jump hosts, which come before the control plane.
    jump: Option<String>,
    /// By node name.
    targets: Mutex<BTreeMap<String, SshTarget>>,
    /// By instance id.
    sessions: Mutex<BTreeMap<String, SshSession>>,
    /// The control-plane machine through which workers are reached.
    bastion: Mutex<Option<SshTarget>>,
    /// Held while the bastion is being chosen, so that it is chosen only once.
    bastion_lock: tokio::sync::Mutex<()>,
}

struct SshFiles {
    key: PathBuf,
    known_hosts: PathBuf,
    config: PathBuf,
}

impl SshSessions {
    pub fn new(state: &CloudState, jump: Option<String>) -> Result<Arc<Self>> {
        let files = SshFiles { key: new_temp_path()?, known_hosts: new_temp_path()?, config: new_temp_path()? };
        write_atomically(&files.key, &state.ssh_key.private, 0o600)?;
        let known_hosts: String = state.host_keys.iter().flat_map(|line| [line, "\n"]).collect();
        write_atomically(&files.known_hosts, known_hosts, 0o600)?;
        Ok(Arc::new(Self {
            files,
            jump,
            targets: Mutex::default(),
            sessions: Mutex::default(),
            bastion: Mutex::default(),
            bastion_lock: tokio::sync::Mutex::default(),
        }))
    }

    /// Replaces the list of machines, and drops the sessions of those that are gone.
    pub fn update(&self, targets: BTreeMap<String, SshTarget>) -> Result<()> {
        lock(&self.bastion).take_if(|bastion| !targets.values().any(|target| target == bastion));
        let instance_ids = BTreeSet::from_iter(targets.values().map(|target| &target.instance_id));
        lock(&self.sessions).retain(|instance_id, _| instance_ids.contains(instance_id));
        *lock(&self.targets) = targets;
        self.write_config()
    }

    /// The `known_hosts` lines of the machines that still exist, whether they were stored or first seen in this run.
    pub fn host_keys(&self) -> Result<Vec<String>> {
        let aliases: BTreeSet<_> = lock(&self.targets).values().map(SshTarget::alias).collect();
        let is_current = |line: &&str| line.split_once(' ').is_some_and(|(alias, _)| aliases.contains(alias));
        let known_hosts = fs_err::read_to_string(&self.files.known_hosts)?;
        let mut lines: Vec<_> = known_hosts.lines().filter(is_current).map(str::to_owned).collect();
        lines.sort();
        lines.dedup();
        Ok(lines)
    }

    /// The node's machine need not exist yet.
    pub fn machine(self: &Arc<Self>, node: &str) -> Arc<dyn Machine> {
        Arc::new(CloudMachine { node: node.to_owned(), ssh: self.clone() })
    }

    /// The error holds only the cause, and does not name the node.
    pub async fn connect(&self, node: &str) -> Result<()> {
        self.routed_session(node).await?.connect().await.map(drop)
    }

    /// Returns once the machine accepts logins and cloud-init has finished.
    pub async fn await_boot(&self, node: &str, timeout: Duration) -> Result<()> {
        let mut poller = Poller::every(RETRY_INTERVAL).with_timeout(timeout);
        loop {
            let booted = async {
                let session = self.routed_session(node).await?;
                session.run_script(AWAIT_FIRST_BOOT, &[]).await
            };
            let error = match tokio::time::timeout(timeout, booted).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => error,
                Err(_) => anyhow!("cloud-init has not finished; see /var/log/cloud-init-output.log on the node"),
            };
            if poller.has_timed_out() {
                return Err(error.context(format!(
                    "{node} is not up after {timeout:.0?}; check that `firewall.sshAccess` includes the address that \
                     you connect from"
                )));
            }
            poller.wait().await;
        }
    }

    fn target(&self, node: &str) -> Result<SshTarget> {
        lock(&self.targets).get(node).cloned().context("its machine is not running; `keelyard apply` starts one")
    }

    fn session(&self, node: &str) -> Result<SshSession> {
        let target = self.target(node)?;
        let mut sessions = lock(&self.sessions);
        if let Some(session) = sessions.get(&target.instance_id) {
            return Ok(session.clone());
        }
        let route =
            SshRoute { address: target.alias(), ssh_config: Some(self.files.config.clone()), ..SshRoute::default() };
        Ok(sessions.entry(target.instance_id).or_insert(SshSession::new(node, route)?).clone())
    }

    /// The node's session. For a worker, a bastion is chosen first.
    async fn routed_session(&self, node: &str) -> Result<SshSession> {
        if !self.target(node)?.is_control_plane {
            self.choose_bastion().await.context("no control-plane node can serve as its SSH bastion")?;
        }
        self.session(node)
    }

    /// Chooses the control-plane machine that answers first.
    async fn choose_bastion(&self) -> Result<()> {
        let _guard = self.bastion_lock.lock().await;
        if lock(&self.bastion).is_some() {
            return Ok(());
        }
        let mut attempts = Vec::new();
        let targets = lock(&self.targets).clone();
        for (node, target) in targets.into_iter().filter(|(_, target)| target.is_control_plane) {
            let session = self.session(&node)?;
            // Slower attempts run on in the background, since the next user of their session would have to start over.
            let attempt = tokio::spawn(async move { session.connect().await.map(|_| target) });
            attempts.push(async move { attempt.await? }.boxed());
        }
        anyhow::ensure!(!attempts.is_empty(), "none is running");
        let (first, _) = futures::future::select_ok(attempts).await?;
        *lock(&self.bastion) = Some(first);
        self.write_config()
    }

    fn write_config(&self) -> Result<()> {
        let bastion = lock(&self.bastion).as_ref().map(SshTarget::alias);
        let text = ssh_config(&lock(&self.targets), bastion.as_deref(), self.jump.as_deref(), &self.files);
        write_atomically(&self.files.config, text, 0o600)?;
        Ok(())
    }
}

/// The user's own config is included last, so that it only decides how their jump hosts are reached.
fn ssh_config(
    targets: &BTreeMap<String, SshTarget>,
    bastion: Option<&str>,
    jump: Option<&str>,
    files: &SshFiles,
) -> String {
    let key = files.key.display();
    let known_hosts = files.known_hosts.display();
    let mut config = String::new();
    for target in targets.values() {
        let SshTarget { address, user, .. } = target;
        let alias = target.alias();
        let through = if target.is_control_plane { jump } else { bastion };
        let through = through.unwrap_or("none");
        config += &format!(
            "Host {alias}\nHostName {address}\nPort 22\nUser {user}\nProxyJump {through}\nIdentityFile {key}\n\
             IdentitiesOnly yes\nHostKeyAlias {alias}\nUserKnownHostsFile {known_hosts}\nGlobalKnownHostsFile /dev/null\n\
             StrictHostKeyChecking accept-new\nHashKnownHosts no\nCheckHostIP no\nUpdateHostKeys no\n"
        );
    }
    config + "Host *\nInclude ~/.ssh/config\nInclude /etc/ssh/ssh_config\n"
}

/// A node's machine. The instance is looked up on each use, since it may have been replaced.
struct CloudMachine {
    node: String,
    ssh: Arc<SshSessions>,
}

impl CloudMachine {
    async fn session(&self) -> Result<SshSession> {
        self.ssh.routed_session(&self.node).await.with_context(|| format!("cannot reach {}", self.node))
    }
}

#[async_trait]
impl Machine for CloudMachine {
    fn name(&self) -> &str {
        &self.node
    }

    fn command(&self, args: &[&str], terminal: bool) -> Command {
        match self.ssh.session(&self.node) {
            Ok(session) => session.command(args, terminal),
            // The command fails, and `why_unreachable` then reports the cause.
            Err(_) => Command::new("false"),
        }
    }

    async fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.session().await?.run(args, input).await
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        self.session().await?.put(from, to, mode).await
    }

    async fn forward(&self, port: u16) -> Result<PortForward> {
        self.session().await?.forward(port).await
    }

    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String> {
        match self.ssh.session(&self.node) {
            Ok(session) => session.why_unreachable(status, stderr),
            Err(error) => Some(format!("{error:#}")),
        }
    }
}
