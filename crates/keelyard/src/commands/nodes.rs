//! `exec`, `image load` and `open`.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};

use super::open;
use crate::arguments::Common;
use crate::exit::{by_signal, refusal};
use crate::terminal;

pub async fn exec(node: &str, words: &[String], common: &Common) -> Result<ExitCode> {
    let cluster = open(common).await?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    let mut command = cluster.exec(node, &words, is_interactive).await?;
    command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit()).kill_on_drop(true);
    let status = command.status().await.with_context(|| format!("cannot reach {node}"))?;
    let code = status.code().map(|code| code as u8).or(status.signal().map(by_signal));
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

pub async fn load_image(archive: &Path, common: &Common) -> Result<()> {
    require_file(archive)?;
    open(common).await?.load_image(archive).await?;
    terminal::print_line(format_args!("The images of {} are on every node.", archive.display()))
}

pub async fn open_prometheus(port: Option<u16>, common: &Common) -> Result<()> {
    let tunnel = open(common).await?.open_prometheus(port).await?;
    terminal::print_line(format_args!("http://{}", tunnel.address()?))?;
    tunnel.serve().await
}

pub fn require_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(refusal(format!("{} is a folder; name a file", path.display()))),
        Ok(_) => Ok(()),
        Err(error) => Err(refusal(format!("cannot read {}: {error}", path.display()))),
    }
}
