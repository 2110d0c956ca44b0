//! The spec or cluster that `-f` and `--name` point at.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use keelyard_lifecycle::{Cluster, CommandContext, LoadPurpose, LoadedSpec};
use keelyard_spec::yaml::{self, YamlLimits};
use keelyard_spec::{Arch, Location, Overlay, SourceFile, SpecContext, SpecIdentity};

use crate::arguments::CommonOptions;
use crate::exit::refusal;
use crate::{environment, terminal};

const DEFAULT_FILE: &str = "cluster.yaml";

pub enum Target {
    File(SourceFile, SpecContext),
    Named(SpecIdentity),
}

impl Target {
    pub async fn resolve(common: &CommonOptions) -> Result<Self> {
        match Self::find(common)? {
            Some(target) => Ok(target),
            None => Err(no_target_error().await),
        }
    }

    /// Returns `None` if the command line names no spec or cluster, and the default file does not exist.
    pub fn find(common: &CommonOptions) -> Result<Option<Self>> {
        match (common.files.as_slice(), &common.name) {
            ([_, ..], Some(_)) => Err(refusal("give either --file or --name, not both")),
            ([], Some(name)) => Ok(Some(Self::Named(SpecIdentity { name: name.clone(), state: default_state()? }))),
            ([first, later @ ..], None) => Self::read(first, later).map(Some),
            ([], None) if Path::new(DEFAULT_FILE).symlink_metadata().is_err() => Ok(None),
            ([], None) => Self::read(Path::new(DEFAULT_FILE), &[]).map(Some),
        }
    }

    fn read(first: &Path, later: &[PathBuf]) -> Result<Self> {
        let paths = || [first].into_iter().chain(later.iter().map(PathBuf::as_path));
        if paths().filter(|path| is_standard_input(path)).count() > 1 {
            return Err(refusal("`-f -` is given twice, and standard input can be read only once"));
        }
        let mut context = context()?;
        let working_dir = context.working_dir.clone();
        let read_from_here = |path: &Path| read(path, &working_dir, !later.is_empty());
        let Overlay { file, directory } = read_from_here(first)?;
        context.directory = directory;
        context.overlays = later.iter().map(|path| read_from_here(path)).collect::<Result<_>>()?;
        Ok(Self::File(file, context))
    }

    /// A spec that keelyard has generated, as for `up`.
    pub fn generated(text: String) -> Result<Self> {
        Ok(Self::File(SourceFile::new("the spec of `up`", text), context()?))
    }

    /// Checks the whole spec, and shows its warnings.
    pub async fn load(&self, purpose: LoadPurpose, common: &CommonOptions) -> Result<LoadedSpec> {
        let downloader = environment::downloader(common);
        let loaded = match self {
            Self::File(file, context) => keelyard_lifecycle::load(file, context, purpose, &downloader).await?,
            Self::Named(SpecIdentity { name, state }) => {
                let mut loaded = keelyard_lifecycle::load_stored(state, name, purpose, &downloader).await?;
                if purpose != LoadPurpose::Describe {
                    loaded.load_proxy_login(environment::passphrase()?).await?;
                }
                loaded
            }
        };
        terminal::print_diagnostics(&loaded.warnings);
        Ok(loaded)
    }

    /// Reads only the cluster's name and state location, so that a spec with errors still identifies its cluster.
    pub fn identity(&self) -> Result<SpecIdentity> {
        match self {
            Self::File(file, context) => Ok(keelyard_spec::identify(file, context)?),
            Self::Named(identity) => Ok(identity.clone()),
        }
    }
}

/// Opens the cluster that the command line names, for a command that asks for no confirmation.
pub async fn open_cluster(common: &CommonOptions) -> Result<Cluster> {
    open_cluster_with(&environment::tools(common)?, common).await
}

pub async fn open_cluster_with(tools: &CommandContext, common: &CommonOptions) -> Result<Cluster> {
    let identity = Target::resolve(common).await?.identity()?;
    Cluster::open(tools, &identity.state, &identity.name).await
}

pub fn default_state() -> Result<Location> {
    context()?.default_state().map_err(refusal)
}

/// The context of a spec in the current directory.
fn context() -> Result<SpecContext> {
    let working_dir = std::env::current_dir().context("cannot find the current directory")?;
    let state_variable = std::env::var_os("KEELYARD_STATE").map(|value| value.into_string());
    Ok(SpecContext {
        directory: working_dir.clone(),
        overlays: Vec::new(),
        home: std::env::home_dir().filter(|home| home.is_absolute()),
        state_variable: state_variable.transpose().map_err(|_| refusal("KEELYARD_STATE is not UTF-8"))?,
        arch: Arch::NATIVE,
        working_dir,
    })
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

fn read(path: &Path, working_dir: &Path, is_one_of_several: bool) -> Result<Overlay> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
    let bytes = read_limited(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => refusal(format!("there is no file {name}; check the path")),
        ErrorKind::IsADirectory => refusal(format!(
            "{name} is a directory; name the spec's file, such as {}",
            path.join(DEFAULT_FILE).display()
        )),
        _ => refusal(format!("cannot read {name}: {error}")),
    })?;
    // A stream, as from `-f <(…)`, has no directory of its own.
    let is_stream = is_standard_input(path) || !path.is_file();
    if is_one_of_several && bytes.trim_ascii().is_empty() && path != Path::new("/dev/null") {
        // An empty file may have nothing to override yet. An empty stream more likely comes from a command that failed.
        let message = format!("{name} is empty; if it is meant to change nothing, write `{{}}` in it");
        if is_stream {
            return Err(refusal(message));
        }
        terminal::warning(message);
    }
    let directory = match path.parent() {
        Some(parent) if !is_stream => working_dir.join(parent),
        _ => working_dir.to_owned(),
    };
    Ok(Overlay { file: yaml::decode(&name, &bytes, &YamlLimits::SPEC)?, directory })
}

/// Reads up to one byte more than a spec may have, so that the decoder can tell that it is too large.
fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let limit = YamlLimits::SPEC.bytes as u64 + 1;
    let mut bytes = Vec::new();
    if path == Path::new("-") {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        std::fs::File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

async fn no_target_error() -> anyhow::Error {
    let clusters = match default_state() {
        // Only a local state is listed, since a hint is not worth logging in to a bucket.
        Ok(state @ Location::Directory(_)) => keelyard_lifecycle::list(&state).await.unwrap_or_default().clusters,
        _ => Vec::new(),
    };
    let names: Vec<_> = clusters.iter().map(|cluster| format!("--name {}", cluster.name)).collect();
    let alternative = if names.is_empty() {
        format!("write one with `keelyard init NAME > {DEFAULT_FILE}`")
    } else {
        format!("a cluster with {}", names.join(" or "))
    };
    refusal(format!("there is no {DEFAULT_FILE} in this directory; name a spec with -f FILE, or {alternative}"))
}
