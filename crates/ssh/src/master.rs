//! The OpenSSH control master: the one connection to a host, which every command shares.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::route::SshRoute;
use crate::{command_line, diagnosis, temp_directory};

const GREETING: &str = "keelyard-connected";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_TAIL_BYTES: u64 = 8192;

/// The host's end of the connection, as its sshd sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SshServerEndpoint {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

/// A running control master. Its remote command reads a pipe from this process, so the master exits when this is
/// dropped or the process is killed.
pub struct ControlMaster {
    child: Child,
    socket: PathBuf,
    tunnels: BTreeMap<u16, PathBuf>,
    pub arrival: SshServerEndpoint,
}

/// What the master has written to its standard error.
pub struct MasterLog(File);

impl MasterLog {
    pub fn new() -> Result<Self> {
        let path = temp_directory::new_temp_path()?;
        Ok(Self(fs_err::OpenOptions::new().read(true).append(true).create_new(true).open(path)?.into_parts().0))
    }

    pub fn tail(&self) -> String {
        let mut bytes = vec![0; LOG_TAIL_BYTES as usize];
        let start = self.0.metadata().map_or(0, |file| file.len().saturating_sub(LOG_TAIL_BYTES));
        let count = self.0.read_at(&mut bytes, start).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    }
}

impl ControlMaster {
    /// Logs in. `ssh` must have `socket` as its control path, and all options except those of a control master.
    pub async fn connect(mut ssh: Command, route: &SshRoute, socket: &Path, log: &MasterLog) -> Result<Self> {
        // A master that was killed leaves its socket.
        let _ = std::fs::remove_file(socket);
        log.0.set_len(0)?;
        let keep_open =
            command_line::as_login_user(&["/bin/sh", "-c", &format!("echo {GREETING} $SSH_CONNECTION; exec cat")]);
        ssh.args(["-oControlMaster=yes", "--", &route.address, &keep_open]);
        // The master stays in this process group, because it reads the terminal for interactive commands, which a
        // background group may not do.
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.0.try_clone()?);
        let mut child = ssh.spawn().context("cannot run ssh; install the package openssh-client")?;
        let stdout = child.stdout.take().context("ssh has no output")?;

        let mut first_line = Vec::new();
        let mut stdout = BufReader::new(stdout.take(LOG_TAIL_BYTES));
        let has_responded = timeout(LOGIN_TIMEOUT, stdout.read_until(b'\n', &mut first_line)).await.is_ok();
        let first_line = String::from_utf8_lossy(&first_line);
        if let Some(connection) = first_line.strip_prefix(GREETING)
            && !log.tail().contains("Failed to add")
        {
            let mut fields = connection.split_whitespace().skip(2);
            let address = fields.next().and_then(|text| text.parse().ok());
            let port = fields.next().and_then(|text| text.parse().ok());
            let arrival = SshServerEndpoint { address, port };
            return Ok(Self { child, socket: socket.to_owned(), tunnels: BTreeMap::new(), arrival });
        }
        if has_responded && first_line.is_empty() {
            // ssh may still write its error after it has closed its standard output.
            let _ = timeout(Duration::from_secs(2), child.wait()).await;
        }
        let _ = child.kill().await;
        ensure!(has_responded, "the login took more than {} seconds; try it with ssh", LOGIN_TIMEOUT.as_secs());
        if !first_line.is_empty() && !first_line.starts_with(GREETING) {
            bail!(
                "the login prints {:?}; log in as a user whose shell runs commands and prints nothing of its own",
                first_line.trim()
            );
        }
        let log = log.tail();
        let last_line = || {
            diagnosis::last_line(&log)
                .unwrap_or("ssh exited without an error message; try to log in with ssh yourself")
                .to_owned()
        };
        Err(anyhow!(diagnosis::diagnose_ssh(route, &log).unwrap_or_else(last_line)))
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Returns a local Unix socket that is forwarded to a loopback port of the host.
    pub async fn tunnel(&mut self, port: u16) -> Result<PathBuf> {
        if let Some(path) = self.tunnels.get(&port) {
            return Ok(path.clone());
        }
        let path = temp_directory::new_temp_path()?;
        let output = self.request(&["-O", "forward", "-L", &format!("{}:127.0.0.1:{port}", path.display())]).output();
        let output = output.await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        self.tunnels.insert(port, path.clone());
        Ok(path)
    }

    /// A command that only talks to this master, and never connects by itself.
    pub fn request(&self, options: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F/dev/null", "-oProxyCommand=false", "-S"]).arg(&self.socket).args(options).arg("host");
        ssh.stdin(Stdio::null()).kill_on_drop(true);
        ssh
    }
}
