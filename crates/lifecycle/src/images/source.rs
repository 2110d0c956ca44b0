//! Where `image load` takes an archive from.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::Command;

use crate::refuse;

/// The container engines, in the order in which they are tried.
const ENGINES: [&str; 2] = ["docker", "podman"];
const ARCHIVE_ENDINGS: [&str; 6] = [".tar", ".gz", ".tgz", ".zst", ".zstd", ".tzst"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageSource {
    File(PathBuf),
    /// A file that can be read only once, as from `<(docker save IMAGE)`.
    Pipe(PathBuf),
    StandardInput,
    /// An image that Docker or Podman has, with its tag.
    Engine(String),
}

impl ImageSource {
    /// A file that exists comes before an image of the same name.
    pub fn of(argument: &Path) -> Result<Self> {
        if argument == Path::new("-") {
            return Ok(Self::StandardInput);
        }
        let shown = argument.display();
        match argument.metadata() {
            Ok(found) if found.is_file() => Ok(Self::File(argument.to_owned())),
            Ok(found) if found.is_dir() => match argument.to_str().and_then(image_name) {
                Some(tagged) => refuse!("{shown} is a directory; name an archive, or an image with its tag: {tagged}"),
                None => refuse!("{shown} is a directory; name an archive or an image"),
            },
            Ok(_) => Ok(Self::Pipe(argument.to_owned())),
            Err(error) => match argument.to_str().and_then(image_name) {
                Some(name) => Ok(Self::Engine(name)),
                None => refuse!("cannot read {shown}: {error}"),
            },
        }
    }

    /// Returns the archive as a regular file. Any other source is first written to `scratch`.
    pub(super) async fn fetch(&self, scratch: &Path) -> Result<PathBuf> {
        let cannot_read = || format!("cannot read {self}");
        match self {
            Self::File(path) => return Ok(path.clone()),
            Self::Pipe(path) => spool(tokio::fs::File::open(path).await.with_context(cannot_read)?, scratch).await?,
            Self::StandardInput => spool(tokio::io::stdin(), scratch).await?,
            Self::Engine(name) => save(engine_that_has(name).await?, name, scratch).await?,
        }
        Ok(scratch.to_owned())
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Pipe(path) => write!(f, "{}", path.display()),
            Self::StandardInput => f.write_str("standard input"),
            Self::Engine(name) => f.write_str(name),
        }
    }
}

/// Prefers /var/tmp, because archives can be large and /tmp is often in memory.
pub(super) fn scratch_directory() -> Result<TempDir> {
    let on_disk = Path::new("/var/tmp");
    let is_chosen = std::env::var_os("TMPDIR").is_some() || !on_disk.is_dir();
    let parent = if is_chosen { std::env::temp_dir() } else { on_disk.to_owned() };
    let created = tempfile::Builder::new().prefix("keelyard-").tempdir_in(&parent);
    created.with_context(|| format!("cannot make a directory in {}; set TMPDIR to another", parent.display()))
}

/// The name with its tag, unless the text is meant as a path. Without a tag, `docker save` would write every tag.
fn image_name(text: &str) -> Option<String> {
    let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|one| one.is_ascii_alphanumeric() || "._-/:@".contains(one))
        && !ARCHIVE_ENDINGS.iter().any(|ending| text.ends_with(ending));
    let has_tag = text.rsplit('/').next().is_some_and(|last| last.contains(':'));
    is_name.then(|| if has_tag { text.to_owned() } else { format!("{text}:latest") })
}

async fn spool(mut from: impl AsyncRead + Unpin, to: &Path) -> Result<()> {
    let cannot_write = || format!("cannot copy the archive to {}; set TMPDIR to a directory with room", to.display());
    let mut file = tokio::fs::File::create(to).await.with_context(cannot_write)?;
    tokio::io::copy(&mut from, &mut file).await.with_context(cannot_write)?;
    file.flush().await.with_context(cannot_write)
}

fn engine_command(engine: &str) -> Command {
    let mut command = Command::new(engine);
    command.env_remove("KEELYARD_PASSPHRASE").stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn engine_that_has(name: &str) -> Result<&'static str> {
    let mut answers = Vec::new();
    for engine in ENGINES {
        let answer = match engine_command(engine).args(["image", "inspect", name]).output().await {
            Ok(output) if output.status.success() => return Ok(engine),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => "it is not installed".to_owned(),
            Err(error) => error.to_string(),
        };
        answers.push(format!("  {engine}: {answer}"));
    }
    refuse!(
        "{name} is neither a file nor an image that Docker or Podman has:\n{}\nUnder sudo, root's engine is asked. \
         For your own, run `podman save {name} | sudo keelyard image load -`, or the same with docker.",
        answers.join("\n")
    )
}

async fn save(engine: &str, name: &str, to: &Path) -> Result<()> {
    let file = std::fs::File::from(fs_err::File::create(to)?);
    let child = engine_command(engine).args(["save", name]).stdout(file).spawn();
    let output = child.with_context(|| format!("cannot run {engine}"))?.wait_with_output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    anyhow::ensure!(output.status.success(), "`{engine} save {name}` failed ({}): {}", output.status, stderr.trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_a_tag_and_a_path_or_an_option_is_no_name() {
        for (text, name) in
            [("shop/web:dev", "shop/web:dev"), ("web", "web:latest"), ("h:5000/web", "h:5000/web:latest")]
        {
            assert_eq!(image_name(text).as_deref(), Some(name));
        }
        for text in ["", "web.tar", "out/web.tar.zst", "./web", "/web", "~/web", "--output=x", "a b"] {
            assert_eq!(image_name(text), None, "{text}");
        }
    }
}
