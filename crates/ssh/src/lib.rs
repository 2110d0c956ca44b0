//! A host as a [`Machine`], through the system's `ssh`.

mod cause;
mod config;
mod master;
mod route;
mod scratch;
mod words;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use keelyard_provider::{Exited, Forward, Machine, run_command};
use tokio::net::{TcpListener, UnixStream};
use tokio::process::Command;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, Semaphore};
use tokio::task::JoinSet;

pub use self::master::Arrival;
use self::master::{Log, Master};
pub use self::route::Route;
pub use self::scratch::fresh_path as scratch_path;

/// sshd allows ten sessions on a connection.
const UPLOADS_AT_ONCE: usize = 4;
/// A jump host's sshd starts to drop logins when ten are under way.
static LOGINS_BY_PROXY: Semaphore = Semaphore::const_new(8);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const SSH_FAILED: i32 = 255;

/// Clones share one connection, which is made on first use and again after it is lost.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    name: String,
    route: Route,
    socket: PathBuf,
    config: PathBuf,
    config_written: OnceLock<Result<config::Own, String>>,
    log: Log,
    master: Mutex<Option<Master>>,
    uploads: Semaphore,
}

impl Session {
    pub fn new(name: &str, route: Route) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            name: name.to_owned(),
            route,
            socket: scratch::fresh_path()?,
            config: scratch::fresh_path()?,
            config_written: OnceLock::new(),
            log: Log::new()?,
            master: Mutex::new(None),
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
        })))
    }

    pub fn route(&self) -> &Route {
        &self.0.route
    }

    /// Logs in, unless it has. The error is the bare cause.
    pub async fn connect(&self) -> Result<Arrival> {
        Ok(self.master().await?.arrival)
    }

    /// Runs a shell script as root, and gives its output.
    pub async fn script(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let output = self.run(&[&["sh", "-c", script, "sh"], arguments].concat(), &[]).await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Whether sshd refuses to forward to this loopback port. It does not matter whether anything listens there.
    pub async fn forbids_forwarding(&self, port: u16) -> Result<bool> {
        let mut attempt = self.master().await?.request(&["-W", &format!("127.0.0.1:{port}")]);
        // A listener that keeps the connection open has been reached.
        let _ = tokio::time::timeout(Duration::from_secs(5), attempt.output()).await;
        Ok(self.0.log.tail().contains("administratively prohibited"))
    }

    async fn master(&self) -> Result<MappedMutexGuard<'_, Master>> {
        let mut slot = self.0.master.lock().await;
        if !slot.as_mut().is_some_and(Master::is_alive) {
            let session = self.clone();
            let own = tokio::task::spawn_blocking(move || session.prepare()).await??;
            let _turn = if own.has_proxy { Some(LOGINS_BY_PROXY.acquire().await?) } else { None };
            let login = Master::connect(self.ssh(), &self.0.route, &self.0.socket, &self.0.log);
            *slot = Some(self.logged("log in", login).await?);
        }
        MutexGuard::try_map(slot, Option::as_mut).map_err(|_| anyhow!("there is no connection"))
    }

    /// Logs neither the error's text nor a command's arguments, since both may hold secrets.
    async fn logged<T>(&self, request: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let result = work.await;
        let outcome = match &result {
            Ok(_) => "ok".to_owned(),
            Err(error) => {
                error.downcast_ref::<Exited>().map_or("failed".to_owned(), |exited| exited.status.to_string())
            }
        };
        tracing::debug!("SSH {} {request}: {outcome} in {:.0?}", self.0.name, started.elapsed());
        result
    }

    async fn reach(&self) -> Result<MappedMutexGuard<'_, Master>> {
        self.master().await.map_err(|cause| anyhow!("cannot reach {} ({}): {cause:#}", self.0.name, self.0.route))
    }

    fn prepare(&self) -> Result<config::Own> {
        let Shared { route, config, config_written, .. } = &*self.0;
        let write = || -> Result<config::Own> {
            for (field, path) in [("keyFile", &route.key_file), ("sshConfig", &route.ssh_config)] {
                path.iter()
                    .try_for_each(|path| fs_err::File::open(path).map(drop))
                    .context(format!("check `{field}`"))?;
            }
            if let Some(folder) = route.known_hosts_file.as_deref().and_then(Path::parent) {
                fs_err::create_dir_all(folder).context("check `knownHostsFile`")?;
            }
            let own = config::Own::read(route);
            fs_err::write(config, config::text(route, own.known_keys_only))?;
            Ok(own)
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
        let had_one = self.0.master.try_lock().map_or(true, |master| master.is_some());
        had_one && std::os::unix::net::UnixStream::connect(&self.0.socket).is_err()
    }

    async fn serve(self, listener: TcpListener, port: u16) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((mut near, _)) = listener.accept().await else {
                // Out of file descriptors, which some other part of the process may hold.
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let session = self.clone();
            connections.spawn(async move {
                near.set_nodelay(true)?;
                let tunnel = session.master().await?.tunnel(port).await?;
                tokio::io::copy_bidirectional(&mut near, &mut UnixStream::connect(tunnel).await?).await?;
                anyhow::Ok(())
            });
        }
    }
}

#[async_trait]
impl Machine for Session {
    fn name(&self) -> &str {
        &self.0.name
    }

    /// With no connection to share, the command makes one of its own.
    fn command(&self, words: &[&str], terminal: bool) -> Command {
        // If this fails, so does the command, and `why_unreachable` gives the cause.
        let _ = self.prepare();
        let mut ssh = self.ssh();
        ssh.args(["-oLogLevel=ERROR", if terminal { "-tt" } else { "-T" }, "--", &self.0.route.address]);
        ssh.arg(words::as_root(words));
        ssh
    }

    async fn run(&self, words: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        drop(self.reach().await?);
        let request = format!("run {}", words.first().copied().unwrap_or_default());
        self.logged(&request, run_command(self, words, input)).await
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        ensure!(to.starts_with('/'), "cannot put {to} on {}: the path is not absolute", self.name());
        let _turn = self.0.uploads.acquire().await?;
        let file = fs_err::File::open(from)?;
        let (mode, size) = (format!("{mode:o}"), file.metadata()?.len().to_string());
        drop(self.reach().await?);
        let mut command = self.command(&["sh", "-c", include_str!("put.sh"), "sh", to, &mode, &size], false);
        let upload = async {
            let output = command.stdin(file.into_parts().0).kill_on_drop(true).output().await?;
            let said = String::from_utf8_lossy(&output.stderr);
            if said.contains("No space left on device") || said.contains("quota exceeded") {
                bail!("on {}: the disk is full: no space left for {to} ({size} bytes); free some there", self.name());
            }
            if output.status.success() { Ok(()) } else { Err(self.failure(output.status, &said)) }
        };
        self.logged(&format!("put {to}"), upload).await
    }

    async fn forward(&self, port: u16) -> Result<Forward> {
        let tunnel = self.logged(&format!("forward to port {port}"), self.reach().await?.tunnel(port)).await;
        tunnel.with_context(|| format!("cannot forward to port {port} of {}", self.name()))?;
        // The port is ours and not ssh's, so that it is surely free, and outlasts a lost connection.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let mut keeper = JoinSet::new();
        keeper.spawn(self.clone().serve(listener, port));
        Ok(Forward::new(address, keeper))
    }

    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String> {
        if status.code() != Some(SSH_FAILED) {
            return cause::of_sudo(stderr);
        }
        if let Some(Err(cause)) = self.0.config_written.get() {
            return Some(cause.clone());
        }
        if self.has_lost_master() {
            let said = cause::of_ssh(&self.0.route, stderr);
            return said.or_else(|| Some("the connection was lost: check that the host is on".to_owned()));
        }
        // Over a connection that still stands, it was the program that ended with 255.
        if self.0.socket.exists() { None } else { cause::of_ssh(&self.0.route, stderr) }
    }
}
