//! SSH to a cloud's machines: by instance id, since addresses are recycled, and to workers through the control plane.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use keelyard_engine::write_atomically;
use keelyard_provider::{Forward, Machine};
use keelyard_ssh::{Route, Session, scratch_path};
use tokio::process::Command;

use crate::lock;
use crate::memory::Memory;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Its exit code tells of faults in any module, most of which do not matter here. What does matter, preflight finds.
const AWAIT_FIRST_BOOT: &str =
    "if command -v cloud-init >/dev/null; then cloud-init status --wait >/dev/null; fi; true";

/// How one machine is logged in to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Door {
    pub instance: String,
    pub address: Ipv4Addr,
    pub user: String,
    pub is_control_plane: bool,
}

impl Door {
    fn alias(&self) -> String {
        self.instance.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_ascii_lowercase()
    }
}

pub struct Logins {
    files: Files,
    /// The user's own jump hosts, before the control plane.
    jump: Option<String>,
    /// By node name.
    doors: Mutex<BTreeMap<String, Door>>,
    /// By instance.
    sessions: Mutex<BTreeMap<String, Session>>,
    /// The control-plane machine through which workers are reached.
    gateway: Mutex<Option<Door>>,
    choosing: tokio::sync::Mutex<()>,
}

struct Files {
    key: PathBuf,
    known_hosts: PathBuf,
    config: PathBuf,
}

impl Logins {
    pub fn new(memory: &Memory, jump: Option<String>) -> Result<Arc<Self>> {
        let files = Files { key: scratch_path()?, known_hosts: scratch_path()?, config: scratch_path()? };
        write_atomically(&files.key, &memory.ssh_key.private, 0o600)?;
        write_atomically(
            &files.known_hosts,
            memory.host_keys.iter().flat_map(|line| [line, "\n"]).collect::<String>(),
            0o600,
        )?;
        let (doors, sessions, gateway, choosing) = Default::default();
        Ok(Arc::new(Self { files, jump, doors, sessions, gateway, choosing }))
    }

    /// The machines as they are now.
    pub fn update(&self, doors: BTreeMap<String, Door>) -> Result<()> {
        lock(&self.gateway).take_if(|gateway| !doors.values().any(|door| door == gateway));
        let instances = BTreeSet::from_iter(doors.values().map(|door| &door.instance));
        lock(&self.sessions).retain(|instance, _| instances.contains(instance));
        *lock(&self.doors) = doors;
        self.write_config()
    }

    /// The keys that were pinned or first seen, of the machines that still exist.
    pub fn host_keys(&self) -> Result<Vec<String>> {
        let aliases: BTreeSet<_> = lock(&self.doors).values().map(Door::alias).collect();
        let is_current = |line: &&str| line.split_once(' ').is_some_and(|(alias, _)| aliases.contains(alias));
        let mut lines: Vec<_> =
            fs_err::read_to_string(&self.files.known_hosts)?.lines().filter(is_current).map(str::to_owned).collect();
        lines.sort();
        lines.dedup();
        Ok(lines)
    }

    /// The node's machine need not exist yet.
    pub fn machine(self: &Arc<Self>, node: &str) -> Arc<dyn Machine> {
        Arc::new(Login { node: node.to_owned(), logins: self.clone() })
    }

    /// The error is the bare cause.
    pub async fn connect(&self, node: &str) -> Result<()> {
        self.routed(node).await?.connect().await.map(drop)
    }

    /// Returns once the machine takes logins, and its first boot is over.
    pub async fn await_boot(&self, node: &str, within: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let booted = async {
                let session = self.routed(node).await?;
                session.script(AWAIT_FIRST_BOOT, &[]).await
            };
            let error = match tokio::time::timeout(within, booted).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => error,
                Err(_) => anyhow!("cloud-init has not ended; see /var/log/cloud-init-output.log there"),
            };
            if began.elapsed() > within {
                return Err(error.context(format!(
                    "{node} is not up after {within:.0?}; does `firewall.sshAccess` hold this machine's address?"
                )));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn door(&self, node: &str) -> Result<Door> {
        lock(&self.doors).get(node).cloned().context("its machine does not run; `keelyard apply` starts one")
    }

    fn session(&self, node: &str) -> Result<Session> {
        let door = self.door(node)?;
        let mut sessions = lock(&self.sessions);
        if let Some(session) = sessions.get(&door.instance) {
            return Ok(session.clone());
        }
        let route = Route { address: door.alias(), ssh_config: Some(self.files.config.clone()), ..Route::default() };
        Ok(sessions.entry(door.instance).or_insert(Session::new(node, route)?).clone())
    }

    /// The session, once there is a way to it.
    async fn routed(&self, node: &str) -> Result<Session> {
        if !self.door(node)?.is_control_plane {
            self.choose_gateway().await.context("no control-plane node leads to it")?;
        }
        self.session(node)
    }

    async fn choose_gateway(&self) -> Result<()> {
        let _turn = self.choosing.lock().await;
        if lock(&self.gateway).is_some() {
            return Ok(());
        }
        let mut attempts = Vec::new();
        let doors = lock(&self.doors).clone();
        for (node, door) in doors.into_iter().filter(|(_, door)| door.is_control_plane) {
            let session = self.session(&node)?;
            // Left to finish, since a login that is cut off would be begun again by its next user.
            let attempt = tokio::spawn(async move { session.connect().await.map(|_| door) });
            attempts.push(async move { attempt.await? }.boxed());
        }
        anyhow::ensure!(!attempts.is_empty(), "none runs");
        let (first, _) = futures::future::select_ok(attempts).await?;
        *lock(&self.gateway) = Some(first);
        self.write_config()
    }

    fn write_config(&self) -> Result<()> {
        let gateway = lock(&self.gateway).as_ref().map(Door::alias);
        let text = config(&lock(&self.doors), gateway.as_deref(), self.jump.as_deref(), &self.files);
        write_atomically(&self.files.config, text, 0o600)?;
        Ok(())
    }
}

/// The user's own config comes last, and so only tells how their jump hosts are reached.
fn config(doors: &BTreeMap<String, Door>, gateway: Option<&str>, jump: Option<&str>, files: &Files) -> String {
    let (key, known_hosts) = (files.key.display(), files.known_hosts.display());
    let block = |door: &Door| {
        let (alias, Door { address, user, .. }) = (door.alias(), door);
        let through = if door.is_control_plane { jump } else { gateway }.unwrap_or("none");
        format!(
            "Host {alias}\nHostName {address}\nPort 22\nUser {user}\nProxyJump {through}\nIdentityFile {key}\n\
             IdentitiesOnly yes\nHostKeyAlias {alias}\nUserKnownHostsFile {known_hosts}\nGlobalKnownHostsFile /dev/null\n\
             StrictHostKeyChecking accept-new\nHashKnownHosts no\nCheckHostIP no\nUpdateHostKeys no\n"
        )
    };
    doors.values().map(block).collect::<String>() + "Host *\nInclude ~/.ssh/config\nInclude /etc/ssh/ssh_config\n"
}

/// Whichever machine holds a node's place when it is used.
struct Login {
    node: String,
    logins: Arc<Logins>,
}

impl Login {
    async fn session(&self) -> Result<Session> {
        self.logins.routed(&self.node).await.with_context(|| format!("cannot reach {}", self.node))
    }
}

#[async_trait]
impl Machine for Login {
    fn name(&self) -> &str {
        &self.node
    }

    fn command(&self, words: &[&str], terminal: bool) -> Command {
        // `why_unreachable` gives the cause.
        self.logins
            .session(&self.node)
            .map_or_else(|_| Command::new("false"), |session| session.command(words, terminal))
    }

    async fn run(&self, words: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.session().await?.run(words, input).await
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        self.session().await?.put(from, to, mode).await
    }

    async fn forward(&self, port: u16) -> Result<Forward> {
        self.session().await?.forward(port).await
    }

    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String> {
        match self.logins.session(&self.node) {
            Ok(session) => session.why_unreachable(status, stderr),
            Err(error) => Some(format!("{error:#}")),
        }
    }
}
