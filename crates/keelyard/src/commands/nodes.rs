//! `exec`, `image load` and `open`.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use keelyard_lifecycle::{ImageSource, ServiceName};

use crate::arguments::CommonOptions;
use crate::exit::{refusal, signal_exit_code};
use crate::target::open_cluster;
use crate::terminal;

pub async fn exec(node: &str, args: &[String], common: &CommonOptions) -> Result<ExitCode> {
    let cluster = open_cluster(common).await?;
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    let mut command = cluster.exec(node, &args, is_interactive).await?;
    command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit()).kill_on_drop(true);
    let status = command.status().await.with_context(|| format!("cannot reach {node}"))?;
    let code = status.code().map(|code| code as u8).or(status.signal().map(signal_exit_code));
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

pub async fn load_images(arguments: &[PathBuf], common: &CommonOptions) -> Result<()> {
    let sources = arguments.iter().map(|argument| ImageSource::of(argument)).collect::<Result<Vec<_>>>()?;
    require_usable_input(&sources, common)?;
    let loaded = open_cluster(common).await?.load_images(&sources).await?;
    for (source, names) in sources.iter().zip(loaded) {
        terminal::print_line(format_args!("The images of {source} are on every node.\n  {}", names.join("\n  ")))?;
    }
    Ok(())
}

fn require_usable_input(sources: &[ImageSource], common: &CommonOptions) -> Result<()> {
    let archives = sources.iter().filter(|source| **source == ImageSource::StandardInput).count();
    let specs = common.files.iter().filter(|file| *file == Path::new("-")).count();
    if archives + specs > 1 {
        return Err(refusal("`-` is given twice, and standard input can be read only once"));
    }
    if archives == 1 && io::stdin().is_terminal() {
        return Err(refusal("standard input is a terminal; pipe an archive in, as `docker save IMAGE` writes one"));
    }
    Ok(())
}

pub async fn open_service(service: &ServiceName, port: Option<u16>, common: &CommonOptions) -> Result<()> {
    let tunnel = open_cluster(common).await?.open_service(service, port).await?;
    terminal::print_line(tunnel.url()?)?;
    tunnel.serve().await
}

pub fn require_file(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => Err(refusal(format!("{} is a directory; name a file", path.display()))),
        Ok(_) => Ok(()),
        Err(error) => Err(refusal(format!("cannot read {}: {error}", path.display()))),
    }
}
