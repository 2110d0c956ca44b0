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

    /// A command that runs these words on the machine, as root and with root's usual `PATH`. No shell reads them.
    /// Standard streams and the exit code pass through; `terminal` gives the program a terminal of its own.
    fn command(&self, words: &[&str], terminal: bool) -> Command;

    /// Puts a file there, whole or not at all, making its folder if need be. The machine must not write to it.
    async fn put(&self, from: &Path, to: &str, mode: u32) -> Result<()>;

    /// Leads a loopback port of this machine to a loopback port of that one.
    async fn forward(&self, port: u16) -> Result<Forward>;

    /// Why a [`Self::command`] failed, if the fault was in getting there and not the program's.
    fn why_unreachable(&self, status: ExitStatus, stderr: &str) -> Option<String>;

    /// Runs a program to its end, and gives its output. If the program itself failed, the error is an [`Exited`].
    async fn run(&self, words: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        run_command(self, words, input).await
    }

    /// The error of a [`Self::command`] that did not succeed.
    fn failure(&self, status: ExitStatus, stderr: &str) -> anyhow::Error {
        match self.why_unreachable(status, stderr) {
            Some(cause) => anyhow::anyhow!("cannot reach {}: {cause}", self.name()),
            None => Exited { node: self.name().to_owned(), status, said: stderr.trim().to_owned() }.into(),
        }
    }
}

/// [`Machine::run`] by way of [`Machine::command`].
pub async fn run_command(machine: &(impl Machine + ?Sized), words: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let mut command = machine.command(words, false);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot reach {}", machine.name()))?;
    let mut stdin = child.stdin.take().context("the command has no input")?;
    // A program that ends without reading says why itself.
    let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
    let output = output?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(machine.failure(output.status, &String::from_utf8_lossy(&output.stderr)))
}

/// A program on a machine failed.
#[derive(Debug)]
pub struct Exited {
    pub node: String,
    pub status: ExitStatus,
    pub said: String,
}

impl fmt::Display for Exited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.said.as_str() {
            "" => write!(f, "on {}: a program failed ({})", self.node, self.status),
            said => write!(f, "on {}: {said}", self.node),
        }
    }
}

impl std::error::Error for Exited {}

/// A port that leads to a machine until this is dropped.
pub struct Forward {
    pub address: SocketAddr,
    _keeper: Box<dyn Any + Send + Sync>,
}

impl Forward {
    /// Dropping `keeper` must close the port.
    pub fn new(address: SocketAddr, keeper: impl Any + Send + Sync) -> Self {
        Self { address, _keeper: Box::new(keeper) }
    }
}
