//! A host as a [`Machine`].

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use keelyard_provider::{CommandFailed, Machine, PortForward, run_command};
use tokio::net::{TcpListener, UnixStream};
use tokio::process::Command;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, Semaphore};
use tokio::task::JoinSet;

use crate::master::{ControlMaster, MasterLog, SshServerEndpoint};
use crate::route::SshRoute;
use crate::{command_line, config, diagnosis, temp_directory};

/// By default, sshd allows ten sessions on one connection.
const MAX_CONCURRENT_UPLOADS: usize = 4;
/// Limits concurrent logins through a jump host, whose sshd starts to drop them when ten are in progress.
static LOGINS_BY_PROXY: Semaphore = Semaphore::const_new(8);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const SSH_ERROR_EXIT_CODE: i32 = 255;

/// An SSH session with one host. Clones share one connection, which is opened on first use and again after it is lost.
#[derive(Clone)]
pub struct SshSession(Arc<SessionState>);

struct SessionState {
    name: String,
    route: SshRoute,
    socket: PathBuf,
    config: PathBuf,
    config_written: OnceLock<Result<config::UserSettings, String>>,
    log: MasterLog,
    master: Mutex<Option<ControlMaster>>,
    uploads: Semaphore,
}

impl SshSession {
    pub fn new(name: &str, route: SshRoute) -> Result<Self> {
        Ok(Self(Arc::new(SessionState {
            name: name.to_owned(),
            route,
            socket: temp_directory::new_temp_path()?,
            config: temp_directory::new_temp_path()?,
            config_written: OnceLock::new(),
            log: MasterLog::new()?,
            master: Mutex::new(None),
            uploads: Semaphore::new(MAX_CONCURRENT_UPLOADS),
        })))
    }

    pub fn route(&self) -> &SshRoute {
        &self.0.route
    }

    /// Logs in, unless the session is already connected. The error is the cause alone, without the host's name.
    pub async fn connect(&self) -> Result<SshServerEndpoint> {
        Ok(self.master().await?.arrival)
    }

    /// Runs a shell script as root, and returns its output.
    pub async fn run_script(&self, script: &str, args: &[&str]) -> Result<String> {
        let output = self.run(&[&["sh", "-c", script, "sh"], args].concat(), &[]).await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Whether sshd refuses to forward to this loopback port. It does not matter whether anything listens there.
    pub async fn forbids_forwarding(&self, port: u16) -> Result<bool> {
        let mut attempt = self.master().await?.request(&["-W", &format!("127.0.0.1:{port}")]);
        // A timeout is not an error: it means that a listener was reached and keeps the connection open.
        let _ = tokio::time::timeout(Duration::from_secs(5), attempt.output()).await;
        Ok(self.0.log.tail().contains("administratively prohibited"))
    }

    async fn master(&self) -> Result<MappedMutexGuard<'_, ControlMaster>> {
        let mut slot = self.0.master.lock().await;
        if !slot.as_mut().is_some_and(ControlMaster::is_alive) {
            let session = self.clone();
            let user_settings = tokio::task::spawn_blocking(move || session.write_config_once()).await??;
            let _permit = if user_settings.has_proxy { Some(LOGINS_BY_PROXY.acquire().await?) } else { None };
            let login = ControlMaster::connect(self.ssh(), &self.0.route, &self.0.socket, &self.0.log);
            *slot = Some(self.logged("log in", login).await?);
        }
        MutexGuard::try_map(slot, Option::as_mut).map_err(|_| anyhow!("there is no connection"))
    }

    /// Runs and logs a request. The error's text and the command's arguments are left out, since both may hold secrets.
    async fn logged<T>(&self, request: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let result = work.await;
        let summary = match &result {
            Ok(_) => "ok".to_owned(),
            Err(error) => {
                error.downcast_ref::<CommandFailed>().map_or("failed".to_owned(), |exited| exited.status.to_string())
            }
        };
        tracing::debug!("SSH {} {request}: {summary} in {:.0?}", self.0.name, started.elapsed());
        result
    }

    async fn master_or_unreachable(&self) -> Result<MappedMutexGuard<'_, ControlMaster>> {
        self.master().await.map_err(|cause| anyhow!("cannot reach {} ({}): {cause:#}", self.0.name, self.0.route))
    }

    fn write_config_once(&self) -> Result<config::UserSettings> {
        let SessionState { route, config, config_written, .. } = &*self.0;
        let write = || -> Result<config::UserSettings> {
            for (field, path) in [("keyFile", &route.key_file), ("sshConfig", &route.ssh_config)] {
                if let Some(path) = path {
                    fs_err::File::open(path).context(format!("check `{field}`"))?;
                }
            }
            if let Some(directory) = route.known_hosts_file.as_deref().and_then(Path::parent) {
                fs_err::create_dir_all(directory).context("check `knownHostsFile`")?;
            }
            let user_settings = config::UserSettings::read(route);
            fs_err::write(config, config::text(route, user_settings.is_strict_host_key_checking))?;
            Ok(user_settings)
        };
        config_written
            .get_or_init(|| write().map_err(|error| format!("{error:#}")))
            .clone()
            .map_err(|text| anyhow!(text))
    }

    fn ssh(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(&self.0.config).arg("-S").arg(&self.0.socket).args(config::options(&self.0.route));
        ssh
    }

    fn has_lost_master(&self) -> bool {
        let had_master = self.0.master.try_lock().map_or(true, |master| master.is_some());
        had_master && std::os::unix::net::UnixStream::connect(&self.0.socket).is_err()
    }

    async fn serve_forward(self, listener: TcpListener, port: u16) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((mut local, _)) = listener.accept().await else {
                // The process is out of file descriptors, which other tasks may hold. Wait for them to close some.
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let session = self.clone();
            connections.spawn(async move {
                local.set_nodelay(true)?;
                let tunnel = session.master().await?.tunnel(port).await?;
                tokio::io::copy_bidirectional(&mut local, &mut UnixStream::connect(tunnel).await?).await?;
                anyhow::Ok(())
            });
        }
    }
}

#[async_trait]
impl Machine for SshSession {
    fn name(&self) -> &str {
        &self.0.name
    }

    /// If there is no control master, the command opens a connection of its own.
    fn command(&self, args: &[&str], terminal: bool) -> Command {
        // If the config cannot be written, the command fails too, and `why_unreachable` returns the cause.
        let _ = self.write_config_once();
        let mut ssh = self.ssh();
        ssh.args(["-oLogLevel=ERROR", if terminal { "-tt" } else { "-T" }, "--", &self.0.route.address]);
        ssh.arg(command_line::as_root(args));
        ssh
    }

    async fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        drop(self.master_or_unreachable().await?);
        let request = format!("run {}", args.first().copied().unwrap_or_default());
        self.logged(&request, run_command(self, args, input)).await
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        ensure!(to.starts_with('/'), "cannot put {to} on {}: the path is not absolute", self.name());
        let _permit = self.0.uploads.acquire().await?;
        let file = fs_err::File::open(from)?;
        let mode = format!("{mode:o}");
        let size = file.metadata()?.len().to_string();
        drop(self.master_or_unreachable().await?);
        let mut command = self.command(&["sh", "-c", include_str!("put.sh"), "sh", to, &mode, &size], false);
        let upload = async {
            let output = command.stdin(file.into_parts().0).kill_on_drop(true).output().await?;
            let stderr = String::from_utf8_lossy(&output.stderr);
            if stderr.contains("No space left on device") || stderr.contains("quota exceeded") {
                bail!("on {}: the disk is full: no space left for {to} ({size} bytes); free some there", self.name());
            }
            if output.status.success() { Ok(()) } else { Err(self.failure(output.status, &stderr)) }
        };
        self.logged(&format!("put {to}"), upload).await
    }

    async fn forward(&self, port: u16) -> Result<PortForward> {
        let tunnel =
            self.logged(&format!("forward to port {port}"), self.master_or_unreachable().await?.tunnel(port)).await;
        tunnel.with_context(|| format!("cannot forward to port {port} of {}", self.name()))?;
        // keelyard listens on the port instead of ssh, so the port is known to be free and survives a lost connection.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let mut server = JoinSet::new();
        server.spawn(self.clone().serve_forward(listener, port));
        Ok(PortForward::new(address, server))
    }

    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String> {
        if status.code() != Some(SSH_ERROR_EXIT_CODE) {
            return diagnosis::diagnose_sudo(stderr);
        }
        if let Some(Err(cause)) = self.0.config_written.get() {
            return Some(cause.clone());
        }
        if self.has_lost_master() {
            let cause = diagnosis::diagnose_ssh(&self.0.route, stderr);
            return cause.or_else(|| Some("the connection was lost: check that the host is on".to_owned()));
        }
        // If the connection is still open, the remote command itself exited with 255.
        if self.0.socket.exists() { None } else { diagnosis::diagnose_ssh(&self.0.route, stderr) }
    }
}
