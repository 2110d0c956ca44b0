//! The way into a running node.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use keelyard_model::node_files::paths;
use keelyard_provider::{Forward, Machine};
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

/// Our death would end the input early, so the size says whether all of it came.
const RECEIVE: &str = r#"set -e
to=$1 mode=$2 size=$3
mkdir -p -- "$(dirname -- "$to")"
unfinished=$(mktemp -p "$(dirname -- "$to")" .keelyard-unfinished-XXXXXX)
trap 'rm -f -- "$unfinished"' EXIT
cat >"$unfinished"
[ "$(stat -c %s -- "$unfinished")" = "$size" ] || { echo "only a part of $to arrived" >&2; exit 1; }
chmod "$mode" -- "$unfinished"
sync -- "$unfinished"
mv -fT -- "$unfinished" "$to""#;

pub struct Container(pub NodeLayout);

impl Container {
    /// Its first process, or what stands in the way.
    fn init(&self) -> Result<Process, &'static str> {
        if !preflight::is_root() {
            return Err(preflight::NOT_ROOT);
        }
        if container::is_in_transition(&self.0) {
            return Err(IN_TRANSITION);
        }
        container::running(&self.0).map(|boot| boot.init).ok_or(STOPPED)
    }

    fn reach(&self) -> Result<Process> {
        self.init().map_err(|cause| anyhow!("cannot reach {}: {cause}", self.name()))
    }

    fn enter(&self, words: &[&str]) -> Result<Command> {
        let mut command = Command::from(tool::command("nsenter"));
        command.arg(format!("--target={}", self.reach()?.pid));
        command.args(["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--"]);
        command.args(["/bin/sh", "-c", r#"umask 022; exec "$@""#, "sh"]).args(words);
        command.env("PATH", tool::ROOT_PATH).env("HOME", "/root");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    fn answer(&self, output: Output) -> Result<Vec<u8>> {
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(self.failure(output.status, &String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Shares a read-only file with the node's store, and tells whether that was possible.
    fn link(&self, from: &Path, to: &Path, mode: u32) -> bool {
        let Some(name) = to.file_name().filter(|_| to.parent() == Some(Path::new(paths::STORE))) else { return false };
        let fits = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o7777 == mode & !0o222;
        from.symlink_metadata().is_ok_and(fits) && std::fs::hard_link(from, disk::store(&self.0).join(name)).is_ok()
    }
}

#[async_trait]
impl Machine for Container {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn command(&self, words: &[&str], terminal: bool) -> Command {
        let mut command = tool::command("runc");
        command.arg("--root").arg(&self.0.runc_root).arg("exec");
        if cgroups::is_v2() {
            // A process at the top of the node's tree would keep systemd from handing out controllers.
            command.arg("--cgroup=init.scope");
        }
        if terminal {
            let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
            command.arg("--tty").arg(format!("--env=TERM={kind}"));
        }
        command.arg(&self.0.name).args(words);
        command.into()
    }

    /// Enters the node's namespaces but not its cgroups, which takes a tenth of runc's time.
    async fn run(&self, words: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.enter(words)?.stdin(Stdio::piped()).spawn().context("cannot run nsenter")?;
        let mut stdin = child.stdin.take().context("the command has no input")?;
        // A program that ends without reading says why itself.
        let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
        self.answer(output?)
    }

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        if self.link(from, Path::new(to), mode) {
            return Ok(());
        }
        let file = std::fs::File::from(fs_err::File::open(from)?);
        let (mode, size) = (format!("{mode:o}"), file.metadata()?.len().to_string());
        let mut command = self.enter(&["sh", "-c", RECEIVE, "sh", to, &mode, &size])?;
        self.answer(command.stdin(file).output().await.context("cannot run nsenter")?).map(drop)
    }

    async fn forward(&self, port: u16) -> Result<Forward> {
        self.reach()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot open a loopback port")?;
        let (address, namespace) = (listener.local_addr()?, self.0.namespace.clone());
        // Dropping a set ends its tasks.
        let mut keeper = JoinSet::new();
        keeper.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, namespace.clone(), port));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Forward::new(address, keeper))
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
