//! Runs commands in a running node, copies files to it and forwards ports to it.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use keelyard_model::node_files::paths;
use keelyard_provider::{Machine, PortForward};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::task::JoinSet;

use super::{container, disk};
use crate::host::processes::Process;
use crate::host::{blocking, cgroups, tool};
use crate::layout::NodeLayout;
use crate::network::namespace;
use crate::preflight;

const STOPPED: &str = "the node is not running; `keelyard start` or `keelyard apply` starts it";
const IN_TRANSITION: &str = "the node is shutting down or rebooting";

/// Writes stdin to a file. The input also ends when keelyard is killed, so the script checks the size.
const RECEIVE_SCRIPT: &str = r#"set -e
to=$1 mode=$2 size=$3
mkdir -p -- "$(dirname -- "$to")"
unfinished=$(mktemp -p "$(dirname -- "$to")" .keelyard-unfinished-XXXXXX)
trap 'rm -f -- "$unfinished"' EXIT
cat >"$unfinished"
[ "$(stat -c %s -- "$unfinished")" = "$size" ] || { echo "only a part of $to arrived" >&2; exit 1; }
chmod "$mode" -- "$unfinished"
sync -- "$unfinished"
mv -fT -- "$unfinished" "$to""#;

pub struct NodeContainer(pub NodeLayout);

impl NodeContainer {
    /// Returns the node's init process, or the reason why the node is unreachable.
    fn init(&self) -> Result<Process, &'static str> {
        if !preflight::is_root() {
            return Err(preflight::NOT_ROOT);
        }
        if container::is_in_transition(&self.0) {
            return Err(IN_TRANSITION);
        }
        container::running(&self.0).map(|boot| boot.init).ok_or(STOPPED)
    }

    fn require_init(&self) -> Result<Process> {
        self.init().map_err(|cause| anyhow!("cannot reach {}: {cause}", self.name()))
    }

    fn enter(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::from(tool::command("nsenter"));
        command.arg(format!("--target={}", self.require_init()?.pid));
        command.args(["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--"]);
        command.args(["/bin/sh", "-c", r#"umask 022; exec "$@""#, "sh"]).args(args);
        command.env("PATH", tool::ROOT_PATH).env("HOME", "/root");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    fn stdout_or_error(&self, output: Output) -> Result<Vec<u8>> {
        if !output.status.success() {
            return Err(self.failure(output.status, &String::from_utf8_lossy(&output.stderr)));
        }
        Ok(output.stdout)
    }

    /// Hard-links a read-only file into the node's store. Returns false if the file must be copied instead.
    fn try_hard_link(&self, from: &Path, to: &Path, mode: u32) -> bool {
        if to.parent() != Some(Path::new(paths::STORE)) {
            return false;
        }
        let Some(name) = to.file_name() else { return false };
        let Ok(metadata) = from.symlink_metadata() else { return false };
        let has_read_only_mode = metadata.permissions().mode() & 0o7777 == mode & !0o222;
        metadata.is_file() && has_read_only_mode && std::fs::hard_link(from, disk::store(&self.0).join(name)).is_ok()
    }
}

#[async_trait]
impl Machine for NodeContainer {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn command(&self, args: &[&str], terminal: bool) -> Command {
        let mut command = tool::command("runc");
        command.arg("--root").arg(&self.0.runc_root).arg("exec");
        if cgroups::is_v2() {
            // A process in the node's root cgroup would keep systemd from delegating controllers.
            command.arg("--cgroup=init.scope");
        }
        if terminal {
            let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
            command.arg("--tty").arg(format!("--env=TERM={kind}"));
        }
        command.arg(&self.0.name).args(args);
        command.into()
    }

    /// Enters the node's namespaces but not its cgroups, which takes a tenth of runc's time.
    async fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.enter(args)?.stdin(Stdio::piped()).spawn().context("cannot run nsenter")?;
        let mut stdin = child.stdin.take().context("the command has no input")?;
        // A write error is ignored: if the command exits without reading, its own output explains why.
        let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
        self.stdout_or_error(output?)
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        if self.try_hard_link(from, Path::new(to), mode) {
            return Ok(());
        }
        let file = std::fs::File::from(fs_err::File::open(from)?);
        let mode = format!("{mode:o}");
        let size = file.metadata()?.len().to_string();
        let mut command = self.enter(&["sh", "-c", RECEIVE_SCRIPT, "sh", to, &mode, &size])?;
        self.stdout_or_error(command.stdin(file).output().await.context("cannot run nsenter")?).map(drop)
    }

    async fn forward(&self, port: u16) -> Result<PortForward> {
        self.require_init()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot open a loopback port")?;
        let address = listener.local_addr()?;
        let namespace = self.0.namespace.clone();
        // Dropping a `JoinSet` aborts its tasks.
        let mut accept_task = JoinSet::new();
        accept_task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, namespace.clone(), port));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(PortForward::new(address, accept_task))
    }

    fn why_unreachable(&self, _: ExitStatus, _: &str) -> Option<String> {
        self.init().err().map(str::to_owned)
    }
}

async fn relay(mut client: TcpStream, namespace: String, port: u16) -> Result<()> {
    let socket = blocking(move || namespace::inside(&namespace, || Ok(TcpSocket::new_v4()?))).await?;
    let mut server = socket.connect((Ipv4Addr::LOCALHOST, port).into()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
