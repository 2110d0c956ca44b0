//! The way into a running node.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use keelyard_model::node_files::paths;
use keelyard_provider::{Forward, Machine};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::task::JoinSet;

use super::{container, disk};
use crate::host::{blocking, cgroups, files, tool};
use crate::layout::NodeLayout;
use crate::network::namespace;

const STOPPED: &str = "the node is not running; `keelyard apply` starts it";
const NOT_ROOT: &str = "local nodes need root rights; run this command with sudo";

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
    fn obstacle(&self) -> Option<&'static str> {
        match rustix::process::geteuid().is_root() {
            true => container::running(&self.0).is_none().then_some(STOPPED),
            false => Some(NOT_ROOT),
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

    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        if self.link(from, Path::new(to), mode) {
            return Ok(());
        }
        let file = std::fs::File::from(fs_err::File::open(from)?);
        let (mode, size) = (format!("{mode:o}"), file.metadata()?.len().to_string());
        let mut command = self.command(&["sh", "-c", RECEIVE, "sh", to, &mode, &size], false);
        command.stdin(file).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let output = command.output().await.with_context(|| format!("cannot reach {}", self.name()))?;
        match output.status.success() {
            true => Ok(()),
            false => Err(self.failure(output.status, &files::last_lines(&output.stderr, 12))),
        }
    }

    async fn forward(&self, port: u16) -> Result<Forward> {
        let obstacle = self.obstacle();
        ensure!(obstacle.is_none(), "cannot reach {}: {}", self.name(), obstacle.unwrap_or_default());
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
        self.obstacle().map(str::to_owned)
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
