//! Runs commands, uploads files and forwards ports on one machine.

use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// One running machine.
#[async_trait]
pub trait Machine: Send + Sync {
    /// The node's name.
    fn name(&self) -> &str;

    /// Builds a command that runs `args` on the machine, as root and with root's usual `PATH`. No shell interprets
    /// them. Standard streams and the exit code pass through, and `terminal` allocates a pseudo-terminal.
    fn command(&self, args: &[&str], terminal: bool) -> Command;

    /// Uploads a file atomically, and creates its directory if needed. The machine must not write to the file.
    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()>;

    /// Forwards a local loopback port to a loopback port of the machine.
    async fn forward(&self, port: u16) -> Result<PortForward>;

    /// Why a [`Self::command`] failed, if the connection failed and not the command itself.
    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String>;

    /// Runs a command and returns its standard output. If the command itself failed, the error is an [`CommandFailed`].
    async fn run(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        run_command(self, args, input).await
    }

    /// The error of a [`Self::command`] that did not succeed.
    fn failure(&self, status: ExitStatus, stderr: &str) -> anyhow::Error {
        match self.why_unreachable(status, stderr) {
            Some(cause) => anyhow::anyhow!("cannot reach {}: {cause}", self.name()),
            None => CommandFailed { node: self.name().to_owned(), status, stderr: stderr.trim().to_owned() }.into(),
        }
    }
}

/// Implements [`Machine::run`] with [`Machine::command`].
pub async fn run_command(machine: &(impl Machine + ?Sized), args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let mut command = machine.command(args, false);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot reach {}", machine.name()))?;
    let mut stdin = child.stdin.take().context("the command has no input")?;
    // A write error is ignored, because a command that exits without reading its input reports the cause itself.
    let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
    let output = output?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(machine.failure(output.status, &String::from_utf8_lossy(&output.stderr)))
}

/// A command on a machine failed.
#[derive(Debug)]
pub struct CommandFailed {
    pub node: String,
    pub status: ExitStatus,
    pub stderr: String,
}

impl fmt::Display for CommandFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stderr.as_str() {
            "" => write!(f, "on {}: a program failed ({})", self.node, self.status),
            stderr => write!(f, "on {}: {stderr}", self.node),
        }
    }
}

impl std::error::Error for CommandFailed {}

/// A port forward to a machine, which is open until this is dropped.
pub struct PortForward {
    pub address: SocketAddr,
    _guard: Box<dyn Any + Send + Sync>,
}

impl PortForward {
    /// Dropping `guard` must close the port.
    pub fn new(address: SocketAddr, guard: impl Any + Send + Sync) -> Self {
        Self { address, _guard: Box::new(guard) }
    }
}
