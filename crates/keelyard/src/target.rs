//! The spec or cluster that `-f` and `--name` point at.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use keelyard_lifecycle::{Loaded, Purpose};
use keelyard_spec::yaml::{self, Limits};
use keelyard_spec::{Arch, Context, Identity, Location, SourceFile};

use crate::arguments::Common;
use crate::exit::refusal;
use crate::terminal;

const DEFAULT_FILE: &str = "cluster.yaml";

pub enum Target {
    File(SourceFile, Context),
    Named(Identity),
}

impl Target {
    pub async fn of(common: &Common) -> Result<Self> {
        match Self::if_any(common)? {
            Some(target) => Ok(target),
            None => Err(nothing_named().await),
        }
    }

    /// `None` if the command line names nothing, and the default file does not exist.
    pub fn if_any(common: &Common) -> Result<Option<Self>> {
        match (&common.file, &common.name) {
            (Some(_), Some(_)) => Err(refusal("give either --file or --name, not both")),
            (None, Some(name)) => Ok(Some(Self::Named(Identity { name: name.clone(), state: default_state()? }))),
            (Some(path), None) => read(path).map(Some),
            (None, None) if Path::new(DEFAULT_FILE).symlink_metadata().is_err() => Ok(None),
            (None, None) => read(Path::new(DEFAULT_FILE)).map(Some),
        }
    }

    /// A spec that no user wrote.
    pub fn made_up(text: String) -> Result<Self> {
        Ok(Self::File(SourceFile::new("the spec of `up`", text), context(None)?))
    }

    /// Checks the whole spec, and shows its warnings.
    pub async fn load(&self, purpose: Purpose) -> Result<Loaded> {
        let loaded = match self {
            Self::File(file, context) => keelyard_lifecycle::load(file, context, purpose).await?,
            Self::Named(Identity { name, state }) => keelyard_lifecycle::load_stored(state, name).await?,
        };
        terminal::findings(&loaded.warnings);
        Ok(loaded)
    }

    /// Reads no more than it takes to find the cluster, so a spec with faults still leads to it.
    pub fn identity(&self) -> Result<Identity> {
        match self {
            Self::File(file, context) => Ok(keelyard_spec::identify(file, context)?),
            Self::Named(identity) => Ok(identity.clone()),
        }
    }
}

pub fn default_state() -> Result<Location> {
    context(None)?.default_state().map_err(refusal)
}

/// `folder` is the spec's own, if it has one.
fn context(folder: Option<&Path>) -> Result<Context> {
    let working_dir = std::env::current_dir().context("cannot find the current folder")?;
    let state_variable = std::env::var_os("KEELYARD_STATE").map(|value| value.into_string());
    Ok(Context {
        folder: folder.map_or_else(|| working_dir.clone(), |folder| working_dir.join(folder)),
        home: std::env::home_dir().filter(|home| home.is_absolute()),
        state_variable: state_variable.transpose().map_err(|_| refusal("KEELYARD_STATE is not UTF-8"))?,
        arch: Arch::NATIVE,
        working_dir,
    })
}

fn read(path: &Path) -> Result<Target> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut take = |from: &mut dyn Read| from.take(Limits::SPEC.bytes as u64 + 1).read_to_end(&mut bytes);
    let taken =
        if is_stdin { take(&mut io::stdin()) } else { std::fs::File::open(path).and_then(|mut f| take(&mut f)) };
    taken.map_err(|error| match error.kind() {
        ErrorKind::NotFound => refusal(format!("there is no file {name}; check the path")),
        ErrorKind::IsADirectory => {
            refusal(format!("{name} is a folder; name the spec's file, such as {}", path.join(DEFAULT_FILE).display()))
        }
        _ => refusal(format!("cannot read {name}: {error}")),
    })?;
    // A stream, as from `-f <(…)`, has no folder of its own.
    let is_stream = is_stdin || !path.is_file() || path == Path::new("/dev/stdin");
    let folder: Option<PathBuf> = path.parent().filter(|_| !is_stream).map(Path::to_owned);
    Ok(Target::File(yaml::decode(&name, &bytes, &Limits::SPEC)?, context(folder.as_deref())?))
}

async fn nothing_named() -> anyhow::Error {
    let clusters = match default_state() {
        // A hint is not worth a login to a bucket.
        Ok(state @ Location::Folder(_)) => keelyard_lifecycle::list(&state).await.unwrap_or_default().clusters,
        _ => Vec::new(),
    };
    let names: Vec<_> = clusters.iter().map(|cluster| format!("--name {}", cluster.name)).collect();
    let other_way = match names.is_empty() {
        true => format!("write one with `keelyard init NAME > {DEFAULT_FILE}`"),
        false => format!("a cluster with {}", names.join(" or ")),
    };
    refusal(format!("there is no {DEFAULT_FILE} in this folder; name a spec with -f FILE, or {other_way}"))
}
